"""What the commands print."""

from collections.abc import Sequence

import jax
import numpy as np

from jpgm.bridges.compare import compare
from jpgm.cli.arguments import SAMPLERS, make_sampler, open_network, parse_observations, parse_targets
from jpgm.core.errors import format_bytes, listing
from jpgm.core.results import Marginals, SampledMarginals
from jpgm.core.text_table import text_table
from jpgm.factor_graph.recipes import DEFAULT_MAX_BYTES, OverBudgetError, Query, affordable_recipe

_STATES_SHOWN = 30


def marginals_table(result: Marginals) -> str:
    columns = {"probability": result.array}
    if isinstance(result, SampledMarginals):
        columns["stderr"] = result.stderr.array
    return _by_state(result, {name: np.asarray(values) for name, values in columns.items()})


def comparison(
    network: str, observations: Sequence[str], targets: Sequence[str], num_samples: int | None, seed: int
) -> str:
    net = open_network(network)
    evidence, methods = (
        parse_observations(net, observations),
        [make_sampler(name, num_samples) for name in SAMPLERS],
    )
    found = compare(
        net, evidence, key=jax.random.key(seed), methods=methods, variables=parse_targets(net, targets)
    )
    if len(found.exact.array) > _STATES_SHOWN and not targets:
        return repr(found)
    columns = {
        label: np.asarray(result.array) for label, result in {"exact": found.exact, **found.results}.items()
    }
    return f"{_by_state(found.exact, columns)}\n\n{found!r}"


def description(network: str) -> str:
    net = open_network(network)
    part, row_bytes = net.structure.graph.whole(), 2 * net.log_entries.dtype.itemsize
    try:
        recipe = affordable_recipe(
            Query(part, tuple(zip(part.variables)), two_pass=True), row_bytes, DEFAULT_MAX_BYTES
        )
        memory = f"needs about {format_bytes(recipe.rows * row_bytes)} of memory for each case"
    except OverBudgetError as error:
        memory = str(error)
    rows = [[name, listing(net.states[name]), listing(net.parents[name])] for name in net.variables]
    return (
        f"{text_table([['variable', 'states', 'parents'], *rows], left=3)}\n\n"
        f"{len(net.variables):,} variables, {sum(map(len, net.parents.values())):,} arcs, "
        f"{len(net.log_entries):,} table entries ({np.isneginf(np.asarray(net.log_entries)).sum():,} zero).\n"
        f"Exact inference on all variables {memory}."
    )


def _by_state(result: Marginals, columns: dict[str, np.ndarray]) -> str:
    labels = [
        [name if i == 0 else "", state]
        for name, states in result.variables.states.items()
        for i, state in enumerate(states)
    ]
    numbers = zip(
        *([f"{p:.6f}" if p == 0 or p >= 1e-4 else f"{p:.2e}" for p in values] for values in columns.values()),
        strict=True,
    )
    return text_table(
        [
            ["variable", "state", *columns],
            *([*label, *row] for label, row in zip(labels, numbers, strict=True)),
        ],
        left=2,
    )
