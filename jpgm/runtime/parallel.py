"""Keeping every CPU core, or every device of a mesh, busy with compiled calls.

A loop inside one call mostly runs on one core.
"""

import collections
import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import jax

from jpgm.runtime.devices import count_devices, device_for, on_cpu
from jpgm.runtime.progress import progress

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each call in flight has working memory of its own.
_CORES = min(os.cpu_count() or 1, 8)


def count_workers(most: int | None = None) -> int:
    """The chunks under way at once: no more than `most`, but one for each device.

    An accelerator gets two, so that one is packed and uploaded while the other runs.
    """
    devices = count_devices()
    wanted = 2 * devices if not on_cpu() else _CORES if devices == 1 else devices
    return wanted if most is None else max(min(wanted, most), devices)


def in_parallel(
    function: Callable[[Item], Result], items: Sequence[Item], workers: int, label: str | None = None
) -> Iterator[Result]:
    """Like `map`, with a progress bar if there is a label. `function` must wait for its own results.

    Under `spread`, item i always goes to the same device, so that what it keeps there stays near.
    """
    shown = items if label is None else progress(items, label)
    if min(workers, len(items)) <= 1:
        yield from map(function, shown)
        return
    with contextlib.ExitStack() as stack:
        devices = count_devices()
        pools = [stack.enter_context(ThreadPoolExecutor(max(workers // devices, 1))) for _ in range(devices)]
        # A setting such as `with jax.enable_x64()` holds in the caller's thread alone.
        can_overlap = pools[0].submit(_settings).result() == _settings()
        running: collections.deque[Future[Result]] = collections.deque()
        for index, item in enumerate(shown):
            with device_for(index):
                call = functools.partial(_on, jax.default_device.value, function, item)
            if not can_overlap:
                yield call()
                continue
            running.append(pools[index % devices].submit(call))
            if len(running) > 2 * workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def _on(device: jax.Device, function: Callable[[Item], Result], item: Item) -> Result:
    with jax.default_device(device):
        return function(item)


def _settings() -> dict[str, Any]:
    return jax.config.values | {"jax_default_device": None}
