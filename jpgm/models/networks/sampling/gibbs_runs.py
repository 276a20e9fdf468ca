"""Running Gibbs chains on one case until their marginals can be trusted."""

from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jpgm.inference.evidence import UNOBSERVED, Evidence, StateList
from jpgm.inference.sampling.counting import Chains
from jpgm.inference.sampling.diagnostics import Estimate, have_mixed, with_room_for_the_unseen
from jpgm.inference.sampling.tallies import Tallies
from jpgm.models.networks.factorisation import Factorisation, Parameters
from jpgm.models.networks.methods.settings import Gibbs
from jpgm.models.networks.sampling import site_gibbs
from jpgm.models.networks.sampling.estimates import CaseEstimate
from jpgm.models.networks.sampling.gibbs_setup import check_possible, set_up

_STUCK_R_HAT = 1.5
_WANTED_STDERR = 0.005
_MOST_SAMPLES = 2_000_000
_MOST_STATES_SCORED = 2**32
_LEAST_WARMUP = 50
_FIRST_HALF = 200


def estimate(
    structure: Factorisation, parameters: Parameters, evidence: Evidence, method: Gibbs, key: PRNGKeyArray
) -> CaseEstimate:
    by = _by_sites if site_gibbs.suits(structure, parameters, method) else _by_blocks
    return by(structure, parameters, evidence, method, *jax.random.split(key))


def _by_sites(
    structure: Factorisation,
    parameters: Parameters,
    evidence: Evidence,
    method: Gibbs,
    start_key: PRNGKeyArray,
    key: PRNGKeyArray,
) -> CaseEstimate:
    sampler, start = site_gibbs.set_up(structure, parameters, evidence)
    states = structure.all_states
    chains = Tallies(
        sampler, key, np.asarray(start(start_key, method.num_chains)), states.variable, states.value
    )
    found = _run_rounds(chains, states, method, _MOST_STATES_SCORED // len(states.value), lambda _: False)
    return found._replace(block_sizes=(1,) * int(np.sum(evidence.states == UNOBSERVED)))


def _by_blocks(
    structure: Factorisation,
    parameters: Parameters,
    evidence: Evidence,
    method: Gibbs,
    start_key: PRNGKeyArray,
    key: PRNGKeyArray,
) -> CaseEstimate:
    setup, states, stuck = set_up(structure, parameters, evidence, method), structure.all_states, set[int]()
    starts = setup.start(start_key, method.num_chains)
    check_possible(structure, parameters, evidence, np.asarray(starts)[0], setup.reducible)
    chains = Chains(setup.sweep, key, starts, states.variable, states.value)

    def widen(found: Estimate) -> bool:
        nonlocal setup
        stuck.update(states.variable[found.r_hat > _STUCK_R_HAT].tolist())
        wider = set_up(structure, parameters, evidence, method, stuck) if stuck else setup
        if len(wider.blocks) >= len(setup.blocks):
            return False
        setup, chains.step = wider, wider.sweep
        return True

    found = _run_rounds(chains, states, method, _MOST_SAMPLES, None if setup.reducible else widen)
    sizes = tuple(sorted(map(len, setup.blocks), reverse=True))
    return found._replace(converged=found.converged and not setup.reducible, block_sizes=sizes)


def _run_rounds(
    chains: Chains | Tallies,
    states: StateList,
    method: Gibbs,
    most_samples: int,
    improve: Callable[[Estimate], bool] | None,
) -> CaseEstimate:
    """`improve` says whether it changed the sampler after a round. Without it, one round is all."""
    longest = max(-(-(method.num_samples or most_samples) // (2 * method.num_chains)), 2)
    half = min(_FIRST_HALF, longest) if method.num_samples is None else longest
    chains.skip(max(half, _LEAST_WARMUP) if method.num_warmup is None else method.num_warmup)
    while True:
        found, kept = chains.measure(half), 2 * half * method.num_chains
        ess, stderr = _fill_in_constants(found, kept, states)
        mixed = have_mixed(found.r_hat, ess)
        if improve is None or half == longest or (mixed and stderr.max() <= _WANTED_STDERR):
            return CaseEstimate(found.mean, stderr, ess, found.r_hat, mixed, kept, kept)
        if improve(found):
            chains.skip(half)
            continue
        # A round that fell short may not have forgotten its start, so it becomes warm-up for the next.
        half = min(int(half * np.clip(1.3 * (stderr.max() / _WANTED_STDERR) ** 2, 2, 8)), longest)


def _fill_in_constants(found: Estimate, kept: int, states: StateList) -> tuple[np.ndarray, np.ndarray]:
    """A state never entered or never left has no sample size of its own, so it takes its variable's least."""
    least = np.fmin.reduceat(found.ess, np.flatnonzero(states.value == 0))[states.variable]
    ess = np.where(np.isnan(found.ess), np.nan_to_num(least, nan=kept), found.ess)
    return ess, with_room_for_the_unseen(found.stderr, ess)
