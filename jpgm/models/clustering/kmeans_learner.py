"""K-means as EM. The objective is minus the inertia."""

from typing import Any, ClassVar

import jax
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, PyTree

from jpgm.core.errors import JpgmError
from jpgm.core.types import Numbers
from jpgm.data.table import Table
from jpgm.data.types import Rows
from jpgm.emissions.encoding import split
from jpgm.learning.contract import Learner
from jpgm.models.clustering import lloyd
from jpgm.runtime.datasets import Dataset
from jpgm.runtime.executor import compiled
from jpgm.runtime.rows import ChunkedTable, RowBatch


class Clustered:
    """Rows for k-means, which takes one start at a time and so has one size of chunk."""

    # The inertia has units, so no count of observations may enter its tolerances.
    size = float(np.finfo(float).tiny) ** 0.5

    def __init__(self, model: Any, table: Table) -> None:
        self.table, self._chunks = (
            table,
            ChunkedTable(table, model._points, model._numbers_per_row, keep=True),
        )

    def chunks(self, count: int = 1) -> ChunkedTable:
        return self._chunks


class Lloyd(Learner[Any, Clustered]):
    window: ClassVar[int] = 2
    sign: ClassVar[int] = -1

    def read(self, model: Any, x: Rows, sample_weight: Numbers | None = None) -> Clustered:
        return Clustered(model, model._table(x).for_training(sample_weight))

    def tolerance_unit(self, objective: float, size: float) -> float:
        return abs(objective) + size

    def e_steps(self, models: Any, part: Clustered) -> tuple[Float[np.ndarray, "model term"], PyTree]:
        centres = _prepare_each(models.centre, part.table.may_have_missing)
        errors, totals, sums = part.chunks().sum(_e_step_of_each, centres)
        if not np.isfinite(errors).all():
            raise JpgmError("x: some rows lie so far from the centres that their squared distance overflows.")
        # On complete rows one total serves all columns, but another part of the data may be incomplete.
        return -errors * np.asarray(centres.unit, float)[:, None] ** 2, (
            np.broadcast_to(totals, sums.shape),
            sums,
        )

    def m_steps(self, models: Any, statistics: PyTree, data: Dataset[Clustered]) -> Any:
        totals, sums = (own.astype(models.centre.dtype) for own in statistics)
        moved = _m_step_of_each(models.centre, totals, sums)
        if (empty := ~statistics[0].any(axis=2)).any():
            moved = np.stack([_reseeded(*pair, data) for pair in zip(np.array(moved), empty, strict=True)])
        return models.replace(centre=moved)


@compiled
def em_step(centre: lloyd.Means, batch: RowBatch) -> lloyd.Means:
    centres = lloyd.prepare(centre, True)
    return lloyd.m_step(centres, *lloyd.e_step(centres, batch)[1:])


def _reseeded(
    centre: np.ndarray, empty: Bool[np.ndarray, " cluster"], data: Dataset[Clustered]
) -> np.ndarray:
    """Move each empty cluster to the row that is served worst, which can only lower the inertia."""

    def worst(part: Clustered) -> tuple[float, np.ndarray]:
        table = part.table
        errors = (
            part.chunks().map(lloyd.squared_errors, lloyd.prepare(centre, table.may_have_missing))
            * table.shares
        )
        row = int(np.argmax(errors))
        return errors[row], np.asarray(table[row : row + 1].values, float).reshape(1, -1)

    for cluster in np.flatnonzero(empty):
        error, row = data.reduce(worst, lambda a, b: b if b[0] > a[0] else a)
        if not error:
            break
        centre[cluster] = np.where(np.isnan(row), centre[cluster], split(row)[0])
    return centre


@jax.jit(static_argnums=1)
def _prepare_each(centres: Array, may_miss: bool) -> lloyd.Centres:
    return jax.vmap(lambda centre: lloyd.prepare(centre, may_miss))(centres)


def _e_step_of_each(centres: lloyd.Centres, batch: RowBatch) -> PyTree:
    # Under vmap both ways of finding the nearest centre would run.
    return lax.map(lambda own: lloyd.e_step(own, batch), centres)


@jax.jit
@jax.vmap
def _m_step_of_each(centre: lloyd.Means, totals: Array, sums: Array) -> lloyd.Means:
    return lloyd.m_step(lloyd.prepare(centre, True), totals, sums)
