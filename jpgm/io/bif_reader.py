"""Turning BIF declarations into a network, with every mistake traced to its line."""

import numpy as np
from jaxtyping import Float

from jpgm.core.checks import first_improper_row
from jpgm.core.errors import JpgmError, suggestion
from jpgm.core.variables import Variables
from jpgm.io.bif_syntax import Entry, Probability, parse
from jpgm.io.bif_tokens import Tokens
from jpgm.networks.bayes_net import BayesNet
from jpgm.networks.structure import Structure
from jpgm.networks.tables import flatten_tables

_UNSET = -1


def read_bif(text: str, source: str) -> BayesNet:
    tokens = Tokens(text, source)
    variables, probabilities = parse(tokens)
    for name, block in probabilities.items():
        for mentioned in (name, *block.parents):
            if mentioned not in variables:
                tokens.fail(
                    f"there is no variable {mentioned!r}{suggestion(mentioned, list(variables))}",
                    block.position,
                )
        if len(set(block.parents)) < len(block.parents):
            tokens.fail(f"{name} lists a parent twice.", block.position)
    for name, variable in variables.items():
        if name not in probabilities:
            tokens.fail(f"{name} has no probability block; is the file cut short?", variable.position)
    try:
        structure = Structure(
            Variables({name: variable.states for name, variable in variables.items()}),
            {name: block.parents for name, block in probabilities.items()},
        )
    except JpgmError as error:
        raise type(error)(f"{source}: {error}") from None
    tables = {name: _table(tokens, structure, name, block) for name, block in probabilities.items()}
    return BayesNet(flatten_tables(structure, tables), structure)


def _table(tokens: Tokens, structure: Structure, name: str, block: Probability) -> Float[np.ndarray, "..."]:
    states = structure.variables.states
    lookups = [{state: index for index, state in enumerate(states[parent])} for parent in block.parents]
    shape = (*map(len, lookups), len(states[name]))
    rows = np.zeros(shape).reshape(-1, shape[-1])
    positions = np.full(len(rows), _UNSET)
    defaults = [entry for entry in block.entries if entry.key == "default"]
    if len(defaults) > 1:
        tokens.fail(f"{name} has a second default row.", defaults[1].position)

    for entry in (*(entry for entry in block.entries if entry.key != "default"), *defaults):
        needed = rows.size if entry.key == "table" else shape[-1]
        if len(entry.numbers) != needed:
            tokens.fail(f"{name} needs {needed} numbers here, but has {len(entry.numbers)}.", entry.position)
        if entry.key == "default":
            rows[positions == _UNSET] = entry.numbers
            positions[positions == _UNSET] = entry.position
            continue
        if entry.key == "table":
            # In a `table` the child varies slowest.
            first, values = 0, np.reshape(entry.numbers, (shape[-1], -1)).T
        else:
            first, values = _row_number(tokens, structure, name, entry, lookups), np.array([entry.numbers])
        span = slice(first, first + len(values))
        if positions[span].max() != _UNSET:
            row = first + int(positions[span].argmax())
            tokens.fail(
                f"{structure.describe_row(name, row)} was already given on line "
                f"{tokens.line(positions[row])}.",
                entry.position,
            )
        rows[span], positions[span] = values, entry.position

    if positions.min() == _UNSET:
        tokens.fail(f"{structure.describe_row(name, int(positions.argmin()))} is missing.", block.position)
    if improper := first_improper_row(rows):
        tokens.fail(f"{structure.describe_row(name, improper[0])} {improper[1]}.", positions[improper[0]])
    return rows.reshape(shape)


def _row_number(
    tokens: Tokens, structure: Structure, name: str, entry: Entry, lookups: list[dict[str, int]]
) -> int:
    if len(entry.key) != len(lookups):
        tokens.fail(
            f"{name} has {len(lookups)} parents, but this row names {len(entry.key)} states.", entry.position
        )
    row = 0
    for parent, state, lookup in zip(structure.parents[name], entry.key, lookups, strict=True):
        if state not in lookup:
            tokens.fail(
                f"in the table of {name}, {parent} has no state {state!r}{suggestion(state, list(lookup))}",
                entry.position,
            )
        row = row * len(lookup) + lookup[state]
    return row
