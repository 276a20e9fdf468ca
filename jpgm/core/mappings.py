"""Keeping compiled programs from using up a process's memory mappings.

JAX keeps every program mapped. Linux allows 65,530 mappings by default, and XLA aborts the process
when they run out, which takes only some 75 fits of different sizes.
"""

import dataclasses
from pathlib import Path
from typing import Any

import jax

_LIMIT = Path("/proc/sys/vm/max_map_count")
_MAPPINGS = Path("/proc/self/maps")
# Counting is slow, so it waits until compiling at this rate could have run out. Two cores map about 150.
_MOST_PER_SECOND = 10_000


def count_mappings() -> int:
    return _MAPPINGS.read_bytes().count(b"\n")


@dataclasses.dataclass
class Watch:
    """A listener to JAX that clears its caches once three quarters of the room for programs is taken."""

    limit: int
    # What the last clearing could not free. Without it, a crowded process would clear after every program.
    kept: int = 0
    safe_seconds: float = 0.0

    def __call__(self, event: str, duration_secs: float, **details: Any) -> None:
        if not event.endswith("backend_compile_duration"):
            return
        self.safe_seconds -= duration_secs
        if self.safe_seconds > 0:
            return
        used = count_mappings()
        if 4 * (self.limit - used) < self.limit - self.kept:
            jax.clear_caches()
            used = self.kept = count_mappings()
        self.safe_seconds = (self.limit - used) / _MOST_PER_SECOND


def watch_mappings() -> None:
    if _LIMIT.exists():
        jax.monitoring.register_event_duration_secs_listener(Watch(int(_LIMIT.read_text("ascii"))))
