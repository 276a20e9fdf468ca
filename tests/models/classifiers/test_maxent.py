import jax
import numpy as np
import optax
import pandas as pd
import pytest
import scipy.optimize
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits

import jpgm
from jpgm import MaxEnt
from tests import datasets

RNG = np.random.default_rng(0)
X = RNG.random((300, 4)) * (RNG.random((300, 4)) < 0.7)
Y = (X @ RNG.normal(size=(4, 3)) * 2 + RNG.gumbel(size=(300, 3))).argmax(axis=1)


@pytest.mark.parametrize("method", [jpgm.fit_gradient, jpgm.fit_iis])
def test_the_die_with_mean_four_and_a_half(method):
    fit = method(MaxEnt.from_functions(range(1, 7), [lambda x, face: face]), [None, None], [4, 5])
    assert fit.converged
    expected = [0.054353, 0.078772, 0.114160, 0.165447, 0.239774, 0.347494]
    assert_allclose(fit.model.marginals([None]), [expected], atol=1e-5)
    assert list(fit.model.mode([None])) == [6]


def test_one_scaling_step_solves_the_textbook_equation():
    faces = np.arange(1, 7)
    step = scipy.optimize.brentq(lambda d: (faces * np.exp(d * faces)).mean() - 4.5, 0, 1)
    die = MaxEnt.from_functions(faces, [lambda x, face: face])
    assert_allclose(jpgm.fit_iis(die, [0, 0], [4, 5], max_iterations=1).model.weights, [step], rtol=1e-5)


def test_expectations_match_at_the_optimum_where_entropy_is_the_loss():
    weight = RNG.random(len(X))
    fit = MaxEnt.fit(X, Y, l2=0, sample_weight=weight)
    table = fit.model.expectations(X, Y, sample_weight=weight)
    assert_allclose(table.loc[(2, 1), "empirical"], np.average(X[:, 2] * (Y == 1), weights=weight), rtol=1e-5)
    assert_allclose(table["model"], table["empirical"], atol=1e-5)
    assert_allclose(fit.model.entropy(X, sample_weight=weight), -fit.history[-1] / weight.sum(), rtol=1e-4)
    penalised = MaxEnt.fit(X, Y, l2=5).model.expectations(X, Y)
    assert np.abs(penalised["model"] - penalised["empirical"]).max() > 1e-2


def test_scaling_on_real_features_rises_to_the_same_optimum():
    best = MaxEnt.fit(X, Y, l2=0)
    fit = jpgm.fit_iis(MaxEnt(np.zeros((4, 3)), np.zeros(3)), X, Y)
    assert (np.diff(fit.history[:20]) > 0).all()
    assert_allclose(fit.history[-1], best.history[-1], rtol=1e-5)


def test_every_form_of_the_same_data_gives_one_model():
    repeats = RNG.integers(0, 3, len(X))
    expected = MaxEnt.fit(X.repeat(repeats, axis=0), Y.repeat(repeats)).model.marginals(X)
    named = [{f"f{k}": value for k, value in enumerate(row) if value} for row in X]
    for x, labels in ((X, Y), (scipy.sparse.coo_matrix(X), Y), (named, np.array(list("abc"))[Y])):
        model = MaxEnt.fit(x, labels, sample_weight=repeats).model
        assert_allclose(model.marginals(x), expected, atol=2e-4)
    assert_array_equal(model.mode(named), np.array(list("abc"))[expected.argmax(axis=1)])


def test_units_and_origin_do_not_matter_without_a_penalty():
    moved = X * [1e6, 1e-6, 1, 1] + [0, 0, 1e9, 2000]
    fit = MaxEnt.fit(moved, Y, l2=0)
    assert fit.converged
    assert_allclose(fit.model.marginals(moved), MaxEnt.fit(X, Y, l2=0).model.marginals(X), atol=2e-4)
    scores = moved @ np.asarray(fit.model.weights, float) + fit.model.bias
    assert_allclose(scipy.special.softmax(scores, axis=1), fit.model.marginals(moved), atol=1e-5)
    table = fit.model.expectations(moved, Y)
    assert_allclose(table.loc[(2, 1), "empirical"], np.mean(moved[:, 2] * (Y == 1)), rtol=1e-6)
    assert_allclose(table["model"], table["empirical"], rtol=1e-3)


@pytest.mark.parametrize("optimizer", [None, optax.sgd(1.0)])
def test_l1_gives_exact_zeros_that_meet_the_optimality_conditions(optimizer):
    model = MaxEnt.fit(X, Y, l1=4, l2=0.1, optimizer=optimizer).model
    w = np.asarray(model.weights)
    gradient = X.T @ (np.asarray(model.marginals(X)) - np.eye(3)[Y]) + 0.2 * w
    assert 0 < np.count_nonzero(w) < w.size
    assert (np.abs(gradient[w == 0]) <= 4).all()
    assert_allclose(gradient[w != 0], -4 * np.sign(w[w != 0]), atol=0.05)


def test_l1_keeps_its_zeros_under_minibatches(key):
    x = np.column_stack([X, np.random.default_rng(1).random((len(X), 40))])
    best = np.asarray(MaxEnt.fit(x, Y, l1=5).model.weights)
    optimizer = optax.adam(optax.cosine_decay_schedule(0.05, 600))
    fit = MaxEnt.fit(x, Y, l1=5, optimizer=optimizer, batch_size=30, key=key, max_iterations=60)
    assert np.mean(best == 0) > 0.8
    assert np.mean((np.asarray(fit.model.weights) == 0) == (best == 0)) > 0.95


