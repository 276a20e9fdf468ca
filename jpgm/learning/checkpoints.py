"""Where the fitting loops hand their best model so far to whoever asked to save it."""

import contextvars
from collections.abc import Callable
from typing import Any, NamedTuple

from jpgm.runtime import processes


class Saver(NamedTuple):
    save: Callable[[Any], None]
    every: int


SAVER: contextvars.ContextVar[Saver | None] = contextvars.ContextVar("saver", default=None)


def offer(iteration: int, best: Callable[[], Any], since: int = 1) -> None:
    """Save `best()` if one was due in the last `since` iterations."""
    saver = SAVER.get()
    if saver and iteration > 0 and iteration % saver.every < since and processes.is_first():
        saver.save(best())
