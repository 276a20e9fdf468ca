"""Whether default Gibbs sampling's error bars are honest, over probabilities between 0.01 and 0.99."""

from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np

import jpgm
from benchmarks.network_parts.common import make_cases

COLUMNS = (
    "network",
    "probabilities",
    "inside 95%",
    "RMS of error / stderr",
    "median stderr",
    "converged",
    "largest block",
)
NETWORKS = ("asia", "insurance", "win95pts", "hepar2", "alarm")
# A share of 95% cannot be told from one of 90% on much fewer than a thousand probabilities.
_LEAST_CASES, _LEAST_VARIABLES = 20, 1000


def measure(path: Path) -> Iterator[list[str]]:
    net = jpgm.load(path)
    rows = make_cases(net, max(_LEAST_CASES, _LEAST_VARIABLES // len(net.variables)))
    exact = np.asarray(net.marginals(rows).array)
    drawn = net.marginals(rows, method=jpgm.Gibbs(), key=jax.random.key(0))
    scored = (exact > 0.01) & (exact < 0.99)
    error, stderr = np.abs(np.asarray(drawn.array) - exact)[scored], np.asarray(drawn.stderr.array)[scored]
    yield [
        f"{scored.sum():,}",
        f"{np.mean(error <= 1.96 * stderr + 1e-5):.1%}",
        f"{np.sqrt(np.mean((error / stderr) ** 2)):.2f}",
        f"{np.median(stderr):.4f}",
        f"{drawn.converged.sum()} of {len(rows)}",
        f"{max(map(max, drawn.block_sizes))} of {len(net.variables)}",
    ]
