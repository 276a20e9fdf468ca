"""Measuring dense features from their mean.

A feature far from zero is all but constant, and float32 can neither hold its changes nor fit them.
"""

from typing import Any

import numpy as np

from jpgm.core.errors import JpgmError
from jpgm.core.tracing import float_dtype, has_tracers
from jpgm.data.sparse import Sparse
from jpgm.runtime import processes
from jpgm.runtime.outliers import usual_sizes

# Empty where every feature is measured from zero.
Origin = tuple[float, ...]


def find_origin(x: Any, deviations: float) -> Origin:
    """The mean of each feature that varies, and lies more standard deviations than this from zero."""
    if isinstance(x, Sparse) or x.dtype.kind not in "iuf" or not len(x) or not np.isfinite(x).all():
        return ()
    x = np.asarray(x)
    mean = x.mean(axis=0, dtype=float)
    far = (np.abs(mean) > deviations * x.std(axis=0, dtype=float)) & (x != x[0]).any(axis=0)
    return tuple(np.where(far, mean, 0).tolist()) if far.any() else ()


def near_means(x: np.ndarray, weight: np.ndarray, deviations: float) -> np.ndarray:
    """Each feature's mean in all processes, or 0 if that is more standard deviations than this from zero.

    Taking off a constant's mean would leave only rounding, and a far mean cannot be put back in float32.
    One that an outlier has dragged far from the usual values would round those away.
    """
    sums = np.einsum("r,rf->f", weight, x, dtype=float), np.einsum("r,rf,rf->f", weight, x, x, dtype=float)
    (first, second), count = processes.total((sums, weight.sum(dtype=float)))
    mean, square = first / count, second / count
    limit = deviations * np.minimum(np.sqrt(np.maximum(square - mean**2, 0)), usual_sizes(x))
    return np.where(np.abs(mean) < limit, mean, 0)


def measured_from(origin: Origin, x: Any) -> Any:
    """Features of the wrong shape or type pass, for a later check to name."""
    if origin and isinstance(x, Sparse):
        raise JpgmError("x: this model centres its features, so it takes a dense array or a DataFrame.")
    if not origin or x.shape[1:] != (len(origin),) or x.dtype.kind not in "biuf":
        return x
    whole = np.array([origin])
    coarse = whole.astype(float_dtype())
    return (x - coarse) - (whole - coarse) if has_tracers(x) else np.asarray(x) - whole
