"""What a model hands to the drivers."""

import functools
import re
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from jax import Array
from jaxtyping import Float

from jpgm.core.errors import JpgmError
from jpgm.learning.fit import hint_at_model
from jpgm.runtime.devices import unpinned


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
