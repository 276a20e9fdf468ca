"""The inference methods a query can name, with their settings."""

import numbers
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from jpgm.core.checks import check_count
from jpgm.core.errors import JpgmError
from jpgm.data.vocabulary import as_names
from jpgm.inference.exact.query_plans import DEFAULT_MAX_BYTES


@dataclass(frozen=True, kw_only=True)
class Exact:
    max_bytes: int = DEFAULT_MAX_BYTES

    def __post_init__(self) -> None:
        _check_counts(self, max_bytes=1)


class JunctionTree(Exact):
    """One pass up and one pass down answer for every variable. This is the default.

    A query that needs more than `max_bytes` of working memory is refused.
    """


class VariableElimination(Exact):
    """A separate elimination for each variable asked about.

    A query that needs more than `max_bytes` of working memory is refused.
    """


@dataclass(frozen=True)
class Importance:
    num_samples: int = 100_000

    def __post_init__(self) -> None:
        _check_counts(self, num_samples=1)


class ForwardSampling(Importance):
    """Draw `num_samples` cases, parents first, and reject those that disagree with the evidence."""


class LikelihoodWeighting(Importance):
    """Draw `num_samples` cases with the evidence held fixed, and weight each by its likelihood."""


@dataclass(frozen=True)
class Gibbs:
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
            _check_counts(self, num_samples=1)
        if self.num_warmup is not None:
            _check_counts(self, num_warmup=0)
        _check_counts(self, num_chains=2, max_bytes=1)
        if isinstance(self.blocks, list | tuple):
            object.__setattr__(self, "blocks", tuple(as_names("blocks", block) for block in self.blocks))
            as_names("blocks", [name for block in self.blocks for name in block], allow_none=True)
        elif self.blocks not in ("auto", "zeros", "single"):
            raise JpgmError(
                f"blocks: expected 'auto', 'zeros', 'single' or lists of variable names, got {self.blocks!r}."
            )


@dataclass(frozen=True, kw_only=True)
class BeliefPropagation:
    """Pass messages between variables and factors: exactly on a tree, and by iteration on a loopy graph.

    damping: the share of each old log message that an iteration keeps.
    tolerance: the residual at which the messages have converged.
    max_bytes: the most working memory the messages may take.
    """

    max_iterations: int = 500
    damping: float = 0.5
    tolerance: float = 1e-5
    max_bytes: int = DEFAULT_MAX_BYTES

    def __post_init__(self) -> None:
        _check_counts(self, max_iterations=1, max_bytes=1)
        for name in ("damping", "tolerance"):
            value = getattr(self, name)
            if not isinstance(value, numbers.Real) or not 0 <= float(value) < 1:
                raise JpgmError(f"{name}: expected a number from 0 to below 1, got {value!r}.")
            object.__setattr__(self, name, float(value))


@dataclass(frozen=True, kw_only=True, eq=False)
class IteratedConditionalModes:
    """Give each variable its best state given the others, until none changes. This finds a local optimum.

    start: a state for every variable, in any form that evidence takes. None takes each variable's best
        state under the factors on it alone.
    """

    max_iterations: int = 100
    start: Any = None

    def __post_init__(self) -> None:
        _check_counts(self, max_iterations=1)


def _check_counts(method: object, **least: int) -> None:
    for name, bound in least.items():
        object.__setattr__(method, name, check_count(name, getattr(method, name), bound))


Sampler = ForwardSampling | LikelihoodWeighting | Gibbs
Method = JunctionTree | VariableElimination | BeliefPropagation | Sampler
