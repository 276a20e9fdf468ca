"""A log-linear model's data in parts, each of which sees only the weights that it uses.

A part with sparse features numbers them afresh and builds a small table of its own. That stays in
the cache, and the cost of a part does not grow with the size of the model.
"""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PyTree

from jpgm.core.indexing import CLIP
from jpgm.core.pytree import Pytree, static
from jpgm.core.tracing import AnyArray, in_float64
from jpgm.data.sequences.layout import Layout
from jpgm.data.sparse import Sparse
from jpgm.learning.log_linear.weights import FreeWeights
from jpgm.learning.problem import Vector
from jpgm.runtime.executor import listed
from jpgm.runtime.padding import round_up_to_power_of_two
from jpgm.runtime.products import Slotted, count_slots, product, to_slots, transposed_product

# The rows of features in a part, with -1 for padding, and whatever else its head needs.
Chunk = tuple[Int[np.ndarray, " row"], PyTree]


class Mix(NamedTuple):
    """How much of the expected and of the observed feature counts to add up."""

    expected: float
    observed: float


GRADIENT, EXPECTED, OBSERVED = Mix(1.0, -1.0), Mix(1.0, 0.0), Mix(0.0, 1.0)
_DISTINCT: dict[str, Any] = {"mode": "drop", "wrap_negative_indices": False, "unique_indices": True}
# The rest of the model, as a pytree. It takes each table, times its features if it has any, and a batch.
# It gives terms of the negative log-likelihood, and the mix of the counts of each score.
Head = Callable[[dict[str, Array], PyTree, Mix], tuple[Array, dict[str, Array]]]


class WholeTable(Pytree):
    """The weights at `source` are a whole table, with dense features or none."""

    source: Int[AnyArray, " weight"]
    features: AnyArray | None
    shape: tuple[int, ...] = static()

    def scores(self, weights: Vector) -> Array:
        table = weights[self.source].reshape(self.shape)
        return table if self.features is None else product(self.features, table)

    def counts(self, of_scores: Array) -> Vector:
        if self.features is None:
            return of_scores.ravel()
        return transposed_product(self.features, of_scores, self.shape).ravel()


class LocalTable(Pytree):
    """The weights at `source` go to `place` in a table of zeros. Padding points past the end of both."""

    source: Int[AnyArray, " weight"]
    place: Int[AnyArray, " weight"]
    features: Slotted
    shape: tuple[int, int] = static()
    outputs: tuple[int, ...] = static()

    def scores(self, weights: Vector) -> Array:
        zeros = jnp.zeros(math.prod(self.shape), weights.dtype)
        table = zeros.at[self.place].set(weights.at[self.source].get(**CLIP), **_DISTINCT)
        scores = product(self.features, table.reshape(self.shape))
        return scores[:, : math.prod(self.outputs)].reshape(-1, *self.outputs)

    def counts(self, of_scores: Array) -> Vector:
        flat = of_scores.reshape(len(of_scores), -1)
        padded = jnp.pad(flat, [(0, 0), (0, self.shape[1] - flat.shape[1])])
        table = transposed_product(self.features, padded, self.shape)
        return table.ravel().at[self.place].get(**CLIP)


class Part(NamedTuple):
    tables: dict[str, WholeTable | LocalTable]
    batch: PyTree


def build_parts(
    weights: FreeWeights, features: Mapping[str, AnyArray | Sparse], groups: list[list[Chunk]], coarse: bool
) -> list[list[Part]]:
    """Turn groups of chunks into groups of parts, padded alike so that they share their programs.

    With `coarse`, sizes are powers of two, so that the other chunks of a stream share them too.
    """
    rows = [own for group in groups for own, _ in group]

    def tables_of(name: str) -> Iterator[WholeTable | LocalTable]:
        x, span = features.get(name), weights.spans[name]
        if isinstance(x, Sparse):
            return iter(_local_tables(weights, name, x, rows, coarse))
        source = jax.device_put(np.arange(span.start, span.stop, dtype=np.int32))
        return (WholeTable(source, None if x is None else x[own], weights.shapes[name]) for own in rows)

    def on_devices(group: list[Chunk]) -> list[Part]:
        parts = [Part({name: next(own) for name, own in tables.items()}, batch) for _, batch in group]
        return list(listed(parts).each(jax.device_put))

    tables = {name: tables_of(name) for name in weights.shapes}
    return list(map(on_devices, groups))


