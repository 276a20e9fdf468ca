"""Error bars and convergence checks for the frequencies of indicators."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

Values = Float[np.ndarray, " indicator"]


class Estimate(NamedTuple):
    mean: Values
    stderr: Values
    ess: Values
    r_hat: Values


def summarise(counts: Int[np.ndarray, "2 chain indicator"], steps_per_half: int) -> Estimate:
    """Summarise the counts from the first and second half of each chain.

    stderr^2 = variance of the chains' means / chains, which needs no model of autocorrelation
    ess = p (1 - p) / stderr^2
    r_hat^2 = ((n - 1) / n * W + B) / W, with W within and B between half chains of n steps

    An indicator that never changed has `r_hat` 1 and a NaN `ess`.
    """
    halves = counts / steps_per_half
    chains = halves.mean(axis=0)
    mean = chains.mean(axis=0)
    variance = chains.var(axis=0, ddof=1) / len(chains)
    biased_within = (halves * (1 - halves)).mean(axis=(0, 1))
    within = biased_within * steps_per_half / (steps_per_half - 1)
    constant = (mean == 0) | (mean == 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        r_hat = np.sqrt((biased_within + halves.var(axis=(0, 1), ddof=1)) / within)
        ess = np.minimum(mean * (1 - mean) / variance, 2 * steps_per_half * len(chains))
    return Estimate(mean, np.sqrt(variance), ess, np.where(constant, 1, r_hat))


def with_room_for_the_unseen(stderr: Values, ess: Values | float) -> Values:
    """Widen errors by the rule of three: n draws without a state leave it up to 3 / n, at 95%."""
    return np.minimum(np.hypot(stderr, 3 / 1.96 / ess), 0.5)
