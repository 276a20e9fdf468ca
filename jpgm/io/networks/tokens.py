"""A cursor over the words and punctuation of a file."""

import re
from typing import ClassVar, NoReturn

from jpgm.io.files import LINE_BREAK
from jpgm.io.networks.source import SourceFile, shown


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
