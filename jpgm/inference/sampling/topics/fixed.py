"""Gibbs sampling of tokens' topics while the topics themselves stay fixed."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import betaln
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from jpgm.core.indexing import IN_BOUNDS, take_in_bounds
from jpgm.core.pytree import Pytree, static
from jpgm.core.tracing import AnyArray
from jpgm.inference.sampling.draws import choose, fast_keys, padded_width, uniforms_needed
from jpgm.inference.sampling.runner import Sampler
from jpgm.inference.sampling.topics.tables import Counts, CountTable, Topics

SWEEPS_PER_STEP = 4
_SETTLING_SWEEPS = 20
# At the start, a row's weights for the topics span this range of logarithms.
_DISPERSION = 10


class Likelihoods(Pytree):
    """p(word | topic) = scaled[word, topic] * exp(log_scale[word]), so that a rare word cannot underflow.

    A last row serves empty slots. It is all ones, as is that of a word which no topic can produce.
    """

    scaled: Float[Array, "word padded"]
    log_scale: Float[Array, " word"]
    num_topics: int = static()

    @property
    def is_impossible(self) -> Bool[Array, " word"]:
        return self.log_scale[:-1] == -jnp.inf


@jax.jit
def scale_topics(log_topics: Float[Array, "topic word"]) -> Likelihoods:
    logs = jnp.pad(log_topics.T, ((0, 1), (0, 0)))
    top, count = logs.max(axis=1, keepdims=True), len(log_topics)
    scaled = jnp.where(top == -jnp.inf, 1, jnp.exp(logs - top))
    return Likelihoods(jnp.pad(scaled, ((0, 0), (0, padded_width(count) - count))), top[:, 0], count)


class FixedState(NamedTuple):
    """Counts are observed less `origin`, so that float32 can add up their squares."""

    topics: Topics
    counts: Counts
    origin: Counts


class FixedSampler(Sampler):
    """With the topics fixed, documents are independent, so a block needs no correction.

    It takes one key: further chains for a document are further rows.
    """

    documents: CountTable
    words: Int[AnyArray, "block slot"]
    likelihoods: Likelihoods

    def start(self, key: PRNGKeyArray) -> tuple[Topics, Counts]:
        """Each row starts from a few topics of its own. Chains that began alike could all miss a mode."""
        lean_key, key = jax.random.split(key)
        shape = (len(self.documents.places), len(self.documents.prior))
        leanings = jnp.exp(-_DISPERSION * jax.random.uniform(lean_key, shape))

        def draw(block: PyTree) -> Array:
            return self._choose(take_in_bounds(leanings, block[0]), *block[1:])

        topics = lax.map(draw, (self.documents.rows, self.words, self._uniforms(key)))
        return topics, self.documents.count(topics)

    def step(self, keys: PRNGKeyArray, state: FixedState) -> FixedState:
        jump_key, key = jax.random.split(keys[0])
        moved = self.sweep(key, self.relabel(jump_key, state.topics, state.counts), SWEEPS_PER_STEP)
        return FixedState(*moved, state.origin)

    def observe(self, state: FixedState) -> tuple[PyTree, None]:
        change = (state.counts - state.origin).astype(self.documents.prior.dtype)
        return (change, change**2), None

    def sweep(self, key: PRNGKeyArray, state: tuple[Topics, Counts], count: int) -> tuple[Topics, Counts]:
        return lax.fori_loop(0, count, lambda at, own: self._sweep(jax.random.fold_in(key, at), *own), state)

    def relabel(self, key: PRNGKeyArray, topics: Topics, counts: Counts) -> tuple[Topics, Counts]:
        """Redraw one topic of each row for all its n tokens at once, from itself and the unused topics.

        Single tokens cannot cross between two topics that are alike. This Gibbs step does, with the weight
        product of p(word | k) * Gamma(n + alpha[k]) / Gamma(alpha[k]).
        """
        (old_key, new_key), rows, prior = jax.random.split(key), self.documents.rows, self.documents.prior
        table = counts.reshape(-1, len(prior))
        old = jax.random.categorical(old_key, jnp.log(table))
        moving = topics == take_in_bounds(old, rows)

        def add(odds: Float[Array, "row padded"], block: PyTree) -> tuple[Array, None]:
            documents, words, own, moves = block
            logs = jnp.log(take_in_bounds(self.likelihoods.scaled, words))
            gain = logs - jnp.take_along_axis(logs, own[:, None], axis=1)
            return odds.at[documents].add(jnp.where(moves[:, None], gain, 0), **IN_BOUNDS), None

        odds = -betaln(jnp.take_along_axis(table, old[:, None], axis=1), prior[None])
        odds = lax.scan(add, odds, (rows, self.words, topics, moving))[0]
        free = (table == 0) | (jnp.arange(len(prior))[None] == old[:, None])
        new = jax.random.categorical(new_key, jnp.where(free, odds, -jnp.inf)).astype(topics.dtype)
        topics = jnp.where(moving, take_in_bounds(new, rows), topics)
        return topics, self.documents.count(topics)

    def _sweep(self, key: PRNGKeyArray, topics: Topics, counts: Counts) -> tuple[Topics, Counts]:
        weight_key, topic_key = jax.random.split(key)
        weigh = self.documents.weigher(weight_key, counts)

        def redraw(counts: Counts, block: PyTree) -> tuple[Counts, Array]:
            documents, old, words, uniforms = block
            counts = self.documents.add(counts, documents, old, -1)
            new = self._choose(weigh(counts, documents), words, uniforms)
            return self.documents.add(counts, documents, new, 1), new

        blocks = (self.documents.rows, topics, self.words, self._uniforms(topic_key))
        counts, topics = lax.scan(redraw, counts, blocks)
        return topics, counts

    def _choose(self, weights: AnyArray, words: Int[Array, " slot"], uniforms: Array) -> Int[Array, " slot"]:
        likelihoods = take_in_bounds(self.likelihoods.scaled, words)
        return choose(likelihoods * weights, uniforms, self.likelihoods.num_topics)

    def _uniforms(self, key: PRNGKeyArray) -> Float[Array, "block needed slot"]:
        blocks, size = self.words.shape
        return jax.random.uniform(key, (blocks, uniforms_needed(self.likelihoods.num_topics), size))


def assign(key: PRNGKeyArray, documents: CountTable, words: AnyArray, log_topics: Array) -> Topics:
    """Give the tokens topics that suit a model, as a start for training."""
    sampler, (start_key, key) = FixedSampler(documents, words, scale_topics(log_topics)), fast_keys(key, (2,))
    return sampler.sweep(key, sampler.start(start_key), _SETTLING_SWEEPS)[0]
