"""Recursions along a chain of states, on arrays of scores."""

from jpgm.inference.chain.functions import (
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
from jpgm.inference.chain.in_time import parallel_in_time

__all__ = [
    "backward",
    "entropy",
    "forward",
    "log_partition",
    "marginals",
    "n_best",
    "pair_marginals",
    "parallel_in_time",
    "sample",
    "viterbi",
]
