"""Start values for a mixture, from k-means++ on a sample of the rows."""

from collections.abc import Iterator

import numpy as np

from jpgm.data.table import Table
from jpgm.emissions.base import Emission
from jpgm.emissions.columns import Columns
from jpgm.learning.kmeans import cluster, standardised
from jpgm.models.clustering.labelled import start_from
from jpgm.models.clustering.samples import Points

# Starts take turns. Next to no doubt keeps distant clusters apart, and some lets overlapping ones move.
_DOUBTS = 1e-9, 0.05
_FAINT = 0.03
_NEARLY_BLANK = 0.1


def start_values(
    rng: np.random.Generator, blank: Emission, sample: Table, points: Points, smoothing: float, count: int
) -> Iterator[tuple[np.ndarray, Emission]]:
    """Yield weights and an emission."""
    weights = blank.feature_weights(points)
    size, points, views = blank.num_states, standardised(points) * weights, _views(blank, sample)
    # Where some columns are nearly blank, as in images, EM hardly leaves its start, so seeds get more care.
    tries = (10,) * 4 if weights.min() < _NEARLY_BLANK else (3, 3, 3, 1)
    for index in range(count):
        own = points * views[index % len(views)]
        labels = cluster(rng, own, size, np.asarray(sample.shares), tries[index % 4])
        shares = np.bincount(labels, sample.shares, size) + sample.size / len(sample)
        yield (
            shares / shares.sum(),
            start_from(blank, sample, labels, smoothing, _DOUBTS[index // 2 % 2] / size),
        )


def _views(blank: Emission, sample: Table) -> list[np.ndarray]:
    """Scales for the features: every column alike, and then each group of columns nearly alone."""
    if not isinstance(blank, Columns) or len(blank.parts) == 1:
        return [np.ones(1)]
    row = sample[:1].encoded(blank.encode)
    counts = [part.features(own).shape[1] for part, own in zip(blank.parts, row, strict=True)]
    even = np.sqrt(np.array(list(map(len, blank.groups))) / counts)
    return [np.repeat(even * stress, counts) for stress in (1, *np.maximum(np.eye(len(counts)), _FAINT))]
