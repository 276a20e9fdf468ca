"""Marginals by sampling, for one case or a batch."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jpgm.core.checks import check_key
from jpgm.core.errors import ImpossibleEvidenceError, JpgmError
from jpgm.core.tracing import is_traced
from jpgm.data.results import PerState, SampledMarginals
from jpgm.inference.evidence import UNOBSERVED, Evidence, list_states
from jpgm.models.networks.cases import Cases
from jpgm.models.networks.factorisation import Factorisation, Parameters
from jpgm.models.networks.methods.settings import Gibbs, Sampler
from jpgm.models.networks.sampling import importance
from jpgm.models.networks.sampling.estimates import CaseEstimate
from jpgm.models.networks.structure import Structure
from jpgm.runtime.progress import progress


def sampled_marginals(
    structure: Factorisation,
    parameters: Parameters,
    cases: Cases,
    targets: Sequence[int],
    method: Sampler,
    key: PRNGKeyArray | None,
) -> SampledMarginals:
    name = type(method).__name__
    if key is None:
        raise JpgmError(f"key: {name} draws random numbers; pass key=jax.random.key(0).")
    if is_traced(parameters, cases.evidence, key):
        raise JpgmError(
            f"method: {name} checks its draws on the host, so it cannot run under jit, vmap or grad."
        )
    key = check_key(key)
    states = list_states(structure.variables.sizes, targets)

    found: list[CaseEstimate] = []
    for row in progress(range(len(cases.evidence.states)), "cases"):
        case = Evidence(*(None if array is None else array[row] for array in cases.evidence))  # type: ignore[arg-type]
        try:
            found.append(_estimate(structure, parameters, case, method, jax.random.fold_in(key, row)))
        except ImpossibleEvidenceError:
            if not cases.batch_shape:
                raise
            nothing = np.full(sum(structure.variables.sizes), np.nan)
            found.append(
                CaseEstimate(nothing, nothing, nothing, nothing, False, method.num_samples or 0, 0, ())
            )
    cases.report_impossible(
        np.array([not one.num_kept for one in found], bool), f"is impossible or too rare for {name}"
    )

    def table(field: str) -> np.ndarray:
        values = [getattr(one, field)[states.position] for one in found]
        return np.reshape(values, (len(found), len(states.position))).astype(parameters.dtype)

    def per_case(field: str) -> Any:
        values = [getattr(one, field) for one in found]
        return np.reshape(values, cases.batch_shape) if cases.batch_shape else values[0]

    variables = structure.variables.subset(targets)
    certain = (cases.evidence.states[:, states.variable] != UNOBSERVED) | (states.size == 1)
    is_gibbs = isinstance(method, Gibbs)
    block_sizes: Any = tuple(one.block_sizes for one in found) if cases.batch_shape else found[0].block_sizes
    return SampledMarginals(
        array=cases.unflatten(table("mean")),
        variables=variables,
        stderr=PerState(cases.unflatten(table("stderr") * ~certain), variables),
        ess=PerState(cases.unflatten(table("ess")), variables),
        r_hat=PerState(cases.unflatten(table("r_hat")), variables) if is_gibbs else None,
        converged=per_case("converged"),
        num_samples=per_case("num_samples"),
        num_kept=per_case("num_kept"),
        block_sizes=block_sizes if is_gibbs else None,
    )


def _estimate(
    structure: Factorisation, parameters: Any, case: Evidence, method: Sampler, key: PRNGKeyArray
) -> CaseEstimate:
    if not isinstance(method, Gibbs):
        if not isinstance(structure, Structure):
            raise JpgmError(
                f"method: {type(method).__name__} draws parents first, and a Markov network has none; "
                "use jpgm.Gibbs() or jpgm.BeliefPropagation()."
            )
        return importance.estimate(structure, parameters, case, method, key)
    # NumPyro is slow to import, and exact queries never need it.
    from jpgm.models.networks.sampling import gibbs_runs

    return gibbs_runs.estimate(structure, parameters, case, method, key)
