"""Lloyd's E-step on a large table, which redoes only what the last move of the centres may have changed.

A row is ranked again only if the centres have moved far enough to close the gap between its nearest two
(Hamerly's bound). It is added up again only if its cluster changed.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree, UInt32

from jpgm.core.aligned import ALIGNMENT, Borrowed
from jpgm.core.indexing import IN_BOUNDS, take_in_bounds, windows
from jpgm.core.tracing import AnyArray, float_dtype
from jpgm.data.table import Table
from jpgm.learning.kmeans import cluster_sums
from jpgm.models.clustering import lloyd
from jpgm.runtime.compiling import compiled
from jpgm.runtime.executor import add_up, listed
from jpgm.runtime.rows import Encoder

FEWEST_ROWS, _BATCH = 2**17, 2**9
# While more of the rows than this change cluster, bounds spare too few to repay finding the gaps.
_MOST_CHANGED = 1 / 32
# A running sum keeps the rounding of all that has passed through it, which may be this many times its value.
_MOST_TURNOVER = 16

Rows = UInt32[Array, " row"]


class Sums(NamedTuple):
    """Over the rows of each cluster: the weights, and the weighted squared errors and residuals."""

    weights: Float[AnyArray, "cluster 1"]
    errors: Float[AnyArray, "cluster 1"]
    residuals: Float[AnyArray, "cluster dim"]

    @classmethod
    def zeros(cls, shape: tuple[int, ...], dtype: np.dtype) -> "Sums":
        return cls(*(np.zeros((shape[0], width), dtype) for width in (1, 1, shape[1])))

    def moved(self, shift: Float[np.ndarray, "cluster dim"]) -> "Sums":
        """The same rows, measured from centres that have moved by `shift`."""
        residuals = self.residuals - self.weights * shift
        gains = (shift * (self.residuals + residuals)).sum(axis=1, keepdims=True)
        return Sums(self.weights, self.errors - gains, residuals)


class _Chunk(NamedTuple):
    """Chunks overlap, and each answers for its rows from `start` to `stop`. The rows lie end to end.

    A row's gap is at most the distance to its second nearest centre, less that to its nearest.
    """

    high: Borrowed
    low: Borrowed | None
    weights: Float[AnyArray, " row"] | None
    start: UInt32[AnyArray, ""]
    stop: UInt32[AnyArray, ""]
    labels: Int[AnyArray, " row"]
    gaps: Float[AnyArray, " row"]

    def points(self, rows: Rows, run: int = 1) -> lloyd.Points:
        """The `run` rows from each of these."""
        dims = self.high.size // len(self.labels)
        parts = (
            own and windows(own.cells, own.shift.astype(rows.dtype) + rows * dims, run * dims)
            for own in self[:2]
        )
        return lloyd.Points(*jax.tree.map(lambda own: own.reshape(-1, dims), list(parts)))

    def where(self, holds: Bool[Array, " row"]) -> tuple[Rows, UInt32[Array, ""]]:
        """The rows for which this holds, followed by padding, and their number."""

        def visit(row: Array, found: tuple[Rows, Array]) -> tuple[Rows, Array]:
            rows, count = found
            step = lax.dynamic_index_in_dim(steps, row, keepdims=False)
            return lax.dynamic_update_index_in_dim(rows, row, count, 0), count + step

        # XLA compiles so small a loop as one function, which is twice as fast as a running sum and a scatter.
        steps = holds.astype(np.uint32)
        return lax.fori_loop(self.start, self.stop, visit, (jnp.zeros_like(steps), jnp.uint32(0)))


class Assignments:
    """Each row's cluster and each cluster's sums, from one pass to the next.

    The table has at least `FEWEST_ROWS` rows, and no missing value.
    """

    def __init__(self, table: Table, encode: Encoder, centre: Float[AnyArray, "cluster 2 dim"]) -> None:
        size = FEWEST_ROWS if len(table) >= 4 * FEWEST_ROWS else FEWEST_ROWS // 2
        (count, _, dims), bounds = centre.shape, [*range(0, len(table), size), len(table)]
        # The last two chunks share their rows, so that two cores finish together.
        bounds[-2] = (bounds[-3] + bounds[-1]) // 2

        def pack(index: int) -> _Chunk:
            first = min(bounds[index], len(table) - size)
            span = np.array(bounds[index : index + 2], np.uint32) - first
            # With a margin, rows that need no converting need no copy either.
            before = min(first, ALIGNMENT)
            x = table[first - before : first + size + ALIGNMENT].encoded(encode)
            cells = slice(before * dims, (before + size) * dims)
            high, low = jax.tree.map(lambda own: Borrowed.of(own.ravel(), cells, size * dims, own.dtype), x)
            state = np.zeros(size, np.min_scalar_type(count - 1)), np.zeros(size, float_dtype())
            chunk = _Chunk(high, low, table[first : first + size].weights, span[0], span[1], *state)
            return jax.block_until_ready(jax.device_put(chunk))

        self._indices = listed(range(len(bounds) - 1))
        self._chunks = list(self._indices.each(pack))
        self._centre, self._num_rows, self._num_changed = np.asarray(centre, float), len(table), len(table)
        self._sums = self._turnover = Sums.zeros((count, dims), np.dtype(float))

    def sums(self, centres: lloyd.Centres) -> Sums:
        """Give each row to the nearest of these centres. The sums are in the data's own units."""
        before, self._centre = self._centre, np.asarray(centres.centre, float)
        shift, is_first = (self._centre - before).sum(axis=1), not self._sums.weights.any()
        is_settling = self._num_changed <= _MOST_CHANGED * self._num_rows and centres.well_apart
        closing = _closing(np.linalg.norm(shift, axis=1))
        assign = lloyd.assign_apart if centres.well_apart else lloyd.assign
        shared = jax.device_put(centres)

        def reassign(index: int) -> PyTree:
            chunk = self._chunks[index]
            labels, gaps, *found = _reassign(
                None if is_settling else assign, shared, closing, is_first, chunk
            )
            self._chunks[index] = chunk._replace(labels=labels, gaps=gaps)
            return found

        self._sums = self._sums.moved(shift)
        self._num_changed, sides = add_up(self._indices.each(reassign))
        for side, sign in enumerate((1, -1)):
            self._enter(Sums(*(own[side] for own in sides)), sign, float(centres.unit))
        self._renew_worn(centres)
        return self._sums

    def _enter(self, rows: Sums, sign: int, unit: float) -> None:
        rows = Sums(rows.weights, rows.errors * unit**2, rows.residuals * unit)
        self._sums = jax.tree.map(lambda own, new: own + sign * new, self._sums, rows)
        self._turnover = jax.tree.map(np.add, self._turnover, rows)

    def _renew_worn(self, centres: lloyd.Centres) -> None:
        """Add up afresh the clusters whose sums have cancelled. So an empty one weighs exactly 0."""
        is_worn = np.greater(self._turnover[:2], _MOST_TURNOVER * np.array(self._sums[:2])).any(axis=0)
        if is_worn.any():
            kept = jax.tree.map(lambda own: np.where(is_worn, 0, own), (self._sums, self._turnover))
            found = listed(self._chunks).sum(_sums_of_clusters, (centres, is_worn[:, 0]))
            self._sums, self._turnover = kept
            self._enter(found, 1, float(centres.unit))


