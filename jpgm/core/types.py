"""Types of plain arguments, and tests for them. Types with jpgm's own containers are in `data.types`.

pandas and SciPy are slow to import, so their objects are known by their attributes.
"""

import importlib
import numbers
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, Union

import jax
import numpy as np

if TYPE_CHECKING:
    import pandas as pd
    from typing_extensions import TypeIs
else:

    class _Pandas:
        def __getattr__(self, name: str) -> Any:
            return getattr(importlib.import_module("pandas"), name)

    # Stands for the module, and imports it on first use.
    pd = _Pandas()

FilePath: TypeAlias = str | os.PathLike[str]
# The name of a state, symbol, class or word.
Label: TypeAlias = Union[str, int, float, "pd.Interval"]
# A parameter table, weights or a prior: one number, nested lists, an array, or a labelled pandas table.
Numbers: TypeAlias = Union[float, jax.Array, np.ndarray, Sequence["Numbers"], "pd.Series", "pd.DataFrame"]
# One label, id or number for each row or step, with None where it is missing.
Column: TypeAlias = Union[
    jax.Array, np.ndarray, Sequence[Label | None], "pd.Series", "pd.Categorical", "pd.Index"
]
Pandas: TypeAlias = Union["pd.Series", "pd.DataFrame"]
# Data as the intake holds it.
Values: TypeAlias = Union[jax.Array, np.ndarray, "pd.Categorical", "pd.Series"]


class SparseMatrix(Protocol):
    """Any of SciPy's sparse arrays and matrices."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def tocsr(self) -> Any: ...


def is_pandas(x: object) -> "TypeIs[Pandas]":
    return hasattr(x, "iloc")


def is_frame(x: object) -> "TypeIs[pd.DataFrame]":
    return is_pandas(x) and x.ndim == 2


def is_series(x: object) -> "TypeIs[pd.Series]":
    return is_pandas(x) and x.ndim == 1


def is_categorical(x: object) -> bool:
    return hasattr(getattr(x, "dtype", None), "categories")


def is_number(value: object) -> bool:
    return isinstance(value, numbers.Real | np.bool_)


def is_interval(value: object) -> "TypeIs[pd.Interval]":
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].Interval)
