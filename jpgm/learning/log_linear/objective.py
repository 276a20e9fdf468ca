"""Fitting a conditional log-linear model: the negative log-likelihood + l1 |w| + l2 |w|^2."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray

from jpgm.core.checks import check_count, check_not_negative, host_generator
from jpgm.core.errors import JpgmError
from jpgm.core.tracing import float_dtype, has_tracers, is_traced, on_host
from jpgm.data.sparse import Sparse
from jpgm.learning.fit import Fit, Model
from jpgm.learning.gradient import fit_gradient
from jpgm.learning.log_linear.conditioning import Design
from jpgm.learning.log_linear.parts import GRADIENT, Chunk, Head, Mix, Part, add_up, build_parts
from jpgm.learning.log_linear.weights import UNPENALISED, FreeWeights, Tables, seen_pairs, typical_sizes
from jpgm.learning.task import Evaluate, Problem, Vector
from jpgm.runtime import processes


class Examples(Protocol):
    """`count` labelled sequences or rows, with `size` labels in all. `features` is by table."""

    count: int
    size: float
    features: dict[str, Any]
    sample_weight: Float[np.ndarray, " example"] | None

    def outputs(self, table: str) -> Int[np.ndarray, " row"]:
        """The column of the table that each row's labels pick, or -1 where they are not known."""

    def chunks(self, chosen: Int[np.ndarray, " example"]) -> Iterable[Chunk]: ...

    def head(self, shared: Tables) -> Head:
        """`shared` holds the tables that have no features."""

    def total_counts(self, ones: Any) -> Float[np.ndarray, "example *label"]:
        """For iterative scaling: the sum of all features, given a model whose weights are 1."""

    def chunks_where(self, chosen: np.ndarray) -> Iterable[Chunk]:
        """Chunks that count expectations only where a mask over the total counts is true."""


class LogLinear:
    """What makes a model fit by `fit_gradient` and `fit_iis`."""

    @property
    def tables(self) -> Tables:
        raise NotImplementedError

    @property
    def exact_tables(self) -> Tables:
        """The tables with any digits that the model keeps beyond float32."""
        raise NotImplementedError

    def with_tables(self, tables: Tables, exact: bool = False) -> Self:
        """If `exact`, the model keeps float64 tables whole, and computes its scores to match."""
        raise NotImplementedError

    def examples(self, x: Any, hidden: Any, sample_weight: Any = None) -> Examples:
        raise NotImplementedError

    def held_out_examples(self, x: Any, hidden: Any) -> Examples:
        return self.examples(x, hidden)

    def gradient_problem(self, x: Any, **options: Any) -> "LogLinearProblem":
        return LogLinearProblem(self, x, **options)

    def scaling_problem(self, x: Any, **options: Any) -> "LogLinearProblem":
        return LogLinearProblem(self, x, **options)


def fit_from_zero(model: Model, x: Any, hidden: Any, options: dict[str, Any]) -> Fit[Model]:
    options.setdefault("l2", 1.0)
    return fit_gradient(model, x, hidden, **options)


class _Penalty(NamedTuple):
    """A weight is its position times `unit`, so that features in any units are equally easy to fit."""

    unit: Vector
    l1: Vector | None
    l2: Vector


