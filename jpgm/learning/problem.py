"""What a model hands to the gradient driver: a loss over one vector."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
from jaxtyping import Array, Bool, Float

Vector = Float[Array, " parameter"]
Evaluate = Callable[[Vector], tuple[Any, Vector]]


class Point(NamedTuple):
    position: Vector
    loss: float
    gradient: Vector


class Problem:
    """A loss to minimise over one vector, on data with `size` observations."""

    size: float
    start: Vector
    # The parameters under an L1 penalty, whose kink at zero a step must not cross.
    kinked: Bool[Array, " parameter"] | None = None
    # Estimates of the loss that together make one pass over the data.
    minibatches: Callable[[], Iterator[Evaluate]] | None = None
    # Fitting stops once this has not fallen for `patience` iterations.
    held_out_loss: Callable[[Vector], float] | None = None
    patience: int = 10
    # For an ill-conditioned loss, the `Curvature` that guides the steps and judges their end.
    curvature: Any = None

    def precision(self) -> contextlib.AbstractContextManager[Any]:
        """The context in which to evaluate the loss: float64, if it is ill-conditioned."""
        return contextlib.nullcontext() if self.curvature is None else jax.enable_x64()

    def evaluate(self, position: Vector) -> tuple[Any, Vector]:
        """The loss and its gradient. Outside a trace the loss is a float64."""
        raise NotImplementedError

    def visit(self, position: Vector) -> Point:
        return Point(position, *self.evaluate(position))

    def scale(self, loss: float) -> float:
        """What a tolerance is a share of."""
        return self.size

    def model(self, position: Vector) -> Any:
        raise NotImplementedError
