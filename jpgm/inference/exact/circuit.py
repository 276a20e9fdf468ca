"""Inference written down as a list of table operations, before any number is touched."""

from collections.abc import Iterable
from typing import NamedTuple

from jpgm.inference.graph import FactorGraph, Scope


class Table(NamedTuple):
    """A table row-major over `scope`: an input, or the contraction of two earlier tables."""

    id: int
    scope: Scope


# Id 0 is the row of zero.
ONE = Table(1, ())


class Circuit:
    """Tables in the order they were defined, inputs first."""

    def __init__(self, graph: FactorGraph, input_scopes: Iterable[Scope]) -> None:
        self.graph = graph
        self.inputs = [Table(index, scope) for index, scope in enumerate(input_scopes, start=2)]
        self.operands: dict[Table, tuple[Table, Table]] = {}
        self._known: dict[tuple[int, int, Scope], Table] = {}

    def contract(self, a: Table, b: Table, keep: Scope) -> Table:
        """out[keep] = sum of a * b over the variables not kept."""
        if b is ONE and a.scope == keep:
            return a
        key = (a.id, b.id, keep)
        if key not in self._known:
            self._known[key] = table = Table(2 + len(self.inputs) + len(self.operands), keep)
            self.operands[table] = (a, b)
        return self._known[key]

    def summed(self, table: Table) -> Scope:
        """The variables that a contraction sums over."""
        a, b = self.operands[table]
        return tuple(variable for variable in dict.fromkeys(a.scope + b.scope) if variable not in table.scope)

    def needed_for(self, outputs: Iterable[Table]) -> list[Table]:
        """The contractions that the outputs depend on, earliest first."""
        wanted = set(outputs)
        for table in reversed(self.operands):
            if table in wanted:
                wanted.update(self.operands[table])
        return [table for table in self.operands if table in wanted]
