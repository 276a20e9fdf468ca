"""A different family for each group of a table's columns."""

import functools
import itertools
import re
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self

import jax
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray

from jpgm.core.errors import JpgmError, UnknownNameError, listing, suggestion
from jpgm.core.layout import RowLayout
from jpgm.core.pytree import static
from jpgm.core.tracing import has_tracers
from jpgm.core.zeros import Factored
from jpgm.data.arrays import as_array, as_measurements, is_frame
from jpgm.data.ragged import Ragged
from jpgm.emissions.base import FEW, Emission, Weights, factor_observed, score_observed, tally_observed

Parts = tuple[Any, ...]


class Columns(Emission):
    """Groups of columns that are independent given the state. A key is a column, or a tuple of them.

    `groups` holds each part's positions among `names`.
    """

    parts: tuple[Emission, ...]
    groups: tuple[tuple[int, ...], ...] = static()
    names: tuple[Any, ...] = static()

    takes_frames: ClassVar[bool] = True

    def __init__(self, parts: Mapping[Any, Emission]) -> None:
        if (
            not isinstance(parts, Mapping)
            or not parts
            or not all(isinstance(p, Emission) for p in parts.values())
        ):
            raise JpgmError("parts: expected a dict from column, or tuple of columns, to emission.")
        keys = [key if isinstance(key, tuple) else (key,) for key in parts]
        names = [name for key in keys for name in key]
        by_position = set(names) == set(range(len(names)))
        if not by_position and not (
            all(isinstance(name, str) for name in names) and len(set(names)) == len(names)
        ):
            raise JpgmError(
                f"parts: expected each column once, by name or by position; got {listing(names)}."
            )
        for key, part in zip(keys, parts.values(), strict=True):
            if len(key) != (part.width or 1):
                raise JpgmError(f"parts: {part!r} does not fit the {len(key)} columns {listing(key)}.")
        if len(sizes := {part.num_states for part in parts.values()}) > 1:
            raise JpgmError(f"parts: they have different numbers of states, {sorted(sizes)}.")
        names = list(range(len(names))) if by_position else names
        groups = tuple(tuple(map(names.index, key)) for key in keys)
        vars(self).update(parts=tuple(parts.values()), groups=groups, names=tuple(names))

    def __getitem__(self, name: Any) -> Emission:
        """The emission of one column, or that of its group if it cannot be taken apart."""
        name = str(name) if isinstance(self.names[0], str) else name
        if name not in self.names:
            hint = suggestion(name, list(map(str, self.names)))
            raise UnknownNameError(f"emission: there is no column {name!r}{hint}")
        return self.column(self.names.index(name))

    def column(self, position: int) -> Emission:
        part, group = next(pair for pair in self._grouped() if position in pair[1])
        return part.column(group.index(position))

    @property
    def width(self) -> int:
        return len(self.names)

    @property
    def numbers_per_step(self) -> int:
        return sum(part.numbers_per_step for part in self.parts)

    @property
    def num_parameters(self) -> int:
        return sum(part.num_parameters for part in self.parts)

    def encode(self, x: Ragged) -> Parts:
        if not isinstance(x.layout, RowLayout):
            raise JpgmError(
                "emission: Columns is for the rows of a Mixture or NaiveBayes, not for sequences."
            )
        if x.values.shape[1:] != (self.width,):
            raise JpgmError(f"x: expected the shape [rows, {self.width}], got {list(x.values.shape)}.")
        encoded = []
        for part, group in self._grouped():
            try:
                encoded.append(part.encode(self._cut(x, part, group)))
            except JpgmError as error:
                raise in_columns(error, (self.names[at] for at in group)) from None
        return tuple(encoded)

    def decode(self, x: Parts) -> Any:
        """A DataFrame; under a trace, a dict of columns."""
        import pandas as pd

        found: dict[int, Any] = {}
        for (part, group), own in zip(self._grouped(), x, strict=True):
            vocabulary = getattr(part, "vocabulary", None)
            values = vocabulary.decode(own) if vocabulary else part.decode(own)
            found |= dict(zip(group, values.reshape(len(values), len(group)).T, strict=True))
        table = {name: found[position] for position, name in enumerate(self.names)}
        return (
            table
            if has_tracers(x)
            else pd.DataFrame(jax.tree.map(np.asarray, table), columns=self.names).infer_objects()
        )

    def log_prob(self, x: Parts) -> Float[Array, "step state"]:
        return sum(score_observed(part.log_prob, own) for part, own in zip(self.parts, x, strict=True))  # type: ignore[return-value]

    def relative_log_prob(self, x: Parts) -> Float[Array, "step state"]:
        return sum(
            score_observed(part.relative_log_prob, own) for part, own in zip(self.parts, x, strict=True)
        )  # type: ignore[return-value]

    def with_traced_zeros(self) -> Self:
        return self.replace(parts=tuple(part.with_traced_zeros() for part in self.parts))

    def factored_log_prob(self, x: Parts, relative: bool) -> Factored:
        parts = (factor_observed(part, own, relative) for part, own in zip(self.parts, x, strict=True))
        return functools.reduce(Factored.times, parts)

    def statistics(self, x: Parts, weights: Weights) -> Parts:
        return tuple(tally_observed(part, own, weights) for part, own in zip(self.parts, x, strict=True))

    def update(self, statistics: Parts) -> Self:
        return self.replace(parts=self._each("update", statistics))

    def sample(self, key: PRNGKeyArray, states: Int[Array, " step"]) -> Parts:
        return self._each("sample", jax.random.split(key, len(self.parts)), states)

    def guess(self, x: Parts, weights: Weights) -> Parts:
        return self._each("guess", x, weights)

    def features(self, x: Parts) -> Float[np.ndarray, "step feature"]:
        return np.hstack(self._each("features", x))

    def moved(self, step: Self) -> Self:
        return self.replace(parts=self._each("moved", step.parts))

    def with_pseudocounts(self, statistics: Parts, pseudocount: Any) -> Parts:
        return self._each("with_pseudocounts", statistics, pseudocount)

    def log_prior(self, pseudocount: Any) -> Any:
        return sum(part.log_prior(pseudocount) for part in self.parts)

    def has_collapsed(self, x: Any, few: float = FEW) -> bool:
        return any(self._each("has_collapsed", x, few))

    def settles_at_once(self, x: Ragged) -> bool:
        return all(part.settles_at_once(self._cut(x, part, group)) for part, group in self._grouped())

    def for_data(self, x: Ragged) -> Self:
        return self.replace(
            parts=tuple(part.for_data(self._cut(x, part, group)) for part, group in self._grouped())
        )

    def for_step(self, x: Parts) -> Self:
        return self.replace(parts=self._each("for_step", x))

    def widened(self, totals: Float[Array, " state"], fitted: Self) -> Self:
        pairs = zip(self.parts, fitted.parts, strict=True)
        return self.replace(parts=tuple(part.widened(totals, own) for part, own in pairs))

    def learnt(self) -> Self:
        return self.replace(parts=tuple(part.learnt() for part in self.parts))

    def strict(self) -> Self:
        return self.replace(parts=tuple(part.strict() for part in self.parts))

    def __repr__(self) -> str:
        parts = (
            f"{listing((self.names[at] for at in group), 4)}: {type(part).__name__}"
            for part, group in self._grouped()
        )
        return f"Columns({'; '.join(itertools.islice(parts, 4))}{'; ...' * (len(self.parts) > 4)})"

    def _grouped(self) -> list[tuple[Emission, tuple[int, ...]]]:
        return list(zip(self.parts, self.groups, strict=True))

    def _each(self, method: str, own: Any, *shared: Any) -> Parts:
        return tuple(getattr(part, method)(its, *shared) for part, its in zip(self.parts, own, strict=True))

    @staticmethod
    def _cut(x: Ragged, part: Emission, group: tuple[int, ...]) -> Ragged:
        return take_columns(x, group[0] if part.width is None else list(group), part.takes_frames)


def in_columns(error: JpgmError, names: Iterable[Any]) -> JpgmError:
    is_named = re.match(r"x[:,] column", str(error))
    return error if is_named else type(error)(f"{error} That is in column {listing(names)}.")


def take_columns(x: Ragged, positions: int | list[int], as_frame: bool) -> Ragged:
    if not is_frame(x.values):
        return x.replace(values=x.values[:, positions])
    values = x.values.iloc[:, positions]
    if as_frame:
        return x.replace(values=values)
    return x.replace(values=as_measurements("x", values) if is_frame(values) else as_array("x", values))
