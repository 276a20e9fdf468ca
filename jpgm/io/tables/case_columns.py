"""Which columns of a table of cases are variables, and which are only carried along."""

import collections
import difflib
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jpgm.core.errors import JpgmError, suggestion
from jpgm.io.loose_names import LooseNames, VariableNames, fold
from jpgm.io.tables.records import CaseTable

_CELLS_JUDGED = 1000
_NEAR = 0.7
_FEW_VALUES = 20
_COLUMNS_NAMED = 50


class ColumnRoles(NamedTuple):
    """By position in the header. `ids` label the rows, and `others` are plainly not variables."""

    variables: dict[int, str]
    ids: list[int]
    others: list[int]


def assign_columns(
    table: CaseTable, states: Mapping[str, Sequence[str]], id_columns: Sequence[str]
) -> ColumnRoles:
    """`states` holds each variable's states, or none while they are not known."""
    where, names, wanted = table.header_place, VariableNames(list(states)), LooseNames(id_columns)
    for name in id_columns:
        if name not in LooseNames(table.header):
            raise JpgmError(f"{where}: there is no id column {name!r}{suggestion(name, table.header)}")
    columns = ColumnRoles({}, [0] if table.has_row_labels else [], [])
    for position, cell in enumerate(table.header):
        if cell in wanted or (fold(cell) == "id" and cell not in names):
            columns.ids.append(position)
        elif cell in names:
            name = names.resolve(cell, where)
            if name in columns.variables.values():
                raise JpgmError(f"{where}: there are two columns for {name}.")
            columns.variables[position] = name
        elif cell.strip():
            columns.others.append(position)
    if columns.others:
        _refuse_possible_variables(table, states, columns)
    return columns


def _refuse_possible_variables(
    table: CaseTable, states: Mapping[str, Sequence[str]], columns: ColumnRoles
) -> None:
    """Evidence under a misspelt or different heading must not be passed over."""
    present, problems = set(columns.variables.values()), []
    for position, cells in _filled_cells(table, columns.others).items():
        heading = table.header[position].strip()[:60]
        hint = _likeness(heading, cells, states, present) if present else suggestion(heading, list(states))
        if hint:
            problems.append(f"no variable {heading!r}{hint}")
    if problems:
        more = f" There are {len(problems) - _COLUMNS_NAMED:,} more." * (len(problems) > _COLUMNS_NAMED)
        raise JpgmError(
            f"{table.header_place}: there is {' There is '.join(problems[:_COLUMNS_NAMED])}{more} "
            "Name a column that is not a variable with --id."
        )


def _likeness(
    heading: str, cells: collections.Counter[str], states: Mapping[str, Sequence[str]], present: set[str]
) -> str:
    """End a sentence with the reason to take the column for a variable, or give "" if there is none."""
    near = [name for name in states if _are_near(heading, name)]
    fitting = [name for name in states if _are_mostly(cells, states[name])]
    if meant := [name for name in near if name not in present or name in fitting]:
        return f"; did you mean {max(meant, key=lambda name: _similarity(heading, name))!r}?"
    if absent := [name for name in fitting if name not in present]:
        return f", but its cells are states of {absent[0]}, which has no column."
    if not any(states.values()) and 0 < len(cells) <= min(cells.total() // 2, _FEW_VALUES):
        return " in the arcs, but its cells repeat as states do."
    return ""


def _are_near(heading: str, name: str) -> bool:
    words, own = (set(re.findall(r"[^\W_]+", fold(text))) for text in (heading, name))
    is_part = len(name) > 2 and bool(words and own) and (own <= words or words <= own)
    return is_part or _similarity(heading, name) >= _NEAR


def _similarity(heading: str, name: str) -> float:
    return difflib.SequenceMatcher(None, fold(heading), fold(name)).ratio()


def _are_mostly(cells: collections.Counter[str], states: Sequence[str]) -> bool:
    return 2 * sum(cells[state] for state in set(map(fold, states))) >= cells.total() > 0


def _filled_cells(table: CaseTable, positions: list[int]) -> dict[int, collections.Counter[str]]:
    """Count the first cells of these columns that are not blank."""
    filled = {position: collections.Counter[str]() for position in positions}
    for chunk in table.chunks(_CELLS_JUDGED):
        short = [position for position in positions if filled[position].total() < _CELLS_JUDGED]
        if not short:
            break
        for position in short:
            filled[position].update(map(fold, filter(str.strip, chunk.columns[position].texts)))
    return filled
