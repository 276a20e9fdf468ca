"""Between a network's probability tables and its one flat leaf of logarithms."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from jpgm.core.checks import as_real_array, first_improper_row, log_on_host
from jpgm.core.errors import JpgmError, listing
from jpgm.core.probabilities import safe_log
from jpgm.core.pytree import read_only
from jpgm.core.tracing import AnyArray, float_dtype, has_tracers, on_host, to_device
from jpgm.core.zeros import Zeros, exponentiate
from jpgm.data.alignment import by_label, index_of
from jpgm.data.arrays import is_frame
from jpgm.data.variables import Variables
from jpgm.models.networks.structure import Structure


def flatten_tables(
    structure: Structure, tables: Mapping[str, Any]
) -> tuple[Float[Array, " entry"], Zeros | None]:
    """Check the tables, renormalise their rows and lay their logs end to end. Find any traced zeros."""
    variables = structure.variables
    for name in tables:
        variables.position(name, "tables")
    if missing := [name for name in variables.names if name not in tables]:
        raise JpgmError(f"tables: there is no table for {listing(missing)}.")
    parts = [_checked(structure, position, tables[name]) for position, name in enumerate(variables.names)]
    if not has_tracers(parts):
        return to_device(np.concatenate(parts)), None
    # All at once, since operations on each table would be compiled for each.
    given, traced = join_traced(parts)
    widths = np.repeat(variables.sizes, np.diff(structure.graph.entry_starts) // variables.sizes)
    row = np.repeat(np.arange(len(widths)), widths)
    scaled = given / jax.ops.segment_sum(given, row, len(widths), indices_are_sorted=True)[row]
    known = np.concatenate([np.zeros(len(own), own.dtype) if has_tracers(own) else own for own in parts])
    return jnp.where(traced, safe_log(scaled), known), Zeros.find(given, scaled)


def join_traced(tables: Sequence[Any]) -> tuple[Float[Array, " entry"], Bool[np.ndarray, " entry"]]:
    """Lay flat tables end to end, with ones in place of those that are not traced; and say which are."""
    joined = jnp.concatenate(
        [own if has_tracers(own) else np.ones(len(own), float_dtype()) for own in tables]
    )
    return joined, np.repeat(list(map(has_tracers, tables)), list(map(len, tables)))


def known_zeros(log_entries: Float[AnyArray, " entry"]) -> Bool[np.ndarray, " entry"] | None:
    """Which entries are zero, or None under a trace."""
    return None if has_tracers(log_entries) else np.isneginf(np.asarray(log_entries))


class TableView(Mapping[str, Any]):
    """Cuts a variable's table out of the leaf when it is asked for."""

    def __init__(
        self,
        structure: Structure,
        log_entries: Float[Array, " entry"],
        exponentiate: bool,
        marks: Array | None = None,
    ) -> None:
        self._structure, self._log_entries, self._exponentiate = structure, log_entries, exponentiate
        self._marks = marks

    def __getitem__(self, name: str) -> Any:
        graph, factor = self._structure.graph, self._structure.variables.position(name, "tables")
        table = graph.cut(factor, on_host(self._log_entries))
        return read_only(exponentiate(table, graph.cut(factor, self._marks)) if self._exponentiate else table)

    def __iter__(self) -> Iterator[str]:
        return iter(self._structure.variables.names)

    def __len__(self) -> int:
        return len(self._structure.variables.names)

    def __repr__(self) -> str:
        return repr(dict(self))


def _checked(structure: Structure, position: int, table: Any) -> Any:
    """Flat: a traced table as it is, and any other as normalised logs."""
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
        return rows.ravel()
    if improper := first_improper_row(rows):
        raise JpgmError(f"tables: {structure.describe_row(name, improper[0])} {improper[1]}.")
    return log_on_host(rows / rows.sum(axis=1, keepdims=True)).astype(float_dtype()).ravel()


def by_states(where: str, table: Any, variables: Variables, names: Sequence[str]) -> Any:
    """Match a pandas table's labels to the states of the last of these variables."""
    if is_frame(table) and table.index.nlevels == len(names) - 1 > 1:
        return _by_parents(where, table, variables, names)
    if is_frame(table) and [table.columns.name, table.index.name] == list(names[-2:]):
        table = table.T
    return (
        by_label(where, table, *map(variables.vocabulary, names[-2:]))
        if index_of(table) is not None
        else table
    )


def _by_parents(where: str, table: Any, variables: Variables, names: Sequence[str]) -> np.ndarray:
    """A crosstab whose rows are labelled by several variables."""
    *parents, child = names
    table = table.reorder_levels(parents) if set(table.index.names) == set(parents) else table
    rows = as_real_array(where, by_label(where, table, variables.vocabulary(child)))
    ids = [
        [variables.state_position(name, state, where) for state in table.index.get_level_values(level)]
        for level, name in enumerate(parents)
    ]
    whole = np.full([*(len(variables.labels[name]) for name in parents), rows.shape[1]], np.nan)
    if not table.index.is_unique or len(rows) < whole[..., 0].size:
        raise JpgmError(f"{where}: expected one row for each combination of {listing(parents)}.")
    whole[tuple(ids)] = rows
    return whole
