"""What Markov chains and hidden Markov models share: a model only says what its scores are."""

import math
from collections.abc import Callable, Collection, Iterable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jpgm.core import probabilities
from jpgm.core.checks import check_count
from jpgm.core.display import Rows, Tabulated, is_distribution, likeliest, names_or_ids
from jpgm.core.errors import JpgmError
from jpgm.core.pytree import parameter
from jpgm.core.tracing import is_traced
from jpgm.core.zeros import Factored, KeepsZeros, Zeros, named_zeros, probe_of, steep_where_impossible
from jpgm.data.alignment import axis_labels, by_label
from jpgm.data.arrays import holds_names
from jpgm.data.categories import to_ids
from jpgm.data.long_tables import Source
from jpgm.data.ragged import Ragged, for_each_step
from jpgm.data.schema import Schema
from jpgm.data.vocabulary import Label, check_size, optional_vocabulary
from jpgm.emissions.base import find_missing
from jpgm.inference.chain import forward_backward
from jpgm.inference.chain.queries import Chains
from jpgm.inference.chain.scores import FactoredScores, Scores
from jpgm.learning.fit import Prior
from jpgm.models.hmm.learning.baum_welch import ChainTask, mapped_log_prob
from jpgm.models.hmm.learning.gradients import ChainProblem
from jpgm.models.hmm.learning.training import Training
from jpgm.models.hmm.mapped import is_long_and_mapped
from jpgm.models.hmm.trellis import Trellis
from jpgm.models.path_queries import PathQueries
from jpgm.runtime import processes
from jpgm.runtime.streams import streaming

# What is observed at each step, and the state where that is known.
Steps = tuple[Any, Int[Array, "..."] | None]


