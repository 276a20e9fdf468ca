"""The Gibbs method: it runs chains in ever longer rounds, until their marginals can be trusted."""

import dataclasses
import functools
from collections.abc import Callable, Set
from typing import Self

import numpy as np
from jaxtyping import PRNGKeyArray

from jpgm.core.errors import ImpossibleEvidenceError, JpgmError, TooLargeError
from jpgm.data.results import SampledMarginals
from jpgm.data.vocabulary import as_names
from jpgm.inference.evidence import Evidence, StateList
from jpgm.inference.exact.query_plans import DEFAULT_MAX_BYTES
from jpgm.inference.sampling import diagnostics
from jpgm.inference.sampling.diagnostics import Estimate
from jpgm.inference.sampling.draws import host_keys
from jpgm.inference.sampling.runner import Chains
from jpgm.models.networks.methods.interface import InferenceMethod, Query, check_counts
from jpgm.models.networks.sampling.gibbs_setup import BlockRule, Setup, set_up, set_up_together
from jpgm.models.networks.sampling.sampled_queries import Outcome, sampled_marginals
from jpgm.runtime.devices import on_cpu

_STUCK_R_HAT = 1.5
_WANTED_STDERR = 0.005
_LEAST_WARMUP = 50
_FIRST_HALF = 200
_ROWS_ON_CPU = 8


