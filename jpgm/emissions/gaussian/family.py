"""Real numbers and vectors."""

from typing import Any, Literal, Self, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray

from jpgm.core.display import numbers
from jpgm.core.errors import JpgmError, listing
from jpgm.core.probabilities import as_leaf, as_numbers
from jpgm.core.pytree import parameter, static
from jpgm.core.tracing import has_tracers
from jpgm.data.alignment import axis_labels, by_label, index_of
from jpgm.data.arrays import Encoded, is_frame
from jpgm.data.ragged import Ragged
from jpgm.emissions.base import FEW, Emission, Weights, numeric_values, wrong_shape
from jpgm.emissions.gaussian import collapse, densities
from jpgm.emissions.gaussian.densities import Points, split
from jpgm.emissions.gaussian.floor import (
    SHARE_OF_SPREAD,
    Floor,
    floor_for_constants,
    floor_of_points,
    floor_of_rows,
    spread,
    weights_by_steps,
)
from jpgm.emissions.gaussian.linear_algebra import solve_lower, triangular
from jpgm.emissions.gaussian.moments import Moments, mix

Kind = Literal["full", "diagonal", "spherical", "tied"]
# Values within this many standard deviations of zero lose nothing in float32.
_NEAR_ZERO = 32
_VALUES_AT_ONCE = 2**16


