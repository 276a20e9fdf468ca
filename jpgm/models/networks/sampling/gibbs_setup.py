"""Blocks and a sweep for Gibbs sampling on a network."""

import functools
import math
from collections.abc import Callable, Set
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float, Int, PRNGKeyArray

from jpgm.core.errors import ImpossibleEvidenceError, TooLargeError
from jpgm.inference.evidence import UNOBSERVED, Evidence
from jpgm.inference.exact.ordering import is_within
from jpgm.inference.exact.query_plans import OverBudgetError
from jpgm.inference.graph import FactorGraph, Scope, connected_groups
from jpgm.inference.sampling.gibbs import States, plan_sweep
from jpgm.inference.sampling.gibbs_blocks import (
    colour_classes,
    conditional,
    count_broken_constraints,
    grow_blocks,
    observed_slices,
    tied_blocks,
)
from jpgm.models.networks.factorisation import Factorisation
from jpgm.models.networks.methods.settings import Gibbs
from jpgm.models.networks.sampling.gibbs_starts import (
    field_starts,
    forward_starts,
    searched_starts,
    spread_starts,
)
from jpgm.models.networks.structure import Structure

# Chains cross entries this small too rarely, so they join blocks too while the blocks stay cheap.
_NEAR_ZEROS = (1e-3, 1e-5, 1e-8)
# Entries this small only slow the chains down, so they join blocks of a limited number of variables.
_STRONG_TIE = 0.02
_GROWN_SIZES = (12, 4)
_CHEAP_BLOCK = 50_000
# A log weight so low that a state which breaks a constraint is never drawn while another exists.
_BROKEN_CONSTRAINT = -10_000.0


class Setup(NamedTuple):
    """`reducible` is true when the blocks split variables that zeros tie together."""

    sweep: Callable[[PRNGKeyArray, States], States]
    start: Callable[[PRNGKeyArray, int], States]
    blocks: list[Scope]
    reducible: bool


def set_up(
    structure: Factorisation,
    parameters: Any,
    evidence: Evidence,
    method: Gibbs,
    stuck: Set[int] = frozenset(),
) -> Setup:
    """Automatic blocks also join each `stuck` variable to its neighbours, if that is cheap."""
    graph, entries = _with_soft_evidence(structure, parameters, evidence)
    observed = np.where(np.array(graph.sizes) == 1, 0, evidence.states).astype(np.int32)
    tied = tied_blocks(graph, entries, observed)
    blocks = _choose_blocks(structure, graph, entries, observed, tied, method, stuck)
    block_of = {variable: index for index, block in enumerate(blocks) for variable in block}
    reducible = any(len({block_of[variable] for variable in block}) > 1 for block in tied)
    if not blocks:
        return Setup(Partial(_stay), lambda key, num_chains: jnp.tile(observed, (num_chains, 1)), [], False)

    try:
        sweep = plan_sweep(colour_classes(graph, blocks), entries, method.num_chains, method.max_bytes)
    except OverBudgetError as error:
        kind = "that zeros tie together" if isinstance(method.blocks, str) else "in the blocks given"
        other = "LikelihoodWeighting" if isinstance(structure, Structure) else "BeliefPropagation"
        raise TooLargeError(
            f"Gibbs must redraw up to {max(map(len, blocks))} variables {kind} as one block. "
            f"For {method.num_chains} chains "
            f"that {error}. Use fewer chains, a larger max_bytes, or jpgm.{other}()."
        ) from None

    if isinstance(structure, Structure) and reducible:
        start = functools.partial(forward_starts, structure, parameters, evidence)
    elif reducible:
        start = functools.partial(searched_starts, graph, sweep, observed)
    else:
        flat = sweep.replace(
            log_entries=_BROKEN_CONSTRAINT * count_broken_constraints(graph, entries, observed)
        )
        start = (
            functools.partial(spread_starts, structure, parameters, evidence, flat)
            if isinstance(structure, Structure)
            else functools.partial(field_starts, graph, flat, observed)
        )
    return Setup(sweep, start, blocks, reducible)


def check_possible(
    structure: Factorisation,
    parameters: Any,
    evidence: Evidence,
    start: Int[np.ndarray, " variable"],
    reducible: bool,
) -> None:
    """Starts are possible states whenever any was found, so an impossible one condemns the evidence."""
    graph, entries = _with_soft_evidence(structure, parameters, evidence)
    if any(np.isneginf(entry) for _, entry in observed_slices(graph, entries, start)):
        cause = (
            "it is impossible, or too rare to start these blocks from"
            if reducible
            else "it has probability zero"
        )
        raise ImpossibleEvidenceError(f"evidence: Gibbs found no state that agrees with it; {cause}.")


def _with_soft_evidence(
    structure: Factorisation, parameters: Any, evidence: Evidence
) -> tuple[FactorGraph, Float[np.ndarray, " entry"]]:
    graph, entries = structure.graph, np.asarray(structure.log_entries(parameters))
    if evidence.log_likelihoods is None:
        return graph, entries
    scopes = (*graph.scopes, *((variable,) for variable in range(len(graph.sizes))))
    return FactorGraph(graph.sizes, scopes), np.concatenate(
        [entries, evidence.log_likelihoods], dtype=entries.dtype
    )


def _choose_blocks(
    structure: Factorisation,
    graph: FactorGraph,
    entries: np.ndarray,
    observed: np.ndarray,
    tied: list[Scope],
    method: Gibbs,
    stuck: Set[int],
) -> list[Scope]:
    if method.blocks == "zeros":
        return tied
    if method.blocks == "auto":

        def cheap(blocks: list[Scope]) -> bool:
            return all(
                is_within(conditional(graph, block), _CHEAP_BLOCK) for block in set(blocks) - set(tied)
            )

        candidates = (tied_blocks(graph, entries, observed, math.log(ratio)) for ratio in _NEAR_ZEROS)
        blocks = next(filter(cheap, candidates), tied)
        candidates = (
            grow_blocks(graph, entries, observed, blocks, math.log(_STRONG_TIE), size)
            for size in _GROWN_SIZES
        )
        blocks = next(filter(cheap, candidates), blocks)
        around = [free for free, _ in observed_slices(graph, entries, observed) if not stuck.isdisjoint(free)]
        joined = connected_groups(np.flatnonzero(observed == UNOBSERVED).tolist(), [*blocks, *around])
        return joined if around and cheap(joined) else blocks
    named = (
        []
        if method.blocks == "single"
        else [structure.variables.positions(block, "blocks") for block in method.blocks]
    )
    alone = set(range(len(graph.sizes))).difference(*named)
    blocks = [
        tuple(v for v in block if observed[v] == UNOBSERVED)
        for block in (*named, *((v,) for v in sorted(alone)))
    ]
    return [block for block in blocks if block]


def _stay(key: PRNGKeyArray, states: States) -> States:
    return states
