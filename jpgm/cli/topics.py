"""Fitting, printing and applying a topic model."""

import re
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jpgm.cli.common import Encodings, print_warning, save_interrupted
from jpgm.core.display import text_table
from jpgm.core.errors import JpgmError, listing
from jpgm.data.text.counts import WordCounts
from jpgm.data.text.tokeniser import Tokeniser
from jpgm.io.corpora.word_counts import MOST_CORPUS_BYTES, holds_counts, parse_counts
from jpgm.io.files import read_text, split_lines
from jpgm.io.models import load, save
from jpgm.io.tables.records import Cells, Results
from jpgm.io.tables.result_writer import write_table
from jpgm.learning.fit import FitInterrupted
from jpgm.models.topics.lda import LDA

Corpus = list[str] | WordCounts

_MOST_STOP_WORD_BYTES = 2**24
_FOR_TEXTS = ("stop_words", "pattern", "min_documents", "max_share")


def read(path: Path, kind: str, vocabulary: Path | None, encodings: Encodings) -> Corpus:
    text = read_text(path, MOST_CORPUS_BYTES, encodings[path])
    if not text:
        raise JpgmError(f"{path}: it is empty.")
    if kind == "counts" or (kind == "auto" and (vocabulary or holds_counts(text))):
        return parse_counts(text, path, vocabulary, encodings[vocabulary or path])
    if vocabulary:
        raise JpgmError("--vocabulary names the words of a file of counts, and this is read as text.")
    cells = re.findall(r"[^\s,;]+", text[: 2**16])
    if kind == "auto" and 2 * sum(map(str.isdigit, cells)) > len(cells):
        raise JpgmError(
            f"{path}: it is mostly numbers, but not LDA-C or UCI counts; if it is text, add --format text."
        )
    return split_lines(text)


def open_model(path: Path) -> LDA:
    if not isinstance(model := load(path), LDA):
        raise JpgmError(f"{path}: it holds {model!r}, not a topic model.")
    return model


def fit(corpus: Corpus, output: Path, start: Path | None, seed: int, words: int, **options: Any) -> None:
    key = jax.random.key(seed)
    try:
        if start:
            found = _for_texts(open_model(start)).refit(key, corpus, **options)
        else:
            found = LDA.fit(key, corpus, **options)
    except FitInterrupted as interrupted:
        save_interrupted(interrupted.fit.model, output)
    save(found.model, output)
    print(found)
    show(found.model, words)


def show(model: LDA, words: int) -> None:
    topics = enumerate(zip(np.asarray(model.shares), model.top_words(words), strict=True))
    rows = [[str(topic), f"{share:6.1%}", " ".join(map(str, top))] for topic, (share, top) in topics]
    print(text_table([["topic", " share", "top words"], *rows], left=3))


def infer(model: LDA, corpus: Corpus, output: Path | None, sweeps: int, seed: int) -> None:
    counts = _for_texts(model).encode(corpus)
    found, lengths = model.marginals(counts, key=jax.random.key(seed), num_sweeps=sweeps), counts.sum(axis=1)
    labels = [Cells(list(map(str, own)), own) for own in (np.arange(1, len(lengths) + 1), lengths)]
    names = [*(f"topic {topic}" for topic in range(model.num_topics)), "largest stderr", "converged"]
    numbers = np.column_stack([found.array, found.stderr.max(axis=1), found.converged])
    write_table(output, ["document", "tokens"], names, [Results(labels, numbers)])
    if len(empty := np.flatnonzero(lengths == 0) + 1):
        print_warning(
            f"these documents have no known word, so they get the prior's proportions: {listing(empty)}."
        )
    if len(unconverged := np.flatnonzero(~found.converged) + 1):
        print_warning(f"the chains disagree on these documents, so raise --sweeps: {listing(unconverged)}.")


def _for_texts(model: LDA) -> LDA:
    """A model that learnt from counts or lists has no tokeniser of its own."""
    lowercase = all(word == word.lower() for word in model.words or ())
    return model.replace(tokeniser=model.tokeniser or Tokeniser(lowercase=lowercase))


def fit_options(corpus: Corpus, settings: dict[str, Any], encodings: Encodings) -> dict[str, Any]:
    if isinstance(corpus, WordCounts) and (extra := [name for name in _FOR_TEXTS if name in settings]):
        raise JpgmError(f"--{extra[0].replace('_', '-')} is for texts, and the file holds counts.")
    options = dict(settings)
    stop_words = options.pop("stop_words", ())
    if stop_words and stop_words.lower() != "english":
        stop_words = read_text(Path(stop_words), _MOST_STOP_WORD_BYTES, encodings[stop_words]).split()
    tokeniser = Tokeniser(options.pop("pattern", None), stop_words=stop_words)
    return {"num_topics": options.pop("topics", 20), "tokeniser": tokeniser, **options}
