"""What a model hands to the drivers."""

from typing import Any, Protocol

import numpy as np
from jax import Array
from jaxtyping import Float

from jpgm.core.errors import JpgmError


class Task(Protocol):
    """Data prepared for fitting. `size` counts its observations. `models` are stacked along a first axis."""

    size: int

    def expect(self, models: Any) -> tuple[Float[np.ndarray, " model"], Any]:
        """Each model's objective, and its expected sufficient statistics."""

    def maximise(self, models: Any, statistics: Any) -> Any: ...

    def finish(self, model: Any) -> Any: ...


class Problem(Protocol):
    """A loss to minimise over one vector, on data with `size` observations."""

    size: float
    start: Float[Array, " parameter"]

    def evaluate(self, position: Float[Array, " parameter"]) -> tuple[Any, Float[Array, " parameter"]]:
        """The loss and its gradient. Outside a trace the loss is a float64."""

    def model(self, position: Float[Array, " parameter"]) -> Any: ...


def task_for(model: Any, hook: str, x: Any, **options: Any) -> Any:
    if not hasattr(model, hook):
        raise JpgmError(f"model: a {type(model).__name__} cannot be fitted this way.")
    return getattr(model, hook)(x, **options)
