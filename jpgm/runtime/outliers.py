"""The size of a column's values, whatever its outliers."""

import numpy as np
from jaxtyping import Bool, Float, Int

from jpgm.runtime import processes

_ROWS_SAMPLED, _ONE_IN = 500, 50


def usual_sizes(x: Float[np.ndarray, "row column"]) -> Float[np.ndarray, " column"]:
    """What about nine in ten values lie within, in every process."""
    sample = np.sort(np.abs(x[:: max(len(x) // _ROWS_SAMPLED, 1)], dtype=float), axis=0)
    return processes.greatest(sample[(len(sample) - 1) * 9 // 10] if len(x) else np.zeros(x.shape[1]))


def small_size(values: Float[np.ndarray, " entry"]) -> float:
    """What about one in fifty of the values that are not zero lie within, or 0 if all are zero."""
    sizes = np.abs(values[:: max(len(values) // _ROWS_SAMPLED, 1)], dtype=float)
    sizes = np.sort(sizes[sizes > 0])
    return float(sizes[len(sizes) // _ONE_IN]) if len(sizes) else 0.0


def has_small_values(x: Float[np.ndarray, "row column"], limits: np.ndarray) -> Bool[np.ndarray, " column"]:
    """Whether each column's `small_size` is below its limit in any process, found without sorting."""
    sizes = np.abs(x[:: max(len(x) // _ROWS_SAMPLED, 1)])
    below = np.count_nonzero((sizes > 0) & (sizes < limits), axis=0)
    return processes.greatest(below > np.count_nonzero(sizes, axis=0) // _ONE_IN)


def usual_entry_sizes(
    columns: Int[np.ndarray, " entry"], values: Float[np.ndarray, " entry"], width: int
) -> Float[np.ndarray, " column"]:
    """The same for a table given by its entries, or 0 for a column with none."""
    sizes, counts = np.abs(values), np.bincount(columns, minlength=width)
    places = np.cumsum(counts) - counts + (counts - 1) * 9 // 10
    usual = np.zeros(width)
    usual[counts > 0] = sizes[np.lexsort((sizes, columns))[places[counts > 0]]]
    return processes.greatest(usual)
