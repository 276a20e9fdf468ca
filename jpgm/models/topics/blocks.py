"""From word counts and priors to a sampler: dealing tokens into blocks that can be redrawn at once."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from jpgm.core.checks import as_real_array, check_count
from jpgm.core.errors import JpgmError, TooLargeError
from jpgm.core.tracing import to_device
from jpgm.core.types import Numbers
from jpgm.inference.sampling.topics.sweep import CollapsedSampler
from jpgm.inference.sampling.topics.tables import CountTable
from jpgm.models.topics.corpus import CountMatrix, check_corpus_size, list_tokens
from jpgm.runtime.devices import on_cpu

# With this many blocks, documents of ordinary length stay collapsed.
_WANTED_BLOCKS = 500
# A CPU wants a block's weights in its cache.
_LARGEST_CPU_BLOCK = 512
# A large corpus is dealt a stretch at a time, so that the counts of its documents stay in the cache too.
_BLOCKS_PER_STRETCH = 1200
# A collapsed row may be in this share of a stretch's blocks. Beyond it, colouring slows down.
_FULLEST = 0.75
_ALWAYS_COLLAPSED = 16
# Spare slots let the last tokens find a block.
_SLOTS_PER_TOKEN = 1.02
EMPTY = -1
MOST_TOPICS = 10_000
# Products of two priors and a total must stay within float32.
_LEAST, _MOST = 1e-10, 1e8

PerTopic = Float[np.ndarray, " topic"]


def check_priors(num_topics: int, alpha: Numbers, eta: Numbers) -> tuple[PerTopic, PerTopic]:
    count = check_count("num_topics", num_topics)
    if count > MOST_TOPICS:
        raise TooLargeError(f"num_topics: it is {count:,}; the limit is {MOST_TOPICS:,}.")
    return _per_topic("alpha", alpha, count), _per_topic("eta", eta, count)


def _per_topic(name: str, value: Numbers, count: int) -> PerTopic:
    prior = as_real_array(name, value)
    if prior.shape not in ((), (count,)):
        shape = list(prior.shape)
        raise JpgmError(f"{name}: expected one number, or {count}, one a topic; got the shape {shape}.")
    if (outside := prior[~((prior >= _LEAST) & (prior <= _MOST))]).size:
        raise JpgmError(f"{name}: expected values from {_LEAST:g} to {_MOST:g}, got {outside[0]:g}.")
    return np.full(count, prior)


def build_sampler(
    counts: CountMatrix,
    alpha: PerTopic,
    eta: PerTopic,
    size: int | None = None,
    most_collapsed: int | None = None,
) -> CollapsedSampler:
    """Blocks hold `size` tokens. A document or word with over `most_collapsed` in a stretch is drawn."""
    check_corpus_size(counts.shape, len(alpha))
    if not counts.nnz:
        raise JpgmError("x: it holds no tokens to learn from.")
    owners = list_tokens(counts)
    num_tokens = len(owners[0])
    size = size or _block_size(num_tokens)
    edges = np.linspace(0, num_tokens, math.ceil(num_tokens / (size * _BLOCKS_PER_STRETCH)) + 1).astype(int)
    stretches = list(itertools.starmap(slice, itertools.pairwise(edges.tolist())))
    most_collapsed = most_collapsed or max(int(_FULLEST * edges[1] / size), _ALWAYS_COLLAPSED)
    are_drawn = [np.zeros(rows, bool) for rows in counts.shape]
    for (owner, is_drawn), stretch in itertools.product(zip(owners, are_drawn, strict=True), stretches):
        is_drawn |= np.bincount(owner[stretch], minlength=len(is_drawn)) > most_collapsed

    def deal(stretch: slice) -> Int[np.ndarray, "block slot"]:
        parted = [_part_drawn(owner[stretch], drawn) for owner, drawn in zip(owners, are_drawn, strict=True)]
        blocks = _colour(parted, size)
        return np.where(blocks == EMPTY, EMPTY, blocks + stretch.start)

    blocks = np.concatenate(list(map(deal, stretches)))
    tables = [
        CountTable.build(np.where(blocks == EMPTY, rows, owner[blocks]), rows, prior, np.flatnonzero(drawn))
        for owner, rows, prior, drawn in zip(owners, counts.shape, (alpha, eta), are_drawn, strict=True)
    ]
    slots, filled = np.empty(num_tokens, np.int32), np.flatnonzero(blocks != EMPTY)
    slots[blocks.ravel()[filled]] = filled
    return to_device(CollapsedSampler(tables[0], tables[1], slots, np.array(1, np.int32), len(alpha)))


def _block_size(num_tokens: int) -> int:
    size = max(num_tokens / _WANTED_BLOCKS, min(math.sqrt(num_tokens) / 2, 32), 2)
    size = min(size, _LARGEST_CPU_BLOCK) if on_cpu() else size
    return round(size) if size < 8 else 8 * round(size / 8)


def _part_drawn(owner: Int[np.ndarray, " token"], is_drawn: np.ndarray) -> Int[np.ndarray, " token"]:
    """Each token of a drawn row may go anywhere, so it becomes its own owner."""
    free, parted = is_drawn[owner], owner.copy()
    parted[free] = len(is_drawn) + np.arange(free.sum())
    return parted


def _colour(owners: Sequence[Int[np.ndarray, " token"]], size: int) -> Int[np.ndarray, "block slot"]:
    """Blocks of `size` tokens or EMPTY, in which no two tokens have the same owner of any one kind.

    In each round the waiting tokens try a free slot each. The result depends on the input alone.
    """
    generator, waiting = np.random.default_rng(0), np.arange(len(owners[0]), dtype=np.int32)
    ledgers = [_Ledger(owner) for owner in owners]
    slots = np.full(size * math.ceil(_SLOTS_PER_TOKEN * len(waiting) / size), EMPTY, np.int32)
    free = np.arange(len(slots), dtype=np.int32)
    while len(waiting):
        generator.shuffle(free)
        tried, claims = free[: len(waiting)], []
        won = np.ones(len(waiting), bool)
        for ledger in ledgers:
            claims.append(ledger.places(waiting, tried // size))
            won &= ~ledger.taken[claims[-1]]
        for ledger, places in zip(ledgers, claims, strict=True):
            ledger.claimant[places[won]] = waiting[won]
            won &= ledger.claimant[places] == waiting
        for ledger, places in zip(ledgers, claims, strict=True):
            ledger.taken[places[won]] = True
        slots[tried[won]] = waiting[won]
        free, waiting = free[slots[free] == EMPTY], waiting[~won]
        if not won.any():
            free = np.append(free, np.arange(len(slots), len(slots) + size, dtype=np.int32))
            slots = np.append(slots, np.full(size, EMPTY, np.int32))
    blocks = slots.reshape(-1, size)
    return blocks[(blocks != EMPTY).any(axis=1)]


class _Ledger:
    """Which blocks each owner is in, with a few places for each of its tokens and not one for each block.

    Blocks that share a place are only refused more often than they need be.
    """

    def __init__(self, owner: Int[np.ndarray, " token"]) -> None:
        self.owner, self.sizes = owner, 3 * np.bincount(owner)
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.taken, self.claimant = np.zeros(3 * len(owner), bool), np.zeros(3 * len(owner), np.int32)

    def places(self, tokens: np.ndarray, blocks: np.ndarray) -> np.ndarray:
        owner = self.owner[tokens]
        return self.starts[owner] + blocks % self.sizes[owner]
