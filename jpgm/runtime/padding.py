"""Rounding sizes and padding arrays, so that a few compiled programs serve data of any size."""

from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Int, PyTree

from jpgm.core.pytree import Pytree, static
from jpgm.core.tracing import AnyArray, numpy_for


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


def has_sparse_rows(tree: PyTree) -> bool:
    return any(map(_is_sparse, jax.tree.leaves(tree, _is_sparse)))


def _is_sparse(part: object) -> bool:
    return isinstance(part, SparseRows)
