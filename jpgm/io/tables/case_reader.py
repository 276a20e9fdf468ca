"""Reading cases from a CSV or Parquet file, and finding its states where no network declares them."""

import difflib
import operator
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Int

from jpgm.core.errors import JpgmError, listing, suggestion
from jpgm.data.networks.cases import marked
from jpgm.data.networks.variables import Variables
from jpgm.inference.evidence import UNOBSERVED
from jpgm.io.files import NUMBER, PARQUET_SUFFIXES, inner_suffix
from jpgm.io.loose_names import LooseNames, VariableNames, fold
from jpgm.io.tables.csv_table import CsvTable
from jpgm.io.tables.records import CellChunk, Cells

if TYPE_CHECKING:
    from jpgm.io.tables.parquet import ParquetTable

_Table: TypeAlias = "CsvTable | ParquetTable"
# Each variable's states, or none while they are not known.
_States = Mapping[str, Sequence[str]]

_CELLS_AT_ONCE = 400_000
_SHORT_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,3})?")
_MISSING_MARK = re.compile(r"na|n/a|nan|null|\?|#n/a|#[a-z/0]+[!?]")
_SUMMARY = re.compile(r"(grand )?total:?")
_MANY_STATES = 20
_CELLS_JUDGED = 1000
_NEAR = 0.7
_COLUMNS_NAMED = 50


class CaseChunk(NamedTuple):
    """`rows` are the cases' row numbers in the file, and `carried` the columns that are not variables."""

    rows: Sequence[int]
    carried: list[Cells]
    states: Int[np.ndarray, "case variable"]


class SeenStates(NamedTuple):
    """`once` holds the row of each state that only one case has."""

    states: list[str]
    once: dict[str, int]


