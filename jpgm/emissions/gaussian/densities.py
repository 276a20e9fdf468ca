"""Gaussian densities and updates, for axis-aligned scales and for Cholesky factors.

Statistics are taken in each state's own standard units, so that second moments do not cancel in
float32 and nothing depends on the units of the data.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, PyTree

from jpgm.core.indexing import take
from jpgm.core.tracing import AnyArray, numpy_for
from jpgm.emissions.base import Scores, Weights
from jpgm.emissions.gaussian import linalg
from jpgm.emissions.gaussian.linalg import Factors, matmul
from jpgm.runtime.devices import at_once, on_cpu
from jpgm.runtime.padding import round_down_to_power_of_two

# Steps and means have two parts, [high, low], whose sum keeps the digits of data far from zero.
Points = Float[Array, "step 2 dim"]
Means = Float[Array, "state 2 dim"]
Scales = Float[Array, "state dim"]
Deviations = Float[Array, " dim"]
Parameters = tuple[Means, Scales | Factors]

# One update shrinks no variance by more than float32 can resolve; the next goes on from there.
_MOST_SHRINKING = 1e-5
# A standard deviation within this factor of the floor rests on it.
AT_FLOOR = 1.01
_FAR = 30
_UNIQUE: dict[str, Any] = {"mode": "drop", "unique_indices": True}
_STEPS_IN_CACHE = 1024
_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class Sums(NamedTuple):
    """Weighted sums of 1, z and z^2 (or z z'), where z is in a state's standard units."""

    weight: Array
    first: Array
    second: Array


def shifted(mean: Means, shift: Scales) -> Means:
    """Add to a mean, and keep in its low part what rounding takes from the high one."""
    high, low = mean[:, 0], mean[:, 1] + shift
    total = lax.optimization_barrier(high + low)
    return jnp.stack([total, low - (total - high)], axis=1)


def aligned_log_prob(x: Points, mean: Means, scale: Scales) -> Scores:
    def score(x: Float[Array, "dim 2 step"]) -> Float[Array, "state step"]:
        return _sum_over_dims(_aligned_term, x, mean.T, scale.T)

    # With few dimensions, the copies for the blocks cost more than they save.
    if x.shape[2] <= 4 or len(x) <= _STEPS_IN_CACHE or not on_cpu():
        return score(x.T).T
    return lax.collapse(_by_block(score, _STEPS_IN_CACHE, x).mT, 0, 2)[: len(x)]


def aligned_log_odds(x: Points, mean: Means, scale: Scales) -> Scores:
    """Log densities less the best state's, dimension by dimension, so that a huge shared term cancels."""
    best = aligned_log_prob(x, mean, scale).argmax(axis=1)[None]

    def term(x: Array, mean: Array, scale: Array) -> Array:
        terms = lax.optimization_barrier(_aligned_term(x, mean, scale))
        return terms - jnp.take_along_axis(terms, best, axis=0)

    return _sum_over_dims(term, x.T, mean.T, scale.T).T


def aligned_sums(x: Points, weights: Weights, mean: Means, scale: Scales) -> Sums:
    centre, inverse = mean.swapaxes(0, 1)[..., None], (1 / scale)[..., None]

    def add_up(x: Float[Array, "dim 2 step"], weights: Float[Array, "state step"]) -> Sums:
        seen = ~jnp.isnan(x[:, 0])
        z = jnp.where(seen[None], minus(x.swapaxes(0, 1)[:, None], centre) * inverse, 0)
        moments = (jnp.einsum("sdn,sn->sd", power, weights, precision="highest") for power in (z, z * z))
        return Sums(matmul(weights, seen.T.astype(z.dtype)), *moments)

    # A block's [state, dim, step] arrays stay in the cache.
    size = min(round_down_to_power_of_two(max(at_once(2**15) // scale.size, 64)), len(x))
    return jax.tree.map(lambda sums: sums.sum(axis=0), _by_block(add_up, size, x, weights))


def aligned_update(sums: Sums, mean: Means, scale: Scales, floor: Scales, spherical: bool) -> Parameters:
    has_data = sums.weight > 0
    weight = jnp.where(has_data, sums.weight, 1)
    shift, second = sums.first / weight, sums.second / weight
    variance = jnp.maximum(second - shift**2, _MOST_SHRINKING * second)
    if spherical:
        total = sums.weight.sum(axis=1, keepdims=True)
        variance, has_data = (sums.weight * variance).sum(axis=1, keepdims=True) / total, total > 0
    new_scale = jnp.maximum(scale * jnp.sqrt(variance), floor)
    return shifted(mean, scale * shift), jnp.where(has_data, new_scale, scale)


def full_log_prob(x: Points, mean: Means, factor: Factors) -> Scores:
    def one_step(point: Array) -> Array:
        (own, z), seen = _given_seen(point, mean, factor), (~jnp.isnan(point[0])).sum()
        return -0.5 * (z**2).sum(axis=1) - _log_determinant(own) - seen * _HALF_LOG_TWO_PI

    incomplete, z = _standardise(x, mean, factor)
    logs = -0.5 * (z**2).sum(axis=1).T - (_log_determinant(factor) + x.shape[2] * _HALF_LOG_TWO_PI)[None]
    return _corrected(logs, lambda rows: jax.vmap(one_step)(take(x, rows)), incomplete, factor)


def full_sums(x: Points, weights: Weights, mean: Means, factor: Factors) -> Sums:
    def sums(z: Float[Array, "state dim step"], weights: Weights, unexplained: Array | int = 0) -> Sums:
        weighted = z * weights.T[:, None]
        second = matmul(weighted, z.mT) + unexplained
        return Sums(weights.sum(axis=0), weighted.sum(axis=2), second)

    def of_batch(rows: Array) -> Sums:
        z, b = jax.vmap(_standard_given_seen, (0, None, None))(take(x, rows), mean, factor)
        own = jnp.where(rows[:, None] < len(x), take(weights, rows), 0)
        left = jnp.eye(x.shape[2])[None, None] - matmul(b.mT, b)
        return sums(z.transpose(1, 2, 0), own, (own[..., None, None] * left).sum(axis=0))

    incomplete, z = _standardise(x, mean, factor)
    return _corrected(sums(z, jnp.where(incomplete[:, None], 0, weights)), of_batch, incomplete, factor)


def full_update(sums: Sums, mean: Means, factor: Factors, floor: Deviations, tied: bool) -> Parameters:
    has_data = sums.weight > 0
    weight = jnp.where(has_data, sums.weight, 1)
    shift, second = sums.first / weight[:, None], sums.second / weight[:, None, None]
    new_mean = shifted(mean, (factor * shift[:, None]).sum(axis=2))
    covariance = second - shift[:, :, None] * shift[:, None]
    if tied:
        shares = (weight * has_data / (weight * has_data).sum())[:, None, None]
        covariance = jnp.broadcast_to((shares * covariance).sum(axis=0, keepdims=True), second.shape)
        second = jnp.broadcast_to((shares * second).sum(axis=0, keepdims=True), second.shape)
        has_data = jnp.broadcast_to(has_data.any(), has_data.shape)
    covariance = jnp.where(has_data[:, None, None], covariance, jnp.eye(len(floor))[None])
    values, vectors = linalg.one_at_a_time(jnp.linalg.eigh, covariance)
    trace = jnp.clip(jnp.trace(second, axis1=1, axis2=2), _MOST_SHRINKING, 1 / _MOST_SHRINKING)
    lengths = jnp.sqrt(jnp.maximum(values, _MOST_SHRINKING * trace[:, None]))
    root = matmul(factor, vectors * lengths[:, None])
    return new_mean, jnp.where(has_data[:, None, None], at_least(root, floor), factor)


def at_least(root: Factors, floor: Deviations) -> Factors:
    """The Cholesky factor of root root', widened to the floor in each direction where it is narrower."""
    unit = floor[None, :, None]
    scaled = root / unit
    axes, lengths, _ = linalg.one_at_a_time(jnp.linalg.svd, scaled)
    # The wide directions are kept from the root itself, as putting them together again costs two digits.
    narrow = axes * (lengths < 1)[:, None]
    wide = scaled - matmul(narrow, matmul(narrow.mT, scaled))
    return unit * linalg.triangular(jnp.concatenate([wide, narrow], axis=2))


def full_shifts(x: Points, mean: Means, factor: Factors) -> Float[Array, "step state dim"]:
    """How far the components seen move each state's expectation of the others from its mean."""

    def one_step(point: Array) -> Array:
        return (factor * _standard_given_seen(point, mean, factor)[0][:, None]).sum(axis=2)

    return lax.map(one_step, x, batch_size=_batch_size(factor))


@jax.custom_jvp
def full_log_odds(x: Points, mean: Means, factor: Factors) -> Scores:
    return full_log_prob(without_shared_outliers(x, mean, factor), mean, factor)


@full_log_odds.defjvp
def _(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    # States that are alike in a dimension need not stay so, and then its outliers count.
    return full_log_odds(*primals), jax.jvp(full_log_prob, primals, tangents)[1]


def without_shared_outliers(x: Points, mean: AnyArray, factor: AnyArray) -> Points:
    """Move to the mean any far value in a dimension that is independent and the same in all states.

    That changes no posterior, and its huge term would drown the others.
    """
    xp = numpy_for(x, mean, factor)
    own, diagonal = xp.eye(x.shape[2], dtype=bool)[None], xp.diagonal(factor, axis1=1, axis2=2)
    alone = (own | ((factor == 0) & (factor.mT == 0))).all(axis=(0, 1))
    same = (mean == mean[:1]).all(axis=(0, 1)) & (diagonal == diagonal[:1]).all(axis=0)
    far = xp.abs(minus(x.swapaxes(0, 1), mean[0, :, None])) > _FAR * diagonal[:1]
    return xp.where((far & (alone & same)[None])[:, None], mean[:1], x)


def detach_constants(
    mean: Means, factor: Factors, floor: Array, candidates: Array, has_data: Array
) -> Parameters:
    """Rid a dimension that never varies of the rounding that would tie it to the others."""
    first, unit = mean[has_data.argmax()], floor[None]
    offset = jnp.abs(minus(mean.swapaxes(0, 1), first[:, None])) / unit
    reach = offset + jnp.linalg.norm(factor / unit[..., None], axis=2)
    constant = ((reach < AT_FLOOR) | ~has_data[:, None]).all(axis=0) & has_data.any() & candidates
    factor = jnp.where((constant[:, None] | constant[None])[None], jnp.diag(floor)[None], factor)
    return jnp.where(constant[None, None], first[None], mean), factor


def _aligned_term(x: Float[Array, "2 step"], mean: Float[Array, "2 state"], scale: Array) -> Array:
    seen, scale = ~jnp.isnan(x[0])[None], scale[:, None]
    z = minus(jnp.where(seen, x, 0)[:, None], mean[..., None]) * (1 / scale)
    return jnp.where(seen, -0.5 * z**2 - (jnp.log(scale) + _HALF_LOG_TWO_PI), 0)


def _by_block(function: Callable[..., PyTree[Array]], size: int, *arrays: Array) -> Any:
    """Stack its results on each `size` steps, padded with zeros and transposed, so that steps come last."""

    def cut(steps: Array) -> Array:
        padded = jnp.pad(steps, [(0, -len(steps) % size)] + [(0, 0)] * (steps.ndim - 1))
        return jax.vmap(jnp.transpose)(padded.reshape(-1, size, *steps.shape[1:]))

    # Arithmetic that XLA fuses with the slicing of a scan's input is not vectorised. On a carry it is.
    blocks = list(map(cut, arrays))
    following = [jnp.roll(own, -1, axis=0) for own in blocks]
    return lax.scan(lambda now, after: (after, function(*now)), [own[0] for own in blocks], following)[1]


def minus(x: Float[AnyArray, "2 ..."], mean: Float[AnyArray, "2 ..."]) -> Any:
    """x - mean, for values in two parts."""
    return (x[0] - mean[0]) + (x[1] - mean[1])


def _standardise(x: Points, mean: Means, factor: Factors) -> tuple[Bool[Array, " step"], Array]:
    """Which steps lack a component; and z, [state, dim, step], which means nothing for those."""
    filled = jnp.where(jnp.isnan(x), lax.stop_gradient(mean[:1]), x)
    apart = minus(filled.transpose(1, 2, 0)[:, None], mean.swapaxes(0, 1)[..., None])
    return jnp.isnan(x).any(axis=(1, 2)), matmul(linalg.invert_lower(factor), apart)


def _corrected(result: Array | Sums, function: Callable, incomplete: Array, factor: Factors) -> Any:
    """Add the incomplete steps' sums to `result`, or replace their rows in it.

    Each of them costs a factorisation for every state, so `function` gets only batches of their indices.
    """
    if not (steps := len(incomplete)):
        return result
    size = math.ceil(steps / math.ceil(steps / _batch_size(factor)))
    # Kept for the gradient, the factorisations of all batches would not fit in memory.
    function = jax.checkpoint(function, prevent_cse=False)
    shapes = jax.eval_shape(function, jax.ShapeDtypeStruct((size,), jnp.result_type(int)))
    zeros = jax.tree.map(jnp.zeros_like, shapes)

    def step(total: Sums | None, rows: Array) -> tuple[Any, Any]:
        found = lax.cond(rows[0] < steps, function, lambda _: zeros, rows)
        return (None, found) if total is None else (jax.tree.map(jnp.add, total, found), None)

    def correct() -> Any:
        # The incomplete steps come first in `order`, and indices past the end fill it up.
        index = jnp.arange(steps + -steps % size)
        places = jnp.where(incomplete, incomplete.cumsum() - 1, len(index) + index[:steps])
        order = (steps + index).at[places].set(index[:steps], **_UNIQUE)
        if isinstance(result, Sums):
            return lax.scan(step, result, order.reshape(-1, size))[0]
        rows = lax.collapse(lax.scan(step, None, order.reshape(-1, size))[1], 0, 2)
        return result.at[order].set(rows, **_UNIQUE)

    return lax.cond(incomplete.any(), correct, lambda: result)


def _given_seen(point: Float[Array, "2 dim"], mean: Means, factor: Factors) -> tuple[Factors, Scales]:
    """The factor for the components seen, with the identity for the rest; and the point in its units."""
    seen = ~jnp.isnan(point[0])
    alone = jnp.broadcast_to(jnp.diag(~seen).astype(factor.dtype), factor.shape)
    own = linalg.triangular(jnp.concatenate([jnp.where(seen[None, :, None], factor, 0), alone], axis=2))
    apart = jnp.where(seen[None], minus(jnp.where(seen[None], point, 0)[:, None], mean.swapaxes(0, 1)), 0)
    return own, linalg.solve_lower(own, apart[:, :, None])[:, :, 0]


def _standard_given_seen(point: Array, mean: Means, factor: Factors) -> tuple[Scales, Factors]:
    """The mean of z given the components seen, and the B for which its covariance is I - B' B."""
    own, w = _given_seen(point, mean, factor)
    b = linalg.solve_lower(own, jnp.where(jnp.isnan(point[0])[None, :, None], 0, factor))
    return (b * w[:, :, None]).sum(axis=1), b


def _log_determinant(factor: Factors) -> Float[Array, " state"]:
    return jnp.log(jnp.abs(jnp.diagonal(factor, axis1=1, axis2=2))).sum(axis=1)


def _sum_over_dims(term: Callable, *columns: Array) -> Array:
    """Add a [state, step] term for each dimension, without an array that has all three axes."""
    if len(columns[0]) <= 16:
        return sum(map(term, *columns))
    first, rest = term(*(column[0] for column in columns)), [column[1:] for column in columns]
    return lax.scan(lambda total, now: (total + term(*now), None), first, rest, unroll=8)[0]


def _batch_size(factor: Factors) -> int:
    return max(at_once(2**18) // factor.size, 1)
