"""How uneven likelihood weights can be, found from the tables and not from the draws.

Equal weights look ideal even when a cause too rare to be drawn would outweigh them all.
"""

import numpy as np
from jaxtyping import Float, Int

from jpgm.inference.sampling.gibbs_blocks import Conditioned
from jpgm.models.networks.structure import Structure

_MOST_ENTRIES = 4096

# Variables, and a table of logs with an axis for each.
Term = tuple[list[int], Float[np.ndarray, "..."]]


def log_mean_square_bound(
    structure: Structure,
    log_entries: Float[np.ndarray, " entry"],
    observed: Int[np.ndarray, " variable"],
    log_factors: Float[np.ndarray, " state"],
) -> float:
    """An upper bound on log E[weight^2], by mini-bucket elimination, children first.

    A term that would make a table too large is maximised over the variable on its own. If there
    is none, the bound is exact.
    """
    graph, total = structure.graph, 0.0
    rank = {variable: position for position, variable in enumerate(structure.parents_first)}
    buckets: list[list[Term]] = [[] for _ in graph.sizes]
    slices = list(Conditioned(graph, log_entries, observed).slices())
    for variable in reversed(structure.parents_first):
        (free, table), factor = slices[variable], log_factors[graph.states(variable)]
        if variable not in free:
            terms = [(free, 2 * (table + factor[observed[variable]]))]
        elif buckets[variable] or factor.any():
            weighted = table + factor
            squared = weighted + np.logaddexp.reduce(weighted, axis=-1, keepdims=True)
            terms = _eliminate(structure, variable, (free, squared), buckets[variable])
        else:
            continue
        for scope, values in terms:
            if scope:
                buckets[max(scope, key=rank.__getitem__)].append((scope, values))
            else:
                total += float(values)
    return total


def _eliminate(structure: Structure, variable: int, own: Term, bucket: list[Term]) -> list[Term]:
    groups = [own]
    for term in bucket:
        for position, group in enumerate(groups):
            scope = list(dict.fromkeys(group[0] + term[0]))
            if structure.graph.count(scope) <= max(_MOST_ENTRIES, group[1].size):
                groups[position] = (scope, _spread(group, scope) + _spread(term, scope))
                break
        else:
            groups.append(term)
    return [
        ([v for v in scope if v != variable], combine.reduce(table, axis=scope.index(variable)))
        for (scope, table), combine in zip(groups, [np.logaddexp, *[np.maximum] * len(bucket)], strict=False)
    ]


def _spread(term: Term, scope: list[int]) -> Float[np.ndarray, "..."]:
    """Line a term's axes up with `scope`."""
    variables, table = term
    padded = table.reshape(*table.shape, *[1] * (len(scope) - len(variables)))
    return np.moveaxis(padded, range(len(variables)), [scope.index(v) for v in variables])
