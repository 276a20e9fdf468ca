"""Fits to ill-conditioned features, against Newton's method in float64."""

import functools

import jax
import numpy as np
import optax
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer

import jpgm
from jpgm import CRF, Features, MaxEnt, Ragged, Sparse, Tagger
from tests.oracles import newton

RNG, ROWS = np.random.default_rng(0), 2000
NOISE, LUCK = RNG.normal(size=ROWS), RNG.logistic(size=ROWS)
HOUR, START = (1.7e9 + RNG.uniform(0, seconds, ROWS) for seconds in (3600, 3.15e7))
DURATION, SIZE = RNG.normal(30, 10, ROWS), 10 ** RNG.uniform(0, 6, ROWS)
# All have two columns and two labels, so that they share their programs.
CASES = {
    name: (x, (score + LUCK > 0).astype(int))
    for name, x, score in [
        ("timestamp", np.c_[HOUR, NOISE], (HOUR - HOUR.mean()) / 450),
        ("collinear", np.c_[START, START + DURATION], (DURATION - 30) / 3),
        ("six orders", np.c_[SIZE, NOISE], (SIZE - 10) / 3 + NOISE),
    ]
}
X, Y = CASES["collinear"]


def as_dicts(x):
    return [{"a": a, "b": b} for a, b in x.tolist()]


def as_sparse(x):
    return Sparse(np.tile([0, 1], (len(x), 1)), x)


