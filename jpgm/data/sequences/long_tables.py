"""Sequences in one long table, and the way back to its rows."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Int

from jpgm.core.errors import JpgmError, suggestion
from jpgm.core.types import Pandas, is_categorical, is_pandas, is_series, pd
from jpgm.data.alignment import index_of, match_rows
from jpgm.data.sequences.layout import Layout

# A column or a level of the index, or a list of them.
Keys = str | int | list[str | int] | None


@dataclass(frozen=True, eq=False)
class Source:
    """The user's labels for a batch: `keys` for its sequences, and `rows` for its steps.

    `rows` is in the user's order, in which step i stood at `places[i]`.
    """

    keys: Any = None
    rows: "pd.Index | None" = None
    places: Int[np.ndarray, " step"] | None = None
    # Whether each sequence came with an index of its own.
    is_joined: bool = False

    @classmethod
    def of_sequences(
        cls, keys: "Sequence[Hashable] | pd.Index | None", sequences: Sequence[object]
    ) -> "Source":
        indexes: list[Any] = list(map(index_of, sequences))
        if not indexes or any(index is None for index in indexes):
            return cls(keys)
        return cls(keys, indexes[0].append(indexes[1:]), is_joined=True)

    @property
    def is_reordered(self) -> bool:
        return self.places is not None and bool((np.diff(self.places) < 0).any())

    def index_of_steps(self, steps: slice, count: int) -> Any:
        if self.rows is None:
            return range(count)
        return self.rows[steps if self.places is None else self.places[steps]]

    def given_index(self) -> "pd.Index | None":
        return None if self.keys is None else self.sequence_index(len(self.keys))

    def sequence_index(self, count: int) -> "pd.Index":
        keys = range(count) if self.keys is None else self.keys
        return keys if isinstance(keys, pd.Index) else pd.Index(keys)

    def keeping(self, sequences: np.ndarray, steps: np.ndarray) -> "Source":
        keys = None if self.keys is None else self.sequence_index(0)[sequences]
        if self.rows is None or self.places is None:
            return Source(keys, None if self.rows is None else self.rows[steps], None, self.is_joined)
        order = np.argsort(places := self.places[steps], kind="stable")
        return Source(keys, self.rows[places[order]], np.argsort(order))

    def steps_matching(self, where: str, other: "Source") -> Int[np.ndarray, " step"] | None:
        """Which of these steps has the label of each of the other's, if both have labels."""
        if self.rows is None or other.rows is None:
            return None
        order = np.arange(len(self.rows)) if self.places is None else np.argsort(self.places)
        for then in (match_rows(where, self.rows, other.rows), other.places):
            order = order if then is None else order[then]
        return order

    def labelled(self, steps: "pd.DataFrame", layout: Layout, batched: bool) -> "pd.DataFrame":
        """Put a table with a row for each step on the user's index, in the user's order."""
        if self.rows is not None and not (self.is_joined and not self.rows.is_unique):
            return (steps if self.places is None else steps.iloc[np.argsort(self.places)]).set_axis(self.rows)
        if not batched:
            return steps
        owner = np.repeat(np.arange(len(layout.lengths)), layout.lengths)
        within = pd.Index(np.arange(layout.total) - layout.starts[owner]) if self.rows is None else self.rows
        levels = self.sequence_index(len(layout.lengths))[owner].to_flat_index(), within.to_flat_index()
        return steps.set_axis(pd.MultiIndex.from_arrays(levels, names=["sequence", within.name or "step"]))


def split_long_table(frame: Pandas, by: Keys, order: Keys, columns: Keys) -> tuple[Any, np.ndarray, Source]:
    """The steps end to end, each sequence's length, and where they came from."""
    if not is_pandas(frame):
        raise JpgmError(f"frame: expected a pandas DataFrame, got a {type(frame).__name__}.")
    subjects, times = (_keys(where, frame, names) for where, names in (("by", by), ("order", order)))
    if not subjects:
        raise JpgmError("by: expected the column that says which sequence each row belongs to.")
    labels: Any = pd.MultiIndex.from_arrays(subjects) if len(subjects) > 1 else subjects[0]
    owner, keys = labels.factorize(sort=True)
    ranks = np.array([*(_ranks(time) for time in reversed(times)), owner])
    places = np.lexsort(ranks)
    if times and (tied := np.flatnonzero((np.diff(ranks[:, places]) == 0).all(axis=0))).size:
        row = places[tied[0]]
        raise JpgmError(f"order: sequence {labels[row]} has two rows at {times[-1][row]}; name more columns.")
    steps = _chosen(frame, columns, [key.name for key in (*subjects, *times)]).iloc[places]
    source = Source(keys.set_names(labels.names), frame.index, places)
    return steps, np.bincount(owner, minlength=len(keys)), source


def _keys(where: str, frame: Pandas, names: Keys) -> "list[pd.Index]":
    found, columns = [], [] if is_series(frame) else list(frame.columns)
    for name in [] if names is None else names if isinstance(names, list) else [names]:
        if name in columns:
            found.append(pd.Index(frame[name]))
        elif name in frame.index.names or name in range(frame.index.nlevels):
            found.append(frame.index.get_level_values(name))
        else:
            known = [str(own) for own in (*columns, *frame.index.names) if own is not None]
            raise JpgmError(f"{where}: there is no column or index level {name!r}{suggestion(name, known)}")
        if (missing := found[-1].isna()).any():
            raise JpgmError(f"{where}: row {frame.index[int(missing.argmax())]} has no {name!r}.")
    return found


def _ranks(times: "pd.Index") -> Int[np.ndarray, " row"]:
    is_declared = is_categorical(times) and times.dtype.ordered  # type: ignore[union-attr]
    if not is_declared and len(times) and isinstance(times[0], str):
        # As text, 10 comes before 9, and 1/2/2001 before 2/1/2000.
        times = pd.to_datetime(times.astype(str), format="ISO8601", errors="coerce", utc=True)
        if times.hasnans:
            raise JpgmError(
                f"order: {times.name!r} is text, which may not sort as it should; convert it with "
                "pandas.to_datetime or pandas.to_numeric, or make it an ordered Categorical."
            )
    return times.factorize(sort=True)[0]


def _chosen(frame: Any, columns: Any, keys: list[Hashable]) -> Any:
    if is_series(frame):
        return frame
    if columns is None:
        columns = [name for name in frame.columns if name not in keys]
    is_one = isinstance(columns, str) or not np.iterable(columns)
    names = [columns] if is_one else list(columns)
    for name in names:
        if name not in frame.columns:
            raise JpgmError(f"columns: there is no column {name!r}{suggestion(name, [*map(str, frame)])}")
    if not names:
        raise JpgmError("frame: it has no column besides `by` and `order`.")
    return frame[columns if is_one else names]
