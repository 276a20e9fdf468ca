"""Learning an HMM from labelled sequences, or from scratch."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import PRNGKeyArray

from jpgm.core.checks import check_count, host_generator
from jpgm.core.errors import JpgmError, NoDataError, TooLargeError
from jpgm.core.types import is_categorical
from jpgm.data.alignment import column_names
from jpgm.data.arrays import Encoded, holds_names
from jpgm.data.missing import MISSING, fill_nulls
from jpgm.data.samples import Given, SequenceSample
from jpgm.data.schema import Schema
from jpgm.data.sequences.ragged import Ragged, as_ragged, for_each_step
from jpgm.data.types import Labels, Sequences
from jpgm.emissions.base import MOST_PROBABILITIES, Emission, find_missing, make_blank
from jpgm.emissions.categorical import Categorical
from jpgm.emissions.gaussian.family import Gaussian
from jpgm.learning.fit import Prior
from jpgm.models.hmm.learning.counting import MOST_STATES, check_prior, estimate_chain, find_states, state_ids
from jpgm.models.hmm.learning.starts import fit_to_steps, labelled_steps, start_values
from jpgm.runtime.datasets import Dataset

Family = type[Emission] | None
Options = Mapping[str, object]

_STEPS_SAMPLED = 100_000


def sample(data: Dataset[Given], family: Family, options: Options) -> Given:
    """The data as a `Ragged`, or if it comes in parts, a sample that shows every symbol."""
    has_symbols = family is Categorical or options.keys() & {"symbols", "num_symbols"}
    shown = data.sample(SequenceSample(_STEPS_SAMPLED, "iuf" if has_symbols else "iu" * (family is None)))
    return shown._replace(x=as_ragged("x", shown.x))


def estimate(
    cls: Any,
    data: Dataset[Given],
    family: Family,
    num_states: int | None,
    prior: Prior | None,
    options: Options,
) -> Any:
    shown, prior = sample(data, family, options), check_prior(prior)
    known = for_each_step("hidden", shown.hidden, shown.x)
    (names, size), schema = find_states("hidden", known, num_states), Schema(column_names(shown.x))

    def read(x: Sequences, hidden: Labels) -> tuple[Ragged, Ragged]:
        steps = schema.steps(x)
        return steps, for_each_step("hidden", hidden, steps)

    def with_ids(part: tuple[Ragged, Ragged]) -> tuple[Ragged, Ragged]:
        if not part[0].layout.total:
            raise NoDataError("x: it has no step to learn from.")
        return part[0], state_ids("hidden", part[1], names, size)

    parts = data.read(read, lambda: (shown.x, known)).map(with_ids)
    chain = estimate_chain(parts.map(lambda part: part[1]), size, prior)
    blank = _blank(shown.x, family, size, options)
    tables = parts.map(lambda part: labelled_steps(blank.encode(part[0]), part[1].values))
    emission = fit_to_steps(parts.min(lambda part: blank.for_data(part[0])), tables, prior.emission)
    return cls(*chain, emission.learnt()).replace(state_names=names, schema=schema)


def starts(
    cls: Any,
    key: PRNGKeyArray,
    shown: Given,
    family: Family,
    num_states: int | None,
    pseudocount: float,
    restarts: int,
    options: Options,
) -> list[Any]:
    x, names = shown.x, None
    if shown.hidden is not None:
        names, num_states = find_states("hidden", for_each_step("hidden", shown.hidden, x), num_states)
    if (size := check_count("num_states", num_states)) > MOST_STATES:
        raise TooLargeError(f"num_states: it is {size:,}; the limit is {MOST_STATES:,}.")
    uniform, labels = (
        np.full((size, size), 1 / size),
        {"state_names": names, "schema": Schema(column_names(x))},
    )
    model = cls(uniform[0], uniform, _blank(x, family, size, options)).replace(**labels)
    steps = model._read_chains(x, shown.hidden).x
    if find_missing(steps.values[0]).all():
        raise JpgmError("x: it has no observed step to learn from.")
    count, emission = check_count("restarts", restarts) if size > 1 else 1, model.emission.for_data(x)
    # A zero in a start would stay zero, whatever the prior.
    pseudocount = 0.0 if emission.prior_follows_data else pseudocount
    guesses = start_values(
        host_generator(key), emission, steps.values[0], steps.layout, steps.values[1], count, pseudocount
    )
    return [cls(*values).replace(**labels) for values in guesses]


def _blank(x: Ragged, family: Family, num_states: int, options: Options) -> Emission:
    if not x.layout.total:
        raise JpgmError("x: it has no step to learn from.")
    return make_blank(family or _family_for(x, options), x, num_states, options)


def _family_for(x: Ragged, options: Options) -> type[Emission]:
    """Whole numbers are symbols if they fill most of 0 to their largest, as ids do."""
    values = x.values
    if isinstance(values, Encoded) or values.dtype.kind == "f" or "kind" in options:
        return Categorical if options.keys() & {"symbols", "num_symbols"} else Gaussian
    if options.keys() & {"symbols", "num_symbols"} or is_categorical(values) or holds_names(values):
        return Categorical
    numbers = fill_nulls(values, MISSING) if values.dtype.kind == "O" else np.asarray(values)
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
