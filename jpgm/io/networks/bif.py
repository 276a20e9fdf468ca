"""BIF: read as bnlearn, JavaBayes and their relatives write it, and written with labelled rows."""

import itertools
import re
from collections.abc import Iterator

from jpgm.io.networks.bif_tokens import BifTokens, quote
from jpgm.io.networks.decimals import decimal_rows
from jpgm.io.networks.declarations import Definition, Entry, Order, Variable, build_network
from jpgm.models.networks.bayes_net import BayesNet

_ORDERS = {"table": Order.CHILD_SLOWEST, "default": Order.DEFAULT_ROW}


def read_bif(text: str, path: str) -> BayesNet:
    tokens = BifTokens(text, path)
    variables: list[Variable] = []
    tables: list[Definition] = []
    declared: set[str] = set()
    while tokens.current or not variables:
        position = tokens.position
        if tokens.accept("network"):
            _skip_network(tokens)
        elif tokens.accept("variable"):
            name = tokens.phrase("a variable's name").text
            variables.append(Variable(position, name, _states(tokens, name)))
            declared.add(name)
        elif tokens.accept("probability"):
            name, *parents = _scope(tokens, declared)
            tables.append(Definition(position, name, parents, _entries(tokens, name, len(parents))))
        elif not tokens.accept(";"):
            tokens.unexpected("a BIF block ('network', 'variable' or 'probability')")
    return build_network(tokens, variables, tables)


def _skip_network(tokens: BifTokens) -> None:
    while not tokens.accept("{"):
        if not tokens.accept('""'):
            tokens.name("the network's name or '{'")
    while not tokens.accept("}"):
        if tokens.property() is None:
            tokens.unexpected("'property' or '}'")


def _scope(tokens: BifTokens, declared: set[str]) -> list[str]:
    """A variable and its parents. Words with spaces between them are one name if it has been declared."""
    tokens.expect("(")
    phrases = [tokens.phrase("a variable's name")]
    _ = tokens.accept("|") or tokens.accept(",")
    phrases += tokens.phrases_until(")", "a parent's name")
    return [name for text, words in phrases for name in ([text] if text in declared else words)]


def _states(tokens: BifTokens, name: str) -> list[str]:
    states: list[str] = []
    tokens.expect("{")
    while not (states and tokens.accept("}")):
        if tokens.property() is not None:
            continue
        if states or not tokens.accept("type"):
            tokens.unexpected("'property' or '}'" if states else f"the 'type' of {name}")
        position = tokens.position
        tokens.expect("discrete")
        tokens.expect("[")
        count = tokens.name("the number of states")
        tokens.expect("]")
        tokens.expect("{")
        states = tokens.names_until(
            "}", "a state's name", int(count) if re.fullmatch("[0-9]{1,18}", count) else 0
        )
        tokens.accept(";")
        if count.lstrip("0") != str(len(states)):
            tokens.fail(f"{name} is declared with {count} states but lists {len(states)}.", position)
    return states


def _entries(tokens: BifTokens, name: str, num_parents: int) -> list[Entry]:
    entries = []
    tokens.expect("{")
    while not tokens.accept("}"):
        position = tokens.position
        if (text := tokens.property()) is not None:
            if re.match(r'[\s"]*function[\s=]+max\b', text, re.IGNORECASE):
                tokens.fail(
                    f"{name} has a noisy-MAX table, which jpgm does not support; export it as a full table.",
                    position,
                )
        elif tokens.accept("("):
            key = tuple(tokens.names_until(")", "a parent's state", num_parents))
            entries.append(Entry(position, key, tokens.numbers()))
        elif (keyword := tokens.current.lower()) in _ORDERS:
            tokens.expect(keyword)
            entries.append(Entry(position, _ORDERS[keyword], tokens.numbers()))
        else:
            tokens.unexpected(f"a row of {name}, 'table', 'default' or '}}'")
    return entries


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
