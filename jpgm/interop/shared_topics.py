"""Whether two tokens share a topic under LDA's posterior: by enumeration, and by its sampler.

Unlike a token's own topic, that does not depend on how the topics are labelled.
"""

import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Int, PRNGKeyArray

from jpgm.core.errors import JpgmError, TooLargeError
from jpgm.core.pytree import Pytree
from jpgm.core.tracing import AnyArray, float_dtype
from jpgm.data.results import Marginals, PerState, SampledMarginals
from jpgm.data.variables import Variables
from jpgm.inference.sampling.counting import Chains
from jpgm.inference.sampling.diagnostics import have_mixed, with_room_for_the_unseen
from jpgm.inference.sampling.topics.sweep import Sampler
from jpgm.models.networks.methods.settings import Gibbs
from jpgm.models.topics.corpus import list_tokens
from jpgm.models.topics.kernel import TopicKernel
from jpgm.models.topics.lda import LDA

_MOST_ASSIGNMENTS = 2**21
_MOST_TOKENS = 21
_DRAWS = 128_000


def as_kernel(model: LDA | TopicKernel, x: Any) -> TopicKernel:
    """A model gives only its number of topics, its priors and its words."""
    if (x is None) != isinstance(model, TopicKernel):
        raise JpgmError("x: pass an LDA and a corpus, or a TopicKernel alone, as it holds its own.")
    if isinstance(model, TopicKernel):
        return model
    return TopicKernel(model.encode(x), model.num_topics, alpha=model.alpha, eta=model.eta, words=model.words)


class SharedTopics:
    """Tokens of one word in one document are alike, so one pair stands for all pairs of its kind."""

    def __init__(self, kernel: TopicKernel) -> None:
        self.kernel, self.tokens = kernel, list_tokens(kernel.counts)
        count, topics = len(self.tokens[0]), len(kernel.alpha)
        if count > _MOST_TOKENS or topics**count > _MOST_ASSIGNMENTS:
            raise TooLargeError(
                f"x: the exact answer lists every way to give {count:,} tokens one of {topics:,} topics. "
                f"The limit is {_MOST_ASSIGNMENTS:,} ways: 21 tokens with 2 topics, 13 with 3, or 10 with 4."
            )
        if count < 2:
            raise JpgmError("x: compare needs at least two tokens.")
        names = [
            f"{kernel.words[word] if kernel.words else f'word {word}'} in {document}"
            for document, word in zip(*self.tokens, strict=True)
        ]
        pairs = {f"{names[a]}, {names[b]}": (a, b) for a, b in itertools.combinations(range(count), 2)}
        self.pairs = np.array(list(pairs.values()), np.int32).T
        self.variables = Variables(dict.fromkeys(pairs, ("different", "same")))

    def enumerate(self) -> tuple[Marginals, float]:
        """The exact marginals, and the log evidence of the tokens in order."""
        alpha, eta, (documents, words) = self.kernel.alpha, self.kernel.eta, self.tokens
        topics = np.indices((len(alpha),) * len(words), np.int16).reshape(len(words), -1)
        logs = np.zeros(topics.shape[1])
        for token, own in enumerate(topics):
            same = topics[:token] == own
            in_document, in_word = documents[:token] == documents[token], words[:token] == words[token]
            logs += np.log(
                (same[in_document].sum(axis=0) + alpha[own])
                / (in_document.sum() + alpha.sum())
                * (same[in_word].sum(axis=0) + eta[own])
                / (same.sum(axis=0) + self.kernel.counts.shape[1] * eta[own])
            )
        weights = np.exp(logs - logs.max())
        shared = np.array([weights @ (topics[a] == topics[b]) for a, b in self.pairs.T]) / weights.sum()
        return self._table(Marginals, 1 - shared, shared), logs.max() + math.log(weights.sum())

    def sample(self, method: Any, key: PRNGKeyArray) -> SampledMarginals:
        if not isinstance(method, Gibbs):
            raise JpgmError(f"methods: LDA is sampled by jpgm.Gibbs() alone, not {type(method).__name__}.")
        half = max(-(-(method.num_samples or _DRAWS) // (2 * method.num_chains)), 2)
        step, (start_key, key) = _Step(self.kernel.sampler, self.pairs), jax.random.split(key)
        starts, count = _start(step, start_key, method.num_chains), self.pairs.shape[1]
        chains = Chains(step, key, starts, np.arange(count, dtype=np.int32), np.ones(count, np.int32))
        chains.skip(max(half // 4, 50) if method.num_warmup is None else method.num_warmup)
        found, kept = chains.measure(half), 2 * half * method.num_chains
        ess = np.nan_to_num(found.ess, nan=kept)
        stderr = with_room_for_the_unseen(found.stderr, ess)
        return SampledMarginals(
            **vars(self._table(PerState, 1 - found.mean, found.mean)),
            stderr=self._table(PerState, stderr, stderr),
            ess=self._table(PerState, ess, ess),
            r_hat=self._table(PerState, found.r_hat, found.r_hat),
            converged=have_mixed(found.r_hat, ess),
            num_samples=kept,
            num_kept=kept,
            block_sizes=None,
        )

    def _table(self, kind: Any, different: np.ndarray, same: np.ndarray) -> Any:
        values = np.column_stack([different, same]).ravel().astype(float_dtype())
        return kind(jax.device_put(values), self.variables)


class _Step(Pytree):
    """A chain's position says of each pair whether it shares a topic, and then lists each slot's topic."""

    sampler: Sampler
    pairs: Int[AnyArray, "2 pair"]

    def __call__(self, key: PRNGKeyArray, positions: Int[Array, "chain site"]) -> Int[Array, "chain site"]:
        topics = positions[:, self.pairs.shape[1] :].reshape(-1, *self.sampler.words.rows.shape)
        return self.positions(self.sampler(key, jax.vmap(self.sampler.at)(topics)).topics)

    def positions(self, topics: Int[Array, "chain block slot"]) -> Int[Array, "chain site"]:
        flat, (first, second) = topics.reshape(len(topics), -1), self.sampler.slots[self.pairs]
        return jnp.hstack([flat[:, first] == flat[:, second], flat])


@jax.jit(static_argnums=2)
def _start(step: _Step, key: PRNGKeyArray, num_chains: int) -> Int[Array, "chain site"]:
    return step.positions(step.sampler.start(key, num_chains).topics)
