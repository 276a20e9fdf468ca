"""A model file being read, so that a mistake can be traced to its line."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import ClassVar, NoReturn

from jpgm.core.errors import JpgmError, TooLargeError
from jpgm.io.files import LINE_BREAK, NUMBER
from jpgm.models.networks.factorisation import MOST_ENTRIES
from jpgm.models.networks.structure import MOST_PARENTS


class SourceFile:
    """A position is a line number, unless a subclass counts something else and overrides `line`."""

    def __init__(self, path: str) -> None:
        self.path = path

    def line(self, position: int) -> int:
        return position

    def fail(self, problem: str, position: int, kind: type[JpgmError] = JpgmError) -> NoReturn:
        raise kind(f"{self.path}, line {self.line(position)}: {problem}") from None

    def table_numbers(self, name: str, words: Sequence[str], position: int) -> list[float]:
        for word in itertools.filterfalse(NUMBER.fullmatch, words):
            self.fail(f"expected a number in the table of {name}, found {shown(word)}.", position)
        return list(map(float, words))

    def check_table_size(self, name: str, shape: Sequence[int], position: int) -> None:
        if len(shape) > MOST_PARENTS + 1:
            problem = f"spans {len(shape):,} variables; the limit is {MOST_PARENTS + 1}"
        elif math.prod(shape) > MOST_ENTRIES:
            problem = f"would hold {math.prod(shape):,} numbers; the limit is {MOST_ENTRIES:,}"
        else:
            return
        self.fail(f"the table of {name} {problem}.", position, TooLargeError)


def shown(word: str) -> str:
    return repr(word[:40]) if word else "the end of the file"


class Tokens(SourceFile):
    """`current` is the next token to take, empty at the end, and `position` is its offset."""

    # Matches anywhere: what is skipped, then the token as group 1.
    pattern: ClassVar[re.Pattern[str]]

    def __init__(self, text: str, path: str) -> None:
        super().__init__(path)
        self._text = text
        self._move_to(0)

    def take(self) -> str:
        token = self.current
        self._move_to(self._end)
        return token

    def accept(self, wanted: str) -> bool:
        """Take the next token if it is this keyword, in any letter case, or this punctuation."""
        found = self.current.lower() == wanted
        if found:
            self.take()
        return found

    def expect(self, wanted: str) -> None:
        if not self.accept(wanted):
            self.unexpected(repr(wanted))

    def unexpected(self, wanted: str) -> NoReturn:
        self.fail(f"expected {wanted}, found {shown(self.current)}.", self.position)

    def line(self, position: int) -> int:
        return 1 + len(LINE_BREAK.findall(self._text, 0, position))

    def _move_to(self, offset: int) -> None:
        match = self.pattern.match(self._text, offset)
        assert match is not None
        self.current: str = match[1]
        self.position, self._end = match.span(1)
