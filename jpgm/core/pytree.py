"""Immutable pytrees: numbers are leaves, structure is static."""

import dataclasses
import hashlib
from typing import Any, dataclass_transform

import jax


def static(**options: Any) -> Any:
    """Mark a field of a `Pytree` as structure."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(static,))
class Pytree:
    """Subclasses are frozen dataclasses that pass through `jit`, `vmap` and `grad`."""

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls))


class Digested:
    """A static value compared by a digest, because `jit` compares static fields on every call."""

    def __init__(self, *content: object) -> None:
        self._digest = hashlib.sha256(repr(content).encode()).digest()

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other._digest == self._digest

    def __hash__(self) -> int:
        return hash(self._digest)
