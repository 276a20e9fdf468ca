"""Learning an HMM from labelled sequences, or from scratch."""

import dataclasses
import inspect
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jpgm.core.checks import check_count, check_key
from jpgm.core.errors import JpgmError, listing
from jpgm.core.ragged import Ragged, as_ragged
from jpgm.core.vocabulary import holds_names, survey
from jpgm.emissions.base import Emission
from jpgm.emissions.categorical import Categorical
from jpgm.emissions.gaussian import Gaussian
from jpgm.learning.em import run_em
from jpgm.learning.fit import Fit, Prior
from jpgm.sequences.baum_welch import ChainTask
from jpgm.sequences.counting import check_prior, estimate_chain
from jpgm.sequences.starts import fit_to_labels, start_values
from jpgm.sequences.training import Training

_TRIAL_ITERATIONS = 40
_FINALISTS = 3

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
    initial, transition, names, labels = estimate_chain(
        "hidden", as_ragged("hidden", hidden), num_states, prior
    )
    model = cls(initial, transition, _blank(as_ragged("x", x), family, len(initial), options), names)
    observed = model.chains(x, hidden).x.values[0]
    return model.replace(
        emission=fit_to_labels(model.emission, observed, labels, check_prior(prior).emission)
    ).learnt()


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
    names = None
    if hidden is not None:
        names, found = survey("hidden", as_ragged("hidden", hidden), num_states)
        if num_states not in (None, found):
            raise JpgmError(
                f"num_states: it is {num_states}, but `hidden` names {found} states; "
                "give ids to add unnamed ones."
            )
        num_states = found
    size = check_count("num_states", num_states)
    uniform = np.full((size, size), 1 / size)
    model = cls(uniform[0], uniform, _blank(as_ragged("x", x), family, size, options), names)
    steps = model.chains(x, hidden).x
    if not model.count_observed(steps.values):
        raise JpgmError("x: it has no observed step to learn from.")
    rng = np.random.default_rng(np.asarray(jax.random.bits(check_key(key), (4,), np.uint32)))
    count = check_count("restarts", restarts) if size > 1 else 1
    return [
        cls(*values, names)
        for values in start_values(rng, model.emission, steps.values[0], steps.layout, steps.values[1], count)
    ]


def best_fit(
    starts: list[Any], x: Any, hidden: Any, prior: Prior | None, max_iterations: int, tolerance: float
) -> Fit[Any]:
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
    finals = run([trial.model for trial in trials[:_FINALISTS]], max_iterations - _TRIAL_ITERATIONS)
    trial, final = max(zip(trials, finals, strict=False), key=lambda pair: merit(pair[1]))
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
