"""Writing results as a table: Parquet, or CSV in which text stays text."""

import collections
import contextlib
import itertools
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

import numpy as np

from jpgm.core.errors import JpgmError
from jpgm.io.files import BINARY_SUFFIXES, PARQUET_SUFFIXES, inner_suffix, write_whole
from jpgm.io.tables.records import Results

_OTHER_TEXT_SUFFIXES = (".json", ".jsonl", ".html", ".xml")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_PLAIN_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?", re.ASCII)
# Other separators are quoted too, for spreadsheets that would split on them.
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')


def write_table(
    path: Path | None, labels: Sequence[str], names: Sequence[str], chunks: Iterable[Results]
) -> None:
    """Write the columns `labels`, then the numbers `names`, as the extension says; or print them as CSV."""
    for name, count in collections.Counter([*labels, *names]).items():
        if count > 1:
            raise JpgmError(f"the output would have two columns named {name!r}; rename that of the input.")
    if path is not None and path.suffix.lower() in PARQUET_SUFFIXES:
        from jpgm.io.tables.parquet import write_parquet

        write_parquet(path, labels, names, chunks)
        return
    suffix = ".csv" if path is None else inner_suffix(path)
    if suffix in (*BINARY_SUFFIXES, *_OTHER_TEXT_SUFFIXES):
        raise JpgmError(f"{path}: jpgm writes tables as .csv or .tsv, with or without .gz, and as .parquet.")
    separator = "\t" if suffix == ".tsv" else ","
    # Taking the first chunk now keeps the header off the screen when a file is wrong from the start.
    remaining = iter(chunks)
    first = list(itertools.islice(remaining, 1))
    with contextlib.nullcontext(sys.stdout) if path is None else write_whole(path) as file:
        file.write(separator.join(map(_text_cell, [*labels, *names])) + "\n")
        for chunk in itertools.chain(first, remaining):
            _write_rows(file, separator, chunk)


def _write_rows(file: TextIO, separator: str, chunk: Results) -> None:
    """Write each row's labels, then its numbers to six digits. What is not finite stays blank."""
    template = separator.join(["%.6g"] * chunk.numbers.shape[1]) + "\n"
    rows = np.where(np.isfinite(chunk.numbers), chunk.numbers, np.nan).tolist()
    for row, *labels in zip(rows, *(cells.texts for cells in chunk.labels), strict=True):
        texts = "".join(_text_cell(label.strip()) + separator for label in labels)
        file.write(texts + (template % tuple(row)).replace("nan", ""))


def _text_cell(text: str) -> str:
    if _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
