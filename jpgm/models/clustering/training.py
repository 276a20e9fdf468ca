"""EM for a mixture or a naive Bayes model."""

from collections.abc import Collection
from typing import Any

import jax
import numpy as np
from jax import Array
from jaxtyping import Float

from jpgm.core import probabilities
from jpgm.core.checks import check_not_negative
from jpgm.core.pytree import Pytree, static
from jpgm.data.table import Table
from jpgm.emissions.columns import Columns
from jpgm.emissions.gaussian.expanded import Expansion
from jpgm.emissions.gaussian.family import Gaussian
from jpgm.emissions.labelled import updated
from jpgm.learning.em import stack
from jpgm.learning.fit import check_frozen
from jpgm.learning.task import Task, in_float_of
from jpgm.models.clustering import scoring
from jpgm.models.clustering.blocks import Block, Blocks
from jpgm.models.clustering.scoring import Scorer

_PARTS = ("weights", "emission", "covariance")
# Less work than this in an iteration does not repay a second program.
_WORTH_EXPANDING = 2**22
_MOST_WASTED_PASSES = 3


class Settings(Pytree):
    smoothing: Any
    frozen: frozenset[str] = static()
    hard: bool = static()

    @classmethod
    def checked(cls, smoothing: float, frozen: Collection[str] = (), hard: bool = False) -> "Settings":
        check_not_negative("smoothing", smoothing)
        frozen = check_frozen(frozen, _PARTS)
        return cls(0.0 if "emission" in frozen else float(smoothing), frozen, bool(hard))

    def keep_frozen(self, old: Any, new: Any) -> Any:
        if "weights" in self.frozen:
            new = new.replace(log_weights=old.log_weights)
        if "covariance" in self.frozen:
            new = new.replace(emission=_with_covariance(new.emission, old.emission))
        return new.replace(emission=old.emission) if "emission" in self.frozen else new

    def maximise(self, model: Any, totals: Float[Array, " component"], statistics: Any) -> Any:
        emission = updated(model.emission, statistics, self.smoothing)
        new = model.replace(log_weights=probabilities.refit(model.log_weights, totals, 0), emission=emission)
        return self.keep_frozen(model, new)


class MixtureTask(Task):
    """The objective is the weighted log-likelihood, plus `smoothing` times each table's logs."""

    def __init__(self, model: Any, table: Table, settings: Settings, together: int = 1) -> None:
        emission = model.emission
        self.size, self.table, self.settings, self._together = table.size, table, settings, together
        self.blocks = blocks_for(table, emission, together)
        is_large = (
            isinstance(emission, Gaussian) and len(table) * emission.centre.size * together > _WORTH_EXPANDING
        )
        self._passes_to_waste = _MOST_WASTED_PASSES if is_large and not table.may_have_gaps else 0

    def tally(self, models: Any) -> tuple[Float[np.ndarray, " model"], Any]:
        scorer = Scorer(models.log_weights, models.emission, self.table.may_have_gaps, self.settings.hard)
        terms, *statistics = self._expanded(scorer) or self.blocks.total(_expect_each, scorer)
        return terms.sum(axis=1), statistics

    def log_prior(self, models: Any) -> Float[np.ndarray, " model"]:
        return np.asarray(_log_priors(self.settings, models))

    def maximise(self, models: Any, statistics: Any) -> Any:
        return _maximise_each(self.settings, models, *in_float_of(models.log_weights, statistics))

    def begin(self, model: Any) -> Any:
        frozen = "emission" in self.settings.frozen
        return model if frozen else self.settings.keep_frozen(model, model.ready_for(self.table))

    def finish(self, model: Any) -> Any:
        return (
            model if "emission" in self.settings.frozen else model.replace(emission=model.emission.learnt())
        )

    def _expanded(self, scorer: Scorer) -> Any:
        if not self._passes_to_waste:
            return None
        gaussians = jax.tree.map(np.asarray, scorer.emission)
        expansions = [Expansion(_pick(gaussians, index)) for index in range(self._together)]
        if not all(expansion.is_accurate for expansion in expansions):
            return None
        expanded = stack([expansion.expanded() for expansion in expansions])
        width = self._together * expanded.numbers_per_step
        terms, totals, powers = self.blocks.total(_expect_each, scorer.replace(emission=expanded), width)
        sums = [expansion.sums(_pick(powers, index)) for index, expansion in enumerate(expansions)]
        if any(own is None for own in sums):
            self._passes_to_waste -= 1
            return None
        return terms, totals, stack(sums)


def numbers_per_row(table: Table, emission: Any) -> int:
    return emission.num_states if table.is_sparse else emission.numbers_per_step


def blocks_for(table: Table, emission: Any, together: int = 1, keep: bool = True) -> Blocks:
    width = numbers_per_row(table, emission)
    return Blocks(
        table, emission.encode, together * width, keep, table.values.shape[1] if table.is_sparse else 0
    )


@jax.jit
def em_step(settings: Settings, model: Any, block: Block) -> Any:
    fitting = model.replace(emission=model.emission.for_step(block.x))
    scorer = Scorer(fitting.log_weights, fitting.emission, hard=settings.hard)
    _, totals, statistics = scoring.expect(scorer, block)
    new = settings.maximise(fitting, totals, statistics)
    if model.widens_constants:
        new = settings.keep_frozen(fitting, new.replace(emission=new.emission.widened(totals, new.emission)))
    # The structure stays as it was, so that steps can run in a scan.
    return jax.tree.unflatten(
        jax.tree.structure(model), jax.tree.leaves(new.replace(emission=new.emission.learnt()))
    )


def _expect_each(scorers: Scorer, block: Block) -> Any:
    if len(scorers.log_weights) > 1:
        return jax.vmap(scoring.expect, (0, None))(scorers, block)
    # A batch of one would only slow the matrix products down.
    return jax.tree.map(lambda leaf: leaf[None], scoring.expect(_pick(scorers, 0), block))


_maximise_each = jax.jit(jax.vmap(Settings.maximise, (None, 0, 0, 0)))


@jax.jit
def _log_priors(settings: Settings, models: Any) -> Float[Array, " model"]:
    return jax.vmap(lambda model: model.emission.log_prior(settings.smoothing))(models)


def _with_covariance(new: Any, old: Any) -> Any:
    if isinstance(new, Columns):
        return new.replace(parts=tuple(map(_with_covariance, new.parts, old.parts)))
    return new.replace(scale=old.scale, floor=old.floor) if isinstance(new, Gaussian) else new


def _pick(tree: Any, index: int) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)
