"""Reading and writing UAI models. Variables and states are named by their numbers.

In a standard table, the last variable of the scope varies fastest. pyAgrum and pgmpy write other orders.
"""

import contextlib
import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jpgm.core.checks import ROW_SUM_TOLERANCE, check_type, log_on_host
from jpgm.core.errors import JpgmError, TooLargeError, listing, located
from jpgm.data.networks.variables import Variables
from jpgm.io.networks.decimals import decimal_rows, shortest_decimals, sums_to_one
from jpgm.io.networks.source import Words
from jpgm.models.networks.bayes_net import BayesNet
from jpgm.models.networks.markov_net import MarkovNet

Network = BayesNet | MarkovNet

# A variable in no factor could declare any number of states, and each would get a name.
_MOST_STATES_WITHOUT_NUMBERS = 100_000
_NOT_ZERO = re.compile(r"[^eE]*[1-9]")
# Float64's very smallest numbers have too few digits to stand for every logarithm.
_LARGEST_LOG_ERROR = 1e-4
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


class _Listed(NamedTuple):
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


def read_uai(text: str, path: str) -> Network:
    words = Words(text, path)
    header = words.keyword("MARKOV", "BAYES")
    sizes = _sizes(words)
    count = words.integer("the number of factors")
    scopes = [(_scope(words, sizes, factor), words.position - 1) for factor in range(count)]
    listed = [_listed(words, sizes, factor, *scope) for factor, scope in enumerate(scopes)]
    words.expect_end()
    tables = _ordered_tables(words, header, listed)
    factors = [(tuple(map(str, factor.scope)), table) for factor, table in zip(listed, tables, strict=True)]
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


def _listed(words: Words, sizes: list[int], factor: int, scope: list[int], scope_end: int) -> _Listed:
    name, shape = _describe(factor, scope), [sizes[variable] for variable in scope]
    words.exactly(f"the size of the table of {name}", math.prod(shape))
    start, numbers = words.position, words.numbers(name, math.prod(shape))
    for position, number in enumerate(numbers, start):
        if not 0 < number < math.inf and _NOT_ZERO.match(word := words.words[position]):
            problem = "negative" if number < 0 else "beyond the range of float64"
            words.fail(f"the table of {name} holds {word[:40]}, which is {problem}.", position)
    if not any(numbers):
        words.fail(f"the table of {name} is all zeros, so it rules out every state.", start)
    return _Listed(scope, shape, np.array(numbers), scope_end, start - 1)


def _describe(factor: int, scope: list[int]) -> str:
    return f"factor {factor} (variables {listing(scope) or 'none'})"


def _are_conditional(factors: list[tuple[tuple[str, ...], np.ndarray]], num_variables: int) -> bool:
    """Rows that are merely near 1 do not count: renormalising them would change the mass."""
    children = {scope[-1] for scope, _ in factors if scope}
    return len(factors) == len(children) == num_variables and all(sums_to_one(table) for _, table in factors)


def _potential_rows(net: MarkovNet) -> Iterator[list[list[str]]]:
    graph, stored = net.structure.graph, np.asarray(net.structure.log_entries(net.parameters))
    scales = np.repeat(np.asarray(net.log_scales, np.float64), np.diff(graph.entry_starts))
    with np.errstate(over="ignore"):
        logs = stored + scales
        fits = np.isclose(log_on_host(np.exp(logs)), logs, rtol=0, atol=_LARGEST_LOG_ERROR) & (logs < np.inf)
    if not fits.all():
        names, _ = net.log_factors[np.searchsorted(graph.entry_starts, fits.argmin(), "right") - 1]
        raise JpgmError(
            f"model: the factor over ({listing(names)}) holds exp({logs[fits.argmin()]:.6g}), beyond the "
            "float64 numbers of UAI; use a name that ends in .safetensors."
        )
    texts = shortest_decimals(stored, scales)
    for factor, scope in enumerate(graph.scopes):
        yield texts[graph.entries(factor)].reshape(-1, graph.count(scope[-1:])).tolist()


def _ordered_tables(words: Words, header: str, factors: list[_Listed]) -> list[Float[np.ndarray, "..."]]:
    if header == "MARKOV":
        return [factor.table(_commented_order(words, factor) or factor.scope) for factor in factors]
    standard = [factor.table(factor.scope) for factor in factors]
    if not factors or not all(factor.scope for factor in factors):
        return standard
    if _has_names_after_scopes(words, factors):
        return _as_pyagrum(words, factors, standard)
    return _by_row_sums(words, factors, standard)


def _commented_order(words: Words, factor: _Listed) -> list[int] | None:
    """pyAgrum follows the size of a Markov network's table with its variables, fastest first: `# {2, 0}`."""
    listed = _LISTED_ORDER.fullmatch(words.comments.get(factor.size_position, ""))
    order = listed[1].split(", ")[::-1] if listed else []
    return list(map(int, order)) if sorted(order) == sorted(map(str, factor.scope)) else None


def _has_names_after_scopes(words: Words, factors: list[_Listed]) -> bool:
    """Comments that go on among the numbers are a person's, unless they are spaced as pyAgrum's."""
    names = [words.comments.get(factor.scope_end, "") for factor in factors]
    ends_with_scopes = max(words.comments, default=None) == factors[-1].scope_end
    return all(names) and (ends_with_scopes or all(map(_PYAGRUM_NAME.match, names)))


def _as_pyagrum(words: Words, factors: list[_Listed], standard: list[np.ndarray]) -> list[np.ndarray]:
    """The child varies fastest, and then its first parent."""
    tables = [factor.table([*factor.scope[-2::-1], factor.scope[-1]]) for factor in factors]
    names = list(words.comments.values())
    has_only_names = len(names) == len(factors) and all(map(_PYAGRUM_NAME.match, names))
    if has_only_names and _has_one_row_per_line(words, factors):
        return tables
    _refuse_if_different(words, factors, standard, tables, _LIKE_PYAGRUM)
    return standard


def _by_row_sums(words: Words, factors: list[_Listed], standard: list[np.ndarray]) -> list[np.ndarray]:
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


def _has_one_row_per_line(words: Words, factors: list[_Listed]) -> bool:
    return all(
        words.line(factor.size_position + len(factor.numbers)) - words.line(factor.size_position)
        == len(factor.numbers) // factor.shape[-1]
        for factor in factors
    )


def _is_laid_out_as_pgmpy(words: Words, factors: list[_Listed]) -> bool:
    """After one blank line, each table takes two lines: its size, then all its numbers."""
    first = words.line(factors[-1].scope_end) + 2
    return all(
        words.line(factor.size_position) == line
        and words.line(factor.size_position + len(factor.numbers)) == line + 1
        for factor, line in zip(factors, range(first, first + 2 * len(factors), 2), strict=True)
    )


def _refuse_if_different(
    words: Words, factors: list[_Listed], one: list[np.ndarray], other: list[np.ndarray], reason: str
) -> None:
    for factor, table, rival in zip(factors, one, other, strict=True):
        if not np.array_equal(table, rival):
            problem = f"the order of the table of variable {factor.scope[-1]} is unclear"
            words.fail(f"{problem}: {reason}; otherwise export the network as BIF.", factor.size_position)
