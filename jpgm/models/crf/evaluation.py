"""Scoring labels against the right ones, by the rules of conlleval."""

import collections
import itertools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from jpgm.core.display import Tabulated, TextRows, text_table
from jpgm.models.crf.tables import split_label

Sentences = Sequence[Sequence[str]]


class ChunkScore(NamedTuple):
    right: int
    found: int
    gold: int

    @property
    def precision(self) -> float:
        return self.right / max(self.found, 1)

    @property
    def recall(self) -> float:
        return self.right / max(self.gold, 1)

    @property
    def f1(self) -> float:
        return 2 * self.right / max(self.found + self.gold, 1)


@dataclass(frozen=True, repr=False)
class Evaluation(Tabulated):
    """Shares run from 0 to 1. `chunks` is None unless most labels mark spans."""

    tokens: int
    accuracy: float
    chunks: ChunkScore | None
    by_type: dict[str, ChunkScore]

    def __repr__(self) -> str:
        return f"{self._caption()}\n{text_table(list(self._rows()))}".rstrip()

    def _caption(self) -> str:
        return f"accuracy {100 * self.accuracy:.2f}% of {self.tokens:,} tokens"

    def _rows(self) -> TextRows:
        if self.chunks is None:
            return
        yield ["chunks", "precision", "recall", "F1", "gold"]
        for name, own in [("all", self.chunks), *self.by_type.items()]:
            if name:
                shares = [f"{100 * share:.2f}" for share in (own.precision, own.recall, own.f1)]
                yield [name, *shares, f"{own.gold:,}"]


def evaluate(gold: Sentences, found: Sentences, known: Sequence[str]) -> Evaluation:
    """`known` are the labels that could have been found."""
    flat = [list(itertools.chain.from_iterable(side)) for side in (gold, found)]
    accuracy = sum(map(operator.eq, *flat)) / len(flat[0])
    if 2 * sum(split_label(label) is None for label in known) >= len(known):
        return Evaluation(len(flat[0]), accuracy, None, {})
    wanted, given = set(_chunks(gold)), set(_chunks(found))
    counts = [collections.Counter(chunk[0] for chunk in chunks) for chunks in (wanted & given, given, wanted)]
    by_type = {kind: ChunkScore(*(count[kind] for count in counts)) for kind in sorted(counts[1] | counts[2])}
    return Evaluation(len(flat[0]), accuracy, ChunkScore(*(count.total() for count in counts)), by_type)


def _chunks(sentences: Sentences) -> Iterator[tuple[str, int, int, int]]:
    """Type, sentence, start and end. An I that continues nothing begins a chunk.

    A label that marks no span is a chunk of one token.
    """
    for number, labels in enumerate(sentences):
        start, before, kind = 0, "O", ""
        for at, label in enumerate([*labels, "O"]):
            role, its_kind = split_label(label) or ("S", label)
            if role in "IE" and before in "BI" and its_kind == kind:
                before = role
                continue
            if before != "O":
                yield kind, number, start, at
            start, before, kind = at, role, its_kind
