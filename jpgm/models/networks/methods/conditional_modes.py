"""Approximate modes: iterated conditional modes, from a given start or from max-product's beliefs."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Int

from jpgm.core.errors import JpgmError
from jpgm.core.pytree import Pytree, static
from jpgm.core.tracing import AnyArray, has_tracers, numpy_for
from jpgm.data.cases import read_cases
from jpgm.inference.evidence import UNOBSERVED, Evidence, StateList, log_factors
from jpgm.inference.groups import Group, log_potential
from jpgm.inference.sampling import sites
from jpgm.models.networks.cases import Cases
from jpgm.models.networks.factorisation import Factorisation, Parameters
from jpgm.models.networks.methods.propagation import propagate, warn_if_unsettled
from jpgm.models.networks.methods.settings import BeliefPropagation, IteratedConditionalModes
from jpgm.runtime.batching import map_chunks, round_down_to_power_of_two
from jpgm.runtime.devices import at_once
from jpgm.runtime.parallel import count_workers

_NUMBERS_AT_ONCE = 2**18


class _Climb(Pytree):
    groups: list[Group]
    schedule: sites.Schedule
    states: StateList
    sizes: Int[AnyArray, " variable"]
    max_sweeps: int
    num_states: int = static()


class _Row(NamedTuple):
    """`preferences` rank each variable's states for the start. Failing those, it is `start`."""

    evidence: Evidence
    start: Any
    preferences: Any


def approximate_mode(
    structure: Factorisation,
    parameters: Parameters,
    cases: Cases,
    method: BeliefPropagation | IteratedConditionalModes,
) -> Int[Array, "row variable"]:
    """Tied beliefs can pick states that do not fit together, so max-product ends with a climb as well."""
    evidence = cases.evidence
    if has_tracers(parameters, evidence):
        parameters, evidence = lax.stop_gradient((parameters, evidence))
    if isinstance(method, BeliefPropagation):
        found = propagate(structure, parameters, evidence, method, maximise=True)
        rows, unsettled = _Row(evidence, None, found.log_beliefs), found.residual > method.tolerance
    else:
        rows, unsettled = _Row(evidence, _given_start(structure, cases, method.start), None), None
    best, settled, possible = _climb_all(structure, parameters, rows, method.max_iterations)
    if not has_tracers(possible):
        cases.report_impossible(
            ~possible, f"is impossible, or {type(method).__name__} found no state to fit it"
        )
        warn_if_unsettled(method, cases, possible & (~settled if unsettled is None else unsettled))
    return best


def local_modes(
    structure: Factorisation, parameters: Parameters, evidence: Evidence
) -> Int[Any, "row variable"]:
    """Where the default climb ends, or -1 if that is impossible."""
    parameters = lax.stop_gradient(parameters) if has_tracers(parameters) else parameters
    rows = _Row(evidence, None, None)
    return _climb_all(structure, parameters, rows, IteratedConditionalModes().max_iterations)[0]


def _climb_all(structure: Factorisation, parameters: Parameters, rows: _Row, max_sweeps: int) -> Any:
    sizes = np.array(structure.variables.sizes, np.int32)
    groups, states = structure.groups(parameters), structure.all_states
    climb = _Climb(groups, structure.schedule, states, sizes, max_sweeps, int(sizes.max()))
    wanted = min(at_once(_NUMBERS_AT_ONCE) // len(states.value), 256) if len(rows.evidence.states) > 1 else 1
    return map_chunks(_climb, climb, rows, round_down_to_power_of_two(wanted), 1, count_workers())


def _given_start(structure: Factorisation, cases: Cases, start: Any) -> Int[Any, "row variable"] | None:
    if start is None:
        return None
    ids, wanted = read_cases(structure.variables, start, "start"), cases.evidence.states.shape
    if ids.shape[:-1] not in ((), cases.batch_shape):
        raise JpgmError(f"start: it has the rows {ids.shape[:-1]}, and the evidence {cases.batch_shape}.")
    if not has_tracers(ids) and (ids == UNOBSERVED).any():
        raise JpgmError(
            "start: it needs a state for every variable, and -1 is none; spins have the ids 0 and 1."
        )
    return numpy_for(ids).broadcast_to(ids.reshape(-1, wanted[1]), wanted)


def _climb(climb: _Climb, rows: _Row) -> tuple[Array, Bool[Array, " row"], Bool[Array, " row"]]:
    def one(seen: Array, row: _Row) -> tuple[Array, Array, Array]:
        own = sites.own_factors(climb.groups, climb.sizes, seen, climb.num_states)
        ranks = (
            own if row.preferences is None else sites.own_factors([], climb.sizes, row.preferences, len(own))
        )
        start = ranks.argmax(axis=0).astype(jnp.int32) if row.start is None else row.start
        start = jnp.where(row.evidence.states == UNOBSERVED, start, row.evidence.states)
        best, settled = sites.Sites(climb.groups, climb.schedule, own).climb(start, climb.max_sweeps)
        score = (
            jnp.take_along_axis(own, best[None], axis=0).min() + log_potential(climb.groups, best[None])[0]
        )
        return jnp.where(score > -jnp.inf, best, UNOBSERVED), settled, score > -jnp.inf

    return jax.vmap(one)(log_factors(climb.states, rows.evidence, climb.groups[0].tables.dtype).T, rows)
