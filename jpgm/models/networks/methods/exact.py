"""The exact methods: prune the network, run the engine, and report impossible evidence."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, TypeVar

from jaxtyping import Float, Int

from jpgm.core.errors import TooLargeError
from jpgm.core.tracing import AnyArray
from jpgm.data.results import Marginals
from jpgm.inference.exact import queries
from jpgm.inference.exact.queries import LogMass, Problem
from jpgm.inference.exact.query_plans import DEFAULT_MAX_BYTES, OverBudgetError
from jpgm.models.networks.factorisation import Factorisation
from jpgm.models.networks.methods.interface import InferenceMethod, Query, check_counts, check_has_mass
from jpgm.models.networks.methods.pruning import is_cheap, relevant_part

Result = TypeVar("Result")
Answer = TypeVar("Answer", bound=tuple[object, LogMass])


@dataclass(frozen=True, kw_only=True)
class Exact(InferenceMethod):
    max_bytes: int = DEFAULT_MAX_BYTES
    two_pass: ClassVar[bool]

    def __post_init__(self) -> None:
        check_counts(self, max_bytes=1)

    def marginals(self, query: Query, maximise: bool = False) -> Marginals:
        scopes = tuple(zip(query.target_ids))
        tables, _ = self._solve(query, lambda own: queries.tables(own, scopes, self.two_pass, maximise))
        return Marginals(query.cases.unflatten(tables), query.structure.variables.subset(query.target_ids))

    def max_marginals(self, query: Query) -> Marginals:
        return self.marginals(query, maximise=True)

    def joint(self, query: Query) -> Float[AnyArray, "row *state"]:
        scope = tuple(query.target_ids)
        table, _ = self._solve(query, functools.partial(queries.tables, targets=(scope,)))
        return table.reshape(len(table), *query.structure.graph.shape(scope))

    def mode(self, query: Query) -> Int[AnyArray, "row variable"]:
        return self._solve(query, queries.mode)[0]

    def sample(self, query: Query, num_samples: int) -> Int[AnyArray, "row draw variable"]:
        engine = functools.partial(queries.sample, key=query.required_key(self), num_samples=num_samples)
        return self._solve(query, engine)[0][:, :num_samples]

    def log_partition(self, query: Query) -> Float[AnyArray, " row"]:
        return self._solve(query, queries.tables)[1] + query.log_scale

    def log_prob(self, query: Query) -> Float[AnyArray, " row"]:
        if query.structure.is_directed:
            return self.log_partition(query)
        # A ratio of extended floats keeps the digits that a difference of large logarithms would lose.
        mass, log_mass = self._solve(query.without_evidence(), queries.mass)
        check_has_mass(log_mass)
        return self._solve(query, functools.partial(queries.log_share, whole=mass))[0]

    def _solve(self, query: Query, engine: Callable[[Problem], Answer]) -> Answer:
        found = solve(engine, query, self.max_bytes)
        # Only a posterior needs the evidence to be possible.
        if query.target_ids:
            query.cases.report_zero_mass(found[1])
        return found


class JunctionTree(Exact):
    """Exact inference in which one pass up and one pass down answer for every variable. It is the default.

    Args:
        max_bytes: A query that needs more working memory raises `TooLargeError`.
    """

    two_pass = True


class VariableElimination(Exact):
    """Exact inference with a separate elimination for each variable asked about.

    Args:
        max_bytes: A query that needs more working memory raises `TooLargeError`.
    """

    two_pass = False


def solve(engine: Callable[[Problem], Result], query: Query, max_bytes: int = DEFAULT_MAX_BYTES) -> Result:
    """Run the engine on the whole network, or on the part that the targets and the evidence depend on.

    The whole network is tried first if it is cheap or all of it is wanted, because its program
    serves every pattern of evidence. A pruned part is compiled for one pattern.
    """
    structure, parameters, cases, targets = query.structure, query.parameters, query.cases, query.target_ids
    least_bytes = structure.least_entries() * 2 * parameters.dtype.itemsize
    if least_bytes > max_bytes and (cases.observed is None or not cases.observed.all(axis=0).any()):
        raise _refusal(structure, OverBudgetError(least_bytes, max_bytes, at_least=True))
    graph, log_entries = structure.graph, structure.log_entries(parameters)
    whole_first = least_bytes <= max_bytes and (len(targets) == len(graph.sizes) or is_cheap(structure))
    for pruned in (False, True) if whole_first else (True,):
        part = relevant_part(structure, log_entries, cases, targets) if pruned else graph.whole()
        try:
            return engine(Problem(part, log_entries, cases.evidence, max_bytes, cases.zeros))
        except OverBudgetError as error:
            refusal = error
    raise _refusal(structure, refusal)


def _refusal(structure: Factorisation, error: OverBudgetError) -> TooLargeError:
    directed = structure.is_directed
    return TooLargeError(
        f"Exact inference {error}. {'Ask about fewer' if directed else 'Observe more'} variables, "
        "raise the limit with jpgm.JunctionTree(max_bytes=...), or estimate marginals with "
        f"{'jpgm.LikelihoodWeighting(), ' * directed}jpgm.BeliefPropagation() or jpgm.Gibbs(), "
        "and modes with jpgm.BeliefPropagation() or jpgm.IteratedConditionalModes()."
    )
