import jax
import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from scipy.special import logsumexp
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

import jpgm
from jpgm import Gaussian, Mixture
from jpgm.emissions.gaussian.expanded import Expansion
from tests.builders import blobs, with_gaps
from tests.datasets import faithful

KINDS = ["full", "diagonal", "spherical", "tied"]


def start_at(means, kind):
    count, dims = means.shape
    shapes = {"full": [np.eye(dims)] * count, "diagonal": np.ones(means.shape), "tied": np.eye(dims)}
    return Mixture(np.full(count, 1 / count), Gaussian(means, shapes.get(kind, np.ones(count)), kind))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("rows", "apart"), [(300, 1), (150_000, 1), (150_000, 1000)])
def test_em_takes_the_steps_that_scikit_learn_takes(kind, rows, apart):
    x, labels = blobs(0, rows, dims=5, count=4, apart=apart)
    start = start_at(x[np.unique(labels, return_index=True)[1]], kind)
    assert Expansion(start.emission).is_accurate == (apart == 1)
    theirs = GaussianMixture(
        4,
        covariance_type=kind.replace("diagonal", "diag"),
        reg_covar=0,
        max_iter=3,
        tol=0,
        init_params="random",
        weights_init=start.weights / start.weights.sum(),
        means_init=start.emission.mean,
        precisions_init=start.emission.covariance,
    ).fit(x)
    fit = jpgm.fit_em(start, x, max_iterations=3)
    assert_allclose(fit.model.weights, theirs.weights_, atol=1e-5)
    assert_allclose(fit.model.emission.mean, theirs.means_, atol=1e-4)
    assert_allclose(fit.model.emission.covariance, theirs.covariances_, atol=1e-4)
    assert_allclose(fit.model.marginals(x), theirs.predict_proba(x), atol=1e-4)
    assert_allclose(fit.history[-1], theirs.score(x) * rows, rtol=1e-6)
    assert_allclose([fit.model.bic(x), fit.model.aic(x)], [theirs.bic(x), theirs.aic(x)], rtol=1e-6)


def test_bic_finds_the_two_kinds_of_eruption(data_folder, key):
    x = faithful(data_folder)
    chosen = Mixture.select(key, x, range(1, 4))
    assert_allclose([fit.history[-1] for fit in chosen.fits.values()][:2], [-1289.797, -1130.264], atol=1e-3)
    assert chosen.fits[3].history[-1] > -1119.215
    assert_allclose(chosen.model.bic(x), 2322.19, atol=0.01)
    assert_allclose(chosen.table.aic[2], chosen.model.aic(x), rtol=1e-9)
    assert sorted(np.bincount(chosen.model.mode(x[x.columns[::-1]]))) == [97, 175]


@pytest.mark.parametrize("kind", KINDS)
def test_units_change_nothing_else(data_folder, key, kind):
    x = faithful(data_folder).to_numpy()
    plain = Mixture.fit(key, x, 2, kind=kind)
    changes = [(1, 1e9), (1e-6, 0), (1e20, 0)] + [([1e-5, 1e3], 0)] * (kind != "spherical")
    for scale, shift in changes:
        fit = Mixture.fit(key, x * scale + shift, 2, kind=kind)
        assert adjusted_rand_score(fit.model.mode(x * scale + shift), plain.model.mode(x)) == 1
        assert_allclose(
            *np.sort([(fit.model.emission.mean - shift) / scale, plain.model.emission.mean], 1), 1e-4
        )
        assert_allclose(
            fit.history[-1] + 272 * np.log(np.ones(2) * scale).sum(), plain.history[-1], atol=0.02
        )


@pytest.mark.parametrize("hard", [False, True])
def test_whole_weights_are_repeated_rows(hard):
    x, weights = with_gaps(blobs(0, 100, apart=1)[0]), np.random.default_rng(0).poisson(size=100)
    x[weights == 0] = 1e30
    start = start_at(np.eye(3), "full")
    weighted = jpgm.fit_em(start, x, sample_weight=weights, max_iterations=3, hard=hard)
    repeated = jpgm.fit_em(start, np.repeat(x, weights, axis=0), max_iterations=3, hard=hard)
    assert_allclose(weighted.history, repeated.history, rtol=1e-5)
    assert_allclose(weighted.model.emission.covariance, repeated.model.emission.covariance, atol=1e-4)


