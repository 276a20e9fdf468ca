"""Features times weights, for dense and sparse features."""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PyTree

from jpgm.core.indexing import IN_BOUNDS, take, windows
from jpgm.core.namespace import einsum, map_first_axis, namespace, sum_by_id
from jpgm.core.tracing import AnyArray, is_traced, numpy_for
from jpgm.data.sequences.layout import Layout
from jpgm.data.sparse import Sparse
from jpgm.runtime.compiling import suits_numpy, unfused
from jpgm.runtime.devices import at_once, batch_size_for, count_devices, on_cpu
from jpgm.runtime.padding import round_down_to_power_of_two, round_up_to_power_of_two
from jpgm.runtime.rows import RowFunction, map_rows

Weights = Float[AnyArray, "feature *output"]

_MOST_SLOTS, _MOST_SLOTS_ON_HOST = 32, 8
_NUMBERS_AT_ONCE = 2**16
_NUMBERS_IN_TRAINING, _FEWEST_ROWS = 2**20, 256
# NumPy multiplies dense features this many times as fast as sparse ones.
_DENSE_GAIN = 16


class Pieces(NamedTuple):
    """Entries in groups of one width, with the value 0 in empty slots. Without `values`, all are 1."""

    ids: Int[AnyArray, "piece slot"]
    values: Float[AnyArray, "piece slot"] | None


class Slotted(NamedTuple):
    """Sparse rows. Each has a `first` piece. Longer rows have `further` ones, and are their `owner`."""

    first: Pieces
    further: Pieces
    owner: Int[AnyArray, " further"]


class HostRows(NamedTuple):
    """`Slotted` rows for many products by NumPy, whose loops are long if they run along the pieces.

    An optimiser's own line search traces these too.
    """

    ids: Int[AnyArray, "slot piece"]
    values: Float[AnyArray, "slot piece"]
    owner: Int[AnyArray, " further"]

    @classmethod
    def of(cls, x: Sparse) -> Self:
        slotted = to_slots(x, min(count_slots(x.rows), _MOST_SLOTS_ON_HOST))
        ids, values = (np.asarray(own).T for own in _all_pieces(slotted))
        # NumPy would convert narrower ids every time.
        return cls(ids.astype(int, order="C"), np.ascontiguousarray(values), slotted.owner.astype(int))

    def product(self, weights: Weights) -> AnyArray:
        xp, rows = namespace(weights), self.ids.shape[1] - len(self.owner)

        def times_column(column: AnyArray) -> AnyArray:
            # The ids are in bounds, and this is NumPy's quickest mode.
            sums = einsum("sp,sp->p", xp.take(column, self.ids, mode="wrap"), self.values)
            return sums[:rows] + sum_by_id(self.owner, sums[rows:], rows)

        return map_first_axis(times_column, weights.reshape(len(weights), -1).T).T.reshape(
            rows, *weights.shape[1:]
        )

    def transposed_product(self, outputs: AnyArray, shape: tuple[int, ...]) -> AnyArray:
        def times_column(column: AnyArray) -> AnyArray:
            terms = self.values * namespace(column).concatenate([column, column[self.owner]])[None]
            return sum_by_id(self.ids.ravel(), terms.ravel(), shape[0])

        return map_first_axis(times_column, outputs.reshape(len(outputs), -1).T).T.reshape(shape)


def is_small(x: AnyArray | Sparse, outputs: int) -> bool:
    """Whether a CPU would take longer to compile the product with so many columns than NumPy to repeat it."""
    entries = x.rows.total if isinstance(x, Sparse) else x.size // _DENSE_GAIN
    return suits_numpy(2 * (entries + len(x)) * outputs) and on_cpu()


def count_slots(rows: Layout) -> int:
    typical = min(rows.lengths.max(initial=1), 1.5 * rows.total / max(len(rows.lengths), 1), _MOST_SLOTS)
    return 4 * max(math.ceil(typical / 4), 1)


