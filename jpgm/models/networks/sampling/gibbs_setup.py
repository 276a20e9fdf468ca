"""Blocks, a sweep and starts for Gibbs sampling on a network."""

import functools
import math
from collections.abc import Callable, Sequence, Set
from typing import Literal, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Int, PRNGKeyArray

from jpgm.core.errors import ImpossibleEvidenceError, TooLargeError
from jpgm.core.tracing import AnyArray
from jpgm.inference.evidence import UNOBSERVED, Evidence, StateList, log_factors
from jpgm.inference.exact.ordering import is_within
from jpgm.inference.exact.query_plans import OverBudgetError
from jpgm.inference.graph import FactorGraph, Scope, connected_groups
from jpgm.inference.groups import Group
from jpgm.inference.sampling import sites
from jpgm.inference.sampling.checkerboard import MOST_STATES, Checkerboard
from jpgm.inference.sampling.gibbs import States, Sweep, plan_sweeps
from jpgm.inference.sampling.gibbs_blocks import Conditioned, colour_classes, conditional
from jpgm.inference.sampling.runner import Sampler
from jpgm.models.networks.factorisation import Factorisation, Parameters
from jpgm.models.networks.fields import Pairwise
from jpgm.models.networks.sampling.gibbs_starts import Case, block_starts, site_starts
from jpgm.runtime.executor import compiled

BlockRule = Literal["auto", "zeros", "single"] | Sequence[Sequence[str]]

# Chains cross entries this small too rarely, so they join blocks too while the blocks stay cheap.
_NEAR_ZEROS = (1e-3, 1e-5, 1e-8)
# Entries this small only slow the chains down, so they join blocks of a limited number of variables.
_STRONG_TIE = 0.02
_GROWN_SIZES = (12, 4)
_CHEAP_BLOCK = 50_000
MOST_VARIABLES_FOR_BLOCKS = 1000
_MOST_SAMPLES = 2_000_000
_MOST_STATES_SCORED = 2**32


class Setup(NamedTuple):
    """A sampler for one case. It is `reducible` if its blocks split variables that zeros tie together."""

    sampler: Sampler
    start: Callable[[PRNGKeyArray, int], States]
    are_possible: Callable[[np.ndarray], Bool[AnyArray, " chain"]]
    block_sizes: tuple[int, ...]
    reducible: bool = False
    most_samples: int = _MOST_SAMPLES

    def check(self, starts: Int[np.ndarray, "chain variable"]) -> None:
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


def _by_blocks(case: Case, sweep: Sweep) -> Setup:
    start, sizes = functools.partial(block_starts, case, sweep), sorted(map(len, case.blocks), reverse=True)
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
    start, blocks = functools.partial(site_starts, own), (1,) * int(np.sum(case.states == UNOBSERVED))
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
