"""The forms in which users pass data. Queries that stream also take `Chunks` of them."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias, Union

import jax
import numpy as np

from jpgm.core.types import Column, Label, SparseMatrix, pd
from jpgm.data.arrays import Encoded
from jpgm.data.sequences.ragged import Ragged, Steps
from jpgm.data.sparse import Sparse

# One row or step: a value, a vector, a text, a list of words, or values by column name.
Row: TypeAlias = Label | Column | Mapping[str, Label | None] | None
# A table of independent rows, or a single one.
Rows: TypeAlias = Union[
    Row, Sequence[Row], Mapping[str, Column], "pd.DataFrame", Sparse, SparseMatrix, Encoded
]
# One sequence [steps, ...], or a batch of them.
Sequences: TypeAlias = Steps | Sequence[Row] | Ragged
# The class of each row, or the state of each step.
Labels: TypeAlias = Union[Label, Column, Sequence[Column], "pd.DataFrame", Encoded, Ragged]
# What is observed in a network: one case by name, a table of cases, or state ids [..., variables].
Evidence: TypeAlias = Union[
    Mapping[str, Label | None], "pd.Series", "pd.DataFrame", jax.Array, np.ndarray, None
]
