"""Learning an HMM from labelled sequences, or from scratch."""

from typing import Any

import numpy as np
from jaxtyping import PRNGKeyArray

from jpgm.core.checks import check_count, host_generator
from jpgm.core.errors import JpgmError
from jpgm.data.ragged import Ragged, as_ragged
from jpgm.data.vocabulary import holds_names, survey
from jpgm.emissions.base import Emission, make_blank
from jpgm.emissions.categorical import Categorical
from jpgm.emissions.gaussian import Gaussian
from jpgm.learning.em import run_em
from jpgm.learning.fit import Fit, Prior
from jpgm.learning.restarts import best_of
from jpgm.sequences.baum_welch import ChainTask
from jpgm.sequences.counting import check_prior, estimate_chain
from jpgm.sequences.path_queries import aligned
from jpgm.sequences.starts import fit_to_labels, start_values
from jpgm.sequences.training import Training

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
    emission = fit_to_labels(model.emission.for_data(steps), observed, labels, pseudocount)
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

    return best_of(starts, run, merit, max_iterations)


def _blank(x: Ragged, family: Family, num_states: int, options: dict[str, Any]) -> Emission:
    if not x.layout.total:
        raise JpgmError("x: it has no step to learn from.")
    if family is None:
        family = Categorical if holds_names(x.values) or x.values.dtype.kind in "iu" else Gaussian
    return make_blank(family, x, num_states, options)
