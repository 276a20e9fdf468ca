"""Start values for a mixture, from k-means++ on a sample of the rows."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from jpgm.data.table import Table
from jpgm.emissions.base import Emission
from jpgm.emissions.columns import Columns
from jpgm.learning.kmeans import cluster, standardised
from jpgm.learning.labelled import fit_to_labels
from jpgm.models.clustering.samples import Points
from jpgm.runtime.datasets import Dataset

# The share of each row that goes to all components alike, so that no start rules anything out.
# Starts take turns: next to none keeps distant clusters apart, and some lets overlapping ones move.
_LABEL_SMOOTHING = 1e-9, 0.05
_ROUNDS = 6
_FAINT = 0.03
_NEARLY_CONSTANT = 0.1


def start_values(
    rng: np.random.Generator, blank: Emission, sample: Table, points: Points, smoothing: float, count: int
) -> Iterator[tuple[np.ndarray, Emission]]:
    """Yield weights and an emission."""
    weights = blank.feature_weights(points)
    size, points, views = blank.num_states, standardised(points) * weights, _views(blank, sample)
    # With nearly constant columns, as in images, EM hardly leaves its start, so seeds get more care.
    tries = (10,) * 4 if weights.min() < _NEARLY_CONSTANT else (3, 3, 3, 1)
    for index in range(count):
        own = points * views[index % len(views)]
        labels = cluster(rng, own, size, np.asarray(sample.shares), tries[index % 4])
        shares = np.bincount(labels, sample.shares, size) + sample.size / len(sample)
        labelled = Dataset.local(dataclasses.replace(sample, known=labels.astype(np.int32)))
        spread = _LABEL_SMOOTHING[index // 2 % 2] / size
        yield shares / shares.sum(), fit_to_labels(blank, labelled, blank.encode, smoothing, spread, _ROUNDS)


def _views(blank: Emission, sample: Table) -> list[np.ndarray]:
    """Scales for the features: every column alike, and then each group of columns nearly alone."""
    if not isinstance(blank, Columns) or len(blank.parts) == 1:
        return [np.ones(1)]
    row = sample[:1].encoded(blank.encode)
    counts = [part.features(own).shape[1] for part, own in zip(blank.parts, row, strict=True)]
    even = np.sqrt(np.array(list(map(len, blank.groups))) / counts)
    return [np.repeat(even * stress, counts) for stress in (1, *np.maximum(np.eye(len(counts)), _FAINT))]
