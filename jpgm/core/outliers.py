"""The size of a column's values, whatever its outliers."""

import numpy as np
from jaxtyping import Float

from jpgm.core import processes

_ROWS_SAMPLED = 500


def usual_sizes(x: Float[np.ndarray, "row column"]) -> Float[np.ndarray, " column"]:
    """What about nine in ten values lie within, in every process."""
    sample = np.sort(np.abs(x[:: max(len(x) // _ROWS_SAMPLED, 1)], dtype=float), axis=0)
    return processes.greatest(sample[(len(sample) - 1) * 9 // 10] if len(x) else np.zeros(x.shape[1]))