def test_the_columns_of_a_frame_are_found_by_name():
    frame = pd.DataFrame(X, columns=list("abcd")).assign(d=X[:, 3] > 0.5, constant=1)
    for training in (frame, frame.to_dict("records")):
        model = MaxEnt.fit(training, Y).model
        expected, shuffled = model.marginals(frame.to_numpy(float)), frame.iloc[:, ::-1].assign(note="text")
        assert_allclose(model.marginals(shuffled), expected, atol=1e-6)
        assert_allclose(model.marginals(shuffled.to_dict("records")), expected, atol=1e-6)
        assert_allclose(model.marginals(frame.iloc[7, ::-1]), expected[7], atol=1e-6)
        with pytest.raises(jpgm.JpgmError, match="no column 'b'"):
            model.mode(frame.rename(columns={"b": "B"}))


def test_feature_functions_see_a_frames_rows_and_keep_numbered_labels():
    model = MaxEnt.from_functions([-1, 1], [(lambda row, label: row["x"] * label, 1)])
    frame = pd.DataFrame({"x": [2, -3, 1]})
    assert list(model.mode(frame)) == jax.jit(lambda: model.mode(frame))().tolist() == [1, -1, 1]


def test_a_series_of_word_lists_is_rows_of_named_features():
    words = pd.Series([["a"], ["b"]], index=[5, 3])
    assert list(MaxEnt.fit(words, ["x", "y"]).model.mode(words)) == ["x", "y"]


def test_digits():
    x, y = load_digits(return_X_y=True)
    fit = MaxEnt.fit(x[:1200] / 16, y[:1200], l2=0.5)
    assert_allclose(-fit.history[-1], 251.974, atol=1e-3)
    assert np.sum(fit.model.mode(x[1200:] / 16) == y[1200:]) == 550
    assert_allclose(-fit.model.log_prob(x[1200:] / 16, y[1200:]).mean(), 0.30923, atol=1e-4)


def test_spam(data_folder):
    words, labels = datasets.sms(data_folder)
    model = MaxEnt.fit(words[:4000], labels[:4000]).model
    assert len(model.attributes) == 7363
    assert np.sum(model.mode(words[4000:]) == labels[4000:]) == 1547
    assert_allclose(-model.log_prob(words[4000:], labels[4000:]).mean(), 0.05636, atol=5e-5)
    assert "txt" in dict(model.top_features()["spam"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MaxEnt.fit(X, Y[1:]), r"each of 300 rows, got the shape \[299\]"),
        (lambda: MaxEnt.fit(X, Y - 1), "has none"),
        (lambda: MaxEnt.fit(np.where(X > 0, X, np.nan), Y), "holds nan"),
        (lambda: MaxEnt.fit(X, Y, sample_weight=-X[:, 0]), "sample_weight"),
        (lambda: MaxEnt.fit(["free entry", "hello"], ["spam", "ham"]), "in place of a list"),
        (lambda: MaxEnt(np.eye(2)).mode({"a": 1}), "takes an array, not dicts"),
        (lambda: jpgm.fit_iis(MaxEnt(np.zeros((4, 3))), X - 1, Y), "not negative"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(jpgm.JpgmError, match=message):
        call()


def test_centring_reaches_the_sparse_fit_sooner_and_leaves_no_origin():
    dense, sparse = (MaxEnt.fit(x, Y) for x in (X + 1.5, scipy.sparse.csr_matrix(X + 1.5)))
    assert_allclose(dense.model.marginals(X + 1.5), sparse.model.marginals(X + 1.5), atol=1e-3)
    assert len(dense.history) < len(sparse.history)
    assert not dense.model.origin


def test_a_constant_column_changes_nothing():
    expected, wider = MaxEnt.fit(X, Y, l2=0).model.marginals(X), np.c_[X, np.full(len(X), 0.1)]
    assert_allclose(MaxEnt.fit(wider, Y, l2=0).model.marginals(wider + 1e-6), expected, atol=1e-3)


def test_the_objective_is_that_of_the_model_returned():
    fit = jpgm.fit_gradient(MaxEnt(np.zeros((4, 3)), np.zeros(3)), X + 1e6, Y, max_iterations=50)
    assert_allclose(fit.history[-1], fit.model.log_prob(X + 1e6, Y).sum(), rtol=1e-4)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix])
def test_a_wild_row_of_weight_zero_changes_nothing(form):
    wild, weight = np.vstack([np.full(4, 1e9), X[1:]]), np.arange(len(X)) > 0
    fit = MaxEnt.fit(form(wild), Y, sample_weight=weight)
    assert_allclose(fit.history[-1], MaxEnt.fit(X[1:], Y[1:]).history[-1], rtol=1e-5)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix])
@pytest.mark.parametrize("rows_with_feature", [300, 20])
@pytest.mark.parametrize("wild", [1e7, 1e9, 1e12])
def test_an_outlier_on_the_right_side_changes_nothing(wild, rows_with_feature, form):
    x = X.copy()
    x[rows_with_feature:, 0] = 0
    expected = MaxEnt.fit(x, Y)
    label = np.argmax(expected.model.weights[0])
    fit = MaxEnt.fit(form(np.vstack([[wild, 0, 0, 0], x])), np.append(label, Y))
    assert_allclose(fit.model.marginals(x), expected.model.marginals(x), atol=1e-3)


def test_features_that_are_usually_tiny_fit_like_zeros():
    indicators = np.eye(20)[np.arange(len(Y)) % 20]
    exact, noisy = (MaxEnt.fit(x, Y, l2=0).history[-1] for x in (indicators, indicators + 1e-17))
    assert_allclose(noisy, exact, rtol=1e-5)
