"""The Markov network."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray

from jpgm.core.errors import JpgmError, listing
from jpgm.core.probabilities import as_leaf
from jpgm.core.pytree import Pytree, parameter, read_only, static
from jpgm.core.tracing import in_float64
from jpgm.core.zeros import exponentiate, probe_of, steep_where_impossible
from jpgm.data.alignment import axis_labels, by_label
from jpgm.data.arrays import is_frame
from jpgm.data.vocabulary import Label, optional_vocabulary
from jpgm.inference.evidence import UNOBSERVED
from jpgm.inference.groups import Group, log_potential
from jpgm.learning.fit import Fit
from jpgm.learning.gradient import fit_gradient
from jpgm.models.networks import spins
from jpgm.models.networks.cases import Likelihoods, parse_cases
from jpgm.models.networks.fields import FactorList, Pairwise
from jpgm.models.networks.learning import fields as field_learning
from jpgm.models.networks.learning.counts import may_confuse_states, training_rows
from jpgm.models.networks.methods.interface import Factor, InferenceMethod
from jpgm.models.networks.network import Network, chosen_method
from jpgm.models.networks.potentials import read_factors
from jpgm.runtime import processes
from jpgm.runtime.batching import map_chunks, round_down_to_power_of_two

States = Mapping[str, Iterable[Label]]

_RIPPLE = 0.05


class MarkovNet(Network, Pytree):
    """P(all variables) = product of the factors / Z.

    `log_scales` holds a constant for each factor, which is kept apart so that it blurs nothing.
    """

    parameters: Float[Array, " parameter"]
    log_scales: Float[Array, " factor"]
    structure: FactorList | Pairwise = static()

    @classmethod
    def from_factors(cls, states: States, factors: Iterable[tuple[Any, Any]]) -> Self:
        """Build a network from pairs of variable names and a table of potentials with an axis for each."""
        parameters, scales, structure, zeros = read_factors(states, factors, energies=False)
        return cls(parameters, scales, structure).keeping_zeros(parameters=zeros)

    @classmethod
    def from_energies(cls, states: States, factors: Iterable[tuple[Any, Any]]) -> Self:
        """Like `from_factors`, where each potential is exp(-energy)."""
        return cls(*read_factors(states, factors, energies=True)[:3])

    @classmethod
    def ising(cls, couplings: Any, biases: Any = 0.0, *, graph: Any = None) -> Self:
        """log P(s) = sum over edges of coupling * s_a * s_b + sum of bias * s_a - log Z, for spins -1 and +1.

        `graph` is a networkx graph or an array [edges, 2]. Without it, `couplings` is a symmetric matrix.
        """
        return cls(*spins.ising(spins.on_graph(couplings, biases, graph, spins=True)))

    @classmethod
    def potts(
        cls,
        couplings: Any,
        biases: Any,
        *,
        graph: Any = None,
        compatibility: Any = None,
        states: Iterable[str] | None = None,
    ) -> Self:
        """log P(x) = sum over edges of coupling * compatibility[x_a, x_b] + sum of biases[a, x_a] - log Z.

        The compatibility is 1 for equal states and 0 for others, unless given. The rest is as in `ising`.
        """
        names = optional_vocabulary("states", states) or (axis_labels("biases", biases, 1))
        biases = by_label("biases", biases, names) if is_frame(biases) else biases
        states = names.names if names else None
        return cls(*spins.potts(spins.on_graph(couplings, biases, graph, spins=False), compatibility, states))

    @classmethod
    def ising_grid(cls, couplings: Any, biases: Float[Any, "height width"]) -> Self:
        """An Ising model on pixels with four neighbours. `couplings` may be (vertical, horizontal)."""
        return cls(*spins.ising(spins.on_grid(couplings, biases, spins=True)))

    @classmethod
    def potts_grid(
        cls,
        couplings: Any,
        biases: Float[Any, "height width state"],
        *,
        compatibility: Any = None,
        states: Iterable[str] | None = None,
    ) -> Self:
        """A Potts model on pixels with four neighbours; see `potts` and `ising_grid`."""
        return cls(*spins.potts(spins.on_grid(couplings, biases, spins=False), compatibility, states))

    @classmethod
    def fit(cls, x: Any, scopes: Iterable[Any], *, states: States | None = None, **options: Any) -> Fit[Self]:
        """Learn a table over each scope by maximum likelihood. `options` go to `jpgm.fit_gradient`.

        Variables not in `states` have the states that their column of the DataFrame `x` shows.
        """
        structure = field_learning.read_factor_list(scopes, x, states)
        rows = training_rows(structure, x)
        if (never := (rows == UNOBSERVED).all(axis=0)).any():
            raise JpgmError(
                f"x: {structure.variables.names[never.argmax()]} is never observed, and from uniform tables "
                "its states would never differ; build a network with random ones, and use jpgm.fit_gradient."
            )
        graph = structure.graph
        # A fixed ripple lets states differ that the data never shows apart.
        start = _RIPPLE * may_confuse_states(graph, rows) * np.sin(np.arange(graph.entry_starts[-1]) ** 2.0)
        return fit_gradient(
            cls(as_leaf(start), as_leaf(np.zeros(len(graph.scopes))), structure), rows, **options
        )

    @property
    def factors(self) -> list[Factor]:
        """Each factor's variables and potentials; outside a trace as NumPy float64."""
        graph, marks = self.structure.graph, self.marks("parameters")
        with np.errstate(over="ignore"):
            return [
                (names, read_only(exponentiate(table, graph.cut(f, marks))))
                for f, (names, table) in enumerate(self.log_factors)
            ]

    @parameter
    def edges(self) -> Int[np.ndarray, "edge 2"]:
        """The positions of the two variables that each coupling joins."""
        return self._pairwise("edges").edges

    @parameter
    def couplings(self) -> Float[Any, " #edge"]:
        """Of an Ising or Potts model: one for all edges, or one for each."""
        return in_float64(self._pairwise("couplings").split(self.parameters)[1])

    @parameter
    def biases(self) -> Float[Any, "..."]:
        """Of an Ising or Potts model: one for all variables, or one for each."""
        structure = self._pairwise("biases")
        biases = in_float64(structure.split(self.parameters)[0])
        shape = structure.variables.shape if len(biases) == len(structure.variables.sizes) else ()
        if structure.spins:
            return biases.reshape(shape)
        return (biases + in_float64(self.log_scales)[: len(biases), None]).reshape(*shape, -1)

    def log_partition(
        self, x: Any = None, *, likelihoods: Likelihoods = None, method: InferenceMethod | None = None
    ) -> Float[Array, "*row"]:
        """The log of the sum of the product of the factors, over the joint states that agree with x."""
        query, method = self._query(x, likelihoods), chosen_method(method)
        return self._with_soft_evidence(method, query, method.log_partition(query))

    def energy(self, x: Any) -> Float[Array, "*row"]:
        """Minus the log of the product of the factors, for a state of every variable."""
        cases, sizes = (
            parse_cases(self.structure.variables, x),
            np.array(self.structure.variables.sizes, np.int32),
        )
        states = cases.evidence.states
        if cases.observed is not None and not cases.observed.all():
            name = self.variables[np.argwhere(~cases.observed)[0, 1]]
            raise JpgmError(f"x: an energy needs the state of every variable, and {name} is unobserved (-1).")
        lanes = (
            1 if len(states) == 1 else round_down_to_power_of_two(min(2**20 // len(self.log_scales), 1024))
        )
        logs = map_chunks(_log_potential, (self.structure.groups(self.parameters), sizes), states, lanes, 1)
        return cases.unflatten(-steep_where_impossible(logs, probe_of(self)) - self._log_scale)

    def sample(
        self, key: PRNGKeyArray, num_samples: int | None = None, *, method: InferenceMethod | None = None
    ) -> Int[Array, "*draw variable"]:
        """Exact draws of state ids: [variables], or [num_samples, variables]."""
        return self.sample_posterior(key, None, num_samples, method=method)

    def gradient_problem(
        self, x: Any, hidden: Any, l2: float = 0.0, frozen: Collection[Any] = ()
    ) -> field_learning.FieldProblem:
        with processes.together():
            rows = training_rows(self.structure, x, hidden)
        return field_learning.FieldProblem(self, rows, l2, frozen)

    def __repr__(self) -> str:
        structure = self.structure
        if isinstance(structure, FactorList):
            counts = f"{len(self.variables):,} variables, {len(structure.graph.scopes):,} factors"
            return f"MarkovNet({counts}: {listing(self.variables, 6)})"
        kind = "Ising" if structure.spins else f"Potts with {len(structure.pattern)} states"
        shape = " x ".join(f"{length:,}" for length in structure.variables.shape)
        return f"MarkovNet({kind}, {shape} variables, {len(structure.edges):,} edges)"

    @property
    def _scales(self) -> Float[Array, " factor"]:
        return self.log_scales

    def _pairwise(self, wanted: str) -> Pairwise:
        if not isinstance(self.structure, Pairwise):
            raise NotPairwiseError(f"{wanted}: only an Ising or Potts model has them; see `factors`.")
        return self.structure


class NotPairwiseError(JpgmError, AttributeError):
    """As an AttributeError, it lets `hasattr` and a notebook's inspector work."""


def _log_potential(shared: tuple[list[Group], jax.Array], states: jax.Array) -> jax.Array:
    groups, sizes = shared
    return jnp.where(
        ((states >= 0) & (states < sizes[None])).all(axis=1), log_potential(groups, states), jnp.nan
    )
