"""NumPy memory that JAX adopts on a CPU without copying it."""

import math
from typing import Any, Self

import numpy as np
from jaxtyping import Int, Shaped

from jpgm.core.indexing import window
from jpgm.core.pytree import Pytree, static
from jpgm.core.tracing import AnyArray

# In bytes.
ALIGNMENT = 64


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
            return cls(cells[first : first + length], np.asarray(shift, np.int32), size)
        return cls(aligned_copy(cells[span], length, dtype), np.zeros((), np.int32), size)

    def read(self, start: Any, size: int) -> Any:
        return window(self.cells, self.shift + start, size)
