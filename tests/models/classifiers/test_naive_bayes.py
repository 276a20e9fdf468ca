import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn import naive_bayes as peer
from sklearn.datasets import load_digits

import jpgm
from jpgm import NaiveBayes
from tests.builders import blobs, with_gaps
from tests.datasets import sms_texts

COUNTS = np.array([[2, 1, 0, 0], [1, 1, 0, 0], [0, 1, 1, 1], [0, 0, 2, 1], [0, 0, 1, 0]])
LABELS = ["spam", "spam", "ham", "ham", "ham"]
PEOPLE = pd.DataFrame(
    {
        "height": [1.8, 1.9, np.nan, 1.7, 1.6, 1.5, 1.65],
        "eyes": ["blue", "blue", "brown", None, "brown", "green", "brown"],
        "smokes": [True, False, True, False, False, None, False],
        "visits": [3, 5, 4, 0, 1, 2, 1],
    }
)
GROUPS = list("aaabbbb")


def spam_filter(**options):
    return NaiveBayes.estimate(COUNTS, LABELS, emission=jpgm.Multinomial, **options)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array, sparse.coo_matrix])
def test_the_worked_example(form):
    model = NaiveBayes.estimate(form(COUNTS), LABELS, emission=jpgm.Multinomial)
    x = form([[1, 1, 1, 0], [0, 0, 0, 0], [5000, 0, 5000, 0]])
    assert_allclose(model.marginals(x)[:2, 1], [0.593600, 0.4], atol=1e-6)
    assert_allclose(model.log_marginals(x)[2, 0], -890.5837, rtol=1e-6)
    assert list(model.mode(x)) == ["spam", "ham", "spam"]
    expected = np.log(0.4) + stats.multinomial.logpmf([2, 1, 0, 0], 3, np.array([4, 3, 1, 1]) / 9)
    assert_allclose(model.log_prob(form(COUNTS), LABELS)[0], expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("family", "theirs", "form"),
    [
        (jpgm.Multinomial, peer.MultinomialNB(alpha=0.5), np.array),
        (jpgm.Multinomial, peer.MultinomialNB(alpha=0.5), sparse.csr_array),
        (jpgm.Bernoulli, peer.BernoulliNB(alpha=0.5), np.array),
        (jpgm.Bernoulli, peer.BernoulliNB(alpha=0.5), sparse.csr_array),
        (jpgm.Categorical, peer.CategoricalNB(alpha=0.5), np.array),
        (jpgm.Gaussian, peer.GaussianNB(var_smoothing=0), np.array),
    ],
)
def test_weighted_rows_give_what_scikit_learn_gives(family, theirs, form):
    rng = np.random.default_rng(0)
    labels, weights = rng.integers(4, size=70_000), rng.random(70_000)
    x = form(rng.binomial(3, rng.uniform(0.15, 0.6, (4, 20))[labels]))
    model = NaiveBayes.estimate(x, labels, emission=family, smoothing=0.5, sample_weight=weights)
    assert_allclose(model.marginals(x), theirs.fit(x, labels, weights).predict_proba(x), atol=1e-4)


@pytest.mark.slow
def test_a_word_listed_twice_in_a_sparse_row_counts_once_as_present_and_twice_as_a_count():
    twice, dense = jpgm.Sparse([[0, 0, 1]], width=4), np.array([[2, 1, 0, 0]])
    for family in (jpgm.Bernoulli, jpgm.Multinomial):
        model = NaiveBayes.estimate(COUNTS, LABELS, emission=family)
        assert_allclose(model.log_prob(twice), model.log_prob(dense), rtol=1e-5)
        assert_allclose(model.marginals(twice), model.marginals(dense), atol=1e-6)


def test_sms_figures(data_folder, tmp_path):
    texts, labels = sms_texts(data_folder)

    def score(**options):
        jpgm.save(NaiveBayes.estimate(texts[:4000], labels[:4000], **options), tmp_path / "m.safetensors")
        model = jpgm.load(tmp_path / "m.safetensors")
        logs = np.asarray(model.log_marginals(texts[4000:]))[np.arange(1574), 1 * (labels[4000:] == "spam")]
        return np.sum(model.mode(texts[4000:]) == labels[4000:]), -logs.mean(), len(model.features)

    ascii_words = jpgm.Tokeniser("[a-z0-9]+")
    assert_allclose(score(tokeniser=ascii_words), (1550, 0.076107, 7363), atol=1e-6)
    assert score(tokeniser=ascii_words, emission=jpgm.Bernoulli)[0] == 1538
    assert score()[0] >= 1550


