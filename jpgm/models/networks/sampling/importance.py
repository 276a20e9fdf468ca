"""Rejection sampling and likelihood weighting."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray

from jpgm.core.errors import ImpossibleEvidenceError
from jpgm.core.indexing import take
from jpgm.inference.evidence import Evidence
from jpgm.inference.sampling.diagnostics import ENOUGH_DRAWS, with_room_for_the_unseen
from jpgm.models.networks.methods.settings import ForwardSampling, Importance
from jpgm.models.networks.sampling.ancestral import Ancestral, ancestral
from jpgm.models.networks.sampling.estimates import CaseEstimate
from jpgm.models.networks.sampling.weight_bound import log_mean_square_bound
from jpgm.models.networks.structure import Structure
from jpgm.runtime.progress import progress


class _Sums(NamedTuple):
    """Sums over draws of the weight (row 0) and its square (row 1), in units of exp(log_unit)."""

    log_unit: Float[Array, ""]
    by_state: Float[Array, "2 state"]
    kept: Int[Array, ""]


def estimate(
    structure: Structure, log_entries: Array, evidence: Evidence, method: Importance, key: PRNGKeyArray
) -> CaseEstimate:
    """Estimate the marginals of one case from weighted draws.

    p = sum w x / sum w,   stderr^2 = sum w^2 (x - p)^2 / (sum w)^2,   ess = (sum w)^2 / sum w^2
    """
    sampler = ancestral(structure, log_entries)
    reject = isinstance(method, ForwardSampling)
    factors = sampler.evidence_factors(evidence)
    unit, by_state, kept = -np.inf, np.zeros((2, len(factors))), 0
    for done in progress(range(0, method.num_samples, sampler.count), "sampling"):
        wanted = min(sampler.count, method.num_samples - done)
        sums = jax.device_get(
            _sums(sampler, key, np.int32(done // sampler.count), np.int32(wanted), factors, reject)
        )
        if sums.kept:
            previous, unit = unit, max(unit, float(sums.log_unit))
            powers = np.array([[1], [2]])
            by_state = by_state * np.exp(powers * (previous - unit)) + sums.by_state * np.exp(
                powers * (sums.log_unit - unit)
            )
            kept += int(sums.kept)
    if not kept:
        advice = "jpgm.LikelihoodWeighting() or jpgm.Gibbs()" if reject else "jpgm.Gibbs()"
        raise ImpossibleEvidenceError(
            f"evidence: {type(method).__name__} kept 0 of {method.num_samples:,} draws. "
            f"The evidence is impossible or too rare for it; try an exact method, {advice}."
        )

    graph = structure.graph
    total, total_squares = np.repeat(
        np.add.reduceat(by_state, graph.state_starts[:-1], axis=1), graph.sizes, axis=1
    )
    mean = by_state[0] / total
    spread = by_state[1] * (1 - mean) ** 2 + (total_squares - by_state[1]) * mean**2
    ess = total**2 / total_squares
    trusted = ess[0]
    if not reject:
        tables, soft = np.asarray(log_entries, np.float64), np.asarray(factors, np.float64)
        log_mean_square = log_mean_square_bound(structure, tables, np.asarray(evidence.states), soft)
        log_ess = 2 * (np.log(total[0]) + unit) - np.log(method.num_samples) - log_mean_square
        trusted = np.exp(min(np.log(trusted), log_ess))
    stderr = with_room_for_the_unseen(np.sqrt(spread) / total, max(trusted, 1.0))
    return CaseEstimate(mean, stderr, ess, None, bool(trusted >= ENOUGH_DRAWS), method.num_samples, kept)


@functools.partial(jax.jit, static_argnames="reject")
def _sums(
    sampler: Ancestral, key: PRNGKeyArray, number: Array, wanted: Array, factors: Array, reject: bool
) -> _Sums:
    key, accept_key = jax.random.split(jax.random.fold_in(key, number))
    drawn, log_sums = sampler.draw(key, None if reject else factors)
    held = take(drawn, sampler.states.variable) == sampler.states.value[:, None]
    if reject:
        chance = jnp.exp(jnp.where(held, factors[:, None], 0).sum(axis=0))
        log_weights = jnp.where(jax.random.uniform(accept_key, chance.shape) < chance, 0, -jnp.inf)
    else:
        # Measured from each variable's largest, the terms stay small enough for float32 to add.
        tops = jnp.nan_to_num(log_sums.max(axis=1), neginf=0)
        log_weights = (log_sums - tops[:, None]).sum(axis=0)
    log_weights = jnp.where(jnp.arange(sampler.count) < wanted, log_weights, -jnp.inf)
    kept = log_weights > -jnp.inf
    log_unit = jnp.where(kept.any(), log_weights.max(), 0)
    weights = jnp.exp(log_weights - log_unit).astype(factors.dtype)
    by_state = jnp.matmul(jnp.stack([weights, weights**2]), held.T.astype(weights.dtype), precision="highest")
    return _Sums(log_unit if reject else log_unit + tops.sum(), by_state, kept.sum())
