"""Evidence as arrays, and as a factor on each variable."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jpgm.core.indexing import take
from jpgm.core.tracing import AnyArray, numpy_for, on_host

UNOBSERVED = -1


class Evidence(NamedTuple):
    """Observed states, and for soft evidence a log likelihood for every state of every variable.

    `marks` are those of the `Zeros` of likelihoods that are traced.
    """

    states: Int[AnyArray, "*row variable"]
    log_likelihoods: Float[AnyArray, "*row state"] | None = None
    marks: Float[AnyArray, "*row state"] | None = None

    def rows(self, chosen: int | slice | np.ndarray) -> "Evidence":
        return jax.tree.map(lambda values: on_host(values)[chosen], self)


class StateList(NamedTuple):
    """Every state of some variables: its variable, that variable's size, its value and its flat position."""

    variable: Int[np.ndarray, " state"]
    size: Int[np.ndarray, " state"]
    value: Int[np.ndarray, " state"]
    position: Int[np.ndarray, " state"]


def list_states(all_sizes: Sequence[int], variables: Sequence[int] | None = None) -> StateList:
    sizes = np.array(all_sizes, np.int32)
    listed = np.arange(len(sizes)) if variables is None else np.array(variables)
    variable = np.repeat(listed, sizes[listed])
    value = np.arange(len(variable)) - np.repeat(np.cumsum(sizes[listed]) - sizes[listed], sizes[listed])
    fields = variable, sizes[variable], value, (np.cumsum(sizes) - sizes)[variable] + value
    return StateList(*(field.astype(np.int32) for field in fields))


def log_factors(states: StateList, evidence: Evidence, dtype: np.dtype) -> Float[Array, "state row"]:
    """Return -inf for states that the evidence rules out, and NaN for a variable with a bad id.

    Known values give a NumPy array.
    """
    xp = numpy_for(states, evidence)
    rows_of = take if xp is jnp else functools.partial(np.take, axis=0)
    seen = rows_of(xp.asarray(evidence.states).T, states.variable)
    allowed = (seen == states.value[:, None]) | (seen == UNOBSERVED)
    valid = (seen >= UNOBSERVED) & (seen < states.size[:, None])
    log = xp.where(valid, xp.where(allowed, 0, -np.inf), np.nan).astype(dtype)
    if evidence.log_likelihoods is None:
        return log
    return log + rows_of(xp.asarray(evidence.log_likelihoods).T, states.position).astype(dtype)
