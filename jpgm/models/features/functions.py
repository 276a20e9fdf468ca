"""Feature functions as a textbook writes them. They are plain Python, and run on the host."""

import hashlib
import itertools
import numbers
import types
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from jaxtyping import Array, Float

from jpgm.core.errors import JpgmError
from jpgm.core.types import Label, is_frame
from jpgm.data.alignment import index_of
from jpgm.data.table import Table
from jpgm.models.features.numeric import as_weights

Function = Callable[..., float]
# A function and its weight, or a function alone, whose weight is then 0.
Term = Function | tuple[Function, float]


@dataclass(frozen=True)
class Functions:
    """`state` functions see one label, and `edge` functions the one before it too."""

    labels: tuple[Label, ...]
    edge: tuple[Function, ...]
    state: tuple[Function, ...]

    def of_rows(self, x: object) -> Table:
        """Values [rows, labels, functions]. Anything is a row, and those of a DataFrame come as dicts."""
        if isinstance(x, str | Mapping) or not isinstance(x, Iterable):
            raise JpgmError(f"x: expected a list with one input a row, got {x!r}.")
        rows = list(cast(Any, x).to_dict("records") if is_frame(x) else x)
        values = _tabulate(self.state, itertools.product(rows, self.labels))
        shape = len(rows), len(self.labels), len(self.state)
        return Table(values.reshape(shape), range(len(rows)), index=index_of(x))

    def of_steps(self, x: Sized) -> Float[np.ndarray, "step label function"]:
        calls = ((label, x, i) for i in range(len(x)) for label in self.labels)
        return _tabulate(self.state, calls).reshape(len(x), len(self.labels), len(self.state))

    def of_moves(self, x: Sized) -> Float[np.ndarray, "step label label function"]:
        """No move leads into the first step."""
        table = np.zeros((len(x), len(self.labels), len(self.labels), len(self.edge)))
        calls = ((*pair, x, i) for i in range(1, len(x)) for pair in itertools.product(self.labels, repeat=2))
        table[1:] = _tabulate(self.edge, calls).reshape(table[1:].shape)
        return table


def check_labels(labels: Iterable[Label]) -> tuple[Label, ...]:
    given = tuple(int(label) if isinstance(label, numbers.Integral) else label for label in labels)
    alike = any(all(isinstance(label, kind) for label in given) for kind in (str, int))
    if not given or not alike or len(set(given)) < len(given):
        raise JpgmError(f"labels: expected different strings, or different whole numbers, got {given!r}.")
    return given


def split_weights(where: str, terms: Iterable[Term]) -> tuple[tuple[Function, ...], Array]:
    pairs = [(term, 0.0) if callable(term) else term for term in terms]
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 and callable(pair[0]) for pair in pairs):
        raise JpgmError(f"{where}: expected a list of (function, weight) pairs.")
    return tuple(function for function, _ in pairs), as_weights(where, [weight for _, weight in pairs])


def fingerprint(function: Function) -> str:
    """Tells functions of one name apart, such as lambdas. It changes with the version of Python."""

    def outline(value: object) -> object:
        if isinstance(value, types.CodeType):
            return value.co_code, value.co_names, outline(value.co_consts)
        if isinstance(value, tuple | frozenset):
            parts = [repr(outline(part)) for part in value]
            return parts if isinstance(value, tuple) else sorted(parts)
        return value if isinstance(value, str | int | float) else None

    cells = tuple(cell.cell_contents for cell in getattr(function, "__closure__", None) or ())
    parts = *(getattr(function, name, None) for name in ("__code__", "__defaults__", "args")), cells
    return hashlib.sha256(repr(outline(parts)).encode()).hexdigest()[:16]


def check_order(functions: Sequence[Function], saved: Sequence[str]) -> None:
    """Compare with the saved fingerprints. A function that was edited since matches none, and passes."""
    for position, (found, expected) in enumerate(zip(map(fingerprint, functions), saved, strict=False)):
        if found != expected and found in saved:
            raise JpgmError(
                f"its feature functions are out of order: number {position} was {saved.index(found)}."
            )


def _tabulate(functions: Sequence[Function], calls: Iterable[tuple[object, ...]]) -> np.ndarray:
    # None becomes NaN, which the checks on features then report.
    return np.array([[function(*arguments) for function in functions] for arguments in calls], float)
