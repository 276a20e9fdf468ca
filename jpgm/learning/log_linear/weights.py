"""The weights of a log-linear model that fitting may change, as one vector."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from jpgm.core.tracing import float_dtype
from jpgm.data.sparse import Sparse
from jpgm.runtime import processes
from jpgm.runtime.outliers import usual_entry_sizes, usual_sizes

Tables = Mapping[str, Any]
UNPENALISED = "bias"
_MOST_ABOVE_USUAL = 10
# Times the usual size: a lone outlier is fitted best at 1, and a heavy tail at 10.
_WITH_OUTLIERS = 3


class FreeWeights:
    """`free` marks the weights of tables with sparse features; the rest of those stay 0. Others are whole."""

    def __init__(self, tables: Tables, free: Mapping[str, Bool[np.ndarray, "feature output"]]) -> None:
        self.shapes = {name: table.shape for name, table in tables.items()}
        self.places = {
            name: np.flatnonzero(free[name]) if name in free else np.arange(table.size)
            for name, table in tables.items()
        }
        ends = np.cumsum([len(places) for places in self.places.values()]).tolist()
        self.spans = dict(zip(tables, map(slice, [0, *ends], ends), strict=False))
        self.size = ends[-1]

    def to_vector(self, tables: Tables) -> Float[np.ndarray, " weight"]:
        return np.concatenate([np.asarray(tables[name]).ravel()[at] for name, at in self.places.items()])

    def to_tables(self, vector: Any) -> dict[str, np.ndarray]:
        tables = {name: np.zeros(shape, float_dtype()) for name, shape in self.shapes.items()}
        for name, table in tables.items():
            np.put(table, self.places[name], np.asarray(vector)[self.spans[name]])
        return tables

    def by_feature(self, values: Callable[[str], Any]) -> Float[np.ndarray, " weight"]:
        """Spread a value for each table, or for each of its rows, over the weights."""
        parts = [
            np.broadcast_to(values(name), self.shapes[name][:1])[at // math.prod(self.shapes[name][1:])]
            for name, at in self.places.items()
        ]
        return np.concatenate(parts).astype(float_dtype())


def seen_pairs(
    x: Sparse, outputs: Int[np.ndarray, " row"], shape: tuple[int, ...]
) -> Bool[np.ndarray, "feature output"]:
    """Where a feature occurs with an output. A row whose output is -1 may have any."""
    seen, output = np.zeros((shape[0], math.prod(shape[1:])), bool), np.repeat(outputs, x.rows.lengths)
    seen[x.ids[output >= 0], output[output >= 0]] = True
    seen[np.unique(x.ids[output < 0])] = True
    return seen


def typical_sizes(x: Any, width: int) -> Float[np.ndarray, " feature"]:
    """The root mean square of each feature where it is not zero, or else 1; less with outliers."""
    if isinstance(x, Sparse):
        squares, counts = (
            np.bincount(x.ids, np.square(x.values, dtype=float), width),
            np.bincount(x.ids, None, width),
        )
    else:
        x = x.reshape(-1, width)
        squares, counts = np.einsum("rf,rf->f", x, x, dtype=float), np.count_nonzero(x, axis=0)
    squares, counts = processes.total((squares, counts))
    sizes = np.where(squares > 0, np.sqrt(squares / np.maximum(counts, 1)), 1)
    # In an outlier's units the other rows would have no slope, and the fit would stop as if converged.
    # Values that are usually tiny, as a radial basis's are, stand for zeros and make no outliers.
    usual = np.maximum(_usual_where_not_zero(x, sizes > _MOST_ABOVE_USUAL), 1)
    return np.where(sizes > _MOST_ABOVE_USUAL * usual, _WITH_OUTLIERS * usual, sizes)


def _usual_where_not_zero(x: Any, wanted: Bool[np.ndarray, " feature"]) -> Float[np.ndarray, " feature"]:
    """Only the wanted features are sorted, and a dense one whole only if it is mostly zero."""
    if not wanted.any():
        return np.zeros(len(wanted))
    if isinstance(x, Sparse):
        ids, values = np.asarray(x.ids), np.asarray(x.values)
        return usual_entry_sizes(ids[wanted[ids]], values[wanted[ids]], len(wanted))
    usual = usual_sizes(x)
    rare = np.flatnonzero(wanted & (usual == 0))
    rows, columns = np.nonzero(x[:, rare])
    usual[rare] = usual_entry_sizes(columns, x[rows, rare[columns]], len(rare))
    return usual
