"""Estimating a chain from known states, by counting on the host."""

import numpy as np
from jaxtyping import Float, Int

from jpgm.core.errors import JpgmError
from jpgm.data.categories import survey, to_ids
from jpgm.data.missing import MISSING
from jpgm.data.ragged import Ragged
from jpgm.data.vocabulary import Vocabulary
from jpgm.learning.fit import Prior
from jpgm.runtime import processes

MOST_STATES = 20_000


def estimate_chain(
    where: str, states: Ragged, num_states: int | None, prior: Prior | None
) -> tuple[np.ndarray, np.ndarray, Vocabulary | None, Int[np.ndarray, " step"]]:
    """Return the initial and transition probabilities, the states' names if they have any, and their ids."""
    processes.check_alone()
    prior = check_prior(prior)
    names, size = survey(where, states, num_states, "num_states", MOST_STATES, observed=where == "x")
    ids, layout = to_ids(where, states, names, size), states.layout
    if (ids == MISSING).any():
        place = layout.describe(int(np.argmax(ids == MISSING)))
        raise JpgmError(f"{where}: {place} is missing, and `estimate` needs every state; use jpgm.fit_em.")
    firsts = layout.starts[layout.lengths > 0]
    moves = np.delete(np.roll(ids, 1).astype(np.int64) * size + ids, firsts)
    initial = normalise("initial", np.bincount(ids[firsts], minlength=size) + prior.initial)
    transition = normalise(
        "transition", np.bincount(moves, minlength=size**2).reshape(size, size) + prior.transition
    )
    return initial, transition, names, ids


def normalise(name: str, counts: Float[np.ndarray, "*row outcome"]) -> Float[np.ndarray, "*row outcome"]:
    if counts.ndim == 0 or not (np.isfinite(counts) & (counts >= 0)).all():
        raise JpgmError(f"{name}: expected an array of counts that are finite and not negative.")
    counts = np.where(counts.any(axis=-1, keepdims=True), counts, 1)
    return counts / counts.sum(axis=-1, keepdims=True)


def check_prior(prior: Prior | None) -> Prior:
    if prior is not None and not isinstance(prior, Prior):
        raise JpgmError(
            f"prior: expected jpgm.Prior(initial=..., transition=..., emission=...), got {prior!r}."
        )
    return prior or Prior()
