"""Saving a long fit as it goes."""

import contextlib
import functools
from collections.abc import Iterator

from jpgm.core.checks import check_count
from jpgm.core.errors import JpgmError
from jpgm.core.types import FilePath
from jpgm.io.files import as_path
from jpgm.io.models import save
from jpgm.learning.checkpoints import SAVER, Saver


@contextlib.contextmanager
def checkpoints(path: FilePath, every: int = 10) -> Iterator[None]:
    """A context manager inside which every fit saves its best model so far, for `jpgm.load` to open.

    Args:
        path: A `.safetensors` file, which each checkpoint replaces.
        every: The number of iterations between checkpoints.
    """
    file = as_path(path)
    if file.suffix.lower() != ".safetensors" or file.is_dir() or not file.parent.is_dir():
        raise JpgmError(f"{file}: expected a name that ends in .safetensors, in a folder that exists.")
    token = SAVER.set(Saver(functools.partial(save, path=file.absolute()), check_count("every", every)))
    try:
        yield
    finally:
        SAVER.reset(token)
