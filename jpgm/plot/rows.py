"""Rows coloured by their labels, with a model's Gaussians or centres."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Polygon

from jpgm.core.checks import check_type
from jpgm.core.display import names_or_ids
from jpgm.core.errors import JpgmError
from jpgm.data.missing import fill_nulls
from jpgm.data.types import Rows
from jpgm.emissions.columns import Columns
from jpgm.emissions.gaussian.family import Gaussian
from jpgm.models.classifiers.naive_bayes import NaiveBayes
from jpgm.models.clustering.base import Components
from jpgm.models.clustering.density import GaussianDensity
from jpgm.models.clustering.kmeans import KMeans
from jpgm.plot.style import as_axes, check_fits, colour, legend, marker, plain

_MOST_POINTS, _MOST_LABELS = 20_000, 256


def clusters(
    model: Components | KMeans | GaussianDensity,
    x: Rows = None,
    *,
    columns: Sequence[str | int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot rows coloured by their mode, with k-means centres or ellipses at 1 and 2 standard deviations.

    Args:
        model: A `Mixture`, `NaiveBayes`, `GaussianDensity` or `KMeans`.
        x: Rows to plot, [rows, columns]. Their modes use every column.
        columns: The two to show, by default the first two. One gives a histogram with weighted densities.
    """
    check_type("model", model, Components | KMeans | GaussianDensity, "a Mixture, NaiveBayes or KMeans")
    model = model.mixture if isinstance(model, GaussianDensity) else model
    if isinstance(model, KMeans):
        weights, width = np.ones(model.num_clusters), next(iter(model.centres.shape[1:]), None)
    else:
        weights, width = np.exp(np.asarray(model.log_weights, float)), model.emission.width
    size, all_columns = len(weights), list(range(width or 1))
    check_fits("model", size, _MOST_LABELS, "labels")
    shown = all_columns[:2] if columns is None else model.schema.positions(columns, width or 1, "columns")
    if len(shown) not in (1, 2):
        raise JpgmError(f"columns: expected one or two, got {len(shown)}.")
    if isinstance(model, KMeans):
        means, covariances = model.centres.reshape(size, -1)[:, shown], None
    else:
        means, covariances = _moments(model, shown)
    points, labels = _rows(model, x, width, shown)

    ax = as_axes(ax, 6.4, 4.4)
    if len(shown) == 2:
        _scatter(ax, points, labels, means, covariances)
    else:
        _histogram(ax, points[:, 0], labels, size)
        _densities(ax, means[:, 0], covariances, weights)
    names = [plain(model.features[at] if model.features else f"column {at}") for at in shown]
    ax.set(xlabel=names[0], ylabel=[*names, "density"][1])
    symbols = (Line2D([], [], linestyle="", marker=marker(at), color=colour(at)) for at in range(size))
    classes = names_or_ids(model.labels if isinstance(model, NaiveBayes) else None, size)
    legend(ax, dict(zip(classes, symbols, strict=True)))
    return ax


def _moments(model: Components, shown: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Each label's mean and covariance in some columns. Those of different groups are independent."""
    emission, size = model.emission, len(model.log_weights)
    if isinstance(emission, Columns):
        groups = list(zip(emission.parts, emission.groups, strict=True))
    else:
        groups = [(emission, tuple(range(emission.width or 1)))]
    means, covariances = np.zeros((size, len(shown))), np.zeros((size, len(shown), len(shown)))
    for part, group in groups:
        own = np.flatnonzero(np.isin(shown, group))
        if not len(own):
            continue
        if not isinstance(part, Gaussian):
            raise JpgmError(
                f"columns: expected Gaussian ones, and one is {part!r}; choose others with columns=."
            )
        dims, scale = [group.index(shown[at]) for at in own], np.asarray(part.scales(np), float)
        factor = scale[:, dims, None] * np.eye(len(dims)) if part.aligned else scale[:, dims]
        means[:, own] = part.mean.reshape(size, -1)[:, dims]
        covariances[:, own[:, None], own[None]] = factor @ factor.mT
    return means, covariances


def _rows(
    model: Components | KMeans, x: Rows, width: int | None, shown: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    if x is None:
        return np.zeros((0, len(shown))), np.zeros(0, int)
    table = model.schema.rows(x, width, frames=True)
    if len(table) > _MOST_POINTS:
        table = table[np.sort(np.random.default_rng(0).choice(len(table), _MOST_POINTS, replace=False))]
    unnamed = model.replace(label_names=None) if isinstance(model, NaiveBayes) else model
    labels = np.asarray(unnamed.mode(table.values))
    points = np.asarray(table.values).reshape(len(table), width or 1)[:, shown]
    points = np.asarray(fill_nulls(points, np.nan) if points.dtype == object else points, float)
    kept = ~np.isnan(points).any(axis=1) & (labels >= 0)
    return points[kept], labels[kept]


def _scatter(
    ax: Axes, points: np.ndarray, labels: np.ndarray, means: np.ndarray, covariances: np.ndarray | None
) -> None:
    turn = np.linspace(0, 2 * np.pi, 100)
    circle, area = np.array([np.cos(turn), np.sin(turn)]), np.clip(8000 / max(len(points), 1), 1, 18)
    for label, mean in enumerate(means):
        shade, (x, y) = colour(label), points[labels == label].T
        ax.scatter(x, y, s=area, color=shade, marker=marker(label), alpha=0.7, linewidth=0)
        if covariances is None:
            ax.scatter(mean[0], mean[1], s=130, color=shade, marker="X", edgecolor="black", zorder=3)
            continue
        values, vectors = np.linalg.eigh(covariances[label])
        offsets = (vectors * np.sqrt(np.maximum(values, 0)) @ circle).T
        for deviations, line in ((1, "-"), (2, "--")):
            ellipse = mean + deviations * offsets
            ax.add_patch(Polygon(ellipse, fill=False, color=shade, linestyle=line, linewidth=1.4))
    ax.autoscale_view()


def _histogram(ax: Axes, values: np.ndarray, labels: np.ndarray, size: int) -> None:
    if len(values):
        groups = [values[labels == label] for label in range(size)]
        bins = min(int(len(values) ** 0.5) + 1, 80)
        ax.hist(groups, bins, density=True, stacked=True, color=list(map(colour, range(size))), alpha=0.4)


def _densities(ax: Axes, means: np.ndarray, covariances: np.ndarray | None, weights: np.ndarray) -> None:
    for label, mean in enumerate(means):
        if covariances is None:
            ax.axvline(mean, color=colour(label))
            continue
        deviation, z = np.sqrt(covariances[label, 0, 0]), np.linspace(-4, 4, 200)
        density = np.exp(-(z**2) / 2) / (deviation * np.sqrt(2 * np.pi))
        ax.plot(mean + deviation * z, weights[label] * density, color=colour(label))
