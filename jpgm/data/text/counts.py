"""Documents as whole counts [documents, words]."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from jpgm.core.checks import as_real_array
from jpgm.core.errors import JpgmError, TooLargeError, listing
from jpgm.core.types import Column, Label, Numbers, SparseMatrix, is_frame, is_number, is_series
from jpgm.data.arrays import as_measurements, first_other_than_numbers
from jpgm.data.missing import is_null
from jpgm.data.schema import Schema, lists_words
from jpgm.data.sequences.layout import Layout
from jpgm.data.sparse import Sparse, as_csr
from jpgm.data.text.tokeniser import is_text
from jpgm.data.types import Chunks
from jpgm.data.vocabulary import as_labels, as_text, optional_vocabulary

MOST_TOKENS = 2**29


@dataclass(frozen=True, repr=False)
class WordCounts:
    """A corpus as a bag of words, which `read_counts` returns and `LDA` takes.

    Attributes:
        counts: A SciPy sparse array [documents, words] of whole numbers.
        words: The name of each column, or None.
    """

    counts: Any
    words: tuple[Label, ...] | None = None

    def __repr__(self) -> str:
        documents, words = self.counts.shape
        return f"WordCounts({documents:,} documents, {words:,} words, {self.counts.sum():,} tokens)"


# Texts, lists or dicts of words, (id, count) pairs, or counts [documents, words]; or one document.
Documents: TypeAlias = (
    Iterable[str | Column | Mapping[str, float] | Iterable[tuple[int, float]] | None]
    | Numbers
    | Sparse
    | SparseMatrix
    | WordCounts
)


def read_documents(schema: Schema, x: Documents, width: int) -> Any:
    """Counts in a model's columns, without the words that it does not know."""
    x, vocabulary = as_documents(x), schema.names
    if is_one_document(x) and not hasattr(x, "tocsr"):
        x = x.to_frame().T if is_series(x) else [x]
    elif isinstance(x, list) and x and all(map(_is_pair, x)):
        raise JpgmError(
            "x: it could be one document of (id, count) pairs, or rows of two counts. For one document pass "
            "[x], and for rows an array."
        )
    if lists_words(x):
        if vocabulary is None or vocabulary.is_numeric:
            if any(x):
                raise JpgmError("x: the model's words have no names, so it takes counts [documents, words].")
            return whole_counts(np.zeros((len(x), width)))
        return whole_counts(schema.words(x))
    counts, names = as_counts(x)
    if vocabulary and names is not None:
        known = {as_text(word): index for index, word in enumerate(vocabulary.names)}
        ids = np.array([known.get(as_text(name), -1) for name in names], np.int32)
        if ids.max() < 0:
            raise JpgmError(f"x: none of its columns is a word of the model; they are {listing(names)}.")
        ids, rows = ids[counts.indices], Layout(np.diff(counts.indptr))
        return whole_counts(Sparse._from_fields(ids=ids, values=counts.data, rows=rows, width=width))
    # Ids alone do not say how many words lie beyond their last.
    if isinstance(x, WordCounts) and names is None and counts.shape[1] < width:
        counts.resize(counts.shape[0], width)
    if counts.shape[1] != width:
        raise JpgmError(f"x: it has {counts.shape[1]:,} columns, and the model has {width:,} words.")
    return counts


def as_documents(x: Any) -> Any:
    """A missing document is an empty one, and pairs of an id and its count become `WordCounts`."""
    if isinstance(x, Chunks):
        raise x.refusal()
    is_in_memory = isinstance(x, str | Mapping | list | tuple) or hasattr(x, "shape")
    is_stream = isinstance(x, Iterable) and not is_in_memory
    x = list(x) if is_stream or isinstance(x, Iterator) or (is_series(x) and x.dtype.kind == "O") else x
    if not isinstance(x, list | tuple) or is_text(x) or is_one_document(x):
        return x
    x = [[] if not isinstance(row, Iterable) and is_null(np.array([row], object))[0] else row for row in x]
    first = next((row for row in x if not isinstance(row, list | tuple) or row), None)
    return _from_pairs(x) if isinstance(first, list | tuple) and _is_pair(first[0]) else x


def is_one_document(x: Any) -> bool:
    """A text, a dict of counts, or one row of counts."""
    if isinstance(x, list | tuple):
        return len(x) > 0 and all(map(is_number, x))
    is_numbers = getattr(x, "ndim", 0) == 1 and x.dtype.kind in "biuf"
    return is_numbers or (isinstance(x, str | Mapping) and not hasattr(x, "tocsr"))


def as_counts(x: Documents) -> tuple[Any, Any]:
    """The counts, and the labels of their columns if they have any."""
    if isinstance(x, WordCounts):
        counts = whole_counts(x.counts)
        optional_vocabulary("words", x.words, counts.shape[1])
        return counts, x.words
    return whole_counts(x), as_labels("x: its columns", x.columns) if is_frame(x) else None


def whole_counts(x: Documents | None) -> Any:
    """A CSR array of its own, with sorted ids and whole, positive counts."""
    from scipy import sparse

    matrix = as_csr(x, None, merge=False)
    matrix = sparse.csr_array(_dense(x) if matrix is None else matrix, dtype=np.float64, copy=True)
    with np.errstate(invalid="ignore"):
        wrong = np.flatnonzero(~(matrix.data >= 0) | (matrix.data % 1 != 0))
    if len(wrong):
        document = np.searchsorted(matrix.indptr, wrong[0], side="right") - 1
        raise JpgmError(
            f"x: document {document} counts a word {matrix.data[wrong[0]]:g} times. LDA takes whole counts "
            "that are not negative, and no weights such as tf-idf."
        )
    if (total := matrix.data.sum()) > MOST_TOKENS:
        raise TooLargeError(f"x: it holds {total:,.0f} tokens; the limit is {MOST_TOKENS:,}.")
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix.astype(np.int64)


def _is_pair(value: object) -> bool:
    return isinstance(value, tuple) and len(value) == 2 and all(map(is_number, value))


def _from_pairs(documents: list[list[tuple[int, float]]]) -> WordCounts:
    from scipy import sparse

    pairs = [pair for document in documents for pair in document]
    ids, counts = np.array(pairs, float).T if all(map(_is_pair, pairs)) else np.full((2, 1), np.nan)
    if not ((ids >= 0) & (ids % 1 == 0) & (ids < 2**62)).all():
        raise JpgmError("x: expected a list of (id, count) for each document, with whole ids from 0.")
    bounds = np.cumsum([0, *map(len, documents)])
    return WordCounts(sparse.csr_array((counts, ids.astype(np.int64), bounds)))


def _dense(x: object) -> np.ndarray:
    if is_frame(x) and (name := first_other_than_numbers(x)) is not None:
        raise JpgmError(
            f"x: column {name!r} holds {x[name].dtype} values, not counts. "
            "For texts in a DataFrame, pass their column."
        )
    try:
        array = as_real_array("x", as_measurements("x", x) if is_frame(x) else x)
    except JpgmError:
        array = np.zeros(())
    if array.ndim != 2:
        raise JpgmError(
            "x: expected counts [documents, words], a list of texts, or a list of words for each document."
        )
    return array
