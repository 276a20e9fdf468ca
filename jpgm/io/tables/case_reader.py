"""Reading cases from a CSV or Parquet file, and finding its states where no network declares them."""

import collections
import operator
import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jpgm.core.errors import JpgmError, listing
from jpgm.data.networks.cases import marked
from jpgm.data.networks.variables import Variables
from jpgm.inference.evidence import UNOBSERVED
from jpgm.io.files import NUMBER, PARQUET_SUFFIXES, inner_suffix
from jpgm.io.loose_names import LooseNames, fold
from jpgm.io.tables.case_columns import assign_columns
from jpgm.io.tables.csv_table import CsvTable
from jpgm.io.tables.records import CaseTable, CellChunk, Cells

_CELLS_AT_ONCE = 400_000
_SHORT_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,3})?")
_MISSING_MARK = re.compile(r"na|n/a|nan|null|\?|#n/a|#[a-z/0]+[!?]")
_SUMMARY = re.compile(r"(grand )?total:?")
_MANY_STATES = 20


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
        self._table: CaseTable
        if inner_suffix(path) in PARQUET_SUFFIXES:
            from jpgm.io.tables.parquet import ParquetTable

            self._table = ParquetTable(path)
        else:
            self._table = CsvTable(path, states, id_columns, encoding)
            self.empty_rows = self._table.empty_rows
        self._columns, ids, others = assign_columns(self._table, states, id_columns)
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
        """The states that each column shows."""
        header = [fold(self._table.header[position]) for position in self._columns]

        def cases() -> Iterator[tuple[int, list[str]]]:
            for rows, columns in self._chunks(0):
                for row, *cells in zip(rows, *(columns[at].texts for at in self._columns), strict=True):
                    if not any(map(str.strip, cells)):
                        continue
                    if all(map(operator.eq, map(fold, cells), header)):
                        raise JpgmError(f"{self._where(row)}: it repeats the header; a file holds one table.")
                    yield row, cells

        return _survey_columns(str(self._path), list(self._columns.values()), cases())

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


def _survey_columns(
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
    columns = {name: _column(source, name, counts[at], firsts[at]) for at, name in enumerate(names)}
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
        if _SHORT_NUMBER.fullmatch(key) and (other := values.setdefault(Decimal(key), key)) != key:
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
