import gzip

import pytest
from numpy.testing import assert_array_equal

import jpgm

COUNTS = [[2, 1, 0], [0, 0, 0], [0, 1, 3]]
LDA_C = "2 0:2 1:1\n0\n2 2:3 1:1\n"
UCI = "3\n3\n4\n1 1 2\n1 2 1\n3 2 1\n3 3 3\n"
RESAVED = {
    "clean": lambda text: text.encode(),
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "tabs": lambda text: text.replace(" ", "\t").encode(),
    "commas": lambda text: text.replace(" ", ",").replace("\n", ",,\n").encode(),
    "title and empty rows": lambda text: ("Corpus: 2026 news\n\n" + text.replace("\n", "\n\n")).encode(),
    "decimals": lambda text: text.replace(":3", ":3.0").replace("3 3 3", "3 3 3.0").rstrip().encode(),
}


@pytest.fixture
def read(tmp_path):
    def read(text, words=None):
        (tmp_path / "corpus").write_bytes(text if isinstance(text, bytes) else text.encode())
        (tmp_path / "words").write_text(words or "", "utf-8")
        return jpgm.read_counts(tmp_path / "corpus", words and tmp_path / "words")

    return read


@pytest.mark.parametrize("resaved", RESAVED)
@pytest.mark.parametrize("text", [LDA_C, UCI], ids=["LDA-C", "UCI"])
def test_files_as_people_save_them(read, text, resaved):
    corpus = read(RESAVED[resaved](text), "cat\r\nNew York \r\n鳗\r\n\r\n")
    assert_array_equal(corpus.counts.toarray(), COUNTS)
    assert corpus.words == ("cat", "New York", "鳗")


def test_gzip_and_unused_words(read, tmp_path):
    (tmp_path / "c.gz").write_bytes(gzip.compress(LDA_C.encode()))
    assert_array_equal(jpgm.read_counts(tmp_path / "c.gz").counts.toarray(), COUNTS)
    assert read(LDA_C, "a\nb\nc\nd").counts.shape == (3, 4)
    assert jpgm.LDA([[0.2] * 5]).encode(read(LDA_C)).shape == (3, 5)


@pytest.mark.parametrize(
    ("text", "words", "message"),
    [
        ("2 0:2 1:1\n\n3 2:3 1:1\n", None, "line 3: its first number"),
        ("2 0:2 1:x\n1 0:1\n", None, "line 1: expected a number of pairs"),
        ("x 0:2 1:1\n1 0:1\n", None, "line 1: expected a number of pairs"),
        ("1 0:1\n2 0:2 1:", None, "line 2: expected a number of pairs"),
        ("1 0:1\n1 0:0.5\n", None, "line 2: a count must be a whole"),
        ("1 0:-1\n", None, "line 1: a count must be a whole"),
        ("1 0:1e99\n", None, "tokens; the limit"),
        ("1 99999999999:1\n", None, "line 1: a word id is over the limit"),
        (UCI[:-6], None, "promises 4 entries, and the file has 3"),
        (UCI.replace("1 1 2", "1 0 2"), None, "line 4: words are numbered from 1 to 3"),
        (UCI.replace("3 3 3", "4 3 3"), None, "line 7: documents are numbered"),
        ("99999999999\n3\n0\n", None, "the limit is"),
        ("1 2\n", None, "line 1: expected LDA-C's"),
        ("some text\n", None, "no word counts"),
        ("", None, "no word counts"),
        (LDA_C, "a\nb", "lists 2 words"),
        (UCI, "word\na\nb\nc", "lists 4 words"),
        (LDA_C, "a\n\nb\nc", "line 2: it is blank"),
        (LDA_C, "a\nb\na", "line 3: 'a' is on line 1 too"),
    ],
)
def test_mistakes_are_named_with_their_line(read, text, words, message):
    with pytest.raises(jpgm.JpgmError, match=message):
        read(text, words)
