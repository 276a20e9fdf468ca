"""A batch of sequences of any lengths."""

from collections.abc import Iterable, Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from jpgm.core.errors import JpgmError
from jpgm.core.layout import Layout
from jpgm.core.pytree import Pytree, static
from jpgm.core.tracing import has_tracers
from jpgm.data.sparse import Sparse, as_sparse


class Ragged(Pytree):
    """Sequences laid end to end in `values`. The lengths are structure, and the values a leaf."""

    values: Any
    layout: Layout = static()

    @classmethod
    def from_list(cls, sequences: Iterable[Any]) -> "Ragged":
        """Join sequences [steps, ...]. An array [sequences, steps, ...] will do too."""
        if hasattr(sequences, "columns"):
            raise JpgmError("sequences: a DataFrame is one sequence; pass a list of them, or of its columns.")
        sequences = list(sequences)
        if len({tuple(sequence.columns) for sequence in sequences if hasattr(sequence, "columns")}) > 1:
            raise JpgmError("sequences: DataFrames must have the same columns, in the same order.")
        arrays = [_as_rows(f"sequence {index}", sequence) for index, sequence in enumerate(sequences)]
        filled = [array for array in arrays if len(array)] or arrays or [np.zeros(0, np.int32)]
        if any(isinstance(array, Sparse) for array in filled):
            return cls(Sparse.join(filled), Layout([len(array) for array in arrays]))
        if len(shapes := {array.shape[1:] for array in filled}) > 1:
            raise JpgmError(f"sequences: their steps have different shapes, {sorted(shapes)}.")
        if len({array.dtype.kind == "U" for array in filled}) > 1:
            filled = [array.astype(object) for array in filled]
        values = jnp.concatenate(filled) if has_tracers(filled) else np.concatenate(filled)
        return cls(values, Layout([len(array) for array in arrays]))

    @classmethod
    def from_lengths(cls, values: Any, lengths: Iterable[int]) -> "Ragged":
        """Cut steps that are already end to end."""
        values, counts = _as_rows("values", values), np.asarray(list(lengths))
        whole = counts.ndim == 1 and (counts.size == 0 or counts.dtype.kind in "iu")
        if not whole or (counts < 0).any() or counts.sum() != len(values):
            raise JpgmError(f"lengths: expected whole numbers, none negative, that add up to {len(values)}.")
        return cls(values, Layout(counts))

    @property
    def lengths(self) -> Int[np.ndarray, " sequence"]:
        """The number of steps in each sequence."""
        return self.layout.lengths

    def to_list(self) -> list[Any]:
        """One array for each sequence."""
        return list(self)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            chosen = np.arange(len(self))[index]
            return Ragged(self._sliceable()[self.layout.steps_of(chosen)], Layout(self.lengths[chosen]))
        return self._sliceable()[self.layout.starts[index] : self.layout.ends[index]]

    def __iter__(self) -> Iterator[Any]:
        spans = map(slice, self.layout.starts.tolist(), self.layout.ends.tolist())
        return map(self._sliceable().__getitem__, spans)

    def _sliceable(self) -> Any:
        """JAX would compile for every length of slice."""
        return (
            self.values
            if isinstance(self.values, Sparse) or has_tracers(self.values)
            else np.asarray(self.values)
        )

    def __repr__(self) -> str:
        return f"Ragged({len(self):,} sequences, values of shape {np.shape(self.values)})"


def as_steps(where: str, sequence: Any) -> Any:
    """Turn one sequence into an array. Float64 stays float64, and a string is its characters."""
    if has_tracers(sequence):
        array: Any = jnp.asarray(sequence)
    elif np.ma.is_masked(sequence):
        array = np.where(sequence.mask, None, sequence.data)
    elif getattr(sequence, "hasnans", False) and not isinstance(sequence.dtype, np.dtype):
        # NumPy would turn pandas' whole numbers with gaps into floats.
        array = sequence.astype(object).to_numpy()
    elif _mixes_numbers_and_truths(sequence):
        array = sequence.to_numpy(float)
    elif isinstance(sequence, list | tuple) and sequence and as_sparse(sequence[0]) is not None:
        raise JpgmError(
            f"{where}: it is a list of sparse sequences; a batch is a jpgm.Ragged.from_list(...)."
        )
    else:
        try:
            array = np.asarray(list(sequence) if isinstance(sequence, str) else sequence)
        except JpgmError:
            raise
        except ValueError:
            raise JpgmError(
                f"{where}: its parts have different lengths; a batch is a jpgm.Ragged.from_list(...)."
            ) from None
        if array.dtype.kind == "U" and isinstance(sequence, list | tuple):
            # NumPy would turn a NaN or a number among names into text.
            array = np.array(sequence, object)
    if array.ndim == 0:
        raise JpgmError(f"{where}: expected a sequence of steps, got {sequence!r}.")
    return array.astype(np.float32) if array.dtype == jnp.bfloat16 else array


def _mixes_numbers_and_truths(frame: Any) -> bool:
    """NumPy would make objects of such a DataFrame."""
    kinds = {dtype.kind for dtype in frame.dtypes} if hasattr(frame, "columns") else set()
    return len(kinds) > 1 and kinds <= set("biuf")


def as_ragged(where: str, x: Any, allow_sparse: bool = False) -> Ragged:
    if not isinstance(x, Ragged):
        values = _as_rows(where, x)
        x = Ragged(values, Layout([len(values)]))
    if isinstance(x.values, Sparse) and not allow_sparse:
        raise JpgmError(f"{where}: expected an array, not sparse features.")
    return x


def _as_rows(where: str, sequence: Any) -> Any:
    sparse = as_sparse(sequence)
    return as_steps(where, sequence) if sparse is None else sparse
