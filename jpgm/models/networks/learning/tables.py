"""Learning a Bayesian network's tables: by counting, or by expectation maximisation."""

from collections.abc import Collection, Iterable, Mapping, Set
from typing import Any

import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray

from jpgm.core.checks import host_generator, log_on_host
from jpgm.core.errors import JpgmError
from jpgm.core.probabilities import as_leaf
from jpgm.data.cases import learn_variables
from jpgm.inference.evidence import UNOBSERVED
from jpgm.inference.graph import FactorGraph
from jpgm.learning.task import Task
from jpgm.models.networks.learning.counts import Counts, count_entries, may_confuse_states
from jpgm.models.networks.learning.priors import pseudocounts
from jpgm.models.networks.structure import Structure
from jpgm.runtime import processes

Entries = Float[np.ndarray, " entry"]

_NEARLY_UNIFORM = 10_000


def read_structure(given: Any, x: Any, states: Any) -> Structure:
    """Accept a network, a dict of parents, a directed networkx graph, or a list of (parent, child)."""
    if isinstance(getattr(given, "structure", None), Structure):
        if states is not None:
            raise JpgmError(
                "states: the network has its own; to change them, give net.parents as the structure."
            )
        return given.structure
    if hasattr(given, "predecessors"):
        given = {child: list(given.predecessors(child)) for child in given}
    elif isinstance(given, list | tuple | Set) and all(
        isinstance(arc, list | tuple) and len(arc) == 2 for arc in given
    ):
        arcs, given = sorted(given, key=str) if isinstance(given, set | frozenset) else given, {}
        for parent, child in arcs:
            given.setdefault(child, []).append(parent)
    if not isinstance(given, Mapping):
        raise JpgmError(
            "structure: expected a BayesNet, a dict of parents, a networkx DiGraph or a list of "
            f"(parent, child); got a {type(given).__name__}."
        )
    listed = (parents for parents in given.values() if isinstance(parents, list | tuple))
    named = [*given, *(parent for parents in listed for parent in parents)]
    return Structure(learn_variables(x, states, named), given)


def estimate(structure: Structure, rows: Int[np.ndarray, "row variable"], prior: Any) -> Any:
    processes.check_alone()
    if (rows == UNOBSERVED).any():
        row, variable = np.argwhere(rows == UNOBSERVED)[0]
        raise JpgmError(
            f"x: row {row} has no state for {structure.variables.names[variable]}. `estimate` counts "
            "complete rows; BayesNet.fit(key, x, structure) learns from rows with blanks too."
        )
    counts = count_entries(structure.graph, rows) + pseudocounts(prior, structure)
    return as_leaf(_normalised(structure.graph, counts))


def starts(
    structure: Structure, rows: Int[np.ndarray, "row variable"], key: PRNGKeyArray, count: int
) -> list[Any]:
    """Uniform tables, where the data tells all states apart. Otherwise random ones, some mild."""
    rng, size = host_generator(key), structure.graph.entry_starts[-1]
    weights = [np.ones(size)]
    if may_confuse_states(structure.graph, rows):
        # Near uniform tables, a few labels decide which state is which.
        weights = [rng.gamma(shape, size=size) for shape in [2] * count + [_NEARLY_UNIFORM]]
    return [as_leaf(_normalised(structure.graph, start)) for start in weights]


class TableTask(Task):
    """The objective is the observed cells' log-likelihood, plus each pseudocount times its log entry."""

    def __init__(
        self, structure: Structure, rows: Int[np.ndarray, "row variable"], prior: Any, frozen: Collection[str]
    ) -> None:
        self.size, self._graph, self._counts = len(rows), structure.graph, Counts(structure, rows)
        self._frozen = np.zeros(self._graph.entry_starts[-1], bool)
        for name in [frozen] if isinstance(frozen, str) or not isinstance(frozen, Iterable) else frozen:
            self._frozen[self._graph.entries(structure.variables.position(name, "frozen"))] = True
        self._prior = np.where(self._frozen, 0, pseudocounts(prior, structure))

    def tally(self, models: Any) -> tuple[Float[np.ndarray, " model"], Any]:
        counts, totals = zip(*map(self._counts, np.asarray(models.log_entries)), strict=True)
        return np.array(totals), counts

    def log_prior(self, models: Any) -> Float[np.ndarray, " model"]:
        logs = np.asarray(models.log_entries)
        return np.where(logs > -np.inf, logs, 0) @ self._prior

    def maximise(self, models: Any, statistics: Any) -> Any:
        logs = np.asarray(models.log_entries)
        updated = [
            _normalised(self._graph, np.where(old > -np.inf, counts + self._prior, 0), old)
            for old, counts in zip(logs, statistics, strict=True)
        ]
        return models.replace(log_entries=np.where(self._frozen, logs, updated).astype(logs.dtype))


def _normalised(graph: FactorGraph, counts: Entries, fallback: Entries | None = None) -> Entries:
    """Log tables. A row without counts takes that of `fallback`, or else is uniform."""
    widths = np.repeat(graph.sizes, np.diff(graph.entry_starts) // graph.sizes)
    totals = np.repeat(np.add.reduceat(counts, np.cumsum(widths) - widths), widths)
    fallback = -np.log(np.repeat(widths, widths)) if fallback is None else fallback
    return np.where(totals > 0, log_on_host(counts / np.where(totals > 0, totals, 1)), fallback)
