"""Time for Gibbs sampling to reach a largest error of 0.01, against pyAgrum's GibbsSampling.

Each side doubles its effort until a run gets there, and only that run is timed. The figure is
the median over three seeds. A peer still short of it after two minutes gives a lower bound.
"""

import statistics
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import numpy as np
import pyagrum

import jpgm
from benchmarks.network_parts.common import load_in_pyagrum, make_cases, pyagrum_marginals
from benchmarks.timing import timed

COLUMNS = ("network", "blocks", "jpgm s", "compile s", "pyAgrum s", "pyAgrum's error", "ratio")
NETWORKS = ("alarm", "hepar2")
_WANTED = 0.01
_PATIENCE = 120
_SEEDS = (1, 2, 3)

# Takes a seed and an effort, and returns the marginals.
Sampler = Callable[[int, float], np.ndarray]


def measure(path: Path) -> Iterator[list[str]]:
    net, network = jpgm.load(path), load_in_pyagrum(path)
    row = make_cases(net, 1)[0]
    exact = np.asarray(net.marginals(row).array)

    def peer(settings: tuple[int, bool]) -> Sampler:
        def sample(seed: int, seconds: float) -> np.ndarray:
            pyagrum.initRandom(seed)
            engine = pyagrum.GibbsSampling(network)
            engine.setNbrDrawnVar(settings[0])
            engine.setDrawnAtRandom(settings[1])
            engine.setBurnIn(100)
            engine.setEpsilon(0)
            engine.setMinEpsilonRate(0)
            engine.setMaxIter(10**9)
            engine.setMaxTime(seconds)
            return pyagrum_marginals(engine, net.variables, row)

        return sample

    def trial_error(sample: Sampler) -> float:
        return statistics.mean(np.abs(sample(seed, 3) - exact).mean() for seed in _SEEDS)

    unobserved = int((row < 0).sum())
    best = min(
        (peer((count, shuffle)) for count in (unobserved // 2, unobserved) for shuffle in (False, True)),
        key=trial_error,
    )
    peer_seconds, peer_error = _time_to_reach(best, exact, _PATIENCE / 16)

    for blocks in ("auto", "zeros"):

        def ours(seed: int, num_samples: float, blocks: str = blocks) -> np.ndarray:
            method = jpgm.Gibbs(int(num_samples), blocks=blocks)
            return np.asarray(net.marginals(row, method=method, key=jax.random.key(seed)).array)

        compiling = timed(ours, 0, 1)[1] - timed(ours, 0, 1)[1]
        seconds, error = _time_to_reach(ours, exact, 2000)
        if error > _WANTED:
            raise AssertionError(f"{path.name}: jpgm stopped at an error of {error}")
        bound = "over " if peer_error > _WANTED else ""
        yield [
            blocks,
            f"{seconds:.2f}",
            f"{compiling:.1f}",
            f"{bound}{peer_seconds:.0f}",
            f"{peer_error:.3f}",
            f"{bound}{peer_seconds / seconds:.0f}x",
        ]


def _time_to_reach(sample: Sampler, exact: np.ndarray, least_effort: float) -> tuple[float, float]:
    outcomes = []
    for seed in _SEEDS:
        effort, error, seconds = least_effort, np.inf, 0.0
        while error > _WANTED and seconds < 0.99 * _PATIENCE:
            estimate, seconds = timed(sample, seed, effort)
            effort, error = 2 * effort, np.abs(estimate - exact).max()
        outcomes.append((seconds, error))
    return sorted(outcomes, key=lambda outcome: (outcome[1] > _WANTED, outcome[0]))[len(_SEEDS) // 2]
