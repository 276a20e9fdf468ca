"""Pictures of sampled against exact marginals."""

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

from jpgm.bridges.comparison import Comparison


def convergence(comparison: Comparison, axes: Axes | None = None) -> Axes:
    """Plot each method's largest error against its number of samples, on logarithmic axes."""
    axes = axes or plt.subplots()[1]
    for label, runs in comparison.convergence.groupby("method", sort=False):
        axes.loglog(runs["samples"], runs["max_error"], marker="o", label=str(label).replace("$", r"\$"))
    axes.set(xlabel="samples", ylabel="largest error")
    if comparison.curve:
        axes.legend()
    return axes
