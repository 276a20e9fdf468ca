"""Packing sequences end to end into the rows of a batch, so that cost follows the real steps."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PyTree

from jpgm.core.aligned import aligned_empty
from jpgm.core.tracing import AnyArray, is_traced, numpy_for, on_host
from jpgm.data.sequences.layout import Layout
from jpgm.data.sequences.ragged import Ragged
from jpgm.runtime.compiling import Effort, suits_numpy
from jpgm.runtime.devices import at_once, count_devices, on_cpu
from jpgm.runtime.executor import Chunk, Chunked
from jpgm.runtime.padding import padded, round_down_to_power_of_two, round_up_to_power_of_two

# Below this many steps, compiling for another shape costs more than padding does.
_SMALL = 2**15
_SHORTEST_ROW, _SHORTEST_NARROW_ROW = 64, 1024
# On a CPU a chunk is fastest when it fits the cache, as long as its rows fill the vector registers.
_CPU_NUMBERS, _SMALLEST_BATCH, _WIDE_BATCH = 2**19, 32, 64
_MOST_CPU_NUMBERS, _VECTOR = 2**22, 8
# These fit one vector register, or divide it evenly.
NARROW_BATCHES = 1, 2, 4, _VECTOR
# Scoring is bound by memory, not by the cache.
_LEAST_SCORING_NUMBERS = 2**25


class Footprint(NamedTuple):
    """The numbers of working memory for one step: in the recursion, and in scoring what is observed."""

    recursion: int
    scoring: int = 0

    def times(self, count: int) -> "Footprint":
        return Footprint(count * self.recursion, count * self.scoring)


class Placement(NamedTuple):
    """Where a chunk takes its steps from, among all laid end to end. Padding points one past them."""

    step: Int[np.ndarray, "time batch"]
    restart: Bool[np.ndarray, "time batch"]
    real: Bool[np.ndarray, "time batch"]

    @classmethod
    def of(
        cls, step: Int[np.ndarray, "batch time"], restart: Bool[np.ndarray, "batch time"], total: int
    ) -> "Placement":
        return cls(step.T, np.ascontiguousarray(restart.T), np.ascontiguousarray(total > step.T))


class PackedSteps(NamedTuple):
    """Chunk `number` of a batch. A sequence begins wherever `restart` is true, and so does all padding."""

    values: PyTree
    restart: Bool[AnyArray, "time batch"]
    real: Bool[AnyArray, "time batch"]
    number: Int[AnyArray, ""] | int = 0


class ChunkedSequences(Chunked[PackedSteps]):
    """The steps of x, placed as `pack` says."""

    def __init__(self, x: Ragged, placements: Sequence[Placement], **options: Any) -> None:
        self._total, self._placements, values = x.layout.total, placements, jax.tree.map(on_host, x.values)

        def gather(number: int) -> PackedSteps:
            step, restart, real = placements[number]
            # Padding repeats the last step.
            own = jax.tree.map(lambda leaf: _gathered(leaf, step), values)
            return PackedSteps(own, restart, real, np.asarray(number, np.int32))

        super().__init__(gather, len(placements), data=values, **options)

    def map_to_steps(self, function: Callable[[Any, PackedSteps], PyTree], shared: PyTree) -> PyTree:
        """Lay each chunk's results [batch, time, ...] end to end."""
        if not (self._is_traced or is_traced(shared)):
            return collect(
                self, function, shared, lambda own: self._placements[int(own.number)].step.T, self._total
            )
        found = list(self.map(function, shared))
        steps = np.concatenate([placement.step.T.ravel() for placement in self._placements])
        slot = np.empty(self._total + 1, np.int32)
        slot[steps] = np.arange(len(steps))
        flat = jax.tree.map(lambda part: jax.lax.collapse(part, 0, 2), found)
        return jax.tree.map(lambda *parts: jnp.concatenate(parts)[slot[:-1]], *flat)


