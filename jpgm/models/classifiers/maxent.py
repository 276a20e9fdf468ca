"""The conditional maximum-entropy classifier."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np
from jax import Array
from jaxtyping import Float

from jpgm.core.display import Rows, Tabulated
from jpgm.core.errors import JpgmError
from jpgm.core.probabilities import as_numbers
from jpgm.core.pytree import Pytree, parameter, static
from jpgm.core.tracing import has_tracers, is_traced, numpy_for
from jpgm.data.alignment import axis_labels, by_label
from jpgm.data.categories import MOST_CLASSES, survey, to_ids
from jpgm.data.results import annotation, best_ids
from jpgm.data.schema import Schema
from jpgm.data.sparse import Sparse
from jpgm.data.table import Table, as_result
from jpgm.data.text.attributes import strongest, strongest_rows
from jpgm.data.vocabulary import Label, Vocabulary, check_size, labels_or_ids, optional_vocabulary
from jpgm.learning.fit import Fit
from jpgm.learning.log_linear.objective import LogLinear, LogLinearProblem, fit_from_zero
from jpgm.learning.log_linear.parts import EXPECTED, OBSERVED
from jpgm.models.classifiers.maxent_training import CentredProblem, LabelledRows, log_softmax
from jpgm.models.features.exact import (
    EncodedFeatures,
    Remainders,
    as_leaves,
    exact_scores,
    read_features,
    unrounded,
)
from jpgm.models.features.functions import Functions, check_labels, listed_rows, split_weights
from jpgm.models.features.numeric import as_weights, check_features, zero_weights
from jpgm.models.features.origin import Origin, find_origin, near_means
from jpgm.runtime import processes
from jpgm.runtime.products import times
from jpgm.runtime.streams import streaming

if TYPE_CHECKING:
    import pandas as pd

# A model keeps the mean of a feature that lies this many standard deviations from zero.
_FAR = 8


class MaxEnt(Pytree, LogLinear, Tabulated):
    """P(label | x) is in proportion to exp(x @ weights + bias).

    Features far from zero are measured from `origin`, where the scores are the leaf `offset`. With
    `remainders`, the model keeps its weights and computes its scores in float64.
    """

    weights: Float[Array, "feature *label"]
    offset: Float[Array, " label"] | None
    origin: Origin = static()
    label_names: Vocabulary | None = static()
    schema: Schema
    functions: Functions | None = static()
    remainders: Remainders = None

    kept_when_rebuilt = ("schema",)

    def __init__(self, weights: Any, bias: Any = None, labels: Iterable[Label] | None = None) -> None:
        names = optional_vocabulary("labels", labels) or axis_labels("weights", weights, 1)
        schema = Schema.of_table(weights, 0)
        weights, bias = by_label("weights", weights, names), by_label("bias", bias, names)
        given = {"weights": weights, "bias": bias}
        weights, bias = as_weights("weights", weights), as_weights("bias", bias)
        if np.ndim(weights) != 2 or not weights.size:
            raise JpgmError(f"weights: expected the shape [features, labels], got {list(np.shape(weights))}.")
        if bias is not None and bias.shape != weights.shape[1:]:
            raise JpgmError(f"bias: expected the shape [{weights.shape[1]}], got {list(bias.shape)}.")
        names = check_size("labels", names, weights.shape[1])
        remainders = None
        # Only the features will show whether the digits that float32 drops matter.
        if not has_tracers(weights, bias):
            whole: list[Any] = [
                None if table is None else as_numbers(name, table) for name, table in given.items()
            ]
            if not all(map(np.array_equal, whole, (weights, bias))):
                (weights, bias), remainders = as_leaves(*whole, exact=True)
        vars(self).update(weights=weights, offset=bias, remainders=remainders)
        vars(self).update(origin=(), label_names=names, schema=schema, functions=None)

    @classmethod
    def from_functions(cls, labels: Iterable[Any], features: Iterable[Any]) -> Self:
        """From functions f(x, label), or (function, weight) pairs. x is then a list of anything."""
        functions, weights = split_weights("features", features)
        if not functions:
            raise JpgmError("features: expected at least one function.")
        names = check_labels(labels)
        return cls([[0]]).replace(
            weights=weights, label_names=Vocabulary(names), functions=Functions(names, (), functions)
        )

    @classmethod
    def fit(
        cls, x: Any, labels: Any, *, bias: bool = True, num_labels: int | None = None, **options: Any
    ) -> Fit[Self]:
        """Learn from zero. `options` are those of `fit_gradient`, but `l2` is 1. The bias has no penalty."""
        schema, table = Schema.learn_features(x)
        known, features = table.labels("labels", labels), table.values
        names, size = survey("labels", known, num_labels, "num_labels", MOST_CLASSES)
        model = cls(zero_weights(features, size), np.zeros(size) if bias else None)
        model = model.replace(
            schema=schema, label_names=names, origin=find_origin(features, _FAR) if bias else ()
        )
        return fit_from_zero(model, table, labels, options)

    @parameter
    def bias(self) -> Any:
        """Each label's score at x = 0."""
        if not self.origin:
            return self.offset
        tables = self.tables if has_tracers(self) else self.exact_tables
        return tables["bias"] - (np.array(self.origin)[:, None] * tables["weights"]).sum(axis=0)

    @property
    def labels(self) -> tuple[Any, ...] | None:
        """The labels, or None if they are only ids."""
        return self.label_names.names if self.label_names else None

    @property
    def num_labels(self) -> int:
        return len(self.functions.labels) if self.functions else self.weights.shape[-1]

    @property
    def attributes(self) -> tuple[str, ...] | None:
        """The name of each row of `weights`, if they have names."""
        return self.schema.features

    def encode(self, x: Any) -> Any:
        """Turn x into an input that gives the same answers through `jit`, which would round x itself."""
        table = self._table(x, self.remainders is not None)
        features, single = table.values, table.single
        if not isinstance(features, EncodedFeatures) and (self.origin or self.functions):
            features = EncodedFeatures(features, None, self.origin)
        return jax.tree.map(lambda leaf: leaf[0], features) if single else features

    @streaming
    def log_prob(self, x: Any, hidden: Any = None) -> Array:
        """log P(label | x) for each row."""
        if hidden is None:
            raise JpgmError(
                "hidden: a MaxEnt gives the probability of labels given x, so it needs the labels."
            )
        logs, table = self._log_marginals(x)
        known, xp = self._known(hidden, table), numpy_for(logs, hidden)
        chosen = xp.take_along_axis(logs, xp.clip(known, 0, self.num_labels - 1)[:, None], axis=1)[:, 0]
        valid = (known >= 0) & (known < self.num_labels)
        return as_result(xp.where(known == -1, 0, xp.where(valid, chosen, np.nan)), table)

    @streaming
    def marginals(self, x: Any) -> Float[Array, "*row label"]:
        """P(label | x), as [rows, labels]."""
        logs, table = self._log_marginals(x)
        return as_result(numpy_for(logs).exp(logs), table)

    @streaming
    def mode(self, x: Any) -> Any:
        """The most probable label of each row. Under a trace, an id stands for a name."""
        logs, table = self._log_marginals(x)
        ids = best_ids(logs)
        return labels_or_ids(self.label_names, ids[0] if table.single else ids)

    def annotate(self, x: Any) -> "pd.DataFrame":
        """For each row, on its index: "mode", then the probability of each label."""
        logs, table = self._log_marginals(x)
        return annotation(self.label_names, best_ids(logs), numpy_for(logs).exp(logs), table.index)

    def entropy(self, x: Any, *, sample_weight: Any = None) -> Array:
        """The conditional entropy H(label | x) in nats, averaged over the rows."""
        logs, table = self._log_marginals(x)
        xp, shares = numpy_for(logs), table.weighted(sample_weight).shares
        return jax.device_put(-((xp.exp(logs) * logs).sum(axis=1) * (shares / shares.sum())).sum())

    def expectations(self, x: Any, labels: Any, *, sample_weight: Any = None) -> "pd.DataFrame":
        """Each feature's mean in the data and under the model. They match at an unpenalised optimum."""
        import pandas as pd

        problem = LogLinearProblem(self, x, labels, sample_weight=sample_weight)
        with problem.precision():
            means = {
                name: np.asarray(problem.counts(problem.start, problem.parts, mix)[1], float) / problem.size
                for name, mix in (("empirical", OBSERVED), ("model", EXPECTED))
            }
        for mean in means.values() if self.origin else ():
            mean[: -self.num_labels] += np.outer(self.origin, mean[-self.num_labels :]).ravel()
        if self.functions:
            return pd.DataFrame(
                means, pd.Index([getattr(f, "__name__", "") for f in self.functions.state], name="feature")
            )
        features = [*(self.attributes or range(len(self.weights))), *["(bias)"] * (self.offset is not None)]
        pairs = [features, list(self.labels or range(self.num_labels))]
        return pd.DataFrame(means, pd.MultiIndex.from_product(pairs, names=["feature", "label"]))

    def top_features(self, n: int = 10) -> dict[Any, list[tuple[Any, float]]]:
        """For each label, the n features with the largest positive weights."""
        if self.functions:
            raise JpgmError(
                "top_features: a feature function has one weight, not one a label; see `weights`."
            )
        return strongest(
            self.weights,
            self.attributes or range(len(self.weights)),
            self.labels or range(self.num_labels),
            n,
        )

    @property
    def tables(self) -> dict[str, Any]:
        return {"weights": self.weights} | ({} if self.offset is None else {"bias": self.offset})

    @property
    def exact_tables(self) -> dict[str, Any]:
        remainders = dict(zip(("weights", "bias"), self.remainders or (), strict=False))
        return {name: unrounded(table, remainders.get(name)) for name, table in self.tables.items()}

    def with_tables(self, tables: Mapping[str, Any], exact: bool = False) -> Self:
        (weights, offset), remainders = as_leaves(tables["weights"], tables.get("bias"), exact=exact)
        return self.replace(weights=weights, offset=offset, remainders=remainders)

    def examples(self, x: Any, hidden: Any, sample_weight: Any = None) -> LabelledRows:
        table = self._table(x)
        known = self._known(hidden, table)
        if (known < 0).any():
            raise JpgmError(f"labels: row {known.argmin()} has none, or -1; labels are names, or ids from 0.")
        return LabelledRows(
            table.values, known, np.asarray(table.weighted(sample_weight).shares), self.num_labels
        )

    def gradient_problem(self, x: Any, **options: Any) -> LogLinearProblem:
        """Centring dense features leaves the optimum as it is, and reaches it several times as fast."""
        # Held-out rows could be sparse, and so could not be centred.
        if self.offset is None or options.get("held_out") is not None or is_traced(self):
            return LogLinearProblem(self, x, **options)
        with processes.together():
            table = self._table(x).weighted(options.get("sample_weight"))
            features, weight = table.values, np.asarray(table.shares)
        if processes.greatest(int(isinstance(features, Sparse))):
            return LogLinearProblem(self, x, **options)
        centred = self.with_origin(tuple((near_means(features, weight, _FAR) + (self.origin or 0)).tolist()))
        return CentredProblem(centred, self.origin, x, **options)

    def scaling_problem(self, x: Any, **options: Any) -> LogLinearProblem:
        # Centring would make features negative.
        return LogLinearProblem(self.with_origin(()), x, **options)

    def with_origin(self, origin: Origin) -> Self:
        """The same distribution, with features measured from elsewhere."""
        if origin == self.origin:
            return self
        tables = self.exact_tables
        tables["bias"] = tables["bias"] + np.subtract(origin or 0, self.origin or 0) @ tables["weights"]
        if self.remainders is None:
            return self.replace(offset=as_weights("bias", tables["bias"]), origin=origin)
        return self.with_tables(tables, exact=True).replace(origin=origin)

    def __repr__(self) -> str:
        return f"MaxEnt({self.num_labels} labels, {len(self.weights):,} features)"

    def _argument_names(self) -> list[str]:
        return [] if self.functions else super()._argument_names()

    def _rows(self) -> Rows:
        return (
            strongest_rows(self.top_features(5)) if np.ndim(self.weights) == 2 and not self.functions else ()
        )

    def _table(self, x: Any, exact: bool = False) -> Table:
        """The checked rows."""
        shape = (self.num_labels, len(self.weights)) if self.functions else (len(self.weights),)
        if isinstance(x, EncodedFeatures):
            single = getattr(x.high, "ndim", 2) == 1
            x = jax.tree.map(lambda leaf: leaf[None], x) if single else x
            table = Table(x, range(len(x.high)), single)
        elif self.functions:
            table = listed_rows(x)
            table = dataclasses.replace(table, values=self.functions.of_rows(table.values))
        else:
            table = self.schema.feature_rows(x)
        check = functools.partial(check_features, "x", shape=shape, describe="row {}".format)
        return dataclasses.replace(table, values=read_features(table.values, self.origin, check, exact))

    def _known(self, hidden: Any, table: Table) -> Any:
        return to_ids("labels", table.labels("labels", hidden), self.label_names, self.num_labels)

    def _log_marginals(self, x: Any) -> tuple[Any, Table]:
        table = self._table(x, self.remainders is not None)
        if self.remainders is not None:
            scores = exact_scores(table.values, self.weights, self.offset, self.remainders, relative=True)
            return log_softmax(scores, numpy_for(scores)), table
        scores = times(table.values, self.weights)
        xp = numpy_for(scores, self.offset)
        scores = xp.asarray(scores) + (0 if self.offset is None else xp.asarray(self.offset)[None])
        return log_softmax(scores, xp), table