def cut_evenly(rows: Int[np.ndarray, " row"], width: int, coarse: bool) -> Int[np.ndarray, "chunk row"]:
    """Equal chunks for training, padded with -1. With `coarse`, their size is a power of two."""
    most = max(at_once(_NUMBERS_IN_TRAINING) // width, _FEWEST_ROWS)
    count = max(-(-len(rows) // most), min(count_devices(), len(rows)))
    size = 16 * -(-len(rows) // (16 * count))
    size = round_up_to_power_of_two(max(size, _FEWEST_ROWS)) if coarse else size
    count = -(-len(rows) // size) if coarse else count
    return np.append(rows, np.full(count * size - len(rows), -1)).reshape(count, size)


def to_slots(x: Sparse, slots: int, further_slots: int | None = None) -> Slotted:
    """The id -1 is an empty slot."""
    xp, rows, more = numpy_for(x), x.rows, further_slots or slots
    further = Layout(-(-np.maximum(rows.lengths - slots, 0) // more))
    owner = np.repeat(np.arange(len(x), dtype=np.int32), further.lengths)
    all_ids, all_values = (
        xp.append(own, np.zeros(max(slots, more), own.dtype)) for own in (x.ids.astype(np.int32), x.values)
    )

    def pieces(starts: np.ndarray, ends: np.ndarray, width: int) -> Pieces:
        ids = windows(all_ids, starts, width)
        is_filled = (ids != -1) & np.tri(width + 1, width, -1, bool).take(ends - starts, 0, mode="clip")
        return Pieces(xp.maximum(ids, 0), xp.where(is_filled, windows(all_values, starts, width), 0))

    starts = rows.starts[owner] + slots + more * (np.arange(further.total) - further.starts[owner])
    return Slotted(pieces(rows.starts, rows.ends, slots), pieces(starts, rows.ends[owner], more), owner)


def times(x: AnyArray | Sparse, weights: Weights) -> AnyArray:
    """Multiply any number of checked rows. An eager call reuses a few programs, and gives a NumPy array."""
    if is_small(x, math.prod(weights.shape[1:])) and not is_traced(x, weights):
        return _sparse_product(x, np.asarray(weights)) if isinstance(x, Sparse) else product(x, weights)
    if not isinstance(x, Sparse):
        return product(x, weights) if is_traced(x, weights) else _in_chunks(_dense, weights, x)
    if traced := is_traced(x, weights):
        x = x.replace(values=jnp.where((x.ids >= -1) & (x.ids < len(weights)), x.values, jnp.nan))
    slotted = to_slots(x, count_slots(x.rows))
    pieces, owner = _all_pieces(slotted), slotted.owner
    if traced:
        # One gather, not one a slot, so that the gradient is one scatter.
        sums = (take(_flat(weights), pieces.ids) * jnp.asarray(pieces.values)[..., None]).sum(axis=1)
        return sums[: len(x)].at[owner].add(sums[len(x) :]).reshape(len(x), *weights.shape[1:])
    found = np.asarray(_in_chunks(_sums, weights, pieces))
    np.add.at(found, owner, found[len(x) :].copy())
    return found[: len(x)].reshape(len(x), *weights.shape[1:])


def product(x: Slotted | HostRows | AnyArray, weights: Weights) -> AnyArray:
    if isinstance(x, HostRows):
        return x.product(weights)
    if not isinstance(x, Slotted):
        return _contracted(x, weights, 1)
    sums = _sums(weights, x.first)
    if len(x.owner):
        sums = sums.at[x.owner].add(_sums(weights, x.further), **IN_BOUNDS)
    return sums.reshape(-1, *weights.shape[1:])


@np.errstate(all="ignore")
def _sparse_product(x: Sparse, weights: np.ndarray) -> np.ndarray:
    """For one product, packing the rows would not pay."""
    terms = weights.take(x.ids, 0)
    np.multiply(terms.T, np.where(x.ids < 0, 0, x.values), terms.T, dtype=terms.dtype)
    return x.rows.sums(terms, widen=False)


def transposed_product(
    x: Slotted | HostRows | AnyArray, outputs: AnyArray, shape: tuple[int, ...]
) -> AnyArray:
    """The gradient with respect to weights of this shape, given that with respect to the product."""
    if isinstance(x, HostRows):
        return x.transposed_product(outputs, shape)
    if not isinstance(x, Slotted):
        return _contracted(x, outputs, (tuple(range(x.ndim - 1)),) * 2)
    pieces = jnp.concatenate([_flat(outputs), _flat(outputs)[x.owner]])

    def add_slot(total: Array, slot: Pieces) -> tuple[Array, None]:
        return total.at[slot.ids].add(_scaled(pieces, slot.values), **IN_BOUNDS), None

    zeros = jnp.zeros((shape[0], pieces.shape[1]), pieces.dtype)
    return lax.scan(add_slot, zeros, jax.tree.map(jnp.transpose, _all_pieces(x)))[0].reshape(shape)


@np.errstate(all="ignore")
def _contracted(a: AnyArray, b: AnyArray, axes: int | tuple[tuple[int, ...], ...]) -> AnyArray:
    xp = numpy_for(a, b)
    return xp.tensordot(a, b, axes, **({} if xp is np else {"precision": "highest"}))


def _sums(weights: Weights, x: Pieces) -> Float[Array, "piece output"]:
    """With a gather for each slot, all fuse into one loop that keeps a piece's sum in registers."""
    table, slots = _flat(weights), x.ids.shape[1]

    def add() -> Array:
        columns = (jax.tree.map(lambda own, slot=slot: own[:, slot], x) for slot in range(slots))
        first, *rest = (_scaled(table.at[ids].get(**IN_BOUNDS), values) for ids, values in columns)
        return sum(rest, first)

    # Fused into its uses, the sum would store every gather.
    return unfused(add, x.ids)


def _all_pieces(x: Slotted) -> Pieces:
    if not len(x.owner):
        return x.first
    return jax.tree.map(lambda *both: numpy_for(both).concatenate(both), x.first, x.further)


def _scaled(rows: Array, values: AnyArray | None) -> Array:
    return rows if values is None else rows * values[:, None]


def _dense(weights: Weights, rows: Array) -> AnyArray:
    return product(rows, weights)


def _in_chunks(function: RowFunction, weights: Weights, rows: PyTree) -> np.ndarray:
    first = rows[0] if isinstance(rows, tuple) else rows
    width = max(math.prod(first.shape[1:]), math.prod(weights.shape[1:]), 1)
    most = max(min(round_down_to_power_of_two(at_once(_NUMBERS_AT_ONCE) // width), at_once(512)), 16)
    batch_size = batch_size_for(len(first), most)
    return map_rows(function, weights, rows, batch_size, 1 if len(first) <= 4 * batch_size else 16)


def _flat(array: AnyArray) -> Array:
    return jnp.reshape(array, (len(array), math.prod(array.shape[1:])))
