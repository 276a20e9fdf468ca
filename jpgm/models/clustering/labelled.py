"""Fitting an emission to rows whose components are known."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jax import Array

from jpgm.core.tracing import float_dtype
from jpgm.data.table import Table
from jpgm.emissions.base import Emission
from jpgm.emissions.labelled import score_and_tally, settle, updated
from jpgm.models.clustering.blocks import Block, Blocks
from jpgm.models.clustering.training import blocks_for

_START_ROUNDS = 6


def fit_to_labels(emission: Emission, table: Table, smoothing: float) -> Emission:
    if not emission.settles_at_once(table.ragged):
        return _settle(emission, table, smoothing, 0.0, None)
    # Counting does not cost more with more components.
    cells = emission.num_states * (emission.width or 1)
    blocks = (
        Blocks(table, emission.encode, 1, least_entries=4 * cells)
        if table.is_sparse
        else blocks_for(table, emission, keep=False)
    )
    statistics = jax.tree.map(lambda leaf: leaf.astype(float_dtype()), blocks.total(_count, emission))
    return updated(emission, statistics, smoothing)


def start_from(
    emission: Emission, table: Table, labels: np.ndarray, smoothing: float, doubt: float
) -> Emission:
    """Each component also takes the share `doubt` of every row, so that no start rules anything out."""
    return _settle(
        emission, dataclasses.replace(table, known=labels.astype(np.int32)), smoothing, doubt, _START_ROUNDS
    )


def _settle(emission: Emission, table: Table, smoothing: float, doubt: float, rounds: int | None) -> Emission:
    blocks = blocks_for(table, emission)
    return settle(emission, lambda now: blocks.total(_gather, (now, doubt)), smoothing, table.size, rounds)


def _count(emission: Emission, block: Block) -> Any:
    return emission.labelled_statistics(block.x, block.known, block.weights)  # type: ignore[arg-type]


def _gather(shared: tuple[Emission, Array], block: Block) -> Any:
    emission, doubt = shared
    shares = jax.nn.one_hot(block.known, emission.num_states) + doubt
    return score_and_tally(emission, block.x, shares * block.weights[:, None])
