"""The known labels of rows."""

from typing import Any

import numpy as np

from jpgm.core.errors import JpgmError
from jpgm.core.layout import RowLayout
from jpgm.core.tracing import has_tracers
from jpgm.data.ragged import Ragged
from jpgm.data.vocabulary import MISSING
from jpgm.features.rows import as_labels


def read_labels(where: str, labels: Any, count: int) -> Ragged:
    """Names or ids. Whole floats are ids, since that is what pandas makes of ids with blanks."""
    values = as_labels(labels).values
    if values.shape != (count,):
        raise JpgmError(
            f"{where}: expected one for each of {count:,} rows, got the shape {list(values.shape)}."
        )
    if values.dtype.kind == "O" and any(isinstance(value, bool | np.bool_) for value in values):
        values = np.array([int(v) if isinstance(v, bool | np.bool_) else v for v in values], object)
    if values.dtype.kind == "f" and not has_tracers(values):
        ids = np.where(np.isnan(values), MISSING, values)
        values = ids.astype(np.int64) if ((ids == ids.round()) & (np.abs(ids) < 2**31)).all() else values
    return Ragged(values, RowLayout(range(count)))
