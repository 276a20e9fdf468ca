"""What a mixture and a naive Bayes model share: P(x) = sum over k of weight[k] * P(x | k)."""

import dataclasses
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray

from jpgm.core import probabilities
from jpgm.core.checks import check_count, check_key, report_impossible
from jpgm.core.display import Rows, Tabulated, is_distribution, likeliest, names_or_ids, shown_briefly
from jpgm.core.errors import JpgmError
from jpgm.core.pytree import Pytree
from jpgm.core.tracing import has_tracers, numpy_for
from jpgm.core.zeros import KeepsZeros, Zeros, named_zeros, probe_of, with_unknown_slopes
from jpgm.data.alignment import axis_labels, by_label
from jpgm.data.arrays import Encoded
from jpgm.data.categories import to_ids
from jpgm.data.results import annotation, best_ids
from jpgm.data.schema import Schema
from jpgm.data.table import Table, as_result
from jpgm.data.vocabulary import Vocabulary, labels_or_ids, numbers_or_ids
from jpgm.emissions.base import Emission, take_over
from jpgm.emissions.bernoulli import Bernoulli
from jpgm.emissions.columns import Columns
from jpgm.emissions.gaussian.family import Gaussian
from jpgm.emissions.multinomial import Multinomial
from jpgm.emissions.unseen import strict_log_prob
from jpgm.models.clustering import filling, scoring, training
from jpgm.models.clustering.blocks import each_row, whole
from jpgm.models.clustering.gradients import MixtureProblem
from jpgm.models.clustering.training import MixtureTask, Settings
from jpgm.runtime import processes
from jpgm.runtime.streams import streaming

if TYPE_CHECKING:
    import pandas as pd

SMOOTHING = 1.0
_COLUMNS_SHOWN = 6


@shown_briefly
class Draw(NamedTuple):
    labels: Int[Array, "*draw"]
    observations: Any


