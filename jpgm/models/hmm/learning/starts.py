"""Start values for an HMM, from guesses at which steps share a state."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jpgm.core.layout import Layout
from jpgm.emissions.base import Emission, find_missing
from jpgm.emissions.labelled import score_and_tally, settle
from jpgm.learning.kmeans import cluster, standardised
from jpgm.runtime.batching import add_up

# Guesses are made on at most this many steps, in stretches spread over the data.
_STRETCHES, _STRETCH = 20, 5000
# The share of each step given to all states alike, so that no start rules anything out.
_DOUBT = 0.05
_ROUNDS = 20
_STEPS_AT_ONCE = 2**22


def start_values(
    rng: np.random.Generator,
    blank: Emission,
    observed: np.ndarray,
    layout: Layout,
    known: np.ndarray | None,
    count: int,
    pseudocount: float,
) -> Iterator[tuple[np.ndarray, np.ndarray, Emission]]:
    """Yield initial, transition and emission values.

    The guesses take turns. Clustering single steps finds states that differ in their values.
    Clustering averages over windows finds sticky states that differ only in the long run, such as
    calm and wild markets. Cutting each sequence into equal parts finds the phases of a word.
    """
    size, steps = blank.num_states, np.flatnonzero(~find_missing(observed))
    if len(steps) > _STRETCHES * _STRETCH:
        steps = steps[
            (
                np.linspace(0, len(steps) - _STRETCH, _STRETCHES).astype(int)[:, None] + np.arange(_STRETCH)
            ).ravel()
        ]
    x, sequence = observed[steps], layout.sequence_of(steps)
    features = blank.features(x)
    weights = blank.feature_weights(features)
    points = standardised(features) * weights
    with_spread = np.hstack([points, standardised(np.abs(points)) * weights])
    longest = max(np.median(layout.lengths[sequence]) / (10 * size), 3)
    for index in range(count):
        if index % 4 == 0:
            labels = cluster(rng, points, size)
        elif index == 2:
            labels = (steps - layout.starts[sequence]) * size // layout.lengths[sequence]
        else:
            window = int(np.exp(rng.uniform(np.log(3), np.log(longest) + 1e-9)) + 0.5)
            labels = cluster(rng, _moving_average(with_spread if index % 2 else points, window), size)
        if known is not None:
            labels = _agree_with(known[steps], labels, size)
        within = sequence[1:] == sequence[:-1]
        moves = (
            np.bincount((labels[:-1] * size + labels[1:])[within], minlength=size**2).reshape(size, size)
            + 1.0
        )
        doubt = _DOUBT * rng.uniform(0.2, 1.8, size) / size
        emission = fit_to_labels(blank, x, labels, pseudocount, _ROUNDS, doubt)
        yield np.full(size, 1 / size), moves / moves.sum(axis=1, keepdims=True), emission


def fit_to_labels(
    emission: Emission,
    x: np.ndarray,
    labels: Int[np.ndarray, " step"],
    pseudocount: float,
    rounds: int | None = None,
    doubt: Any = 0.0,
) -> Emission:
    """Fit each state to its own steps, and to all with the weight `doubt`."""
    size, observed = emission.num_states, int(np.sum(~find_missing(x)))
    doubt = np.zeros(size) + doubt + emission.prior_follows_data * pseudocount / max(observed, 1)
    at_once = max(_STEPS_AT_ONCE // (size * x[0].size), 1)

    def gather(emission: Emission) -> Any:
        return add_up(
            _statistics(emission, x[i : i + at_once], labels[i : i + at_once], doubt)
            for i in range(0, len(x), at_once)
        )

    return settle(emission, gather, pseudocount, observed, rounds)


@jax.jit
def _statistics(emission: Emission, x: Array, labels: Array, doubt: Array) -> Any:
    return score_and_tally(emission, x, jax.nn.one_hot(labels, len(doubt)) + doubt[None])


def _moving_average(points: Float[np.ndarray, "step dim"], window: int) -> Float[np.ndarray, "step dim"]:
    sums = np.cumsum(np.vstack([np.zeros_like(points[:1]), points]), axis=0)
    starts = np.arange(len(points)) - window // 2
    low, high = np.maximum(starts, 0), np.minimum(starts + window, len(points))
    return (sums[high] - sums[low]) / (high - low)[:, None]


def _agree_with(known: np.ndarray, labels: np.ndarray, size: int) -> np.ndarray:
    """Rename the clusters after the known states that they overlap most, then enforce those."""
    from scipy.optimize import linear_sum_assignment

    overlap = np.bincount((labels * size + known)[known >= 0], minlength=size**2).reshape(size, size)
    return np.where(known >= 0, known, linear_sum_assignment(overlap, maximize=True)[1][labels])