def map_sequences(
    function: Callable[[Any, PackedSteps], PyTree],
    shared: PyTree,
    x: Ragged,
    footprint: Footprint,
    for_each_device: bool,
    narrow: bool = False,
) -> PyTree:
    """`function(shared, chunk)` gives results [batch, time, ...]. Return those of x's steps, end to end."""
    if not x.layout.total:
        values, flags = jax.tree.map(lambda leaf: leaf[:, None], x.values), np.ones((1, 1), bool)
        nothing = PackedSteps(padded(values, 1), flags, flags)
        shapes = jax.eval_shape(function, shared, nothing)
        return jax.tree.map(lambda leaf: np.zeros((0, *leaf.shape[2:]), leaf.dtype), shapes)
    placements = pack(x.layout, footprint, for_each_device and not is_traced(shared, x.values), narrow)
    effort: Effort = (
        "some" if x.layout.total < _SMALL and suits_numpy(x.layout.total * max(footprint)) else "full"
    )
    if for_each_device:
        # The first chunk may be far the longest, and no result has room until the first is there.
        placements = [*placements[1::-1], *placements[2:]]
    chunks = ChunkedSequences(x, placements, label="sequences", effort=effort)
    return chunks.map_to_steps(function, shared)


def collect(
    chunks: Chunked[Chunk],
    function: Callable[[Any, Chunk], PyTree],
    shared: PyTree,
    places: Callable[[Chunk], slice | Int[np.ndarray, "batch time"]],
    total: int,
) -> PyTree:
    """Lay each chunk's results [batch, time, ...] in their places among `total` steps.

    The calling thread makes the room, as memory freed by another goes back to the system. Once there is room,
    each worker fills it while the results are in its cache. Single flags are joined by "and".
    """
    run, whole = chunks.bind(function, shared), None

    def room_for(part: Array) -> np.ndarray:
        return aligned_empty((total + 1, *part.shape[2:]), part.dtype) if part.ndim else np.array(True)

    def put(own: slice | np.ndarray, found: PyTree) -> None:
        jax.tree.map(functools.partial(_put, own), whole, found)

    def work(chunk: Chunk) -> Any:
        found = places(chunk), jax.block_until_ready(run(chunk))
        return found if whole is None else put(*found)

    for own, found in filter(None, chunks.each(work)):
        if whole is None:
            whole = jax.tree.map(room_for, found)
        put(own, found)
    return jax.tree.map(lambda leaf: leaf[:-1] if leaf.ndim else leaf, whole)


def pack(
    layout: Layout, footprint: Footprint, for_each_device: bool = True, narrow: bool = False
) -> list[Placement]:
    """Pack the longest first, in chunks that the footprint bounds.

    With `narrow`, many steps go into a few long rows, whose number is one of `NARROW_BATCHES`.
    """
    shares, narrow = count_devices() if for_each_device else 1, narrow and layout.total >= _SMALL
    return _pack(layout, footprint, shares, narrow, at_once(1), on_cpu())


