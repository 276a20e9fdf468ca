import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from jpgm import GaussianDensity
from tests.builders import blobs

X = blobs(0, 500, count=1)[0]


@pytest.mark.parametrize("shift", [0, 1e9])
def test_the_estimate_is_the_weighted_mean_and_covariance(shift):
    weights = np.random.default_rng(0).random(500)
    density = GaussianDensity.estimate(X + shift, sample_weight=weights)
    mean, covariance = np.average(X, 0, weights), np.cov(X.T, aweights=weights, ddof=0)
    assert_allclose(density.mean - shift, mean, atol=1e-5)
    assert_allclose(density.covariance, covariance, atol=1e-5)
    assert_allclose(density.log_prob(X + shift), stats.multivariate_normal(mean, covariance).logpdf(X), 1e-5)


def test_single_numbers():
    density = GaussianDensity.estimate([1, 2, np.nan, 6])
    assert_allclose([density.mean, density.covariance], [3, 14 / 3], rtol=1e-6)
    assert_allclose(density.log_prob(0.5), stats.norm(3, (14 / 3) ** 0.5).logpdf(0.5), rtol=1e-6)


def test_a_column_missing_by_the_value_of_another_is_found_by_regression():
    a, b = X[:, 0], X[:, 0] + X[:, 1]
    seen = a < np.quantile(a, 0.7)
    slope, intercept = np.polyfit(a[seen], b[seen], 1)
    frame = pd.DataFrame({"a": a, "b": np.where(seen, b, np.nan)})
    density = GaussianDensity.estimate(frame)
    assert_allclose(density.mean[1], intercept + slope * a.mean(), atol=2e-3)
    assert_allclose(density.impute(frame).b, np.where(seen, b, intercept + slope * a), atol=5e-3)


@pytest.mark.slow
def test_marginals_conditionals_and_draws(key):
    density = GaussianDensity([1, 2], [[4, 2], [2, 3]])
    assert_allclose([density.marginal(1).mean, density.marginal(1).covariance], [2, 3], rtol=1e-6)
    assert_allclose(density.conditional({0: 5}).covariance, [[2]], rtol=1e-6)
    means = jax.vmap(lambda value: density.conditional({0: value}).mean[0])(np.array([1.0, 5.0]))
    assert_allclose(means, [2, 4], rtol=1e-6)
    assert_allclose(np.cov(density.sample(key, 50_000).T), [[4, 2], [2, 3]], atol=0.08)


def test_many_data_sets_are_estimated_under_vmap():
    sets = X.reshape(5, 100, 3)
    found = jax.jit(jax.vmap(lambda x: GaussianDensity(np.zeros(3), np.eye(3)).em_step(x).covariance))(sets)
    assert_allclose(found, [np.cov(x.T, ddof=0) for x in sets], atol=1e-4)
