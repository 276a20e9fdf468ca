"""Looking many names up at once. A dict waits for memory at every name, and takes half as long again."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int, UInt64

from jpgm.core.types import pd
from jpgm.data.vocabulary import Vocabulary

_BLOCK = 2**15
_MASKS = np.array([2 ** (8 * count) - 1 for count in range(9)], np.uint64)
_ODD = np.uint64(0x9E3779B97F4A7C15)


class _Words(NamedTuple):
    """Names as 8-byte words of UTF-8, end to end. Each ends with the byte 0xFF, which UTF-8 never uses."""

    words: UInt64[np.ndarray, " word"]
    within: Int[np.ndarray, " word"]
    firsts: Int[np.ndarray, " name"]
    counts: Int[np.ndarray, " name"]

    def hashes(self, salt: int) -> UInt64[np.ndarray, " name"]:
        mixed = (self.words + (self.within + salt).view(np.uint64) * _ODD) * _ODD
        return np.add.reduceat((mixed ^ (mixed >> 29)) * _ODD, self.firsts)


def find(names: Sequence[str], vocabulary: Vocabulary) -> Int[np.ndarray, " name"]:
    """Each name's id, or -1. Anything but a string raises a TypeError."""
    if not vocabulary.names:
        return np.full(len(names), -1, np.int32)
    known, salt, table = _index(vocabulary)
    found = np.empty(len(names), np.int32)
    for start in range(0, len(names), _BLOCK):
        own = _to_words(names[start : start + _BLOCK])
        ids = table.get_indexer(own.hashes(salt))
        places = np.repeat(known.firsts[ids], own.counts) + own.within
        same = known.words.take(places, mode="clip") == own.words
        found[start : start + _BLOCK] = np.where(np.logical_and.reduceat(same, own.firsts), ids, -1)
    return found


@functools.lru_cache(maxsize=8)
def _index(vocabulary: Vocabulary) -> tuple[_Words, int, Any]:
    known = _to_words(vocabulary.names)
    tables = ((known, salt, pd.Index(known.hashes(salt))) for salt in range(16))
    return next(found for found in tables if found[2].is_unique)


def _to_words(names: Sequence[str]) -> _Words:
    data = np.frombuffer(("\0".join(names) + "\0" * 8).encode("utf-8", "surrogatepass"), np.uint8).copy()
    ends = np.flatnonzero(data[:-7] == 0)
    if len(ends) > len(names):
        ends = np.cumsum([len(name.encode("utf-8", "surrogatepass")) + 1 for name in names]) - 1
    data[ends] = 0xFF
    starts = np.append(0, ends[:-1] + 1)
    counts = (ends - starts) // 8 + 1
    firsts = np.cumsum(counts) - counts
    within = np.arange(counts.sum()) - np.repeat(firsts, counts)
    words = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))[np.repeat(starts, counts) + 8 * within]
    words[firsts + counts - 1] &= _MASKS[(ends - starts) % 8 + 1]
    return _Words(words, within, firsts, counts)
