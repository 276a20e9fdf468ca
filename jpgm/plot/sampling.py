"""Approximate against exact marginals."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from jpgm.core.checks import check_type
from jpgm.core.errors import JpgmError
from jpgm.data.results import SampledMarginals
from jpgm.interop.comparison import Comparison
from jpgm.plot.style import INK, axes_for, check_fits, colour, legend, marker, plain

_MOST_STATES = 150


def marginals(
    comparison: Comparison, *, variables: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """Plot each method's estimate less the exact marginal, with a sampler's 95% interval.

    Args:
        comparison: A result of `jpgm.compare` for one case.
        variables: By default all that are unobserved. One with two states shows only its first.
    """
    exact, results = _checked(comparison).exact, comparison.results
    if exact.array.ndim > 1:
        raise JpgmError("comparison: a picture shows one case, not a batch.")
    known, truth = exact.variables, np.asarray(exact.array, np.float64)
    errors = {label: np.asarray(result.array) - truth for label, result in results.items()}
    rows, labels = [], []
    for position in range(len(exact)) if variables is None else known.positions(variables, "variables"):
        name, span = known.names[position], known.span(position)
        if variables is None and truth[span].max() == 1 and not any(e[span].any() for e in errors.values()):
            continue
        states = known.states[name][: 1 if len(known.states[name]) == 2 else None]
        for at, state in enumerate(states, span.start):
            rows.append(at)
            labels.append(f"{plain(name)} = {plain(state)}: {truth[at]:.3g}")
    if not rows:
        raise JpgmError("comparison: every variable is observed, so there is nothing to compare.")
    check_fits("comparison", len(rows), _MOST_STATES, "states", "; name some variables in variables=")

    ax = axes_for(ax, 8, max(0.8 + len(rows) * (0.12 + 0.09 * len(results)), 1.8))
    entries = {}
    for index, (label, result) in enumerate(results.items()):
        heights = np.arange(len(rows)) + 0.8 * ((index + 0.5) / len(results) - 0.5)
        reach = 1.96 * np.asarray(result.stderr.array)[rows] if isinstance(result, SampledMarginals) else None
        entries[label] = ax.errorbar(
            errors[label][rows], heights, xerr=reach, fmt=marker(index), markersize=4, color=colour(index)
        )
    for row in range(0, len(rows), 2):
        ax.axhspan(row - 0.5, row + 0.5, color="#f2f2f2", linewidth=0, zorder=0)
    ax.axvline(0, color=INK, linewidth=0.8)
    ax.set_yticks(range(len(rows)), labels)
    ax.locator_params("x", nbins=5)
    ax.set(ylim=(len(rows) - 0.5, -0.5), xlabel="estimate less exact, with 95% intervals")
    legend(ax, entries)
    return ax


def convergence(comparison: Comparison, *, ax: Axes | None = None) -> Axes:
    """Plot each sampler's largest error in a `jpgm.compare` against its number of samples."""
    curves, order = _checked(comparison).convergence.dropna(subset="max_error"), list(comparison.results)
    ax, entries = axes_for(ax, 7.5), {}
    for label, runs in curves.groupby("method", sort=False):
        index = order.index(str(label))
        (entries[str(label)],) = ax.plot(
            runs["samples"], runs["max_error"], marker=marker(index), color=colour(index)
        )
    # A logarithmic axis has no place for errors that are all zero.
    scale = "log" if curves["max_error"].any() else "linear"
    ax.set(xlabel="samples", ylabel="largest error", xscale="log" if entries else "linear", yscale=scale)
    legend(ax, entries)
    return ax


def _checked(comparison: Comparison) -> Comparison:
    return check_type("comparison", comparison, Comparison, "a result of jpgm.compare")
