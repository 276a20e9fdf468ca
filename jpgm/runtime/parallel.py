"""Keeping every CPU core, or every device of a mesh, busy with compiled calls.

A loop inside one call mostly runs on one core.
"""

import collections
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import jax

from jpgm.runtime.devices import count_devices, local_devices, on_cpu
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
    devices = local_devices() or [jax.default_device.value]
    pools = [ThreadPoolExecutor(max(workers // len(devices), 1)) for _ in devices]
    try:
        # A setting such as `with jax.enable_x64()` holds in the caller's thread alone.
        can_overlap = pools[0].submit(_settings).result() == _settings()
        running: collections.deque[Future[Result]] = collections.deque()
        for item, (device, pool) in zip(shown, itertools.cycle(zip(devices, pools, strict=True))):
            if can_overlap:
                running.append(pool.submit(_on, device, function, item))
            else:
                yield _on(device, function, item)
            if len(running) > 2 * workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        # After an error or Ctrl-C, wait only for the calls that have begun.
        for pool in pools:
            pool.shutdown(cancel_futures=True)


def _on(device: jax.Device, function: Callable[[Item], Result], item: Item) -> Result:
    with jax.default_device(device):
        return function(item)


def _settings() -> dict[str, Any]:
    return jax.config.values | {"jax_default_device": None}
