"""What a CRF and a MaxEnt share: named tables of weights, some of which may be kept in float64."""

from typing import ClassVar, Self

import jax
import numpy as np
from jax import Array

from jpgm.core.probabilities import as_leaf
from jpgm.core.pytree import Pytree, read_only, static
from jpgm.core.tracing import AnyArray, float_dtype, numpy_for
from jpgm.learning.log_linear.objective import Trainable
from jpgm.learning.log_linear.weights import Tables
from jpgm.models.features.exact import Split, remainder_of, unrounded
from jpgm.models.features.functions import Functions
from jpgm.models.features.origin import Origin


class LogLinear(Pytree, Trainable):
    """Features are measured from `origin`. With `remainders`, they meet their weights in float64."""

    origin: Origin = static()
    functions: Functions | None = static()
    remainders: tuple[Array | None, ...] | None

    # The fields that hold weights, and the two of them that `remainders` is for.
    _TABLES: ClassVar[tuple[str, ...]]
    _EXACT: ClassVar[tuple[str, str]]

    @property
    def _tables(self) -> dict[str, Array]:
        return {name: table for name in self._TABLES if (table := getattr(self, name)) is not None}

    def _split(self, name: str) -> Split:
        return getattr(self, name), dict(zip(self._EXACT, self.remainders or (), strict=False)).get(name)

    @property
    def _exact_tables(self) -> dict[str, AnyArray]:
        """The tables with any digits that the model keeps beyond float32."""
        return {name: unrounded(*self._split(name), numpy_for(self)) for name in self._tables}

    def _with_tables(self, tables: Tables, exact: bool = False) -> Self:
        """If `exact`, the model keeps its weights in float64, and computes its scores to match."""
        leaves, remainders = {name: as_leaf(table) for name, table in tables.items()}, None
        if exact and float_dtype() != np.float64:
            whole = {name: read_only(np.array(tables[name], float)) for name in self._EXACT if name in tables}
            remainders = jax.tree.map(remainder_of, tuple(map(whole.get, self._EXACT)))
            leaves |= whole
        return self.replace(**leaves, remainders=remainders)

    with_tables, exact_tables = _with_tables, _exact_tables

    def _argument_names(self) -> list[str]:
        return [] if self.functions else super()._argument_names()
