"""Baum-Welch's time and peak memory as the data grows, each in a process of its own."""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import with_peak_megabytes

COLUMNS = ("batch x steps x states", "s an iteration", "peak MB")

_PROGRAM = """
import sys, numpy as np, jpgm
from benchmarks.hmm_parts.workloads import make_model
from benchmarks.timing import timed
count, length = map(int, sys.argv[1:])
x = np.random.default_rng(0).standard_normal((count * length, 4), np.float32)
job = make_model(16, "Gaussian"), jpgm.Ragged.from_lengths(x, [length] * count)
jpgm.fit_em(*job, max_iterations=1)
print(timed(jpgm.fit_em, *job, max_iterations=3)[1] / 4)
"""


def measure(_: Path) -> Iterator[list[str]]:
    for count, length in ((5000, 200), (50_000, 200), (1, 10**6), (1, 10**7)):
        (seconds,), peak = with_peak_megabytes([sys.executable, "-c", _PROGRAM, str(count), str(length)])
        yield [f"{count:,} x {length:,} x 16", f"{float(seconds):.2f}", f"{peak:,.0f}"]
