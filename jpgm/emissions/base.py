"""What a family of observations provides."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, PRNGKeyArray

from jpgm.core.errors import JpgmError, TooLargeError, listing
from jpgm.core.layout import RowLayout
from jpgm.core.probabilities import as_leaf, as_numbers
from jpgm.core.pytree import Pytree
from jpgm.core.tracing import float_dtype, has_tracers
from jpgm.core.zeros import Factored
from jpgm.data.alignment import axis_labels
from jpgm.data.arrays import Encoded
from jpgm.data.missing import fill_blanks
from jpgm.data.ragged import Ragged
from jpgm.data.schema import Schema
from jpgm.data.vocabulary import Vocabulary

# An array with steps first, or a pytree of them.
Observations = Any
Weights = Float[Array, "step state"]
# A state on one value has collapsed, unless more than this share of the data has that value.
FEW = 0.1

MOST_PROBABILITIES = 2**28


class Emission(Pytree):
    """A distribution for each state. Annotated attributes are its parameters, with states first.

    Inference needs only `log_prob`. Baum-Welch adds `statistics` and `update`, learning from
    scratch adds `blank`, and drawing adds `sample`. A missing step is shown to them as an
    observed one, whose score and weight are then ignored.
    """

    # Whether pseudocounts are observations spread like the data, or are left to `with_pseudocounts`.
    prior_follows_data: ClassVar[bool] = True
    # Whether `encode` takes SciPy's compressed rows, or a DataFrame, as they are.
    takes_sparse: ClassVar[bool] = False
    takes_frames: ClassVar[bool] = False
    # Whether observations are whole numbers.
    is_discrete: ClassVar[bool] = False

    kept_when_rebuilt: ClassVar[tuple[str, ...]] = ()
    # What it was built from, whose labels the model that takes it must honour. It is no field.
    pandas_table: ClassVar[Any] = None

    def __post_init__(self) -> None:
        # A list would be a pytree of single numbers.
        for name, value in vars(self).items():
            if isinstance(value, list):
                vars(self)[name] = as_leaf(as_numbers(name, value))

    def log_prob(self, x: Observations) -> Float[Array, "step state"]:
        """log P(x | state) for every step and state."""
        raise self._lacks("log_prob")

    def statistics(self, x: Observations, weights: Weights) -> Any:
        """Sufficient statistics: a pytree of weighted sums over the steps."""
        raise self._lacks("statistics")

    def update(self, statistics: Any) -> Self:
        """The parameters that best fit the statistics."""
        raise self._lacks("update")

    def sample(self, key: PRNGKeyArray, states: Array) -> Observations:
        """Draw one observation for each of these states."""
        raise self._lacks("sample")

    @classmethod
    def blank(cls, x: Ragged, num_states: int) -> Self:
        """Any parameters under which the data is possible, to be updated from."""
        raise cls._lacks("blank")

    def forecast(self, weights: Float[Array, "*time state"]) -> Any:
        """Describe the mixture of the states' distributions with these weights."""
        raise self._lacks("forecast")

    def guess(self, x: Observations, weights: Weights) -> Observations:
        """What to fill in where x is missing, under this mixture of states; as `sample` gives it."""
        raise JpgmError(
            f"emission: {type(self).__name__} cannot fill in missing values; it has no method `guess`."
        )

    def describe(self, state: int) -> str:
        """A few words on one state's distribution, for tables and pictures."""
        return ""

    def relative_log_prob(self, x: Observations) -> Float[Array, "step state"]:
        """`log_prob` less any amount that all states share, which could hide their differences."""
        return self.log_prob(x)

    def for_posterior(self, x: Observations) -> Observations:
        """Observations with the same posterior as x, whose `log_prob` has no huge term that states share."""
        return x

    def with_traced_zeros(self) -> Self:
        """The emission as a query takes it over, if the zeros of its leaves have derivatives."""
        return self

    def factored_log_prob(self, x: Observations, relative: bool) -> Factored:
        """`log_prob` or `relative_log_prob`, in the form that keeps the derivatives of zeros."""
        return Factored(self.relative_log_prob(x) if relative else self.log_prob(x))

    def for_ranking_sparse_rows(self) -> Any:
        """A pytree with the same `relative_log_prob`, made once for all blocks of a query."""
        return self

    def labelled_statistics(self, x: Observations, labels: Array, shares: Float[Array, " step"]) -> Any:
        return tally_observed(self, x, jax.nn.one_hot(labels, self.num_states) * shares[:, None])

    def settles_at_once(self, x: Ragged) -> bool:
        """Whether one update from any parameters is the best fit to x, given the states."""
        return False

    def column(self, position: int) -> "Emission":
        return self

    @property
    def width(self) -> int | None:
        """The columns of one observation, or None for a single value."""
        return None

    @property
    def numbers_per_step(self) -> int:
        """Working memory, from which chunks are sized."""
        return self.num_states + 2 * (self.width or 1)

    @property
    def num_states(self) -> int:
        return len(jax.tree.leaves(self)[0])

    @property
    def num_parameters(self) -> int:
        """The free parameters, which AIC and BIC count."""
        return sum(np.size(leaf) for leaf in jax.tree.leaves(self))

    def encode(self, x: Ragged) -> Any:
        """Check the user's values, and return them as the other methods take them."""
        values = numeric_values(x)
        return values.astype(float_dtype() if values.dtype.kind == "f" else np.int32)

    def decode(self, x: Any) -> Any:
        """Turn what `sample` gives into values that `encode` takes."""
        return x

    def fits_in_place_of(self, old: Any) -> bool:
        states = {np.shape(leaf)[:1] for own in (self, old) for leaf in jax.tree.leaves(own)[:1]}
        return self.pandas_table is None and (not isinstance(old, Emission) or len(states) == 1)

    def portable(self, x: Any) -> Any:
        """Encoded values in a form that `encode` takes again, also after they have passed through `jit`."""
        return self.decode(x)

    def strict(self) -> Self:
        """The emission that passes over nothing unseen, and so is a distribution."""
        return self

    def features(self, x: Observations) -> Float[np.ndarray, "step feature"]:
        """Coordinates in which steps of one state lie close together, for choosing start values."""
        return x.reshape(len(x), -1).astype(float)

    def feature_weights(self, features: Float[np.ndarray, "step feature"]) -> Float[np.ndarray, " feature"]:
        """How much each of the `features` should count, once they are standardised."""
        return np.ones(features.shape[1])

    def moved(self, step: Self) -> Self:
        """Valid parameters for any real step, and these for a step of zero."""
        return jax.tree.map(jnp.add, self, step)

    def with_pseudocounts(self, statistics: Any, pseudocount: Any) -> Any:
        return statistics

    def log_prior(self, pseudocount: Any) -> Any:
        return 0.0

    def has_collapsed(self, x: Observations, few: float = FEW) -> bool:
        """Whether a state owes its likelihood to having shrunk onto a few points."""
        return False

    def for_data(self, x: Ragged) -> Self:
        """The emission as fitting to this data takes it over."""
        return self

    def for_step(self, x: Observations) -> Self:
        """Like `for_data`, on encoded values that may be traced."""
        return self

    def widened(self, totals: Float[Array, " state"], fitted: Self) -> Self:
        """Give a state some spread where it had none in `fitted`, to rows of these total weights."""
        return self

    def learnt(self) -> Self:
        """The emission as fitting hands it over."""
        return self

    @classmethod
    def _lacks(cls, method: str) -> JpgmError:
        return JpgmError(f"emission: this needs {cls.__name__} to define the method `{method}`.")


