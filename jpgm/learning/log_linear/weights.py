"""The weights of a log-linear model that fitting may change, as one vector."""

import math
from collections.abc import Mapping

import numpy as np
from jaxtyping import Bool, Float

from jpgm.core.tracing import AnyArray, float_dtype
from jpgm.data.sequences.layout import Layout

Tables = Mapping[str, AnyArray]
# The table that is a free bias, if the model has one.
UNPENALISED = "offset"


class FreeWeights:
    """`free` marks the weights of some tables, whose others stay 0. Every other table is free as a whole."""

    def __init__(self, tables: Tables, free: Mapping[str, Bool[np.ndarray, " weight"]]) -> None:
        self.shapes = {name: table.shape for name, table in tables.items()}
        self.places = {
            name: np.flatnonzero(free[name]) if name in free else np.arange(table.size)
            for name, table in tables.items()
        }
        # Where the weights of each row of a table lie among that table's.
        self.rows = {
            name: Layout(np.bincount(self.places[name] // math.prod(shape[1:]), minlength=shape[0]))
            for name, shape in self.shapes.items()
        }
        ends = np.cumsum([len(places) for places in self.places.values()]).tolist()
        self.spans = dict(zip(tables, map(slice, [0, *ends], ends), strict=False))
        self.size = ends[-1]

    def to_vector(self, tables: Tables) -> Float[np.ndarray, " weight"]:
        return np.concatenate([np.asarray(tables[name]).ravel()[at] for name, at in self.places.items()])

    def to_tables(self, vector: Float[np.ndarray, " weight"]) -> dict[str, np.ndarray]:
        tables = {name: np.zeros(shape, float_dtype()) for name, shape in self.shapes.items()}
        for name, table in tables.items():
            np.put(table, self.places[name], vector[self.spans[name]])
        return tables

    def by_feature(self, values: Mapping[str, np.ndarray | float]) -> Float[np.ndarray, " weight"]:
        """Spread a value for each table, or for each of its rows, over the weights. The default is 1."""
        lengths = {name: rows.lengths for name, rows in self.rows.items()}
        parts = [np.broadcast_to(values.get(name, 1), len(own)).repeat(own) for name, own in lengths.items()]
        return np.concatenate(parts).astype(float_dtype())
