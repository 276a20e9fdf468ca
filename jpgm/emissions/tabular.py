"""What the families share whose parameters are tables of probabilities."""

from typing import Any, ClassVar, Self

from jax import Array

from jpgm.core import probabilities
from jpgm.core.pytree import parameter
from jpgm.data.ragged import Ragged
from jpgm.emissions.base import Emission


class Tabular(Emission):
    """`log_probs` has a distribution along its last axis, and the statistics are counts of its shape."""

    log_probs: Array

    prior_follows_data: ClassVar[bool] = False
    is_discrete: ClassVar[bool] = True

    kept_when_rebuilt = ("unseen_is_missing",)

    @parameter
    def probs(self) -> Any:
        return probabilities.from_log_table(self.log_probs)

    @property
    def num_parameters(self) -> int:
        return probabilities.count_free(self.log_probs)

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
