import jax
import numpy as np
from numpy.testing import assert_allclose

import jpgm


def test_a_frequent_symbols_count_does_not_drift_in_an_accelerators_chunk(accelerator):
    rng, symbols, states = np.random.default_rng(0), 40_000, 16
    x = np.minimum(rng.zipf(1.3, 2**20) - 1, symbols - 1).astype(np.int32)
    weights = np.broadcast_to(rng.dirichlet(np.ones(states)).astype(np.float32), (len(x), states))
    emission = jpgm.Categorical(np.full((states, symbols), 1 / symbols))
    found = jax.jit(jpgm.Categorical.statistics)(emission, x, weights)
    assert_allclose(
        found, weights[0, :, None] * np.bincount(x, minlength=symbols)[None].astype(float), rtol=1e-4
    )
