"""The Hessian of a log-linear loss among its ill-conditioned weights, measured from gradients.

It is kept as a triangular R, with H = R'R, because H itself can be too ill-conditioned for float64.
Each measurement differences the gradient along the columns of the last R's inverse, where H is
nearly the identity.
"""

import math
from collections.abc import Callable, Mapping

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.linalg import block_diag, cho_solve, solve_triangular

from jpgm.learning.conditioning import Design
from jpgm.learning.task import Point
from jpgm.learning.weights import UNPENALISED, FreeWeights

Root = Float[np.ndarray, "weight weight"]
Columns = tuple[np.ndarray, np.ndarray]

# A measurement takes one gradient for each weight. A model or shared table this small is measured whole.
_FEW_WEIGHTS, _MOST_WEIGHTS = 256, 1024
# How far a difference moves the scores that have curvature, and at most, the usual ones.
_STEP, _LONGEST_STEP = 3e-5, 0.02
# The share of a curvature that one measurement can tell from zero, and that still counts as measured.
_RESOLVED, _SETTLED = 1e-8, 1e-4
_MOST_MEASUREMENTS = 6
# Times the robust root. It bounds the steps along directions that change no probability.
_DAMPING = 1e-6
_FLAT = 1e-3


class Curvature:
    """`block` indexes the weights that are measured. `slope` is the gradient without the L1 penalty."""

    def __init__(
        self,
        slope: Callable[[np.ndarray], np.ndarray],
        size: float,
        weights: FreeWeights,
        unit: np.ndarray,
        kinked: Bool[np.ndarray, " weight"],
        designs: Mapping[str, Design],
        columns: Mapping[str, Columns],
    ) -> None:
        self._slope, self._size, self.kinked, self._refused = slope, size, kinked, False
        chosen, self._is_complete = _choose_columns(weights, columns)
        self.block, *roots = _gram_roots(weights, designs, chosen, size)
        self._root, self._robust = (_triangular(root * unit[self.block]) for root in roots)
        self._free_root: tuple[bytes, Root] | None = None

    def measure(self, position: np.ndarray) -> bool:
        """Return whether it is now known in every direction, and not just to be below the last."""
        basis = solve_triangular(self._root, np.eye(len(self.block)))
        reach = np.linalg.norm(self._robust @ basis, axis=0)
        steps, here = np.minimum(_STEP, _LONGEST_STEP / reach) * self._size**0.5, self._slope(position)
        changes = np.empty_like(basis)
        for index, step in enumerate(steps):
            moved = position.copy()
            moved[self.block] += step * basis[:, index]
            changes[:, index] = (self._slope(moved) - here)[self.block] / step
        # The left vectors keep exactly the directions in which the gradient is always zero.
        vectors, values, _ = np.linalg.svd(basis.T @ changes)
        measured = (vectors * np.sqrt(np.maximum(values, _RESOLVED))).T @ self._root
        self._root, self._free_root = _triangular(np.vstack([measured, _DAMPING * self._robust])), None
        return bool(np.linalg.norm(self._root @ basis, -2) ** 2 > _SETTLED)

    def solve(self, slope: np.ndarray, free: Bool[np.ndarray, " weight"]) -> np.ndarray:
        """The inverse Hessian times a slope, with only the free weights of the block moving."""
        own, result = free[self.block], np.zeros_like(slope)
        if self._free_root is None or self._free_root[0] != own.tobytes():
            self._free_root = own.tobytes(), _triangular(self._root[:, own])
        if own.any():
            result[self.block[own]] = cho_solve((self._free_root[1], False), slope[self.block[own]])
        return result

    def direction(
        self, point: Point, solve: Callable[[np.ndarray, np.ndarray], np.ndarray]
    ) -> tuple[np.ndarray, Bool[np.ndarray, " weight"]]:
        """A direction in which no weight of the block leaves a kink uphill, and the weights that it moves."""
        slope, resting = np.asarray(point.slope), self.kinked & (np.asarray(point.position) == 0)
        free = ~(resting & (slope == 0))
        while True:
            direction = -solve(slope * free, free)
            uphill = self.block[(resting & free & (direction * slope >= 0))[self.block]]
            if not len(uphill):
                return direction, free
            free[uphill] = False

    def is_optimal(self, point: Point, least_gain: float) -> bool:
        """Whether a Newton step would gain less than this."""
        slope = np.asarray(point.slope)

        def is_near() -> bool:
            direction, free = self.direction(point, self.solve)
            own = free[self.block]
            # While a few large rows saturate, their curvature hides what the others could gain.
            usual = np.linalg.solve(_triangular(self._robust[:, own]).T, slope[self.block[own]])
            return bool(-direction @ slope / 2 < least_gain and usual @ usual < _FLAT**2 * self._size)

        if not self._is_complete or (self._refused and not is_near()):
            return False
        position = np.asarray(point.position)
        self._refused = not (any(self.measure(position) for _ in range(_MOST_MEASUREMENTS)) and is_near())
        return not self._refused


def _choose_columns(
    weights: FreeWeights, columns: Mapping[str, Columns]
) -> tuple[dict[str, np.ndarray], bool]:
    """The features to measure in each table, and whether there was room for all that need it."""
    chosen, room, is_complete = {}, _MOST_WEIGHTS, True
    for name, (real, indicators) in columns.items():
        width, *outputs = weights.shapes[name]
        counts = np.bincount(weights.places[name] // math.prod(outputs), minlength=width)
        wanted = np.flatnonzero(counts) if weights.size <= _FEW_WEIGHTS else np.append(real, indicators)
        chosen[name] = np.sort(wanted[np.cumsum(counts[wanted]) <= room])
        room, is_complete = room - counts[chosen[name]].sum(), is_complete and counts[real].sum() <= room
    return chosen, bool(is_complete)


def _gram_roots(
    weights: FreeWeights, designs: Mapping[str, Design], chosen: Mapping[str, np.ndarray], size: float
) -> tuple[Int[np.ndarray, " weight"], Root, Root]:
    """The block, with the plain and the robust root of its features' Gram matrix for each output."""
    groups = []
    for name, span in weights.spans.items():
        indices = np.arange(span.start, span.stop)
        if name in designs and len(chosen[name]):
            feature, output = np.divmod(weights.places[name], math.prod(weights.shapes[name][1:]))
            roots, is_chosen = designs[name].roots(chosen[name]), np.isin(feature, chosen[name])
            for label in range(math.prod(weights.shapes[name][1:])):
                own = is_chosen & (output == label)
                members, columns = indices[own], np.searchsorted(chosen[name], feature[own])
                if UNPENALISED in weights.spans:
                    members = np.append(members, weights.spans[UNPENALISED].start + label)
                    columns = np.append(columns, len(chosen[name]))
                groups.append((members, *(_triangular(root[:, columns]) for root in roots)))
        elif name not in designs and name != UNPENALISED and len(indices) <= _FEW_WEIGHTS:
            groups.append((indices, *[size**0.5 * np.eye(len(indices))] * 2))
    blocks, plain, robust = zip(*groups, strict=True)
    return np.concatenate(blocks), block_diag(*plain), block_diag(*robust)


def _triangular(root: np.ndarray) -> Root:
    return np.linalg.qr(root, mode="r")
