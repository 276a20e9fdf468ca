"""Each layout of sparse rows gives what their dense matrix does."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special

import jpgm
from jpgm import MaxEnt, NaiveBayes

RNG = np.random.default_rng(0)
# Rows of every length from none to several pieces, and columns from unused to nearly full.
DENSE = RNG.integers(1, 4, (200, 70)) * (
    RNG.random((200, 70)) < RNG.random((200, 1)) * np.linspace(0, 1.3, 70)
)
DENSE[[0, 90, 91, -1]] = 0
WEIGHTS = RNG.random(200) + 0.5


@pytest.fixture(params=["on NumPy", "compiled"])
def both_ways(request, monkeypatch):
    if request.param == "compiled":
        monkeypatch.setattr("jpgm.runtime.compiling._MOST_NUMBERS_FOR_NUMPY", 0)
        monkeypatch.setattr("jpgm.emissions.stored_entries._ENTRIES_AT_ONCE", 2**10)


@pytest.mark.parametrize("classes", [2, 3])
def test_naive_bayes_matches_its_formula(classes, both_ways):
    labels, x = np.arange(200) % classes, sparse.csr_array(DENSE)
    model = NaiveBayes.estimate(x, labels, sample_weight=WEIGHTS)
    shares = np.eye(classes)[labels].T * WEIGHTS
    probs = (counts := shares @ DENSE + 1) / counts.sum(axis=1, keepdims=True)
    assert_allclose(model.emission.probs, probs, rtol=1e-5)
    # Odds far beyond float32's range too.
    rows = np.vstack([DENSE, 1e4 * DENSE[1:4]])
    expected = special.log_softmax(rows @ np.log(probs).T + np.log(shares.sum(axis=1)), axis=1)
    found = model.log_marginals(sparse.csr_array(rows))
    assert_allclose(found, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("bad", [-1, np.nan, np.inf])
def test_a_bad_count_is_named_in_any_chunk(bad, both_ways):
    x = sparse.csr_array(np.tile(DENSE, (6, 1)).astype(float))
    x.data[0], x.data[x.indptr[1150]] = -0.0, bad
    with pytest.raises(jpgm.JpgmError, match=f"row 1150 holds {bad}"):
        NaiveBayes.estimate(x, np.arange(1200) % 2)
    for classes in (2, 3):
        with pytest.raises(jpgm.JpgmError, match=f"row 1150 holds {bad}"):
            NaiveBayes.estimate(x[:99], np.arange(99) % classes).mode(x)


@pytest.mark.parametrize(
    ("counts", "ids", "skipped"), [("f8", "i4", 3), ("i8", "i8", 1), ("u1", "i4", 21), ("f4", "i4", 0)]
)
def test_entries_of_any_type_are_read_wherever_they_lie(counts, ids, skipped, both_ways):
    x, labels = sparse.csr_array(DENSE), np.arange(200) % 2
    # What lies around the entries is neither a count nor a word.
    x.data = np.pad(x.data, (skipped, 99), constant_values=-7).astype(counts)[skipped:-99]
    x.indices = np.pad(x.indices, (5, 99), constant_values=999).astype(ids)[5:-99]
    x.indptr = x.indptr.astype(ids)
    model, seen = NaiveBayes.estimate(x, labels), np.eye(2)[labels].T @ DENSE + 1
    assert_allclose(model.emission.probs, probs := seen / seen.sum(axis=1, keepdims=True), rtol=1e-6)
    assert_allclose(model.marginals(x), special.softmax(DENSE @ np.log(probs).T, axis=1), atol=1e-5)


def test_odds_that_overflow_both_ways_are_not_taken_for_a_missing_row(both_ways):
    model = NaiveBayes([0.5, 0.5], jpgm.Multinomial([[0.99, 0.01], [0.01, 0.99]]))
    with pytest.warns(jpgm.JpgmWarning, match="row 1"):
        found = model.marginals(sparse.csr_array([[1.0, 0], [3e38, 2e38]]))
    assert_allclose(found, [[0.99, 0.01], [np.nan, np.nan]], rtol=1e-5)


def test_counts_without_any_entry_are_only_their_smoothing():
    model = NaiveBayes.estimate(sparse.csr_array((3, 4)), [0, 1, 1])
    assert_allclose(model.emission.probs, 0.25, rtol=1e-6)
    assert_allclose(model.marginals(sparse.csr_array((1, 4))), [[1 / 3, 2 / 3]], rtol=1e-6)
    assert model.marginals(sparse.csr_array((0, 4))).shape == (0, 2)


def test_ranking_known_rows_under_jit(both_ways):
    x = sparse.csr_array(DENSE)
    model = NaiveBayes.estimate(x, np.arange(200) % 2)
    assert_allclose(jax.jit(lambda: model.marginals(x))(), model.marginals(DENSE), atol=1e-4)


@pytest.mark.parametrize(("classes", "l1"), [(2, 0), (2, 0.5), (3, 0)])
def test_maxent_reaches_the_optimum_of_its_objective(classes, l1, both_ways):
    labels, x = np.arange(200) % classes, sparse.csr_array(DENSE)
    fit = MaxEnt.fit(x, labels, l1=l1, l2=2, sample_weight=WEIGHTS, tolerance=1e-9)
    weights, bias = (np.asarray(own, float) for own in (fit.model.weights, fit.model.bias))
    logs, observed = special.log_softmax(DENSE @ weights + bias, axis=1), np.eye(classes)[labels]
    penalty = l1 * np.abs(weights).sum() + 2 * (weights**2).sum()
    assert_allclose(fit.history[-1], WEIGHTS @ (observed * logs).sum(axis=1) - penalty, rtol=1e-6)
    residuals = (np.exp(logs) - observed) * WEIGHTS[:, None]
    gradient = DENSE.T @ residuals + 4 * weights + l1 * np.sign(weights)
    assert (np.abs(gradient) < 0.02 + l1 * (weights == 0)).all()
    assert_allclose(residuals.sum(axis=0), 0, atol=0.02)
    assert_allclose(fit.model.marginals(x), np.exp(logs), atol=1e-5)