class Components(KeepsZeros, Pytree, Tabulated):
    """Every query takes a table of rows or a single row. `hidden` holds known labels, and -1 for unknown."""

    log_weights: Float[Array, " component"]
    emission: Emission
    schema: Schema

    weights_name: ClassVar[str] = "weights"
    widens_constants: ClassVar[bool] = False

    kept_when_rebuilt = ("schema",)

    def __init__(self, weights: Any, emission: Emission, labels: Vocabulary | None = None) -> None:
        order = labels or axis_labels("emission", getattr(emission, "pandas_table", None), 0)
        emission, schema = take_over(emission, labels, "jpgm.Gaussian(mean, covariance)")
        if isinstance(emission, Columns) and isinstance(emission.names[0], str):
            schema = Schema(Vocabulary(emission.names))
        weights = by_label(self.weights_name, weights, order)
        vars(self).update(
            log_weights=probabilities.to_log_table(self.weights_name, weights, (emission.num_states,)),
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
        return probabilities.count_free(self.log_weights) + self.emission.num_parameters

    def encode(self, x: Any) -> Encoded:
        """Turn a DataFrame, text, sparse or float64 rows into a pytree that any query takes under `jit`."""
        table = self._table(x)
        return Encoded(table.encoded(self.emission.encode))

    @streaming
    def log_prob(self, x: Any, hidden: Any = None) -> Float[Array, "*row"]:
        """log P(x) for each row; with `hidden`, log P(x and that label)."""
        table = self._table(x, hidden)
        return as_result(self._log_probs(table), table)

    @streaming
    def log_marginals(self, x: Any) -> Float[Array, "*row component"]:
        """log P(label | x), which cannot underflow."""
        return as_result(*self._log_marginals(x))

    @streaming
    def marginals(self, x: Any) -> Float[Array, "*row component"]:
        """P(label | x) for each row: a mixture's responsibilities."""
        if probe_of(self._scorer()) is not None:
            table = self._table(x, merge=False)
            return as_result(self._each_row(scoring.marginals, table), table)
        logs, table = self._log_marginals(x)
        xp = numpy_for(logs)
        return as_result(xp.where(xp.isnan(logs), np.nan, xp.exp(logs)), table)

    @streaming
    def mode(self, x: Any) -> Any:
        """The most probable label of each row. Under a trace, an id stands for a name."""
        return self._best(*self._log_marginals(x))

    def annotate(self, x: Any) -> "pd.DataFrame":
        """For each row, on its index: "mode", then the probability of each label."""
        logs, table = self._log_marginals(x)
        return annotation(self._label_names, best_ids(logs), numpy_for(logs).exp(logs), table.index)

    def sample(self, key: PRNGKeyArray, num_samples: int | None = None) -> Draw:
        """Labels' ids, and a row for each."""
        count = 1 if num_samples is None else check_count("num_samples", num_samples)
        labels, x = _sample(self.log_weights, self.emission, check_key(key), count)
        draw = Draw(numbers_or_ids(self._label_names, labels), self.emission.decode(x))
        return draw if num_samples else jax.tree.map(_first_row, draw)

    def sample_posterior(
        self, key: PRNGKeyArray, x: Any, num_samples: int | None = None
    ) -> Int[Array, "*row_and_draw"]:
        """Draw labels' ids: [rows, num_samples], less any axis not asked for."""
        logs, table = self._log_marginals(x)
        count = 1 if num_samples is None else check_count("num_samples", num_samples)
        drawn = numbers_or_ids(self._label_names, _draw_labels(check_key(key), logs, count))
        return as_result(drawn if num_samples else drawn[:, 0], table)

    def impute(self, x: Any) -> Any:
        """Fill in each missing value: a real one with its posterior mean, any other with a likely value."""
        table = self._table(x)
        return filling.filled(self._scorer(), self.schema, table, x)

    def aic(self, x: Any, *, sample_weight: Any = None) -> Any:
        """2 parameters - 2 log P(x); lower is better."""
        return 2 * self.num_parameters - 2 * self._log_likelihood(x, sample_weight)[0]

    def bic(self, x: Any, *, sample_weight: Any = None) -> Any:
        """-2 log-likelihood + parameters * log(rows). Lower is better."""
        total, size = self._log_likelihood(x, sample_weight)
        if not has_tracers(size) and sample_weight is not None and size < 2:
            raise JpgmError(f"sample_weight: BIC counts them as rows, and they add up to only {size:g}.")
        return self.num_parameters * numpy_for(size).log(size) - 2 * total

    def em_step(
        self,
        x: Any,
        hidden: Any = None,
        *,
        sample_weight: Any = None,
        smoothing: float = SMOOTHING,
        hard: bool = False,
        frozen: Collection[str] = (),
    ) -> Self:
        """One iteration of EM as a pure function, for `jit`, `vmap` and `scan`."""
        block = whole(self._table(x, hidden).weighted(sample_weight), self.emission.encode)
        stepped = training.em_step(Settings.checked(smoothing, frozen, hard), self, block)
        return with_unknown_slopes(stepped, probe_of(self._scorer()))

    def em_task(
        self,
        x: Any,
        hidden: Any,
        prior: Any = None,
        frozen: Collection[str] = (),
        sample_weight: Any = None,
        smoothing: float = SMOOTHING,
        hard: bool = False,
    ) -> MixtureTask:
        if prior is not None:
            raise JpgmError(
                f"prior: a {type(self).__name__} takes `smoothing`, a number added to each count."
            )
        table = self._table(x, hidden).for_training(sample_weight)
        return MixtureTask(self, table, Settings.checked(smoothing, frozen, hard))

    def gradient_problem(
        self,
        x: Any,
        hidden: Any,
        frozen: Collection[str] = (),
        sample_weight: Any = None,
        smoothing: float = SMOOTHING,
    ) -> MixtureProblem:
        with processes.together():
            task = self.em_task(x, hidden, None, frozen, sample_weight, smoothing)
        return MixtureProblem(self, task)

    def ready_for(self, table: Table) -> Self:
        """The model as fitting to this table takes it over."""
        return self.replace(emission=self.emission.for_data(table.ragged))

    @property
    def _label_names(self) -> Vocabulary | None:
        return None

    def _rows(self) -> Rows:
        if not is_distribution(self.log_weights):
            return
        emission, weights = self.emission, probabilities.from_log_table(self.log_weights)
        columns = {"emits": emission}
        if isinstance(emission, Columns | Gaussian) and emission.width:
            names = names_or_ids(self.features, emission.width)[:_COLUMNS_SHOWN]
            columns = {name: emission.column(at) for at, name in enumerate(names)}
        yield ["label", self.weights_name, *columns]
        labels = self._label_names.names if self._label_names else None
        for at, label in enumerate(names_or_ids(labels, len(weights))):
            cells = (
                likeliest(own.probs[at], self.features, 8)
                if own is emission and isinstance(own, Multinomial | Bernoulli)
                else own.describe(at)
                for own in columns.values()
            )
            yield [label, f"{weights[at]:.3g}", *cells]

    def _table(self, x: Any, hidden: Any = None, merge: bool = True) -> Table:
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

    def _scorer(self, scores: Any = None) -> scoring.Scorer:
        zeros = (self.zeros or {}).get("log_weights")
        return scoring.Scorer(
            self.log_weights, scores or self.emission.with_traced_zeros(), weight_zeros=zeros
        )

    def _each_row(self, function: Any, table: Table, scores: Any = None) -> Any:
        emission = self.emission
        width = training.numbers_per_row(table, emission)
        return each_row(function, self._scorer(scores), table, emission.encode, width)

    def _log_marginals(self, x: Any) -> tuple[Any, Table]:
        table = self._table(x, merge=False)
        scores = self.emission.for_ranking_sparse_rows() if table.is_sparse and not self.zeros else None
        logs = self._each_row(scoring.log_marginals, table, scores)
        if not has_tracers(logs):
            report_impossible(np.isnan(logs[:, 0]), not table.single)
        return logs, table

    def _best(self, merits: Float[Any, "row label"], table: Table) -> Any:
        ids = best_ids(merits)
        return labels_or_ids(self._label_names, ids[0] if table.single else ids)

    def _log_likelihood(self, x: Any, sample_weight: Any) -> tuple[Any, Any]:
        table = self._table(x).weighted(sample_weight)
        logs, shares = self._log_probs(table), table.shares
        xp = numpy_for(logs, shares)
        wide: Any = {"dtype": float} if xp is np else {}
        return (xp.where(shares > 0, logs, 0) * shares).sum(**wide), shares.sum(**wide)


def _first_row(rows: Any) -> Any:
    return rows.iloc[0] if hasattr(rows, "iloc") else rows[0]


@jax.jit(static_argnums=3)
def _sample(log_weights: Array, emission: Emission, key: PRNGKeyArray, count: int) -> tuple[Array, Any]:
    first, second = jax.random.split(key)
    labels = probabilities.draw_from_rows(first, log_weights[None], np.zeros(count, np.int32))  # type: ignore[arg-type]
    return labels, emission.sample(second, labels)


@jax.jit(static_argnums=2)
def _draw_labels(key: PRNGKeyArray, logs: Float[Array, "row label"], count: int) -> Int[Array, "row draw"]:
    drawn = probabilities.draw_from_rows(key, logs, jnp.repeat(jnp.arange(len(logs)), count))
    return jnp.where(jnp.isnan(logs[:, :1]), -1, drawn.reshape(len(logs), count))
