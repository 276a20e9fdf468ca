"""K-means for the EM driver."""

from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jpgm.core.errors import JpgmError
from jpgm.data.table import Table
from jpgm.emissions.gaussian.densities import split
from jpgm.learning.task import Task
from jpgm.models.clustering import lloyd
from jpgm.models.clustering.blocks import Block, Blocks


class KMeansTask(Task):
    """The objective is minus the inertia. That has units, so every tolerance is a share of it."""

    size, window, sign = float(np.finfo(float).tiny) ** 0.5, 2, -1

    def __init__(self, model: Any, table: Table) -> None:
        self._table, self._blocks = table, Blocks(table, model.points, model.numbers_per_row, keep=True)

    def scale(self, objective: float) -> float:
        return abs(objective) + self.size

    def tally(self, models: Any) -> tuple[Float[np.ndarray, " model"], Any]:
        centres = _survey_each(models.centre, self._table.may_have_gaps)
        errors, totals, sums = self._blocks.total(_expect_each, centres)
        # Without gaps one total serves all columns, but another part of the data may have some.
        totals = np.broadcast_to(totals, sums.shape)
        if not np.isfinite(errors).all():
            raise JpgmError("x: some rows lie so far from the centres that their squared distance overflows.")
        return -errors.sum(axis=1) * np.asarray(centres.unit, float) ** 2, (totals, sums)

    def maximise(self, models: Any, statistics: Any) -> Any:
        centres, (totals, sums) = _survey_each(models.centre, self._table.may_have_gaps), statistics
        moved = _move_each(centres, totals.astype(models.centre.dtype), sums.astype(models.centre.dtype))
        if (empty := ~totals.any(axis=2)).any():
            moved = np.stack([self._reseeded(*pair) for pair in zip(np.array(moved), empty, strict=True)])
        return models.replace(centre=moved)

    def _reseeded(self, centre: np.ndarray, empty: np.ndarray) -> np.ndarray:
        """Move each empty cluster to the row that is served worst, which can only lower the inertia."""
        for cluster in np.flatnonzero(empty):
            errors = self._blocks.joined(
                lloyd.squared_errors, lloyd.survey(centre, self._table.may_have_gaps)
            )
            if not errors.any():
                break
            worst = int(np.argmax(errors * self._table.shares))
            row = split(np.asarray(self._table[worst : worst + 1].values, float).reshape(1, -1))[0]
            centre[cluster] = np.where(np.isnan(row), centre[cluster], row)
        return centre


@jax.jit
def step(model: Any, block: Block) -> Any:
    centres = lloyd.survey(model.centre, True)
    return model.replace(centre=lloyd.moved(centres, *lloyd.expect(centres, block)[1:]))


@jax.jit(static_argnums=1)
def _survey_each(centres: Array, gaps: bool) -> lloyd.Centres:
    return jax.vmap(lambda centre: lloyd.survey(centre, gaps))(centres)


def _expect_each(centres: lloyd.Centres, block: Block) -> Any:
    # Under vmap both ways of finding the nearest centre would run.
    return lax.map(lambda own: lloyd.expect(own, block), centres)


_move_each = jax.jit(jax.vmap(lloyd.moved))
