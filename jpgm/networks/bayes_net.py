"""The Bayesian network."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray

from jpgm.core.checks import check_count, check_key
from jpgm.core.errors import JpgmError, listing
from jpgm.core.pytree import Pytree, static
from jpgm.core.results import Marginals
from jpgm.core.tracing import is_traced, reshaped
from jpgm.core.variables import Variables
from jpgm.factor_graph import exact
from jpgm.networks import ancestral, frames
from jpgm.networks.cases import Cases, merge_hidden, parse_cases, parse_states
from jpgm.networks.exact_queries import exact_method, solve
from jpgm.networks.methods import JunctionTree, Method, Sampler
from jpgm.networks.sampled_queries import sampled_marginals
from jpgm.networks.structure import Structure
from jpgm.networks.tables import TableView, flatten_tables

if TYPE_CHECKING:
    import pandas as pd

Likelihoods = Mapping[str, Any] | None


class BayesNet(Pytree):
    """P(all variables) = product over variables of P(variable | its parents).

    Every query takes evidence `x` as a dict of state names (one case), a DataFrame of them, or an
    integer array from `encode`. `likelihoods` adds soft evidence: for each variable it names,
    an array [states] or [rows, states].
    """

    log_entries: Float[Array, " entry"]
    structure: Structure = static()

    @classmethod
    def from_tables(
        cls,
        states: Mapping[str, Iterable[str]],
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
        return cls(flatten_tables(structure, tables), structure)

    @property
    def variables(self) -> tuple[str, ...]:
        return self.structure.variables.names

    @property
    def states(self) -> Mapping[str, tuple[str, ...]]:
        return self.structure.variables.states

    @property
    def parents(self) -> Mapping[str, tuple[str, ...]]:
        return MappingProxyType(self.structure.parents)

    @property
    def tables(self) -> Mapping[str, Any]:
        """The probabilities; outside a trace as NumPy float64, which can hold 1e-60."""
        return TableView(self.structure, self.log_entries, exponentiate=True)

    @property
    def log_tables(self) -> Mapping[str, Any]:
        """The leaf cut into tables. On a gradient, this gives each table's part of it."""
        return TableView(self.structure, self.log_entries, exponentiate=False)

    def encode(self, frame: "pd.DataFrame") -> Int[np.ndarray, "row variable"]:
        """Turn state names into ids. Blanks and absent columns become -1, for unobserved."""
        return frames.encode(self.structure.variables, frame)

    def decode(self, rows: Int[Array | np.ndarray, "*row variable"]) -> "pd.DataFrame":
        """Turn state ids back into names."""
        ids = np.asarray(parse_states(self.structure.variables, rows, "rows"))
        return frames.decode(self.structure.variables, ids.reshape(-1, len(self.variables)))

    def marginals(
        self,
        x: Any = None,
        *,
        variables: Sequence[str] | None = None,
        likelihoods: Likelihoods = None,
        method: Method | None = None,
        key: PRNGKeyArray | None = None,
    ) -> Marginals:
        """The posterior of each variable, or of those named. Exact unless `method` is a sampler."""
        cases = self._cases(x, likelihoods)
        names = self.structure.variables
        targets = self._everything if variables is None else names.positions(variables, "variables")
        if isinstance(method, Sampler):
            return sampled_marginals(self.structure, self.log_entries, cases, targets, method, key)
        two_pass = isinstance(exact_method(method), JunctionTree)
        query = functools.partial(exact.tables, targets=tuple(zip(targets)), two_pass=two_pass)
        return Marginals(
            cases.unflatten(self._solve(query, cases, targets, method)[0]), names.subset(targets)
        )

    def joint(
        self,
        variables: Sequence[str],
        x: Any = None,
        *,
        likelihoods: Likelihoods = None,
        method: Method | None = None,
    ) -> Float[Array, "*row_and_state"]:
        """The posterior table over a few variables, with an axis for each, by variable elimination."""
        cases = self._cases(x, likelihoods)
        targets = self.structure.variables.positions(variables, "variables")
        query = functools.partial(exact.tables, targets=(targets,), two_pass=False)
        return cases.unflatten(
            self._solve(query, cases, targets, method)[0], self.structure.graph.shape(targets)
        )

    def log_prob(
        self,
        x: Any = None,
        *,
        hidden: Any = None,
        likelihoods: Likelihoods = None,
        method: Method | None = None,
    ) -> Float[Array, "*row"]:
        """log P(x), summing over what is unobserved; with `hidden`, log P(x and hidden)."""
        cases = self._cases(x, likelihoods)
        if hidden is not None:
            cases = merge_hidden(self.structure.variables, cases, hidden)
        _, log_mass = self._solve(
            functools.partial(exact.tables, targets=(), two_pass=False), cases, (), method
        )
        return cases.unflatten(log_mass + cases.log_scale)

    def mode(self, x: Any = None, *, likelihoods: Likelihoods = None, method: Method | None = None) -> Any:
        """The most probable state of all variables together, the observed ones included.

        One case given by names gets a dict of names; anything else gets state ids.
        """
        cases = self._cases(x, likelihoods)
        by_name = (x is None or isinstance(x, Mapping)) and not cases.batch_shape
        if by_name and is_traced(self, cases.evidence):
            raise JpgmError(
                "evidence: names cannot be returned under jit, vmap or grad; pass state ids from net.encode."
            )
        best, _ = self._solve(exact.mode, cases, self._everything, method)
        if by_name:
            return {name: states[i] for (name, states), i in zip(self.states.items(), best[0], strict=True)}
        return cases.unflatten(best)

    def sample(self, key: PRNGKeyArray, num_samples: int | None = None) -> Int[Array, "*draw variable"]:
        """Draw state ids: [variables], or [num_samples, variables]."""
        count, index = _count_and_index(num_samples)
        return reshaped(ancestral.sample(self.structure, self.log_entries, check_key(key), count), index)

    def sample_posterior(
        self,
        key: PRNGKeyArray,
        x: Any = None,
        num_samples: int | None = None,
        *,
        likelihoods: Likelihoods = None,
        method: Method | None = None,
    ) -> Int[Array, "*row_and_draw variable"]:
        """Exact, independent draws: [rows, num_samples, variables], less any axis not asked for."""
        cases = self._cases(x, likelihoods)
        count, index = _count_and_index(num_samples)
        query = functools.partial(exact.sample, key=check_key(key), num_samples=count)
        return cases.unflatten(self._solve(query, cases, self._everything, method)[0][:, index])

    def __repr__(self) -> str:
        arcs = sum(map(len, self.parents.values()))
        return f"BayesNet({len(self.variables):,} variables, {arcs:,} arcs: {listing(self.variables, 6)})"

    @property
    def _everything(self) -> tuple[int, ...]:
        return tuple(range(len(self.variables)))

    def _cases(self, x: Any, likelihoods: Likelihoods) -> Cases:
        return parse_cases(self.structure.variables, x, likelihoods)

    def _solve(
        self, query: Any, cases: Cases, targets: Sequence[int], method: Method | None
    ) -> tuple[Any, Any]:
        return solve(query, self.structure, self.log_entries, cases, targets, exact_method(method))


def _count_and_index(num_samples: int | None) -> tuple[int, int | slice]:
    """How many draws to make, and how to pick those wanted from at least that many."""
    if num_samples is None:
        return 1, 0
    return max(check_count("num_samples", num_samples, least=0), 1), slice(num_samples)
