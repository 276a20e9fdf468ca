"""The rows, labels and sample weights that a classifier takes."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from jpgm.core.checks import as_real_array
from jpgm.core.errors import JpgmError
from jpgm.core.ragged import Ragged, as_ragged
from jpgm.core.sparse import Sparse
from jpgm.core.tracing import float_dtype
from jpgm.features.attributes import Named, read_attributes

# A feature whose mean is within this many standard deviations of zero is left where it is.
_NEAR_ORIGIN = 8


def are_named(x: Any) -> bool:
    """Whether the rows are lists or dicts of named features, and not numbers."""
    if not isinstance(x, list | tuple):
        return False
    first = next((row for row in x if not isinstance(row, list | tuple) or row), "")
    return isinstance(first[0] if isinstance(first, list | tuple) else first, str | Mapping | set | frozenset)


def named(x: Any) -> Named:
    return read_attributes(x, "row {}".format)


def numeric(x: Any) -> Any:
    return as_ragged(
        "x",
        x.to_numpy(float)
        if hasattr(x, "select_dtypes") and x.select_dtypes(exclude=["number", "bool"]).empty
        else x,
        allow_sparse=True,
    ).values


def listed(x: Any) -> list[Any]:
    if isinstance(x, str | Mapping) or not isinstance(x, Iterable):
        raise JpgmError(f"x: expected a list with one input a row, got {x!r}.")
    return list(x)


def as_labels(labels: Any, truth_as_ids: bool = True) -> Ragged:
    known = as_ragged("labels", labels)
    return (
        known.replace(values=known.values.astype(np.int32))
        if truth_as_ids and known.values.dtype == bool
        else known
    )


def find_origin(x: Any) -> tuple[float, ...]:
    """Beside a bias, a feature far from zero is all but constant, and float32 cannot fit the two apart."""
    if isinstance(x, Sparse) or x.dtype.kind not in "iuf" or not len(x) or not np.isfinite(x).all():
        return ()
    mean = np.mean(np.asarray(x), axis=0, dtype=float)
    far = np.abs(mean) > _NEAR_ORIGIN * np.std(np.asarray(x), axis=0, dtype=float)
    return tuple(np.where(far, mean, 0).tolist()) if far.any() else ()


def measured_from(origin: tuple[float, ...], x: Any) -> Any:
    if origin and isinstance(x, Sparse):
        raise JpgmError("x: this model centres its features, so it takes a dense array.")
    fits = origin and x.shape[1:] == (len(origin),) and x.dtype.kind in "biuf"
    return x - np.array([origin]) if fits else x


def check_sample_weight(sample_weight: Any, count: int) -> Float[np.ndarray, " row"]:
    shares = np.ones(count) if sample_weight is None else as_real_array("sample_weight", sample_weight)
    if shares.shape != (count,) or not (np.isfinite(shares) & (shares >= 0)).all():
        raise JpgmError(f"sample_weight: expected {count} finite numbers, none of them negative.")
    if not shares.any():
        raise JpgmError("x: there is no row, or none with any weight.")
    return shares.astype(float_dtype())
