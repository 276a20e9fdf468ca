"""Sequences of ever better positions: by L-BFGS, or by any Optax optimiser."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jaxtyping import Float

from jpgm.learning.fit import rounding

Vector = Float[Array, " parameter"]

_LBFGS = optax.scale_by_lbfgs(memory_size=8)
_MOST_TRIALS = 25
# Wolfe's conditions: the share of the promised fall that a step must deliver, and of the slope it may leave.
_ENOUGH_FALL, _ENOUGH_CURVE = 1e-4, 0.9


class Point(NamedTuple):
    position: Vector
    loss: float
    slope: Vector


def quasi_newton(visit: Callable[[Vector], Point], start: Vector, size: float) -> Iterator[Point]:
    """Optax gives each direction. The line search is on the host, where the loss is a float64 sum."""
    point, fresh = visit(start), True
    yield point
    while True:
        if fresh:
            state = _fresh_state(start)
        direction, state = _direction(state, point.position, point.slope)
        found = _search_line(visit, point, direction, rounding(point.loss, size))
        if found is None and fresh:
            return
        fresh = found is None
        if found is not None:
            point = found
            yield point


def by_optimizer(
    evaluate: Callable[[Vector], tuple[Any, Vector]], start: Vector, size: float, optimizer: Any
) -> Iterator[Point]:
    """The optimiser sees the loss for each observation, so its step size does not depend on their number."""
    optimizer = optax.with_extra_args_support(optimizer)

    @jax.custom_jvp
    def mean_loss(position: Vector) -> Array:
        return evaluate(position)[0] / size

    @mean_loss.defjvp
    def _(positions: tuple[Vector], tangents: tuple[Vector]) -> tuple[Array, Array]:
        loss, slope = evaluate(*positions)
        return loss / size, _dot(slope, *tangents) / size

    @jax.jit
    def advance(point: Point, state: Any) -> tuple[Vector, Any]:
        loss, slope = point.loss / size, point.slope / size
        step, state = optimizer.update(
            slope, state, point.position, value=loss, grad=slope, value_fn=mean_loss
        )
        return point.position + step, state

    # Weakly typed scalars in a fresh state would make the second iteration compile again.
    position, state = start, jax.tree.map(np.asarray, optimizer.init(start))
    while True:
        point = Point(position, *evaluate(position))
        yield point
        position, state = advance(point, state)


def _search_line(
    visit: Callable[[Vector], Point], point: Point, direction: Vector, noise: float
) -> Point | None:
    """Bisect for a step that meets Wolfe's conditions, or settle for the best one seen."""
    length, short, long, best = 1.0, 0.0, math.inf, None
    for _ in range(_MOST_TRIALS):
        position, promised = _trial(point.position, direction, point.slope, length)
        if not float(promised) < 0:
            break
        trial = visit(position)
        left = float(_slope_along(trial.slope, position, point.position)) / float(promised)
        # Where rounding hides the fall, the slope still shows whether the step went too far.
        fell = trial.loss < point.loss + _ENOUGH_FALL * float(promised) - noise
        if not (fell or (trial.loss <= point.loss + noise and left > -_ENOUGH_CURVE)):
            long = length
        elif left <= _ENOUGH_CURVE:
            return trial
        else:
            short, best = length, trial if fell else best
        length = 4 * length if long == math.inf else (short + long) / 2 if short else long / 3
    return best


_fresh_state = jax.jit(_LBFGS.init)


@functools.partial(jax.jit, donate_argnums=0)
def _direction(state: Any, position: Vector, slope: Vector) -> tuple[Vector, Any]:
    uphill, state = _LBFGS.update(slope, state, position)
    return -uphill, state


@jax.jit
def _trial(position: Vector, direction: Vector, slope: Vector, length: float) -> tuple[Vector, Array]:
    moved = position + length * direction
    return moved, _slope_along(slope, moved, position)


@jax.jit
def _slope_along(slope: Vector, end: Vector, start: Vector) -> Array:
    return _dot(slope, end - start)


def _dot(a: Vector, b: Vector) -> Array:
    return jnp.vdot(a, b, precision="highest")
