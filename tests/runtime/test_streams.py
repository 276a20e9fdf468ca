"""Chunks, memory-mapped arrays and checkpoints."""

import tracemalloc

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jpgm
from jpgm.runtime import streams
from tests.runtime import jobs

pytestmark = pytest.mark.slow

PARTS = (slice(30), slice(30, 30), slice(30, 31), slice(31, None))


@pytest.fixture
def mapped(tmp_path, monkeypatch):
    """Arrays on disk, which are read 600 values at a time."""
    monkeypatch.setattr(streams, "PIECE_VALUES", 600)

    def write(x):
        if isinstance(x, jpgm.Ragged):
            return jpgm.Ragged.from_lengths(write(x.values), x.lengths)
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.npy"
        np.save(path, x)
        return np.load(path, mmap_mode="r")

    return write


def peak_bytes(work):
    work()
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("make", jobs.BY_EM)
def test_chunks_and_mapped_arrays_give_the_same_fit_and_answers(make, mapped):
    job = jobs.build(make)
    chunks, expected, modes = (
        jpgm.Chunks([job.x[part] for part in PARTS]),
        jobs.by_em(job),
        job.model.mode(job.x),
    )
    jobs.assert_same_fit(jobs.by_em(job, chunks), expected)
    jobs.assert_same_fit(jobs.by_em(job, mapped(job.x)), expected)
    jax.tree.map(assert_array_equal, job.model.mode(mapped(job.x)), modes)
    assert_array_equal(np.concatenate(jax.tree.leaves(list(job.model.mode(chunks)))), *jax.tree.leaves(modes))


def test_labels_and_weights_go_with_their_rows(mapped):
    job, rng = jobs.build(jobs.mixture), np.random.default_rng(1)
    extra = {"hidden": rng.integers(-1, 2, jobs.ROWS), "sample_weight": rng.random(jobs.ROWS)}
    expected = jobs.by_em(job._replace(options=extra))
    jobs.assert_same_fit(jobs.by_em(job._replace(options=extra), mapped(job.x)), expected)
    x, *rest = (jpgm.Chunks(np.array_split(values, 3)) for values in (job.x, *extra.values()))
    jobs.assert_same_fit(jobs.by_em(job._replace(options=dict(zip(extra, rest, strict=True))), x), expected)
    assert_allclose(
        np.concatenate(list(job.model.log_prob(x, rest[0]))),
        job.model.log_prob(job.x, extra["hidden"]),
        rtol=1e-6,
    )
    with pytest.raises(jpgm.JpgmError, match="as Chunks, if x is"):
        jpgm.fit_em(job.model, x, hidden=extra["hidden"])
    with pytest.raises(jpgm.JpgmError, match="as many chunks"):
        jpgm.fit_em(job.model, x, hidden=jpgm.Chunks([next(iter(rest[0]))]))


LEFT_TO_RIGHT = [1, 0, 0], [[0.99, 0.01, 0], [0, 0.999, 0.001], [0, 0, 1]]
PROBS = np.random.default_rng(0).dirichlet(np.ones(3), (3, 3))
CHAINS = {
    "HMM": lambda: jpgm.HMM(*LEFT_TO_RIGHT, jpgm.Categorical(PROBS[0])),
    "ArcHMM": lambda: jpgm.ArcHMM(PROBS[0, 0], PROBS[1], PROBS),
    "MarkovChain": lambda: jpgm.MarkovChain(PROBS[0, 0], PROBS[1]),
}


@pytest.mark.parametrize("name", CHAINS)
def test_one_mapped_sequence_is_one_sequence(name, mapped):
    x = np.random.default_rng(0).integers(-1, 3, 1003)
    job = jobs.Job(CHAINS[name](), x, options={"prior": jpgm.Prior(transition=1, emission=1)})
    assert_allclose(job.model.log_prob(mapped(x)), job.model.log_prob(x), rtol=1e-6)
    assert_allclose(job.model.marginals(mapped(x)), job.model.marginals(x), atol=1e-6)
    jobs.assert_same_fit(jobs.by_em(job, mapped(x)), jobs.by_em(job))


