"""Gaussian densities and updates, for axis-aligned scales and for Cholesky factors.

Statistics are taken in each state's own standard units, so that second moments do not cancel in
float32 and nothing depends on the units of the data.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jpgm.core.tracing import float_dtype, has_tracers, numpy_for
from jpgm.emissions.base import Weights
from jpgm.emissions.gaussian.linear_algebra import (
    Factors,
    invert_lower,
    one_at_a_time,
    solve_lower,
    triangular,
)
from jpgm.runtime.batching import round_down_to_power_of_two
from jpgm.runtime.devices import at_once, on_cpu

# Steps and means have two parts, [high, low], whose sum keeps the digits of data far from zero.
Points = Float[Array, "step 2 dim"]
Means = Float[Array, "state 2 dim"]
Scales = Float[Array, "state dim"]
Deviations = Float[Array, " dim"]

# One update shrinks no variance by more than float32 can resolve; the next goes on from there.
_MOST_SHRINKING = 1e-5
# A standard deviation within this factor of the floor rests on it.
AT_FLOOR = 1.01
_FAR = 30
_STEPS_IN_CACHE = 1024
_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class Sums(NamedTuple):
    """Weighted sums of 1, z and z^2 (or z z'), where z is in a state's standard units."""

    weight: Array
    first: Array
    second: Array


def split(values: Any) -> Any:
    """Round to the working precision, and keep what that loses beside it."""
    if has_tracers(values):
        high = values.astype(float_dtype())
        return jnp.stack([high, lax.stop_gradient(high - high)], axis=1)
    parts = np.empty((len(values), 2, values.shape[1]), float_dtype())
    parts[:, 0] = values
    parts[:, 1] = values - parts[:, 0]
    return parts


def shifted(mean: Means, shift: Scales) -> Means:
    """Add to a mean, and keep in its low part what rounding takes from the high one."""
    high, low = mean[:, 0], mean[:, 1] + shift
    total = lax.optimization_barrier(high + low)
    return jnp.stack([total, low - (total - high)], axis=1)


def aligned_log_prob(x: Points, mean: Means, scale: Scales) -> Float[Array, "step state"]:
    def score(x: Float[Array, "dim 2 step"]) -> Float[Array, "state step"]:
        return _sum_over_dims(_aligned_term, x, mean.T, scale.T)

    # With few dimensions, the copies for the blocks cost more than they save.
    if x.shape[2] <= 4 or len(x) <= _STEPS_IN_CACHE or not on_cpu():
        return score(x.T).T
    return lax.collapse(_by_block(score, _STEPS_IN_CACHE, x).mT, 0, 2)[: len(x)]


def aligned_log_odds(x: Points, mean: Means, scale: Scales) -> Float[Array, "step state"]:
    """Against the best state, dimension by dimension, so that a huge term that states share cancels."""
    best = aligned_log_prob(x, mean, scale).argmax(axis=1)[None]

    def term(x: Array, mean: Array, scale: Array) -> Array:
        terms = lax.optimization_barrier(_aligned_term(x, mean, scale))
        return terms - jnp.take_along_axis(terms, best, axis=0)

    return _sum_over_dims(term, x.T, mean.T, scale.T).T


def aligned_sums(x: Points, weights: Weights, mean: Means, scale: Scales) -> Sums:
    centre, inverse = mean.swapaxes(0, 1)[..., None], (1 / scale)[..., None]

    def add_up(x: Float[Array, "dim 2 step"], weights: Float[Array, "state step"]) -> Sums:
        seen = ~jnp.isnan(x[:, 0])
        z = jnp.where(seen[None], gap(x.swapaxes(0, 1)[:, None], centre) * inverse, 0)
        moments = (jnp.einsum("sdn,sn->sd", power, weights, precision="highest") for power in (z, z * z))
        return Sums(jnp.matmul(weights, seen.T.astype(z.dtype), precision="highest"), *moments)

    # A block's [state, dim, step] arrays stay in the cache.
    size = min(round_down_to_power_of_two(max(at_once(2**15) // scale.size, 64)), len(x))
    return jax.tree.map(lambda sums: sums.sum(axis=0), _by_block(add_up, size, x, weights))


def aligned_update(
    sums: Sums, mean: Means, scale: Scales, floor: Scales, spherical: bool
) -> tuple[Means, Scales]:
    has_data = sums.weight > 0
    weight = jnp.where(has_data, sums.weight, 1)
    shift, second = sums.first / weight, sums.second / weight
    variance = jnp.maximum(second - shift**2, _MOST_SHRINKING * second)
    if spherical:
        total = sums.weight.sum(axis=1, keepdims=True)
        variance, has_data = (sums.weight * variance).sum(axis=1, keepdims=True) / total, total > 0
    new_scale = jnp.maximum(scale * jnp.sqrt(variance), floor)
    return shifted(mean, scale * shift), jnp.where(has_data, new_scale, scale)


def full_log_prob(x: Points, mean: Means, factor: Factors) -> Float[Array, "step state"]:
    def complete() -> Array:
        z = _standardise(jnp.nan_to_num(x), mean, factor)
        return -0.5 * (z**2).sum(axis=1).T - (_log_determinant(factor) + x.shape[2] * _HALF_LOG_TWO_PI)[None]

    def one_step(point: Array) -> Array:
        seen = ~jnp.isnan(point[0])
        own, z = _given_seen(point, mean, factor)
        return -0.5 * (z**2).sum(axis=1) - _log_determinant(own) - seen.sum() * _HALF_LOG_TWO_PI

    return lax.cond(jnp.isnan(x).any(), lambda: lax.map(one_step, x, batch_size=_batch(factor)), complete)


def full_sums(x: Points, weights: Weights, mean: Means, factor: Factors) -> Sums:
    def sums(z: Float[Array, "state dim step"], unexplained: Any) -> Sums:
        weighted = z * weights.T[:, None]
        return Sums(
            weights.sum(axis=0),
            weighted.sum(axis=2),
            jnp.matmul(weighted, z.mT, precision="highest") + unexplained,
        )

    def one_step(step: tuple[Array, Array]) -> tuple[Array, Array]:
        point, weight = step
        z, b = _standard_given_seen(point, mean, factor)
        left = jnp.eye(point.shape[1])[None] - jnp.matmul(b.mT, b, precision="highest")
        return z, weight[:, None, None] * left

    def partial() -> Sums:
        z, left = lax.map(one_step, (x, weights), batch_size=_batch(factor))
        return sums(z.transpose(1, 2, 0), left.sum(axis=0))

    return lax.cond(jnp.isnan(x).any(), partial, lambda: sums(_standardise(x, mean, factor), 0))


def full_update(
    sums: Sums, mean: Means, factor: Factors, floor: Deviations, tied: bool
) -> tuple[Means, Factors]:
    has_data = sums.weight > 0
    weight = jnp.where(has_data, sums.weight, 1)
    shift, second = sums.first / weight[:, None], sums.second / weight[:, None, None]
    new_mean = shifted(mean, (factor * shift[:, None]).sum(axis=2))
    covariance = second - shift[:, :, None] * shift[:, None]
    if tied:
        shares = (weight * has_data / (weight * has_data).sum())[:, None, None]
        covariance, second = (
            jnp.broadcast_to((shares * m).sum(axis=0, keepdims=True), m.shape) for m in (covariance, second)
        )
        has_data = jnp.broadcast_to(has_data.any(), has_data.shape)
    values, vectors = one_at_a_time(
        jnp.linalg.eigh, jnp.where(has_data[:, None, None], covariance, jnp.eye(len(floor))[None])
    )
    least = _MOST_SHRINKING * jnp.clip(
        jnp.trace(second, axis1=1, axis2=2), _MOST_SHRINKING, 1 / _MOST_SHRINKING
    )
    root = jnp.matmul(
        factor, vectors * jnp.sqrt(jnp.maximum(values, least[:, None]))[:, None], precision="highest"
    )
    return new_mean, jnp.where(has_data[:, None, None], at_least(root, floor), factor)


def at_least(root: Factors, floor: Deviations) -> Factors:
    """The Cholesky factor of root root', widened to the floor in each direction where it is narrower."""
    unit = floor[None, :, None]
    scaled = root / unit
    axes, lengths, _ = one_at_a_time(jnp.linalg.svd, scaled)
    # The wide directions are kept from the root itself, as putting them together again costs two digits.
    narrow, times = axes * (lengths < 1)[:, None], functools.partial(jnp.matmul, precision="highest")
    wide = scaled - times(narrow, times(narrow.mT, scaled))
    return unit * triangular(jnp.concatenate([wide, narrow], axis=2))


def full_shifts(x: Points, mean: Means, factor: Factors) -> Float[Array, "step state dim"]:
    """How far the components seen move each state's expectation of the others from its mean."""

    def one_step(point: Array) -> Array:
        return (factor * _standard_given_seen(point, mean, factor)[0][:, None]).sum(axis=2)

    return lax.map(one_step, x, batch_size=_batch(factor))


@jax.custom_jvp
def full_log_odds(x: Points, mean: Means, factor: Factors) -> Float[Array, "step state"]:
    return full_log_prob(without_shared_outliers(x, mean, factor), mean, factor)


@full_log_odds.defjvp
def _(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    # States that are alike in a dimension need not stay so, and then its outliers count.
    return full_log_odds(*primals), jax.jvp(full_log_prob, primals, tangents)[1]


def without_shared_outliers(
    x: Points, mean: Float[Any, "state 2 dim"], factor: Float[Any, "state dim dim"]
) -> Points:
    """Move to the mean any far value in a dimension that is independent and the same in all states.

    That changes no posterior, and its huge term would drown the others.
    """
    xp = numpy_for(x, mean, factor)
    own, diagonal = xp.eye(x.shape[2], dtype=bool)[None], xp.diagonal(factor, axis1=1, axis2=2)
    alone = (own | ((factor == 0) & (factor.mT == 0))).all(axis=(0, 1))
    same = (mean == mean[:1]).all(axis=(0, 1)) & (diagonal == diagonal[:1]).all(axis=0)
    far = xp.abs(gap(x.swapaxes(0, 1), mean[0, :, None])) > _FAR * diagonal[:1]
    return xp.where((far & (alone & same)[None])[:, None], mean[:1], x)


def detach_constants(
    mean: Means, factor: Factors, floor: Deviations, candidates: Array, has_data: Array
) -> tuple[Means, Factors]:
    """Rid a dimension that never varies of the rounding that would tie it to the others."""
    first, unit = mean[has_data.argmax()], floor[None]
    reach = jnp.abs(gap(mean.swapaxes(0, 1), first[:, None])) / unit + jnp.linalg.norm(
        factor / unit[..., None], axis=2
    )
    constant = ((reach < AT_FLOOR) | ~has_data[:, None]).all(axis=0) & has_data.any() & candidates
    either = (constant[:, None] | constant[None])[None]
    return jnp.where(constant[None, None], first[None], mean), jnp.where(
        either, jnp.diag(floor)[None], factor
    )


def _aligned_term(x: Float[Array, "2 step"], mean: Float[Array, "2 state"], scale: Array) -> Array:
    seen, scale = ~jnp.isnan(x[0])[None], scale[:, None]
    z = gap(jnp.where(seen, x, 0)[:, None], mean[..., None]) * (1 / scale)
    return jnp.where(seen, -0.5 * z**2 - (jnp.log(scale) + _HALF_LOG_TWO_PI), 0)


def _by_block(function: Callable[..., Any], size: int, *arrays: Array) -> Any:
    """Stack its results on each `size` steps, padded with zeros and transposed, so that steps come last."""

    def cut(steps: Array) -> Array:
        padded = jnp.pad(steps, [(0, -len(steps) % size)] + [(0, 0)] * (steps.ndim - 1))
        return jax.vmap(jnp.transpose)(padded.reshape(-1, size, *steps.shape[1:]))

    # Arithmetic that XLA fuses with the slicing of a scan's input is not vectorised. On a carry it is.
    blocks = list(map(cut, arrays))
    following = [jnp.roll(own, -1, axis=0) for own in blocks]
    return lax.scan(lambda now, after: (after, function(*now)), [own[0] for own in blocks], following)[1]


def gap(x: Float[Array, "2 ..."], mean: Float[Array, "2 ..."]) -> Array:
    return (x[0] - mean[0]) + (x[1] - mean[1])


def _standardise(x: Points, mean: Means, factor: Factors) -> Float[Array, "state dim step"]:
    inverse = invert_lower(factor)
    return jnp.matmul(
        inverse, gap(x.transpose(1, 2, 0)[:, None], mean.swapaxes(0, 1)[..., None]), precision="highest"
    )


def _given_seen(point: Float[Array, "2 dim"], mean: Means, factor: Factors) -> tuple[Factors, Scales]:
    """The factor for the components seen, with the identity for the rest; and the point in its units."""
    seen = ~jnp.isnan(point[0])
    alone = jnp.broadcast_to(jnp.diag(~seen).astype(factor.dtype), factor.shape)
    own = triangular(jnp.concatenate([jnp.where(seen[None, :, None], factor, 0), alone], axis=2))
    apart = jnp.where(seen[None], gap(jnp.where(seen[None], point, 0)[:, None], mean.swapaxes(0, 1)), 0)
    return own, solve_lower(own, apart[:, :, None])[:, :, 0]


def _standard_given_seen(
    point: Float[Array, "2 dim"], mean: Means, factor: Factors
) -> tuple[Scales, Factors]:
    """The mean of z given the components seen, and the B for which its covariance is I - B' B."""
    own, w = _given_seen(point, mean, factor)
    b = solve_lower(own, jnp.where(jnp.isnan(point[0])[None, :, None], 0, factor))
    return (b * w[:, :, None]).sum(axis=1), b


def _log_determinant(factor: Factors) -> Float[Array, " state"]:
    return jnp.log(jnp.abs(jnp.diagonal(factor, axis1=1, axis2=2))).sum(axis=1)


def _sum_over_dims(term: Any, *columns: Array) -> Array:
    """Add a [state, step] term for each dimension, without an array that has all three axes."""
    if len(columns[0]) <= 16:
        return sum(map(term, *columns))
    first = term(*(column[0] for column in columns))
    return lax.scan(
        lambda total, now: (total + term(*now), None), first, [column[1:] for column in columns], unroll=8
    )[0]


def _batch(factor: Factors) -> int:
    return max(2**18 // factor.size, 1)
