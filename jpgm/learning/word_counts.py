"""Counting each label's words in sparse rows, at a cost that does not grow with the number of labels."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jpgm.core.indexing import CLIP
from jpgm.core.namespace import namespace, sum_by_id
from jpgm.core.pytree import Pytree, static
from jpgm.core.tracing import AnyArray
from jpgm.data.table import Table
from jpgm.emissions.stored_entries import Stretch, map_entries
from jpgm.runtime.compiling import Effort
from jpgm.runtime.devices import on_cpu
from jpgm.runtime.executor import add_up

_ENTRIES_IN_CACHE = 2**14


def count_words_by_label(
    table: Table, labels: int, words: int, effort: Effort
) -> Float[AnyArray, "label word"]:
    """Once each entry knows its cell, rows do not matter."""
    weights = None if table.weights is None else np.asarray(table.weights)
    of_rows = np.asarray(table.known, np.min_scalar_type(labels - 1)), weights
    # A chunk must be worth making a table for.
    cells, least = _Cells(labels, words), 4 * labels * words
    found = map_entries(_Cells.sums, cells, table.ragged, words, effort, of_rows=of_rows, least_entries=least)
    return add_up(own for _, own in found).reshape(labels, words)


class _Cells(Pytree):
    labels: int = static()
    words: int = static()

    def sums(self, stretch: Stretch) -> Float[Array, " cell"]:
        def terms(start: Array | int, size: int) -> tuple[Int[Array, " entry"], Float[Array, " entry"]]:
            words, counts, (labels, weights) = stretch.read(start, size)
            cells = labels.astype(np.int32) * np.int32(self.words) + words
            return cells, counts if weights is None else counts * weights

        count, size = self.labels * self.words, stretch.counts.size
        if namespace(stretch.length) is np or not on_cpu():
            return sum_by_id(*terms(0, size), count)
        size = min(size, _ENTRIES_IN_CACHE)

        def add(index: Array, sums: Array) -> Array:
            cells, own = terms(index * size, size)
            return sums.at[cells].add(own, **CLIP)

        return lax.fori_loop(np.int32(0), -(-stretch.length // size), add, jnp.zeros(count, stretch.dtype))
