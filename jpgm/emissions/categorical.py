"""Symbols from a finite alphabet."""

from collections.abc import Iterable
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray

from jpgm.core import probabilities
from jpgm.core.display import likeliest
from jpgm.core.errors import warn
from jpgm.core.pytree import static
from jpgm.core.zeros import Zeros, named_zeros
from jpgm.data.ragged import Ragged
from jpgm.data.vocabulary import Vocabulary, check_order, find_gaps, optional_vocabulary, survey, to_ids
from jpgm.emissions.base import Weights
from jpgm.emissions.tabular import Tabular

_EMBEDDING = 16


class Categorical(Tabular):
    """P(symbol | state) = probs[state, symbol].

    With `unseen_is_missing`, as after learning, a name it does not know and a symbol that no state
    emits count as missing steps. Otherwise the first is an error and the second impossible.
    """

    log_probs: Float[Array, "state symbol"]
    vocabulary: Vocabulary | None = static()
    unseen_is_missing: bool = static()

    def __init__(
        self, probs: Any, symbols: Iterable[str] | None = None, *, unseen_is_missing: bool = False
    ) -> None:
        log_probs = probabilities.to_log_table("probs", probs, ("states", "symbols"))
        vocabulary = optional_vocabulary("symbols", symbols, log_probs.shape[1])
        check_order("probs", probs, None, vocabulary)
        vars(self).update(
            log_probs=log_probs, vocabulary=vocabulary, unseen_is_missing=bool(unseen_is_missing)
        )
        vars(self).update(zeros=named_zeros(log_probs=Zeros.of_rows(probs)))

    @classmethod
    def blank(cls, x: Ragged, num_states: int, num_symbols: int | None = None) -> Self:
        names, count = survey("x", x, num_symbols, "num_symbols")
        return cls(np.full((num_states, count), 1 / count), names)

    @property
    def symbols(self) -> tuple[str, ...] | None:
        """The name of each column of `probs`, if they have names."""
        return self.vocabulary.names if self.vocabulary else None

    def encode(self, x: Ragged) -> Any:
        return to_ids("x", x, self.vocabulary, self.log_probs.shape[-1], self.unseen_is_missing)

    def log_prob(self, x: Int[Array, " step"]) -> Float[Array, "step state"]:
        table = self.log_probs.T
        if self.unseen_is_missing:
            table = jnp.where((table == -jnp.inf).all(axis=1, keepdims=True), 0, table)
        return table.at[x].get(mode="fill", fill_value=jnp.nan, wrap_negative_indices=False)

    def statistics(self, x: Int[Array, " step"], weights: Weights) -> Float[Array, "state symbol"]:
        return count_symbols(x, weights, self.log_probs.shape[1])

    def sample(self, key: PRNGKeyArray, states: Int[Array, " step"]) -> Int[Array, " step"]:
        return probabilities.draw_from_rows(key, self.log_probs, states)

    def forecast(self, weights: Float[Array, "*time state"]) -> Float[Array, "*time symbol"]:
        return jnp.matmul(weights, self.probs if self.zeros else jnp.exp(self.log_probs), precision="highest")

    def features(self, x: np.ndarray) -> Float[np.ndarray, "step feature"]:
        symbols = self.log_probs.shape[1]
        # A fixed random projection keeps a large alphabet's distances nearly as they were.
        points = (
            np.eye(symbols)
            if symbols <= _EMBEDDING
            else np.random.default_rng(0).normal(size=(symbols, _EMBEDDING))
        )
        return points[x]

    def guess(self, x: Int[Array, " step"], weights: Weights) -> Int[Array, " step"]:
        return self.forecast(weights).argmax(axis=1)

    def for_data(self, x: Ragged) -> Self:
        if self.unseen_is_missing:
            ids, given = self.encode(x), ~find_gaps(x.values)
            never = np.append(np.isneginf(self.log_probs).all(axis=0), True)
            if count := int(np.sum(never[ids] & given)):
                warn(f"x: {count:,} steps hold symbols that the model never emits, so they count as missing.")
        return self

    def describe(self, state: int) -> str:
        return likeliest(np.exp(np.asarray(self.log_probs)[state]), self.symbols)

    def _sum_entries(self, x: Int[Array, " step"], table: Array) -> Float[Array, "step state"]:
        return Categorical.log_prob(self.replace(log_probs=table), x)

    def __repr__(self) -> str:
        return f"Categorical({np.shape(self.log_probs)[-1]:,} symbols)"


def count_symbols(x: Int[Array, " step"], weights: Weights, symbols: int) -> Float[Array, "state symbol"]:
    # Added one by one, float32 counts drift; separate partial sums keep each one short.
    parts = max(min(len(x) // 1024, 2**20 // (symbols * weights.shape[1])), 1)
    zeros = jnp.zeros((parts, symbols, weights.shape[1]), weights.dtype)
    return zeros.at[jnp.arange(len(x)) % parts, x].add(weights).sum(axis=0).T
