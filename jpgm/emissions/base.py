"""What a family of observations provides."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, PRNGKeyArray

from jpgm.core.errors import JpgmError
from jpgm.core.probabilities import as_leaf, as_numbers
from jpgm.core.pytree import Pytree
from jpgm.core.ragged import Ragged
from jpgm.core.tracing import float_dtype, has_tracers
from jpgm.core.vocabulary import fill_gaps

Observations = Array
Weights = Float[Array, "step state"]


class Emission(Pytree):
    """A distribution for each state. Annotated attributes are its parameters, with states first.

    Inference needs only `log_prob`. Baum-Welch adds `statistics` and `update`, learning from
    scratch adds `blank`, and drawing adds `sample`. A missing step is shown to them as an
    observed one, whose score and weight are then ignored.
    """

    # Whether pseudocounts are observations spread like the data, or are left to `with_pseudocounts`.
    prior_follows_data: ClassVar[bool] = True

    def __post_init__(self) -> None:
        # A list would be a pytree of single numbers.
        for name, value in vars(self).items():
            if isinstance(value, list):
                vars(self)[name] = as_leaf(as_numbers(name, value))

    def log_prob(self, x: Observations) -> Float[Array, "step state"]:
        raise self._lacks("log_prob")

    def statistics(self, x: Observations, weights: Weights) -> Any:
        """Sufficient statistics: a pytree of weighted sums over the steps."""
        raise self._lacks("statistics")

    def update(self, statistics: Any) -> Self:
        """The parameters that best fit the statistics."""
        raise self._lacks("update")

    def sample(self, key: PRNGKeyArray, states: Array) -> Observations:
        raise self._lacks("sample")

    @classmethod
    def blank(cls, x: Ragged, num_states: int) -> Self:
        """Any parameters under which the data is possible, to be updated from."""
        raise cls._lacks("blank")

    def forecast(self, weights: Float[Array, "*time state"]) -> Any:
        """Describe the mixture of the states' distributions with these weights."""
        raise self._lacks("forecast")

    @property
    def num_states(self) -> int:
        return len(jax.tree.leaves(self)[0])

    @property
    def num_parameters(self) -> int:
        return sum(np.size(leaf) for leaf in jax.tree.leaves(self))

    def encode(self, x: Ragged) -> Any:
        """Check the user's values, and return them as the other methods take them."""
        values = numeric_values(x)
        return values.astype(float_dtype() if values.dtype.kind == "f" else np.int32)

    def decode(self, x: Any) -> Any:
        """Turn what `sample` gives into values that `encode` takes."""
        return x

    def features(self, x: np.ndarray) -> Float[np.ndarray, "step feature"]:
        """Coordinates in which steps of one state lie close together, for choosing start values."""
        return x.reshape(len(x), -1).astype(float)

    def moved(self, step: Self) -> Self:
        """Valid parameters for any real step, and these for a step of zero."""
        return jax.tree.map(jnp.add, self, step)

    def with_pseudocounts(self, statistics: Any, pseudocount: Any) -> Any:
        return statistics

    def log_prior(self, pseudocount: Any) -> Any:
        return 0.0

    def has_collapsed(self, x: np.ndarray) -> bool:
        """Whether a state owes its likelihood to having shrunk onto a few points."""
        return False

    def for_data(self, x: Ragged) -> Self:
        """The emission as fitting to this data takes it over."""
        return self

    def learnt(self) -> Self:
        """The emission as fitting hands it over."""
        return self

    @classmethod
    def _lacks(cls, method: str) -> JpgmError:
        return JpgmError(f"emission: this needs {cls.__name__} to define the method `{method}`.")


def find_missing(x: Any) -> Bool[Array, " step"]:
    """A step is missing when all of it is NaN, or -1."""
    gaps = x != x if x.dtype.kind == "f" else x == -1
    return gaps.all(axis=tuple(range(1, x.ndim)))


def fill_missing(x: Observations) -> tuple[Observations, Bool[Array, " step"]]:
    """Put an observed value in the missing steps, so that no NaN reaches a gradient."""
    missing = find_missing(x)
    filler = jnp.where(missing.all(), int(x.dtype.kind == "f"), lax.stop_gradient(x[jnp.argmin(missing)]))
    return jnp.where(missing.reshape(-1, *[1] * (x.ndim - 1)), filler[None], x), missing


def numeric_values(x: Ragged) -> Any:
    values = x.values
    if values.dtype.kind == "O":
        values = fill_gaps(values, np.nan)
    if values.dtype.kind in "OUSc":
        raise JpgmError(f"x: expected numbers, with NaN for missing; got {values.dtype} values.")
    if has_tracers(values):
        return values
    values = np.asarray(values)
    if values.dtype.kind == "f" and np.isinf(values).any():
        raise JpgmError(f"x: {x.layout.describe(int(np.argwhere(np.isinf(values))[0, 0]))} is infinite.")
    return values
