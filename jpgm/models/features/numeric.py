"""Checks on numeric features and on the weights that they meet."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jpgm.core.errors import JpgmError, TooLargeError
from jpgm.core.probabilities import as_leaf, as_numbers
from jpgm.core.tracing import float_dtype, has_tracers
from jpgm.data.categories import narrow_ids
from jpgm.data.sparse import Sparse

MOST_WEIGHTS = 2**30


def as_weights(name: str, value: Any) -> Any:
    if value is None:
        return None
    weights = as_numbers(name, value)
    if not has_tracers(weights) and not (np.abs(weights) <= np.finfo(float_dtype()).max).all():
        raise JpgmError(f"{name}: every weight must be finite.")
    return as_leaf(weights)


def zero_weights(x: Any, *outputs: int) -> Any:
    """A row of weights for each feature of x."""
    if isinstance(x, Sparse):
        width = int(np.max(x.ids, initial=0)) + 1 if x.width is None else x.width
    elif x.ndim == 2:
        width = x.shape[1]
    else:
        raise JpgmError(f"x: expected features of the shape [rows, features], got {list(x.shape)}.")
    if (count := width * math.prod(outputs)) > MOST_WEIGHTS:
        raise TooLargeError(f"x: the model would have {count:,} weights; the limit is {MOST_WEIGHTS:,}.")
    return as_leaf(np.zeros((max(width, 1) if isinstance(x, Sparse) else width, *outputs), float_dtype()))


def check_features(
    where: str, x: Any, shape: tuple[int, ...], describe: Callable[[int], str], forbids: bool = False
) -> Any:
    """Check rows of this shape. `describe` names a row; with `forbids`, -inf is allowed."""
    if isinstance(x, Sparse) and len(shape) == 1 and not forbids:
        return _check_sparse(where, x, shape[0], describe)
    if not len(x):
        return np.zeros((0, *shape), float_dtype())
    if isinstance(x, Sparse) or x.shape[1:] != shape or x.dtype.kind not in "biuf":
        found = x if isinstance(x, Sparse) else f"{x.dtype} values of the shape {list(x.shape)}"
        raise JpgmError(f"{where}: expected numbers of the shape [rows, {str(list(shape))[1:]}, got {found}.")
    if has_tracers(x):
        return x.astype(float_dtype())
    with np.errstate(over="ignore"):
        x = np.asarray(x).astype(float_dtype(), copy=False)
    if not (good := x < np.inf if forbids else np.isfinite(x)).all():
        raise JpgmError(f"{where}: {describe(int(np.argwhere(~good)[0, 0]))} holds {x[~good][0]}.")
    return x


def _check_sparse(where: str, x: Sparse, width: int, describe: Callable[[int], str]) -> Sparse:
    def row_of(bad: np.ndarray) -> str:
        return describe(int(x.rows.sequence_of(bad.argmax())))

    if x.width not in (None, width):
        raise JpgmError(f"{where}: it has {x.width:,} features, and the model has {width:,}.")
    if has_tracers(x):
        return x.replace(ids=narrow_ids(x.ids))
    with np.errstate(over="ignore"):
        ids, values = np.asarray(x.ids), np.asarray(x.values).astype(float_dtype(), copy=False)
    if (bad := (ids < -1) | (ids >= width)).any():
        raise JpgmError(
            f"{where}: {row_of(bad)} has the id {ids[bad][0]}; ids are 0 to {width - 1}, or -1 for none."
        )
    if (bad := ~np.isfinite(values) & (ids >= 0)).any():
        raise JpgmError(f"{where}: {row_of(bad)} holds {values[bad][0]}.")
    return x.replace(ids=ids.astype(np.int32, copy=False), values=values)
