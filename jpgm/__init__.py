"""Probabilistic graphical models in pure-functional JAX."""

import ast
import importlib
from pathlib import Path

# The stub lists the public names. Each is imported on first use, so that `jpgm --help` does not wait for JAX.
_MODULE_OF = {
    alias.name: line.module
    for line in ast.parse(Path(__file__).with_suffix(".pyi").read_bytes()).body
    for alias in line.names
}

__all__ = sorted(name for name, module in _MODULE_OF.items() if module != __name__)


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'jpgm' has no attribute {name!r}")
    if name not in __all__:
        return importlib.import_module(f"jpgm.{name}")
    globals()[name] = getattr(importlib.import_module(_MODULE_OF[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