@pytest.mark.parametrize("iterations", [0, 1, 45])
def test_the_last_objective_is_the_models(key, iterations):
    x = blobs(1, 300, apart=0.5)[0]
    fit = Mixture.fit(key, x, 3, max_iterations=iterations)
    assert (len(fit.history), fit.converged) == (iterations + 1, False)
    assert_allclose(fit.history[-1], np.sum(fit.model.log_prob(x), dtype=float), rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("optimizer", "family"), [(None, None), (optax.adam(0.05), None), (None, jpgm.Categorical)]
)
def test_gradients_reach_the_optimum_of_em(key, optimizer, family):
    x = blobs(0, 300, dims=4, count=2, apart=1.5)[0]
    x = with_gaps(x) if family is None else (x // 2 - (x // 2).min()).astype(int)
    start = Mixture.fit(key, x, 2, emission=family, max_iterations=0).model
    by_gradient = jpgm.fit_gradient(start, x, optimizer=optimizer)
    assert_allclose(by_gradient.history[-1], jpgm.fit_em(start, x).history[-1], rtol=2e-5)
    assert by_gradient.history[-1] > by_gradient.history[0] + 0.1


def test_steps_run_in_a_scan():
    x = blobs(0, 200)[0]
    x, start = np.c_[x, np.full(200, 0.1)], start_at(np.c_[x[:3], np.zeros(3)], "diagonal")
    run = jax.jit(lambda x: jax.lax.scan(lambda model, _: (model.em_step(x), None), start, length=30)[0])
    assert_allclose(
        run(x).marginals(x), jpgm.fit_em(start, x, max_iterations=30).model.marginals(x), atol=1e-3
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "emission",
    [
        jpgm.Poisson([2, 15]),
        jpgm.Bernoulli([[0.9, 0.8, 0.1, 0.2, 0.9], [0.1, 0.3, 0.8, 0.9, 0.2]]),
        jpgm.Multinomial([[0.6, 0.3, 0.1], [0.1, 0.3, 0.6]], 12),
        Gaussian([0, 1e6], [1, 4]),
    ],
    ids=repr,
)
def test_any_family_is_recovered_from_its_draws(key, emission):
    true = Mixture([0.3, 0.7], emission)
    x = np.asarray(true.sample(key, 20_000).observations)
    learnt = Mixture.fit(
        key, sparse.csr_array(x) if emission.takes_sparse else x, 2, emission=type(emission)
    ).model
    assert_allclose(np.sort(learnt.weights), [0.3, 0.7], atol=0.015)
    assert 0 < np.mean(learnt.log_prob(x) - true.log_prob(x)) < 1e-3


@pytest.mark.slow
def test_a_tiny_distant_cluster_in_a_large_table_is_found(key):
    x = np.random.default_rng(0).normal(size=(200_000, 2))
    x[:8] += 1000
    assert sorted(np.bincount(Mixture.fit(key, x, 2).model.mode(x))) == [8, 199_992]


def test_gaps_are_summed_out_and_filled_in(key):
    x = blobs(0, 300, apart=1.5)[0]
    model, given = Mixture.fit(key, x + 1e9, 3).model, x[0, [0, 2]] + 1e9
    terms, means, variances = [], [], []
    for weight, mean, matrix in zip(
        model.weights, model.emission.mean, model.emission.covariance, strict=True
    ):
        seen, across = matrix[np.ix_([0, 2], [0, 2])], matrix[1, [0, 2]]
        terms.append(np.log(weight) + stats.multivariate_normal(mean[[0, 2]], seen).logpdf(given))
        means.append(mean[1] + across @ np.linalg.solve(seen, given - mean[[0, 2]]))
        variances.append(matrix[1, 1] - across @ np.linalg.solve(seen, across))
    row, shares = np.insert(given, 1, np.nan), np.exp(terms - logsumexp(terms))
    assert_allclose(
        [model.log_prob(row), model.marginal([2, 0]).log_prob(given[::-1])], logsumexp(terms), 1e-5
    )
    assert_allclose(model.impute(row), np.insert(given, 1, shares @ means), rtol=0, atol=1e-4)
    rest = model.conditional({2: given[1], 0: given[0]})
    assert_allclose(rest.weights, shares, atol=1e-5)
    assert_allclose(rest.emission.mean[:, 0], means, rtol=0, atol=1e-4)
    assert_allclose(rest.emission.covariance.ravel(), variances, rtol=1e-4)


def test_filling_in_compiles():
    model, x = start_at(np.eye(3), "full"), with_gaps(blobs(0, 20)[0])
    assert_allclose(jax.jit(jax.vmap(model.impute))(x), model.impute(x), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_degenerate_data_gives_a_finite_fit(key, kind):
    x = blobs(0, 12)[0]
    for hard_case in (
        np.repeat(x[:3], 4, axis=0),
        np.c_[x[:, :2], np.full(12, 7.0)],
        blobs(0, 12, dims=30)[0],
    ):
        fit = Mixture.fit(key, hard_case, 3, kind=kind)
        assert np.isfinite(fit.model.log_prob(hard_case)).all()
        assert_allclose(np.sum(fit.model.marginals(hard_case), axis=1), 1, atol=1e-5)


def test_bic_is_not_fooled_by_a_repeated_row(key):
    x = np.r_[np.random.default_rng(0).normal(size=200), [4.0] * 3]
    with pytest.warns(jpgm.JpgmWarning, match="no spread"):
        assert Mixture.select(key, x, [1, 2]).model.num_components == 1


@pytest.mark.slow
def test_many_batch_sizes_share_a_few_programs(compilations):
    model, x = start_at(np.eye(3), "diagonal"), blobs(0, 3000)[0]
    for size in range(0, 3000, 30):
        assert_array_equal(model.mode(x[:size]), x[:size].argmax(axis=1))
    assert len(compilations) <= 6


@pytest.mark.parametrize("learner", [Mixture, jpgm.KMeans])
@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.repeat(np.eye(2), 5, axis=0), "it is 3, but x has only 2 different rows"),
        (np.repeat(np.eye(2), 20_000, axis=0), "it is 3, but x has only 2 different rows"),
        ([[0, 1], [1, 2], [2, 4], [np.inf, 3]], "row 3 is infinite"),
        (np.zeros((0, 2)), "no rows"),
        (np.zeros((5, 0)), "expected the shape"),
        (np.full((5, 2), np.nan), "missing in every row|no observed value"),
    ],
)
def test_hopeless_data_is_refused(key, learner, x, message):
    with pytest.raises(jpgm.JpgmError, match=message):
        learner.fit(key, x, 3)


def test_columns_of_noise_do_not_hide_the_clusters(key):
    rng, truth = np.random.default_rng(0), np.arange(1200) % 6
    noise = {name: rng.choice(list("pqr"), 1200) for name in "ab"}
    frame = pd.DataFrame({"x": 8 * truth + rng.normal(size=1200), **noise})
    assert adjusted_rand_score(Mixture.fit(key, frame, 6).model.mode(frame), truth) > 0.99


@pytest.mark.parametrize("dtype", ["category", "boolean"])
def test_one_column_keeps_its_type(key, dtype):
    column = pd.Series([1, 1, 1, 0, None], dtype="Int64").astype(dtype)
    model = Mixture.fit(key, column, 1, smoothing=0).model
    assert_allclose(np.exp(model.log_prob(column)), [0.75, 0.75, 0.75, 0.25, 1], rtol=1e-6)
    assert model.impute(column).equals(column.fillna(column[0]))
