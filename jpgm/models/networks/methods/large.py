"""Exact answers on a large network, from only the states and tables that the evidence leaves in play.

Zeros rule out some states for every row. A row's own evidence rules out many more and cuts the network
apart. A program for that one row would take longer to compile than the host takes to answer it.
"""

import functools
import math
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from jpgm.core.progress import progress
from jpgm.core.tracing import AnyArray
from jpgm.inference.evidence import UNOBSERVED, Evidence, log_factors
from jpgm.inference.exact import queries
from jpgm.inference.exact.host import one_case
from jpgm.inference.exact.host.support import Narrowed, count_possible, support_of
from jpgm.inference.exact.ordering import first_order_within, is_within, quick_order
from jpgm.inference.exact.programs import Problem
from jpgm.inference.exact.query_plans import OverBudgetError
from jpgm.inference.graph import FactorGraph, Part, Scope
from jpgm.models.networks.methods.interface import Query
from jpgm.models.networks.methods.pruning import relevant_part
from jpgm.models.networks.structure import MOST_ORDERED_ENTRIES, Structure

Answer = tuple[Any, Float[AnyArray, " row"]]
# A row as a case without hard evidence, the states that it keeps, and its cost.
_Plan = tuple[one_case.Case, Narrowed, float]

# The most products that the host computes with one plan. They are about four to a clique entry.
MOST_PRODUCTS = 2**25
# Costs, in the time that the host takes for a clique entry: of planning for a factor, of a clique entry in
# one pass of a batch, and of starting a batch's program.
_FACTOR_COST, _PASS_COST, _COMPILE_COST = 8_000, 0.085, 1e8


class Tables(NamedTuple):
    """A question: the posterior table over each target, side by side."""

    targets: tuple[Scope, ...] = ()
    two_pass: bool = False
    maximise: bool = False

    def on_host(self, case: one_case.Case) -> Answer:
        return one_case.tables(case, self.targets, self.maximise)

    def in_batch(self, problem: Problem) -> Answer:
        return queries.tables(problem, *self)

    def widened(self, narrowed: Narrowed, tables: np.ndarray) -> np.ndarray:
        return narrowed.widen_tables(tables, self.targets)

    def blank(self, query: Query, rows: int) -> np.ndarray:
        """The answer to impossible evidence."""
        width = sum(map(query.structure.graph.count, self.targets))
        return np.full((rows, width), np.nan, query.parameters.dtype)


class Mode:
    """A question: the best joint state. Its methods are those of `Tables`."""

    on_host, in_batch = staticmethod(one_case.mode), staticmethod(queries.mode)
    widened = staticmethod(Narrowed.widen_ids)

    def blank(self, query: Query, rows: int) -> np.ndarray:
        return np.full((rows, len(query.structure.graph.sizes)), UNOBSERVED, np.int32)


