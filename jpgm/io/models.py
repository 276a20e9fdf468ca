"""Opening and saving models, by file extension."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from jpgm.core.errors import JpgmError
from jpgm.core.pytree import Pytree
from jpgm.io import archive
from jpgm.io.bif_reader import read_bif
from jpgm.io.bif_writer import bif_lines
from jpgm.io.files import read_bytes, read_text, write_whole, write_whole_bytes
from jpgm.networks.bayes_net import BayesNet

_MOST_TEXT_BYTES = 256 * 2**20
_MOST_ARCHIVE_BYTES = 16 * 2**30
_ARCHIVE = ".safetensors"


def load(
    path: str | os.PathLike[str],
    *,
    classes: type[Pytree] | Iterable[type[Pytree]] = (),
    functions: Iterable[Callable[..., Any]] = (),
) -> Any:
    """Read a `.safetensors`, `.bif` or `.bif.gz` file. Code is not saved, so pass any that the model uses."""
    file = _model_path(path)
    if file.suffix.lower() == _ARCHIVE:
        return archive.from_bytes(
            read_bytes(file, _MOST_ARCHIVE_BYTES),
            str(file),
            [classes] if isinstance(classes, type) else classes,
            list(functions),
        )
    return read_bif(read_text(file, _MOST_TEXT_BYTES), str(file))


def save(model: Pytree, path: str | os.PathLike[str]) -> None:
    """Write any model to `.safetensors`, or a network to `.bif` or `.bif.gz`; whole or not at all."""
    if not isinstance(model, archive.MODELS):
        raise JpgmError(
            f"model: expected a jpgm model, got a {type(model).__name__}; the order is save(model, path)."
        )
    file = _model_path(path)
    if file.suffix.lower() == _ARCHIVE:
        with write_whole_bytes(file) as binary:
            binary.write(archive.to_bytes(model))
    elif isinstance(model, BayesNet):
        with write_whole(file) as text:
            text.writelines(bif_lines(model))
    else:
        raise JpgmError(f"{path}: BIF holds only Bayesian networks; use a name that ends in {_ARCHIVE}.")


def _model_path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise JpgmError(f"path: expected a file name, got a {type(path).__name__}.")
    if not os.fspath(path).lower().endswith((_ARCHIVE, ".bif", ".bif.gz")):
        raise JpgmError(f"{path}: the name must end in {_ARCHIVE}, .bif or .bif.gz.")
    return Path(path).expanduser()
