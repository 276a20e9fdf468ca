import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jpgm
from jpgm import chain
from jpgm.inference.chain import blocks
from tests.oracles.chains import best_score, expected_counts, log, path_score, recursion

LENGTHS = [40_000, 0, 1, 1999, 1025]


@pytest.fixture(autouse=True)
def blocks_are_used(monkeypatch, as_if_large):
    calls = []
    for owner, name in ((blocks.Blocks, "with_boundaries"), (blocks, "_in_rows")):
        own = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments, own=own: calls.append(1) or own(*arguments))
    yield
    assert calls


def sticky_scores(leak, spread):
    """With a small leak and weak evidence, what a block sees depends on blocks far away."""
    rng = np.random.default_rng(0)
    evidence = [(spread * rng.normal(size=(n, 3))).astype(np.float32).astype(float) for n in LENGTHS]
    return log([0.7, 0.3, 0]), log(np.eye(3) + leak * rng.uniform(1, 9, (3, 3))), evidence


@pytest.mark.parametrize(("leak", "spread"), [(1e-11, 0.02), (1e-11, 30), (0.1, 1)])
def test_sums_over_blocks_match_the_recursion(leak, spread):
    initial, transition, evidence = sticky_scores(leak, spread)
    scores = initial, transition, jpgm.Ragged.from_list(evidence)
    for own, marginals, total in zip(
        evidence, chain.marginals(*scores), chain.log_partition(*scores), strict=True
    ):
        if len(own):
            truth, _, log_partition = expected_counts(initial, transition, own)
            assert_allclose(marginals, truth, atol=1e-4)
            assert_allclose(total, log_partition, rtol=1e-5, atol=1e-3)


def test_filtering_in_blocks_does_not_look_ahead(boxes):
    x = np.asarray(boxes.sample(jax.random.key(0), 33_000).observations)
    alpha = recursion(log(boxes.initial), log(boxes.transition), log(boxes.emission.probs).T[x])[0]
    assert_allclose(boxes.filter(x), np.exp(alpha - np.logaddexp.reduce(alpha, 1, keepdims=True)), atol=1e-4)


@pytest.mark.parametrize(("leak", "spread"), [(1e-11, 0.02), (0, 1), (0.1, 1)])
def test_the_path_through_the_blocks_is_the_best(leak, spread):
    initial, transition, evidence = sticky_scores(leak, spread)
    for own, path in zip(
        evidence, chain.viterbi(initial, transition, jpgm.Ragged.from_list(evidence)), strict=True
    ):
        if len(own):
            score = path_score(initial, transition, own, np.asarray(path))
            assert_allclose(score, best_score(initial, transition, own), rtol=0, atol=1e-4)


def test_blocks_agree_on_one_of_two_tied_paths():
    path = np.asarray(chain.viterbi(np.zeros(2), log([[0, 1], [1, 0]]), np.zeros((40_001, 2))))
    assert (path[1:] != path[:-1]).all()


def test_an_impossible_step_costs_only_its_own_sequence():
    initial, transition, evidence = sticky_scores(0.1, 1)
    evidence[0][5000] = -np.inf
    for query in (chain.marginals, chain.viterbi):
        with pytest.warns(jpgm.JpgmWarning, match="sequence 0;"):
            found = query(initial, transition, jpgm.Ragged.from_list(evidence))
        assert_allclose(found[3], query(initial, transition, evidence[3]), atol=1e-5)


def test_a_crfs_stop_weights_count_only_at_the_end():
    rng = np.random.default_rng(0)
    state, transition, start, stop = (rng.normal(size=shape) for shape in [(2, 3), (3, 3), 3, 3])
    x = rng.normal(size=(33_100, 2))
    evidence = x @ state
    evidence[-1] += stop
    crf = jpgm.CRF(state=state, transition=transition, start=start, stop=stop)
    assert_allclose(crf.marginals(x), expected_counts(start, transition, evidence)[0], atol=1e-4)


@pytest.mark.parametrize("jitted", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_baum_welch_counts_the_moves_across_the_cuts(boxes, jitted):
    rng = np.random.default_rng(0)
    x = [rng.integers(-1, 2, length) for length in LENGTHS]
    table = np.vstack([log(boxes.emission.probs).T, np.zeros(3)])
    found = [expected_counts(log(boxes.initial), log(boxes.transition), table[own]) for own in x if len(own)]
    marginals, moves, totals = zip(*found, strict=True)
    batch = jpgm.Ragged.from_list(x)
    if jitted:
        model = jax.jit(jpgm.HMM.em_step)(boxes, batch)
    else:
        model = (fit := jpgm.fit_em(boxes, batch, max_iterations=1)).model
        assert_allclose(fit.history[0], sum(totals), rtol=1e-6)
    emitted = np.concatenate(marginals).T @ (batch.values[:, None] == [[0, 1]])
    firsts = sum(own[0] for own in marginals)
    for own, counts in zip(
        (model.initial, model.transition, model.emission.probs), (firsts, sum(moves), emitted), strict=True
    ):
        assert_allclose(own, counts / counts.sum(axis=-1, keepdims=True), atol=1e-5)


@pytest.mark.slow
def test_blocks_under_jit_give_way_to_zeros_and_to_gradients():
    @jax.jit
    def ask(*scores):
        gradient = jax.grad(chain.log_partition, 2)(*scores)
        return chain.marginals(*scores), chain.viterbi(*scores), gradient

    for leak in (1e-11, 0):
        initial, transition, (evidence, *_) = sticky_scores(leak, 0.02)
        marginals, path, gradient = ask(initial, transition, evidence)
        truth = expected_counts(initial, transition, evidence)[0]
        assert_allclose(marginals, truth, atol=1e-4)
        assert_allclose(gradient, truth, atol=1e-4)
        assert np.array_equal(path, chain.viterbi(initial, transition, evidence))


def test_viterbi_is_not_blinded_by_a_state_that_cannot_be_reached():
    rng = np.random.default_rng(0)
    initial, transition = log([0, 0.5, 0.5]), log([[0.4, 0.3, 0.3], [0, 0.98, 0.02], [0, 0.02, 0.98]])
    evidence = rng.normal(size=(40_000, 3)).astype(np.float32)
    expected = chain.viterbi(initial[1:], transition[1:, 1:], evidence[:, 1:]) + 1
    evidence[100::1000, 0] = 5e7
    assert np.array_equal(chain.viterbi(initial, transition, evidence), expected)


@pytest.mark.slow
def test_padded_symbols_keep_their_blocks_under_jit(boxes, monkeypatch):
    usable, for_all = [], blocks.for_all

    def recorded(holds):
        jax.debug.callback(usable.append, holds)
        return for_all(holds)

    monkeypatch.setattr(blocks, "for_all", recorded)
    x = np.random.default_rng(0).integers(2, size=40_123)
    assert_allclose(jax.jit(lambda x: boxes.log_prob(x))(x), boxes.log_prob(x), rtol=1e-6)
    jax.effects_barrier()
    assert usable == [True]
