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
        is_data = isinstance(source, str | bytes) or hasattr(source, "shape")
        if is_data or not (callable(source) or isinstance(source, Iterable)):
            raise JpgmError(
                f"source: expected a list of chunks or a function, got a {type(source).__name__}."
            )
        self._source = source

    def __iter__(self) -> Iterator[Any]:
        return iter(self._source if isinstance(self._source, Iterable) else self._source())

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
