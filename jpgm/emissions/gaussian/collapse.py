"""Telling a Gaussian that owes its likelihood to the floor from one that fits the data."""

import numpy as np
from jaxtyping import Float

from jpgm.emissions.gaussian.densities import AT_FLOOR
from jpgm.emissions.gaussian.floor import SHARE_OF_SPREAD, floor_of_rows

# So many rows at either end of a rounded column are a real pile, as of unlit pixels or top ratings.
_PILE = 10
# Rounding below this share of the spread is too fine to hold up a state that lies on a line.
_FINE = 0.01

Factors = Float[np.ndarray, "state dim *dim"]


def has_collapsed(
    rows: Float[np.ndarray, "step dim"], means: Float[np.ndarray, "state dim"], scales: Factors, few: float
) -> bool:
    """Whether a state rests on the floor, except on a pile or on over the share `few` of the rows."""
    floor = floor_of_rows(rows, np.ones(rows.shape[1]))
    unit = np.maximum(3 * floor.numerical, AT_FLOOR * floor.rounding)
    steps = floor.step
    is_fine = floor.rounding < _FINE * floor.numerical / SHARE_OF_SPREAD
    for mean, scale in zip(means, scales, strict=True):
        relative = (scale.T / unit).T
        rests = floor.varies & (np.linalg.norm(relative.reshape(len(unit), -1), axis=1) < 1)
        if not all(_is_real(rows[:, at], mean[at], steps[at], few) for at in np.flatnonzero(rests)):
            return True
        if is_flat(relative[floor.varies & is_fine & ~rests]):
            return True
    return False


def is_flat(scale: Float[np.ndarray, "dim *other"]) -> bool:
    """Whether the standard deviation is below 1 in some direction."""
    lengths = np.linalg.svd(scale, compute_uv=False) if scale.ndim == 2 and scale.size else scale
    return bool((lengths < 1).any())


def _is_real(column: np.ndarray, value: float, step: float, few: float) -> bool:
    values = column[~np.isnan(column)]
    count = np.sum(np.abs(values - value) < step / 2)
    at_end = min(value - values.min(), values.max() - value) < step / 2
    return bool(count > few * len(values) or (at_end and count >= _PILE))
