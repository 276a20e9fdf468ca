"""Finding many names in a vocabulary at once.

A dict waits for memory at every name. A hash table of arrays overlaps those waits, and leaves to the dict
only the few names that it cannot settle.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Int, UInt64

from jpgm.core.indexing import windows
from jpgm.data.sequences.layout import Layout
from jpgm.data.vocabulary import Vocabulary

# A block's strings stay in the cache. Fewer names than the second do not repay building a table.
_BLOCK, _MOST_BY_DICT = 2**15, 2**17
# A key has the least of these numbers of bytes that holds this share of the vocabulary's names.
_WIDTHS, _SHARE_HELD = (16, 32, 64), 0.95
_SLOTS_PER_NAME = 4
_MULTIPLIERS = np.cumprod(np.full(_WIDTHS[-1] // 8, 0x9E3779B97F4A7C15, np.uint64))

Ids = Int[np.ndarray, " name"]
# A name's UTF-8, padded with zeros.
Keys = UInt64[np.ndarray, "name word"]
# Like `map`; it may work on several items at once.
Each = Callable[[Callable[[int], Ids], range], Iterable[Ids]]


class EndToEnd(Sequence[str]):
    """The names of all rows, without a copy. Making one would fetch every string from memory once more."""

    def __init__(self, rows: Sequence[Any], layout: Layout) -> None:
        self._rows, self._layout = rows, layout

    def __len__(self) -> int:
        return self._layout.total

    def __iter__(self) -> Iterator[str]:
        return itertools.chain.from_iterable(self._rows)

    def __getitem__(self, at: Any) -> Any:
        chosen = range(len(self))[at]
        if isinstance(chosen, int):
            return self.rows_of(range(chosen, chosen + 1))[0][0]
        if chosen.step != 1 or not chosen:
            return [self[place] for place in chosen]
        return functools.reduce(operator.iadd, self.rows_of(chosen), [])

    def rows_of(self, names: range) -> list[Sequence[str]]:
        """The rows that hold these consecutive names, cut to them."""
        first, last = self._layout.sequence_of(np.array([names[0], names[-1]]))
        rows, starts = list(self._rows[first : last + 1]), self._layout.starts
        rows[-1] = rows[-1][: names.stop - starts[last]]
        rows[0] = rows[0][names.start - starts[first] :]
        return rows


def find_names(names: Sequence[str], vocabulary: Vocabulary, each: Each = map) -> Ids:
    """Each name's id, or -1. Anything but a string raises a TypeError."""
    if len(names) <= _MOST_BY_DICT or not vocabulary.names:
        return _by_dict(names[:], vocabulary)
    table, starts = _table_of(vocabulary), range(0, len(names), _BLOCK)
    return np.concatenate(list(each(lambda at: table.find(names, range(len(names))[at:][:_BLOCK]), starts)))


class _HashTable:
    """Of the names that hash to a slot, it holds the first, which tends to be the most frequent."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        # A name with a zero byte gets a stand-in that is too long for a key.
        names = [" " * (_WIDTHS[-1] + 1) if "\0" in name else name for name in vocabulary.names]
        text, starts, lengths = _encoded("\0".join(names))
        holding = (width for width in _WIDTHS if np.mean(lengths <= width) >= _SHARE_HELD)
        self._vocabulary, self._width = vocabulary, next(holding, _WIDTHS[-1])
        self._masks = (255 * np.tri(self._width + 1, self._width, -1, np.uint8)).view(np.uint64)
        self._bits = (_SLOTS_PER_NAME * len(names)).bit_length()
        self._keys, held = self._keys_of(text, starts, lengths), np.flatnonzero(lengths <= self._width)
        # UTF-8 never has the byte 255, so these match nothing.
        self._keys[lengths > self._width] = self._masks[-1]
        slots, first, counts = np.unique(self._slots(self._keys[held]), return_index=True, return_counts=True)
        # An empty slot may point to any key, as a name that equalled it would not hash there.
        self._ids, self._is_shared = np.zeros(2**self._bits, np.int32), np.zeros(2**self._bits, bool)
        self._ids[slots], self._is_shared[slots] = held[first], counts > 1

    def find(self, names: Sequence[str], block: range) -> Ids:
        span = slice(block.start, block.stop)
        rows = names.rows_of(block) if isinstance(names, EndToEnd) else [names[span]]
        text, starts, lengths = _encoded("\0".join(map("\0".join, filter(None, rows))))
        if len(starts) != len(block):
            return _by_dict(names[span], self._vocabulary)
        keys, is_long = self._keys_of(text, starts, lengths), lengths > self._width
        ids = self._ids.take(slots := self._slots(keys))
        missed = np.flatnonzero(_any_in_row(self._keys.take(ids, 0) != keys) | is_long)
        ids[missed] = -1
        unsure = missed[self._is_shared[slots[missed]] | is_long[missed]]
        sizes = lengths[unsure] + 1
        own = text[np.arange(sizes.sum()) + (starts[unsure] + sizes - sizes.cumsum()).repeat(sizes)].tobytes()
        ids[unsure] = _by_dict(own.decode("utf-8", "surrogatepass").split("\0")[:-1], self._vocabulary)
        return ids

    def _keys_of(self, text: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> Keys:
        keys = windows(text, starts, self._width).view(np.uint64)
        keys &= self._masks.take(lengths, 0, mode="clip")
        return keys

    def _slots(self, keys: Keys) -> Int[np.ndarray, " name"]:
        """Multiply-shift hashing."""
        first, *rest = (word * odd for word, odd in zip(keys.T, _MULTIPLIERS, strict=False))
        return (sum(rest, first) >> np.uint64(64 - self._bits)).view(np.int64)


_table_of = functools.lru_cache(maxsize=8)(_HashTable)


def _by_dict(names: Sequence[str], vocabulary: Vocabulary) -> Ids:
    "".join(names)  # Only for its TypeError.
    return np.fromiter(map(vocabulary.ids.get, names, itertools.repeat(-1)), np.int32, len(names))


def _encoded(names: str) -> tuple[np.ndarray, Ids, Ids]:
    """The text as bytes, and the starts and lengths of the parts between zero bytes."""
    text = np.frombuffer(names.encode("utf-8", "surrogatepass") + bytes(_WIDTHS[-1] + 1), np.uint8)
    ends = np.flatnonzero(text[: -_WIDTHS[-1]] == 0)
    starts = np.concatenate([[0], ends[:-1] + 1])
    return text, starts, ends - starts


def _any_in_row(flags: Bool[np.ndarray, "name word"]) -> Bool[np.ndarray, " name"]:
    """NumPy's `any` is slow along a short axis."""
    return flags.view(f"u{flags.shape[1]}")[:, 0] != 0
