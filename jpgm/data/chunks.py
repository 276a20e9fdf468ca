"""Data that arrives a part at a time."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

from jpgm.core.errors import JpgmError


class Chunks:
    """`source` is a collection of chunks, or a function that returns a new iterator over them on each call.

    Each chunk is a batch of whole rows, sequences or documents, in any form that the model takes.
    """

    def __init__(self, source: Iterable[Any] | Callable[[], Iterable[Any]]) -> None:
        if isinstance(source, Iterator):
            raise JpgmError(
                "source: an iterator can be read only once; pass a function that makes it, as in "
                "jpgm.Chunks(lambda: (read(path) for path in paths))."
            )
        self._source = source if callable(source) and not isinstance(source, Iterable) else _checked(source)
        self._last: Any = None

    def __iter__(self) -> Iterator[Any]:
        chunks = iter(self._source if isinstance(self._source, Iterable) else _checked(self._source()))
        if chunks is self._last:
            raise JpgmError("source: it returned the same iterator again; each call must make a new one.")
        self._last = chunks
        return chunks

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise self.refusal()

    def __repr__(self) -> str:
        return "Chunks(read as you iterate)"

    @staticmethod
    def refusal() -> JpgmError:
        return JpgmError(
            "x: only log_prob, marginals, mode and jpgm.fit_em take Chunks, and a result must be iterated. "
            "To learn from scratch, fit one chunk and pass that model to jpgm.fit_em."
        )


def _checked(chunks: Any) -> Iterable[Any]:
    if isinstance(chunks, str | bytes) or hasattr(chunks, "shape") or not isinstance(chunks, Iterable):
        raise JpgmError(
            f"source: expected chunks, or a function that gives them; got a {type(chunks).__name__}."
        )
    return chunks
