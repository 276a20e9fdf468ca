"""A new process, from the file to all marginals for one case, against pgmpy."""

import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import jpgm
from benchmarks.network_parts.common import by_name, make_cases, unzip
from benchmarks.timing import timed

COLUMNS = ("network", "jpgm s", "of which XLA compiling s", "pgmpy s", "ratio", "pgmpy, one marginal only s")
NETWORKS = ("alarm", "andes", "pigs")

_JPGM = """
import json, sys, jax, jpgm
spent = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, seconds, **_: spent.append(seconds) if "backend_compile" in event else None)
path, evidence, wanted = json.loads(sys.argv[1])
result = jpgm.load(path).marginals(evidence)
print(json.dumps([[result[name].tolist() for name in wanted], sum(spent)]))
"""
# pgmpy prunes the network afresh for each variable that it eliminates towards.
_PGMPY = """
import json, sys
from pgmpy.inference import VariableElimination
from pgmpy.readwrite import BIFReader
path, evidence, wanted = json.loads(sys.argv[1])
engine = VariableElimination(BIFReader(path).get_model())
factors = [engine.query([name], evidence, show_progress=False) for name in wanted]
print(json.dumps([[factor.values.tolist() for factor in factors], 0]))
"""


def measure(path: Path) -> Iterator[list[str]]:
    net = jpgm.load(path)
    evidence = by_name(net, make_cases(net, 1)[0])
    wanted = [name for name in net.variables if name not in evidence]
    with tempfile.TemporaryDirectory() as folder:
        file = str(unzip(path, folder))
        ours, compiling, seconds = _run(_JPGM, [file, evidence, wanted])
        theirs, _, peer_seconds = _run(_PGMPY, [file, evidence, wanted])
        _, _, peer_least = _run(_PGMPY, [file, evidence, wanted[:1]])
    np.testing.assert_allclose(ours, theirs, atol=1e-4)
    yield [
        f"{seconds:.1f}",
        f"{compiling:.2f}",
        f"{peer_seconds:.1f}",
        f"{peer_seconds / seconds:.1f}x",
        f"{peer_least:.1f}",
    ]


def _run(program: str, job: list[object]) -> tuple[np.ndarray, float, float]:
    command = [sys.executable, "-W", "ignore", "-c", program, json.dumps(job)]
    runs = [timed(subprocess.check_output, command) for _ in range(3)]
    marginals, compiling = json.loads(runs[-1][0])
    return np.concatenate(marginals), compiling, statistics.median(seconds for _, seconds in runs)
