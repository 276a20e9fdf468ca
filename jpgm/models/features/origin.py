"""Measuring features from their mean.

A feature far from zero is all but constant, and float32 can neither hold its changes nor fit them.
"""

from typing import Any

import numpy as np

from jpgm.core.layout import Layout
from jpgm.core.tracing import float_dtype, has_tracers, numpy_for
from jpgm.data.sparse import Sparse
from jpgm.runtime import processes
from jpgm.runtime.outliers import has_small_values, usual_sizes

# Empty where every feature is measured from zero.
Origin = tuple[float, ...]
_MOST_ABOVE_SMALL = 300


def find_origin(x: Any, deviations: float) -> Origin:
    """The mean of each feature that varies, and lies more standard deviations than this from zero."""
    if isinstance(x, Sparse):
        return _find_sparse_origin(x, deviations)
    if x.dtype.kind not in "iuf" or not len(x) or not np.isfinite(x).all():
        return ()
    x = np.asarray(x)
    mean = x.mean(axis=0, dtype=float)
    far = (np.abs(mean) > deviations * x.std(axis=0, dtype=float)) & (x != x[0]).any(axis=0)
    return tuple(np.where(far, mean, 0).tolist()) if far.any() else ()


def near_means(x: np.ndarray, weight: np.ndarray, deviations: float) -> np.ndarray:
    """Each feature's mean in all processes, or 0 if that is more standard deviations than this from zero.

    Taking off a constant's mean would leave only rounding, and a far mean cannot be put back in float32.
    One that large values have dragged far from the usual or the small ones would round those away.
    """
    sums = np.einsum("r,rf->f", weight, x, dtype=float), np.einsum("r,rf,rf->f", weight, x, x, dtype=float)
    (first, second), count = processes.total((sums, weight.sum(dtype=float)))
    mean, square = first / count, second / count
    limit = deviations * np.minimum(np.sqrt(np.maximum(square - mean**2, 0)), usual_sizes(x))
    is_near = (np.abs(mean) < limit) & ~has_small_values(x, np.abs(mean) / _MOST_ABOVE_SMALL)
    return np.where(is_near, mean, 0)


def measured_from(origin: Origin, x: Any) -> Any:
    """Features of the wrong shape or type pass, for a later check to name."""
    if origin and isinstance(x, Sparse):
        return _sparse_measured_from(np.array(origin), x)
    if not origin or x.shape[1:] != (len(origin),) or x.dtype.kind not in "biuf":
        return x
    whole = np.array([origin])
    coarse = whole.astype(float_dtype())
    return (x - coarse) - (whole - coarse) if has_tracers(x) else np.asarray(x) - whole


def _find_sparse_origin(x: Sparse, deviations: float) -> Origin:
    """Only a feature that most rows hold can be far from zero. Indicators are left sparse."""
    ids, values = np.asarray(x.ids), np.asarray(x.values)
    if not (real := (values != 1) & (values != 0) & (ids >= 0)).any():
        return ()
    found, counts = np.unique(ids[real], return_counts=True)
    common = found[counts > len(x) / 2]
    if not len(common) or not (means := find_origin(_columns(x, common)[0], deviations)):
        return ()
    origin = np.zeros(max(x.width or 0, ids.max() + 1))
    origin[common] = means
    return tuple(origin.tolist())


def _sparse_measured_from(origin: np.ndarray, x: Sparse) -> Sparse:
    """Every row gets one entry for each feature that has an origin, in place of those that it had."""
    far, xp = np.flatnonzero(origin), numpy_for(x)
    columns, taken = _columns(x, far)
    centred = measured_from(tuple(origin[far].tolist()), columns)
    owner = np.arange(len(x))
    order = np.argsort(np.append(owner.repeat(x.rows.lengths), owner.repeat(len(far))), kind="stable")
    return x.replace(
        ids=xp.append(xp.where(taken, np.int32(-1), x.ids), np.tile(far.astype(np.int32), len(x)))[order],
        values=xp.append(x.values, centred)[order],
        rows=Layout(x.rows.lengths + len(far)),
    )


def _columns(x: Sparse, ids: np.ndarray) -> tuple[Any, Any]:
    """These features as a dense array, and which entries went into it."""
    xp, owner = numpy_for(x), np.arange(len(x)).repeat(x.rows.lengths)
    taken = xp.isin(x.ids, ids)
    cells = owner * len(ids) + xp.where(taken, xp.searchsorted(ids, x.ids), 0)
    values, size = xp.where(taken, x.values, 0), len(x) * len(ids)
    sums = np.bincount(cells, values, size) if xp is np else xp.bincount(cells, values, length=size)
    return sums.reshape(len(x), len(ids)), taken
