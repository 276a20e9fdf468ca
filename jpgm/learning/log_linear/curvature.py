"""The Hessian of a log-linear loss among its ill-conditioned weights, measured from gradients.

It is kept as a triangular R, with H = R'R, because H itself can be too ill-conditioned for float64.
Each measurement differences the gradient along the columns of the last R's inverse, where H is
nearly the identity. Until the first, the features' Gram matrix stands in for H, one output at a time.
"""

import math
from collections.abc import Callable, Mapping

import numpy as np
from jaxtyping import Bool, Float
from scipy.linalg import block_diag, cho_solve, solve_triangular

from jpgm.learning.log_linear.conditioning import Design
from jpgm.learning.log_linear.weights import UNPENALISED, FreeWeights
from jpgm.learning.problem import Point, Problem

Root = Float[np.ndarray, "weight weight"]

# A measurement takes a gradient for each weight. A few are measured from the start, and too many never.
_FEW_WEIGHTS, _MOST_WEIGHTS = 256, 1024
# How far a finite difference moves the scores that have curvature, and the most it moves any usual score.
_STEP, _LONGEST_STEP = 3e-5, 0.02
# The share of a curvature that one measurement can tell from zero, and that still counts as measured.
_RESOLVED, _SETTLED = 1e-8, 1e-4
_MOST_MEASUREMENTS = 6
# Times the robust root. It bounds the steps along directions that change no probability.
_DAMPING = 1e-6
_FLAT = 1e-3


class Curvature:
    """`block` indexes the weights that are measured. `gradient` leaves out the L1 penalty."""

    def __init__(
        self,
        problem: Problem,
        gradient: Callable[[np.ndarray], np.ndarray],
        weights: FreeWeights,
        unit: np.ndarray,
        designs: Mapping[str, Design],
    ) -> None:
        self._gradient, self._size, self._refused = gradient, problem.size, False
        self.kinked = np.zeros(len(unit), bool) if problem.kinked is None else np.asarray(problem.kinked)
        groups = _gram_roots(weights, designs, problem.size)
        self.block = np.concatenate([members for members, _, _ in groups])
        self._hessian = [_Factor(members, root * unit[members]) for members, root, _ in groups]
        self._robust = [_Factor(members, root * unit[members]) for members, _, root in groups]
        self.is_measured = self.guides_steps = False
        self.is_cheap, self.can_measure = len(self.block) <= _FEW_WEIGHTS, len(self.block) <= _MOST_WEIGHTS

    def measure(self, position: np.ndarray) -> bool:
        """Measure the Hessian here. Return whether that resolved every direction, or only bounded some."""
        root, robust = (block_diag(*(own.root for own in parts)) for parts in (self._hessian, self._robust))
        basis = solve_triangular(root, np.eye(len(self.block)))
        reach = np.linalg.norm(robust @ basis, axis=0)
        steps, here = np.minimum(_STEP, _LONGEST_STEP / reach) * self._size**0.5, self._gradient(position)
        changes = np.empty_like(basis)
        for index, step in enumerate(steps):
            moved = position.copy()
            moved[self.block] += step * basis[:, index]
            changes[:, index] = (self._gradient(moved) - here)[self.block] / step
        # The left vectors keep exactly the directions in which the gradient is always zero.
        vectors, values, _ = np.linalg.svd(basis.T @ changes)
        measured = (vectors * np.sqrt(np.maximum(values, _RESOLVED))).T @ root
        root = _triangular(np.vstack([measured, _DAMPING * robust]))
        self._hessian, self.is_measured = [_Factor(self.block, root)], True
        return bool(np.linalg.norm(root @ basis, -2) ** 2 > _SETTLED)

    def solve(self, gradient: np.ndarray, free: Bool[np.ndarray, " weight"]) -> np.ndarray:
        """The inverse Hessian times a gradient, with only the free weights of the block moving."""
        return _solve(self._hessian, gradient, free)

    def direction(
        self, point: Point, solve: Callable[[np.ndarray, np.ndarray], np.ndarray]
    ) -> tuple[np.ndarray, Bool[np.ndarray, " weight"]]:
        """A direction in which no weight of the block leaves a kink uphill, and the weights that it moves."""
        gradient, resting = np.asarray(point.gradient), self.kinked & (np.asarray(point.position) == 0)
        free = ~(resting & (gradient == 0))
        while True:
            direction = -solve(gradient * free, free)
            uphill = self.block[(resting & free & (direction * gradient >= 0))[self.block]]
            if not len(uphill):
                return direction, free
            free[uphill] = False

    def is_optimal(self, point: Point, least_gain: float, has_ended: bool) -> bool:
        """Whether a Newton step would gain less than this."""
        # While a few large rows saturate, their curvature hides what the others could gain. The gradient
        # among the small rows shows it, and so do Newton steps, which go on until it is gained.
        flat = np.inf if has_ended and self.guides_steps else _FLAT
        gradient = np.asarray(point.gradient)

        def is_near() -> bool:
            direction, free = self.direction(point, self.solve)
            steepness = gradient @ _solve(self._robust, gradient, free)
            return bool(-direction @ gradient / 2 < least_gain and steepness < flat**2 * self._size)

        if not (self.is_measured or self.is_cheap):
            return is_near()
        if self._refused and not is_near():
            return False
        position = np.asarray(point.position)
        self._refused = not (any(self.measure(position) for _ in range(_MOST_MEASUREMENTS)) and is_near())
        return not self._refused


