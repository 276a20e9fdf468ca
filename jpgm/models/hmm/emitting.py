"""What the chain models with emissions share."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jpgm.core.checks import report_impossible
from jpgm.core.display import shown_briefly
from jpgm.core.errors import JpgmError
from jpgm.core.tracing import has_tracers
from jpgm.core.zeros import Factored, probe_of
from jpgm.data.ragged import Ragged
from jpgm.emissions.base import Emission, factor_observed, find_missing, score_observed, tally_observed
from jpgm.emissions.unseen import strict_log_prob, warn_unseen
from jpgm.models.hmm import stream
from jpgm.models.hmm.base import ChainModel, Steps


@shown_briefly
class Draw(NamedTuple):
    states: Array
    observations: Any


class EmittingModel(ChainModel):
    emission: Emission

    emission_field: ClassVar[str | None] = "emission"

    @property
    def num_parameters(self) -> int:
        return super().num_parameters + self.emission.num_parameters

    def encode(self, x: Any) -> Any:
        """What passes through `jit` whole: symbols as ids, and real numbers with all their digits."""
        steps = self.steps(x)
        values = self.emission.portable(self.emission.encode(steps))
        return steps.replace(values=values, columns=None) if isinstance(x, Ragged) else values

    def start_stream(self) -> stream.Stream:
        """The state of a filter that has seen nothing."""
        return stream.start(self)

    def advance(self, state: stream.Stream, observation: Any) -> stream.Stream:
        """Filter one more observation."""
        after = stream.advance(
            self.with_traced_zeros(), state, self.emission.encode(self.schema.step(observation))
        )
        if not has_tracers(after):
            report_impossible(np.isnan(after.filtered[:1]), batched=False)
            if np.isneginf(after.log_prob) and np.isfinite(state.log_prob):
                warn_unseen("this step")
        return after

    def with_traced_zeros(self) -> Self:
        return self.replace(emission=self.emission.with_traced_zeros())

    def count_observed(self, values: Steps) -> int:
        return int(np.sum(~find_missing(values[0])))

    def with_emission_updated(self, statistics: Any, pseudocount: Array) -> Self:
        return self.replace(
            emission=self.emission.update(self.emission.with_pseudocounts(statistics, pseudocount))
        )

    def with_emission_moved(self, step: Self) -> Self:
        return self.replace(emission=self.emission.moved(step.emission))

    def emission_log_prior(self, pseudocount: Array) -> Any:
        return self.emission.log_prior(pseudocount)

    def prior_terms(self, observed: Array, shape: tuple[int, ...]) -> Any:
        if not self.emission.prior_follows_data:
            return 0.0
        scores = self.score_observations(observed, shape)[1]
        return jnp.where(scores > -jnp.inf, scores, 0).sum(axis=-1)

    def for_data(self, x: Ragged) -> Self:
        return self.replace(emission=self.emission.for_data(x))

    def learnt(self) -> Self:
        return self.replace(emission=self.emission.learnt())

    def _strictly(self, log_prob: Callable[[Self], Array]) -> Array:
        return strict_log_prob(self.emission, lambda own: log_prob(self.replace(emission=own)), "sequence")

    def _factored_emissions(self, observed: Array, shape: tuple[int, ...]) -> Factored:
        if probe_of(self.emission) is None:
            return Factored(self._log_emissions(observed).reshape(shape))
        return factor_observed(self.emission, lax.collapse(observed, 0, 2)).map(lambda x: x.reshape(shape))

    def _log_emissions(self, observed: Array) -> Array:
        def score(x: Array) -> Array:
            scores, wanted = self.emission.log_prob(x), (len(x), self.emission.num_states)
            if scores.shape != wanted:
                raise JpgmError(
                    f"emission: for x of the shape {list(x.shape)}, its log_prob gave {list(scores.shape)}, "
                    f"not [steps, states], {list(wanted)}."
                )
            return scores

        return score_observed(score, lax.collapse(observed, 0, 2))

    def _statistics(self, observed: Array, real: Array, weights: Array, share: Array | None) -> Any:
        weights = weights.reshape(real.size, -1)
        if share is not None and self.emission.prior_follows_data:
            # What a state cannot emit is a structural zero.
            weights = weights + jnp.where(self._log_emissions(observed) > -jnp.inf, share, 0)
        x = lax.collapse(observed, 0, 2)
        return tally_observed(self.emission, x, jnp.where(real.reshape(-1, 1), weights, 0))
