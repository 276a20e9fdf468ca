"""Measuring features from their mean.

A feature far from zero is all but constant, and float32 can neither hold its changes nor fit them.
"""

import functools
from typing import cast

import numpy as np

from jpgm.core.tracing import AnyArray, float_dtype, numpy_for
from jpgm.data.sequences.layout import Layout
from jpgm.data.sparse import Sparse
from jpgm.learning.log_linear.columns import are_sparse
from jpgm.models.features.numeric import FeatureArray
from jpgm.runtime.datasets import Dataset

# Empty where every feature is measured from zero.
Origin = tuple[float, ...]


def find_origin(parts: Dataset[FeatureArray], width: int, deviations: float) -> Origin:
    """The mean of each feature that varies, and lies more standard deviations than this from zero."""
    rows, origin, candidates = parts.sum(len), np.zeros(width), np.arange(width)
    if are_sparse(parts, lambda x: x):
        # Only a feature that most rows hold can be far from zero. Indicators are left sparse.
        sparse = cast(Dataset[Sparse], parts)
        candidates = np.flatnonzero(sparse.sum(lambda x: _count_real_values(x, width)) > rows / 2)
        if not len(candidates):
            return ()
        parts = sparse.map(lambda x: _columns(x, candidates)[0])
    dense = parts.map(np.asarray)
    # Features of the wrong shape or type are left for a later check to name.
    if not dense.min(lambda x: x.shape[1:] == candidates.shape and x.dtype.kind in "biuf"):
        return ()
    add = functools.partial(np.einsum, dtype=float, casting="same_kind")
    mean, square = dense.sum(lambda x: (add("rf->f", x) / rows, add("rf,rf->f", x, x) / rows))
    if not np.isfinite(square).all():
        return ()
    # Where the variance cancels, it is far too small for that to change the answer.
    far = mean**2 > deviations**2 * (square - mean**2)
    if far.any():
        far &= dense.min(lambda x: x.min(axis=0)) < dense.max(lambda x: x.max(axis=0))
    origin[candidates[far]] = mean[far]
    return tuple(origin.tolist()) if far.any() else ()


def measured_from(origin: Origin, x: FeatureArray) -> FeatureArray:
    """Features of the wrong shape or type pass, for a later check to name."""
    if origin and isinstance(x, Sparse):
        return _sparse_measured_from(np.array(origin), x)
    if not origin or isinstance(x, Sparse) or x.shape[1:] != (len(origin),) or x.dtype.kind not in "biuf":
        return x
    whole = np.array([origin])
    if numpy_for(x) is np:
        return np.asarray(x) - whole
    # In two steps, because under a trace the origin itself would be rounded.
    coarse = whole.astype(float_dtype())
    return (x - coarse) - (whole - coarse)


def _count_real_values(x: Sparse, width: int) -> np.ndarray:
    ids, values = np.asarray(x.ids), np.asarray(x.values)
    return np.bincount(ids[(values != 1) & (values != 0) & (ids >= 0) & (ids < width)], minlength=width)


def _sparse_measured_from(origin: np.ndarray, x: Sparse) -> Sparse:
    """Every row gets one entry for each feature that has an origin, in place of those that it had."""
    far, xp = np.flatnonzero(origin), numpy_for(x)
    columns, taken = _columns(x, far)
    centred = measured_from(tuple(origin[far].tolist()), columns)
    owner = np.arange(len(x))
    order = np.argsort(np.append(owner.repeat(x.rows.lengths), owner.repeat(len(far))), kind="stable")
    ids = xp.append(xp.where(taken, np.int32(-1), x.ids), np.tile(far.astype(np.int32), len(x)))
    values = xp.append(x.values, centred)
    return x.replace(ids=ids[order], values=values[order], rows=Layout(x.rows.lengths + len(far)))


def _columns(x: Sparse, ids: np.ndarray) -> tuple[AnyArray, AnyArray]:
    """These features as a dense array, and which entries went into it."""
    xp, owner = numpy_for(x), np.arange(len(x)).repeat(x.rows.lengths)
    taken = xp.isin(x.ids, ids)
    cells = owner * len(ids) + xp.where(taken, xp.searchsorted(ids, x.ids), 0)
    values, size = xp.where(taken, x.values, 0), len(x) * len(ids)
    sums = np.bincount(cells, values, size) if xp is np else xp.bincount(cells, values, length=size)
    return sums.reshape(len(x), len(ids)), taken
