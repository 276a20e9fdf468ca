"""Writing a file so that it appears whole or not at all."""

import contextlib
import gzip
import io
import os
import shutil
import signal
import threading
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, TextIO

import jax

from jpgm.core.errors import JpgmError
from jpgm.io.files import is_gzip

_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextlib.contextmanager
def write_whole(path: Path) -> Iterator[TextIO]:
    with write_whole_bytes(path) as raw:
        stream = gzip.GzipFile("", "wb", 6, raw, mtime=0) if is_gzip(path) else raw
        with io.TextIOWrapper(stream, encoding="utf-8", newline="") as file:
            yield file


@contextlib.contextmanager
def write_whole_bytes(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path`, and move the file into place only once it is complete."""
    target = path.resolve()
    try:
        if target.exists() and not target.is_file():
            raise JpgmError(f"{path}: cannot write it: it is not a regular file.")
        with _temporary(target.with_name(f".{uuid.uuid4().hex}.part")) as draft:
            with draft.open("xb") as raw:
                if target.exists():
                    shutil.copymode(target, draft)
                yield raw
            os.replace(draft, target)
    except OSError as error:
        raise JpgmError(f"{path}: cannot write it: {error.strerror or error}.") from None


@contextlib.contextmanager
def _temporary(path: Path) -> Iterator[Path]:
    """Remove `path` after the block, even when a signal ends the process."""

    def remove() -> None:
        with contextlib.suppress(OSError):
            path.unlink()

    def stop(number: int, _frame: object) -> None:
        remove()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    # A program's own handlers stay. Python cannot see the one that distributed JAX sets for preemption.
    may_handle = (
        threading.current_thread() is threading.main_thread() and not jax.distributed.is_initialized()
    )
    handled = [
        number for number in _STOP_SIGNALS if may_handle and signal.getsignal(number) is signal.SIG_DFL
    ]
    try:
        for number in handled:
            signal.signal(number, stop)
        yield path
    finally:
        remove()
        for number in handled:
            signal.signal(number, signal.SIG_DFL)