@functools.lru_cache(maxsize=8)
def _pack(layout: Layout, footprint: Footprint, shares: int, narrow: bool, *hardware: int) -> list[Placement]:
    """`hardware` only keeps apart the cached results for different devices."""
    order = np.argsort(-layout.lengths, kind="stable")[: np.count_nonzero(layout.lengths)]
    lengths, waiting = layout.lengths[order].tolist(), range(len(order))
    chunks: list[Placement] = []
    left, time, rows = layout.total, 0, 0
    while waiting:
        longest = lengths[waiting[0]]
        placed, rest, used = _fill(lengths, waiting, time, rows)
        # The last chunk's shape saves a compilation, unless it has grown wasteful.
        snug = used > 0.7 * time * rows if rest else used > 0.2 * time * rows or len(chunks) > 2
        if not (placed and snug and (narrow or time <= 4 * max(longest, _SHORTEST_ROW))):
            work = longest, left, len(waiting), footprint
            time, rows = _narrow_shape(*work) if narrow else _wide_shape(*work, layout.total)
            if shares > 1:
                rows = min(rows, _bucket(max(layout.total // (time * shares), 1), fine=True))
            placed, rest, used = _fill(lengths, waiting, time, rows)
        ranks, slots = np.array(placed).T
        chunks.append(_place(layout, order[ranks], slots, time, rows))
        waiting, left = rest, left - used
    return chunks


def _wide_shape(longest: int, left: int, waiting: int, footprint: Footprint, total: int) -> tuple[int, int]:
    """The length and number of a chunk's rows, when `waiting` sequences hold the `left` steps of `total`."""
    time = _bucket(max(longest, _SHORTEST_ROW), fine=total >= _SMALL or longest > 4096)
    rows = _batch_size(min(-(-left // time), waiting), largest_batch(footprint.times(time)), total)
    if on_cpu() and rows <= _SMALLEST_BATCH and total >= _SMALL:
        # Otherwise one core would still be at this chunk when the others had done all the rest.
        rows = min(rows, max(round_down_to_power_of_two(total // (3 * time)), _VECTOR))
    return time, rows


def _narrow_shape(longest: int, left: int, waiting: int, footprint: Footprint) -> tuple[int, int]:
    least = max(_CPU_NUMBERS // (_VECTOR * footprint.recursion), _SHORTEST_NARROW_ROW)
    time = _bucket(longest * -(-least // longest), fine=True)
    wanted = round_up_to_power_of_two(min(-(-left // time), waiting))
    return time, min(wanted, largest_batch(footprint.times(time)), _VECTOR)


def pack_alike(layout: Layout, time: int, rows: int) -> list[Placement]:
    """Chunks of one shape, for sequences no longer than `time`."""
    order = np.argsort(-layout.lengths, kind="stable")[: np.count_nonzero(layout.lengths)]
    lengths, waiting, chunks = layout.lengths[order].tolist(), range(len(order)), []
    while waiting:
        placed, waiting, _ = _fill(lengths, waiting, time, rows)
        ranks, slots = np.array(placed).T
        chunks.append(_place(layout, order[ranks], slots, time, rows))
    return chunks


def _fill(lengths: list[int], waiting: range, time: int, rows: int) -> tuple[list[Any], range, int]:
    """Fill each row with the longest, then the shortest. Return places, who still waits, and steps used."""
    placed, longest, stop, total = [], waiting.start, waiting.stop, 0
    for row in range(rows):
        used = 0
        while longest < stop and used + lengths[longest] <= time:
            placed.append((longest, row * time + used))
            used, longest = used + lengths[longest], longest + 1
        while longest < stop and used + lengths[stop - 1] <= time:
            stop -= 1
            placed.append((stop, row * time + used))
            used += lengths[stop]
        total += used
    return placed, range(longest, stop), total


def largest_batch(row: Footprint) -> int:
    """How many rows a chunk may have, given the footprint of a whole row."""
    cached = at_once(_CPU_NUMBERS) // row.recursion
    if on_cpu():
        least = max(min(2 * cached, _WIDE_BATCH), _SMALLEST_BATCH)
        quick = min(max(cached, least), 256, _MOST_CPU_NUMBERS // row.recursion)
    else:
        quick = min(cached, 2**14)
    room = max(at_once(_MOST_CPU_NUMBERS), _LEAST_SCORING_NUMBERS)
    return round_down_to_power_of_two(min(quick, room // max(row.scoring, 1)))


def _batch_size(wanted: int, most: int, total: int) -> int:
    if total < _SMALL and wanted > 1:
        return min(8 if wanted <= 8 else 64, most)
    # A tenth to spare, as rows do not fill exactly.
    return min(_bucket(wanted + wanted // 10, fine=True), most)


def _bucket(count: int, fine: bool) -> int:
    """Round up to one of eight sizes an octave, or else to a power of four."""
    bits = (count - 1).bit_length()
    unit = 1 << (max(bits - 4, 0) if fine else bits + bits % 2)
    return -(-count // unit) * unit


def _place(layout: Layout, sequences: np.ndarray, slots: np.ndarray, time: int, rows: int) -> Placement:
    lengths, kind = layout.lengths[sequences], np.int32 if layout.total < 2**31 else np.int64
    within = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    step, restart = np.full(rows * time, layout.total, kind), np.ones(rows * time, bool)
    places = np.repeat(slots, lengths) + within
    step[places], restart[places] = np.repeat(layout.starts[sequences], lengths) + within, within == 0
    return Placement.of(step.reshape(rows, time), restart.reshape(rows, time), layout.total)


def _gathered(values: AnyArray, step: Int[np.ndarray, "time batch"]) -> Any:
    if not isinstance(values, np.ndarray):
        return numpy_for(values).take(values, step, 0, mode="clip")
    found = aligned_empty((*step.shape, *values.shape[1:]), values.dtype)
    if values.ndim > 1:
        return values.take(step, 0, found, "clip")
    # Single numbers are quicker read in order, and then transposed.
    found[...] = values.take(step.T, mode="clip").T
    return found


def _put(places: slice | np.ndarray, whole: np.ndarray, part: AnyArray) -> None:
    if not whole.ndim:
        np.copyto(whole, False, where=~np.asarray(part))
        return
    # As single items, rows are copied several times as fast.
    row = np.dtype((np.void, whole[0].nbytes))
    room, rows = whole.reshape(-1).view(row), np.asarray(part).reshape(-1).view(row)
    if isinstance(places, slice):
        room[places] = rows[: len(room[places])]
    else:
        # The places are in bounds, and this is NumPy's quickest mode.
        np.put(room, places, rows, mode="wrap")