class LogLinearProblem(Problem):
    def __init__(
        self,
        model: LogLinear,
        x: Any,
        hidden: Any,
        *,
        l1: float = 0.0,
        l2: float = 0.0,
        pairs: str = "all",
        sample_weight: Any = None,
        held_out: tuple[Any, Any] | None = None,
        patience: int = 10,
        batch_size: int | None = None,
        key: PRNGKeyArray | None = None,
    ) -> None:
        check_not_negative("l1", l1)
        check_not_negative("l2", l2)
        if is_traced(model):
            raise JpgmError(
                "model: fitting runs on the host, not under jit, vmap or grad; use `log_prob` there."
            )
        if hidden is None:
            raise JpgmError("hidden: fitting this model needs the labels.")
        x, hidden = (list(own) if isinstance(own, Iterator) else own for own in (x, hidden))
        self.patience, self._caller_has_x64 = check_count("patience", patience), float_dtype() == np.float64
        columns = {
            name: design.ill_conditioned()
            for name, design in self._read(model, x, hidden, sample_weight, l2).items()
        }
        is_ill_conditioned = any(len(real) for real, _ in columns.values())
        with jax.enable_x64() if is_ill_conditioned else contextlib.nullcontext():
            if is_ill_conditioned:
                model = model.with_tables(model.exact_tables)
                designs = self._read(model, x, hidden, sample_weight, l2)
            self._set_weights(l1, l2, pairs)
            self._set_parts(batch_size, key)
            if held_out is not None:
                self.held_out_loss = self._loss_on(held_out)
        if is_ill_conditioned:
            # SciPy's linear algebra is slow to import.
            from jpgm.learning.log_linear.curvature import Curvature

            unit = np.asarray(self.penalty.unit)
            kinked = np.zeros(len(unit), bool) if self.kinked is None else np.asarray(self.kinked)
            self.curvature = Curvature(
                self._smooth_slope, self.size, self.weights, unit, kinked, designs, columns
            )

    def _read(
        self, model: LogLinear, x: Any, hidden: Any, sample_weight: Any, l2: float
    ) -> dict[str, Design]:
        with processes.together():
            self._origin, self.examples = model, _labelled(model.examples(x, hidden, sample_weight))
        self.size = processes.total(self.examples.size)
        self.features = _without_empty_slots(self.examples.features)
        return {
            name: Design(own, len(model.tables[name]), self.examples.sample_weight, l2)
            for name, own in self.features.items()
        }

    def _set_weights(self, l1: float, l2: float, pairs: str) -> None:
        tables = self._origin.tables
        self.weights = FreeWeights(tables, processes.greatest(self._free(pairs)))
        penalised = self.weights.by_feature(lambda name: name != UNPENALISED)
        unit = 1 / np.maximum(self.weights.by_feature(self._typical_size), min(l2, 1) ** 0.5 * penalised)
        self.penalty = jax.device_put(_Penalty(unit, l1 * penalised if l1 else None, l2 * penalised))
        self.start = jax.device_put(self.weights.to_vector(tables).astype(unit.dtype) / unit)
        self.kinked = jax.device_put(penalised > 0) if l1 else None

    def _set_parts(self, batch_size: int | None, key: PRNGKeyArray | None) -> None:
        groups = [np.arange(self.examples.count)]
        if batch_size is not None:
            rng = host_generator(key)
            count = -(-processes.total(self.examples.count) // check_count("batch_size", batch_size))
            if count > processes.least(self.examples.count):
                raise JpgmError(
                    "batch_size: it is too small for every process to give each batch an example."
                )
            groups = np.array_split(rng.permutation(self.examples.count), count)
        batches = build_parts(self.weights, self.features, map(self.examples.chunks, groups))
        self.parts = [part for batch in batches for part in batch]
        if batch_size is not None:
            self.minibatches = functools.partial(self._shuffled, rng, batches)

    def evaluate(self, position: Vector) -> tuple[Any, Vector]:
        return self._evaluate(self.parts, 1.0, position)

    def scale(self, loss: float) -> float:
        # On separable data the loss tends to zero.
        return max(loss, 1e-4 * self.size)

    def model(self, position: Vector) -> Any:
        tables = self.weights.to_tables(np.asarray(position) * np.asarray(self.penalty.unit))
        with jax.enable_x64(self._caller_has_x64):
            return self.finish(self._origin.with_tables(tables, exact=self.curvature is not None))

    def finish(self, model: Any) -> Any:
        return model

    def counts(
        self, position: Vector, parts: Sequence[Part], mix: Mix, examples: Examples | None = None
    ) -> tuple[Any, Vector]:
        weights, shared = (
            _to_weights(position, self.penalty),
            self.weights.shapes.keys() - self.features.keys(),
        )
        known = on_host(weights)
        tables = {name: known[self.weights.spans[name]].reshape(self.weights.shapes[name]) for name in shared}
        return processes.total(add_up((examples or self.examples).head(tables), weights, parts, mix))

    def _evaluate(self, parts: Sequence[Part], scale: float, position: Vector) -> tuple[Any, Vector]:
        loss, slope = self.counts(position, parts, GRADIENT)
        penalty, slope = _penalise(position, slope, scale, self.penalty)
        return scale * loss + (penalty if has_tracers(penalty) else float(penalty)), slope

    def _smooth_slope(self, position: np.ndarray) -> np.ndarray:
        moved = jax.device_put(position)
        slope = self.counts(moved, self.parts, GRADIENT)[1]
        return np.asarray(_penalise(moved, slope, 1.0, self.penalty._replace(l1=None))[1])

    def _shuffled(self, rng: np.random.Generator, batches: list[list[Part]]) -> Iterator[Evaluate]:
        for index in rng.permutation(len(batches)):
            yield functools.partial(self._evaluate, batches[index], float(len(batches)))

    def _loss_on(self, held_out: Any) -> Callable[[Vector], float]:
        if not isinstance(held_out, tuple | list) or len(held_out) != 2:
            raise JpgmError("held_out: expected a pair (x, labels).")
        try:
            examples = _labelled(self._origin.held_out_examples(*held_out))
        except JpgmError as error:
            raise JpgmError(f"held_out: {error}") from None
        chunks = examples.chunks(np.arange(examples.count))
        (parts,) = build_parts(self.weights, _without_empty_slots(examples.features), [chunks])
        return lambda position: float(self.counts(position, parts, GRADIENT, examples)[0])

    def _free(self, pairs: str) -> dict[str, np.ndarray]:
        if pairs not in ("all", "seen"):
            raise JpgmError(f"pairs: expected 'all' or 'seen', got {pairs!r}.")
        tables = {name: np.asarray(table) for name, table in self._origin.tables.items()}
        return {
            name: seen_pairs(x, self.examples.outputs(name), tables[name].shape).ravel()
            | (tables[name].ravel() != 0)
            for name, x in self.features.items()
            if pairs == "seen" and isinstance(x, Sparse)
        }

    def _typical_size(self, name: str) -> Any:
        return (
            typical_sizes(self.features[name], self.weights.shapes[name][0]) if name in self.features else 1
        )


def _labelled(examples: Examples) -> Examples:
    if not examples.size:
        raise JpgmError("labels: there is no known label.")
    return examples


def _without_empty_slots(features: dict[str, Any]) -> dict[str, Any]:
    return {
        name: x.keeping(used)
        if isinstance(x, Sparse) and not (used := (x.ids >= 0) & (x.values != 0)).all()
        else x
        for name, x in features.items()
    }


@jax.jit
def _to_weights(position: Vector, penalty: _Penalty) -> Vector:
    return position * penalty.unit


@functools.partial(jax.jit, donate_argnums=1)
def _penalise(position: Vector, slope: Vector, scale: float, penalty: _Penalty) -> tuple[Array, Vector]:
    weights = position * penalty.unit
    cost, slope = penalty.l2 * weights**2, scale * slope + 2 * penalty.l2 * weights
    if penalty.l1 is not None:
        # At zero, the slope of the better side, or none if both sides are worse (Andrew and Gao, 2007).
        pull = jnp.where(
            weights == 0, -jnp.clip(slope, -penalty.l1, penalty.l1), penalty.l1 * jnp.sign(weights)
        )
        cost, slope = cost + penalty.l1 * jnp.abs(weights), slope + pull
    return cost.sum(), slope * penalty.unit
