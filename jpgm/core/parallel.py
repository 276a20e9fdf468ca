"""Keeping every CPU core busy with compiled calls. A loop inside one call mostly runs on one core."""

import collections
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import jax

from jpgm.core.progress import progress

Result = TypeVar("Result")

# Each call in flight has working memory of its own.
_MOST_WORKERS = 8
# Compiler options for calls that each get a core: splitting their small loops as well only costs time.
ONE_CORE: dict[str, Any] = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_prefer_vector_width": 512,
}


def count_workers() -> int:
    return min(os.cpu_count() or 1, _MOST_WORKERS) if jax.default_backend() == "cpu" else 1


def in_parallel(
    function: Callable[[Any], Result], items: Sequence[Any], workers: int, label: str | None = None
) -> Iterator[Result]:
    """Like `map`, with a progress bar if there is a label. `function` must wait for its own results."""
    shown = items if label is None else progress(items, label)
    if min(workers, len(items)) <= 1:
        yield from map(function, shown)
        return
    with ThreadPoolExecutor(workers) as pool:
        # A setting such as `with jax.enable_x64()` holds in the caller's thread alone.
        if pool.submit(_settings).result() != _settings():
            yield from map(function, shown)
            return
        running: collections.deque[Future[Result]] = collections.deque()
        for item in shown:
            running.append(pool.submit(function, item))
            if len(running) > 2 * workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def _settings() -> dict[str, Any]:
    return jax.config.values
