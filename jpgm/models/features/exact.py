"""Scores to float64 accuracy, for features whose products with their weights nearly cancel.

`jit` rounds its arguments to float32, so features and weights each cross it as two float32 parts.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jpgm.core.errors import JpgmError
from jpgm.core.probabilities import as_leaf
from jpgm.core.pytree import Pytree, read_only, static
from jpgm.core.tracing import float_dtype, has_tracers, numpy_for
from jpgm.data.sparse import Sparse
from jpgm.models.features.origin import Origin, measured_from
from jpgm.runtime.products import times

# For each table, the share by which it exceeds its rounding to float32. As a share, it stays
# negligible when an edit or an optimiser changes the table.
Remainders = tuple[Any, ...] | None


class EncodedFeatures(Pytree):
    """Checked features, less `origin`. `low` is what `high` rounds away, for a model that needs it."""

    high: Any
    low: Any
    origin: Any = static()


def as_leaves(*tables: Any, exact: bool) -> tuple[list[Any], Remainders]:
    """If `exact`, they read back as float64, and come with the remainders that undo their rounding."""

    def remainder(table: np.ndarray) -> Any:
        rounded = table.astype(np.float32).astype(float)
        return as_leaf(np.divide(table - rounded, rounded, np.zeros_like(table), where=rounded != 0))

    if not exact or float_dtype() == np.float64:
        return list(jax.tree.map(as_leaf, tables)), None
    leaves = jax.tree.map(lambda table: read_only(np.array(table, float)), tables)
    return list(leaves), jax.tree.map(remainder, leaves)


def unrounded(table: Any, remainder: Any, xp: Any = np) -> Any:
    """A table as float64."""
    if remainder is None or np.shape(remainder) != np.shape(table):
        return read_only(xp.asarray(table, float))
    return read_only(xp.asarray(table, np.float32).astype(float) * (1 + xp.asarray(remainder, float)))


def read_features(x: Any, origin: Origin, check: Callable[[Any], Any], exact: bool) -> Any:
    """Measure rows from the origin and check them. If `exact`, the result is `EncodedFeatures`."""
    if isinstance(x, EncodedFeatures) and has_tracers(x):
        if x.origin != origin:
            raise JpgmError("x: it was encoded for a model with another origin; use this model's `encode`.")
        return x.replace(high=check(x.high)) if exact else check(x.high)
    if isinstance(x, EncodedFeatures):
        shift = np.subtract(origin or 0, x.origin or 0)
        x = measured_from(tuple(shift.tolist()) if shift.any() else (), _joined(x, np))
    else:
        x = measured_from(origin, x)
    high = check(x)
    if not exact:
        return high
    if has_tracers(x) or not len(x):
        return EncodedFeatures(high, None, origin)
    return EncodedFeatures(
        high, _like(high, (np.asarray(_values(x)) - _values(high)).astype(float_dtype())), origin
    )


def exact_scores(
    x: EncodedFeatures, weights: Any, bias: Any, remainders: tuple[Any, ...], relative: bool
) -> Any:
    """x @ weights + bias, rounded only at the end. If `relative`, less each row's largest score."""
    dtype, xp = float_dtype(), numpy_for(x, weights, bias, remainders)
    parts = x, weights, bias, remainders
    if xp is np:
        return _in_float64(*parts, relative, np).astype(dtype)
    # The derivatives cancel no digits that matter, so they stay in the caller's precision.
    plain = jnp.asarray(times(x.high, weights)) + (0 if bias is None else bias[None])
    x, weights, bias, remainders = jax.tree.map(lambda leaf: lax.stop_gradient(jnp.asarray(leaf)), parts)
    with jax.enable_x64():
        scores = _in_float64(x, weights, bias, remainders, relative, jnp).astype(dtype)
    return scores + (plain - lax.stop_gradient(plain))


def _in_float64(x: EncodedFeatures, weights: Any, bias: Any, remainders: Any, relative: bool, xp: Any) -> Any:
    rows, (remainder, of_bias) = _joined(x, xp), remainders
    if isinstance(rows, Sparse):
        ids = xp.maximum(rows.ids, 0)
        fits = np.shape(remainder) == np.shape(weights)
        own = unrounded(xp.asarray(weights)[ids], xp.asarray(remainder)[ids] if fits else None, xp)
        values = xp.where(rows.ids < 0, 0, rows.values)
        scores = rows.rows.sums(own * values.reshape(-1, *[1] * (own.ndim - 1)))
    elif xp is np:
        scores = np.tensordot(rows, unrounded(weights, remainder), 1)
    else:
        # A matrix product would fall back to float32 when `vmap` replays it outside `enable_x64`.
        table = jnp.expand_dims(unrounded(weights, remainder, xp), range(rows.ndim - 1))
        scores = (jnp.expand_dims(rows, range(rows.ndim, table.ndim)) * table).sum(axis=rows.ndim - 1)
    if bias is not None:
        scores = scores + unrounded(bias, of_bias, xp)[None]
    return scores - scores.max(axis=tuple(range(1, scores.ndim)), keepdims=True) if relative else scores


def _joined(x: EncodedFeatures, xp: Any) -> Any:
    low = 0 if x.low is None else xp.asarray(_values(x.low), float)
    return _like(x.high, xp.asarray(_values(x.high), float) + low)


def _values(x: Any) -> Any:
    return x.values if isinstance(x, Sparse) else x


def _like(x: Any, values: Any) -> Any:
    return x.replace(values=values) if isinstance(x, Sparse) else values
