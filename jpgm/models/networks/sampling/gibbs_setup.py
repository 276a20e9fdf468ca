"""Blocks, a sweep and starts for Gibbs sampling on a network.

No diagnostic can see a mode that no chain found, so the starts differ widely.
"""

import collections
import functools
import itertools
import math
from collections.abc import Callable, Sequence, Set
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int, UInt32

from jpgm.core.errors import ImpossibleEvidenceError, TooLargeError
from jpgm.core.tracing import AnyArray
from jpgm.inference.evidence import UNOBSERVED, Evidence, StateList, log_factors
from jpgm.inference.exact.choices import invert
from jpgm.inference.exact.ordering import is_within
from jpgm.inference.exact.query_plans import OverBudgetError
from jpgm.inference.graph import FactorGraph, Scope, connected_groups, row_major_strides
from jpgm.inference.groups import Group, wire
from jpgm.inference.sampling import sites
from jpgm.inference.sampling.checkerboard import MOST_STATES, Checkerboard
from jpgm.inference.sampling.draws import as_fast_keys, host_keys
from jpgm.inference.sampling.gibbs import SMALL_PLAN, States, Sweep, plan_sweeps
from jpgm.inference.sampling.gibbs_blocks import Conditioned, colour_classes, conditional
from jpgm.inference.sampling.runner import Chains, Sampler
from jpgm.models.networks.sampling.ancestral import ancestral, weighted_draws
from jpgm.models.networks.structure import Factorisation, Pairwise, Parameters, Structure
from jpgm.runtime.compiling import compiled

BlockRule = Literal["auto", "zeros", "single"] | Sequence[Sequence[str]]
Bits = UInt32[np.ndarray, " 2"]
Starts = Int[np.ndarray, "chain variable"]

# Chains cross entries this small too rarely, so they join blocks too while the blocks stay cheap.
_NEAR_ZEROS = (1e-3, 1e-5, 1e-8)
# Entries this small only slow the chains down, so they join blocks of a limited number of variables.
_STRONG_TIE = 0.02
_GROWN_SIZES = (12, 4)
_CHEAP_BLOCK = 50_000
MOST_VARIABLES_FOR_BLOCKS = 1000
_MOST_SAMPLES = 2_000_000
_MOST_STATES_SCORED = 2**32
_ATTEMPTS = 64
# Annealing raises the penalty for meeting a zero in these steps.
_PENALTIES, _SWEEPS_A_PENALTY = np.geomspace(0.5, 50, 25), 20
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

    def are_possible(self, states: Starts) -> Bool[np.ndarray, " chain"]:
        graph, entries, _ = self.tables
        possible, zeros = np.ones(len(states), bool), np.isneginf(entries)
        for wired in wire(graph):
            offsets = states[:, wired.scopes] * np.array(row_major_strides(wired.shape), int)[None, :, None]
            at = np.take(graph.entry_starts, wired.factors)[None] + offsets.sum(axis=1)
            possible = possible & ~zeros[at].any(axis=1)
        return possible


class Setup(NamedTuple):
    """A sampler for one case. It is `reducible` if its blocks split variables that zeros tie together."""

    sampler: Sampler
    start: Callable[[Bits, int], Starts | States]
    are_possible: Callable[[np.ndarray], Bool[np.ndarray, " chain"]]
    block_sizes: tuple[int, ...]
    reducible: bool = False
    most_samples: int = _MOST_SAMPLES

    def check(self, starts: Starts) -> None:
        """Starts are possible states whenever any was found, so an impossible one condemns the evidence."""
        if not self.are_possible(starts[:1]).all():
            rare = "it is impossible, or too rare to start these blocks from"
            cause = rare if self.reducible else "it has probability zero"
            raise ImpossibleEvidenceError(f"evidence: Gibbs found no state that agrees with it; {cause}.")


def set_up(
    structure: Factorisation,
    parameters: Parameters,
    batch: Sequence[Evidence],
    rule: BlockRule,
    num_chains: int,
    max_bytes: int,
    stuck: Sequence[Set[int]],
    shared: bool = True,
) -> list[Setup]:
    """Samplers of one shape for a batch. Automatic blocks join `stuck` variables to their neighbours."""
    if isinstance(rule, str) and _suits_sites(structure, parameters):
        return [_by_sites(structure, parameters, evidence) for evidence in batch]
    cases = [_choose_blocks(structure, parameters, rule, *own) for own in zip(batch, stuck, strict=True)]
    colours = [(colour_classes(case.tables.graph, case.blocks), case.tables.entries) for case in cases]
    try:
        sweeps = plan_sweeps(cases[0].tables.graph, colours, num_chains, max_bytes, shared)
    except OverBudgetError as error:
        kind = "that zeros tie together" if isinstance(rule, str) else "in the blocks given"
        other = "LikelihoodWeighting" if structure.is_directed else "BeliefPropagation"
        largest = max(len(block) for case in cases for block in case.blocks)
        raise TooLargeError(
            f"Gibbs must redraw up to {largest} variables {kind} as one block. For {num_chains} chains "
            f"that {error}. Use fewer chains, a larger max_bytes, or jpgm.{other}()."
        ) from None
    return list(map(_by_blocks, cases, sweeps))


