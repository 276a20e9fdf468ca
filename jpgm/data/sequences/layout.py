"""Where the items of a batch lie when they are laid end to end."""

import functools
import hashlib
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jpgm.core.pytree import Digested
from jpgm.core.tracing import AnyArray, has_tracers


class Layout(Digested):
    """Where each sequence lies among steps laid end to end."""

    def __init__(self, lengths: Sequence[int] | np.ndarray) -> None:
        self.lengths = np.array(lengths, np.int64)
        self.lengths.flags.writeable = False
        self.ends = np.add.accumulate(self.lengths)
        self.starts = self.ends - self.lengths
        self.total = int(self.ends[-1]) if len(self.ends) else 0

    @functools.cached_property
    def digest(self) -> bytes:  # type: ignore[override]
        return hashlib.sha256(self.lengths.tobytes()).digest()

    def sums(self, steps: AnyArray, widen: bool = True) -> Any:
        """Add up each sequence's steps. A running float32 sum would be useless after a million.

        NumPy is several times as quick without `widen`, and still adds single numbers in pairs.
        """
        if not has_tracers(steps):
            steps, filled = np.asarray(steps), self.lengths > 0
            sums = np.zeros((len(self.lengths), *steps.shape[1:]), steps.dtype)
            sums[filled] = np.add.reduceat(steps, self.starts[filled], dtype=np.float64 if widen else None)
            return sums
        if len(self.lengths) == 1:
            return steps.sum(axis=0, keepdims=True)
        owner = np.repeat(np.arange(len(self.lengths)), self.lengths)
        if self.lengths.max(initial=0) <= 64:
            return jax.ops.segment_sum(steps, owner, len(self.lengths), indices_are_sorted=True)
        groups = Layout(-(-self.lengths // 64))
        group = groups.starts[owner] + (np.arange(self.total) - self.starts[owner]) // 64
        return groups.sums(jax.ops.segment_sum(steps, group, groups.total, indices_are_sorted=True))

    def steps_of(self, sequences: np.ndarray) -> np.ndarray:
        """The steps of some sequences, in the order given."""
        lengths = self.lengths[sequences]
        return np.arange(lengths.sum()) + np.repeat(self.ends[sequences] - np.cumsum(lengths), lengths)

    def sequence_of(self, steps: int | np.integer | np.ndarray) -> Any:
        return np.searchsorted(self.ends, steps, side="right")

    def describe(self, step: int, words: tuple[str, str] = ("step", "sequence")) -> str:
        """Name a step by its place in its sequence."""
        sequence = int(self.sequence_of(step))
        place = f"{words[0]} {step - self.starts[sequence]}"
        is_alone = len(self.lengths) == 1 and words[1] == "sequence"
        return place if is_alone else f"{place} of {words[1]} {sequence}"


class RowLayout(Layout):
    """Some rows of a table, which errors name by their `numbers` in the whole."""

    def __init__(self, numbers: range | np.ndarray) -> None:
        super().__init__([len(numbers)])
        self.numbers = numbers

    def describe(self, step: int, words: tuple[str, str] = ("row", "table")) -> str:
        return f"row {self.numbers[step]}"