@dataclasses.dataclass(frozen=True)
class Gibbs(InferenceMethod):
    """Estimate marginals by redrawing each block of variables given all the others.

    Args:
        num_samples: Draws kept, over all chains. None goes on until the chains agree and every standard
            error is below 0.005, or until 2 million draws are kept (fewer on a large Markov network).
        num_chains: Chains run side by side. Their spread gives the standard errors.
        num_warmup: Sweeps that each chain discards first. None takes half as many as it keeps, at least 50.
        blocks: "zeros" joins the variables that zeros tie together; "auto" also joins strongly tied ones
            where that is cheap; "single" joins none; lists of names are blocks, and the rest stay alone.
        max_bytes: The most working memory that the blocks may take.
    """

    num_samples: int | None = None
    _: dataclasses.KW_ONLY
    num_chains: int = 32
    num_warmup: int | None = None
    blocks: BlockRule = "auto"
    max_bytes: int = DEFAULT_MAX_BYTES

    def __post_init__(self) -> None:
        if self.num_samples is not None:
            check_counts(self, num_samples=1)
        if self.num_warmup is not None:
            check_counts(self, num_warmup=0)
        check_counts(self, num_chains=2, max_bytes=1)
        if isinstance(self.blocks, list | tuple):
            object.__setattr__(self, "blocks", tuple(as_names("blocks", block) for block in self.blocks))
            as_names("blocks", [name for block in self.blocks for name in block], allow_none=True)
        elif self.blocks not in ("auto", "zeros", "single"):
            raise JpgmError(
                f"blocks: expected 'auto', 'zeros', 'single' or lists of variable names, got {self.blocks!r}."
            )

    def marginals(self, query: Query) -> SampledMarginals:
        """Each state's frequency in the chains, with its standard error and split R-hat."""
        estimate = functools.partial(self._estimate, query)
        return sampled_marginals(
            query, self, estimate, self.num_samples, has_chains=True, least_rows=_ROWS_ON_CPU
        )

    def with_samples(self, num_samples: int) -> Self:
        """A copy that keeps this many draws. One draw is a trial run, and has no warm-up."""
        warmup = 0 if num_samples == 1 else self.num_warmup
        return dataclasses.replace(self, num_samples=num_samples, num_warmup=warmup)

    def _for_topics(self) -> Self:
        return self

    def _estimate(self, query: Query, cases: Evidence, key: PRNGKeyArray, rows: np.ndarray) -> list[Outcome]:
        if on_cpu() and len(rows) > 1:
            # Rows with plans of their own would all wait for the longest of each loop.
            found = self._run_together(query, cases, key, rows) if len(rows) == _ROWS_ON_CPU else {}
            for at, row in enumerate(rows):
                if row not in found:
                    (found[row],) = self._estimate(
                        query, cases.rows(slice(at, at + 1)), key, rows[at : at + 1]
                    )
            return [found[row] for row in rows]
        try:
            return self._run_batch(query, cases, key, rows)
        except TooLargeError:
            if len(rows) == 1:
                raise
        halves = slice(len(rows) // 2), slice(len(rows) // 2, None)
        return [own for half in halves for own in self._estimate(query, cases.rows(half), key, rows[half])]

    def _run_together(
        self, query: Query, cases: Evidence, key: PRNGKeyArray, rows: np.ndarray
    ) -> dict[int, Outcome]:
        """Run the rows by one plan while most of them need more draws. Return those that are finished."""
        settings = self.blocks, self.num_chains, self.max_bytes
        if (setups := set_up_together(query.structure, query.parameters, cases, *settings)) is None:
            return {}
        chains, outcomes = self._start(setups, key, rows)
        possible, states = set(range(len(rows))) - outcomes.keys(), query.structure.all_states
        found = run_rounds(self, chains, states, setups[0].most_samples, possible, fewest=len(rows) // 2 + 1)
        for row, own in found.items():
            if self.num_samples or _is_enough(own):
                outcomes[row] = own._replace(block_sizes=setups[row].block_sizes)
        return {rows[row]: outcome for row, outcome in outcomes.items()}

    def _start(
        self, setups: list[Setup], key: PRNGKeyArray, rows: np.ndarray
    ) -> tuple[Chains, dict[int, Outcome]]:
        """The chains, and an error for each row that has no possible start."""
        batch, errors = [], dict[int, Outcome]()
        for row, setup in enumerate(setups):
            start_key, run_key = host_keys(key, rows[row], count=2)
            starts = np.asarray(setup.start(start_key, self.num_chains))
            batch.append((setup.sampler, run_key, starts))
            try:
                setup.check(starts)
            except ImpossibleEvidenceError as error:
                errors[row] = error
        return Chains.start(batch), errors

    def _run_batch(self, query: Query, cases: Evidence, key: PRNGKeyArray, rows: np.ndarray) -> list[Outcome]:
        states, count = query.structure.all_states, len(rows)
        settings = self.blocks, self.num_chains, self.max_bytes // count
        each = [cases.rows(row) for row in range(count)]
        plan = functools.partial(set_up, query.structure, query.parameters, each, *settings)
        stuck = [frozenset[int]()] * count
        setups = plan(stuck)
        chains, outcomes = self._start(setups, key, rows)

        def widen(chains: Chains, unfinished: dict[int, Estimate]) -> Chains | None:
            """Join the variables on which the chains disagree to their neighbours, if that is cheap."""
            nonlocal setups, stuck
            more = list(stuck)
            for row, found in unfinished.items():
                more[row] = more[row].union(states.variable[found.r_hat > _STUCK_R_HAT].tolist())
            wider = setups if more == stuck else plan(more)
            grew = [len(wider[row].block_sizes) < len(setups[row].block_sizes) for row in range(count)]
            if not any(grew):
                return None
            stuck = [more[row] if grew[row] else stuck[row] for row in range(count)]
            setups = wider if stuck == more else plan(stuck)
            return chains.with_samplers([setup.sampler for setup in setups])

        # Chains that cannot reach every state get one round.
        brief = {row for row in range(count) if setups[row].reducible}
        possible = set(range(count)) - outcomes.keys()
        found = run_rounds(self, chains, states, setups[0].most_samples, possible, brief, widen)
        for row, own in found.items():
            converged = own.converged and row not in brief
            outcomes[row] = own._replace(converged=converged, block_sizes=setups[row].block_sizes)
        return [outcomes[row] for row in range(count)]


def run_rounds(
    method: Gibbs,
    chains: Chains,
    states: StateList,
    most_samples: int = 0,
    rows: Set[int] = frozenset({0}),
    brief: Set[int] = frozenset(),
    improve: Callable[[Chains, dict[int, Estimate]], Chains | None] = lambda chains, unfinished: None,
    fewest: int = 1,
) -> dict[int, Estimate]:
    """Estimate the `states` in some `rows` of a batch. `improve` may change the samplers between rounds.

    It gives up once under `fewest` rows need more draws. With that set, so does a row whose chains are stuck.
    """
    longest = max(-(-(method.num_samples or most_samples) // (2 * chains.num_chains)), 2)
    half, found = min(_FIRST_HALF, longest) if method.num_samples is None else longest, dict[int, Estimate]()
    warmup = max(half, _LEAST_WARMUP) if method.num_warmup is None else method.num_warmup
    while rows:
        chains, moments = chains.skip(warmup).count(half)
        by_row = moments[..., states.value, states.variable].reshape(3, -1, len(states.value))
        found |= {row: _summarise(by_row[:, row], chains.num_chains, half, states) for row in rows}
        done = {row for row in rows if _is_enough(found[row])}
        done |= {row for row in rows if fewest > 1 and found[row].r_hat.max() > _STUCK_R_HAT}
        unfinished = {row: found[row] for row in rows - brief - done} if half < longest else {}
        rows, warmup = set(unfinished if len(unfinished) >= fewest else ()), 0
        if rows and (improved := improve(chains, unfinished)):
            chains, warmup = improved, half
        elif rows:
            # A round that fell short may not have forgotten its start, so it becomes warm-up for the next.
            excess = sorted(own.stderr.max() for own in unfinished.values())[-fewest] / _WANTED_STDERR
            half = min(int(half * np.clip(1.3 * excess**2, 2, 8)), longest)
    return found


def _is_enough(found: Estimate) -> bool:
    return bool(found.converged and found.stderr.max() <= _WANTED_STDERR)


def _summarise(moments: diagnostics.Moments, num_chains: int, half: int, states: StateList) -> Estimate:
    """A state never entered or never left has no sample size of its own, so it takes its variable's least."""
    found = diagnostics.summarise(moments.astype(float), (2, num_chains, half))
    least = np.fmin.reduceat(found.ess, np.flatnonzero(states.value == 0))[states.variable]
    ess = np.where(np.isnan(found.ess), np.nan_to_num(least, nan=found.num_kept), found.ess)
    mixed = found.r_hat.max() <= diagnostics.LARGEST_R_HAT and ess.min() >= diagnostics.ENOUGH_DRAWS
    stderr = diagnostics.with_room_for_the_unseen(found.stderr, ess)
    return found._replace(stderr=stderr, ess=ess, converged=bool(mixed))
