"""What counts as missing, in every model."""

import numbers
from collections.abc import Collection
from typing import Any

import numpy as np
from jaxtyping import Bool

from jpgm.core.errors import JpgmError

# The ids of a missing value, and of a symbol that a learnt model does not have.
MISSING, UNSEEN = -1, -2


def is_blank(values: Any) -> Bool[np.ndarray, "..."]:
    """None, NaN, pandas' NA and NaT, and the empty string."""
    if values.dtype.kind in "biuf":
        return values != values
    import pandas as pd

    cells = np.asarray(values, object)
    return np.where(pd.isna(cells), "", cells) == ""


def is_missing(values: Any, minus_one_is_a_value: Any = False) -> Bool[np.ndarray, "..."]:
    """Blank, or the -1 that stands for a blank among ids and counts."""
    blank = is_blank(values)
    cells = values if values.dtype.kind in "biuf" else np.where(blank, 0, np.asarray(values, object))
    return blank | ((cells == MISSING) & np.logical_not(minus_one_is_a_value))


def fill_blanks(values: Any, filler: float) -> np.ndarray:
    """Turn objects that are numbers or blank into a numeric array, if they can be."""
    cells = np.asarray(values, object)
    return np.array(np.where(is_blank(cells), filler, cells).tolist()).reshape(cells.shape)


def refuse_signed(where: str, distinct: Collection[Any], as_values: str = "a pandas Categorical") -> None:
    """Beside 1 alone, or beside other negative numbers, -1 is as likely a value as a gap."""
    found = {value for value in distinct if isinstance(value, numbers.Real)}
    if MISSING in found and (found == {-1, 1} or min(found) < MISSING):
        raise JpgmError(
            f"{where}: it holds -1 and {'1 but no 0' if min(found) == MISSING else min(found)}, so -1 could "
            f"be a value or mark a missing one. For a value, pass {as_values}; for a missing one, "
            "write None or mask it."
        )
