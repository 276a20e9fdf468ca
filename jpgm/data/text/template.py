"""CRF++ feature templates. %x[row, column] stands for a cell, with the row counted from the current token."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jpgm.core.errors import JpgmError
from jpgm.data.sequences.layout import Layout
from jpgm.data.text.attributes import Named

_MACRO = re.compile(r"%x\s*\[\s*([-+]?\d{1,9})\s*,\s*(\d{1,9})\s*\]", re.IGNORECASE)

Cell = tuple[int, int]


class Line(NamedTuple):
    """`pattern` has a {} for each cell."""

    pattern: str
    cells: tuple[Cell, ...]


class Template(NamedTuple):
    """U lines describe a token, and B lines with macros the move into it. A lone B asks for transitions."""

    state: tuple[Line, ...]
    edge: tuple[Line, ...]
    has_transitions: bool

    @property
    def columns(self) -> set[int]:
        return {column for line in self.state + self.edge for _, column in line.cells}


@functools.lru_cache(maxsize=8)
def parse_template(text: str, source: str = "template") -> Template:
    lines: dict[str, list[Line]] = {"U": [], "B": []}
    for number, written in enumerate(re.split(r"\r\n?|\n", text.removeprefix("\ufeff")), 1):
        line = written.strip()
        if not line or line.startswith("#"):
            continue
        parts = _MACRO.split(re.sub(r"\s+#.*", "", line))
        if line[0].upper() not in lines:
            raise JpgmError(f"{source}, line {number}: expected U, B or # at the start, got {line[:40]!r}.")
        if any(re.search(r"%|x\[", literal, re.IGNORECASE) for literal in parts[::3]):
            raise JpgmError(f"{source}, line {number}: a macro is written %x[row,column]; got {line[:60]!r}.")
        pattern = "{}".join(literal.replace("{", "{{").replace("}", "}}") for literal in parts[::3])
        cells = tuple(zip(map(int, parts[1::3]), map(int, parts[2::3]), strict=True))
        if not cells and len(pattern.split()) > 1:
            raise JpgmError(f"{source}, line {number}: {line[:40]!r} is no feature; a comment begins with #.")
        lines[line[0].upper()].append(Line(pattern, cells))
    edge = tuple(line for line in lines["B"] if line.cells)
    template = Template(tuple(lines["U"]), edge, len(edge) < len(lines["B"]))
    if not template.columns:
        raise JpgmError(f"{source}: it has no %x[row,column] macro; expected the text of a CRF++ template.")
    return template


def read_columns(
    template: Template, tokens: Sequence[str | Sequence[str]], layout: Layout
) -> dict[int, np.ndarray]:
    """The columns that the template uses. A token is a list of cells, or else its only cell."""
    rows = [(token,) if isinstance(token, str) else token for token in tokens]
    used = template.columns
    needed = max(used) + 1
    for index, row in enumerate(rows):
        if not isinstance(row, list | tuple | np.ndarray) or len(row) < needed:
            problem = f"the template needs a list of at least {needed} columns"
        elif len(row) != len(rows[0]):
            problem = f"the first token has {len(rows[0])} columns"
        elif not all(isinstance(row[column], str) for column in used):
            problem = "its columns must be strings"
        else:
            continue
        place = layout.describe(index, ("token", "sentence"))
        raise JpgmError(f"features: {place} is {tokens[index]!r}, but {problem}.")
    return {column: np.array([row[column] for row in rows], object) for column in used}


def expand(lines: Sequence[Line], columns: dict[int, np.ndarray], layout: Layout, skip_first: bool) -> Named:
    """One attribute for each line and token. With `skip_first`, none for a sentence's first token."""
    before = np.arange(layout.total) - np.repeat(layout.starts, layout.lengths)
    after = np.repeat(layout.lengths, layout.lengths) - 1 - before
    tokens = np.flatnonzero(before >= skip_first)

    @functools.cache
    def shifted(row: int, column: int) -> np.ndarray:
        cells = columns[column].take(tokens + row, mode="clip")
        # Cells past either end read _B-1, _B-2, ... and _B+1, _B+2, ..., as in CRF++.
        beyond = np.minimum(before[tokens] + row, 0) + np.maximum(row - after[tokens], 0)
        cells[beyond != 0] = [f"_B{distance:+d}" for distance in beyond[beyond != 0].tolist()]
        return cells

    names = np.empty((len(tokens), len(lines)), object)
    for slot, line in enumerate(lines):
        cells = [shifted(*cell) for cell in line.cells]
        names[:, slot] = list(map(line.pattern.format, *cells)) if cells else line.pattern.format()
    return Named(names.ravel().tolist(), None, Layout((before >= skip_first) * len(lines)))
