"""The states or marginals of a grid."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba

from jpgm.core.checks import as_real_array
from jpgm.core.errors import JpgmError
from jpgm.core.types import Numbers
from jpgm.data.results import Marginals
from jpgm.plot.style import COLOURS, axes_for


def image(pixels: Numbers | Marginals, *, truth: Numbers | None = None, ax: Axes | None = None) -> Axes:
    """Show a grid in greys, with the least value in black.

    Args:
        pixels: An array [height, width], or a grid's marginals, which are shown by their mean state id.
        truth: The true states [height, width]. Pixels that differ from them are marked and counted.
    """
    if isinstance(pixels, Marginals):
        table = np.asarray(pixels.to_array())
        greys, states = table @ np.arange(table.shape[-1]), table.argmax(axis=-1)
        limits = (0, table.shape[-1] - 1)
    else:
        greys = states = as_real_array("pixels", pixels)
        limits = None
    if greys.ndim != 2 or not greys.size:
        raise JpgmError(f"pixels: expected one grid [height, width], got the shape {list(greys.shape)}.")
    if truth is not None:
        truth = as_real_array("truth", truth)
        if truth.shape != greys.shape:
            raise JpgmError(f"truth: expected the shape {list(greys.shape)}, got {list(truth.shape)}.")
        if truth.min() < 0 <= states.min() or states.min() < 0 <= truth.min():
            raise JpgmError("truth: one picture holds spins and the other ids; the ids are (spins + 1) // 2.")

    ax = axes_for(ax, *(5 * np.array(greys.shape[::-1]) / max(greys.shape) + 0.5))
    ax.imshow(greys, cmap="gray", clim=limits, interpolation="nearest")
    if truth is not None:
        wrong = states != truth
        ax.imshow(wrong[..., None] * np.array(to_rgba(COLOURS[5])), interpolation="nearest")
        ax.set_xlabel(f"{wrong.sum():,} of {wrong.size:,} pixels wrong")
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set_visible(True)
    return ax
