"""L-BFGS preconditioned by a measured Hessian, which is measured again as the position moves."""

import collections
import functools
from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np

from jpgm.learning.descent import confined, search_line, visit
from jpgm.learning.log_linear.curvature import Curvature
from jpgm.learning.problem import Point, Problem

# A step, and the change in the gradient over it.
Pair = tuple[np.ndarray, np.ndarray]

_MEMORY = 10
# Steps between measurements, and before the first one if measuring is expensive.
_FEWEST_STEPS, _MOST_STEPS, _STEPS_UNMEASURED = 4, 100, 200
_PROJECTED_LENGTHS = 1, 1 / 4, 1 / 16, 1 / 64


def preconditioned(problem: Problem, curvature: Curvature) -> Iterator[Point]:
    block, pairs = curvature.block, collections.deque[Pair](maxlen=_MEMORY)
    # The steps between measurements should cost about as much as one of those.
    interval = int(np.clip(len(block) // 2, _FEWEST_STEPS, _MOST_STEPS))
    point = visit(problem, problem.start)
    wait = 0 if curvature.is_cheap else _STEPS_UNMEASURED
    yield point
    while True:
        position = np.asarray(point.position)
        is_fresh = not curvature.can_measure
        if wait <= 0 and curvature.can_measure:
            curvature.measure(position)
            wait, is_fresh, curvature.guides_steps = interval, True, True
            if len(block) == len(position):
                pairs.clear()
        solve = functools.partial(_two_loops, curvature, pairs, 1 / problem.size)
        found = _step(problem, curvature, point, curvature.direction(point, solve)[0])
        if found is None:
            if is_fresh and not pairs:
                return
            wait = 0
            pairs.clear()
            continue
        moved = np.asarray(found.position)
        pairs.append((moved - position, np.asarray(found.gradient) - np.asarray(point.gradient)))
        # Across a kink, the change in the gradient is no curvature.
        if curvature.is_measured and (curvature.kinked & (np.sign(moved) != np.sign(position)))[block].any():
            pairs.clear()
        point, wait = found, wait - 1
        yield point


def _two_loops(
    curvature: Curvature, pairs: Sequence[Pair], scale: float, gradient: np.ndarray, free: np.ndarray
) -> np.ndarray:
    """Nocedal's recursion. Outside the block, it starts from a multiple of the identity."""
    outside = free.copy()
    outside[curvature.block] = False
    kept = [(s * free, y * free) for s, y in pairs if (s * free) @ y > 0]
    shares = []
    for s, y in reversed(kept):
        shares.append(s @ gradient / (s @ y))
        gradient = gradient - shares[-1] * y
    result = _scale(kept, lambda y: y * outside, outside, scale) * gradient * outside
    inside = functools.partial(curvature.solve, free=free)
    result += (1 if curvature.is_measured else _scale(kept, inside, ~outside, 1)) * inside(gradient)
    for (s, y), share in zip(kept, reversed(shares), strict=True):
        result += (share - y @ result / (s @ y)) * s
    return result


def _scale(
    pairs: Sequence[Pair], inverse: Callable[[np.ndarray], np.ndarray], among: np.ndarray, default: float
) -> float:
    """The multiple of an inverse Hessian that best fits the latest step to show curvature."""
    fitting = ((s * among @ y, y) for s, y in reversed(pairs))
    return next((curve / (y @ inverse(y)) for curve, y in fitting if curve > 0), default)


def _step(problem: Problem, curvature: Curvature, point: Point, direction: np.ndarray) -> Point | None:
    """Stopping one of two collinear weights at zero undoes their balance, so try stopping all there."""
    position, block = np.asarray(point.position), curvature.block
    crossing = block[(curvature.kinked & (position * (position + direction) < 0))[block]]

    def moved(step: np.ndarray) -> Point:
        return visit(problem, confined(position + step, point.position, point.gradient, problem.kinked))

    if len(crossing):
        lengths = -position[crossing] / direction[crossing]
        for length in _PROJECTED_LENGTHS:
            if length > lengths.min() and (found := moved(length * direction)).loss < point.loss:
                return found
        direction = direction * lengths.min()
        first = crossing[lengths.argmin()]
        direction[first] = -position[first]
        short = moved(direction)
        if short.loss <= point.loss or np.asarray(short.gradient) @ direction < 0:
            return short
    return search_line(problem, point, jax.device_put(direction))
