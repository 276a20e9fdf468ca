"""Rows of counts, dense or sparse, and their products with a table."""

import operator
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jpgm.core.aligned import aligned_copy
from jpgm.core.errors import JpgmError
from jpgm.core.indexing import CLIP, take, windows
from jpgm.core.namespace import namespace, sum_by_id
from jpgm.core.tracing import AnyArray, float_dtype, matmul
from jpgm.data.sequences.ragged import Ragged
from jpgm.emissions.base import Scores, Weights, check_table_size, wrong_shape
from jpgm.emissions.encoding import dense_counts
from jpgm.emissions.stored_entries import check_counts, row_bounds
from jpgm.runtime.compiling import unfused
from jpgm.runtime.padding import SparseRows, round_up_to_power_of_two
from jpgm.runtime.rows import PIECE_WIDTH, count_pieces

_EMBEDDING = 64
_FEWEST_PIECES = 64


class Entries(SparseRows):
    """A sparse matrix's rows, cut into pieces of one width. Empty slots have the count 0."""

    row: Int[AnyArray, " piece"]
    word: Int[AnyArray, "piece slot"]
    count: Float[AnyArray, "piece slot"]


class Compressed(SparseRows):
    """`Entries` before they are cut. For a single pass, a program cuts them faster than the host does.

    A piece begins at `start`, where its row has `left` entries to go.
    """

    row: Int[AnyArray, " piece"]
    start: Int[AnyArray, " piece"]
    left: Int[AnyArray, " piece"]
    word: Int[AnyArray, " entry"]
    count: Float[AnyArray, " entry"]

    def entries(self) -> Entries:
        return Entries(self.num_rows, self.row, *unfused(self._cut, self.start))

    def _cut(self) -> tuple[Array, Array]:
        xp = namespace(self.count)
        word, count = (windows(cells, self.start, PIECE_WIDTH) for cells in (self.word, self.count))
        return word, xp.where(xp.arange(PIECE_WIDTH, dtype=np.int32)[None] < self.left[:, None], count, 0)


# Dense counts are NaN where they are missing.
Counts = Entries | Float[Array, "step word"]


def values_of(x: Entries | AnyArray) -> AnyArray:
    return x.count if isinstance(x, Entries) else x


def count_words(x: Ragged, num_states: int) -> int:
    if x.values.ndim != 2 or not x.values.shape[1]:
        raise JpgmError(f"x: expected counts of the shape [rows, words], got {list(x.values.shape)}.")
    check_table_size(num_states, x.values.shape[1])
    return int(x.values.shape[1])


def encode_counts(x: Ragged, words: int) -> Entries | AnyArray:
    if hasattr(x.values, "indptr"):
        return compressed(x, words).entries()
    if x.values.shape[1:] != (words,):
        raise wrong_shape(x, words)
    return dense_counts(x)


def nan_where_invalid(x: Float[Array, "step word"], scores: Scores) -> Scores:
    xp = namespace(x, scores)
    return xp.where(xp.isinf(x).any(axis=1, keepdims=True), np.nan, scores)


def log_product(x: Counts, logs: Float[Array, "state word"]) -> Scores:
    """The sum over words of count * log, where 0 * -inf is 0. Dense counts have no NaN here."""
    xp = namespace(logs, values_of(x))
    if isinstance(x, Entries):
        return _slot_by_slot(x, logs.T, lambda count, own: count * xp.where(count == 0, 0, own))
    zero = logs == -np.inf
    ruled_out = product(x, zero.astype(logs.dtype)) > 0
    return xp.where(ruled_out, -np.inf, product(x, xp.where(zero, 0, logs)))


def product(x: Counts, table: Float[Array, "state word"]) -> Scores:
    if isinstance(x, Entries):
        return _slot_by_slot(x, table.T, operator.mul)
    return matmul(x, table.T)


def by_row(x: Entries, terms: Float[Array, "piece ..."]) -> Float[Array, "step ..."]:
    if namespace(x.row, terms) is np:
        return sum_by_id(x.row, terms, x.num_rows)
    zeros = jnp.zeros((x.num_rows, *terms.shape[1:]), terms.dtype)
    return zeros.at[x.row].add(terms, indices_are_sorted=True, **CLIP)


def by_word(x: Counts, weights: Weights, words: int) -> Float[Any, "state word"]:
    if not isinstance(x, Entries):
        return matmul(weights.T, x)
    own = take(weights, x.row)
    if namespace(own) is np:
        return np.array([sum_by_id(x.word.ravel(), (x.count * w[:, None]).ravel(), words) for w in own.T])

    def add_slot(total: Array, slot: tuple[AnyArray, AnyArray]) -> tuple[Array, None]:
        return total.at[slot[0]].add(own * slot[1][:, None], **CLIP), None

    return lax.scan(add_slot, jnp.zeros((words, own.shape[1]), own.dtype), (x.word.T, x.count.T))[0].T


def embedded(x: Counts, words: int, proportions: bool) -> Float[np.ndarray, "step feature"]:
    """Square roots even out the noise of counts, and a fixed random projection keeps their distances."""
    from scipy import sparse

    if isinstance(x, Entries):
        cells = x.row.repeat(PIECE_WIDTH), x.word.ravel()
        matrix = sparse.csr_array((x.count.ravel(), cells), (len(x), words))
    else:
        matrix = sparse.csr_array(np.nan_to_num(x))
    roots = matrix.sqrt()
    if words > _EMBEDDING:
        points = roots @ np.random.default_rng(0).standard_normal((words, _EMBEDDING), np.float32)
    else:
        points = roots.toarray()
    return points / np.sqrt(np.maximum(matrix.sum(axis=1), 1e-30))[:, None] if proportions else points


def _slot_by_slot(x: Entries, table: Float[Array, "word state"], term: Callable[..., Array]) -> Scores:
    # One gather a slot fuses with the sum, so nothing as large as entries x states is stored.
    first, *rest = (term(x.count[:, s, None], take(table, x.word[:, s])) for s in range(PIECE_WIDTH))
    return by_row(x, sum(rest, first))


def compressed(x: Ragged, words: int) -> Compressed:
    """The number of pieces is rounded up, so that few programs are compiled."""
    bounds = row_bounds(x, words)
    pieces = count_pieces(bounds)
    used = int(pieces.sum())
    size = max(round_up_to_power_of_two(used), _FEWEST_PIECES)
    span = slice(0, int(bounds[-1]))
    ids = aligned_copy(x.values.indices[span], size * PIECE_WIDTH, np.dtype(np.int32))
    counts = aligned_copy(x.values.data[span], size * PIECE_WIDTH, float_dtype())
    check_counts(x, counts, 0)
    owner, before = np.arange(len(pieces)).repeat(pieces), pieces.cumsum() - pieces
    row, start, left = np.zeros((3, size), np.int32)
    row[:used], row[used:] = owner, max(len(pieces) - 1, 0)
    start[:used] = (bounds[:-1] - PIECE_WIDTH * before).take(owner) + PIECE_WIDTH * np.arange(used)
    left[:used] = bounds[1:].take(owner) - start[:used]
    return Compressed(len(pieces), row, start, left, ids, counts)