class ChainModel(KeepsZeros, PathQueries, Tabulated):
    log_initial: Float[Array, " state"]
    log_transition: Float[Array, "state state"]

    transition_varies: ClassVar[bool] = False
    emission_field: ClassVar[str | None] = None
    kept_when_rebuilt = ("schema",)

    @parameter
    def initial(self) -> Any:
        """P(first state)."""
        return self.exponentiated("log_initial")

    @parameter
    def transition(self) -> Any:
        """P(next state | state), as [from, to]."""
        return self.exponentiated("log_transition")

    @property
    def states(self) -> tuple[Label, ...] | None:
        """The states' names, or None if they are only ids."""
        return self.state_names.names if self.state_names else None

    @property
    def num_states(self) -> int:
        return self.log_initial.shape[-1]

    @property
    def num_parameters(self) -> int:
        return probabilities.count_free(self.log_initial) + probabilities.count_free(self.log_transition)

    @streaming
    def log_prob(self, x: Any, hidden: Any = None) -> Array:
        """log P(x), or with `hidden`, log P(x and hidden)."""
        if is_long_and_mapped(x) and not is_traced(self):
            shape, dtype = (1,) if isinstance(x, Ragged) else (), self.log_initial.dtype
            return self._strictly(
                lambda own: jax.device_put(np.full(shape, mapped_log_prob(own, x, hidden), dtype))
            )
        chains = self.chains(x, hidden)
        return self._strictly(lambda own: own._log_prob(chains._replace(scorer=own.with_traced_zeros())))

    def _strictly(self, log_prob: Callable[[Self], Array]) -> Array:
        return log_prob(self)

    def _log_prob(self, chains: Chains) -> Array:
        terms, xp = chains.log_normalisers(), jnp if is_traced(self, chains.x) else np
        # An unobserved step adds exactly 0. Its rounding is biased, and would build up over a long gap.
        noise = xp.abs(terms) < 8 * np.finfo(terms.dtype).eps
        for values in jax.tree.leaves(chains.x):
            noise &= find_missing(values)
        totals = chains.x.layout.sums(
            terms - xp.where(noise, terms if xp is np else lax.stop_gradient(terms), 0)
        )
        totals = steep_where_impossible(totals, probe_of(chains.scorer))
        return jax.device_put(totals if chains.batched else totals[0])

    @streaming
    def filter(self, x: Any, *, hidden: Any = None) -> Any:
        """P(state at t | x up to t), as [time, states]."""
        return self.chains(x, hidden).filtered()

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

    def chains(self, x: Any, hidden: Any = None) -> Chains:
        given = self.steps(x)
        steps = self.encode_steps(given)
        if hidden is not None:
            known = for_each_step("hidden", hidden, given if given.layout == steps.layout else steps)
            if steps.values[1] is not None:
                raise JpgmError("hidden: a Markov chain's states are x itself.")
            steps = Ragged(
                (steps.values[0], to_ids("hidden", known, self.state_names, self.num_states)), steps.layout
            )
        steps = steps.with_source(Source(given.source.keys))
        return Chains(self.with_traced_zeros(), steps, isinstance(x, Ragged), self.num_states)

    @property
    def fixed_transition(self) -> Float[Array, "state state"] | None:
        return None if self.transition_varies else self.log_transition

    def scores(self, values: Steps, restart: Bool[Array, "time lane"]) -> Scores:
        observed, known = values
        if (probe := probe_of(self)) is not None:
            moves_and_evidence = self.factor_observations(observed, restart.shape)
            return (
                FactoredScores(self.factored("log_initial"), *moves_and_evidence, probe)
                .scores(restart)
                .given(known)
            )
        transition, evidence = self.score_observations(observed, restart.shape)
        return Scores(self.log_initial, transition, evidence, restart).given(known)

    def encode_steps(self, x: Ragged) -> Ragged:
        """Return `Steps`, one for each state in the path."""
        raise NotImplementedError

    def score_observations(self, observed: Any, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """Return the transition and evidence scores of packed steps."""
        raise NotImplementedError

    def factor_observations(self, observed: Any, shape: tuple[int, ...]) -> tuple[Factored, Factored]:
        """Like `score_observations`, for a model with traced zeros."""
        return self.factored("log_transition"), Factored(self.score_observations(observed, shape)[1])

    def with_traced_zeros(self) -> Self:
        return self

    def count_observed(self, values: Steps) -> int:
        raise NotImplementedError

    # Fitting calls the rest. As they stand here, they suit a model with no emissions.

    def em_task(self, x: Any, hidden: Any, prior: Prior | None, frozen: Collection[str]) -> ChainTask:
        return ChainTask(Training(self, x, hidden, prior, frozen, may_stay_mapped=True))

    def gradient_problem(
        self, x: Any, hidden: Any, prior: Prior | None = None, frozen: Collection[str] = ()
    ) -> ChainProblem:
        with processes.together():
            training = Training(self, x, hidden, prior, frozen)
        return ChainProblem(self, training)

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

    def for_data(self, x: Ragged) -> Self:
        return self

    def learnt(self) -> Self:
        return self

    def describe_state(self, state: int) -> str:
        """What it emits."""
        return ""

    def _rows(self) -> Rows:
        if not is_distribution(self.log_initial):
            return
        names, initial, transition = names_or_ids(self.states, self.num_states), self.initial, self.transition
        emits, targets = ["emits"] * bool(self.describe_state(0)), [f"to {name}:" for name in names]
        yield ["state", "initial", "likeliest moves", *emits]
        for at, name in enumerate(names):
            moves = likeliest(transition[at], targets, 4)
            yield [name, f"{initial[at]:.3g}", moves, *(self.describe_state(at) for _ in emits)]

    def _set_chain(self, initial: Any, transition: Any, states: Iterable[Label] | None) -> None:
        names = optional_vocabulary("states", states) or axis_labels("transition", transition, 0)
        names = names or axis_labels("initial", initial, 0)
        log_initial = probabilities.to_log_table("initial", by_label("initial", initial, names), ("states",))
        size, transition = len(log_initial), by_label("transition", transition, names, names)
        vars(self).update(
            log_initial=log_initial,
            log_transition=probabilities.to_log_table("transition", transition, (size, size)),
            state_names=check_size("states", names, size),
            schema=Schema(),
            zeros=named_zeros(log_initial=Zeros.of_rows(initial), log_transition=Zeros.of_rows(transition)),
        )

    def _penalised_deviance(self, x: Any, count: int | None, cost: float) -> float:
        count = self.num_parameters if count is None else check_count("num_parameters", count, least=0)
        return count * cost - 2 * float(np.asarray(self.log_prob(x)).sum(dtype=np.float64))

    def _named_like(self, x: Any, paths: Any) -> Any:
        if self.state_names and not self.state_names.is_numeric and holds_names(self.steps(x).values):
            return self.decode(paths)
        return super()._named_like(x, paths)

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
        after = jnp.matmul(now, model.transition, precision="highest")
        return after / after.sum(axis=-1, keepdims=True), now

    first = jnp.where(empty[:, None], model.initial[None], step(last, None)[0])
    return jnp.concatenate([last[None], lax.scan(step, first, length=steps)[1]]).swapaxes(0, 1)
