"""A log-linear model's data in parts, each of which sees only the weights that it uses.

A part with sparse features numbers them afresh and builds a small table of its own. That stays in
the cache, and the cost of a part does not grow with the size of the model.

Small data is padded to broad size classes, and the host builds its tables, so that one program serves
models of many sizes. Where NumPy can run the head as well, there is no program at all.
"""

import collections
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PyTree

from jpgm.core.indexing import CLIP
from jpgm.core.pytree import Pytree, static
from jpgm.core.tracing import AnyArray, in_float64, numpy_for, on_host
from jpgm.data.sequences.layout import Layout
from jpgm.data.sparse import Sparse, transposed
from jpgm.learning.log_linear.weights import FreeWeights
from jpgm.learning.problem import Vector, compiled_unless_on_host
from jpgm.runtime.compiling import Effort
from jpgm.runtime.executor import Chunked, count_workers, listed
from jpgm.runtime.padding import padded, round_up_to_power_of_two, size_class
from jpgm.runtime.products import (
    HostRows,
    Pieces,
    Slotted,
    count_slots,
    product,
    to_slots,
    transposed_product,
)

# The rows of features in a part, with -1 for padding, and whatever else its head needs.
Chunk = tuple[Int[np.ndarray, " row"], PyTree]


class Mix(NamedTuple):
    """How much of the expected and of the observed feature counts to add up."""

    expected: float
    observed: float


GRADIENT, EXPECTED, OBSERVED = Mix(1.0, -1.0), Mix(1.0, 0.0), Mix(0.0, 1.0)
# For small data: the rows of a table with dense features and with sparse ones, and a part's further pieces.
_WIDTHS, _HEIGHTS, _EXTRA = (16, 64, 256), (2**11, 2**13, 2**15), (0, 2**10, 2**13)
# Most features occur once in a part, and a few very often.
_SLOTS_BY_FEATURE = 1, 8
_DISTINCT: dict[str, Any] = {"mode": "drop", "wrap_negative_indices": False, "unique_indices": True}
# The rest of the model, as a pytree. It takes each table, times its features if it has any, and a batch.
# It gives terms of the negative log-likelihood, and the mix of the counts of each score.
Head = Callable[[dict[str, Array], PyTree, Mix], tuple[Array, dict[str, Array]]]


class Plan(NamedTuple):
    """How to run parts. `labels` is the number that the labels are padded to, if any."""

    effort: Effort = "full"
    labels: int | None = None


class Table(Pytree):
    """The weights at `source` go to `place` in a table of zeros, or else are the whole table.

    Both ascend. For the effort "full" they are padded, and then point past the end.
    """

    source: Int[AnyArray, " weight"]
    place: Int[AnyArray, " weight"] | None
    shape: tuple[int, ...] = static()

    def filled(self, weights: Vector) -> AnyArray:
        source = _real(self.source, len(weights)) if isinstance(weights, np.ndarray) else self.source
        if self.place is None:
            return weights[source].reshape(self.shape)
        table = numpy_for(weights).zeros(math.prod(self.shape), weights.dtype)
        if isinstance(weights, np.ndarray):
            table[self.place] = weights[source]
        else:
            table = table.at[self.place].set(weights.at[source].get(**CLIP), **_DISTINCT)
        return table.reshape(self.shape)

    def picked(self, table: AnyArray) -> Vector:
        flat = on_host(table).ravel()
        return flat if self.place is None else flat.take(self.place, mode="clip")


class Rows(Pytree):
    """Features whose scores have the shape `outputs`. A table for `Slotted` ones may have spare columns.

    `by_feature` is their transpose. With it, counts are gathered as scores are, and not scattered.
    """

    x: Slotted | HostRows | AnyArray
    outputs: tuple[int, ...] = static()
    by_feature: Slotted | None = None

    def scores(self, table: AnyArray) -> AnyArray:
        scores = product(self.x, table)
        if not isinstance(self.x, Slotted):
            return scores
        return scores[:, : math.prod(self.outputs)].reshape(-1, *self.outputs)

    def counts(self, of_scores: AnyArray, shape: tuple[int, ...]) -> AnyArray:
        if isinstance(self.x, Slotted):
            flat = of_scores.reshape(len(of_scores), -1)
            # The empty slots of the transpose point to a further row.
            of_scores = jnp.pad(flat, [(0, int(self.by_feature is not None)), (0, shape[1] - flat.shape[1])])
        if self.by_feature is None:
            return transposed_product(self.x, of_scores, shape)
        return product(self.by_feature, of_scores)


class Part(Pytree):
    tables: dict[str, Table]
    rows: dict[str, Rows]
    batch: PyTree
    effort: Effort = static()


