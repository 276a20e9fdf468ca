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
from jpgm.core.pytree import static
from jpgm.core.tracing import has_tracers
from jpgm.data.ragged import Ragged
from jpgm.emissions import gaussian_math
from jpgm.emissions.base import Emission, Weights, numeric_values, wrong_shape
from jpgm.emissions.gaussian_math import Points, split
from jpgm.emissions.linear_algebra import solve_lower, triangular
from jpgm.emissions.moments import Moments, mix

Kind = Literal["full", "diagonal", "spherical", "tied"]
# Values within this many standard deviations of zero lose nothing in float32.
_NEAR_ZERO = 32
# No standard deviation is fitted below this share of the data's spread.
_FLOOR = 1e-5
# The spread of a long column is judged from this many stretches of this length.
_STRETCHES, _STRETCH = 64, 256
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
    floor: Float[Array, "*state dim"] | None
    kind: str = static()
    scalar: bool = static()

    def __init__(self, mean: Any, covariance: Any, kind: Kind | None = None) -> None:
        mean, covariance = as_numbers("mean", mean), as_numbers("covariance", covariance)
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
        matrix = np.diag(variance)
        per_state = {"full": matrix, "diagonal": variance, "spherical": variance.mean()}.get(kind)
        covariance = matrix if per_state is None else np.array([per_state] * num_states)
        return cls(np.array([mean[0] if x.values.ndim == 1 else mean] * num_states), covariance, kind)

    @property
    def mean(self) -> Any:
        mean = as_numbers("mean", self.centre).sum(axis=1)
        return mean[:, 0] if self.scalar else mean

    @property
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
        return split(self._rows(x))

    def _rows(self, x: Ragged) -> Float[Any, "step dim"]:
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
        log_prob = gaussian_math.aligned_log_prob if self.aligned else gaussian_math.full_log_prob
        return log_prob(x, self.centre, self.scales())

    def relative_log_prob(self, x: Points) -> Float[Array, "step state"]:
        if self.aligned:
            return gaussian_math.aligned_log_odds(x, self.centre, self.scales())
        return gaussian_math.full_log_odds(x, self.centre, self.scales())

    def statistics(self, x: Points, weights: Weights) -> gaussian_math.Sums:
        sums = gaussian_math.aligned_sums if self.aligned else gaussian_math.full_sums
        return sums(x, weights, self.centre, self.scales())

    def update(self, statistics: gaussian_math.Sums) -> Self:
        update = gaussian_math.aligned_update if self.aligned else gaussian_math.full_update
        floor = _FLOOR * self._deviations().min(axis=0) if self.floor is None else self.floor
        centre, scale = update(
            statistics, self.centre, self.scales(), floor, self.kind in ("spherical", "tied")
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
            means += gaussian_math.full_shifts(x, self.centre, self.scales())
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
        apart = gaussian_math.gap(point[:, None], self.centre[..., given].swapaxes(0, 1))
        z = solve_lower(factor[:, :count, :count], apart[..., None])
        centre = gaussian_math.shifted(self.centre[..., rest], (factor[:, count:, :count] * z.mT).sum(axis=2))
        return self._with(centre, factor[:, count:, count:])

    def column(self, position: int) -> Self:
        return self.marginal([position]).replace(scalar=True)

    def features(self, x: np.ndarray) -> Float[np.ndarray, "step dim"]:
        return x.sum(axis=1, dtype=float)

    def moved(self, step: Self) -> Self:
        """Steps are in each state's standard units. What shrinks is the distance to the floor."""
        scale, move = self.scales(), step.centre[:, 0]
        sizes = scale if self.aligned else jnp.diagonal(scale, axis1=1, axis2=2)
        kept = (
            jnp.zeros_like(sizes)
            if self.floor is None
            else jnp.minimum(jnp.atleast_2d(self.floor) / sizes, 0.5)
        )
        if self.aligned:
            shift, new = scale * move, scale * (kept + (1 - kept) * jnp.exp(step.scales()))
        else:
            kept, change = kept[:, :, None], step.scales()
            change = jnp.where(
                jnp.eye(self._dims, dtype=bool)[None], kept + (1 - kept) * jnp.exp(change), jnp.tril(change)
            )
            shift, new = (scale * move[:, None]).sum(axis=2), jnp.matmul(scale, change, precision="highest")
        return self._with(gaussian_math.shifted(self.centre, shift), new)

    def for_data(self, x: Ragged) -> Self:
        # Zeros have no size, and may be only a part of the data. The model's own scale stands in.
        scale = np.abs(np.asarray(self.scales(np))).reshape(self.num_states, self._dims, -1).max(axis=(0, 2))
        spreads = np.array(list(map(_spread, self._rows(x).T, np.maximum(scale, 1))))
        return self.replace(
            floor=as_leaf(
                _FLOOR * (np.full_like(spreads, spreads.min()) if self.kind == "spherical" else spreads)
            )
        )

    def for_step(self, x: Points) -> Self:
        values, first = x[:, 0], x[jnp.argmin(jnp.isnan(x[:, 0]), axis=0), :, jnp.arange(self._dims)].T
        spreads = jnp.nanstd(gaussian_math.gap(x.swapaxes(0, 1), first[:, None]), axis=0)
        sizes = jnp.nanmax(jnp.abs(values), axis=0)
        spreads = jnp.where(spreads > 0, spreads, jnp.where(sizes > 0, sizes, 1))
        return self.replace(
            floor=_FLOOR * (jnp.full_like(spreads, spreads.min()) if self.kind == "spherical" else spreads)
        )

    def has_collapsed(self, x: np.ndarray) -> bool:
        columns = self.features(x).T
        varies = np.array([len(np.unique(column[~np.isnan(column)])) > 1 for column in columns])
        spreads, scale = (
            np.array([_spread(column) for column in columns[varies]]),
            np.asarray(self.scales()),
        )
        relative = (scale[:, varies].T / spreads.reshape(*[1] * (scale.ndim - 2), -1, 1)).T
        lengths = relative if self.aligned or not relative.size else np.linalg.svd(relative, compute_uv=False)
        return bool((lengths < 3 * _FLOOR).any())

    def widened(self, totals: Float[Array, " state"], fitted: Self) -> Self:
        """A constant column gets the variance that one more row would give, drawn from all the data."""
        if self.kind != "diagonal" or fitted.floor is None:
            return self
        floor = gaussian_math.floor_for_constants(totals, fitted.centre, fitted.scale, fitted.floor)
        return self.replace(floor=floor, scale=jnp.maximum(self.scale, floor))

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

    def _deviations(self) -> Float[Array, "state dim"]:
        return self.scales() if self.aligned else jnp.linalg.norm(self.scales(), axis=2)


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
    return mean, max(variance, _spread(values) ** 2)


def _spread(column: np.ndarray, of_zeros: float = 1.0) -> float:
    """The standard deviation, or less if that comes from glitches or from states that lie far apart."""
    if len(column) > 4 * _STRETCHES * _STRETCH:
        starts = np.linspace(0, len(column) - _STRETCH, _STRETCHES).astype(int)
        some = column[(starts[:, None] + np.arange(_STRETCH)).ravel()]
        column = some if np.fmin.reduce(some) < np.fmax.reduce(some) else column
    values = column[~np.isnan(column)].astype(float)
    changes = np.abs(np.diff(values))
    if not changes.any():
        return float(np.abs(values).max(initial=0)) or of_zeros
    changes = changes[changes > 0]
    return min(values.std(), 30 * np.quantile(changes[:: len(changes) // 4096 + 1], 0.25))
