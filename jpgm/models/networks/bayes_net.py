"""The Bayesian network."""

from collections.abc import Collection, Iterable, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray

from jpgm.core.checks import check_count, check_key, key_first
from jpgm.core.display import Rows, Tabulated
from jpgm.core.errors import JpgmError, listing
from jpgm.core.probabilities import as_leaf
from jpgm.core.pytree import Pytree, static
from jpgm.core.tracing import reshaped
from jpgm.data.variables import Variables
from jpgm.learning.em import MAX_ITERATIONS, TOLERANCE, run_em
from jpgm.learning.fit import Fit
from jpgm.models.networks.fields import FactorList
from jpgm.models.networks.learning import tables as table_learning
from jpgm.models.networks.learning.counts import training_rows
from jpgm.models.networks.learning.priors import BDeu, Dirichlet
from jpgm.models.networks.markov_net import MarkovNet, States
from jpgm.models.networks.network import Network, count_and_index
from jpgm.models.networks.sampling import ancestral
from jpgm.models.networks.structure import Structure
from jpgm.models.networks.tables import TableView, flatten_tables


class BayesNet(Network, Pytree, Tabulated):
    """P(all variables) = product over variables of P(variable | its parents)."""

    log_entries: Float[Array, " entry"]
    structure: Structure = static()

    kept_when_rebuilt = ()

    @classmethod
    def from_tables(
        cls,
        states: States,
        parents: Mapping[str, Iterable[str]],
        tables: Mapping[str, Any],
    ) -> "BayesNet":
        """Build a network. A table's axes are the variable's parents in order, then the variable."""
        for name, argument in (("states", states), ("parents", parents), ("tables", tables)):
            if not isinstance(argument, Mapping):
                raise JpgmError(
                    f"{name}: expected a dict keyed by variable name, got a {type(argument).__name__}."
                )
        structure = Structure(Variables(states), parents)
        log_entries, zeros = flatten_tables(structure, tables)
        return cls(log_entries, structure).keeping_zeros(log_entries=zeros)

    @classmethod
    def estimate(
        cls, x: Any, structure: Any, *, states: States | None = None, prior: Dirichlet | BDeu | None = None
    ) -> "BayesNet":
        """Count the tables from rows without blanks, adding 1 to each count unless `prior` says otherwise.

        `structure` is a dict of parents, a list of (parent, child), a networkx DiGraph or a network.
        Variables not in `states` have the states that their column of the DataFrame `x` shows.
        """
        found = table_learning.read_structure(structure, x, states)
        return cls(table_learning.estimate(found, training_rows(found, x), prior), found)

    @classmethod
    @key_first
    def fit(
        cls,
        key: PRNGKeyArray,
        x: Any,
        structure: Any,
        *,
        states: States | None = None,
        prior: Dirichlet | BDeu | None = None,
        restarts: int = 8,
        max_iterations: int = MAX_ITERATIONS,
        tolerance: float = TOLERANCE,
    ) -> Fit["BayesNet"]:
        """Like `estimate`, by EM, for rows with blanks. A variable in `states` without a column is hidden.

        Where a variable is mostly blank it tries `restarts` random starts; otherwise it starts uniform.
        """
        key, found = check_key(key), table_learning.read_structure(structure, x, states)
        rows = training_rows(found, x)
        starts = [
            cls(start, found)
            for start in table_learning.starts(found, rows, key, check_count("restarts", restarts))
        ]
        fits = run_em(starts[0].em_task(rows, None, prior, ()), starts, max_iterations, tolerance)
        return max(fits, key=lambda fit: fit.history[-1])

    @property
    def parents(self) -> Mapping[str, tuple[str, ...]]:
        """Each variable's parents, in the order of its table's axes."""
        return MappingProxyType(self.structure.parents)

    @property
    def tables(self) -> Mapping[str, Any]:
        """The probabilities; outside a trace as NumPy float64, which can hold 1e-60."""
        return TableView(self.structure, self.log_entries, exponentiate=True, marks=self.marks("log_entries"))

    @property
    def log_tables(self) -> Mapping[str, Any]:
        """The leaf cut into tables. On a gradient, this gives each table's part of it."""
        return TableView(self.structure, self.log_entries, exponentiate=False)

    @property
    def parameters(self) -> Float[Array, " entry"]:  # type: ignore[override]
        return self.log_entries

    def sample(self, key: PRNGKeyArray, num_samples: int | None = None) -> Int[Array, "*draw variable"]:
        """Draw state ids: [variables], or [num_samples, variables]."""
        count, index = count_and_index(num_samples)
        return reshaped(ancestral.sample(self.structure, self.log_entries, check_key(key), count), index)

    def to_markov_net(self) -> MarkovNet:
        """The same distribution with each table as a factor, so on the moral graph and with Z = 1."""
        scales = as_leaf(np.zeros(len(self.variables)))
        return MarkovNet(
            self.log_entries, scales, FactorList(self.structure.variables, self.structure.graph.scopes)
        ).keeping_zeros(parameters=(self.zeros or {}).get("log_entries"))

    def em_task(self, x: Any, hidden: Any, prior: Any, frozen: Collection[str]) -> table_learning.TableTask:
        return table_learning.TableTask(
            self.structure, training_rows(self.structure, x, hidden), prior, frozen
        )

    def __repr__(self) -> str:
        arcs = sum(map(len, self.parents.values()))
        return f"BayesNet({len(self.variables):,} variables, {arcs:,} arcs: {listing(self.variables, 6)})"

    def _argument_names(self) -> list[str]:
        return ["states", "parents", "tables"]

    def _rebuilt(self, arguments: dict[str, Any]) -> "BayesNet":
        """Each dict need only name the variables that change."""
        return self.from_tables(
            **{
                name: {**getattr(self, name), **new} if isinstance(new, Mapping) else new
                for name, new in arguments.items()
            }
        )

    def _rows(self) -> Rows:
        yield ["variable", "states", "parents"]
        for name, states in self.states.items():
            yield [name, listing(states, 6), listing(self.parents[name], 6)]
