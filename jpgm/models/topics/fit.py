"""What fitting LDA returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jpgm.core.display import shown_briefly
from jpgm.learning.fit import Fit
from jpgm.models.topics.corpus import CountMatrix
from jpgm.models.topics.reports import pyldavis_arguments


class TopicModel(Protocol):
    """What training needs of `LDA`. One that is yet to be trained has no `log_topics`."""

    @property
    def alpha(self) -> Array: ...
    @property
    def eta(self) -> Array: ...
    @property
    def log_topics(self) -> Array | None: ...
    @property
    def topics(self) -> Float[np.ndarray, "topic word"]: ...
    @property
    def words(self) -> tuple[str, ...] | None: ...
    def replace(self, *, log_topics: Array, shares: Array) -> Self: ...


Model = TypeVar("Model", bound=TopicModel)


@shown_briefly
class TopicChain(NamedTuple, Generic[Model]):
    """One chain's averages over its kept sweeps, and each token's topic after its last."""

    model: Model
    proportions: Float[np.ndarray, "document topic"]
    log_likelihood: float
    acceptance: float
    assignments: Int[np.ndarray, " token"]


@dataclass(frozen=True, repr=False, kw_only=True)
class TopicFit(Fit[Model]):
    """What `LDA.fit` returns. `model` and `history` are those of the chain with the best mean log-likelihood.

    Attributes:
        proportions: That chain's topic proportions [documents, topics].
        traces: Each chain's log p(words, assignments) as [chains, draws], warm-up included.
        sweeps: The number of sweeps before each draw.
        r_hat: The split R-hat of the traces after warm-up.
        chains: Each chain's `model`, `proportions`, mean `log_likelihood`, `acceptance` and `assignments`.
        counts: The corpus as SciPy sparse counts, in the model's columns.
    """

    proportions: Float[np.ndarray, "document topic"]
    traces: Float[np.ndarray, "chain draw"]
    sweeps: Int[np.ndarray, " draw"]
    r_hat: float
    chains: tuple[TopicChain[Model], ...]
    counts: CountMatrix
    _resume: Callable[[PRNGKeyArray, int, int], "TopicFit[Model]"] = field(compare=False)

    def resume(self, key: PRNGKeyArray, num_sweeps: int, *, num_warmup: int = 0) -> "TopicFit[Model]":
        """Run the same chains further. The new fit averages its own sweeps; all earlier ones are warm-up."""
        return self._resume(key, num_sweeps, num_warmup)

    def to_pyldavis(self) -> dict[str, Any]:
        """The keyword arguments of `pyLDAvis.prepare`, for the training documents."""
        return pyldavis_arguments(self.model.topics, self.model.words, self.counts, self.proportions)

    def __repr__(self) -> str:
        verdict = "converged" if self.converged else "NOT converged"
        chains = f"{len(self.chains)} chain{'s' * (len(self.chains) > 1)} of {self.sweeps[-1]:,} sweeps"
        per_token = self.history[-1] / self.counts.sum()
        return (
            f"TopicFit({self.model!r}, {chains}, log-likelihood {per_token:.4f} a token, "
            f"R-hat {self.r_hat:.2f}, {verdict})"
        )
