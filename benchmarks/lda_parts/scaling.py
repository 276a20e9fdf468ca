"""A new process runs 100 topics on copies of AP."""

import functools
import sys
from collections.abc import Iterator
from pathlib import Path

from scipy import sparse

from benchmarks.lda_parts.contestants import Ours, associated_press
from benchmarks.timing import race, with_peak_megabytes

COLUMNS = ("copies of AP", "chains", "ms a sweep", "against one copy", "peak MB")


def measure(data: Path) -> Iterator[list[str]]:
    for chains in (1, 2):
        times = []
        for copies in (1, 10):
            lines, peak = with_peak_megabytes(
                [sys.executable, "-m", __name__, data, str(copies), str(chains)]
            )
            times.append(float(lines[0]))
            yield [
                str(copies),
                str(chains),
                f"{times[-1]:.0f}",
                f"{times[-1] / times[0]:.1f}x",
                f"{peak:,.0f}",
            ]


if __name__ == "__main__":
    counts = sparse.vstack([associated_press(Path(sys.argv[1]))] * int(sys.argv[2]))
    sampler = Ours(counts, 100, int(sys.argv[3]))
    print(race([functools.partial(sampler.sweep, 10)])[0][1] * 100)
