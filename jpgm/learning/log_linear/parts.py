"""A log-linear model's data in parts, each of which sees only the weights that it uses.

A part with sparse features numbers them afresh and builds a small table of its own. That stays in
the cache, and the cost of a part does not grow with the size of the model.
"""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Int

from jpgm.core.indexing import CLIP
from jpgm.core.layout import Layout
from jpgm.core.pytree import Pytree, static
from jpgm.core.tracing import AnyArray, has_tracers
from jpgm.data.sparse import Sparse
from jpgm.learning.log_linear.weights import FreeWeights
from jpgm.learning.task import Vector
from jpgm.runtime.batching import round_up_to_power_of_two
from jpgm.runtime.devices import device_for
from jpgm.runtime.parallel import ONE_CORE, count_workers, in_parallel
from jpgm.runtime.products import Slotted, count_slots, product, to_slots, transposed_product

# The rows of features in a part, with -1 for padding, and whatever else its head needs.
Chunk = tuple[Int[np.ndarray, " row"], Any]


class Mix(NamedTuple):
    """How much of the expected and of the observed feature counts to add up."""

    expected: float
    observed: float


GRADIENT, EXPECTED, OBSERVED = Mix(1.0, -1.0), Mix(1.0, 0.0), Mix(0.0, 1.0)


class Head(Protocol):
    """A pytree that takes each table, times its features if it has any."""

    def __call__(self, scores: dict[str, Array], batch: Any, mix: Mix) -> tuple[Array, dict[str, Array]]:
        """Terms of the negative log-likelihood, and the mix of the counts of each score."""


class WholeTable(Pytree):
    """The weights at `source` are a whole table, with dense features or none."""

    source: Int[AnyArray, " weight"]
    features: AnyArray | None
    shape: tuple[int, ...] = static()

    def scores(self, weights: Vector) -> Array:
        table = weights[self.source].reshape(self.shape)
        return table if self.features is None else product(self.features, table)

    def counts(self, of_scores: Array) -> Vector:
        table = (
            of_scores if self.features is None else transposed_product(self.features, of_scores, self.shape)
        )
        return table.ravel()


class LocalTable(Pytree):
    """The weights at `source` go to `place` in a table of zeros. Padding points past the end of both."""

    source: Int[AnyArray, " weight"]
    place: Int[AnyArray, " weight"]
    features: Slotted
    shape: tuple[int, int] = static()
    outputs: tuple[int, ...] = static()

    def scores(self, weights: Vector) -> Array:
        own = weights.at[self.source].get(**CLIP)
        table = (
            jnp.zeros(math.prod(self.shape), own.dtype)
            .at[self.place]
            .set(own, mode="drop", wrap_negative_indices=False)
        )
        scores = product(self.features, table.reshape(self.shape))
        return scores[:, : math.prod(self.outputs)].reshape(-1, *self.outputs)

    def counts(self, of_scores: Array) -> Vector:
        flat = of_scores.reshape(len(of_scores), -1)
        padded = jnp.pad(flat, [(0, 0), (0, self.shape[1] - flat.shape[1])])
        table = transposed_product(self.features, padded, self.shape)
        return table.ravel().at[self.place].get(**CLIP)


class Part(NamedTuple):
    tables: dict[str, WholeTable | LocalTable]
    batch: Any


def build_parts(
    weights: FreeWeights, features: Mapping[str, Any], groups: Iterable[Iterable[Chunk]]
) -> list[list[Part]]:
    """Turn groups of chunks into groups of parts, padded alike so that they share their programs."""
    listed = [list(group) for group in groups]
    chunks = [chunk for group in listed for chunk in group]
    tables = {
        name: (_sparse_tables if isinstance(features.get(name), Sparse) else _whole_tables)(
            weights, name, features.get(name), [rows for rows, _ in chunks]
        )
        for name in weights.shapes
    }
    parts = (
        Part({name: own[index] for name, own in tables.items()}, batch)
        for index, (_, batch) in enumerate(chunks)
    )

    def placed(index: int) -> Part:
        with device_for(index):
            return jax.device_put(next(parts))

    return [list(map(placed, range(len(group)))) for group in listed]