class CaseReader:
    """Iterating gives the cases in chunks. Given only the variables' names, it can only `survey` the file.

    `carried_names` lists the columns that are not variables, and `other_names` those that are no ids either.
    Once read, `empty_rows` lists the rows of a CSV file that were skipped, as they hold nothing.
    """

    def __init__(
        self,
        path: Path,
        variables: Variables | Sequence[str],
        id_columns: Sequence[str] = (),
        missing_marks: Sequence[str] = (),
        encoding: str | None = None,
    ) -> None:
        self._path, self._variables, self._missing_marks = path, variables, set(map(fold, missing_marks))
        states = variables.states if isinstance(variables, Variables) else dict.fromkeys(variables, ())
        self.empty_rows: list[int] = []
        self._table: _Table
        if inner_suffix(path) in PARQUET_SUFFIXES:
            from jpgm.io.tables.parquet import ParquetTable

            self._table = ParquetTable(path)
        else:
            self._table = CsvTable(path, states, id_columns, encoding)
            self.empty_rows = self._table.empty_rows
        self._columns, ids, others = _assign_columns(self._table, states, id_columns)
        self._carried = sorted(ids + others)
        self.carried_names = [self._table.header[position].strip() for position in self._carried]
        self.other_names = [self._table.header[position].strip() for position in others]

    def __iter__(self) -> Iterator[CaseChunk]:
        variables = self._variables
        assert isinstance(variables, Variables)
        for chunk in self._chunks(sum(variables.sizes)):
            states = np.full((len(chunk.rows), len(variables.names)), UNOBSERVED, np.int32)
            for position, name in self._columns.items():
                ids = self._state_ids(variables, name, chunk.columns[position], chunk.rows)
                states[:, variables.position(name, "header")] = ids
            carried = [chunk.columns[position] for position in self._carried]
            yield CaseChunk(chunk.rows, carried, marked(variables, states))

    def survey(self) -> dict[str, SeenStates]:
        """The states that each column shows. What cannot be a state is refused."""
        header, last = [fold(self._table.header[position]) for position in self._columns], 0
        counts = [Counter[str]() for _ in header]
        firsts: list[dict[str, int]] = [{} for _ in header]
        for rows, columns in self._chunks(0):
            for row, *cells in zip(rows, *(columns[at].texts for at in self._columns), strict=True):
                if not any(map(str.strip, cells)):
                    continue
                if all(map(operator.eq, map(fold, cells), header)):
                    raise JpgmError(f"{self._where(row)}: it repeats the header; a file holds one table.")
                last = row
                for cell, count, first in zip(cells, counts, firsts, strict=True):
                    count[cell] += 1
                    first.setdefault(cell, row)
        names = enumerate(self._columns.values())
        seen = {name: _seen_states(self._path, name, counts[at], firsts[at]) for at, name in names}
        only_in_last = (state for own in seen.values() for state, row in own.once.items() if row == last)
        if any(_SUMMARY.fullmatch(fold(state)) for state in only_in_last):
            raise JpgmError(f"{self._where(last)}: it looks like a row of totals, not a case; delete it.")
        return seen

    def _chunks(self, results_per_row: int) -> Iterator[CellChunk]:
        size = max(_CELLS_AT_ONCE // max(len(self._table.header), results_per_row, 1), 256)
        for chunk in self._table.chunks(size):
            for position in self._columns if self._missing_marks else ():
                cells = chunk.columns[position]
                texts = ["" if fold(text) in self._missing_marks else text for text in cells.texts]
                chunk.columns[position] = cells._replace(texts=texts)
            yield chunk

    def _state_ids(self, variables: Variables, name: str, cells: Cells, rows: Sequence[int]) -> list[int]:
        states, ids = LooseNames(variables.states[name]), {}
        for text in dict.fromkeys(cells.texts):
            if not text.strip():
                ids[text] = UNOBSERVED
                continue
            index = cells.texts.index(text)
            where = self._where(rows[index])
            is_number = cells.values is not None and isinstance(cells.values[index].as_py(), int | float)
            state = _equal_state(text, variables.states[name]) if is_number else text
            found = variables.find_state(name, state)
            if found is None:
                found = variables.state_position(name, states.resolve(state, where), where)
            ids[text] = found
        return list(map(ids.__getitem__, cells.texts))

    def _where(self, row: int) -> str:
        return f"{self._path}, row {row}"


def _equal_state(number: str, states: Sequence[str]) -> str:
    """A number in a typed column has no spelling, so 1 also means a state named 1.0."""
    if number in states or not NUMBER.fullmatch(number):
        return number
    equal = [state for state in states if NUMBER.fullmatch(state) and Decimal(state) == Decimal(number)]
    return equal[0] if len(equal) == 1 else number


def _seen_states(path: Path, name: str, counts: Counter[str], firsts: dict[str, int]) -> SeenStates:
    """Of spellings that differ in case or spaces, the commonest stands."""
    spellings: dict[str, list[str]] = {}
    for cell, _ in counts.most_common():
        spellings.setdefault(fold(cell), []).append(cell)
    spellings.pop("", None)
    values: dict[Decimal, str] = {}
    for key, (cell, *_) in spellings.items():
        where = f"{path}, row {firsts[cell]}: {name} is {cell.strip()!r}"
        if _MISSING_MARK.fullmatch(key):
            raise JpgmError(
                f"{where}. If that marks a missing value, name it with --blank; if it is a state, rename it."
            )
        if _SHORT_NUMBER.fullmatch(key) and (other := values.setdefault(Decimal(key), key)) != key:
            raise JpgmError(f"{where}, and elsewhere {other!r}; write the number in one way.")
    numeric = len(values) == len(spellings)
    order = [values[value] for value in sorted(values)] if numeric else sorted(spellings)
    states = [spellings[key][0].strip() for key in order]
    measured = numeric and any(value != int(value) for value in values)
    if len(states) > _MANY_STATES and (measured or 2 * len(states) > counts.total()):
        raise JpgmError(
            f"{path}: {name} has {len(states):,} different values, such as {listing(states[:3])}; "
            "cut measurements into a few intervals first."
        )
    rare = (cell for cell, *others in spellings.values() if not others and counts[cell] == 1)
    return SeenStates(states, {cell.strip(): firsts[cell] for cell in rare})


def _assign_columns(
    table: _Table, states: _States, id_columns: Sequence[str]
) -> tuple[dict[int, str], list[int], list[int]]:
    """By position in the header: the variables, the rows' ids, and what is plainly not a variable."""
    where, names, wanted = table.header_place, VariableNames(list(states)), LooseNames(id_columns)
    for name in id_columns:
        if name not in LooseNames(table.header):
            raise JpgmError(f"{where}: there is no id column {name!r}{suggestion(name, table.header)}")
    variables, ids, others = dict[int, str](), [0] if table.has_row_labels else [], []
    for position, cell in enumerate(table.header):
        if cell in wanted or (fold(cell) == "id" and cell not in names):
            ids.append(position)
        elif cell in names:
            name = names.resolve(cell, where)
            if name in variables.values():
                raise JpgmError(f"{where}: there are two columns for {name}.")
            variables[position] = name
        elif cell.strip():
            others.append(position)
    if others:
        _refuse_possible_variables(table, states, others, set(variables.values()))
    return variables, ids, others


def _refuse_possible_variables(table: _Table, states: _States, others: list[int], present: set[str]) -> None:
    """Evidence under a misspelt or different heading must not be passed over."""
    problems = []
    for position, cells in _filled_cells(table, others).items():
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


def _likeness(heading: str, cells: Counter[str], states: _States, present: set[str]) -> str:
    """End a sentence with the reason to take the column for a variable, or give "" if there is none."""
    near = [name for name in states if _are_near(heading, name)]
    fitting = [name for name in states if _are_mostly(cells, states[name])]
    if meant := [name for name in near if name not in present or name in fitting]:
        return f"; did you mean {max(meant, key=lambda name: _similarity(heading, name))!r}?"
    if absent := [name for name in fitting if name not in present]:
        return f", but its cells are states of {absent[0]}, which has no column."
    if not any(states.values()) and 0 < len(cells) <= min(cells.total() // 2, _MANY_STATES):
        return " in the arcs, but its cells repeat as states do."
    return ""


def _are_near(heading: str, name: str) -> bool:
    words, own = (set(re.findall(r"[^\W_]+", fold(text))) for text in (heading, name))
    is_part = len(name) > 2 and bool(words and own) and (own <= words or words <= own)
    return is_part or _similarity(heading, name) >= _NEAR


def _similarity(heading: str, name: str) -> float:
    return difflib.SequenceMatcher(None, fold(heading), fold(name)).ratio()


def _are_mostly(cells: Counter[str], states: Sequence[str]) -> bool:
    return 2 * sum(cells[state] for state in set(map(fold, states))) >= cells.total() > 0


def _filled_cells(table: _Table, positions: list[int]) -> dict[int, Counter[str]]:
    """Count the first cells of these columns that are not blank."""
    filled = {position: Counter[str]() for position in positions}
    for chunk in table.chunks(_CELLS_JUDGED):
        short = [position for position in positions if filled[position].total() < _CELLS_JUDGED]
        if not short:
            break
        for position in short:
            filled[position].update(map(fold, filter(str.strip, chunk.columns[position].texts)))
    return filled
