"""Reading and writing files, plain or gzipped. A written file appears whole or not at all."""

import codecs
import contextlib
import gzip
import io
import os
import re
import shutil
import signal
import threading
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, TextIO

import jax
import webencodings

from jpgm.core.errors import JpgmError, TooLargeError, format_bytes
from jpgm.core.types import FilePath

MOST_MODEL_TEXT_BYTES = 256 * 2**20
PARQUET_SUFFIXES = (".parquet", ".pq")
BINARY_SUFFIXES = (*PARQUET_SUFFIXES, ".xlsx", ".xls", ".ods", ".feather", ".arrow", ".zip", ".bz2", ".xz")
LINE_BREAK = re.compile(r"\r\n?|\n")
NUMBER = re.compile(r"[+-]?(?:\d++\.?\d*+|\.\d++)(?:[eE][+-]?\d++)?", re.ASCII)
_BLOCK = 2**20
_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


def as_path(path: FilePath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise JpgmError(f"path: expected a file name, got a {type(path).__name__}.")
    return Path(path).expanduser()


def is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def inner_suffix(path: Path) -> str:
    """The extension in lower case, or the one before a .gz."""
    return (path.with_suffix("") if is_gzip(path) else path).suffix.lower()


def check_text_name(path: Path) -> None:
    if (suffix := inner_suffix(path)) in BINARY_SUFFIXES:
        raise JpgmError(
            f"{path}: expected a text file here, plain or gzipped, and {suffix} names another kind."
        )


def check_size(path: Path, size: int, most_bytes: int) -> None:
    if size > most_bytes:
        raise TooLargeError(
            f"{path}: it holds more than {format_bytes(most_bytes)}, the limit for this kind of file."
        )


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        raise JpgmError(f"{path}: cannot read it: {getattr(error, 'strerror', None) or error}.") from None


def read_bytes(path: Path, most_bytes: int) -> bytes:
    with reading(path), gzip.open(path) if is_gzip(path) else path.open("rb") as file:
        if path.is_file():
            # Seeking in gzip unpacks without keeping, and stops at the end. Its stated size can be wrong.
            size = file.seek(most_bytes + 1) if is_gzip(path) else path.stat().st_size
            check_size(path, size, most_bytes)
            file.seek(0)
            return file.read(size)
        # A pipe tells its size only by being read.
        data = bytearray()
        while block := file.read(_BLOCK):
            check_size(path, len(data) + len(block), most_bytes)
            data += block
        return bytes(data)


def read_text(path: Path, most_bytes: int, encoding: str | None = None) -> str:
    check_text_name(path)
    return decode(path, read_bytes(path, most_bytes), encoding)


def split_lines(text: str) -> list[str]:
    """Unlike `str.splitlines`, this leaves form feeds and Unicode's separators inside a line."""
    lines = LINE_BREAK.split(text)
    return lines if lines[-1] else lines[:-1]


def decode(path: Path, data: bytes, encoding: str | None) -> str:
    """Decode as a byte-order mark says, or else as `encoding`, which is UTF-8 by default."""
    name = encoding or "utf-8"
    advice = f"name its encoding with encoding=, or on the command line with --encoding {path}=NAME"
    try:
        "".encode(name)
    except (LookupError, TypeError, ValueError):
        raise JpgmError(f"{path}: there is no text encoding {name!r}; {advice}.") from None
    try:
        text, _ = webencodings.decode(data, webencodings.Encoding(name, codecs.lookup(name)), "strict")
    except UnicodeError as error:
        line = 1 + data.count(b"\n", 0, getattr(error, "start", 0))
        raise JpgmError(
            f"{path}, line {line}: it is not {name} text; {advice}, such as cp1252 or gbk, "
            "or save it as UTF-8."
        ) from None
    if "\0" in text:
        raise JpgmError(f"{path}: it holds zero bytes, so it is not {name} text; if it is UTF-16, {advice}.")
    return text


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
    handled = []
    if threading.current_thread() is threading.main_thread() and not jax.distributed.is_initialized():
        handled = [number for number in _STOP_SIGNALS if signal.getsignal(number) is signal.SIG_DFL]
    try:
        for number in handled:
            signal.signal(number, stop)
        yield path
    finally:
        remove()
        for number in handled:
            signal.signal(number, signal.SIG_DFL)
