"""The topic proportions of new documents, from several chains for each."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree
from numpy.typing import DTypeLike

from jpgm.core.tracing import float_dtype
from jpgm.inference.sampling import diagnostics, runner
from jpgm.inference.sampling.draws import fast_keys, padded_width
from jpgm.inference.sampling.topics.fixed import SWEEPS_PER_STEP, FixedSampler, FixedState, Likelihoods
from jpgm.inference.sampling.topics.tables import CountTable
from jpgm.models.topics.corpus import CountMatrix, cut_documents, list_tokens
from jpgm.runtime.devices import at_once
from jpgm.runtime.executor import Chunked
from jpgm.runtime.padding import padded, round_up_to_power_of_two

_CHAINS = 8
_LARGEST_R_HAT = 1.1
_SIZES = (2**9, 2**12, 2**14, 2**17)
_BLOCKS, _NARROWEST, _WIDEST = 512, 8, 256
# A shorter document is charged this many slots, which bounds the rows of a chunk.
_LEAST_SLOTS = 8


@dataclass(frozen=True, repr=False, eq=False)
class Proportions:
    """Each document's posterior mean topic proportions. It indexes and converts like its `array`.

    Attributes:
        array: The means [documents, topics], or [topics] for one document.
        stderr: Their sampling errors, in the same shape.
        r_hat: For each document, the largest R-hat of its topics.
    """

    array: Float[np.ndarray, "*document topic"]
    stderr: Float[np.ndarray, "*document topic"]
    r_hat: Float[np.ndarray, "*document"]

    @property
    def converged(self) -> Bool[np.ndarray, "*document"]:
        """For each document, whether its chains agree on every topic."""
        return self.r_hat <= _LARGEST_R_HAT

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of `array`."""
        return self.array.shape

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.array, dtype, copy=copy)

    def __getitem__(self, index: int | slice | list | tuple | np.ndarray) -> Any:
        return self.array[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.array)

    def __len__(self) -> int:
        return len(self.array)

    def __repr__(self) -> str:
        unsettled = int(np.sum(~self.converged))
        verdict = f"NOT converged in {unsettled:,} of {self.r_hat.size:,} documents"
        largest = np.fmax.reduce(self.stderr, axis=None, initial=0)
        table = np.array2string(self.array, precision=3, suppress_small=True, threshold=200)
        return f"{table}\n{verdict if unsettled else 'converged'}; largest stderr {largest:.2g}"


def infer(
    key: PRNGKeyArray, likelihoods: Likelihoods, alpha: np.ndarray, counts: CountMatrix, num_sweeps: int
) -> Proportions:
    """The first half of the sweeps is warm-up. An empty document has the prior's mean, with no error."""
    lengths = counts.sum(axis=1)
    array = np.full((len(lengths), len(alpha)), alpha / alpha.sum(), float_dtype())
    stderr, r_hat = np.zeros_like(array), np.ones(len(lengths), float_dtype())
    filled, n = np.flatnonzero(lengths), max(num_sweeps // (2 * SWEEPS_PER_STEP), 2)
    costs = _CHAINS * np.maximum(lengths[filled], _LEAST_SLOTS)
    chunks, largest = cut_documents(costs, _SIZES, padded_width(len(alpha)) // _LEAST_SLOTS)

    def pack(index: int) -> PyTree:
        return *_deal(counts[filled[chunks[index][0]]], chunks[index][1], largest, alpha), np.int32(index)

    results = Chunked(pack, len(chunks), label="documents").map(_sample, (likelihoods, key, np.int32(n)))
    for (chunk, _), found in zip(chunks, results, strict=True):
        own = filled[chunk]
        real = np.stack([np.asarray(part)[: _CHAINS * len(own)] for part in found], dtype=float)
        origin, sums, squares = real.reshape(3, _CHAINS, len(own), -1)
        shift, total = origin - origin[0], lengths[own, None] + alpha.sum()
        squares = (squares + shift * (2 * sums + n * shift)).sum(axis=0)
        moments = diagnostics.moments((sums + n * shift)[None])
        # The slack excuses a topic over which the chains differ by a token or so.
        count = diagnostics.summarise(moments, (1, _CHAINS, n), squares, slack=1)
        array[own] = (origin[0] + count.mean + alpha) / total
        stderr[own] = diagnostics.with_room_for_the_unseen(count.stderr / total, _CHAINS * n * total)
        r_hat[own] = count.r_hat.max(axis=1)
    return Proportions(array, stderr, r_hat)


def _deal(counts: CountMatrix, size: int, largest: int, alpha: np.ndarray) -> tuple[CountTable, np.ndarray]:
    """Each chain gets a copy of the documents. Their tokens go to the blocks in turn."""
    width = int(np.clip(min(size, largest) // _BLOCKS, _NARROWEST, at_once(_WIDEST)))
    # Beyond a CPU's chunks, spare rows take too much memory to be worth sharing a program.
    needed = max(round_up_to_power_of_two(_CHAINS * counts.shape[0]), _SIZES[-1] // _LEAST_SLOTS)
    num_rows, (documents, words) = min(min(size, largest) // _LEAST_SLOTS, needed), list_tokens(counts)
    rows = (documents[None] + counts.shape[0] * np.arange(_CHAINS, dtype=np.int32)[:, None]).ravel()
    # A document with more tokens than there are blocks is in some twice. There are fewer than `width` of
    # those, and the row of the empty slots fills up their list.
    drawn = padded(np.flatnonzero(np.bincount(rows) > size // width), width, num_rows)

    def in_blocks(values: np.ndarray, filler: int) -> np.ndarray:
        return padded(values, size, filler).reshape(width, -1).T

    table = CountTable.build(in_blocks(rows, num_rows), num_rows, alpha, drawn)
    return table, in_blocks(np.tile(words, _CHAINS), counts.shape[1])


def _sample(shared: PyTree, chunk: PyTree) -> list[Array]:
    """Each row's counts after warm-up, and the sums and squares of their changes over as many steps again."""
    (likelihoods, key, num_steps), (table, words, number) = shared, chunk
    sampler = FixedSampler(table, words, likelihoods)
    keys = fast_keys(jax.random.fold_in(key, number), (3, 1))

    def half(index: Array, carry: PyTree) -> PyTree:
        return runner.run(sampler, keys[index], carry[0]._replace(origin=carry[0].counts), num_steps)[:2]

    topics, counts = sampler.start(keys[2, 0])
    first = FixedState(topics, counts, counts), (jnp.zeros(counts.shape),) * 2
    state, sums = lax.fori_loop(0, 2, half, first)
    return [table.as_matrix(flat, likelihoods.num_topics) for flat in (state.origin, *sums)]
