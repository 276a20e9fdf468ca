"""Held-out perplexity by document completion."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jpgm.core.errors import JpgmError
from jpgm.inference.sampling.topics.fixed import Likelihoods
from jpgm.models.topics.chunks import cut, padded
from jpgm.runtime.devices import at_once, unpinned
from jpgm.runtime.parallel import ONE_CORE, count_workers, in_parallel

_ITERATIONS = 200
_SIZES = (2**8, 2**11, 2**13)
# A shorter document is charged this many entries, which bounds the rows of a chunk.
_LEAST_ENTRIES = 8


def perplexity(likelihoods: Likelihoods, alpha: Array, counts: Any) -> float:
    """A document's tokens, by ascending word id, are shown and scored in turn."""
    likelihoods, alpha = unpinned((likelihoods, alpha))
    counts = counts[np.flatnonzero(counts.sum(axis=1) > 1)]
    if not counts.shape[0]:
        raise JpgmError("x: perplexity needs a document with at least two tokens that the model knows.")
    if np.asarray(likelihoods.is_impossible)[counts.indices].any():
        return np.inf

    def score(chunk: tuple[slice, int]) -> tuple[float, int]:
        own, size = counts[chunk[0]], chunk[1]
        rows = np.repeat(np.arange(own.shape[0]), np.diff(own.indptr))
        ends = np.cumsum(own.data) - np.append(0, np.cumsum(own.sum(axis=1)))[rows]
        scored = ends // 2 - (ends - own.data) // 2
        entries = [padded(part, size, 0).astype(np.int32) for part in (rows, own.indices, own.data - scored)]
        logs = np.asarray(_complete(likelihoods, alpha, *entries), np.float64)[: len(rows)]
        return logs @ scored, scored.sum()

    chunks = cut(np.maximum(np.diff(counts.indptr), _LEAST_ENTRIES), (*_SIZES, at_once(_SIZES[-1])))
    total, tokens = np.sum(list(in_parallel(score, chunks, count_workers(), "documents")), axis=0)
    return float(np.exp(-total / tokens))


@jax.jit(compiler_options=ONE_CORE)
def _complete(
    likelihoods: Likelihoods,
    alpha: Float[Array, " topic"],
    rows: Int[Array, " entry"],
    words: Int[Array, " entry"],
    shown: Int[Array, " entry"],
) -> Float[Array, " entry"]:
    """Each entry's log probability, under the fixed point of

    theta = normalise(alpha + sum over shown tokens of normalise(theta * topics[:, word]))
    """
    scaled, num_rows = likelihoods.scaled[words, : len(alpha)], len(rows) // _LEAST_ENTRIES

    def improve(_: Array, theta: Float[Array, "row topic"]) -> Float[Array, "row topic"]:
        joint = theta[rows] * scaled
        counts = jax.ops.segment_sum(joint * (shown / joint.sum(axis=1))[:, None], rows, num_rows)
        return (counts + alpha[None]) / (counts + alpha[None]).sum(axis=1, keepdims=True)

    theta = lax.fori_loop(
        0, _ITERATIONS, improve, jnp.full((num_rows, len(alpha)), 1 / len(alpha), alpha.dtype)
    )
    return jnp.log((theta[rows] * scaled).sum(axis=1)) + likelihoods.log_scale[words]
