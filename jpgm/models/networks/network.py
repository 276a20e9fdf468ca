"""The queries that Bayesian and Markov networks share."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray

from jpgm.core.checks import check_count, check_key
from jpgm.core.errors import JpgmError
from jpgm.core.tracing import is_traced, on_host
from jpgm.core.zeros import KeepsZeros, Zeros, probe_of, steep_where_impossible
from jpgm.data.arrays import is_frame, is_series
from jpgm.data.cases import index_of_cases, label_cases, marked, read_cases, read_ids
from jpgm.data.results import Marginals, annotation, best_ids
from jpgm.data.vocabulary import Label
from jpgm.inference.exact import queries as exact
from jpgm.models.networks import independence
from jpgm.models.networks.cases import Cases, merge_hidden, parse_cases
from jpgm.models.networks.graphs import GraphQueries, Names, three_groups
from jpgm.models.networks.methods import propagation
from jpgm.models.networks.methods.conditional_modes import approximate_mode
from jpgm.models.networks.methods.exact_queries import exact_method, solve
from jpgm.models.networks.methods.settings import (
    BeliefPropagation,
    IteratedConditionalModes,
    JunctionTree,
    Method,
    Sampler,
)
from jpgm.models.networks.sampling.sampled_queries import sampled_marginals
from jpgm.runtime.streams import streaming

if TYPE_CHECKING:
    import pandas as pd

Likelihoods = Mapping[str, Any] | None


class Network(KeepsZeros, GraphQueries):
    """Every query takes evidence `x` as a dict of state names (one case), a DataFrame of them, or an
    integer array from `encode`. `likelihoods` adds soft evidence: for each variable it names,
    an array [states] or [rows, states].
    """

    parameters: Float[Array, " parameter"]

    @property
    def variables(self) -> tuple[str, ...]:
        """The names, in the order of the columns of ids."""
        return self.structure.variables.names

    @property
    def states(self) -> Mapping[str, tuple[Label, ...]]:
        """Each variable's states, in the order of their ids."""
        return self.structure.variables.labels

    def encode(self, frame: "pd.DataFrame") -> Int[np.ndarray, "row *variable"]:
        """Turn states into ids. Blanks and absent columns become -1, for unobserved."""
        variables = self.structure.variables
        if not is_frame(frame):
            raise JpgmError(f"frame: expected a pandas DataFrame, got {type(frame).__name__}.")
        ids = read_cases(variables, frame, "frame").reshape(-1, *variables.shape)
        return marked(variables, ids, index_of_cases(variables, frame))

    def decode(self, rows: Int[Array | np.ndarray, "*row_and_variable"]) -> "pd.DataFrame":
        """Turn state ids back into states. Those of `encode` or `mode` keep their DataFrame's index."""
        variables = self.structure.variables
        ids = np.asarray(read_ids(variables, rows, "rows"))
        return label_cases(variables, ids.reshape(-1, ids.shape[-1]), index_of_cases(variables, rows))

    def annotate(
        self, x: Any = None, *, variables: Sequence[str] | None = None, **options: Any
    ) -> "pd.DataFrame":
        """On the index of x, for each variable: its most probable state as "mode", then its marginal.

        `options` are those of `marginals`. One name as `variables` gives that variable's columns alone.
        """
        import pandas as pd

        found = self.marginals(x, variables=variables, **options)
        index = found.row_labels.index if found.row_labels else None
        tables = {name: on_host(shares).reshape(-1, shares.shape[-1]) for name, shares in found.items()}
        frames = {
            name: annotation(found.variables.vocabulary(name), best_ids(shares), shares, index)
            for name, shares in tables.items()
        }
        if isinstance(variables, str):
            return frames[variables]
        return pd.concat(frames, axis=1, names=["variable", "state"])

    @streaming
    def marginals(
        self,
        x: Any = None,
        *,
        variables: Sequence[str] | None = None,
        likelihoods: Likelihoods = None,
        method: Method | None = None,
        key: PRNGKeyArray | None = None,
    ) -> Marginals:
        """The posterior of each variable, or of those named. Exact unless `method` says otherwise."""
        cases, targets = self._cases(x, likelihoods), self._targets(variables)
        if isinstance(method, Sampler):
            found = sampled_marginals(self.structure, self.parameters, cases, targets, method, key)
            return found.on_index(cases.index)
        return self._marginals(cases, targets, method, maximise=False)

    @streaming
    def max_marginals(
        self,
        x: Any = None,
        *,
        variables: Sequence[str] | None = None,
        likelihoods: Likelihoods = None,
        method: Method | None = None,
    ) -> Marginals:
        """For each state, the probability of the best joint state that has it, over that of the very best."""
        return self._marginals(self._cases(x, likelihoods), self._targets(variables), method, maximise=True)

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

    @streaming
    def log_prob(
        self,
        x: Any = None,
        hidden: Any = None,
        *,
        likelihoods: Likelihoods = None,
        method: Method | None = None,
    ) -> Float[Array, "*row"]:
        """log P(x), summing over what is unobserved; with `hidden`, log P(x and hidden)."""
        cases = self._cases(x, likelihoods)
        if hidden is not None:
            cases = merge_hidden(
                self.structure.variables, cases, hidden, x.index if is_frame(x) else cases.index
            )
        logs = steep_where_impossible(self._log_probs(cases, method), probe_of(cases.zeros))
        return cases.unflatten(logs + cases.log_scale)

    @streaming
    def mode(
        self,
        x: Any = None,
        *,
        likelihoods: Likelihoods = None,
        method: Method | IteratedConditionalModes | None = None,
    ) -> Any:
        """The most probable state of all variables together, the observed ones included.

        One case given by names gets a dict of names; anything else, and any case on a grid, gets state ids.
        """
        cases, shape = self._cases(x, likelihoods), self.structure.variables.shape
        by_name = (
            (x is None or isinstance(x, Mapping) or is_series(x))
            and not cases.batch_shape
            and len(shape) == 1
        )
        if by_name and is_traced(self, cases.evidence):
            raise JpgmError(
                "evidence: names cannot be returned under jit, vmap or grad; pass state ids from net.encode."
            )
        if isinstance(method, BeliefPropagation) and self.structure.is_forest:
            # Max-product with a traceback is elimination.
            method = JunctionTree(max_bytes=method.max_bytes)
        if isinstance(method, BeliefPropagation | IteratedConditionalModes):
            best = approximate_mode(self.structure, self.parameters, cases, method)
        else:
            best, _ = self._solve(exact.mode, cases, self._targets(None), method)
        if by_name:
            ids = np.asarray(best)[0]
            return {name: states[i] for (name, states), i in zip(self.states.items(), ids, strict=True)}
        return marked(self.structure.variables, cases.unflatten(best, shape), cases.index)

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
        count, index = count_and_index(num_samples)
        query = functools.partial(exact.sample, key=check_key(key), num_samples=count)
        drawn = self._solve(query, cases, self._targets(None), method)[0][:, index]
        ids = cases.unflatten(drawn, (*drawn.shape[1:-1], *self.structure.variables.shape))
        return marked(self.structure.variables, ids, cases.index if num_samples is None else None)

    def independent(
        self, a: Names, b: Names, given: Names = (), *, tolerance: float = independence.TOLERANCE
    ) -> bool:
        """Whether P(a, b | given) is P(a | given) P(b | given) always, within a relative `tolerance`."""
        groups = three_groups(self.structure.variables, a, b, given)
        joint = self.joint([self.variables[variable] for group in groups for variable in group])
        axes = np.split(np.arange(joint.ndim), np.cumsum([len(group) for group in groups[:2]]))
        return (
            independence.dependence(np.asarray(joint, np.float64), *map(np.ndarray.tolist, axes)) <= tolerance
        )

    def markov_properties(
        self, graph: Any = None, *, tolerance: float = independence.TOLERANCE
    ) -> independence.MarkovProperties:
        """Test the distribution against the moral graph, or a networkx `graph` on the same names."""
        numbered = independence.numbered_graph(
            self.structure.variables, self.moral_graph() if graph is None else graph
        )
        return independence.markov_properties(
            np.asarray(self.joint(self.variables), np.float64), numbered, tolerance
        )

    @property
    def _log_scale(self) -> Any:
        """What the parameters leave out of the log of the product of all factors."""
        return 0.0

    def _log_probs(self, cases: Cases, method: Method | None) -> Any:
        return self._log_masses(cases, method)

    def _log_masses(self, cases: Cases, method: Method | None) -> Any:
        if isinstance(method, BeliefPropagation):
            return propagation.log_masses(self.structure, self.parameters, cases, method)
        return self._solve(functools.partial(exact.tables, targets=(), two_pass=False), cases, (), method)[1]

    def _marginals(self, cases: Cases, targets: Sequence[int], method: Any, maximise: bool) -> Marginals:
        if isinstance(method, BeliefPropagation):
            cases = cases._replace(log_scale=cases.log_scale + self._log_scale)
            found = propagation.beliefs(self.structure, self.parameters, cases, targets, method, maximise)
            return found.on_index(cases.index)
        two_pass = isinstance(exact_method(method), JunctionTree)

        def query(problem: exact.Problem) -> Any:
            return exact.tables(problem, tuple(zip(targets)), two_pass, maximise)

        tables, _ = self._solve(query, cases, targets, method)
        return Marginals(cases.unflatten(tables), self.structure.variables.subset(targets)).on_index(
            cases.index
        )

    def _targets(self, variables: Sequence[str] | None) -> Sequence[int]:
        names = self.structure.variables
        return range(math.prod(names.shape)) if variables is None else names.positions(variables, "variables")

    def _cases(self, x: Any, likelihoods: Likelihoods) -> Cases:
        cases = parse_cases(self.structure.variables, x, likelihoods)
        if not self.zeros:
            return cases
        (own,) = self.zeros.values()
        return cases._replace(zeros=Zeros(own.marks, probe_of(own, cases.zeros)))  # type: ignore[arg-type]

    def _solve(self, query: Any, cases: Cases, targets: Sequence[int], method: Any) -> tuple[Any, Any]:
        return solve(query, self.structure, self.parameters, cases, targets, exact_method(method))


def count_and_index(num_samples: int | None) -> tuple[int, int | slice]:
    """How many draws to make, and how to pick those wanted from at least that many."""
    if num_samples is None:
        return 1, 0
    return max(check_count("num_samples", num_samples, least=0), 1), slice(num_samples)
