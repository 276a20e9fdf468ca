"""Turning what the user gives into counts [documents, words]."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Int

from jpgm.core.checks import as_real_array
from jpgm.core.chunks import Chunks
from jpgm.core.errors import JpgmError, TooLargeError, listing, warn
from jpgm.core.layout import Layout
from jpgm.data.sparse import Sparse, as_csr
from jpgm.data.variables import as_names
from jpgm.data.vocabulary import Vocabulary, optional_vocabulary
from jpgm.features import rows
from jpgm.data.text.attributes import learn_attributes, look_up
from jpgm.data.text.tokeniser import Tokeniser, as_tokeniser, is_text, tokenised
from jpgm.mcmc.draws import padded_width

MOST_TOKENS = 2**29
MOST_CELLS = 2**30
# Thai, Lao, Khmer, kana and Han, in a run longer than nearly any word.
_UNSPACED = re.compile("[\u0e00-\u0eff\u1780-\u17ff]{25}|[\u3040-\u30ff\u4e00-\u9fff]{8}")

Splitter = Callable[[str], Iterable[str]]


@dataclass(frozen=True, repr=False)
class WordCounts:
    """SciPy sparse `counts` [documents, words], and the `words` that name the columns, or None."""

    counts: Any
    words: tuple[str, ...] | None = None

    def __repr__(self) -> str:
        documents, words = self.counts.shape
        return f"WordCounts({documents:,} documents, {words:,} words, {self.counts.sum():,} tokens)"


def learn_corpus(
    x: Any, words: Any, tokeniser: Splitter | None, min_documents: int = 1, max_share: float = 1
) -> tuple[Any, Vocabulary | None, Splitter | None]:
    """Training counts, their vocabulary, and the tokeniser that new texts will need."""
    x = _listed(x)
    if is_one_document(x):
        raise JpgmError("x: it is one document; pass a list of them, or counts [documents, words].")
    tokeniser = as_tokeniser(tokeniser) or (Tokeniser() if is_text(x) else None)
    are_counts, stop_words = not (rows.are_named(x) or is_text(x)), set(getattr(tokeniser, "stop_words", ()))
    has_cut_offs = (min_documents, max_share, getattr(tokeniser, "min_count", 1)) != (1, 1, 1)
    if are_counts and (has_cut_offs or stop_words):
        raise JpgmError(
            "x: stop words and cut-offs need texts or lists of words; for counts, select the columns."
        )
    if words is not None:
        if has_cut_offs:
            raise JpgmError("words: it fixes the vocabulary, so the cut-offs do not apply.")
        vocabulary = as_vocabulary(words, tokeniser)
        return read_corpus(x, vocabulary, len(vocabulary.names), tokeniser), vocabulary, tokeniser
    if are_counts:
        counts, names = _as_counts(x)
        return counts, optional_vocabulary("words", names, counts.shape[1]), tokeniser
    named = rows.named(tokenised(x, tokeniser))
    vocabulary, found = learn_attributes(named, getattr(tokeniser, "min_count", 1))
    counts = _checked(found)
    documents = np.bincount(counts.indices, minlength=len(vocabulary.names))
    allowed = np.array([word not in stop_words for word in vocabulary.names], bool)
    kept = np.flatnonzero(allowed & (documents >= min_documents) & (documents / counts.shape[0] <= max_share))
    if not len(kept):
        raise JpgmError("x: it holds no words, or none that the stop words and the cut-offs let through.")
    if isinstance(tokeniser, Tokeniser) and tokeniser.pattern is None:
        _warn_if_unspaced(vocabulary)
    return counts[:, kept], Vocabulary(vocabulary.names[at] for at in kept), tokeniser


def as_vocabulary(words: Any, tokeniser: Any) -> Vocabulary:
    """A dict gives each word its id, as scikit-learn's `vocabulary_` does."""
    if isinstance(words, Mapping):
        if set(words.values()) != set(range(len(words))):
            raise JpgmError("words: a dict must give each word its own id, from 0.")
        words = sorted(words, key=words.__getitem__)
    names = as_names("words", words)
    if getattr(tokeniser, "lowercase", False) and (
        capitals := [word for word in names if word != word.lower()]
    ):
        warn(f"words: the tokeniser lowers all letters, so no text will count {listing(capitals)}.")
    return Vocabulary(names)


