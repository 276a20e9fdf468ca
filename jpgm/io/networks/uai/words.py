"""A cursor over a UAI file, which is numbers between any white space."""

import bisect
import itertools
from typing import NoReturn

from jpgm.core.types import FilePath
from jpgm.io.files import LINE_BREAK, MOST_MODEL_TEXT_BYTES, as_path, read_text
from jpgm.io.networks.source import SourceFile, shown

_MOST_DIGITS = 18


class Words(SourceFile):
    """A position is an index into `words`, and `position` is that of the next word to take.

    `comments` holds the rest of each line that has words and a comment, by the position of its last word.
    """

    def __init__(self, text: str, path: str) -> None:
        super().__init__(path)
        self.words: list[str] = []
        self.comments: dict[int, str] = {}
        self._line_ends = []
        for line in LINE_BREAK.split(text.rstrip()):
            content = line.partition("#")[0].rstrip()
            self.words += content.split()
            if content and "#" in line:
                self.comments[len(self.words) - 1] = line[len(content) :]
            self._line_ends.append(len(self.words))
        self.position = 0

    @classmethod
    def from_file(cls, path: FilePath, encoding: str | None) -> "Words":
        return cls(read_text(as_path(path), MOST_MODEL_TEXT_BYTES, encoding), str(path))

    @property
    def current(self) -> str:
        return self.words[self.position] if self.remaining else ""

    @property
    def remaining(self) -> int:
        return len(self.words) - self.position

    def line(self, position: int) -> int:
        return min(bisect.bisect_right(self._line_ends, position) + 1, len(self._line_ends))

    def line_lengths(self) -> list[int]:
        """The number of words on each line that has any."""
        return [end - start for start, end in itertools.pairwise([0, *self._line_ends]) if end > start]

    def keyword(self, *choices: str) -> str:
        if (word := self.current.upper()) not in choices:
            self.unexpected(" or ".join(choices))
        self.position += 1
        return word

    def integer(self, what: str, allowed: range | None = None) -> int:
        word = self.current
        if not (word.isascii() and word.isdigit() and len(word) <= _MOST_DIGITS):
            self.unexpected(what)
        if allowed is not None and int(word) not in allowed:
            limits = f"{allowed[0]:,}" if len(allowed) == 1 else f"from {allowed[0]:,} to {allowed[-1]:,}"
            self.unexpected(f"{what} ({limits})")
        self.position += 1
        return int(word)

    def positive(self, what: str) -> int:
        if not self.current.strip("0"):
            self.unexpected(f"{what} (at least 1)")
        return self.integer(what)

    def exactly(self, what: str, value: int) -> None:
        self.integer(what, range(value, value + 1))

    def numbers(self, name: str, count: int) -> list[float]:
        start = self.position
        if count > self.remaining:
            problem = f"the table of {name} needs {count:,} numbers, but has {self.remaining:,}"
            self.fail(f"{problem}; is the file cut short?", start)
        self.position += count
        return self.table_numbers(name, self.words[start : self.position], start)

    def expect_end(self) -> None:
        if self.remaining:
            self.unexpected("the end of the file")

    def unexpected(self, wanted: str) -> NoReturn:
        self.fail(f"expected {wanted}, found {shown(self.current)}.", self.position)
