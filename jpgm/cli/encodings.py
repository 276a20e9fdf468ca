"""The option that names the encodings of a command's text files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from jpgm.core.errors import JpgmError

EncodingOption = Annotated[
    list[str] | None,
    typer.Option(
        "--encoding",
        metavar="[FILE=]NAME",
        help="The encoding of the input, or of one file, such as cp1252; UTF-8 by default.",
    ),
]


class Encodings:
    """`encodings[file]` is the one named for that file, or else for all, or else None."""

    def __init__(self, options: Sequence[str] | None, *inputs: Path | str | None) -> None:
        files = {_identity(file) for file in inputs if file}
        self._names: dict[Path | None, str] = {}
        for option in options or ():
            file, _, name = option.rpartition("=")
            if file and _identity(file) not in files:
                raise JpgmError(f"--encoding: this command reads no file {file!r}.")
            if self._names.setdefault(_identity(file) if file else None, name) != name:
                raise JpgmError(f"--encoding: {file or 'every file'} is given two; use FILE=NAME for each.")

    def __getitem__(self, file: Path | str) -> str | None:
        return self.own(file) or self._names.get(None)

    def own(self, file: Path | str) -> str | None:
        """For a network beside cases: a spreadsheet's code page would garble the UTF-8 that jpgm writes."""
        return self._names.get(_identity(file))


def _identity(file: Path | str) -> Path:
    return Path(file).expanduser().absolute()
