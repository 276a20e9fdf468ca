"""The course of a fit, or of Markov chains."""

from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jpgm.core.checks import as_real_array, check_type
from jpgm.core.errors import JpgmError, listing, suggestion
from jpgm.core.types import Numbers
from jpgm.learning.fit import Fit
from jpgm.models.clustering.kmeans import KMeans
from jpgm.models.topics.fit import TopicFit
from jpgm.plot.style import axes_for, check_fits, colour, legend, plain

_MOST_LINES = 1000
_LOG_JOINT = "log p(words, assignments)"


@runtime_checkable
class _Mcmc(Protocol):
    """NumPyro's `MCMC`, which is slow to import."""

    def get_samples(self, group_by_chain: bool) -> Mapping[str, Numbers]: ...


def history(fits: Fit | Mapping[str, Fit], *, ax: Axes | None = None) -> Axes:
    """Plot the objective at each iteration, with any held-out scores dashed.

    Args:
        fits: A `Fit`, or a dict of them by the labels for the legend.
    """
    labelled: Mapping[Any, Any] = fits if isinstance(fits, Mapping) and fits else {"training": fits}
    for fit in labelled.values():
        check_type("fits", fit, Fit, "a Fit, or a dict of them")
    ax, entries = axes_for(ax), {}
    for index, (label, fit) in enumerate(labelled.items()):
        steps = fit.sweeps if isinstance(fit, TopicFit) else np.arange(len(fit.history))
        (entries[label],) = ax.plot(
            steps, fit.history, "-o", markevery=[-1], markersize=4, color=colour(index)
        )
        if fit.held_out is not None:
            name = f"{label}, held out" if labelled is fits else "held out"
            (entries[name],) = ax.plot(fit.held_out, "--", color=colour(index))
    if isinstance(fit, TopicFit):
        ax.set(xlabel="sweep", ylabel=_LOG_JOINT)
    else:
        ax.set(xlabel="iteration", ylabel="inertia" if isinstance(fit.model, KMeans) else "objective")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    legend(ax, entries if len(entries) > 1 or labelled is fits else {})
    return ax


def traces(
    draws: TopicFit | _Mcmc | Numbers,
    site: str | None = None,
    *,
    running: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Plot the traces of Markov chains, each chain in its own colour.

    Args:
        draws: A `TopicFit`, a NumPyro `MCMC` that has run, or an array [chains, draws, ...].
        site: For an `MCMC`, the name of the site to plot.
        running: Plot the mean so far, which suits state ids.
    """
    steps, axis, name = None, "draw", plain(site or "value")
    if isinstance(draws, TopicFit):
        steps, draws, axis, name = draws.sweeps, draws.traces, "sweep", _LOG_JOINT
    elif isinstance(draws, _Mcmc):
        sites = draws.get_samples(group_by_chain=True)
        if site is None or site not in sites:
            raise JpgmError(
                f"site: there is no {site!r}{suggestion(site, list(sites))} They are {listing(sites)}."
            )
        draws = sites[site]
    values = as_real_array("draws", draws)
    if values.ndim < 2 or not values.size:
        raise JpgmError(f"draws: expected the shape [chains, draws, ...], got {list(values.shape)}.")
    values = values.reshape(*values.shape[:2], -1)
    check_fits("draws", len(values) * values.shape[2], _MOST_LINES, "traces", "; pass an array of some")
    counts = np.arange(1, values.shape[1] + 1)
    if running:
        values, name = values.cumsum(axis=1) / counts[None, :, None], f"running mean of {name}"

    ax, entries = axes_for(ax, 7.5, 3), {}
    for chain, own in enumerate(values):
        lines = ax.plot(
            counts if steps is None else steps, own, color=colour(chain), linewidth=0.9, alpha=0.85
        )
        entries[f"chain {chain}"] = lines[0]
    ax.set(xlabel=axis, ylabel=name)
    legend(ax, entries if 1 < len(entries) <= 8 else {})
    return ax
