"""How models and results show themselves, in a terminal and in a notebook."""

import html
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

from jpgm.core.errors import listing
from jpgm.core.tracing import AnyArray

TextRows = Iterable[Sequence[str]]
Class = TypeVar("Class", bound=type)

_ROWS_SHOWN = 120
_NUMBERS_SHOWN = 24


class Tabulated:
    """A notebook shows a caption and then `_rows()`, of which the first is the header."""

    def _rows(self) -> TextRows:
        """No rows where there is no single table to show, as for models stacked by `vmap`."""
        raise NotImplementedError

    def _caption(self) -> str:
        return repr(self)

    def _repr_html_(self) -> str | None:
        # `jax.tree.map` and a trace can put anything in the leaves.
        leaves = [leaf for leaf in jax.tree.leaves(self, _is_shape) if leaf is not self]
        if not all(map(_is_printable, leaves)):
            return None
        table = html_table(self._rows())
        return table + html_paragraph(self._caption()) if table else None


def text_table(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """Align the first `left` columns to the left and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    line = "  ".join(f"{{:{'<' if index < left else '>'}{width}}}" for index, width in enumerate(widths))
    return "\n".join(line.format(*row).rstrip() for row in rows)


def html_table(rows: TextRows) -> str:
    """A long table is cut short, and its other rows are never made."""
    shown = list(itertools.islice(rows, _ROWS_SHOWN + 2))
    if len(shown) > _ROWS_SHOWN + 1:
        shown[-1] = ["..."] * len(shown[0])
    lines = (
        "<tr>" + "".join(f"<{tag}>{_escaped(cell)}</{tag}>" for cell in row) + "</tr>"
        for row, tag in zip(shown, itertools.chain(["th"], itertools.repeat("td")), strict=False)
    )
    return f"<table>{''.join(lines)}</table>" if shown else ""


def html_paragraph(text: str) -> str:
    return f"<p>{_escaped(text)}</p>" if text else ""


def numbers(values: AnyArray | float | Sequence[float], limit: int = 6) -> str:
    return listing((f"{value:.4g}" for value in np.ravel(values).tolist()), limit)


def likeliest(probabilities: AnyArray, names: Sequence[object] | None, limit: int = 3) -> str:
    """The most probable outcomes, by name or else by id."""
    probabilities = np.asarray(probabilities)
    best = np.argsort(-probabilities, kind="stable")[:limit]
    return ", ".join(f"{names[at] if names else at} {probabilities[at]:.2g}" for at in best)


def is_distribution(logs: AnyArray) -> bool:
    """False for stacked models, and for a gradient, whose leaves are no logarithms of probabilities."""
    return np.ndim(logs) == 1 and bool(abs(np.logaddexp.reduce(np.nan_to_num(logs, neginf=-np.inf))) < 1e-3)


def names_or_ids(names: Sequence[object] | None, count: int) -> list[str]:
    return list(map(str, names or range(count)))


def fields_repr(value: object) -> str:
    """For a named tuple or a dataclass: small arrays in full, and the shapes of the others."""
    fields: Mapping[str, Any] = value._asdict() if hasattr(value, "_asdict") else vars(value)
    return f"{type(value).__name__}({', '.join(f'{name}={_brief(own)}' for name, own in fields.items())})"


def shown_briefly(cls: Class) -> Class:
    """Give a named tuple, which cannot inherit methods, the `repr` of `fields_repr`."""
    cls.__repr__ = fields_repr  # type: ignore[method-assign, assignment]
    return cls


def _brief(value: Any) -> str:
    if _is_printable(value) and np.size(value) <= _NUMBERS_SHOWN:
        return " ".join(np.array2string(np.asarray(value), precision=4).split()).replace("[ ", "[")
    if hasattr(value, "shape"):
        return f"<{' x '.join(f'{size:,}' for size in value.shape if size is not None)} array>"
    return repr(value)


def _is_printable(value: object) -> bool:
    is_numeric = isinstance(value, AnyArray | np.number | np.bool_ | int | float)
    return is_numeric and not isinstance(value, jax.core.Tracer)


def _is_shape(value: object) -> bool:
    return isinstance(value, tuple) and bool(value) and all(isinstance(size, int) for size in value)


def _escaped(text: str) -> str:
    # Notebooks typeset whatever lies between two dollar signs of one run of text.
    return html.escape(text).replace("$", "<span>$</span>")
