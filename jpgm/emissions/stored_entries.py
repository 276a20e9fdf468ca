"""One pass over the entries of a sparse matrix of counts, in the order in which they are stored.

With one number for each entry, converting and checking them first would take longer than the work. So on a
CPU the program reads them where they lie, and does both itself.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from jpgm.core.aligned import Borrowed, aligned_copy
from jpgm.core.errors import JpgmError
from jpgm.core.namespace import namespace
from jpgm.core.tracing import AnyArray, float_dtype
from jpgm.data.sequences.layout import Layout
from jpgm.data.sequences.ragged import Ragged
from jpgm.emissions.base import wrong_shape
from jpgm.runtime.compiling import Effort
from jpgm.runtime.devices import at_once, on_cpu
from jpgm.runtime.executor import Chunked, applier, array_module
from jpgm.runtime.padding import round_down_to_power_of_two, round_up_to_power_of_two

_FEWEST_ENTRIES, _ENTRIES_AT_ONCE = 2**10, 2**19

# Takes what is shared, the entries' words and counts, and their rows' values. Padding has the count 0.
EntryFunction = Callable[[Any, Array, Array, Any], Array]


class Stretch(NamedTuple):
    """Consecutive entries: the rows that they belong to, and how many of them each has."""

    rows: slice
    layout: Layout


def map_entries(
    function: EntryFunction,
    shared: PyTree,
    x: Ragged,
    words: int,
    effort: Effort,
    *,
    of_rows: PyTree = None,
    least_entries: int = 0,
    finish: Callable[[Stretch, np.ndarray], Any] = lambda _, found: found,
) -> Iterator[Any]:
    """What `finish` makes of the result of `function` on each stretch, while that is in the cache."""
    matrix, bounds, dtype = x.values, row_bounds(x, words), float_dtype()
    # Under a trace, a program's results could not be read.
    effort = effort if array_module() is np else "none"
    total, most = int(bounds[-1]), round_down_to_power_of_two(max(at_once(_ENTRIES_AT_ONCE), least_entries))
    size = max(total if effort == "none" else min(round_up_to_power_of_two(total), most), _FEWEST_ENTRIES)
    is_in_place = on_cpu() and effort != "none" and matrix.dtype.itemsize <= 8
    types = (matrix.indices.dtype, matrix.dtype) if is_in_place else (np.dtype(np.int32), dtype)
    run = functools.partial(applier(True, effort), _Checked(function, dtype), shared)

    def work(start: int) -> Any:
        span = np.array([start, min(start + size, total)], bounds.dtype)
        first, last = np.maximum(bounds.searchsorted(span) - 1, 0)
        own = Stretch(slice(first, last + 1), Layout(np.diff(bounds[first : last + 2].clip(*span))))
        lengths = own.layout.lengths.copy()
        lengths[-1:] += size - own.layout.total
        cells = zip((matrix.indices, matrix.data), types, strict=True)
        chunk = (
            *(Borrowed.of(array, slice(*span.tolist()), size, kind) for array, kind in cells),
            np.int32(own.layout.total),
            jax.tree.map(lambda leaf: leaf[own.rows].repeat(lengths), of_rows),
        )
        with jax.enable_x64() if is_in_place else contextlib.nullcontext():
            found, are_counts = map(np.asarray, run(chunk))
        if not are_counts:
            check_counts(x, aligned_copy(matrix.data[slice(*span)], size, dtype), start)
        return finish(own, found)

    starts = range(0, max(total, 1), size)
    return Chunked(starts.__getitem__, len(starts), label="rows", effort=effort).each(work)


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


class _Checked(NamedTuple):
    """The function's result, and whether it was given only counts."""

    function: EntryFunction
    dtype: np.dtype

    def __call__(self, shared: PyTree, chunk: tuple[Borrowed, Borrowed, Array, PyTree]) -> PyTree:
        words, counts, length, of_rows = chunk
        xp = namespace(counts.cells)
        is_real = xp.arange(counts.size, dtype=np.int32) < length
        own = xp.where(is_real, counts.read().astype(self.dtype), 0)
        # XLA vectorises the largest of floats, but not `all`.
        are_counts = xp.where(_are_counts(own), 0, 1).astype(self.dtype).max() == 0
        return self.function(shared, words.read().astype(np.int32), own, of_rows), are_counts
