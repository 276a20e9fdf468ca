"""A few long sequences, cut into blocks that run side by side on a CPU. `in_time` is for accelerators.

A first pass scores every way through each block, from the state before it to its last state. That
is `states` times the usual work, but fills the batch. A short walk over those matrices then tells
each block what lies beyond its ends, after which it is a sequence by itself.
"""

import functools
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jpgm.data.sequences.layout import Layout
from jpgm.data.sequences.ragged import Ragged
from jpgm.inference.chain import best_paths, forward_backward, in_time
from jpgm.inference.chain.scaled import known_to_be_safe
from jpgm.inference.chain.scores import (
    Algorithm,
    Outcome,
    PerState,
    Recursion,
    Scorer,
    Scores,
    shift_max_to_zero,
)
from jpgm.runtime.devices import on_cpu
from jpgm.runtime.executor import Chunked, array_module
from jpgm.runtime.sequences import ChunkedSequences, Footprint, PackedSteps, Placement, largest_batch

Passages = Float[Any, "block before last"]
Messages = Float[Any, "block state"]

_LENGTH = 1024
# Shorter sequences do not repay compiling a second pass.
_SHORTEST = 2**15
# A step of a scan costs about as much as this many numbers of the first pass.
_STEP_COST = 1024
# Passages are scaled to this total, which makes up for the range of the weights they will be given.
_HEADROOM = 1e12
_FORWARD_ONLY = (forward_backward.log_partition, forward_backward.filtered)


def pays(algorithm: Algorithm, scorer: Scorer, x: Ragged) -> bool:
    transition, longest = scorer.fixed_transition, int(x.lengths.max(initial=0))
    if transition is None or longest < _SHORTEST or array_module(scorer, x.values) is not np:
        return False
    if not on_cpu() or in_time.CHOICE.get() is not None:
        return False
    sums = algorithm in (*_FORWARD_ONLY, forward_backward.marginals) and bool(known_to_be_safe(transition))
    padded = x.layout.total + len(x) * _LENGTH
    return (sums or algorithm is best_paths.viterbi) and padded * transition.size < longest * _STEP_COST


def run(algorithm: Algorithm, scorer: Scorer, x: Ragged, scoring_numbers: int) -> Outcome:
    transition, is_viterbi = np.asarray(scorer.fixed_transition, np.float64), algorithm is best_paths.viterbi
    placements, blocks = _cut(x.layout, Footprint(len(transition), scoring_numbers))
    chunks = ChunkedSequences(x, placements, keep=True)
    first_pass, walk = (_best_passages, _best_edges) if is_viterbi else (_summed_passages, _summed_edges)
    passages = np.concatenate(list(chunks.map(first_pass, scorer)), dtype=np.float64)
    arriving, leaving = np.zeros((2, len(passages), len(transition)))
    for own in map(slice, blocks.starts[x.lengths > 0], blocks.ends[x.lengths > 0]):
        arriving[own][1:], leaving[own][:-1] = walk(passages[own], transition)
    if algorithm in _FORWARD_ONLY:
        leaving[:] = 0
    edges = np.stack([side.reshape(len(chunks), -1, len(transition)) for side in (arriving, leaving)], axis=1)
    with_edges = Chunked(lambda index: (chunks[index], edges[index]), len(chunks), label="sequences")
    recursion = Recursion(scorer, None, (), _between_edges(algorithm), scalable=True, parallel=False)
    steps, terms = chunks.unpack(with_edges.map(_finish, recursion))
    return Outcome(steps, terms, x.layout.sums(terms))


def _finish(recursion: Recursion, chunk: tuple[PackedSteps, Messages]) -> tuple[Array, Array]:
    return recursion.on_chunk(chunk[0], *chunk[1])