def read_corpus(x: Any, vocabulary: Vocabulary | None, width: int, tokeniser: Splitter | None) -> Any:
    """Counts in a model's columns, without the words that it does not know."""
    x = _listed(x)
    if is_one_document(x) and not hasattr(x, "tocsr"):
        x = x.to_frame().T if hasattr(x, "to_frame") else [x]
    if rows.are_named(x) or is_text(x):
        if vocabulary is None and any(x):
            raise JpgmError("x: the model's words have no names, so it takes counts [documents, words].")
        known = vocabulary or Vocabulary(map(str, range(width)))
        return _checked(look_up(rows.named(tokenised(x, tokeniser)), known))
    counts, names = _as_counts(x)
    if vocabulary and names is not None:
        ids = np.array([vocabulary.ids.get(name, -1) for name in names], np.int32)
        if ids.max() < 0:
            raise JpgmError(f"x: none of its columns is a word of the model; they are {listing(names)}.")
        layout = Layout(np.diff(counts.indptr))
        return _checked(
            Sparse.from_fields(ids=ids[counts.indices], values=counts.data, rows=layout, width=width)
        )
    # A file of ids does not say how many words lie beyond its last.
    if isinstance(x, WordCounts) and names is None and counts.shape[1] < width:
        counts.resize(counts.shape[0], width)
    if counts.shape[1] != width:
        raise JpgmError(f"x: it has {counts.shape[1]:,} columns, and the model has {width:,} words.")
    return counts


def is_one_document(x: Any) -> bool:
    """A text, a dict of counts, or one row of counts."""
    if isinstance(x, list | tuple):
        return len(x) > 0 and all(isinstance(count, int | float | np.number) for count in x)
    is_numbers = getattr(x, "ndim", 0) == 1 and x.dtype.kind in "biuf"
    return is_numbers or (isinstance(x, str | Mapping) and not hasattr(x, "tocsr"))


def list_tokens(counts: Any) -> tuple[Int[np.ndarray, " token"], Int[np.ndarray, " token"]]:
    """Each token's document and word, ordered by document and then by word id."""
    documents = np.repeat(np.arange(counts.shape[0], dtype=np.int32), counts.sum(axis=1))
    return documents, np.repeat(counts.indices.astype(np.int32), counts.data)


def check_size(shape: tuple[int, int], num_topics: int) -> None:
    if (sum(shape) + 2) * padded_width(num_topics) > MOST_CELLS:
        raise TooLargeError(
            f"x: {shape[0]:,} documents and {shape[1]:,} words need too large a table for {num_topics:,} "
            f"topics. The limit is {MOST_CELLS:,} counts, with at least 32 topics a row; use fewer."
        )


def _listed(x: Any) -> Any:
    """A missing document is an empty one."""
    import pandas as pd

    if isinstance(x, Chunks):
        raise x.refusal()
    x = list(x) if isinstance(x, Iterator) or (isinstance(x, pd.Series) and x.dtype.kind == "O") else x
    if not isinstance(x, list | tuple) or is_text(x) or is_one_document(x):
        return x
    return [[] if not isinstance(row, Iterable) and pd.isna(row) else row for row in x]


def _as_counts(x: Any) -> tuple[Any, Any]:
    if isinstance(x, WordCounts):
        counts = _checked(x.counts)
        optional_vocabulary("words", x.words, counts.shape[1])
        return counts, x.words
    names = rows.column_names(x)
    return _checked(x), names and names.names


def _checked(x: Any) -> Any:
    """A CSR array of its own, with sorted ids and whole, positive counts."""
    from scipy import sparse

    matrix = as_csr(x, None, merge=False)
    if matrix is None:
        matrix = _dense(x)
    matrix = sparse.csr_array(matrix, dtype=np.float64, copy=True)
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


def _dense(x: Any) -> np.ndarray:
    try:
        array = as_real_array("x", x)
    except JpgmError:
        array = np.zeros(())
    if array.ndim != 2:
        raise JpgmError(
            "x: expected counts [documents, words], a list of texts, or a list of words for each document. "
            "For texts in a DataFrame, pass their column."
        )
    return array


def _warn_if_unspaced(vocabulary: Vocabulary) -> None:
    runs = [word for word in vocabulary.names if _UNSPACED.search(word)]
    if len(runs) > len(vocabulary.names) / 10:
        warn(f"x: runs such as {runs[0][:30]!r} were taken for one word; pass a tokeniser that splits them.")
