"""Gathers and scatters without JAX's wrapping of negative indices, which costs a pass of its own."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Int, Shaped

from jpgm.core.namespace import namespace
from jpgm.core.tracing import AnyArray

CLIP: dict[str, Any] = {"mode": "clip", "wrap_negative_indices": False}
IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def take(array: AnyArray, index: Int[AnyArray, "..."]) -> Any:
    """Gather along the first axis, clipping the index."""
    if namespace(array, index) is np:
        return np.take(array, index, axis=0, mode="clip")
    return jnp.asarray(array).at[index].get(**CLIP)


def take_in_bounds(array: AnyArray, index: Int[AnyArray, "..."]) -> Any:
    return array[index] if namespace(array, index) is np else jnp.asarray(array).at[index].get(**IN_BOUNDS)


def window(cells: Shaped[AnyArray, " cell"], start: Int[AnyArray, ""] | int, width: int) -> Any:
    """The `width` cells from `start`, which must all lie within the cells."""
    if isinstance(cells, np.ndarray):
        return cells[start : start + width]
    return lax.dynamic_slice_in_dim(cells, start, width, allow_negative_indices=False)


def windows(cells: Shaped[AnyArray, " cell"], starts: Int[AnyArray, " window"], width: int) -> Any:
    """The `width` cells from each start, as [windows, width]. All must lie within the cells."""
    if not isinstance(cells, np.ndarray):
        return jax.vmap(lambda start: window(cells, start, width))(starts)
    # As opaque items, windows are copied several times as fast.
    size, dtype = len(cells) - width + 1, f"V{width * cells.itemsize}"
    items: np.ndarray = np.ndarray(size, dtype, np.ascontiguousarray(cells).data, strides=(cells.itemsize,))
    return items[starts].view(cells.dtype).reshape(-1, width)
