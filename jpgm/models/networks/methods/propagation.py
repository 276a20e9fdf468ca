"""Belief propagation on a network: two passes on a forest, and iteration on anything else."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from jpgm.core.errors import TooLargeError, listing, warn
from jpgm.core.tracing import has_tracers, numpy_for
from jpgm.core.zeros import probe_of, steepened
from jpgm.inference.evidence import Evidence, list_states
from jpgm.inference.exact import queries as exact
from jpgm.inference.exact.query_plans import OverBudgetError
from jpgm.inference.propagation import loopy
from jpgm.models.networks.cases import Cases
from jpgm.models.networks.factorisation import Factorisation, Parameters
from jpgm.models.networks.methods.beliefs import Beliefs
from jpgm.models.networks.methods.settings import BeliefPropagation

_LEAN = 2.0


def beliefs(
    structure: Factorisation,
    parameters: Parameters,
    cases: Cases,
    targets: Sequence[int],
    method: BeliefPropagation,
    maximise: bool,
) -> Beliefs:
    found = propagate(structure, parameters, cases.evidence, method, maximise)
    if not has_tracers(found):
        cases.report_impossible(np.isneginf(found.log_mass))
    variables, logs = structure.variables.subset(targets), found.log_beliefs
    if variables is not structure.variables:
        logs = logs[:, list_states(structure.variables.sizes, targets).position]
    xp = numpy_for(logs)
    # XLA can turn the exponential of a constant NaN into any number.
    results = xp.where(xp.isnan(logs), np.nan, xp.exp(logs)), found.log_mass
    array, log_mass = _with_slopes_at_zeros(results, structure, parameters, cases, targets, method, maximise)
    return Beliefs(
        array=cases.unflatten(array),
        variables=variables,
        converged=cases.unflatten((found.residual <= method.tolerance) & (found.log_mass > -np.inf)),
        residual=cases.unflatten(found.residual),
        num_iterations=cases.unflatten(found.num_iterations),
        log_partition=cases.unflatten(log_mass + cases.log_scale),
        log_messages=cases.unflatten(steepened(found.log_messages, probe_of(cases.zeros))),
        evidence=Evidence(*(None if rows is None else cases.unflatten(rows) for rows in cases.evidence)),  # type: ignore[arg-type]
        structure=structure,
        exact=structure.is_forest,
    )


def log_masses(
    structure: Factorisation,
    parameters: Parameters,
    cases: Cases,
    method: BeliefPropagation,
    mode: Any = None,
) -> Any:
    """With a `mode`, also start from there, and keep the fixed point of lower Bethe free energy."""
    found = propagate(structure, parameters, cases.evidence, method, maximise=False)
    log_mass, unsettled = found.log_mass, found.residual > method.tolerance
    if mode is not None:
        states, xp = structure.all_states, numpy_for(found, mode)
        lean = xp.where(mode[np.asarray(states.variable)] == np.asarray(states.value), 0, -_LEAN)
        other = propagate(structure, parameters, cases.evidence, method, False, lean.astype(parameters.dtype))
        better = (other.residual <= method.tolerance) & (unsettled | (other.log_mass > log_mass))
        log_mass, unsettled = xp.where(better, other.log_mass, log_mass), unsettled & ~better
    warn_if_unsettled(method, cases, unsettled)
    return _with_slopes_at_zeros((None, log_mass), structure, parameters, cases, (), method, False)[1]


def propagate(
    structure: Factorisation,
    parameters: Parameters,
    evidence: Evidence,
    method: BeliefPropagation,
    maximise: bool,
    lean: Any = None,
) -> loopy.Propagated:
    try:
        if structure.is_forest:
            return _two_passes(structure, parameters, evidence, method, maximise)
        numbers = loopy.check_memory(structure.wiring, parameters.dtype.itemsize, method.max_bytes)
    except OverBudgetError as error:
        raise TooLargeError(
            f"Belief propagation {error}. Raise the limit with jpgm.BeliefPropagation(max_bytes=...), "
            "or use jpgm.Gibbs() or jpgm.IteratedConditionalModes()."
        ) from None
    problem = loopy.Loopy(
        groups=structure.groups(parameters),
        states=structure.all_states,
        targets=structure.message_targets,
        lean=lean,
        damping=method.damping,
        tolerance=method.tolerance,
        max_iterations=method.max_iterations,
        maximise=maximise,
        num_variables=len(structure.variables.sizes),
    )
    return loopy.propagate(problem, evidence, numbers, method.max_bytes)


def warn_if_unsettled(method: Any, cases: Cases, unsettled: Bool[Any, " row"]) -> None:
    """For results that are plain arrays, and so cannot say it themselves."""
    if not has_tracers(unsettled) and unsettled.any():
        rows = f" in row {listing(np.flatnonzero(unsettled))}" if cases.batch_shape else ""
        advice = "max_iterations or damping" if isinstance(method, BeliefPropagation) else "max_iterations"
        warn(f"{type(method).__name__} did not converge{rows}, so the result may be off; raise its {advice}.")


def _with_slopes_at_zeros(
    beliefs_and_log_mass: tuple[Any, Any],
    structure: Factorisation,
    parameters: Parameters,
    cases: Cases,
    targets: Sequence[int],
    method: BeliefPropagation,
    maximise: bool,
) -> tuple[Any, Any]:
    """Messages are logarithms, which lose those slopes. On a forest, the exact tables have them."""
    if cases.zeros is None or not structure.is_forest:
        return steepened(beliefs_and_log_mass, probe_of(cases.zeros))
    part, log_entries = structure.graph.whole(), structure.log_entries(parameters)
    problem = exact.Problem(part, log_entries, cases.evidence, method.max_bytes, cases.zeros)
    return exact.tables(problem, tuple(zip(targets)), bool(targets), maximise)


def _two_passes(
    structure: Factorisation,
    parameters: Parameters,
    evidence: Evidence,
    method: BeliefPropagation,
    maximise: bool,
) -> loopy.Propagated:
    graph = structure.graph
    problem = exact.Problem(graph.whole(), structure.log_entries(parameters), evidence, method.max_bytes)
    logs, log_mass = exact.messages(problem, maximise)
    log_beliefs, log_messages = logs[:, : graph.state_starts[-1]], logs[:, graph.state_starts[-1] :]
    zeros = np.zeros(len(log_mass), parameters.dtype)
    ones = np.ones(len(log_mass), np.int32)
    return loopy.Propagated(log_beliefs, log_messages[:, _grouped_order(structure)], log_mass, zeros, ones)  # type: ignore[arg-type]


def _grouped_order(structure: Factorisation) -> Int[np.ndarray, " message"]:
    """Where each number of the loopy layout lies, when messages go factor after factor."""
    graph = structure.graph
    first_links = np.cumsum([0, *map(len, graph.scopes)])
    starts = np.cumsum([0, *(size for scope in graph.scopes for size in graph.shape(scope))])
    links = [
        wired._replace(scopes=first_links[wired.factors] + np.arange(len(wired.shape))[:, None])
        for wired in structure.wiring
    ]
    return loopy.lay_out(links, starts)
