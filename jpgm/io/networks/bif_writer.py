"""Writing a network as BIF, in the dialect with one labelled row for each state of the parents."""

import itertools
from collections.abc import Iterator

from jpgm.io.networks.bif_tokens import quote
from jpgm.io.networks.decimals import decimal_rows
from jpgm.models.networks.bayes_net import BayesNet


def bif_lines(net: BayesNet) -> Iterator[str]:
    states = {
        name: [quote(state) for state in names] for name, names in net.structure.variables.states.items()
    }
    yield "network unknown {\n}\n"
    for name in net.variables:
        yield f"variable {quote(name)} {{\n"
        yield f"  type discrete [ {len(states[name])} ] {{ {', '.join(states[name])} }};\n}}\n"
    for name, rows in decimal_rows(net):
        parents = net.parents[name]
        given = f" | {', '.join(map(quote, parents))}" if parents else ""
        yield f"probability ( {quote(name)}{given} ) {{\n"
        for key, row in zip(itertools.product(*(states[parent] for parent in parents)), rows, strict=True):
            label = f"({', '.join(key)})" if parents else "table"
            yield f"  {label} {', '.join(row)};\n"
        yield "}\n"
