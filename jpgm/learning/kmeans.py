"""A quick k-means on the host, for start values."""

import numpy as np
from jaxtyping import Float, Int

_SAMPLE = 5000
_ITERATIONS = 15


def cluster(
    rng: np.random.Generator, points: Float[np.ndarray, "point dim"], count: int
) -> Int[np.ndarray, " point"]:
    """Label every point, by centres fitted to a sample from k-means++ seeds."""
    sample = points[rng.choice(len(points), min(len(points), _SAMPLE), replace=False)]
    centres = sample[rng.integers(len(sample), size=count)]
    nearest = np.full(len(sample), np.inf)
    for index in range(1, count):
        nearest = np.minimum(nearest, ((sample - centres[index - 1]) ** 2).sum(axis=1))
        if nearest.any():
            centres[index] = sample[rng.choice(len(sample), p=nearest / nearest.sum())]
    for _ in range(_ITERATIONS):
        labels = _label(sample, centres)
        for index in np.unique(labels):
            centres[index] = sample[labels == index].mean(axis=0)
    return _label(points, centres)


def _label(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return np.argmax(points @ centres.T - 0.5 * (centres**2).sum(axis=1), axis=1)
