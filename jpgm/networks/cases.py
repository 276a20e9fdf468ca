"""Evidence as users give it, checked and turned into arrays."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Int

from jpgm.core.checks import as_real_array, log_on_host
from jpgm.core.errors import JpgmError, listing
from jpgm.core.impossible import report_impossible
from jpgm.core.probabilities import safe_log
from jpgm.core.tracing import float_dtype, has_tracers, numpy_for, on_host, reshaped
from jpgm.core.zeros import Zeros, probe_of
from jpgm.data.variables import Variables
from jpgm.data.vocabulary import narrow_ids
from jpgm.factor_graph.evidence import UNOBSERVED, Evidence
from jpgm.networks import frames


class Cases(NamedTuple):
    """Evidence with one row a case, and the shape the caller's batch had: () for a single case.

    `soft` lists the variables with likelihoods. Each likelihood is scaled to a largest value of 1,
    and `log_scale` is what that took out. `zeros` marks the network's entries, and its probe
    also covers the likelihoods.
    """

    evidence: Evidence
    batch_shape: tuple[int, ...]
    soft: tuple[int, ...]
    log_scale: Any
    zeros: Zeros | None = None

    def unflatten(self, rows: Any, shape: tuple[int, ...] | None = None) -> Array:
        """Give a result with one row a case the caller's batch shape."""
        return reshaped(rows, ..., (*self.batch_shape, *(rows.shape[1:] if shape is None else shape)))

    def report_impossible(
        self, impossible: Bool[np.ndarray, " row"], reason: str = "has probability zero"
    ) -> None:
        report_impossible(impossible, bool(self.batch_shape), reason)


def parse_cases(variables: Variables, x: Any, likelihoods: Mapping[str, Any] | None = None) -> Cases:
    if likelihoods is not None and not isinstance(likelihoods, Mapping):
        raise JpgmError(
            f"likelihoods: expected a dict from variable to likelihoods, got {type(likelihoods).__name__}."
        )
    soft = dict(likelihoods or {})
    if isinstance(x, Mapping):
        given = {
            name: value
            for name, value in x.items()
            if isinstance(value, Mapping | list | tuple) or np.ndim(value)
        }
        if twice := given.keys() & soft.keys():
            raise JpgmError(f"likelihoods: {listing(sorted(twice))} already has likelihoods in the evidence.")
        soft |= given
        x = {name: value for name, value in x.items() if name not in given}
    states = parse_states(variables, x, "evidence")
    if not soft:
        return Cases(Evidence(states.reshape(-1, states.shape[-1])), states.shape[:-1], (), 0.0)

    values = {variables.position(name, "evidence"): _likelihood(variables, name, soft[name]) for name in soft}
    logs = {v: safe_log(own) if has_tracers(own) else log_on_host(own) for v, own in values.items()}
    batch_shape = _common_batch_shape([states, *logs.values()], "the evidence and its likelihoods")
    xp = numpy_for(logs)
    scales = {
        v: (jax.lax.stop_gradient(log) if xp is jnp else log).max(axis=-1, keepdims=True)
        for v, log in logs.items()
    }

    def side_by_side(own: Mapping[int, Any]) -> Any:
        columns = [xp.broadcast_to(own.get(v, 0.0), (*batch_shape, n)) for v, n in enumerate(variables.sizes)]
        return xp.concatenate(columns, axis=-1).astype(float_dtype())

    log_likelihoods = side_by_side({v: logs[v] - scales[v] for v in logs})
    found = {v: Zeros.find(own, own / jnp.exp(scales[v])) for v, own in values.items() if has_tracers(own)}
    probe = probe_of(found)
    marks = None if probe is None else side_by_side({v: own.marks for v, own in found.items() if own})
    log_scale = sum(xp.broadcast_to(scale[..., 0], batch_shape) for scale in scales.values())
    states = numpy_for(states).broadcast_to(states, (*batch_shape, states.shape[-1]))
    evidence = jax.tree.map(lambda x: x.reshape(-1, x.shape[-1]), Evidence(states, log_likelihoods, marks))
    zeros = None if probe is None else Zeros(None, probe)
    return Cases(evidence, batch_shape, tuple(logs), xp.reshape(log_scale, -1).astype(float_dtype()), zeros)


