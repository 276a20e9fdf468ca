"""What the commands print."""

from collections.abc import Sequence

import jax
import numpy as np

from jpgm.cli.arguments import open_network, parse_observations, parse_targets
from jpgm.core.display import text_table
from jpgm.core.errors import format_bytes, listing
from jpgm.data.results import Marginals, SampledMarginals
from jpgm.inference.exact.query_plans import DEFAULT_MAX_BYTES, OverBudgetError, Request, affordable_plan
from jpgm.interop.compare import compare, default_methods
from jpgm.models.networks.bayes_net import BayesNet

_STATES_SHOWN = 30


def marginals_table(result: Marginals) -> str:
    columns = {"probability": result.array}
    if isinstance(result, SampledMarginals):
        columns["stderr"] = result.stderr.array
    return _by_state(result, columns)


def comparison(
    network: str,
    encoding: str | None,
    observations: Sequence[str],
    targets: Sequence[str],
    num_samples: int | None,
    seed: int,
) -> str:
    net = open_network(network, encoding)
    evidence, methods = parse_observations(net, observations), default_methods(net, num_samples)
    names = parse_targets(net, targets)
    found = compare(net, evidence, key=jax.random.key(seed), methods=methods, variables=names)
    if len(found.exact.array) > _STATES_SHOWN and not targets:
        return repr(found)
    columns = {label: result.array for label, result in {"exact": found.exact, **found.results}.items()}
    return f"{_by_state(found.exact, columns)}\n\n{found!r}"


def description(network: str, encoding: str | None) -> str:
    net = open_network(network, encoding)
    part, row_bytes = net.structure.graph.whole(), 2 * net.parameters.dtype.itemsize
    request = Request(part, tuple(zip(part.variables)), two_pass=True)
    try:
        plan = affordable_plan(request, row_bytes, DEFAULT_MAX_BYTES)
        memory = f"needs about {format_bytes(plan.rows * row_bytes)} of memory for each case"
    except OverBudgetError as error:
        memory = str(error)
    graph, entries = net.to_networkx(), np.asarray(net.structure.log_entries(net.parameters))
    relatives, links = ("parents", "arcs") if isinstance(net, BayesNet) else ("neighbours", "edges")
    related = net.parents if isinstance(net, BayesNet) else graph
    rows = [[name, listing(net.states[name]), listing(related[name])] for name in net.variables]
    return (
        f"{text_table([['variable', 'states', relatives], *rows], left=3)}\n\n"
        f"{len(net.variables):,} variables, {graph.number_of_edges():,} {links}, "
        f"{len(entries):,} table entries ({np.isneginf(entries).sum():,} zero).\n"
        f"Exact inference on all variables {memory}."
    )


def _by_state(result: Marginals, columns: dict[str, jax.Array]) -> str:
    known = result.variables.states
    labels = [["" if i else name, state] for name in known for i, state in enumerate(known[name])]
    rows = [
        [*label, *(f"{p:.6f}" if p == 0 or p >= 1e-4 else f"{p:.2e}" for p in numbers)]
        for label, *numbers in zip(labels, *map(np.asarray, columns.values()), strict=True)
    ]
    return text_table([["variable", "state", *columns], *rows], left=2)
