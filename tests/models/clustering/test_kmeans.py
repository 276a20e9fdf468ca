import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

import jpgm
from jpgm import KMeans
from tests.builders import blobs, with_gaps


@pytest.mark.parametrize(("rows", "count"), [(500, 5), (70_000, 5), (3000, 300)])
def test_it_takes_the_steps_that_scikit_learn_takes(rows, count):
    x, weights = blobs(0, rows, dims=6, apart=1)[0], np.random.default_rng(0).random(rows)
    theirs = cluster.KMeans(count, init=x[:count], n_init=1, max_iter=3, tol=0).fit(x, sample_weight=weights)
    fit = jpgm.fit_em(KMeans(x[:count]), x, sample_weight=weights, max_iterations=3)
    assert_allclose(fit.model.centres, theirs.cluster_centers_, atol=1e-3)
    assert_allclose(
        [fit.history[-1], fit.model.inertia(x, sample_weight=weights)], theirs.inertia_, rtol=1e-5
    )
    distances = np.linalg.norm(x[:, None] - fit.model.centres, axis=2)
    assert_allclose(fit.model.distances(x), distances, atol=1e-5)
    assert_array_equal(fit.model.mode(x), distances.argmin(axis=1))


@pytest.mark.parametrize("seed", range(3))
def test_digits(seed):
    x = load_digits().data
    fit = KMeans.fit(jax.random.key(seed), x, 10)
    assert fit.converged
    assert fit.model.inertia(x) <= 1_165_249


def test_it_is_hard_em_on_equal_spherical_gaussians_with_equal_weights():
    x = with_gaps(blobs(0, 400, apart=1)[0], 0.05)
    mixture = jpgm.Mixture(np.full(3, 1 / 3), jpgm.Gaussian(np.eye(3), np.ones(3)))
    hard = jpgm.fit_em(mixture, x, hard=True, frozen=["weights", "covariance"], max_iterations=4)
    lloyd = jpgm.fit_em(KMeans(np.eye(3)), x, max_iterations=4)
    constant = 400 * np.log(3) + np.isfinite(x).sum() * np.log(2 * np.pi) / 2
    assert_allclose(hard.history, -lloyd.history / 2 - constant, rtol=1e-5)
    assert_allclose(hard.model.emission.mean, lloyd.model.centres, atol=1e-5)


def test_every_step_lowers_the_inertia_and_compiles():
    x = with_gaps(blobs(0, 400, apart=0.5)[0])

    def step(model, _):
        return model.em_step(x), model.inertia(x)

    model, inertias = jax.lax.scan(step, KMeans(np.eye(3)), length=8)
    assert (np.diff(inertias) < 0).all()
    assert_allclose(inertias, jpgm.fit_em(KMeans(np.eye(3)), x, max_iterations=7).history, rtol=1e-5)
    assert_array_equal(jax.jit(jax.vmap(model.mode))(x), model.mode(x))


def test_empty_clusters_move_to_the_rows_served_worst():
    x = np.array([0, 1, 10, 11, 20, 21.0])
    fit = jpgm.fit_em(KMeans([0, 500, 500]), x)
    assert_allclose(np.sort(fit.model.centres), [0.5, 10.5, 20.5])


@pytest.mark.parametrize(("scale", "shift"), [(1, 1e9), (1e-25, 0), (1e25, 0)])
def test_units_change_nothing_else(key, scale, shift):
    x = blobs(0, 300)[0]
    plain, fit = KMeans.fit(key, x, 3), KMeans.fit(key, x * scale + shift, 3)
    assert adjusted_rand_score(fit.model.mode(x * scale + shift), plain.model.mode(x)) == 1
    assert_allclose(fit.history[-1] / scale**2, plain.history[-1], rtol=1e-5)


def test_close_clusters_stay_apart_beside_a_distant_one(key):
    truth = np.arange(30_000) % 3
    x = np.array([0, 1e9, 1e9 + 1])[truth] + 0.01 * np.random.default_rng(0).normal(size=30_000)
    fit = KMeans.fit(key, x, 3)
    assert adjusted_rand_score(fit.model.mode(x), truth) == 1
    assert_allclose(fit.history[-1], sum(10_000 * x[truth == k].var() for k in range(3)), rtol=1e-4)


def test_as_many_clusters_as_different_rows(key):
    fit = KMeans.fit(key, np.repeat(np.eye(3), [40_000, 1, 1], axis=0), 3)
    assert (fit.history[-1], fit.converged) == (0, True)
    assert fit.model.mode([np.nan] * 3) == -1
