"""Counting each label's words in sparse rows, at a cost that does not grow with the number of labels."""

import numpy as np
from jaxtyping import Array, Float, Int

from jpgm.core.namespace import sum_by_id
from jpgm.core.pytree import Pytree, static
from jpgm.core.tracing import AnyArray
from jpgm.data.table import Table
from jpgm.emissions.stored_entries import map_entries
from jpgm.runtime.compiling import Effort
from jpgm.runtime.executor import add_up


def count_words_by_label(
    table: Table, labels: int, words: int, effort: Effort
) -> Float[AnyArray, "label word"]:
    """Once each entry knows its cell, rows do not matter."""
    weights = None if table.weights is None else np.asarray(table.weights)
    of_rows = np.asarray(table.known, np.min_scalar_type(labels - 1)), weights
    # A chunk must be worth making a table for.
    cells, least = _Cells(labels, words), 4 * labels * words
    found = map_entries(_Cells.sums, cells, table.ragged, words, effort, of_rows=of_rows, least_entries=least)
    return add_up(found).reshape(labels, words)


class _Cells(Pytree):
    labels: int = static()
    words: int = static()

    def sums(
        self, words: Int[Array, " entry"], counts: Float[Array, " entry"], of_rows: tuple[Array, Array | None]
    ) -> Float[Array, " cell"]:
        labels, weights = of_rows
        cells = labels.astype(np.int32) * np.int32(self.words) + words
        return sum_by_id(cells, counts if weights is None else counts * weights, self.labels * self.words)
