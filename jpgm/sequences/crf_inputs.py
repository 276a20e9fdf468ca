"""What a CRF takes as x and as labels, checked."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jpgm.core.errors import JpgmError
from jpgm.core.layout import Layout
from jpgm.data.ragged import Ragged, as_ragged
from jpgm.features.functions import Functions
from jpgm.features.numeric import check_features
from jpgm.features.origin import Origin, measured_from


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
    x: Any, tables: Mapping[str, Any], origins: Mapping[str, Origin], size: int, functions: Functions | None
) -> Inputs:
    batched = isinstance(x.state if isinstance(x, Features) else x, Ragged)
    given = by_table(x if functions is None else _tabulate(functions, list(x) if batched else [x]))
    layout = given["state"].layout
    if "edge" in tables and "edge" not in given:
        raise JpgmError("x: this CRF has edge weights, so it takes jpgm.Features(state, edge).")
    if any(part.layout != layout for part in given.values()):
        raise JpgmError("x: the state and edge features must each have a row for every step.")
    features = {}
    for name, part in given.items():
        labels, table = (size,) * (1 + (name == "edge")), tables.get(name)
        shape = labels if table is None else (*labels, len(table)) if table.ndim == 1 else (len(table),)
        rows = measured_from(origins[name], part.values)
        features[name] = check_features("x", rows, shape, layout.describe, forbids=table is None)
    return Inputs(features, layout, batched)


def _tabulate(functions: Functions, sequences: list[Any]) -> Features:
    if not all(hasattr(sequence, "__len__") for sequence in sequences):
        raise JpgmError(f"x: expected a sequence of steps, got {sequences[0]!r}.")
    return Features(
        *(
            Ragged.from_lengths(np.concatenate([table(()), *map(table, sequences)]), map(len, sequences))
            for table in (functions.of_steps, functions.of_moves)
        )
    )
