"""A generative model's objective as a loss over one vector: an unconstrained step away from its start."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jpgm.core.errors import JpgmError
from jpgm.core.probabilities import as_leaf
from jpgm.learning.task import Problem, above_floors
from jpgm.runtime import processes


class StepProblem(Problem):
    def __init__(self, origin: Any, size: float) -> None:
        """`origin` and `size` are those of this process's data."""
        self.origin, self.size = above_floors(processes.least(origin)), float(processes.total(size))
        leaves = jax.tree.leaves(self.origin)
        if any(jnp.result_type(leaf).kind != "f" for leaf in leaves):
            raise JpgmError("emission: gradients need its parameters to be floats, not whole numbers.")
        self.start = as_leaf(np.zeros(sum(map(np.size, leaves))))


def add_traced(parts: Iterable[Any]) -> Any:
    """Add up losses and slopes for an optimiser that traces them."""
    processes.check_bare()
    return jax.tree.map(lambda *leaves: sum(leaves), *parts)
