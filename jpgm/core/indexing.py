"""Gathers and scatters without JAX's wrapping of negative indices, which costs a pass of its own."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Int

from jpgm.core.tracing import AnyArray

CLIP: dict[str, Any] = {"mode": "clip", "wrap_negative_indices": False}
IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def take(array: AnyArray, index: Int[AnyArray, "..."]) -> Array:
    """Gather along the first axis, clipping the index."""
    return jnp.asarray(array).at[index].get(**CLIP)


def take_in_bounds(array: AnyArray, index: Int[AnyArray, "..."]) -> Array:
    return jnp.asarray(array).at[index].get(**IN_BOUNDS)
