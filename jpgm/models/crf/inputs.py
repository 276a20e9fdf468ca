"""What a CRF takes as x and as labels, checked."""

import functools
from collections.abc import Callable, Mapping, Sized
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import PyTree

from jpgm.core.errors import JpgmError, NoDataError
from jpgm.core.layout import Layout
from jpgm.data.alignment import column_names, index_of
from jpgm.data.long_tables import Source
from jpgm.data.ragged import Ragged, for_each_step
from jpgm.data.samples import Given
from jpgm.data.schema import Schema
from jpgm.data.types import Sequences
from jpgm.learning.log_linear.weights import Tables
from jpgm.models.features.exact import EncodedFeatures, read_features
from jpgm.models.features.functions import Functions
from jpgm.models.features.numeric import FeatureArray, check_features
from jpgm.models.features.origin import Origin
from jpgm.models.features.survey import by_key, pooled_names
from jpgm.runtime.datasets import Dataset


class Features(NamedTuple):
    """The input of a CRF whose transitions depend on the data.

    Attributes:
        state: Features of each step, `[time, features]`, or a `Ragged` batch of them.
        edge: Features of the move into each step, in the same form. The first row is unused.
    """

    state: Sequences
    edge: Sequences


Input: TypeAlias = Sequences | Features | EncodedFeatures


class Inputs(NamedTuple):
    """`features` is by table. Where the model has no state weights, "state" holds scores."""

    features: dict[str, PyTree]
    layout: Layout
    batched: bool
    source: Source = Source()

    @property
    def outline(self) -> Ragged:
        """The batch's lengths and index, without values."""
        return Ragged(None, self.layout).with_source(self.source)

    def with_steps(self) -> "Inputs":
        """Refuse empty data for training, which a stream then skips."""
        if not self.layout.total:
            raise NoDataError("labels: there is no known label.")
        return self


def survey_inputs(
    data: Dataset[Given],
) -> tuple[dict[str, Schema], dict[str, Dataset[FeatureArray]], Dataset[Ragged]]:
    """For a fit from scratch: each table's columns, its unchecked features in their order, and the labels."""

    def read(part: Given, schemas: Mapping[str, Schema] | None = None) -> dict[str, Ragged]:
        if not (found := by_table(part.x, schemas))["state"].layout.total:
            raise NoDataError("labels: it holds no names or ids to learn from.")
        return found

    schemas = {
        name: Schema(pooled_names(parts.map(lambda steps: (column_names(steps), steps.values))))
        for name, parts in by_key(data.map(read)).items()
    }
    found = data.map(lambda part: (read(part, schemas), part.hidden))
    features = by_key(found.map(lambda own: {name: steps.values for name, steps in own[0].items()}))
    return schemas, features, found.map(lambda own: for_each_step("hidden", own[1], own[0]["state"]))


def by_table(x: Sequences | Features, schemas: Mapping[str, Schema] | None = None) -> dict[str, Ragged]:
    """The edge features follow the index of the state features, where both have one."""
    given = x._asdict() if isinstance(x, Features) else {"state": x}
    found = {name: (schemas or {}).get(name, Schema()).steps(part, True) for name, part in given.items()}
    if "edge" in found and found["edge"].layout == found["state"].layout:
        order = found["edge"].source.steps_matching("edge", found["state"].source)
        if order is not None:
            found["edge"] = found["edge"].replace(values=found["edge"].values[order])
    return found


def read_inputs(
    x: Input,
    tables: Tables,
    schemas: Mapping[str, Schema],
    origins: Mapping[str, Origin],
    size: int,
    functions: Functions | None,
    exact: bool,
) -> Inputs:
    """If `exact`, the features that meet weights are `EncodedFeatures`."""
    encoded, x = (x, x.high) if isinstance(x, EncodedFeatures) else (None, x)
    batched = isinstance(x.state if isinstance(x, Features) else x, Ragged)
    if functions and not encoded:
        source = x.source if batched else Source(rows=index_of(x))
        tables_of_x = by_table(_tabulate(functions, list(x.replace(columns=None)) if batched else [x]))
        given = {name: part.with_source(source) for name, part in tables_of_x.items()}
    else:
        given = by_table(x, schemas)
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
            rows = EncodedFeatures(rows, low, encoded.origin[name == "edge"])
        check = functools.partial(
            check_features, shape=shape, describe=layout.describe, are_scores=table is None
        )
        features[name] = read_features(rows, origins[name], check, exact and table is not None)
    return Inputs(features, layout, batched, given["state"].source)


def encode_inputs(inputs: Inputs, restore: Callable[..., Sequences]) -> tuple[PyTree, PyTree]:
    """The high and the low parts, each shaped like x. `restore` gives one table's rows that shape."""

    def shaped(parts: list[FeatureArray]) -> Sequences | Features:
        return Features(*map(restore, parts)) if len(parts) > 1 else restore(parts[0])

    parts = [
        own if isinstance(own, EncodedFeatures) else EncodedFeatures(own, None, ())
        for own in inputs.features.values()
    ]
    high = shaped([own.high for own in parts])
    if all(own.low is None for own in parts):
        return high, None
    return high, shaped([np.zeros_like(own.high) if own.low is None else own.low for own in parts])


def _tabulate(functions: Functions, sequences: list[Sized]) -> Features:
    if not all(hasattr(sequence, "__len__") for sequence in sequences):
        raise JpgmError(f"x: expected a sequence of steps, got {sequences[0]!r}.")
    return Features(
        *(
            Ragged.from_lengths(np.concatenate([table(()), *map(table, sequences)]), map(len, sequences))
            for table in (functions.of_steps, functions.of_moves)
        )
    )