def set_up_together(
    structure: Factorisation,
    parameters: Parameters,
    batch: Evidence,
    rule: BlockRule,
    num_chains: int,
    max_bytes: int,
) -> list[Setup] | None:
    """One sweep for rows that observe the same variables. None unless that is small and irreducible."""
    sizes, unobserved = structure.variables.sizes, batch.states == UNOBSERVED
    is_small = len(sizes) <= MOST_VARIABLES_FOR_BLOCKS and structure.graph.entry_starts[-1] <= SMALL_PLAN
    if not is_small or (unobserved != unobserved[:1]).any():
        return None
    rows = (batch.rows(row) for row in range(len(unobserved)))
    cases = [_choose_blocks(structure, parameters, rule, row, set()) for row in rows]
    graph, blocks = cases[0].tables.graph, [block for case in cases for block in case.blocks]
    blocks = connected_groups(itertools.chain(*blocks), blocks)
    colours = colour_classes(graph, blocks)
    if any(case.reducible for case in cases) or not all(is_within(own, SMALL_PLAN // 2) for own in colours):
        return None
    try:
        (sweep,) = plan_sweeps(
            graph, [(colours, cases[0].tables.entries)], len(cases) * num_chains, max_bytes
        )
    except OverBudgetError:
        return None
    together = sweep.replace(log_entries=np.stack([case.tables.entries for case in cases]))
    return [_by_blocks(case._replace(blocks=blocks), sweep)._replace(sampler=together) for case in cases]


def _by_blocks(case: Case, sweep: Sweep) -> Setup:
    start, sizes = functools.partial(_block_starts, case, sweep), sorted(map(len, case.blocks), reverse=True)
    return Setup(sweep, start, case.are_possible, tuple(sizes), case.reducible)


def _suits_sites(structure: Factorisation, parameters: Parameters) -> bool:
    """A large Markov network needs no blocks, as long as no factor on several variables has a zero."""
    if structure.is_directed or len(structure.variables.sizes) <= MOST_VARIABLES_FOR_BLOCKS:
        return False
    return not any(np.isneginf(g.tables).any() for g in structure.groups(parameters) if len(g.scopes) > 1)


def _by_sites(structure: Factorisation, parameters: Parameters, case: Evidence) -> Setup:
    groups, sizes = structure.groups(parameters), np.array(structure.variables.sizes, np.int32)
    own = np.asarray(_own_factors(groups, sizes, structure.all_states, case, int(sizes.max())))
    sampler: Sampler
    if isinstance(structure, Pairwise) and structure.is_grid and len(own) <= MOST_STATES:
        by_pixel, pattern = own.reshape(-1, *structure.variables.shape), structure.pattern.astype(own.dtype)
        sampler = Checkerboard.of(by_pixel, structure.split(parameters)[1], pattern)
    else:
        sampler = sites.Sites(groups, structure.schedule, own)
    start, blocks = functools.partial(_site_starts, own), (1,) * int(np.sum(case.states == UNOBSERVED))
    possible, most = ~np.isneginf(own).all(axis=0).any(), _MOST_STATES_SCORED // int(sizes.sum())
    return Setup(sampler, start, lambda starts: np.full(len(starts), possible), blocks, most_samples=most)


@functools.partial(compiled, static_argnums=4)
def _own_factors(
    groups: list[Group], sizes: AnyArray, states: StateList, case: Evidence, most: int
) -> AnyArray:
    seen = log_factors(states, jax.tree.map(lambda row: row[None], case), groups[0].tables.dtype)
    return sites.own_factors(groups, sizes, seen[:, 0], most)


def _choose_blocks(
    structure: Factorisation, parameters: Parameters, rule: BlockRule, evidence: Evidence, stuck: Set[int]
) -> Case:
    graph, entries = structure.graph, np.asarray(structure.log_entries(parameters))
    if evidence.log_likelihoods is not None:
        graph = FactorGraph(graph.sizes, (*graph.scopes, *zip(range(len(graph.sizes)))))
        entries = np.concatenate([entries, evidence.log_likelihoods], dtype=entries.dtype)
    observed = np.where(np.array(graph.sizes) == 1, 0, evidence.states).astype(np.int32)
    tables, free = Conditioned(graph, entries, observed), np.flatnonzero(observed == UNOBSERVED).tolist()
    blocks = tied = tables.tied_blocks()

    def cheap(blocks: list[Scope]) -> bool:
        return all(is_within(conditional(graph, block), _CHEAP_BLOCK) for block in set(blocks) - set(tied))

    if rule == "auto":
        candidates = (tables.tied_blocks(math.log(ratio)) for ratio in _NEAR_ZEROS)
        blocks = next(filter(cheap, candidates), tied)
        candidates = (tables.grow_blocks(blocks, math.log(_STRONG_TIE), size) for size in _GROWN_SIZES)
        blocks = next(filter(cheap, candidates), blocks)
        around = [scope for scope, _ in tables.slices() if not stuck.isdisjoint(scope)]
        if around and cheap(joined := connected_groups(free, [*blocks, *around])):
            blocks = joined
    elif rule != "zeros":
        named = [] if rule == "single" else [structure.variables.positions(block, "blocks") for block in rule]
        blocks = connected_groups(free, [[v for v in block if observed[v] == UNOBSERVED] for block in named])
    block_of = {variable: index for index, block in enumerate(blocks) for variable in block}
    reducible = any(len({block_of[variable] for variable in block}) > 1 for block in tied)
    return Case(structure, parameters, evidence, tables, blocks, reducible)


def _block_starts(case: Case, sweep: Sweep, key: Bits, num_chains: int) -> Starts:
    """Half the chains start uniformly, a quarter in likely states, and a quarter with hubs in any state.

    In a Markov network every fourth starts with all variables alike, and the rest uniformly. Ordered starts
    find a phase that disordered ones could take for ever to reach. Blocks too small to find a possible state
    start from forward draws, or with no parents to draw first, anneal towards states that meet no zero.
    """
    structure, parameters, evidence, (graph, entries, _), _, reducible = case
    observed, (uniform_key, forward_key) = evidence.states, host_keys(key, count=2)
    starts = np.tile(np.maximum(observed, 0), (num_chains, 1))

    def moved(*stages: tuple[np.ndarray, int]) -> Starts:
        """Sweep with other log entries. The chains' own program serves."""
        chains = Chains.start([(sweep, uniform_key, starts)])
        for log_entries, steps in stages:
            chains = chains.with_samplers([sweep.replace(log_entries=log_entries.astype(entries.dtype))])
            chains = chains.skip(steps)
        return chains.positions()

    if reducible and isinstance(structure, Structure):
        return _forward(structure, parameters, evidence, host_keys(key, count=_ATTEMPTS), False, starts)
    if reducible:
        states = moved(*((-penalty * np.isneginf(entries), _SWEEPS_A_PENALTY) for penalty in _PENALTIES))
        possible = case.are_possible(states)
        return np.where(possible[:, None], states, states[possible.argmax()])
    starts = moved((_BROKEN_CONSTRAINT * case.tables.count_broken_constraints(), 1))
    if not isinstance(structure, Structure):
        state = np.arange(num_chains)[3::4, None] // 4 % max(graph.sizes)
        alike = np.where(observed == UNOBSERVED, np.minimum(state, np.array(graph.sizes) - 1), observed)
        starts[3::4] = np.where(case.are_possible(alike)[:, None], alike, starts[3::4])
        return starts
    # These only add variety, so they get few attempts.
    likely, level = host_keys(forward_key, count=8).reshape(2, 4, 2)
    starts[1::4] = _forward(structure, parameters, evidence, likely, True, starts[1::4])
    starts[3::4] = _forward(
        structure, _level_hubs(structure, parameters), evidence, level, False, starts[3::4]
    )
    return starts


@functools.partial(compiled, static_argnums=2, one_core=False, effort="some")
def _site_starts(own: AnyArray, key: Bits, num_chains: int) -> States:
    """Of every four chains, two start uniformly, one by each variable's own factors, and one all alike."""
    allowed, likely = (own > -jnp.inf).astype(own.dtype), jnp.exp(own - own.max(axis=0, keepdims=True))
    dtype = np.min_scalar_type(-len(own) - 1)

    def start(chain: Array) -> Array:
        uniforms = jax.random.uniform(jax.random.fold_in(as_fast_keys(key), chain), own.shape[1:], own.dtype)
        drawn, state = invert(jnp.where(chain % 4 == 1, likely, allowed), uniforms), chain // 4 % len(own)
        return jnp.where((chain % 4 == 3) & (allowed[state] > 0), state, drawn).astype(dtype)

    return lax.map(start, jnp.arange(num_chains))


def _level_hubs(structure: Structure, log_entries: Parameters) -> Parameters:
    graph, entries = structure.graph, np.array(log_entries)
    children = collections.Counter(parent for scope in graph.scopes for parent in scope[:-1])
    for hub in (variable for variable, count in children.items() if count >= _HUB_CHILDREN):
        table = entries[graph.entries(hub)]
        table[table > -np.inf] = 0
    return jax.device_put(entries)


def _forward(
    structure: Structure,
    log_entries: Parameters,
    evidence: Evidence,
    keys: UInt32[np.ndarray, "attempt 2"],
    by_weight: bool,
    others: Starts,
) -> Starts:
    """Pick among forward draws that agree with the evidence. If none does, return the `others`."""
    sampler, row = ancestral(structure, log_entries), jax.tree.map(lambda array: array[None], evidence)
    factors = log_factors(structure.all_states, row, log_entries.dtype).T
    for key in keys:
        found = weighted_draws(sampler, key[None], factors, sampler.count, reject=False)
        logs = np.asarray(found.log_weights, np.float64)[0]
        if (weights := np.exp(logs) if by_weight else logs > -np.inf).any():
            picks = np.random.default_rng(key).choice(len(logs), len(others), p=weights / weights.sum())
            return np.asarray(found.draws)[0].T[picks]
    return others
