"""What the readers and writers of tables pass between them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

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
