"""What the readers and writers of tables pass between them."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Float

MOST_TABLE_BYTES = 2 * 2**30


class Cells(NamedTuple):
    """Some rows of one column as text. `values` is the same as an array, where the column has a type."""

    texts: Sequence[str]
    values: Any = None


class CellChunk(NamedTuple):
    """`rows` are the row numbers in the file, and `columns` follow the header."""

    rows: Sequence[int]
    columns: list[Cells]


class Results(NamedTuple):
    """Some rows of output: the columns that label them, then their numbers."""

    labels: Sequence[Cells]
    numbers: Float[np.ndarray, "row column"]


class CaseTable(Protocol):
    """`has_row_labels` says that the first column has no heading but is in use."""

    header: list[str]
    header_place: str
    has_row_labels: bool

    def chunks(self, size: int) -> Iterator[CellChunk]: ...
