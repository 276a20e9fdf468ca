import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpyro.diagnostics import split_gelman_rubin

from jpgm.inference.sampling.diagnostics import moments, split_r_hat, summarise


def flip_chains(chance, chains, steps):
    rng = np.random.default_rng(0)
    return (rng.integers(2, size=(chains, 1)) + (rng.random((chains, steps)) < chance).cumsum(axis=1)) % 2


def summary_of(draws):
    halves = np.stack(np.split(draws, 2, axis=1))
    return summarise(moments(halves.sum(axis=2)), halves.shape)


def test_r_hat_equals_numpyros():
    draws = flip_chains(0.01, 8, 400)
    assert_allclose(summary_of(draws).r_hat, split_gelman_rubin(draws.astype(float)))


def test_effective_size_matches_the_closed_form():
    # A chain that flips with chance q has an autocorrelation time of (1 - q) / q.
    assert_allclose(summary_of(flip_chains(0.1, 4000, 1000)).ess, 4000 * 1000 / 9, rtol=0.1)


def test_chains_stuck_apart_have_infinite_r_hat():
    assert summary_of(flip_chains(0, 8, 100)).r_hat == np.inf


@pytest.mark.parametrize("count", [4, 101])
def test_r_hat_of_real_values_equals_numpyros(count):
    draws = -4e6 + np.random.default_rng(0).normal(size=(3, count)).cumsum(axis=1)
    assert_allclose(split_r_hat(draws), split_gelman_rubin(draws))


def test_effective_size_of_real_values_matches_the_closed_form():
    # The sum of two neighbouring normals has an autocorrelation time of 2.
    noise = np.random.default_rng(0).normal(size=(1, 4000, 201))
    draws = 5 + noise[..., 1:] + noise[..., :-1]
    found = summarise(moments(draws.sum(axis=2)), draws.shape, np.sum(draws**2))
    assert_allclose(found.ess, draws.size / 2, rtol=0.1)
