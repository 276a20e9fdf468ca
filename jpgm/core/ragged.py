"""A batch of sequences of any lengths."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from jpgm.core.errors import JpgmError
from jpgm.core.pytree import Digested, Pytree, static
from jpgm.core.tracing import has_tracers


class Layout(Digested):
    """Where each sequence lies among steps laid end to end."""

    def __init__(self, lengths: Any) -> None:
        self.lengths = np.array(lengths, np.int64)
        self.lengths.flags.writeable = False
        super().__init__(hashlib.sha256(self.lengths.tobytes()).digest())
        self.ends = np.cumsum(self.lengths)
        self.starts = self.ends - self.lengths
        self.total = int(self.lengths.sum())

    def sums(self, steps: Any) -> Any:
        """Add up each sequence's steps. A running float32 sum would be useless after a million."""
        if not has_tracers(steps):
            steps, filled = np.asarray(steps), self.lengths > 0
            sums = np.zeros((len(self.lengths), *steps.shape[1:]), steps.dtype)
            sums[filled] = np.add.reduceat(steps, self.starts[filled], dtype=np.float64)
            return sums
        if len(self.lengths) == 1:
            return steps.sum(axis=0, keepdims=True)
        owner = np.repeat(np.arange(len(self.lengths)), self.lengths)
        if self.lengths.max(initial=0) <= 64:
            return jax.ops.segment_sum(steps, owner, len(self.lengths), indices_are_sorted=True)
        groups = Layout(-(-self.lengths // 64))
        group = groups.starts[owner] + (np.arange(self.total) - self.starts[owner]) // 64
        return groups.sums(jax.ops.segment_sum(steps, group, groups.total, indices_are_sorted=True))

    def describe(self, step: int) -> str:
        """Name a step by its place in its sequence."""
        sequence = int(np.searchsorted(self.ends, step, side="right"))
        place = f"step {step - self.starts[sequence]}"
        return place if len(self.lengths) == 1 else f"{place} of sequence {sequence}"


class Ragged(Pytree):
    """Sequences laid end to end in `values`. The lengths are structure, and the values a leaf."""

    values: Any
    layout: Layout = static()

    @classmethod
    def from_list(cls, sequences: Iterable[Any]) -> "Ragged":
        """Join sequences [steps, ...]. An array [sequences, steps, ...] will do too."""
        arrays = [as_steps(f"sequence {index}", sequence) for index, sequence in enumerate(sequences)]
        filled = [array for array in arrays if len(array)] or arrays or [np.zeros(0, np.int32)]
        if len(shapes := {array.shape[1:] for array in filled}) > 1:
            raise JpgmError(f"sequences: their steps have different shapes, {sorted(shapes)}.")
        if len({array.dtype.kind == "U" for array in filled}) > 1:
            filled = [array.astype(object) for array in filled]
        values = jnp.concatenate(filled) if has_tracers(filled) else np.concatenate(filled)
        return cls(values, Layout([len(array) for array in arrays]))

    @classmethod
    def from_lengths(cls, values: Any, lengths: Iterable[int]) -> "Ragged":
        """Cut steps that are already end to end."""
        values, counts = as_steps("values", values), np.asarray(list(lengths))
        whole = counts.ndim == 1 and (counts.size == 0 or counts.dtype.kind in "iu")
        if not whole or (counts < 0).any() or counts.sum() != len(values):
            raise JpgmError(f"lengths: expected whole numbers, none negative, that add up to {len(values)}.")
        return cls(values, Layout(counts))

    @property
    def lengths(self) -> Int[np.ndarray, " sequence"]:
        return self.layout.lengths

    def to_list(self) -> list[Any]:
        return list(self)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> Any:
        values = self.values if has_tracers(self.values) else np.asarray(self.values)
        return values[self.layout.starts[index] : self.layout.ends[index]]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return f"Ragged({len(self):,} sequences, values of shape {np.shape(self.values)})"


def as_steps(where: str, sequence: Any) -> Any:
    """Turn one sequence into an array. Float64 stays float64, and a string is its characters."""
    if has_tracers(sequence):
        array: Any = jnp.asarray(sequence)
    else:
        try:
            array = np.asarray(list(sequence) if isinstance(sequence, str) else sequence)
        except ValueError:
            raise JpgmError(
                f"{where}: its parts have different lengths; a batch is a jpgm.Ragged.from_list(...)."
            ) from None
        if array.dtype.kind == "U" and isinstance(sequence, list | tuple):
            # NumPy would turn a NaN or a number among names into text.
            array = np.array(sequence, object)
    if array.ndim == 0:
        raise JpgmError(f"{where}: expected a sequence of steps, got {sequence!r}.")
    return array


def as_ragged(where: str, x: Any) -> Ragged:
    if isinstance(x, Ragged):
        return x
    values = as_steps(where, x)
    return Ragged(values, Layout([len(values)]))
