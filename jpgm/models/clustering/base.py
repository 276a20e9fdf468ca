"""What a mixture and a naive Bayes model share: P(x) = sum over k of weight[k] * P(x | k)."""

import dataclasses
from collections.abc import Collection, Iterator
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jpgm.core import probabilities
from jpgm.core.checks import check_count, check_key, report_impossible
from jpgm.core.display import Tabulated, is_distribution, likeliest, names_or_ids, shown_briefly
from jpgm.core.errors import JpgmError
from jpgm.core.progress import shows_wait
from jpgm.core.tracing import (
    AnyArray,
    in_float64,
    numpy_for,
    on_host,
    reshaped,
    to_device,
    value_check,
)
from jpgm.core.types import Numbers, pd
from jpgm.core.zeros import KeepsZeros, Zeros, named_zeros, probe_of, with_unknown_gradients
from jpgm.data.alignment import axis_labels, by_label
from jpgm.data.arrays import Encoded
from jpgm.data.categories import to_ids
from jpgm.data.results import annotation, best_ids
from jpgm.data.samples import Given
from jpgm.data.schema import Schema
from jpgm.data.table import Table, as_result
from jpgm.data.types import Labels, Rows
from jpgm.data.vocabulary import Vocabulary, labels_or_ids, numbers_or_ids
from jpgm.emissions.base import Emission, take_over
from jpgm.emissions.bernoulli import Bernoulli
from jpgm.emissions.columns import Columns
from jpgm.emissions.gaussian.family import Gaussian
from jpgm.emissions.multinomial import Multinomial
from jpgm.emissions.unseen import strict_log_prob
from jpgm.learning.contract import LearnsByEM, LearnsByGradient
from jpgm.learning.labelled import effort_for, numbers_per_row
from jpgm.learning.likelihood import LikelihoodProblem
from jpgm.models.clustering import filling, mixture_learner, scoring
from jpgm.models.clustering.mixture_learner import SMOOTHING, Mixed, MixtureLearner
from jpgm.models.clustering.selection import check_weights_count_rows
from jpgm.runtime.compiling import Effort, compiled, for_each_effort, on_numpy
from jpgm.runtime.datasets import Dataset
from jpgm.runtime.executor import array_module
from jpgm.runtime.padding import padded, size_class
from jpgm.runtime.rows import RowBatch, RowFunction, map_table
from jpgm.runtime.streams import streaming

_COLUMNS_SHOWN = 6
_DRAW_SIZES, _MOST_PADDED = (16, 1024, 16384), 2**20


@shown_briefly
class Draw(NamedTuple):
    labels: Int[Array, "*draw"]
    observations: Any


