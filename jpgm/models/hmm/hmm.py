"""The hidden Markov model."""

from collections.abc import Iterable
from typing import Any, Self

from jax import Array
from jaxtyping import PRNGKeyArray

from jpgm.core.checks import key_first
from jpgm.core.errors import JpgmError
from jpgm.core.zeros import Factored
from jpgm.data.ragged import Ragged
from jpgm.data.vocabulary import Label
from jpgm.emissions.base import Emission, take_over
from jpgm.inference.chain import forward_backward
from jpgm.inference.chain.queries import Chains
from jpgm.inference.chain.scores import Scores
from jpgm.learning.em import MAX_ITERATIONS, TOLERANCE
from jpgm.learning.fit import Fit, Prior
from jpgm.models.hmm.drawing import draw
from jpgm.models.hmm.emitting import Draw, EmittingModel
from jpgm.models.hmm.learning import estimation as hmm_learning


class HMM(EmittingModel):
    """P(x, z) = initial[z_0] * product of transition[z_(t-1), z_t] * product of emission(x_t | z_t)."""

    def __init__(
        self, initial: Any, transition: Any, emission: Emission, states: Iterable[Label] | None = None
    ) -> None:
        self._set_chain(initial, transition, states)
        emission, schema = take_over(emission, self.state_names, "jpgm.Categorical(probs)")
        if emission.num_states != self.num_states:
            raise JpgmError(
                f"emission: it has {emission.num_states} states, and `initial` has {self.num_states}."
            )
        vars(self).update(emission=emission, schema=schema)

    @classmethod
    def estimate(
        cls,
        x: Any,
        hidden: Any,
        *,
        emission: type[Emission] | None = None,
        num_states: int | None = None,
        prior: Prior | None = None,
        **options: Any,
    ) -> Self:
        """The best model for sequences whose states are all known. `options` go to the emission family."""
        return hmm_learning.estimate(cls, x, hidden, emission, num_states, prior, options)

    @classmethod
    @key_first
    def fit(
        cls,
        key: PRNGKeyArray,
        x: Any,
        num_states: int | None = None,
        *,
        emission: type[Emission] | None = None,
        hidden: Any = None,
        prior: Prior | None = None,
        restarts: int = 12,
        max_iterations: int = MAX_ITERATIONS,
        tolerance: float = TOLERANCE,
        **options: Any,
    ) -> Fit[Self]:
        """Learn from scratch: try `restarts` starts together, and finish Baum-Welch on the best few."""
        starts = hmm_learning.starts(cls, key, x, hidden, emission, num_states, prior, restarts, options)
        return hmm_learning.best_fit(starts, x, hidden, prior, max_iterations, tolerance)

    @key_first
    def sample(self, key: PRNGKeyArray, length: int, num_samples: int | None = None) -> Draw:
        """State ids and observations: [length, ...], or [num_samples, length, ...]."""
        states, observations = draw(_emit, self, key, length, num_samples, (0, 0))
        return Draw(self._as_drawn(states), self.emission.decode(observations))

    def predict_observations(self, x: Any, steps: int = 1) -> Any:
        """For each of the next steps: the symbols' probabilities, or else the mean and covariance."""
        return self.emission.forecast(self.predict_states(x, steps))

    def chains(self, x: Any, hidden: Any = None) -> Chains:
        chains = super().chains(x, hidden)
        return chains._replace(for_posterior=lambda steps: (self.emission.for_posterior(steps[0]), steps[1]))

    def encode_steps(self, x: Ragged) -> Ragged:
        return Ragged((self.emission.encode(x), None), x.layout)

    def score_observations(self, observed: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
        return self.log_transition, self._log_emissions(observed).reshape(*shape, self.num_states)

    def factor_observations(self, observed: Array, shape: tuple[int, ...]) -> tuple[Factored, Factored]:
        return self.factored("log_transition"), self._factored_emissions(observed, (*shape, self.num_states))

    def expected_counts(
        self, scores: Scores, observed: Array, real: Array, share: Array | None
    ) -> tuple[Array, Array, Any, Array]:
        marginals, transitions, terms = forward_backward.expected_counts(scores)
        return marginals, transitions, self._statistics(observed, real, marginals, share), terms

    def describe_state(self, state: int) -> str:
        return self.emission.describe(state)

    def __repr__(self) -> str:
        return f"HMM({self.num_states} states, {type(self.emission).__name__})"


def _emit(model: HMM, key: PRNGKeyArray, paths: Array) -> tuple[Array, Array]:
    observations = model.emission.sample(key, paths.ravel())
    return paths, observations.reshape(*paths.shape, *observations.shape[1:])
