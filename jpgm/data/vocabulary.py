"""Names for symbols or states, and their ids."""

import numbers
from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Int

from jpgm.core.checks import check_count
from jpgm.core.errors import JpgmError, listing, suggestion
from jpgm.core.pytree import Digested
from jpgm.core.tracing import has_tracers
from jpgm.data.ragged import Ragged
from jpgm.data.variables import as_names

MISSING = -1


class Vocabulary(Digested):
    def __init__(self, names: Iterable[str]) -> None:
        self.names = tuple(names)
        super().__init__(self.names)
        self.ids = {name: index for index, name in enumerate(self.names)}


def optional_vocabulary(where: str, names: Iterable[str] | None, size: int) -> Vocabulary | None:
    vocabulary = None if names is None else Vocabulary(as_names(where, names))
    if vocabulary is not None and len(vocabulary.names) != size:
        raise JpgmError(f"{where}: expected {size} names, got {len(vocabulary.names)}.")
    return vocabulary


def check_order(where: str, table: Any, *axes: Vocabulary | None) -> None:
    """Tables are read by position, so pandas labels in another order would be misread."""
    for labels, vocabulary in zip(getattr(table, "axes", ()), axes, strict=False):
        if vocabulary and set(labels) == set(vocabulary.names) and tuple(labels) != vocabulary.names:
            raise JpgmError(
                f"{where}: its labels run {listing(labels)}; expected {listing(vocabulary.names)}."
            )


def holds_names(values: Any) -> bool:
    """Numbers with None among them are objects too, but no names."""
    if values.dtype.kind != "O":
        return bool(values.dtype.kind == "U")
    if values.size and isinstance(values.flat[0], str):
        return True
    kinds = set(map(type, values.flat))
    return any(issubclass(kind, str) for kind in kinds) or not any(
        issubclass(kind, numbers.Real) for kind in kinds
    )


def find_gaps(values: Any) -> Bool[np.ndarray, "..."]:
    """Missing ids or names: -1, None, NaN and the empty string."""
    import pandas as pd

    if values.dtype.kind not in "OU":
        return np.asarray(values) == MISSING
    filled = np.where(pd.isna(values), "", values.astype(object))
    return (filled == "") | (filled == MISSING)


def fill_gaps(values: np.ndarray, filler: float) -> np.ndarray:
    """Turn objects that are numbers or None into a numeric array, if they can be."""
    import pandas as pd

    return np.array(np.where(pd.isna(values), filler, values).tolist())


def survey(
    where: str, x: Ragged, size: Any = None, option: str = "num_states"
) -> tuple[list[str] | None, int]:
    """The names in the data, sorted, or None for ids; and their number, which `option` may give."""
    size = None if size is None else check_count(option, size)
    if holds_names(x.values):
        found = sorted(name for name in set(x.values.ravel().tolist()) if isinstance(name, str) and name)
        names, count = found, len(found)
        if count and size not in (None, count):
            raise JpgmError(
                f"{option}: it is {size}, but `{where}` has {count} names; give ids to add unnamed ones."
            )
    else:
        names, count = None, size or int(to_ids(where, x, None, 2**31 - 1).max(initial=MISSING)) + 1
    if not count:
        raise JpgmError(f"{where}: it holds no names or ids to learn from.")
    return names, count


def to_ids(
    where: str, x: Ragged, vocabulary: Vocabulary | None, size: int, unseen_is_missing: bool = False
) -> Int[np.ndarray, " step"]:
    """Turn names or ids into checked ids. None, NaN and the empty string among names are missing."""
    values = x.values
    if not len(values):
        return np.zeros(0, np.int32)
    if values.ndim != 1:
        raise JpgmError(
            f"{where}: expected one value a step, got the shape {values.shape}; a batch is a Ragged."
        )
    if holds_names(values):
        return _look_up(where, x, vocabulary, unseen_is_missing)
    if values.dtype.kind == "O":
        values = fill_gaps(values, MISSING)
    if values.dtype.kind not in "iu":
        raise JpgmError(
            f"{where}: expected whole-number ids or names, got {values.dtype} values; -1 marks a gap."
        )
    if has_tracers(values):
        return narrow_ids(values)
    values = np.asarray(values)
    if values.min() < MISSING or values.max() >= size:
        step = int(np.argmax((values < MISSING) | (values >= size)))
        raise JpgmError(
            f"{where}: {x.layout.describe(step)} has the id {values[step]}; "
            f"ids are 0 to {size - 1}, or -1 for missing."
        )
    return values.astype(np.int32, copy=False)


def narrow_ids(ids: Any) -> Any:
    """Cast traced ids to int32. Clipping first keeps a huge one from wrapping round to a valid one."""
    wide = ids.dtype.itemsize >= 4
    return (jnp.clip(ids, -2 if ids.dtype.kind == "i" else 0, 2**30) if wide else ids).astype(jnp.int32)


def to_names(ids: Any, vocabulary: Vocabulary) -> np.ndarray:
    ids, size = np.asarray(ids), len(vocabulary.names)
    if ids.size and (ids.dtype.kind not in "iu" or ids.min() < MISSING or ids.max() >= size):
        raise JpgmError(f"paths: expected ids from 0 to {size - 1}, or -1.")
    return np.array([*vocabulary.names, None], object)[ids.astype(int)]


def _look_up(where: str, x: Ragged, vocabulary: Vocabulary | None, unseen_is_missing: bool) -> np.ndarray:
    import pandas as pd

    codes, distinct = pd.factorize(x.values)
    known = vocabulary.ids if vocabulary else {}
    for code, name in enumerate(distinct.tolist()):
        if name in ("", MISSING) or name in known or (unseen_is_missing and known and isinstance(name, str)):
            continue
        place = f"{where}: {x.layout.describe(int(np.argmax(codes == code)))} is {name!r}"
        if not known:
            raise JpgmError(
                f"{place}, but the model has no names for these; pass whole-number ids, with -1 for missing."
            )
        raise JpgmError(
            f"{place}, which the model does not know{suggestion(name, list(known))} "
            f"It knows {listing(known)}."
        )
    return np.array([*(known.get(name, MISSING) for name in distinct.tolist()), MISSING], np.int32)[codes]
