"""What a CRF takes as x and as labels, checked."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jpgm.core.errors import JpgmError
from jpgm.core.layout import Layout
from jpgm.data.ragged import Ragged, as_ragged
from jpgm.features.exact import Encoded, read_features
from jpgm.features.functions import Functions
from jpgm.features.numeric import check_features
from jpgm.features.origin import Origin


class Features(NamedTuple):
    """Features of each step, and of the move into it. The first row of `edge` is unused."""

    state: Any
    edge: Any


class Inputs(NamedTuple):
    """`features` is by table. Where the model has no state weights, "state" holds scores."""

    features: dict[str, Any]
    layout: Layout
    batched: bool


def by_table(x: Any) -> dict[str, Ragged]:
    given = x._asdict() if isinstance(x, Features) else {"state": x}
    return {name: as_ragged("x", part, allow_sparse=True) for name, part in given.items()}


def read_inputs(
    x: Any,
    tables: Mapping[str, Any],
    origins: Mapping[str, Origin],
    size: int,
    functions: Functions | None,
    exact: bool,
) -> Inputs:
    """If `exact`, the features that meet weights are `Encoded`."""
    encoded, x = (x, x.high) if isinstance(x, Encoded) else (None, x)
    batched = isinstance(x.state if isinstance(x, Features) else x, Ragged)
    given = by_table(_tabulate(functions, list(x) if batched else [x]) if functions and not encoded else x)
    layout = given["state"].layout
    if "edge" in tables and "edge" not in given:
        raise JpgmError("x: this CRF has edge weights, so it takes jpgm.Features(state, edge).")
    if any(part.layout != layout for part in given.values()):
        raise JpgmError("x: the state and edge features must each have a row for every step.")
    features = {}
    for name, part in given.items():
        labels, table = (size,) * (1 + (name == "edge")), tables.get(name)
        shape = labels if table is None else (*labels, len(table)) if table.ndim == 1 else (len(table),)
        rows = part.values
        if encoded:
            low = None if encoded.low is None else by_table(encoded.low)[name].values
            rows = Encoded(rows, low, encoded.origin[name == "edge"])
        check = functools.partial(
            check_features, "x", shape=shape, describe=layout.describe, forbids=table is None
        )
        features[name] = read_features(rows, origins[name], check, exact and table is not None)
    return Inputs(features, layout, batched)


def encode_inputs(inputs: Inputs, restore: Callable[[Any], Any]) -> tuple[Any, Any]:
    """The high and the low parts, each shaped like x. `restore` gives one table's rows that shape."""

    def shaped(parts: list[Any]) -> Any:
        return Features(*map(restore, parts)) if len(parts) > 1 else restore(parts[0])

    parts = [own if isinstance(own, Encoded) else Encoded(own, None, ()) for own in inputs.features.values()]
    high = shaped([own.high for own in parts])
    if all(own.low is None for own in parts):
        return high, None
    return high, shaped([np.zeros_like(own.high) if own.low is None else own.low for own in parts])


def _tabulate(functions: Functions, sequences: list[Any]) -> Features:
    if not all(hasattr(sequence, "__len__") for sequence in sequences):
        raise JpgmError(f"x: expected a sequence of steps, got {sequences[0]!r}.")
    return Features(
        *(
            Ragged.from_lengths(np.concatenate([table(()), *map(table, sequences)]), map(len, sequences))
            for table in (functions.of_steps, functions.of_moves)
        )
    )