def take_over(emission: Any, states: Vocabulary | None, example: str) -> tuple[Emission, Schema]:
    """Check an emission for a model with these states, and read the columns' names off it."""
    if not isinstance(emission, Emission):
        raise JpgmError(f"emission: expected one such as {example}, got a {type(emission).__name__}.")
    table = emission.pandas_table
    if table is None:
        return emission, Schema()
    rows = axis_labels("emission", table, 0)
    if states and rows and rows != states and rows.ids.keys() == states.ids.keys():
        raise JpgmError(f"emission: its rows run {listing(rows.names)}; expected {listing(states.names)}.")
    emission = emission.from_fields(**(vars(emission) | {"pandas_table": None}))
    return emission, Schema.of_table(table) if emission.width else Schema()


def check_table_size(*shape: int) -> None:
    if (size := math.prod(shape)) > MOST_PROBABILITIES:
        raise TooLargeError(
            f"x: the model would have {size:,} probabilities; the limit is {MOST_PROBABILITIES:,}."
        )


def find_missing(x: Any) -> Bool[Array, " step"]:
    """A step is missing when all of it is NaN, or -1."""
    gaps = x != x if x.dtype.kind == "f" else x == -1
    return gaps.all(axis=tuple(range(1, x.ndim)))


def fill_missing(x: Observations) -> tuple[Observations, Bool[Array, " step"]]:
    """Put an observed value in the missing steps, so that no NaN reaches a gradient."""
    missing = find_missing(x)
    filler = jnp.where(missing.all(), int(x.dtype.kind == "f"), lax.stop_gradient(x[jnp.argmin(missing)]))
    return jnp.where(missing.reshape(-1, *[1] * (x.ndim - 1)), filler[None], x), missing


