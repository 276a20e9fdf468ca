"""A 1000 x 1000 Ising grid: Gibbs sweeps against NumPy, and the time and memory of each method."""

import sys
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np

import jpgm
from benchmarks.timing import race, timed, with_peak_megabytes

COLUMNS = ("work", "jpgm", "NumPy", "ratio")
_COUPLING, _CHAINS, _WARMUP, _SWEEPS = 0.3, 4, 50, 400
_QUERIES = {
    "Gibbs": lambda net: net.marginals(method=jpgm.Gibbs(), key=jax.random.key(0)),
    "BeliefPropagation": lambda net: net.marginals(method=jpgm.BeliefPropagation()),
    "IteratedConditionalModes": lambda net: net.mode(method=jpgm.IteratedConditionalModes()),
}


def measure(data: Path) -> Iterator[list[str]]:
    biases = _biases()
    net, seconds = timed(jpgm.MarkovNet.ising_grid, _COUPLING, biases)
    yield ["building", f"{seconds:.2f} s", "-", "-"]
    method = jpgm.Gibbs(_CHAINS * _SWEEPS, num_chains=_CHAINS, num_warmup=_WARMUP)
    (drawn, ours, compiling), (up, theirs, _) = race(
        [
            lambda: net.marginals(method=method, key=jax.random.key(0)),
            lambda: np.mean([_numpy_chain(biases, seed) for seed in range(_CHAINS)], axis=0),
        ],
        rounds=3,
    )
    error = np.asarray(drawn.to_array())[..., 1] - up
    if not (abs(error.mean()) < 2e-4 and error.std() < 0.03):
        raise AssertionError(
            f"the marginals differ by {error.mean()} on average, with a spread of {error.std()}"
        )
    each = [f"{seconds / (_CHAINS * (_WARMUP + _SWEEPS)) * 1e3:.1f} ms" for seconds in (ours, theirs)]
    yield [
        "a Gibbs sweep, with its counts",
        f"{each[0]}, after {compiling:.1f} s to compile",
        each[1],
        f"{theirs / ours:.1f}x",
    ]
    for name in _QUERIES:
        (line,), peak = with_peak_megabytes([sys.executable, "-m", __name__, name])
        yield [f"`{name}()` in a new process", f"{line}, {peak:,.0f} MB", "-", "-"]


def _biases() -> np.ndarray:
    return np.random.default_rng(0).standard_normal((1000, 1000), np.float32)


def _numpy_chain(biases: np.ndarray, seed: int) -> np.ndarray:
    """Contiguous quarters in float32 and int8, updated in place, with NumPy's fastest generator."""
    rng, half = np.random.Generator(np.random.SFC64(seed)), len(biases) // 2
    parities = (0, 0), (1, 1), (0, 1), (1, 0)
    own = {(i, j): -2 * biases[i::2, j::2] for i, j in parities}
    spins = {parity: np.pad(rng.choice(np.int8([-1, 1]), (half, half)), 1) for parity in parities}
    counts = {parity: np.zeros((half, half), np.uint16) for parity in parities}
    for sweep in range(-_WARMUP, _SWEEPS):
        for i, j in parities:
            rows, columns = spins[1 - i, j][i:, 1:-1], spins[i, 1 - j][1:-1, j:]
            around = rows[:half] + rows[1 : half + 1] + columns[:, :half] + columns[:, 1 : half + 1]
            odds = around * np.float32(-2 * _COUPLING)
            odds += own[i, j]
            np.exp(odds, out=odds)
            odds += 1
            odds *= rng.random((half, half), np.float32)
            up = odds < 1
            spins[i, j][1:-1, 1:-1] = 2 * up.view(np.int8) - 1
            if sweep >= 0:
                counts[i, j] += up
    shares = np.empty(biases.shape)
    for (i, j), count in counts.items():
        shares[i::2, j::2] = count / _SWEEPS
    return shares


if __name__ == "__main__":
    print(f"{timed(_QUERIES[sys.argv[1]], jpgm.MarkovNet.ising_grid(_COUPLING, _biases()))[1]:.1f} s")
