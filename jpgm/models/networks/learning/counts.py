"""How often the data takes each entry of each table: counted, or expected where cells are blank."""

import functools
import itertools
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jpgm.core.errors import JpgmError, NoDataError, TooLargeError
from jpgm.core.tracing import has_tracers, numpy_for
from jpgm.data.cases import marked, read_cases
from jpgm.inference.evidence import UNOBSERVED, Evidence
from jpgm.inference.exact import queries as exact
from jpgm.inference.graph import FactorGraph
from jpgm.models.networks.cases import Cases
from jpgm.models.networks.factorisation import Factorisation, Parameters
from jpgm.models.networks.methods.exact import solve


def training_rows(structure: Factorisation, x: Any, hidden: Any = None) -> Int[np.ndarray, "row variable"]:
    if hidden is not None:
        raise JpgmError("hidden: a network takes every known state in x, with blanks for the rest.")
    rows = read_cases(structure.variables, x, "x")
    if has_tracers(rows):
        raise JpgmError("x: learning cannot run under jit, vmap or grad.")
    rows = np.asarray(rows).reshape(-1, rows.shape[-1])
    if not (rows != UNOBSERVED).any():
        raise NoDataError("x: it holds no observed state to learn from.")
    return marked(structure.variables, rows)


def count_entries(graph: FactorGraph, rows: Int[np.ndarray, "row variable"]) -> Float[np.ndarray, " entry"]:
    """For rows without blanks."""
    columns, counts = np.ascontiguousarray(rows.T), np.zeros(graph.entry_starts[-1])
    for factor, scope in enumerate(graph.scopes):
        index = np.zeros(len(rows), np.int64)
        for variable in scope:
            index = index * graph.sizes[variable] + columns[variable]
        counts[graph.entries(factor)] = np.bincount(index, minlength=graph.count(scope))
    return counts


def may_confuse_states(graph: FactorGraph, rows: Int[np.ndarray, "row variable"]) -> bool:
    """Whether learning from uniform tables could leave two states of a variable alike, or mix them up."""
    columns = np.ascontiguousarray(rows.T)
    seen = columns != UNOBSERVED
    shares = seen.mean(axis=1)
    pairs = {pair for scope in graph.scopes for pair in itertools.permutations(scope, 2)}
    return any(
        shares[a] < 0.5 or len(np.unique(columns[a, seen[a] & seen[b]])) < graph.sizes[a] - 1
        for a, b in pairs
        if shares[a] < 1 and graph.sizes[a] > 1
    )


class Counts:
    """Complete rows are counted once. Each distinct other row goes through the junction tree."""

    def __init__(self, structure: Factorisation, rows: Int[np.ndarray, "row variable"]) -> None:
        complete = (rows != UNOBSERVED).all(axis=1)
        self._structure, self._counted = structure, count_entries(structure.graph, rows[complete])
        partial = np.ascontiguousarray(rows[~complete])
        # Whole rows as opaque items sort many times faster than `axis=0` does.
        _, first, repeats = np.unique(
            partial.view(f"V{partial.itemsize * partial.shape[1]}"), return_index=True, return_counts=True
        )
        self._partial, self._repeats = Cases(Evidence(partial[first]), (len(first),), (), 0.0), repeats

    def __call__(self, parameters: Parameters) -> tuple[Float[Any, " entry"], Any]:
        """The counts, and the sum over rows of the log of the mass that agrees with each."""
        log_entries = self._structure.log_entries(parameters)
        xp = numpy_for(log_entries)
        total = (self._counted * xp.where(self._counted > 0, log_entries, 0)).sum()
        if not len(self._repeats):
            return self._counted, total
        query = functools.partial(exact.expected_counts, weights=self._repeats.astype(parameters.dtype))
        try:
            counts, log_masses = solve(query, self._structure, parameters, self._partial)
        except TooLargeError as error:
            raise TooLargeError(
                f"Learning this network needs exact inference. {str(error).split('. ')[0]}."
            ) from None
        return self._counted + counts, total + (log_masses * self._repeats).sum()
