"""A Markov network's likelihood as a loss over one vector: a step away from the starting parameters."""

from collections.abc import Collection, Iterable
from typing import Any

import jax
import numpy as np
from jax import Array
from jaxtyping import Bool, Int

from jpgm.core.checks import check_not_negative
from jpgm.core.errors import JpgmError
from jpgm.core.probabilities import as_leaf
from jpgm.core.tracing import has_tracers, numpy_for, on_host
from jpgm.data.cases import learn_variables
from jpgm.inference.evidence import UNOBSERVED
from jpgm.learning.task import Problem, Vector
from jpgm.models.networks.fields import FactorList, Pairwise
from jpgm.models.networks.learning.counts import Counts
from jpgm.models.networks.potentials import read_scopes
from jpgm.runtime import processes


def read_factor_list(scopes: Any, x: Any, states: Any) -> FactorList:
    """A variable in none of the scopes gets a factor of its own."""
    if isinstance(scopes, str) or not isinstance(scopes, Iterable) or hasattr(scopes, "is_directed"):
        raise JpgmError("scopes: expected a list of tuples of names, such as a networkx graph's `edges`.")
    listed = [scope if isinstance(scope, tuple | list) else [scope] for scope in scopes]
    variables = learn_variables(x, states, [name for scope in listed for name in scope])
    found = read_scopes(variables, listed)
    return FactorList(variables, [*found, *zip(sorted(set(range(len(variables.sizes))).difference(*found)))])


class FieldProblem(Problem):
    """loss = rows * log Z - sum over rows of the log mass that agrees + l2 * sum of squared parameters

    Its slope along a log entry is the model's expected count less the data's.
    """

    def __init__(
        self, origin: Any, rows: Int[np.ndarray, "row variable"], l2: float, frozen: Collection[Any]
    ) -> None:
        check_not_negative("l2", l2)
        structure = origin.structure
        self._origin, self._l2, self.size = origin, l2, float(processes.total(len(rows)))
        self._data, self._model = (
            Counts(structure, rows),
            Counts(structure, np.full_like(rows[:1], UNOBSERVED)),
        )
        self._free = ~_frozen(origin, frozen) & np.isfinite(origin.parameters)
        self.start = as_leaf(np.zeros(len(self._free)))

    def evaluate(self, position: Vector) -> tuple[Any, Vector]:
        parameters, xp = self._parameters(position), numpy_for(position)
        (seen, log_mass), (expected, log_z) = processes.total(self._data(parameters)), self._model(parameters)
        penalised = xp.where(self._free, parameters, 0)
        loss = self.size * log_z - log_mass + self._l2 * (penalised**2).sum(dtype=log_z.dtype)
        excess = (self.size * expected - seen).astype(parameters.dtype)
        slope = on_host(_pull_back(self._origin.structure, parameters, excess)) + 2 * self._l2 * penalised
        return loss if has_tracers(loss) else float(loss), as_leaf(xp.where(self._free, slope, 0))

    def model(self, position: Vector) -> Any:
        return self._origin.replace(parameters=as_leaf(self._parameters(position)))

    def _parameters(self, position: Vector) -> Any:
        return on_host(self._origin.parameters) + numpy_for(position).where(self._free, on_host(position), 0)


@jax.jit(static_argnums=0)
def _pull_back(structure: FactorList | Pairwise, parameters: Array, slope: Array) -> Array:
    return jax.vjp(structure.log_entries, parameters)[1](slope)[0]


def _frozen(origin: Any, frozen: Collection[Any]) -> Bool[np.ndarray, " parameter"]:
    structure, mask = origin.structure, np.zeros(len(origin.parameters), bool)
    parts: dict[Any, np.ndarray]
    if isinstance(structure, Pairwise):
        parts, wanted = (
            dict(zip(("biases", "couplings"), structure.split(mask), strict=True)),
            "'biases' or 'couplings'",
        )
    else:
        parts, wanted = (
            dict(enumerate(np.split(mask, structure.graph.entry_starts[1:-1]))),
            "positions of factors",
        )
    for part in [frozen] if isinstance(frozen, str | int) else frozen:
        if part not in parts:
            raise JpgmError(f"frozen: expected {wanted}, got {part!r}.")
        parts[part][...] = True
    return mask
