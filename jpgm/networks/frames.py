"""Between DataFrames of state names and arrays of state ids."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Int

from jpgm.core.errors import JpgmError
from jpgm.core.variables import Variables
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
    try:
        return variables.state_position(name, value, f"row {labels[int(np.argmax(codes == code))]}")
    except JpgmError as error:
        if isinstance(value, str):
            raise
        raise JpgmError(
            f"{error} To keep states as text, use pandas.read_csv(path, dtype=str, keep_default_na=False)."
        ) from None