class LargeQuery:
    """Fills `answers` and `log_masses` for a query of known values. They start as an impossible row's."""

    def __init__(self, query: Query, question: Tables | Mode) -> None:
        self._query, self._question, self._graph = query, question, query.structure.graph
        self._evidence: Evidence = jax.tree.map(np.asarray, query.cases.evidence)
        self._log_entries = np.asarray(query.structure.log_entries(query.parameters))
        self._support, count = support_of(self._graph, self._log_entries), len(self._evidence.states)
        self.answers, self.log_masses = question.blank(query, count), np.full(count, -np.inf)
        self.is_left = np.ones(count, bool)

    def is_within(self, entries: int) -> bool:
        """Whether the whole network's cliques are this small, without the states that zeros rule out."""
        sizes = np.maximum(count_possible(self._graph, self._ever_possible), 1).tolist()
        return is_within(FactorGraph(sizes, self._graph.scopes).whole(), entries)

    def finish(self, problem: Problem, cheap: float) -> None:
        """Answer the rows that are left as a batch. If its cliques are not `cheap`, first try each alone."""
        if not count_possible(self._graph, self._ever_possible).all():
            return
        narrowed = Narrowed(problem.part, self._log_entries, self._ever_possible)
        order, entries = quick_order(narrowed.part, MOST_ORDERED_ENTRIES)
        if entries > cheap:
            # The pass down takes twice as long as the pass up.
            passes = 3 if isinstance(self._question, Tables) and len(self._question.targets) > 1 else 1
            self.case_by_case(math.inf if order is None else _PASS_COST * passes * entries)
        if len(rows := np.flatnonzero(self.is_left)):
            evidence, contradicts = narrowed.evidence(self._evidence)
            problem = Problem(narrowed.part, narrowed.log_entries, evidence, problem.max_bytes)
            found, log_masses = map(np.asarray, self._question.in_batch(problem.rows(rows)))
            kept = ~contradicts[rows] & (log_masses != -np.inf)
            self.answers[rows[kept]] = self._question.widened(narrowed, found[kept])
            self.log_masses[rows[kept]] = log_masses[kept]

    def case_by_case(self, cost_in_batch: float = math.inf) -> None:
        """Answer rows while that is quicker in all than a batch, and most of them fit.

        Cheap rows leave credit for dear ones, as a batch for a few rows is mostly planning and padding.
        """
        count, lead, least = len(self.is_left), 2, math.inf
        credit = min(max(count, 16) * cost_in_batch, 16 * cost_in_batch + _COMPILE_COST)
        for row in progress(range(count), "rows"):
            try:
                cost = self._answer(row, credit + cost_in_batch)
            except OverBudgetError:
                if not (lead := lead - 1):
                    return
                continue
            self.is_left[row], lead, least = False, lead + 1, min(least, cost)
            credit += cost_in_batch - cost
            if (count - row - 1) * max(least - cost_in_batch, 0) > credit:
                return

    def _answer(self, row: int, budget: float) -> float:
        """Return the cost."""
        query, question = self._query, self._question
        evidence = self._evidence.rows(slice(row, row + 1))
        logs = np.asarray(log_factors(query.structure.all_states, evidence, self._log_entries.dtype))
        possible = self._support.possible(logs[:, 0] > -np.inf)
        if not count_possible(self._graph, possible).all():
            return 0
        query = replace(query, cases=query.cases._replace(evidence=evidence))
        is_whole = len(query.target_ids) == len(self._graph.sizes)
        try:
            part = self._graph.whole() if is_whole else relevant_part(query, self._log_entries)
            case, narrowed, cost = self._plan(row, part, possible, budget)
            found, log_mass = question.on_host(case)
            found = question.widened(narrowed, found)
        except OverBudgetError:
            if not (isinstance(question, Tables) and self._are_marginals(question)):
                raise
            (found, log_mass), cost = self._leaf_by_leaf(row, possible, budget)
        if log_mass[0] != -np.inf:
            self.answers[row], self.log_masses[row] = found[0], log_mass[0]
        return cost

    def _are_marginals(self, question: Tables) -> bool:
        return len(question.targets) > 1 and not question.maximise and self._query.structure.is_directed

    def _leaf_by_leaf(
        self, row: int, possible: Bool[np.ndarray, " state"], budget: float
    ) -> tuple[Answer, float]:
        """With little evidence, the ancestors of each last target have far smaller cliques than all do."""
        structure, targets = self._query.structure, self._query.target_ids
        assert isinstance(structure, Structure)
        seen = [*np.flatnonzero(self._evidence.states[row] != UNOBSERVED).tolist(), *self._query.cases.soft]
        left, plans, spent = set(targets), [], 0.0
        for leaf in reversed(structure.parents_first):
            if leaf in left:
                case, narrowed, cost = self._plan(
                    row, structure.part_for([leaf, *seen]), possible, budget - spent
                )
                plans.append((sorted(left.intersection(narrowed.part.variables)), case, narrowed))
                left, spent = left.difference(narrowed.part.variables), spent + cost
        marginals: dict[int, np.ndarray] = {}
        for variables, case, narrowed in plans:
            found, log_mass = one_case.tables(case, scopes := tuple(zip(variables)))
            ends = np.cumsum(structure.graph.shape(variables))
            marginals |= zip(
                variables, np.split(narrowed.widen_tables(found, scopes), ends[:-1], 1), strict=True
            )
        return (np.concatenate([marginals[v] for v in targets], axis=1), log_mass), spent

    @functools.cached_property
    def _ever_possible(self) -> Bool[np.ndarray, " state"]:
        return self._support.possible(np.ones(self._graph.state_starts[-1], bool))

    def _plan(self, row: int, part: Part, possible: Bool[np.ndarray, " state"], budget: float) -> _Plan:
        graph, soft, logs = part.graph, self._query.cases.soft, self._evidence.log_likelihoods
        planning = _FACTOR_COST * len(part.factors)
        if planning > budget:
            raise OverBudgetError(planning, int(budget))
        narrowed = Narrowed(part, self._log_entries, possible)
        sizes = narrowed.part.graph.sizes
        own = narrowed.part._replace(variables=tuple(v for v in part.variables if sizes[v] > 1 or v in soft))
        order, entries = first_order_within(own, most := int(min(budget - planning, MOST_PRODUCTS // 4)))
        if order is None:
            raise OverBudgetError(entries, most)
        likelihoods = {v: np.asarray(logs)[row, graph.states(v)][possible[graph.states(v)]] for v in soft}
        unobserved = [UNOBSERVED] * len(sizes)
        case = one_case.Case(
            own, order, own.factors, narrowed.log_entries, unobserved, likelihoods, MOST_PRODUCTS, False
        )
        return case, narrowed, planning + entries