@pytest.mark.parametrize("make", [jobs.hmm, jobs.network, jobs.mixture])
def test_memory_does_not_grow_with_the_data(make, mapped, monkeypatch):
    monkeypatch.setattr(streams, "PIECE_VALUES", 2**15)
    job = jobs.build(make)
    rows = getattr(job.x, "values", job.x)
    small, large = (
        mapped(np.resize(rows, (size // rows[0].size, *rows.shape[1:]))) for size in (2**17, 2**21)
    )
    peaks = [peak_bytes(lambda x=x: jpgm.fit_em(job.model, x, max_iterations=1)) for x in (small, large)]
    assert peaks[1] < peaks[0] + large.nbytes / 16


def test_a_query_reads_one_chunk_at_a_time_and_says_which(sprinkler, key):
    read, fine = [], np.full((2, 3), -1)

    def source():
        for chunk in (fine, np.array([[-1, -1, -1], [1, 1, 0]]), np.full((1, 3), 5)):
            read.append(chunk)
            yield chunk

    results = iter(sprinkler.marginals(jpgm.Chunks(source)))
    assert next(results)["rain"].shape == (2, 2)
    assert len(read) == 1
    with pytest.warns(jpgm.JpgmWarning, match="in chunk 1, evidence.* row 1"):
        next(results)
    with pytest.raises(jpgm.JpgmError, match="in chunk 2, evidence: row 0"):
        next(results)
    first, second = sprinkler.marginals(jpgm.Chunks([fine] * 2), method=jpgm.ForwardSampling(500), key=key)
    assert not np.array_equal(first.array, second.array)


def test_a_constant_chunk_does_not_set_the_floor():
    x = 1e9 + np.append(np.zeros(50), np.random.default_rng(0).normal(size=500))
    fit = jpgm.fit_em(jpgm.Mixture([1], jpgm.Gaussian([1e9], [4.0])), jpgm.Chunks([x[:50], x[50:]]))
    assert_allclose(fit.model.emission.covariance, x.var(), rtol=1e-5)


def test_nor_does_a_chunk_of_zeros_in_large_units():
    x = np.append(np.zeros(200), 1e6 * np.random.default_rng(0).normal(5, size=200))
    start = jpgm.Mixture([0.5, 0.5], jpgm.Gaussian([0.0, 5e6], [1e10, 1e12]))
    fit = jpgm.fit_em(start, jpgm.Chunks([x[:200], x[200:]]))
    assert_allclose(np.sqrt(fit.model.emission.covariance[0]), 1e-5 * 1e6, rtol=0.1)


def test_sources_that_cannot_be_read_again_are_refused():
    job = jobs.build(jobs.mixture)
    once = iter([job.x])
    with pytest.raises(jpgm.JpgmError, match="only once"):
        jpgm.Chunks(once)
    with pytest.raises(jpgm.JpgmError, match="the same iterator again"):
        jpgm.fit_em(job.model, jpgm.Chunks(lambda: once))
    waiting = iter([job.x])
    with pytest.raises(jpgm.JpgmError, match="other data on a later pass"):
        jpgm.fit_em(job.model, jpgm.Chunks(lambda: list(waiting)))
    with pytest.raises(jpgm.JpgmError, match="got a ndarray"):
        list(job.model.mode(jpgm.Chunks(lambda: job.x)))
    with pytest.raises(jpgm.JpgmError, match="nothing to learn from"):
        jpgm.fit_em(job.model, jpgm.Chunks([]))
    with pytest.raises(jpgm.JpgmError, match="takes no Chunks"):
        job.model.annotate(jpgm.Chunks([job.x]))


def test_a_fit_continues_from_its_checkpoint(tmp_path):
    job, path = jobs.build(jobs.hmm), tmp_path / "hmm.safetensors"
    with jpgm.checkpoints(path, every=3):
        jpgm.fit_em(job.model, job.x, max_iterations=8)
    whole = jpgm.fit_em(job.model, job.x, max_iterations=9)
    assert_allclose(
        jpgm.fit_em(jpgm.load(path), job.x, max_iterations=3).history, whole.history[6:], rtol=1e-6
    )
    assert whole.history[7] > whole.history[6] + 1e-5 * abs(whole.history[6])


def test_gradient_fits_and_lda_are_saved_too(tmp_path, key):
    job, path = jobs.build(jobs.maxent), tmp_path / "model.safetensors"
    with jpgm.checkpoints(path, every=2):
        assert_array_equal(jobs.by_gradient(job).model.weights, jpgm.load(path).weights)
        fit = jpgm.LDA.fit(key, [[1, 2], [3, 0]], 2, num_sweeps=20)
    assert_array_equal(jpgm.load(path).topics, fit.model.topics)
    jobs.by_gradient(job)
    assert isinstance(jpgm.load(path), jpgm.LDA)
    with (
        pytest.raises(jpgm.JpgmError, match="folder that exists"),
        jpgm.checkpoints(tmp_path / "no" / path.name),
    ):
        pass


def test_one_hidden_state_serves_every_mapped_row(mapped):
    job, hidden = jobs.build(jobs.network), {"burglary": "yes"}
    assert_array_equal(*(job.model.log_prob(x, hidden=hidden) for x in (mapped(job.x), job.x)))
