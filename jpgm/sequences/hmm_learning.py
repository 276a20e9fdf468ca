"""Learning an HMM from labelled sequences, or from scratch."""

import dataclasses
import inspect
from typing import Any

import numpy as np
from jaxtyping import PRNGKeyArray

from jpgm.core.checks import check_count, host_generator
from jpgm.core.errors import JpgmError, listing
from jpgm.core.ragged import Ragged, as_ragged
from jpgm.core.vocabulary import holds_names, survey
from jpgm.emissions.base import Emission
from jpgm.emissions.categorical import Categorical
from jpgm.emissions.gaussian import Gaussian
from jpgm.learning.em import run_em
from jpgm.learning.fit import Fit, FitInterrupted, Prior
from jpgm.sequences.baum_welch import ChainTask
from jpgm.sequences.counting import check_prior, estimate_chain
from jpgm.sequences.path_queries import aligned
from jpgm.sequences.starts import fit_to_labels, start_values
from jpgm.sequences.training import Training

_TRIAL_ITERATIONS = 40
_FINALISTS = 3
_MOST_ROUNDS = 20_000

Family = type[Emission] | None


def estimate(
    cls: Any,
    x: Any,
    hidden: Any,
    family: Family,
    num_states: int | None,
    prior: Prior | None,
    options: dict[str, Any],
) -> Any:
    steps = as_ragged("x", x)
    initial, transition, names, labels = estimate_chain(
        "hidden", aligned(hidden, steps.layout), num_states, prior
    )
    model = cls(initial, transition, _blank(steps, family, len(initial), options), names)
    observed, pseudocount = model.chains(steps, hidden).x.values[0], check_prior(prior).emission
    emission, settled = fit_to_labels(
        model.emission.for_data(steps), observed, labels, pseudocount, _MOST_ROUNDS
    )
    if not settled:
        raise JpgmError(
            "x: so many components are missing that no estimate settles; add a prior on the emission."
        )
    return model.replace(emission=emission).learnt()


def starts(
    cls: Any,
    key: PRNGKeyArray,
    x: Any,
    hidden: Any,
    family: Family,
    num_states: int | None,
    restarts: int,
    options: dict[str, Any],
) -> list[Any]:
    x, names = as_ragged("x", x), None
    if hidden is not None:
        names, num_states = survey("hidden", aligned(hidden, x.layout), num_states)
    size = check_count("num_states", num_states)
    uniform = np.full((size, size), 1 / size)
    model = cls(uniform[0], uniform, _blank(x, family, size, options), names)
    steps = model.chains(x, hidden).x
    if not model.count_observed(steps.values):
        raise JpgmError("x: it has no observed step to learn from.")
    rng = host_generator(key)
    count = check_count("restarts", restarts) if size > 1 else 1
    emission = model.emission.for_data(x)
    guesses = start_values(rng, emission, steps.values[0], steps.layout, steps.values[1], count)
    return [cls(*values, names) for values in guesses]


def best_fit(
    starts: list[Any], x: Any, hidden: Any, prior: Prior | None, max_iterations: int, tolerance: float
) -> Fit[Any]:
    x = as_ragged("x", x)
    observed = starts[0].chains(x).x.values[0]

    def run(models: list[Any], iterations: int) -> list[Fit[Any]]:
        task = ChainTask(Training(models[0], x, hidden, prior, (), len(models)))
        return run_em(task, models, iterations, tolerance)

    def merit(fit: Fit[Any]) -> tuple[bool, float]:
        return not fit.model.emission.has_collapsed(observed), fit.history[-1]

    trials = sorted(
        run(starts, min(check_count("max_iterations", max_iterations, least=0), _TRIAL_ITERATIONS)),
        key=merit,
        reverse=True,
    )
    if max_iterations <= _TRIAL_ITERATIONS or all(trial.converged for trial in trials[:_FINALISTS]):
        return trials[0]
    try:
        finals = run([trial.model for trial in trials[:_FINALISTS]], max_iterations - _TRIAL_ITERATIONS)
    except KeyboardInterrupt as interrupt:
        later = interrupt.fit if isinstance(interrupt, FitInterrupted) else None
        raise FitInterrupted(trials[0] if later is None else _joined(trials[0], later)) from None
    return _joined(*max(zip(trials, finals, strict=False), key=lambda pair: merit(pair[1])))


def _joined(trial: Fit[Any], final: Fit[Any]) -> Fit[Any]:
    # The two rounds pack the data differently, so their sums may differ in the last digit.
    earlier = np.minimum(trial.history[:-1], final.history[0])
    return dataclasses.replace(final, history=np.concatenate([earlier, final.history]))


def _blank(x: Ragged, family: Family, num_states: int, options: dict[str, Any]) -> Emission:
    if not x.layout.total:
        raise JpgmError("x: it has no step to learn from.")
    if family is None:
        family = Categorical if holds_names(x.values) or x.values.dtype.kind in "iu" else Gaussian
    if not (isinstance(family, type) and issubclass(family, Emission)):
        raise JpgmError(
            f"emission: expected a family such as jpgm.Gaussian, got {family!r}; "
            "to go on from a model, use jpgm.fit_em."
        )
    known = list(inspect.signature(family.blank).parameters)[2:]
    if unknown := options.keys() - set(known):
        raise JpgmError(
            f"{min(unknown)}: there is no such option; {family.__name__} takes {listing(known) or 'none'}."
        )
    return family.blank(x, num_states, **options)
