"""Recursions along a chain of states, on arrays of scores."""

from jpgm.chain.functions import (
    backward,
    entropy,
    forward,
    log_partition,
    marginals,
    n_best,
    pair_marginals,
    sample,
    viterbi,
)

__all__ = [
    "backward",
    "entropy",
    "forward",
    "log_partition",
    "marginals",
    "n_best",
    "pair_marginals",
    "sample",
    "viterbi",
]
