"""Progress bars for long work."""

import sys
import warnings
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import TqdmWarning

# In a notebook without ipywidgets, tqdm would warn that it falls back on text.
with warnings.catch_warnings(action="ignore", category=TqdmWarning):
    from tqdm.auto import tqdm

Item = TypeVar("Item")


def progress(items: Iterable[Item], label: str, total: int | None = None) -> Iterator[Item]:
    """Show a bar on a terminal or in a notebook, once the work has taken two seconds."""
    if sys.stderr.isatty() or "ipykernel" in sys.modules:
        return iter(tqdm(items, desc=label, total=total, delay=2, leave=False))
    return iter(items)
