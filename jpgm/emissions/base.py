"""What a family of observations provides."""

import functools
import inspect
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from jpgm.core.display import shown_briefly
from jpgm.core.errors import JpgmError, TooLargeError, listing
from jpgm.core.namespace import einsum, namespace
from jpgm.core.probabilities import as_leaf, as_numbers
from jpgm.core.pytree import Pytree
from jpgm.core.tracing import (
    AnyArray,
    detached,
    float_dtype,
    value_check,
)
from jpgm.core.zeros import Factored
from jpgm.data.alignment import axis_labels
from jpgm.data.schema import Schema
from jpgm.data.sequences.layout import RowLayout
from jpgm.data.sequences.ragged import Ragged
from jpgm.data.vocabulary import Vocabulary
from jpgm.emissions.encoding import numeric_values
from jpgm.runtime.compiling import Effort

# What `encode` gives: an array with steps first, or a pytree of them.
Observations: TypeAlias = PyTree[Array]
Scores = Float[Array, "step state"]
Weights = Float[Array, "step state"]
# Keyword arguments for a family's `blank`.
Options = Mapping[str, object]
# A state on one value has collapsed, unless more than this share of the data has that value.
FEW = 0.1
MOST_PROBABILITIES = 2**28


class Emission(Pytree):
    """A distribution for each state. Annotated attributes are its parameters, with states first.

    Inference needs only `log_prob`. EM adds `statistics` and `update`, learning from scratch adds `blank`,
    and sampling adds `sample`. They see a missing step as an observed one, which is then ignored.

    Example:
        >>> import jax, jax.numpy as jnp, jpgm
        >>> class Exponential(jpgm.Emission):
        ...     rate: jax.Array
        ...     def log_prob(self, x):
        ...         return jnp.log(self.rate)[None] - x[:, None] * self.rate[None]
        >>> jpgm.Mixture([0.5, 0.5], Exponential([1.0, 20.0])).mode(jnp.array([2.0, 0.01])).tolist()
        [0, 1]
    """

    # Whether pseudocounts are observations spread like the data, or are left to `with_pseudocounts`.
    prior_follows_data: ClassVar[bool] = True
    # Whether `encode` takes SciPy's compressed rows, or a DataFrame, as they are.
    takes_sparse: ClassVar[bool] = False
    takes_frames: ClassVar[bool] = False
    # Whether observations are whole numbers.
    is_discrete: ClassVar[bool] = False
    _kept_when_rebuilt: ClassVar[tuple[str, ...]] = ()
    # The pandas table that it was built from, if any, until a model has read the labels off it.
    pandas_table: ClassVar[Any] = None

    @property
    def runs_on_numpy(self) -> bool:
        """Whether scoring and EM also take NumPy arrays. A subclass may use JAX, so it has to say so anew."""
        return bool(vars(type(self)).get("_uses_namespace"))

    def __post_init__(self) -> None:
        # A list would be a pytree of single numbers.
        for name, value in vars(self).items():
            if isinstance(value, list):
                vars(self)[name] = as_leaf(as_numbers(name, value))

    def log_prob(self, x: Observations) -> Scores:
        """Return log P(x | state), [steps, states], for encoded observations `x`, [steps, ...]."""
        raise self._lacks("log_prob")

    def statistics(self, x: Observations, weights: Weights) -> PyTree[Array]:
        """Compute the E-step's sufficient statistics.

        Args:
            x: Encoded observations, [steps, ...].
            weights: The weight of each step in each state, [steps, states].

        Returns:
            Any pytree of sums over the steps. Those of different chunks are added.
        """
        raise self._lacks("statistics")

    def update(self, statistics: PyTree[Array]) -> Self:
        """Return the emission that best fits the summed `statistics`: the M-step."""
        raise self._lacks("update")

    def sample(self, key: PRNGKeyArray, states: Int[Array, " step"]) -> Observations:
        """Draw one encoded observation, [steps, ...], for each of the `states`, [steps]."""
        raise self._lacks("sample")

    @classmethod
    def blank(cls, x: Ragged, num_states: int) -> Self:
        """Return any emission with `num_states` states under which the data `x` is possible."""
        raise cls._lacks("blank")

    def forecast(self, weights: Float[Array, "*time state"]) -> Any:
        """Summarise the mixture of the states with these `weights`, [..., states]."""
        raise self._lacks("forecast")

    def guess(self, x: Observations, weights: Weights) -> Observations:
        """Impute x under a mixture of states. The result is encoded, and used only where x is missing."""
        name = type(self).__name__
        raise JpgmError(f"emission: {name} cannot fill in missing values; it has no method `guess`.")

    def describe(self, state: int) -> str:
        """Return a few words on the distribution of one `state`, for tables and pictures."""
        return ""

    def relative_log_prob(self, x: Observations) -> Scores:
        """`log_prob` less any amount that all states share, which could hide their differences."""
        return self.log_prob(x)

    def for_posterior(self, x: Observations) -> Observations:
        """Observations with the same posterior as x, whose `log_prob` has no huge term that states share."""
        return x

    def with_traced_zeros(self) -> Self:
        """A copy that records its traced zeros, so that gradients at them are right."""
        return self

    def factored_log_prob(self, x: Observations, relative: bool) -> Factored:
        """`log_prob` or `relative_log_prob`, in the form that keeps the derivatives of zeros."""
        return Factored(self.relative_log_prob(x) if relative else self.log_prob(x))

    def for_ranking_sparse_rows(self, effort: Effort) -> tuple[Any, Effort]:
        """A pytree with `encode` and `relative_log_prob` for all chunks of a query, and their effort."""
        return self, effort

    def for_complete_data(self) -> "Emission":
        """A copy that may leave the work for missing values out of its programs."""
        return self

    def is_near(self, old: Self) -> bool:
        """Whether statistics taken under `old` were accurate enough to make this a start for EM."""
        return False

    def count_work(self, x: Ragged) -> float:
        """About how many numbers a pass over x touches."""
        return (self.width or 1) * self.num_states * (x.layout.total + 1)

    def has_closed_form(self, x: Ragged) -> bool:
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
        """About how many floats `log_prob` and `statistics` hold for each step. Chunks are sized by it."""
        return self.num_states + 2 * (self.width or 1)

    @property
    def num_states(self) -> int:
        """The number of states."""
        return len(jax.tree.leaves(self)[0])

    @property
    def num_parameters(self) -> int:
        """The number of free parameters, which AIC and BIC count."""
        return sum(np.size(leaf) for leaf in jax.tree.leaves(self))

    def encode(self, x: Ragged) -> Observations:
        """Check the user's values, and return them as the other methods take them."""
        values = numeric_values(x)
        return values.astype(float_dtype() if values.dtype.kind == "f" else np.int32)

    def decode(self, x: Observations) -> Any:
        """Turn what `sample` gives into values that `encode` takes."""
        return x

    @property
    def _column_names(self) -> Vocabulary | None:
        """Those that it was built with, other than from a pandas table."""
        return None

    def _fits_in_place_of(self, old: object) -> bool:
        states = {np.shape(leaf)[:1] for own in (self, old) for leaf in jax.tree.leaves(own)[:1]}
        return self.pandas_table is None and (not isinstance(old, Emission) or len(states) == 1)

    def portable(self, x: Observations) -> Any:
        """Encoded values in a form that `encode` takes again, also after they have passed through `jit`."""
        return self.decode(x)

    def strict(self) -> Self:
        """A copy that gives unseen symbols the probability 0, and does not treat them as missing."""
        return self

    def features(self, x: Observations) -> Float[np.ndarray, "step feature"]:
        """Coordinates in which steps of one state lie close together, for choosing start values."""
        return x.reshape(len(x), -1).astype(float)

    def feature_weights(self, features: Float[np.ndarray, "step feature"]) -> Float[np.ndarray, " feature"]:
        """How much each of the `features` should count, once they are standardised."""
        return np.ones(features.shape[1])

    def moved(self, step: Self) -> Self:
        """Return the emission after a gradient `step`: valid for any real step, and unchanged for zero."""
        return jax.tree.map(jnp.add, self, step)

    def with_pseudocounts(self, statistics: PyTree[Array], pseudocount: ArrayLike) -> PyTree[Array]:
        return statistics

    def log_prior(self, pseudocount: ArrayLike) -> Any:
        return 0.0

    def has_collapsed(self, x: Observations, few: float = FEW) -> bool:
        """Whether a state owes its likelihood to having shrunk onto a few points."""
        return False

    def for_data(self, x: Ragged) -> Self:
        """Prepare for fitting to x, as by setting a variance floor."""
        return self

    def for_step(self, x: Observations) -> Self:
        """Like `for_data`, on encoded values that may be traced."""
        return self

    def widened(self, totals: Float[Array, " state"], fitted: Self) -> Self:
        """Give a state some spread where it had none in `fitted`, to rows of these total weights."""
        return self

    def learnt(self) -> Self:
        """Finish fitting: drop what `for_data` added, and treat unseen symbols as missing."""
        return self

    @classmethod
    def _lacks(cls, method: str) -> JpgmError:
        return JpgmError(f"emission: this needs {cls.__name__} to define the method `{method}`.")


