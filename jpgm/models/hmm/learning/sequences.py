"""The sequences that a chain learns from: packed into chunks, or read from a memory map in windows."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, Protocol, Self, cast

import jax
import numpy as np

from jpgm.core.errors import JpgmError, NoDataError, located
from jpgm.core.tracing import require_eager
from jpgm.data.sequences.ragged import Ragged, as_ragged
from jpgm.data.types import Labels, Sequences
from jpgm.emissions.base import Emission, find_missing
from jpgm.inference.chain import short
from jpgm.inference.chain.queries import Chains
from jpgm.models.hmm.scoring import StateScorer, Steps
from jpgm.runtime import streams
from jpgm.runtime.devices import is_on_accelerator
from jpgm.runtime.executor import Chunked, cut_for_models
from jpgm.runtime.rows import encode_on_device
from jpgm.runtime.sequences import ChunkedSequences, PackedSteps, pack


class Chain(Protocol):
    """What learning needs of a Markov chain or an HMM."""

    @property
    def _scorer(self) -> StateScorer: ...

    @property
    def _has_plain_steps(self) -> bool: ...

    def _plain(self, x: Ragged) -> Ragged: ...

    def _read_steps(self, x: Sequences) -> Ragged: ...

    def _read_chains(self, x: Sequences, hidden: Labels | None = None) -> Chains: ...

    def replace(self, **changes: object) -> Self: ...


class TrainingSequences:
    """One long memory-mapped sequence also has `windows`, with which EM never loads it whole."""

    def __init__(self, model: Chain, x: Sequences, hidden: Labels | None) -> None:
        given = model._read_steps(x)
        self._x = model._plain(given)
        footprint = self.footprint = model._scorer.footprint
        message = "model: fitting checks its progress on the host, so it cannot run under jit, vmap or grad"
        require_eager(f"{message}; model.em_step can.", model, given.values)
        chains = self._chains = functools.cache(
            lambda: model._read_chains(given if model._has_plain_steps else x, hidden)
        )

        def steps() -> Ragged:
            return chains().x

        self.steps = steps
        is_windowed = is_long_and_mapped(x) and model._has_plain_steps
        self.windows = MappedWindows(model, x, hidden) if is_windowed else None
        if self.windows:
            self.size = self.windows.count_observed()
        else:
            self.size = int(count_observed(steps().values)) if self.may_miss else steps().layout.total
        if not given.layout.total:
            raise NoDataError("x: it has no observed step to learn from.")
        emission = (
            None if model._scorer.emits_on_arcs or not model._has_plain_steps else model._scorer.emission
        )
        source: Any = x.values if isinstance(x, Ragged) else x

        def cut(count: int) -> Chunked[PackedSteps]:
            placements = pack(steps().layout, footprint.times(count))
            if not (emission and is_on_accelerator(x) and source.shape == given.values.shape):
                return ChunkedSequences(steps(), placements, keep=True)
            known = ChunkedSequences(Ragged(steps().values[1], steps().layout), placements)

            def on_device(index: int) -> PackedSteps:
                chunk, observed = (
                    known[index],
                    encode_on_device(emission.encode, source, placements[index].step),
                )
                return chunk._replace(values=(observed, chunk.values))

            return Chunked(on_device, len(placements), keep=True)

        self.chunks = cut_for_models(cut)

    @functools.cached_property
    def row(self) -> PackedSteps | None:
        """All steps in one row, if they are few."""
        return short.in_one_row(self._chains().x) if not self.windows and self._chains().is_short() else None

    @property
    def may_miss(self) -> bool:
        return bool(self.windows) or cast(StateScorer, self._chains().scorer).may_miss

    def prepare(self, emission: Emission) -> Emission:
        """`emission.for_data`, with the lowest floors of stretches that fit in memory."""
        # A stream passes over a part without observations.
        if not self.size:
            raise NoDataError("x: it has no observed step to learn from.")
        prepared = map(emission.for_data, self.windows.stretches() if self.windows else [self._x])
        return functools.reduce(functools.partial(jax.tree.map, np.minimum), prepared)


class MappedWindows(Sequence[PackedSteps]):
    """Each window begins with the last state of the one before, and does not count that step again."""

    def __init__(self, model: Chain, x: Sequences, hidden: Labels | None) -> None:
        self._model, self._values = model, as_ragged("x", x).values
        self._hidden = None if hidden is None else as_ragged("hidden", hidden).values
        # An ArcHMM has one state more than it has observations.
        self._extra = int(model._scorer.emits_on_arcs)
        states = len(self._values) + self._extra
        if self._hidden is not None and len(self._hidden) != states:
            raise JpgmError(f"hidden: expected {states:,} states, got {len(self._hidden):,}.")
        self._length = max(streams.PIECE_VALUES // max(*model._scorer.footprint, self._values[0].size), 64)
        self._starts = range(0, states - 1, self._length - 1)

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: Any) -> Any:
        start = self._starts[index]
        hidden = None if self._hidden is None else self._hidden[start : start + self._length]
        with located(f"counting from step {start:,}"):
            steps = self._model._read_chains(self._observed(start), hidden).x
        place = np.arange(steps.layout.total)[:, None]
        values = jax.tree.map(lambda leaf: np.asarray(leaf)[:, None], steps.values)
        return PackedSteps(values, place + start == 0, (place > 0) | (start == 0))

    def count_observed(self) -> int:
        real = (jax.tree.map(lambda leaf, own=own: leaf[own.real], own.values) for own in self)
        return int(sum(map(count_observed, real)))

    def stretches(self) -> Iterator[Ragged]:
        return (as_ragged("x", self._observed(start)) for start in self._starts)

    def _observed(self, start: int) -> np.ndarray:
        return self._values[start : start + self._length - self._extra]


def is_long_and_mapped(x: Sequences) -> bool:
    return streams.is_large_and_mapped(x) and not streams.is_cut(x, of_sequences=True)


def count_observed(steps: Steps) -> Any:
    """A Markov chain observes its states."""
    return (~find_missing(steps[1] if steps[0] is None else steps[0])).sum()