@pytest.mark.slow
def test_digits_with_constant_pixels():
    x, labels = load_digits(return_X_y=True)
    model = NaiveBayes.estimate(x[:1200], labels[:1200])
    assert np.sum(model.mode(x[1200:]) == labels[1200:]) >= 488


def test_a_column_constant_in_one_class_gets_the_spread_of_one_more_row():
    x, labels = np.array([[0, 0, 0, 1, 3, 8.0]]).T, [0, 0, 0, 1, 1, 1]
    model = NaiveBayes.estimate(x, labels)
    for learnt in (model, NaiveBayes.fit(x, labels).model, model.em_step(x, labels)):
        assert_allclose(learnt.emission.covariance[:, 0], [x.var() / 4, x[3:].var()], rtol=1e-5)


@pytest.mark.parametrize("kind", ["diagonal", "full", "tied"])
@pytest.mark.optimised
def test_a_constant_column_does_not_drown_the_others(kind):
    x, labels = blobs(0, 200, apart=1)
    plain, padded = (NaiveBayes.estimate(own, labels, kind=kind) for own in (x, np.insert(x, 1, 0.1, axis=1)))
    assert_allclose(padded.marginals(np.insert(x, 1, 5, axis=1)), plain.marginals(x), atol=1e-5)


@pytest.mark.parametrize("smoothing", [0, 1])
def test_what_training_never_saw_rules_out_no_class(smoothing):
    texts = NaiveBayes.estimate(["cheap pills", "lunch, cheap"], ["spam", "ham"], smoothing=smoothing)
    assert_allclose(texts.marginals("cheap zebra"), [0.5, 0.5])
    for family in (jpgm.Multinomial, jpgm.Bernoulli):
        model = NaiveBayes.estimate([[1, 0], [1, 0], [1, 0]], [0, 1, 1], emission=family, smoothing=smoothing)
        assert (model.marginals([1, 3]) > 0.1).all()
    table = NaiveBayes.estimate(PEOPLE[["eyes"]], GROUPS, smoothing=smoothing)
    assert_allclose(table.marginals({"eyes": "grey"}), [3 / 7, 4 / 7], rtol=1e-6)


@pytest.mark.slow
def test_each_column_has_its_own_family_and_skips_its_blanks(key, tmp_path):
    jpgm.save(
        NaiveBayes.estimate(PEOPLE, GROUPS, emission={"visits": jpgm.Poisson}), tmp_path / "m.safetensors"
    )
    model = jpgm.load(tmp_path / "m.safetensors")
    heights = [[1.8, 1.9], [1.7, 1.6, 1.5, 1.65]]
    density = [stats.norm(np.mean(own), np.std(own)).pdf(1.75) for own in heights]
    joint = np.array([3 / 7 * 3 / 6 * 3 / 5, 4 / 7 * 1 / 6 * 1 / 5]) * density * stats.poisson([4, 1]).pmf(2)
    row = {"visits": 2, "eyes": "blue", "height": 1.75, "smokes": True}
    assert_allclose(model.log_prob(row), np.log(joint.sum()), rtol=1e-5)
    frame = pd.DataFrame([row]).assign(name="x")
    for x in (frame, [row], frame.iloc[0], model.encode(frame)):
        assert_allclose(np.ravel(model.marginals(x)), joint / joint.sum(), rtol=1e-5)
    assert_allclose(
        jax.jit(NaiveBayes.marginals)(model, model.encode(frame))[0], joint / joint.sum(), rtol=1e-5
    )
    assert_allclose(model.marginals({}), model.class_prior, rtol=1e-6)
    assert_allclose(model.emission["eyes"].probs, np.array([[3, 2, 1], [1, 3, 2]]) / 6, rtol=1e-6)
    assert_allclose(model.emission["height"].mean, [1.85, 1.6125], rtol=1e-6)
    labels, drawn = model.sample(key, 20_000)
    assert_allclose(np.mean(drawn.eyes[np.asarray(labels) == 0] == "blue"), 0.5, atol=0.02)
    filled = model.impute(PEOPLE)
    assert (filled.eyes[3], filled.smokes[5]) == ("brown", False)
    assert 1.8 < filled.height[2] < 1.85
    assert (
        filled.where(PEOPLE.notna())
        .astype(str)
        .where(PEOPLE.notna())
        .equals(PEOPLE.astype(str).where(PEOPLE.notna()))
    )


