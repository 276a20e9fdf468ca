"""Fitting an emission to rows or steps whose states are known, and the floors that data sets on it."""

import jax
import numpy as np
from jax import Array
from jaxtyping import Float, PyTree

from jpgm.core.tracing import float_dtype
from jpgm.data.table import Table
from jpgm.emissions.base import Emission
from jpgm.emissions.gaussian.family import Gaussian
from jpgm.emissions.labelled import score_and_tally, settle, updated
from jpgm.runtime.datasets import Dataset
from jpgm.runtime.rows import ChunkedTable, Encoder, RowBatch


def fit_to_labels(
    emission: Emission,
    tables: Dataset[Table],
    encode: Encoder,
    pseudocount: float,
    label_smoothing: Float[np.ndarray, " state"] | float = 0.0,
    rounds: int | None = None,
) -> Emission:
    """Fit each state to its own rows, and to all rows with the weight `label_smoothing`."""
    chunked = tables.map(lambda table: chunk_table(table, emission, encode))
    extra = (np.zeros(emission.num_states) + label_smoothing).astype(float_dtype())

    def e_step(now: Emission) -> tuple[float, PyTree]:
        return chunked.sum(lambda part: part.sum(_score_and_statistics, (now, extra)))

    return settle(emission, e_step, pseudocount, tables.sum(lambda table: table.size), rounds)


def count_by_label(emission: Emission, tables: Dataset[Table], pseudocount: float) -> Emission:
    """`fit_to_labels` in one pass where that is exact, at a cost that does not grow with the states."""
    if not tables.min(lambda table: emission.settles_at_once(table.ragged)):
        return fit_to_labels(emission, tables, emission.encode, pseudocount)
    cells = emission.num_states * (emission.width or 1)

    def count(table: Table) -> PyTree:
        width = 1 if table.is_sparse else emission.numbers_per_step
        return ChunkedTable(table, emission.encode, width, least_entries=4 * cells).sum(_statistics, emission)

    return updated(
        emission, jax.tree.map(lambda leaf: leaf.astype(float_dtype()), tables.sum(count)), pseudocount
    )


def chunk_table(table: Table, emission: Emission, encode: Encoder, count: int = 1) -> ChunkedTable:
    """Chunks for many passes of `count` such emissions at a time."""
    entries = table.values.shape[1] if table.is_sparse else 0
    return ChunkedTable(table, encode, count * numbers_per_row(table, emission), True, entries)


def numbers_per_row(table: Table, emission: Emission) -> int:
    return emission.num_states if table.is_sparse else emission.numbers_per_step


def above_floors(emission: Emission) -> Emission:
    """A start below its floor would lose likelihood in the first step."""

    def is_gaussian(part: object) -> bool:
        return isinstance(part, Gaussian)

    return jax.tree.map(
        lambda part: part.above_floor() if is_gaussian(part) else part, emission, is_leaf=is_gaussian
    )


def _statistics(emission: Emission, batch: RowBatch) -> PyTree:
    return emission.labelled_statistics(batch.x, batch.known, batch.weights)  # type: ignore[arg-type]


def _score_and_statistics(shared: tuple[Emission, Array], batch: RowBatch) -> tuple[Array, PyTree]:
    emission, label_smoothing = shared
    shares = jax.nn.one_hot(batch.known, emission.num_states) + label_smoothing[None]
    return score_and_tally(emission, batch.x, shares * batch.weights[:, None])
