"""The states that the columns of a file of cases show, where no network declares them."""

import collections
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import NamedTuple

from jpgm.core.errors import JpgmError, listing
from jpgm.io.loose_names import fold

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,3})?")
_MISSING_MARK = re.compile(r"na|n/a|nan|null|\?|#n/a|#[a-z/0]+[!?]")
_SUMMARY = re.compile(r"(grand )?total:?")
_MANY_STATES = 20


class SeenStates(NamedTuple):
    """`once` holds the row of each state that only one case has."""

    states: list[str]
    once: dict[str, int]


def survey_columns(
    source: str, names: Sequence[str], cases: Iterable[tuple[int, Sequence[str]]]
) -> dict[str, SeenStates]:
    """Of spellings that differ in case or spaces, the commonest stands. What cannot be a state is refused."""
    counts = [collections.Counter[str]() for _ in names]
    firsts: list[dict[str, int]] = [{} for _ in names]
    row = 0
    for row, cells in cases:
        for cell, count, first in zip(cells, counts, firsts, strict=True):
            count[cell] += 1
            first.setdefault(cell, row)
    columns = {
        name: _column(source, name, count, first)
        for name, count, first in zip(names, counts, firsts, strict=True)
    }
    for column in columns.values():
        for state, place in column.once.items():
            if place == row and _SUMMARY.fullmatch(fold(state)):
                raise JpgmError(f"{source}, row {row}: it looks like a row of totals, not a case; delete it.")
    return columns


def _column(source: str, name: str, counts: collections.Counter[str], firsts: dict[str, int]) -> SeenStates:
    spellings: dict[str, list[str]] = {}
    for cell, _ in counts.most_common():
        spellings.setdefault(fold(cell), []).append(cell)
    spellings.pop("", None)
    values: dict[Decimal, str] = {}
    for key, (cell, *_) in spellings.items():
        where = f"{source}, row {firsts[cell]}: {name} is {cell.strip()!r}"
        if _MISSING_MARK.fullmatch(key):
            raise JpgmError(
                f"{where}. If that marks a missing value, name it with --blank; if it is a state, rename it."
            )
        if _NUMBER.fullmatch(key) and (other := values.setdefault(Decimal(key), key)) != key:
            raise JpgmError(f"{where}, and elsewhere {other!r}; write the number in one way.")
    numeric = len(values) == len(spellings)
    order = [values[value] for value in sorted(values)] if numeric else sorted(spellings)
    states = [spellings[key][0].strip() for key in order]
    measured = numeric and any(value != int(value) for value in values)
    if len(states) > _MANY_STATES and (measured or 2 * len(states) > counts.total()):
        raise JpgmError(
            f"{source}: {name} has {len(states):,} different values, such as {listing(states[:3])}; "
            "cut measurements into a few intervals first."
        )
    rare = (cell for cell, *others in spellings.values() if not others and counts[cell] == 1)
    return SeenStates(states, {cell.strip(): firsts[cell] for cell in rare})