def build_parts(
    weights: FreeWeights,
    features: Mapping[str, AnyArray | Sparse],
    groups: list[list[Chunk]],
    coarse: bool,
    plan: Plan,
) -> list[list[Part]]:
    """Turn groups of chunks into groups of parts, padded alike so that they share their programs.

    With `coarse`, sizes are powers of two, so that the other chunks of a stream share them too.
    """
    chunks = [own for group in groups for own, _ in group]

    def tables_of(name: str) -> Iterator[tuple[Table, Rows | None]]:
        x = features.get(name)
        if isinstance(x, Sparse) and plan.effort != "none":
            return _local_tables(weights, name, x, chunks, coarse, plan)
        return _whole_tables(weights, name, x, chunks, plan)

    def next_part(batch: PyTree) -> Part:
        found = {name: next(own) for name, own in tables.items()}
        rows = {name: own for name, (_, own) in found.items() if own}
        return Part({name: own for name, (own, _) in found.items()}, rows, batch, plan.effort)

    def placed(part: Part) -> Part:
        if plan.effort == "none":
            return part
        if plan.effort == "full":
            return jax.device_put(part)
        return jax.device_put(part.replace(tables={})).replace(tables=part.tables)

    def each_placed(group: list[Chunk]) -> Iterator[Part]:
        """A few at a time, so that the host's copies do not pile up."""
        for start in range(0, len(group), step := count_workers()):
            yield from listed([next_part(batch) for _, batch in group[start : start + step]]).each(placed)

    tables = {name: tables_of(name) for name in weights.shapes}
    return [list(each_placed(group)) for group in groups]


def sum_counts(head: Head, weights: Vector, parts: list[Part], mix: Mix) -> tuple[AnyArray | float, Vector]:
    """The negative log-likelihood, as a float64 outside a trace, and a mix of the feature counts."""
    loss: AnyArray | float = 0.0
    if parts and parts[0].effort == "full":
        results = listed(parts).map(_evaluate, (head, jax.device_put(weights), mix))
    else:
        results = _evaluate_small(head, weights, parts, mix)
    total = _zeros_like(weights)
    for part, (terms, counts) in zip(parts, results, strict=True):
        loss += in_float64(terms).sum()
        total = _add(total, {name: table.source for name, table in part.tables.items()}, counts)
    return loss, total


def _evaluate(shared: tuple[Head, Vector, Mix], part: Part) -> tuple[Array, dict[str, Vector]]:
    head, weights, mix = shared
    return _picked(part, *_count((head, mix), _filled(part, weights)))


def _evaluate_small(head: Head, weights: Vector, parts: list[Part], mix: Mix) -> Iterator[PyTree]:
    # An optimiser's own line search traces this.
    effort = parts[0].effort if parts and isinstance(weights, np.ndarray) else "full"
    chunks = Chunked(lambda at: _filled(parts[at], weights), len(parts), data=weights, effort=effort)
    results = chunks.map(_count, (head, mix))
    return (_picked(part, *own) for part, own in zip(parts, results, strict=True))


def _filled(part: Part, weights: Vector) -> PyTree:
    return {name: table.filled(weights) for name, table in part.tables.items()}, part.rows, part.batch


def _picked(part: Part, terms: Array, counts: dict[str, AnyArray]) -> tuple[Array, dict[str, Vector]]:
    return terms, {name: table.picked(counts[name]) for name, table in part.tables.items()}


def _count(shared: tuple[Head, Mix], filled: PyTree) -> tuple[Array, dict[str, AnyArray]]:
    """The terms of the loss, and the counts in the shapes of the tables."""
    (head, mix), (tables, rows, batch) = shared, filled
    terms, counts = head(tables | {name: own.scores(tables[name]) for name, own in rows.items()}, batch, mix)
    return terms, counts | {name: own.counts(counts[name], tables[name].shape) for name, own in rows.items()}


@compiled_unless_on_host
def _zeros_like(weights: Vector) -> Vector:
    return numpy_for(weights).zeros_like(weights)


@functools.partial(compiled_unless_on_host, donate_argnums=(0,))
def _add(total: Vector, sources: dict[str, AnyArray], counts: dict[str, Vector]) -> Vector:
    for name, source in sources.items():
        if isinstance(total, np.ndarray):
            own = total[real := _real(source, len(total))]
            total[real] = own + np.asarray(counts[name])[: len(own)]
        else:
            total = total.at[source].add(counts[name], **_DISTINCT)
    return total


def _real(source: AnyArray, size: int) -> np.ndarray | slice:
    """Ascending indices without their padding; as a slice, which is far quicker, if they have no gaps."""
    source = np.asarray(source)
    count = int(source.searchsorted(np.int32(size)))
    is_run = count and source[count - 1] - source[0] == count - 1
    return slice(source[0], source[0] + count) if is_run else source[:count]


