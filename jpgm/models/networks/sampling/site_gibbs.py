"""Gibbs sampling one variable at a time, for Markov networks too large to plan blocks for."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Int, PRNGKeyArray

from jpgm.inference.evidence import Evidence, StateList, log_factors
from jpgm.inference.exact.choices import invert
from jpgm.inference.groups import Group
from jpgm.inference.sampling import sites
from jpgm.inference.sampling.checkerboard import MOST_STATES, Checkerboard
from jpgm.models.networks.factorisation import Factorisation, Parameters
from jpgm.models.networks.fields import Pairwise
from jpgm.runtime.executor import compiled

MOST_VARIABLES_FOR_BLOCKS = 1000


def suits(structure: Factorisation, parameters: Parameters) -> bool:
    """Single variables can reach every state as long as no factor on several of them has a zero."""
    return (
        not structure.is_directed
        and len(structure.variables.sizes) > MOST_VARIABLES_FOR_BLOCKS
        and not any(np.isneginf(g.tables).any() for g in structure.groups(parameters) if len(g.scopes) > 1)
    )


def set_up(
    structure: Factorisation, parameters: Parameters, case: Evidence
) -> tuple[sites.SiteSampler, Callable[[PRNGKeyArray, int], Array], bool]:
    """Return the sampler, `start(key, num_chains)`, and whether the evidence is possible."""
    groups, sizes = structure.groups(parameters), np.array(structure.variables.sizes, np.int32)
    own = _own_factors(groups, sizes, structure.all_states, case, int(sizes.max()))
    sampler: sites.SiteSampler
    if isinstance(structure, Pairwise) and structure.is_grid and len(own) <= MOST_STATES:
        by_pixel = np.asarray(own).reshape(-1, *structure.variables.shape)
        pattern = structure.pattern.astype(own.dtype)
        sampler = Checkerboard.of(by_pixel, structure.split(parameters)[1], pattern)
    else:
        sampler = sites.Sites(groups, structure.schedule, own)
    return sampler, functools.partial(_starts, own), not np.isneginf(np.asarray(own)).all(axis=0).any()


@functools.partial(compiled, static_argnums=4)
def _own_factors(
    groups: list[Group], sizes: np.ndarray, states: StateList, case: Evidence, width: int
) -> sites.Own:
    seen = log_factors(states, jax.tree.map(lambda row: row[None], case), groups[0].tables.dtype)
    return sites.own_factors(groups, sizes, seen[:, 0], width)


@functools.partial(jax.jit, static_argnames="num_chains")
def _starts(own: Array, key: PRNGKeyArray, num_chains: int) -> Int[Array, "chain variable"]:
    """Of every four chains, two start uniformly, one by each variable's own factors, and one all alike.

    Ordered starts find a phase that disordered ones could take for ever to reach.
    """
    allowed, likely = (own > -jnp.inf).astype(own.dtype), jnp.exp(own - own.max(axis=0, keepdims=True))
    dtype = np.min_scalar_type(-len(own) - 1)

    def start(chain: Array) -> Array:
        uniforms = jax.random.uniform(jax.random.fold_in(key, chain), own.shape[1:], own.dtype)
        drawn, state = invert(jnp.where(chain % 4 == 1, likely, allowed), uniforms), chain // 4 % len(own)
        return jnp.where((chain % 4 == 3) & (allowed[state] > 0), state, drawn).astype(dtype)

    return jax.lax.map(start, jnp.arange(num_chains))
