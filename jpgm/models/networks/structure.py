"""A Bayesian network's graph: who is whose parent."""

import graphlib
import itertools
from collections.abc import Iterable, Mapping

from jpgm.core.errors import JpgmError, TooLargeError
from jpgm.data.networks.variables import Variables
from jpgm.data.vocabulary import as_names
from jpgm.inference.graph import FactorGraph, Part
from jpgm.models.networks.factorisation import Factorisation

MOST_PARENTS = 60


class Structure(Factorisation):
    """Factor i of `graph` is the table of variable i, over its parents in order and then itself."""

    is_directed = True

    def __init__(self, variables: Variables, parents: Mapping[str, Iterable[str]]) -> None:
        for name in parents:
            variables.position(name, "parents")
        self.variables = variables
        self.parents = {
            name: as_names(f"parents of {name}", parents.get(name, ()), allow_none=True)
            for name in variables.names
        }
        super().__init__(variables.digest, self.parents)
        scopes = [
            (*(variables.position(parent, f"parents of {name}") for parent in self.parents[name]), child)
            for child, name in enumerate(variables.names)
        ]
        try:
            order = graphlib.TopologicalSorter(self.parents).static_order()
            self.parents_first = tuple(variables.position(name, "parents") for name in order)
        except graphlib.CycleError as error:
            raise JpgmError(f"parents: the network has a cycle, {' -> '.join(error.args[1])}.") from None
        self.graph = FactorGraph(variables.sizes, scopes)
        for name, own in self.parents.items():
            if len(own) > MOST_PARENTS:
                raise TooLargeError(f"parents: {name} has {len(own)} parents; the limit is {MOST_PARENTS}.")
        self._check_size(lambda scope: variables.names[scope[-1]])

    def part_for(self, variables: Iterable[int]) -> Part:
        """The variables and all their ancestors, since the other tables sum to 1."""
        found = set(variables) or set(self.parents_first[:1])
        for variable in reversed(self.parents_first):
            if variable in found:
                found.update(self.graph.scopes[variable])
        return Part(self.graph, tuple(sorted(found)), tuple(sorted(found)), frozenset())

    def describe_row(self, name: str, row: int) -> str:
        """Name a row of a table by its parents' states."""
        states = [self.variables.states[parent] for parent in self.parents[name]]
        values = next(itertools.islice(itertools.product(*states), row, None))
        given = ", ".join(map("{}={}".format, self.parents[name], values))
        return f"the row of {name} for {given}" if given else f"the table of {name}"
