"""A chain model's objective as a loss over one vector: an unconstrained step away from the starting model."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jaxtyping import Float

from jpgm.chain import forward_backward
from jpgm.chain.scaled import known_to_be_safe
from jpgm.core import probabilities, processes
from jpgm.core.batching import add_up
from jpgm.core.errors import JpgmError
from jpgm.core.parallel import count_workers, in_parallel
from jpgm.core.tracing import float_dtype, has_tracers
from jpgm.learning.task import Problem, Vector
from jpgm.sequences.mapped import Batch
from jpgm.sequences.training import Objective, Training


class ChainProblem(Problem):
    def __init__(self, origin: Any, training: Training) -> None:
        origin = processes.least(training.begin(origin))
        if any(jnp.result_type(leaf).kind != "f" for leaf in jax.tree.leaves(origin)):
            raise JpgmError("emission: gradients need its parameters to be floats, not whole numbers.")
        self._origin, self._training, self.size = origin, training, float(processes.total(training.size))
        self._prior_share = 1 / int(processes.total(len(training.batches)))
        training.belong_to(self.size)
        self.start = jax.device_put(np.zeros(sum(map(np.size, jax.tree.leaves(origin))), float_dtype()))

    def evaluate(self, position: Vector) -> tuple[Any, Vector]:
        transition = _moved(self._training.objective, self._origin, position).fixed_transition
        objective = self._training.objective.replace(scalable=known_to_be_safe(transition))
        batches = self._training.batches

        def one_batch(batch: Batch) -> tuple[Any, Any]:
            terms, slope = _descend(objective, self._origin, position, batch, self._prior_share)
            return (terms if has_tracers(terms) else np.asarray(terms, np.float64)).sum(), slope

        if has_tracers(position):
            processes.check_bare()
            return jax.tree.map(lambda *parts: sum(parts), *map(one_batch, batches))
        loss, slope = processes.total(add_up(in_parallel(one_batch, batches, count_workers())))
        return float(loss), jax.device_put(slope.astype(position.dtype))

    def model(self, position: Vector) -> Any:
        return self._training.finish(_moved(self._training.objective, self._origin, position))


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
