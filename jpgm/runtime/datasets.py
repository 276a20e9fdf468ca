"""All the data of a fit, whether it lies in memory, comes from a stream, or is shared among processes."""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

import jax
import numpy as np

from jpgm.core.errors import JpgmError, NoDataError, located
from jpgm.core.tracing import require_eager
from jpgm.data.samples import Given, Sample, count_items
from jpgm.data.types import Chunks
from jpgm.runtime import processes
from jpgm.runtime.devices import spans_processes
from jpgm.runtime.executor import add_up
from jpgm.runtime.streams import pieces

Part = TypeVar("Part")
Value = TypeVar("Value")


def check_options(function: Callable[..., object], options: Iterable[str], work: str) -> None:
    known = inspect.signature(function).parameters
    takes_any = any(own.kind is own.VAR_KEYWORD for own in known.values())
    if not takes_any and (unknown := set(options) - known.keys()):
        raise JpgmError(f"{min(unknown)}: {work} has no such option.")


class Dataset(Generic[Part]):
    """Data in parts: one if it is in memory, one for each chunk of a stream, and those of other processes.

    A stream is read afresh in every pass. Reductions take in all parts of all processes, so every process
    must make the same calls. The functions that they are given must not reduce in their turn.
    """

    def __init__(
        self, read: Callable[[], Iterable[tuple[str, Part]]], is_stream: bool, is_shared: bool
    ) -> None:
        """`read` gives this process's parts, each with its name in a message."""
        self._read, self.is_stream, self._is_shared = read, is_stream, is_shared

    @staticmethod
    def of(
        x: object, hidden: object = None, sample_weight: object = None, cut: bool = False
    ) -> "Dataset[Given]":
        """The data as the user gave it. With `cut`, a memory-mapped array is a stream too."""
        if not (cut or isinstance(x, Chunks)):
            name = f"in process {processes.own_number()}" * spans_processes()
            return Dataset(lambda: [(name, Given(x, hidden, sample_weight))], False, spans_processes())
        counts: set[int] = set()

        def read() -> Iterator[tuple[str, Given]]:
            count = 0
            for piece in pieces(x, {"hidden": hidden, "sample_weight": sample_weight}):
                count += count_items(piece.x)
                yield piece.name, Given(piece.x, **piece.options)
            counts.add(count)
            if len(counts) > 1:
                raise JpgmError("x: its source gave other data on a later pass; each pass must start afresh.")

        return Dataset(read, True, spans_processes())

    @staticmethod
    def local(part: Value) -> "Dataset[Value]":
        """One part that is all the data, also if every process holds a copy."""
        return Dataset(lambda: [("", part)], False, False)

    @property
    def is_whole(self) -> bool:
        """Whether one part in memory is all the data."""
        return not (self.is_stream or self._is_shared)

    def __iter__(self) -> Iterator[Part]:
        """This process's parts."""
        return (part for _, part in self._read())

    def map(self, function: Callable[[Part], Value]) -> "Dataset[Value]":
        """Convert each part: now if it is in memory, else on every pass. A stream skips its empty parts."""
        parts: list[tuple[str, Value]] = []
        read = functools.partial(self._each, function)
        # A process with a stream takes part too, as another may hold its share in memory.
        self._gathered(lambda: parts.extend(() if self.is_stream else read()), "map")
        return Dataset(read if self.is_stream else lambda: parts, self.is_stream, self._is_shared)

    def read(
        self: "Dataset[Given]", reader: Callable[..., Value], known: Callable[[], Value] | None = None
    ) -> "Dataset[Value]":
        """Like `map`, with `reader(x, hidden=..., sample_weight=...)`, which need not take the last two.

        If the data is whole it was its own `sample`, and `known` saves reading it a second time.
        """
        if known and self.is_whole:
            return Dataset.local(known())

        def read_part(part: Given) -> Value:
            aligned = {name: own for name, own in part._asdict().items() if name != "x" and own is not None}
            check_options(reader, aligned, "fitting this model")
            return reader(part.x, **aligned)

        return self.map(read_part)

    def reduce(self, function: Callable[[Part], Value], combine: Callable[[Value, Value], Value]) -> Value:
        """Combine a value from each part, in the order of chunks and processes. It must be plain data."""

        def own() -> Value:
            values = (value for _, value in self._each(function))
            for first in values:
                return functools.reduce(combine, values, first)
            raise NoDataError("x: it has nothing to learn from.")

        return functools.reduce(combine, self._gathered(own, getattr(function, "__name__", "")))

    def sum(self, function: Callable[[Part], Value]) -> Value:
        """Add up pytrees of arrays, in float64 if there are several."""
        return self._reduce_leaves(function, lambda a, b: add_up([a, b]))

    def min(self, function: Callable[[Part], Value]) -> Value:
        return self._reduce_leaves(function, np.minimum)

    def max(self, function: Callable[[Part], Value]) -> Value:
        return self._reduce_leaves(function, np.maximum)

    def require_one_process(self, what: str) -> None:
        if self._is_shared:
            raise JpgmError(f"spread: {what} would see only this process's data.")

    def agreed(self, tree: Value) -> Value:
        """The first process's numbers, where the processes might each have their own."""
        return processes.first(tree) if self._is_shared else tree

    def sample(self: "Dataset[Given]", kind: Sample) -> Given:
        """The data itself if it is whole, or else a sample in memory that is the same in every process.

        A sample that holds all of the data takes its place, so that the fit goes on as it would in memory.
        """
        if self.is_whole:
            return next(iter(self))
        rng = np.random.default_rng(processes.own_number())
        sample, is_all = kind.finish(self.reduce(functools.partial(kind.draw, rng), kind.merge))
        if is_all:
            self._read, self.is_stream, self._is_shared = lambda: [("", sample)], False, False
        return sample

    def _each(self, function: Callable[[Part], Value]) -> Iterator[tuple[str, Value]]:
        for name, part in self._read():
            try:
                with located(name):
                    value = function(part)
            except NoDataError:
                if not self.is_stream:
                    raise
            else:
                yield name, value

    def _gathered(self, compute: Callable[[], Value], purpose: str) -> list[Value]:
        return processes.gathered(compute, purpose) if self._is_shared else [compute()]

    def _reduce_leaves(self, function: Callable[[Part], Value], combine: Callable[..., object]) -> Value:
        """Only numbers travel, since a model's structure may hold functions."""
        if self.is_whole:
            return function(next(iter(self)))
        require_eager(
            "optimizer: its own line search cannot run on a stream or across processes; the default's can."
        )
        structure = jax.tree.structure(None)

        def leaves(part: Part) -> list[object]:
            nonlocal structure
            found, structure = jax.tree.flatten(function(part))
            return jax.device_get(found)

        total = self.reduce(leaves, lambda a, b: list(map(combine, a, b)))
        return jax.tree.unflatten(structure, total)
