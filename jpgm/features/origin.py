"""Measuring dense features from their mean.

A feature far from zero is all but constant, and float32 can neither hold its changes nor fit them.
"""

from typing import Any

import numpy as np

from jpgm.core.errors import JpgmError
from jpgm.core.sparse import Sparse
from jpgm.core.tracing import float_dtype, has_tracers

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


def measured_from(origin: Origin, x: Any) -> Any:
    """Features of the wrong shape or type pass, for a later check to name."""
    if origin and isinstance(x, Sparse):
        raise JpgmError("x: this model centres its features, so it takes a dense array or a DataFrame.")
    if not origin or x.shape[1:] != (len(origin),) or x.dtype.kind not in "biuf":
        return x
    whole = np.array([origin])
    coarse = whole.astype(float_dtype())
    return (x - coarse) - (whole - coarse) if has_tracers(x) else np.asarray(x) - whole
