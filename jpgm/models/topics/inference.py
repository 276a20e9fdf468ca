"""The topic proportions of new documents, from several chains for each."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, PRNGKeyArray

from jpgm.core.tracing import float_dtype
from jpgm.inference.sampling.draws import fast_keys
from jpgm.inference.sampling.topics.fixed import FixedSampler, Likelihoods
from jpgm.inference.sampling.topics.tables import Table
from jpgm.models.topics.chunks import cut, padded
from jpgm.models.topics.corpus import list_tokens
from jpgm.models.topics.proportions import Proportions
from jpgm.runtime.devices import at_once, unpinned
from jpgm.runtime.parallel import ONE_CORE, count_workers, in_parallel

_CHAINS = 8
_THINNING = 4
_SIZES = (2**9, 2**12, 2**14, 2**17)
_BLOCKS, _NARROWEST, _WIDEST = 512, 8, 256
# A shorter document is charged this many slots, which bounds the rows of a chunk.
_LEAST_SLOTS = 8


def infer(
    key: PRNGKeyArray, likelihoods: Likelihoods, alpha: Any, counts: Any, num_sweeps: int
) -> Proportions:
    """The first half of the sweeps is warm-up. An empty document has the prior's mean, with no error."""
    alpha, lengths = np.asarray(alpha, np.float64), counts.sum(axis=1)
    array = np.full((len(lengths), len(alpha)), alpha / alpha.sum(), float_dtype())
    stderr, r_hat = np.zeros_like(array), np.ones(len(lengths), float_dtype())
    key, likelihoods = unpinned((key, likelihoods))
    filled, draws = np.flatnonzero(lengths), max(num_sweeps // (2 * _THINNING), 2)

    def run(chunk: tuple[slice, int]) -> None:
        own, its_key = filled[chunk[0]], jax.random.fold_in(key, chunk[0].start)
        sampler = _deal(counts[own], chunk[1], likelihoods, alpha)
        moments = np.asarray(_moments(sampler, its_key, np.int32(draws)))[:, : _CHAINS * len(own)]
        means, variances = moments.astype(np.float64).reshape(2, _CHAINS, len(own), -1)
        between, within = means.var(axis=0, ddof=1), variances.mean(axis=0)
        total = lengths[own, None] + alpha.sum()
        array[own] = (means.mean(axis=0) + alpha) / total
        # A count that no draw saw may still be there (the rule of three).
        stderr[own] = np.hypot(np.sqrt(between / _CHAINS), 3 / 1.96 / (_CHAINS * draws)) / total
        # The 1 excuses a topic over which the chains differ by a token or so.
        r_hat[own] = np.sqrt((draws - 1) / draws + between / (within + 1)).max(axis=1)

    chunks = cut(_CHAINS * np.maximum(lengths[filled], _LEAST_SLOTS), (*_SIZES, at_once(_SIZES[-1])))
    for _ in in_parallel(run, chunks, count_workers(), "documents"):
        pass
    return Proportions(array, stderr, r_hat)


def _deal(counts: Any, size: int, likelihoods: Likelihoods, alpha: np.ndarray) -> FixedSampler:
    """Each chain gets a copy of the documents. Their tokens go to the blocks in turn."""
    width = int(np.clip(size // _BLOCKS, _NARROWEST, at_once(_WIDEST)))
    num_rows, (documents, words) = min(size, at_once(_SIZES[-1])) // _LEAST_SLOTS, list_tokens(counts)
    rows = (documents[None] + counts.shape[0] * np.arange(_CHAINS, dtype=np.int32)[:, None]).ravel()
    # A document with more tokens than there are blocks is in some twice. There are fewer than `width` of
    # those, and the row of the empty slots fills up their list.
    drawn = padded(np.flatnonzero(np.bincount(rows) > size // width), width, num_rows)

    def in_blocks(values: np.ndarray, filler: int) -> np.ndarray:
        return padded(values, size, filler).reshape(width, -1).T

    return FixedSampler(
        Table.build(in_blocks(rows, num_rows), num_rows, alpha, drawn),
        in_blocks(np.tile(words, _CHAINS), counts.shape[1]),
        likelihoods,
    )


@jax.jit(compiler_options=ONE_CORE)
def _moments(sampler: FixedSampler, key: PRNGKeyArray, draws: Array) -> Float[Array, "2 row topic"]:
    """The mean and variance of each row's counts, over the draws that follow as many of warm-up."""
    start_key, key = fast_keys(key, (2,))

    def draw(index: Array, carry: tuple[Any, Array, Array]) -> tuple[Any, Array, Array]:
        state, mean, squares = carry
        jump_key, sweep_key = jax.random.split(jax.random.fold_in(key, index))
        state = sampler.run(sweep_key, sampler.relabel(jump_key, *state), _THINNING)
        # Welford's update, which starts afresh for as long as the warm-up lasts.
        number, gap = jnp.maximum(index + 1 - draws, 1), state[1] - mean
        return state, mean + gap / number, squares + gap**2 * (number - 1) / number

    state = sampler.start(start_key)
    _, mean, squares = lax.fori_loop(0, 2 * draws, draw, (state, *[jnp.zeros(state[1].shape)] * 2))
    count = sampler.likelihoods.num_topics
    return jnp.stack([sampler.documents.as_matrix(flat, count) for flat in (mean, squares / (draws - 1))])