def _closing(moves: Float[np.ndarray, " cluster"]) -> Float[np.ndarray, " cluster"]:
    """The most that the gaps of a cluster's rows can close: its own move, and the longest of the others."""
    *_, second, longest = np.sort(np.append(moves, 0))
    return (moves + np.where(moves == longest, second, longest)).astype(float_dtype())


@functools.partial(compiled, static_argnums=0)
def _reassign(
    assign: Callable[[lloyd.Centres, lloyd.Points], AnyArray] | None,
    centres: lloyd.Centres,
    closing: Float[Any, " cluster"],
    is_first: Bool[Any, ""],
    chunk: _Chunk,
) -> tuple[Int[Array, " row"], Float[Array, " row"], UInt32[Array, ""], Sums]:
    """The labels, the gaps, how many rows changed, and the sums of those that joined and that left.

    With `assign`, all rows are ranked and no gaps are found.
    """
    labels, gaps = _assign_all(assign, centres, chunk) if assign else _assign_unsure(centres, closing, chunk)
    rows, count = chunk.where((labels != chunk.labels) | is_first)
    sides = jnp.stack([labels, chunk.labels]), jnp.stack([count, jnp.where(is_first, 0, count)])
    return labels, gaps, count, lax.map(lambda side: _sums_of(centres, chunk, rows, *side), sides)