def parse_states(variables: Variables, x: Any, where: str) -> Int[Array | np.ndarray, "*row variable"]:
    """Accept None, a dict of state names, a DataFrame of them, or state ids with -1 for unobserved."""
    if x is None or isinstance(x, Mapping):
        states = np.full(len(variables.sizes), UNOBSERVED, np.int32)
        for name, state in (x or {}).items():
            position = variables.position(name, where)
            states[position] = variables.state_position(name, state, where)
        return states
    if hasattr(x, "columns"):
        return frames.encode(variables, x)
    # A Series or a list of numbers could be state names, or be in another order.
    if not isinstance(x, np.ndarray | jax.Array) or not jnp.issubdtype(x.dtype, jnp.integer):
        found = f"{x.dtype} values" if isinstance(x, np.ndarray | jax.Array) else f"a {type(x).__name__}"
        raise JpgmError(
            f"{where}: expected a dict of state names, a DataFrame, or an integer array from net.encode; "
            f"got {found}."
        )
    shape, count = variables.shape, len(variables.sizes)
    if x.shape[-len(shape) :] != shape:
        wanted = (
            f"a grid of the shape {shape}" if shape[1:] else f"one column for each of the {count} variables"
        )
        raise JpgmError(f"{where}: expected {wanted}, got the shape {x.shape}.")
    x = on_host(x).reshape(*x.shape[: -len(shape)], count)
    if has_tracers(x):
        return narrow_ids(x)
    ids = np.asarray(x)
    rows = ids.reshape(-1, ids.shape[-1])
    bad = (rows < UNOBSERVED) | (rows >= np.array(variables.sizes))
    if bad.any():
        row, position = np.argwhere(bad)[0]
        raise JpgmError(
            f"{where}: row {row} gives {variables.names[position]} the state id {rows[row, position]}; "
            f"its ids are 0 to {variables.sizes[position] - 1}, or -1 for unobserved."
        )
    return ids.astype(np.int32, copy=False)


def merge_hidden(variables: Variables, cases: Cases, hidden: Any) -> Cases:
    """Observe `hidden` as well. Where it contradicts the evidence, the case has probability zero."""
    more = parse_states(variables, hidden, "hidden")
    xp = numpy_for(cases.evidence, more)
    seen = cases.evidence.states.reshape(*cases.batch_shape, len(variables.sizes))
    batch_shape = _common_batch_shape([seen, more], "the evidence and hidden")
    seen, more = (
        xp.broadcast_to(ids, (*batch_shape, ids.shape[-1])).reshape(-1, ids.shape[-1]) for ids in (seen, more)
    )
    clash = ((seen != UNOBSERVED) & (more != UNOBSERVED) & (seen != more)).any(axis=1)
    soft = jax.tree.map(lambda x: xp.broadcast_to(x, (len(seen), x.shape[1])), cases.evidence[1:])
    return cases._replace(
        evidence=Evidence(xp.where(seen == UNOBSERVED, more, seen), *soft),
        batch_shape=batch_shape,
        log_scale=xp.where(clash, -np.inf, cases.log_scale).astype(float_dtype()),
    )


def _common_batch_shape(arrays: list[Any], what: str) -> tuple[int, ...]:
    shapes = {array.shape[:-1] for array in arrays} - {()}
    if len(shapes) > 1:
        raise JpgmError(f"evidence: {what} have different numbers of rows: {listing(sorted(shapes))}.")
    return shapes.pop() if shapes else ()


def _likelihood(variables: Variables, name: str, values: Any) -> Any:
    where, states = f"likelihoods of {name}", variables.states[name]
    if hasattr(values, "to_dict"):
        values = dict(values.items())
    if isinstance(values, Mapping):
        for state in values:
            variables.state_position(name, state, "evidence")
        if missing := [state for state in states if state not in values]:
            raise JpgmError(f"{where}: there is none for {listing(missing)}.")
        ordered = [values[state] for state in states]
        values = (
            jnp.stack(ordered, axis=-1)
            if has_tracers(ordered)
            else np.moveaxis(as_real_array(where, ordered), 0, -1)
        )
    traced = has_tracers(values)
    values = jnp.asarray(values, float_dtype()) if traced else as_real_array(where, values)
    if values.shape[-1:] != (len(states),):
        raise JpgmError(
            f"{where}: expected a number for each of {listing(states)}, got the shape {values.shape}."
        )
    if traced:
        return values
    if not (np.isfinite(values) & (values >= 0)).all() or not values.any(axis=-1).all():
        raise JpgmError(f"{where}: they must be finite, not negative, and not all zero.")
    return values
