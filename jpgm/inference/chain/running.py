"""Running an algorithm on lanes over any batch of sequences, bare or under a trace."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from jpgm.core.layout import Layout
from jpgm.core.tracing import is_traced
from jpgm.data.ragged import Ragged
from jpgm.inference.chain import in_time
from jpgm.inference.chain.packing import Chunk, pack
from jpgm.inference.chain.scaled import known_to_be_safe
from jpgm.inference.chain.scores import Scores
from jpgm.runtime.devices import unpinned
from jpgm.runtime.parallel import ONE_CORE, count_workers, in_parallel

Algorithm = Callable[..., tuple[Any, Array]]


class Scorer(Protocol):
    """A pytree that scores packed steps: each leaf of `values` has the axes [time, lane, ...]."""

    @property
    def fixed_transition(self) -> Float[Array, "state state"] | None:
        """None if it varies by step."""

    def scores(self, values: Any, restart: Bool[Array, "time lane"]) -> Scores: ...


class Outcome(NamedTuple):
    """An algorithm's results and terms for each step, end to end, and the terms' sum for each sequence."""

    steps: Any
    terms: Float[Any, "step ..."]
    totals: Float[Any, "sequence ..."]


def run(
    algorithm: Algorithm, scorer: Scorer, x: Ragged, width: int, *extra: Any, key: Array | None = None
) -> Outcome:
    """Call `algorithm(scores, [key,] *extra)` chunk by chunk. `width` is the numbers it needs for a step."""
    layout, traced = x.layout, is_traced(scorer, x.values, extra, key)
    known = known_to_be_safe(scorer.fixed_transition), in_time.CHOICE.get()
    scorer, key = unpinned((scorer, key))

    def call(number: int, values: Any, restart: Any) -> Any:
        apply = _apply_traced if traced else apply_bare
        return apply(algorithm, known, scorer, values, restart, key, np.int32(number), extra)

    if not layout.total:
        nothing = jax.tree.map(lambda leaf: jnp.zeros((1, 1, *leaf.shape[1:]), leaf.dtype), x.values)
        shapes = (
            jax.eval_shape(call, 0, nothing, np.ones((1, 1), bool))
            if traced
            else call(0, nothing, np.ones((1, 1), bool))
        )
        results = jax.tree.map(lambda leaf: np.zeros((0, *leaf.shape[2:]), leaf.dtype), shapes)
    elif traced:
        chunks = pack(layout, width, for_each_device=False)
        results = _unpack_traced(
            layout,
            chunks,
            [call(n, gather(x.values, chunk, jnp), chunk.restart) for n, chunk in enumerate(chunks)],
        )
    else:
        values = jax.tree.map(np.asarray, x.values)
        # Draws follow the chunks, so those must not follow the devices.
        chunks = pack(layout, width, for_each_device=key is None)
        results = run_bare(layout, chunks, lambda n, chunk: call(n, gather(values, chunk, np), chunk.restart))
    steps, terms = results
    return Outcome(steps, terms, layout.sums(terms))


def gather(values: Any, chunk: Chunk, xp: Any) -> Any:
    """Lay steps out in lanes. Padding repeats the last step."""
    return jax.tree.map(lambda leaf: xp.take(leaf, chunk.step.T, axis=0, mode="clip").swapaxes(0, 1), values)


def _apply(
    algorithm: Algorithm,
    known: tuple[bool | None, bool | None],
    scorer: Scorer,
    values: Any,
    restart: Array,
    key: Array | None,
    number: Array,
    extra: Any,
) -> Any:
    keys = () if key is None else (jax.random.fold_in(key, number),)
    results = algorithm(
        scorer.scores(values, restart).replace(scalable=known[0], parallel=known[1]), *keys, *extra
    )
    # With lanes first, each sequence is copied out in order.
    return jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), results)


_apply_traced = jax.jit(_apply, static_argnums=(0, 1))
apply_bare = jax.jit(_apply, static_argnums=(0, 1), compiler_options=ONE_CORE)


def run_bare(layout: Layout, chunks: list[Chunk], call: Callable[[int, Chunk], Any]) -> Any:
    def work(number: int) -> Any:
        return jax.tree.map(np.asarray, call(number, chunks[number]))

    results = None
    for chunk, found in zip(
        chunks, in_parallel(work, range(len(chunks)), count_workers(), "sequences"), strict=True
    ):
        if results is None:
            results = jax.tree.map(
                lambda leaf: _aligned((layout.total + 1, *leaf.shape[2:]), leaf.dtype), found
            )
        jax.tree.map(functools.partial(_scatter, chunk), results, found)
    return jax.tree.map(lambda leaf: leaf[:-1], results)


def _unpack_traced(layout: Layout, chunks: list[Chunk], found: list[Any]) -> Any:
    steps = np.concatenate([chunk.step.T.ravel() for chunk in chunks])
    slot = np.empty(layout.total + 1, np.int32)
    slot[steps] = np.arange(len(steps))
    return jax.tree.map(
        lambda *parts: jnp.concatenate([jax.lax.collapse(part, 0, 2) for part in parts])[slot[:-1]], *found
    )


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """On a CPU, JAX adopts memory aligned to 64 bytes without copying it."""
    size = int(np.prod(shape)) * dtype.itemsize
    memory = np.empty(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def _scatter(chunk: Chunk, whole: np.ndarray, part: np.ndarray) -> None:
    # As single items, rows are copied several times as fast.
    row = np.dtype((np.void, whole[0].nbytes))
    np.put(whole.reshape(-1).view(row), chunk.step.T, part.reshape(-1).view(row))
