import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jpgm
from jpgm.learning.em import fit_from_starts
from jpgm.models.hmm.learning import baum_welch
from jpgm.runtime.datasets import Dataset
from tests.builders import random_gaussian
from tests.oracles.chains import expected_counts, log

INITIAL, TRANSITION = [0.6, 0.4], [[0.8, 0.2], [0.3, 0.7]]


def rows(counts):
    return counts / counts.sum(axis=-1, keepdims=True)


def totals(model, sequences, log_density):
    found = [expected_counts(log(model.initial), log(model.transition), log_density(x)) for x in sequences]
    marginals, moves, log_probs = zip(*found, strict=True)
    return sum(m[0] for m in marginals), sum(moves), np.concatenate(marginals), sum(log_probs)


@pytest.mark.slow
@pytest.mark.parametrize("symbols", [3, 70])
@pytest.mark.parametrize("stay", [0.7, 1])
@pytest.mark.parametrize("windowed", [False, True])
def test_one_iteration_with_a_prior_matches_the_textbook(symbols, stay, windowed, monkeypatch):
    if windowed:
        monkeypatch.setattr(baum_welch, "_LARGEST_WINDOW", 1)
    rng = np.random.default_rng(0)
    probs = rng.dirichlet(np.full(symbols, 5), 2)
    hmm = jpgm.HMM(INITIAL, [[0.9, 0.1], [1 - stay, stay]], jpgm.Categorical(probs))
    sequences = [rng.integers(-1, symbols, n) for n in (1, 2, 63, 64, 200, 9)]
    first, moves, weights, total = totals(hmm, sequences, lambda x: log(probs.T[x]) * (x[:, None] >= 0))
    emitted = weights.T @ (np.concatenate(sequences)[:, None] == np.arange(symbols))
    prior, allowed = jpgm.Prior(initial=1, transition=2, emission=0.5), hmm.transition > 0
    fit = jpgm.fit_em(hmm, jpgm.Ragged.from_list(sequences), prior=prior, max_iterations=1)
    penalty = log(INITIAL).sum() + 2 * log(hmm.transition[allowed]).sum() + 0.5 * log(probs).sum()
    assert_allclose(fit.history[0], total + penalty, rtol=1e-6)
    assert_allclose(fit.model.initial, rows(first + 1), rtol=1e-5)
    assert_allclose(fit.model.transition, rows(moves + 2 * allowed), rtol=1e-5)
    assert_allclose(fit.model.emission.probs, rows(emitted + 0.5), rtol=1e-5)
    assert not fit.converged


@pytest.mark.parametrize("kind", ["full", "diagonal", "spherical", "tied"])
def test_one_gaussian_iteration_matches_the_textbook(kind):
    emission, mean, covariance = random_gaussian(kind, shift=1e9)
    hmm, x = jpgm.HMM(INITIAL, TRANSITION, emission), 1e9 + np.random.default_rng(0).normal(size=(60, 3))
    normals = [stats.multivariate_normal(*pair) for pair in zip(mean, covariance, strict=True)]
    weights = totals(hmm, [x], lambda x: np.transpose([normal.logpdf(x) for normal in normals]))[2]
    full = np.array([np.cov(x.T - 1e9, aweights=w, ddof=0) for w in weights.T])
    variances = np.einsum("sii->si", full)
    tied = np.average(full, axis=0, weights=weights.sum(axis=0))
    expected = {"full": full, "diagonal": variances, "spherical": variances.mean(axis=1), "tied": tied}[kind]
    found = jpgm.fit_em(hmm, x, max_iterations=1).model.emission
    assert_allclose(found.mean - 1e9, rows(weights.T) @ (x - 1e9), atol=1e-5)
    assert_allclose(found.covariance, expected, atol=1e-5)


def test_missing_components_give_the_maximum_likelihood_estimate():
    """With only the second component ever missing, regression on the first has it in closed form."""
    x = np.random.default_rng(0).multivariate_normal([1, 2], [[2, 1.5], [1.5, 2]], 60)
    x[x[:, 0] > 2, 1] = np.nan
    first, second = x[~np.isnan(x[:, 1])].T
    slope, intercept = np.polyfit(first, second, 1)
    mean, variance, noise = x[:, 0].mean(), x[:, 0].var(), np.var(second - slope * first)
    found = jpgm.HMM.estimate(x, np.zeros(60, int)).emission
    assert_allclose(found.mean, [[mean, intercept + slope * mean]], rtol=1e-4)
    expected = variance * np.outer([1, slope], [1, slope]) + np.diag([0, noise])
    assert_allclose(found.covariance, [expected], rtol=1e-4)


