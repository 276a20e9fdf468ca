"""Training LDA: running its chains in segments, and averaging each one's kept sweeps."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar, cast

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jpgm.core.checks import check_count, check_key, host_generator, log_on_host
from jpgm.core.display import shown_briefly
from jpgm.core.errors import JpgmError
from jpgm.core.namespace import stacked
from jpgm.core.probabilities import as_leaf
from jpgm.core.progress import shows_wait
from jpgm.core.tracing import float_dtype
from jpgm.core.types import pd
from jpgm.inference.sampling.diagnostics import split_r_hat
from jpgm.inference.sampling.draws import host_keys
from jpgm.inference.sampling.runner import Chains
from jpgm.inference.sampling.topics.own_priors import State, WithOwnPriors
from jpgm.inference.sampling.topics.partitioned import PartitionedChain, PartitionedSampler
from jpgm.learning.fit import Fit
from jpgm.learning.loop import iterate
from jpgm.models.topics import convergence, reports
from jpgm.models.topics.corpus import CountMatrix
from jpgm.models.topics.priors import BURN_IN, INTERVAL, Learnt, for_sampler
from jpgm.models.topics.proportions import assign
from jpgm.models.topics.setup import Setup, set_up
from jpgm.models.topics.slots import count_groups
from jpgm.runtime.datasets import Dataset
from jpgm.runtime.devices import unpinned
from jpgm.runtime.executor import add_up

_AVERAGED = ("topics", "proportions", "shares", "acceptance")
# About a quarter of a second, in tokens redrawn among 32 topics.
_WORK_PER_SEGMENT = 2**23


class TopicModel(Protocol):
    """What training needs of `LDA`. One that is yet to be trained has no `log_topics`."""

    @property
    def alpha(self) -> Array: ...
    @property
    def eta(self) -> Array: ...
    @property
    def log_topics(self) -> Array | None: ...
    @property
    def topics(self) -> Float[np.ndarray, "topic word"]: ...
    @property
    def words(self) -> tuple[str, ...] | None: ...
    def replace(self, *, log_topics: Array, shares: Array, alpha: Array, eta: Array) -> Self: ...


Model = TypeVar("Model", bound=TopicModel)


@shown_briefly
class TopicChain(NamedTuple, Generic[Model]):
    """One chain's averages over its kept sweeps, and each token's topic after its last."""

    model: Model
    proportions: Float[np.ndarray, "document topic"]
    log_likelihood: float
    acceptance: float
    assignments: Int[np.ndarray, " token"]


@dataclasses.dataclass(frozen=True, repr=False, kw_only=True)
class TopicFit(Fit[Model]):
    """What `LDA.fit` returns. `model` and `history` are those of the chain with the best mean log-likelihood.

    Attributes:
        proportions: That chain's topic proportions [documents, topics].
        traces: Each chain's log p(words, assignments) as [chains, draws], warm-up included.
        sweeps: The number of sweeps before each draw.
        converged: Whether every chain has stopped climbing. They may still have found different topics.
        climb: Each chain's gain in log-likelihood a token, between the halves of its late draws.
        r_hat: The split R-hat of the traces after warm-up. It is large if chains settle at different levels.
        chains: Each chain's `model`, `proportions`, mean `log_likelihood`, `acceptance` and `assignments`.
        counts: The corpus as SciPy sparse counts, in the model's columns.
        index: The documents' labels, if they have any.
    """

    proportions: Float[np.ndarray, "document topic"]
    traces: Float[np.ndarray, "chain draw"]
    sweeps: Int[np.ndarray, " draw"]
    climb: Float[np.ndarray, " chain"]
    r_hat: float
    chains: tuple[TopicChain[Model], ...]
    counts: CountMatrix
    index: "pd.Index | None"
    _resume: Callable[[PRNGKeyArray, int, int], "TopicFit[Model]"] = dataclasses.field(compare=False)

    @shows_wait
    def resume(self, key: PRNGKeyArray, num_sweeps: int, *, num_warmup: int = 0) -> "TopicFit[Model]":
        """Run the same chains further. The new fit averages its own sweeps; all earlier ones are warm-up.

        Priors that were learnt go on being learnt in its `num_warmup` sweeps.
        """
        return self._resume(key, num_sweeps, num_warmup)

    @functools.cached_property
    def agreement(self) -> Float[np.ndarray, " topic"]:
        """The probability that each topic shares with its match in the other chains; NaN with one chain."""
        others = [chain.model.topics for chain in self.chains if chain.model is not self.model]
        return convergence.agreement(self.model.topics, others)

    def top_documents(self, topic: int, n: int = 10) -> "pd.DataFrame":
        """The n training documents with the most of a topic, as `LDA.top_documents` gives them."""
        shares = self.proportions[:, reports.check_topic(topic, self.proportions.shape[1])]
        return reports.top_documents(shares, self.counts, self.index, check_count("n", n))

    def to_pyldavis(self) -> dict[str, Any]:
        """The keyword arguments of `pyLDAvis.prepare`, for the training documents."""
        return reports.pyldavis_arguments(self.model.topics, self.model.words, self.counts, self.proportions)

    def __repr__(self) -> str:
        verdict = "converged" if self.converged else "NOT converged"
        chains = f"{len(self.chains)} chain{'s' * (len(self.chains) > 1)} of {self.sweeps[-1]:,} sweeps"
        per_token = self.history[-1] / self.counts.sum()
        agreed = f", topics agree {self.agreement.mean():.0%}" if len(self.chains) > 1 else ""
        return (
            f"TopicFit({self.model!r}, {chains}, log-likelihood {per_token:.4f} a token, {verdict}{agreed})"
        )


def train(
    key: PRNGKeyArray,
    model: Model,
    counts: CountMatrix,
    index: "pd.Index | None",
    learnt: Learnt,
    num_sweeps: int,
    num_warmup: int | None,
    thinning: int,
    num_chains: int,
) -> TopicFit[Model]:
    """`model` gives the priors and the words, and any topics it has start the chains too."""
    num_sweeps, num_warmup = _check_sweeps(num_sweeps, num_warmup)
    thinning, num_chains = check_count("thinning", thinning), check_count("num_chains", num_chains)
    Dataset.of(counts).require_one_process("fitting LDA")
    generator, model = host_generator(key), unpinned(model)
    alpha, eta = np.asarray(model.alpha, np.float64), np.asarray(model.eta, np.float64)
    # Several chains take a core each.
    groups = count_groups(counts.sum(axis=1), counts.sum(axis=0)) if num_chains == 1 else 1
    setup = set_up(counts, alpha, eta, num_groups=groups)
    if model.log_topics is None:
        positions = setup.at_random(generator, num_chains)
    else:
        positions = setup.at(assign(generator, np.asarray(model.log_topics), alpha, counts, num_chains))
    priors = stacked([for_sampler(alpha, eta, counts.sum(axis=1))] * num_chains)
    kind = PartitionedChain if isinstance(setup.sampler, PartitionedSampler) else Chains
    chains = kind.start([(WithOwnPriors(setup.sampler), check_key(key), (positions, priors))])
    return _Run(model, counts, index, learnt, setup, thinning, chains).extended(key, num_sweeps, num_warmup)


@dataclasses.dataclass(frozen=True)
class _Run(Generic[Model]):
    """Chains after `done` sweeps. `draws` has each segment's sweeps and traces, and `sums` each group's."""

    model: Model
    counts: CountMatrix
    index: "pd.Index | None"
    learnt: Learnt
    setup: Setup
    thinning: int
    chains: Chains
    done: int = 0
    last_warmup: int = 0
    draws: tuple[tuple[np.ndarray, np.ndarray], ...] = ()
    sums: tuple[PyTree, ...] = ()

    def extended(self, key: PRNGKeyArray, num_sweeps: int, num_warmup: int) -> TopicFit[Model]:
        num_sweeps, num_warmup = _check_sweeps(num_sweeps, num_warmup)
        # Chains fold in their steps so far, so even the same key gives a resumed run fresh numbers.
        chains = dataclasses.replace(self.chains, keys=host_keys(check_key(key)))
        run = dataclasses.replace(self, chains=chains, last_warmup=self.done + num_warmup)
        segments = list(self._segments(num_sweeps, num_warmup))

        def sweeps() -> Iterator[int]:
            nonlocal run
            for segment in segments:
                run = run._advanced(*segment)
                yield run.done - self.done

        iterate(sweeps(), len(segments), lambda: run._fit(), "sampling")
        return run._fit()

    def _segments(self, num_sweeps: int, num_warmup: int) -> Iterator[tuple[int, int]]:
        """The sweeps in each step of a segment, and its steps. A segment is all warm-up or all kept."""
        sampler = self.setup.sampler
        work = (self.thinning * len(self.setup.slots) + len(sampler.lengths)) * len(sampler.alpha) // 32
        longest = min(max(_WORK_PER_SEGMENT // work, 1), self.chains.segment_length)
        total, odd = divmod(num_sweeps, self.thinning)
        if odd:
            yield odd, 1
        warmup = max(num_warmup - odd, 0) // self.thinning
        learning = min(longest, max(INTERVAL // self.thinning, 1)) if any(self.learnt) else longest
        for count, most in ((warmup, learning), (total - warmup, longest)):
            yield from ((self.thinning, min(most, left)) for left in range(count, 0, -most))

    def _advanced(self, stride: int, steps: int) -> Self:
        sweeps = self.done + stride * np.arange(1, steps + 1)

        def add(group: int, found: PyTree) -> tuple[PyTree, np.ndarray]:
            terms = [*self.sums[group : group + 1], self.setup.unpadded(found[0])]
            return add_up(terms) if sweeps[0] > self.last_warmup else None, found[1][:, :steps]

        sampler = WithOwnPriors(
            cast(WithOwnPriors, self.chains.sampler).inner.replace(sweeps=np.int32(stride))
        )
        chains, results = self.chains.with_samplers([sampler]).advance(steps, add)
        # Kept sweeps all have the same priors, so they sample the exact posterior for those.
        is_due = BURN_IN <= sweeps[-1] <= self.last_warmup and sweeps[-1] // INTERVAL > self.done // INTERVAL
        if any(self.learnt) and is_due:
            chains = chains.with_positions(self._relearnt)
        draws = (*self.draws, (sweeps, np.concatenate([trace for _, trace in results], dtype=float)))
        sums = tuple(own for own, _ in results if own)
        return dataclasses.replace(self, chains=chains, done=int(sweeps[-1]), draws=draws, sums=sums)

    def _relearnt(self, group: State) -> State:
        on_host = jax.device_get(group)
        chains = (_of_chain(on_host, chain) for chain in range(len(group[1].alpha)))
        return group[0], stacked([self.setup.relearnt(*own, self.learnt) for own in chains])

    def _observed(self, state: State) -> PyTree:
        statistics = self.setup.sampler.under(state[1]).statistics(state[0])
        return jax.tree.map(lambda leaf: leaf[None], self.setup.unpadded(statistics))

    def _fit(self) -> TopicFit[Model]:
        sweeps, traces = (np.concatenate(parts, axis=-1) for parts in zip(*self.draws, strict=True))
        kept, state = traces[:, sweeps > min(self.last_warmup, self.done - 1)], self.chains.positions()
        # Chains that were interrupted in their warm-up have only their last sweep.
        groups = self.sums or [self._observed(_of_chain(state, chain)) for chain in range(len(kept))]
        means = jax.tree.map(lambda *sums: np.concatenate(sums) / kept.shape[1], *groups)
        assignments = state[0].topics[:, self.setup.slots].astype(np.int32)

        def result(chain: int) -> TopicChain[Model]:
            topics, proportions, shares, acceptance = (means[name][chain] for name in _AVERAGED)
            alpha, eta = (as_leaf(own[chain, : len(shares)]) for own in state[1][:2])
            log_topics = as_leaf(log_on_host(topics))
            model = self.model.replace(log_topics=log_topics, shares=as_leaf(shares), alpha=alpha, eta=eta)
            scores = float(kept[chain].mean()), float(acceptance)
            return TopicChain(model, proportions.astype(float_dtype()), *scores, assignments[chain])

        chains = tuple(map(result, range(len(kept))))
        best, r_hat = int(np.argmax(kept.mean(axis=1))), split_r_hat(kept)
        # A few kept sweeps after a long warm-up would hide a slow climb.
        late = traces[:, sweeps > min(self.last_warmup, self.done // 2)]
        climb, converged = convergence.climb(late / self.counts.sum())
        return TopicFit(
            model=chains[best].model,
            history=traces[best],
            converged=converged,
            climb=climb,
            proportions=chains[best].proportions,
            traces=traces,
            sweeps=sweeps,
            r_hat=r_hat,
            chains=chains,
            counts=self.counts,
            index=self.index,
            _resume=dataclasses.replace(self, sums=()).extended,
        )


def _of_chain(state: State, chain: int) -> State:
    return jax.tree.map(lambda leaf: leaf[chain], state)


def _check_sweeps(num_sweeps: int, num_warmup: int | None) -> tuple[int, int]:
    total = check_count("num_sweeps", num_sweeps)
    warmup = total // 2 if num_warmup is None else check_count("num_warmup", num_warmup, 0)
    if warmup >= total:
        raise JpgmError(f"num_warmup: it counts among num_sweeps, so it must be under {total:,}.")
    return total, warmup
