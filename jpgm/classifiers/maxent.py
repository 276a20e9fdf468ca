"""The conditional maximum-entropy classifier."""

import functools
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np
from jax import Array
from jaxtyping import Float

from jpgm.classifiers.maxent_training import CentredProblem, LabelledRows, log_softmax
from jpgm.core.display import Rows, Tabulated
from jpgm.core.errors import JpgmError
from jpgm.core.probabilities import as_numbers
from jpgm.core.pytree import Pytree, static
from jpgm.core.tracing import has_tracers, is_traced, numpy_for
from jpgm.data.sparse import Sparse
from jpgm.data.vocabulary import Vocabulary, optional_vocabulary, survey, to_ids, to_names
from jpgm.features import rows
from jpgm.features.attributes import learn_attributes, look_up, strongest, strongest_rows
from jpgm.features.exact import Encoded, Remainders, as_leaves, exact_scores, read_features, unrounded
from jpgm.features.functions import Functions, check_labels, split_weights
from jpgm.features.numeric import as_weights, check_features, zero_weights
from jpgm.features.origin import Origin, find_origin, near_means
from jpgm.learning.fit import Fit
from jpgm.learning.log_linear import LogLinear, LogLinearProblem, fit_from_zero
from jpgm.learning.parts import EXPECTED, OBSERVED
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
    vocabulary: Vocabulary | None = static()
    functions: Functions | None = static()
    remainders: Remainders = None

    def __init__(self, weights: Any, bias: Any = None, labels: Iterable[str] | None = None) -> None:
        given = {"weights": weights, "bias": bias}
        weights, bias = as_weights("weights", weights), as_weights("bias", bias)
        if np.ndim(weights) != 2 or not weights.size:
            raise JpgmError(f"weights: expected the shape [features, labels], got {list(np.shape(weights))}.")
        if bias is not None and bias.shape != weights.shape[1:]:
            raise JpgmError(f"bias: expected the shape [{weights.shape[1]}], got {list(bias.shape)}.")
        names = optional_vocabulary("labels", labels, weights.shape[1])
        remainders = None
        # Only the features will show whether the digits that float32 drops matter.
        if not has_tracers(weights, bias):
            whole: list[Any] = [
                None if table is None else as_numbers(name, table) for name, table in given.items()
            ]
            if not all(map(np.array_equal, whole, (weights, bias))):
                (weights, bias), remainders = as_leaves(*whole, exact=True)
        vars(self).update(weights=weights, offset=bias, remainders=remainders)
        vars(self).update(origin=(), label_names=names, vocabulary=None, functions=None)

    @classmethod
    def from_functions(cls, labels: Iterable[Any], features: Iterable[Any]) -> Self:
        """From functions f(x, label), or (function, weight) pairs. x is then a list of anything."""
        functions, weights = split_weights("features", features)
        if not functions:
            raise JpgmError("features: expected at least one function.")
        return cls([[0]]).replace(weights=weights, functions=Functions(check_labels(labels), (), functions))

    @classmethod
    def fit(
        cls, x: Any, labels: Any, *, bias: bool = True, num_labels: int | None = None, **options: Any
    ) -> Fit[Self]:
        """Learn from zero. `options` are those of `fit_gradient`, but `l2` is 1. The bias has no penalty."""
        names, size = survey("labels", rows.as_labels(labels), num_labels, "num_labels")
        vocabulary, features = (
            learn_attributes(rows.named(x), 1)
            if rows.are_named(x)
            else (rows.column_names(x), rows.numeric(x))
        )
        model = cls(zero_weights(features, size), np.zeros(size) if bias else None, names)
        model = model.replace(vocabulary=vocabulary, origin=find_origin(features, _FAR) if bias else ())
        return fit_from_zero(model, features, labels, options)

    @property
    def bias(self) -> Any:
        """Each label's score at x = 0."""
        if not self.origin:
            return self.offset
        tables = self.tables if has_tracers(self) else self.exact_tables
        return tables["bias"] - (np.array(self.origin)[:, None] * tables["weights"]).sum(axis=0)

    @property
    def labels(self) -> tuple[Any, ...] | None:
        """The labels, or None if they are only ids."""
        return (
            self.functions.labels if self.functions else self.label_names.names if self.label_names else None
        )

    @property
    def num_labels(self) -> int:
        return len(self.functions.labels) if self.functions else self.weights.shape[-1]

    @property
    def attributes(self) -> tuple[str, ...] | None:
        """The name of each row of `weights`, if they have names."""
        return self.vocabulary.names if self.vocabulary else None

    def encode(self, x: Any) -> Any:
        """Turn x into an input that gives the same answers through `jit`, which would round x itself."""
        features, single = self._features(x, self.remainders is not None)
        if not isinstance(features, Encoded) and (self.origin or self.functions):
            features = Encoded(features, None, self.origin)
        return jax.tree.map(lambda leaf: leaf[0], features) if single else features

    @streaming
    def log_prob(self, x: Any, hidden: Any = None) -> Array:
        """log P(label | x) for each row."""
        if hidden is None:
            raise JpgmError(
                "hidden: a MaxEnt gives the probability of labels given x, so it needs the labels."
            )
        logs, single = self._log_marginals(x)
        known, xp = self._known([hidden] if single else hidden, len(logs)), numpy_for(logs, hidden)
        chosen = xp.take_along_axis(logs, xp.clip(known, 0, self.num_labels - 1)[:, None], axis=1)[:, 0]
        valid = (known >= 0) & (known < self.num_labels)
        return _result(xp.where(known == -1, 0, xp.where(valid, chosen, np.nan)), single)

    @streaming
    def marginals(self, x: Any) -> Float[Array, "*row label"]:
        """P(label | x), as [rows, labels]."""
        logs, single = self._log_marginals(x)
        return _result(numpy_for(logs).exp(logs), single)

    @streaming
    def mode(self, x: Any) -> Any:
        """The most probable label of each row. Under a trace, an id stands for a name."""
        logs, single = self._log_marginals(x)
        xp = numpy_for(logs)
        ids = xp.where(xp.isnan(logs[:, 0]), -1, logs.argmax(axis=1)).astype(np.int32)
        if self.functions:
            return self.functions.to_labels(ids)
        if xp is np and self.label_names:
            return to_names(ids[0] if single else ids, self.label_names)
        return _result(ids, single)

    def entropy(self, x: Any, *, sample_weight: Any = None) -> Array:
        """The conditional entropy H(label | x) in nats, averaged over the rows."""
        logs = self._log_marginals(x)[0]
        xp, shares = numpy_for(logs), rows.check_sample_weight(sample_weight, len(logs))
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
        features = self._features(x)[0]
        known = self._known(hidden, len(features))
        if (known < 0).any():
            raise JpgmError(f"labels: row {known.argmin()} has none, or -1; labels are names, or ids from 0.")
        weight = rows.check_sample_weight(sample_weight, len(known))
        return LabelledRows(features, known, weight, self.num_labels)

    def gradient_problem(self, x: Any, **options: Any) -> LogLinearProblem:
        """Centring dense features leaves the optimum as it is, and reaches it several times as fast."""
        # Held-out rows could be sparse, and so could not be centred.
        if self.offset is None or options.get("held_out") is not None or is_traced(self):
            return LogLinearProblem(self, x, **options)
        with processes.together():
            features = self._features(x)[0]
            weight = rows.check_sample_weight(options.get("sample_weight"), len(features))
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

    def _rows(self) -> Rows:
        return (
            strongest_rows(self.top_features(5)) if np.ndim(self.weights) == 2 and not self.functions else ()
        )

    def _features(self, x: Any, exact: bool = False) -> tuple[Any, bool]:
        """The checked rows, and whether x was a single one."""
        shape = (self.num_labels, len(self.weights)) if self.functions else (len(self.weights),)
        if isinstance(x, Encoded):
            pass
        elif self.functions:
            x = self.functions.of_rows(rows.listed(x))
        elif self.vocabulary and rows.are_named(x):
            x = look_up(rows.named(x), self.vocabulary)
        else:
            x = rows.numeric(x, self.vocabulary)
        first = x.high if isinstance(x, Encoded) else x
        single = getattr(first, "ndim", 2) == 1 and len(first) > 0
        x = jax.tree.map(lambda leaf: leaf[None], x) if single else x
        check = functools.partial(check_features, "x", shape=shape, describe="row {}".format)
        return read_features(x, self.origin, check, exact), single

    def _known(self, hidden: Any, count: int) -> Any:
        known = rows.as_labels(hidden, truth_as_ids=not self.functions)
        if known.layout.total != count:
            raise JpgmError(f"labels: there are {known.layout.total} for {count} rows.")
        if self.functions:
            return self.functions.to_ids("labels", np.asarray(known.values))
        return to_ids("labels", known, self.label_names, self.num_labels)

    def _log_marginals(self, x: Any) -> tuple[Any, bool]:
        features, single = self._features(x, self.remainders is not None)
        if self.remainders is not None:
            scores = exact_scores(features, self.weights, self.offset, self.remainders, relative=True)
            return log_softmax(scores, numpy_for(scores)), single
        scores = times(features, self.weights)
        xp = numpy_for(scores, self.offset)
        scores = xp.asarray(scores) + (0 if self.offset is None else xp.asarray(self.offset)[None])
        return log_softmax(scores, xp), single


def _result(values: Any, single: bool) -> Array:
    return jax.device_put(values[0] if single else values)
