"""Chains in float64 NumPy: by listing every path, and for long ones by the log-space recursion."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp


def log(values):
    with np.errstate(divide="ignore"):
        return np.log(np.asarray(values, float))


class Paths(NamedTuple):
    """Every path, best first."""

    paths: np.ndarray
    scores: np.ndarray
    num_states: int

    @property
    def log_partition(self):
        return logsumexp(self.scores)

    @property
    def probabilities(self):
        return np.exp(self.scores - self.log_partition)

    @property
    def marginals(self):
        return np.einsum("p,pts->ts", self.probabilities, np.eye(self.num_states)[self.paths])

    @property
    def pair_marginals(self):
        hot = np.eye(self.num_states)[self.paths]
        return np.einsum("p,pti,ptj->tij", self.probabilities, hot[:, :-1], hot[:, 1:])

    @property
    def entropy(self):
        p = self.probabilities[self.probabilities > 0]
        return -(p * np.log(p)).sum()


def enumerate_paths(initial, transition, evidence):
    steps, size = np.shape(evidence)
    moves = np.broadcast_to(transition, (steps - 1, size, size))
    paths = np.array(list(itertools.product(range(size), repeat=steps)))
    time = np.arange(steps)
    scores = (
        initial[paths[:, 0]]
        + moves[time[:-1], paths[:, :-1], paths[:, 1:]].sum(axis=1)
        + evidence[time, paths].sum(axis=1)
    )
    order = np.argsort(-scores, kind="stable")
    return Paths(paths[order], scores[order], size)


def recursion(initial, transition, evidence):
    """Return log alpha, log beta and the log partition."""
    alpha, beta = np.zeros((2, *np.shape(evidence)))
    alpha[0] = initial + evidence[0]
    for t in range(1, len(evidence)):
        alpha[t] = np.logaddexp.reduce(alpha[t - 1][:, None] + transition, axis=0) + evidence[t]
        beta[-t - 1] = np.logaddexp.reduce(transition + evidence[-t] + beta[-t], axis=1)
    return alpha, beta, np.logaddexp.reduce(alpha[-1])


def expected_counts(initial, transition, evidence):
    """Return the marginals, the summed pair marginals and the log partition."""
    alpha, beta, total = recursion(initial, transition, evidence)
    pairs = np.exp(alpha[:-1, :, None] + transition + (evidence + beta)[1:, None] - total)
    return np.exp(alpha + beta - total), pairs.sum(axis=0), total


def path_score(initial, transition, evidence, path):
    return initial[path[0]] + transition[path[:-1], path[1:]].sum() + evidence[range(len(path)), path].sum()


def best_score(initial, transition, evidence):
    best = initial + evidence[0]
    for step in evidence[1:]:
        best = (best[:, None] + transition).max(axis=0) + step
    return best.max()
