"""Variable elimination, and the junction tree's downward pass, as circuits."""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

from jpgm.inference.exact.circuit import ONE, Circuit, Table
from jpgm.inference.graph import Scope


class Choice(NamedTuple):
    """a * b is proportional to the variable's distribution given the other variables in them."""

    variable: int
    a: Table
    b: Table


class Eliminator:
    """Sums variables out of the product of a circuit's inputs, in one order."""

    def __init__(self, circuit: Circuit, order: Scope) -> None:
        self.circuit = circuit
        self.order = order
        self._position = {variable: position for position, variable in enumerate(order)}
        self._messages: dict[tuple[int, tuple[Table, ...]], tuple[Choice, Table]] = {}

    def eliminate(self, keep: Scope = ()) -> tuple[Table, list[Choice]]:
        """Return the table over `keep`, and each other variable's choice, the last eliminated first.

        message[others] = sum over the variable of the product of the tables that mention it
        """
        buckets: dict[int, list[Table]] = {variable: [] for variable in self.order if variable not in keep}
        finished: list[Table] = []

        def file(table: Table) -> None:
            open_variables = [variable for variable in table.scope if variable not in keep]
            first = min(open_variables, key=self._position.__getitem__, default=None)
            (finished if first is None else buckets[first]).append(table)

        for table in self.circuit.inputs:
            file(table)
        choices = []
        for variable, bucket in buckets.items():
            choice, message = self._message(variable, bucket)
            choices.append(choice)
            file(message)
        return self.circuit.contract(*self._multiply_down_to_two(finished), keep), choices[::-1]

    def _message(self, variable: int, bucket: list[Table]) -> tuple[Choice, Table]:
        key = (variable, tuple(bucket))
        if key not in self._messages:
            a, b = self._multiply_down_to_two(bucket)
            others = tuple(other for other in self._union(a, b) if other != variable)
            self._messages[key] = Choice(variable, a, b), self.circuit.contract(a, b, others)
        return self._messages[key]

    def _multiply_down_to_two(self, tables: list[Table]) -> tuple[Table, Table]:
        """Multiply small tables first. The last product is left to be fused with its sum."""
        count = self.circuit.graph.count
        heap = sorted((count(table.scope), table) for table in tables)
        while len(heap) > 2:
            _, a = heapq.heappop(heap)
            nearby = [heapq.heappop(heap) for _ in range(min(len(heap), 6))]
            partner = min(nearby, key=lambda entry: count({*a.scope, *entry[1].scope}))
            product = self.circuit.contract(a, partner[1], self._union(a, partner[1]))
            nearby.remove(partner)
            for entry in (*nearby, (count(product.scope), product)):
                heapq.heappush(heap, entry)
        a, b, *_ = *(table for _, table in heap), ONE, ONE
        return a, b

    def _union(self, a: Table, b: Table) -> Scope:
        # With the next variable to go on the slowest axis, its sum reads memory in straight runs.
        last = len(self.order)
        return tuple(sorted({*a.scope, *b.scope}, key=lambda v: (self._position.get(v, last), v)))


def beliefs(circuit: Circuit, total: Table, inputs: Sequence[Table]) -> list[Table]:
    """The unnormalised marginal over each input."""
    downward = pass_down(circuit, total)
    return [circuit.contract(table, downward[table], table.scope) for table in inputs]


def pass_down(circuit: Circuit, total: Table) -> dict[Table, Table]:
    """Pass messages back down from `total` to every table that it was made of.

    If out = sum a * b, the message to a is the sum of (message to out) * b. This is Shenoy-Shafer
    propagation on a binary junction tree; it never divides, so zeros need no care.
    """
    downward = {total: ONE}
    for table in reversed(circuit.needed_for([total])):
        a, b = circuit.operands[table]
        for operand, sibling in ((a, b), (b, a)):
            if operand is not ONE:
                downward[operand] = circuit.contract(sibling, downward[table], operand.scope)
    return downward
