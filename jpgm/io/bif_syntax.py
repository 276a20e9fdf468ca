"""Parsing BIF into its declarations, as bnlearn, JavaBayes and their relatives write it."""

import re
from typing import NamedTuple

from jpgm.io.bif_tokens import Tokens


class Variable(NamedTuple):
    position: int
    states: list[str]


class Entry(NamedTuple):
    """`key` is the parents' states, or "table" or "default"."""

    position: int
    key: tuple[str, ...] | str
    numbers: list[float]


class Probability(NamedTuple):
    position: int
    parents: list[str]
    entries: list[Entry]


def parse(tokens: Tokens) -> tuple[dict[str, Variable], dict[str, Probability]]:
    variables: dict[str, Variable] = {}
    probabilities: dict[str, Probability] = {}
    while tokens.current or not variables:
        position = tokens.position
        if tokens.accept("network"):
            _skip_network(tokens)
        elif tokens.accept("variable"):
            name = tokens.name("a variable's name")
            if name in variables:
                tokens.fail(f"{name} is declared twice.", position)
            variables[name] = Variable(position, _states(tokens, name))
        elif tokens.accept("probability"):
            tokens.expect("(")
            name = tokens.name("a variable's name")
            if name in probabilities:
                tokens.fail(f"{name} has a second probability block.", position)
            _ = tokens.accept("|") or tokens.accept(",")
            probabilities[name] = Probability(
                position, tokens.names_until(")", "a parent's name"), _entries(tokens, name)
            )
        elif not tokens.accept(";"):
            tokens.unexpected("a BIF block ('network', 'variable' or 'probability')")
    return variables, probabilities


def _skip_network(tokens: Tokens) -> None:
    while not tokens.accept("{"):
        if not tokens.accept('""'):
            tokens.name("the network's name or '{'")
    while not tokens.accept("}"):
        if tokens.property() is None:
            tokens.unexpected("'property' or '}'")


def _states(tokens: Tokens, name: str) -> list[str]:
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
        states = tokens.names_until("}", "a state's name")
        tokens.accept(";")
        if count.lstrip("0") != str(len(states)):
            tokens.fail(f"{name} is declared with {count} states but lists {len(states)}.", position)
        if len(set(states)) < len(states):
            tokens.fail(f"{name} lists a state twice.", position)
    return states


def _entries(tokens: Tokens, name: str) -> list[Entry]:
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
            entries.append(
                Entry(position, tuple(tokens.names_until(")", "a parent's state")), tokens.numbers())
            )
        elif (keyword := tokens.current.lower()) in ("table", "default"):
            tokens.expect(keyword)
            entries.append(Entry(position, keyword, tokens.numbers()))
        else:
            tokens.unexpected(f"a row of {name}, 'table', 'default' or '}}'")
    return entries