@functools.lru_cache(maxsize=8)
def _cut(layout: Layout, footprint: Footprint) -> tuple[list[Placement], Layout]:
    """One block a row. Padding goes in front of a sequence, so that its last block is full."""
    blocks, rows = Layout(-(-layout.lengths // _LENGTH)), largest_batch(footprint.times(_LENGTH))
    step = np.full(-(-blocks.total // rows) * rows * _LENGTH, layout.total)
    shifts = blocks.ends * _LENGTH - layout.ends
    step[np.arange(layout.total) + np.repeat(shifts, layout.lengths)] = np.arange(layout.total)
    restart = step == layout.total
    restart[(layout.starts + shifts)[layout.lengths > 0]] = True
    chunks = zip(step.reshape(-1, rows, _LENGTH), restart.reshape(-1, rows, _LENGTH), strict=True)
    return [Placement.of(*chunk, layout.total) for chunk in chunks], blocks


def _summed_passages(scorer: Scorer, chunk: PackedSteps) -> Passages:
    scores = scorer.scores(chunk.values, jnp.asarray(chunk.restart))
    into = jnp.exp(shift_max_to_zero(scores.transition, (0, 1))[0]).T

    def step(ways: Array, evidence: Array, restart: Array) -> Array:
        total = ways.sum(axis=(0, 1), keepdims=True)
        moved = jnp.tensordot(into, ways, 1, precision="highest") / jnp.where(total == 0, 1, total)
        return evidence * _HEADROOM * jnp.where(restart, 1, moved)

    return jnp.log(_scan_passages(step, jnp.eye(len(into)), scores, jnp.exp(scores.entering()[0])))


def _best_passages(scorer: Scorer, chunk: PackedSteps) -> Passages:
    scores = scorer.scores(chunk.values, jnp.asarray(chunk.restart))
    states = len(scores.initial)

    def step(ways: Array, evidence: Array, restart: Array) -> Array:
        moved = best_paths.best_arrivals(ways.reshape(states, -1), scores.transition).reshape(ways.shape)
        return shift_max_to_zero(evidence + jnp.where(restart, 0, moved), (0, 1))[0]

    return _scan_passages(step, jnp.log(jnp.eye(states)), scores, scores.entering()[0])


def _scan_passages(
    step: Callable[..., Array], identity: Float[Array, "state state"], scores: Scores, evidence: PerState
) -> Passages:
    """`step` works on [state now, state before the block, batch]."""
    start = jnp.tile(identity[:, :, None], (1, 1, evidence.shape[1])).astype(evidence.dtype)
    inputs = (evidence.mT[:, :, None], scores.restart[:, None, None])
    return lax.scan(lambda ways, now: (step(ways, *now), None), start, inputs)[0].T


def _summed_edges(passages: Passages, transition: np.ndarray) -> tuple[Messages, Messages]:
    """At each cut: the log probability of the next state given the past, and of the future given the last."""
    alpha = _walk(np.logaddexp, passages[0, 0], passages[1:])[:-1]
    beta = _walk(np.logaddexp, np.zeros(len(transition)), passages[:0:-1].mT)[:0:-1]
    return np.logaddexp.reduce(_normalised(alpha)[:, :, None] + transition, axis=1), _normalised(beta)


def _best_edges(passages: Passages, transition: np.ndarray) -> tuple[Messages, Messages]:
    """Fixing the state at each cut keeps the blocks on one path where several tie."""
    delta = _walk(np.maximum, passages[0, 0], passages[1:])
    best_before = np.argmax(delta[:-1, :, None] + passages[1:], axis=1).tolist()
    states = [int(delta[-1].argmax())]
    for choices in reversed(best_before):
        states.append(choices[states[-1]])
    cuts = np.array(states[:0:-1], int)
    return transition[cuts], np.where(np.eye(len(transition))[cuts], 0, -np.inf)


def _walk(add: np.ufunc, first: np.ndarray, passages: Passages) -> Messages:
    messages = accumulate(passages, lambda last, passage: add.reduce(last[:, None] + passage), initial=first)
    return np.array(list(messages))


def _normalised(messages: Messages) -> Messages:
    total = np.logaddexp.reduce(messages, axis=1, keepdims=True)
    return messages - np.where(total > -np.inf, total, 0)


@functools.cache
def _between_edges(algorithm: Algorithm) -> Algorithm:
    def run_block(scores: Scores, arriving: Messages, leaving: Messages) -> tuple[Any, Array]:
        # Added to large scores, the messages would lose their digits.
        evidence, top = scores.entering()
        steps, terms = algorithm(scores.alone(evidence.at[0].add(arriving).at[-1].add(leaving)))
        return steps, terms + top

    return run_block
