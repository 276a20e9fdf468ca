"""Standard errors, effective sample sizes and R-hat, from sums that chains keep in place of their draws."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Real

LARGEST_R_HAT = 1.05
# With fewer effective draws than this, the standard errors are themselves unreliable.
ENOUGH_DRAWS = 100

Values = Float[np.ndarray, "*quantity"]
Moments = Real[np.ndarray, "3 *quantity"]


class Estimate(NamedTuple):
    """What any sampler finds. `num_kept` draws have a non-zero weight. Without chains, `r_hat` is NaN."""

    mean: Values
    stderr: Values
    ess: Values
    r_hat: Values
    num_samples: int
    num_kept: int
    converged: bool = False
    block_sizes: tuple[int, ...] | None = None


def moments(sums: Real[np.ndarray, "part chain *quantity"]) -> Moments:
    """From the sum of the draws in each part of each chain: the total, and the squares by part and by chain.

    The moments of groups of chains add up.
    """
    whole = sums.sum(axis=0, dtype=sums.dtype)
    squares = np.einsum("pc...,pc...->...", sums, sums), np.einsum("c...,c...->...", whole, whole)
    return np.stack([whole.sum(axis=0, dtype=sums.dtype), *squares])


@np.errstate(divide="ignore", invalid="ignore")
def summarise(
    sums: Moments, shape: tuple[int, int, int], squares: Values | None = None, slack: float = 0
) -> Estimate:
    """Diagnose draws of the `shape` [parts, chains, n]. Two parts a chain give the split R-hat.

    stderr^2 = variance of the chains' means / chains, which needs no model of autocorrelation
    ess = variance of the draws / stderr^2
    r_hat^2 = (n - 1) / n + B / (W + slack), with W the variance within parts and B that of their means

    `squares` sums the draws' squares, and indicators need none. A constant has `r_hat` 1 and a NaN `ess`.
    """
    parts, chains, n = shape
    kept = parts * chains * n
    mean, part_square, chain_square = sums[0] / kept, sums[1] / (kept * n), sums[2] / (kept * n * parts)
    square = mean if squares is None else squares / kept
    error = np.maximum(chain_square - mean**2, 0) / (chains - 1)
    between = np.maximum(part_square - mean**2, 0) * parts * chains / (parts * chains - 1)
    within = np.maximum(square - part_square, 0) * n / (n - 1) + slack
    r_hat = np.where(between + within == 0, 1, np.sqrt((n - 1) / n + between / within))
    return Estimate(mean, np.sqrt(error), np.minimum((square - mean**2) / error, kept), r_hat, kept, kept)


def split_r_hat(draws: Float[np.ndarray, "chain draw"]) -> float:
    """NaN with under four draws a chain. Of an odd number, the middle one is left out."""
    half = draws.shape[1] // 2
    if half < 2:
        return np.nan
    # Centred, so that the squares do not cancel.
    parts = np.stack([draws[:, :half], draws[:, -half:]]) - draws[0, -1]
    return float(summarise(moments(parts.sum(axis=2)), parts.shape, np.sum(parts**2)).r_hat)


def with_room_for_the_unseen(stderr: Values, ess: Values | float) -> Values:
    """Widen errors by the rule of three: n draws without a state leave it up to 3 / n, at 95%."""
    return np.minimum(np.hypot(stderr, 3 / 1.96 / ess), 0.5)
