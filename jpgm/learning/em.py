"""Expectation maximisation, for one start or several at once."""

from collections.abc import Collection, Sequence
from typing import Any

import jax
import numpy as np

from jpgm.core.checks import check_count, check_not_negative
from jpgm.core.errors import ImpossibleEvidenceError
from jpgm.learning import checkpoints, pooling
from jpgm.learning.fit import Fit, FitInterrupted, Model, Record
from jpgm.learning.task import Task, above_floors
from jpgm.runtime import processes
from jpgm.runtime.progress import progress

MAX_ITERATIONS = 1000
TOLERANCE = 1e-8
# Rounding moves the objective by less than this share; a larger fall means a wrong update.
_ROUNDING = 1e-4


def fit_em(
    model: Model,
    x: Any,
    hidden: Any = None,
    *,
    prior: Any = None,
    frozen: Collection[str] = (),
    max_iterations: int = MAX_ITERATIONS,
    tolerance: float = TOLERANCE,
    **options: Any,
) -> Fit[Model]:
    """Improve a model by expectation maximisation, which for a chain is Baum-Welch.

    `x` may be `Chunks` or a memory-mapped array. `prior` is a `Prior` for a chain, and a
    `Dirichlet` or `BDeu` for a Bayesian network.
    The `options` of a Mixture or NaiveBayes are `sample_weight`, `smoothing` and `hard`.
    It has converged when ten iterations gain less than `tolerance` each, for each observation.
    """
    task = pooling.em_task(model, x, {"hidden": hidden, "prior": prior, "frozen": frozen, **options})
    return run_em(task, [model], max_iterations, tolerance)[0]


def run_em(task: Task, starts: Sequence[Any], max_iterations: int, tolerance: float) -> list[Fit[Any]]:
    """Run every start in one batch, until each has converged or failed."""
    max_iterations = check_count("max_iterations", max_iterations, least=0)
    check_not_negative("tolerance", tolerance)
    if not task.is_pooled:
        processes.check_alone()
    records = [Record(task.size) for _ in starts]
    converged: dict[int, bool] = {}
    models = stack([above_floors(task.begin(start)) for start in starts])

    def fit(index: int) -> Fit[Any]:
        record = records[index]
        return Fit(
            task.finish(unstack(record.best, index)),
            task.sign * np.array(record.history),
            converged.get(index, False),
        )

    def best() -> Fit[Any]:
        return fit(int(np.argmax([record.history[-1] for record in records])))

    try:
        for iteration in progress(range(max_iterations + 1), "fitting"):
            likelihoods, statistics = task.tally(models)
            objectives = likelihoods + task.log_prior(models)
            if iteration == 0 and not np.isfinite(objectives).any():
                raise ImpossibleEvidenceError(
                    "x: it has probability zero under the starting model; `log_prob` shows where."
                )
            for index, (record, objective) in enumerate(zip(records, objectives.tolist(), strict=True)):
                if index in converged:
                    continue
                record.add(objective if np.isfinite(objective) else -np.inf, models)
                if not objective > record.history[-1] - _ROUNDING * (abs(record.history[-1]) + task.size):
                    converged[index] = False
                elif record.has_stalled(task.window, tolerance * task.scale(objective)):
                    converged[index] = True
            checkpoints.offer(iteration, lambda: best().model)
            if len(converged) == len(records) or iteration == max_iterations:
                break
            models = task.maximise(models, statistics)
    except KeyboardInterrupt:
        if not all(record.history for record in records):
            raise
        raise FitInterrupted(best()) from None
    return list(map(fit, range(len(records))))


def stack(models: Sequence[Any]) -> Any:
    return jax.device_put(jax.tree.map(lambda *leaves: np.stack(leaves), *models))


def unstack(models: Any, index: int) -> Any:
    return jax.device_put(jax.tree.map(lambda leaf: np.asarray(leaf)[index], models))
