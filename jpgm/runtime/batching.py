"""Running a function over any number of rows, in chunks of one size."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jpgm.core.tracing import is_traced
from jpgm.runtime.devices import unpinned
from jpgm.runtime.parallel import in_parallel

ChunkFunction = Callable[[Any, Any], Any]


def round_up_to_power_of_two(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()


def round_down_to_power_of_two(count: int) -> int:
    return 1 << (max(count, 1).bit_length() - 1)


def map_chunks(
    function: ChunkFunction, shared: Any, rows: Any, lanes: int, chunks_per_call: int, workers: int = 1
) -> Any:
    """Apply `function(shared, chunk)` to `lanes` rows at a time and join the results.

    Rows lie along the first axis of every leaf of `rows` and of the result. A bare call compiles
    one program whatever the number of rows. That program loops over up to `chunks_per_call`
    chunks, so that its working memory is allocated once for all of them. Up to `workers` calls
    run at the same time.
    """
    count = len(jax.tree.leaves(rows)[0])
    if count == 0:
        return jax.tree.map(
            lambda x: jnp.zeros((0, *x.shape[1:]), x.dtype), _shapes(function, shared, rows, lanes)
        )
    if is_traced(shared, rows):
        chunks = _cut(rows, 0, count, -(-count // lanes), lanes)
        results = lax.map(functools.partial(function, shared), chunks)
        return jax.tree.map(lambda x: _join(x)[:count], results)

    rows, shared = jax.tree.map(np.asarray, rows), unpinned(shared)
    size = rows_per_call(count, lanes, chunks_per_call, workers)

    def call(start: int) -> Any:
        used = min(size, count - start)
        chunks = _cut(rows, start, start + used, chunks_per_call, lanes)
        _, results = _run(function, shared, chunks, np.int32(-(-used // lanes)), False)
        return jax.tree.map(lambda leaf: _join(np.asarray(leaf))[:used], results)

    starts, joined = range(0, count, size), None
    for start, results in zip(starts, in_parallel(call, starts, workers, "rows"), strict=True):
        leaves, structure = jax.tree.flatten(results)
        joined = joined or [np.empty((count, *leaf.shape[1:]), leaf.dtype) for leaf in leaves]
        for whole, leaf in zip(joined, leaves, strict=True):
            whole[start : start + size] = leaf
    return jax.tree.unflatten(structure, joined or [])


def sum_chunks(
    function: Callable[[Any, Any, jax.Array], tuple[jax.Array, jax.Array]],
    shared: Any,
    rows: Any,
    weights: np.ndarray,
    lanes: int,
    chunks_per_call: int,
    workers: int = 1,
) -> tuple[Any, Any]:
    """Like `map_chunks`, where `function(shared, chunk, weights)` gives a weighted sum and a value a row.

    Padding has the weight 0. A bare call adds up the calls' sums in float64.
    """
    count, traced, shared = len(weights), is_traced(shared, rows), unpinned(shared)
    size = rows_per_call(count, lanes, chunks_per_call, workers)

    def call(start: int) -> tuple[Any, Any]:
        used = min(size, count - start)
        padded = np.pad(weights[start : start + used], (0, chunks_per_call * lanes - used))
        chunks = (_cut(rows, start, start + used, chunks_per_call, lanes), padded.reshape(-1, lanes))
        total, values = _run(function, shared, chunks, np.int32(-(-used // lanes)), True)
        if not traced:
            total, values = np.asarray(total, np.float64), np.asarray(values)
        return total, _join(values)[:used]

    total, values = 0.0, []
    for part, its_values in in_parallel(call, range(0, count, size), 1 if traced else workers):
        total += part
        values.append(its_values)
    return total, (jnp if traced else np).concatenate(values)


def add_up(trees: Iterable[Any], empty: Any = None) -> Any:
    """In float64, on the host. No trees at all give `empty`."""
    wide = (jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), tree) for tree in trees)
    return functools.reduce(lambda a, b: jax.tree.map(np.add, a, b), wide, next(wide, empty))


def rows_per_call(count: int, lanes: int, chunks_per_call: int, workers: int) -> int:
    """Calls of equal size, as many for each worker."""
    rounds = -(-count // (lanes * chunks_per_call * workers))
    return lanes * -(-count // (lanes * rounds * workers))


def loop_over_chunks(
    function: ChunkFunction, shared: Any, chunk: Callable[[Any], Any], count: int, used: jax.Array
) -> tuple[Any, Any]:
    """`function(shared, chunk(index))` gives a pair. Add up the first parts, and stack `count` of the second.

    Only the first `used` chunks are run, in the same working memory.
    """
    # As a jitted function it is traced once for both its shapes and its use in the loop.
    compiled = jax.jit(function)

    def step(index: jax.Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        added, kept = compiled(shared, chunk(index))
        stacked = jax.tree.map(lambda whole, part: whole.at[index].set(part), carry[1], kept)
        return jax.tree.map(jnp.add, carry[0], added), stacked

    added, kept = compiled.eval_shape(shared, chunk(0))
    room = jax.tree.map(lambda like: jnp.zeros((count, *like.shape), like.dtype), kept)
    return lax.fori_loop(0, used, step, (jax.tree.map(jnp.zeros_like, added), room))


def _cut(rows: Any, start: int, stop: int, num_chunks: int, lanes: int) -> Any:
    # Repeating the last row keeps the padding valid input.
    index = np.minimum(np.arange(start, start + num_chunks * lanes), stop - 1).reshape(num_chunks, lanes)
    return jax.tree.map(lambda x: x[index], rows)


def _join(chunks: Any) -> Any:
    return chunks.reshape(chunks.shape[0] * chunks.shape[1], *chunks.shape[2:])


def _shapes(function: ChunkFunction, shared: Any, rows: Any, lanes: int) -> Any:
    chunk = jax.tree.map(lambda x: jax.ShapeDtypeStruct((lanes, *x.shape[1:]), jnp.result_type(x)), rows)
    return jax.eval_shape(function, shared, chunk)


@jax.jit(static_argnums=(0, 4))
def _run(function: ChunkFunction, shared: Any, chunks: Any, used: jax.Array, adds: bool) -> tuple[Any, Any]:
    def pair(shared: Any, chunk: Any) -> tuple[Any, Any]:
        return function(shared, *chunk) if adds else (None, function(shared, chunk))

    def chunk(index: Any) -> Any:
        return jax.tree.map(lambda leaf: leaf[index], chunks)

    count = len(jax.tree.leaves(chunks)[0])
    if count > 1:
        return loop_over_chunks(pair, shared, chunk, count, used)
    added, kept = pair(shared, chunk(0))
    return added, jax.tree.map(lambda leaf: leaf[None], kept)
