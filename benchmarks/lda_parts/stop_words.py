"""One chain's speed with 20 topics, where a few words make up much of the corpus."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
from scipy import sparse

import jpgm
from benchmarks.lda_parts.contestants import Ours, associated_press
from benchmarks.timing import race
from tests.datasets import conll2000

COLUMNS = ("corpus", "tokens", "commonest word", "million tokens/s", "against AP")
_SWEEPS = 40


def measure(data: Path) -> Iterator[list[str]]:
    press, sentences = associated_press(data), conll2000(data, "train.txt.gz")[0]
    journal = [" ".join(map(" ".join, sentences[at : at + 10])) for at in range(0, len(sentences), 10)]
    corpora = {
        "AP": press,
        "AP, with one word added as half of each document": sparse.hstack(
            [press, press.sum(axis=1)[:, None]]
        ),
        "CoNLL-2000's text, without stop words": _counted(journal, "english"),
        "CoNLL-2000's text, with them": _counted(journal, ()),
    }
    times = race([functools.partial(Ours(counts, 20).sweep, _SWEEPS) for counts in corpora.values()])
    speeds = [counts.sum() * _SWEEPS / own[1] for counts, own in zip(corpora.values(), times, strict=True)]
    for (name, counts), speed in zip(corpora.items(), speeds, strict=True):
        commonest = counts.sum(axis=0).max() / counts.sum()
        yield [
            name,
            f"{counts.sum():,}",
            f"{commonest:.1%}",
            f"{speed / 1e6:.1f}",
            f"{speed / speeds[0]:.2f}x",
        ]


def _counted(texts: list[str], stop_words: Any) -> Any:
    tokeniser = jpgm.Tokeniser(stop_words=stop_words)
    return jpgm.LDA.fit(jax.random.key(0), texts, 1, num_sweeps=1, tokeniser=tokeniser).counts
