"""Checking independence numerically, on the joint table of a small model."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float

from jpgm.core.errors import JpgmError, TooLargeError
from jpgm.data.networks.variables import Variables

if TYPE_CHECKING:
    import networkx as nx

# Float32 rounding moves a probability by less than this share, unless it is about to underflow.
TOLERANCE = 1e-4
_NEGLIGIBLE = 1e-30
_MOST_VARIABLES = 12
_MOST_STATES = 2**16

Statement = tuple[Sequence[int], Sequence[int], Sequence[int]]


class MarkovProperties(NamedTuple):
    """Which independences the distribution has, of those that a graph claims.

    pairwise: two variables with no edge, given all others.
    local: a variable and the rest, given its neighbours.
    global_: any two sets, given a set that separates them.
    """

    pairwise: bool
    local: bool
    global_: bool


def dependence(
    joint: Float[np.ndarray, "..."], a: Sequence[int], b: Sequence[int], given: Sequence[int]
) -> float:
    """The largest relative difference of P(a, b, c) from P(a | c) P(b | c) P(c), where c is `given`."""
    groups = given, a, b
    table = np.einsum(joint, range(joint.ndim), [axis for group in groups for axis in group])
    table = table.reshape([math.prod(joint.shape[axis] for axis in group) for group in groups])
    table = table[table.any(axis=(1, 2))]
    product = table.sum(axis=2, keepdims=True) * table.sum(axis=1, keepdims=True)
    product /= table.sum(axis=(1, 2), keepdims=True)
    return float((np.abs(table - product) / (np.maximum(table, product) + _NEGLIGIBLE)).max())


def numbered_graph(variables: Variables, graph: object) -> "nx.Graph[int]":
    """Check that the model is small, and give the graph the variables' positions as nodes."""
    import networkx as nx

    if len(variables.sizes) > _MOST_VARIABLES or math.prod(variables.sizes) > _MOST_STATES:
        raise TooLargeError(
            f"markov_properties tries every set of variables, so it takes up to {_MOST_VARIABLES} of them, "
            f"with {_MOST_STATES:,} joint states. Use `independent` for one statement."
        )
    if not isinstance(graph, nx.Graph) or graph.is_directed():
        raise JpgmError("graph: expected an undirected networkx graph.")
    numbered = nx.empty_graph(len(variables.sizes))
    numbered.add_edges_from([variables.position(str(v), "graph") for v in edge] for edge in graph.edges())
    return numbered


def markov_properties(
    joint: Float[np.ndarray, "..."], graph: "nx.Graph[int]", tolerance: float
) -> MarkovProperties:
    import networkx as nx

    def hold(statements: Iterable[Statement]) -> bool:
        return all(dependence(joint, *statement) <= tolerance for statement in statements)

    def others(*taken: int) -> list[int]:
        return [node for node in graph if node not in taken]

    def separations() -> Iterator[Statement]:
        # Every other separation follows from those of one connected part from the rest.
        for size in range(len(graph) - 1):
            for cut in itertools.combinations(graph, size):
                parts = list(nx.connected_components(graph.subgraph(others(*cut))))
                yield from ((list(part), others(*cut, *part), cut) for part in parts[1:])

    return MarkovProperties(
        hold(([a], [b], others(a, b)) for a, b in nx.non_edges(graph)),
        hold(([v], others(v, *graph[v]), list(set(graph[v]) - {v})) for v in graph),
        hold(separations()),
    )
