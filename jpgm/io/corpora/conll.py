"""CoNLL column files and CoNLL-U: one token a line."""

import collections
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from jpgm.core.errors import JpgmError
from jpgm.io.files import read_text, split_lines

# CoNLL-U's fields after the ID, so that the word is column 0 in both formats.
FIELDS = ("FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")
_MOST_BYTES = 512 * 2**20
_TOKEN_ID = re.compile(r"\d+([-.]\d+)?")
_FIRST_ID = re.compile(r"1(-\d+)?|0\.1")
_LINES_JUDGED = 50
_SPACES = re.compile(r"[ \t]+")
_FIRST_HEADINGS = {"word", "words", "token", "tokens", "form", "text", "char", "character"}
_LAST_HEADING = re.compile(
    r"([a-z]{2,}[-_ ]?)?(label|tag|chunk|ner|pos|entity|class)s?|[ux]pos", re.IGNORECASE
)
_NO_TOKEN = re.compile(r"-DOCSTART-|# \w+(:| =)(\s|$)")


class Token(NamedTuple):
    line: int
    cells: list[str]


class Corpus(NamedTuple):
    path: Path
    lines: list[str]
    sentences: list[list[Token]]
    is_conllu: bool

    @property
    def width(self) -> int:
        return len(self.sentences[0][0].cells)

    def with_labels(self, labels: Sequence[Sequence[str]], column: int) -> Iterator[str]:
        """The file's lines, with the labels in that column of CoNLL-U, or else in a new last column."""
        lines = self.lines.copy()
        for sentence, own in zip(self.sentences, labels, strict=True):
            for (number, cells), label in zip(sentence, own, strict=True):
                if self.is_conllu:
                    cells = [lines[number - 1].split()[0], *cells[:column], label, *cells[column + 1 :]]
                lines[number - 1] = "\t".join(cells if self.is_conllu else [*cells, label])
        return (f"{line}\n" for line in lines)


def read_corpus(path: Path, encoding: str | None = None) -> Corpus:
    return _parse(path, split_lines(read_text(path, _MOST_BYTES, encoding)))


def read_uncut(path: Path, encoding: str | None = None) -> list[list[str]]:
    """Each sentence as runs of characters with no space in them. Unless in CoNLL-U, a line is a sentence."""
    lines = split_lines(read_text(path, _MOST_BYTES, encoding))
    if _is_conllu(path, lines):
        return [["".join(token.cells[0] for token in own)] for own in _parse(path, lines).sentences]
    return [runs for line in lines if (runs := line.split())]


def _is_conllu(path: Path, lines: list[str]) -> bool:
    """By its name, or because most of its first lines have ten fields, with ids that start a sentence."""
    texts = (text for line in lines if (text := line.strip(" \t")) and not text.startswith("#"))
    rows = [_fields(text.replace('"', "")) for text in itertools.islice(texts, _LINES_JUDGED)]
    ids = [name for name, *cells in rows if len(cells) == len(FIELDS) and _TOKEN_ID.fullmatch(name)]
    return ".conllu" in path.name.lower() or (2 * len(ids) > len(rows) and bool(_FIRST_ID.fullmatch(ids[0])))


def _fields(text: str) -> list[str]:
    return [cell.strip(" ") for cell in text.split("\t")] if "\t" in text else _SPACES.split(text)


def _parse(path: Path, lines: list[str]) -> Corpus:
    is_conllu = _is_conllu(path, lines)
    sentences = [own for own in (_universal if is_conllu else _columns)(path, lines) if own]
    if not sentences:
        raise JpgmError(f"{path}: it holds no token.")
    return Corpus(path, lines, sentences, is_conllu)


def _universal(path: Path, lines: list[str]) -> Iterator[list[Token]]:
    """Ranges such as 1-2 and empty nodes such as 1.1 are no tokens. The ids say where a sentence begins."""
    sentence: list[Token] = []
    for number, line in enumerate(lines, 1):
        text = line.strip(" \t")
        if not text or text.startswith("#"):
            continue
        name, *cells = _fields(text)
        if len(cells) != len(FIELDS) or not all(cells) or not _TOKEN_ID.fullmatch(name):
            raise JpgmError(
                f"{path}, line {number}: CoNLL-U needs an id and nine more fields, separated by tabs."
            )
        if not name.isdecimal():
            continue
        if name == "1":
            yield sentence
            sentence = []
        if name != str(len(sentence) + 1):
            raise JpgmError(f"{path}, line {number}: expected the token id {len(sentence) + 1}, got {name}.")
        sentence.append(Token(number, cells))
    yield sentence


def _columns(path: Path, lines: list[str]) -> Iterator[list[Token]]:
    """A blank line ends a sentence. # is a word, unless it opens a comment such as `# id = 1`."""
    texts = {number: text for number, line in enumerate(lines, 1) if (text := line.strip(" \t"))}
    rows = _split(path, {number: text for number, text in texts.items() if not _NO_TOKEN.match(text)})
    if all(len(cell) > 2 and cell[0] == cell[-1] == '"' for cells in rows.values() for cell in cells):
        rows = {number: [cell[1:-1].replace('""', '"') for cell in cells] for number, cells in rows.items()}
    heading = next(iter(rows.values()), [""])
    if heading[0].lower() in _FIRST_HEADINGS and _LAST_HEADING.fullmatch(heading[-1]):
        del rows[min(rows)]
    sentence: list[Token] = []
    for number, cells in rows.items():
        if number - 1 not in rows:
            yield sentence
            sentence = []
        sentence.append(Token(number, cells))
    yield sentence


def _split(path: Path, texts: dict[int, str]) -> dict[int, list[str]]:
    """Split at any white space, unless only tabs give even rows: then words may hold spaces."""
    rows = {number: _SPACES.split(text) for number, text in texts.items()}
    widths = collections.Counter(map(len, rows.values()))
    if len(widths) > 1 and all("\t" in text for text in texts.values()):
        rows = {number: _fields(text) for number, text in texts.items()}
        widths = collections.Counter(map(len, rows.values()))
    usual = max(widths, key=widths.__getitem__, default=0)
    for mark in ",;|" if texts else "":
        if usual == 1 and all(mark in text for text in texts.values()):
            raise JpgmError(f"{path}: its columns are separated by {mark!r}; save it with tabs or spaces.")
    for number, cells in rows.items():
        if not all(cells):
            raise JpgmError(f"{path}, line {number}: its column {cells.index('')}, counted from 0, is empty.")
        if len(cells) != usual:
            raise JpgmError(
                f"{path}, line {number}: it has {len(cells)} columns, and most have {usual}; "
                "every line must be a token or blank."
            )
    return rows