def sum_counts(head: Head, weights: Vector, parts: list[Part], mix: Mix) -> tuple[AnyArray | float, Vector]:
    """The negative log-likelihood, as a float64 outside a trace, and a mix of the feature counts."""
    loss: AnyArray | float = 0.0
    total = _zeros_like(weights)
    for part, (terms, counts) in zip(parts, listed(parts).map(_evaluate, (head, weights, mix)), strict=True):
        loss += in_float64(terms).sum()
        total = _add(total, {name: table.source for name, table in part.tables.items()}, counts)
    return loss, total


def _evaluate(shared: tuple[Head, Vector, Mix], part: Part) -> tuple[Array, dict[str, Vector]]:
    head, weights, mix = shared
    scores = {name: table.scores(weights) for name, table in part.tables.items()}
    terms, counts = head(scores, part.batch, mix)
    return terms, {name: table.counts(counts[name]) for name, table in part.tables.items()}


# Called eagerly, this would take longer than a small model's whole gradient.
_zeros_like = jax.jit(jnp.zeros_like)


@functools.partial(jax.jit, donate_argnums=0)
def _add(total: Vector, sources: dict[str, AnyArray], counts: dict[str, Vector]) -> Vector:
    for name, source in sources.items():
        total = total.at[source].add(counts[name], **_DISTINCT)
    return total


def _local_tables(
    weights: FreeWeights, name: str, x: Sparse, chunks: list[np.ndarray], coarse: bool
) -> list[LocalTable]:
    outputs, slots, by_feature = weights.shapes[name][1:], count_slots(x.rows), weights.rows[name]
    size, places, all_ones = math.prod(outputs), weights.places[name], (x.values == 1).all()
    # Rows that fill whole vector registers are added up three times as fast.
    stride = size if size <= 4 else size + -size % 8
    # Padding, at -1, finds an empty row.
    x = x.replace(rows=Layout(np.append(x.rows.lengths, 0)))

    def localise(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, Slotted, int]:
        own = x[rows]
        used, ids = np.unique(own.ids, return_inverse=True)
        source = by_feature.steps_of(used)
        place = np.repeat(np.arange(len(used)) * stride, by_feature.lengths[used]) + places[source] % size
        return source + weights.spans[name].start, place, to_slots(own.replace(ids=ids), slots), len(used)

    found = list(listed(chunks).each(localise))
    needs = np.array([(len(source) + 1, len(slotted.owner), used + 1) for source, _, slotted, used in found])
    sizes = (_shared_sizes(own, coarse) for own in needs.T)
    tables = []
    for (source, place, slotted, _), count, extra, height in zip(found, *sizes, strict=True):
        spare = [(0, extra - len(slotted.owner))]
        ids, values, owner = (np.pad(array, [(0, 0)] * (array.ndim - 1) + spare) for array in slotted)
        # Without values, empty slots need a row of their own, which stays zero.
        features = Slotted(np.where(values == 0, height - 1, ids), None if all_ones else values, owner)
        past = np.arange(count - len(source))
        source = np.append(source, weights.size + past).astype(np.int32)
        place = np.append(place, height * stride + past).astype(np.int32)
        tables.append(LocalTable(source, place, features, (height, stride), outputs))
    return tables


def _shared_sizes(needs: np.ndarray, coarse: bool) -> list[int]:
    """One size for all, unless a few large ones would make that wasteful."""
    most = round_up_to_power_of_two(max(int(needs.max()), 256)) if coarse else int(needs.max())
    alike = most * len(needs) <= 4 * needs.sum() + 2**20
    return [most if alike else round_up_to_power_of_two(int(need)) for need in needs]
