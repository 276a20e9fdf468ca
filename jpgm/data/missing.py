"""What counts as missing, in every model."""

import numbers
from collections.abc import Mapping
from typing import Any, cast

import numpy as np
from jaxtyping import Bool

from jpgm.core.errors import JpgmError
from jpgm.core.types import Values, pd

# The ids of a missing value, and of a symbol that a learnt model does not have.
MISSING, UNSEEN = -1, -2
_RARE = 20


def is_null(values: Values) -> Bool[np.ndarray, "..."]:
    """None, NaN, pandas' NA and NaT, and the empty string."""
    if values.dtype.kind in "biuf":
        return cast(np.ndarray, values != values)
    cells = np.asarray(values, object)
    return np.where(pd.isna(cells), "", cells) == ""


def is_missing(values: Values, minus_one_is_a_value: bool | np.ndarray = False) -> Bool[np.ndarray, "..."]:
    """Null, or the -1 that marks a missing id or count."""
    null = is_null(values)
    cells = values if values.dtype.kind in "biuf" else np.where(null, 0, np.asarray(values, object))
    return null | ((cells == MISSING) & np.logical_not(minus_one_is_a_value))


def fill_nulls(values: Values, filler: float) -> np.ndarray:
    """Put `filler` in place of the nulls, and convert to a numeric array if the rest are numbers."""
    cells = np.asarray(values, object)
    return np.array(np.where(is_null(cells), filler, cells).tolist()).reshape(cells.shape)


def refuse_signed(where: str, counts: Mapping[Any, int], as_values: str = "a pandas Categorical") -> None:
    """Refuse data whose -1 may be a value and not missing: beside 1 alone, or other negative numbers.

    `counts` says how often each value occurs. Signs of changes have a stray 0 now and then.
    """
    found = {value for value in counts if isinstance(value, numbers.Real)}
    are_signs = found - {0} == {-1, 1} and _RARE * counts.get(0, 0) < min(counts[-1], counts[1])
    if are_signs or (MISSING in found and min(found) < MISSING):
        beside = f"1 but {'hardly any' if 0 in found else 'no'} 0" if are_signs else min(found)
        raise JpgmError(
            f"{where}: it holds -1 and {beside}, so -1 could be a value or mark a missing one. For a value, "
            f"pass {as_values}; for a missing one, write None or mask it."
        )


def count_values(values: Values) -> dict[Any, int]:
    return dict(zip(*(own.tolist() for own in np.unique(values, return_counts=True)), strict=True))
