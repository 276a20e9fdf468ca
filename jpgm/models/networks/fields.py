"""The two structures of a Markov network: a list of tables, or biases and couplings on a graph."""

import functools
import hashlib
import math
from collections.abc import Iterable

import numpy as np
from jaxtyping import Float, Int

from jpgm.core.errors import TooLargeError, listing
from jpgm.core.tracing import AnyArray, numpy_for, on_host
from jpgm.data.networks.variables import Variables
from jpgm.inference.graph import FactorGraph, Scope
from jpgm.inference.groups import Group, Wiring
from jpgm.models.networks.factorisation import Factorisation, Parameters

MOST_SCOPE = 60
# Planning for more would take minutes.
MOST_PLANNED_FACTORS = 250_000


class FactorList(Factorisation):
    def __init__(self, variables: Variables, scopes: Iterable[Scope]) -> None:
        self.variables, self.graph = variables, FactorGraph(variables.sizes, scopes)
        super().__init__(variables.digest, self.graph.scopes)
        if (longest := max(map(len, self.graph.scopes))) > MOST_SCOPE:
            raise TooLargeError(f"factors: one has {longest} variables; the limit is {MOST_SCOPE}.")
        self._check_size(lambda scope: f"({listing(variables.names[v] for v in scope)})")


class Pairwise(Factorisation):
    """A factor on each variable, then one on each edge, whose log table is its coupling times `pattern`.

    The parameters are the biases and then the couplings; each may be one that all share. A bias of
    `spins` is one number, times -1 or +1. Without `edges`, the variables are a grid.
    """

    def __init__(
        self,
        variables: Variables,
        edges: Int[np.ndarray, "edge 2"] | None,
        pattern: Float[np.ndarray, "state state"],
        spins: bool,
        num_biases: int,
    ) -> None:
        self.variables, self.spins, self.num_biases = variables, spins, num_biases
        self.pattern = np.asarray(pattern, np.float64)
        self.given_edges = None if edges is None else np.array(edges, np.int32)
        self.is_grid = edges is None
        links = None if self.given_edges is None else hashlib.sha256(self.given_edges.tobytes()).digest()
        super().__init__(variables.digest, links, self.pattern.tolist(), spins, num_biases)

    @functools.cached_property
    def edges(self) -> Int[np.ndarray, "edge 2"]:
        """A grid's vertical edges come first, and each kind goes row by row."""
        if self.given_edges is not None:
            return self.given_edges
        pixel = np.arange(len(self.variables.sizes), dtype=np.int32).reshape(self.variables.shape)
        ends = [pixel[:-1], pixel[:, :-1]], [pixel[1:], pixel[:, 1:]]
        return np.stack([np.concatenate(end, axis=None) for end in ends]).T

    @functools.cached_property
    def graph(self) -> FactorGraph:  # type: ignore[override]
        count = len(self.variables.sizes)
        if count + len(self.edges) > MOST_PLANNED_FACTORS:
            raise TooLargeError(
                f"the network has {count + len(self.edges):,} variables and edges, and the limit for working "
                f"table by table is {MOST_PLANNED_FACTORS:,}. jpgm.BeliefPropagation(), jpgm.Gibbs() and "
                "jpgm.IteratedConditionalModes() have no such limit."
            )
        return FactorGraph(self.variables.sizes, [*zip(range(count)), *map(tuple, self.edges.tolist())])

    @functools.cached_property
    def wiring(self) -> list[Wiring]:
        count, size = len(self.variables.sizes), len(self.pattern)
        factors = np.arange(count + len(self.edges), dtype=np.int32)
        wiring = [
            Wiring((size,), factors[:count], factors[None, :count]),
            Wiring((size, size), factors[count:], np.ascontiguousarray(self.edges.T)),
        ]
        return wiring[: 1 + bool(len(self.edges))]

    @property
    def is_forest(self) -> bool:
        return len(self.variables.sizes) + len(self.edges) <= MOST_PLANNED_FACTORS and super().is_forest

    def split(
        self, parameters: Parameters
    ) -> tuple[Float[AnyArray, "#variable #state"], Float[AnyArray, " #edge"]]:
        values, width = on_host(parameters), 1 if self.spins else len(self.pattern)
        return values[: self.num_biases * width].reshape(-1, width), values[self.num_biases * width :]

    def groups(self, parameters: Parameters) -> list[Group]:
        biases, couplings = self.split(parameters)
        signs, one = np.array([[-1], [1]], biases.dtype), np.ones(1, biases.dtype)
        own = (signs, biases[:, 0]) if self.spins else (biases.T, one)
        numbers = own, (self.pattern[..., None].astype(biases.dtype), couplings)
        return [Group(wired.scopes, *pair) for wired, pair in zip(self.wiring, numbers, strict=False)]

    def log_entries(self, parameters: Parameters) -> Float[AnyArray, " entry"]:
        xp, tables = numpy_for(parameters), []
        for group in self.groups(parameters):
            flat = group.tables.reshape(math.prod(group.tables.shape[:-1]), -1) * group.weights[None]
            tables.append(xp.broadcast_to(flat.T, (group.scopes.shape[1], len(flat))).ravel())
        return xp.concatenate(tables)

    def least_entries(self) -> int:
        return len(self.pattern) ** min(self.variables.shape) if self.is_grid else 0

    def _colours(self) -> Int[np.ndarray, " variable"]:
        shape = self.variables.shape
        return np.indices(shape).sum(axis=0).ravel() % 2 if self.is_grid else super()._colours()
