"""Blocks, a sweep and starts for Gibbs sampling on a network."""

import functools
import math
from collections.abc import Callable, Sequence, Set
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray

from jpgm.core.errors import ImpossibleEvidenceError, TooLargeError
from jpgm.inference.evidence import UNOBSERVED, Evidence
from jpgm.inference.exact.ordering import is_within
from jpgm.inference.exact.query_plans import OverBudgetError
from jpgm.inference.graph import FactorGraph, Scope, connected_groups
from jpgm.inference.sampling import gibbs_blocks
from jpgm.inference.sampling.gibbs import States, Sweep, plan_sweeps
from jpgm.inference.sampling.runner import Sampler
from jpgm.models.networks.factorisation import Factorisation, Parameters
from jpgm.models.networks.sampling import gibbs_starts, site_gibbs
from jpgm.models.networks.structure import Structure

BlockRule = Literal["auto", "zeros", "single"] | Sequence[Sequence[str]]

# Chains cross entries this small too rarely, so they join blocks too while the blocks stay cheap.
_NEAR_ZEROS = (1e-3, 1e-5, 1e-8)
# Entries this small only slow the chains down, so they join blocks of a limited number of variables.
_STRONG_TIE = 0.02
_GROWN_SIZES = (12, 4)
_CHEAP_BLOCK = 50_000
# A log weight so low that a state which breaks a constraint is never drawn while another exists.
_BROKEN_CONSTRAINT = -10_000.0
_MOST_SAMPLES = 2_000_000
_MOST_STATES_SCORED = 2**32


class Setup(NamedTuple):
    """A sampler for one case. It is `reducible` if its blocks split variables that zeros tie together."""

    sampler: Sampler
    start: Callable[[PRNGKeyArray, int], States]
    is_possible: Callable[[Int[np.ndarray, " variable"]], bool]
    block_sizes: tuple[int, ...]
    reducible: bool = False
    most_samples: int = _MOST_SAMPLES

    def check(self, start: Int[np.ndarray, " variable"]) -> None:
        """Starts are possible states whenever any was found, so an impossible one condemns the evidence."""
        if not self.is_possible(start):
            rare = "it is impossible, or too rare to start these blocks from"
            cause = rare if self.reducible else "it has probability zero"
            raise ImpossibleEvidenceError(f"evidence: Gibbs found no state that agrees with it; {cause}.")


class _Case(NamedTuple):
    """Soft evidence adds a factor on every variable."""

    evidence: Evidence
    graph: FactorGraph
    entries: Float[np.ndarray, " entry"]
    observed: Int[np.ndarray, " variable"]
    blocks: list[Scope]
    reducible: bool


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
    if isinstance(rule, str) and site_gibbs.suits(structure, parameters):
        return [_by_sites(structure, parameters, evidence) for evidence in batch]
    cases = [_choose_blocks(structure, parameters, rule, *own) for own in zip(batch, stuck, strict=True)]
    colours = [(gibbs_blocks.colour_classes(case.graph, case.blocks), case.entries) for case in cases]
    try:
        sweeps = plan_sweeps(cases[0].graph, colours, num_chains, max_bytes, shared)
    except OverBudgetError as error:
        kind = "that zeros tie together" if isinstance(rule, str) else "in the blocks given"
        other = "LikelihoodWeighting" if structure.is_directed else "BeliefPropagation"
        largest = max(len(block) for case in cases for block in case.blocks)
        raise TooLargeError(
            f"Gibbs must redraw up to {largest} variables {kind} as one block. For {num_chains} chains "
            f"that {error}. Use fewer chains, a larger max_bytes, or jpgm.{other}()."
        ) from None
    return [_by_blocks(structure, parameters, *own) for own in zip(cases, sweeps, strict=True)]


def _by_sites(structure: Factorisation, parameters: Parameters, evidence: Evidence) -> Setup:
    sampler, start, is_possible = site_gibbs.set_up(structure, parameters, evidence)
    sizes = (1,) * int(np.sum(evidence.states == UNOBSERVED))
    most = _MOST_STATES_SCORED // len(structure.all_states.value)
    return Setup(sampler, start, lambda start: is_possible, sizes, most_samples=most)


def _by_blocks(structure: Factorisation, parameters: Parameters, case: _Case, sweep: Sweep) -> Setup:
    evidence, graph, entries, observed, blocks, reducible = case
    if isinstance(structure, Structure) and reducible:
        start = functools.partial(gibbs_starts.forward_starts, structure, parameters, evidence)
    elif reducible:
        start = functools.partial(gibbs_starts.searched_starts, graph, sweep, observed)
    else:
        broken = gibbs_blocks.count_broken_constraints(graph, entries, observed)
        flat = sweep.replace(log_entries=_BROKEN_CONSTRAINT * broken)
        start = (
            functools.partial(gibbs_starts.spread_starts, structure, parameters, evidence, flat)
            if isinstance(structure, Structure)
            else functools.partial(gibbs_starts.field_starts, graph, flat, observed)
        )

    def is_possible(start: Int[np.ndarray, " variable"]) -> bool:
        return not any(np.isneginf(entry) for _, entry in gibbs_blocks.observed_slices(graph, entries, start))

    return Setup(sweep, start, is_possible, tuple(sorted(map(len, blocks), reverse=True)), reducible)


def _choose_blocks(
    structure: Factorisation, parameters: Parameters, rule: BlockRule, evidence: Evidence, stuck: Set[int]
) -> _Case:
    graph, entries = structure.graph, np.asarray(structure.log_entries(parameters))
    if evidence.log_likelihoods is not None:
        graph = FactorGraph(graph.sizes, (*graph.scopes, *zip(range(len(graph.sizes)))))
        entries = np.concatenate([entries, evidence.log_likelihoods], dtype=entries.dtype)
    observed = np.where(np.array(graph.sizes) == 1, 0, evidence.states).astype(np.int32)
    tables, free = (graph, entries, observed), np.flatnonzero(observed == UNOBSERVED).tolist()
    blocks = tied = gibbs_blocks.tied_blocks(*tables)

    def cheap(blocks: list[Scope]) -> bool:
        parts = (gibbs_blocks.conditional(graph, block) for block in set(blocks) - set(tied))
        return all(is_within(part, _CHEAP_BLOCK) for part in parts)

    if rule == "auto":
        candidates = (gibbs_blocks.tied_blocks(*tables, math.log(ratio)) for ratio in _NEAR_ZEROS)
        blocks = next(filter(cheap, candidates), tied)
        grow = functools.partial(gibbs_blocks.grow_blocks, *tables, blocks, math.log(_STRONG_TIE))
        blocks = next(filter(cheap, map(grow, _GROWN_SIZES)), blocks)
        around = [scope for scope, _ in gibbs_blocks.observed_slices(*tables) if not stuck.isdisjoint(scope)]
        if around and cheap(joined := connected_groups(free, [*blocks, *around])):
            blocks = joined
    elif rule != "zeros":
        named = [] if rule == "single" else [structure.variables.positions(block, "blocks") for block in rule]
        blocks = connected_groups(free, [[v for v in block if observed[v] == UNOBSERVED] for block in named])
    block_of = {variable: index for index, block in enumerate(blocks) for variable in block}
    reducible = any(len({block_of[variable] for variable in block}) > 1 for block in tied)
    return _Case(evidence, *tables, blocks, reducible)
