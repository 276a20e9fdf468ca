"""Packing sequences end to end into chunks of equal lanes, so that cost follows the real steps."""

import functools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from jpgm.core.layout import Layout
from jpgm.runtime.batching import round_down_to_power_of_two
from jpgm.runtime.devices import at_once, count_devices, on_cpu

# Below this many steps, compiling for another shape costs more than padding does.
_SMALL = 2**15
_SHORTEST_LANE = 64
# On a CPU a chunk is fastest when it fits the cache, as long as its lanes fill the vector registers.
_CPU_NUMBERS, _FEWEST_LANES = 2**19, 32
_MOST_CPU_NUMBERS = 2**22


class Chunk(NamedTuple):
    """`step` indexes the steps laid end to end. Padding points one past them, and always restarts."""

    step: Int[np.ndarray, "time lane"]
    restart: Bool[np.ndarray, "time lane"]


def as_chunk(step: Int[np.ndarray, "lane time"], restart: Bool[np.ndarray, "lane time"]) -> Chunk:
    return Chunk(step.T, np.ascontiguousarray(restart.T))


def pack(layout: Layout, width: int, for_each_device: bool = True) -> list[Chunk]:
    """Pack the longest first. `width` is how many numbers a step needs, which bounds a chunk."""
    return _pack(layout, width, count_devices() if for_each_device else 1, at_once(1), on_cpu())


@functools.lru_cache(maxsize=8)
def _pack(layout: Layout, width: int, shares: int, *hardware: Any) -> list[Chunk]:
    """`hardware` only keeps apart the cached results for different devices."""
    order = np.argsort(-layout.lengths, kind="stable")[: np.count_nonzero(layout.lengths)]
    lengths, waiting = layout.lengths[order].tolist(), range(len(order))
    chunks: list[Chunk] = []
    left, time, lanes = layout.total, 0, 0
    while waiting:
        longest = lengths[waiting[0]]
        placed, rest, used = _fill(lengths, waiting, time, lanes)
        # The last chunk's shape saves a compilation, unless it has grown wasteful.
        snug = used > 0.7 * time * lanes if rest else used > 0.2 * time * lanes or len(chunks) > 2
        if not (placed and snug and time <= 4 * max(longest, _SHORTEST_LANE)):
            time = _bucket(max(longest, _SHORTEST_LANE), fine=layout.total >= _SMALL or longest > 4096)
            lanes = _count_lanes(min(-(-left // time), len(waiting)), most_lanes(time * width), layout.total)
            if shares > 1:
                lanes = min(lanes, _bucket(max(layout.total // (time * shares), 1), fine=True))
            placed, rest, used = _fill(lengths, waiting, time, lanes)
        ranks, slots = np.array(placed).T
        chunks.append(_chunk(layout, order[ranks], slots, time, lanes))
        waiting, left = rest, left - used
    return chunks


def _fill(lengths: list[int], waiting: range, time: int, lanes: int) -> tuple[list[Any], range, int]:
    """Fill each lane with the longest, then the shortest. Return places, who still waits, and steps used."""
    placed, longest, stop, total = [], waiting.start, waiting.stop, 0
    for lane in range(lanes):
        used = 0
        while longest < stop and used + lengths[longest] <= time:
            placed.append((longest, lane * time + used))
            used, longest = used + lengths[longest], longest + 1
        while longest < stop and used + lengths[stop - 1] <= time:
            stop -= 1
            placed.append((stop, lane * time + used))
            used += lengths[stop]
        total += used
    return placed, range(longest, stop), total


def most_lanes(numbers_per_lane: int) -> int:
    if not on_cpu():
        return round_down_to_power_of_two(min(at_once(_CPU_NUMBERS) // numbers_per_lane, 2**14))
    quick = min(max(_CPU_NUMBERS // numbers_per_lane, _FEWEST_LANES), 256)
    return round_down_to_power_of_two(min(quick, _MOST_CPU_NUMBERS // numbers_per_lane))


def _count_lanes(wanted: int, most: int, total: int) -> int:
    if total < _SMALL and wanted > 1:
        return min(8 if wanted <= 8 else 64, most)
    # A tenth to spare, as lanes do not fill exactly.
    return min(_bucket(wanted + wanted // 10, fine=True), most)


def _bucket(count: int, fine: bool) -> int:
    """Round up to one of eight sizes an octave, or else to a power of four."""
    bits = (count - 1).bit_length()
    unit = 1 << (max(bits - 4, 0) if fine else bits + bits % 2)
    return -(-count // unit) * unit


def _chunk(layout: Layout, sequences: np.ndarray, slots: np.ndarray, time: int, lanes: int) -> Chunk:
    lengths = layout.lengths[sequences]
    within = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    step, restart = np.full(lanes * time, layout.total), np.ones(lanes * time, bool)
    places = np.repeat(slots, lengths) + within
    step[places], restart[places] = np.repeat(layout.starts[sequences], lengths) + within, within == 0
    return as_chunk(step.reshape(lanes, time), restart.reshape(lanes, time))
