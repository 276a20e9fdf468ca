"""Rounding sizes and padding arrays, so that a few compiled programs serve data of any size."""

import math
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np
from jax import lax
from jaxtyping import Int, PyTree, Shaped

from jpgm.core.pytree import Pytree, static
from jpgm.core.tracing import AnyArray, numpy_for

# On a CPU, JAX adopts memory that is aligned to so many bytes without copying it.
ALIGNMENT = 64


class SparseRows(Pytree):
    """Rows whose arrays list entries. They are padded by counting more rows."""

    num_rows: int = static()

    def __len__(self) -> int:
        return self.num_rows


def round_up_to_power_of_two(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()


def round_down_to_power_of_two(count: int) -> int:
    return 1 << (max(count, 1).bit_length() - 1)


def size_class(count: int, sizes: Sequence[int]) -> int:
    """The least of `sizes` that holds `count`, or beyond them a power of two."""
    return next((size for size in sizes if count <= size), round_up_to_power_of_two(count))


def cut_by_cost(costs: Int[np.ndarray, " item"], most: int) -> list[int]:
    """The bounds of runs of items that each cost at most `most`. A dearer item is a run by itself."""
    before, bounds = np.append(0, np.cumsum(costs)), [0]
    while (start := bounds[-1]) < len(costs):
        bounds.append(max(int(np.searchsorted(before, before[start] + most, side="right")) - 1, start + 1))
    return bounds


def padded(rows: PyTree, size: int, filler: float | None = None) -> PyTree:
    """Lengthen the first axis of each leaf. Without a filler the last row repeats, which is valid input."""

    def pad(leaf: AnyArray | SparseRows) -> AnyArray | SparseRows:
        if isinstance(leaf, SparseRows):
            return leaf.replace(num_rows=size)
        if len(leaf) == size:
            return leaf
        xp, widths = numpy_for(leaf), [(0, size - len(leaf))] + [(0, 0)] * (leaf.ndim - 1)
        if filler is None and len(leaf):
            return xp.pad(leaf, widths, "edge")
        return xp.pad(leaf, widths, constant_values=filler or 0)

    return jax.tree.map(pad, rows, is_leaf=_is_sparse)


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:size].view(dtype).reshape(shape)


def aligned_copy(cells: np.ndarray, size: int, dtype: np.dtype) -> np.ndarray:
    """Converted, and padded with zeros. A number that is too large becomes infinite."""
    copy = aligned_empty((size,), dtype)
    with np.errstate(over="ignore"):
        copy[: len(cells)], copy[len(cells) :] = cells, 0
    return copy


class Borrowed(Pytree):
    """The `size` cells from `shift` on. The few before them make the memory aligned."""

    cells: Shaped[AnyArray, " cell"]
    shift: Int[AnyArray, ""]
    size: int = static()

    @classmethod
    def of(cls, cells: Shaped[np.ndarray, " cell"], span: slice, size: int, dtype: np.dtype) -> Self:
        """It begins with the span, after which come any numbers. A copy is made only where it must be."""
        length, shift = size + ALIGNMENT, cells[span].ctypes.data % ALIGNMENT // cells.itemsize
        is_usable = cells.dtype == dtype and cells.flags.c_contiguous and cells.flags.aligned
        if is_usable and 0 <= (first := span.start - shift) <= len(cells) - length:
            return cls(cells[first : first + length], np.asarray(shift, np.uint32), size)
        return cls(aligned_copy(cells[span], length, dtype), np.zeros((), np.uint32), size)

    def read(self) -> Any:
        if isinstance(self.cells, np.ndarray):
            return self.cells[self.shift :][: self.size]
        return lax.dynamic_slice_in_dim(self.cells, self.shift, self.size)


def has_sparse_rows(tree: PyTree) -> bool:
    return any(map(_is_sparse, jax.tree.leaves(tree, _is_sparse)))


def _is_sparse(part: object) -> bool:
    return isinstance(part, SparseRows)
