"""UAI result files: MAR, PR and MAP. With several samples, their number comes first, as in 2010."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float, Int

from jpgm.core.checks import as_real_array, first_improper_row
from jpgm.core.errors import JpgmError
from jpgm.core.probabilities import as_leaf
from jpgm.core.types import FilePath, Numbers
from jpgm.data.results import Marginals
from jpgm.data.types import Evidence
from jpgm.data.variables import Variables
from jpgm.inference.evidence import UNOBSERVED
from jpgm.io.files import NUMBER, as_path
from jpgm.io.networks.uai.evidence import as_cases, as_rows
from jpgm.io.networks.uai.model import Network, variables_of
from jpgm.io.networks.uai.words import Words
from jpgm.io.writing import write_whole

Reader = Callable[[Words], object]


def read_marginals(path: FilePath, net: Network, *, encoding: str | None = None) -> Marginals:
    """Read a MAR file as the marginals of all of `net`'s variables; a batch if it has several samples."""
    variables = variables_of(net)
    length = 1 + len(variables.sizes) + sum(variables.sizes)
    rows = _read(path, encoding, length, lambda words: _probabilities(words, variables), "MAR")
    return Marginals(as_leaf(rows[0] if len(rows) == 1 else rows), variables)


def read_log_partition(path: FilePath, *, encoding: str | None = None) -> float | Float[np.ndarray, " row"]:
    """Read a PR file's base-10 logarithm as a natural one; an array [rows] if it has several samples."""
    logs = _read(path, encoding, 1, _logarithm, "PR") * math.log(10)
    return float(logs[0]) if len(logs) == 1 else logs


def read_mode(
    path: FilePath, net: Network, *, encoding: str | None = None
) -> Int[np.ndarray, "*row variable"]:
    """Read a MAP or MPE file as state ids of `net`: [variables], or [rows, variables]."""
    variables = variables_of(net)
    length = 1 + len(variables.sizes)
    rows = _read(path, encoding, length, lambda words: _states(words, variables), "MAP", "MPE")
    return as_cases(rows.astype(np.int32), variables)


def write_marginals(marginals: Marginals, path: FilePath, net: Network) -> None:
    """Write the marginals of all of `net`'s variables, for one case or a batch, as a MAR file."""
    variables = variables_of(net)
    if not isinstance(marginals, Marginals) or marginals.variables != variables:
        raise JpgmError("marginals: expected the result of net.marginals for all variables, in their order.")
    rows = np.asarray(marginals.array).reshape(-1, sum(variables.sizes))
    _check_answered("marginals", np.isfinite(rows).all(axis=1))
    solutions = []
    for row in rows:
        parts = [(size, *row[variables.span(variable)]) for variable, size in enumerate(variables.sizes)]
        solutions.append([len(parts), *(number for part in parts for number in part)])
    _write(path, "MAR", solutions)


def write_log_partition(log_partition: Numbers, path: FilePath) -> None:
    """Write a natural logarithm, or an array [rows] of them, as a PR file, which uses base 10."""
    logs = as_real_array("log_partition", log_partition).reshape(-1, 1)
    _check_answered("log_partition", logs[:, 0] < np.inf)
    _write(path, "PR", (logs / math.log(10)).tolist())


def write_mode(mode: Evidence, path: FilePath, net: Network) -> None:
    """Write a MAP file, from the names or state ids that `net.mode` gives."""
    rows = as_rows(mode, variables_of(net), "mode")
    _check_answered("mode", (rows != UNOBSERVED).all(axis=1))
    _write(path, "MAP", [[len(row), *row] for row in rows.tolist()])


def _read(path: FilePath, encoding: str | None, length: int, sample: Reader, *tasks: str) -> np.ndarray:
    """Read each sample, of `length` words, in the solver's last answer."""
    words = Words.from_file(path, encoding)
    words.keyword(*tasks)
    words.position = max((at + 1 for at, word in enumerate(words.words) if word == "-BEGIN-"), default=1)
    count, extra = divmod(words.remaining - 1, length)
    is_batch = count > 0 and not extra and words.current == str(count)
    words.position += is_batch
    rows = np.array([sample(words) for _ in range(count if is_batch else 1)])
    words.expect_end()
    return rows


def _probabilities(words: Words, variables: Variables) -> list[float]:
    words.exactly("the network's number of variables", len(variables.sizes))
    numbers = []
    for variable, size in enumerate(variables.sizes):
        position = words.position
        words.exactly(f"the number of states of variable {variable}", size)
        numbers += words.numbers(f"variable {variable}", size)
        if improper := first_improper_row(np.array([numbers[-size:]])):
            words.fail(f"the table of variable {variable} {improper[1]}.", position)
    return numbers


def _logarithm(words: Words) -> float:
    word = words.current
    if not NUMBER.fullmatch(word) and word.lower() not in ("-inf", "-infinity"):
        words.unexpected("a base-10 logarithm")
    words.position += 1
    return float(word)


def _states(words: Words, variables: Variables) -> list[int]:
    words.exactly("the network's number of variables", len(variables.sizes))
    return [
        words.integer(f"a state of variable {at}", range(size)) for at, size in enumerate(variables.sizes)
    ]


def _check_answered(name: str, answered: np.ndarray) -> None:
    if not len(answered):
        raise JpgmError(f"{name}: there is no case to write.")
    if not answered.all():
        raise JpgmError(f"{name}: case {answered.argmin()} has no complete answer, so UAI cannot hold it.")


def _write(path: FilePath, task: str, solutions: Sequence[Sequence[object]]) -> None:
    with write_whole(as_path(path)) as file:
        file.write(f"{task}\n" if len(solutions) == 1 else f"{task}\n{len(solutions)}\n")
        file.writelines(" ".join(map(str, solution)) + "\n" for solution in solutions)
