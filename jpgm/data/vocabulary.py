"""The labels of states, symbols, classes, columns or words, in the order of their ids."""

import collections
import functools
import re
from collections.abc import Iterable
from typing import Any, Generic, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from jpgm.core.errors import JpgmError, listing
from jpgm.core.pytree import Digested
from jpgm.core.tracing import AnyArray, has_tracers
from jpgm.core.types import Label, is_interval, is_number
from jpgm.data.arrays import Encoded
from jpgm.data.missing import MISSING

Name = TypeVar("Name", covariant=True)


class Vocabulary(Digested, Generic[Name]):
    def __init__(self, names: Iterable[Name]) -> None:
        self.names = tuple(names)
        super().__init__(self.names)
        self.ids: dict[Any, int] = {name: index for index, name in enumerate(self.names)}

    @property
    def is_numeric(self) -> bool:
        return bool(self.names) and is_number(self.names[0])

    @functools.cached_property
    def takes_ids(self) -> bool:
        """Where labels are numbers other than 0, 1, 2 and so on, a number is a label and never an id."""
        return not self.is_numeric or self.names == tuple(range(len(self.names)))

    @functools.cached_property
    def missing_number(self) -> int:
        """What marks a missing value among numbers: -1, unless that is a label."""
        return int(min(self.ids)) - 1 if MISSING in self.ids else MISSING

    def find(self, value: Label) -> int | None:
        """The id of a label, which may also be given as its text; None if it is unknown."""
        if value in self.ids or is_number(value):
            return self.ids.get(value)
        return self._by_text.get(self._spelling(value))

    def decode(self, ids: AnyArray) -> Any:
        """The labels of some ids, with None for -1. Under a trace, an id stands in for all but a number."""
        if has_tracers(ids):
            return self.numbers(ids)
        ids = np.asarray(ids)
        if ids.size and (ids.dtype.kind not in "iu" or ids.min() < MISSING or ids.max() >= len(self.names)):
            raise JpgmError(f"paths: expected ids from 0 to {len(self.names) - 1}, or -1.")
        if self.is_numeric and ids.min(initial=0) >= 0:
            return np.array(self.names)[ids.astype(int)]
        return np.array([*self.names, None], object)[ids.astype(int)]

    def numbers(self, ids: AnyArray) -> Any:
        """For a numeric result: the ids, or the labels if ids could be mistaken for those."""
        if self.takes_ids:
            return ids
        table = np.array([*self.names, *[self.missing_number] * 2])
        return jnp.asarray(table)[ids] if has_tracers(ids) else table[np.asarray(ids)]

    @functools.cached_property
    def _by_text(self) -> dict[str, int]:
        return {self._spelling(name): index for index, name in enumerate(self.names)}

    def _spelling(self, label: object) -> str:
        """pandas writes 1 as 1.0, and (0, 5] as (0.0, 5.0], in a column that has NaN."""
        is_text = bool(self.names) and isinstance(self.names[0], str)
        return as_text(label) if is_text else re.sub(r"(?<=\d)\.0+(?!\d)", "", as_text(label))


def labels_or_ids(vocabulary: Vocabulary | None, ids: AnyArray) -> Any:
    return vocabulary.decode(ids) if vocabulary else jax.device_put(ids)


def numbers_or_ids(vocabulary: Vocabulary | None, ids: AnyArray) -> Any:
    return vocabulary.numbers(ids) if vocabulary else ids


def portable_ids(vocabulary: Vocabulary | None, ids: AnyArray) -> Any:
    """What `encode` returns. Ids that would be taken for labels are marked as encoded."""
    return Encoded(ids) if vocabulary and not vocabulary.takes_ids else ids


def as_label(value: object) -> Label:
    """Convert to a type that a saved model can hold. Anything else, such as a date, becomes its text."""
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    if is_interval(value) and is_number(value.left):
        return type(value)(as_label(value.left), as_label(value.right), value.closed)
    return cast(Label, value) if type(value) in (bool, int, float) else str(value)


def as_text(label: object) -> str:
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def as_labels(where: str, labels: object, allow_none: bool = False) -> tuple[Label, ...]:
    """Check that `labels` is an ordered collection of different labels of one kind."""
    if isinstance(labels, str | set | frozenset) or not isinstance(labels, Iterable):
        raise JpgmError(f"{where}: expected a list of names, got {labels!r}.")
    given = tuple(labels)
    if not given and not allow_none:
        raise JpgmError(f"{where}: expected at least one name.")
    for label in given:
        if isinstance(label, list | np.ndarray | None) or str(label) in ("", "<NA>") or label != label:
            raise JpgmError(f"{where}: names must be non-empty strings, or numbers; got {label!r}.")
    found = tuple(map(as_label, given))
    if len({float if type(label) is int else type(label) for label in found}) > 1:
        raise JpgmError(
            f"{where}: it has values such as {listing(sorted(map(repr, found)), 4)}; they must be all text, "
            "all numbers, all booleans or all intervals."
        )
    if len(set(found)) < len(found):
        raise JpgmError(f"{where}: {collections.Counter(found).most_common(1)[0][0]!r} is listed twice.")
    return found


def as_names(where: str, names: object, allow_none: bool = False) -> tuple[str, ...]:
    """Like `as_labels`, for what must be text."""
    names = names if isinstance(names, str | set | frozenset) or not isinstance(names, Iterable) else [*names]
    for name in names if isinstance(names, list) else ():
        if not isinstance(name, str) or not name:
            raise JpgmError(f"{where}: names must be non-empty strings, got {name!r}.")
    return cast(tuple[str, ...], as_labels(where, names, allow_none))


def optional_vocabulary(where: str, names: object, size: int | None = None) -> Vocabulary | None:
    vocabulary = None if names is None else Vocabulary(as_labels(where, names))
    return vocabulary if size is None else check_size(where, vocabulary, size)


def check_size(where: str, vocabulary: Vocabulary | None, size: int) -> Vocabulary | None:
    if vocabulary and len(vocabulary.names) != size:
        raise JpgmError(f"{where}: expected {size} names, got {len(vocabulary.names)}.")
    return vocabulary
