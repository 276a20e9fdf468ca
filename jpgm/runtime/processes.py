"""Combining what several processes find in their own data. Without a mesh that spans them, nothing changes.

Every process must make the same calls in the same order. Each then reduces the same bytes in the same
order, so all get the same result to the last bit, and take the same decisions.
"""

import contextlib
import dataclasses
import hashlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jpgm.core.errors import JpgmError, listing
from jpgm.core.pytree import Digested
from jpgm.core.tracing import has_tracers
from jpgm.runtime.devices import spans_processes


def total(tree: Any) -> Any:
    return _combined(lambda parts: parts.sum(axis=0, dtype=parts.dtype), tree)


def least(tree: Any) -> Any:
    return _combined(lambda parts: parts.min(axis=0), tree)


def greatest(tree: Any) -> Any:
    return _combined(lambda parts: parts.max(axis=0), tree)


def first(tree: Any) -> Any:
    return _combined(lambda parts: parts[0], tree)


def is_first() -> bool:
    return not spans_processes() or jax.process_index() == 0


def same_start(model: Any) -> Any:
    """The first process's model, once all are known to have the same sizes and names."""
    if spans_processes():
        own = np.frombuffer(hashlib.sha256(repr(_outline(model)).encode()).digest(), np.uint8)
        if (least(own) != greatest(own)).any():
            raise JpgmError(
                "model: the processes' models differ in their sizes or names. Start each from the same "
                "model, such as one saved file."
            )
    return first(model)


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Fail in every process if the block fails in any, so that none is left waiting. It must not combine."""
    if not spans_processes():
        yield
        return
    try:
        yield
    except Exception:
        _gathered(np.ones(1, np.uint8))
        raise
    if len(failed := np.flatnonzero(_gathered(np.zeros(1, np.uint8)))):
        raise JpgmError(f"x: process {listing(failed)} could not use its share; its own error says why.")


def check_alone(what: str = "learning from scratch") -> None:
    if spans_processes():
        raise JpgmError(
            f"spread: {what} would see only this process's data. Across processes, continue from one "
            "model with jpgm.fit_em or jpgm.fit_gradient."
        )


def check_bare() -> None:
    """For a loss that is being traced."""
    if spans_processes():
        raise JpgmError(
            "optimizer: one with its own line search cannot run across processes; the default can."
        )


def _combined(reduce: Callable[[np.ndarray], Any], tree: Any) -> Any:
    if not spans_processes() or not jax.tree.leaves(tree):
        return tree
    if has_tracers(tree):
        check_bare()
    leaves, structure = jax.tree.flatten(tree)
    arrays = [np.asarray(leaf) for leaf in leaves]
    # As bytes, all leaves travel in one message, and float64 stays float64.
    message = np.frombuffer(b"".join(array.tobytes() for array in arrays), np.uint8)
    # Messages of unequal sizes would abort the processes.
    if len(np.unique(_gathered(np.array([len(message) % 2**32], np.uint32)))) > 1:
        raise JpgmError("spread: the processes are out of step; each must make the same calls, in one order.")
    parts = np.split(_gathered(message), np.cumsum([array.nbytes for array in arrays])[:-1], axis=1)
    results = [
        reduce(part.copy().view(array.dtype).reshape(len(part), *array.shape))
        for part, array in zip(parts, arrays, strict=True)
    ]
    return jax.tree.unflatten(
        structure,
        [
            jax.device_put(new) if isinstance(old, jax.Array) else new
            for old, new in zip(leaves, results, strict=True)
        ],
    )


def _gathered(message: np.ndarray) -> np.ndarray:
    from jax.experimental import multihost_utils

    try:
        return np.asarray(multihost_utils.process_allgather(message))
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        raise JpgmError(
            f"spread: the exchange with the other processes failed; one may have died. {error}"
        ) from error


def _outline(value: Any) -> Any:
    """All of a model but its numbers, in a form that does not depend on the process."""
    if isinstance(value, Digested):
        return value.digest
    if dataclasses.is_dataclass(value):
        return type(value).__name__, [
            _outline(getattr(value, field.name)) for field in dataclasses.fields(value)
        ]
    if isinstance(value, tuple | list):
        return list(map(_outline, value))
    if hasattr(value, "shape"):
        return value.shape, str(value.dtype)
    return getattr(value, "__name__", type(value).__name__) if callable(value) else value
