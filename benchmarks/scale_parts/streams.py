"""A new process takes two iterations of EM on chunks of 250,000 x 16 rows, made as they are read."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import jpgm
from benchmarks.timing import timed, with_peak_megabytes

COLUMNS = ("chunks", "MB of data", "peak MB", "seconds")
_SHAPE = (250_000, 16)


def measure(data: Path) -> Iterator[list[str]]:
    for count in (10, 100):
        lines, peak = with_peak_megabytes([sys.executable, "-m", __name__, str(count)])
        yield [str(count), f"{count * np.prod(_SHAPE) * 4 / 1e6:,.0f}", f"{peak:,.0f}", *lines]


if __name__ == "__main__":
    rows = np.random.default_rng(0).standard_normal(_SHAPE, np.float32)
    chunks = jpgm.Chunks(lambda: (rows + number % 4 for number in range(int(sys.argv[1]))))
    start = jpgm.Mixture(np.full(4, 0.25), jpgm.Gaussian(np.outer(range(4), np.ones(16)), [np.eye(16)] * 4))
    print(f"{timed(jpgm.fit_em, start, chunks, max_iterations=2)[1]:.0f}")
