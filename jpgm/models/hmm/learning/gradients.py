"""Fitting a chain model by gradients."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jaxtyping import Float

from jpgm.core import probabilities
from jpgm.core.tracing import has_tracers
from jpgm.inference.chain import forward_backward
from jpgm.inference.chain.scaled import known_to_be_safe
from jpgm.learning.steps import StepProblem, add_traced
from jpgm.learning.task import Vector
from jpgm.models.hmm.learning.training import Objective, Training
from jpgm.models.hmm.mapped import Batch
from jpgm.runtime import processes
from jpgm.runtime.batching import add_up
from jpgm.runtime.parallel import count_workers, in_parallel


class ChainProblem(StepProblem):
    def __init__(self, origin: Any, training: Training) -> None:
        super().__init__(training.begin(origin), training.size)
        self._training, self._prior_share = training, 1 / int(processes.total(len(training.batches)))
        training.belong_to(self.size)

    def evaluate(self, position: Vector) -> tuple[Any, Vector]:
        transition = _moved(self._training.objective, self.origin, position).fixed_transition
        objective = self._training.objective.replace(scalable=known_to_be_safe(transition))
        batches = self._training.batches

        def one_batch(batch: Batch) -> tuple[Any, Any]:
            terms, slope = _descend(objective, self.origin, position, batch, self._prior_share)
            return (terms if has_tracers(terms) else np.asarray(terms, np.float64)).sum(), slope

        if has_tracers(position):
            return add_traced(map(one_batch, batches))
        loss, slope = processes.total(add_up(in_parallel(one_batch, batches, count_workers())))
        return float(loss), jax.device_put(slope.astype(position.dtype))

    def model(self, position: Vector) -> Any:
        return self._training.finish(_moved(self._training.objective, self.origin, position))


@jax.jit
def _moved(objective: Objective, origin: Any, position: Vector) -> Any:
    step = ravel_pytree(origin)[1](position)
    changed = origin.with_emission_moved(step).replace(
        log_initial=probabilities.moved(origin.log_initial, step.log_initial),
        log_transition=probabilities.moved(origin.log_transition, step.log_transition),
    )
    return objective.keep_frozen(origin, changed)


@jax.jit
def _descend(
    objective: Objective, origin: Any, position: Vector, batch: Batch, prior_share: float
) -> tuple[Float[Array, " part"], Vector]:
    def loss(position: Vector) -> tuple[Array, Array]:
        model = _moved(objective, origin, position)
        terms = objective.terms(
            model, batch, forward_backward.log_partition(objective.scores(model, batch))[1]
        )
        terms = -jnp.append(terms, prior_share * objective.log_prior(model))
        return terms.sum(), terms

    return jax.grad(loss, has_aux=True)(position)[::-1]
