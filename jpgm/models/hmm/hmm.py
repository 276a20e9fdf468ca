"""The hidden Markov model."""

import functools
from collections.abc import Iterable
from typing import Any, Self

from jaxtyping import Array, PRNGKeyArray

from jpgm.core.checks import key_first
from jpgm.core.errors import JpgmError
from jpgm.core.types import Label, Numbers
from jpgm.data.chunks import Chunks
from jpgm.data.sequences.ragged import Ragged
from jpgm.data.types import Labels, Sequences
from jpgm.emissions.base import Emission, take_over
from jpgm.inference.chain.queries import Chains
from jpgm.learning.em import MAX_ITERATIONS, TOLERANCE, fit_from_starts
from jpgm.learning.fit import Fit, Prior
from jpgm.models.hmm.drawing import draw
from jpgm.models.hmm.emitting import Draw, EmittingModel
from jpgm.models.hmm.learning import estimation
from jpgm.models.hmm.learning.baum_welch import BaumWelch
from jpgm.models.hmm.scoring import StateScorer
from jpgm.runtime.datasets import Dataset


class HMM(EmittingModel):
    """A hidden Markov model.

    P(x, z) = initial[z_0] * prod transition[z_(t-1), z_t] * prod emission(x_t | z_t).

    Args:
        initial: [states].
        transition: [from, to].
        emission: A distribution for each state.
        states: Their names.

    Example:
        >>> import jpgm
        >>> hmm = jpgm.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], jpgm.Gaussian([0.0, 5.0], [1.0, 1.0]))
        >>> print(hmm.mode([0.2, -0.4, 5.1, 4.7]))
        [0 0 1 1]
    """

    def __init__(
        self, initial: Numbers, transition: Numbers, emission: Emission, states: Iterable[Label] | None = None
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
        x: Sequences | Chunks,
        hidden: Labels | Chunks,
        *,
        emission: type[Emission] | None = None,
        num_states: int | None = None,
        prior: Prior | None = None,
        **options: object,
    ) -> Self:
        """The best model for sequences whose states are all known.

        Args:
            x: One sequence [time, ...], a `Ragged` batch, or `Chunks` of either.
            hidden: The state of each step, as a name or an id.
            emission: A family. By default `Gaussian` for floats, and `Categorical` for names and ids.
            num_states: With ids, how many there are, if more than `hidden` shows.
            prior: Pseudocounts.
            **options: For the family, such as a Gaussian's `kind` or a Categorical's `symbols`.
        """
        return estimation.estimate(cls, Dataset.of(x, hidden), emission, num_states, prior, options)

    @classmethod
    @key_first
    def fit(
        cls,
        key: PRNGKeyArray,
        x: Sequences | Chunks,
        num_states: int | None = None,
        *,
        emission: type[Emission] | None = None,
        hidden: Labels | Chunks | None = None,
        prior: Prior | None = None,
        restarts: int = 12,
        max_iterations: int = MAX_ITERATIONS,
        tolerance: float = TOLERANCE,
        **options: object,
    ) -> Fit[Self]:
        """Learn from scratch: try `restarts` starts together, and finish Baum-Welch on the best few.

        Args:
            x: One sequence [time, ...], a `Ragged` batch, or `Chunks` of either. Steps may be missing.
            emission: A family. By default `Gaussian` for floats, and `Categorical` for names and ids.
            hidden: Any known states, with -1 or None at the other steps.
            prior: Pseudocounts.
            **options: For the family, such as a Gaussian's `kind` or a Categorical's `symbols`.

        Returns:
            The best fit. `max_iterations` and `tolerance` end it as in `fit_em`.
        """
        data, learner = Dataset.of(x, hidden), BaumWelch.checked(prior, ())
        shown = estimation.sample(data, emission, options)
        starts = estimation.starts(
            cls, key, shown, emission, num_states, learner.prior["emission"], restarts, options
        )
        sample, observed = (
            learner.read(starts[0], shown.x, shown.hidden),
            starts[0]._read_chains(shown.x).x.values[0],
        )
        return fit_from_starts(
            learner,
            data.read(functools.partial(learner.read, starts[0]), lambda: sample),
            starts,
            max_iterations,
            tolerance,
            None if data.is_whole else sample,
            lambda model: model.emission.has_collapsed(observed),
        )

    @key_first
    def sample(self, key: PRNGKeyArray, length: int, num_samples: int | None = None) -> Draw:
        """Draw `states` [length] as ids and `observations` [length, ...]; `num_samples` adds a first axis."""
        states, observations = draw(_emit, self, key, length, num_samples, (0, 0))
        return Draw(self._as_drawn(states), self.emission.decode(observations))

    def predict_observations(self, x: Sequences, steps: int = 1) -> Any:
        """For the next `steps`: the symbols' probabilities [steps, symbols], or means and covariances."""
        return self.emission.forecast(self.predict_states(x, steps))

    def _read_chains(self, x: Sequences, hidden: Labels | None = None) -> Chains:
        chains = super()._read_chains(x, hidden)
        return chains._replace(for_posterior=lambda steps: (self.emission.for_posterior(steps[0]), steps[1]))

    def _encode_steps(self, x: Ragged) -> Ragged:
        return Ragged((self.emission.encode(x), None), x.layout)

    @property
    def _scorer(self) -> StateScorer:
        return StateScorer(self.log_initial, self.log_transition, self.emission)

    def _describe_state(self, state: int) -> str:
        return self.emission.describe(state)

    def __repr__(self) -> str:
        return f"HMM({self.num_states} states, {type(self.emission).__name__})"


def _emit(model: HMM, key: PRNGKeyArray, paths: Array) -> tuple[Array, Array]:
    observations = model.emission.sample(key, paths.ravel())
    return paths, observations.reshape(*paths.shape, *observations.shape[1:])
