"""Figures found with hmmlearn on published data."""

import collections

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jpgm
from jpgm import HMM, Ragged
from tests import datasets


def test_earthquakes(data_folder, key):
    x = datasets.earthquakes(data_folder)
    hmm = HMM.fit(key, x, 3, emission=jpgm.Poisson).model
    assert_allclose([hmm.log_prob(x), hmm.bic(x)], [-328.5275, 708.46], atol=5e-3)


def test_forecasting_the_stock_market(data_folder, key):
    x = datasets.sp500(data_folder)
    hmm = HMM.fit(key, x[:4000], 3).model
    assert hmm.log_prob(x[:4000]) > -5768.968
    assert_allclose((hmm.log_prob(x) - hmm.log_prob(x[:4000])) / 1030, -1.1041, atol=2e-4)
    assert_allclose(np.sqrt(hmm.predict_observations(x).covariance), [2.290], atol=5e-3)


def test_the_segments_of_the_lambda_phage(data_folder, key):
    genome = datasets.lambda_phage(data_folder)
    fit = HMM.fit(key, genome, 2)
    assert fit.history[-1] > -66678.08
    changes = np.flatnonzero(np.diff(fit.model.mode(genome))) + 1
    assert list(changes) == [176, 22499, 31224, 33186, 38365, 46493]


def word_class(word):
    ending = next((ending for ending in ("ing", "ed", "ly", "s") if word.endswith(ending)), "")
    return f"<{any(map(str.isdigit, word))} {word[0].isupper()} {'-' in word} {ending}>"


@pytest.mark.parametrize(
    ("rare", "right"), [(None, 44_629), (lambda word: "<rare>", 44_392), (word_class, 45_617)]
)
def test_parts_of_speech(data_folder, rare, right):
    (words, tags, _), (test, truth, _) = (
        datasets.conll2000(data_folder, n) for n in ("train.txt.gz", "test.txt")
    )
    if rare:
        counts = collections.Counter(word for sentence in words for word in sentence)
        words, test = ([[w if counts[w] > 1 else rare(w) for w in s] for s in part] for part in (words, test))
    prior = jpgm.Prior(initial=1, transition=1, emission=0.001)
    hmm = HMM.estimate(Ragged.from_list(words), Ragged.from_list(tags), prior=prior)
    found = np.sum(hmm.mode(Ragged.from_list(test)).values == np.concatenate(truth))
    assert abs(found - right) <= 2  # Paths that tie may be chosen differently.
