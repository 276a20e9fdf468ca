"""The driver of expectation maximisation: its iterations, restarts and stopping."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator

import numpy as np

from jpgm.core.checks import check_count, check_not_negative, check_type
from jpgm.core.errors import ImpossibleEvidenceError
from jpgm.core.types import Numbers
from jpgm.data.types import Chunks, Evidence, Labels, Rows, Sequences
from jpgm.learning.contract import Data, Learner, LearnsByEM, stack, total_size, unstack
from jpgm.learning.fit import Fit, FitInterrupted, Model, Record
from jpgm.learning.loop import iterate
from jpgm.runtime.datasets import Dataset, check_options
from jpgm.runtime.devices import unpinned
from jpgm.runtime.streams import is_cut

MAX_ITERATIONS = 1000
TOLERANCE = 1e-8
# Rounding moves the objective by less than this share; a larger fall means a wrong update.
_ROUNDING = 1e-4
_FINALISTS = 3


def fit_em(
    model: Model,
    x: Rows | Sequences | Evidence | Chunks,
    hidden: Labels | Chunks | None = None,
    *,
    prior: object = None,
    frozen: Collection[str] = (),
    sample_weight: Numbers | Chunks | None = None,
    max_iterations: int = MAX_ITERATIONS,
    tolerance: float = TOLERANCE,
    **options: float,
) -> Fit[Model]:
    """Improve a model by expectation maximisation: Baum-Welch for a chain, and Lloyd's algorithm for k-means.

    Args:
        model: The start. Its zeros stay zero.
        x: Data as the model's queries take it, `Chunks` of that, or a memory-mapped array.
        hidden: The states or labels that are known, with -1 or None elsewhere.
        prior: A `Prior` for a chain; a `Dirichlet` or `BDeu` for a Bayesian network.
        frozen: The names of parameters to leave alone.
        sample_weight: [rows], for a `Mixture`, `NaiveBayes` or `KMeans`.
        max_iterations: The most M-steps to take.
        tolerance: It has converged when ten iterations gain less than this each, for each observation.
        **options: `smoothing` and `hard`, for a `Mixture` or `NaiveBayes`.

    Returns:
        The best model, with the objective at each iteration.
    """
    start = check_type("model", model, LearnsByEM, "a model that learns by EM")
    data = Dataset.of(x, hidden, sample_weight, cut=is_cut(x, start._reads_sequences))
    start = data.agreed(unpinned(start))
    given = {"prior": prior, "frozen": None if isinstance(frozen, tuple | list) and not frozen else frozen}
    given = {name: value for name, value in given.items() if value is not None} | options
    check_options(start._learner, given, f"fitting a {type(model).__name__}")
    learner = start._learner(**given)
    parts = data.read(functools.partial(learner.read, start))
    return fit_from_starts(learner, parts, [start], max_iterations, tolerance)


def fit_from_starts(
    learner: Learner[Model, Data],
    data: Dataset[Data],
    starts: list[Model],
    max_iterations: int,
    tolerance: float,
    sample: Data | None = None,
    has_collapsed: Callable[[Model], bool] = lambda model: False,
) -> Fit[Model]:
    """Give every start a short trial, all in one batch, and take the best few the rest of the way.

    Args:
        sample: If given, the starts compete on this, and the winner goes on to all the data.
        has_collapsed: A model for which this holds loses to any for which it does not.
    """
    max_iterations = check_count("max_iterations", max_iterations, least=0)
    check_not_negative("tolerance", tolerance)
    arena = data if sample is None else Dataset.local(sample)

    def merit(fit: Fit[Model]) -> tuple[bool, float]:
        return not has_collapsed(fit.model), learner.sign * fit.history[-1]

    if len(starts) == 1:
        return _run(learner, data, starts, max_iterations, tolerance)[0]
    trial = min(max_iterations, learner.trial_iterations or max_iterations)
    trials = sorted(_run(learner, arena, starts, trial, tolerance), key=merit, reverse=True)[:_FINALISTS]
    best, finalists = trials[0], [own.model for own in trials]
    try:
        if max_iterations > trial and not all(own.converged for own in trials):
            try:
                finals = _run(learner, arena, finalists, max_iterations - trial, tolerance)
            except FitInterrupted as interrupt:
                raise FitInterrupted(_joined(best, interrupt.fit)) from None
            best = _joined(*max(zip(trials, finals, strict=True), key=lambda pair: merit(pair[1])))
        return best if sample is None else _run(learner, data, [best.model], max_iterations, tolerance)[0]
    except KeyboardInterrupt as interrupt:
        # A round that is stopped in its first pass has no result of its own.
        raise interrupt if isinstance(interrupt, FitInterrupted) else FitInterrupted(best) from None


def _run(
    learner: Learner[Model, Data], data: Dataset[Data], starts: list[Model], limit: int, tolerance: float
) -> list[Fit[Model]]:
    """Run the starts in one batch, until each has converged or failed, or for `limit` iterations."""
    size = total_size(data)
    learner, records = learner.with_total_size(size), [Record(size) for _ in starts]
    converged: dict[int, bool] = {}

    def iterations(models: Model) -> Iterator[int]:
        for iteration in range(limit + 1):
            terms, statistics = data.sum(functools.partial(learner.e_steps, models))
            objectives = terms.sum(axis=1) + learner.log_priors(models)
            if iteration == 0 and not np.isfinite(objectives).any():
                raise ImpossibleEvidenceError(
                    "x: it has probability zero under the starting model; `log_prob` shows where."
                )
            for index, (record, objective) in enumerate(zip(records, objectives.tolist(), strict=True)):
                if index in converged:
                    continue
                record.add(objective if np.isfinite(objective) else -np.inf, models)
                if not objective > record.history[-1] - _ROUNDING * (abs(record.history[-1]) + size):
                    converged[index] = False
                elif record.has_stalled(learner.window, tolerance * learner.tolerance_unit(objective, size)):
                    converged[index] = True
            yield iteration
            if len(converged) == len(records) or iteration == limit:
                return
            models = data.agreed(learner.m_steps(models, statistics, data))

    def fit(index: int) -> Fit[Model]:
        model, history = unstack(records[index].best, index), np.array(records[index].history)
        return Fit(learner.finish(model), learner.sign * history, converged.get(index, False))

    def best() -> Fit[Model]:
        return fit(int(np.argmax([record.history[-1] for record in records])))

    models = stack([learner.begin(data.agreed(start), data) for start in starts])
    iterate(iterations(models), limit + 1, best)
    return list(map(fit, range(len(records))))


def _joined(trial: Fit[Model], final: Fit[Model]) -> Fit[Model]:
    # The two rounds cut up the data differently, so their sums may differ in the last digit.
    bound = np.maximum if trial.history[-1] < trial.history[0] else np.minimum
    history = np.concatenate([bound(trial.history[:-1], final.history[0]), final.history])
    return dataclasses.replace(final, history=history)
