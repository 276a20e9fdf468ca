"""Real numbers and vectors."""

from typing import Any, Literal, Self, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int, PRNGKeyArray

from jpgm.core.errors import JpgmError, listing
from jpgm.core.probabilities import as_leaf, as_numbers
from jpgm.core.pytree import static
from jpgm.core.ragged import Ragged
from jpgm.core.tracing import float_dtype, has_tracers
from jpgm.emissions import gaussian_math
from jpgm.emissions.base import Emission, Weights, numeric_values
from jpgm.emissions.gaussian_math import Points
from jpgm.emissions.moments import Moments, mix

Kind = Literal["full", "diagonal", "spherical", "tied"]
# Values within this many standard deviations of zero lose nothing in float32.
_NEAR_ZERO = 32
# No standard deviation is fitted below this share of the data's spread.
_FLOOR = 1e-5


class Gaussian(Emission):
    """A normal distribution for each state.

    `mean` is [states, dims], or [states] for single numbers. `covariance` is by `kind`: "full"
    [states, dims, dims], "diagonal" [states, dims], "spherical" [states], or "tied" [dims, dims].

    The leaves are the means, each in two parts that keep the digits of data far from zero, and the
    standard deviations or Cholesky factors. While fitting there is also the `floor` on those.
    """

    centre: Float[Array, "state 2 dim"]
    scale: Float[Array, "..."]
    floor: Float[Array, " dim"] | None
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
        vars(self).update(centre=as_leaf(_split(mean)), scale=scale, floor=None, kind=kind, scalar=scalar)

    @classmethod
    def blank(cls, x: Ragged, num_states: int, kind: Kind = "full") -> Self:
        points = np.ma.masked_invalid(numeric_values(x).astype(float).reshape(len(x.values), -1))
        mean, variance = points.mean(axis=0).filled(0), points.var(axis=0).filled(0)
        variance = np.maximum(variance, [_spread(column) ** 2 for column in points.filled(np.nan).T])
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

    def encode(self, x: Ragged) -> Any:
        values, dims = numeric_values(x), self._dims
        if len(values) and values.shape[1:] != (dims,) and (values.ndim, dims) != (1, 1):
            wanted = "[steps]" if self.scalar else f"[steps, {dims}]"
            raise JpgmError(
                f"x: expected the shape {wanted}, got {list(values.shape)}; a batch is a jpgm.Ragged."
            )
        return _split(values.reshape(len(values), dims))

    def decode(self, x: Any) -> Any:
        """Float64 on the host where float32 would blur the values."""
        far = not has_tracers(self, x) and (np.abs(self.mean).max() > _NEAR_ZERO * self._deviations().min())
        x = (np.asarray(x, float) if far else x).sum(axis=-2)
        return x[..., 0] if self.scalar else x

    def log_prob(self, x: Points) -> Float[Array, "step state"]:
        log_prob = gaussian_math.aligned_log_prob if self._aligned else gaussian_math.full_log_prob
        return log_prob(x, self.centre, self._per_state())

    def statistics(self, x: Points, weights: Weights) -> gaussian_math.Sums:
        sums = gaussian_math.aligned_sums if self._aligned else gaussian_math.full_sums
        return sums(x, weights, self.centre, self._per_state())

    def update(self, statistics: gaussian_math.Sums) -> Self:
        update = gaussian_math.aligned_update if self._aligned else gaussian_math.full_update
        floor = _FLOOR * self._deviations().min(axis=0) if self.floor is None else self.floor
        centre, scale = update(
            statistics, self.centre, self._per_state(), floor, self.kind in ("spherical", "tied")
        )
        return self._with(centre, scale)

    def sample(self, key: PRNGKeyArray, states: Int[Array, " step"]) -> Points:
        noise, scale = (
            jax.random.normal(key, (len(states), self._dims), self.scale.dtype),
            self._per_state()[states],
        )
        return (
            self.centre[states]
            .at[:, 1]
            .add(scale * noise if self._aligned else (scale * noise[:, None]).sum(axis=2))
        )

    def forecast(self, weights: Float[Array, "*time state"]) -> Moments:
        factor = jax.vmap(jnp.diag)(self._per_state()) if self._aligned else self._per_state()
        high, low = self.centre[:, 0], self.centre[:, 1]
        mean, covariance = mix(
            weights, high - high[:1] + low, jnp.matmul(factor, factor.mT, precision="highest")
        )
        mean = self.decode(jnp.stack([jnp.broadcast_to(high[0], mean.shape), mean], axis=-2))
        return Moments(mean, covariance[..., 0, 0] if self.scalar else covariance)

    def features(self, x: np.ndarray) -> Float[np.ndarray, "step dim"]:
        return x.sum(axis=1, dtype=float)

    def moved(self, step: Self) -> Self:
        """Steps are in each state's standard units. What shrinks is the distance to the floor."""
        scale, move = self._per_state(), step.centre[:, 0]
        sizes = scale if self._aligned else jnp.diagonal(scale, axis1=1, axis2=2)
        kept = jnp.zeros_like(sizes) if self.floor is None else jnp.minimum(self.floor[None] / sizes, 0.5)
        if self._aligned:
            shift, new = scale * move, scale * (kept + (1 - kept) * jnp.exp(step._per_state()))
        else:
            kept, change = kept[:, :, None], step._per_state()
            change = jnp.where(
                jnp.eye(self._dims, dtype=bool)[None], kept + (1 - kept) * jnp.exp(change), jnp.tril(change)
            )
            shift, new = (scale * move[:, None]).sum(axis=2), jnp.matmul(scale, change, precision="highest")
        return self._with(gaussian_math.shifted(self.centre, shift), new)

    def for_data(self, x: Ragged) -> Self:
        spreads = np.array([_spread(column) for column in numeric_values(x).reshape(-1, self._dims).T])
        return self.replace(
            floor=as_leaf(
                _FLOOR * (np.full_like(spreads, spreads.min()) if self.kind == "spherical" else spreads)
            )
        )

    def has_collapsed(self, x: np.ndarray) -> bool:
        columns = self.features(x).T
        varies = np.array([len(np.unique(column[~np.isnan(column)])) > 1 for column in columns])
        spreads, scale = (
            np.array([_spread(column) for column in columns[varies]]),
            np.asarray(self._per_state()),
        )
        relative = (scale[:, varies].T / spreads.reshape(*[1] * (scale.ndim - 2), -1, 1)).T
        lengths = (
            relative if self._aligned or not relative.size else np.linalg.svd(relative, compute_uv=False)
        )
        return bool((lengths < 3 * _FLOOR).any())

    def learnt(self) -> Self:
        return self.replace(floor=None)

    def __repr__(self) -> str:
        return f"Gaussian({self._dims} dimensions, {self.kind})"

    @property
    def _dims(self) -> int:
        return self.centre.shape[-1]

    @property
    def _aligned(self) -> bool:
        return self.kind in ("diagonal", "spherical") or (self.kind == "full" and self._dims == 1)

    def _per_state(self) -> Array:
        states, dims = self.num_states, self._dims
        if self._aligned:
            return jnp.broadcast_to(self.scale.reshape(states, -1), (states, dims))
        return jnp.broadcast_to(self.scale, (states, dims, dims))

    def _with(self, centre: Array, per_state: Array) -> Self:
        shared = {"spherical": per_state[:, 0], "tied": per_state[0]}
        return self.replace(centre=centre, scale=shared.get(self.kind, per_state).reshape(self.scale.shape))

    def _deviations(self) -> Float[Array, "state dim"]:
        return self._per_state() if self._aligned else jnp.linalg.norm(self._per_state(), axis=2)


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


def _split(values: Any) -> Any:
    """Round to the working precision, and keep what that loses beside it."""
    if has_tracers(values):
        high = values.astype(float_dtype())
        return jnp.stack([high, lax.stop_gradient(high - high)], axis=1)
    parts = np.empty((len(values), 2, values.shape[1]), float_dtype())
    parts[:, 0] = values
    parts[:, 1] = values - parts[:, 0]
    return parts


def _spread(column: np.ndarray) -> float:
    """The standard deviation, or less if that comes from glitches or from states that lie far apart."""
    values = column[~np.isnan(column)].astype(float)
    changes = np.abs(np.diff(values))
    if not changes.any():
        return float(np.abs(values).max(initial=0)) or 1.0
    changes = changes[changes > 0]
    return min(values.std(), 30 * np.quantile(changes[:: len(changes) // 4096 + 1], 0.25))
