"""The Markov chain."""

from collections.abc import Iterable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, PRNGKeyArray

from jpgm.core.checks import as_real_array, check_count, key_first
from jpgm.core.errors import JpgmError, listing
from jpgm.core.tracing import has_tracers, is_traced
from jpgm.core.zeros import probe_of, steep_where_impossible
from jpgm.data.alignment import axis_labels, by_label, column_names, counts_from_zero
from jpgm.data.arrays import is_frame
from jpgm.data.categories import symbol_ids
from jpgm.data.missing import MISSING
from jpgm.data.ragged import Ragged, as_ragged
from jpgm.data.schema import Schema
from jpgm.data.vocabulary import Label, optional_vocabulary, portable_ids
from jpgm.learning.fit import Prior
from jpgm.models.hmm.base import ChainModel, Steps
from jpgm.models.hmm.drawing import draw
from jpgm.models.hmm.learning import counting
from jpgm.models.hmm.mapped import is_long_and_mapped
from jpgm.runtime.streams import streaming


class MarkovChain(ChainModel):
    """P(x) = initial[x_0] * product of transition[x_(t-1), x_t]. Only missing steps are hidden."""

    def __init__(self, initial: Any, transition: Any, states: Iterable[Label] | None = None) -> None:
        self._set_chain(initial, transition, states)

    @classmethod
    def estimate(cls, x: Any, *, num_states: int | None = None, prior: Prior | None = None) -> Self:
        """Count first states and transitions. A state never left gets a uniform row."""
        steps = as_ragged("x", x)
        initial, transition, names, _ = counting.estimate_chain("x", steps, num_states, prior)
        return cls(initial, transition).replace(state_names=names, schema=Schema(column_names(steps)))

    @classmethod
    def from_counts(cls, transition: Any, initial: Any = None, states: Iterable[Label] | None = None) -> Self:
        """Normalise counts [states, states] and [states]. Without counts, a distribution is uniform."""
        names = optional_vocabulary("states", states)
        if is_frame(transition):
            # A crosstab has no row for a state that was never left, and no column for one never entered.
            labels = list(dict.fromkeys([*transition.index, *transition.columns]))
            if (
                not counts_from_zero(transition.index)
                or transition.shape[0] != transition.shape[1]
                or transition.columns.dtype.kind in "iu"
            ):
                transition = transition.reindex(index=labels, columns=labels, fill_value=0)
            names = names or axis_labels("transition", transition, 0)
        counts = as_real_array("transition", by_label("transition", transition, names, names, fill=0))
        first = by_label(
            "initial", np.zeros(counts.shape[-1:]) if initial is None else initial, names, fill=0
        )
        initial = counting.normalise("initial", as_real_array("initial", first))
        return cls(initial, counting.normalise("transition", counts), names.names if names else None)

    def encode(self, x: Any) -> Any:
        """Turn states' labels into ids, which can pass through `jit`."""
        steps = self.steps(x)
        values = portable_ids(self.state_names, self.encode_steps(steps).values[1])
        return steps.replace(values=values, columns=None) if isinstance(x, Ragged) else values

    @streaming
    def log_prob(self, x: Any, hidden: Any = None) -> Array:
        """log P(x), with missing steps summed out."""
        if is_long_and_mapped(x):
            return super().log_prob(x, hidden=hidden)
        chains = self.chains(x, hidden)
        ids, layout = chains.x.values[1], chains.x.layout
        if has_tracers(ids) or (ids == MISSING).any():
            return super().log_prob(x)
        # With nothing to sum over, a step costs one lookup and not states x states.
        before = np.roll(ids, 1)
        before[layout.starts[layout.lengths > 0]] = self.num_states
        rows = (jnp if is_traced(self) else np).concatenate([self.log_transition, self.log_initial[None]])
        totals = steep_where_impossible(layout.sums(rows[before, ids]), probe_of(self))
        return jax.device_put(totals if chains.batched else totals[0])

    @key_first
    def sample(self, key: PRNGKeyArray, length: int, num_samples: int | None = None) -> Array:
        """State ids: [length], or [num_samples, length]."""
        return self._as_drawn(draw(_paths_alone, self, key, length, num_samples, (0,))[0])

    def n_step(self, n: int) -> Float[Any, "state state"]:
        """P(state at t + n | state at t)."""
        square, result = self.transition, np.eye(self.num_states)
        for bit in bin(check_count("n", n, least=0))[:1:-1]:
            result = _times(result, square) if bit == "1" else result
            square = _times(square, square)
        return result

    def stationary(self) -> Float[np.ndarray, " state"]:
        """The distribution that a step leaves as it is, found on the host in float64."""
        import networkx as nx

        if has_tracers(self):
            raise JpgmError(
                "stationary: it inspects the zeros of the chain, so it cannot run under jit, vmap or grad."
            )
        transition = self.transition
        closed = [sorted(group) for group in nx.attracting_components(nx.DiGraph(transition > 0))]
        if len(closed) > 1:
            firsts = listing(self.states[group[0]] if self.states else group[0] for group in closed)
            raise JpgmError(
                f"stationary: it is not unique, as the states {firsts} can never reach each other."
            )
        result = np.zeros(self.num_states)
        result[closed[0]] = _state_reduction(transition[np.ix_(closed[0], closed[0])])
        return result

    def encode_steps(self, x: Ragged) -> Ragged:
        return Ragged((None, symbol_ids(x, self.state_names, self.num_states)), x.layout)

    def score_observations(self, observed: None, shape: tuple[int, ...]) -> tuple[Array, Array]:
        return self.log_transition, jnp.zeros((*shape, self.num_states), self.log_initial.dtype)

    def count_observed(self, values: Steps) -> int:
        return int(np.sum(values[1] != MISSING))

    def __repr__(self) -> str:
        return f"MarkovChain({self.num_states} states)"


def _paths_alone(model: MarkovChain, key: PRNGKeyArray, paths: Array) -> tuple[Array]:
    return (paths,)


def _times(a: Any, b: Any) -> Any:
    product = jnp.matmul(a, b, precision="highest") if has_tracers(a, b) else a @ b
    # Otherwise rounding in the row sums would grow with the power.
    return product / product.sum(axis=1, keepdims=True)


def _state_reduction(transition: Float[np.ndarray, "state state"]) -> Float[np.ndarray, " state"]:
    """Grassmann, Taksar and Heyman's elimination. It never subtracts, so rare moves keep their precision."""
    for last in range(len(transition) - 1, 0, -1):
        transition[:last, last] /= transition[last, :last].sum()
        transition[:last, :last] += np.outer(transition[:last, last], transition[last, :last])
    weights = np.ones(len(transition))
    for state in range(1, len(transition)):
        weights[state] = weights[:state] @ transition[:state, state]
        weights[: state + 1] /= weights[: state + 1].sum()
    return weights
