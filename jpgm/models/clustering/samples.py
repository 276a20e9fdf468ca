"""A weighted sample of a large table, on which starts are chosen and tried."""

import dataclasses
from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from jpgm.core.errors import JpgmError
from jpgm.core.tracing import float_dtype
from jpgm.data.table import Table

_LEAST_ROWS, _ROWS_PER_COMPONENT = 16_000, 50
_CELLS_AT_ONCE = 2**21

Points = Float[np.ndarray, "row feature"]


def sample_for(
    rng: np.random.Generator, table: Table, points_of: Callable[[Table], Points], count: int, option: str
) -> tuple[Table, Points]:
    """The sample and its points, with the mean for missing values. A small table is its own sample.

    Half of the draws favour rows far from the mean, so that a small, distant cluster is not missed.
    """
    size = max(_LEAST_ROWS, _ROWS_PER_COMPONENT * count)
    if len(table) > size:
        table = _draw(rng, table, points_of, size, count)
    masked = np.ma.masked_invalid(points_of(table).astype(float))
    if masked.mask.all():
        raise JpgmError("x: it has no observed value to learn from.")
    points = np.where(masked.mask, masked.mean(axis=0).filled(0), masked.data)
    if (distinct := _count_distinct(points)) < count:
        raise JpgmError(f"{option}: it is {count:,}, but x has only {distinct:,} different rows.")
    return table, points


def _draw(
    rng: np.random.Generator, table: Table, points_of: Callable[[Table], Points], size: int, count: int
) -> Table:
    pilot = np.ma.masked_invalid(points_of(table[np.sort(rng.choice(len(table), size, replace=False))]))
    mean, spread = pilot.mean(axis=0, dtype=float).filled(0), pilot.std(axis=0, dtype=float).filled(0)
    unit = np.where(spread > 0, spread, spread.max() or 1)
    columns = 1 if table.is_sparse else np.prod(table.values.shape[1:], dtype=int)
    step = max(_CELLS_AT_ONCE // max(pilot.shape[1], columns), 1)
    far = np.empty(len(table), np.float32)
    for start in range(0, len(table), step):
        offsets = (points_of(table[start : start + step]) - mean) / unit
        offsets[np.isnan(offsets)] = 0
        far[start : start + step] = np.minimum(np.einsum("rf,rf->r", offsets, offsets), 1e20)
    shares = table.shares / np.float32(table.size / len(table))
    chances = far * shares
    chances *= len(table) / (chances.sum(dtype=float) or 1)
    chances += shares
    chances *= size / chances.sum(dtype=float)
    np.minimum(chances, 1, out=chances)
    kept = rng.random(len(table), np.float32) < chances
    if len(np.unique(far[kept])) < count:
        # The rows that differ may be very few.
        rare = np.unique(far, return_index=True)[1][:count]
        kept[rare], chances[rare] = True, 1
    rows = np.flatnonzero(kept)
    sample = table[rows]
    return dataclasses.replace(sample, weights=(sample.shares / chances[rows]).astype(float_dtype()))


def _count_distinct(points: Points) -> int:
    # Adding 0 turns -0 into 0, whose bytes differ.
    rows = np.ascontiguousarray(points + 0.0)
    return len(np.unique(rows.view(f"V{rows.itemsize * rows.shape[1]}")))
