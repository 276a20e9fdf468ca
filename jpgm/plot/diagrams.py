"""Diagrams of a chain: its states, and Viterbi's trellis."""

import itertools
import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Circle, FancyArrowPatch, Rectangle
from matplotlib.path import Path

from jpgm.core.checks import check_not_negative, check_type
from jpgm.core.display import likeliest, names_or_ids
from jpgm.core.errors import JpgmError
from jpgm.core.types import Label
from jpgm.data.categories import to_ids
from jpgm.data.ragged import as_ragged
from jpgm.data.types import Sequences
from jpgm.data.vocabulary import optional_vocabulary
from jpgm.models.hmm.arc_hmm import ArcHMM
from jpgm.models.hmm.base import ChainModel
from jpgm.plot.style import COLOURS, FAINT, canvas, check_fits, colour, plain, tint, widest, write

A_CHAIN = "an HMM, ArcHMM or MarkovChain"
_MOST_STATES, _MOST_STEPS = 16, 30
# The room round the middle of a loop's label, in points.
_LABEL = np.array([55, 25])
_ON_WHITE = {"facecolor": "white", "linewidth": 0, "boxstyle": "round,pad=0.15"}


def states(model: ChainModel, *, least: float = 0.01, ax: Axes | None = None) -> Axes:
    """Draw a chain's state diagram: the states with what they emit, and an arrow for each transition.

    Args:
        model: An `HMM`, `ArcHMM` or `MarkovChain` of up to 16 states.
        least: The smallest transition probability that gets an arrow.
    """
    size = check_type("model", model, ChainModel, A_CHAIN).num_states
    check_fits("model", size, _MOST_STATES, "states", "; jpgm.plot.transitions holds more")
    check_not_negative("least", least)
    texts = [_state_lines(model, state) for state in range(size)]
    radius = 6 + max(math.hypot(widest(own, bold=True), 11 * len(own)) for own in texts) / 2
    angles = np.pi + 2 * np.pi * np.arange(size) / size
    outward = np.column_stack([np.cos(angles), np.sin(angles)])
    centres = outward * (radius + 50) / math.sin(math.pi / max(size, 2))

    loops = centres + outward * (radius + 30)
    reach = np.concatenate([centres - radius, centres + radius, loops - _LABEL, loops + _LABEL])
    ax = canvas(ax, *np.column_stack([reach.min(axis=0) - 4, reach.max(axis=0) + 4]).ravel())
    for state, ((x, y), lines) in enumerate(zip(centres, texts, strict=True)):
        ax.add_artist(Circle((x, y), radius, facecolor=tint(colour(state), 0.2), edgecolor=colour(state)))
        for line, text in enumerate(lines):
            write(ax, x, y + 11 * (line - (len(lines) - 1) / 2), text, weight="normal" if line else "bold")
    transition = model.transition
    for a, b in np.argwhere((transition >= least) & (transition > 0)):
        curve = _loop(centres[a], outward[a], radius) if a == b else _arc(centres[a], centres[b], radius)
        path = Path(curve, [Path.MOVETO, *[Path.CURVE4] * 3])
        style: dict[str, Any] = {"linewidth": 0.6 + 2 * transition[a, b], "mutation_scale": 12}
        ax.add_artist(FancyArrowPatch(path=path, arrowstyle="-|>", color=colour(a), **style))
        # Arrows cross at their middles, so a label lies nearer the start.
        t = 0.5 if a == b or size < 4 else 0.3
        x, y = np.array([(1 - t) ** 3, 3 * (1 - t) ** 2 * t, 3 * (1 - t) * t**2, t**3]) @ curve
        write(ax, x, y, _move_label(model, a, b), va="center", bbox=_ON_WHITE)
    return ax


