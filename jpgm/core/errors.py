"""The errors jpgm raises, and the wording they share."""

import contextlib
import contextvars
import difflib
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence

_PLACE = contextvars.ContextVar("place", default="")


class JpgmError(ValueError):
    """Bad input. The message names the argument, or the file and line, and the cause."""


class UnknownNameError(JpgmError, KeyError):
    """A name that the model does not have. As a KeyError, it lets `in` and `get` work on results."""

    def __str__(self) -> str:
        return str(self.args[0])


class ImpossibleEvidenceError(JpgmError):
    """A single case has probability zero, or is too rare for a sampler, so it has no posterior."""


class ForbiddenMoveError(ImpossibleEvidenceError):
    """Training labels that make a forbidden move, into this step of this sequence."""

    def __init__(self, sequence: int, step: int, move: str) -> None:
        super().__init__(sequence, step, move)
        self.sequence, self.step, self.move = sequence, step, move

    def __str__(self) -> str:
        return f"labels: sentence {self.sequence} moves {self.move} at step {self.step}, which is forbidden."


class NoDataError(JpgmError):
    """Data with nothing to learn from. Among other chunks, it is skipped."""


class TooLargeError(JpgmError):
    """A job is past one of the documented limits. It is raised before the memory is taken."""


class JpgmWarning(UserWarning):
    """Part of the data has no answer or was not used, or an approximate value has not converged."""


def warn(message: str) -> None:
    """Warn at the line of the caller's own code."""
    level = 0
    while sys._getframe(level).f_globals.get("__name__", "").startswith("jpgm."):
        level += 1
    warnings.warn(_PLACE.get() + message, JpgmWarning, stacklevel=level + 1)


@contextlib.contextmanager
def located(place: str, separator: str = ", ") -> Iterator[None]:
    """Prefix the block's errors and warnings with `place`, such as the chunk whose rows they count."""
    prefix = place and place + separator
    token = _PLACE.set(prefix or _PLACE.get())
    try:
        yield
    except JpgmError as error:
        if isinstance(error.args[0], str):
            error.args = (prefix + error.args[0], *error.args[1:])
        raise
    finally:
        _PLACE.reset(token)


def listing(items: Iterable[object], limit: int = 12) -> str:
    """Join items with commas, cutting a long list short."""
    words = [str(item) for item in items]
    shown = ", ".join(words[:limit])
    return shown if len(words) <= limit else f"{shown} and {len(words) - limit:,} more"


def suggestion(name: object, known: Sequence[str]) -> str:
    """End a sentence about an unknown name, with the nearest known one if any is near."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(str(name).casefold()[:200], by_folded, n=1, cutoff=0.4)
    return f"; did you mean {by_folded[nearest[0]]!r}?" if nearest else "."


def format_bytes(count: int) -> str:
    """Write a memory size in the largest binary unit that fits."""
    units = ("bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")
    power = max(count.bit_length() - 1, 0) // 10
    if power >= len(units):
        return f"2^{count.bit_length() - 1} bytes"
    return f"{count / 1024**power:.1f} {units[power]}" if power else f"{count} bytes"
