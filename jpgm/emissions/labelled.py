"""Fitting an emission to steps whose states are known."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import PyTree

from jpgm.core.errors import JpgmError
from jpgm.emissions.base import Emission, Observations, Weights, score_observed, tally_observed
from jpgm.runtime.executor import compiled

MOST_ROUNDS = 20_000

EStep = Callable[[Emission], tuple[Array | float, PyTree[Array]]]


def settle(
    emission: Emission, e_step: EStep, pseudocount: float, size: float, rounds: int | None = None
) -> Emission:
    """Run EM until the log-likelihood that `e_step` gives stops rising, or for `rounds` iterations."""
    scores = []
    # Statistics are exact only near the parameters that made them, and missing components take long.
    for done in range(rounds or MOST_ROUNDS):
        score, statistics = e_step(emission)
        emission = updated(emission, statistics, pseudocount)
        scores.append(float(score))
        # Float32 hides the last gains, so the whole second half of the rounds must show none.
        if done + 1 == rounds or (done > 1 and scores[-1] - scores[(done + 1) // 2] <= 1e-8 * size):
            return emission
    raise JpgmError(
        "x: so many components are missing that no estimate settles; add a prior on the emission."
    )


def score_and_tally(emission: Emission, x: Observations, weights: Weights) -> tuple[Array, PyTree[Array]]:
    scores = score_observed(emission.log_prob, x)
    return (weights * jnp.where(scores > -jnp.inf, scores, 0)).sum(), tally_observed(emission, x, weights)


@functools.partial(compiled, one_core=False)
def updated(emission: Emission, statistics: PyTree[Array], pseudocount: ArrayLike) -> Emission:
    return emission.update(emission.with_pseudocounts(statistics, pseudocount))
