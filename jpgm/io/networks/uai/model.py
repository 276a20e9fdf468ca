"""Reading and writing UAI models. Variables and states are named by their numbers."""

import contextlib
import math
import re
from collections.abc import Iterator

import numpy as np
from jaxtyping import Shaped

from jpgm.core.checks import check_type, log_on_host
from jpgm.core.errors import JpgmError, TooLargeError, listing, located
from jpgm.data.networks.variables import Variables
from jpgm.io.networks.decimals import decimal_rows, shortest_decimals, sums_to_one
from jpgm.io.networks.uai.dialects import Listed, ordered_tables
from jpgm.io.networks.uai.words import Words
from jpgm.models.networks.bayes_net import BayesNet
from jpgm.models.networks.markov_net import MarkovNet

Network = BayesNet | MarkovNet

# A variable in no factor could declare any number of states, and each would get a name.
_MOST_STATES_WITHOUT_NUMBERS = 100_000
_NOT_ZERO = re.compile(r"[^eE]*[1-9]")
# Float64's very smallest numbers have too few digits to stand for every logarithm.
_LARGEST_LOG_ERROR = 1e-4


def read_uai(text: str, path: str) -> Network:
    words = Words(text, path)
    header = words.keyword("MARKOV", "BAYES")
    sizes = _sizes(words)
    count = words.integer("the number of factors")
    scopes = [(_scope(words, sizes, factor), words.position - 1) for factor in range(count)]
    listed = [_listed(words, sizes, factor, *scope) for factor, scope in enumerate(scopes)]
    words.expect_end()
    factors = [
        (tuple(map(str, factor.scope)), table)
        for factor, table in zip(listed, ordered_tables(words, header, listed), strict=True)
    ]
    states = {str(variable): list(map(str, range(size))) for variable, size in enumerate(sizes)}
    if header == "BAYES" and _are_conditional(factors, len(sizes)):
        # Tables that form a cycle still have a product.
        with contextlib.suppress(JpgmError):
            parents = {scope[-1]: scope[:-1] for scope, _ in factors}
            return BayesNet.from_tables(states, parents, {scope[-1]: table for scope, table in factors})
    with located(path, ": "):
        return MarkovNet.from_factors(states, factors)


def uai_lines(net: Network) -> Iterator[str]:
    graph = net.structure.graph
    yield "BAYES\n" if isinstance(net, BayesNet) else "MARKOV\n"
    yield f"{len(graph.sizes)}\n{' '.join(map(str, graph.sizes))}\n{len(graph.scopes)}\n"
    yield from (" ".join(map(str, (len(scope), *scope))) + "\n" for scope in graph.scopes)
    tables = (rows for _, rows in decimal_rows(net)) if isinstance(net, BayesNet) else _potential_rows(net)
    for rows in tables:
        yield f"\n{len(rows) * len(rows[0])}\n"
        yield from (" ".join(row) + "\n" for row in rows)


def variables_of(net: Network) -> Variables:
    return check_type("net", net, Network, "a BayesNet or a MarkovNet").structure.variables


def _sizes(words: Words) -> list[int]:
    sizes, spare = [], len(words.words) + _MOST_STATES_WITHOUT_NUMBERS
    for variable in range(words.positive("the number of variables")):
        sizes.append(words.positive(f"the number of states of variable {variable}"))
        if (spare := spare - sizes[-1]) < 0:
            problem = f"variable {variable} has {sizes[-1]:,} states, far more than the file has numbers for."
            words.fail(problem, words.position - 1, TooLargeError)
    return sizes


def _scope(words: Words, sizes: list[int], factor: int) -> list[int]:
    position, count = words.position, words.integer(f"the number of variables of factor {factor}")
    scope = [words.integer(f"a variable of factor {factor}", range(len(sizes))) for _ in range(count)]
    if len(set(scope)) < count:
        words.fail(f"{_describe(factor, scope)} lists a variable twice.", position)
    words.check_table_size(_describe(factor, scope), [sizes[variable] for variable in scope], position)
    return scope


def _listed(words: Words, sizes: list[int], factor: int, scope: list[int], scope_end: int) -> Listed:
    name, shape = _describe(factor, scope), [sizes[variable] for variable in scope]
    words.exactly(f"the size of the table of {name}", math.prod(shape))
    start, numbers = words.position, words.numbers(name, math.prod(shape))
    for position, number in enumerate(numbers, start):
        if not 0 < number < math.inf and _NOT_ZERO.match(word := words.words[position]):
            problem = "negative" if number < 0 else "beyond the range of float64"
            words.fail(f"the table of {name} holds {word[:40]}, which is {problem}.", position)
    if not any(numbers):
        words.fail(f"the table of {name} is all zeros, so it rules out every state.", start)
    return Listed(scope, shape, np.array(numbers), scope_end, start - 1)


def _describe(factor: int, scope: list[int]) -> str:
    return f"factor {factor} (variables {listing(scope) or 'none'})"


def _are_conditional(factors: list[tuple[tuple[str, ...], np.ndarray]], num_variables: int) -> bool:
    """Rows that are merely near 1 do not count: renormalising them would change the mass."""
    children = {scope[-1] for scope, _ in factors if scope}
    return len(factors) == len(children) == num_variables and all(sums_to_one(table) for _, table in factors)


def _potential_rows(net: MarkovNet) -> Iterator[list[list[str]]]:
    graph, texts = net.structure.graph, _potential_texts(net)
    for factor, scope in enumerate(graph.scopes):
        yield texts[graph.entries(factor)].reshape(-1, graph.count(scope[-1:])).tolist()


def _potential_texts(net: MarkovNet) -> Shaped[np.ndarray, " entry"]:
    stored, starts = np.asarray(net.structure.log_entries(net.parameters)), net.structure.graph.entry_starts
    scales = np.repeat(np.asarray(net.log_scales, np.float64), np.diff(starts))
    with np.errstate(over="ignore"):
        logs = stored + scales
        fits = np.isclose(log_on_host(np.exp(logs)), logs, rtol=0, atol=_LARGEST_LOG_ERROR) & (logs < np.inf)
    if not fits.all():
        scope, _ = net.log_factors[np.searchsorted(starts, fits.argmin(), "right") - 1]
        raise JpgmError(
            f"model: the factor over ({listing(scope)}) holds exp({logs[fits.argmin()]:.6g}), beyond the "
            "float64 numbers of UAI; use a name that ends in .safetensors."
        )
    return shortest_decimals(stored, scales)
