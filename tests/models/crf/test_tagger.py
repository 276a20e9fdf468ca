import numpy as np
import pycrfsuite
import pytest
from numpy.testing import assert_allclose

import jpgm
from jpgm import Tagger
from jpgm.models.crf.evaluation import evaluate
from tests import datasets

RNG = np.random.default_rng(0)
WORDS = [
    [str(RNG.choice(["a:b", "c d", "#", "词", "e", ""])) for _ in range(RNG.integers(1, 7))]
    for _ in range(60)
]
LABELS = [[["B-x y", "I-x y", "O"][(len(w) + (RNG.random() < 0.2)) % 3] for w in own] for own in WORDS]
FEATURES = [
    [
        {"w": w, "long": len(w) > 1 or 0.5, "at": i / 4 + 1, "near": {"w": own[i - 1], "all": [w[:1]]}}
        for i, w in enumerate(own)
    ]
    for own in WORDS
]


@pytest.fixture(scope="module")
def tagger():
    return Tagger.fit(FEATURES, LABELS).model


@pytest.mark.parametrize(
    ("pairs", "l1", "l2", "narrow"),
    [("seen", 0, 1, False), ("seen", 0, 1, True), ("all", 0, 0.1, False), ("seen", 0.5, 0.1, False)],
)
def test_weights_and_answers_equal_crfsuites(pairs, l1, l2, narrow, tmp_path, monkeypatch):
    if narrow:
        monkeypatch.setattr("jpgm.models.crf.training._FEWEST_FOR_NARROW", 0)
    options = {"feature.possible_transitions": True, "feature.possible_states": pairs == "all"}
    trainer = pycrfsuite.Trainer(
        "lbfgs", {"c1": l1, "c2": l2, "epsilon": 1e-9, "delta": 1e-12, **options}, False
    )
    for own in zip(FEATURES, LABELS, strict=True):
        trainer.append(*own)
    trainer.train(str(tmp_path / "peer"))
    fit = Tagger.fit(FEATURES, LABELS, pairs=pairs, l1=l1, l2=l2)
    assert fit.converged
    assert_allclose(-fit.history[-1], trainer.logparser.last_iteration["loss"], rtol=1e-5)
    ours = fit.model
    with pycrfsuite.Tagger().open(str(tmp_path / "peer")) as peer:
        theirs, state = peer.info().state_features, np.asarray(ours.crf.state)
        weights = {(ours.attributes[f], ours.labels[y]): state[f, y] for f, y in np.argwhere(state)}
        assert weights == pytest.approx(theirs, abs=0.02)
        for own, found in zip(FEATURES[:9], ours.confidence(FEATURES[:9]), strict=True):
            assert [label for label, _ in found] == peer.tag(own)
            assert_allclose(
                [p for _, p in found], [peer.marginal(y, i) for i, (y, _) in enumerate(found)], atol=2e-3
            )


@pytest.mark.parametrize("method", [jpgm.fit_gradient, jpgm.fit_iis])
def test_fitting_goes_on_with_the_same_pairs(method):
    features = [[[word] for word in own] for own in WORDS]
    best = Tagger.fit(features, LABELS)
    fit = method(Tagger.fit(features, LABELS, max_iterations=1).model, features, LABELS, l2=1)
    assert_allclose(fit.history[-1], best.history[-1], rtol=1e-5)


def test_a_list_of_words_is_not_taken_for_sentences_of_characters():
    words = Tagger.fit([["He", "reckons"]], [["A", "B"]], template="U:%x[0,0]").model
    with pytest.raises(jpgm.JpgmError, match="sentence 0 is 'He', not a list"):
        words.mode(["He", "reckons"])


def test_one_stray_label_leaves_the_chunk_scores():
    scores = evaluate([["B-x", "I-x", "PAD"]], [["B-x", "O", "PAD"]], ["B-x", "I-x", "O", "PAD"])
    assert scores.chunks == (1, 2, 2)


def test_unseen_attributes_and_labels_and_forced_labels(tagger):
    plain = [[{"w": "e"}, {}], []]
    assert tagger.confidence([[["w:e", "new"], ["newer"]], []]) == tagger.confidence(plain)
    assert tagger.mode(plain, hidden=[[None, "O"], []])[0][1] == "O"
    assert tagger.evaluate(plain, [[tagger.mode(plain)[0][0], "I-LST"], []]).accuracy == 0.5
    every = tagger.n_best(plain, 20)[0]
    assert_allclose(sum(p for _, p in every), 1, rtol=1e-5)
    assert_allclose(np.exp(tagger.log_prob(plain, [every[2][0], []])), [every[2][1], 1], rtol=1e-4)
    name, weight = tagger.top_features(1)["O"][0]
    assert weight == tagger.crf.state[:, 2].max() == tagger.crf.state[tagger.attributes.index(name), 2]


