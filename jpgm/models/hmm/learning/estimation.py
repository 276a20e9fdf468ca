"""Learning an HMM from labelled sequences, or from scratch."""

from typing import Any

import numpy as np
from jaxtyping import PRNGKeyArray

from jpgm.core.checks import check_count, host_generator
from jpgm.core.errors import JpgmError, TooLargeError
from jpgm.data.alignment import column_names
from jpgm.data.arrays import Encoded, holds_names, is_categorical
from jpgm.data.categories import survey
from jpgm.data.missing import MISSING, fill_blanks
from jpgm.data.ragged import Ragged, as_ragged, for_each_step
from jpgm.data.schema import Schema
from jpgm.emissions.base import MOST_PROBABILITIES, Emission, make_blank
from jpgm.emissions.categorical import Categorical
from jpgm.emissions.gaussian.family import Gaussian
from jpgm.learning.em import run_em
from jpgm.learning.fit import Fit, Prior
from jpgm.learning.restarts import best_of
from jpgm.models.hmm.learning.baum_welch import ChainTask
from jpgm.models.hmm.learning.counting import MOST_STATES, check_prior, estimate_chain
from jpgm.models.hmm.learning.starts import fit_to_labels, start_values
from jpgm.models.hmm.learning.training import Training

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
        "hidden", for_each_step("hidden", hidden, steps), num_states, prior
    )
    model = cls(initial, transition, _blank(steps, family, len(initial), options))
    model = model.replace(state_names=names, schema=Schema(column_names(steps)))
    observed, pseudocount = model.chains(steps).x.values[0], check_prior(prior).emission
    emission = fit_to_labels(model.emission.for_data(steps), observed, labels, pseudocount)
    return model.replace(emission=emission).learnt()


def starts(
    cls: Any,
    key: PRNGKeyArray,
    x: Any,
    hidden: Any,
    family: Family,
    num_states: int | None,
    prior: Prior | None,
    restarts: int,
    options: dict[str, Any],
) -> list[Any]:
    x, names = as_ragged("x", x), None
    if hidden is not None:
        known = for_each_step("hidden", hidden, x)
        names, num_states = survey("hidden", known, num_states, "num_states", MOST_STATES)
    if (size := check_count("num_states", num_states)) > MOST_STATES:
        raise TooLargeError(f"num_states: it is {size:,}; the limit is {MOST_STATES:,}.")
    blank, labels = (
        _blank(x, family, size, options),
        {"state_names": names, "schema": Schema(column_names(x))},
    )
    uniform = np.full((size, size), 1 / size)
    model = cls(uniform[0], uniform, blank).replace(**labels)
    steps = model.chains(x, hidden).x
    if not model.count_observed(steps.values):
        raise JpgmError("x: it has no observed step to learn from.")
    rng = host_generator(key)
    count = check_count("restarts", restarts) if size > 1 else 1
    emission = model.emission.for_data(x)
    # A zero in a start would stay zero, whatever the prior.
    pseudocount = 0.0 if emission.prior_follows_data else check_prior(prior).emission
    guesses = start_values(rng, emission, steps.values[0], steps.layout, steps.values[1], count, pseudocount)
    return [cls(*values).replace(**labels) for values in guesses]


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
    return make_blank(family or _family_for(x, options), x, num_states, options)


def _family_for(x: Ragged, options: dict[str, Any]) -> type[Emission]:
    """Whole numbers are symbols if they fill most of 0 to their largest, as ids do."""
    values = x.values
    if isinstance(values, Encoded) or values.dtype.kind == "f" or "kind" in options:
        return Categorical if options.keys() & {"symbols", "num_symbols"} else Gaussian
    if options.keys() & {"symbols", "num_symbols"} or is_categorical(values) or holds_names(values):
        return Categorical
    numbers = fill_blanks(values, MISSING) if values.dtype.kind == "O" else np.asarray(values)
    if numbers.dtype.kind not in "biu":
        return Gaussian
    if numbers.shape[1:] not in ((), (1,)):
        raise JpgmError(
            "emission: vectors of whole numbers could be measurements or counts; pass "
            "emission=jpgm.Gaussian, jpgm.Multinomial or jpgm.Bernoulli. A batch is a jpgm.Ragged."
        )
    ids = np.unique(numbers[numbers != MISSING]).astype(np.int64)
    if not len(ids) or (ids[0] >= 0 and 2 * len(ids) >= ids[-1] + 1):
        return Categorical
    raise (TooLargeError if ids[-1] >= MOST_PROBABILITIES else JpgmError)(
        f"emission: whole numbers from {ids[0]} to {ids[-1]} could be readings or symbols. For readings, "
        "pass emission=jpgm.Gaussian, or jpgm.Poisson for counts. For symbols, list them in symbols=[...], "
        f"or pass emission=jpgm.Categorical if they are ids from 0 to below {MOST_PROBABILITIES:,}."
    )
