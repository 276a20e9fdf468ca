"""The forms in which users pass data, at once or in `Chunks`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, TypeAlias, Union

import jax
import numpy as np

from jpgm.core.errors import JpgmError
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


class Chunks:
    """Data that is read a part at a time, in every pass of a fit or as a query's results are iterated.

    Args:
        source: A collection of chunks, or a function that returns a new iterator over them on each call.
            Each chunk is a batch of whole rows, sequences or documents, in any form that the model takes.
    """

    def __init__(self, source: Iterable[object] | Callable[[], Iterable[object]]) -> None:
        if isinstance(source, Iterator):
            raise JpgmError(
                "source: an iterator can be read only once; pass a function that makes it, as in "
                "jpgm.Chunks(lambda: (read(path) for path in paths))."
            )
        self._source = source if callable(source) and not isinstance(source, Iterable) else _checked(source)
        self._last: Any = None

    def __iter__(self) -> Iterator[Any]:
        chunks = iter(self._source if isinstance(self._source, Iterable) else _checked(self._source()))
        if chunks is self._last:
            raise JpgmError("source: it returned the same iterator again; each call must make a new one.")
        self._last = chunks
        return chunks

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise self.refusal()

    def __repr__(self) -> str:
        return "Chunks(read as you iterate)"

    @staticmethod
    def refusal() -> JpgmError:
        return JpgmError(
            "x: this takes no Chunks. log_prob, marginals and mode do, with a result that must be iterated, "
            "and so does fitting, except for LDA."
        )


def _checked(chunks: object) -> Iterable[object]:
    if isinstance(chunks, str | bytes) or hasattr(chunks, "shape") or not isinstance(chunks, Iterable):
        found = type(chunks).__name__
        raise JpgmError(f"source: expected chunks, or a function that gives them; got a {found}.")
    return chunks
