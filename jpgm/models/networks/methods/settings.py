"""The samplers that a query can name, with their settings."""

import dataclasses
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, Self

from jpgm.core.errors import JpgmError
from jpgm.data.results import SampledMarginals
from jpgm.data.vocabulary import as_names
from jpgm.inference.exact.query_plans import DEFAULT_MAX_BYTES
from jpgm.models.networks.methods.conditional_modes import IteratedConditionalModes  # noqa: F401
from jpgm.models.networks.methods.exact import JunctionTree, VariableElimination  # noqa: F401
from jpgm.models.networks.methods.interface import InferenceMethod, Query, check_counts
from jpgm.models.networks.methods.propagation import BeliefPropagation  # noqa: F401


class _Sampler(InferenceMethod):
    def marginals(self, query: Query) -> SampledMarginals:
        from jpgm.models.networks.sampling.sampled_queries import sampled_marginals

        asked = query.structure, query.parameters, query.cases, query.target_ids
        return sampled_marginals(*asked, self, query.key)  # type: ignore[arg-type]

    def with_samples(self, num_samples: int) -> Self:
        return dataclasses.replace(self, num_samples=num_samples)  # type: ignore[type-var]


@dataclass(frozen=True)
class Importance(_Sampler):
    num_samples: int = 100_000

    def __post_init__(self) -> None:
        check_counts(self, num_samples=1)


class ForwardSampling(Importance):
    """Draw `num_samples` cases, parents first, and reject those that disagree with the evidence."""


class LikelihoodWeighting(Importance):
    """Draw `num_samples` cases with the evidence held fixed, and weight each by its likelihood."""


@dataclass(frozen=True)
class Gibbs(_Sampler):
    """Redraw each block of variables given all the others, in `num_chains` chains at once.

    num_samples: draws kept, over all chains. None goes on until the chains agree and every
        standard error is below 0.005, or until 2 million draws are kept (fewer on a large Markov network).
    num_warmup: sweeps that each chain discards first. None takes half as many as it keeps,
        and at least 50.
    blocks: "zeros" joins the variables that zeros tie together; "auto" also joins strongly tied ones
        where that is cheap; "single" joins none; lists of names are blocks, and the rest stay alone.
    max_bytes: the most working memory the blocks may take.
    """

    num_samples: int | None = None
    _: KW_ONLY
    num_chains: int = 32
    num_warmup: int | None = None
    blocks: Literal["auto", "zeros", "single"] | Sequence[Sequence[str]] = "auto"
    max_bytes: int = DEFAULT_MAX_BYTES

    def __post_init__(self) -> None:
        if self.num_samples is not None:
            check_counts(self, num_samples=1)
        if self.num_warmup is not None:
            check_counts(self, num_warmup=0)
        check_counts(self, num_chains=2, max_bytes=1)
        if isinstance(self.blocks, list | tuple):
            object.__setattr__(self, "blocks", tuple(as_names("blocks", block) for block in self.blocks))
            as_names("blocks", [name for block in self.blocks for name in block], allow_none=True)
        elif self.blocks not in ("auto", "zeros", "single"):
            raise JpgmError(
                f"blocks: expected 'auto', 'zeros', 'single' or lists of variable names, got {self.blocks!r}."
            )

    def with_samples(self, num_samples: int) -> Self:
        warmup = 0 if num_samples == 1 else self.num_warmup
        return dataclasses.replace(self, num_samples=num_samples, num_warmup=warmup)


Sampler = ForwardSampling | LikelihoodWeighting | Gibbs