def in_pairs(steps):
    return Ragged.from_lengths(steps, [2] * (ROWS // 2))


def sentences(tokens):
    return [tokens[start : start + 2] for start in range(0, ROWS, 2)]


FORMS = [np.asarray, as_dicts, scipy.sparse.csr_array, as_sparse]


@functools.cache
def fitted(case, form=np.asarray, bias=True):
    return MaxEnt.fit(form(CASES[case][0]), CASES[case][1], bias=bias)


@functools.cache
def fitted_crf(case, form=np.asarray):
    return CRF.fit(*map(in_pairs, (form(CASES[case][0]), CASES[case][1])))


@functools.cache
def fitted_tagger(case):
    return Tagger.fit(sentences(as_dicts(CASES[case][0])), sentences(CASES[case][1].astype(str).tolist()))


def chain_optimum(case, l2=1, ends=True):
    """A CRF measures a far feature from its mean."""
    x, y = CASES[case]
    x = x - x.mean(axis=0) * (x.mean(axis=0) > 1e9)
    return newton.crf(x.reshape(-1, 2, 2), y.reshape(-1, 2), l2, ends)


def assert_optimal(fit, marginals, optimum):
    assert fit.converged
    assert_allclose(marginals, optimum[0], atol=1e-3)
    assert_allclose(-fit.history[-1], optimum[1], rtol=1e-6)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("case", CASES)
def test_maxent_reaches_the_optimum(case, form, bias):
    (x, y), fit = CASES[case], fitted(case, form, bias)
    assert_optimal(fit, fit.model.marginals(form(x)), newton.maxent(x, y, 1, bias))


@pytest.mark.parametrize("form", [np.asarray, pytest.param(as_sparse, marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", CASES)
def test_a_crf_reaches_the_optimum(case, form):
    fit = fitted_crf(case, form)
    assert_optimal(fit, fit.model.marginals(in_pairs(form(CASES[case][0]))).values, chain_optimum(case))


@pytest.mark.parametrize("case", CASES)
def test_a_tagger_reaches_the_optimum(case):
    fit, tokens = fitted_tagger(case), sentences(as_dicts(CASES[case][0]))
    assert_optimal(fit, fit.model.marginals(tokens).values, chain_optimum(case, ends=False))
    assert fit.model.evaluate(tokens, sentences(CASES[case][1].astype(str).tolist())).accuracy > 0.8


@pytest.mark.parametrize("case", CASES)
def test_fit_gradient_reaches_the_optimum_from_a_model_with_no_origin(case):
    (x, y), zeros = CASES[case], np.zeros((2, 2))
    fit = jpgm.fit_gradient(MaxEnt(zeros, zeros[0]), x, y)
    assert_optimal(fit, fit.model.marginals(x), newton.maxent(x, y, 0))
    start = CRF(state=zeros, transition=zeros, start=zeros[0], stop=zeros[0])
    fit = jpgm.fit_gradient(start, in_pairs(x), in_pairs(y))
    assert_optimal(fit, fit.model.marginals(in_pairs(x)).values, chain_optimum(case, 0))


@pytest.mark.parametrize(("l1", "l2"), [(1, 0), (30, 1), (1e4, 1)])
@pytest.mark.parametrize("case", CASES)
def test_l1_reaches_the_optimum(case, l1, l2):
    x, y = CASES[case]
    fit = MaxEnt.fit(x, y, l1=l1, l2=l2)
    assert_optimal(fit, fit.model.marginals(x), newton.lasso(x, y, l1, l2))


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
@pytest.mark.parametrize("case", CASES)
def test_weighted_rows_reach_the_optimum(case, scale):
    (x, y), weight = CASES[case], np.arange(ROWS) % 3
    fit = MaxEnt.fit(x, y, sample_weight=scale * weight, l2=scale)
    probabilities, loss = newton.maxent(x, y, 1, weight=weight)
    assert_optimal(fit, fit.model.marginals(x), (probabilities, scale * loss))


@pytest.mark.parametrize("case", CASES)
def test_held_out_scores_are_those_of_the_model(case):
    x, y = CASES[case]
    fit = MaxEnt.fit(x, y, held_out=(scipy.sparse.csr_array(x), y))
    assert_allclose(fit.held_out.max(), fit.model.log_prob(x, y).sum(), rtol=1e-5)
    assert_allclose(fit.model.marginals(x), newton.maxent(x, y, 1)[0], atol=0.02)


@pytest.mark.parametrize(
    "stop_short",
    [
        lambda: MaxEnt.fit(*CASES["six orders"], max_iterations=12),
        lambda: MaxEnt.fit(X, Y, optimizer=optax.sgd(1.0), max_iterations=200),
        lambda: jpgm.fit_iis(MaxEnt(np.zeros((2, 2)), np.zeros(2)), X, Y, max_iterations=200),
    ],
)
def test_a_fit_that_stops_short_has_not_converged(stop_short):
    assert not stop_short().converged


def test_a_fit_goes_on_from_where_it_was():
    again = jpgm.fit_gradient(fitted("collinear").model, X, Y, l2=1)
    assert again.converged
    assert_allclose(again.history[0], fitted("collinear").history[-1], rtol=1e-7)
    table = MaxEnt.fit(X, Y, l2=0).model.expectations(X, Y)
    assert_allclose(table["model"], table["empirical"], rtol=1e-6)


@pytest.mark.parametrize("case", CASES)
def test_saving_and_rebuilding_keep_every_digit(case, tmp_path):
    x, model, path = CASES[case][0], fitted(case).model, tmp_path / "model.safetensors"
    jpgm.save(model, path)
    loaded = jpgm.load(path)
    assert_array_equal(loaded.marginals(x), model.marginals(x))
    for own in (model, loaded):
        assert_allclose(MaxEnt(own.weights, own.bias).marginals(x), model.marginals(x), atol=1e-5)
    tagger, tokens = fitted_tagger(case).model, sentences(as_dicts(x))
    jpgm.save(tagger, path)
    assert_array_equal(jpgm.load(path).marginals(tokens).values, tagger.marginals(tokens).values)


@pytest.mark.parametrize("form", [np.asarray, as_dicts])
@pytest.mark.parametrize("case", ["timestamp", "collinear"])
def test_encoded_rows_pass_through_jit(case, form):
    model, x = fitted(case, form).model, form(CASES[case][0][:20])
    expected, query = model.marginals(x), jax.jit(MaxEnt.marginals)
    assert_allclose(query(model, model.encode(x)), expected, atol=1e-5)
    assert_allclose(model.marginals(model.encode(x)), expected, atol=1e-6)
    if form is np.asarray:
        assert_allclose(jax.vmap(query, (None, 0))(model, model.encode(x)), expected, atol=1e-5)
        assert_allclose(model.marginals(model.encode(x[3])), expected[3], atol=1e-6)
        rebuilt = MaxEnt(model.weights, model.bias)
        assert_allclose(query(rebuilt, rebuilt.encode(x)), expected, atol=1e-5)
        with pytest.raises(jpgm.JpgmError, match="another origin"):
            query(rebuilt, model.encode(x))


@pytest.mark.parametrize("case", ["timestamp", pytest.param("collinear", marks=pytest.mark.slow)])
def test_encoded_sequences_pass_through_jit(case):
    crf, tagger, x = fitted_crf(case).model, fitted_tagger(case).model, CASES[case][0][:6]
    query, tokens = jax.jit(CRF.marginals), [as_dicts(x)]
    assert_allclose(query(crf, crf.encode(x)), crf.marginals(x), atol=1e-5)
    found = query(tagger.crf, tagger.encode(tokens))
    assert_allclose(found.values, tagger.marginals(tokens).values, atol=1e-5)


@pytest.mark.slow
def test_an_encoded_padded_batch_gives_the_scores_and_gradients_of_float64():
    crf, x, y, lengths = fitted_crf("collinear").model, X[:6].reshape(2, 3, 2), Y[:6].reshape(2, 3), [3, 2]
    x = np.where(np.arange(6).reshape(2, 3, 1) == 5, np.nan, x)

    def scores(crf, x):
        return crf.log_prob(x, y, lengths=lengths).sum() + 2 * crf.log_partition(x, lengths=lengths).sum()

    value, gradient = jax.jit(jax.value_and_grad(scores))(crf, crf.encode(x, lengths=lengths))
    with jax.enable_x64():
        expected, gradients = jax.jit(jax.value_and_grad(scores))(
            CRF(**crf._exact_tables), x - [[crf.origin]]
        )
    assert_allclose(value, expected, rtol=1e-5)
    assert_allclose(gradient.state, gradients.state, rtol=1e-4)
    assert_allclose(gradient.transition, gradients.transition, atol=1e-5)


@pytest.mark.slow
def test_collinear_edge_features_fit_like_their_difference():
    fits = [
        (CRF.fit(x := Features(in_pairs(NOISE[:, None]), in_pairs(edge)), in_pairs(Y), l2=0), x)
        for edge in (X, np.c_[(START - START.mean()) / 1e7, DURATION / 10])
    ]
    (raw, x), (plain, same) = fits
    assert raw.converged
    found = jax.jit(CRF.marginals)(raw.model, raw.model.encode(x))
    assert_allclose(found.values, plain.model.marginals(same).values, atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("absent", [0, 0.5])
def test_collinear_features_among_many_indicators(absent):
    words = np.eye(140)[np.arange(ROWS) % 140]
    x = np.c_[X * (np.arange(ROWS) >= absent * ROWS)[:, None], words]
    fit = MaxEnt.fit(scipy.sparse.csr_array(x), Y)
    assert_optimal(fit, fit.model.marginals(x), newton.maxent(x, Y, 1))


@pytest.mark.slow
def test_labels_that_part_at_very_different_sizes():
    y = sum((SIZE / edge - 1) * 5 + LUCK > 0 for edge in (10, 1e3, 1e5))
    fit = MaxEnt.fit(SIZE[:, None], y)
    assert_optimal(fit, fit.model.marginals(SIZE[:, None]), newton.maxent(SIZE[:, None], y, 1))


@pytest.mark.parametrize("large", [1e4, 1e9])
def test_small_values_count_among_mostly_large_ones(large):
    feature = np.where(np.arange(ROWS) % 6, large * (HOUR - 1.7e9) / 3600, NOISE)
    x, y = np.c_[feature, DURATION], (2 * feature + LUCK > 0).astype(int)
    fit = MaxEnt.fit(x, y)
    assert_optimal(fit, fit.model.marginals(x), newton.maxent(x, y, 1))


def test_values_that_fade_to_nothing_do_not_hold_back_convergence():
    x = np.exp(-20 * (NOISE[:, None] - [[-1, 1]]) ** 2)
    y = (x @ [2, -2] + LUCK > 0).astype(int)
    fit = MaxEnt.fit(x, y, l2=0)
    assert_optimal(fit, fit.model.marginals(x), newton.maxent(x, y, 0))


@pytest.mark.slow
def test_more_collinear_weights_than_can_be_measured():
    rng = np.random.default_rng(1)
    plain = rng.normal(size=(ROWS, 60))
    y = (plain[:, :20] + rng.gumbel(size=(ROWS, 20))).argmax(axis=1)
    # Without a penalty, mixing the columns changes no probability.
    x = plain + 1e5 * plain.sum(axis=1, keepdims=True)
    fit, best = MaxEnt.fit(x, y, l2=0), MaxEnt.fit(plain, y, l2=0)
    assert_optimal(fit, fit.model.marginals(x), (best.model.marginals(plain), -best.history[-1]))


def test_raw_measurements_of_tumours():
    x, y = load_breast_cancer(return_X_y=True)
    fit = MaxEnt.fit(x, y)
    assert_optimal(fit, fit.model.marginals(x), newton.maxent(x, y, 1))


def test_a_centred_feature_that_a_row_lacks_or_repeats_is_its_sum():
    model, t = fitted("timestamp").model, HOUR[0]
    rows = Sparse([[1], [0, 1, 0], []], [[2], [t - 5, 1, 5], []])
    assert_allclose(
        model.log_prob(rows, [1, 1, 1]), model.log_prob([[0, 2], [t, 1], [0, 0]], [1, 1, 1]), 1e-5
    )


def test_ordinary_features_stay_in_float32():
    for l2 in (0, 1):
        model = MaxEnt.fit(np.c_[DURATION, NOISE], Y, l2=l2).model
        assert model.remainders is None
        assert model.weights.dtype == np.float32
