"""K-means on a large table, which skips the rows that cannot have changed."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import cluster

import jpgm
from jpgm.models.clustering import assignments, lloyd


@pytest.fixture
def few_rows_are_many(monkeypatch):
    monkeypatch.setattr(assignments, "FEWEST_ROWS", 1024)
    monkeypatch.setattr("jpgm.models.clustering.kmeans.FEWEST_ROWS", 1024)
    monkeypatch.setattr("jpgm.models.clustering.kmeans._LEAST_WORK_TO_TRACK", 0)


def wandering(rng, centres):
    """Small steps, in which bounds hold, among moves that empty a cluster or all but merge two."""
    for step in range(24):
        centres = centres + 0.01 * rng.normal(size=centres.shape)
        centres[step % 3] += 0.3 * (step % 4 == 0)
        moved = centres.copy()
        moved[0] += 30 * (step == 10)
        moved[1] = moved[2] + 0.01 if step == 15 else moved[1]
        yield moved


@pytest.mark.parametrize(("scale", "shift"), [(1, 1e6), (1e-20, 0)])
def test_sums_match_brute_force_however_the_centres_move(scale, shift, few_rows_are_many):
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(5000, 3)) * scale + shift, (10 ** rng.uniform(-6, 6, 5000)).astype("f")
    path = [centres * scale + shift for centres in wandering(rng, rng.normal(size=(6, 3)))]
    model, passes_with_gaps = jpgm.KMeans(path[0]), 0
    tracked = assignments.Assignments(model._table(x).for_training(weights), model._points, model.centre)
    for centres in path:
        found = tracked.sums(lloyd.on_centres(lloyd.prepare, jpgm.KMeans(centres).centre, False))
        labels = np.linalg.norm(x[:, None] - centres, axis=2).argmin(axis=1)
        members, residuals = (labels == np.arange(6)[:, None]) * weights.astype(float), x - centres[labels]
        assert_allclose(found.weights[:, 0], members.sum(axis=1), rtol=1e-6)
        assert_allclose(found.errors[:, 0], members @ (residuals**2).sum(axis=1), rtol=1e-6)
        assert (np.abs(found.residuals - members @ residuals) <= 1e-6 * members @ np.abs(residuals)).all()
        passes_with_gaps += bool((tracked._chunks[0].gaps > 0).any())
    assert passes_with_gaps > 8


def test_a_fit_takes_the_steps_that_scikit_learn_takes():
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(140_000, 32)) + rng.normal(size=(32, 32))[rng.integers(32, size=140_000)]).astype(
        "f"
    )
    theirs = cluster.KMeans(32, init=x[:32], n_init=1, max_iter=12, tol=0).fit(x)
    fit = jpgm.fit_em(jpgm.KMeans(x[:32]), x, max_iterations=12)
    assert_allclose(fit.history[-1], theirs.inertia_, rtol=1e-5)
    assert_allclose(fit.history[-1], fit.model.inertia(x), rtol=3e-7)


@pytest.mark.parametrize(
    "stored",
    [np.array, np.asfortranarray, jax.device_put, lambda x: np.append(np.float32(9), x)[1:].reshape(x.shape)],
    ids=["by row", "by column", "by JAX", "out of line"],
)
def test_rows_are_read_however_they_are_stored(stored, few_rows_are_many):
    x = np.random.default_rng(0).normal(size=(5003, 3)).astype("f")
    labels = np.linalg.norm(x[:, None] - x[:4], axis=2).argmin(axis=1)
    fit = jpgm.fit_em(jpgm.KMeans(x[:4]), stored(x), max_iterations=1)
    assert_allclose(
        fit.model.centres, [x[labels == k].mean(axis=0, dtype=float) for k in range(4)], atol=1e-6
    )


@pytest.mark.slow
def test_clusters_that_start_empty_or_far_away_end_exact(few_rows_are_many):
    truth = np.arange(3000) % 3
    x = np.array([0, 1e9, 1e9 + 1])[truth] + 0.01 * np.random.default_rng(0).normal(size=3000)
    fit = jpgm.fit_em(jpgm.KMeans([-1e7, 5e9, 5e9]), x)
    assert fit.converged
    assert_allclose(np.sort(fit.model.centres), [x[truth == k].mean() for k in range(3)], atol=1e-5, rtol=0)
    assert_allclose(fit.history[-1], sum(1000 * x[truth == k].var() for k in range(3)), rtol=1e-4)


@pytest.mark.slow
def test_more_clusters_than_a_byte_can_number_in_float64(few_rows_are_many):
    x = np.random.default_rng(0).normal(size=(3000, 6))
    theirs = cluster.KMeans(300, init=x[:300], n_init=1, tol=0).fit(x)
    with jax.enable_x64():
        fit = jpgm.fit_em(jpgm.KMeans(x[:300]), x)
        assert_allclose(fit.model.centres, theirs.cluster_centers_, atol=1e-12)
        assert_allclose(fit.history[-1], theirs.inertia_, rtol=1e-12)


def test_rows_are_listed_by_one_kernel():
    """A kernel for each row would take longer than ranking them all."""
    chunk = assignments._Chunk(None, None, None, np.uint32(1), np.uint32(4000), None, None)
    holds, where = np.arange(2**17) % 3 == 0, jax.jit(assignments._Chunk.where)
    rows, count = where(chunk, holds)
    assert np.asarray(rows)[: int(count)].tolist() == list(range(3, 4000, 3))
    assert 'xla_cpu_small_call="true"' in where.lower(chunk, holds).compile().as_text()
