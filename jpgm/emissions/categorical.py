"""Symbols from a finite alphabet."""

from collections.abc import Iterable
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray

from jpgm.core import probabilities
from jpgm.core.display import likeliest
from jpgm.core.pytree import static
from jpgm.core.zeros import Zeros, named_zeros
from jpgm.data.alignment import axis_labels, by_label
from jpgm.data.arrays import is_frame
from jpgm.data.categories import BAD_ID, survey, symbol_ids
from jpgm.data.missing import MISSING, UNSEEN
from jpgm.data.ragged import Ragged
from jpgm.data.vocabulary import (
    Label,
    Vocabulary,
    check_size,
    numbers_or_ids,
    optional_vocabulary,
    portable_ids,
)
from jpgm.emissions.base import MOST_PROBABILITIES, Weights, check_table_size
from jpgm.emissions.tabular import Tabular
from jpgm.emissions.unseen import warn_if_passed_over

_EMBEDDING = 16


class Categorical(Tabular):
    """P(symbol | state) = probs[state, symbol].

    A symbol that it does not know, or that no state emits, has the probability 0. With
    `unseen_is_missing`, as after learning, a posterior passes over it; otherwise an unknown one is an error.
    """

    log_probs: Float[Array, "state symbol"]
    vocabulary: Vocabulary | None = static()
    unseen_is_missing: bool = static()

    def __init__(
        self, probs: Any, symbols: Iterable[Label] | None = None, *, unseen_is_missing: bool = False
    ) -> None:
        vocabulary = optional_vocabulary("symbols", symbols) or axis_labels("probs", probs, 1)
        log_probs = probabilities.to_log_table(
            "probs", by_label("probs", probs, vocabulary), ("states", "symbols")
        )
        vars(self).update(
            log_probs=log_probs,
            vocabulary=check_size("symbols", vocabulary, log_probs.shape[1]),
            unseen_is_missing=bool(unseen_is_missing),
            pandas_table=probs if is_frame(probs) else None,
        )
        vars(self).update(zeros=named_zeros(log_probs=Zeros.of_rows(probs)))

    @classmethod
    def blank(
        cls,
        x: Ragged,
        num_states: int,
        num_symbols: int | None = None,
        symbols: Iterable[Label] | None = None,
    ) -> Self:
        if vocabulary := optional_vocabulary("symbols", symbols, num_symbols):
            count = len(vocabulary.names)
        else:
            vocabulary, count = survey("x", x, num_symbols, "num_symbols", MOST_PROBABILITIES, observed=True)
        check_table_size(num_states, count)
        logs = probabilities.as_leaf(np.full((num_states, count), -np.log(count)))
        return cls.from_fields(log_probs=logs, vocabulary=vocabulary, unseen_is_missing=False)

    @property
    def symbols(self) -> tuple[Label, ...] | None:
        """The label of each column of `probs`, if they have labels."""
        return self.vocabulary.names if self.vocabulary else None

    def encode(self, x: Ragged) -> Any:
        return symbol_ids(x, self.vocabulary, self.log_probs.shape[-1], self.unseen_is_missing)

    def decode(self, x: Any) -> Any:
        return numbers_or_ids(self.vocabulary, x)

    def portable(self, x: Any) -> Any:
        return portable_ids(self.vocabulary, x)

    def log_prob(self, x: Int[Array, " step"]) -> Float[Array, "step state"]:
        table = self.log_probs.T
        if self.unseen_is_missing:
            table = jnp.where((table == -jnp.inf).all(axis=1, keepdims=True), 0, table)
        # One more row serves the symbols that it does not know.
        table = jnp.pad(table, ((0, 1), (0, 0)), constant_values=0 if self.unseen_is_missing else -jnp.inf)
        rows = jnp.where(x == UNSEEN, len(table) - 1, jnp.where(x == len(table) - 1, BAD_ID, x))
        return table.at[rows].get(mode="fill", fill_value=jnp.nan, wrap_negative_indices=False)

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
        return points[np.maximum(x, MISSING)]

    def guess(self, x: Int[Array, " step"], weights: Weights) -> Int[Array, " step"]:
        return self.forecast(weights).argmax(axis=1)

    def for_data(self, x: Ragged) -> Self:
        if self.unseen_is_missing:
            ids, never = np.asarray(self.encode(x)), np.asarray(self.log_probs).max(axis=0) == -np.inf
            warn_if_passed_over(np.sum((ids == UNSEEN) | ((ids >= 0) & never[np.maximum(ids, 0)])), "steps")
        return self

    def describe(self, state: int) -> str:
        return likeliest(np.exp(np.asarray(self.log_probs)[state]), self.symbols)

    def _sum_entries(self, x: Int[Array, " step"], table: Array) -> Float[Array, "step state"]:
        return Categorical.log_prob(self.replace(log_probs=table, unseen_is_missing=True), x)

    def __repr__(self) -> str:
        return f"Categorical({np.shape(self.log_probs)[-1]:,} symbols)"


def count_symbols(x: Int[Array, " step"], weights: Weights, symbols: int) -> Float[Array, "state symbol"]:
    """Missing and unseen symbols count for nothing."""
    # Added one by one, float32 counts drift; separate partial sums keep each one short.
    parts = max(min(len(x) // 1024, 2**20 // (symbols * weights.shape[1])), 1)
    zeros = jnp.zeros((parts, symbols, weights.shape[1]), weights.dtype)
    cells = zeros.at[jnp.arange(len(x)) % parts, x]
    return cells.add(weights, mode="drop", wrap_negative_indices=False).sum(axis=0).T
