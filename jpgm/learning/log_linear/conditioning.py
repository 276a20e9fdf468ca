"""Finding the features that float32 and first-order steps cannot fit, however each is rescaled.

Those are nearly collinear, with others or with a constant, or have values of very different sizes.
"""

from collections.abc import Callable, Iterator

import numpy as np
from jaxtyping import Bool, Float, Int

from jpgm.learning.log_linear.columns import SMALL, Block, Columns, Nonzeros, PerColumn, WeightedRows
from jpgm.runtime.executor import add_up

Square = Float[np.ndarray, "column column"]
# Gives a factor for each row.
Shrink = Callable[[Block], np.ndarray]

# The ratio of curvatures up to which L-BFGS in float32 finds the optimum.
_MOST_STIFF = 1e4
# The root mean square of a feature's deviations, over their median. A Gaussian's is 1.5.
_MOST_SPREAD = 15
# The root mean square of its values, over its small ones. A Gaussian's is 40.
_MOST_ABOVE_SMALL = 1000
_FEWEST_COMPARED, _MOST_COMPARED, _MOST_INDICATORS = 8, 1024, 64
# Eigenvalues of a Gram matrix, as shares of its diagonal: what one pass resolves, and what two do.
_RESOLVED, _RESOLVED_TWICE = 1e-13, 1e-22


class Design:
    """The design matrix of one table: its feature columns, and after them a constant 1.

    `real` lists the ill-conditioned real-valued features, and `indicators` those collinear with them.
    """

    def __init__(self, columns: Columns, l2: float) -> None:
        self.columns, self._l2 = columns, l2
        self.real, self.indicators = self._ill_conditioned()

    def roots(self, chosen: np.ndarray) -> tuple[Square, Square]:
        """Square roots of the Gram matrix of these columns and the constant: of all rows, and robust.

        In the robust one, a row of large values counts no more than a row of small ones.
        """
        small = self._small(self.columns.sample(chosen))[chosen]
        units = np.append(np.where(small > 0, small, 1), 1)

        def largest(block: Block, _: object = None) -> np.ndarray:
            return np.abs(_dense(block) / units).max(axis=1)

        sizes = self.columns.sample_rows(lambda part: np.concatenate([*_each_block(part, chosen, largest)]))
        limit = sizes[int(SMALL * len(sizes))]
        robust = self._root(chosen, lambda block: np.minimum(limit / largest(block), 1))
        return self._root(chosen, None), robust

    def _ill_conditioned(self) -> tuple[Int[np.ndarray, " real"], Int[np.ndarray, " indicator"]]:
        squares, counts = self.columns.squares_and_counts
        # The two sums of an indicator may be added in different orders.
        is_real = ~np.isclose(squares, counts, rtol=1e-13, atol=0)
        # The penalty bounds the ratio of curvatures.
        if not is_real.any() or squares.max() <= _MOST_STIFF * self._l2:
            return np.zeros(0, int), np.zeros(0, int)
        order = np.argsort(-squares, kind="stable")[: np.count_nonzero(squares)]
        real, indicators = order[is_real[order]][:_MOST_COMPARED], order[~is_real[order]][:_MOST_INDICATORS]
        # With as many columns as rows, all would be collinear, but exactly, which does no harm.
        most = max(int(self.columns.num_weighted_rows) // 2, _FEWEST_COMPARED)
        compared = np.append(real, indicators)[:most]
        gram = self._gram(compared)
        sizes = np.sqrt(np.diag(gram))
        inflation = np.diag(np.linalg.inv(gram / np.outer(sizes, sizes) + _RESOLVED * np.eye(len(gram))))
        collinear = compared[inflation[:-1] > _MOST_STIFF]
        large = real[squares[real] > _MOST_STIFF * self._l2]
        spread_out = large[self._spans_many_sizes(large)] if len(large) else large
        return np.union1d(np.intersect1d(real, collinear), spread_out), np.intersect1d(indicators, collinear)

    def _spans_many_sizes(self, chosen: np.ndarray) -> Bool[np.ndarray, " chosen"]:
        """Quantiles come from a sample, and mean squares from all rows, so that no outlier is missed."""
        sample, width = self.columns.sample(chosen), self.columns.width
        median = sample.signed_quantile(0.5, width)
        deviations = sample.values - median[sample.columns]
        usual = Nonzeros(sample.columns[deviations != 0], deviations[deviations != 0]).quantile(0.5, width)
        squared_deviations, num_deviations = self.columns.sums(
            lambda values, at: (values != 0) * (values - median[at]) ** 2,
            lambda values, at: (values != 0) & (values != median[at]),
        )
        has_heavy_tail = squared_deviations > num_deviations * (_MOST_SPREAD * usual) ** 2
        squares, counts = self.columns.squares_and_counts
        has_tiny_values = squares > counts * (_MOST_ABOVE_SMALL * self._small(sample)) ** 2
        return ((num_deviations > 0) & (has_heavy_tail | has_tiny_values))[chosen]

    def _small(self, sample: Nonzeros) -> PerColumn:
        """The penalty keeps a weight too small for anything less to matter."""
        least = (self._l2 / self.columns.total_weight) ** 0.5
        return np.maximum(sample.quantile(SMALL, self.columns.width), least)

    def _root(self, chosen: np.ndarray, shrink: Shrink | None) -> Square:
        """A Gram matrix squares the condition number, so a second one is taken of the whitened columns."""
        gram = self._gram(chosen, shrink)
        sizes = np.sqrt(np.where(np.diag(gram) > 0, np.diag(gram), gram[-1, -1]))
        values, vectors = np.linalg.eigh(gram / np.outer(sizes, sizes))
        lengths = np.sqrt(np.maximum(values, _RESOLVED))
        values, turn = np.linalg.eigh(self._gram(chosen, shrink, vectors / lengths / sizes[:, None]))
        # An exact dependency has no gradient but rounding, which must not be magnified.
        values = np.where(values < _RESOLVED_TWICE / _RESOLVED, 1 / _RESOLVED, values)
        return (turn * np.sqrt(values)).T @ (vectors * lengths).T * sizes

    def _gram(self, chosen: np.ndarray, shrink: Shrink | None = None, basis: Square | None = None) -> Square:
        """With the penalty as a ridge."""

        def of_block(block: Block, weight: np.ndarray) -> Square:
            factor = np.sqrt(weight) * (1 if shrink is None else shrink(block))
            scaled = (block if basis is None else block @ basis) * factor[:, None]
            return _dense(scaled.T @ scaled)

        gram = self.columns.parts.sum(lambda part: add_up(_each_block(part, chosen, of_block)))
        penalised = (np.eye(len(gram)) if basis is None else basis)[:-1]
        # A row's curvature is at most 1/4, and the penalty's is 2 * l2.
        return gram + 8 * self._l2 * penalised.T @ penalised


def _each_block(
    part: WeightedRows, chosen: np.ndarray, work: Callable[[Block, np.ndarray], np.ndarray]
) -> Iterator[np.ndarray]:
    def with_constant(block: tuple[Block, np.ndarray]) -> np.ndarray:
        rows, weight = block
        ones = np.ones((len(weight), 1))
        if isinstance(rows, np.ndarray):
            # `take` is several times as fast as indexing.
            return work(np.hstack([rows.take(chosen, axis=1), ones]), weight)
        from scipy import sparse

        return work(sparse.csr_array(sparse.hstack([rows[:, chosen], ones])), weight)

    return part.blocks().each(with_constant)


def _dense(matrix: Block) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
