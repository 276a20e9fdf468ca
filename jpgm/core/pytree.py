"""Immutable pytrees: numbers are leaves, structure is static."""

import dataclasses
import hashlib
import inspect
from typing import Any, Self, dataclass_transform

import jax

from jpgm.core.display import fields_repr
from jpgm.core.mappings import watch_mappings
from jpgm.core.tracing import are_concrete

# Here, as every model imports this module and `import jpgm` must not load JAX.
watch_mappings()


def static(**options: Any) -> Any:
    """Mark a field of a `Pytree` as structure."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(static,))
class Pytree:
    """Subclasses are frozen dataclasses that pass through `jit`, `vmap` and `grad`."""

    def __init_subclass__(cls) -> None:
        # A subclass that adds no field keeps its parent's constructor, and so its checks.
        init = bool(inspect.get_annotations(cls))
        as_dataclass: Any = dataclasses.dataclass(init=init, frozen=True, eq=False, repr=False)
        fields = dataclasses.fields(as_dataclass(cls))
        statics = [field.name for field in fields if field.metadata.get("static")]
        leaves = [field.name for field in fields if field.name not in statics]
        # See `core.zeros`. They are no field: they mean something only under a trace, and are not saved.
        leaves += ["zeros"] * hasattr(cls, "keeping_zeros")
        keys = [jax.tree_util.GetAttrKey(name) for name in leaves]

        def flatten(tree: Any) -> tuple[list[Any], tuple[Any, ...]]:
            return [getattr(tree, name) for name in leaves], tuple(getattr(tree, name) for name in statics)

        def flatten_with_keys(tree: Any) -> tuple[list[Any], tuple[Any, ...]]:
            children, structure = flatten(tree)
            return list(zip(keys, children, strict=True)), structure

        def unflatten(structure: tuple[Any, ...], children: Any) -> Any:
            values = dict(zip(leaves + statics, (*children, *structure), strict=True))
            if hasattr(cls, "keeping_zeros") and are_concrete(values["zeros"]):
                del values["zeros"]
            return cls.from_fields(**values)

        jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)

    @classmethod
    def from_fields(cls, **fields: Any) -> Self:
        """Build from the stored fields, without the constructor's checks and conversions."""
        tree = object.__new__(cls)
        vars(tree).update(fields)
        return tree

    def replace(self, **fields: Any) -> Self:
        """Copy, with some of the stored fields changed."""
        return self.from_fields(**(vars(self) | fields))

    def __repr__(self) -> str:
        return fields_repr(self)


class Digested:
    """A static value compared by a digest, because `jit` compares static fields on every call."""

    def __init__(self, *content: object) -> None:
        self.digest = hashlib.sha256(repr(content).encode()).digest()

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other.digest == self.digest

    def __hash__(self) -> int:
        return hash(self.digest)
