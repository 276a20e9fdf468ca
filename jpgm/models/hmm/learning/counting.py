"""Estimating a chain from known states, by counting on the host."""

import numpy as np
from jaxtyping import Float, Int

from jpgm.core.errors import JpgmError
from jpgm.data.categories import survey, to_ids
from jpgm.data.missing import MISSING
from jpgm.data.sequences.ragged import Ragged
from jpgm.data.vocabulary import Vocabulary
from jpgm.learning.fit import Prior
from jpgm.runtime.datasets import Dataset

MOST_STATES = 20_000


def find_states(where: str, states: Ragged, num_states: int | None) -> tuple[Vocabulary | None, int]:
    """The states' names, if they have any, and their number."""
    return survey(where, states, num_states, "num_states", MOST_STATES, observed=where == "x")


def state_ids(where: str, states: Ragged, names: Vocabulary | None, size: int) -> Ragged:
    ids = to_ids(where, states, names, size)
    if (ids == MISSING).any():
        place = states.layout.describe(int(np.argmax(ids == MISSING)))
        raise JpgmError(f"{where}: {place} is missing, and `estimate` needs every state; use jpgm.fit_em.")
    return Ragged(ids, states.layout)


def estimate_chain(paths: Dataset[Ragged], size: int, prior: Prior) -> tuple[np.ndarray, np.ndarray]:
    """The initial and transition probabilities."""

    def count(path: Ragged) -> tuple[Int[np.ndarray, " state"], Int[np.ndarray, " move"]]:
        ids, firsts = path.values, path.layout.starts[path.lengths > 0]
        moves = np.delete(np.roll(ids, 1).astype(np.int64) * size + ids, firsts)
        return np.bincount(ids[firsts], minlength=size), np.bincount(moves, minlength=size**2)

    firsts, moves = paths.sum(count)
    moves = moves.reshape(size, size)
    return normalise("initial", firsts + prior.initial), normalise("transition", moves + prior.transition)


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
