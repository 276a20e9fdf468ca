"""The size of a column's values, whatever its outliers."""

import numpy as np
from jaxtyping import Float, Int

from jpgm.runtime import processes

_ROWS_SAMPLED = 500


def usual_sizes(x: Float[np.ndarray, "row column"]) -> Float[np.ndarray, " column"]:
    """What about nine in ten values lie within, in every process."""
    sample = np.sort(np.abs(x[:: max(len(x) // _ROWS_SAMPLED, 1)], dtype=float), axis=0)
    return processes.greatest(sample[(len(sample) - 1) * 9 // 10] if len(x) else np.zeros(x.shape[1]))


def usual_entry_sizes(
    columns: Int[np.ndarray, " entry"], values: Float[np.ndarray, " entry"], width: int
) -> Float[np.ndarray, " column"]:
    """The same for a table given by its entries, or 0 for a column with none."""
    sizes, counts = np.abs(values), np.bincount(columns, minlength=width)
    places = np.cumsum(counts) - counts + (counts - 1) * 9 // 10
    usual = np.zeros(width)
    usual[counts > 0] = sizes[np.lexsort((sizes, columns))[places[counts > 0]]]
    return processes.greatest(usual)
