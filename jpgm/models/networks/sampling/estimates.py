"""What a sampler finds for one case."""

from typing import NamedTuple

from jpgm.inference.sampling.diagnostics import Values


class CaseEstimate(NamedTuple):
    """Values for every state of every variable."""

    mean: Values
    stderr: Values
    ess: Values
    r_hat: Values | None
    converged: bool
    num_samples: int
    num_kept: int
    block_sizes: tuple[int, ...] | None = None
