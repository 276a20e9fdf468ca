"""What every network's structure gives the engines."""

import functools
import math
from collections.abc import Callable, Iterable

import numpy as np
from jaxtyping import Float, Int

from jpgm.core.errors import TooLargeError
from jpgm.core.pytree import Digested
from jpgm.core.tracing import AnyArray, on_host
from jpgm.data.networks.variables import Variables
from jpgm.inference.evidence import StateList, list_states
from jpgm.inference.graph import FactorGraph, Part, Scope
from jpgm.inference.groups import Group, Wiring, is_forest, wire
from jpgm.inference.propagation import loopy
from jpgm.inference.sampling import sites

MOST_ENTRIES = 100_000_000

Parameters = Float[AnyArray, " parameter"]


class Factorisation(Digested):
    """Variables, and factors on them. By default the parameters are the factors' log entries.

    `graph` serves the methods that plan factor by factor, and `wiring` those that group factors by shape.
    """

    variables: Variables
    graph: FactorGraph
    # Whether the factors are conditional tables, whose product sums to 1.
    is_directed = False

    def log_entries(self, parameters: Parameters) -> Float[AnyArray, " entry"]:
        return parameters

    def groups(self, parameters: Parameters) -> list[Group]:
        entries, starts = on_host(parameters), np.array(self.graph.entry_starts)
        groups = []
        for wired in self.wiring:
            tables = entries[np.arange(math.prod(wired.shape))[:, None] + starts[wired.factors]]
            groups.append(Group(wired.scopes, tables.reshape(*wired.shape, -1), np.ones(1, entries.dtype)))
        return groups

    def part_for(self, variables: Iterable[int]) -> Part:
        """The part that the distribution of these variables depends on, when nothing else is observed."""
        return self.graph.whole()

    def least_entries(self) -> int:
        """A bound, known without a search, on the largest table of exact inference on the whole network."""
        return 0

    @functools.cached_property
    def wiring(self) -> list[Wiring]:
        return wire(self.graph)

    @functools.cached_property
    def all_states(self) -> StateList:
        return list_states(self.variables.sizes)

    @functools.cached_property
    def message_targets(self) -> Int[np.ndarray, " message"]:
        return loopy.lay_out(self.wiring, self.all_states.position[self.all_states.value == 0])

    @functools.cached_property
    def is_forest(self) -> bool:
        return is_forest(self.wiring, len(self.variables.sizes))

    @functools.cached_property
    def schedule(self) -> sites.Schedule:
        return sites.plan(self.wiring, self._colours())

    def _check_size(self, describe: Callable[[Scope], str]) -> None:
        if (count := self.graph.entry_starts[-1]) > MOST_ENTRIES:
            raise TooLargeError(
                f"the tables would hold {count:,} numbers, most of all that of "
                f"{describe(max(self.graph.scopes, key=self.graph.count))}; the limit is {MOST_ENTRIES:,}."
            )

    def _colours(self) -> Int[np.ndarray, " variable"]:
        return sites.colour(self.wiring, len(self.variables.sizes))