class _Factor:
    """The root of a matrix over some weights. It remembers the root over those that were last free."""

    def __init__(self, members: np.ndarray, root: Root) -> None:
        self.members, self.root = members, root
        self._last = np.ones(len(members), bool), root

    def among(self, free: Bool[np.ndarray, " member"]) -> Root:
        if (free != self._last[0]).any():
            self._last = free, _triangular(self.root[:, free])
        return self._last[1]


def _solve(factors: list[_Factor], gradient: np.ndarray, free: np.ndarray) -> np.ndarray:
    result = np.zeros_like(gradient)
    for factor in factors:
        if len(moving := factor.members[own := free[factor.members]]):
            result[moving] = cho_solve((factor.among(own), False), gradient[moving], check_finite=False)
    return result


def _gram_roots(
    weights: FreeWeights, designs: Mapping[str, Design], size: float
) -> list[tuple[np.ndarray, ...]]:
    """For each output, its weights in the block, and the plain and robust roots of their Gram matrix."""
    groups, is_small = [], weights.size <= _FEW_WEIGHTS
    for name, span in weights.spans.items():
        indices = np.arange(span.start, span.stop)
        if name in designs and (is_small or len(designs[name].real)):
            feature, output = np.divmod(weights.places[name], math.prod(weights.shapes[name][1:]))
            chosen = (
                np.unique(feature) if is_small else np.union1d(designs[name].real, designs[name].indicators)
            )
            roots, is_chosen = designs[name].roots(chosen), np.isin(feature, chosen)
            for label in range(math.prod(weights.shapes[name][1:])):
                own = is_chosen & (output == label)
                members, columns = indices[own], np.searchsorted(chosen, feature[own])
                if UNPENALISED in weights.spans:
                    members = np.append(members, weights.spans[UNPENALISED].start + label)
                    columns = np.append(columns, len(chosen))
                groups.append((members, *(_triangular(root[:, columns]) for root in roots)))
        elif name not in designs and name != UNPENALISED and len(indices) <= _FEW_WEIGHTS // 2:
            groups.append((indices, *[size**0.5 * np.eye(len(indices))] * 2))
    return groups


def _triangular(root: np.ndarray) -> Root:
    return np.asarray(np.linalg.qr(root, mode="r"))
