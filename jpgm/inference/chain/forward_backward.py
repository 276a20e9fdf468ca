"""Forward-backward by whichever arithmetic is right for the transitions, and what follows from it.

Like every recursion here, each function returns its results for every step, and terms that
add up over a sequence to its log partition.
"""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jpgm.core import extended
from jpgm.core.tracing import for_all
from jpgm.core.zeros import with_infinite_gradient
from jpgm.inference.chain import safe, scaled
from jpgm.inference.chain.in_time import with_batch_axis
from jpgm.inference.chain.scores import PerState, PerStep, Scores


def _without_zeros(algorithm: Callable[[Scores], Any]) -> Callable[[Scores], Any]:
    """For logarithms and entropies, whose derivatives at a zero can be infinite."""

    @functools.wraps(algorithm)
    def run(scores: Scores) -> Any:
        probe = None if scores.factored is None else scores.factored.probe
        return with_infinite_gradient(algorithm(scores.replace(factored=None)), probe)

    return run


def log_partition(scores: Scores) -> tuple[None, PerStep]:
    return None, _pick(scores, lambda engine: engine.log_normalisers(scores))


def filtered(scores: Scores) -> tuple[PerState, PerStep]:
    return _pick(scores, lambda engine: engine.forward(scores))


def marginals(scores: Scores) -> tuple[PerState, PerStep]:
    return _pick(scores, lambda engine: engine.marginals(scores))


def expected_counts(scores: Scores) -> tuple[PerState, Float[Array, "state state"], PerStep]:
    """The marginals, the pair marginals summed over all steps, and the log normalisers."""
    return _pick(scores, lambda engine: engine.smooth(scores))


# The others always run on extended floats.
BY_EITHER_ENGINE = log_partition, filtered, marginals, expected_counts


def pair_marginals(scores: Scores) -> tuple[Float[Array, "time batch state state"], PerStep]:
    return safe.pair_marginals(scores)[::2]


@_without_zeros
def forward_messages(scores: Scores) -> tuple[PerState, PerStep]:
    """The logs of the filtered distributions."""
    alpha, log_sums = safe.messages_forward(scores)
    return extended.to_log(alpha), log_sums


def final_message(scores: Scores) -> tuple[Float[Array, "batch state"], PerStep]:
    """The last of `forward_messages`. States too unlikely ever to matter may come out as -inf."""

    def scaled_logs() -> tuple[PerState, PerStep]:
        alpha, log_sums = scaled.forward(scores)
        return jnp.log(alpha), log_sums

    logs, terms = _pick(scores, lambda engine: forward_messages(scores) if engine is safe else scaled_logs())
    return logs[-1], terms


@_without_zeros
def backward_messages(scores: Scores) -> tuple[PerState, PerStep]:
    """Log beta, less the sum of the terms of all later steps."""
    beta, log_sums = safe.messages_backward(scores)
    return extended.to_log(beta), log_sums


@_without_zeros
def entropy(scores: Scores) -> tuple[PerStep, PerStep]:
    """H(path) = H(z_0) + sum of H(z_t | z_(t-1))."""
    pairs, singles, log_sums = safe.pair_marginals(scores)
    later = (_surprise(pairs).sum(axis=-1) - _surprise(pairs.sum(axis=-1))).sum(axis=-1)
    return jnp.where(scores.restart, _surprise(singles).sum(axis=-1), later), log_sums


def sample_paths(
    scores: Scores, key: PRNGKeyArray, draws: Array
) -> tuple[Int[Array, "time batch draw"], PerStep]:
    """Filter forward, then draw len(draws) paths backward.

    P(z[t] = i | z[t + 1] = j) is proportional to alpha[t, i] * transition[i, j]
    """
    log_alpha, log_sums = forward_messages(lax.stop_gradient(scores))

    def step(leaving: Array, moves: Array, past: Array, restart: Array, key: Array) -> tuple[Array, Array]:
        states = jax.random.categorical(key, past[:, None] + leaving).astype(jnp.int32)
        into = jnp.take_along_axis(with_batch_axis(moves).mT, states[:, :, None], axis=1)
        return jnp.where(restart[:, None, None], 0, into), states

    steps, batch_size, states = log_alpha.shape
    inputs = (log_alpha, scores.restart, jax.random.split(key, steps))
    start = jnp.zeros((batch_size, len(draws), states), log_alpha.dtype)
    return scores.scan(step, start, scores.transition, inputs, reverse=True), log_sums


@jax.custom_jvp
def _surprise(p: Array) -> Array:
    """-p log p"""
    return -p * jnp.log(jnp.where(p > 0, p, 1))


@_surprise.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # Left to JAX, the second derivative would divide by p squared, which underflows.
    (p,), (change,) = primals, tangents
    return _surprise(p), -(jnp.log(jnp.where(p > 0, p, 1)) + 1) * change


def _pick(scores: Scores, run: Callable[[ModuleType], Any]) -> Any:
    if scores.is_parallel:
        return run(safe)
    if scores.scalable is not None:
        return run(scaled if scores.scalable else safe)
    is_safe = for_all(scaled.is_safe(lax.stop_gradient(scores.transition)))
    return lax.cond(is_safe, lambda: run(scaled), lambda: run(safe))
