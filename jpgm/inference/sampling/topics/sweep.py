"""Collapsed Gibbs sampling, a block of tokens at a time, with the true posterior left invariant.

A block's tokens leave the counts, and each proposes a topic from its usual conditional

    (document count + alpha) (word count + eta) / (topic total + words * eta).

They share no collapsed document or word, so only the topic totals tie them together.
Metropolis-Hastings accepts or rejects the whole block to correct for that.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jpgm.core.indexing import IN_BOUNDS
from jpgm.core.pytree import static
from jpgm.core.tracing import AnyArray
from jpgm.inference.sampling.draws import choose, fast_keys, uniforms_needed
from jpgm.inference.sampling.runner import Sampler
from jpgm.inference.sampling.topics.tables import Counts, CountTable, Topics
from jpgm.runtime.devices import at_once, on_cpu

AVERAGED = ("topics", "proportions", "shares", "acceptance")
_LONGEST_SEGMENT = 64


class Position(NamedTuple):
    """One chain. `acceptance` is the share of blocks accepted in its last step."""

    topics: Topics
    documents: Counts
    words: Counts
    totals: Int[Array, " padded"]
    acceptance: Float[Array, ""]


class CollapsedSampler(Sampler):
    """A step is `sweeps` sweeps. `slots` says where each token is in the blocks."""

    documents: CountTable
    words: CountTable
    slots: Int[AnyArray, " token"]
    sweeps: Int[AnyArray, ""]
    num_topics: int = static()

    def step(self, keys: PRNGKeyArray, state: Position) -> Position:
        # A CPU gains from moving chains together only while their blocks are tiny.
        if not on_cpu() or (len(keys) > 1 and self.words.rows.shape[1] < 8):
            return jax.vmap(self._step)(keys, state)
        return lax.map(lambda chain: self._step(*chain), (keys, state))

    def move(self, key: PRNGKeyArray, positions: Position) -> Position:
        return super().move(fast_keys(key), positions)

    def observe(self, state: Position) -> tuple[dict[str, Array], Float[Array, " chain"]]:
        draw = jax.vmap(self.describe)(state)
        return {name: draw[name] for name in AVERAGED}, draw["log_likelihood"]

    @property
    def segment_length(self) -> int:
        # Sweeps are counted, so an accelerator's loop of static length must not run past the last one.
        return _LONGEST_SEGMENT if on_cpu() else 1

    @property
    def group_size(self) -> int:
        return 1 if on_cpu() else at_once(2**21) // self.size

    @property
    def size(self) -> int:
        """The numbers that one chain holds."""
        return self.words.rows.size + sum(len(t.places) * len(t.prior) for t in (self.documents, self.words))

    def start(self, key: PRNGKeyArray, num_chains: int) -> Position:
        shape = (num_chains, *self.words.rows.shape)
        return jax.vmap(self.at)(jax.random.randint(fast_keys(key), shape, 0, self.num_topics, jnp.int32))

    def at(self, topics: Topics) -> Position:
        totals = self._totals(self.documents.rows.ravel(), topics.ravel())
        # It is 1, but NumPyro's buffer for a constant would lack the axis of the chains under `vmap`.
        acceptance = jnp.asarray(totals.sum() / len(self.slots), self.words.prior.dtype)
        return Position(topics, self.documents.count(topics), self.words.count(topics), totals, acceptance)

    def describe(self, position: Position) -> dict[str, Array]:
        """Posterior means given the assignments, and log p(words, assignments)."""
        alpha, eta = (table.prior[None, : self.num_topics] for table in (self.documents, self.words))
        by_document = self.documents.as_matrix(position.documents, self.num_topics)
        by_word = self.words.as_matrix(position.words, self.num_topics)
        lengths, totals = by_document.sum(axis=1, keepdims=True), position.totals[None, : self.num_topics]
        numerators = _log_rising(alpha, by_document) + _log_rising(eta, by_word)
        denominators = _log_rising(alpha.sum(), lengths) + _log_rising(len(by_word) * eta, totals)
        return {
            "assignments": position.topics.ravel()[self.slots],
            "topics": ((by_word + eta) / (totals + len(by_word) * eta)).T,
            "proportions": (by_document + alpha) / (lengths + alpha.sum()),
            "shares": totals[0] / len(self.slots),
            "log_likelihood": numerators - denominators,
            "acceptance": position.acceptance,
        }

    def log_acceptance(self, rest: Float[Array, " padded"], old: Array, new: Array) -> Float[Array, ""]:
        """The Metropolis-Hastings ratio, from the numbers m of a block's tokens in each topic.

        Where the smoothed total of the other tokens is c, target over proposal is the product
        over topics of c^m / (c (c + 1) ... (c + m - 1)).
        """
        given, rest = jnp.stack([old, new]), rest[None]
        excess = (rest + given - 0.5) * jnp.log1p(given / rest) - given + _stirling_error(rest + given)
        return jnp.sum(excess[0] - excess[1])

    def _step(self, key: PRNGKeyArray, position: Position) -> Position:
        def sweep(index: Array, position: Position) -> Position:
            return self._sweep(jax.random.fold_in(key, index), position)

        moved = lax.fori_loop(0, self.sweeps, sweep, position._replace(acceptance=jnp.zeros(())))
        return moved._replace(acceptance=moved.acceptance / self.sweeps)

    def _sweep(self, key: PRNGKeyArray, position: Position) -> Position:
        document_key, word_key, topic_key, accept_key = jax.random.split(key, 4)
        weigh_documents = self.documents.weigher(document_key, position.documents)
        weigh_words = self.words.weigher(word_key, position.words)
        is_topic = np.arange(len(self.words.prior)) < self.num_topics

        def redraw(counts: PyTree, block: PyTree) -> PyTree:
            documents, words, old, uniforms, threshold = block
            by_document = self.documents.add(counts[0], documents, old, -1)
            by_word = self.words.add(counts[1], words, old, -1)
            old_totals = self._totals(documents, old)
            rest = counts[2] - old_totals + self.words.num_rows * self.words.prior
            weights = weigh_documents(by_document, documents) * weigh_words(by_word, words)
            proposed = choose(weights * (is_topic / rest)[None], uniforms, self.num_topics)
            new_totals = self._totals(documents, proposed)
            accepted = threshold <= self.log_acceptance(rest, old_totals, new_totals)
            new = jnp.where(accepted, proposed, old)
            moved = self.documents.add(by_document, documents, new, 1), self.words.add(by_word, words, new, 1)
            return (*moved, counts[2] + accepted * (new_totals - old_totals)), (new, accepted)

        blocks, size = position.topics.shape
        uniforms = jax.random.uniform(topic_key, (blocks, uniforms_needed(self.num_topics), size))
        thresholds = -jax.random.exponential(accept_key, (blocks,))
        tokens = self.documents.rows, self.words.rows, position.topics, uniforms, thresholds
        (by_document, by_word, totals), (topics, accepted) = lax.scan(redraw, position[1:4], tokens)
        return Position(topics, by_document, by_word, totals, position.acceptance + accepted.sum() / blocks)

    def _totals(self, documents: AnyArray, topics: Int[Array, " slot"]) -> Int[Array, " padded"]:
        is_token = jnp.asarray(documents < self.documents.num_rows, jnp.int32)
        return jnp.zeros(len(self.words.prior), jnp.int32).at[topics].add(is_token, **IN_BOUNDS)


def _log_rising(start: AnyArray, count: Int[Array, "row topic"]) -> Float[Array, ""]:
    """The sum over entries of log(start (start + 1) ... (start + count - 1))."""
    end = start + count
    stirling = (start - 0.5) * jnp.log1p(count / start) + count * (jnp.log(end) - 1)
    return jnp.where(count > 0, stirling + _stirling_error(end) - _stirling_error(start), 0).sum()


def _stirling_error(x: AnyArray) -> Array:
    """lgamma(x) - ((x - 1/2) log x - x + log(2 pi) / 2). Differences of lgamma itself cancel in float32."""
    # The series is accurate from 4 on, and lgamma(x + 4) = lgamma(x) + log(x (x + 1) (x + 2) (x + 3)).
    is_small, near = x < 4, 1 / x
    far = 1 / jnp.where(is_small, x + 4, x)
    shift = (x + 3.5) * jnp.log(1 + 4 * near) - 4 - jnp.log((1 + near) * (1 + 2 * near) * (1 + 3 * near))
    return far * (1 / 12 - far**2 * (1 / 360 - far**2 / 1260)) + jnp.where(is_small, shift, 0)
