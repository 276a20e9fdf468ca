"""Sums and robust sizes of a table's feature columns, over all parts of the data."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeVar

import numpy as np
from jaxtyping import Float, Int

from jpgm.core.errors import JpgmError
from jpgm.core.tracing import AnyArray
from jpgm.data.sparse import Sparse, as_csr
from jpgm.runtime.datasets import Dataset
from jpgm.runtime.executor import Chunked, add_up
from jpgm.runtime.padding import cut_by_cost

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Block: TypeAlias = "np.ndarray | csr_array"
PerColumn = Float[np.ndarray, " feature"]
# Takes values, and what indexes a `PerColumn` to match them. It must give 0 for a value of 0.
Term = Callable[[np.ndarray, np.ndarray | slice], np.ndarray]
Result = TypeVar("Result")

ROWS_SAMPLED = 500
# The quantiles that stand for a column's usual values and for its small ones.
USUAL, SMALL = 0.9, 0.02
_ENTRIES_AT_ONCE = 2**19
_ROWS_AT_ONCE, _VALUES_SAMPLED = 2**12, 1000
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_MOST_ABOVE_USUAL, _MOST_ABOVE_SMALL = 10, 300
# Times the usual size: a lone outlier is fitted best at 1, and a heavy tail at 10.
_WITH_OUTLIERS = 3


class Nonzeros(NamedTuple):
    """Values of a table that are not zero, each with its column."""

    columns: Int[np.ndarray, " entry"]
    values: Float[np.ndarray, " entry"]

    def quantile(self, share: float, width: int) -> PerColumn:
        """Of each column's absolute values, or 0 for a column with none."""
        return self._replace(values=np.abs(self.values)).signed_quantile(share, width)

    def signed_quantile(self, share: float, width: int) -> PerColumn:
        counts, found = np.bincount(self.columns, minlength=width), np.zeros(width)
        places = np.cumsum(counts) - counts + (share * (counts - 1)).astype(int)
        # Several times as fast as `lexsort`, because narrow integers get a radix sort.
        order = np.argsort(self.values)
        order = order[np.argsort(self.columns[order].astype(np.min_scalar_type(width)), kind="stable")]
        found[counts > 0] = self.values[order[places[counts > 0]]]
        return found


def runs_of_rows(x: Sparse, least_entries: int = 0) -> Iterator[slice]:
    """Taken all at once, the entries would leave holes in the heap that are several times their size."""
    bounds = cut_by_cost(x.rows.lengths, max(_ENTRIES_AT_ONCE, least_entries))
    return itertools.starmap(slice, itertools.pairwise(bounds if len(x) else [0, 0]))


