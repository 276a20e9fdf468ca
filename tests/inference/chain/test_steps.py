"""Batches large enough for unrolled steps, tables of scores and programs without missing values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jpgm
from jpgm import chain
from jpgm.learning.contract import pick, stack
from tests.oracles.chains import best_score, enumerate_paths, expected_counts, log, path_score

COPIES = 6000


def test_many_symbols_match_enumeration_beside_an_impossible_sequence():
    rng = np.random.default_rng(0)
    probs = np.array([[0.5, 0.5, 0], [0.9, 0.1, 0], [1e-20, 1, 0], [0.2, 0.8, 0], [0, 0.5, 0.5]])
    hmm = jpgm.HMM([0.5, 0, 0.2, 0.3, 0], rng.dirichlet(np.ones(5), 5), jpgm.Categorical(probs))
    distinct = [[0, 2, -1, 1, 0], [1], [], [-1, 0, 0, 2], [0, 1]]
    x, table = [np.array(own, int) for own in distinct] * COPIES, np.vstack([log(probs).T, np.zeros(5)])
    truths = [enumerate_paths(log(hmm.initial), log(hmm.transition), table[own]) for own in distinct if own]
    marginals = np.tile(np.concatenate([own.marginals for own in truths]), (COPIES, 1))
    batch = jpgm.Ragged.from_list(x)
    assert_allclose(hmm.marginals(batch).values, marginals, atol=1e-6)
    assert np.array_equal(
        hmm.mode(batch).values, np.tile(np.hstack([own.paths[0] for own in truths]), COPIES)
    )
    with pytest.warns(jpgm.JpgmWarning, match=f"sequence {len(x)};"):
        found = hmm.marginals(jpgm.Ragged.from_list([*x, np.array([2, 0])])).values
    assert_allclose(found, np.vstack([marginals, np.full((2, 5), np.nan)]), atol=1e-6)


@pytest.mark.parametrize(
    "lengths",
    [[1500, 0, 1, *range(300, 400)], pytest.param([9000], marks=pytest.mark.slow)],
    ids=["packed", "alone"],
)
def test_many_states_in_narrow_batches_match_the_recursion(lengths):
    rng, states = np.random.default_rng(0), 33
    initial, transition = (log(rng.dirichlet(np.ones(states), size)) for size in (None, states))
    evidence = [rng.normal(size=(n, states)).astype(np.float32).astype(float) for n in lengths]
    batch = jpgm.Ragged.from_list(evidence)
    found = chain.marginals(initial, transition, batch)
    assert_allclose(found[0], expected_counts(initial, transition, evidence[0])[0], atol=1e-5)
    transition[rng.random(transition.shape) < 0.5] = -np.inf
    for own, path in zip(evidence, map(np.asarray, chain.viterbi(initial, transition, batch)), strict=True):
        if len(own):
            assert_allclose(path_score(initial, transition, own, path), best_score(initial, transition, own))


@pytest.mark.slow
@pytest.mark.parametrize("length", [50, 35_000], ids=["batch", "blocks"])
def test_several_starts_on_many_gaussian_steps_match_the_recursion(length):
    rng = np.random.default_rng(0)
    x, copies = rng.normal(size=(length, 2)).astype(np.float32), 70_000 // length
    emissions = (jpgm.Gaussian(rng.normal(size=(3, 2)), np.ones((3, 2)), "diagonal") for _ in range(2))
    starts = [jpgm.HMM([0.2, 0.3, 0.5], rng.dirichlet(np.ones(3), 3), own) for own in emissions]
    learner = starts[0]._learner()
    part = learner.read(starts[0], jpgm.Ragged.from_list([x] * copies))
    terms, statistics = learner.e_steps(stack(starts), part)
    stepped = learner.m_steps(stack(starts), statistics, None)
    for index, start in enumerate(starts):
        evidence = -0.5 * ((x[:, None] - start.emission.mean) ** 2).sum(axis=2) - np.log(2 * np.pi)
        marginals, moves, total = expected_counts(log(start.initial), log(start.transition), evidence)
        model = pick(stepped, index)
        assert_allclose(terms[index].sum(), copies * total, rtol=1e-6)
        assert_allclose(model.transition, moves / moves.sum(axis=1, keepdims=True), atol=1e-5)
        assert_allclose(model.emission.mean, marginals.T @ x / marginals.sum(axis=0)[:, None], atol=1e-5)
