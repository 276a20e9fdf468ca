"""The iterates of L-BFGS or of any Optax optimiser, with orthant-wise steps for an L1 penalty."""

import functools
import math
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from jpgm.learning.fit import rounding
from jpgm.learning.problem import Point, Problem, Vector

_LBFGS = optax.scale_by_lbfgs(memory_size=6)
_MOST_TRIALS = 25
# Wolfe's c1 and c2.
_SUFFICIENT_DECREASE, _CURVATURE = 1e-4, 0.9


def quasi_newton(problem: Problem) -> Iterator[Point]:
    """L-BFGS. Optax gives each direction, and `search_line` the step along it."""
    point, fresh = problem.visit(problem.start), True
    yield point
    while True:
        if fresh:
            state = _fresh_state(point.position)
        direction, state = _direction(state, point.position, point.gradient)
        found = search_line(problem, point, direction)
        if found is None and fresh:
            return
        fresh = found is None
        if found is not None:
            point = found
            yield point


def by_optimizer(problem: Problem, optimizer: optax.GradientTransformation) -> Iterator[Point]:
    """The optimiser sees the loss for each observation, so its step size does not depend on their number."""
    optimizer, evaluate, size = optax.with_extra_args_support(optimizer), problem.evaluate, problem.size

    @jax.custom_jvp
    def mean_loss(position: Vector) -> Array:
        return evaluate(position)[0] / size

    @mean_loss.defjvp
    def _(positions: tuple[Vector], tangents: tuple[Vector]) -> tuple[Array, Array]:
        loss, gradient = evaluate(*positions)
        return loss / size, _dot(gradient, *tangents) / size

    @jax.jit
    def advance(
        point: Point, state: optax.OptState, anchor: Point, kinked: Array | None
    ) -> tuple[Vector, optax.OptState]:
        loss, gradient = point.loss / size, point.gradient / size
        step, state = optimizer.update(
            gradient, state, point.position, value=loss, grad=gradient, value_fn=mean_loss
        )
        return confined(point.position + step, anchor.position, anchor.gradient, kinked), state

    # Weakly typed scalars in a fresh state would make the second iteration compile again.
    position = problem.start
    state = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), optimizer.init(position))
    while True:
        point = problem.visit(position)
        yield point
        if problem.minibatches is None:
            position, state = advance(point, state, point, problem.kinked)
        else:
            # The whole data chooses each weight's side for a pass, or noise would undo the zeros.
            for estimate in problem.minibatches():
                position, state = advance(Point(position, *estimate(position)), state, point, problem.kinked)


def search_line(problem: Problem, point: Point, direction: Vector) -> Point | None:
    """Bisect for a step that meets Wolfe's conditions, or settle for the best one seen.

    Optax's searches trace the loss, which here is a float64 sum on the host over chunks and processes.
    """
    length, short, long, best = 1.0, 0.0, math.inf, None
    noise = rounding(point.loss, problem.size)
    for _ in range(_MOST_TRIALS):
        position, promised = _trial(point.position, direction, point.gradient, length, problem.kinked)
        if not float(promised) < 0:
            # Stopping at the kinks can turn a long step uphill.
            if problem.kinked is None or short:
                break
            long, length = length, length / 3
            continue
        trial = problem.visit(position)
        left = float(_derivative_along(trial.gradient, position, point.position)) / float(promised)
        # Where rounding hides the fall, the gradient still shows whether the step went too far.
        fell = trial.loss < point.loss + _SUFFICIENT_DECREASE * float(promised) - noise
        if not (fell or (trial.loss <= point.loss + noise and left > -_CURVATURE)):
            long = length
        elif left <= _CURVATURE:
            return trial
        else:
            short, best = length, trial if fell else best
        length = 4 * length if long == math.inf else (short + long) / 2 if short else long / 3
    return best


_fresh_state = jax.jit(_LBFGS.init)


@functools.partial(jax.jit, donate_argnums=0)
def _direction(state: optax.OptState, position: Vector, gradient: Vector) -> tuple[Vector, optax.OptState]:
    uphill, state = _LBFGS.update(gradient, state, position)
    return -uphill, state


@jax.jit
def _trial(
    position: Vector, direction: Vector, gradient: Vector, length: float, kinked: Array | None
) -> tuple[Vector, Array]:
    moved = confined(position + length * direction, position, gradient, kinked)
    return moved, _derivative_along(gradient, moved, position)


def confined(end: Vector, start: Vector, gradient: Vector, kinked: Array | None) -> Vector:
    """Keep a step in its orthant: an L1-penalised weight stops at zero, and leaves zero only downhill."""
    if kinked is None:
        return end
    side = jnp.sign(jnp.where(start == 0, -gradient, start))
    return jnp.where(kinked & (jnp.sign(end) != side), 0, end)


@jax.jit
def _derivative_along(gradient: Vector, end: Vector, start: Vector) -> Array:
    return _dot(gradient, end - start)


def _dot(a: Vector, b: Vector) -> Array:
    return jnp.vdot(a, b, precision="highest")
