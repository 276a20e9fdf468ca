"""A Markov network's tables as users give them, checked and turned into logarithms."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from jax import Array
from jaxtyping import Float

from jpgm.core.checks import log_on_host
from jpgm.core.errors import JpgmError, listing
from jpgm.core.probabilities import as_leaf, as_numbers, safe_log
from jpgm.core.tracing import float_dtype, has_tracers, numpy_for
from jpgm.core.zeros import Zeros
from jpgm.data.variables import Variables
from jpgm.data.vocabulary import as_names
from jpgm.inference.graph import Scope
from jpgm.models.networks.fields import FactorList
from jpgm.models.networks.tables import by_states, join_traced

_SCALE_STEP = 16
# Sums of many logs this large still fit in float32.
LARGEST_LOG = 1e28


def read_factors(states: Any, factors: Any, energies: bool) -> tuple[Array, Array, FactorList, Zeros | None]:
    """Return the log entries, each factor's log scale, the structure, and the zeros of traced potentials."""
    if not isinstance(states, Mapping):
        raise JpgmError(f"states: expected a dict keyed by variable name, got a {type(states).__name__}.")
    variables = Variables(states)
    listed = factors.items() if isinstance(factors, Mapping) else factors
    pairs: list[Any] = list(listed) if isinstance(listed, Iterable) else [None]
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise JpgmError("factors: expected a list of pairs such as (('a', 'b'), table).")
    # The engines need some factor.
    pairs = pairs or [((), 0.0 if energies else 1.0)]
    structure = FactorList(variables, read_scopes(variables, [names for names, _ in pairs]))
    logs, scales = [], []
    for index, (scope, (_, table)) in enumerate(zip(structure.graph.scopes, pairs, strict=True)):
        log, scale = split_scale(_log_table(variables, index, scope, table, energies).reshape(1, -1))
        logs.append(log[0])
        scales.append(scale)
    zeros = None
    if has_tracers(logs) and not energies:
        zeros = Zeros.find(join_traced([as_numbers("factors", table).ravel() for _, table in pairs])[0])
    return as_leaf(numpy_for(logs).concatenate(logs)), as_leaf(np.concatenate(scales)), structure, zeros


def read_scopes(variables: Variables, scopes: Iterable[Any]) -> list[Scope]:
    found = []
    for index, scope in enumerate(scopes):
        names = as_names(f"factor {index}", [scope] if isinstance(scope, str) else scope, allow_none=True)
        found.append(tuple(variables.position(name, f"factor {index}") for name in names))
    return found


def split_scale(logs: Float[Any, "factor entry"]) -> tuple[Any, Float[np.ndarray, " factor"]]:
    """Take a round number out of each table that lies far from 0, where float32 would blur its entries."""
    if has_tracers(logs):
        return logs, np.zeros(len(logs))
    top = np.nan_to_num(logs.max(axis=1), neginf=0)
    scale = (np.trunc(top / _SCALE_STEP) * _SCALE_STEP).astype(float_dtype()).astype(np.float64)
    return logs - scale[:, None], scale


def _log_table(variables: Variables, index: int, scope: Scope, table: Any, energies: bool) -> Any:
    names = [variables.names[variable] for variable in scope]
    where, shape = (
        f"factor {index} ({listing(names)})",
        tuple(variables.sizes[variable] for variable in scope),
    )
    table = as_numbers(where, by_states(where, table, variables, names))
    if table.shape != shape:
        raise JpgmError(f"{where}: its table has the shape {table.shape}, but its variables need {shape}.")
    if has_tracers(table):
        return -table if energies else safe_log(table)
    if energies:
        valid, rule = (np.abs(table) <= LARGEST_LOG) | (table == np.inf), f"within ±{LARGEST_LOG:g}, or inf"
    else:
        valid, rule = (
            np.isfinite(table) & (table >= 0),
            "finite and not negative; for logs, use from_energies",
        )
    if not valid.all():
        raise JpgmError(f"{where}: it holds {table[~valid].flat[0]:g}; each number must be {rule}.")
    logs = np.asarray(-table if energies else log_on_host(table))
    if np.isneginf(logs).all():
        raise JpgmError(f"{where}: it rules out every state.")
    return logs
