"""Between a network's probability tables and its one flat leaf of logarithms."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jpgm.core.checks import as_real_array, first_improper_row, log_on_host
from jpgm.core.errors import JpgmError, listing
from jpgm.core.probabilities import from_log_table, safe_log
from jpgm.core.pytree import read_only
from jpgm.core.tracing import float_dtype, has_tracers, on_host, to_device
from jpgm.data.alignment import by_label, index_of
from jpgm.data.arrays import is_frame
from jpgm.data.variables import Variables
from jpgm.networks.structure import Structure


def flatten_tables(structure: Structure, tables: Mapping[str, Any]) -> Float[Array, " entry"]:
    """Check the tables, renormalise their rows and lay their logs end to end."""
    variables = structure.variables
    for name in tables:
        variables.position(name, "tables")
    if missing := [name for name in variables.names if name not in tables]:
        raise JpgmError(f"tables: there is no table for {listing(missing)}.")
    logs = [_log_table(structure, position, tables[name]) for position, name in enumerate(variables.names)]
    return jnp.concatenate(logs) if has_tracers(logs) else to_device(np.concatenate(logs))


class TableView(Mapping[str, Any]):
    """Cuts a variable's table out of the leaf when it is asked for."""

    def __init__(self, structure: Structure, log_entries: Float[Array, " entry"], exponentiate: bool) -> None:
        self._structure, self._log_entries, self._exponentiate = structure, log_entries, exponentiate

    def __getitem__(self, name: str) -> Any:
        graph, factor = self._structure.graph, self._structure.variables.position(name, "tables")
        entries = on_host(self._log_entries)
        table = entries[graph.entries(factor)].reshape(graph.shape(graph.scopes[factor]))
        return read_only(from_log_table(table) if self._exponentiate else table)

    def __iter__(self) -> Iterator[str]:
        return iter(self._structure.variables.names)

    def __len__(self) -> int:
        return len(self._structure.variables.names)

    def __repr__(self) -> str:
        return repr(dict(self))


def _log_table(structure: Structure, position: int, table: Any) -> Any:
    name = structure.variables.names[position]
    traced = has_tracers(table)
    table = by_states(f"tables: {name}", table, structure.variables, (*structure.parents[name], name))
    table = jnp.asarray(table, float_dtype()) if traced else as_real_array(f"tables: {name}", table)
    shape = structure.graph.shape(structure.graph.scopes[position])
    if table.shape != shape:
        axes = ", ".join((*structure.parents[name], name))
        raise JpgmError(f"tables: {name} has the shape {table.shape}, but its axes ({axes}) need {shape}.")
    rows = table.reshape(-1, shape[-1])
    if traced:
        return safe_log(rows / rows.sum(axis=1, keepdims=True)).ravel()
    if improper := first_improper_row(rows):
        raise JpgmError(f"tables: {structure.describe_row(name, improper[0])} {improper[1]}.")
    return log_on_host(rows / rows.sum(axis=1, keepdims=True)).astype(float_dtype()).ravel()


def by_states(where: str, table: Any, variables: Variables, names: Sequence[str]) -> Any:
    """Match a pandas table's labels to the states of the last of these variables."""
    if is_frame(table) and [table.columns.name, table.index.name] == list(names[-2:]):
        table = table.T
    return (
        by_label(where, table, *map(variables.vocabulary, names[-2:]))
        if index_of(table) is not None
        else table
    )
