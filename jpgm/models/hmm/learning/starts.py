"""Start values for an HMM, from guesses at which steps share a state."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Int

from jpgm.data.sequences.layout import Layout
from jpgm.data.table import Table
from jpgm.emissions.base import Emission, find_missing
from jpgm.learning.kmeans import cluster, standardised
from jpgm.learning.labelled import fit_to_labels
from jpgm.runtime.datasets import Dataset

# Guesses are made on at most this many steps, in stretches spread over the data.
_STRETCHES, _STRETCH = 20, 5000
# The share of each step given to all states alike, so that no start rules anything out.
_LABEL_SMOOTHING = 0.05
_ROUNDS = 20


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
        firsts = np.linspace(0, len(steps) - _STRETCH, _STRETCHES).astype(int)
        steps = steps[(firsts[:, None] + np.arange(_STRETCH)).ravel()]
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
        pairs = (labels[:-1] * size + labels[1:])[within]
        moves = np.bincount(pairs, minlength=size**2).reshape(size, size) + 1.0
        spread = _LABEL_SMOOTHING * rng.uniform(0.2, 1.8, size) / size
        emission = fit_to_steps(blank, Dataset.local(labelled_steps(x, labels)), pseudocount, spread, _ROUNDS)
        yield np.full(size, 1 / size), moves / moves.sum(axis=1, keepdims=True), emission


def labelled_steps(encoded: np.ndarray, labels: Int[np.ndarray, " step"]) -> Table:
    return Table(encoded, range(len(labels)), known=labels.astype(np.int32))


def fit_to_steps(
    emission: Emission,
    steps: Dataset[Table],
    pseudocount: float,
    label_smoothing: Float[np.ndarray, " state"] | float = 0.0,
    rounds: int | None = None,
) -> Emission:
    if emission.prior_follows_data and pseudocount:
        observed = steps.sum(lambda table: np.sum(~find_missing(table.values)))
        label_smoothing = label_smoothing + pseudocount / max(observed, 1)
    return fit_to_labels(emission, steps, lambda rows: rows.values, pseudocount, label_smoothing, rounds)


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
