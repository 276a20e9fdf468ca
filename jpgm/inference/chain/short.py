"""Few steps on a CPU: NumPy scores them, and the recursion alone is compiled.

All sequences lie end to end in one row. It is padded to one of a few sizes, and its length is data. So one
program serves every model, emission and length of a size class. It runs in float64, which costs a single row
nothing and lets the scaled recursion take far smaller transitions.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from jpgm.core.tracing import float_dtype
from jpgm.data.sequences.ragged import Ragged
from jpgm.inference.chain import best_paths, forward_backward, in_time
from jpgm.inference.chain.scaled import is_safe
from jpgm.inference.chain.scores import Algorithm, Scorer, Scores
from jpgm.runtime.compiling import compiled, on_numpy, suits_numpy
from jpgm.runtime.devices import on_cpu
from jpgm.runtime.padding import size_class
from jpgm.runtime.sequences import PackedSteps

_STEPS, _STATES = (128, 4096, 16384, 65536), (4,)
# Beyond this many products, sequences are quicker side by side.
_MOST_PRODUCTS = 2**22
# A lost share is below 1e-308, and can grow by two factors of this range at most.
_WIDEST_RANGE = math.log(1e100)
# Their loops sort or draw random numbers.
_UNSUITED = (best_paths.n_best, forward_backward.sample_paths)


def pays(x: Ragged, num_states: int, scoring_work: float, algorithm: Algorithm | None = None) -> bool:
    if algorithm in _UNSUITED or not suits_numpy(scoring_work) or not on_cpu() or in_time.CHOICE.get():
        return False
    steps, states = size_class(x.layout.total, _STEPS), size_class(num_states, _STATES)
    return 0 < x.layout.total <= _STEPS[-1] and steps * states**2 <= _MOST_PRODUCTS


def in_one_row(x: Ragged) -> PackedSteps:
    restart = np.zeros((x.layout.total, 1), bool)
    restart[x.layout.starts[x.lengths > 0]] = True
    # With the steps along the contiguous axis, NumPy's loops are long and its sums pairwise.
    values = jax.tree.map(lambda leaf: np.asfortranarray(leaf)[:, None], x.values)
    return PackedSteps(values, restart, np.ones_like(restart))


def query(algorithm: Algorithm, scorer: Scorer, x: Ragged) -> tuple[PyTree, np.ndarray]:
    """The results and terms of each step."""
    scores = on_numpy(type(scorer).scores, scorer, *in_one_row(x)[:2])
    return jax.tree.map(lambda leaf: leaf[:, 0], launch(algorithm, scores)())


def launch_expected_counts(scores: Scores) -> Callable[[], tuple[Any, Any, Any]]:
    """Learning drives transitions to zero, which the scaled recursion cannot take.

    So it runs with those at 1e-100. If no move through them is expected, to the working precision, all its
    results are exact.
    """
    least = scores.transition.max() - _WIDEST_RANGE + 1
    raised = scores._from_fields(**(vars(scores) | {"transition": np.maximum(scores.transition, least)}))
    wait = launch(forward_backward.expected_counts, raised)

    def exact() -> Any:
        is_exact = not (found := wait())[1][scores.transition < least].any()
        return found if is_exact else launch(forward_backward.expected_counts, scores)()

    return exact


def launch(algorithm: Callable[[Scores], PyTree], scores: Scores) -> Callable[[], Any]:
    """Begin `algorithm(scores)`, for NumPy scores of one row. The function returned waits for the results."""
    (steps, _, states), dtype = scores.evidence.shape, float_dtype()
    time, size = size_class(steps, _STEPS), size_class(states, _STATES)
    # No path enters a state that is padding.
    tables, evidence, restart = (
        np.full((1 + size, size), -np.inf),
        np.zeros((time, 1, size)),
        np.ones((time, 1), bool),
    )
    tables[0, :states], tables[1 : 1 + states, :states] = scores.initial, scores.transition
    evidence[:steps, :, :states], restart[:steps] = scores.evidence, scores.restart
    evidence[:steps, :, states:] = -np.inf
    scalable = algorithm in forward_backward.BY_EITHER_ENGINE and bool(
        is_safe(scores.transition, _WIDEST_RANGE)
    )
    with jax.enable_x64():
        found = _padded(algorithm, scalable, tables, evidence, restart, np.int32(steps))

    @np.errstate(all="ignore")
    def crop(leaf: Any) -> np.ndarray:
        is_per_step = (leaf := np.asarray(leaf)).shape[:2] == (time, 1)
        own = leaf[(slice(steps), slice(1)) * is_per_step + (slice(states),) * (leaf.ndim - 2 * is_per_step)]
        return own.astype(dtype if own.dtype.kind == "f" else np.int32, order="F")

    return lambda: jax.tree.map(crop, found)


@functools.partial(compiled, static_argnums=(0, 1), effort="some")
def _padded(
    algorithm: Algorithm,
    scalable: bool,
    tables: Any,
    evidence: Any,
    restart: Any,
    steps: Any,
) -> PyTree:
    return algorithm(Scores(tables[0], tables[1:], evidence, restart, scalable, parallel=False, length=steps))
