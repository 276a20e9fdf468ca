"""The linear-chain conditional random field."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jpgm.core.errors import JpgmError, TooLargeError
from jpgm.core.layout import Layout
from jpgm.core.probabilities import as_leaf, as_numbers
from jpgm.core.pytree import parameter, static
from jpgm.core.tracing import has_tracers, is_traced, numpy_for
from jpgm.data.alignment import axis_labels, by_label, column_names
from jpgm.data.categories import survey, to_ids
from jpgm.data.long_tables import Source
from jpgm.data.missing import MISSING
from jpgm.data.ragged import Ragged, for_each_step
from jpgm.data.schema import Schema
from jpgm.data.vocabulary import Label, Vocabulary, check_size, numbers_or_ids, optional_vocabulary
from jpgm.inference.chain.queries import BestPaths, Chains
from jpgm.learning.fit import Fit
from jpgm.learning.log_linear.objective import LogLinear, LogLinearProblem, fit_from_zero
from jpgm.models.crf.inputs import Inputs, by_table, encode_inputs, read_inputs
from jpgm.models.crf.padding import Padded
from jpgm.models.crf.potentials import Matrices, Potentials, log_matrices
from jpgm.models.crf.rules import Forbidden, forbidden_moves, masks_by_table
from jpgm.models.crf.training import LabelledChains
from jpgm.models.features.exact import EncodedFeatures, Remainders, as_leaves, exact_scores, unrounded
from jpgm.models.features.functions import Functions, check_labels, split_weights
from jpgm.models.features.numeric import as_weights, zero_weights
from jpgm.models.features.origin import Origin, find_origin
from jpgm.models.path_queries import PathQueries, each_step
from jpgm.runtime.devices import spans_processes
from jpgm.runtime.products import times
from jpgm.runtime.streams import streaming

MOST_LABELS = 2000
# A CRF has no free bias, so centring moves its optimum, and waits for this many standard deviations.
FAR = 16


class CRF(PathQueries, LogLinear):
    """P(y | x) is in proportion to the exponential of

    start[y_0] + stop[y_last] + sum over t of (x_t @ state)[y_t] + (transition + e_t @ edge)[y_(t-1), y_t]

    Any weights may be None. Without `state`, x holds scores [time, labels]. Forbidden moves are
    structure, so every leaf is finite and any optimiser can train it. Features are measured from
    `origin` and `edge_origin`, and with `remainders`, meet their weights in float64. With `lengths`,
    x is a padded batch [sequences, time, features].
    """

    state: Float[Array, "feature *label"] | None
    transition: Float[Array, "label label"] | None
    start: Float[Array, " label"] | None
    stop: Float[Array, " label"] | None
    edge: Float[Array, "feature *label_pair"] | None
    edge_schema: Schema
    num_labels: int = static()
    forbidden_ids: tuple[int, ...] = static()
    functions: Functions | None = static()
    origin: Origin = static()
    edge_origin: Origin = static()
    remainders: Remainders = None

    kept_when_rebuilt = ("schema", "edge_schema", "origin", "edge_origin")

    def __init__(
        self,
        *,
        state: Any = None,
        transition: Any = None,
        start: Any = None,
        stop: Any = None,
        edge: Any = None,
        labels: Iterable[Label] | None = None,
        forbidden: Any = None,
    ) -> None:
        given = {"transition": transition, "start": start, "stop": stop, "state": state, "edge": edge}
        vocabulary = optional_vocabulary("labels", labels) or axis_labels("transition", transition, 0)
        vocabulary = vocabulary or axis_labels("state", state, 1)
        tables = {
            name: as_numbers(name, by_label(name, table, *[vocabulary] * (1 + (name == "transition"))))
            for name, table in given.items()
            if table is not None
        }
        size = _count_labels(tables, vocabulary and vocabulary.names)
        check_num_labels(size)
        check_size("labels", vocabulary, size)
        mask = forbidden_moves(forbidden, vocabulary.names if vocabulary else range(size))
        for name, part in masks_by_table(mask).items():
            if name in tables and not has_tracers(tables[name]):
                part |= np.isneginf(tables[name])
                tables[name] = np.where(np.isneginf(tables[name]), 0, tables[name])
        vars(self).update(
            {name: as_weights(name, tables.get(name)) for name in given},
            state_names=vocabulary,
            schema=Schema.of_table(state, 0),
            edge_schema=Schema(),
            num_labels=size,
            forbidden_ids=tuple(np.flatnonzero(mask).tolist()),
            functions=None,
            origin=(),
            edge_origin=(),
            remainders=None,
        )

    @classmethod
    def from_functions(
        cls,
        labels: Iterable[Any],
        transitions: Iterable[Any] = (),
        states: Iterable[Any] = (),
        *,
        forbidden: Any = None,
    ) -> Self:
        """From (function, weight) pairs: t(previous, label, x, i) and s(label, x, i), with i from 0."""
        names = check_labels(labels)
        (moves, edge), (steps, state) = (
            split_weights("transitions", transitions),
            split_weights("states", states),
        )
        return cls(start=np.zeros(len(names)), labels=names).replace(
            start=None,
            state=state,
            edge=edge,
            forbidden_ids=tuple(np.flatnonzero(forbidden_moves(forbidden, names)).tolist()),
            functions=Functions(names, moves, steps),
        )

    @classmethod
    def fit(
        cls, x: Any, labels: Any, *, num_labels: int | None = None, forbidden: Any = None, **options: Any
    ) -> Fit[Self]:
        """Learn every kind of weight from zero. `options` are those of `fit_gradient`, but `l2` is 1."""
        features = by_table(x)
        known = for_each_step("hidden", labels, features["state"])
        names, size = survey("labels", known, num_labels, "num_labels", MOST_LABELS)
        tables = {
            name: zero_weights(part.values, *[size] * (1 + (name == "edge")))
            for name, part in features.items()
        }
        ends = np.zeros(size)
        model = cls(
            transition=np.zeros((size, size)),
            start=ends,
            stop=ends,
            labels=names.names if names else None,
            forbidden=forbidden,
        )
        schema, edge_schema = (Schema(column_names(features.get(name))) for name in ("state", "edge"))
        model = model.replace(schema=schema, edge_schema=edge_schema)
        origins = {name: find_origin(part.values, FAR) for name, part in features.items()}
        model = model.replace(**tables, origin=origins["state"], edge_origin=origins.get("edge", ()))
        return fit_from_zero(model, x, labels, options)

    @property
    def labels(self) -> tuple[Any, ...] | None:
        """The labels, or None if they are only ids."""
        return self.state_names.names if self.state_names else None

    @parameter
    def forbidden(self) -> Forbidden:
        """[labels + 1, labels + 1]; the last row is the start, and the last column the stop."""
        mask = np.zeros((self.num_labels + 1,) * 2, bool)
        mask.flat[list(self.forbidden_ids)] = True
        return mask

    @property
    def tables(self) -> dict[str, Any]:
        names = ("state", "transition", "start", "stop", "edge")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    @property
    def exact_tables(self) -> dict[str, Any]:
        return {name: unrounded(table, self._remainder(name)) for name, table in self.tables.items()}

    def with_tables(self, tables: Mapping[str, Any], exact: bool = False) -> Self:
        (state, edge), remainders = as_leaves(tables.get("state"), tables.get("edge"), exact=exact)
        shared = {name: as_leaf(table) for name, table in tables.items() if name not in ("state", "edge")}
        return self.replace(**shared, state=state, edge=edge, remainders=remainders)

    def encode(self, x: Any, *, lengths: Any = None) -> Any:
        """Turn x into an input that gives the same answers through `jit`, which would round x itself."""
        padded = None if lengths is None else self._padded(x, None, lengths)
        inputs = self._inputs(padded.x if padded else x)

        def restore(rows: Any) -> Any:
            steps = Ragged(rows, inputs.layout)
            return padded.restore(steps, 0) if padded else steps if inputs.batched else rows

        high, low = encode_inputs(inputs, restore)
        is_plain = low is None and not (self.origin or self.edge_origin or self.functions)
        return high if is_plain else EncodedFeatures(high, low, (self.origin, self.edge_origin))

    @streaming
    def log_prob(self, x: Any, hidden: Any = None, *, lengths: Any = None) -> Array:
        """log P(hidden | x). Unknown labels are summed out."""
        if hidden is None:
            raise JpgmError("hidden: a CRF gives the probability of labels given x, so it needs the labels.")
        padded = None if lengths is None else self._padded(x, hidden, lengths)
        known = self.chains(padded.x, padded.hidden) if padded else self.chains(x, hidden)
        known = known._replace(scorer=self._potentials(known.x.values[1] is not None).replace(relative=True))
        free = known._replace(x=known.x.replace(values=(*known.x.values[:2], None)))
        if padded:
            known, free = padded.mask(known), padded.mask(free)
        # Step by step, the two nearly cancel. Their totals could be too large for float32 to subtract.
        part, whole = known.log_normalisers(), free.log_normalisers()
        xp = numpy_for(part, whole)
        total = known.x.layout.sums(part - xp.where(whole == -np.inf, 0, whole))
        excess = xp.maximum(total, 0)
        total = total - (lax.stop_gradient(excess) if xp is jnp else excess)
        return jax.device_put(total if known.batched else total[0])

    def log_partition(self, x: Any, *, hidden: Any = None, lengths: Any = None) -> Array:
        """log Z(x), over the paths that agree with `hidden`. With every label known, that path's score."""
        if lengths is None:
            return self.chains(x, hidden, absolute=True).log_partition()
        padded = self._padded(x, hidden, lengths)
        return padded.mask(self.chains(padded.x, padded.hidden, absolute=True)).log_partition()

    @streaming
    def marginals(self, x: Any, *, hidden: Any = None, lengths: Any = None) -> Any:
        """P(label at t | x), as [time, labels]. Padding gets 0."""
        if lengths is None:
            return super().marginals(x, hidden=hidden)
        padded, chains = self._masked(x, hidden, lengths)
        return padded.restore(chains.marginals(), 0)

    @streaming
    def mode(self, x: Any, *, hidden: Any = None, lengths: Any = None) -> Any:
        """The most probable labelling (Viterbi). Padding gets -1."""
        if lengths is None:
            return super().mode(x, hidden=hidden)
        padded, chains = self._masked(x, hidden, lengths)
        return numbers_or_ids(self.state_names, padded.restore(chains.viterbi(), -1))

    def n_best(self, x: Any, n: int, *, hidden: Any = None) -> BestPaths | list[BestPaths]:
        """The n most probable labellings, with scores that are not normalised."""
        return self._n_best(self.chains(x, hidden, absolute=True), n)

    def feature_counts(self, x: Any, *, hidden: Any = None) -> dict[str, Array]:
        """The expected count for each weight, summed over a batch. With every label known, F(y, x)."""
        inputs = self._inputs(x)
        known = self._known(hidden, inputs)
        if not has_tracers(self, inputs.features, known):
            # Only to report sequences that have no path.
            self._chains(inputs, known).viterbi()
        return _feature_counts(self, inputs.features, known, inputs.layout)

    def matrices(self, x: Any) -> Matrices:
        """The textbook's matrix form, for one sequence."""
        chains = self.chains(x, absolute=True).single("matrices")
        if not chains.x.layout.total:
            raise JpgmError("x: matrices takes a sequence of at least one step.")
        evidence, edge, _ = chains.x.values
        potentials = self._potentials(edge is not None)
        # The engine takes the stop weights as evidence of the last step, and the textbook as part of beta.
        alpha = chains._replace(scorer=potentials.replace(stop=jnp.zeros_like(potentials.stop))).log_alpha()
        beta = chains.log_beta().at[-1].set(potentials.stop)
        return Matrices(log_matrices(potentials, evidence, edge), alpha, beta, chains.log_partition())

    def steps(self, x: Any) -> Ragged:
        inputs = self._inputs(x)
        return Ragged(None, inputs.layout).with_source(inputs.source)

    def chains(self, x: Any, hidden: Any = None, absolute: bool = False) -> Chains:
        """Unless `absolute`, each step's scores may be off by a constant, which saves their digits."""
        inputs = self._inputs(x)
        return self._chains(inputs, self._known(hidden, inputs), absolute)

    def gradient_problem(self, x: Any, **options: Any) -> LogLinearProblem:
        """Without a penalty, `start` and `transition` are a free bias, so centring keeps the optimum."""
        is_free = not (options.get("l1") or options.get("l2") or self.origin or spans_processes())
        has_bias = {"state", "start", "transition"} <= self.tables.keys() and self.tables["state"].ndim == 2
        if not (is_free and has_bias) or isinstance(x, EncodedFeatures) or is_traced(self, x):
            return LogLinearProblem(self, x, **options)
        self._inputs(x)
        if not (origin := find_origin(by_table(x, self._schemas(x))["state"].values, FAR)):
            return LogLinearProblem(self, x, **options)
        tables = self.exact_tables
        origin += (0.0,) * (len(tables["state"]) - len(origin))
        shift = origin @ tables["state"]
        tables |= {"start": tables["start"] + shift, "transition": tables["transition"] + shift}
        centred = self.with_tables(tables, exact=self.remainders is not None).replace(origin=origin)
        return LogLinearProblem(centred, x, **options)

    def examples(self, x: Any, hidden: Any, sample_weight: Any = None) -> LabelledChains:
        if sample_weight is not None:
            raise JpgmError("sample_weight: a CRF takes none; repeat the sequences that should count more.")
        inputs = self._inputs(x, rounded=True)
        known = self._known(hidden, inputs)
        batch = inputs._replace(batched=True)
        return LabelledChains(
            self, inputs, known, lambda model, known: self.with_tables(model.tables)._chains(batch, known)
        )

    def __repr__(self) -> str:
        return f"CRF({self.num_labels} labels, {sum(map(np.size, self.tables.values())):,} weights)"

    def _inputs(self, x: Any, rounded: bool = False) -> Inputs:
        origins = {"state": self.origin, "edge": self.edge_origin}
        exact = self.remainders is not None and not rounded
        return read_inputs(x, self.tables, self._schemas(x), origins, self.num_labels, self.functions, exact)

    def _argument_names(self) -> list[str]:
        return [] if self.functions else super()._argument_names()

    def _rebuilt(self, arguments: dict[str, Any]) -> Self:
        new = super()._rebuilt(arguments)
        if self.remainders is None:
            return new
        given = {
            name: arguments[name] for name in ("state", "edge") if isinstance(arguments[name], np.ndarray)
        }
        return new.with_tables(new.tables | given, exact=True)

    def _remainder(self, table: str) -> Any:
        return dict(zip(("state", "edge"), self.remainders or (), strict=False)).get(table)

    def _padded(self, x: Any, hidden: Any, lengths: Any) -> Padded:
        if self.functions:
            raise JpgmError("lengths: feature functions take a jpgm.Ragged batch, not a padded one.")
        return Padded(x, hidden, lengths, self.state_names.missing_number if self.state_names else MISSING)

    def _masked(self, x: Any, hidden: Any, lengths: Any) -> tuple[Padded, Chains]:
        padded = self._padded(x, hidden, lengths)
        return padded, padded.mask(self.chains(padded.x, padded.hidden))

    def _schemas(self, x: Any) -> dict[str, Schema]:
        """Without state weights, columns that bear the labels' names hold their scores."""
        labels, columns = Vocabulary(map(str, self.labels or ())), self.state is None and column_names(x)
        are_scores = columns and not columns.ids.keys().isdisjoint(labels.names)
        return {"state": Schema(labels) if are_scores else self.schema, "edge": self.edge_schema}

    def _known(self, hidden: Any, inputs: Inputs) -> Any:
        if hidden is None:
            return None
        known = for_each_step("hidden", hidden, Ragged(None, inputs.layout).with_source(inputs.source))
        return to_ids("hidden", known, self.state_names, self.num_labels)

    def _potentials(self, varies: bool) -> Potentials:
        return Potentials.of(self.tables, self.forbidden, varies)

    def _chains(self, inputs: Inputs, known: Any, absolute: bool = False) -> Chains:
        tables = self.tables

        def score(name: str, x: Any) -> Any:
            if isinstance(x, EncodedFeatures):
                return exact_scores(x, tables[name], None, (self._remainder(name), None), not absolute)
            return times(x, tables[name]) if name in tables else x

        scores = {name: score(name, x) for name, x in inputs.features.items()}
        steps = Ragged((scores["state"], scores.get("edge"), known), inputs.layout)
        steps = steps.with_source(Source(inputs.source.keys))
        return Chains(self._potentials("edge" in scores), steps, inputs.batched, self.num_labels)

    def _named_like(self, x: Any, paths: Any) -> Any:
        """With feature functions, every path holds labels."""
        if self.functions is None or self.state_names is None:
            return super()._named_like(x, paths)
        labels = each_step(self.state_names.decode, paths)
        return labels if isinstance(labels, Ragged) or has_tracers(labels) else labels.tolist()

    def _as_drawn(self, paths: Any) -> Any:
        return self._named_like(None, paths) if self.functions else super()._as_drawn(paths)