def trellis(model: ChainModel, x: Sequences, *, ax: Axes | None = None) -> Axes:
    """Draw Viterbi's table: the best path into each state, its probability, and the best path of all.

    Args:
        model: An `HMM`, `ArcHMM` or `MarkovChain` of up to 16 states.
        x: One sequence of up to 30 steps.
    """
    size = check_type("model", model, ChainModel, A_CHAIN).num_states
    observed = model.schema.steps(x).values
    if not len(observed):
        raise JpgmError("x: a trellis needs at least one step.")
    check_fits("model", size, _MOST_STATES, "states")
    check_fits("x", len(observed), _MOST_STEPS, "steps", "; pass a slice, or use jpgm.plot.series")
    tables, names = model.trellis(x), [plain(name, 20) for name in names_or_ids(model.states, size)]
    logs, pointers = np.asarray(tables.log_delta, np.float64), np.asarray(tables.psi)
    best = state_ids(model, model.mode(x))

    across, down, half = 88, 40, 25
    left = -half - 14 - widest(names, bold=True)
    ax = canvas(ax, left, across * (len(logs) - 1) + across / 2, -40, down * (size - 1) + 14)
    for state, name in enumerate(names):
        write(ax, -half - 8, down * state, name, ha="right", weight="bold")
    for step, value in enumerate(observed):
        # An ArcHMM emits between two states.
        write(ax, across * (step + (len(logs) - len(observed)) / 2), -28, _observation(value), weight="bold")
    links: tuple[list[Any], list[Any]] = [], []
    for step, state in itertools.product(range(len(logs)), range(size)):
        x0, y0, is_best = across * step, down * state, bool(best[step] == state)
        face, edge = (tint(COLOURS[1], 0.4), COLOURS[1]) if is_best else ("white", FAINT)
        ax.add_artist(Rectangle((x0 - half, y0 - 9), 2 * half, 18, facecolor=face, edgecolor=edge, zorder=3))
        write(ax, x0, y0, _from_log(logs[step, state]))
        if step and logs[step, state] > -np.inf:
            before = best[step - 1] if is_best else pointers[step, state]
            links[is_best].append([(x0 - across + half, down * before), (x0 - half, y0)])
    for own, shade, width in zip(links, (FAINT, COLOURS[1]), (0.9, 2.5), strict=True):
        ax.add_collection(LineCollection(own, colors=shade, linewidths=width), autolim=False)
    return ax


def state_ids(model: ChainModel, path: Sequences) -> np.ndarray:
    """A path of states, by name or by id, as ids."""
    return to_ids("x", as_ragged("x", path), optional_vocabulary("states", model.states), model.num_states)


def _state_lines(model: ChainModel, state: int) -> list[str]:
    emits, start = model.describe_state(state), model.initial[state]
    lines = [
        names_or_ids(model.states, model.num_states)[state],
        *(emits.split("; " if "; " in emits else ", ") if emits else ()),
        *([f"(start {start:.2g})"] if start >= 0.005 else []),
    ]
    return [plain(line, 22) for line in lines]


def _move_label(model: ChainModel, a: int, b: int) -> str:
    p = model.transition[a, b]
    # With two digits, a sticky state would look as if it were never left.
    label = f"{p:.{2 + max(int(-math.log10(max(1 - p, 1e-4))) - 1, 0)}g}"
    if isinstance(model, ArcHMM):
        return f"{label}\n({plain(likeliest(model.probs[a, b], model.symbols, 1), 18)})"
    return label


def _turned(direction: np.ndarray, angle: float) -> np.ndarray:
    return math.cos(angle) * direction + math.sin(angle) * np.array([-direction[1], direction[0]])


def _arc(start: np.ndarray, end: np.ndarray, radius: float) -> np.ndarray:
    """A Bézier curve that bends to one side, and so leaves room for the move back."""
    direction = (end - start) / np.linalg.norm(end - start)
    out, back = _turned(direction, -0.3), _turned(-direction, 0.3)
    return np.array(
        [start + radius * out, start + (radius + 30) * out, end + (radius + 30) * back, end + radius * back]
    )


def _loop(centre: np.ndarray, outward: np.ndarray, radius: float) -> np.ndarray:
    turns = (radius, -0.35), (radius + 55, -0.45), (radius + 55, 0.45), (radius, 0.35)
    return np.array([centre + distance * _turned(outward, angle) for distance, angle in turns])


def _observation(value: Label | np.ndarray | None) -> str:
    parts = [
        f"{part:.3g}" if isinstance(part, float) else str(part)
        for part in np.ravel(np.asarray(value)).tolist()
    ]
    return plain("?" if value is None else ", ".join(parts), 13)


def _from_log(log: float) -> str:
    """A probability that may lie beyond float64."""
    if log == -np.inf or abs(log) < 7:
        return f"{math.exp(log):.3g}"
    power = math.floor(log / math.log(10) + 0.002)
    return f"{math.exp(log - power * math.log(10)):.1f}e{power}"
