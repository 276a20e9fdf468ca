"""Reading cases from a CSV file, as spreadsheets save it."""

import csv
import functools
import itertools
import operator
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jpgm.core.errors import JpgmError, suggestion
from jpgm.data.variables import Variables
from jpgm.factor_graph.evidence import UNOBSERVED
from jpgm.io.files import read_text
from jpgm.io.loose_names import LooseNames, fold
from jpgm.io.states_seen import Column, survey_columns

_MOST_BYTES = 2 * 2**30
_SEPARATORS = ",;\t|"
_ROWS_SEARCHED_FOR_HEADER = 50
_CELLS_AT_ONCE = 400_000
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


class CaseChunk(NamedTuple):
    """`rows` are the cases' row numbers in the file, and `ids` the cells carried through."""

    rows: list[int]
    ids: list[list[str]]
    states: Int[np.ndarray, "case variable"]


class CaseReader:
    """Iterating gives the cases in chunks. `blank_rows` then lists skipped rows that held separators."""

    def __init__(
        self, path: Path, variables: Variables, id_columns: Sequence[str] = (), blanks: Sequence[str] = ()
    ) -> None:
        self._path, self._variables, self._blanks = path, variables, set(map(fold, blanks))
        self._text = read_text(path, _MOST_BYTES)
        self._names = LooseNames(variables.names)
        self._separator, self._header_row, self._header = self._find_header(id_columns)
        self._id_positions: list[int] = []
        self._columns: dict[int, str] = {}
        self._assign_columns(id_columns)
        self._refuse_cases_above_header()
        self.id_names = [self._header[position].strip() for position in self._id_positions]
        self.blank_rows: list[int] = []

    def __iter__(self) -> Iterator[CaseChunk]:
        cases = self._cases()
        size = max(_CELLS_AT_ONCE // max(len(self._header), sum(self._variables.sizes)), 256)
        while chunk := list(itertools.islice(cases, size)):
            rows = [row for row, _ in chunk]
            columns = list(zip(*(cells for _, cells in chunk), strict=False))
            states = np.full((len(chunk), len(self._variables.names)), UNOBSERVED, np.int32)
            for position, name in self._columns.items():
                states[:, self._variables.position(name, "header")] = self._state_ids(
                    name, columns[position], rows
                )
            yield CaseChunk(
                rows,
                [[cells[position].strip() for position in self._id_positions] for _, cells in chunk],
                states,
            )

    def survey(self) -> dict[str, Column]:
        """The states that each column shows."""
        header = [fold(self._header[position]) for position in self._columns]

        def cases() -> Iterator[tuple[int, list[str]]]:
            for row, cells in self._cases():
                own = [cells[position] for position in self._columns]
                if all(map(operator.eq, map(fold, own), header)):
                    raise JpgmError(f"{self._where(row)}: it repeats the header; a file holds one table.")
                yield row, own

        return survey_columns(str(self._path), list(self._columns.values()), cases())

    def _records(self, separator: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
        read: list[str] = []

        def lines() -> Iterator[str]:
            for match in _LINE.finditer(self._text):
                read.append(match[0])
                yield match[0]
            # The extra line is an empty record, unless a quotation still open swallows it.
            yield "\n"

        reader = functools.partial(csv.reader, delimiter=separator, skipinitialspace=True)
        row, cells = 1, list[str]()
        try:
            for cells in reader(lines()):
                # A stray quotation mark merges rows, so a record of several lines must be well formed.
                if strict and len(read) > 1:
                    next(reader(read, strict=True))
                read.clear()
                yield row, cells
                row += 1
        except csv.Error as error:
            if strict:
                raise JpgmError(f"{self._where(row)}: {error}; is a quotation mark left open?") from None
        if cells and strict:
            raise JpgmError(f"{self._where(row - 1)}: a quotation mark is left open.")

    def _find_header(self, id_columns: Sequence[str]) -> tuple[str, int, list[str]]:
        """Take the row and separator that give the most known names, then the most cells."""
        ids = LooseNames([*id_columns, "id"])
        candidates = []
        for separator in _SEPARATORS:
            filled = (
                record for record in self._records(separator, strict=False) if "".join(record[1]).strip()
            )
            candidates += [
                (separator, *record) for record in itertools.islice(filled, _ROWS_SEARCHED_FOR_HEADER)
            ]
        if not candidates:
            raise JpgmError(f"{self._path}: the file is empty; it needs a header row of variable names.")

        def rank(candidate: tuple[str, int, list[str]]) -> tuple[int, int, int]:
            _, row, cells = candidate
            known = len({fold(cell) for cell in cells if cell in self._names or cell in ids})
            return known, 0 if known else sum(bool(cell.strip()) for cell in cells), -row

        return max(candidates, key=rank)

    def _refuse_cases_above_header(self) -> None:
        """Titles are skipped, but what looks like another table must not be lost."""
        states = LooseNames([state for names in self._variables.states.values() for state in names])
        above = itertools.islice(self._records(self._separator, strict=False), self._header_row - 1)
        filled = [(row, cells) for row, cells in above if "".join(cells).strip()]
        for (row, upper), (_, lower) in itertools.pairwise(filled):
            if any(cell in self._names for cell in upper) or any(cell in states for cell in lower):
                raise JpgmError(
                    f"{self._where(row)}: it looks like a header with cases below it, but row "
                    f"{self._header_row} is a header too. A file can hold only one table."
                )

    def _assign_columns(self, id_columns: Sequence[str]) -> None:
        where, wanted = self._where(self._header_row), LooseNames(id_columns)
        for name in id_columns:
            if name not in LooseNames(self._header):
                raise JpgmError(f"{where}: there is no id column {name!r}{suggestion(name, self._header)}")
        for position, cell in enumerate(self._header):
            if cell in wanted or (fold(cell) == "id" and cell not in self._names):
                self._id_positions.append(position)
            elif cell in self._names:
                name = self._names.resolve(cell, where)
                if name in self._columns.values():
                    raise JpgmError(f"{where}: there are two columns for {name}.")
                self._columns[position] = name
            elif cell.strip():
                hint = suggestion(cell.strip(), self._variables.names)
                raise JpgmError(
                    f"{where}: there is no variable {cell.strip()[:60]!r}{hint} If it is another column, "
                    "name it with --id."
                )
        # pandas and R write their row labels under an empty heading.
        first_cells = (
            cells[0]
            for row, cells in self._records(self._separator, strict=True)
            if row > self._header_row and cells
        )
        if not self._header[0].strip() and any(cell.strip() for cell in first_cells):
            self._id_positions.insert(0, 0)

    def _cases(self) -> Iterator[tuple[int, list[str]]]:
        used = {*self._columns, *self._id_positions}
        width = max(used) + 1
        last = self._header_row
        gaps = [position for position in range(width) if position not in used]
        for row, cells in itertools.islice(
            self._records(self._separator, strict=True), self._header_row, None
        ):
            joined = "".join(cells)
            if not joined.strip():
                if len(cells) >= width or (width == 1 and not cells):
                    self.blank_rows.append(row)
                continue
            if len(cells) < width:
                hint = "; is a quotation mark left open?" if "\n" in joined else "."
                raise JpgmError(
                    f"{self._where(row)}: it has {len(cells)} cells, but the header has {width}{hint}"
                )
            if (gaps or len(cells) > width) and (
                stray := "".join([*(cells[gap] for gap in gaps), *cells[width:]]).strip()
            ):
                raise JpgmError(f"{self._where(row)}: {stray[:60]!r} is in a column that has no heading.")
            last = row
            yield (
                row,
                ["" if fold(cell) in self._blanks else cell for cell in cells] if self._blanks else cells,
            )
        # Empty lines at the end of a file are no cases.
        if width == 1:
            self.blank_rows = [row for row in self.blank_rows if row < last]

    def _state_ids(self, name: str, cells: Sequence[str], rows: list[int]) -> list[int]:
        states, ids = LooseNames(self._variables.states[name]), {}
        for cell in dict.fromkeys(cells):
            where = self._where(rows[cells.index(cell)])
            ids[cell] = (
                self._variables.state_position(name, states.resolve(cell, where), where)
                if cell.strip()
                else UNOBSERVED
            )
        return list(map(ids.__getitem__, cells))

    def _where(self, row: int) -> str:
        return f"{self._path}, row {row}"
