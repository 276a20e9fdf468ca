"""From word counts and priors to the sampler that suits the device."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from jpgm.core.errors import JpgmError
from jpgm.core.namespace import stacked
from jpgm.core.tracing import AnyArray, float_dtype
from jpgm.inference.sampling.draws import padded_width
from jpgm.inference.sampling.topics.blocks import BlockSampler
from jpgm.inference.sampling.topics.collapsed import CollapsedSampler, Position, Priors
from jpgm.inference.sampling.topics.partitioned import PartitionedSampler
from jpgm.inference.sampling.topics.sequential import BATCH, SequentialSampler
from jpgm.inference.sampling.topics.tables import CountTable
from jpgm.models.topics.blocks import EMPTY, deal
from jpgm.models.topics.corpus import CountMatrix, check_corpus_size, list_tokens
from jpgm.models.topics.priors import Learnt, PerTopic, for_sampler, learn_alpha, learn_eta
from jpgm.models.topics.slots import Totals, find_repeats, grouped, in_order, interleaved, repeats_expected
from jpgm.runtime.devices import on_cpu
from jpgm.runtime.padding import padded

# The size classes, in rows and tokens. Spare rows take a little time, and many topics limit them.
_CLASSES = ((2**5, 2**5), (2**10, 2**14), (2**14, 2**19))
_MOST_SPARE_COUNTS = 2**21
_CELL_UNIT = 2**12
# With this many tokens, a faster sweep repays a program of its own.
_WORTH_COMPILING = 2**17

Owners = list[Int[np.ndarray, " token"]]


class Setup(NamedTuple):
    """A sampler on the host. `slots` says where it has each token, in the order of `list_tokens`."""

    sampler: CollapsedSampler
    slots: Int[np.ndarray, " token"]
    num_topics: int

    def at(self, assignments: Int[np.ndarray, "chain token"]) -> Position:
        """The chains' positions, without compiling."""
        topics: np.ndarray = np.zeros((len(assignments), self.sampler.rows.shape[1]), self.sampler.count_type)
        topics[:, self.slots] = assignments
        return stacked(map(self.sampler.at, topics))

    def at_random(self, generator: np.random.Generator, num_chains: int) -> Position:
        return self.at(
            generator.integers(self.num_topics, size=(num_chains, len(self.slots)), dtype=np.int32)
        )

    def relearnt(self, position: Position, priors: Priors, learnt: Learnt) -> Priors:
        """One chain's priors, with those that are `learnt` fitted to its counts."""
        documents, words = int(self.sampler.num_documents), int(self.sampler.num_words)
        counts = np.asarray(position.counts).reshape(-1, len(priors.alpha))[:, : self.num_topics]
        alpha, eta = (np.asarray(own[: self.num_topics], np.float64) for own in priors[:2])
        if learnt.alpha:
            alpha = learn_alpha(alpha, counts[:documents])
        if learnt.eta:
            totals = np.asarray(position.totals)[: self.num_topics]
            eta = learn_eta(eta, counts[documents : documents + words], totals)
        return for_sampler(alpha, eta, counts[:documents].sum(axis=1))

    def unpadded(self, statistics: dict[str, AnyArray]) -> dict[str, AnyArray]:
        """The sampler's statistics as "topics", "proportions", "shares" and "acceptance"."""
        documents, words = int(self.sampler.num_documents), int(self.sampler.num_words)
        means = statistics["means"][..., : documents + words, : self.num_topics]
        return {
            "topics": means[..., documents:, :].swapaxes(-1, -2),
            "proportions": means[..., :documents, :],
            "shares": statistics["shares"][..., : self.num_topics],
            "acceptance": statistics["acceptance"],
        }


