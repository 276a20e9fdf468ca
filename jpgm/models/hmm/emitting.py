"""What the chain models with emissions share."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Array

from jpgm.core.checks import report_impossible
from jpgm.core.display import shown_briefly
from jpgm.core.tracing import value_check
from jpgm.data.sequences.ragged import Ragged
from jpgm.data.types import Row, Sequences
from jpgm.emissions.base import Emission
from jpgm.emissions.unseen import strict_log_prob, warn_unseen
from jpgm.models.hmm import stream
from jpgm.models.hmm.base import ChainModel


@shown_briefly
class Draw(NamedTuple):
    states: Array
    observations: Any


class EmittingModel(ChainModel):
    emission: Emission

    @property
    def num_parameters(self) -> int:
        """The free parameters, which `aic` and `bic` count."""
        return super().num_parameters + self.emission.num_parameters

    def encode(self, x: Sequences) -> Any:
        """x in a form that passes through `jit`: symbols as ids, and real numbers with all their digits."""
        steps = self._read_steps(x)
        values = self.emission.portable(self.emission.encode(steps))
        return steps.replace(values=values, columns=None) if isinstance(x, Ragged) else values

    def start_stream(self) -> stream.Stream:
        """The state of a filter that has seen nothing."""
        return stream.start(self._query_scorer)

    def advance(self, state: stream.Stream, observation: Row) -> stream.Stream:
        """Filter one more observation, given the state from `start_stream` or the last call."""
        after = stream.advance(self._query_scorer, state, self.emission.encode(self.schema.step(observation)))
        _report(state, after)
        return after

    def _strictly(self, log_prob: Callable[[Self], Array]) -> Array:
        return strict_log_prob(self.emission, lambda own: log_prob(self.replace(emission=own)), "sequence")


@value_check
def _report(before: stream.Stream, after: stream.Stream) -> None:
    report_impossible(np.isnan(after.filtered[:1]), batched=False)
    if np.isneginf(after.log_prob) and np.isfinite(before.log_prob):
        warn_unseen("this step")
