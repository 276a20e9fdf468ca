"""UAI evidence files, in their three layouts."""

import numpy as np
from jaxtyping import Int

from jpgm.core.errors import JpgmError, TooLargeError
from jpgm.core.types import FilePath
from jpgm.data.cases import marked, read_cases
from jpgm.data.types import Evidence
from jpgm.data.variables import Variables
from jpgm.inference.evidence import UNOBSERVED
from jpgm.io.files import as_path
from jpgm.io.networks.uai.model import Network, variables_of
from jpgm.io.networks.uai.words import Words
from jpgm.io.writing import write_whole
from jpgm.models.networks.factorisation import MOST_ENTRIES


def read_evidence(
    path: FilePath, net: Network, *, encoding: str | None = None
) -> Int[np.ndarray, "*row variable"]:
    """Read an evidence file in any of the three layouts.

    Args:
        path: The file, plain or gzipped.
        net: The network whose variables it numbers.
        encoding: UTF-8 by default.

    Returns:
        State ids [variables] with -1 for unobserved, or [rows, variables] if it has several samples.
    """
    variables, words = variables_of(net), Words.from_file(path, encoding)
    count = words.integer("a count, which is 0 for no evidence")
    if _is_one_case(words, count):
        count, words.position = 1, 0
    if count * len(variables.sizes) > MOST_ENTRIES:
        words.fail(f"{count:,} samples would hold more than {MOST_ENTRIES:,} states.", 0, TooLargeError)
    rows = np.full((count, len(variables.sizes)), UNOBSERVED, np.int32)
    for row in rows:
        _read_case(words, variables, row)
    return as_cases(rows, variables)


def write_evidence(x: Evidence, path: FilePath, net: Network, *, layout: int | None = None) -> None:
    """Write an evidence file.

    Args:
        x: One case or a batch, in any form that `net.marginals` takes as hard evidence.
        path: The file to write.
        net: The network that numbers the variables and states.
        layout: 2008, 2010 or 2014; by default 2014 for one case, and 2010 for a batch.
    """
    rows = as_rows(x, variables_of(net), "evidence")
    if layout not in (None, 2008, 2010, 2014):
        raise JpgmError(f"layout: expected 2008, 2010 or 2014, got {layout!r}.")
    if len(rows) > 1 and layout in (2008, 2014):
        raise JpgmError(f"layout: that of {layout} holds one case, not {len(rows):,}; use 2010.")
    with write_whole(as_path(path)) as file:
        if len(rows) > 1 or layout == 2010:
            file.write(f"{len(rows)}\n")
        for row in rows:
            pairs = [f"{variable} {row[variable]}" for variable in np.flatnonzero(row != UNOBSERVED)]
            file.write(("\n" if layout == 2008 else " ").join([str(len(pairs)), *pairs]) + "\n")


def as_cases(rows: Int[np.ndarray, "row variable"], variables: Variables) -> Int[np.ndarray, "..."]:
    """Shape ids as queries take them, with no batch axis for a single row."""
    rows = marked(variables, rows)
    return rows.reshape(variables.shape if len(rows) == 1 else (len(rows), *variables.shape))


def as_rows(x: Evidence, variables: Variables, where: str) -> Int[np.ndarray, "row variable"]:
    rows = np.asarray(read_cases(variables, x, where)).reshape(-1, len(variables.sizes))
    if not len(rows):
        raise JpgmError(f"{where}: there is no case to write.")
    return rows


def _is_one_case(words: Words, count: int) -> bool:
    """Whether `count` counts observed variables or, as in 2010, samples. Line breaks settle a tie."""
    fits_pairs, lines = words.remaining == 2 * count, words.line_lengths()
    if fits_pairs and all(length % 2 == 0 for length in lines[1:]):
        return True
    samples = _sample_lengths(words, count)
    fits_samples = len(samples) == count and sum(samples) == words.remaining
    if fits_samples and lines == [1, *samples]:
        return False
    if not (fits_pairs or fits_samples):
        words.fail(
            f"the count {count:,} and the {words.remaining:,} numbers after it fit neither pairs of a "
            "variable and its state, nor samples of such pairs; is the file cut short?",
            0,
        )
    # One layout cut short can pass for the other.
    if (fits_pairs and (fits_samples or lines[:2] == [1, samples[0]])) or lines == [2]:
        words.fail(
            f"its layout is ambiguous, or it is cut short: {count:,} could count observed variables or "
            "samples. Put one case on a single line, or the count and each sample on lines of their own.",
            0,
        )
    return fits_pairs


def _sample_lengths(words: Words, count: int) -> list[int]:
    lengths: list[int] = []
    while len(lengths) < count and words.position < len(words.words):
        lengths.append(1 + 2 * words.integer("a whole number"))
        words.position += lengths[-1] - 1
    words.position = 1
    return lengths


def _read_case(words: Words, variables: Variables, row: Int[np.ndarray, " variable"]) -> None:
    for _ in range(words.integer("the number of observed variables")):
        position, variable = words.position, words.integer("a variable", range(len(row)))
        state = words.integer(f"a state of variable {variable}", range(variables.sizes[variable]))
        if row[variable] not in (UNOBSERVED, state):
            words.fail(f"variable {variable} is given as both {row[variable]} and {state}.", position)
        row[variable] = state
