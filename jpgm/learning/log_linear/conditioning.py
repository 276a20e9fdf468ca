"""Finding the features that float32 and first-order steps cannot fit, however each is rescaled.

Those are nearly collinear, with others or with a constant, or have values of very different sizes.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jpgm.data.sparse import Sparse, as_csr
from jpgm.runtime import processes
from jpgm.runtime.outliers import small_size

# The ratio of curvatures up to which L-BFGS in float32 finds the optimum.
_MOST_STIFF = 1e4
# The root mean square of a feature's deviations, over their median. A Gaussian's is 1.5.
_MOST_SPREAD = 15
# The root mean square of its values, over its small ones. A Gaussian's is 40.
_MOST_ABOVE_SMALL = 1000
_FEWEST_COMPARED, _MOST_COMPARED, _MOST_INDICATORS = 8, 1024, 64
_ROWS_AT_ONCE, _VALUES_SAMPLED = 2**12, 1000
# Eigenvalues of a Gram matrix, as shares of its diagonal: what one pass resolves, and what two do.
_RESOLVED, _RESOLVED_TWICE = 1e-13, 1e-22


class Design:
    """One table's features in all processes, with a weight for each row. Column `width` is a constant 1."""

    def __init__(self, x: Any, width: int, weight: np.ndarray | None, l2: float) -> None:
        self._x, self.width = x if isinstance(x, Sparse) else x.reshape(-1, width), width
        rows = len(self._x)
        self._weight = np.ones(rows) if weight is None else weight.astype(float).repeat(rows // len(weight))
        self._total_weight = float(self._weight.sum())
        # A row's curvature is at most 1/4, and the penalty's is 2 * l2.
        self._l2, self._ridge = l2, 8 * l2

    def ill_conditioned(self) -> tuple[Int[np.ndarray, " real"], Int[np.ndarray, " indicator"]]:
        """The real-valued features that are so, and the indicators that they may be collinear with."""
        none = np.zeros(0, int)
        if processes.least(int(isinstance(self._x, Sparse) and (self._x.values == 1).all())):
            return none, none
        squares = self._column_sums(np.square)
        # The penalty bounds the ratio of curvatures.
        if squares.max(initial=0) <= _MOST_STIFF * self._l2:
            return none, none
        order = np.argsort(-squares, kind="stable")[: np.count_nonzero(squares)]
        is_real = (squares != self._column_sums(lambda values: values != 0))[order]
        real, indicators = order[is_real][:_MOST_COMPARED], order[~is_real][:_MOST_INDICATORS]
        if not len(real):
            return none, none
        # With as many columns as rows, all would be collinear, but exactly, which does no harm.
        most = max(int(processes.total(np.count_nonzero(self._weight))) // 2, _FEWEST_COMPARED)
        compared = np.append(real, indicators)[:most]
        gram = self._gram(compared, self._weight)
        sizes = np.sqrt(np.diag(gram))
        inflation = np.diag(np.linalg.inv(gram / np.outer(sizes, sizes) + _RESOLVED * np.eye(len(gram))))
        collinear, large = (
            compared[inflation[:-1] > _MOST_STIFF],
            real[squares[real] > _MOST_STIFF * self._l2],
        )
        wide = np.array(processes.greatest(list(map(self._is_wide, self._non_zero(large)))), bool)
        return np.union1d(np.intersect1d(real, collinear), large[wide]), np.intersect1d(indicators, collinear)

    def roots(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Square roots of the Gram matrix of these columns and the constant: of all rows, and robust.

        In the robust one, a row of large values counts no more than a row of small ones.
        """
        small = processes.greatest(np.array(list(map(self._small, self._non_zero(columns)))))
        units = np.append(np.where(small > 0, small, 1), 1)
        largest = np.concatenate(
            [np.abs(_dense(chunk) / units).max(axis=1) for _, chunk in self._chunks(columns)]
        )
        shrunk = np.minimum(processes.greatest(small_size(largest)) / largest, 1)
        return self._root(columns, self._weight), self._root(columns, self._weight * shrunk**2)

    def _root(self, columns: np.ndarray, weight: np.ndarray) -> Float[np.ndarray, "column column"]:
        """A Gram matrix squares the condition number, so a second one is taken of the whitened columns."""
        gram = self._gram(columns, weight)
        sizes = np.sqrt(np.where(np.diag(gram) > 0, np.diag(gram), weight.sum()))
        values, vectors = np.linalg.eigh(gram / np.outer(sizes, sizes))
        lengths = np.sqrt(np.maximum(values, _RESOLVED))
        values, turn = np.linalg.eigh(self._gram(columns, weight, vectors / lengths / sizes[:, None]))
        # An exact dependency has no slope but rounding, which must not be magnified.
        values = np.where(values < _RESOLVED_TWICE / _RESOLVED, 1 / _RESOLVED, values)
        return (turn * np.sqrt(values)).T @ (vectors * lengths).T * sizes

    def _gram(self, columns: np.ndarray, weight: np.ndarray, basis: np.ndarray | None = None) -> np.ndarray:
        gram = np.zeros((len(columns) + 1,) * 2)
        for rows, chunk in self._chunks(columns):
            scaled = (chunk if basis is None else chunk @ basis) * np.sqrt(weight[rows, None])
            gram += _dense(scaled.T @ scaled)
        penalised = (np.eye(len(gram)) if basis is None else basis)[:-1]
        return processes.total(gram) + self._ridge * penalised.T @ penalised

    def _chunks(self, columns: np.ndarray) -> Iterator[tuple[slice, Any]]:
        from scipy import sparse

        is_sparse = isinstance(self._x, Sparse)
        table: Any = as_csr(self._x, self.width, merge=True) if is_sparse else self._x
        for start in range(0, len(self._x), _ROWS_AT_ONCE):
            own = table[(rows := slice(start, start + _ROWS_AT_ONCE))][:, columns]
            parts = [own, np.ones((own.shape[0], 1))]
            yield rows, sparse.csr_array(sparse.hstack(parts)) if is_sparse else np.hstack(parts)

    def _column_sums(self, function: Any) -> Float[np.ndarray, " feature"]:
        x, total = self._x, np.zeros(self.width)
        if isinstance(x, Sparse):
            terms = function(np.asarray(x.values, float)) * self._weight.repeat(x.rows.lengths)
            return processes.total(np.bincount(x.ids, terms, self.width).astype(float))
        for start in range(0, len(x), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            total += np.einsum("r,rf->f", self._weight[rows], function(x[rows].astype(float)).astype(float))
        return processes.total(total)

    def _is_wide(self, values: np.ndarray) -> bool:
        deviations = np.abs(values - _median(values))
        deviations = deviations[deviations > 0]
        return len(deviations) > 0 and (
            np.mean(deviations**2) > (_MOST_SPREAD * _median(deviations)) ** 2
            or np.mean(values**2) > (_MOST_ABOVE_SMALL * self._small(values)) ** 2
        )

    def _small(self, values: np.ndarray) -> float:
        """The penalty keeps a weight too small for anything less to matter."""
        return max(small_size(values), (self._l2 / (self._total_weight or 1)) ** 0.5)

    def _non_zero(self, columns: np.ndarray) -> Iterator[np.ndarray]:
        if not isinstance(self._x, Sparse):
            return (own[own != 0].astype(float) for own in self._x.T[columns])
        table = as_csr(self._x, self.width, merge=True)[:, columns].tocsc()
        return iter(np.split(table.data.astype(float), table.indptr[1:])[:-1])


def _median(values: np.ndarray) -> float:
    return float(np.median(values[:: max(len(values) // _VALUES_SAMPLED, 1)])) if len(values) else 0.0


def _dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if hasattr(matrix, "toarray") else matrix
