"""What a model hands to the drivers."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from jpgm.core.errors import JpgmError
from jpgm.learning.fit import hint_at_model
from jpgm.runtime.devices import unpinned

Vector = Float[Array, " parameter"]
Evaluate = Callable[[Vector], tuple[Any, Vector]]


class Task:
    """Data prepared for fitting. `size` counts its observations. `models` are stacked along a first axis."""

    size: float
    # Gains are judged over this many iterations.
    window: int = 10
    # With -1, a fit's history shows the objective as a loss.
    sign: int = 1
    # Whether it takes in the data of every process.
    is_pooled: bool = False

    def tally(self, models: Any) -> tuple[Float[np.ndarray, " model"], Any]:
        """Each model's log-likelihood, and its expected sufficient statistics. Both add up over data."""
        raise NotImplementedError

    def log_prior(self, models: Any) -> Any:
        """The rest of each model's objective."""
        return 0.0

    def belong_to(self, size: float) -> None:
        """Learn that the data is part of `size` observations."""

    def maximise(self, models: Any, statistics: Any) -> Any:
        raise NotImplementedError

    def scale(self, objective: float) -> float:
        """What a tolerance is a share of."""
        return self.size

    def begin(self, model: Any) -> Any:
        return model

    def finish(self, model: Any) -> Any:
        return model


class Point(NamedTuple):
    position: Vector
    loss: float
    slope: Vector


class Problem:
    """A loss to minimise over one vector, on data with `size` observations."""

    size: float
    start: Vector
    # Where the loss has a kink at zero, at which a step must stop.
    kinked: Bool[Array, " parameter"] | None = None
    # Estimates of the loss that together make one pass over the data.
    minibatches: Callable[[], Iterator[Evaluate]] | None = None
    # Fitting stops once this has not fallen for `patience` iterations.
    held_out_loss: Callable[[Vector], float] | None = None
    patience: int = 10
    # For an ill-conditioned loss, the `Curvature` that guides the steps and judges their end.
    curvature: Any = None

    def precision(self) -> contextlib.AbstractContextManager[Any]:
        """The setting under which to evaluate it."""
        return contextlib.nullcontext() if self.curvature is None else jax.enable_x64()

    def evaluate(self, position: Vector) -> tuple[Any, Vector]:
        """The loss and its gradient. Outside a trace the loss is a float64."""
        raise NotImplementedError

    def scale(self, loss: float) -> float:
        """What a tolerance is a share of."""
        return self.size

    def model(self, position: Vector) -> Any:
        raise NotImplementedError


def least(models: Iterable[Any]) -> Any:
    """Models begun on different parts of the data differ in their floors. The lowest serve all parts."""
    return jax.device_put(functools.reduce(functools.partial(jax.tree.map, np.minimum), models))


def above_floors(model: Any) -> Any:
    """A start below its floor would lose likelihood in the first step. Raise it once the floor is pooled."""

    def has_floor(part: Any) -> bool:
        return hasattr(part, "above_floor")

    return jax.tree.map(
        lambda part: part.above_floor() if has_floor(part) else part, model, is_leaf=has_floor
    )


def in_float_of(like: Array, statistics: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.astype(like.dtype), statistics)


def task_for(model: Any, hook: str, x: Any, **options: Any) -> Any:
    if not hasattr(model, hook):
        raise JpgmError(f"model: a {type(model).__name__} cannot be fitted this way{hint_at_model(model)}.")
    try:
        return getattr(unpinned(model), hook)(x, **options)
    except TypeError as error:
        if unknown := re.search(r"unexpected keyword argument '(\w+)'", str(error)):
            raise JpgmError(f"{unknown[1]}: fitting a {type(model).__name__} has no such option.") from error
        raise
