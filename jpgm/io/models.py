"""Opening and saving models, by file extension, and the ready-made examples."""

import os
from importlib import resources
from pathlib import Path

from jpgm.core.errors import JpgmError, listing, suggestion
from jpgm.io.bif_reader import read_bif
from jpgm.io.bif_writer import bif_lines
from jpgm.io.files import read_text, write_whole
from jpgm.networks.bayes_net import BayesNet

_MOST_BYTES = 256 * 2**20


def load(path: str | os.PathLike[str]) -> BayesNet:
    """Read a model from a `.bif` or `.bif.gz` file."""
    file = _model_path(path)
    return read_bif(read_text(file, _MOST_BYTES), str(file))


def save(model: BayesNet, path: str | os.PathLike[str]) -> None:
    """Write a model to a `.bif` or `.bif.gz` file, whole or not at all."""
    if not isinstance(model, BayesNet):
        raise JpgmError(
            f"model: expected a jpgm model, got a {type(model).__name__}; the order is save(model, path)."
        )
    with write_whole(_model_path(path)) as file:
        file.writelines(bif_lines(model))


def example(name: str) -> BayesNet:
    """Open a ready-made model: "sprinkler" or "burglar"."""
    names = example_names()
    if name not in names:
        raise JpgmError(
            f"there is no example {name!r}{suggestion(name, names)} The examples are {listing(names)}."
        )
    return read_bif((resources.files("jpgm.examples") / f"{name}.bif").read_text("utf-8"), name)


def example_names() -> list[str]:
    files = resources.files("jpgm.examples").iterdir()
    return sorted(file.name.removesuffix(".bif") for file in files if file.name.endswith(".bif"))


def _model_path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise JpgmError(f"path: expected a file name, got a {type(path).__name__}.")
    if not os.fspath(path).lower().endswith((".bif", ".bif.gz")):
        raise JpgmError(f"{path}: the name must end in .bif or .bif.gz.")
    return Path(path).expanduser()
