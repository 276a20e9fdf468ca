"""Writing results as CSV in which text stays text."""

import re
from collections.abc import Sequence
from typing import TextIO

import numpy as np
from jaxtyping import Float

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_PLAIN_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?", re.ASCII)
# Other separators are quoted too, for spreadsheets that would split on them.
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')


def write_header(file: TextIO, names: Sequence[str]) -> None:
    file.write(",".join(map(_text_cell, names)) + "\n")


def write_rows(
    file: TextIO, texts: Sequence[Sequence[str]], numbers: Float[np.ndarray, "row column"]
) -> None:
    """Write each row's texts, then its numbers to six digits. What is not finite stays blank."""
    template = ",".join(["%.6g"] * numbers.shape[1]) + "\n"
    for cells, row in zip(texts, np.where(np.isfinite(numbers), numbers, np.nan).tolist(), strict=True):
        file.write(
            "".join(_text_cell(cell) + "," for cell in cells) + (template % tuple(row)).replace("nan", "")
        )


def _text_cell(text: str) -> str:
    if _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
