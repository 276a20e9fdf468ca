"""The arithmetic of one step of a scan, on arrays with the states first and the batch last.

With few states, a product or a reduction is best `unrolled` into elementwise operations. A CPU vectorises
those along the batch, and can run a whole loop of them as one kernel.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jpgm.core.indexing import IN_BOUNDS
from jpgm.data.missing import MISSING, UNSEEN
from jpgm.inference.chain.in_time import with_batch_axis

BatchLast = Float[Array, "time state batch"]
Vectors = Float[Array, "state *batch"]

_MOST_SELECTIONS = 64
_MOST_TO_SELECT_FROM = 8
_BYTE_VALUES = 256
# The column of a `Lookup` for a step that is missing.
NO_EVIDENCE = MISSING - UNSEEN


class Lookup(NamedTuple):
    """Evidence that takes few values. Those are scored once, and each step looks its own up."""

    table: Float[Array, "state value"]
    ids: Int[Array, "time batch"]


def by_step(evidence: BatchLast | Lookup) -> tuple[Array, Callable[[Array], Vectors]]:
    """What to scan over, and how to get a step's evidence from its part of that."""
    if not isinstance(evidence, Lookup):
        return evidence, lambda own: own
    table, ids = evidence
    if (spare := _BYTE_VALUES - table.shape[1]) >= 0:
        # No byte is out of bounds, so the loop needs no checks.
        table, ids = jnp.pad(table, [(0, 0), (0, spare)]), ids.astype(jnp.uint8)
    return ids, lambda own: table.at[:, own].get(**IN_BOUNDS)


def once(x: Array, unrolled: bool) -> Array:
    """Keep XLA from computing x anew for each use. It never repeats a division, and LLVM drops this one.

    Unlike `compiling.once`, this is plain arithmetic, which suits a user's own `jit`, `vmap` and `grad`.
    """
    return x / ((x == x) | (x != x)) if unrolled else x


def total(vectors: Vectors, unrolled: bool) -> Float[Array, "1 *batch"]:
    return once(_fold(operator.add, list(vectors)) if unrolled else vectors.sum(axis=0), unrolled)[None]


def largest(vectors: Vectors, unrolled: bool) -> Float[Array, "1 *batch"]:
    return once(_fold(jnp.maximum, list(vectors)) if unrolled else vectors.max(axis=0), unrolled)[None]


def shifted(large: Vectors, small: Vectors, unrolled: bool) -> tuple[Vectors, Float[Array, "*batch"]]:
    """Add, less the largest sum. That comes out of the large scores first, lest they swamp the small."""
    top = largest(lax.stop_gradient(large + small), unrolled)
    top = jnp.where(top == -jnp.inf, 0, top)
    return (large - top) + small, top[0]


def first_largest(vectors: Float[Array, "state batch"], unrolled: bool) -> Int[Array, " batch"]:
    """An arg max. XLA does not vectorise its own on a CPU."""
    lead = jnp.arange(len(vectors) - 1, -1, -1, dtype=vectors.dtype)[:, None]
    first = largest(jnp.where(vectors == largest(vectors, unrolled), lead, 0), unrolled)[0]
    return once(len(vectors) - 1 - first, unrolled).astype(jnp.int32)


def rows_at(matrix: Float[Array, "*batch state state"], ids: Int[Array, " batch"], unrolled: bool) -> Vectors:
    """matrix[ids[b], j], as [j, b]."""
    if unrolled and len(matrix) <= _MOST_TO_SELECT_FROM:
        return _fold(
            operator.add, [jnp.where(ids[None] == i, row[:, None], 0) for i, row in enumerate(matrix)]
        )
    return jnp.take_along_axis(with_batch_axis(matrix), ids[:, None, None], axis=1, mode="clip")[:, 0].T


def arrivals(vectors: Vectors, transition: Float[Array, "state state *batch"], unrolled: bool) -> Vectors:
    """sum_i vectors[i] * transition[i, j]"""
    if unrolled:
        moves = _for_each_row(transition, vectors)
        return _fold(operator.add, [vectors[i, None] * moves[i] for i in range(len(vectors))])
    if transition.ndim == 3:
        return (vectors[:, None] * transition).sum(axis=0)
    return jnp.tensordot(transition.T, vectors, 1, precision="highest")


def best_arrivals(vectors: Vectors, transition: Float[Array, "state state *batch"]) -> Vectors:
    """max_i (vectors[i] + transition[i, j])"""
    moves = _for_each_row(transition, vectors)
    if len(vectors) > _MOST_SELECTIONS:
        return (vectors[:, None] + moves).max(axis=0)
    # On a CPU, a chain of selections is several times as fast as one of maxima, or as a reduction.
    ways = (vectors[i, None] + moves[i] for i in range(len(vectors)))
    return functools.reduce(lambda a, b: jnp.where(a > b, a, b), ways)


def _for_each_row(transition: Array, vectors: Vectors) -> Float[Array, "state state *#batch"]:
    return jnp.expand_dims(transition, range(transition.ndim, vectors.ndim + 1))


def _fold(combine: Callable[[Array, Array], Array], terms: Sequence[Array]) -> Array:
    """In halves, so that no operation waits for a long chain of others."""
    if len(terms) <= 4:
        return functools.reduce(combine, terms)
    return combine(_fold(combine, terms[: len(terms) // 2]), _fold(combine, terms[len(terms) // 2 :]))