def set_up(
    counts: CountMatrix,
    alpha: PerTopic,
    eta: PerTopic,
    in_blocks: bool = False,
    num_groups: int = 1,
    **dealing: int,
) -> Setup:
    """An accelerator always samples in blocks, and `dealing` is for `deal`.

    With several groups, a CPU's sampler is for a `PartitionedChain`.
    """
    check_corpus_size(counts.shape, len(alpha))
    if not counts.nnz:
        raise JpgmError("x: it holds no tokens to learn from.")
    documents, words = list_tokens(counts)
    owners, width = [documents, counts.shape[0] + words], padded_width(len(alpha))
    num_rows, lengths = sum(counts.shape) + 1, counts.sum(axis=1)

    def fields(num_rows: int) -> dict[str, Any]:
        reals = {"lengths": padded(lengths, num_rows, 0), **for_sampler(alpha, eta, lengths)._asdict()}
        wholes = {"num_documents": len(lengths), "num_words": counts.shape[1], "num_tokens": len(words)}
        found = {name: np.asarray(value, float_dtype()) for name, value in reals.items()}
        return found | {name: np.asarray(value, np.int32) for name, value in (wholes | {"sweeps": 1}).items()}

    sampler: CollapsedSampler
    totals = lengths, counts.sum(axis=0)
    # With few documents or few words, most tokens repeat one in their batch, and blocks are twice as fast.
    is_crowded = len(words) > _WORTH_COMPILING and max(map(repeats_expected, totals)) > 1
    # Narrow integers keep twice as much in the cache.
    count_type = np.int16 if max(own.max() for own in totals) < 2**15 else np.int32
    if on_cpu() and num_groups > 1:
        num_rows = _rounded(num_rows)
        slots, cells = _in_cells(in_order(words, *totals), owners, totals, num_groups, num_rows - 1)
        sampler = PartitionedSampler(count_type=count_type, **cells, **fields(num_rows))
    elif on_cpu() and not (in_blocks or is_crowded):
        num_rows, size = _sizes(num_rows, len(words), width)
        slots, rows = _placed(interleaved(in_order(words, *totals), size), owners, num_rows)
        repeats = padded(find_repeats(rows[:, : -(-len(words) // BATCH) * BATCH]), size, 0)
        rows = _narrowed(rows, num_rows)
        sampler = SequentialSampler(rows, count_type=count_type, repeats=repeats, **fields(num_rows))
    else:
        blocks, drawn = deal(owners, **dealing)
        slots, rows = _placed(blocks.ravel(), owners, num_rows)
        by_document, by_word = (
            CountTable.build(own.reshape(blocks.shape), num_rows - 1, prior, large)
            for own, prior, large in zip(rows, (alpha, eta), drawn, strict=True)
        )
        sampler = BlockSampler(
            rows,
            count_type=np.int32,
            documents=by_document,
            words=by_word,
            num_topics=len(alpha),
            **fields(num_rows),
        )
    return Setup(sampler, slots, len(alpha))


def _sizes(rows: int, tokens: int, width: int) -> tuple[int, int]:
    for most_rows, most_tokens in _CLASSES:
        if rows <= most_rows and tokens <= most_tokens and (most_rows - rows) * width <= _MOST_SPARE_COUNTS:
            return most_rows, most_tokens
    return _rounded(rows), _rounded(tokens)


def _rounded(count: int) -> int:
    """Beyond the classes, a size grows by at most a quarter."""
    unit = max(1 << count.bit_length() >> 3, BATCH)
    return -(-count // unit) * unit


def _placed(
    tokens: Int[np.ndarray, " slot"], owners: Owners, num_rows: int
) -> tuple[Int[np.ndarray, " token"], Int[np.ndarray, "2 slot"]]:
    """Each token's slot, and each slot's rows."""
    slots, filled = np.empty(len(owners[0]), np.int32), np.flatnonzero(tokens != EMPTY)
    slots[tokens[filled]] = filled
    rows = np.full((2, len(tokens)), num_rows - 1, np.int32)
    for own, its_owners in zip(rows, owners, strict=True):
        own[slots] = its_owners
    return slots, rows


def _narrowed(rows: Int[np.ndarray, "2 slot"], num_rows: int) -> np.ndarray:
    return rows.astype(np.uint16 if num_rows <= 2**16 else np.int32, copy=False)


def _in_cells(
    tokens: Int[np.ndarray, " token"], owners: Owners, totals: tuple[Totals, Totals], count: int, spare: int
) -> tuple[Int[np.ndarray, " token"], dict[str, np.ndarray]]:
    """Each token's slot, and the fields that a `PartitionedSampler` needs. `spare` is the last row."""
    groups, places = zip(*(grouped(own, count) for own in totals), strict=True)
    group, sizes = np.concatenate(groups), [_rounded(int(own.max()) + 2) for own in places]
    place = np.concatenate([places[0], sizes[0] + places[1]])
    members = np.full((count, sum(sizes)), spare, np.int32)
    members[group, place] = np.arange(len(group))
    cells = (group[owners[0]] * count + group[owners[1]])[tokens]
    cell_tokens = np.bincount(cells, minlength=count**2).astype(np.int32)
    size = -(-int(cell_tokens.max()) // _CELL_UNIT) * _CELL_UNIT
    tokens = np.concatenate([interleaved(tokens[cells == cell], size) for cell in range(count**2)])
    slots, rows = _placed(tokens, [place[own] for own in owners], sum(sizes))
    rows = _narrowed(rows, sum(sizes))
    return slots, {
        "rows": rows,
        "repeats": find_repeats(rows),
        "documents": members[:, : sizes[0]],
        "words": members[:, sizes[0] :],
        "cell_tokens": cell_tokens.reshape(count, count),
        "group_words": np.bincount(groups[1]).astype(np.int32),
    }
