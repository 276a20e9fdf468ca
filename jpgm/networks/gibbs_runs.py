"""Running Gibbs chains on one case until their marginals can be trusted."""

import jax
import numpy as np
from jax import Array
from jaxtyping import PRNGKeyArray

from jpgm.factor_graph.evidence import Evidence, list_states
from jpgm.mcmc.counting import Chains
from jpgm.mcmc.diagnostics import Estimate, summarise, with_room_for_the_unseen
from jpgm.networks.estimates import ENOUGH_DRAWS, CaseEstimate
from jpgm.networks.gibbs_setup import check_possible, set_up
from jpgm.networks.methods import Gibbs
from jpgm.networks.structure import Structure

_LARGEST_R_HAT = 1.05
_STUCK_R_HAT = 1.5
_WANTED_STDERR = 0.005
_MOST_SAMPLES = 2_000_000
_LEAST_WARMUP = 50
_FIRST_HALF = 200


def estimate(
    structure: Structure, log_entries: Array, evidence: Evidence, method: Gibbs, key: PRNGKeyArray
) -> CaseEstimate:
    graph = structure.graph
    setup = set_up(structure, log_entries, evidence, method)
    start_key, key = jax.random.split(key)
    starts = setup.start(start_key, method.num_chains)
    check_possible(structure, log_entries, evidence, np.asarray(starts)[0], setup.reducible)
    states = list_states(graph, range(len(graph.sizes)))
    chains = Chains(setup.sweep, key, starts, states.variable, states.value)

    half = (
        _FIRST_HALF
        if method.num_samples is None
        else max(-(-method.num_samples // (2 * method.num_chains)), 2)
    )
    chains.count(max(half, _LEAST_WARMUP) if method.num_warmup is None else method.num_warmup)
    stuck: set[int] = set()
    while True:
        found = summarise(np.stack([chains.count(half), chains.count(half)]), half)
        kept = 2 * half * method.num_chains
        ess, stderr = _fill_in_constants(found, kept, graph.state_starts[:-1], graph.sizes)
        mixed = found.r_hat.max() <= _LARGEST_R_HAT and ess.min() >= ENOUGH_DRAWS
        finished = setup.reducible or (mixed and stderr.max() <= _WANTED_STDERR) or kept >= _MOST_SAMPLES
        if method.num_samples is not None or finished:
            sizes = tuple(sorted(map(len, setup.blocks), reverse=True))
            return CaseEstimate(
                found.mean, stderr, ess, found.r_hat, bool(mixed and not setup.reducible), kept, kept, sizes
            )
        stuck.update(np.asarray(states.variable)[found.r_hat > _STUCK_R_HAT].tolist())
        wider = set_up(structure, log_entries, evidence, method, stuck) if stuck else setup
        if len(wider.blocks) < len(setup.blocks):
            setup, chains.step = wider, wider.sweep
            chains.count(half)
            continue
        # A round that fell short may not have forgotten its start, so it becomes warm-up for the next.
        growth = np.clip(1.3 * (stderr.max() / _WANTED_STDERR) ** 2, 2, 8)
        half = min(int(half * growth), -(-_MOST_SAMPLES // (2 * method.num_chains)))


def _fill_in_constants(
    found: Estimate, kept: int, starts: tuple[int, ...], sizes: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """A state never entered or never left has no sample size of its own, so it takes its variable's least."""
    least = np.repeat(np.fmin.reduceat(found.ess, starts), sizes)
    ess = np.where(np.isnan(found.ess), np.nan_to_num(least, nan=kept), found.ess)
    return ess, with_room_for_the_unseen(found.stderr, ess)