def test_unvisited_states_and_unseen_symbols_leave_proper_tables():
    transition = np.array([[0.5, 0.5, 0], [0.2, 0.3, 0.5], [0.3, 0.3, 0.4]])
    probs = np.array([[0.7, 0, 0.3], [0, 0.6, 0.4], [0, 0, 1]])
    fit = jpgm.fit_em(jpgm.HMM([1, 0, 0], transition, jpgm.Categorical(probs)), [0, 0, 0, 1])
    assert fit.converged
    assert_allclose(fit.model.transition, [[2 / 3, 1 / 3, 0], *transition[1:]], rtol=1e-6)
    assert_allclose(fit.model.emission.probs, np.eye(3))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["full", "diagonal"])
def test_a_state_that_collapses_or_empties_gives_no_nan(kind):
    x = np.vstack([np.random.default_rng(0).normal(size=(50, 2)), [[20, 20]]])
    spread = np.tile(np.eye(2), (3, 1, 1)) if kind == "full" else np.ones((3, 2))
    emission = jpgm.Gaussian([[0, 0], [19, 19], [-1e4, 0]], spread)
    fit = jpgm.fit_em(jpgm.HMM(np.ones(3) / 3, np.ones((3, 3)) / 3, emission), x)
    assert_allclose(fit.model.emission.mean, [x[:50].mean(axis=0), [20, 20], [-1e4, 0]], atol=1e-4)
    assert_allclose(fit.history[-1], fit.model.log_prob(x), rtol=1e-5)
    assert fit.converged


@pytest.mark.parametrize("frozen", ["initial", "transition", "emission"])
def test_frozen_parts_stay_as_they_are(boxes, frozen):
    fitted = jpgm.fit_em(boxes, [0, 1, 1, 1, 0, 0], frozen=[frozen], max_iterations=3).model
    same = {
        "initial": np.array_equal(fitted.initial, boxes.initial),
        "transition": np.array_equal(fitted.transition, boxes.transition),
        "emission": np.array_equal(fitted.emission.probs, boxes.emission.probs),
    }
    assert [part for part in same if same[part]] == [frozen]


def test_with_every_state_known_one_iteration_is_the_estimate(boxes, key):
    states, x = boxes.sample(key, 60)
    fitted, counted = jpgm.fit_em(boxes, x, hidden=states).model, jpgm.HMM.estimate(x, states)
    assert_allclose(fitted.transition, counted.transition, rtol=1e-5)
    assert_allclose(fitted.emission.probs, counted.emission.probs, rtol=1e-5)


class Spoiling(jpgm.Poisson):
    def update(self, statistics):
        return self.replace(rate=self.rate * 2)


def test_an_update_that_makes_things_worse_is_not_called_converged():
    fit = jpgm.fit_em(jpgm.HMM([1], [[1]], Spoiling([3])), [2, 3, 4])
    assert not fit.converged
    assert_array_equal(fit.model.emission.rate, [3])


def test_an_interrupt_leaves_the_best_model_so_far(boxes, monkeypatch):
    x, calls, maximise = [0, 1, 1, 1, 0, 0], iter(range(9)), baum_welch.BaumWelch.m_steps
    expected = jpgm.fit_em(boxes, x, max_iterations=3)

    def interrupt_the_fourth(*arguments):
        if next(calls) == 3:
            raise KeyboardInterrupt
        return maximise(*arguments)

    monkeypatch.setattr(baum_welch.BaumWelch, "m_steps", interrupt_the_fourth)
    with pytest.raises(jpgm.FitInterrupted) as caught:
        jpgm.fit_em(boxes, x)
    assert_array_equal(caught.value.fit.history, expected.history)
    assert_array_equal(caught.value.fit.model.transition, expected.model.transition)


def test_an_interrupt_in_the_first_pass_over_a_stream_leaves_the_winner_of_the_sample(boxes):
    x, learner = [0, 1, 1, 1, 0, 0], boxes._learner()

    def interrupted():
        raise KeyboardInterrupt

    stream = Dataset.of(jpgm.Chunks(interrupted))
    with pytest.raises(KeyboardInterrupt) as caught:
        fit_from_starts(learner, stream, [boxes, boxes], 3, 0, sample=learner.read(boxes, x))
    assert len(caught.value.fit.history) == 4


def test_misuse_is_explained(boxes, sprinkler):
    for call, message in [
        (lambda: jpgm.fit_em(boxes, [0], frozen=["emissions"]), "frozen: expected any of"),
        (lambda: jpgm.fit_em(boxes, [0], prior=1), "prior: expected jpgm.Prior"),
        (lambda: jpgm.Prior(emission=-1), "not negative"),
        (lambda: jpgm.fit_em(boxes, [-1]), "no observed step"),
        (lambda: jpgm.fit_em(jpgm.MarkovChain([1, 0], np.eye(2)), [0, 1]), "probability zero"),
        (lambda: jpgm.fit_em(sprinkler.to_markov_net(), {}), "learns by EM, got a MarkovNet"),
    ]:
        with pytest.raises(jpgm.JpgmError, match=message):
            call()
