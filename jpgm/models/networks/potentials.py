"""A Markov network's tables as users give them, checked and turned into logarithms."""

from collections.abc import Iterable, Mapping

import numpy as np
from jaxtyping import Array

from jpgm.core.checks import check_type
from jpgm.core.errors import JpgmError, listing
from jpgm.core.probabilities import as_leaf, as_numbers, safe_log
from jpgm.core.tracing import AnyArray, numpy_for, value_check
from jpgm.core.types import Label, Numbers
from jpgm.core.zeros import Zeros
from jpgm.data.networks.variables import Variables
from jpgm.data.vocabulary import as_names
from jpgm.inference.graph import Scope
from jpgm.models.networks.fields import FactorList
from jpgm.models.networks.graphs import Names
from jpgm.models.networks.tables import by_states, split_scale, traced_zeros

States = Mapping[str, Iterable[Label]]
Factors = Iterable[tuple[Names, Numbers]] | Mapping[Names, Numbers]

# Sums of many logs this large still fit in float32.
LARGEST_LOG = 1e28


def read_factors(
    states: States, factors: Factors, energies: bool
) -> tuple[Array, Array, FactorList, Zeros | None]:
    """Return the log entries, each factor's log scale, the structure, and the zeros of traced potentials."""
    variables = Variables(check_type("states", states, Mapping, "a dict keyed by variable name"))
    listed = factors.items() if isinstance(factors, Mapping) else factors
    pairs = list(listed) if isinstance(listed, Iterable) else None
    if pairs is None or not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise JpgmError("factors: expected a list of pairs such as (('a', 'b'), table).")
    # The engines need some factor.
    pairs = pairs or [((), 0.0 if energies else 1.0)]
    structure = FactorList(variables, read_scopes(variables, [names for names, _ in pairs]))
    tables, logs, scales = [], [], []
    for index, (scope, (_, given)) in enumerate(zip(structure.graph.scopes, pairs, strict=True)):
        names, shape = [variables.names[variable] for variable in scope], structure.graph.shape(scope)
        where = f"factor {index} ({listing(names)})"
        table = as_numbers(where, by_states(where, given, variables, names))
        if table.shape != shape:
            raise JpgmError(
                f"{where}: its table has the shape {table.shape}, but its variables need {shape}."
            )
        _check_values(where, table, energies)
        log, scale = split_scale((-table if energies else safe_log(table, numpy_for(table))).reshape(1, -1))
        tables.append(table)
        logs.append(log[0])
        scales.append(scale)
    zeros = None if energies else traced_zeros(tables)
    return as_leaf(numpy_for(logs).concatenate(logs)), as_leaf(np.concatenate(scales)), structure, zeros


def read_scopes(variables: Variables, scopes: Iterable[Names]) -> list[Scope]:
    found = []
    for index, scope in enumerate(scopes):
        names = as_names(f"factor {index}", [scope] if isinstance(scope, str) else scope, allow_none=True)
        found.append(tuple(variables.position(name, f"factor {index}") for name in names))
    return found


@value_check
def _check_values(where: str, table: AnyArray, energies: bool) -> None:
    valid, rule = np.isfinite(table) & (table >= 0), "finite and not negative; for logs, use from_energies"
    if energies:
        valid, rule = (np.abs(table) <= LARGEST_LOG) | (table == np.inf), f"within ±{LARGEST_LOG:g}, or inf"
    if not valid.all():
        raise JpgmError(f"{where}: it holds {table[~valid][0]:g}; each number must be {rule}.")
    if (table == (np.inf if energies else 0)).all():
        raise JpgmError(f"{where}: it rules out every state.")
