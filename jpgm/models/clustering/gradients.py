"""Fitting a mixture by gradients."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jpgm.core import probabilities
from jpgm.core.tracing import has_tracers
from jpgm.learning.fit import partial_sums
from jpgm.learning.steps import StepProblem, add_traced
from jpgm.learning.task import Vector
from jpgm.models.clustering import scoring
from jpgm.models.clustering.blocks import Block
from jpgm.models.clustering.training import MixtureTask, Settings
from jpgm.runtime import processes

Shared = tuple[Settings, Any, Vector]


class MixtureProblem(StepProblem):
    def __init__(self, origin: Any, task: MixtureTask) -> None:
        super().__init__(task.begin(origin), task.size)
        self._task = task

    def evaluate(self, position: Vector) -> tuple[Any, Vector]:
        shared = self._task.settings, self.origin, position
        penalty, its_slope = _penalty(shared)
        if has_tracers(position):
            terms, slope = add_traced(_descend(shared, block) for block in self._task.blocks)
            return terms.sum() + penalty, slope + its_slope
        terms, slope = self._task.blocks.total(_descend, shared)
        loss, slope = processes.total((terms.sum(), slope))
        return loss + float(penalty), probabilities.as_leaf(slope + np.asarray(its_slope))

    def model(self, position: Vector) -> Any:
        return self._task.finish(_moved(self._task.settings, self.origin, position))


@jax.jit
def _moved(settings: Settings, origin: Any, position: Vector) -> Any:
    step = ravel_pytree(origin)[1](position)
    log_weights = probabilities.moved(origin.log_weights, step.log_weights)
    return settings.keep_frozen(
        origin, origin.replace(log_weights=log_weights, emission=origin.emission.moved(step.emission))
    )


def _descend(shared: Shared, block: Block) -> tuple[Array, Vector]:
    def loss(position: Vector) -> tuple[Array, Array]:
        model = _moved(*shared[:2], position)
        logs = scoring.log_prob(scoring.Scorer(model.log_weights, model.emission), block)
        terms = -partial_sums(logs * block.weights, block.weights > 0)
        return terms.sum(), terms

    return jax.grad(loss, has_aux=True)(shared[2])[::-1]


@jax.jit
def _penalty(shared: Shared) -> tuple[Array, Vector]:
    def loss(position: Vector) -> Array:
        return -jnp.asarray(_moved(*shared[:2], position).emission.log_prior(shared[0].smoothing))

    return jax.value_and_grad(loss)(shared[2])
