"""Baum-Welch's two steps, and the same objective for gradients."""

import functools
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PyTree

from jpgm.core import probabilities
from jpgm.core.namespace import namespace, stacked
from jpgm.core.pytree import static
from jpgm.core.tracing import matmul
from jpgm.data.sequences.ragged import Ragged
from jpgm.data.types import Labels, Sequences
from jpgm.emissions.base import Emission
from jpgm.inference.chain import blocks, forward_backward, in_time, short, windows
from jpgm.inference.chain.blocks import Blocks, Rows
from jpgm.inference.chain.scaled import known_to_be_safe
from jpgm.inference.chain.scores import Boundary, PerStep, Scores
from jpgm.inference.chain.windows import Edges, Message
from jpgm.learning.contract import (
    Learner,
    Terms,
    count_stacked,
    for_each_model,
    pick,
    same_structure,
    stack,
)
from jpgm.learning.fit import Prior, check_frozen, partial_sums
from jpgm.learning.labelled import above_floors, updated
from jpgm.models.hmm import stationary
from jpgm.models.hmm.learning.counting import check_prior
from jpgm.models.hmm.learning.sequences import Chain, MappedWindows, TrainingSequences, count_observed
from jpgm.models.hmm.scoring import DrivenScorer, StateScorer
from jpgm.models.hmm.transition_weights import TransitionWeights
from jpgm.runtime.compiling import compiled, on_numpy
from jpgm.runtime.datasets import Dataset
from jpgm.runtime.executor import add_up
from jpgm.runtime.sequences import ChunkedSequences, PackedSteps, pack

# What can be frozen or have a prior.
_PARTS = "initial", "transition", "emission"
# A sequence that needs more numbers than this is worked through in windows.
_LARGEST_WINDOW = 2**23


class Statistics(NamedTuple):
    initial: Float[Array, " state"]
    # Counts [state, state]; or where inputs tilt the moves, `Derivatives`.
    transition: PyTree
    emission: PyTree


