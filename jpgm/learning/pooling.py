"""One EM task from many: those of a stream's pieces, and those of the other processes."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np

from jpgm.core.errors import JpgmError, NoDataError, located
from jpgm.data.chunks import Chunks
from jpgm.learning.task import Task, least, task_for
from jpgm.runtime import processes
from jpgm.runtime.batching import add_up
from jpgm.runtime.devices import spans_processes
from jpgm.runtime.streams import is_cut, pieces

NamedTasks = Callable[[], Iterable[tuple[str, Task]]]


def em_task(model: Any, x: Any, options: dict[str, Any]) -> Task:
    if not ((isinstance(x, Chunks) or is_cut(x, False)) or spans_processes()):
        return task_for(model, "em_task", x, **options)
    model = processes.same_start(model)
    if isinstance(x, Chunks) or is_cut(x, False):
        return Pooled(model, functools.partial(_piece_by_piece, model, x, options))
    name = f"in process {jax.process_index()}"
    return Pooled(model, functools.cache(lambda: [(name, task_for(model, "em_task", x, **options))]))


class Pooled(Task):
    """`tasks` gives this process's tasks afresh for each pass. The first of them also updates the model."""

    is_pooled = True

    def __init__(self, model: Any, tasks: NamedTasks) -> None:
        self._tasks, self._own_size, start = tasks, 0.0, None
        with processes.together():
            for task, own in self._each(lambda task: (task, task.begin(model))):
                self._first = task if start is None else self._first
                self._own_size, start = (
                    self._own_size + task.size,
                    own if start is None else least([start, own]),
                )
            if start is None:
                raise NoDataError("x: it has nothing to learn from.")
        self._start, self.size = processes.least(start), float(processes.total(self._own_size))
        self.window, self.sign = self._first.window, self._first.sign

    def tally(self, models: Any) -> tuple[np.ndarray, Any]:
        def one(task: Task) -> Any:
            task.belong_to(self.size)
            return task.size, task.tally(models)

        with processes.together():
            size, found = add_up(self._each(one), empty=(0, None))
            if not np.isclose(size, self._own_size, rtol=1e-9, atol=0):
                raise JpgmError("x: its source gave other data on a later pass; each pass must start afresh.")
        return processes.total(found)

    def log_prior(self, models: Any) -> Any:
        return self._first.log_prior(models)

    def maximise(self, models: Any, statistics: Any) -> Any:
        return processes.first(self._first.maximise(models, statistics))

    def scale(self, objective: float) -> float:
        return max(self._first.scale(objective), self.size)

    def begin(self, model: Any) -> Any:
        return self._start

    def finish(self, model: Any) -> Any:
        return self._first.finish(model)

    def _each(self, function: Callable[[Task], Any]) -> Iterator[Any]:
        for name, task in self._tasks():
            with located(name):
                result = function(task)
            yield result


def _piece_by_piece(model: Any, x: Any, options: dict[str, Any]) -> Iterator[tuple[str, Task]]:
    for piece in pieces(x, options):
        try:
            with located(piece.name):
                task = task_for(model, "em_task", piece.x, **piece.options)
        except NoDataError:
            continue
        yield piece.name, task
