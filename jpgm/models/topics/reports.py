"""Judging trained topics: their top words, coherence and held-out perplexity, and pyLDAvis's input."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jpgm.core.errors import JpgmError
from jpgm.core.tracing import AnyArray
from jpgm.inference.sampling.topics.fixed import Likelihoods
from jpgm.models.topics.corpus import CountMatrix, cut_documents
from jpgm.runtime.executor import Chunked
from jpgm.runtime.padding import padded

_ITERATIONS = 200
_SIZES = (2**8, 2**11, 2**13)
# A shorter document is charged this many entries, which bounds the rows of a chunk.
_LEAST_ENTRIES = 8


def top_ids(log_topics: AnyArray, count: int) -> Int[np.ndarray, "topic rank"]:
    return np.argsort(-np.asarray(log_topics), axis=1, kind="stable")[:, :count]


def npmi(top: Int[np.ndarray, "topic rank"], counts: CountMatrix) -> Float[np.ndarray, " topic"]:
    """The mean over pairs of top words of log(p(a, b) / (p(a) p(b))) / -log p(a, b).

    Each p is a share of the documents that have any word. A pair that none has scores -1, and one
    that all have scores 1.
    """
    num_documents = np.count_nonzero(np.diff(counts.indptr))
    if not num_documents or top.shape[1] < 2:
        raise JpgmError(
            "x: coherence needs two words in the model, and a document with a word that it knows."
        )
    present, (first, second) = counts.sign().tocsc(), np.triu_indices(top.shape[1], 1)
    scores = []
    for words in top:
        shares = (present[:, words].T @ present[:, words]).toarray() / num_documents
        both = shares[first, second]
        with np.errstate(divide="ignore", invalid="ignore"):
            pairs = np.log(both / (shares[first, first] * shares[second, second])) / -np.log(both)
        scores.append(np.select([both == 0, both == 1], [-1, 1], pairs).mean())
    return np.array(scores)


def perplexity(counts: CountMatrix, likelihoods: Likelihoods, alpha: Array) -> float:
    """By document completion: a document's tokens, by ascending word id, are shown and scored in turn."""
    counts = counts[np.flatnonzero(counts.sum(axis=1) > 1)]
    if not counts.shape[0]:
        raise JpgmError("x: perplexity needs a document with at least two tokens that the model knows.")
    if np.asarray(likelihoods.is_impossible)[counts.indices].any():
        return np.inf

    costs = np.maximum(np.diff(counts.indptr), _LEAST_ENTRIES)
    chunks, _ = cut_documents(costs, _SIZES, len(alpha))

    def pack(index: int) -> list[np.ndarray]:
        own, size = counts[chunks[index][0]], chunks[index][1]
        rows = np.repeat(np.arange(own.shape[0]), np.diff(own.indptr))
        ends = np.cumsum(own.data) - np.append(0, np.cumsum(own.sum(axis=1)))[rows]
        scored = ends // 2 - (ends - own.data) // 2
        entries = rows, own.indices, own.data - scored, scored
        return padded([part.astype(np.int32) for part in entries], size, 0)

    logs = Chunked(pack, len(chunks), label="documents").map(_complete, (likelihoods, alpha))
    total = sum(np.asarray(own, np.float64).sum() for own in logs)
    return float(np.exp(-total / np.sum(counts.sum(axis=1) // 2)))


def _complete(model: tuple[Likelihoods, Array], entries: list[np.ndarray]) -> Float[Array, " entry"]:
    """The log probability of each entry's scored tokens, under the fixed point of

    theta = normalise(alpha + sum over shown tokens of normalise(theta * topics[:, word]))
    """
    (likelihoods, alpha), (rows, words, shown, scored) = model, entries
    scaled, num_rows = likelihoods.scaled[words, : len(alpha)], len(rows) // _LEAST_ENTRIES

    def improve(_: Array, theta: Float[Array, "row topic"]) -> Float[Array, "row topic"]:
        joint = theta[rows] * scaled
        counts = jax.ops.segment_sum(joint * (shown / joint.sum(axis=1))[:, None], rows, num_rows)
        return (counts + alpha[None]) / (counts + alpha[None]).sum(axis=1, keepdims=True)

    uniform = jnp.full((num_rows, len(alpha)), 1 / len(alpha), alpha.dtype)
    theta = lax.fori_loop(0, _ITERATIONS, improve, uniform)
    logs = jnp.log((theta[rows] * scaled).sum(axis=1)) + likelihoods.log_scale[words]
    return jnp.where(scored > 0, scored * logs, 0)


def pyldavis_arguments(
    topics: np.ndarray, words: Sequence[str] | None, counts: CountMatrix, proportions: np.ndarray
) -> dict[str, Any]:
    return {
        "topic_term_dists": topics,
        "doc_topic_dists": np.asarray(proportions, np.float64),
        "doc_lengths": counts.sum(axis=1),
        "vocab": list(words or map(str, range(topics.shape[1]))),
        "term_frequency": counts.sum(axis=0),
    }
