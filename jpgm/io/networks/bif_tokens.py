"""The words and punctuation of a BIF file."""

import re
from typing import NamedTuple

from jpgm.core.errors import JpgmError
from jpgm.io.files import LINE_BREAK, NUMBER
from jpgm.io.networks.source import Tokens

_SKIPPED = r"(?:\s+|//[^\r\n]*|/\*.*?\*/)*+"
# Published networks have states such as Asy/Patch and >=7.5, so a word is whatever is not punctuation.
_WORD = r'(?:[^\s{}()\[\],;|"/]|/(?![/*]))++'
_UNQUOTED_WORDS = re.compile(rf"{_WORD}(?:[ \xa0\u3000]++{_WORD})*+")
_PLAIN_NUMBERS = re.compile(r"[\d\s,.eE+-]*+;", re.ASCII)
# A property that lacks its semicolon ends at the brace, or at the next line that starts an entry.
_NEXT_ENTRY = r"[\r\n][ \t]*+(?:\(|(?:table|default|type|property)\b)"
_PROPERTY = re.compile(
    rf'(?:"[^"]*"|/\*.*?(?:\*/|\Z)|\{{[^{{}};]*\}}|(?!{_NEXT_ENTRY})[^;}}"])*+;?', re.DOTALL | re.IGNORECASE
)


class Phrase(NamedTuple):
    """`very low` is one name as pgmpy writes lists, and two as JavaBayes does."""

    text: str
    words: list[str]


def quote(name: str) -> str:
    """Write a name so that it reads back as itself."""
    if LINE_BREAK.search(name):
        raise JpgmError(f"BIF cannot hold the name {name!r}, which has a line break.")
    return name if re.fullmatch(_WORD, name) else '"' + name.replace('"', '""') + '"'


class BifTokens(Tokens):
    pattern = re.compile(rf'{_SKIPPED}("(?:[^"\r\n]|"")*+"|{_WORD}|.|\Z)', re.DOTALL)

    def name(self, what: str) -> str:
        token = self.current
        if token in ("", '""', *'{}()[],;|"') or self._text.startswith("/*", self.position):
            self.unexpected(what)
        self.take()
        return token[1:-1].replace('""', '"') if token.startswith('"') else token

    def phrases_until(self, closing: str, what: str) -> list[Phrase]:
        phrases = []
        while not self.accept(closing):
            phrases.append(self.phrase(what))
            self.accept(",")
        return phrases

    def phrase(self, what: str) -> Phrase:
        """Take a quoted name, or all the unquoted words that follow with only spaces between them."""
        if words := _UNQUOTED_WORDS.match(self._text, self.position):
            self._move_to(words.end())
            return Phrase(words[0], words[0].split())
        name = self.name(what)
        return Phrase(name, [name])

    def names_until(self, closing: str, what: str, count: int) -> list[str]:
        """Spaces separate names, unless there are `count` names only if they do not."""
        phrases = self.phrases_until(closing, what)
        if len(phrases) == count:
            return [phrase.text for phrase in phrases]
        return [word for phrase in phrases for word in phrase.words]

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
            if not NUMBER.fullmatch(self.current):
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