def _assign_all(
    assign: Callable[..., AnyArray], centres: lloyd.Centres, chunk: _Chunk
) -> tuple[Array, Array]:
    def step(index: Array, labels: Array) -> Array:
        found = assign(centres, chunk.points(index[None] * _BATCH, _BATCH))
        return lax.dynamic_update_slice_in_dim(labels, found.astype(labels.dtype), index * _BATCH, 0)

    labels = lax.fori_loop(chunk.start // _BATCH, _count_batches(chunk.stop), step, chunk.labels)
    return labels, jnp.zeros_like(chunk.gaps)


def _assign_unsure(centres: lloyd.Centres, closing: Array, chunk: _Chunk) -> tuple[Array, Array]:
    gaps = chunk.gaps - take_in_bounds(closing, chunk.labels.astype(np.int32))
    rows, count = chunk.where(~(gaps > 0))

    def step(index: Array, state: PyTree) -> PyTree:
        batch = _batch(rows, index)
        found = lloyd.assign_with_gaps(centres, chunk.points(batch))
        return jax.tree.map(
            lambda own, new: own.at[batch].set(new.astype(own.dtype), **IN_BOUNDS), state, found
        )

    return lax.fori_loop(jnp.uint32(0), _count_batches(count), step, (chunk.labels, gaps))


def _sums_of_clusters(shared: tuple[lloyd.Centres, Bool[Array, " cluster"]], chunk: _Chunk) -> Sums:
    rows, count = chunk.where(take_in_bounds(shared[1], chunk.labels.astype(np.int32)))
    return _sums_of(shared[0], chunk, rows, chunk.labels, count)


def _sums_of(centres: lloyd.Centres, chunk: _Chunk, rows: Rows, labels: AnyArray, count: Array) -> Sums:
    def step(index: Array, sums: Sums) -> Sums:
        batch, is_real = _batch(rows, index), index * _BATCH + lax.iota(np.uint32, _BATCH) < count
        own = take_in_bounds(labels, batch).astype(np.int32)
        residuals = lloyd.residuals_of(centres, chunk.points(batch), own)[0]
        weights = 1.0 if chunk.weights is None else take_in_bounds(chunk.weights, batch)[:, None]
        terms = Sums(jnp.ones((1, 1)), (residuals**2).sum(axis=1, keepdims=True), residuals)

        def add(total: Array, term: Array) -> AnyArray:
            return total + cluster_sums(own, jnp.where(is_real[:, None], weights * term, 0), len(total))

        return jax.tree.map(add, sums, terms)

    zeros = Sums.zeros(centres.placed.shape, centres.placed.dtype)
    return lax.fori_loop(jnp.uint32(0), _count_batches(count), step, zeros)


def _batch(rows: AnyArray, index: UInt32[Array, ""]) -> Array:
    return lax.dynamic_slice_in_dim(rows, index * _BATCH, _BATCH)


def _count_batches(count: UInt32[AnyArray, ""]) -> UInt32[AnyArray, ""]:
    return (count + (_BATCH - 1)) // _BATCH
