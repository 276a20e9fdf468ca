"""Marginals by sampling: cases go to a sampler in batches, and its estimates become one result."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Int, PRNGKeyArray

from jpgm.core.errors import ImpossibleEvidenceError
from jpgm.core.progress import progress
from jpgm.core.tracing import require_eager
from jpgm.data.networks.variables import Variables
from jpgm.data.results import PerState, SampledMarginals
from jpgm.inference.evidence import UNOBSERVED, Evidence, list_states
from jpgm.inference.sampling.diagnostics import Estimate
from jpgm.models.networks.methods.interface import InferenceMethod, Query
from jpgm.runtime.devices import at_once, on_cpu
from jpgm.runtime.padding import round_down_to_power_of_two, round_up_to_power_of_two

# In a batch, an impossible case leaves the others their answers.
Outcome = Estimate | ImpossibleEvidenceError
# Takes a batch of cases, and their row numbers to fold into the key.
Estimator = Callable[[Evidence, PRNGKeyArray, Int[np.ndarray, " row"]], list[Outcome]]


def sampled_marginals(
    query: Query,
    method: InferenceMethod,
    estimate: Estimator,
    num_samples: int | None,
    has_chains: bool,
    least_rows: int = 1,
) -> SampledMarginals:
    name, cases, variables = type(method).__name__, query.cases, query.structure.variables
    message = f"method: {name} checks its draws on the host, so it cannot run under jit, vmap or grad."
    require_eager(message, query.parameters, cases.evidence, query.key)
    key, evidence, outcomes = query.required_key(method), jax.device_get(cases.evidence), list[Outcome]()
    # One case's draws fill a CPU's cache, and those of a large field fill an accelerator.
    batch_size = round_down_to_power_of_two(min(at_once(1) // 4, at_once(2**12) // sum(variables.sizes)))
    count, batch_size = len(evidence.states), max(batch_size, least_rows if on_cpu() else 1)
    # Rows that observe the same variables can share a plan.
    patterns = np.packbits(evidence.states == UNOBSERVED, axis=1)
    order = np.array(sorted(range(count), key=lambda row: patterns[row].tobytes()), np.int32)
    for first in progress(range(0, count, batch_size), "cases"):
        size = min(batch_size, count - first)
        rows = order.take(first + np.arange(round_up_to_power_of_two(size)), mode="clip")
        outcomes += estimate(evidence.rows(rows), key, rows)[:size]
    outcomes = [outcomes[at] for at in np.argsort(order)]
    if not cases.batch_shape and isinstance(outcomes[0], ImpossibleEvidenceError):
        raise outcomes[0]

    nan = np.full(sum(variables.sizes), np.nan)
    nothing = Estimate(nan, nan, nan, nan, num_samples or 0, 0, block_sizes=())
    found = [own if isinstance(own, Estimate) else nothing for own in outcomes]
    impossible = np.array([own is nothing for own in found], bool)
    cases.report_impossible(impossible, f"is impossible or too rare for {name}")
    states = list_states(variables.sizes, query.target_ids)
    certain = (evidence.states[:, states.variable] != UNOBSERVED) | (states.size == 1)
    shaped = certain.reshape(*cases.batch_shape, certain.shape[1])
    targets, dtype = variables.subset(query.target_ids), query.parameters.dtype
    return as_marginals(found, targets, states.position, shaped, dtype, has_chains)


def as_marginals(
    found: Sequence[Estimate],
    variables: Variables,
    positions: np.ndarray,
    certain: Bool[np.ndarray, "*row state"],
    dtype: np.dtype,
    has_chains: bool = True,
) -> SampledMarginals:
    """Gather the states at `positions` of each row's estimate. Those that are `certain` have no error."""
    batch_shape = certain.shape[:-1]

    def table(field: str, keep: np.ndarray | int = 1) -> PerState:
        values = np.reshape([getattr(own, field)[positions] for own in found], certain.shape) * keep
        return PerState(jax.device_put(values.astype(dtype)), variables)

    def per_case(field: str) -> Any:
        values = [getattr(own, field) for own in found]
        return np.reshape(values, batch_shape) if batch_shape else values[0]

    blocks = tuple(own.block_sizes or () for own in found) if batch_shape else found[0].block_sizes
    return SampledMarginals(
        array=table("mean").array,
        variables=variables,
        stderr=table("stderr", ~certain),
        ess=table("ess"),
        r_hat=table("r_hat") if has_chains else None,
        converged=per_case("converged"),
        num_samples=per_case("num_samples"),
        num_kept=per_case("num_kept"),
        block_sizes=blocks if has_chains else None,
    )
