"""The orders in which other tools list the tables of a UAI file, and how a file shows its own.

In the standard, the last variable of a scope varies fastest.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jpgm.core.checks import ROW_SUM_TOLERANCE
from jpgm.io.networks.decimals import sums_to_one
from jpgm.io.networks.uai.words import Words

_LISTED_ORDER = re.compile(r"\s*# \{(\d+(?:, \d+)*)\}\s*", re.ASCII)
_PYAGRUM_NAME = re.compile(r"   # \S")
# pgmpy accepts rows that are off by 0.01, and can round them further as it writes.
_LARGEST_ROW_ERROR = 0.03
_LIKE_PYAGRUM = (
    "a comment after each scope marks pyAgrum's order, with the first parent fastest, but the layout is "
    "not pyAgrum's. If the last parent varies fastest, as is standard, delete those comments"
)
_LIKE_PGMPY = (
    "its rows sum to 1 both in the standard order, with the child fastest, and in pgmpy's, with the child "
    "slowest, and the layout is pgmpy's. If the order is standard, put a blank line between the tables"
)


class Listed(NamedTuple):
    """A factor as the file lists it, with the positions of the last word of its scope and of its size."""

    scope: list[int]
    shape: list[int]
    numbers: Float[np.ndarray, " entry"]
    scope_end: int
    size_position: int

    def table(self, slowest_first: Sequence[int]) -> Float[np.ndarray, "..."]:
        """The table with its axes as in the scope, if the numbers run through the variables in this order."""
        axes = [self.scope.index(variable) for variable in slowest_first]
        return self.numbers.reshape([self.shape[axis] for axis in axes]).transpose(np.argsort(axes).tolist())


def ordered_tables(words: Words, header: str, factors: list[Listed]) -> list[Float[np.ndarray, "..."]]:
    if header == "MARKOV":
        return [factor.table(_commented_order(words, factor) or factor.scope) for factor in factors]
    standard = [factor.table(factor.scope) for factor in factors]
    if not factors or not all(factor.scope for factor in factors):
        return standard
    if _has_names_after_scopes(words, factors):
        return _as_pyagrum(words, factors, standard)
    return _by_row_sums(words, factors, standard)


def _commented_order(words: Words, factor: Listed) -> list[int] | None:
    """pyAgrum follows the size of a Markov network's table with its variables, fastest first: `# {2, 0}`."""
    listed = _LISTED_ORDER.fullmatch(words.comments.get(factor.size_position, ""))
    order = listed[1].split(", ")[::-1] if listed else []
    return list(map(int, order)) if sorted(order) == sorted(map(str, factor.scope)) else None


def _has_names_after_scopes(words: Words, factors: list[Listed]) -> bool:
    """Comments that go on among the numbers are a person's, unless they are spaced as pyAgrum's."""
    names = [words.comments.get(factor.scope_end, "") for factor in factors]
    return all(names) and (
        max(words.comments) == factors[-1].scope_end or all(map(_PYAGRUM_NAME.match, names))
    )


def _as_pyagrum(words: Words, factors: list[Listed], standard: list[np.ndarray]) -> list[np.ndarray]:
    """The child varies fastest, and then its first parent."""
    tables = [factor.table([*factor.scope[-2::-1], factor.scope[-1]]) for factor in factors]
    names = list(words.comments.values())
    has_only_names = len(names) == len(factors) and all(map(_PYAGRUM_NAME.match, names))
    if has_only_names and _has_one_row_per_line(words, factors):
        return tables
    _refuse_if_different(words, factors, standard, tables, _LIKE_PYAGRUM)
    return standard


def _by_row_sums(words: Words, factors: list[Listed], standard: list[np.ndarray]) -> list[np.ndarray]:
    """pgmpy reverses the standard, so that the child varies slowest. Rows sum to 1 in the true order."""
    reverse = [factor.table(factor.scope[::-1]) for factor in factors]
    standard_fit, reverse_fit = _fit(standard), _fit(reverse)
    if standard_fit == reverse_fit > 0 and _is_laid_out_as_pgmpy(words, factors):
        _refuse_if_different(words, factors, standard, reverse, _LIKE_PGMPY)
    return reverse if reverse_fit > standard_fit else standard


def _fit(tables: list[np.ndarray]) -> int:
    """2 if every row sums to 1, 1 if every row nearly does, and otherwise 0."""
    tolerances = ROW_SUM_TOLERANCE, _LARGEST_ROW_ERROR
    return sum(all(sums_to_one(table, tolerance) for table in tables) for tolerance in tolerances)


def _has_one_row_per_line(words: Words, factors: list[Listed]) -> bool:
    return all(
        words.line(factor.size_position + len(factor.numbers)) - words.line(factor.size_position)
        == len(factor.numbers) // factor.shape[-1]
        for factor in factors
    )


def _is_laid_out_as_pgmpy(words: Words, factors: list[Listed]) -> bool:
    """After one blank line, each table takes two lines: its size, then all its numbers."""
    first = words.line(factors[-1].scope_end) + 2
    return all(
        words.line(factor.size_position) == line
        and words.line(factor.size_position + len(factor.numbers)) == line + 1
        for factor, line in zip(factors, range(first, first + 2 * len(factors), 2), strict=True)
    )


def _refuse_if_different(
    words: Words, factors: list[Listed], one: list[np.ndarray], other: list[np.ndarray], reason: str
) -> None:
    for factor, table, rival in zip(factors, one, other, strict=True):
        if not np.array_equal(table, rival):
            words.fail(
                f"the order of the table of variable {factor.scope[-1]} is unclear: {reason}; otherwise "
                "export the network as BIF.",
                factor.size_position,
            )
