"""A sequence, with its hidden states and their posterior."""

import functools
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import FixedLocator

from jpgm.core.checks import check_type
from jpgm.core.display import names_or_ids
from jpgm.core.errors import JpgmError
from jpgm.core.types import Column
from jpgm.data.alignment import index_of
from jpgm.data.missing import fill_blanks
from jpgm.data.ragged import Ragged
from jpgm.data.types import Sequences
from jpgm.emissions.categorical import Categorical
from jpgm.models.hmm.base import ChainModel
from jpgm.models.hmm.emitting import EmittingModel
from jpgm.plot.diagrams import A_CHAIN, state_ids
from jpgm.plot.style import INK, axes_for, check_fits, colour, legend, plain, tint

# More columns than this would be narrower than a pixel, so steps are pooled.
_MOST_COLUMNS = 4000
_MOST_STATES, _MOST_SYMBOLS, _MOST_DIMENSIONS = 64, 30, 32
# The share of the height that the posterior takes.
_BAND = 0.2


def series(model: ChainModel, x: Sequences, *, time: Column | None = None, ax: Axes | None = None) -> Axes:
    """Plot a sequence on the colours of its Viterbi path, above a band of each step's posterior.

    Args:
        model: An `HMM`, `ArcHMM` or `MarkovChain` of up to 64 states.
        x: One sequence, [steps] or [steps, dims].
        time: A rising number or date for each step; by default the pandas index of x, or the position.
    """
    size = check_type("model", model, ChainModel, A_CHAIN).num_states
    check_fits("model", size, _MOST_STATES, "states")
    if isinstance(x, Ragged):
        raise JpgmError("x: a picture takes one sequence, not a batch.")
    posterior = np.asarray(model.marginals(x))
    values, symbols = _values(model, model.schema.steps(x))
    if not len(values):
        raise JpgmError("x: a picture needs at least one step.")
    times = _times(index_of(x) if time is None else time, len(values), strict=time is not None)
    # An ArcHMM's symbol goes with the state that it leads into.
    path, posterior = state_ids(model, model.mode(x))[-len(values) :], posterior[-len(values) :]
    starts = np.unique(np.linspace(0, len(values), _MOST_COLUMNS, endpoint=False).astype(int))
    shares = np.add.reduceat(posterior, starts, dtype=float)
    tops = _BAND * shares.cumsum(axis=1) / shares.sum(axis=1, keepdims=True)
    commonest = np.array([np.bincount(part).argmax() for part in np.split(path, starts[1:])])

    ax, entries = axes_for(ax, 9, 3.6), {}
    ax.plot(times, values, "." if symbols is not None else "-", color=INK, linewidth=0.7, markersize=4)
    edges = _edges(np.asarray(ax.convert_xunits(times), float))[np.append(starts, len(values))]
    fill = functools.partial(ax.fill_between, edges, step="post", linewidth=0, zorder=0)
    across = ax.get_xaxis_transform()
    low, high = ax.get_ylim()
    for state, name in enumerate(names_or_ids(model.states, size)):
        below, above = tops[:, state - 1] * (state > 0), tops[:, state]
        fill(np.append(below, 0), np.append(above, 0), color=colour(state), transform=across)
        shaded = np.where(np.append(commonest, -1) == state, 1, _BAND + 0.01)
        fill(_BAND + 0.01, shaded, color=tint(colour(state), 0.25), transform=across)
        entries[name if model.states else f"state {name}"] = Patch(color=colour(state))

    if symbols is not None and len(symbols) <= _MOST_SYMBOLS:
        low, high = -0.5, len(symbols) - 0.5
        ax.set_yticks(range(len(symbols)), list(map(plain, symbols)))
    else:
        ax.yaxis.set_major_locator(FixedLocator([tick for tick in ax.get_yticks() if low <= tick <= high]))
    ax.set(xlim=edges[[0, -1]], ylim=(high - (high - low) / (1 - _BAND), high))
    ax.text(-0.01, _BAND / 2, "posterior", transform=ax.transAxes, ha="right", va="center")
    if time is None and index_of(x) is None:
        ax.set_xlabel("step")
    legend(ax, entries)
    return ax


def _values(model: ChainModel, x: Ragged) -> tuple[np.ndarray, list[str] | None]:
    """Numbers with NaN where missing, and the names that they stand for if they are ids."""
    if not isinstance(model, EmittingModel):
        ids, names = state_ids(model, x), names_or_ids(model.states, model.num_states)
    elif isinstance(emission := model.emission, Categorical):
        ids, names = emission.encode(x), names_or_ids(emission.symbols, emission.log_probs.shape[-1])
    else:
        values = np.asarray(fill_blanks(x.values, np.nan) if x.values.dtype == object else x.values, float)
        check_fits("x", int(np.prod(values.shape[1:])), _MOST_DIMENSIONS, "dimensions")
        return np.where(emission.is_discrete & (values == -1), np.nan, values), None
    return np.where(ids < 0, np.nan, ids), names


def _times(given: Any, count: int, strict: bool) -> np.ndarray:
    """Unless `strict`, the steps' positions stand in for what is not rising numbers or dates."""
    given = given.to_timestamp() if hasattr(given, "freqstr") and given.dtype.kind == "O" else given
    given = given.tz_localize(None) if getattr(given, "tz", None) else given
    times = np.arange(count) if given is None else np.asarray(given)
    if times.dtype.kind == "O" and all(hasattr(value, "isoformat") for value in times.flat):
        times = times.astype("datetime64[us]")
    if times.shape == (count,) and times.dtype.kind in "iufM" and (times[1:] > times[:-1]).all():
        return times
    if not strict:
        return np.arange(count)
    raise JpgmError(f"time: expected {count:,} rising numbers or dates, one for each step.")


def _edges(places: np.ndarray) -> np.ndarray:
    """Each step reaches half way to its neighbours."""
    if len(places) == 1:
        return places + np.array([-0.5, 0.5])
    padded = np.pad(places, 1, "reflect", reflect_type="odd")
    return (padded[1:] + padded[:-1]) / 2