@shown_briefly
class Moments(NamedTuple):
    """For observations that are single numbers, `covariance` is the variance."""

    mean: Float[Array, "..."]
    covariance: Float[Array, "..."]


def mix(
    weights: Float[AnyArray, "*time state"], mean: Float[AnyArray, "... state dim"], covariance: AnyArray
) -> Moments:
    """The moments of a mixture, for `forecast`. Its parts may differ along the weights' first axes too."""
    centre = einsum("...s,...sd->...d", weights, mean)
    offset = mean[(None,) * (weights.ndim + 1 - mean.ndim)] - centre[..., None, :]
    between = einsum("...s,...sd,...se->...de", weights, offset, offset)
    return Moments(centre, einsum("...s,...sde->...de", weights, covariance) + between)


def take_over(emission: object, states: Vocabulary | None, example: str) -> tuple[Emission, Schema]:
    """Check an emission for a model with these states, and read the columns' names off it."""
    if not isinstance(emission, Emission):
        raise JpgmError(f"emission: expected one such as {example}, got a {type(emission).__name__}.")
    table = emission.pandas_table
    if table is None:
        return emission, Schema(emission._column_names)
    rows = axis_labels("emission", table, 0)
    if states and rows and rows != states and rows.ids.keys() == states.ids.keys():
        raise JpgmError(f"emission: its rows run {listing(rows.names)}; expected {listing(states.names)}.")
    emission = emission._from_fields(**(vars(emission) | {"pandas_table": None}))
    return emission, Schema.of_table(table) if emission.width else Schema()


