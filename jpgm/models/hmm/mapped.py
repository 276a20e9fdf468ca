"""One memory-mapped sequence, encoded a window at a time."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool

from jpgm.core.errors import JpgmError, located
from jpgm.core.tracing import AnyArray
from jpgm.data.ragged import Ragged, as_ragged
from jpgm.runtime import streams


class Batch(NamedTuple):
    values: Any
    restart: Bool[AnyArray, "time lane"]
    real: Bool[AnyArray, "time lane"]


def is_long_and_mapped(x: Any) -> bool:
    return streams.is_large_and_mapped(x) and not (isinstance(x, Ragged) and len(x) > 1)


class MappedWindows(Sequence[Batch]):
    """Each window begins with the last state of the one before, and does not count that step again."""

    def __init__(self, model: Any, x: Any, hidden: Any) -> None:
        self._model, self._values = model, as_ragged("x", x).values
        self._hidden = None if hidden is None else as_ragged("hidden", hidden).values
        # An ArcHMM has one state more than it has observations.
        self._extra = model.chains(self._values[:1]).x.layout.total - 1
        self._states = len(self._values) + self._extra
        if self._hidden is not None and len(self._hidden) != self._states:
            raise JpgmError(f"hidden: expected {self._states:,} states, got {len(self._hidden):,}.")
        self._length = max(streams.PIECE_VALUES // max(model.numbers_per_step, self._values[0].size), 64)
        self._starts = range(0, self._states - 1, self._length - 1)

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: Any) -> Any:
        start = self._starts[index]
        hidden = None if self._hidden is None else self._hidden[start : start + self._length]
        with located(f"counting from step {start:,}"):
            steps = self._model.chains(self._observed(start), hidden).x
        place = np.arange(steps.layout.total)[:, None]
        values = jax.tree.map(lambda leaf: np.asarray(leaf)[:, None], steps.values)
        return Batch(values, place + start == 0, (place > 0) | (start == 0))

    def count_observed(self) -> int:
        real = (jax.tree.map(lambda leaf, own=own: leaf[own.real], own.values) for own in self)
        return sum(map(self._model.count_observed, real))

    def stretches(self) -> Iterator[Ragged]:
        return (as_ragged("x", self._observed(start)) for start in self._starts)

    def _observed(self, start: int) -> Any:
        return self._values[start : start + self._length - self._extra]