def add_up(head: Head, weights: Vector, parts: Sequence[Part], mix: Mix) -> tuple[Any, Vector]:
    """The negative log-likelihood, as a float64 outside a trace, and a mix of the feature counts."""
    traced = has_tracers(weights)

    def evaluate(part: Part) -> tuple[Any, Any]:
        terms, counts = (_evaluate_traced if traced else _evaluate_bare)(head, weights, part, mix)
        return (terms if traced else np.asarray(terms, np.float64)).sum(), counts

    loss, total = 0.0, _zeros_like(weights)
    for part, (own, counts) in zip(
        parts, in_parallel(evaluate, parts, 1 if traced else count_workers()), strict=True
    ):
        loss, total = (
            loss + own,
            _add(total, {name: table.source for name, table in part.tables.items()}, counts),
        )
    return loss, total


def _evaluate(head: Head, weights: Vector, part: Part, mix: Mix) -> tuple[Array, dict[str, Vector]]:
    terms, counts = head(
        {name: table.scores(weights) for name, table in part.tables.items()}, part.batch, mix
    )
    return terms, {name: table.counts(counts[name]) for name, table in part.tables.items()}


# Called bare, this would take longer than a small model's whole gradient.
_zeros_like = jax.jit(jnp.zeros_like)
_evaluate_traced = jax.jit(_evaluate)
_evaluate_bare = jax.jit(_evaluate, compiler_options=ONE_CORE)


@functools.partial(jax.jit, donate_argnums=0)
def _add(total: Vector, sources: dict[str, Array], counts: dict[str, Vector]) -> Vector:
    for name, source in sources.items():
        total = total.at[source].add(counts[name], mode="drop", wrap_negative_indices=False)
    return total


def _whole_tables(weights: FreeWeights, name: str, x: Any, chunks: list[np.ndarray]) -> list[Any]:
    source = jax.device_put(np.arange(weights.spans[name].start, weights.spans[name].stop, dtype=np.int32))
    return [WholeTable(source, None if x is None else x[rows], weights.shapes[name]) for rows in chunks]


def _sparse_tables(weights: FreeWeights, name: str, x: Any, chunks: list[np.ndarray]) -> list[Any]:
    (width, *outputs), slots = weights.shapes[name], count_slots(x.rows)
    size, places, all_ones = math.prod(outputs), weights.places[name], (x.values == 1).all()
    # Rows that fill whole vector registers are added up three times as fast.
    stride = size if size <= 4 else size + -size % 8
    by_feature = Layout(np.bincount(places // size, minlength=width))
    # Padding, at -1, finds an empty row.
    x = x.replace(rows=Layout(np.append(x.rows.lengths, 0)))

    def localise(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, Slotted, int]:
        own = x[rows]
        used, ids = np.unique(own.ids, return_inverse=True)
        source = by_feature.steps_of(used)
        place = np.repeat(np.arange(len(used)) * stride, by_feature.lengths[used]) + places[source] % size
        return source + weights.spans[name].start, place, to_slots(own.replace(ids=ids), slots), len(used)

    found = list(in_parallel(localise, chunks, count_workers()))
    needs = np.array([(len(source) + 1, len(slotted.owner), used + 1) for source, _, slotted, used in found])
    tables = []
    for (source, place, slotted, _), count, extra, height in zip(
        found, *map(_shared_sizes, needs.T), strict=True
    ):
        ids, values, owner = (_padded(array, extra - len(slotted.owner), 0) for array in slotted)
        # Without values, empty slots need a row of their own, which stays zero.
        features = Slotted(np.where(values == 0, height - 1, ids), None if all_ones else values, owner)
        source, place = (
            _padded(index.astype(np.int32), count - len(index), past)
            for index, past in ((source, weights.size), (place, height * stride))
        )
        tables.append(LocalTable(source, place, features, (height, stride), tuple(outputs)))
    return tables


def _padded(array: Any, count: int, value: int) -> np.ndarray:
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, count)], constant_values=value)


def _shared_sizes(needs: np.ndarray) -> list[int]:
    """One size for all, unless a few large ones would make that wasteful."""
    most = int(needs.max())
    alike = most * len(needs) <= 4 * needs.sum() + 2**20
    return [most if alike else round_up_to_power_of_two(int(need)) for need in needs]
