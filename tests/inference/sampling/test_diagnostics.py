import numpy as np
from numpy.testing import assert_allclose
from numpyro.diagnostics import split_gelman_rubin

from jpgm.inference.sampling.diagnostics import summarise


def flip_chains(chance, chains, steps):
    rng = np.random.default_rng(0)
    return (rng.integers(2, size=(chains, 1)) + (rng.random((chains, steps)) < chance).cumsum(axis=1)) % 2


def summary_of(draws):
    halves = np.stack(np.split(draws, 2, axis=1))
    return summarise(halves.sum(axis=2)[..., None], halves.shape[2])


def test_r_hat_equals_numpyros():
    draws = flip_chains(0.01, 8, 400)
    assert_allclose(summary_of(draws).r_hat, split_gelman_rubin(draws.astype(float)))


def test_effective_size_matches_the_closed_form():
    # A chain that flips with chance q has an autocorrelation time of (1 - q) / q.
    assert_allclose(summary_of(flip_chains(0.1, 4000, 1000)).ess, 4000 * 1000 / 9, rtol=0.1)


def test_chains_stuck_apart_have_infinite_r_hat():
    assert summary_of(flip_chains(0, 8, 100)).r_hat == np.inf
