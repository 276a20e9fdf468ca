"""Named features, written as for python-crfsuite, and their ids."""

import collections
import itertools
import numbers
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jpgm.core.checks import check_count
from jpgm.core.display import TextRows
from jpgm.core.errors import JpgmError
from jpgm.core.types import Label, Numbers
from jpgm.data.sequences.layout import Layout
from jpgm.data.sparse import Sparse
from jpgm.data.text.lookup import Each, EndToEnd, find_names
from jpgm.data.vocabulary import Name, Vocabulary

# One row's features: a list of names, or a dict of numbers, text and further dicts.
Attributes = Collection[str]

_COLLECTIONS, _MAPPINGS = (list, tuple, set, frozenset), (dict, Mapping)
_LISTS, _NUMBERS = {list, tuple}, (int, float, np.bool_, numbers.Real)


class Named(NamedTuple):
    """The attributes of all rows, end to end. `values` is None where all are 1. `describe` names a row."""

    names: Sequence[str]
    values: list[float] | None
    rows: Layout
    describe: Callable[[int], str] = str


def are_named(x: Any) -> bool:
    """Whether the rows are lists or dicts of named features, and not numbers."""
    if not isinstance(x, list | tuple):
        # Such as a Series of lists of words.
        return getattr(x, "ndim", 0) == 1 and x.dtype.kind == "O" and are_named(list(x))
    first = next((row for row in x if not isinstance(row, list | tuple) or row), "")
    return isinstance(first[0] if isinstance(first, list | tuple) else first, str | Mapping | set | frozenset)


def read_rows(x: Iterable[Attributes]) -> Named:
    return read_attributes(list(x), "row {}".format)


def read_attributes(rows: Sequence[Attributes], describe: Callable[[int], str]) -> Named:
    """Each row is a list of names, or a dict."""
    if set(map(type, rows)) <= _LISTS:
        layout = Layout(np.fromiter(map(len, rows), int, len(rows)))
        return Named(EndToEnd(rows, layout), None, layout, describe)
    names, values, lengths = flat_attributes(rows, describe)
    return Named(names, values, Layout(lengths), describe)


def flat_attributes(
    rows: Sequence[Attributes], describe: Callable[[int], str] = str
) -> tuple[list[str], list[float] | None, list[int]]:
    """The names, their values or None if only names are listed, and the number in each row."""
    if set(map(type, rows)) <= _LISTS:
        return list(itertools.chain.from_iterable(rows)), None, list(map(len, rows))
    names: list[str] = []
    values: list[float] = []
    lengths = []
    for index, row in enumerate(rows):
        before = len(names)
        try:
            _flatten(row, "", names, values)
        except TypeError as error:
            raise JpgmError(f"features: {describe(index)} has {error}.") from None
        lengths.append(len(names) - before)
    return names, values, lengths


def learn_attributes(named: Named, min_count: int) -> tuple[Vocabulary, Sparse]:
    """Keep the attributes that occur at least `min_count` times, in their order of appearance."""
    found: dict[str, int] = collections.defaultdict(itertools.count().__next__)
    try:
        ids = np.fromiter(map(found.__getitem__, named.names), np.int32, len(named.names))
        names = list(map(str.__str__, found))
    except TypeError:
        raise _not_a_string(named) from None
    kept = np.bincount(ids, minlength=len(found)) >= min_count
    vocabulary = Vocabulary(itertools.compress(names, kept))
    return vocabulary, _sparse(named, np.where(kept, np.cumsum(kept) - 1, -1)[ids], vocabulary)


def look_up(named: Named, vocabulary: Vocabulary, each: Each = map) -> Sparse:
    """Unknown attributes become empty slots."""
    try:
        ids = find_names(named.names, vocabulary, each)
    except TypeError:
        raise _not_a_string(named) from None
    return _sparse(named, ids, vocabulary)


def strongest(
    weights: Numbers, features: Sequence[Label], labels: Sequence[Label], n: int
) -> dict[Any, list[tuple[Any, float]]]:
    """For each label, the n features with the largest positive weights."""
    count, found = check_count("n", n), {}
    for label, own in zip(labels, np.asarray(weights).T, strict=True):
        best = np.argsort(-own, kind="stable")[:count]
        found[label] = [(features[at], float(own[at])) for at in best if own[at] > 0]
    return found


def strongest_rows(by_label: Mapping[Name, Sequence[tuple[Label, float]]]) -> TextRows:
    yield ["label", "strongest features"]
    for label, pairs in by_label.items():
        yield [str(label), ", ".join(f"{feature} ({weight:.2g})" for feature, weight in pairs)]


def _not_a_string(named: Named) -> JpgmError:
    at = next(at for at, name in enumerate(named.names) if not isinstance(name, str))
    row = named.describe(int(named.rows.sequence_of(at)))
    return JpgmError(f"features: {row} lists {named.names[at]!r}, not a string; values go in a dict.")


def _sparse(named: Named, ids: np.ndarray, vocabulary: Vocabulary) -> Sparse:
    values = np.ones(len(ids), np.float32) if named.values is None else np.array(named.values, float)
    return Sparse._from_fields(ids=ids, values=values, rows=named.rows, width=max(len(vocabulary.names), 1))


def _flatten(row: object, prefix: str, names: list[str], values: list[float]) -> None:
    """Append to `names` and `values`. Built-in types come first, as testing for abstract ones is slow."""
    if isinstance(row, _COLLECTIONS):
        # A set's order changes from one process to the next, and with it the rounding.
        own = sorted(map(_name, row)) if isinstance(row, set | frozenset) else map(_name, row)
        names += map(prefix.__add__, own)
        values += [1.0] * len(row)
        return
    if not isinstance(row, _MAPPINGS):
        raise TypeError(f"{row!r} in place of a list of names or a dict")
    for key, value in row.items():
        name = prefix + (key if type(key) is str else _name(key))
        if isinstance(value, str):
            names.append(f"{name}:{value}")
            values.append(1.0)
        elif isinstance(value, _NUMBERS) and abs(number := float(value)) < 3e38:
            names.append(name)
            values.append(number)
        elif isinstance(value, _COLLECTIONS + _MAPPINGS):
            _flatten(value, f"{name}:", names, values)
        else:
            raise TypeError(f"the value {value!r} for {name!r}, which is neither text nor a finite number")


def _name(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"{name!r} as the name of a feature, which is not a string")
    return str(name)
