"""Symbols that training never saw: a posterior passes over them, and `log_prob` gives them no probability."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jpgm.core.errors import listing, warn
from jpgm.core.tracing import has_tracers
from jpgm.emissions.base import Emission


def strict_log_prob(emission: Emission, log_prob: Callable[[Emission], Any], unit: str) -> Any:
    """`log_prob(emission.strict())`, with a warning where only an unseen symbol makes that -inf."""
    strict = emission.strict()
    logs = log_prob(strict)
    if has_tracers(logs) or not (impossible := np.isneginf(np.asarray(logs))).any():
        return logs
    passes_over = len({jax.tree.structure(own) for own in (strict, emission)}) > 1
    if passes_over and (unseen := impossible & np.isfinite(np.asarray(log_prob(emission)))).any():
        rows = np.flatnonzero(unseen)
        warn_unseen(f"{unit}{'s' * (len(rows) > 1)} {listing(rows)}" if unseen.size > 1 else "x")
    return logs


def warn_unseen(place: str) -> None:
    warn(
        f"x: training never saw a symbol or category in {place}, so log_prob is -inf. To allow for it, "
        "learn with symbols=[...] and a prior: jpgm.Prior(emission=1) for an HMM, or else `smoothing`."
    )


def warn_if_passed_over(count: Any, unit: str) -> None:
    """For fitting, which cannot add to a model's symbols."""
    if count:
        warn(f"x: {count:,} {unit} hold symbols that the model never emits, so they count as missing.")