class Components(KeepsZeros, Mixed, Tabulated, LearnsByEM, LearnsByGradient):
    """Every query takes x as a table [rows, columns], or as one row, for which its result has no row axis."""

    schema: Schema

    _weights_name: ClassVar[str] = "weights"
    _widens_constants: ClassVar[bool] = False

    _kept_when_rebuilt = ("schema",)

    def __init__(self, weights: Numbers, emission: Emission, labels: Vocabulary | None = None) -> None:
        order = labels or axis_labels("emission", getattr(emission, "pandas_table", None), 0)
        emission, schema = take_over(emission, labels, "jpgm.Gaussian(mean, covariance)")
        weights = by_label(self._weights_name, weights, order)
        vars(self).update(
            log_weights=probabilities.to_log_table(self._weights_name, weights, (emission.num_states,)),
            emission=emission,
            schema=schema,
            zeros=named_zeros(log_weights=Zeros.of_rows(weights)),
        )

    @property
    def features(self) -> tuple[str, ...] | None:
        """The names of the columns or words."""
        return self.schema.features

    @property
    def num_parameters(self) -> int:
        """The free parameters, which `aic` and `bic` count."""
        return probabilities.count_free(self.log_weights) + self.emission.num_parameters

    def encode(self, x: Rows) -> Encoded:
        """Turn a DataFrame, text, sparse or float64 rows into a pytree that any query takes under `jit`."""
        return Encoded(self._table(x).encoded(self.emission.encode))

    @streaming
    def log_prob(self, x: Rows, hidden: Labels | None = None) -> Float[Array, "*row"]:
        """log P(x) for each row, as [rows], with missing values summed out.

        Args:
            x: [rows, columns], or one row.
            hidden: [rows]. Where it gives a label, and not -1 or None, the result is log P(x, label).
        """
        table = self._table(x, hidden)
        return as_result(self._log_probs(table), table)

    @streaming
    def log_marginals(self, x: Rows) -> Float[Array, "*row component"]:
        """log P(label | x) as [rows, labels], which cannot underflow."""
        return as_result(*self._log_marginals(x))

    @streaming
    def marginals(self, x: Rows) -> Float[Array, "*row component"]:
        """P(label | x) as [rows, labels]: a mixture's responsibilities."""
        if probe_of(self._scorer()) is not None:
            table = self._table(x, merge=False)
            return as_result(self._each_row(scoring.marginals, table), table)
        logs, table = self._log_marginals(x)
        xp = numpy_for(logs)
        return as_result(xp.where(xp.isnan(logs), np.nan, xp.exp(logs)), table)

    @streaming
    def mode(self, x: Rows) -> Any:
        """The most probable label of each row, as [rows]. Under a trace, an id stands for a name."""
        return self._best(*self._log_marginals(x))

    @shows_wait
    def annotate(self, x: Rows) -> "pd.DataFrame":
        """A DataFrame on the index of x: the column "mode", then the probability of each label."""
        logs, table = self._log_marginals(x)
        return annotation(self._label_names, best_ids(logs), numpy_for(logs).exp(logs), table.index)

    @shows_wait
    def sample(self, key: PRNGKeyArray, num_samples: int | None = None) -> Draw:
        """Draw `labels` [num_samples] as ids and `observations` [num_samples, columns]; by default one."""
        count = 1 if num_samples is None else check_count("num_samples", num_samples)
        size, effort = _rounded_up(count, self.emission.numbers_per_step)
        drawn = _SAMPLE[effort](self.log_weights, self.emission, check_key(key), size)
        labels, x = jax.tree.map(
            lambda leaf: leaf if len(leaf) == count else reshaped(leaf, slice(count)), drawn
        )
        draw = Draw(numbers_or_ids(self._label_names, labels), self.emission.decode(x))
        return draw if num_samples else jax.tree.map(_first_row, draw)

    @shows_wait
    def sample_posterior(
        self, key: PRNGKeyArray, x: Rows, num_samples: int | None = None
    ) -> Int[Array, "*row_and_draw"]:
        """Draw ids of labels from P(label | x): [rows, num_samples], or [rows] without `num_samples`."""
        logs, table = self._log_marginals(x)
        count = 1 if num_samples is None else check_count("num_samples", num_samples)
        size, effort = _rounded_up(len(logs), count * logs.shape[1])
        drawn = on_host(_DRAW_LABELS[effort](check_key(key), padded(logs, size), count))[: len(logs)]
        return as_result(numbers_or_ids(self._label_names, drawn if num_samples else drawn[:, 0]), table)

    @shows_wait
    def impute(self, x: Rows) -> Any:
        """x with each missing value filled in: a real one by its posterior mean, others by a likely one."""
        return filling.filled(self._scorer(), self.schema, self._table(x), x)

    @shows_wait
    def aic(self, x: Rows, *, sample_weight: Numbers | None = None) -> Any:
        """2 * parameters - 2 log P(x), summed over rows with weights [rows]. Lower is better."""
        return 2 * self.num_parameters - 2 * self._log_likelihood(x, sample_weight)[0]

    @shows_wait
    def bic(self, x: Rows, *, sample_weight: Numbers | None = None) -> Any:
        """parameters * log(rows) - 2 log P(x), where a weight of 3 counts as three rows. Lower is better."""
        total, size = self._log_likelihood(x, sample_weight)
        check_weights_count_rows(size, sample_weight is not None)
        return self.num_parameters * numpy_for(size).log(size) - 2 * total

    @shows_wait
    def em_step(
        self,
        x: Rows,
        hidden: Labels | None = None,
        *,
        sample_weight: Numbers | None = None,
        smoothing: float = SMOOTHING,
        hard: bool = False,
        frozen: Collection[str] = (),
    ) -> Self:
        """The model after one iteration of EM: a pure function, for `jit`, `vmap` and `scan`.

        Args:
            x: [rows, columns].
            hidden: [rows]. Known labels, and -1 elsewhere.
            sample_weight: [rows].
            smoothing: Added to each count of a discrete emission.
            hard: Give each row wholly to its best component.
            frozen: Any of "weights", "emission" and "covariance" to leave alone.
        """
        table = self._table(x, hidden).weighted(sample_weight)
        arguments = (
            self._learner(None, frozen, smoothing, hard),
            self,
            RowBatch.of(table, self.emission.encode),
        )
        if array_module(arguments) is np and effort_for(self.emission, table) == "none":
            return to_device(on_numpy(mixture_learner.em_step, *arguments))
        stepped = _EM_STEP(*arguments)
        return with_unknown_gradients(stepped, probe_of(self._scorer()))

    def _stays_on_device(self, query: str) -> bool:
        return query != "mode" or self._label_names is None

    def _learner(
        self,
        prior: object = None,
        frozen: Collection[str] = (),
        smoothing: float = SMOOTHING,
        hard: bool = False,
    ) -> MixtureLearner:
        if prior is not None:
            raise JpgmError(
                f"prior: a {type(self).__name__} takes `smoothing`, a number added to each count."
            )
        return MixtureLearner.checked(smoothing, frozen, hard, self._widens_constants)

    def _gradient_problem(
        self, data: Dataset[Given], frozen: Collection[str] = (), smoothing: float = SMOOTHING
    ) -> LikelihoodProblem:
        return LikelihoodProblem(self._learner(None, frozen, smoothing), self, data)

    @property
    def _label_names(self) -> Vocabulary | None:
        return None

    def _rows(self) -> Iterator[list[str]]:
        if not is_distribution(self.log_weights):
            return
        emission, weights = self.emission, probabilities.from_log_table(self.log_weights)
        columns = {"emits": emission}
        if isinstance(emission, Columns | Gaussian) and emission.width:
            names = names_or_ids(self.features, emission.width)[:_COLUMNS_SHOWN]
            columns = {name: emission.column(at) for at, name in enumerate(names)}
        yield ["label", self._weights_name, *columns]
        labels = self._label_names.names if self._label_names else None
        for at, label in enumerate(names_or_ids(labels, len(weights))):
            cells = (
                likeliest(own.probs[at], self.features, 8)
                if own is emission and isinstance(own, Multinomial | Bernoulli)
                else own.describe(at)
                for own in columns.values()
            )
            yield [label, f"{weights[at]:.3g}", *cells]

    def _table(self, x: Rows, hidden: Labels | None = None, merge: bool = True) -> Table:
        emission = self.emission
        table = self.schema.rows(x, emission.width, emission.takes_frames, emission.takes_sparse, merge)
        if hidden is None:
            return table
        known = to_ids("hidden", table.labels("hidden", hidden), self._label_names, len(self.log_weights))
        return dataclasses.replace(table, known=known)

    def _log_probs(self, table: Table) -> Any:
        def log_probs(emission: Emission) -> Any:
            return self._each_row(scoring.log_prob, table, emission.with_traced_zeros())

        return strict_log_prob(self.emission, log_probs, "row")

    def _scorer(self, scores: Emission | None = None) -> scoring.Scorer:
        emission, zeros = scores or self.emission.with_traced_zeros(), (self.zeros or {}).get("log_weights")
        return scoring.Scorer(self.log_weights, emission, weight_zeros=zeros)

    def _each_row(self, function: RowFunction, table: Table, scores: Emission | None = None) -> Any:
        width, effort = numbers_per_row(table, self.emission), effort_for(self.emission, table)
        # Only for full covariances is a program without missing values quicker to compile, and no slower.
        is_full = effort == "full" and isinstance(self.emission, Gaussian) and not self.emission.aligned
        scorer = self._scorer(scores).replace(may_miss=not is_full or table.may_have_missing)
        return map_table(function, scorer, table, self.emission.encode, width, effort)

    def _ranked(self, table: Table) -> Any:
        """The log marginals of sparse rows."""
        ranking, effort = self.emission.for_ranking_sparse_rows(effort_for(self.emission, table))
        scorer, width = self._scorer(ranking), numbers_per_row(table, self.emission)
        return map_table(scoring.log_marginals, scorer, table, ranking.encode, width, effort)

    def _log_marginals(self, x: Rows) -> tuple[Any, Table]:
        table = self._table(x, merge=False)
        is_ranked = table.is_sparse and not self.zeros
        logs = self._ranked(table) if is_ranked else self._each_row(scoring.log_marginals, table)
        _report_impossible(logs, not table.single)
        return logs, table

    def _best(self, merits: Float[AnyArray, "row label"], table: Table) -> Any:
        ids = best_ids(merits)
        return labels_or_ids(self._label_names, ids[0] if table.single else ids)

    def _log_likelihood(self, x: Rows, sample_weight: Numbers | None = None) -> tuple[Any, Any]:
        table = self._table(x).weighted(sample_weight)
        logs, shares = self._log_probs(table), table.shares
        xp = numpy_for(logs, shares)
        return in_float64(xp.where(shares > 0, logs, 0) * shares).sum(), in_float64(shares).sum()


