"""Exact queries on a network: prune, run the engine, and report what had no answer."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax import Array
from jaxtyping import Float

from jpgm.core.errors import JpgmError, TooLargeError
from jpgm.core.tracing import has_tracers
from jpgm.factor_graph.exact import Problem
from jpgm.factor_graph.recipes import OverBudgetError
from jpgm.networks.cases import Cases
from jpgm.networks.methods import Exact, JunctionTree
from jpgm.networks.pruning import is_cheap, relevant_part
from jpgm.networks.structure import Structure


def exact_method(method: Any) -> Exact:
    if method is None:
        return JunctionTree()
    if isinstance(method, str | type):
        raise JpgmError(f"method: expected an object such as jpgm.JunctionTree(), got {method!r}.")
    if not isinstance(method, Exact):
        raise JpgmError(
            f"method: this query takes jpgm.JunctionTree() or jpgm.VariableElimination(), not {method!r}."
        )
    return method


def solve(
    query: Callable[[Problem], tuple[Any, Any]],
    structure: Structure,
    log_entries: Float[Array, " entry"],
    cases: Cases,
    targets: Sequence[int],
    method: Exact,
) -> tuple[Any, Any]:
    """Return the query's result and log mass. A query with targets needs possible evidence.

    The whole network is tried first if it is cheap or all of it is wanted, because its program
    serves every pattern of evidence. A pruned part is compiled for one pattern.
    """
    graph = structure.graph
    whole_first = len(targets) == len(graph.sizes) or is_cheap(structure)
    for pruned in (False, True) if whole_first else (True,):
        part = relevant_part(structure, log_entries, cases, targets) if pruned else graph.whole()
        try:
            result, log_mass = query(Problem(part, log_entries, cases.evidence, method.max_bytes))
        except OverBudgetError as error:
            refusal = error
            continue
        if targets and not has_tracers(log_mass):
            cases.report_impossible(np.isneginf(np.asarray(log_mass)))
        return result, log_mass
    raise TooLargeError(
        f"Exact inference {refusal}. Ask about fewer variables, "
        "raise the limit with jpgm.JunctionTree(max_bytes=...), "
        "or estimate marginals with jpgm.LikelihoodWeighting() or jpgm.Gibbs()."
    )
