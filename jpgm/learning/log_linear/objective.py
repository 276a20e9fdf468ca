"""Fitting a conditional log-linear model: the negative log-likelihood + l1 |w| + l2 |w|^2."""

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol, Self

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from jpgm.core.checks import check_count, check_not_negative, host_generator
from jpgm.core.errors import JpgmError
from jpgm.core.tracing import AnyArray, float_dtype, in_float64, numpy_for, on_host, require_eager
from jpgm.data.samples import Given
from jpgm.data.sparse import Sparse
from jpgm.learning.contract import LearnsByGradient
from jpgm.learning.log_linear.columns import Columns, WeightedRows, runs_of_rows
from jpgm.learning.log_linear.conditioning import Design
from jpgm.learning.log_linear.parts import GRADIENT, Chunk, Head, Mix, Part, Plan, build_parts, sum_counts
from jpgm.learning.log_linear.weights import UNPENALISED, FreeWeights, Tables
from jpgm.learning.problem import Problem, Vector, as_vector, compiled_unless_on_host
from jpgm.runtime.datasets import Dataset, check_options
from jpgm.runtime.devices import count_devices

Parts = Dataset[list[Part]]
# A typical p (1 - p) near the optimum, where most labels are predicted well.
_CURVATURE = 0.003
_EAGER = "model: fitting runs on the host, not under jit, vmap or grad; use `log_prob` there."


class Examples:
    """`count` labelled sequences or rows, with `size` labels in all. `features` is by table.

    `plan` is how they would best be run on one CPU, if the weights are few.
    """

    count: int
    size: float
    features: dict[str, AnyArray | Sparse]
    plan: Plan
    sample_weight: Float[np.ndarray, " example"] | None = None

    def check(self) -> None:
        """Raise unless some weights could make the labels possible."""

    def outputs(self, table: str) -> Int[np.ndarray, " row"]:
        """The column of the table that each row's labels pick, or -1 where they are not known."""
        raise NotImplementedError

    def chunks(self, chosen: np.ndarray, coarse: bool, plan: Plan) -> Iterable[Chunk]:
        """Of the examples with these numbers, or where this mask over `total_counts` is true."""
        raise NotImplementedError

    def total_counts(self, ones: Tables) -> Float[np.ndarray, "example *label"]:
        """For iterative scaling: the sum of all features, given tables whose free weights are 1."""
        raise NotImplementedError


class Model(Protocol):
    @property
    def _tables(self) -> Tables: ...

    @property
    def _exact_tables(self) -> Tables: ...

    def _with_tables(self, tables: Tables, exact: bool = False) -> Self: ...

    def _examples(self, part: Given, is_held_out: bool) -> Examples: ...

    def _head(self, shared: Tables) -> Head:
        """`shared` holds the tables that meet no features."""


class Options(NamedTuple):
    """Those that `fit_gradient` takes for a log-linear model."""

    l1: float = 0.0
    l2: float = 0.0
    pairs: str | None = None
    held_out: tuple[object, object] | None = None
    patience: int = 10
    batch_size: int | None = None
    key: PRNGKeyArray | None = None


class Trainable(LearnsByGradient):
    """A model that `fit_gradient` and `fit_iis` fit as a `LogLinearProblem`."""

    def _gradient_problem(self, data: Dataset[Given], **options: Any) -> "LogLinearProblem":
        check_options(Options, options, f"fitting a {type(self).__name__}")
        return self._problem(self._checked(data), Options(**options), may_centre=True)

    def _problem(self, data: Dataset[Given], options: Options, may_centre: bool) -> "LogLinearProblem":
        """Iterative scaling may not centre the features, which would make some negative."""
        raise NotImplementedError

    def _checked(self, data: Dataset[Given]) -> Dataset[Given]:
        def check(part: Given) -> Given:
            if part.hidden is None:
                raise JpgmError("hidden: fitting this model needs the labels.")
            # The data is read more than once.
            return Given(*(list(own) if isinstance(own, Iterator) else own for own in part))

        require_eager(_EAGER, self)
        return data.map(check)


class Penalty(NamedTuple):
    """A weight is its position times `unit`, so that features in any units are equally easy to fit."""

    unit: Vector
    l1: Vector | None
    l2: Vector


