"""Cutting documents into chunks of a few sizes, so that a handful of programs serve any corpus."""

import numpy as np
from jaxtyping import Int

from jpgm.runtime.batching import round_up_to_power_of_two


def cut(costs: Int[np.ndarray, " document"], sizes: tuple[int, ...]) -> list[tuple[slice, int]]:
    """Runs of documents, each with the least of `sizes` that holds its costs.

    A document too large for any is a run by itself, whose size is a power of two.
    """
    before, runs, start = np.append(0, np.cumsum(costs)), [], 0
    while start < len(costs):
        stop = max(int(np.searchsorted(before, before[start] + sizes[-1], side="right")) - 1, start + 1)
        cost = int(before[stop] - before[start])
        size = next((size for size in sizes if size >= cost), round_up_to_power_of_two(cost))
        runs.append((slice(start, stop), size))
        start = stop
    return runs


def padded(values: np.ndarray, size: int, filler: int) -> np.ndarray:
    return np.pad(values, (0, size - len(values)), constant_values=filler)