@value_check
def require(holds: Callable[[np.ndarray], ArrayLike], values: AnyArray, message: str) -> None:
    """Refuse parameters unless `holds` is true of all their values."""
    if not np.all(holds(np.asarray(values))):
        raise JpgmError(message)


def check_table_size(*shape: int) -> None:
    if (size := math.prod(shape)) > MOST_PROBABILITIES:
        raise TooLargeError(
            f"x: the model would have {size:,} probabilities; the limit is {MOST_PROBABILITIES:,}."
        )


def find_missing(x: Observations) -> Bool[Array, " step"]:
    """A step is missing when all of it is NaN, or -1."""
    if isinstance(x, tuple):
        return functools.reduce(operator.and_, map(find_missing, x))
    return _is_marked(x).all(axis=tuple(range(1, x.ndim)))


def _is_marked(x: Observations) -> Bool[Array, "step ..."]:
    return x != x if x.dtype.kind == "f" else x == -1


def _fill_missing(x: Observations) -> tuple[Observations, Bool[Array, "step 1"] | None]:
    """Put an observed value in the missing steps, so that no NaN reaches a gradient, and mark them."""
    # An emission whose x is not one array sees to missing values itself.
    if not hasattr(x, "dtype") or ((xp := namespace(x)) is np and not _is_marked(x).any()):
        return x, None
    missing = find_missing(x)
    filler = xp.where(missing.all(), int(x.dtype.kind == "f"), detached(x[xp.argmin(missing)]))
    return xp.where(missing.reshape(-1, *[1] * (x.ndim - 1)), filler[None], x), missing[:, None]


def _unless(missing: Bool[Array, "step 1"] | None, values: Scores) -> Scores:
    return values if missing is None else namespace(missing, values).where(missing, 0, values)


def score_observed(score: Callable[[Observations], Scores], x: Observations) -> Scores:
    """`score(x)`, with 0 for missing steps."""
    x, missing = _fill_missing(x)
    return _unless(missing, score(x))


def factor_observed(emission: Emission, x: Observations, relative: bool = False) -> Factored:
    """`factored_log_prob`, with the probability 1 for missing steps."""
    x, missing = _fill_missing(x)
    scores = emission.factored_log_prob(x, relative)
    return scores if missing is None else scores.where(~missing)


def observed_statistics(emission: Emission, x: Observations, weights: Weights) -> PyTree[Array]:
    """`statistics`, without the missing steps."""
    x, missing = _fill_missing(x)
    return emission.statistics(x, _unless(missing, weights))


def check_family(family: object) -> type[Emission]:
    if not (isinstance(family, type) and issubclass(family, Emission)):
        raise JpgmError(
            f"emission: expected a family such as jpgm.Gaussian, got {family!r}; "
            "to go on from a model, use jpgm.fit_em."
        )
    return family


def options_of(family: object) -> list[str]:
    return list(inspect.signature(check_family(family).blank).parameters)[2:]


def make_blank(family: type[Emission], x: Ragged, num_states: int, options: Options) -> Emission:
    if unknown := options.keys() - set(known := options_of(family)):
        takes = listing(known) or "none"
        raise JpgmError(f"{min(unknown)}: there is no such option; {family.__name__} takes {takes}.")
    return family.blank(x, num_states, **options)


def wrong_shape(x: Ragged, width: int | None) -> JpgmError:
    columns, shape = f", {width}" if width else "", list(x.values.shape)
    if isinstance(x.layout, RowLayout):
        return JpgmError(f"x: expected the shape [rows{columns}], got rows of the shape {shape[1:]}.")
    return JpgmError(f"x: expected the shape [steps{columns}], got {shape}; a batch is a jpgm.Ragged.")
