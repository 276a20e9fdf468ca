"""The rows, labels and sample weights that a model of rows takes."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from jpgm.core.checks import as_real_array
from jpgm.core.errors import JpgmError, NoDataError, listing
from jpgm.core.tracing import float_dtype
from jpgm.data.ragged import Ragged, as_ragged
from jpgm.data.variables import as_names
from jpgm.data.vocabulary import Vocabulary
from jpgm.data.text.attributes import Named, read_attributes

_WEIGHT_RANGE = 1e30


def are_named(x: Any) -> bool:
    """Whether the rows are lists or dicts of named features, and not numbers."""
    if not isinstance(x, list | tuple):
        # Such as a Series of lists of words.
        return getattr(x, "ndim", 0) == 1 and x.dtype.kind == "O" and are_named(list(x))
    first = next((row for row in x if not isinstance(row, list | tuple) or row), "")
    return isinstance(first[0] if isinstance(first, list | tuple) else first, str | Mapping | set | frozenset)


def named(x: Any) -> Named:
    return read_attributes(list(x), "row {}".format)


def column_names(x: Any) -> Vocabulary | None:
    """A DataFrame's columns, if they are names."""
    names = list(getattr(x, "columns", ()))
    if not names or not all(isinstance(name, str) for name in names):
        return None
    return Vocabulary(as_names("x: its columns", names))


def numeric(x: Any, features: Vocabulary | None = None) -> Any:
    """Where the features have names, those of a DataFrame, or of one of its rows, are found by name."""
    if isinstance(x, Mapping):
        raise JpgmError("x: it is one dict; pass a list with one for each row.")
    if features and hasattr(x, "axes"):
        if absent := [name for name in features.names if name not in x.axes[-1]]:
            raise JpgmError(
                f"x: it has no column {listing(map(repr, absent))}. Pass the model's features as columns, "
                'or rows as dicts, from .to_dict("records").'
            )
        x = x[list(features.names)]
        x = x if x.ndim == 2 else np.array(x.tolist())
    return as_ragged("x", x, allow_sparse=True).values


def listed(x: Any) -> list[Any]:
    if isinstance(x, str | Mapping) or not isinstance(x, Iterable):
        raise JpgmError(f"x: expected a list with one input a row, got {x!r}.")
    return list(x.to_dict("records") if hasattr(x, "to_dict") and hasattr(x, "columns") else x)


def as_labels(labels: Any, truth_as_ids: bool = True) -> Ragged:
    known = as_ragged("labels", labels)
    return (
        known.replace(values=known.values.astype(np.int32))
        if truth_as_ids and known.values.dtype == bool
        else known
    )


def check_sample_weight(sample_weight: Any, count: int) -> Float[np.ndarray, " row"]:
    shares = np.ones(count) if sample_weight is None else as_real_array("sample_weight", sample_weight)
    if shares.shape != (count,) or not (np.isfinite(shares) & (shares >= 0)).all():
        raise JpgmError(f"sample_weight: expected {count} finite numbers, none of them negative.")
    if not shares.any():
        raise NoDataError("x: there is no row, or none with any weight.")
    if not 1 / _WEIGHT_RANGE <= shares.max() <= _WEIGHT_RANGE:
        raise JpgmError(f"sample_weight: the largest is {shares.max():g}; scale them nearer to 1.")
    return shares.astype(float_dtype())