def test_a_model_of_columns_can_be_written_down():
    eyes = jpgm.Categorical([[0.9, 0.1], [0.2, 0.8]], ["blue", "brown"])
    model = NaiveBayes(
        [0.5, 0.5], jpgm.Columns({"eyes": eyes, "height": jpgm.Gaussian([0, 0], [1, 4])}), ["a", "b"]
    )
    assert_allclose(model.marginals({"eyes": "blue", "height": 0})[0], 0.9, rtol=1e-6)
    assert_allclose(model.marginals({"height": 0})[0], 2 / 3, rtol=1e-6)


def test_numbered_categories_are_looked_up_under_jit():
    x = np.array([[10, 1], [30, 1], [30, 2], [20, 2]])
    model = NaiveBayes.estimate(x, [0, 0, 1, 1], emission=jpgm.Categorical)
    asked = np.array([[10, -1], [25, 2], [99, 0]])
    assert_allclose(jax.jit(NaiveBayes.marginals)(model, asked)[:, 0], [2 / 3, 1 / 4, 1 / 2], rtol=1e-6)


def test_missing_counts_leave_the_ratios_of_the_others():
    x = np.array([[6, 2, np.nan], [np.nan, 1, 2]])
    model = NaiveBayes.estimate(x, [0, 0], emission=jpgm.Multinomial, smoothing=0)
    assert_allclose(model.emission.probs[0], [3 / 6, 1 / 6, 2 / 6], atol=1e-3)
    assert_allclose(model.log_prob(x[0]), stats.binom(8, 0.75).logpmf(6), atol=1e-4)


@pytest.mark.parametrize(
    ("given", "spam"),
    [
        ("uniform", 0.5),
        ([0.9, 0.1], 0.1),
        ({"spam": 0.3, "ham": 0.7}, 0.3),
        (pd.Series({"spam": 0.3, "ham": 0.7}), 0.3),
    ],
)
def test_class_priors(given, spam):
    assert_allclose(spam_filter(class_prior=given).marginals([0, 0, 0, 0])[1], spam, rtol=1e-6)


def test_a_costly_false_alarm_moves_the_decision():
    # P(spam) is 0.5936, so the odds are 1.46.
    model, x = spam_filter(), [1, 1, 1, 0]
    assert [model.decide(x, {("ham", "spam"): cost}) for cost in (1.4, 1.5)] == ["spam", "ham"]
    table = pd.DataFrame([[0, 1], [1.5, 0]], ["spam", "ham"], ["spam", "ham"])
    assert model.decide(x, table) == model.decide(x, [[0, 1.5], [1, 0]]) == "ham"
    assert jax.jit(model.decide)(np.array(x), np.array([[0, 1.4], [1, 0]])) == 1


def test_unlabelled_rows_improve_on_a_few_labels():
    rng = np.random.default_rng(0)
    truth = np.arange(1000) % 2
    x = sparse.csr_array(rng.multinomial(20, rng.dirichlet(np.full(200, 2), 2)[truth]))
    few = NaiveBayes.estimate(x[:10], truth[:10])
    fit = NaiveBayes.fit(x, np.where(np.arange(1000) < 10, truth, np.nan))
    assert fit.converged
    assert np.mean(fit.model.mode(x) == truth) > 0.95 > 0.85 > np.mean(few.mode(x) == truth)


def test_a_bootstrap_runs_under_vmap():
    x, labels = blobs(0, 100)
    x, weights = with_gaps(x), np.random.default_rng(0).poisson(size=(3, 100))
    model = NaiveBayes.estimate(x, labels)
    models = jax.jit(jax.vmap(lambda own: model.em_step(x, labels, sample_weight=own)))(weights)
    last = NaiveBayes.estimate(x, labels, sample_weight=weights[-1])
    assert_allclose(jax.tree.map(lambda leaf: leaf[-1], models).marginals(x), last.marginals(x), atol=1e-4)


def test_it_is_a_network_too(key):
    net = jpgm.to_network(spam_filter(), [1, 1, 1, 0])
    assert_allclose(net.marginals()["label"], [0.4064, 0.5936], atol=1e-5)
    assert_allclose(net.log_partition(), spam_filter().log_prob([1, 1, 1, 0]), rtol=1e-5)
    assert jpgm.compare(spam_filter(), [1, 1, 1, 0], key=key).scores[-1].max_error < 1e-5


def test_an_impossible_row_costs_only_itself():
    model = spam_filter(smoothing=0)
    with pytest.warns(jpgm.JpgmWarning, match="row 1"):
        assert_array_equal(model.mode([[1, 0, 0, 0], [1, 0, 0, 1]]), ["spam", None])
    with pytest.raises(jpgm.ImpossibleEvidenceError):
        model.marginals([1, 0, 0, 1])
    assert model.log_prob([1, 0, 0, 1]) == -np.inf
    assert np.isnan(jax.jit(model.marginals)(np.array([1, 0, 0, 1]))).all()


