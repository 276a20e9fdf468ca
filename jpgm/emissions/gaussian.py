"""Real numbers and vectors."""

from typing import Any, Literal, Self, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray

from jpgm.core.errors import JpgmError, listing
from jpgm.core.probabilities import as_leaf, as_numbers
from jpgm.core.pytree import static
from jpgm.core.ragged import Ragged
from jpgm.core.tracing import float_dtype, has_tracers
from jpgm.emissions import gaussian_math
from jpgm.emissions.base import Emission, Weights, numeric_values
from jpgm.emissions.moments import Moments, mix

Kind = Literal["full", "diagonal", "spherical", "tied"]
# Means within this many standard deviations of zero lose nothing in float32.
_NEAR_ORIGIN = 32


class Gaussian(Emission):
    """A normal distribution for each state.

    `mean` is [states, dims], or [states] for single numbers. `covariance` is by `kind`: "full"
    [states, dims, dims], "diagonal" [states, dims], "spherical" [states], or "tied" [dims, dims].

    The leaves are the means less `origin`, which data far from zero is also measured from, and
    the standard deviations or Cholesky factors.
    """

    offset: Float[Array, "state dim"]
    scale: Float[Array, "..."]
    kind: str = static()
    origin: tuple[float, ...] = static()
    scalar: bool = static()

    def __init__(self, mean: Any, covariance: Any, kind: Kind | None = None) -> None:
        mean, covariance = as_numbers("mean", mean), as_numbers("covariance", covariance)
        if mean.ndim not in (1, 2) or not mean.size:
            raise JpgmError(f"mean: expected the shape [states] or [states, dims], got {list(mean.shape)}.")
        scalar, mean = mean.ndim == 1, mean.reshape(len(mean), -1)
        kind = _kind_of(kind, covariance.shape, *mean.shape)
        scale, origin = _root(covariance, kind), np.zeros(mean.shape[1])
        if not has_tracers(mean):
            if not np.isfinite(mean).all():
                raise JpgmError("mean: every mean must be finite.")
            if not has_tracers(scale):
                far = (np.abs(mean) > _NEAR_ORIGIN * _deviations(scale, kind, mean.shape)).all(axis=0)
                origin = np.where(far, np.median(mean, axis=0), 0)
        offset = as_leaf(mean - origin[None])
        vars(self).update(
            offset=offset, scale=as_leaf(scale), kind=kind, origin=tuple(origin.tolist()), scalar=scalar
        )

    @classmethod
    def blank(cls, x: Ragged, num_states: int, kind: Kind = "full") -> Self:
        points = np.ma.masked_invalid(numeric_values(x).astype(float).reshape(len(x.values), -1))
        mean, variance = points.mean(axis=0).filled(0), points.var(axis=0).filled(0)
        variance = np.where(variance > 0, variance, variance.max() or 1)
        matrix = np.diag(variance)
        per_state = {"full": matrix, "diagonal": variance, "spherical": variance.mean()}.get(kind)
        covariance = matrix if per_state is None else np.array([per_state] * num_states)
        return cls(np.array([mean[0] if x.values.ndim == 1 else mean] * num_states), covariance, kind)

    @property
    def mean(self) -> Any:
        mean = as_numbers("mean", self.offset) + np.array([self.origin])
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
        states, dims = self.offset.shape
        triangle = dims * (dims + 1) // 2
        return states * dims + {"full": states * triangle, "tied": triangle}.get(self.kind, self.scale.size)

    def encode(self, x: Ragged) -> Any:
        values, dims = numeric_values(x), len(self.origin)
        if len(values) and values.shape[1:] != (dims,) and (values.ndim, dims) != (1, 1):
            wanted = "[steps]" if self.scalar else f"[steps, {dims}]"
            raise JpgmError(
                f"x: expected the shape {wanted}, got {list(values.shape)}; a batch is a jpgm.Ragged."
            )
        values = values.reshape(len(values), dims)
        return (values - np.array([self.origin]) if any(self.origin) else values).astype(float_dtype())

    def log_prob(self, x: Float[Array, "step dim"]) -> Float[Array, "step state"]:
        log_prob = gaussian_math.aligned_log_prob if self._aligned else gaussian_math.full_log_prob
        return log_prob(x, self.offset, self._per_state())

    def statistics(self, x: Float[Array, "step dim"], weights: Weights) -> gaussian_math.Sums:
        sums = gaussian_math.aligned_sums if self._aligned else gaussian_math.full_sums
        return sums(x, weights, self.offset, self._per_state())

    def update(self, statistics: gaussian_math.Sums) -> Self:
        if self._aligned:
            offset, scale = gaussian_math.aligned_update(
                statistics, self.offset, self._per_state(), self.kind == "spherical"
            )
        else:
            offset, scale = gaussian_math.full_update(
                statistics, self.offset, self._per_state(), self.kind == "tied"
            )
        shared = {"spherical": scale[:, 0], "tied": scale[0]}
        return self.replace(offset=offset, scale=shared.get(self.kind, scale).reshape(self.scale.shape))

    def sample(self, key: PRNGKeyArray, states: Int[Array, " step"]) -> Array:
        """The draws are measured from `origin`."""
        noise, scale = (
            jax.random.normal(key, (len(states), len(self.origin)), self.offset.dtype),
            self._per_state()[states],
        )
        return self.offset[states] + (
            scale * noise if self._aligned else (scale * noise[:, None]).sum(axis=2)
        )

    def decode(self, x: Any) -> Any:
        if any(self.origin):
            x = as_numbers("x", x) + np.expand_dims(self.origin, tuple(range(x.ndim - 1)))
        return x[..., 0] if self.scalar else x

    def forecast(self, weights: Float[Array, "*time state"]) -> Moments:
        factor = jax.vmap(jnp.diag)(self._per_state()) if self._aligned else self._per_state()
        mean, covariance = mix(weights, self.offset, jnp.matmul(factor, factor.mT, precision="highest"))
        return Moments(self.decode(mean), covariance[..., 0, 0] if self.scalar else covariance)

    def moved(self, step: Self) -> Self:
        if self._aligned:
            return self.replace(
                offset=self.offset + self._per_state() * step.offset, scale=self.scale * jnp.exp(step.scale)
            )
        on_diagonal = jnp.broadcast_to(jnp.eye(len(self.origin), dtype=bool), self.scale.shape)
        change = jnp.where(on_diagonal, jnp.exp(step.scale), jnp.tril(step.scale))
        offset = self.offset + (self._per_state() * step.offset[:, None]).sum(axis=2)
        return self.replace(offset=offset, scale=jnp.matmul(self.scale, change, precision="highest"))

    def has_collapsed(self, x: np.ndarray) -> bool:
        spread = np.ma.masked_invalid(x).std(axis=0).filled(0)
        scale = np.asarray(self._per_state())[:, spread > 0]
        relative = (scale.T / spread[spread > 0].reshape(*[1] * (scale.ndim - 2), -1, 1)).T
        lengths = (
            relative if self._aligned or not relative.size else np.linalg.svd(relative, compute_uv=False)
        )
        return bool((lengths < 3 * gaussian_math.FLOOR).any())

    def __repr__(self) -> str:
        return f"Gaussian({len(self.origin)} dimensions, {self.kind})"

    @property
    def _aligned(self) -> bool:
        return self.kind in ("diagonal", "spherical") or (self.kind == "full" and len(self.origin) == 1)

    def _per_state(self) -> Array:
        states, dims = self.offset.shape
        if self._aligned:
            return jnp.broadcast_to(self.scale.reshape(states, -1), (states, dims))
        return jnp.broadcast_to(self.scale, (states, dims, dims))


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


def _deviations(scale: np.ndarray, kind: Kind, shape: tuple[int, int]) -> Float[np.ndarray, "state dim"]:
    deviations = np.linalg.norm(scale, axis=-1) if kind in ("full", "tied") else scale.reshape(shape[0], -1)
    return np.broadcast_to(deviations, shape)
