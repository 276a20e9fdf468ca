import jax
import numpy as np
import pytest
from scipy import stats

from jpgm.inference.sampling import draws


@pytest.mark.parametrize("shape", [0.05, 0.5, 1.0, 7.3, 2e3, 3e6])
def test_gamma_follows_its_distribution(shape, key):
    drawn = np.asarray(jax.jit(draws.gamma)(key, np.full(100_000, shape, np.float32)), np.float64)
    edges = stats.gamma(shape).ppf(np.linspace(0, 1, 21))
    assert stats.chisquare(np.histogram(drawn, edges)[0]).pvalue > 1e-4


@pytest.mark.parametrize("count", [1, 5, 40, 150])
def test_choose_follows_the_weights_and_never_takes_a_zero(count, key):
    weights = np.pad((np.arange(count) + 1) % 3, (0, draws.padded_width(count) - count)).astype(np.float32)
    uniforms = np.array(jax.random.uniform(key, (draws.uniforms_needed(count), 50_000)))
    uniforms[:, :2] = 0, 1 - 2**-24
    chosen = jax.jit(draws.choose, static_argnums=2)(np.tile(weights, (50_000, 1)), uniforms, count)
    seen, expected = np.bincount(chosen, minlength=len(weights)), 50_000 * weights / weights.sum()
    assert (np.abs(seen - expected) <= 4.5 * np.sqrt(expected)).all()