@value_check
def _report_impossible(logs: Float[AnyArray, "row label"], batched: bool) -> None:
    report_impossible(np.isnan(logs[:, 0]), batched)


def _rounded_up(rows: int, width: int) -> tuple[int, Effort]:
    """Small draws share a program that compiles quickly."""
    size = size_class(rows, _DRAW_SIZES)
    return (size, "some") if size * width <= _MOST_PADDED else (rows, "full")


def _first_row(rows: Any) -> Any:
    return reshaped(rows, 0) if isinstance(rows, jax.Array) else getattr(rows, "iloc", rows)[0]


def _sample(log_weights: Array, emission: Emission, key: PRNGKeyArray, count: int) -> tuple[Array, Any]:
    first, second = jax.random.split(key)
    labels = probabilities.draw_from_rows(first, log_weights[None], np.zeros(count, np.int32))  # type: ignore[arg-type]
    return labels, emission.sample(second, labels)


def _draw_labels(key: PRNGKeyArray, logs: Float[Array, "row label"], count: int) -> Int[Array, "row draw"]:
    drawn = probabilities.draw_from_rows(key, logs, jnp.repeat(jnp.arange(len(logs)), count))
    return jnp.where(jnp.isnan(logs[:, :1]), -1, drawn.reshape(len(logs), count))


_EM_STEP = compiled(mixture_learner.em_step)
_SAMPLE, _DRAW_LABELS = for_each_effort(_sample, 3), for_each_effort(_draw_labels, 2)
