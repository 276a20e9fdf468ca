"""Exchanges between the processes of a mesh.

Every process must make the same calls in the same order. Each then sees the same values in the same
order, so all get the same result to the last bit, and take the same decisions.
"""

import dataclasses
import hashlib
from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np

from jpgm.core.errors import JpgmError, listing
from jpgm.core.pytree import Digested
from jpgm.runtime.devices import spans_processes
from jpgm.runtime.messages import packed, unpacked
from jpgm.runtime.padding import round_up_to_power_of_two

Value = TypeVar("Value")


def gathered(compute: Callable[[], Value], purpose: str) -> list[Value]:
    """What `compute` gives in each process. If it fails in any, all fail, so that none is left waiting."""
    try:
        message = packed((purpose, compute()))
    except Exception:
        _exchange(packed(None))
        raise
    found = list(map(unpacked, _exchange(message)))
    if failed := [number for number, own in enumerate(found) if own is None]:
        raise JpgmError(f"x: process {listing(failed)} could not use its share; its own error says why.")
    if any(own[0] != purpose for own in found):
        raise JpgmError("spread: the processes are out of step; each must make the same calls, in one order.")
    return [own[1] for own in found]


def own_number() -> int:
    return jax.process_index() if spans_processes() else 0


def first(tree: Value) -> Value:
    """The first process's numbers, once all are known to have the same sizes and names."""
    leaves, structure = jax.tree.flatten(tree)
    outline = hashlib.sha256(repr(_outline(tree)).encode()).digest()
    found = gathered(lambda: (outline, jax.device_get(leaves) if own_number() == 0 else None), "first")
    if any(own != outline for own, _ in found):
        raise JpgmError(
            "model: the processes' models differ in their sizes or names. Start each from the same "
            "model, such as one saved file."
        )
    pairs = zip(leaves, found[0][1] or (), strict=True)
    agreed = [jax.device_put(new) if isinstance(old, jax.Array) else new for old, new in pairs]
    return jax.tree.unflatten(structure, agreed)


def _exchange(message: bytes) -> list[bytes]:
    from jax.experimental.multihost_utils import process_allgather

    try:
        # Messages of unequal sizes would abort the processes, and each new size compiles.
        sizes = np.asarray(process_allgather(np.array([len(message)], np.int64).view(np.uint8)))
        sizes = np.ascontiguousarray(sizes).view(np.int64).ravel()
        room = round_up_to_power_of_two(int(sizes.max()))
        messages = np.asarray(process_allgather(np.frombuffer(message.ljust(room), np.uint8)))
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        raise JpgmError(
            f"spread: the exchange with the other processes failed; one may have died. {error}"
        ) from error
    return [own[:size].tobytes() for own, size in zip(messages, sizes, strict=True)]


def _outline(value: object) -> object:
    """All of a model but its numbers, in a form that does not depend on the process."""
    if isinstance(value, Digested):
        return value.digest
    if dataclasses.is_dataclass(value):
        fields = [_outline(getattr(value, field.name)) for field in dataclasses.fields(value)]
        return type(value).__name__, fields
    if isinstance(value, tuple | list):
        return list(map(_outline, value))
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return value.shape, str(value.dtype)
    return getattr(value, "__name__", type(value).__name__) if callable(value) else value
