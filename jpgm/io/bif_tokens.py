"""The words and punctuation of a BIF file."""

import re
from typing import NoReturn

from jpgm.core.errors import JpgmError

_SKIPPED = r"(?:\s+|//[^\r\n]*|/\*.*?\*/)*+"
# Published networks have states such as Asy/Patch and >=7.5, so a word is whatever is not punctuation.
_WORD = r'(?:[^\s{}()\[\],;|"/]|/(?![/*]))++'
_TOKEN = re.compile(rf'{_SKIPPED}("(?:[^"\r\n]|"")*+"|{_WORD}|.|\Z)', re.DOTALL)
_PLAIN_NUMBERS = re.compile(r"[\d\s,.eE+-]*+;", re.ASCII)
_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)
# A property that lacks its semicolon ends at the brace, or at the next line that starts an entry.
_NEXT_ENTRY = r"[\r\n][ \t]*+(?:\(|(?:table|default|type|property)\b)"
_PROPERTY = re.compile(
    rf'(?:"[^"]*"|/\*.*?\*/|\{{[^{{}};]*\}}|(?!{_NEXT_ENTRY})[^;}}"])*+;?', re.DOTALL | re.IGNORECASE
)
_LINE_BREAK = re.compile(r"\r\n?|\n")


def quote(name: str) -> str:
    """Write a name so that it reads back as itself."""
    if _LINE_BREAK.search(name):
        raise JpgmError(f"BIF cannot hold the name {name!r}, which has a line break.")
    return name if re.fullmatch(_WORD, name) else '"' + name.replace('"', '""') + '"'


class Tokens:
    """A cursor. `current` is the next token to take, empty at the end, and `position` is its offset."""

    def __init__(self, text: str, source: str) -> None:
        self._text, self._source = text, source
        self._move_to(0)

    def accept(self, wanted: str) -> bool:
        """Take the next token if it is this keyword, in any letter case, or this punctuation."""
        found = self.current.lower() == wanted
        if found:
            self._move_to(self._end)
        return found

    def expect(self, wanted: str) -> None:
        if not self.accept(wanted):
            self.unexpected(repr(wanted))

    def name(self, what: str) -> str:
        token = self.current
        if token in ("", '""', *'{}()[],;|"') or self._text.startswith("/*", self.position):
            self.unexpected(what)
        self._move_to(self._end)
        return token[1:-1].replace('""', '"') if token.startswith('"') else token

    def names_until(self, closing: str, what: str) -> list[str]:
        names = []
        while not self.accept(closing):
            names.append(self.name(what))
            self.accept(",")
        return names

    def numbers(self) -> list[float]:
        """Take numbers up to and including a semicolon."""
        if plain := _PLAIN_NUMBERS.match(self._text, self.position):
            try:
                numbers = list(map(float, plain[0][:-1].replace(",", " ").split()))
            except ValueError:
                pass
            else:
                self._move_to(plain.end())
                return numbers
        # Token by token is slower, but it skips comments and finds the place of a mistake.
        numbers = []
        while not self.accept(";"):
            if not _NUMBER.fullmatch(self.current):
                self.unexpected("a number or ';'")
            numbers.append(float(self.name("a number")))
            self.accept(",")
        return numbers

    def property(self) -> str | None:
        """Take a property, which is free text, if one is next."""
        if self.current.lower() != "property":
            return None
        text = _PROPERTY.match(self._text, self._end)
        assert text is not None
        self._move_to(text.end())
        return text[0]

    def unexpected(self, wanted: str) -> NoReturn:
        found = repr(self.current[:40]) if self.current else "the end of the file"
        self.fail(f"expected {wanted}, found {found}.")

    def line(self, position: int) -> int:
        return 1 + len(_LINE_BREAK.findall(self._text, 0, position))

    def fail(self, problem: str, position: int | None = None) -> NoReturn:
        raise JpgmError(
            f"{self._source}, line {self.line(self.position if position is None else position)}: {problem}"
        ) from None

    def _move_to(self, offset: int) -> None:
        match = _TOKEN.match(self._text, offset)
        assert match is not None
        self.current: str = match[1]
        self.position, self._end = match.span(1)
