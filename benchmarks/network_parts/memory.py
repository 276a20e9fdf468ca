"""Peak memory for a million cases through the command line."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import jpgm
from benchmarks.network_parts.common import make_cases
from benchmarks.timing import timed, with_peak_megabytes

COLUMNS = ("network", "observed", "input MB", "peak MB", "seconds")
NETWORKS = ("alarm",)
_CASES = 1_000_000


def measure(path: Path) -> Iterator[list[str]]:
    net = jpgm.load(path)
    for label, rows in (("a fifth", make_cases(net, _CASES)), ("all", net.sample(jax.random.key(0), _CASES))):
        with tempfile.TemporaryDirectory() as folder:
            cases, output = Path(folder, "cases.csv"), Path(folder, "out.csv")
            net.decode(rows).to_csv(cases, index_label="id")
            command = [sys.executable, "-m", "jpgm", "query", path, "--evidence", cases, "--output", output]
            (_, peak), seconds = timed(with_peak_megabytes, command)
            last = pd.read_csv(output, skiprows=range(1, _CASES - 999)).to_numpy()[:, 1:-1]
            np.testing.assert_allclose(last, net.marginals(np.asarray(rows)[-1000:]).array, atol=1e-5)
            yield [
                label,
                f"{cases.stat().st_size / 1e6:.0f}",
                f"{peak:,.0f}",
                f"{seconds:.0f}",
            ]
