"""A plan as the arrays that the device runs, and how a batch is cut up for it."""

import functools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jpgm.core.pytree import Pytree, static
from jpgm.core.tracing import AnyArray, to_device
from jpgm.core.zeros import Zeros
from jpgm.inference.evidence import Evidence, StateList, list_states
from jpgm.inference.exact import choices, query_plans, stages, tiling, workspace
from jpgm.inference.exact.query_plans import Request
from jpgm.inference.graph import Part
from jpgm.runtime.devices import batch_size_for

# Bounds on what one chunk draws and returns, in numbers.
_DRAWN_AT_ONCE = 2**20
_RETURNED_AT_ONCE = 2**20
# A few rows are padded to a whole chunk, so a chunk also has few rows and little work.
_ROWS_AT_ONCE = 1024
_COMPUTED_AT_ONCE = 2**30
_WORTH_A_THREAD = 2**20


class Problem(NamedTuple):
    part: Part
    log_entries: Float[AnyArray, " entry"]
    evidence: Evidence
    max_bytes: int
    zeros: Zeros | None = None

    def rows(self, chosen: slice | np.ndarray) -> "Problem":
        return self._replace(evidence=self.evidence.rows(chosen))


class Program(Pytree):
    """A plan as index arrays. They are arguments, so compiling takes no longer for more cliques."""

    slices: workspace.Slices
    states: StateList
    tiles: tiling.Tiles
    total: Int[AnyArray, " 1"]
    answers: Int[AnyArray, " answer"]
    answer_totals: Int[AnyArray, " answer"]
    waves: choices.Waves | None
    num_rows: int = static()
    # How many models fit side by side, where the cases do not fill the device.
    models_at_once: int = static()


def prepare(
    problem: Problem, request: Request, count: int, outputs: int, drawing: bool = False, plain: bool = False
) -> tuple[Program, tuple[int, int, int], dict[str, Any]]:
    """The program; its batch size, the batches in a chunk and the most chunks at once; and how to compile."""
    row_bytes = 2 * problem.log_entries.dtype.itemsize
    plan = query_plans.affordable_plan(request, row_bytes, problem.max_bytes)
    batch_size = batch_size_for(count, query_plans.choose_batch_size(plan.rows, row_bytes, problem.max_bytes))
    while drawing and batch_size > 1 and batch_size * outputs > _DRAWN_AT_ONCE:
        batch_size //= 2
    # A few cases cost nearly as much as sixteen.
    batch_size = 1 if count == 1 or batch_size < 8 else batch_size
    rows = min(_ROWS_AT_ONCE, _RETURNED_AT_ONCE // (outputs + 1), _COMPUTED_AT_ONCE // plan.rows)
    batches = 1 if count == 1 else max(rows // batch_size, 1)
    program = _program(request, batch_size, row_bytes, problem.max_bytes, plain)
    affordable = problem.max_bytes // (2 * batch_size * plan.rows * row_bytes)
    workers = min(affordable, count * plan.rows // _WORTH_A_THREAD)
    # Small tiles gain nothing from threads or from a harder-working compiler, and chunks may fill the cores.
    in_cache = query_plans.stays_in_cache(plan.rows, batch_size)
    one_core = in_cache or plain or (workers > 1 and count > batch_size)
    return (
        program,
        (batch_size, batches, workers),
        {"one_core": one_core, "effort": "some" if in_cache or plain else "full"},
    )


@functools.lru_cache(maxsize=32)
def _program(request: Request, batch_size: int, row_bytes: int, max_bytes: int, plain: bool) -> Program:
    graph = request.part.graph
    plan = query_plans.affordable_plan(request, row_bytes, max_bytes)
    work = stages.split_into_stages(plan.circuit, plan.needed, plan.width)
    height = query_plans.choose_height(work, plan.rows, batch_size, plain)
    kept = {table.id for table in (plan.total, *plan.answers, *plan.answer_totals)} if plain else None
    tiles, address, num_rows = tiling.pack(
        work, query_plans.input_sizes(plan.circuit), plan.width, height, kept
    )
    counts = [graph.count(answer.scope) for answer in plan.answers]
    answers = [address[own.id] + np.arange(count) for own, count in zip(plan.answers, counts, strict=True)]
    program = Program(
        slices=workspace.locate_slices(request.part),
        states=list_states(graph.sizes, request.part.variables),
        tiles=tiles,
        total=np.array([address[plan.total.id]], np.int32),
        answers=np.concatenate([np.zeros(0, int), *answers]).astype(np.int32),
        answer_totals=np.repeat(np.array([address[own.id] for own in plan.answer_totals], np.int32), counts),
        waves=choices.arrange(graph, plan.choices, address) if plan.choices else None,
        num_rows=num_rows,
        models_at_once=query_plans.choose_batch_size(plan.rows, row_bytes, max_bytes) // batch_size,
    )
    return to_device(program)
