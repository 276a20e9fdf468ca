"""Gibbs sampling one variable at a time, for Markov networks too large to plan blocks for."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Int, PRNGKeyArray

from jpgm.core.errors import ImpossibleEvidenceError
from jpgm.inference.evidence import Evidence, StateList, log_factors
from jpgm.inference.exact.choices import invert
from jpgm.inference.sampling import sites
from jpgm.inference.sampling.checkerboard import MOST_STATES, Checkerboard
from jpgm.inference.sampling.kernel import Step
from jpgm.inference.sampling.tallies import Sampler
from jpgm.models.networks.factorisation import Factorisation, Parameters
from jpgm.models.networks.fields import Pairwise
from jpgm.models.networks.methods.settings import Gibbs
from jpgm.models.networks.structure import Structure

MOST_VARIABLES_FOR_BLOCKS = 1000


def suits(structure: Factorisation, parameters: Parameters, method: Gibbs) -> bool:
    """Single variables can reach every state as long as no factor on several of them has a zero."""
    return (
        not isinstance(structure, Structure)
        and isinstance(method.blocks, str)
        and len(structure.variables.sizes) > MOST_VARIABLES_FOR_BLOCKS
        and not any(np.isneginf(g.tables).any() for g in structure.groups(parameters) if len(g.scopes) > 1)
    )


def set_up(
    structure: Factorisation, parameters: Parameters, case: Evidence
) -> tuple[Sampler, Callable[[PRNGKeyArray, int], Array]]:
    """Return the sampler, and `start(key, num_chains)`."""
    groups, sizes = structure.groups(parameters), np.array(structure.variables.sizes, np.int32)
    seen = _evidence_factors(structure.all_states, case, parameters.dtype)
    own = sites.own_factors(groups, sizes, seen, int(sizes.max()))
    if np.isneginf(np.asarray(own)).all(axis=0).any():
        raise ImpossibleEvidenceError("evidence: it has probability zero, so there is no posterior.")
    sampler: Sampler
    if isinstance(structure, Pairwise) and structure.is_grid and len(own) <= MOST_STATES:
        by_pixel = np.asarray(own).reshape(-1, *structure.variables.shape)
        sampler = Checkerboard.of(
            by_pixel, structure.split(parameters)[1], structure.pattern.astype(own.dtype)
        )
    else:
        sampler = jax.device_put(sites.Sites(groups, structure.schedule, own))
    return sampler, functools.partial(_starts, own)


def as_step(sampler: Sampler) -> Step:
    def move(key: PRNGKeyArray, states: Array) -> Array:
        return sampler.unpack(sampler.sweep(key, sampler.pack(states)))

    return lambda key, states: jax.vmap(move)(jax.random.split(key, len(states)), states)


@functools.partial(jax.jit, static_argnames="dtype")
def _evidence_factors(states: StateList, case: Evidence, dtype: np.dtype) -> Array:
    return log_factors(states, jax.tree.map(lambda row: row[None], case), dtype)[:, 0]


@functools.partial(jax.jit, static_argnames="num_chains")
def _starts(own: Array, key: PRNGKeyArray, num_chains: int) -> Int[Array, "chain variable"]:
    """Of every four chains, two start uniformly, one by each variable's own factors, and one all alike.

    Ordered starts find a phase that disordered ones could take for ever to reach.
    """
    allowed, likely = (own > -jnp.inf).astype(own.dtype), jnp.exp(own - own.max(axis=0, keepdims=True))

    def start(chain: Array) -> Array:
        uniforms = jax.random.uniform(jax.random.fold_in(key, chain), own.shape[1:], own.dtype)
        drawn, state = invert(jnp.where(chain % 4 == 1, likely, allowed), uniforms), chain // 4 % len(own)
        return jnp.where((chain % 4 == 3) & (allowed[state] > 0), state, drawn).astype(
            np.min_scalar_type(-len(own) - 1)
        )

    return jax.lax.map(start, jnp.arange(num_chains))