class LogLinearProblem(Problem):
    """`finish` turns a fitted model into the caller's, and `read` replaces the model's `_examples`.

    If it `preconditions`, frequent sparse features take shorter steps. With many labels that does not pay.
    """

    def __init__(
        self,
        model: Model,
        data: Dataset[Given],
        options: Options,
        finish: Callable[..., PyTree] = lambda model: model,
        read: Callable[[Given, bool], Examples] | None = None,
        preconditions: bool = False,
    ) -> None:
        check_not_negative("l1", options.l1)
        check_not_negative("l2", options.l2)
        if options.pairs not in (None, "all", "seen"):
            raise JpgmError(f"pairs: expected 'all' or 'seen', got {options.pairs!r}.")
        self.patience = check_count("patience", options.patience)
        self._caller_has_x64 = float_dtype() == np.float64
        self._model, self._finish, self._read = model, finish, read or model._examples
        self._preconditions, designs = preconditions, self._survey(data, options.l2)
        self.size = _checked_size(self.examples)
        is_ill_conditioned = any(len(design.real) for design in designs.values())
        with jax.enable_x64() if is_ill_conditioned else contextlib.nullcontext():
            if is_ill_conditioned:
                designs = self._survey(data, options.l2)
            self._set_weights(model._exact_tables if is_ill_conditioned else model._tables, designs, options)
            self._set_parts(options.batch_size, options.key)
            if options.held_out is not None:
                self.held_out_loss = self._loss_on(options.held_out)
            if is_ill_conditioned:
                # SciPy's linear algebra is slow to import.
                from jpgm.learning.log_linear.curvature import Curvature, gram_roots

                groups = gram_roots(self.weights, designs, self.size)
                self.curvature = Curvature(self, self._smooth_gradient, groups, self._unit)

    def evaluate(self, position: Vector) -> tuple[Any, Vector]:
        return self._evaluate(self.parts, 1.0, position)

    def scale(self, loss: float) -> float:
        # On separable data the loss tends to zero.
        return max(loss, 1e-4 * self.size)

    def model(self, position: Vector) -> PyTree:
        tables = self.weights.to_tables(np.asarray(position) * self._unit)
        with jax.enable_x64(self._caller_has_x64):
            return self._finish(self._model._with_tables(tables, exact=self.curvature is not None))

    def counter(self, position: Vector, mix: Mix) -> Callable[[list[Part]], tuple[AnyArray | float, Vector]]:
        """A function from parts to their negative log-likelihood and this mix of their feature counts."""
        weights = as_vector(position) * self.penalty.unit
        known, spans, shapes = on_host(weights), self.weights.spans, self.weights.shapes
        head = self._model._head({name: known[spans[name]].reshape(shapes[name]) for name in self._shared})
        return lambda parts: sum_counts(head, weights, parts, mix)

    def build(self, examples: Examples, groups: Iterable[np.ndarray], coarse: bool) -> list[list[Part]]:
        plan = examples.plan if isinstance(self.start, np.ndarray) and count_devices() == 1 else Plan()
        chunks = [list(examples.chunks(group, coarse, plan)) for group in groups]
        return build_parts(self.weights, examples.features, chunks, coarse, plan)

    def _survey(self, data: Dataset[Given], l2: float) -> dict[str, Design]:
        self.examples, tables = data.map(lambda part: self._read(part, False)), self._model._tables
        names = sorted(self.examples.reduce(lambda own: set(own.features), operator.or_))
        self._shared = tables.keys() - names
        return {name: Design(columns_of(self.examples, name, len(tables[name])), l2) for name in names}

    def _set_weights(self, tables: Tables, designs: dict[str, Design], options: Options) -> None:
        l1, l2 = options.l1, options.l2
        seen = {
            name: self.examples.max(functools.partial(_seen_pairs, name, tables[name].shape))
            | (np.asarray(tables[name]).ravel() != 0)
            for name, design in designs.items()
            if options.pairs == "seen" and design.columns.is_sparse
        }
        self.weights = FreeWeights(tables, seen)
        penalised = self.weights.by_feature({UNPENALISED: 0})
        sizes = self.weights.by_feature({name: own.columns.typical_sizes() for name, own in designs.items()})
        self._unit = unit = 1 / np.maximum(sizes, min(l2, 1) ** 0.5 * penalised)
        self.penalty = jax.tree.map(as_vector, Penalty(unit, l1 * penalised if l1 else None, l2 * penalised))
        self.start = as_vector(self.weights.to_vector(tables).astype(unit.dtype) / unit)
        self.kinked = jax.device_put(penalised > 0) if l1 else None
        if l2 and self._preconditions and all(own.columns.is_sparse for own in designs.values()):
            squares = {name: own.columns.squares_and_counts[0] for name, own in designs.items()}
            curvature = _CURVATURE * self.weights.by_feature({UNPENALISED: self.size, **squares})
            # The root, because features that occur together are less stiff than their counts suggest.
            self.preconditioner = as_vector(1 / (unit * np.sqrt(2 * l2 * penalised + curvature)))

    def _all_parts(self, examples: Dataset[Examples]) -> Parts:
        return examples.map(lambda own: self.build(own, [np.arange(own.count)], examples.is_stream)[0])

    def _set_parts(self, batch_size: int | None, key: PRNGKeyArray | None) -> None:
        examples = self.examples
        if batch_size is None or examples.is_stream:
            self.parts = self._all_parts(examples)
        if batch_size is None:
            return
        rng, size = host_generator(key), check_count("batch_size", batch_size)

        def split(own: Examples, count: int) -> list[list[Part]]:
            return self.build(own, np.array_split(rng.permutation(own.count), count), examples.is_stream)

        if examples.is_stream:
            examples.require_one_process("a minibatch of a stream")
            count = int(examples.sum(lambda own: -(-own.count // size)))
            self.minibatches = lambda: (
                functools.partial(self._evaluate, Dataset.local(batch), float(count))
                for own in examples
                for batch in split(own, -(-own.count // size))
            )
            return
        count = -(-int(examples.sum(lambda own: own.count)) // size)
        if count > examples.min(lambda own: own.count):
            raise JpgmError("batch_size: it is too small for every process to give each batch an example.")
        batches = examples.map(lambda own: split(own, count))
        self.parts = batches.map(lambda own: [part for batch in own for part in batch])
        self.minibatches = lambda: (
            functools.partial(self._evaluate, batches.map(operator.itemgetter(index)), float(count))
            for index in rng.permutation(count)
        )

    def _evaluate(self, parts: Parts, scale: float, position: Vector) -> tuple[Any, Vector]:
        loss, gradient = parts.sum(self.counter(position, GRADIENT))
        penalty, gradient = _penalise(as_vector(position), as_vector(gradient), scale, self.penalty)
        return scale * loss + in_float64(penalty), gradient

    def _smooth_gradient(self, position: np.ndarray) -> np.ndarray:
        gradient = as_vector(self.parts.sum(self.counter(position, GRADIENT))[1])
        return np.asarray(_penalise(as_vector(position), gradient, 1.0, self.penalty._replace(l1=None))[1])

    def _loss_on(self, held_out: tuple[object, object]) -> Callable[[Vector], float]:
        if not isinstance(held_out, tuple | list) or len(held_out) != 2:
            raise JpgmError("held_out: expected a pair (x, labels).")
        try:
            _checked_size(examples := Dataset.of(*held_out).map(lambda part: self._read(part, True)))
        except JpgmError as error:
            raise JpgmError(f"held_out: {error}") from None
        parts = self._all_parts(examples)
        return lambda position: float(parts.sum(self.counter(position, GRADIENT))[0])


def columns_of(examples: Dataset[Examples], table: str, width: int) -> Columns:
    rows = examples.map(lambda own: WeightedRows(own.features[table], width, own.sample_weight))
    return Columns(rows, width)


def _checked_size(examples: Dataset[Examples]) -> float:
    def size(own: Examples) -> float:
        own.check()
        return own.size

    if not (total := float(examples.sum(size))):
        raise JpgmError("labels: there is no known label.")
    return total


def _seen_pairs(table: str, shape: tuple[int, ...], examples: Examples) -> Bool[np.ndarray, " weight"]:
    """Where a sparse feature occurs with an output. A row whose output is unknown may have any."""
    x, seen = examples.features[table], np.zeros((shape[0], math.prod(shape[1:])), bool)
    assert isinstance(x, Sparse)
    outputs = examples.outputs(table)
    for rows in runs_of_rows(x):
        ids, output = x[rows].ids, outputs[rows].repeat(x.rows.lengths[rows])
        seen[ids[output >= 0], output[output >= 0]] = True
        seen[np.unique(ids[output < 0])] = True
    return seen.ravel()


@functools.partial(compiled_unless_on_host, donate_argnums=(1,))
def _penalise(position: Vector, gradient: Vector, scale: float, penalty: Penalty) -> tuple[Array, Vector]:
    xp, weights = numpy_for(position), position * penalty.unit
    cost, gradient = penalty.l2 * weights**2, scale * gradient + 2 * penalty.l2 * weights
    if penalty.l1 is not None:
        # OWL-QN's pseudo-gradient: at zero, that of the better side, or none (Andrew and Gao, 2007).
        at_zero = -xp.clip(gradient, -penalty.l1, penalty.l1)
        gradient += xp.where(weights == 0, at_zero, penalty.l1 * xp.sign(weights))
        cost += penalty.l1 * xp.abs(weights)
    return xp.sum(cost), gradient * penalty.unit