class WeightedRows:
    """One part's features as [rows, width]. Any further axes count as rows, which share their weight."""

    def __init__(self, x: AnyArray | Sparse, width: int, weight: np.ndarray | None) -> None:
        self.x, self.width = x if isinstance(x, Sparse) else np.asarray(x).reshape(-1, width), width
        rows = len(self.x)
        self.weight = np.ones(rows) if weight is None else weight.astype(float).repeat(rows // len(weight))

    @functools.cached_property
    def matrix(self) -> Block:
        return as_csr(self.x, self.width, merge=True) if isinstance(self.x, Sparse) else self.x

    def blocks(self) -> Chunked[tuple[Block, np.ndarray]]:
        """The rows and their weights, a few at a time."""
        matrix = self.matrix
        spans = [slice(at, at + _ROWS_AT_ONCE) for at in range(0, len(self.x), _ROWS_AT_ONCE)]
        return Chunked(lambda index: (matrix[spans[index]], self.weight[spans[index]]), len(spans))

    def sums(self, terms: tuple[Term, ...], weighted: bool) -> list[PerColumn]:
        if isinstance(x := self.x, Sparse):

            def add_entries(rows: slice) -> list[PerColumn]:
                own = x[rows]
                ids, values = np.asarray(own.ids, int), np.asarray(own.values, float)
                found = (term(values, ids) for term in terms)
                if weighted and (self.weight[rows] != 1).any():
                    weight = self.weight[rows].repeat(own.rows.lengths)
                    found = (part * weight for part in found)
                return [np.bincount(ids, part, self.width) for part in found]

            return add_up(map(add_entries, runs_of_rows(x, self.width)))

        def add(block: tuple[np.ndarray, np.ndarray]) -> list[PerColumn]:
            values, weight = block[0].astype(float), block[1] if weighted else np.ones(len(block[1]))
            return [np.einsum("r,rf->f", weight, term(values, slice(None))) for term in terms]

        return add_up(self.blocks().each(add))

    def sample(self, rates: PerColumn) -> Nonzeros:
        """This share of each column's entries, from rows that are evenly spread but have no period."""
        x, rank = self.x, np.arange(len(self.x)) * _GOLDEN_RATIO % 1
        if isinstance(x, Sparse):
            ids, values = np.asarray(x.ids), np.asarray(x.values, float)
            return Nonzeros(ids[kept := rank.repeat(x.rows.lengths) < rates[ids]], values[kept])
        x, rank = x[kept := rank < rates.max()], rank[kept]
        rows, columns = np.nonzero((rank[:, None] < rates) & (x != 0))
        return Nonzeros(columns, x[rows, columns].astype(float))


class Columns:
    """The features that meet one table of weights."""

    def __init__(self, parts: Dataset[WeightedRows], width: int) -> None:
        self.parts, self.width = parts, width
        self.is_sparse = are_sparse(parts, lambda part: part.x)
        sizes = parts.sum(lambda part: (len(part.x), np.count_nonzero(part.weight), part.weight.sum()))
        self.num_rows, self.num_weighted_rows, self.total_weight = sizes

    @functools.cached_property
    def squares_and_counts(self) -> list[PerColumn]:
        """Each column's weighted sum of squares, and the weight of the rows where it is not zero."""
        return self.sums(lambda values, _: values**2, lambda values, _: values != 0)

    def sums(self, *terms: Term, weighted: bool = True) -> list[PerColumn]:
        return self.parts.sum(lambda part: part.sums(terms, weighted))

    def sample(self, columns: np.ndarray) -> Nonzeros:
        """About a thousand entries from each of these columns."""
        if not len(columns):
            return Nonzeros(np.zeros(0, int), np.zeros(0))
        rates, (counts,) = np.zeros(self.width), self.sums(lambda values, _: values != 0, weighted=False)
        rates[columns] = _VALUES_SAMPLED / np.maximum(counts[columns], 1)
        found = self.parts.reduce(lambda part: [part.sample(rates)], operator.iadd)
        return Nonzeros(*map(np.concatenate, zip(*found, strict=True)))

    def sample_rows(self, function: Callable[[WeightedRows], np.ndarray]) -> np.ndarray:
        """The absolute values of a function of each row, on a few hundred rows, sorted along the rows."""
        stride = max(int(self.num_rows) // ROWS_SAMPLED, 1)
        found = self.parts.reduce(lambda part: [np.abs(function(part)[::stride], dtype=float)], operator.iadd)
        return np.sort(np.concatenate(found), axis=0)

    def typical_sizes(self) -> PerColumn:
        """The root mean square of each feature where it is not zero, or else 1; less with outliers."""
        squares, counts = self.squares_and_counts
        sizes = np.sqrt(np.divide(squares, counts, np.ones(self.width), where=squares > 0))
        if not (large := sizes > _MOST_ABOVE_USUAL).any():
            return sizes
        # A sample of rows is quicker, but misses the columns that are mostly zero.
        usual = np.zeros(self.width) if self.is_sparse else _usual(self.sample_rows(lambda part: part.matrix))
        usual += self.sample(np.flatnonzero(large & (usual == 0))).quantile(USUAL, self.width)
        # In an outlier's units the other rows would have no gradient, and the fit would stop as if converged.
        # Values that are usually tiny, as a radial basis's are, stand for zeros and make no outliers.
        usual = np.maximum(usual, 1)
        return np.where(sizes > _MOST_ABOVE_USUAL * usual, _WITH_OUTLIERS * usual, sizes)

    def safe_means(self, deviations: float) -> PerColumn:
        """Each dense feature's mean, or 0 if it is too far from zero to subtract and add back in float32.

        That is so beyond this many standard deviations, and where it would round away the small values.
        """
        sums = self.sums(lambda values, _: values, lambda values, _: values**2)
        mean, square = np.divide(sums, self.total_weight)
        spread = np.sqrt(np.maximum(square - mean**2, 0))
        sizes = self.sample_rows(lambda part: part.matrix)
        lost = (sizes > 0) & (sizes < np.abs(mean) / _MOST_ABOVE_SMALL)
        keeps_small = lost.sum(axis=0) <= SMALL * np.count_nonzero(sizes, axis=0)
        is_near = np.abs(mean) < deviations * np.minimum(spread, _usual(sizes))
        return np.where(is_near & keeps_small, mean, 0)


def are_sparse(parts: Dataset[Result], features: Callable[[Result], object]) -> bool:
    kinds = parts.reduce(lambda part: {isinstance(features(part), Sparse)}, operator.or_)
    if len(kinds) > 1:
        raise JpgmError("x: some parts of the data are sparse and some are not.")
    return kinds.pop()


def _usual(sorted_rows: np.ndarray) -> PerColumn:
    return sorted_rows[int(USUAL * (len(sorted_rows) - 1))]