@jax.jit(static_argnames="layout")
def _feature_counts(model: CRF, features: dict[str, Any], known: Any, layout: Layout) -> dict[str, Array]:
    def log_partition(model: CRF) -> Array:
        totals = model._chains(Inputs(features, layout, True), known).log_partition()
        return jnp.where(totals == -jnp.inf, 0, totals).sum()

    return jax.grad(log_partition)(model).tables


def check_num_labels(size: int) -> None:
    if size > MOST_LABELS:
        raise TooLargeError(f"labels: there are {size:,} different ones, and the limit is {MOST_LABELS:,}.")


def _count_labels(tables: dict[str, Any], names: Any) -> int:
    sizes = [t.shape[-1] for name, t in tables.items() if t.ndim > (name in ("state", "edge"))]
    size = sizes[0] if sizes else len(names or ())
    if not size:
        raise JpgmError(
            "weights: give some that have an axis for the labels, such as `transition`, or `labels`."
        )
    wanted = {
        "transition": (size, size),
        "start": (size,),
        "stop": (size,),
        "state": (size,),
        "edge": (size, size),
    }
    for name, table in tables.items():
        by_feature = name in ("state", "edge")
        if table.shape[by_feature:] != wanted[name] and not (by_feature and table.ndim == 1):
            shape = ", ".join(["features"] * by_feature + list(map(str, wanted[name])))
            raise JpgmError(f"{name}: expected the shape [{shape}], got {list(table.shape)}.")
    return size
