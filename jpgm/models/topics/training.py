"""Running LDA's chains in compiled segments, and averaging each one's kept sweeps."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray
from numpyro.diagnostics import split_gelman_rubin

from jpgm.core.checks import check_count, check_key, log_on_host
from jpgm.core.errors import JpgmError
from jpgm.core.probabilities import as_leaf
from jpgm.core.tracing import float_dtype
from jpgm.inference.sampling.diagnostics import LARGEST_R_HAT
from jpgm.inference.sampling.runner import run_segment
from jpgm.inference.sampling.topics.fixed import assign
from jpgm.inference.sampling.topics.sweep import Position, Sampler
from jpgm.learning import checkpoints
from jpgm.learning.fit import FitInterrupted
from jpgm.models.topics.blocks import build_sampler
from jpgm.models.topics.fit import TopicChain, TopicFit
from jpgm.runtime import processes
from jpgm.runtime.batching import add_up, round_down_to_power_of_two
from jpgm.runtime.devices import unpinned
from jpgm.runtime.parallel import ONE_CORE, count_workers, in_parallel
from jpgm.runtime.progress import progress

_FEWEST_DRAWS = 10
# About a tenth of a second, in tokens redrawn or counts stored.
_WORK_PER_SEGMENT = 2**22
_LONGEST_SEGMENT = 64
_AVERAGED = ("topics", "proportions", "shares", "acceptance")


class Chain(NamedTuple):
    position: Position
    sums: Any = None


def train(
    key: PRNGKeyArray,
    model: Any,
    counts: Any,
    num_sweeps: int,
    num_warmup: int | None,
    thinning: int,
    num_chains: int,
) -> TopicFit:
    """`model` gives the priors and the words, and any topics it has start the chains too."""
    num_sweeps, num_warmup = _check_sweeps(num_sweeps, num_warmup)
    thinning, num_chains = check_count("thinning", thinning), check_count("num_chains", num_chains)
    processes.check_alone("fitting LDA")
    (start_key, key), model = jax.random.split(unpinned(check_key(key))), unpinned(model)
    sampler = build_sampler(counts, np.asarray(model.alpha), np.asarray(model.eta))
    positions = [_start(sampler, own, model.log_topics) for own in jax.random.split(start_key, num_chains)]
    run = Run(model, counts, sampler, thinning, positions, np.zeros((num_chains, 0)), np.zeros(0, int))
    return run.extended(key, num_sweeps, num_warmup)


@dataclasses.dataclass(frozen=True)
class Run:
    """Chains as they stand after `sweeps[-1]` sweeps."""

    model: Any
    counts: Any
    sampler: Sampler
    thinning: int
    positions: list[Position]
    traces: Float[np.ndarray, "chain draw"]
    sweeps: Int[np.ndarray, " draw"]

    def extended(self, key: PRNGKeyArray, num_sweeps: int, num_warmup: int) -> TopicFit:
        num_sweeps, num_warmup = _check_sweeps(num_sweeps, num_warmup)
        key, before = check_key(key), int(self.sweeps.max(initial=0))
        chains, draws = [Chain(position) for position in self.positions], [(self.traces, self.sweeps)]
        try:
            for done, stride, steps in progress(list(self._segments(num_sweeps)), "sampling"):
                sweeps = done + stride * np.arange(1, steps + 1)
                sampler = self.sampler.replace(sweeps=np.int32(stride))
                # Folding in the sweeps so far gives fresh numbers, even to a resumed run with the same key.
                keys = jax.random.split(jax.random.fold_in(key, before + done), len(chains))
                advance = functools.partial(_advance, sampler, self._length, sweeps > num_warmup)
                moved = list(in_parallel(advance, list(zip(keys, chains, strict=True)), count_workers()))
                draw = np.stack([trace for _, trace in moved]), before + sweeps
                chains, draws = [chain for chain, _ in moved], [*draws, draw]
                best = functools.partial(self._best_model, chains, draws, before + num_warmup)
                checkpoints.offer(int(sweeps[-1]), best, stride * steps)
        except KeyboardInterrupt:
            if len(draws) == 1:
                raise
            raise FitInterrupted(self._finish(chains, draws, before + num_warmup)) from None
        return self._finish(chains, draws, before + num_warmup)

    @property
    def _length(self) -> int:
        position = self.positions[0]
        work = self.thinning * position.topics.size + position.documents.size + position.words.size
        return min(round_down_to_power_of_two(_WORK_PER_SEGMENT // work), _LONGEST_SEGMENT)

    def _segments(self, num_sweeps: int) -> Iterator[tuple[int, int, int]]:
        """The sweeps done before each segment, those in each of its steps, and its number of steps."""
        if odd := num_sweeps % self.thinning:
            yield 0, odd, 1
        for done in range(odd, num_sweeps, self.thinning * self._length):
            yield done, self.thinning, min(self._length, (num_sweeps - done) // self.thinning)

    def _finish(self, chains: list[Chain], draws: list[tuple[Any, Any]], last_warmup: int) -> TopicFit:
        traces, sweeps = (np.concatenate(parts, axis=-1) for parts in zip(*draws, strict=True))
        kept = traces[:, sweeps > min(last_warmup, sweeps[-1] - 1)]
        results = tuple(map(self._average, chains, kept))
        best = int(np.argmax(kept.mean(axis=1)))
        r_hat = _r_hat(kept)
        return TopicFit(
            model=results[best].model,
            history=traces[best],
            converged=kept.shape[1] >= _FEWEST_DRAWS and r_hat <= LARGEST_R_HAT,
            proportions=results[best].proportions,
            traces=traces,
            sweeps=sweeps,
            r_hat=r_hat,
            chains=results,
            counts=self.counts,
            _resume=dataclasses.replace(
                self, positions=[chain.position for chain in chains], traces=traces, sweeps=sweeps
            ).extended,
        )

    def _best_model(self, *progress: Any) -> Any:
        return self._finish(*progress).model

    def _average(self, chain: Chain, kept: Float[np.ndarray, " draw"]) -> TopicChain:
        # A chain that was interrupted in its warm-up has only its last sweep.
        sums = chain.sums or _describe(self.sampler, chain.position)
        means = {name: np.asarray(sums[name]) / len(kept) for name in _AVERAGED}
        model = self.model.replace(
            log_topics=as_leaf(log_on_host(means["topics"])), shares=as_leaf(means["shares"])
        )
        assignments = np.asarray(chain.position.topics).ravel()[np.asarray(self.sampler.slots)]
        return TopicChain(
            model,
            means["proportions"].astype(float_dtype()),
            float(kept.mean()),
            float(means["acceptance"]),
            assignments,
        )


def _check_sweeps(num_sweeps: Any, num_warmup: Any) -> tuple[int, int]:
    total = check_count("num_sweeps", num_sweeps)
    warmup = total // 2 if num_warmup is None else check_count("num_warmup", num_warmup, 0)
    if warmup >= total:
        raise JpgmError(f"num_warmup: it counts among num_sweeps, so it must be under {total:,}.")
    return total, warmup


def _r_hat(kept: Float[np.ndarray, "chain draw"]) -> float:
    if kept.shape[1] < 4:
        return np.nan
    with np.errstate(divide="ignore", invalid="ignore"):
        return 1.0 if np.ptp(kept) == 0 else float(split_gelman_rubin(kept))


def _advance(
    sampler: Sampler, length: int, is_kept: np.ndarray, job: tuple[PRNGKeyArray, Chain]
) -> tuple[Chain, Float[np.ndarray, " step"]]:
    (key, chain), steps = job, len(is_kept)
    mask = np.pad(is_kept, (0, length - steps))
    position, trace, sums = _segment(sampler, key, chain.position, mask, np.int32(steps))
    total = add_up(filter(None, [chain.sums, sums])) if is_kept.any() else None
    return Chain(position, total), np.asarray(trace, np.float64)[:steps]


@jax.jit(compiler_options=ONE_CORE)
def _segment(
    sampler: Sampler, key: PRNGKeyArray, position: Position, is_kept: Array, steps: Array
) -> tuple[Position, Float[Array, " step"], dict[str, Any]]:
    draws = run_segment(sampler, key, jax.tree.map(lambda leaf: leaf[None], position), len(is_kept))
    described = jax.vmap(sampler.describe)(jax.tree.map(lambda leaf: leaf[0], draws))
    sums = {
        name: sum(described[name][step] * is_kept[step] for step in range(len(is_kept))) for name in _AVERAGED
    }
    return jax.tree.map(lambda leaf: leaf[0, steps - 1], draws), described["log_likelihood"], sums


@jax.jit
def _start(sampler: Sampler, key: PRNGKeyArray, log_topics: Array | None) -> Position:
    if log_topics is None:
        return jax.tree.map(lambda leaf: leaf[0], sampler.start(key, 1))
    return sampler.at(assign(key, sampler.documents, sampler.words.rows, log_topics))


_describe = jax.jit(Sampler.describe)
