"""Progress bars for long work."""

import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def progress(items: Iterable[Item], label: str) -> Iterator[Item]:
    """Show a bar on a terminal or in a notebook, once the work has taken two seconds."""
    if sys.stderr.isatty() or "ipykernel" in sys.modules:
        return iter(tqdm(items, desc=label, delay=2, leave=False))
    return iter(items)
