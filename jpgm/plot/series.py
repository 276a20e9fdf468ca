"""A sequence, with its hidden states and their posterior."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import FixedLocator

from jpgm.core.display import names_or_ids
from jpgm.core.errors import JpgmError
from jpgm.data.missing import fill_blanks
from jpgm.emissions.categorical import Categorical
from jpgm.inference.chain.queries import Chains
from jpgm.models.hmm.base import ChainModel
from jpgm.plot.diagrams import A_CHAIN
from jpgm.plot.style import INK, axes_for, check_fits, colour, expect, legend, plain, tint

# More columns than this would be narrower than a pixel, so steps are pooled.
_MOST_COLUMNS = 4000
_MOST_STATES, _MOST_SYMBOLS, _MOST_DIMENSIONS = 64, 30, 32
# The share of the height that the posterior takes.
_BAND = 0.2


def series(model: ChainModel, x: Any, *, time: Any = None, ax: Axes | None = None) -> Axes:
    """Plot one sequence on the colours of its Viterbi path, above a band of each step's posterior.

    `time` gives each step a number or a date; by default it is a pandas index, or the position.
    """
    size = expect("model", model, ChainModel, A_CHAIN).num_states
    check_fits("model", size, _MOST_STATES, "states")
    chains = model.chains(x).single("a picture")
    values, symbols = _values(model, x, chains)
    if not len(values):
        raise JpgmError("x: a picture needs at least one step.")
    times = _times(x, time, len(values))
    # An ArcHMM's symbol goes with the state that it leads into.
    path, posterior = (np.asarray(found)[-len(values) :] for found in (chains.viterbi(), chains.marginals()))
    starts = np.unique(np.linspace(0, len(values), _MOST_COLUMNS, endpoint=False).astype(int))
    shares = np.add.reduceat(posterior, starts, dtype=float)
    tops = _BAND * shares.cumsum(axis=1) / shares.sum(axis=1, keepdims=True)
    commonest = np.array([np.bincount(part).argmax() for part in np.split(path, starts[1:])])

    ax, entries = axes_for(ax, 9, 3.6), {}
    ax.plot(times, values, "." if symbols is not None else "-", color=INK, linewidth=0.7, markersize=4)
    edges = _edges(np.asarray(ax.convert_xunits(times), float))[np.append(starts, len(values))]
    steps: dict[str, Any] = {
        "step": "post",
        "linewidth": 0,
        "transform": ax.get_xaxis_transform(),
        "zorder": 0,
    }
    low, high = ax.get_ylim()
    for state, name in enumerate(names_or_ids(model.states, size)):
        below, above = tops[:, state - 1] * (state > 0), tops[:, state]
        ax.fill_between(edges, np.append(below, 0), np.append(above, 0), color=colour(state), **steps)
        shaded = np.where(np.append(commonest, -1) == state, 1, _BAND + 0.01)
        ax.fill_between(edges, _BAND + 0.01, shaded, color=tint(colour(state), 0.25), **steps)
        entries[name if model.states else f"state {name}"] = Patch(color=colour(state))

    if symbols is not None and len(symbols) <= _MOST_SYMBOLS:
        low, high = -0.5, len(symbols) - 0.5
        ax.set_yticks(range(len(symbols)), list(map(plain, symbols)))
    else:
        ax.yaxis.set_major_locator(FixedLocator([tick for tick in ax.get_yticks() if low <= tick <= high]))
    ax.set(xlim=edges[[0, -1]], ylim=(high - (high - low) / (1 - _BAND), high))
    ax.text(-0.01, _BAND / 2, "posterior", transform=ax.transAxes, ha="right", va="center")
    if time is None and not hasattr(x, "iloc"):
        ax.set_xlabel("step")
    legend(ax, entries)
    return ax


def _values(model: Any, x: Any, chains: Chains) -> tuple[np.ndarray, list[str] | None]:
    """Numbers with NaN for gaps, and the names that they stand for if they are ids."""
    emission = getattr(model, "emission", None)
    if emission is None:
        ids, names = chains.x.values[1], names_or_ids(model.states, model.num_states)
    elif isinstance(emission, Categorical):
        ids, names = (
            emission.encode(model.schema.steps(x)),
            names_or_ids(emission.symbols, emission.log_probs.shape[-1]),
        )
    else:
        given = model.schema.steps(x).values
        values = np.asarray(fill_blanks(given, np.nan) if given.dtype == object else given, float)
        check_fits("x", int(np.prod(values.shape[1:])), _MOST_DIMENSIONS, "dimensions")
        return np.where(emission.is_discrete & (values == -1), np.nan, values), None
    return np.where(ids < 0, np.nan, ids), names


def _times(x: Any, time: Any, count: int) -> np.ndarray:
    given = x.index if time is None and hasattr(x, "iloc") else time
    given = given.to_timestamp() if hasattr(given, "freqstr") and given.dtype.kind == "O" else given
    given = given.tz_localize(None) if getattr(given, "tz", None) else given
    times = np.arange(count) if given is None else np.asarray(given)
    if times.dtype.kind == "O" and all(hasattr(value, "isoformat") for value in times.flat):
        times = times.astype("datetime64[us]")
    if times.shape == (count,) and times.dtype.kind in "iufM" and (times[1:] > times[:-1]).all():
        return times
    if time is None:
        return np.arange(count)
    raise JpgmError(f"time: expected {count:,} rising numbers or dates, one for each step.")


def _edges(places: np.ndarray) -> np.ndarray:
    """Each step reaches half way to its neighbours."""
    if len(places) == 1:
        return places + np.array([-0.5, 0.5])
    padded = np.pad(places, 1, "reflect", reflect_type="odd")
    return (padded[1:] + padded[:-1]) / 2
