"""Baum-Welch's two steps. The model supplies the hooks for its emissions."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jpgm.core import probabilities
from jpgm.inference.chain import in_time, windows
from jpgm.inference.chain.scaled import known_to_be_safe
from jpgm.learning.em import stack
from jpgm.learning.task import Task, in_float_of
from jpgm.models.hmm.learning.training import Objective, Training
from jpgm.models.hmm.mapped import Batch, MappedWindows
from jpgm.runtime.batching import add_up
from jpgm.runtime.parallel import ONE_CORE, count_workers, in_parallel

# A lane with more numbers than this is worked through in windows.
_LARGEST_WINDOW = 2**23


class Statistics(NamedTuple):
    initial: Float[Array, " state"]
    transition: Float[Array, "state state"]
    emission: Any


class ChainTask(Task):
    def __init__(self, training: Training) -> None:
        self._training, self.size = training, training.size
        self._window = max(_LARGEST_WINDOW // training.width, 64)

    def tally(self, models: Any) -> tuple[Float[np.ndarray, " model"], Any]:
        objective = self._training.objective.replace(scalable=known_to_be_safe(models.fixed_transition))
        each = functools.partial(_each, objective, models)

        def one_batch(batch: Batch | MappedWindows) -> Any:
            parts = self._cut(batch) if isinstance(batch, Batch) else batch
            found = [each(_expect, None, parts[0])] if len(parts) == 1 else _expect_windows(each, parts)
            return add_up((np.asarray(terms, np.float64).sum(axis=1), counts) for terms, counts in found)

        batches = [self._training.windows] if self._training.windows else self._training.batches
        return add_up(in_parallel(one_batch, batches, count_workers()))

    def log_prior(self, models: Any) -> Any:
        objective = self._training.objective
        return (
            np.asarray(_each(objective, models, _log_prior, None, None))
            if any(objective.prior.values())
            else 0.0
        )

    def belong_to(self, size: float) -> None:
        self._training.belong_to(size)

    def maximise(self, models: Any, statistics: Any) -> Any:
        return _each(
            self._training.objective, models, _maximise, in_float_of(models.log_initial, statistics), None
        )

    def begin(self, model: Any) -> Any:
        return self._training.begin(model)

    def finish(self, model: Any) -> Any:
        return self._training.finish(model)

    def _cut(self, batch: Batch) -> list[Batch]:
        if len(batch.real) <= self._window:
            return [batch]
        # Each window begins with the last step of the one before, and is told what lies beyond both ends.
        parts = [
            jax.tree.map(lambda leaf, start=start: leaf[start : start + self._window], batch)
            for start in range(0, len(batch.real) - 1, self._window - 1)
        ]
        parts[1:] = [
            part._replace(real=np.concatenate([np.zeros_like(part.real[:1]), part.real[1:]]))
            for part in parts[1:]
        ]
        return parts


def mapped_log_prob(model: Any, x: Any, hidden: Any) -> float:
    objective = Objective(
        {}, None, frozenset(), known_to_be_safe(model.fixed_transition), in_time.CHOICE.get()
    )
    each = functools.partial(_each, objective, stack([model]))
    return float(np.sum(_forward(each, MappedWindows(model, x, hidden))[1]))


def _forward(each: Callable[..., Any], parts: Sequence[Batch]) -> tuple[list[Any], list[np.ndarray]]:
    """The message into each window, and each one's terms."""
    firsts, terms = [None], []
    for part in parts:
        first, its_terms = each(_pass_forward, firsts[-1], part)
        firsts.append(first)
        terms.append(np.asarray(its_terms, np.float64).sum(axis=1, keepdims=True))
    return firsts, terms


def _expect_windows(each: Callable[..., Any], parts: Sequence[Batch]) -> Iterator[tuple[Any, Statistics]]:
    (firsts, terms), last = _forward(each, parts), None
    for index in reversed(range(len(parts))):
        part = parts[index]
        yield terms[index], each(_expect, windows.Edges(firsts[index], last), part)[1]
        last = each(_pass_backward, last, part)


@jax.jit(static_argnums=2, compiler_options=ONE_CORE)
def _each(objective: Objective, models: Any, function: Callable[..., Any], own: Any, batch: Any) -> Any:
    """Call `function(objective, model, own, batch)` for each of the stacked models."""
    if len(models.log_initial) > 1:
        return jax.vmap(function, (None, 0, 0, None))(objective, models, own, batch)
    # A batch of one would only slow the matrix products down.
    model, own = jax.tree.map(lambda leaf: leaf[0], (models, own))
    return jax.tree.map(lambda leaf: leaf[None], function(objective, model, own, batch))


def _expect(
    objective: Objective, model: Any, edges: windows.Edges | None, batch: Batch
) -> tuple[Array, Statistics]:
    scores = objective.scores(model, batch)
    if edges is not None:
        scores = windows.continued(scores, edges)
    marginals, transition, emission, log_sums = model.expected_counts(
        scores, batch.values[0], batch.real, objective.share
    )
    firsts = (batch.restart & batch.real).astype(marginals.dtype).ravel()
    initial = jnp.matmul(firsts, marginals.reshape(len(firsts), -1), precision="highest")
    return objective.terms(model, batch, log_sums), Statistics(initial, transition, emission)


def _pass_forward(objective: Objective, model: Any, first: Array | None, batch: Batch) -> tuple[Array, Array]:
    scores = windows.continued(objective.scores(model, batch), windows.Edges(first, None))
    message, log_sums = windows.final_message(scores)
    return message, objective.terms(model, batch, log_sums)


def _pass_backward(objective: Objective, model: Any, last: Array | None, batch: Batch) -> Array:
    scores = windows.continued(objective.scores(model, batch), windows.Edges(None, last))
    return windows.final_message(windows.reversed_in_time(scores))[0]


def _log_prior(objective: Objective, model: Any, *_: None) -> Array:
    return objective.log_prior(model)


def _maximise(objective: Objective, model: Any, statistics: Statistics, _: None) -> Any:
    prior = objective.prior
    updated = model.with_emission_updated(statistics.emission, prior["emission"]).replace(
        log_initial=probabilities.refit(model.log_initial, statistics.initial, prior["initial"]),
        log_transition=probabilities.refit(model.log_transition, statistics.transition, prior["transition"]),
    )
    return objective.keep_frozen(model, updated)
