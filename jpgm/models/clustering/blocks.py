"""Running a function over a table, a block of rows at a time, in bounded memory and on every core."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jpgm.core.tracing import AnyArray, is_traced
from jpgm.data.arrays import Encoded
from jpgm.data.table import Table
from jpgm.emissions.counts import SLOTS, Entries, count_pieces
from jpgm.runtime.batching import (
    add_up,
    loop_over_chunks,
    round_down_to_power_of_two,
    round_up_to_power_of_two,
    rows_per_call,
)
from jpgm.runtime.devices import at_once, count_devices, memory_bytes, on_cpu, unpinned
from jpgm.runtime.parallel import ONE_CORE, count_workers, in_parallel

_IN_CACHE = 2**20
_MOST_LANES, _MOST_ROWS, _MOST_CHUNKS = 2**14, 2**16, 128
_MOST_PIECES = 2**15
# Data that takes more than this once encoded is encoded again for each pass.
_MOST_BYTES_KEPT = 2**28 + 2**27


class Block(NamedTuple):
    """Padding has the weight 0."""

    x: Any
    weights: Float[AnyArray, " row"]
    known: Int[AnyArray, " row"] | None


Function = Callable[[Any, Block], Any]


class Blocks:
    """`width` is the numbers that one row needs at a time, or one piece of a sparse row.

    With `keep`, encoded blocks stay on the device between passes. A sparse block has `least_entries`
    or more, so that a large result is worth making for each.
    """

    def __init__(
        self, table: Table, encode: Any, width: int, keep: bool = False, least_entries: int = 0
    ) -> None:
        self._table, self._encode, self._width = table, encode, width
        self._order = table.complete_first() if keep else None
        self._kept: dict[int, Block] = {}
        self._keep = keep
        count, workers = len(table), count_workers()
        if table.is_sparse:
            self._size, self._bounds = 0, _cut_sparse(table.values.indptr, width, least_entries)
        else:
            lanes = _lanes(width)
            # Large blocks, made afresh in every pass, would leave hundreds of megabytes of holes in the heap.
            most = at_once(_MOST_ROWS if 8 * table.values.size <= _most_kept() else _MOST_ROWS // 4)
            self._size = min(_bucket(-(-count // count_devices())), lanes * _MOST_CHUNKS, most)
            lanes = min(lanes, self._size)
            step = rows_per_call(count, lanes, self._size // lanes, workers)
            # Full blocks need no padded copy, which matters more than an even split once they are many.
            step = self._size if count > 4 * workers * self._size else step
            self._bounds = [*range(0, count, min(step, -(-count // count_devices()))), count]

    def total(self, function: Function, shared: Any, width: int | None = None) -> Any:
        """Add up the results, in float64."""
        return add_up(self._run(function, shared, width or self._width, add=True))

    def joined(self, function: Function, shared: Any) -> Any:
        """Join results that have a row for each row."""
        results = self._run(function, shared, self._width, add=False)
        first = next(results)
        joined = jax.tree.map(lambda leaf: np.empty((len(self._table), *leaf.shape[1:]), leaf.dtype), first)
        for index, result in enumerate(itertools.chain([first], results)):
            start, stop = self._bounds[index : index + 2]
            for all_rows, rows in zip(jax.tree.leaves(joined), jax.tree.leaves(result), strict=True):
                all_rows[self._rows(index)] = rows[: stop - start]
        return joined

    def __iter__(self) -> Iterator[Block]:
        return map(self._block, range(len(self._bounds) - 1))

    def _run(self, function: Function, shared: Any, width: int, add: bool) -> Iterator[Any]:
        lanes, shared = min(_lanes(width), self._size), unpinned(shared)

        def one(index: int) -> Any:
            used = -(-(self._bounds[index + 1] - self._bounds[index]) // lanes) if lanes else 1
            return jax.tree.map(
                np.asarray, _loop(function, shared, self._block(index), np.int32(used), lanes, add)
            )

        return in_parallel(one, range(len(self._bounds) - 1), count_workers(), None if add else "rows")

    def _rows(self, index: int) -> Any:
        rows = slice(*self._bounds[index : index + 2])
        return rows if self._order is None else self._order[rows]

    def _block(self, index: int) -> Block:
        if index in self._kept:
            return self._kept[index]
        block = whole(self._table[self._rows(index)], self._encode)
        size = self._size or _bucket(len(block.weights))
        more = size - len(block.weights)

        def pad(leaf: Any) -> Any:
            if isinstance(leaf, Entries):
                return leaf.replace(num_rows=size)
            return np.pad(leaf, [(0, more)] + [(0, 0)] * (leaf.ndim - 1), "edge") if more else leaf

        x, known = jax.tree.map(pad, (block.x, block.known), is_leaf=lambda leaf: isinstance(leaf, Entries))
        block = Block(x, np.pad(block.weights, (0, more)), known)
        whole_bytes = sum(leaf.nbytes for leaf in jax.tree.leaves(block)) * (len(self._bounds) - 1)
        if self._keep and whole_bytes <= _most_kept():
            block = self._kept[index] = jax.device_put(block)
        return block


def whole(table: Table, encode: Any) -> Block:
    return Block(table.encoded(encode), table.shares, table.known)


def each_row(function: Function, shared: Any, table: Table, encode: Any, width: int) -> Any:
    """A NumPy array for a bare call. Under a trace the rows are not cut up."""
    if isinstance(table.values, Encoded) or is_traced(shared, table.values, table.known):
        result = jax.jit(function)(shared, whole(table, encode))
        return result if is_traced(result) else np.asarray(result)
    if not len(table):
        return _no_rows(function, shared, whole(table, encode))
    return Blocks(table, encode, width).joined(function, shared)


def _no_rows(function: Function, shared: Any, block: Block) -> np.ndarray:
    def one_row(leaf: Any) -> Any:
        return (
            leaf.replace(num_rows=1)
            if isinstance(leaf, Entries)
            else np.zeros((1, *leaf.shape[1:]), leaf.dtype)
        )

    block = jax.tree.map(one_row, block, is_leaf=lambda leaf: isinstance(leaf, Entries))
    result = jax.eval_shape(function, shared, block)
    return np.zeros((0, *result.shape[1:]), result.dtype)


def _lanes(width: int) -> int:
    # A chunk's sums are in float32, so even an accelerator takes only so many rows.
    most = min(at_once(_MOST_LANES), 8 * _MOST_LANES)
    return min(max(round_down_to_power_of_two(at_once(_IN_CACHE) // width), 16), most)


def _most_kept() -> int:
    return _MOST_BYTES_KEPT if on_cpu() else count_devices() * memory_bytes() // 4


def _bucket(count: int) -> int:
    """Few sizes, so few programs; closer together where padding costs more."""
    return next((size for size in (16, 128, 512, 2048) if count <= size), round_up_to_power_of_two(count))


def _cut_sparse(row_starts: np.ndarray, width: int, least_entries: int) -> list[int]:
    most = round_down_to_power_of_two(
        max(at_once(min(_IN_CACHE // width, _MOST_PIECES)), least_entries // SLOTS, 256)
    )
    # An empty row counts as a piece, which bounds the rows too.
    before, bounds = np.append(0, np.cumsum(np.maximum(count_pieces(row_starts), 1))), [0]
    while (start := bounds[-1]) < len(before) - 1:
        bounds.append(max(int(np.searchsorted(before, before[start] + most, side="right")) - 1, start + 1))
    return bounds


@functools.partial(jax.jit, static_argnums=(0, 4, 5), compiler_options=ONE_CORE)
def _loop(function: Function, shared: Any, block: Block, used: Array, lanes: int, add: bool) -> Any:
    """A chunk of `lanes` rows stays in the cache."""
    if lanes in (0, len(block.weights)):
        return function(shared, block)

    def pair(shared: Any, chunk: Block) -> tuple[Any, Any]:
        return (function(shared, chunk), None) if add else (None, function(shared, chunk))

    def chunk(index: Any) -> Block:
        return jax.tree.map(lambda leaf: lax.dynamic_slice_in_dim(leaf, index * lanes, lanes), block)

    total, rows = loop_over_chunks(pair, shared, chunk, len(block.weights) // lanes, used)
    return total if add else jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2), rows)
