"""Error bars and convergence checks for the frequencies of indicators."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

LARGEST_R_HAT = 1.05
# With fewer effective draws than this, the standard errors are themselves unreliable.
ENOUGH_DRAWS = 100

Values = Float[np.ndarray, " indicator"]


class Estimate(NamedTuple):
    mean: Values
    stderr: Values
    ess: Values
    r_hat: Values


def have_mixed(r_hat: Values, ess: Values) -> bool:
    return bool(r_hat.max() <= LARGEST_R_HAT and ess.min() >= ENOUGH_DRAWS)


def summarise(counts: Int[np.ndarray, "2 chain indicator"], steps_per_half: int) -> Estimate:
    """Summarise the counts from the first and second half of each chain."""
    return summarise_moments(moments(counts), counts.shape[1], steps_per_half)


def moments(counts: Int[np.ndarray, "2 chain indicator"]) -> Int[np.ndarray, "3 indicator"]:
    """Sums over chains of the counts, the squares of each half's, and the squares of each whole chain's."""
    whole, sums = counts[0] + counts[1], np.empty((3, counts.shape[-1]), counts.dtype)
    np.einsum("ci->i", whole, out=sums[0])
    np.einsum("hci,hci->i", counts, counts, out=sums[1])
    np.einsum("ci,ci->i", whole, whole, out=sums[2])
    return sums


def summarise_moments(sums: Int[np.ndarray, "3 indicator"], num_chains: int, steps_per_half: int) -> Estimate:
    """Errors and diagnostics for the mean over all chains.

    stderr^2 = variance of the chains' means / chains, which needs no model of autocorrelation
    ess = p (1 - p) / stderr^2
    r_hat^2 = ((n - 1) / n * W + B) / W, with W within and B between half chains of n steps

    An indicator that never changed has `r_hat` 1 and a NaN `ess`.
    """
    kept = 2 * steps_per_half * num_chains
    mean = sums[0] / kept
    half_square, whole_square = sums[1] / (kept * steps_per_half), sums[2] / (2 * kept * steps_per_half)
    variance = np.maximum(whole_square - mean**2, 0) / (num_chains - 1)
    between = np.maximum(half_square - mean**2, 0) * 2 * num_chains / (2 * num_chains - 1)
    biased_within = mean - half_square
    within = biased_within * steps_per_half / (steps_per_half - 1)
    constant = (mean == 0) | (mean == 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        r_hat = np.sqrt((biased_within + between) / within)
        ess = np.minimum(mean * (1 - mean) / variance, kept)
    return Estimate(mean, np.sqrt(variance), ess, np.where(constant, 1, r_hat))


def with_room_for_the_unseen(stderr: Values, ess: Values | float) -> Values:
    """Widen errors by the rule of three: n draws without a state leave it up to 3 / n, at 95%."""
    return np.minimum(np.hypot(stderr, 3 / 1.96 / ess), 0.5)
