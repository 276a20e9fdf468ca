import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import jpgm

COUNTS = np.array([[2, 1, 0], [0, 0, 0], [0, 1, 3]])
WORDS = ("cat", "dog", "eel")
TEXTS = ["Cat, dog; cat.", "", "eel DOG eel eel"]
LISTS = [["cat", "dog", "cat"], [], ["eel", "dog", "eel", "eel"]]
MODEL = jpgm.LDA(np.full((2, 3), 1 / 3), words=WORDS, tokeniser=jpgm.Tokeniser())
FORMS = {
    "array": lambda: COUNTS,
    "floats": lambda: COUNTS.astype(np.float32),
    "nested lists": COUNTS.tolist,
    "csr matrix": lambda: sparse.csr_matrix(COUNTS),
    "coo with repeats": lambda: sparse.coo_array(([1] * 7, ([0, 0, 0, 2, 2, 2, 2], [0, 1, 0, 2, 1, 2, 2]))),
    "Sparse": lambda: jpgm.Sparse([[0, 1, 0], [], [2, 1, 2, 2]]),
    "frame": lambda: pd.DataFrame(COUNTS, columns=WORDS),
    "WordCounts": lambda: jpgm.WordCounts(sparse.csr_array(COUNTS), WORDS),
    "texts": lambda: TEXTS,
    "series with a missing text": lambda: pd.Series([TEXTS[0], None, TEXTS[2]]),
    "generator": lambda: iter(TEXTS),
    "lists": lambda: LISTS,
    "dicts": lambda: [{"cat": 2, "dog": 1}, {}, {"eel": 3, "dog": 1}],
}


def quick(key, x, **options):
    return jpgm.LDA.fit(key, x, 2, num_sweeps=10, num_chains=1, **options)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_fit_and_counts(form, key):
    assert_array_equal(quick(key, FORMS[form]()).model.topics, quick(key, COUNTS).model.topics)
    assert_array_equal(MODEL.encode(FORMS[form]()).toarray(), COUNTS)


def test_named_columns_are_matched_by_name():
    frame = pd.DataFrame({"eel": [1, 0], "fox": [5, 5], "cat": [0, 2]})
    assert_array_equal(MODEL.encode(frame).toarray(), [[0, 0, 1], [2, 0, 0]])
    assert_array_equal(MODEL.encode(frame.iloc[1]).toarray(), [[2, 0, 0]])
    with pytest.raises(jpgm.JpgmError, match="2 columns, and the model has 3"):
        MODEL.encode(np.ones((1, 2)))


def test_the_users_matrix_is_left_alone():
    matrix = sparse.csr_array(([1.0, 0.0, 2.0], [2, 1, 2], [0, 3]), (1, 3))
    assert_array_equal(MODEL.encode(matrix).toarray(), [[0, 0, 3]])
    assert_array_equal(matrix.data, [1, 0, 2])


@pytest.mark.slow
def test_stop_words_and_cut_offs_choose_the_vocabulary(key):
    texts = ["The cat sat, said Al", "the cat ran ran, said Bo", "A dog sat, said Cy", "said"]
    english = jpgm.Tokeniser(stop_words="english")
    assert quick(key, texts, tokeniser=english, min_documents=2, max_share=0.5).model.words == ("cat", "sat")
    assert quick(key, texts, tokeniser=jpgm.Tokeniser(min_count=2), max_share=0.25).model.words == ("ran",)
    assert_array_equal(quick(key, texts, words=["ran", "cow", "cat"]).counts.sum(axis=0), [2, 0, 2])


def pairs(text):
    return (text[at : at + 2] for at in range(0, len(text), 2))


@pytest.mark.slow
def test_a_tokeniser_of_your_own_is_used_and_asked_for_on_loading(key, tmp_path):
    texts, path = ["北京大学学生北京天气", "天气预报北京天气很好"], tmp_path / "m.safetensors"
    with pytest.warns(jpgm.JpgmWarning, match="pass a tokeniser"):
        quick(key, texts)
    jpgm.save(quick(key, texts, tokeniser=pairs).model, path)
    with pytest.raises(jpgm.JpgmError, match="needs its tokeniser, pairs"):
        jpgm.load(path)
    assert_array_equal(jpgm.load(path, functions=[pairs]).encode("学生北京").toarray(), [[1, 0, 1, 0, 0, 0]])


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ([[1, 0], [0, -1]], "document 1 counts a word -1 times"),
        (sparse.csr_array([[0.5, 1]]), "tf-idf"),
        ([[1, np.nan]], "nan times"),
        ([[1, np.inf]], "inf times"),
        ([{"a": 1.5}], "1.5 times"),
        ([[10**12, 1]], "the limit is 536,870,912"),
        (sparse.csr_array(([1], ([0], [0])), (1, 10**9)), "too large a table"),
        (np.zeros((2, 2)), "no tokens"),
        (["", "!"], "no words"),
        ([], "no words"),
        ("one text", "one document"),
        ([[0, 1, 1], [2]], "expected counts"),
        (pd.DataFrame({"text": ["a b"]}), "pass their column"),
        (None, "expected counts"),
    ],
)
def test_bad_corpora_are_refused(x, message, key):
    with pytest.raises(jpgm.JpgmError, match=message):
        quick(key, x)


def test_texts_need_words_and_a_tokeniser(key):
    with pytest.raises(jpgm.JpgmError, match="no names"):
        quick(key, COUNTS).model.encode(TEXTS)
    with pytest.raises(jpgm.JpgmError, match="list of words for each row"):
        quick(key, LISTS).model.encode(["cat", "dog"])


def test_words_are_matched_by_id_or_by_name_and_never_by_accident(key):
    by_id = quick(key, COUNTS, words={"eel": 2, "cat": 0, "dog": 1})
    assert by_id.model.words == WORDS
    by_name = quick(key, FORMS["frame"](), words=WORDS[::-1])
    assert_array_equal(by_name.counts.toarray(), COUNTS[:, ::-1])
    with pytest.raises(jpgm.JpgmError, match="none of its columns"):
        MODEL.encode(pd.DataFrame({"Cat": [1]}))
    with pytest.warns(jpgm.JpgmWarning, match="no text will count Cat"):
        quick(key, TEXTS, words=["Cat", "dog"])


def test_stop_words_always_act_or_are_refused(key):
    assert jpgm.Tokeniser(stop_words=["Don't"])("I don't know") == ["i", "know"]
    no_dogs = jpgm.Tokeniser(stop_words=["dog"])
    assert quick(key, LISTS, tokeniser=no_dogs).model.words == ("cat", "eel")
    with pytest.raises(jpgm.JpgmError, match="need texts or lists"):
        quick(key, FORMS["frame"](), tokeniser=no_dogs)


@pytest.mark.parametrize("x", [[None], pd.Series([None], dtype=object), [["cat"], np.nan]])
def test_a_missing_document_is_empty(x):
    assert MODEL.encode(x).sum(axis=1)[-1] == 0
