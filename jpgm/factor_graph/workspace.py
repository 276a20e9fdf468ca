"""Running tiles on the device. All tables share one array, with a lane for each case or chain."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jpgm.core import wide
from jpgm.core.indexing import take
from jpgm.core.tracing import AnyArray
from jpgm.factor_graph.graph import Part
from jpgm.factor_graph.stages import Axis
from jpgm.factor_graph.tiling import Tiles, offsets

# The middle axis holds the mantissa, the exponent and any bound, so that one gather fetches them all.
Workspace = Float[Array, "row part lane"]


class Slices(NamedTuple):
    """Where a part's factors lie in the log entries, once the given variables' states are known."""

    entry: Int[np.ndarray, " row"]
    factor: Int[np.ndarray, " row"]
    given: Int[np.ndarray, "factor slot"]
    strides: Int[np.ndarray, "factor slot"]


def locate_slices(part: Part) -> Slices:
    graph = part.graph
    fixed = [[v for v in graph.scopes[factor] if v in part.given] for factor in part.factors]
    given, given_strides = np.zeros((2, len(fixed), max(map(len, fixed), default=0)), np.int32)
    entries = []
    for index, (factor, scope) in enumerate(zip(part.factors, part.scopes(), strict=True)):
        strides = graph.strides(graph.scopes[factor])
        entries.append(
            graph.entry_starts[factor] + offsets([Axis(graph.sizes[v], strides[v], 0) for v in scope])[0]
        )
        given[index, : len(fixed[index])] = fixed[index]
        given_strides[index, : len(fixed[index])] = [strides[v] for v in fixed[index]]
    owner = np.repeat(np.arange(len(entries), dtype=np.int32), [len(entry) for entry in entries])
    return Slices(np.concatenate(entries), owner, given, given_strides)


def slice_factors(
    slices: Slices, log_entries: Float[AnyArray, " entry"], states: Int[AnyArray, "variable lane"]
) -> Float[Array, "row #lane"]:
    return take(log_entries, locate_entries(slices, states))


def locate_entries(slices: Slices, states: Int[AnyArray, "variable lane"]) -> Int[Array, "row #lane"]:
    index = jnp.asarray(slices.entry)[:, None]
    if slices.given.shape[1]:
        shifts = (take(states, slices.given) * slices.strides[:, :, None]).sum(axis=1, dtype=jnp.int32)
        index = index + take(shifts, slices.factor)
    return index


def load(inputs: list[wide.Wide], num_rows: int, lanes: int) -> Workspace:
    """Start a workspace: zero, one, the inputs, then room for the rest."""
    dtype = inputs[0].mantissa.dtype
    parts = len(jax.tree.leaves(inputs[0]))
    constants = jnp.array(np.array([[0, -np.inf, 0], [1, 0, 1]])[:, :parts, None], dtype)
    # A constant zero would be hoisted out of the loop over chunks and copied in it, doubling the memory.
    zero = (inputs[-1].mantissa[0, 0] < 0).astype(dtype)
    workspace, start = jnp.full((num_rows, parts, lanes), zero), 0
    for block in (constants, *map(_interleave, inputs)):
        workspace = lax.dynamic_update_slice_in_dim(
            workspace, jnp.broadcast_to(block, (len(block), parts, lanes)), start, 0
        )
        start += len(block)
    return workspace


def run_tiles(
    tiles: Tiles,
    workspace: Workspace,
    operation: Callable[[Array, Array], Array] = jnp.add,
    num_steps: Int[AnyArray, ""] | None = None,
) -> Workspace:
    """Run the tiles in turn.

    workspace[out + i] = sum (or max) over k of workspace[a[k, i]] * workspace[b[k, i]]
    """
    if len(tiles.steps) == 0:
        return workspace
    _, _, width, height = tiles.patterns.shape

    def run_tile(index: Array, workspace: Workspace) -> Workspace:
        step = _row(tiles.steps, index)
        reads = _row(tiles.patterns, step[0]) + step[1:3, None, None]
        # One flat gather and static slices run twice as fast on a CPU as a gather per term or a reduction.
        operands = take(workspace, reads.reshape(-1)).reshape(2 * width, height, *workspace.shape[1:])
        factors = [_split(operands[k]) for k in range(2 * width)]
        tile = wide.combine(list(map(wide.multiply, factors[:width], factors[width:])), operation)
        return lax.dynamic_update_slice_in_dim(
            workspace, _interleave(tile), step[3], 0, allow_negative_indices=False
        )

    return lax.fori_loop(0, len(tiles.steps) if num_steps is None else num_steps, run_tile, workspace)


def read(workspace: Workspace, rows: Int[AnyArray, " index"]) -> wide.Wide:
    return _split(take(workspace, rows))


def _split(values: Workspace) -> wide.Wide:
    return wide.Wide(*(values[:, part] for part in range(values.shape[1])))


def _interleave(values: wide.Wide) -> Workspace:
    # XLA vectorises a select on a CPU, but not a fused concatenation.
    *parts, merged = (part[:, None] for part in jax.tree.leaves(values))
    for index, part in enumerate(parts):
        merged = jnp.where((np.arange(len(parts) + 1) == index)[None, :, None], part, merged)
    return merged


def _row(array: AnyArray, index: Array) -> Array:
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)
