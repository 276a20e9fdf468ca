"""Wall-clock time, and peak memory."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax

# A child's peak starts at its parent's size, so the parent that asks for it has to be small.
_PEAK_KILOBYTES = """
import resource, subprocess, sys
subprocess.check_call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def timed(work: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    result = jax.block_until_ready(work(*arguments, **options))
    return result, time.perf_counter() - start


def race(works: Sequence[Callable[[], Any]], rounds: int = 5) -> list[tuple[Any, float, float]]:
    """Each work's result, median seconds, and extra seconds on its first call.

    The works take turns, so that a slow spell of the machine hits all alike.
    """
    firsts = [timed(work) for work in works]
    times = zip(*([_time_after_pause(work) for work in works] for _ in range(rounds)), strict=True)
    return [
        (result, seconds, max(first - seconds, 0))
        for (result, first), seconds in zip(firsts, map(statistics.median, times), strict=True)
    ]


def _time_after_pause(work: Callable[[], Any]) -> float:
    # XLA goes on freeing the last work's memory after its result is ready.
    time.sleep(0.1)
    return timed(work)[1]


def with_peak_megabytes(command: Sequence[Any]) -> tuple[list[str], float]:
    """Run a command, and return the lines it printed and its peak memory."""
    *lines, peak = subprocess.check_output(
        [sys.executable, "-c", _PEAK_KILOBYTES, *command], text=True
    ).splitlines()
    return lines, int(peak) * 1024 / 1e6
