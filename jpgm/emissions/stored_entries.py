"""One pass over the entries of a sparse matrix of counts, in the order in which they are stored.

With one number for each entry, converting and checking them first would take longer than the work. So on a
CPU the program reads them where they lie, and does both itself.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Int, PyTree

from jpgm.core.aligned import Borrowed, aligned_copy
from jpgm.core.errors import JpgmError
from jpgm.core.indexing import window
from jpgm.core.namespace import namespace
from jpgm.core.pytree import Pytree, static
from jpgm.core.tracing import AnyArray, float_dtype
from jpgm.data.sequences.layout import Layout
from jpgm.data.sequences.ragged import Ragged
from jpgm.emissions.base import wrong_shape
from jpgm.runtime.compiling import Effort
from jpgm.runtime.devices import at_once, on_cpu
from jpgm.runtime.executor import Chunked, array_module
from jpgm.runtime.padding import round_down_to_power_of_two, round_up_to_power_of_two

_FEWEST_ENTRIES, _ENTRIES_AT_ONCE = 2**10, 2**19


class Stretch(Pytree):
    """`length` consecutive entries and then padding, with any values of their rows."""

    words: Borrowed
    counts: Borrowed
    of_rows: PyTree
    length: Int[AnyArray, ""]
    dtype: np.dtype = static()

    def read(self, start: Any = 0, size: int | None = None) -> tuple[Any, Any, PyTree]:
        """The words, counts and `of_rows`. Padding has the count 0, and whatever is not a count is NaN."""
        xp, size = namespace(self.counts.cells), size or self.counts.size
        counts = self.counts.read(start, size).astype(self.dtype)
        counts = xp.where(_are_counts(counts), counts, np.nan)
        counts = xp.where(start + xp.arange(size, dtype=np.int32) < self.length, counts, 0)
        of_rows = jax.tree.map(lambda own: window(own, start, size), self.of_rows)
        return self.words.read(start, size).astype(np.int32), counts, of_rows


def map_entries(
    function: Callable[[Any, Stretch], AnyArray],
    shared: PyTree,
    x: Ragged,
    words: int,
    effort: Effort,
    *,
    of_rows: PyTree = None,
    least_entries: int = 0,
    sums_rows: bool = False,
) -> Iterator[tuple[slice, np.ndarray]]:
    """For each stretch, its rows and `function(shared, stretch)`, which must pass on any NaN.

    With `sums_rows` the function gives a term for each entry, and those of each row are added up.
    """
    matrix, bounds, dtype = x.values, row_bounds(x, words), float_dtype()
    # Under a trace, a program's results could not be read.
    effort = effort if array_module() is np else "none"
    total, most = int(bounds[-1]), round_down_to_power_of_two(max(at_once(_ENTRIES_AT_ONCE), least_entries))
    size = max(total if effort == "none" else min(round_up_to_power_of_two(total), most), _FEWEST_ENTRIES)
    is_in_place = on_cpu() and effort != "none" and matrix.dtype.itemsize <= 8
    types = (matrix.indices.dtype, matrix.dtype) if is_in_place else (np.dtype(np.int32), dtype)
    starts = range(0, max(total, 1), size)
    chunks: Chunked[Any] = Chunked(starts.__getitem__, len(starts), label="rows", effort=effort)
    run = chunks.bind(function, shared)

    def work(start: int) -> tuple[slice, np.ndarray]:
        span = slice(start, min(start + size, total))
        first, last = np.maximum(bounds.searchsorted(np.array([start, span.stop], bounds.dtype)) - 1, 0)
        rows, layout = (
            slice(first, last + 1),
            Layout(np.diff(bounds[first : last + 2].clip(start, span.stop))),
        )
        lengths = layout.lengths.copy()
        lengths[-1:] += size - layout.total
        stretch = Stretch(
            Borrowed.of(matrix.indices, span, size, types[0]),
            Borrowed.of(matrix.data, span, size, types[1]),
            jax.tree.map(lambda leaf: leaf[rows].repeat(lengths), of_rows),
            np.asarray(layout.total, np.int32),
            dtype,
        )
        with jax.enable_x64() if is_in_place else contextlib.nullcontext():
            found = np.asarray(run(stretch))
        with np.errstate(all="ignore"):
            found = layout.sums(found[: layout.total], widen=False) if sums_rows else found
        if np.isnan(found.min(initial=0)):
            check_counts(x, aligned_copy(matrix.data[span], size, dtype), start)
        return rows, found

    return chunks.each(work)


def row_bounds(x: Ragged, words: int) -> Int[np.ndarray, " bound"]:
    if x.values.shape[1:] != (words,):
        raise wrong_shape(x, words)
    if x.values.dtype.kind not in "biuf":
        raise JpgmError(f"x: expected counts, got {x.values.dtype} values.")
    return np.asarray(x.values.indptr)


def check_counts(x: Ragged, counts: Float[np.ndarray, " entry"], start: int) -> None:
    """`counts` are the entries of x from `start` on, in the working precision."""
    matrix, bits = x.values, np.dtype(f"u{counts.itemsize}")
    # Read as unsigned integers, negative floats are larger than infinity, so one pass finds both.
    is_suspect = counts.view(bits).max() >= counts.dtype.type(np.inf).view(bits)
    if is_suspect and not (is_good := _are_counts(counts)).all():
        bad = start + is_good.argmin()
        raise JpgmError(
            f"x: {x.layout.describe(int(np.searchsorted(matrix.indptr, bad, 'right')) - 1)} holds "
            f"{matrix.data[bad]}, which is not a count; only dense counts can have missing ones."
        )


def _are_counts(counts: Float[AnyArray, " entry"]) -> Bool[AnyArray, " entry"]:
    return (counts >= 0) & (counts < np.inf)
