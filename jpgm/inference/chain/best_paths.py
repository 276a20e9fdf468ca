"""The best path (Viterbi), and the n best. Their terms add up over a sequence to the paths' scores.

Between a `boundary`, Viterbi's terms only show which scores are NaN.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PyTree

from jpgm.inference.chain import steps
from jpgm.inference.chain.in_time import Algebra, prefixes, scan_in_time, with_batch_axis, with_batch_last
from jpgm.inference.chain.scores import PerState, PerStep, Scores, previous, shift_max_to_zero, shifted_sum

# Stands in for `steps.best_arrivals`.
Arrivals = Callable[[Array, Array], Array] | None


def best_scores(
    scores: Scores, arrivals: Arrivals = None
) -> tuple[Float[Array, "time state batch"], PerStep]:
    """Score the best path into each state, less the sum of the terms so far.

    delta[t, j] = evidence[t, j] + max_i (delta[t - 1, i] + transition[i, j])
    """

    unrolled = scores.is_unrolled and not scores.is_parallel

    def step(delta: Array, transition: Array, evidence: Array, restart: Array) -> tuple[Array, PyTree]:
        arriving = (arrivals or steps.best_arrivals)(delta, transition)
        arriving = steps.once(jnp.where(restart[None], scores.initial[:, None], arriving), unrolled)
        # Float32 stops telling paths apart once their scores grow large.
        delta, top = steps.shifted(evidence, arriving, unrolled)
        return delta, (delta, top)

    if not scores.is_parallel:
        own, read = steps.by_step(scores.lookup or scores.evidence.mT)
        start = jnp.zeros_like(scores.evidence[0].T) if scores.boundary is None else scores.boundary.before

        def reading(delta: Array, transition: Array, now: Array, restart: Array) -> tuple[Array, PyTree]:
            return step(delta, transition, steps.once(read(now), unrolled), restart)

        transition = with_batch_last(scores.transition)
        return scores.natively(lambda: scores.scan(reading, start, transition, (own, scores.restart)))

    def batch_first(delta: Array, transition: Array, evidence: Array, restart: Array) -> tuple[Array, PyTree]:
        delta, (_, top) = step(delta.T, jnp.moveaxis(with_batch_axis(transition), 0, -1), evidence.T, restart)
        return delta.T, (delta.T, top)

    def matrix(transition: Array, evidence: Array, restart: Array) -> Array:
        arriving = jnp.where(restart[:, None, None], scores.initial[None, None], with_batch_axis(transition))
        return shifted_sum(evidence[:, None], arriving, (-2, -1))[0]

    algebra = Algebra(
        matrix,
        product=lambda a, b: shift_max_to_zero((a[..., None] + b[..., None, :, :]).max(axis=-2), (-2, -1))[0],
        message=lambda carry, product: shift_max_to_zero((carry[..., None] + product).max(axis=1))[0],
    )
    inputs, start = (scores.evidence, scores.restart), jnp.zeros_like(scores.evidence[0])
    delta, tops = scan_in_time(batch_first, algebra, start, scores.transition, scores.varies, inputs)
    return delta.mT, tops


def viterbi(scores: Scores, arrivals: Arrivals = None) -> tuple[Int[Array, "time batch"], PerStep]:
    scores = lax.stop_gradient(scores)
    delta, tops = best_scores(scores, arrivals)

    # Taking the arg max only along the best path saves doing it for every state.
    def step(leaving: Array, into: Array, delta: Array, restart: Array) -> tuple[Array, Array]:
        state = steps.first_largest(delta + leaving, scores.is_unrolled)
        return jnp.where(restart[None], 0, steps.rows_at(into, state, scores.is_unrolled)), state

    inputs = delta, scores.restart
    start = jnp.zeros_like(delta[0]) if scores.boundary is None else scores.boundary.after
    if scores.is_parallel:
        path = _follow_pointers(scores, delta.mT)
    else:
        path = scores.natively(lambda: scores.scan(step, start, scores.transition.mT, inputs, reverse=True))
    if scores.boundary is not None:
        return path, tops
    # At a last step the best delta is about 0, or -inf if the sequence is impossible.
    return path, tops + jnp.where(scores.last, delta.max(axis=1), 0)


def trellis(scores: Scores) -> tuple[tuple[PerState, Int[Array, "time batch state"]], PerStep]:
    """Viterbi's delta, as from `best_scores`, and its back pointers psi, which are -1 at a restart."""
    delta, tops = best_scores(scores)
    delta = delta.mT
    return (delta, jnp.where(scores.restart[..., None], -1, _pointers(scores, delta))), tops


def _pointers(scores: Scores, delta: PerState) -> Int[Array, "time batch state"]:
    """The best state before each. Before a restart, that is the best end of the sequence before."""
    transition = scores.transition if scores.varies else scores.transition[None, None]
    into = jnp.where(scores.restart[..., None, None], 0, transition)
    return jnp.argmax(previous(delta)[..., None] + into, axis=-2).astype(jnp.int32)


def _follow_pointers(scores: Scores, delta: PerState) -> Int[Array, "time batch"]:
    """Each step maps the next state to its own. Maps compose, and the last ignores what it is given."""
    maps = jnp.roll(_pointers(scores, delta), -1, axis=0)
    composed = prefixes(lambda later, own: jnp.take_along_axis(own, later, -1, mode="clip"), maps[::-1])
    return composed[::-1, :, 0]


def n_best(
    scores: Scores, ranks: Array
) -> tuple[Int[Array, "time batch rank"], Float[Array, "time batch rank"]]:
    """Keep the len(ranks) best paths into each state. Paths that do not exist score -inf."""
    (_, batch_size, states), count = scores.evidence.shape, len(ranks)
    first = jnp.where(jnp.arange(count)[None] == 0, scores.initial[:, None], -jnp.inf)

    def extend(delta: Array, transition: Array, evidence: Array, restart: Array) -> tuple[Array, PyTree]:
        into = with_batch_axis(transition).mT.repeat(count, axis=-1)
        arriving, sources = lax.top_k(delta[:, None] + into, count)
        arriving = jnp.where(restart[:, None, None], first[None], arriving).reshape(batch_size, -1)
        delta, top = shifted_sum(evidence.repeat(count, axis=-1), arriving, -1)
        return delta, (sources.reshape(batch_size, -1), top, *lax.top_k(delta, count))

    start = jnp.zeros((batch_size, states * count), scores.evidence.dtype)
    inputs = scores.evidence, scores.restart
    sources, tops, finals, ends = scores.scan(extend, start, scores.transition, inputs)

    def trace_back(entry: Array, now: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        sources, ends, last = now
        entry = jnp.where(last[:, None], ends, entry)
        return jnp.take_along_axis(sources, entry, axis=-1), entry // count

    paths = lax.scan(trace_back, ends[-1], (sources, ends, scores.last), reverse=True)[1]
    return paths, tops[..., None] + jnp.where(scores.last[..., None], finals, 0)