def _whole_tables(
    weights: FreeWeights, name: str, x: AnyArray | Sparse | None, chunks: list[np.ndarray], plan: Plan
) -> Iterator[tuple[Table, Rows | None]]:
    span, shape, place = weights.spans[name], weights.shapes[name], weights.places[name]
    source = np.arange(span.start, span.stop, dtype=np.int32)
    if plan.labels:
        wider = (plan.labels,) * len(shape) if x is None else (size_class(shape[0], _WIDTHS), plan.labels)
        x = None if x is None else np.pad(cast(np.ndarray, x), [(0, 0), (0, wider[0] - shape[0])])
        place, shape = np.ravel_multi_index(np.unravel_index(place, shape), wider), wider
    source = jax.device_put(source) if plan.effort == "full" else source
    table = Table(source, None if len(place) == math.prod(shape) else place, shape)
    if isinstance(x, Sparse):
        return ((table, Rows(HostRows.of(x[own]), shape[1:])) for own in chunks)
    return ((table, None if x is None else Rows(x[own], shape[1:])) for own in chunks)


def _local_tables(
    weights: FreeWeights, name: str, x: Sparse, chunks: list[np.ndarray], coarse: bool, plan: Plan
) -> Iterator[tuple[Table, Rows]]:
    outputs, slots, by_feature = weights.shapes[name][1:], count_slots(x.rows), weights.rows[name]
    size, places, all_ones = math.prod(outputs), weights.places[name], (x.values == 1).all()
    # Rows that fill whole vector registers are added up three times as fast.
    stride = size if size <= 4 else size + -size % 8
    if plan.labels:
        outputs, stride = (plan.labels,), plan.labels
    # Padding, at -1, finds an empty row.
    x = x.replace(rows=Layout(np.append(x.rows.lengths, 0)))

    # Sorting by feature pays only if a part is used many times.
    is_sorted = plan.effort == "full" and not coarse

    def localise(rows: np.ndarray) -> _Local:
        own = x[rows]
        used, ids = np.unique(own.ids, return_inverse=True)
        own, source = own.replace(ids=ids), by_feature.steps_of(used)
        place = np.repeat(np.arange(len(used)) * stride, by_feature.lengths[used]) + places[source] % size
        columns = to_slots(transposed(own, len(used)), *_SLOTS_BY_FEATURE) if is_sorted else None
        source, place = (at.astype(np.int32) for at in (source + weights.spans[name].start, place))
        return _Local(source, place, to_slots(own, slots), columns, len(used))

    def padded_rows(own: Slotted, rows: int, further: int, empty: int) -> Slotted:
        def pad(pieces: Pieces, count: int) -> Pieces:
            ids, values = padded(pieces, count, 0)
            # Without values, empty slots need a row of their own, which stays zero.
            return Pieces(np.where(values == 0, empty, ids), None if all_ones else values)

        return Slotted(pad(own.first, rows), pad(own.further, further), padded(own.owner, further, 0))

    found = collections.deque(listed(chunks).each(localise))
    needs = np.array([own.sizes for own in found])
    if plan.effort == "full":
        sizes = [_shared_sizes(own, coarse) for own in needs.T]
    else:
        classes = map(size_class, needs[:, 1:].max(axis=0).tolist(), (_EXTRA, _HEIGHTS, _EXTRA))
        sizes = [(needs[:, 0] - 1).tolist(), *([own] * len(needs) for own in classes)]
    for rows, count, further, height, further_columns in zip(chunks, *sizes, strict=True):
        own = found.popleft()
        features = padded_rows(own.x, len(rows), further, height - 1)
        columns = own.by_feature and padded_rows(own.by_feature, height, further_columns, len(rows))
        past = np.arange(count - len(own.source))
        source, place = (
            np.append(own.source, weights.size + past),
            np.append(own.place, height * stride + past),
        )
        # NumPy would convert narrower indices every time.
        source, place = (at.astype(np.int32 if plan.effort == "full" else int) for at in (source, place))
        yield Table(source, place, (height, stride)), Rows(features, outputs, columns)


class _Local(NamedTuple):
    """A part's table and features before they are padded."""

    source: Int[np.ndarray, " weight"]
    place: Int[np.ndarray, " weight"]
    x: Slotted
    by_feature: Slotted | None
    height: int

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        further_columns = len(self.by_feature.owner) if self.by_feature else 0
        return len(self.source) + 1, len(self.x.owner), self.height + 1, further_columns


def _shared_sizes(needs: np.ndarray, coarse: bool) -> list[int]:
    """One size for all, unless a few large ones would make that wasteful."""
    most = round_up_to_power_of_two(max(int(needs.max()), 256)) if coarse else int(needs.max())
    alike = most * len(needs) <= 4 * needs.sum() + 2**20
    return [most if alike else round_up_to_power_of_two(int(need)) for need in needs]
