"""Reading and checking numeric features and weights. Values are checked only where they are not traced."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from jaxtyping import Array

from jpgm.core.errors import JpgmError
from jpgm.core.probabilities import as_leaf, as_numbers
from jpgm.core.tracing import AnyArray, float_dtype, has_tracers
from jpgm.core.types import Numbers
from jpgm.data.categories import narrow_ids
from jpgm.data.sparse import Sparse

FeatureArray: TypeAlias = AnyArray | Sparse


def as_weights(name: str, value: Numbers, forbidden: np.ndarray | None = None) -> Array:
    """Check a table of weights. Given a mask `forbidden`, a weight of -inf is marked there and becomes 0."""
    weights = as_numbers(name, value)
    if has_tracers(weights):
        return weights
    if forbidden is not None:
        forbidden |= np.isneginf(weights)
        weights = np.where(np.isneginf(weights), 0, weights)
    if not (np.abs(weights) <= np.finfo(float_dtype()).max).all():
        raise JpgmError(f"{name}: every weight must be finite.")
    return as_leaf(weights)


def loses_digits(*tables: AnyArray) -> bool:
    """Whether storing these tables as leaves would round them."""
    return not has_tracers(tables) and any((table != table.astype(float_dtype())).any() for table in tables)


def check_features(
    x: FeatureArray, shape: tuple[int, ...], describe: Callable[[int], str], are_scores: bool = False
) -> FeatureArray:
    """Check rows of this shape, and cast them. `describe` names a row. Scores may be -inf."""
    if isinstance(x, Sparse) and len(shape) == 1 and not are_scores:
        return _check_sparse(x, shape[0], describe)
    if not len(x):
        return np.zeros((0, *shape), float_dtype())
    if isinstance(x, Sparse) or x.shape[1:] != shape or x.dtype.kind not in "biuf":
        found = x if isinstance(x, Sparse) else f"{x.dtype} values of the shape {list(x.shape)}"
        raise JpgmError(f"x: expected numbers of the shape [rows, {str(list(shape))[1:]}, got {found}.")
    if has_tracers(x):
        return x.astype(float_dtype())
    with np.errstate(over="ignore"):
        x = np.asarray(x).astype(float_dtype(), copy=False)
    if not (good := x < np.inf if are_scores else np.isfinite(x)).all():
        raise JpgmError(f"x: {describe(int(np.argwhere(~good)[0, 0]))} holds {x[~good][0]}.")
    return x


def without_empty_slots(x: FeatureArray) -> FeatureArray:
    if not isinstance(x, Sparse) or (used := (x.ids >= 0) & (x.values != 0)).all():
        return x
    return x.keeping(used)


def _check_sparse(x: Sparse, width: int, describe: Callable[[int], str]) -> Sparse:
    def row_of(bad: np.ndarray) -> str:
        return describe(int(x.rows.sequence_of(bad.argmax())))

    if x.width not in (None, width):
        raise JpgmError(f"x: it has {x.width:,} features, and the model has {width:,}.")
    if has_tracers(x):
        return x.replace(ids=narrow_ids(x.ids))
    with np.errstate(over="ignore"):
        ids, values = np.asarray(x.ids), np.asarray(x.values).astype(float_dtype(), copy=False)
    if (bad := (ids < -1) | (ids >= width)).any():
        raise JpgmError(
            f"x: {row_of(bad)} has the id {ids[bad][0]}; ids are 0 to {width - 1}, or -1 for none."
        )
    if (bad := ~np.isfinite(values) & (ids >= 0)).any():
        raise JpgmError(f"x: {row_of(bad)} holds {values[bad][0]}.")
    return x.replace(ids=ids.astype(np.int32, copy=False), values=values)
