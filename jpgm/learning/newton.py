"""L-BFGS that starts from a measured Hessian, and measures it again as the position moves."""

import collections
import functools
from collections.abc import Iterator, Sequence

import jax
import numpy as np

from jpgm.learning.curvature import Curvature
from jpgm.learning.descent import confined, search_line, visit
from jpgm.learning.task import Point, Problem

# A step, and the change in the slope over it.
Pair = tuple[np.ndarray, np.ndarray]

_MEMORY = 10
_FEWEST_STEPS, _MOST_STEPS = 4, 50


def preconditioned(problem: Problem, curvature: Curvature) -> Iterator[Point]:
    block, pairs = curvature.block, collections.deque[Pair](maxlen=_MEMORY)
    # The steps between measurements should cost about as much as one of those.
    interval = int(np.clip(len(block) // 2, _FEWEST_STEPS, _MOST_STEPS))
    point, age = visit(problem, problem.start), interval
    yield point
    while True:
        position = np.asarray(point.position)
        if age >= interval:
            curvature.measure(position)
            age = 0
            if len(block) == len(position):
                pairs.clear()
        solve = functools.partial(_two_loops, curvature, pairs, 1 / problem.size)
        found = _step(problem, curvature, point, curvature.direction(point, solve)[0])
        if found is None:
            if not age and not pairs:
                return
            age = interval
            pairs.clear()
            continue
        moved = np.asarray(found.position)
        pairs.append((moved - position, np.asarray(found.slope) - np.asarray(point.slope)))
        # Across a kink, the change in the slope is no curvature.
        if (curvature.kinked & (np.sign(moved) != np.sign(position)))[block].any():
            pairs.clear()
        point, age = found, age + 1
        yield point


def _two_loops(
    curvature: Curvature, pairs: Sequence[Pair], scale: float, slope: np.ndarray, free: np.ndarray
) -> np.ndarray:
    """Nocedal's recursion. Outside the block, it starts from a multiple of the identity."""
    outside = free.copy()
    outside[curvature.block] = False
    kept = [(s * free, y * free) for s, y in pairs if (s * free) @ y > 0]
    shares = []
    for s, y in reversed(kept):
        shares.append(s @ slope / (s @ y))
        slope = slope - shares[-1] * y
    scales = (s[outside] @ y[outside] / (y[outside] @ y[outside]) for s, y in kept[::-1] if y[outside].any())
    result = curvature.solve(slope, free) + next((own for own in scales if own > 0), scale) * slope * outside
    for (s, y), share in zip(kept, reversed(shares), strict=True):
        result += (share - y @ result / (s @ y)) * s
    return result


def _step(problem: Problem, curvature: Curvature, point: Point, direction: np.ndarray) -> Point | None:
    """Stopping one of two collinear weights at zero undoes their balance, so try stopping all there."""
    position, block = np.asarray(point.position), curvature.block
    crossing = block[(curvature.kinked & (position * (position + direction) < 0))[block]]
    if len(crossing):
        whole = visit(problem, confined(position + direction, point.position, point.slope, problem.kinked))
        if whole.loss < point.loss:
            return whole
        lengths = -position[crossing] / direction[crossing]
        direction = direction * lengths.min()
        first = crossing[lengths.argmin()]
        direction[first] = -position[first]
        short = visit(problem, confined(position + direction, point.position, point.slope, problem.kinked))
        if short.loss <= point.loss or np.asarray(short.slope) @ direction < 0:
            return short
    return search_line(problem, point, jax.device_put(direction))
