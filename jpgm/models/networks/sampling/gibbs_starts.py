"""Where Gibbs chains start. No diagnostic can see a mode that no chain found, so the starts differ widely."""

import collections
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int, PRNGKeyArray

from jpgm.core.tracing import AnyArray, numpy_for
from jpgm.inference.evidence import UNOBSERVED, Evidence
from jpgm.inference.graph import FactorGraph, row_major_strides
from jpgm.inference.groups import wire
from jpgm.inference.sampling.gibbs import States, Sweep
from jpgm.models.networks.sampling.ancestral import Ancestral, ancestral
from jpgm.models.networks.structure import Structure
from jpgm.runtime.executor import compiled

_ATTEMPTS = 64
_ANNEALING_SWEEPS = 500
# So many children that agree with a variable can hold it in one state.
_HUB_CHILDREN = 4


def spread_starts(
    structure: Structure,
    log_entries: Float[AnyArray, " entry"],
    evidence: Evidence,
    flat: Sweep,
    key: PRNGKeyArray,
    num_chains: int,
) -> States:
    """Half the chains start uniformly, a quarter in likely states, and a quarter with hubs in any state.

    `flat` is a sweep that gives all possible states the same weight.
    """
    uniform_key, likely_key, hub_key = jax.random.split(key, 3)
    starts = _uniform(flat, evidence.states, uniform_key, num_chains)
    sampler = ancestral(structure, log_entries)
    level = ancestral(structure, _with_level_hubs(structure, log_entries))
    starts = _overwrite(starts, 1, *_forward(sampler, evidence, likely_key, np.True_, num_chains))
    return _overwrite(starts, 3, *_forward(level, evidence, hub_key, np.False_, num_chains))


def forward_starts(
    structure: Structure,
    log_entries: Float[AnyArray, " entry"],
    evidence: Evidence,
    key: PRNGKeyArray,
    num_chains: int,
) -> States:
    """For blocks too small to find a possible state by themselves."""
    return _forward(ancestral(structure, log_entries), evidence, key, np.False_, num_chains)[0]


def field_starts(
    graph: FactorGraph,
    flat: Sweep,
    observed: Int[np.ndarray, " variable"],
    key: PRNGKeyArray,
    num_chains: int,
) -> States:
    """Chains start uniformly, but every fourth with all variables alike, where that is possible.

    Ordered starts find a phase that disordered ones could take for ever to reach.
    """
    starts = _uniform(flat, observed, key, num_chains)
    state = np.arange(num_chains)[:, None] // 4 % max(graph.sizes)
    alike = np.where(observed == UNOBSERVED, np.minimum(state, np.array(graph.sizes) - 1), observed)
    taken = (np.arange(num_chains) % 4 == 3) & _are_possible(graph, np.asarray(flat.log_entries) < 0, alike)
    return jnp.where(taken[:, None], alike.astype(np.int32), starts)


def searched_starts(
    graph: FactorGraph,
    sweep: Sweep,
    observed: Int[np.ndarray, " variable"],
    key: PRNGKeyArray,
    num_chains: int,
) -> States:
    """With no tables to draw from in order, small blocks anneal towards states that meet no zero."""
    zeros = np.isneginf(np.asarray(sweep.log_entries))
    states = _anneal(
        sweep.replace(log_entries=-zeros.astype(sweep.log_entries.dtype)), observed, key, num_chains
    )
    possible = _are_possible(graph, zeros, states)
    return jnp.where(possible[:, None], states, states[possible.argmax()][None])


def _are_possible(
    graph: FactorGraph, zeros: Bool[np.ndarray, " entry"], states: Int[AnyArray, "chain variable"]
) -> Bool[AnyArray, " chain"]:
    possible, xp = np.ones(len(states), bool), numpy_for(states)
    for wired in wire(graph):
        offsets = states[:, wired.scopes] * np.array(row_major_strides(wired.shape), int)[None, :, None]
        at = np.take(graph.entry_starts, wired.factors)[None] + offsets.sum(axis=1)
        possible = possible & ~xp.asarray(zeros)[at].any(axis=1)
    return possible


@functools.partial(compiled, static_argnums=3, one_core=False)
def _anneal(broken: Sweep, observed: AnyArray, key: PRNGKeyArray, num_chains: int) -> States:
    def cool(states: States, step: tuple[PRNGKeyArray, Array]) -> tuple[States, None]:
        return broken.replace(log_entries=broken.log_entries * step[1]).move(step[0], states), None

    penalties = jnp.geomspace(0.5, 50, _ANNEALING_SWEEPS, dtype=broken.log_entries.dtype)
    first = jnp.tile(jnp.maximum(observed, 0), (num_chains, 1))
    return lax.scan(cool, first, (jax.random.split(key, len(penalties)), penalties))[0]


def _with_level_hubs(
    structure: Structure, log_entries: Float[AnyArray, " entry"]
) -> Float[AnyArray, " entry"]:
    graph, entries = structure.graph, np.array(log_entries)
    children = collections.Counter(parent for scope in graph.scopes for parent in scope[:-1])
    for hub in (variable for variable, count in children.items() if count >= _HUB_CHILDREN):
        table = entries[graph.entries(hub)]
        table[table > -np.inf] = 0
    return jax.device_put(entries)


@functools.partial(compiled, static_argnums=3, one_core=False)
def _uniform(flat: Sweep, observed: AnyArray, key: PRNGKeyArray, num_chains: int) -> States:
    return flat.move(key, jnp.tile(jnp.maximum(observed, 0), (num_chains, 1)))


@functools.partial(compiled, static_argnums=4, one_core=False)
def _forward(
    sampler: Ancestral, evidence: Evidence, key: PRNGKeyArray, by_weight: np.bool_, num_chains: int
) -> tuple[States, Bool[Array, ""]]:
    """Pick among forward draws that agree with the evidence, and say whether there were any."""
    draw_key, pick_key = jax.random.split(key)
    factors = sampler.evidence_factors(jax.tree.map(lambda array: array[None], evidence))[0]

    def attempt(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        drawn, log_sums = sampler.draw(jax.random.fold_in(draw_key, carry[0]), factors)
        return carry[0] + 1, drawn, log_sums.sum(axis=0)

    nothing = (
        jnp.int32(0),
        jnp.zeros((sampler.num_variables, sampler.count), jnp.int32),
        jnp.full(sampler.count, -jnp.inf, factors.dtype),
    )
    _, drawn, log_weights = lax.while_loop(
        lambda carry: (carry[0] < _ATTEMPTS) & (carry[2].max() == -jnp.inf), attempt, nothing
    )
    possible = log_weights > -jnp.inf
    logits = jnp.where(possible & ~by_weight, 0, log_weights)
    picked = drawn.T[jax.random.categorical(pick_key, logits, shape=(num_chains,))]
    return jnp.where(evidence.states[None] == UNOBSERVED, picked, evidence.states[None]), possible.any()


@jax.jit
def _overwrite(starts: States, first: Array, others: States, found: Bool[Array, ""]) -> States:
    """Take every fourth chain from `others`."""
    return jnp.where((found & (jnp.arange(len(starts)) % 4 == first))[:, None], others, starts)
