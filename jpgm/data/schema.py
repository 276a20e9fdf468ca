"""How a model finds its columns or words in what the user gives."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from jpgm.core.chunks import Chunks
from jpgm.core.errors import JpgmError, listing, suggestion
from jpgm.core.pytree import Pytree, static
from jpgm.data.ragged import Ragged, as_steps
from jpgm.data.sparse import as_csr
from jpgm.data.variables import as_names
from jpgm.data.vocabulary import Vocabulary, fill_gaps, holds_names
from jpgm.features import rows
from jpgm.data.text.attributes import learn_attributes, look_up
from jpgm.data.text.tokeniser import Tokeniser, is_text, tokenised
from jpgm.data.table import Encoded, Table
from jpgm.runtime import processes


class Schema(Pytree):
    """`names` are those of the columns; with `bags`, of the words that a row lists."""

    names: Vocabulary | None = static(default=None)
    bags: bool = static(default=False)
    tokeniser: Tokeniser | None = None

    def read(
        self, x: Any, width: int | None, frames: bool = False, sparse: bool = False, merge: bool = True
    ) -> Table:
        """Rows of `width` columns. Without `merge`, a sparse row may list a word twice."""
        if isinstance(x, Encoded):
            return Table(x, range(x.count))
        single = isinstance(x, str) or (isinstance(x, Mapping) and not any(map(np.ndim, x.values())))
        x = [x] if single else x
        if self.bags and self.names and (rows.are_named(x) or is_text(x)):
            x = look_up(rows.named(tokenised(x, self.tokeniser)), self.names)
        if (matrix := as_csr(x, width, merge)) is not None:
            if not sparse:
                raise JpgmError(
                    "x: only Multinomial and Bernoulli emissions take sparse rows; pass x.toarray()."
                )
            return Table(matrix, range(matrix.shape[0]), single)
        if self._is_labelled_row(x, width):
            x, single = x.to_frame().T, True
        x = self._in_order(x, width)
        if frames and getattr(x, "ndim", 0) == 2 and (hasattr(x, "columns") or x.dtype.kind == "O"):
            return Table(x, range(len(x)), single)
        is_scalar = not isinstance(x, list | tuple) and np.ndim(x) == 0
        values = _as_array([x] if is_scalar else x)
        if values.ndim == 1 and width:
            is_row = len(values) > 0 and (width > 1 or len(values) == 1)
            values, single = values.reshape(-1, len(values) if is_row else width), is_row
        elif values.shape[1:] == (1,) and not width:
            values = values[:, 0]
        return Table(values, range(len(values)), single or is_scalar)

    def positions(self, columns: Any, width: int, where: str) -> list[int]:
        """Columns go by label or by position."""
        names = self.names.names if self.names else ()
        known: dict[Any, int] = dict(self.names.ids) if self.names else {}
        # A number that labels any column is never a position.
        numbered = {int(name): at for name, at in known.items() if re.fullmatch(r"-?\d{1,18}", name)}
        known |= numbered or {at: at for at in range(width)}
        listed = [columns] if isinstance(columns, str | int | np.integer) else list(columns)
        for column in listed:
            if column not in known:
                raise JpgmError(
                    f"{where}: there is no column {column!r}{suggestion(column, names)} "
                    f"The columns are {listing(names or range(width))}."
                )
        found = [known[column] for column in listed]
        if len(set(found)) < len(found):
            raise JpgmError(f"{where}: it names a column twice.")
        return found

    def keeping(self, positions: list[int]) -> "Schema":
        return self.replace(names=self.names and Vocabulary(self.names.names[at] for at in positions))

    def _is_labelled_row(self, x: Any, width: int | None) -> bool:
        if not (hasattr(x, "to_frame") and hasattr(x, "index") and width and self.names):
            return False
        is_plain = list(x.index[:width]) == list(range(min(len(x), width)))
        return (width > 1 and not is_plain) or (len(x) == 1 and x.index[0] == self.names.names[0])

    def _in_order(self, x: Any, width: int | None) -> Any:
        if _are_records(x):
            cells = np.full((len(x), width or 1), None)
            for row, record in zip(cells, x, strict=True):
                row[self.positions(record, len(row), "x")] = list(record.values())
            return cells
        x = _as_frame(x)
        if not (self.names and hasattr(x, "columns")):
            return x
        if self.bags and self.names.names[0] not in x.columns:
            raise JpgmError("x: the model counts words, so pass the column of texts, not a DataFrame.")
        x = x.set_axis(list(map(str, x.columns)), axis=1)
        if absent := [name for name in self.names.names if name not in x.columns]:
            raise JpgmError(
                f"x: it has no column {listing(map(repr, absent))}; if that is unknown, fill it with NaN."
            )
        return x[list(self.names.names)]


def learn_schema(x: Any, tokeniser: Any, of_words: bool | None, merge: bool = True) -> tuple[Schema, Table]:
    """`of_words` says whether strings are words to be counted. With None, only plain text is."""
    processes.check_alone()
    if isinstance(x, Chunks):
        raise x.refusal()
    if not isinstance(tokeniser, Tokeniser | None):
        raise JpgmError(
            "tokeniser: expected a jpgm.Tokeniser; with one of your own, pass a list of words for each row."
        )
    if isinstance(x, str | Encoded) or not hasattr(x, "__len__"):
        raise JpgmError(f"x: expected rows to learn from, got a {type(x).__name__}.")
    are_texts = of_words is not False and is_text(x) and (of_words or not hasattr(x, "cat"))
    if tokeniser and not are_texts:
        raise JpgmError("tokeniser: it needs a list of texts in x, and a Multinomial or Bernoulli emission.")
    schema = Schema()
    if are_texts or (of_words and rows.are_named(x)):
        tokeniser = (tokeniser or Tokeniser()) if are_texts else None
        words, x = learn_attributes(
            rows.named(tokenised(x, tokeniser)), tokeniser.min_count if tokeniser else 1
        )
        if not words.names:
            raise JpgmError("x: it holds no words.")
        schema = Schema(words, True, tokeniser)
    elif of_words is None and not hasattr(x, "cat") and rows.are_named(x) and len(x) and not _are_records(x):
        raise JpgmError(
            "emission: for lists of words name jpgm.Multinomial, and for columns of names jpgm.Categorical."
        )
    if (matrix := as_csr(x, None, merge)) is not None:
        return schema, Table(matrix, range(matrix.shape[0]))
    x = _as_frame(x)
    names = column_names(x)
    # An array would not say that its numbers are categories or booleans.
    x = x.to_frame() if hasattr(x, "to_frame") and (hasattr(x, "cat") or x.dtype.kind == "b") else x
    values = x if hasattr(x, "columns") else _as_array(x)
    if values.ndim > 2 or values.shape[1:] == (0,):
        raise JpgmError(f"x: expected the shape [rows] or [rows, columns], got {list(values.shape)}.")
    return Schema(names), Table(values, range(len(values)))


def column_names(x: Any) -> Vocabulary | None:
    return (
        Vocabulary(as_names("x: its columns", map(str, x.columns)))
        if len(getattr(x, "columns", ()))
        else None
    )


def without_frame(values: Any) -> Any:
    if not hasattr(values, "columns"):
        return values
    array = _as_array(values)
    for name, column in values.items() if array.dtype.kind not in "biuf" else ():
        if _as_array(column.to_frame()).dtype.kind not in "biuf" and column.notna().any():
            raise JpgmError(f"x: column {name!r} holds {column.dtype} values, and here all must be numbers.")
    return array


def _as_array(x: Any) -> Any:
    if isinstance(x, Ragged):
        raise JpgmError("x: expected rows, not a Ragged batch of sequences; its rows are `x.values`.")
    values = as_steps("x", x)
    is_numbers = values.dtype.kind == "O" and values.ndim == 2 and not holds_names(values)
    return fill_gaps(values, np.nan) if is_numbers else values


def _as_frame(x: Any) -> Any:
    import pandas as pd

    if not (isinstance(x, Mapping) or _are_records(x)):
        return x
    try:
        return pd.DataFrame(x)
    except ValueError as error:
        raise JpgmError(f"x: a dict is one row, or columns of one length. {error}.") from None


def _are_records(x: Any) -> bool:
    return isinstance(x, list | tuple) and len(x) > 0 and all(isinstance(row, Mapping) for row in x)
