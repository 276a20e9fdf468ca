import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jpgm
from jpgm import HMM, Ragged

WORDS = Ragged.from_list([["the", "dog", "barks"], ["a", "dog"], ["the", "barks"]])
TAGS = Ragged.from_list([["D", "N", "V"], ["D", "N"], ["D", "N"]])


def two_regimes():
    rng = np.random.default_rng(0)
    states = np.repeat(np.arange(10) % 2, 30)
    return states, rng.normal(4.0 * states, 1 + states)


def test_estimates_are_smoothed_counts():
    hmm = HMM.estimate(WORDS, TAGS, prior=jpgm.Prior(initial=1, transition=1, emission=0.5))
    assert (hmm.states, hmm.emission.symbols) == (("D", "N", "V"), ("a", "barks", "dog", "the"))
    assert_allclose(hmm.initial, np.array([4, 1, 1]) / 6, rtol=1e-6)
    assert_allclose(hmm.transition[1], np.array([1, 1, 2]) / 4, rtol=1e-6)
    assert_allclose(hmm.emission.probs[1], np.array([0.5, 1.5, 2.5, 0.5]) / 5, rtol=1e-6)


@pytest.mark.slow
def test_a_symbol_unseen_in_training_is_impossible_but_decoded():
    named = HMM.estimate(WORDS, TAGS)
    assert named.log_prob(["the", None, "barks"]) > -np.inf
    assert named.mode(["the", "cat", "barks"]) == ["D", "N", "V"]
    numbered = HMM.estimate([0, 2, 2, 0], [0, 1, 1, 0], num_symbols=4)
    assert numbered.log_prob([0, -1, -1]) == 0
    assert_allclose(numbered.marginals([0, 1, 3]), numbered.marginals([0, -1, -1]))
    for hmm, x in ((named, ["the", "cat", "barks"]), (numbered, [0, 1, 3])):
        with pytest.warns(jpgm.JpgmWarning, match="never saw"):
            assert hmm.log_prob(x) == -np.inf


def test_a_change_of_units_changes_the_fit_only_by_those_units(key):
    states, x = two_regimes()
    plain = HMM.fit(key, x, 2)
    assert plain.converged
    assert (np.diff(plain.history) >= 0).all()
    assert_allclose(plain.history[-1], plain.model.log_prob(x), rtol=1e-6)
    agreement = np.mean(plain.model.mode(x) == states)
    assert max(agreement, 1 - agreement) > 0.97
    order = np.argsort(plain.model.emission.mean)
    for factor, shift in ((1e-9, 0), (1e9, 0), (1, 1e9)):
        other = HMM.fit(key, factor * x + shift, 2).model
        its = np.argsort(other.emission.mean)
        assert_allclose(
            (other.emission.mean[its] - shift) / factor, plain.model.emission.mean[order], atol=2e-3
        )
        assert_allclose(
            other.emission.covariance[its] / factor**2, plain.model.emission.covariance[order], rtol=2e-3
        )


def test_a_few_known_states_name_the_rest(key):
    states, x = two_regimes()
    names = np.array(["wild", "calm"], object)[1 - states]
    hmm = HMM.fit(key, x, hidden=np.where(np.arange(300) % 50 == 5, names, None)).model
    assert np.mean(hmm.decode(hmm.mode(x)) == names) > 0.97


def test_the_same_key_gives_the_same_fit(key):
    first, second = (HMM.fit(key, two_regimes()[1], 2) for _ in range(2))
    assert_array_equal(first.history, second.history)


def test_misuse_is_explained(key):
    for call, message in [
        (lambda: HMM.fit(key, [0, 1]), "num_states: expected a whole number"),
        (lambda: HMM.fit(key, [], 2), "no step"),
        (lambda: HMM.fit(key, [0, 1], 2, emission=jpgm.Poisson([1, 2])), "expected a family"),
        (lambda: HMM.fit(key, [0.5, 1], 2, covariance="full"), "Gaussian takes kind"),
        (lambda: HMM.fit(key, [0.5, 1], 2, kind="diagonals"), "kind: expected one of"),
        (lambda: HMM.estimate([0, 1], [0, -1]), "step 1 is missing"),
    ]:
        with pytest.raises(jpgm.JpgmError, match=message):
            call()
