"""Linear algebra on many small matrices.

On a CPU, JAX's batched LAPACK calls wait for the thread pool that they run on, so two at once can
wait for each other for ever. These functions make no batched call, even under `vmap`.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import sequential_vmap
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from jpgm.core.errors import JpgmError
from jpgm.runtime.devices import on_cpu

Factors = Float[Array, "state dim dim"]
# Accelerators would otherwise multiply in TF32 or bfloat16.
matmul = functools.partial(jnp.matmul, precision="highest")


def solve_lower(factor: Factors, right: Float[Array, "state dim column"]) -> Float[Array, "state dim column"]:
    """Forward substitution."""

    def step(solved: Array, index: Array) -> tuple[Array, None]:
        row = factor[:, index, :, None]
        found = (right[:, index] - (row * solved).sum(axis=1)) / row[:, index]
        return solved.at[:, index].set(found), None

    return lax.scan(step, jnp.zeros_like(right), jnp.arange(factor.shape[1]))[0]


@jax.custom_jvp
def invert_lower(factor: Factors) -> Factors:
    return one_at_a_time(
        lambda one: solve_triangular(one, jnp.eye(len(one), dtype=one.dtype), lower=True), factor
    )


@invert_lower.defjvp
def _(primals: tuple[Factors], tangents: tuple[Factors]) -> tuple[Factors, Factors]:
    inverse = invert_lower(*primals)
    return inverse, -matmul(matmul(inverse, jnp.tril(tangents[0])), inverse)


def triangular(root: Float[Array, "state dim column"]) -> Factors:
    """The Cholesky factor of root @ root'. Modified Gram-Schmidt does not square the condition number."""
    size, order = jnp.abs(lax.stop_gradient(root)).max(axis=2, keepdims=True), jnp.arange(root.shape[1])

    def step(rows: Array, index: Array) -> tuple[Array, Array]:
        axis = rows[:, index, None] / jnp.linalg.norm(rows[:, index, None], axis=2, keepdims=True)
        along = jnp.where(order[None] >= index, (rows * axis).sum(axis=2), 0)
        return rows - along[..., None] * axis, along

    return size * lax.scan(step, root / size, order)[1].transpose(1, 2, 0)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def one_at_a_time(decompose: Callable[[Array], Array | tuple], matrices: Factors) -> Any:
    # The lambda hides default arguments, which `sequential_vmap` would trace.
    return jax.vmap(sequential_vmap(lambda one: decompose(one)) if on_cpu() else decompose)(matrices)


@one_at_a_time.defjvp
def _(decompose: Callable, primals: tuple, tangents: tuple) -> Any:
    # Eigenvectors have no derivative where eigenvalues meet, as all of them do once EM has converged.
    raise JpgmError(
        "kind: an update of a full or tied covariance cannot be differentiated; "
        "use kind='diagonal', or differentiate log_prob."
    )
