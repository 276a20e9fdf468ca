"""What lets one function run on JAX arrays, or on NumPy arrays where the work is smaller than compiling it.

Such a function starts with `xp = namespace(...)`. Here is whatever the two libraries spell differently.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Bool, Float, Int, PyTree

from jpgm.core.tracing import AnyArray

Result = TypeVar("Result")

_NUMPY_TYPES = np.ndarray, np.generic


def namespace(*arrays: object) -> Any:
    """NumPy if all the arrays are NumPy's, and otherwise `jax.numpy`."""
    for array in arrays:
        if not isinstance(array, _NUMPY_TYPES):
            return jnp
    return np


def cond(holds: Bool[AnyArray, ""], then: Callable[[], Result], otherwise: Callable[[], Result]) -> Result:
    if namespace(holds) is np:
        return then() if holds else otherwise()
    return lax.cond(holds, then, otherwise)


def map_first_axis(function: Callable[[PyTree], Result], items: PyTree) -> Result:
    """`lax.map`."""
    leaves, structure = jax.tree.flatten(items)
    if namespace(*leaves) is jnp:
        return lax.map(function, items)
    return stacked([function(jax.tree.unflatten(structure, own)) for own in zip(*leaves, strict=True)])


def stacked(trees: Iterable[Result], axis: int = 0) -> Result:
    """Pytrees of one structure, joined along a new axis by NumPy."""
    # For a few small arrays, `np.array` is several times as quick.
    return jax.tree.map(lambda *leaves: np.stack(leaves, axis) if axis else np.array(leaves), *trees)


def einsum(subscripts: str, *arrays: AnyArray) -> Any:
    if namespace(*arrays) is np:
        return np.einsum(subscripts, *arrays)
    return jnp.einsum(subscripts, *arrays, precision="highest")


def one_hot(ids: Int[AnyArray, " row"], count: int, dtype: np.dtype) -> Float[Any, "id row"]:
    return (ids[None] == np.arange(count, dtype=ids.dtype)[:, None]).astype(dtype)


def log_gamma(x: Float[AnyArray, "..."]) -> Any:
    if namespace(x) is jnp:
        return lax.lgamma(x)
    from scipy.special import gammaln

    return gammaln(x)


def sum_by_id(ids: Int[AnyArray, " row"], terms: Float[AnyArray, "row ..."], count: int) -> Any:
    """A scatter-add, which NumPy does in float64. Negative ids are dropped."""
    if namespace(ids, terms) is jnp:
        zeros = jnp.zeros((count, *terms.shape[1:]), terms.dtype)
        return zeros.at[ids].add(terms, mode="drop", wrap_negative_indices=False)
    bins = (ids if ids.min(initial=0) >= 0 else np.maximum(ids, -1)).astype(np.intp, copy=False)
    columns = terms.reshape(len(ids), math.prod(terms.shape[1:])).T
    # The id -1 goes to a spare last bin. `bincount` takes half as long again as this.
    sums = np.zeros((len(columns), count + 1))
    with np.errstate(all="ignore"):
        for total, column in zip(sums, columns, strict=True):
            np.add.at(total, bins, column.astype(float, copy=False))
        return sums[:, :count].astype(terms.dtype).T.reshape(count, *terms.shape[1:])
