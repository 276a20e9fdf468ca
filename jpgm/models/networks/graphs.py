"""What a network's graph says about it, through networkx."""

import itertools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from jpgm.core.errors import JpgmError, TooLargeError, listing
from jpgm.data.variables import Variables
from jpgm.inference.groups import linked_pairs
from jpgm.models.networks.factorisation import Factorisation
from jpgm.models.networks.structure import Structure

if TYPE_CHECKING:
    import networkx as nx

# One name, or several.
Names = str | Iterable[str]

_MOST_CLIQUES = 1_000_000


class GraphQueries:
    structure: Factorisation

    def to_networkx(self) -> "nx.Graph[str]":
        """A DiGraph of a Bayesian network, or a Graph of a Markov network. Each node has its `states`."""
        import networkx as nx

        if not isinstance(self.structure, Structure):
            return self.moral_graph()
        arcs = [(parent, child) for child, parents in self.structure.parents.items() for parent in parents]
        return self._filled(nx.DiGraph(), arcs)

    def moral_graph(self) -> "nx.Graph[str]":
        """The graph that joins the variables of each factor; so in a Bayesian network, parents too."""
        import networkx as nx

        names = np.array(self.structure.variables.names, object)
        return self._filled(nx.Graph(), names[linked_pairs(self.structure.wiring)].tolist())

    def cliques(self) -> list[tuple[str, ...]]:
        """Every set of variables that the moral graph joins pair by pair, smallest first."""
        import networkx as nx

        return self._in_order(nx.enumerate_all_cliques(self.moral_graph()))

    def maximal_cliques(self) -> list[tuple[str, ...]]:
        """The cliques that lie inside no other."""
        import networkx as nx

        return self._in_order(nx.find_cliques(self.moral_graph()))

    def markov_blanket(self, variables: Names) -> tuple[str, ...]:
        """The neighbours in the moral graph, given which the variables are independent of all others."""
        names, pairs = self.structure.variables, linked_pairs(self.structure.wiring)
        inside = np.isin(pairs, _positions(names, variables, "variables"))
        return tuple(names.names[v] for v in np.unique(pairs[inside[:, ::-1] & ~inside]))

    def separated(self, a: Names, b: Names, given: Names = ()) -> bool:
        """Whether `given` blocks every path from a to b. In a Bayesian network this is d-separation."""
        import networkx as nx

        names, graph = self.structure.variables, self.to_networkx()
        first, second, cut = ({names.names[v] for v in group} for group in three_groups(names, a, b, given))
        if isinstance(graph, nx.DiGraph):
            return nx.is_d_separator(graph, first, second, cut)
        graph.remove_nodes_from(cut)
        return not any(part & first and part & second for part in nx.connected_components(graph))

    def _filled(self, graph: Any, edges: Any) -> "nx.Graph[str]":
        graph.add_nodes_from(
            (name, {"states": states}) for name, states in self.structure.variables.labels.items()
        )
        graph.add_edges_from(edges)
        return graph

    def _in_order(self, cliques: Iterable[Any]) -> list[tuple[str, ...]]:
        names = self.structure.variables
        listed = list(itertools.islice(cliques, _MOST_CLIQUES + 1))
        if len(listed) > _MOST_CLIQUES:
            raise TooLargeError(
                f"the graph has more than {_MOST_CLIQUES:,} such cliques, which is the limit."
            )
        ordered = sorted(
            (len(clique), sorted(names.position(v, "clique") for v in clique)) for clique in listed
        )
        return [tuple(names.names[v] for v in clique) for _, clique in ordered]


def three_groups(variables: Variables, a: Names, b: Names, given: Names) -> list[tuple[int, ...]]:
    groups = [
        _positions(variables, a, "a"),
        _positions(variables, b, "b"),
        _positions(variables, given, "given"),
    ]
    for first, second in itertools.combinations(groups, 2):
        if shared := set(first) & set(second):
            raise JpgmError(
                f"a, b and given must not overlap; they share {listing(variables.names[v] for v in shared)}."
            )
    return groups


def _positions(variables: Variables, names: Names, where: str) -> tuple[int, ...]:
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    return variables.positions(listed, where) if listed or where != "given" else ()