def score_observed(score: Callable[[Any], Array], x: Any) -> Float[Array, "step state"]:
    """Give missing steps the score 0. An emission whose x is not one array sees to that itself."""
    if not hasattr(x, "dtype"):
        return score(x)
    x, missing = fill_missing(jnp.asarray(x))
    return jnp.where(missing[:, None], 0, score(x))


def factor_observed(emission: Emission, x: Any, relative: bool = False) -> Factored:
    """Like `score_observed`."""
    if not hasattr(x, "dtype"):
        return emission.factored_log_prob(x, relative)
    x, missing = fill_missing(jnp.asarray(x))
    return emission.factored_log_prob(x, relative).where(~missing[:, None])


def tally_observed(emission: Emission, x: Any, weights: Weights) -> Any:
    if not hasattr(x, "dtype"):
        return emission.statistics(x, weights)
    x, missing = fill_missing(jnp.asarray(x))
    return emission.statistics(x, jnp.where(missing[:, None], 0, weights))


def check_family(family: Any) -> type[Emission]:
    if not (isinstance(family, type) and issubclass(family, Emission)):
        raise JpgmError(
            f"emission: expected a family such as jpgm.Gaussian, got {family!r}; "
            "to go on from a model, use jpgm.fit_em."
        )
    return family


def options_of(family: Any) -> list[str]:
    return list(inspect.signature(check_family(family).blank).parameters)[2:]


def make_blank(family: Any, x: Ragged, num_states: int, options: Mapping[str, Any]) -> Emission:
    known = options_of(family)
    if unknown := options.keys() - set(known):
        raise JpgmError(
            f"{min(unknown)}: there is no such option; {family.__name__} takes {listing(known) or 'none'}."
        )
    return family.blank(x, num_states, **options)


def wrong_shape(x: Ragged, width: int | None) -> JpgmError:
    rows = isinstance(x.layout, RowLayout)
    wanted = f"[{'rows' if rows else 'steps'}{f', {width}' if width else ''}]"
    found = list(x.values.shape[1:] if rows else x.values.shape)
    return JpgmError(
        f"x: expected the shape {wanted}, got rows of the shape {found}."
        if rows
        else f"x: expected the shape {wanted}, got {found}; a batch is a jpgm.Ragged."
    )


def numeric_values(x: Ragged) -> Any:
    values = x.values
    if isinstance(values, Encoded):
        raise JpgmError("x: expected plain data here, not what `encode` gives.")
    if values.dtype.kind == "O":
        values = fill_blanks(values, np.nan)
    if values.dtype.kind in "OUScMm":
        found = f"column {x.columns[0]!r} holds" if x.columns and len(x.columns) == 1 else "got"
        raise JpgmError(f"x: expected numbers, with NaN for missing; {found} {values.dtype} values.")
    if has_tracers(values):
        return values
    values = np.asarray(values)
    # A mask of the whole would take a quarter as much memory as the data.
    ends = (reduce(values, axis=None, initial=0) for reduce in (np.fmin.reduce, np.fmax.reduce))
    if values.dtype.kind == "f" and np.isinf(list(ends)).any():
        raise JpgmError(f"x: {x.layout.describe(int(np.argwhere(np.isinf(values))[0, 0]))} is infinite.")
    return values
