"""The one loop over chunks of data. It maps or sums a pure function, eagerly or under a trace."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import ModuleType
from typing import Any, Generic, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from jpgm.core.tracing import has_tracers, in_float64, is_traced, to_device
from jpgm.runtime.devices import bytes_to_keep, on_cpu, unpinned
from jpgm.runtime.parallel import count_workers, in_parallel

Chunk = TypeVar("Chunk")
Result = TypeVar("Result")
Shared = TypeVar("Shared")
Function = TypeVar("Function", bound=Callable[..., Any])

# On a GPU, scatters add floats in an order that changes from run to run, unless they are told not to.
_REPRODUCIBLE: dict[str, Any] = {"xla_gpu_exclude_nondeterministic_ops": True}
# Each call gets a core of its own, so splitting its small loops over cores as well only costs time.
_ONE_CORE = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner", "xla_cpu_prefer_vector_width": 512}


def compiled(function: Function, static_argnums: int | Sequence[int] = (), one_core: bool = True) -> Function:
    """Like `jax.jit`, with jpgm's compiler options. JAX takes those only on the outermost program."""
    nested = jax.jit(function, static_argnums=static_argnums)
    flags = _REPRODUCIBLE | (_ONE_CORE if one_core else {})
    outermost = jax.jit(function, static_argnums=static_argnums, compiler_options=flags)

    @functools.wraps(function)
    def call(*arguments: PyTree) -> PyTree:
        return (nested if is_traced(arguments) else outermost)(*arguments)

    return cast(Function, call)


def _apply(function: Callable[[Shared, Chunk], Result], shared: Shared, chunk: Chunk) -> Result:
    return function(shared, chunk)


_APPLY = {one_core: compiled(_apply, 0, one_core) for one_core in (False, True)}
# `function(shared, data)`, compiled, for data that is not cut into chunks.
apply_whole = _APPLY[False]


class Chunked(Generic[Chunk]):
    """Data in `count` chunks, where `pack(index)` gives a pytree padded to one of a few shapes.

    Eagerly, chunks are packed and run side by side, on the cores of a CPU or the devices of `spread`.
    Under a trace they run in turn.

    Args:
        data: What `pack` reads, if that may be traced.
        keep: Leave chunks on their devices for later passes, if all of them fit.
        workers: The most chunks that may be under way at once, if their memory sets a limit.
        label: Names a progress bar.
        one_core: Compile for one CPU core. Without it, XLA may also split a large operation.
    """

    def __init__(
        self,
        pack: Callable[[int], Chunk],
        count: int,
        *,
        data: PyTree = None,
        keep: bool = False,
        workers: int | None = None,
        label: str | None = None,
        one_core: bool = True,
    ) -> None:
        self._pack, self._count, self._workers, self._label = pack, count, workers, label
        self._is_traced, self._apply = has_tracers(data), _APPLY[one_core]
        self._room = bytes_to_keep() if keep and not self._is_traced else 0
        self._kept: dict[int, Chunk] = {}

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Chunk:
        if index in self._kept:
            return self._kept[index]
        chunk = self._pack(range(self._count)[index])
        if self._room and _count_bytes(chunk) * self._count <= self._room:
            chunk = self._kept[index] = to_device(chunk)
        return chunk

    def each(self, work: Callable[[Chunk], Result], shared: PyTree = None) -> Iterator[Result]:
        """Call any Python function on each chunk, in order. `shared` is whatever else it reads."""
        indices, workers = range(self._count), count_workers(self._workers)
        if self._is_traced or is_traced(shared):
            return (work(self[index]) for index in indices)
        return in_parallel(lambda i: jax.block_until_ready(work(self[i])), indices, workers, self._label)

    def map(self, function: Callable[[Shared, Chunk], Result], shared: Shared) -> Iterator[Result]:
        """`function(shared, chunk)` for each chunk, compiled. Pass the same function each time."""
        return self.each(functools.partial(self._apply, function, unpinned(shared)), shared)

    def sum(self, function: Callable[[Shared, Chunk], Result], shared: Shared) -> Result:
        """The results of `map`, added up as in `add_up`."""
        return add_up(self.map(function, shared))


def add_up(trees: Iterable[Result]) -> Result:
    """Add pytrees in float64 on the host, or as they are under a trace."""
    terms = (jax.tree.map(in_float64, tree) for tree in trees)
    return functools.reduce(functools.partial(jax.tree.map, lambda a, b: a + b), terms)


def array_module(*trees: PyTree) -> ModuleType:
    """The module that cuts and joins chunks: NumPy, unless the work is being traced."""
    return jnp if is_traced(trees) else np


def cut_for_models(cut: Callable[[int], Result]) -> Callable[[int], Result]:
    """Remember the chunks that `cut(count)` sizes for `count` models at a time.

    Fewer models are quicker on larger chunks, but on an accelerator that is not worth a second upload.
    """
    latest: dict[int, Result] = {}

    def chunks(count: int) -> Result:
        if not any(count == known or (count < known and not on_cpu()) for known in latest):
            latest.clear()
            latest[count] = cut(count)
        return next(iter(latest.values()))

    return chunks


def listed(chunks: Sequence[Chunk], **options: Any) -> Chunked[Chunk]:
    """Chunks that are packed already."""
    return Chunked(chunks.__getitem__, len(chunks), **options)


def _count_bytes(tree: PyTree) -> int:
    return sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves(tree))
