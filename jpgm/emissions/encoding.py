"""Turning the user's values into the arrays that emissions compute on, and back.

Known values are converted by NumPy, which compiles nothing and can keep names and float64. Whatever an
emission must do differently for traced values is here.
"""

from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jpgm.core.errors import JpgmError
from jpgm.core.tracing import AnyArray, float_dtype, has_tracers, on_host
from jpgm.core.types import Label, is_number, pd
from jpgm.core.zeros import Zeros
from jpgm.data.arrays import Encoded
from jpgm.data.missing import MISSING, UNSEEN, fill_nulls, is_missing
from jpgm.data.sequences.ragged import Ragged

# The symbols of each categorical column.
Alphabets = tuple[tuple[Label, ...], ...]

# Values within this many standard deviations of zero lose nothing in float32.
_NEAR_ZERO = 32
_VALUES_AT_ONCE = 2**16


def numeric_values(x: Ragged) -> Any:
    """The values of x, checked to be finite numbers or NaN."""
    values = x.values
    if isinstance(values, Encoded):
        raise JpgmError("x: expected plain data here, not what `encode` gives.")
    if values.dtype.kind == "O":
        values = fill_nulls(values, np.nan)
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


def dense_counts(x: Ragged) -> Float[AnyArray, "step word"]:
    """Floats, with NaN for missing. Under a trace, infinity marks a negative count."""
    values = numeric_values(x)
    counts, missing = values.astype(float_dtype()), values.dtype.kind == "i" and values == MISSING
    if has_tracers(values):
        return jnp.where(missing, jnp.nan, jnp.where(counts < 0, jnp.inf, counts))
    counts[missing] = np.nan
    if (bad := counts < 0).any():
        raise JpgmError(
            f"x: {x.layout.describe(int(np.argwhere(bad)[0, 0]))} holds {values[bad][0]}, "
            "which is not a count; NaN, or -1 among whole numbers, marks a missing one."
        )
    return counts


def split(values: Float[AnyArray, "step dim"]) -> Any:
    """[step, 2, dim]: the values rounded to the working precision, and the rounding errors."""
    if has_tracers(values):
        high = values.astype(float_dtype())
        return jnp.stack([high, lax.stop_gradient(high - high)], axis=1)
    parts = np.empty((len(values), 2, values.shape[1]), float_dtype())
    if type(values) is np.ndarray and values.dtype == parts.dtype and values.flags.contiguous and values.size:
        # As single items, short rows are copied several times as fast.
        row = np.dtype((np.void, values[0].nbytes))
        step = max(_VALUES_AT_ONCE // values.shape[1], 1)
        for start in range(0, len(values), step):
            own, into = values[start : start + step], parts.view(row)[start : start + step]
            into[:, 0], into[:, 1] = own.view(row), (own - own).view(row)
        return parts
    parts[:, 0] = values
    parts[:, 1] = values - parts[:, 0]
    return parts


def join(parts: Float[AnyArray, "... 2 dim"], mean: AnyArray, deviations: AnyArray, scalar: bool) -> AnyArray:
    """Undo `split`: in float64 on the host, if float32 would blur values of this mean and spread."""
    far = not has_tracers(parts, mean, deviations) and np.abs(mean).max() > _NEAR_ZERO * deviations.min()
    values = (np.asarray(parts, float) if far else on_host(parts)).sum(axis=-2)
    values = values[..., 0] if scalar else values
    return values if far or isinstance(parts, np.ndarray) else jax.device_put(values)


def cell_ids(x: Ragged, alphabets: Alphabets, by_name: Callable[[Ragged], np.ndarray]) -> AnyArray:
    """Each cell's position in its column's alphabet: from `by_name`, or under a trace by binary search."""
    if not has_tracers(x.values):
        return by_name(x)
    if not all(is_number(symbols[0]) for symbols in alphabets):
        raise JpgmError("x: names cannot pass through jit or vmap; pass model.encode(x) in their place.")
    values, longest = x.values.T, max(map(len, alphabets))
    table = np.array([[*symbols, *symbols[-1:] * (longest - len(symbols))] for symbols in alphabets]) + 0
    order, rising = jnp.asarray(np.argsort(table, kind="stable")), jnp.asarray(np.sort(table))
    at = jnp.minimum(jax.vmap(jnp.searchsorted)(rising, values), longest - 1)
    ids, nearest = (jnp.take_along_axis(own, at, axis=1) for own in (order, rising))
    other = jnp.where(is_missing(values), MISSING, UNSEEN)
    return jnp.where(nearest == values, ids, other).T.astype(jnp.int32)


def cell_symbols(ids: Int[AnyArray, "step column"], alphabets: Alphabets) -> AnyArray:
    """The symbols of ids that count through all alphabets. Traced names stay positions in their column."""
    flat = [symbol for symbols in alphabets for symbol in symbols]
    if not has_tracers(ids):
        return np.array(flat, None if len(set(map(type, flat))) == 1 and is_number(flat[0]) else object)[ids]
    positions = [position for symbols in alphabets for position in range(len(symbols))]
    return jnp.array(flat if all(map(is_number, flat)) else positions)[ids]


def as_frame(columns: dict[Hashable, AnyArray]) -> Any:
    """A DataFrame, or under a trace the dict itself."""
    if has_tracers(columns):
        return columns
    return pd.DataFrame({name: np.asarray(values) for name, values in columns.items()}).infer_objects()


def share_a_mean(mean: Float[Array, "state 2 dim"], scale: Array) -> bool:
    """Whether all states have one mean in some dimension. A gradient could tell traced ones apart."""
    return not has_tracers(mean, scale) and bool((np.ptp(np.asarray(mean)[:, 0], axis=0) == 0).any())


def if_finite(values: Array) -> np.ndarray | None:
    """The values on the host, if they are known to be finite."""
    return None if has_tracers(values) or not np.isfinite(values).all() else np.asarray(values)


def traced_zeros(values: Array) -> Zeros | None:
    return Zeros.find(values) if has_tracers(values) else None
