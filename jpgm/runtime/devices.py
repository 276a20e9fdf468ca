"""Which devices work runs on, and how much of it they take at once."""

import contextlib
import contextvars
import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jpgm.core.errors import JpgmError
from jpgm.core.tracing import Tree, has_tracers, is_traced
from jpgm.data.sequences.ragged import Ragged

# An accelerator takes one CPU chunk for each this many bytes of its memory.
_BYTES_PER_CHUNK = 2**28
_MOST_CHUNKS = 256
# For a device that does not say.
_ASSUMED_BYTES = 2**33
_BYTES_KEPT_ON_CPU = 2**28 + 2**27

_MESH: contextvars.ContextVar[jax.sharding.Mesh | None] = contextvars.ContextVar("mesh", default=None)


@contextlib.contextmanager
def spread(mesh: jax.sharding.Mesh) -> Iterator[None]:
    """Inside this block, eager queries, fitting and MCMC deal their chunks to the devices of `mesh`.

    The mesh's shape, names and axis types make no difference. If it spans several processes, each
    passes its own share of the data: a query answers that share, and a fit learns from all.

    Args:
        mesh: Such as `jax.make_mesh((jax.device_count(),), ("data",))`.
    """
    if not isinstance(mesh, jax.sharding.Mesh):
        raise JpgmError(f"mesh: expected one such as jax.make_mesh((2,), ('data',)), got {mesh!r}.")
    if is_traced():
        raise JpgmError("spread: it cannot run under jit; there, wrap the query in jax.shard_map.")
    owners = {device.process_index for device in mesh.devices.flat}
    if not mesh.local_devices or len(owners) not in (1, jax.process_count()):
        raise JpgmError("mesh: it must have devices of every process, or of this one alone.")
    token = _MESH.set(mesh)
    try:
        # Under a mesh of JAX's own, every chunk would run on every device.
        with jax.set_mesh(None), jax.default_device(mesh.local_devices[0]):
            yield
    finally:
        _MESH.reset(token)


def local_devices() -> list[Any]:
    """Those of this process that `spread` asked for, or none."""
    mesh = _MESH.get()
    return [] if mesh is None else mesh.local_devices


def count_devices() -> int:
    return max(len(local_devices()), 1)


def spans_processes() -> bool:
    mesh = _MESH.get()
    return mesh is not None and len(mesh.local_devices) < mesh.size


def unpinned(tree: Tree) -> Tree:
    """An array that was put on certain devices would draw every chunk to them."""
    if not local_devices() or has_tracers(tree):
        return tree

    def unpin(leaf: jax.Array) -> jax.Array:
        if not getattr(leaf, "committed", False):
            return leaf
        if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            return jax.random.wrap_key_data(unpin(jax.random.key_data(leaf)), impl=jax.random.key_impl(leaf))
        return jax.device_put(np.asarray(leaf))

    return jax.tree.map(unpin, tree)


def on_cpu() -> bool:
    return _first_device().platform == "cpu"


def is_on_accelerator(x: object) -> bool:
    """Whether the data lies on the one accelerator that will do the work."""
    values = x.values if isinstance(x, Ragged) else x
    return isinstance(values, jax.Array) and not (on_cpu() or local_devices() or has_tracers(values))


def at_once(in_cache: int) -> int:
    """The size of a chunk: what suits a CPU's cache, or a multiple that follows an accelerator's memory."""
    if on_cpu():
        return in_cache
    chunks = min(max(_memory_of(_first_device()) // _BYTES_PER_CHUNK, 1), _MOST_CHUNKS)
    return in_cache << (chunks.bit_length() - 1)


def batch_size_for(count: int, most: int) -> int:
    """An accelerator's chunk could hold far more rows than there are, or than one device's share."""
    bits = (-(-count // count_devices()) - 1).bit_length()
    # On one device, powers of eight keep the programs few.
    return most if on_cpu() else min(most, 2 ** max(bits if count_devices() > 1 else bits + -bits % 3, 6))


def bytes_to_keep() -> int:
    """Data that takes more than this once encoded is encoded again for each pass."""
    return _BYTES_KEPT_ON_CPU if on_cpu() else count_devices() * _memory_of(_first_device()) // 4


@functools.cache
def _memory_of(device: jax.Device) -> int:
    return (device.memory_stats() or {}).get("bytes_limit", _ASSUMED_BYTES)


def _first_device() -> Any:
    chosen = jax.default_device.value
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]