def test_a_template_expands_as_in_crfpp():
    template = "# note\nU1:%x[-2,0]/%x[1,1]\nU{}\n\nB2:%x[0,0]\nB"
    sentences = [[("a", "p"), ("b", "q")], [("a", "r")]]
    tagger = Tagger.fit(sentences, ["XY", "Y"], template=template, max_iterations=0).model
    assert set(tagger.attributes) == {"U1:_B-2/q", "U1:_B-1/_B+1", "U1:_B-2/_B+1", "U{}"}
    assert tagger.edge_attributes.names == ("B2:b",)
    assert Tagger.fit(sentences, ["XY", "Y"], template=template, min_count=2).model.attributes == ("U{}",)


def test_b_lines_with_macros_learn_moves_that_depend_on_the_input():
    texts = ["^" + "".join(RNG.choice(["=", "~"], 6)) for _ in range(40)]
    labels = [["XY"[text[: i + 1].count("~") % 2] for i in range(7)] for text in texts]
    tagger = Tagger.fit(texts, labels, template="U:%x[0,0]\nB:%x[0,0]", l2=0.1).model
    assert tagger.crf.transition is None
    assert tagger.mode(["^~~=~==~=~"]) == [list("XYXXYYYXXY")]


def test_early_stopping_returns_the_best_model_on_held_out_data():
    noisy = [[{**token, "id": f"{RNG.integers(90)}"} for token in own] for own in FEATURES]
    held_out = noisy[30:], LABELS[30:]
    fit = Tagger.fit(noisy[:30], LABELS[:30], l2=0, held_out=held_out, patience=4)
    assert not fit.converged
    assert len(fit.held_out) == len(fit.history) + 4
    assert_allclose(fit.model.log_prob(*held_out).sum(), fit.held_out.max(), rtol=1e-5)
    assert_allclose(fit.model.log_prob(noisy[:30], LABELS[:30]).sum(), fit.history[-1], rtol=1e-5)


def test_chunks_follow_conlleval():
    gold = [["B-NP", "I-NP", "B-NP", "O", "B-VP"], ["I-VP", "I-PP"]]
    found = [["I-NP", "I-NP", "I-NP", "O", "I-VP"], ["B-VP", "O"]]
    scores = evaluate(gold, found, ["O"])
    assert (scores.accuracy, scores.chunks, scores.by_type["VP"]) == (2 / 7, (2, 3, 5), (2, 2, 2))
    assert evaluate(["BESBME"], ["BESBES"], "BMES").chunks == (2, 4, 3)
    assert evaluate([["NN"]], [["NN"]], ["NN"]).chunks is None


def test_the_baseline_of_conll_2000(data_folder):
    (_, tags, labels), (_, test, gold) = (
        datasets.conll2000(data_folder, n) for n in ("train.txt.gz", "test.txt")
    )
    tags, labels = np.concatenate(tags), np.concatenate(labels)
    commonest = {}
    for tag in set(tags):
        names, counts = np.unique(labels[tags == tag], return_counts=True)
        commonest[tag] = names[counts.argmax()]
    chunks = evaluate(gold, [[commonest[tag] for tag in own] for own in test], ["O"]).chunks
    assert chunks.gold == 23_852
    assert_allclose([chunks.precision, chunks.recall, chunks.f1], [0.7258, 0.8214, 0.7707], atol=5e-5)


@pytest.mark.parametrize(("l2", "objective", "f1"), [(1, 1907.21, 83.75), (0.01, 78.37, 84.59)])
def test_chinese_segmentation(data_folder, l2, objective, f1):
    train, test = (datasets.segmentation(data_folder, name) for name in ("dev", "test"))
    assert_allclose(-Tagger.fit(*train, l2=l2, pairs="all").history[-1], objective, atol=0.01)
    # Short of the optimum, a word or two flips with the processor's rounding.
    settled = Tagger.fit(*train, l2=l2, pairs="all", tolerance=0, max_iterations=600).model
    assert round(100 * settled.evaluate(*test).chunks.f1, 2) >= f1


@pytest.mark.parametrize(
    ("features", "labels", "template", "message"),
    [
        ([[["a"]], [["a"], ["b"]]], [["X"], ["X"]], None, "sentence 1 has 2 tokens and 1 labels"),
        ([[["a"]], [{"v": np.nan}]], [["X"], ["Y"]], None, "token 0 of sentence 1 has the value nan"),
        ([["a", "b"]], [["X", "Y"]], None, "in place of a list of names"),
        ([[["a"], [7]]], ["XY"], None, "token 1 of sentence 0 lists 7"),
        ([[["a"], [["b"]]]], ["XY"], None, "token 1 of sentence 0 lists"),
        ([[["a"]]], [[[3]]], None, r"token 0 of sentence 0 has \[3\]"),
        ([[["a"]]], [["X"]], "U:%x[0,1]", "at least 2 columns"),
        ([[["a"]]], [["X"]], "U:%x[0,0]\nU:%x[1]", "line 2"),
        ([[["a"]]], [["X"]], "base.template", "expected the text"),
    ],
)
def test_mistakes_are_named(features, labels, template, message):
    with pytest.raises(jpgm.JpgmError, match=message):
        Tagger.fit(features, labels, template=template)
