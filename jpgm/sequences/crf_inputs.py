"""What a CRF takes as x and as labels, checked."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jpgm.core.errors import JpgmError
from jpgm.core.layout import Layout
from jpgm.data.long_tables import Source
from jpgm.data.ragged import Ragged
from jpgm.data.schema import Schema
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
    source: Source = Source()


def by_table(x: Any, schemas: Mapping[str, Schema] | None = None) -> dict[str, Ragged]:
    """The edge features follow the index of the state features, where both have one."""
    given = x._asdict() if isinstance(x, Features) else {"state": x}
    found = {name: (schemas or {}).get(name, Schema()).steps(part, True) for name, part in given.items()}
    if "edge" in found and found["edge"].layout == found["state"].layout:
        order = found["edge"].source.steps_matching("edge", found["state"].source)
        found["edge"] = (
            found["edge"] if order is None else found["edge"].replace(values=found["edge"].values[order])
        )
    return found


def read_inputs(
    x: Any,
    tables: Mapping[str, Any],
    schemas: Mapping[str, Schema],
    origins: Mapping[str, Origin],
    size: int,
    functions: Functions | None,
) -> Inputs:
    batched = isinstance(x.state if isinstance(x, Features) else x, Ragged)
    given = (
        by_table(x, schemas)
        if functions is None
        else by_table(_tabulate(functions, list(x) if batched else [x]))
    )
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
    return Inputs(features, layout, batched, given["state"].source)


def _tabulate(functions: Functions, sequences: list[Any]) -> Features:
    if not all(hasattr(sequence, "__len__") for sequence in sequences):
        raise JpgmError(f"x: expected a sequence of steps, got {sequences[0]!r}.")
    return Features(
        *(
            Ragged.from_lengths(np.concatenate([table(()), *map(table, sequences)]), map(len, sequences))
            for table in (functions.of_steps, functions.of_moves)
        )
    )
