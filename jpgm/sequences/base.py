"""What Markov chains and hidden Markov models share: a model only says what its scores are."""

import math
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int, PRNGKeyArray

from jpgm.chain import forward_backward
from jpgm.chain.queries import BestPaths, Chains
from jpgm.chain.scores import Scores
from jpgm.core import probabilities
from jpgm.core.checks import check_count
from jpgm.core.errors import JpgmError
from jpgm.core.pytree import Pytree, static
from jpgm.core.ragged import Ragged, as_ragged
from jpgm.core.vocabulary import MISSING, Vocabulary, holds_names, optional_vocabulary, to_ids, to_names
from jpgm.sequences.baum_welch import ChainTask
from jpgm.sequences.gradients import ChainProblem
from jpgm.sequences.training import Training
from jpgm.sequences.trellis import Trellis

# What is observed at each step, and the state where that is known.
Steps = tuple[Any, Int[Array, "..."] | None]


class ChainModel(Pytree):
    """`x` is one sequence or a `Ragged` batch. `hidden` gives any known states, -1 or None elsewhere."""

    log_initial: Float[Array, " state"]
    log_transition: Float[Array, "state state"]
    state_names: Vocabulary | None = static()

    transition_varies: ClassVar[bool] = False
    emission_field: ClassVar[str | None] = None

    @property
    def initial(self) -> Any:
        return probabilities.from_log_table(self.log_initial)

    @property
    def transition(self) -> Any:
        return probabilities.from_log_table(self.log_transition)

    @property
    def states(self) -> tuple[str, ...] | None:
        return self.state_names.names if self.state_names else None

    @property
    def num_states(self) -> int:
        return self.log_initial.shape[-1]

    @property
    def num_parameters(self) -> int:
        return probabilities.count_free(self.log_initial) + probabilities.count_free(self.log_transition)

    def log_prob(self, x: Any, *, hidden: Any = None) -> Array:
        """log P(x), or with `hidden`, log P(x and hidden)."""
        return self.chains(x, hidden).log_partition()

    def marginals(self, x: Any, *, hidden: Any = None) -> Any:
        """P(state at t | all of x), as [time, states]."""
        return self.chains(x, hidden).marginals()

    def pair_marginals(self, x: Any, *, hidden: Any = None) -> Any:
        """P(state at t, state at t + 1 | all of x), as [time - 1, states, states]."""
        return self.chains(x, hidden).pair_marginals()

    def filter(self, x: Any, *, hidden: Any = None) -> Any:
        """P(state at t | x up to t), as [time, states]."""
        return self.chains(x, hidden).filtered()

    def mode(self, x: Any, *, hidden: Any = None) -> Any:
        """The most probable state path (Viterbi). Names in give names out, if the states have any."""
        return self._named_like(x, self.chains(x, hidden).viterbi())

    def posterior_decode(self, x: Any, *, hidden: Any = None) -> Any:
        """The most probable state at each step. Together they may be an impossible path."""
        return self._named_like(x, self.chains(x, hidden).posterior_decode())

    def n_best(self, x: Any, n: int, *, hidden: Any = None) -> BestPaths | list[BestPaths]:
        """The n most probable paths as ids, with log P(x and path) as their scores."""
        return self.chains(x, hidden).n_best(n)

    def entropy(self, x: Any, *, hidden: Any = None) -> Array:
        """The entropy of the posterior over paths, in nats."""
        return self.chains(x, hidden).entropy()

    def sample_posterior(
        self, key: PRNGKeyArray, x: Any, num_samples: int | None = None, *, hidden: Any = None
    ) -> Any:
        """Paths of state ids given x: [time], or [num_samples, time]. In a batch, time comes first."""
        return self.chains(x, hidden).sample(key, num_samples)

    def trellis(self, x: Any) -> Trellis:
        """The textbook tables for one sequence."""
        chains = self.chains(x).single("trellis")
        return Trellis(
            chains.log_alpha(),
            chains.log_beta(),
            chains.marginals(),
            chains.pair_marginals(),
            *chains.log_delta_and_psi(),
        )

    def predict_states(self, x: Any, steps: int = 1) -> Float[Array, "*sequence step state"]:
        """The distribution of the state at each of the next steps."""
        return self._look_ahead(x, check_count("steps", steps))[..., 1:, :]

    def aic(self, x: Any, *, num_parameters: int | None = None) -> float:
        """2 parameters - 2 log P(x); lower is better."""
        return self._penalised_deviance(x, num_parameters, 2)

    def bic(self, x: Any, *, num_parameters: int | None = None) -> float:
        """parameters * log(observed steps) - 2 log P(x); lower is better."""
        observed = max(self.count_observed(self.chains(x).x.values), 1)
        return self._penalised_deviance(x, num_parameters, math.log(observed))

    def decode(self, paths: Any) -> Any:
        """Turn state ids into names."""
        if self.state_names is None:
            raise JpgmError("paths: this model's states have no names.")
        if isinstance(paths, Ragged):
            return Ragged(to_names(paths.values, self.state_names), paths.layout)
        return to_names(paths, self.state_names).tolist()

    def chains(self, x: Any, hidden: Any = None) -> Chains:
        """Check and encode the data for the engine."""
        steps = self.encode_steps(as_ragged("x", x))
        if hidden is not None:
            known = as_ragged("hidden", hidden)
            if known.layout != steps.layout:
                raise JpgmError(
                    f"hidden: expected a state for each step, in lengths {steps.lengths}; "
                    f"got {known.lengths}."
                )
            if steps.values[1] is not None:
                raise JpgmError("hidden: a Markov chain's states are x itself.")
            steps = Ragged(
                (steps.values[0], to_ids("hidden", known, self.state_names, self.num_states)), steps.layout
            )
        return Chains(self, steps, isinstance(x, Ragged), self.num_states)

    @property
    def fixed_transition(self) -> Float[Array, "state state"] | None:
        return None if self.transition_varies else self.log_transition

    def scores(self, values: Steps, restart: Bool[Array, "time lane"]) -> Scores:
        observed, known = values
        transition, evidence = self.score_observations(observed, restart.shape)
        if known is not None:
            state = known[..., None]
            allowed = (state == MISSING) | (state == jnp.arange(self.num_states)[None, None])
            evidence = jnp.where(
                (state >= MISSING) & (state < self.num_states),
                jnp.where(allowed, evidence, -jnp.inf),
                jnp.nan,
            )
        return Scores(self.log_initial, transition, evidence, restart)

    def encode_steps(self, x: Ragged) -> Ragged:
        """Return `Steps`, one for each state in the path."""
        raise NotImplementedError

    def score_observations(self, observed: Any, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """Return the transition and evidence scores of packed steps."""
        raise NotImplementedError

    def count_observed(self, values: Steps) -> int:
        raise NotImplementedError

    # Fitting calls the rest. As they stand here, they suit a model with no emissions.

    def em_task(self, x: Any, **options: Any) -> ChainTask:
        return ChainTask(Training(self, x, **options))

    def gradient_problem(self, x: Any, **options: Any) -> ChainProblem:
        return ChainProblem(self, Training(self, x, **options))

    @property
    def numbers_per_step(self) -> int:
        return self.num_states ** (1 + self.transition_varies)

    def expected_counts(
        self, scores: Scores, observed: Any, real: Array, share: Array | None
    ) -> tuple[Array, Array, Any, Array]:
        """The marginals, the transition counts, the emission statistics and the log normalisers."""
        marginals, transitions, terms = forward_backward.expected_counts(scores)
        return marginals, transitions, None, terms

    def with_emission_updated(self, statistics: Any, pseudocount: Array) -> Self:
        return self

    def with_emission_moved(self, step: Self) -> Self:
        return self

    def emission_log_prior(self, pseudocount: Array) -> Any:
        return 0.0

    def prior_terms(self, observed: Any, shape: tuple[int, ...]) -> Any:
        """What each step adds to the log prior, for each unit of pseudocount that it carries."""
        return 0.0

    def learnt(self) -> Self:
        return self

    def _set_chain(self, initial: Any, transition: Any, states: Iterable[str] | None) -> None:
        log_initial = probabilities.to_log_table("initial", initial, ("states",))
        size = len(log_initial)
        log_transition = probabilities.to_log_table("transition", transition, (size, size))
        vars(self).update(
            log_initial=log_initial,
            log_transition=log_transition,
            state_names=optional_vocabulary("states", states, size),
        )

    def _penalised_deviance(self, x: Any, count: int | None, cost: float) -> float:
        count = self.num_parameters if count is None else check_count("num_parameters", count, least=0)
        return count * cost - 2 * float(np.asarray(self.log_prob(x)).sum(dtype=np.float64))

    def _named_like(self, x: Any, paths: Any) -> Any:
        return self.decode(paths) if self.state_names and holds_names(as_ragged("x", x).values) else paths

    def _look_ahead(self, x: Any, steps: int) -> Float[Array, "*sequence step state"]:
        """The last state's distribution, then that of `steps` more."""
        chains = self.chains(x)
        filtered, layout = chains.filtered().values if chains.batched else chains.filtered(), chains.x.layout
        last = (
            jnp.zeros((len(layout.lengths), self.num_states))
            if not layout.total
            else jnp.asarray(filtered)[layout.ends - 1]
        )
        ahead = _propagate(self, last, layout.lengths == 0, steps)
        return ahead if chains.batched else ahead[0]


@jax.jit(static_argnames="steps")
def _propagate(model: ChainModel, last: Array, empty: Array, steps: int) -> Array:
    def step(now: Array, _: None) -> tuple[Array, Array]:
        after = jnp.matmul(now, jnp.exp(model.log_transition), precision="highest")
        return after / after.sum(axis=-1, keepdims=True), now

    first = jnp.where(empty[:, None], jnp.exp(model.log_initial)[None], step(last, None)[0])
    return jnp.concatenate([last[None], lax.scan(step, first, length=steps)[1]]).swapaxes(0, 1)
