"""Where Gibbs chains start. No diagnostic can see a mode that no chain found, so the starts differ widely."""

import collections
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from jpgm.core.tracing import AnyArray, numpy_for
from jpgm.inference.evidence import UNOBSERVED, Evidence
from jpgm.inference.exact.choices import invert
from jpgm.inference.graph import Scope, row_major_strides
from jpgm.inference.groups import wire
from jpgm.inference.sampling.gibbs import States, Sweep
from jpgm.inference.sampling.gibbs_blocks import Conditioned
from jpgm.models.networks.factorisation import Factorisation, Parameters
from jpgm.models.networks.sampling.ancestral import Ancestral, ancestral
from jpgm.models.networks.structure import Structure
from jpgm.runtime.executor import compiled

_ATTEMPTS = 64
_ANNEALING_SWEEPS = 500
# So many children that agree with a variable can hold it in one state.
_HUB_CHILDREN = 4
# A log weight so low that a state which breaks a constraint is never drawn while another exists.
_BROKEN_CONSTRAINT = -10_000.0


class Case(NamedTuple):
    """A network with evidence, and its blocks. In `tables`, soft evidence is a factor on every variable."""

    structure: Factorisation
    parameters: Parameters
    evidence: Evidence
    tables: Conditioned
    blocks: list[Scope]
    reducible: bool

    def are_possible(self, states: Int[AnyArray, "chain variable"]) -> Bool[AnyArray, " chain"]:
        graph, entries, _ = self.tables
        possible, zeros = np.ones(len(states), bool), numpy_for(states).asarray(np.isneginf(entries))
        for wired in wire(graph):
            offsets = states[:, wired.scopes] * np.array(row_major_strides(wired.shape), int)[None, :, None]
            at = np.take(graph.entry_starts, wired.factors)[None] + offsets.sum(axis=1)
            possible = possible & ~zeros[at].any(axis=1)
        return possible


def block_starts(case: Case, sweep: Sweep, key: PRNGKeyArray, num_chains: int) -> States:
    """Half the chains start uniformly, a quarter in likely states, and a quarter with hubs in any state.

    In a Markov network every fourth starts with all variables alike, and the rest uniformly. Ordered starts
    find a phase that disordered ones could take for ever to reach. Blocks too small to find a possible state
    start from forward draws, or with no parents to draw first, anneal towards states that meet no zero.
    """
    structure, parameters, evidence, (graph, entries, observed), _, reducible = case
    if reducible and isinstance(structure, Structure):
        return _forward(ancestral(structure, parameters), evidence, key, np.False_, num_chains)[0]
    if reducible:
        broken = sweep.replace(log_entries=-np.isneginf(entries).astype(entries.dtype))
        possible = case.are_possible(states := _anneal(broken, observed, key, num_chains))
        return jnp.where(possible[:, None], states, states[possible.argmax()][None])
    flat = sweep.replace(log_entries=_BROKEN_CONSTRAINT * case.tables.count_broken_constraints())
    uniform_key, likely_key, hub_key = jax.random.split(key, 3)
    starts = _uniform(flat, observed, uniform_key, num_chains)
    if not isinstance(structure, Structure):
        state = np.arange(num_chains)[:, None] // 4 % max(graph.sizes)
        alike = np.where(observed == UNOBSERVED, np.minimum(state, np.array(graph.sizes) - 1), observed)
        return _overwrite(starts, 3, alike.astype(np.int32), case.are_possible(alike))
    likely, level = (ancestral(structure, own) for own in (parameters, _level_hubs(structure, parameters)))
    starts = _overwrite(starts, 1, *_forward(likely, evidence, likely_key, np.True_, num_chains))
    return _overwrite(starts, 3, *_forward(level, evidence, hub_key, np.False_, num_chains))


@functools.partial(jax.jit, static_argnames="num_chains")
def site_starts(own: Array, key: PRNGKeyArray, num_chains: int) -> States:
    """Of every four chains, two start uniformly, one by each variable's own factors, and one all alike."""
    allowed, likely = (own > -jnp.inf).astype(own.dtype), jnp.exp(own - own.max(axis=0, keepdims=True))
    dtype = np.min_scalar_type(-len(own) - 1)

    def start(chain: Array) -> Array:
        uniforms = jax.random.uniform(jax.random.fold_in(key, chain), own.shape[1:], own.dtype)
        drawn, state = invert(jnp.where(chain % 4 == 1, likely, allowed), uniforms), chain // 4 % len(own)
        return jnp.where((chain % 4 == 3) & (allowed[state] > 0), state, drawn).astype(dtype)

    return lax.map(start, jnp.arange(num_chains))


@functools.partial(compiled, static_argnums=3, one_core=False)
def _anneal(broken: Sweep, observed: AnyArray, key: PRNGKeyArray, num_chains: int) -> States:
    def cool(states: States, step: tuple[PRNGKeyArray, Array]) -> tuple[States, None]:
        return broken.replace(log_entries=broken.log_entries * step[1]).move(step[0], states), None

    penalties = jnp.geomspace(0.5, 50, _ANNEALING_SWEEPS, dtype=broken.log_entries.dtype)
    first = jnp.tile(jnp.maximum(observed, 0), (num_chains, 1))
    return lax.scan(cool, first, (jax.random.split(key, len(penalties)), penalties))[0]


def _level_hubs(structure: Structure, log_entries: Parameters) -> Parameters:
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

    drawn = jnp.zeros((sampler.num_variables, sampler.count), jnp.int32)
    nothing = jnp.int32(0), drawn, jnp.full(sampler.count, -jnp.inf, factors.dtype)
    _, drawn, log_weights = lax.while_loop(
        lambda carry: (carry[0] < _ATTEMPTS) & (carry[2].max() == -jnp.inf), attempt, nothing
    )
    possible = log_weights > -jnp.inf
    logits = jnp.where(possible & ~by_weight, 0, log_weights)
    picked = drawn.T[jax.random.categorical(pick_key, logits, shape=(num_chains,))]
    return jnp.where(evidence.states[None] == UNOBSERVED, picked, evidence.states[None]), possible.any()


@jax.jit
def _overwrite(starts: States, first: Array, others: States, found: Bool[Array, " #chain"]) -> States:
    """Take every fourth chain from `others`, where a start was `found`."""
    return jnp.where((found & (jnp.arange(len(starts)) % 4 == first))[:, None], others, starts)
