"""Improved iterative scaling (Della Pietra, Della Pietra and Lafferty, 1997).

Each weight moves by the d that solves, with t the total count of all features:

    sum over t of expected[t] * exp(d * t) + 2 * l2 * (w + d) = observed
"""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jpgm.core.errors import JpgmError
from jpgm.data.sparse import Sparse
from jpgm.learning.em import TOLERANCE
from jpgm.learning.fit import Fit, Model
from jpgm.learning.gradient import follow
from jpgm.learning.log_linear.objective import LogLinearProblem
from jpgm.learning.log_linear.parts import EXPECTED, OBSERVED, build_parts
from jpgm.learning.task import Point, Vector, task_for
from jpgm.runtime import processes

_MOST_GROUPS = 32
# No step multiplies a score by more than exp of this. A feature never observed would step to -inf.
_LONGEST_STEP = 8.0
_NEWTON_STEPS = 24
# The steps are so short that float32 stops showing their gain well before the optimum.
_FLAT = 1e-6


def fit_iis(
    model: Model,
    x: Any,
    hidden: Any,
    *,
    l2: float = 0.0,
    sample_weight: Any = None,
    max_iterations: int = 10_000,
    tolerance: float = TOLERANCE,
) -> Fit[Model]:
    """Improve a MaxEnt or a CRF by iterative scaling. It needs every label, and no negative feature."""
    processes.check_alone("iterative scaling")
    problem = task_for(model, "scaling_problem", x, hidden=hidden, l2=l2, sample_weight=sample_weight)
    for features in problem.features.values():
        least = np.min(features.values if isinstance(features, Sparse) else features, initial=0)
        if least < 0:
            raise JpgmError(
                f"x: iterative scaling needs features that are not negative, and one is {least:g}; "
                "use jpgm.fit_gradient."
            )
    with problem.precision():
        totals = _rounded_up(problem.examples.total_counts(problem.model(1 / problem.penalty.unit)))
        return follow(problem, _scale(problem, totals), max_iterations, tolerance, _FLAT)


def _scale(problem: LogLinearProblem, totals: np.ndarray) -> Iterator[Point]:
    levels, position = np.unique(totals), problem.start
    groups = build_parts(
        problem.weights,
        problem.features,
        (problem.examples.chunks_where(totals == level) for level in levels),
    )
    observed = problem.counts(position, problem.parts, OBSERVED)[1]
    while True:
        yield Point(position, *problem.evaluate(position))
        expected = [problem.counts(position, group, EXPECTED)[1] for group in groups]
        position = _step(position, problem.penalty, observed, expected, levels)


def _rounded_up(totals: np.ndarray) -> np.ndarray:
    """Merge totals into a few groups. A total that is too large only shortens the step."""
    totals = np.round(np.maximum(totals, 0) / (top := np.max(totals) or 1), 6) * top
    if len(np.unique(totals)) <= _MOST_GROUPS:
        return totals
    levels = np.quantile(totals, np.linspace(0, 1, _MOST_GROUPS + 1)[1:], method="higher")
    return levels[np.searchsorted(levels, totals)]


@jax.jit
def _step(
    position: Vector, penalty: Any, observed: Vector, by_group: list[Vector], levels: Float[Array, " group"]
) -> Vector:
    weights, expected = position * penalty.unit, jnp.stack(by_group)
    total = jnp.where(expected > 0, levels[:, None], 0)
    longest = _LONGEST_STEP / jnp.where(total.any(axis=0), total.max(axis=0), 1)

    def newton(_: int, step: Vector) -> Vector:
        scaled = expected * jnp.exp(step[None] * total)
        excess = scaled.sum(axis=0) + 2 * penalty.l2 * (weights + step) - observed
        slope = (scaled * total).sum(axis=0) + 2 * penalty.l2
        return jnp.clip(step - jnp.where(excess == 0, 0, excess / slope), -longest, longest)

    return position + lax.fori_loop(0, _NEWTON_STEPS, newton, jnp.zeros_like(weights)) / penalty.unit
