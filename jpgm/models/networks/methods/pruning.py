"""Cutting a network down to the part that a query depends on."""

from collections.abc import Sequence

import numpy as np

from jpgm.inference.exact.ordering import is_within
from jpgm.inference.graph import Part, connected_groups
from jpgm.models.networks.cases import Cases
from jpgm.models.networks.factorisation import Factorisation, Parameters
from jpgm.models.networks.tables import known_entries

# Below this many clique entries, running everything is quicker than compiling for a smaller part.
_CHEAP = 2_000_000


def is_cheap(structure: Factorisation) -> bool:
    return is_within(structure.graph.whole(), _CHEAP)


def relevant_part(
    structure: Factorisation, log_entries: Parameters, cases: Cases, targets: Sequence[int]
) -> Part:
    """Prune for a query on `targets`; with none, for the probability of the evidence.

    1. In a Bayesian network, only ancestors of the targets and the evidence matter.
    2. Tables are sliced at the variables that every row observes.
    3. What is then cut off from the targets only scales the answer, unless a zero in it makes
       the evidence impossible.
    """
    graph, observed = structure.graph, cases.observed
    if observed is None:
        return graph.whole()
    part = structure.part_for([*targets, *cases.soft, *np.flatnonzero(observed.any(axis=0)).tolist()])
    part = part._replace(given=frozenset(np.flatnonzero(observed.all(axis=0)).tolist()))
    if not targets or (zeros := known_entries(log_entries, -np.inf)) is None:
        return part

    scopes = dict(zip(part.factors, part.scopes(), strict=True))
    with_zeros = {factor for factor in part.factors if zeros[graph.entries(factor)].any()}
    anchors = {*targets, *cases.soft, *(variable for factor in with_zeros for variable in scopes[factor])}
    groups = connected_groups(part.variables, scopes.values())
    kept = {v for group in groups if anchors.intersection(group) for v in group}
    factors = tuple(f for f in part.factors if f in with_zeros or kept.intersection(scopes[f]))
    # The engine needs some factor.
    factors = factors or part.factors[:1]
    needed = kept.union(*(scopes[factor] for factor in factors))
    return Part(graph, tuple(sorted(needed)), factors, part.given)
