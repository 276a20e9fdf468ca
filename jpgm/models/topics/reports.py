"""Summaries of topics that people read: their top words, their coherence, and pyLDAvis's input."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jpgm.core.errors import JpgmError
from jpgm.core.tracing import AnyArray
from jpgm.models.topics.corpus import CountMatrix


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
