import numpy as np
import pytest
from numpy.testing import assert_allclose

import jpgm
from jpgm import MarkovChain

WEATHER = MarkovChain([0.2, 0.8], [[0.9, 0.1], [0.5, 0.5]], ["sun", "rain"])


def test_probabilities_with_and_without_gaps():
    assert_allclose(np.exp(WEATHER.log_prob(["rain", "sun", "sun"])), 0.8 * 0.5 * 0.9, rtol=1e-6)
    batch = jpgm.Ragged.from_list([[0], [], [1, 1]])
    assert_allclose(np.exp(WEATHER.log_prob(batch)), [0.2, 1, 0.4], rtol=1e-6)
    assert_allclose(np.exp(WEATHER.log_prob([1, -1, 0])), 0.8 * 0.7, rtol=1e-6)
    assert_allclose(WEATHER.marginals([1, -1, 0])[1], [0.45 / 0.7, 0.25 / 0.7], rtol=1e-6)


def test_many_steps_lead_to_the_stationary_distribution():
    for n in (0, 1, 5):
        assert_allclose(WEATHER.n_step(n), np.linalg.matrix_power([[0.9, 0.1], [0.5, 0.5]], n), atol=1e-7)
    assert_allclose([*WEATHER.n_step(10**15), WEATHER.stationary()], [[5 / 6, 1 / 6]] * 3, rtol=1e-6)


@pytest.mark.parametrize(
    ("transition", "expected"),
    [
        ([[0, 1], [1, 0]], [0.5, 0.5]),
        ([[0.5, 0.5], [0, 1]], [0, 1]),
        ([[1 - 1e-20, 1e-20], [3e-20, 1 - 3e-20]], [0.75, 0.25]),
    ],
)
def test_stationary_distributions(transition, expected):
    assert_allclose(MarkovChain([1, 0], transition).stationary(), expected, atol=1e-5)


def test_a_stationary_distribution_that_is_not_unique_is_refused():
    with pytest.raises(jpgm.JpgmError, match="not unique"):
        MarkovChain([1, 0], np.eye(2)).stationary()


def test_estimates_count_within_sequences():
    batch = jpgm.Ragged.from_list(["aab", "", "ac"])
    chain = MarkovChain.estimate(batch)
    assert chain.states == ("a", "b", "c")
    assert_allclose(chain.initial, [1, 0, 0])
    assert_allclose(chain.transition, np.full((3, 3), 1 / 3), rtol=1e-6)
    smoothed = MarkovChain.estimate([0, 0, 0, 1], num_states=3, prior=jpgm.Prior(transition=1))
    assert_allclose(smoothed.transition[0], [3 / 6, 2 / 6, 1 / 6], rtol=1e-6)
    assert_allclose(MarkovChain.from_counts([[9, 1], [2, 2]]).transition, WEATHER.transition, rtol=1e-6)
    with pytest.raises(jpgm.JpgmError, match="step 1 is missing"):
        MarkovChain.estimate([0, -1, 1])


def test_a_chain_is_recovered_from_its_draws_with_gaps(key):
    x = np.array(WEATHER.sample(key, 30_000))
    assert_allclose(MarkovChain.estimate(x).transition, WEATHER.transition, atol=0.03)
    x[::3] = -1
    fit = jpgm.fit_em(MarkovChain([0.5, 0.5], [[0.6, 0.4], [0.4, 0.6]]), x)
    assert fit.converged
    assert_allclose(fit.model.transition, WEATHER.transition, atol=0.04)
