"""Between DataFrames of state names and arrays of state ids."""

import numbers
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Int

from jpgm.core.errors import JpgmError, listing, suggestion
from jpgm.data.variables import Variables, as_names
from jpgm.factor_graph.evidence import UNOBSERVED

if TYPE_CHECKING:
    import pandas as pd


def encode(variables: Variables, frame: "pd.DataFrame") -> Int[np.ndarray, "row variable"]:
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise JpgmError(f"frame: expected a pandas DataFrame, got {type(frame).__name__}.")
    rows = np.full((len(frame), len(variables.names)), UNOBSERVED, np.int32)
    for position in variables.positions(frame.columns, "columns") if len(frame.columns) else ():
        name = variables.names[position]
        codes, values = pd.factorize(frame[name])
        # Missing values have the code -1, which picks the last entry.
        ids = [
            _state_id(variables, name, value, frame.index, codes, code) for code, value in enumerate(values)
        ]
        rows[:, position] = np.array([*ids, UNOBSERVED])[codes]
    return rows


def decode(variables: Variables, rows: Int[np.ndarray, "row variable"]) -> "pd.DataFrame":
    import pandas as pd

    columns = zip(variables.states.items(), rows.T, strict=True)
    return pd.DataFrame(
        {name: pd.Categorical.from_codes(ids, pd.Index(states)) for (name, states), ids in columns}
    )


def find_variables(frame: Any, states: Any, named: Iterable[Any]) -> Variables:
    """Every column, and whatever else `states` declares. A structure mentions the variables `named`."""
    if not isinstance(states, Mapping | None):
        raise JpgmError(f"states: expected a dict keyed by variable name, got a {type(states).__name__}.")
    if not hasattr(frame, "columns") and not states:
        raise JpgmError(
            f"x: expected a DataFrame, or state ids along with `states`; got a {type(frame).__name__}."
        )
    declared, named = dict(states or {}), list(named)
    columns = as_names("columns", frame.columns) if hasattr(frame, "columns") else ()
    for name in declared if columns else ():
        if name not in columns and name not in named:
            raise JpgmError(
                f"states: {name!r} is neither a column nor in the structure{suggestion(name, columns)}"
            )
    declared |= {name: _states_in(name, frame[name]) for name in columns if name not in declared}
    for name in named:
        if not isinstance(name, str) or name not in declared:
            raise JpgmError(
                f"x: there is no column {name!r}{suggestion(name, list(declared))} "
                "If it is hidden, give its states in `states`."
            )
    return Variables({name: declared[name] for name in (*columns, *declared)})


def _states_in(name: str, column: "pd.Series") -> list[str]:
    """A categorical column's categories; otherwise the values found, sorted."""
    ordered = hasattr(column, "cat")
    values = [
        value for value in (column.cat.categories if ordered else column.dropna().unique()) if value != ""
    ]
    if all(isinstance(value, str) for value in values):
        states = values if ordered else sorted(values)
    elif all(isinstance(value, bool | np.bool_) for value in values):
        states = ["False", "True"]
    elif all(isinstance(value, numbers.Real) and float(value).is_integer() for value in values):
        states = [str(number) for number in sorted(map(int, values))]
    else:
        raise JpgmError(
            f"x: {name} has values such as {listing(values[:3])}, and states are all text, all whole "
            "numbers or all booleans. Cut numbers into intervals with pandas.cut(column, bins, labels=names)."
        )
    if not states:
        raise JpgmError(f"x: {name} is blank in every row. If it is hidden, give its states in `states`.")
    return states


def _plain_state(value: Any, states: Sequence[str]) -> int | None:
    """A boolean or a whole number names a state only where all states are such, in rising order.

    Where they count from 0, its name and its position are then the same.
    """
    if isinstance(value, bool | np.bool_):
        return int(value) if tuple(states) == ("False", "True") else None
    if not isinstance(value, numbers.Real) or not all(
        re.fullmatch(r"[+-]?(0|[1-9]\d{0,18})", s) for s in states
    ):
        return None
    wholes = list(map(int, states))
    return wholes.index(value) if value in wholes and wholes == sorted(set(wholes)) else None  # type: ignore[arg-type]


def _state_id(
    variables: Variables,
    name: str,
    value: Any,
    labels: "Sequence[Any] | pd.Index",
    codes: np.ndarray,
    code: int,
) -> int:
    if isinstance(value, str) and value in ("", *variables.states[name]):
        return variables.states[name].index(value) if value else UNOBSERVED
    if (plain := _plain_state(value, variables.states[name])) is not None:
        return plain
    try:
        return variables.state_position(name, value, f"row {labels[int(np.argmax(codes == code))]}")
    except JpgmError as error:
        if isinstance(value, str):
            raise
        raise JpgmError(
            f"{error} To keep states as text, use pandas.read_csv(path, dtype=str, keep_default_na=False)."
        ) from None