class Gaussian(Emission):
    """A normal distribution for each state.

    `mean` is [states, dims], or [states] for single numbers. `covariance` is by `kind`: "full"
    [states, dims, dims], "diagonal" [states, dims], "spherical" [states], or "tied" [dims, dims].

    The leaves are the means, each in two parts that keep the digits of data far from zero, and the
    standard deviations or Cholesky factors. While fitting there is also the `floor` on those.
    """

    centre: Float[Array, "state 2 dim"]
    scale: Float[Array, "..."]
    floor: Floor | None
    kind: str = static()
    scalar: bool = static()

    def __init__(self, mean: Any, covariance: Any, kind: Kind | None = None) -> None:
        if index_of(mean) is not None:
            vars(self).update(pandas_table=mean)
            covariance, kind = _labelled_like(mean, covariance, kind)
        mean, covariance = as_numbers("mean", mean), as_numbers("covariance", covariance)
        kind = _spelt_out(kind)
        if mean.ndim not in (1, 2) or not mean.size:
            raise JpgmError(f"mean: expected the shape [states] or [states, dims], got {list(mean.shape)}.")
        scalar, mean = mean.ndim == 1, mean.reshape(len(mean), -1)
        if scalar and kind in ("full", "diagonal") and covariance.ndim == 1:
            covariance = covariance.reshape(-1, 1, *[1] * (kind == "full"))
        kind = _kind_of(kind, covariance.shape, *mean.shape)
        if not has_tracers(mean) and not np.isfinite(mean).all():
            raise JpgmError("mean: every mean must be finite.")
        scale = as_leaf(_root(covariance, kind))
        vars(self).update(centre=as_leaf(split(mean)), scale=scale, floor=None, kind=kind, scalar=scalar)

    @classmethod
    def blank(cls, x: Ragged, num_states: int, kind: Kind = "full") -> Self:
        # Column by column, so that no float64 copy of the whole is made.
        mean, variance = np.array(
            [_moments(column) for column in numeric_values(x).reshape(len(x.values), -1).T]
        ).T
        matrix, kind = np.diag(variance), _spelt_out(kind)
        per_state = {"full": matrix, "diagonal": variance, "spherical": variance.mean()}.get(kind)
        covariance = matrix if per_state is None else np.array([per_state] * num_states)
        return cls(np.array([mean[0] if x.values.ndim == 1 else mean] * num_states), covariance, kind)

    @parameter
    def mean(self) -> Any:
        mean = as_numbers("mean", self.centre).sum(axis=1)
        return mean[:, 0] if self.scalar else mean

    @parameter
    def covariance(self) -> Any:
        """In the shape that `kind` gives it, except that single numbers have a variance each."""
        scale = as_numbers("scale", self.scale)
        covariance = (
            (scale[..., :, None, :] * scale[..., None, :, :]).sum(axis=-1)
            if self.kind in ("full", "tied")
            else scale**2
        )
        return covariance.reshape(-1) if self.scalar and self.kind != "tied" else covariance

    @property
    def num_parameters(self) -> int:
        states, dims = self.num_states, self._dims
        triangle = dims * (dims + 1) // 2
        return states * dims + {"full": states * triangle, "tied": triangle}.get(self.kind, self.scale.size)

    @property
    def width(self) -> int | None:
        return None if self.scalar else self._dims

    @property
    def numbers_per_step(self) -> int:
        # Each chunk inverts the factors, which is worth it only for as many rows as dimensions.
        full = min(4 * self.num_states * self._dims, max(2**20 // self._dims, 4 * self.num_states))
        return super().numbers_per_step if self.aligned else full

    def encode(self, x: Ragged) -> Any:
        return x.values.values if isinstance(x.values, Encoded) else split(self._rows(x))

    def portable(self, x: Any) -> Encoded:
        return Encoded(x)

    def _rows(self, x: Ragged) -> Float[Any, "step dim"]:
        if isinstance(x.values, Encoded):
            return np.asarray(x.values.values).sum(axis=1, dtype=float)
        values, dims = numeric_values(x), self._dims
        if len(values) and values.shape[1:] != (dims,) and (values.ndim, dims) != (1, 1):
            raise wrong_shape(x, self.width)
        return values.reshape(len(values), dims)

    def decode(self, x: Any) -> Any:
        """Float64 on the host where float32 would blur the values."""
        far = not has_tracers(self, x) and (np.abs(self.mean).max() > _NEAR_ZERO * self._deviations().min())
        x = (np.asarray(x, float) if far else x).sum(axis=-2)
        return x[..., 0] if self.scalar else x

    def log_prob(self, x: Points) -> Float[Array, "step state"]:
        log_prob = densities.aligned_log_prob if self.aligned else densities.full_log_prob
        return log_prob(x, self.centre, self.scales())

    def relative_log_prob(self, x: Points) -> Float[Array, "step state"]:
        if self.aligned:
            return densities.aligned_log_odds(x, self.centre, self.scales())
        return densities.full_log_odds(x, self.centre, self.scales())

    def for_posterior(self, x: Points) -> Points:
        # Traced parameters may be differentiated, and that tells the states apart.
        if self._dims == 1 or has_tracers(self):
            return x
        centre = np.asarray(self.centre)
        if not (centre[:, 0] == centre[:1, 0]).all(axis=0).any():
            return x
        scale = np.asarray(self.scales(np))
        factor = scale[..., None] * np.eye(self._dims, dtype=scale.dtype) if self.aligned else scale
        return densities.without_shared_outliers(x, centre, factor)

    def statistics(self, x: Points, weights: Weights) -> densities.Sums:
        sums = densities.aligned_sums if self.aligned else densities.full_sums
        return sums(x, weights, self.centre, self.scales())

    def update(self, statistics: densities.Sums) -> Self:
        floor = self.floor or Floor.unrounded(SHARE_OF_SPREAD * self._deviations().min(axis=0))
        mean, scale, shared = self.centre, self.scales(), self.kind in ("spherical", "tied")
        if self.aligned:
            centre, scale = densities.aligned_update(
                statistics, mean, scale, self._least(floor, scale), shared
            )
        else:
            centre, scale = densities.full_update(statistics, mean, scale, floor.deviation, shared)
            centre, scale = densities.detach_constants(
                centre, scale, floor.deviation, ~floor.varies | (floor.step == 0), statistics.weight > 0
            )
        return self._with(centre, scale)

    def sample(self, key: PRNGKeyArray, states: Int[Array, " step"]) -> Points:
        noise, scale = (
            jax.random.normal(key, (len(states), self._dims), self.scale.dtype),
            self.scales()[states],
        )
        return (
            self.centre[states]
            .at[:, 1]
            .add(scale * noise if self.aligned else (scale * noise[:, None]).sum(axis=2))
        )

    def forecast(self, weights: Float[Array, "*time state"]) -> Moments:
        factor = jax.vmap(jnp.diag)(self.scales()) if self.aligned else self.scales()
        high, low = self.centre[:, 0], self.centre[:, 1]
        mean, covariance = mix(
            weights, high - high[:1] + low, jnp.matmul(factor, factor.mT, precision="highest")
        )
        mean = self.decode(jnp.stack([jnp.broadcast_to(high[0], mean.shape), mean], axis=-2))
        return Moments(mean, covariance[..., 0, 0] if self.scalar else covariance)

    def guess(self, x: Points, weights: Weights) -> Points:
        high = self.centre[weights.argmax(axis=1), 0]
        means = self.centre[None, :, 0] - high[:, None] + self.centre[None, :, 1]
        if not self.aligned:
            means += densities.full_shifts(x, self.centre, self.scales())
        return jnp.stack([high, (weights[..., None] * means).sum(axis=1)], axis=1)

    def marginal(self, dims: list[int]) -> Self:
        """The distribution of some dimensions, in the order given."""
        scale = self.scales()[:, dims]
        return self._with(self.centre[..., dims], scale if self.aligned else triangular(scale))

    def conditional(self, given: list[int], point: Float[Array, "2 given"]) -> Self:
        """The distribution of the other dimensions, given a point in these."""
        rest, count = [dim for dim in range(self._dims) if dim not in given], len(given)
        if self.aligned:
            return self.marginal(rest)
        factor = self.marginal(given + rest).scales()
        apart = densities.gap(point[:, None], self.centre[..., given].swapaxes(0, 1))
        z = solve_lower(factor[:, :count, :count], apart[..., None])
        centre = densities.shifted(self.centre[..., rest], (factor[:, count:, :count] * z.mT).sum(axis=2))
        return self._with(centre, factor[:, count:, count:])

    def column(self, position: int) -> Self:
        return self.marginal([position]).replace(scalar=True)

    def features(self, x: np.ndarray) -> Float[np.ndarray, "step dim"]:
        return x.sum(axis=1, dtype=float)

    def feature_weights(self, features: Float[np.ndarray, "step dim"]) -> Float[np.ndarray, " dim"]:
        return (
            super().feature_weights(features)
            if self.floor is None
            else weights_by_steps(features, self.floor.step)
        )

    def moved(self, step: Self) -> Self:
        """Steps are in each state's standard units. What shrinks is the distance to the floor."""
        scale, move = self.scales(), step.centre[:, 0]
        sizes = scale if self.aligned else jnp.diagonal(scale, axis1=1, axis2=2)
        kept = jnp.zeros_like(sizes)
        if self.floor is not None:
            # Some distance must be left, or a state that starts on the floor could never leave it.
            kept = jnp.minimum(self._least(self.floor, sizes / 2) / sizes, 0.99)
        if self.aligned:
            shift, new = scale * move, scale * (kept + (1 - kept) * jnp.exp(step.scales()))
        else:
            kept, change = kept[:, :, None], step.scales()
            change = jnp.where(
                jnp.eye(self._dims, dtype=bool)[None], kept + (1 - kept) * jnp.exp(change), jnp.tril(change)
            )
            shift, new = (scale * move[:, None]).sum(axis=2), jnp.matmul(scale, change, precision="highest")
        return self._with(densities.shifted(self.centre, shift), new)

    def for_data(self, x: Ragged) -> Self:
        # Zeros have no size, and may be only a part of the data. The model's own scale stands in.
        scale = np.abs(np.asarray(self.scales(np))).reshape(self.num_states, self._dims, -1).max(axis=(0, 2))
        floor = floor_of_rows(self._rows(x), np.maximum(scale, 1))
        return self._on(Floor(*map(as_leaf, floor)))

    def for_step(self, x: Points) -> Self:
        return self._on(floor_of_points(x))

    def above_floor(self) -> Self:
        """Widen any state that is narrower than the data's rounding."""
        if self.floor is None or not self.floor.step.any():
            return self
        return _above_floor(self)

    def has_collapsed(self, x: np.ndarray, few: float = FEW) -> bool:
        means = self.mean.reshape(self.num_states, -1)
        return collapse.has_collapsed(self.features(x), means, np.asarray(self.scales(np)), few)

    def widened(self, totals: Float[Array, " state"], fitted: Self) -> Self:
        """A constant column gets the variance that one more row would give, drawn from all the data."""
        if self.kind != "diagonal" or fitted.floor is None:
            return self
        widths = floor_for_constants(totals, fitted.centre, fitted.scale, fitted.floor)
        floor = fitted.floor._replace(numerical=jnp.maximum(jnp.atleast_2d(fitted.floor.numerical), widths))
        return self.replace(floor=floor, scale=jnp.maximum(self.scale, widths))

    def learnt(self) -> Self:
        return self.replace(floor=None)

    def describe(self, state: int) -> str:
        scale = np.asarray(self.scales(np))[state]
        deviations = scale if self.aligned else np.linalg.norm(scale, axis=1)
        return f"mean {numbers(self.mean[state])}; sd {numbers(deviations)}"

    def __repr__(self) -> str:
        return f"Gaussian({self._dims} dimensions, {self.kind})"

    @property
    def _dims(self) -> int:
        return self.centre.shape[-1]

    @property
    def aligned(self) -> bool:
        return self.kind in ("diagonal", "spherical") or (self.kind == "full" and self._dims == 1)

    def scales(self, xp: Any = jnp) -> Array:
        """Each state's standard deviations if `aligned`, and otherwise its Cholesky factor."""
        states, dims = self.num_states, self._dims
        if self.aligned:
            return xp.broadcast_to(self.scale.reshape(states, -1), (states, dims))
        return xp.broadcast_to(self.scale, (states, dims, dims))

    def _with(self, centre: Array, per_state: Array) -> Self:
        shared = {"spherical": per_state[:, 0], "tied": per_state[0]}
        one_dim = self.kind == "full" and per_state.ndim == 2
        return self.replace(
            centre=centre, scale=per_state[..., None] if one_dim else shared.get(self.kind, per_state)
        )

    def _on(self, floor: Floor) -> Self:
        return self.replace(floor=floor.shared() if self.kind == "spherical" else floor)

    @staticmethod
    def _least(floor: Floor, scale: Float[Array, "state dim"]) -> Float[Array, "state dim"]:
        """A state may stay narrower than the data's spread suggests, but not than its rounding."""
        return jnp.maximum(jnp.minimum(jnp.atleast_2d(floor.deviation), scale), floor.rounding[None])

    def _deviations(self) -> Float[Array, "state dim"]:
        return self.scales() if self.aligned else jnp.linalg.norm(self.scales(), axis=2)


def _spelt_out(kind: Any) -> Any:
    return "diagonal" if kind == "diag" else kind


def _labelled_like(mean: Any, covariance: Any, kind: Any) -> tuple[Any, Any]:
    """A pandas covariance goes by the labels of the means, which also tell tied from diagonal."""
    states, dims = axis_labels("mean", mean, 0), axis_labels("mean", mean, 1)
    if isinstance(covariance, list | tuple):
        return [by_label("covariance", own, dims, dims) for own in covariance], kind
    if not is_frame(covariance):
        return by_label("covariance", covariance, states), kind
    if dims and set(covariance.index) == set(covariance.columns):
        return by_label("covariance", covariance, dims, dims), kind or "tied"
    return by_label("covariance", covariance, states, dims), kind or (dims and "diagonal")


@jax.jit
def _above_floor(gaussian: Any) -> Any:
    scale, floor = gaussian.scales(), gaussian.floor
    if gaussian.aligned:
        return gaussian._with(gaussian.centre, jnp.maximum(scale, floor.rounding[None]))
    return gaussian._with(gaussian.centre, densities.at_least(scale, floor.deviation))


def _kind_of(kind: Any, shape: tuple[int, ...], states: int, dims: int) -> Kind:
    shapes: dict[Kind, tuple[int, ...]] = {
        "full": (states, dims, dims),
        "diagonal": (states, dims),
        "spherical": (states,),
        "tied": (dims, dims),
    }
    if kind is not None and kind not in get_args(Kind):
        raise JpgmError(f"kind: expected one of {listing(shapes)}; got {kind!r}.")
    allowed = {name: wanted for name, wanted in shapes.items() if kind in (None, name)}
    matches = [name for name, wanted in allowed.items() if wanted == shape]
    if not matches:
        wanted = listing(f"{list(wanted)} ({name})" for name, wanted in allowed.items())
        raise JpgmError(f"covariance: expected the shape {wanted}; got {list(shape)}.")
    if len(matches) > 1 and states > 1:
        raise JpgmError(
            f"covariance: the shape {list(shape)} could be diagonal or tied; say which with kind=."
        )
    return matches[0]


def _root(covariance: Any, kind: Kind) -> Any:
    is_matrix = kind in ("full", "tied")
    if has_tracers(covariance):
        return jnp.linalg.cholesky(covariance) if is_matrix else jnp.sqrt(covariance)
    variances = np.diagonal(covariance, axis1=-2, axis2=-1) if is_matrix else covariance
    if not (np.isfinite(covariance).all() and (variances > 0).all()):
        raise JpgmError("covariance: every variance must be positive and finite.")
    if not is_matrix:
        return np.sqrt(covariance)
    if (
        np.abs(covariance - covariance.mT) > 1e-5 * np.sqrt(variances[..., None] * variances[..., None, :])
    ).any():
        raise JpgmError("covariance: it is not symmetric.")
    try:
        return np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:
        raise JpgmError("covariance: it is not positive definite.") from None


def _moments(column: np.ndarray) -> tuple[float, float]:
    values = column[~np.isnan(column)]
    if not len(values):
        return 0, 1
    mean = values.mean(dtype=float)
    parts = np.array_split(values, len(values) // _VALUES_AT_ONCE + 1)
    variance = sum(((part.astype(float) - mean) ** 2).sum() for part in parts) / len(values)
    return mean, max(variance, spread(values) ** 2)
