"""How often the data takes each entry of each table: counted, or expected where values are missing."""

import functools
import itertools
from collections.abc import Iterable

import numpy as np
from jaxtyping import Float, Int

from jpgm.core.errors import JpgmError, NoDataError, TooLargeError
from jpgm.core.tracing import AnyArray, numpy_for
from jpgm.data.networks.cases import learn_variables, marked, read_cases
from jpgm.data.networks.variables import Variables
from jpgm.data.samples import Given, Sample
from jpgm.inference.evidence import UNOBSERVED, Evidence
from jpgm.inference.exact.queries import expected_counts
from jpgm.inference.graph import FactorGraph
from jpgm.models.networks.cases import Cases
from jpgm.models.networks.methods.exact import solve
from jpgm.models.networks.methods.interface import Query
from jpgm.models.networks.network import Network
from jpgm.models.networks.structure import Factorisation
from jpgm.models.networks.tables import Entries, States
from jpgm.runtime.datasets import Dataset

Ids = Int[np.ndarray, "row variable"]


def variables_in(data: Dataset[Given], states: States | None, named: Iterable[str]) -> Variables:
    """Learn the variables from rows that show every state, whichever chunk or process holds it."""
    return learn_variables(data.sample(Sample(size=1, label_kinds="iuf")).x, states, named)


def training_rows(structure: Factorisation, x: object, hidden: object = None) -> Ids:
    if hidden is not None:
        raise JpgmError("hidden: a network takes every known state in x, with the rest missing.")
    rows = read_cases(structure.variables, x, "x").reshape(-1, len(structure.variables.sizes))
    if (observed := Cases(Evidence(rows)).observed) is None:
        raise JpgmError("x: learning cannot run under jit, vmap or grad; a BayesNet's `em_step` can.")
    if not observed.any():
        raise NoDataError("x: it holds no observed state to learn from.")
    return marked(structure.variables, rows)


def count_entries(graph: FactorGraph, rows: Ids) -> Float[np.ndarray, " entry"]:
    """For complete rows."""
    columns, counts = np.ascontiguousarray(rows.T), np.zeros(graph.entry_starts[-1])
    for factor, scope in enumerate(graph.scopes):
        index = np.zeros(len(rows), np.int64)
        for variable in scope:
            index = index * graph.sizes[variable] + columns[variable]
        counts[graph.entries(factor)] = np.bincount(index, minlength=graph.count(scope))
    return counts


def observed_shares(data: Dataset[Ids]) -> Float[np.ndarray, " variable"]:
    counts, total = data.sum(lambda rows: ((rows != UNOBSERVED).sum(axis=0), len(rows)))
    return counts / total


def may_confuse_states(graph: FactorGraph, data: Dataset[Ids], shares: np.ndarray) -> bool:
    """Whether learning from uniform tables could leave two states of a variable alike, or mix them up."""
    linked = {pair for scope in graph.scopes for pair in itertools.permutations(scope, 2)}
    pairs = sorted((a, b) for a, b in linked if shares[a] < 1 and graph.sizes[a] > 1)
    if not pairs or any(shares[a] < 0.5 for a, _ in pairs):
        return bool(pairs)

    def seen_together(rows: Ids) -> list[np.ndarray]:
        columns = np.ascontiguousarray(rows.T)
        seen = columns != UNOBSERVED
        return [np.bincount(columns[a, seen[a] & seen[b]], minlength=graph.sizes[a]) for a, b in pairs]

    return any(np.sum(counts == 0) > 1 for counts in data.sum(seen_together))


class Counts:
    """The E-step on some rows. Complete ones are counted once, and each distinct other one is inferred."""

    def __init__(self, net: Network, rows: Int[AnyArray, "row variable"]) -> None:
        self.size, self._counted = len(rows), np.zeros(net.structure.graph.entry_starts[-1])
        self._repeats: np.ndarray = np.ones(len(rows))
        if (observed := Cases(Evidence(rows)).observed) is not None:
            rows, complete = np.asarray(rows), observed.all(axis=1)
            self._counted = count_entries(net.structure.graph, rows[complete])
            rows = np.ascontiguousarray(rows[~complete])
            # Whole rows as opaque items sort many times faster than `axis=0` does.
            items = rows.view(f"V{rows.itemsize * rows.shape[1]}")
            _, first, self._repeats = np.unique(items, return_index=True, return_counts=True)
            rows = rows[first]
        engine = functools.partial(expected_counts, weights=self._repeats.astype(net.parameters.dtype))
        try:
            self._infer = solve(engine, Query(net, Cases(Evidence(rows)))) if len(rows) else None
        except TooLargeError as error:
            reason = str(error).split(". ")[0]
            raise TooLargeError(f"Learning this network needs exact inference. {reason}.") from None

    def __call__(self, log_entries: Entries) -> tuple[Float[AnyArray, "*model"], Entries]:
        """The sum over rows of the log of the mass that agrees with each, and the counts."""
        total = (self._counted * numpy_for(log_entries).where(self._counted > 0, log_entries, 0)).sum(axis=-1)
        if self._infer is None:
            return total, np.broadcast_to(self._counted, log_entries.shape)
        counts, log_masses = self._infer(log_entries)
        return total + (log_masses.T * self._repeats).sum(axis=-1), self._counted + counts


def read_counts(net: Network, x: object, hidden: object = None) -> Counts:
    return Counts(net, training_rows(net.structure, x, hidden))