def test_words_keep_their_marks_in_any_script():
    assert jpgm.Tokeniser(stop_words=["The"])("The Cafe\u0301_2, हिन्दी!") == ["café", "2", "हिन्दी"]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: NaiveBayes.estimate(COUNTS, LABELS), "could be counts, categories or measurements"),
        (lambda: NaiveBayes.estimate(1.0 * COUNTS, [0, 0, -1, -1, -1]), "row 2 has none"),
        (lambda: NaiveBayes.fit(1.0 * COUNTS, [0, 0, -1, -1, -1]), "at least two labels"),
        (lambda: NaiveBayes.estimate(1.0 * COUNTS, LABELS[1:]), "one for each of 5 rows"),
        (lambda: NaiveBayes.estimate(sparse.csr_array(-COUNTS), LABELS), "row 0 holds -2"),
        (lambda: NaiveBayes.estimate(sparse.csr_array(COUNTS), LABELS, emission=jpgm.Gaussian), "toarray"),
        (lambda: NaiveBayes.estimate([], []), "no rows"),
        (lambda: NaiveBayes.estimate(PEOPLE, GROUPS, emission={"vists": jpgm.Poisson}), "mean 'visits'"),
        (lambda: NaiveBayes.estimate(PEOPLE, GROUPS).mode(PEOPLE.drop(columns="eyes")), "no column 'eyes'"),
        (lambda: NaiveBayes.estimate(PEOPLE, GROUPS).mode({"eye": "blue"}), "mean 'eyes'"),
        (lambda: NaiveBayes.estimate(PEOPLE, GROUPS).mode({"eyes": 1}), "It knows blue, brown"),
        (lambda: spam_filter(class_prior={"spam": 1}), "none for ham"),
        (lambda: spam_filter().decide(COUNTS, {("ham", "spma"): 2}), "mean 'spam'"),
        (lambda: spam_filter(sample_weight=[1, 1, 1, 1, -1]), "none of them negative"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(jpgm.JpgmError, match=message):
        mistake()


@pytest.mark.optimised(only=True)
def test_full_covariances_on_two_cores_do_not_hang():
    script = (
        "import jpgm; from sklearn.datasets import load_digits; x, y = load_digits(return_X_y=True);"
        "print((jpgm.NaiveBayes.estimate(x[:900], y[:900], kind='full').mode(x[:900]) == y[:900]).mean())"
    )
    assert float(subprocess.check_output([sys.executable, "-c", script], timeout=200)) > 0.99


@pytest.mark.parametrize("labels", [[3, 1, 2], [0, 1, 2], ["a", 0, "b"]])
def test_columns_go_by_their_labels_of_any_type(labels):
    x, classes = blobs(0, 50)
    frame = pd.DataFrame(x, columns=labels)
    model = NaiveBayes.estimate(frame, classes)
    assert_array_equal(model.marginals(frame[labels[::-1]]), model.marginals(x))
    assert_array_equal(model.marginals({labels[1]: 2}), model.marginals([np.nan, 2, np.nan]))
    with pytest.raises(jpgm.JpgmError, match="no column"):
        model.mode(frame.iloc[0].rename({labels[0]: "id"}))


def test_a_table_of_costs_goes_by_its_labels():
    model = NaiveBayes.estimate(COUNTS, [1, 1, 0, 0, 0], emission=jpgm.Multinomial)
    assert model.decide([1, 1, 1, 0], pd.DataFrame([[0, 1], [1.5, 0]], [1, 0], [1, 0])) == 0


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_large_counts_keep_their_accuracy(form):
    probs = np.array([0.2, 0.3, 0.5 - 1e-7, 1e-7])
    x = np.array([[2_001_000, 2_999_500, 4_999_500, 0], [20_100, 29_900, 50_000, 1], [0, 0, 0, 0]])
    model = NaiveBayes([1], jpgm.Multinomial([probs]))
    assert_allclose(model.log_prob(form(x)), stats.multinomial.logpmf(x, x.sum(axis=1), probs), 1e-5, 1e-4)


def test_a_text_taken_for_a_category_is_queried():
    with pytest.warns(jpgm.JpgmWarning, match="most values of column 'text' differ"):
        NaiveBayes.estimate(pd.DataFrame({"text": [f"call {n}" for n in range(60)]}), np.arange(60) % 2)
