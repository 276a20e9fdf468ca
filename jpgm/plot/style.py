"""What all pictures share: colours, axes, and labels that stay plain text."""

from collections.abc import Iterable, Mapping
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.colors import to_rgb
from matplotlib.container import Container
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text
from matplotlib.textpath import text_to_path

from jpgm.core.checks import check_type
from jpgm.core.errors import TooLargeError

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000")
INK, GREY = "#222222", "#999999"
# In points, for a diagram at its own size.
FONT_SIZE = 9
_MARKERS = "os^Dv"
_MOST_IN_LEGEND = 16


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def tint(shade: str, strength: float) -> tuple[float, ...]:
    return tuple(1 - strength * (1 - part) for part in to_rgb(shade))


def marker(index: int) -> str:
    """With the colour, this tells 40 groups apart."""
    return _MARKERS[index % len(_MARKERS)]


def plain(name: object, longest: int = 32) -> str:
    """A name on one short line, with the dollar signs escaped that would start a formula."""
    text = " ".join(str(name).split())
    if len(text) > longest:
        text = f"{text[: longest - longest // 3 - 1]}\N{HORIZONTAL ELLIPSIS}{text[-(longest // 3) :]}"
    return text.replace("$", r"\$")


def widest(texts: Iterable[str], bold: bool = False) -> float:
    """In points, as `write` sets them."""
    font = FontProperties(size=FONT_SIZE, weight="bold" if bold else "normal")
    sizes = (text_to_path.get_text_width_height_descent(text, font, ismath=False) for text in texts)
    return max((size[0] for size in sizes), default=0)


def as_axes(ax: Axes | None, width: float = 6.4, height: float = 3.8) -> Axes:
    """The axes given, or those of a new figure of this size in inches."""
    if ax is None:
        ax = plt.subplots(figsize=(width, height), layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
    return check_type("ax", ax, Axes, "one of matplotlib's axes")


def canvas(ax: Axes | None, left: float, right: float, top: float, bottom: float) -> Axes:
    """Hidden axes for a diagram that is laid out in points, with y running down."""
    ax = as_axes(ax, (right - left) / 72 + 0.1, (bottom - top) / 72 + 0.1)
    ax.set(xlim=(left, right), ylim=(bottom, top), aspect="equal")
    ax.set_axis_off()
    return ax


def write(ax: Axes, x: float, y: float, text: str, **options: Any) -> None:
    """Write on a `canvas`."""
    defaults: dict[str, Any] = {"ha": "center", "va": "center_baseline", "color": INK, "zorder": 4}
    ax.add_artist(_ScaledText(x, y, text, **defaults | options)).set_in_layout(False)


def legend(ax: Axes, entries: Mapping[str, Artist | Container]) -> None:
    """Put a legend beside the axes, where it hides nothing."""
    if 0 < len(entries) <= _MOST_IN_LEGEND:
        # Matplotlib would leave out a label that starts with an underscore.
        labels = [" " * str(name).startswith("_") + plain(name) for name in entries]
        ax.legend(entries.values(), labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def check_fits(where: str, count: int, most: int, things: str, advice: str = "") -> None:
    if count > most:
        raise TooLargeError(f"{where}: it has {count:,} {things}, and a picture holds {most:,}{advice}.")


class _ScaledText(Text):
    """Its size follows the diagram, so that it fits its place in axes of any size."""

    def draw(self, renderer: RendererBase) -> None:
        (left, _), (right, _) = self.get_transform().transform([(0, 0), (FONT_SIZE, 0)])
        # `set_fontsize` would mark the figure as changed, and so draw it again for ever.
        self.get_fontproperties().set_size(max(abs(right - left) / renderer.points_to_pixels(1), 1))
        super().draw(renderer)
