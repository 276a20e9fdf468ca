"""Fitting by gradients, with any Optax optimiser."""

from collections.abc import Collection
from typing import Any

import numpy as np

from jpgm.core.checks import check_count
from jpgm.core.errors import ImpossibleEvidenceError, JpgmError
from jpgm.core.progress import progress
from jpgm.learning.em import MAX_ITERATIONS, TOLERANCE
from jpgm.learning.fit import Fit, FitInterrupted, Model, Prior, Record, check_not_negative
from jpgm.learning.task import Problem, task_for

_WINDOW = 10
_PATIENCE = 100
# An optimiser that overshoots also stops gaining, so convergence needs a flat slope too.
_FLAT = 1e-3


def fit_gradient(
    model: Model,
    x: Any,
    *,
    hidden: Any = None,
    prior: Prior | None = None,
    frozen: Collection[str] = (),
    optimizer: Any = None,
    max_iterations: int = MAX_ITERATIONS,
    tolerance: float = TOLERANCE,
) -> Fit[Model]:
    """Improve a model along the gradient of its objective, by L-BFGS or by an Optax `optimizer`."""
    problem = task_for(model, "gradient_problem", x, hidden=hidden, prior=prior, frozen=frozen)
    return descend(problem, optimizer, max_iterations, tolerance)


def descend(problem: Problem, optimizer: Any, max_iterations: int, tolerance: float) -> Fit[Any]:
    # Optax is slow to import, and inference never needs it.
    from jpgm.learning import descent

    max_iterations = check_count("max_iterations", max_iterations, least=0)
    check_not_negative("tolerance", tolerance)
    if optimizer is None:
        points = descent.quasi_newton(
            lambda position: descent.Point(position, *problem.evaluate(position)), problem.start, problem.size
        )
    elif hasattr(optimizer, "update"):
        points = descent.by_optimizer(problem.evaluate, problem.start, problem.size, optimizer)
    else:
        raise JpgmError(f"optimizer: expected one such as optax.adam(0.01), got {optimizer!r}.")
    record = Record(problem.size)

    def is_flat() -> bool:
        return bool(np.abs(np.asarray(record.best.slope)).max(initial=0) < _FLAT * problem.size)

    def fit(converged: bool) -> Fit[Any]:
        return Fit(problem.model(record.best.position), np.array(record.history), converged)

    try:
        for _ in progress(range(max_iterations + 1), "fitting"):
            point = next(points, None)
            if point is None:
                return fit(is_flat())
            if not np.isfinite(point.loss):
                if not record.history:
                    raise ImpossibleEvidenceError("x: it has probability zero under the starting model.")
                break
            record.add(-point.loss, point)
            if record.has_stalled(_WINDOW, tolerance) and is_flat():
                return fit(True)
            if record.has_stalled(_PATIENCE, tolerance):
                break
    except KeyboardInterrupt:
        if not record.history:
            raise
        raise FitInterrupted(fit(False)) from None
    return fit(False)
