"""What the families share whose parameters are tables of probabilities."""

from typing import Any, ClassVar, Self

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jpgm.core import probabilities
from jpgm.core.pytree import parameter
from jpgm.core.zeros import Factored, KeepsZeros
from jpgm.data.ragged import Ragged
from jpgm.emissions.base import Emission


class Tabular(KeepsZeros, Emission):
    """`log_probs` has a distribution along its last axis, and the statistics are counts of its shape."""

    log_probs: Array

    prior_follows_data: ClassVar[bool] = False
    is_discrete: ClassVar[bool] = True

    kept_when_rebuilt = ("unseen_is_missing",)

    @parameter
    def probs(self) -> Any:
        return self.exponentiated("log_probs")

    @property
    def num_parameters(self) -> int:
        return probabilities.count_free(self.log_probs)

    def factored_log_prob(self, x: Any, relative: bool) -> Factored:
        if self.zeros is None:
            return super().factored_log_prob(x, relative)
        logs, shares = self.factored("log_probs")
        zero = shares == 0
        if getattr(self, "unseen_is_missing", False):
            zero &= (self.log_probs > -jnp.inf).any(axis=0, keepdims=True)
        shares = jnp.where(zero, shares, 0)
        return self._factored(
            x, jnp.where(zero, logs, self.log_probs), (zero.astype(logs.dtype), shares, shares**2), relative
        )

    def _factored(self, x: Any, logs: Array, tables: tuple[Array, ...], relative: bool) -> Factored:
        """Score with these logs, and sum each of the tables that `Factored.of_product` needs."""
        sums = (self._sum_entries(x, table) for table in tables)
        return Factored.of_product(self.replace(log_probs=logs).log_prob(x), *sums)

    def _sum_entries(self, x: Any, table: Array) -> Float[Array, "step state"]:
        """Add up the entries that each step selects, as `log_prob` does with the logs."""
        raise NotImplementedError

    def update(self, statistics: Any) -> Self:
        return self.replace(log_probs=probabilities.refit(self.log_probs, statistics, 0))

    def settles_at_once(self, x: Ragged) -> bool:
        return True

    def with_pseudocounts(self, statistics: Any, pseudocount: Any) -> Any:
        return statistics + pseudocount

    def log_prior(self, pseudocount: Any) -> Any:
        return probabilities.log_dirichlet(self.log_probs, pseudocount)

    def moved(self, step: Self) -> Self:
        return self.replace(log_probs=probabilities.moved(self.log_probs, step.log_probs))

    def learnt(self) -> Self:
        return self.replace(unseen_is_missing=True)

    def strict(self) -> Self:
        return self.replace(unseen_is_missing=False)
