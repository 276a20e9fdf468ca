"""Exact queries on a network: prune, run the engine, and report what had no answer."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jpgm.core.errors import JpgmError, TooLargeError
from jpgm.core.tracing import has_tracers
from jpgm.inference.evidence import UNOBSERVED
from jpgm.inference.exact.queries import Problem
from jpgm.inference.exact.query_plans import OverBudgetError
from jpgm.models.networks.cases import Cases
from jpgm.models.networks.factorisation import Factorisation, Parameters
from jpgm.models.networks.methods.pruning import is_cheap, relevant_part
from jpgm.models.networks.methods.settings import Exact, JunctionTree
from jpgm.models.networks.structure import Structure


def exact_method(method: Any) -> Exact:
    if method is None:
        return JunctionTree()
    if isinstance(method, str | type):
        raise JpgmError(f"method: expected an object such as jpgm.JunctionTree(), got {method!r}.")
    if not isinstance(method, Exact):
        raise JpgmError(
            f"method: {method!r} cannot answer this; jpgm.JunctionTree() or jpgm.VariableElimination() can."
        )
    return method


def solve(
    query: Callable[[Problem], tuple[Any, Any]],
    structure: Factorisation,
    parameters: Parameters,
    cases: Cases,
    targets: Sequence[int],
    method: Exact,
) -> tuple[Any, Any]:
    """Return the query's result and log mass. A query with targets needs possible evidence.

    The whole network is tried first if it is cheap or all of it is wanted, because its program
    serves every pattern of evidence. A pruned part is compiled for one pattern.
    """
    states = cases.evidence.states
    least_bytes = structure.least_entries() * 2 * parameters.dtype.itemsize
    can_slice = not has_tracers(states) and (states != UNOBSERVED).all(axis=0).any()
    if least_bytes > method.max_bytes and not can_slice:
        raise _refusal(structure, OverBudgetError(least_bytes, method.max_bytes, at_least=True))
    graph, log_entries = structure.graph, structure.log_entries(parameters)
    whole_first = least_bytes <= method.max_bytes and (
        len(targets) == len(graph.sizes) or is_cheap(structure)
    )
    for pruned in (False, True) if whole_first else (True,):
        part = relevant_part(structure, log_entries, cases, targets) if pruned else graph.whole()
        try:
            result, log_mass = query(
                Problem(part, log_entries, cases.evidence, method.max_bytes, cases.zeros)
            )
        except OverBudgetError as error:
            refusal = error
            continue
        if targets and not has_tracers(log_mass):
            cases.report_impossible(np.isneginf(np.asarray(log_mass)))
        return result, log_mass
    raise _refusal(structure, refusal)


def _refusal(structure: Factorisation, error: OverBudgetError) -> TooLargeError:
    directed = isinstance(structure, Structure)
    return TooLargeError(
        f"Exact inference {error}. {'Ask about fewer' if directed else 'Observe more'} variables, "
        "raise the limit with jpgm.JunctionTree(max_bytes=...), or estimate marginals with "
        f"{'jpgm.LikelihoodWeighting(), ' * directed}jpgm.BeliefPropagation() or jpgm.Gibbs(), "
        "and modes with jpgm.BeliefPropagation() or jpgm.IteratedConditionalModes()."
    )