class BaumWelch(Learner[Any, TrainingSequences]):
    """Each step carries `share` of the emission pseudocount. `Scores` explains the last three fields."""

    prior: dict[str, float]
    share: float | None
    frozen: frozenset[str] = static()
    is_short: bool = static(default=False)
    may_miss: bool = static(default=True)
    scalable: bool | None = static(default=None)
    parallel: bool | None = static(default=None)
    is_eager: bool = static(default=False)

    @classmethod
    def checked(cls, prior: Prior | None, frozen: Collection[str]) -> Self:
        frozen, given = check_frozen(frozen, _PARTS), vars(check_prior(prior))
        counts = {part: 0.0 if part in frozen else float(given[part]) for part in _PARTS}
        return cls(counts, counts["emission"] or None, frozen, parallel=in_time.CHOICE.get())

    def e_step(self, model: Chain, chunk: PackedSteps) -> tuple[Terms, Statistics]:
        return self._e_step_between(model, None, chunk)

    def m_step(self, model: Chain, statistics: Statistics) -> Chain:
        old, prior = model._scorer, self.prior
        initial = probabilities.refit(old.log_initial, statistics.initial, prior["initial"])
        counts, weights = statistics.transition, None
        if isinstance(old, DrivenScorer):
            transition, weights = old.transition_weights.refit(
                old.log_transition, counts, prior["transition"]
            )
        elif _is_stationary(model):
            firsts = statistics.initial + prior["initial"] * (old.log_initial > -np.inf)
            initial, transition = stationary.refit(
                old.log_initial, old.log_transition, firsts, counts + prior["transition"]
            )
        else:
            transition = probabilities.refit(old.log_transition, counts, prior["transition"])
        emission = old.emission and updated(old.emission, statistics.emission, prior["emission"])
        return self._changed(model, initial, transition, weights, emission)

    def log_prior(self, model: Chain) -> Array:
        own, prior = model._scorer, self.prior
        initial = probabilities.log_dirichlet(own.log_initial, prior["initial"])
        transition = probabilities.log_dirichlet(own.log_transition, prior["transition"])
        return initial + transition + (own.emission.log_prior(prior["emission"]) if own.emission else 0.0)

    def log_likelihood(self, model: Chain, chunk: PackedSteps) -> Terms:
        return self._terms(model, chunk, forward_backward.log_partition(self._scores(model, chunk))[1])

    def moved(self, model: Chain, step: Chain) -> Chain:
        old, change = model._scorer, step._scorer
        initial = probabilities.moved(old.log_initial, change.log_initial)
        transition = probabilities.moved(old.log_transition, change.log_transition)
        initial = stationary.log_stationary(transition) if _is_stationary(model) else initial
        emission = old.emission and change.emission and old.emission.moved(change.emission)
        weights = (own := _weights_of(model)) and own.moved(cast(DrivenScorer, change).transition_weights)
        return self._changed(model, initial, transition, weights, emission)

    @property
    def has_prior(self) -> bool:
        return any(self.prior.values())

    def read(self, model: Chain, x: Sequences, hidden: Labels | None = None) -> TrainingSequences:
        return TrainingSequences(model, x, hidden)

    def with_total_size(self, size: float) -> Self:
        share = None if self.share is None else self.prior["emission"] / size
        return self._from_fields(**(vars(self) | {"share": share}))

    def for_whole(self, part: TrainingSequences) -> Self:
        return self.replace(is_short=part.row is not None)

    @property
    def takes_any_count(self) -> bool:
        return self.is_short

    def runs_on_numpy(self, model: Chain) -> bool:
        return model._scorer.runs_on_numpy

    def for_models(self, models: Chain) -> Self:
        return self.replace(scalable=known_to_be_safe(models._scorer.fixed_transition))

    def begin(self, model: Chain, data: Dataset[TrainingSequences]) -> Chain:
        emission = model._scorer.emission
        if weights := _weights_of(model):
            reach = data.max(lambda part: weights.reach_of(part.steps().values[2]))
            model = self._changed(model, weights=weights.for_fitting(reach))
        if emission is None or "emission" in self.frozen:
            return model
        return self._changed(model, emission=above_floors(data.min(lambda part: part.prepare(emission))))

    def finish(self, model: Chain) -> Chain:
        emission, weights = model._scorer.emission, _weights_of(model)
        return self._changed(
            model, weights=weights and weights.learnt(), emission=emission and emission.learnt()
        )

    def e_steps(self, models: Chain, part: TrainingSequences) -> tuple[np.ndarray, Statistics]:
        if self.is_short:
            return add_up([on_numpy(self._e_steps_in_one_row, models, part.row)])
        learner, count = self.for_models(models), count_stacked(models)
        learner = learner.replace(is_eager=True, may_miss=part.may_miss)
        if part.windows:
            return add_up(learner._e_steps_in_windows(models, part.windows))
        in_blocks = blocks.pays(forward_backward.expected_counts, models._scorer, part.steps())
        if in_blocks and (
            found := learner._e_steps_in_blocks(models, Blocks(part.steps(), part.footprint.times(count)))
        ):
            return found
        length = max(_LARGEST_WINDOW // (count * max(part.footprint)), 64)

        def e_steps(chunk: PackedSteps) -> tuple[np.ndarray, Statistics]:
            if len(chunk.real) <= length:
                return add_up([for_each_model(BaumWelch.e_step, learner, (models,), chunk)])
            starts = range(0, len(chunk.real) - 1, length - 1)
            parts = [_window(chunk, start, min(length, len(chunk.real) - start)) for start in starts]
            return add_up(learner._e_steps_in_windows(models, parts))

        return add_up(part.chunks(count).each(e_steps))

    def _e_steps_in_one_row(self, models: Chain, row: PackedSteps) -> PyTree:
        """Each model's recursion runs while NumPy works on the others."""
        each = [pick(models, index) for index in range(count_stacked(models))]
        waits, found = [short.launch_expected_counts(self._scores(model, row)) for model in each], []
        for model, wait in zip(each, waits, strict=True):
            marginals, transition, log_sums = wait()
            found.append(self._summed(model, row, marginals, transition, marginals, log_sums))
        return stacked(found)

    def _e_steps_in_blocks(self, models: Chain, cut: Blocks) -> PyTree:
        """None if a sequence is impossible."""

        def e_steps(chunk: tuple[Rows, Boundary]) -> PyTree:
            return for_each_model(BaumWelch._e_step_of_rows, self, (models, chunk[1]), chunk[0])

        found = cut.each(functools.partial(for_each_model, BaumWelch._passages, self, (models,)))
        chunks = cut.with_boundaries(blocks.SUMMED, found)
        return chunks and add_up(chunks.each(e_steps))

    def _passages(self, model: Chain, rows: Rows) -> Array:
        return blocks.SUMMED.passages(rows.scores(self._scorer(model)))

    def _e_step_of_rows(self, model: Chain, boundary: Boundary, rows: Rows) -> tuple[Terms, Statistics]:
        scorer = self._scorer(model)
        return self._summed(model, rows.packed, *scorer.expected_counts(rows.scores(scorer, boundary)))

    def _e_steps_in_windows(self, models: Chain, parts: Sequence[PackedSteps]) -> Iterator[PyTree]:
        """Pass messages through all windows both ways, so that each is told what lies beyond its ends."""
        (firsts, terms), last = self._forward(models, parts), None
        for index in reversed(range(len(parts))):
            part, edges = parts[index], Edges(firsts[index], last)
            own = for_each_model(BaumWelch._e_step_between, self, (models, edges), part)[1]
            yield np.zeros_like(terms) if index else terms, own
            if index:
                last = for_each_model(BaumWelch._pass_backward, self, (models, last), part)

    def _forward(self, models: Chain, parts: Sequence[PackedSteps]) -> tuple[list[Message | None], Any]:
        """The message into each window, and the sum of their terms."""
        firsts: list[Message | None] = [None]

        def terms() -> Iterator[Array]:
            for part in parts:
                first, own = for_each_model(BaumWelch._pass_forward, self, (models, firsts[-1]), part)
                # A plain copy is several times as small, and there is one for every window.
                firsts.append(jax.tree.map(np.array, first))
                yield own

        return firsts, add_up(terms())

    def _e_step_between(
        self, model: Chain, edges: Edges | None, chunk: PackedSteps
    ) -> tuple[Terms, Statistics]:
        scores = self._scores(model, chunk)
        scores = scores if edges is None else windows.continued(scores, edges)
        return self._summed(model, chunk, *model._scorer.expected_counts(scores))

    def _summed(
        self,
        model: Chain,
        chunk: PackedSteps,
        marginals: Array,
        transition: Array,
        weights: Array,
        log_sums: PerStep,
    ) -> tuple[Terms, Statistics]:
        scorer, statistics = self._scorer(model), None
        xp, observed = namespace(marginals), chunk.values[0]
        if scorer.emission:
            weights = weights.reshape(chunk.real.size, -1)
            if self.share is not None and scorer.emission.prior_follows_data:
                # What a state cannot emit is a structural zero.
                can_emit = scorer.log_emissions(observed, weights.shape) > -np.inf
                weights = weights + xp.where(can_emit, self.share, 0)
            weights = xp.where(chunk.real.reshape(-1, 1), weights, 0)
            statistics = scorer.emission_statistics(observed, weights)
        firsts = (chunk.restart & chunk.real).astype(marginals.dtype).ravel()
        initial = matmul(firsts, marginals.reshape(len(firsts), -1))
        transition = scorer.transition_statistics(transition, chunk)
        return self._terms(model, chunk, log_sums), Statistics(initial, transition, statistics)

    def _pass_forward(self, model: Chain, first: Message | None, chunk: PackedSteps) -> tuple[Message, Terms]:
        scores = windows.continued(self._scores(model, chunk), Edges(first, None))
        message, log_sums = forward_backward.final_message(scores)
        return message, self._terms(model, chunk, log_sums)

    def _pass_backward(self, model: Chain, last: Message | None, chunk: PackedSteps) -> Message:
        scores = windows.continued(self._scores(model, chunk), Edges(None, last))
        return forward_backward.final_message(windows.reversed_in_time(scores))[0]

    def _scorer(self, model: Chain) -> StateScorer:
        return model._scorer if self.may_miss else model._scorer.replace(may_miss=False)

    def _scores(self, model: Chain, chunk: PackedSteps) -> Scores:
        scores = self._scorer(model).scores(chunk.values, chunk.restart)
        return scores.replace(scalable=self.scalable, parallel=self.parallel, is_eager=self.is_eager)

    def _terms(self, model: Chain, chunk: PackedSteps, log_sums: PerStep) -> Terms:
        """The log-likelihood, plus the log prior of pseudocounts that are spread like the data."""
        xp = namespace(log_sums)
        scorer = model._scorer
        if self.share is not None and scorer.emission and scorer.emission.prior_follows_data:
            scores = scorer.log_scores(chunk.values[0], log_sums.shape)[1]
            log_sums += self.share * xp.where(scores > -np.inf, scores, 0).sum(axis=-1)
        return partial_sums(log_sums, chunk.real)

    def _changed(
        self,
        model: Chain,
        initial: Array | None = None,
        transition: Array | None = None,
        weights: TransitionWeights | None = None,
        emission: Emission | None = None,
    ) -> Chain:
        if "transition" in self.frozen:
            transition = weights = None
            initial = None if _is_stationary(model) else initial
        learnt = {
            "log_initial": None if "initial" in self.frozen else initial,
            "log_transition": transition,
            "transition_weights": weights,
            "emission": None if "emission" in self.frozen else emission,
        }
        return model.replace(**{field: new for field, new in learnt.items() if new is not None})


def _is_stationary(model: Chain) -> bool:
    return getattr(model, "is_stationary", False)


def _weights_of(model: Chain) -> TransitionWeights | None:
    return getattr(model, "transition_weights", None)


@compiled
def em_step(learner: BaumWelch, model: Chain, steps: Ragged) -> Chain:
    learner, fitting = learner.with_total_size(count_observed(steps.values)), model
    if emission := model._scorer.emission:
        fitting = learner._changed(model, emission=emission.for_step(steps.values[0]))
    if weights := _weights_of(model):
        fitting = learner._changed(fitting, weights=weights.for_fitting(weights.reach_of(steps.values[2])))
    chunks = ChunkedSequences(steps, pack(steps.layout, model._scorer.footprint, for_each_device=False))
    statistics = chunks.sum(_statistics, (learner, fitting))
    return same_structure(model, learner.finish(learner.m_step(fitting, statistics)))


def mapped_log_prob(model: Chain, x: Sequences, hidden: Labels | None) -> float:
    learner = BaumWelch.checked(None, ()).for_models(model)
    _, terms = learner._forward(stack([model]), MappedWindows(model, x, hidden))
    return float(terms.sum())


def _statistics(shared: tuple[BaumWelch, Chain], chunk: PackedSteps) -> Statistics:
    return shared[0].e_step(shared[1], chunk)[1]


@functools.partial(compiled, static_argnums=2, one_core=False)
def _window(chunk: PackedSteps, start: int, length: int) -> PackedSteps:
    """A window begins with the last step of the one before, which it does not count again."""
    part = PackedSteps(*jax.tree.map(lambda leaf: lax.dynamic_slice_in_dim(leaf, start, length), chunk[:3]))
    return part._replace(real=jnp.asarray(part.real).at[0].set(part.real[0] & (start == 0)))
