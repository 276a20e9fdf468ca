"""Symbols that training never saw: missing to a posterior, and impossible to `log_prob`."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jpgm.core.errors import listing, warn
from jpgm.core.tracing import AnyArray, value_check
from jpgm.emissions.base import Emission


def strict_log_prob(emission: Emission, log_prob: Callable[[Emission], AnyArray], unit: str) -> Any:
    """`log_prob(emission.strict())`, with a warning where only an unseen symbol makes that -inf."""

    @value_check
    def explain(logs: AnyArray) -> None:
        unseen = np.isneginf(np.asarray(logs))
        if unseen.any() and len(rows := np.flatnonzero(unseen & np.isfinite(np.asarray(log_prob(emission))))):
            warn_unseen(f"{unit}{'s' * (len(rows) > 1)} {listing(rows)}" if unseen.size > 1 else "x")

    logs = log_prob(strict := emission.strict())
    if len({jax.tree.structure(own) for own in (strict, emission)}) > 1:
        explain(logs)
    return logs


def warn_unseen(place: str) -> None:
    warn(
        f"x: training never saw a symbol or category in {place}, so log_prob is -inf. To allow for it, "
        "learn with symbols=[...] and a prior: jpgm.Prior(emission=1) for an HMM, or else `smoothing`."
    )


def warn_if_passed_over(count: int | np.integer, unit: str) -> None:
    """For fitting, which cannot add to a model's symbols."""
    if count:
        warn(f"x: {count:,} {unit} hold symbols that the model never emits, so they count as missing.")
