"""Belief propagation on a forest, as a circuit: one pass in from the leaves, and one back out."""

import functools

from jpgm.inference.exact.circuit import ONE, Circuit, Table
from jpgm.inference.exact.elimination import pass_down


def pass_messages(circuit: Circuit) -> tuple[Table, list[Table]]:
    """Return the total, and factor after factor the message to each of its variables.

    The inputs are the graph's factors and then each variable's evidence. The message from a factor to a
    variable is the sum, over its other variables, of its table times their messages to it.
    """
    graph = circuit.graph
    tables, evidence = circuit.inputs[: len(graph.scopes)], circuit.inputs[len(graph.scopes) :]
    roots, branches = _root(tables, len(evidence))
    gathered, inward = dict(enumerate(evidence)), {}
    for parent, factor, children in reversed(branches):
        message = tables[factor]
        for child in children:
            message = circuit.contract(
                message, gathered[child], tuple(v for v in message.scope if v != child)
            )
        inward[factor, parent] = message
        gathered[parent] = circuit.contract(gathered[parent], message, (parent,))
    parts = [*(gathered[root] for root in roots), *(table for table in tables if not table.scope)]
    total = functools.reduce(lambda total, part: circuit.contract(part, total, ()), parts, ONE)
    outward = pass_down(circuit, total)

    def to(variable: int, factor: int) -> Table:
        # A variable with one state is in no table, and hears nothing of note.
        return inward.get((factor, variable)) or outward[gathered[variable]]

    return total, [to(variable, factor) for factor, scope in enumerate(graph.scopes) for variable in scope]


def _root(tables: list[Table], num_variables: int) -> tuple[list[int], list[tuple[int, int, list[int]]]]:
    """A root for each tree; and outwards from them, each factor with its inner variable and outer ones."""
    factors_of: list[list[int]] = [[] for _ in range(num_variables)]
    for factor, table in enumerate(tables):
        for variable in table.scope:
            factors_of[variable].append(factor)
    roots, branches, came_by = [], [], dict[int, int]()
    for root in (variable for variable in range(num_variables) if variable not in came_by):
        roots.append(root)
        queue = [root]
        for parent in queue:
            for factor in (factor for factor in factors_of[parent] if factor != came_by.get(parent)):
                children = [variable for variable in tables[factor].scope if variable != parent]
                branches.append((parent, factor, children))
                came_by |= dict.fromkeys(children, factor)
                queue += children
    return roots, branches
