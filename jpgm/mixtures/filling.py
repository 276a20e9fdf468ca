"""Filling in a table's missing values."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jpgm.core.errors import JpgmError
from jpgm.core.impossible import report_impossible
from jpgm.core.tracing import is_traced
from jpgm.data.vocabulary import MISSING
from jpgm.emissions.columns import Columns
from jpgm.emissions.gaussian import Gaussian
from jpgm.mixtures import scoring
from jpgm.mixtures.blocks import Blocks, whole
from jpgm.data.schema import Schema
from jpgm.data.table import Encoded, Table, as_result


def filled(scorer: scoring.Scorer, schema: Schema, table: Table, original: Any) -> Any:
    """A DataFrame or a dict comes back as one. Values that were given are not touched."""
    emission = scorer.emission
    if table.is_sparse or isinstance(table.values, Encoded):
        raise JpgmError("x: filling in takes a dense array or a DataFrame.")
    if is_traced(scorer, table.values):
        guesses = emission.decode(jax.jit(scoring.guess)(scorer, whole(table, emission.encode)))
        guesses = jnp.stack(list(guesses.values()), axis=1) if isinstance(guesses, dict) else guesses
        return as_result(jnp.where(_find_gaps(emission, table.values), guesses, table.values), table)
    values = np.array(table.values, object if hasattr(table.values, "columns") else None)
    gaps = _find_gaps(emission, values)
    if len(rows := np.flatnonzero(gaps.any(axis=tuple(range(1, gaps.ndim))))):
        guesses = _guesses(scorer, table, rows)
        values = values.astype(object) if values.dtype.kind == "U" else values
        values[rows] = np.where(gaps[rows], guesses, values[rows])
    return _like(original, values, schema, table.single)


def _guesses(scorer: scoring.Scorer, table: Table, rows: np.ndarray) -> np.ndarray:
    emission, impossible = scorer.emission, np.zeros(len(table), bool)
    blocks = Blocks(
        table[rows], emission.encode, emission.numbers_per_step + emission.num_states * (emission.width or 1)
    )
    impossible[rows] = np.isneginf(blocks.joined(scoring.log_prob, scorer))
    report_impossible(impossible, not table.single)
    guesses = np.array(emission.decode(blocks.joined(scoring.guess, scorer)))
    if getattr(emission, "vocabulary", None) and table.values.dtype.kind in "OU":
        guesses = np.array(emission.symbols, object)[guesses]
    lost = impossible[rows].reshape(-1, *[1] * (guesses.ndim - 1))
    return np.where(lost, np.asarray(table[rows].values), guesses) if lost.any() else guesses


def _find_gaps(emission: Any, values: Any) -> Any:
    """For a Gaussian, -1 is a number like any other."""
    import pandas as pd

    is_real: Any = isinstance(emission, Gaussian)
    if isinstance(emission, Columns):
        is_real = np.zeros((1, emission.width), bool)
        for part, group in zip(emission.parts, emission.groups, strict=True):
            is_real[0, group] = isinstance(part, Gaussian)
    if values.dtype.kind in "OU":
        blank = pd.isna(values)
        values = np.where(blank, "", values.astype(object))
        return (values == "") | ((values == MISSING) & np.logical_not(is_real))
    return (values != values) | ((values == MISSING) & np.logical_not(is_real))


def _like(original: Any, values: np.ndarray, schema: Schema, single: bool) -> Any:
    import pandas as pd

    names = schema.names.names if schema.names else None
    if isinstance(original, pd.DataFrame):
        frame, labels = original.copy(), {str(label): label for label in original.columns}
        for name, column in zip(
            names or labels, values.reshape(len(values), math.prod(values.shape[1:])).T, strict=True
        ):
            frame[labels[name]] = _column_like(frame[labels[name]], column)
        return frame
    if isinstance(original, pd.Series):
        return (
            pd.Series(values[0], names, name=original.name)
            if single
            else _column_like(original, values.ravel())
        )
    if isinstance(original, dict) and single:
        return dict(
            zip(
                names or range(values.size),
                values.ravel().tolist(),
                strict=True,
            )
        )
    return values[0] if single else values


def _column_like(old: Any, values: np.ndarray) -> Any:
    import pandas as pd

    new = pd.Series(values, old.index, name=old.name).infer_objects()
    if hasattr(old, "cat"):
        return new.astype(
            pd.CategoricalDtype(old.cat.categories.union(new.dropna().unique(), sort=False), old.cat.ordered)
        )
    if old.dtype.kind in "bf":
        return new.astype(float).astype(old.dtype)
    return new.astype(old.dtype) if old.dtype.kind in "iu" and (new % 1 == 0).all() else new
