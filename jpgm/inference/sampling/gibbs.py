"""One sweep of block Gibbs sampling. Each block is redrawn exactly, by elimination and traceback."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int, PRNGKeyArray

from jpgm.core import extended
from jpgm.core.pytree import Pytree, static
from jpgm.core.tracing import AnyArray, to_device
from jpgm.inference.exact import choices, query_plans, stages, tiling, workspace
from jpgm.inference.exact.circuit import Circuit, Table
from jpgm.inference.exact.elimination import Choice, Eliminator
from jpgm.inference.exact.ordering import choose_order
from jpgm.inference.graph import Part

States = Int[Array, "chain variable"]


class _Colour(Pytree):
    slices: workspace.Slices
    tiles: tiling.Tiles
    num_steps: Int[AnyArray, ""]
    waves: choices.Wave
    num_waves: Int[AnyArray, ""]


class Sweep(Pytree):
    """A pure step, `sweep(key, states)`. The colours are padded to one shape so that a scan runs them."""

    log_entries: Float[AnyArray, " entry"]
    colours: _Colour
    num_rows: int = static()
    most_states: int = static()

    def __call__(self, key: PRNGKeyArray, states: States) -> States:
        # Every variable belongs to one colour, so one uniform each is enough.
        uniforms = jax.random.uniform(key, states.T.shape, self.log_entries.dtype)

        def redraw(states: Array, colour: _Colour) -> tuple[Array, None]:
            factors = extended.from_log(workspace.slice_factors(colour.slices, self.log_entries, states))
            loaded = workspace.load([factors], self.num_rows, states.shape[1])
            filled = workspace.run_tiles(colour.tiles, loaded, num_steps=colour.num_steps)
            waves = choices.Waves(colour.waves, self.most_states)
            return choices.choose(waves, filled, states, uniforms, colour.num_waves)[0], None

        return lax.scan(redraw, states.T, self.colours)[0].T


def plan_sweep(
    colours: Sequence[Part], log_entries: Float[np.ndarray, " entry"], num_chains: int, max_bytes: int
) -> Sweep:
    """Plan the redrawing of each colour class in turn, or refuse if one would not fit."""
    row_bytes = 2 * log_entries.dtype.itemsize * num_chains
    circuits = [_write_circuit(part, row_bytes, max_bytes) for part in colours]
    width, rows = stages.choose_width([(circuit, needed) for circuit, needed, _ in circuits])
    needed_bytes = (
        rows + max(sum(query_plans.input_sizes(circuit)) for circuit, _, _ in circuits)
    ) * row_bytes
    allowed = min(max_bytes, tiling.MOST_ROWS * row_bytes)
    if needed_bytes > allowed:
        raise query_plans.OverBudgetError(needed_bytes, allowed)

    work = [stages.split_into_stages(circuit, needed, width) for circuit, needed, _ in circuits]
    height = query_plans.choose_height(max(work, key=len), rows // len(colours), num_chains)
    levels = [level for _, _, picks in circuits for level in choices.group_into_levels(picks)]
    slots = math.ceil(sum(map(len, levels)) / len(levels))
    planned, num_rows = [], 0
    for part, (circuit, _, picks), its_stages in zip(colours, circuits, work, strict=True):
        tiles, address, its_rows = tiling.pack(its_stages, query_plans.input_sizes(circuit), width, height)
        waves = choices.arrange(part.graph, picks, address, slots).waves
        planned.append(
            _Colour(
                workspace.locate_slices(part),
                tiles,
                np.array(len(tiles.steps)),
                waves,
                np.array(len(waves.variable)),
            )
        )
        num_rows = max(num_rows, its_rows)
    stacked = jax.tree.map(_pad_and_stack, *planned)
    return to_device(Sweep(log_entries, stacked, num_rows, int(stacked.waves.size.max())))


def _write_circuit(part: Part, row_bytes: int, max_bytes: int) -> tuple[Circuit, list[Table], list[Choice]]:
    ordering = choose_order(part)
    if ordering.order is None:
        raise query_plans.OverBudgetError(ordering.entries * row_bytes, max_bytes, at_least=True)
    circuit = Circuit(part.graph, part.scopes())
    _, picks = Eliminator(circuit, ordering.order).eliminate()
    return circuit, circuit.needed_for(table for pick in picks for table in (pick.a, pick.b)), picks


def _pad_and_stack(*arrays: Any) -> np.ndarray:
    stacked = np.zeros(
        (len(arrays), *np.max([array.shape for array in arrays], axis=0).astype(int)), np.int32
    )
    for index, array in enumerate(arrays):
        stacked[index, ...][tuple(slice(size) for size in array.shape)] = array
    return stacked
