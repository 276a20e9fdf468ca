"""XML as a tree whose elements know their lines. Nothing is expanded or fetched."""

import dataclasses
import itertools
import re
from typing import NoReturn
from xml.parsers import expat

from jpgm.io.files import LINE_BREAK
from jpgm.io.networks.source import SourceFile, shown

_OWN_ENTITY = re.compile(r"&(?!#|(?:amp|lt|gt|apos|quot);)([^\s&;]++);")
_DECLARATION = re.compile(rb"""\s*+<\?xml[^>]*?\sencoding\s*+=\s*+["']([\w.-]++)""", re.IGNORECASE)
# Expat looks at every declared attribute for every element.
_MOST_DECLARED_ATTRIBUTES = 1000


def declared_encoding(data: bytes) -> str | None:
    declaration = _DECLARATION.match(data)
    # A declaration that reads as ASCII is not in UTF-16, although .NET often writes that it is.
    return declaration[1].decode() if declaration and declaration[1].lower() != b"utf-16" else None


@dataclasses.dataclass(slots=True)
class Element:
    """The names of tags and attributes are in lower case, without a namespace."""

    tag: str
    line: int
    attributes: dict[str, str]
    children: list["Element"] = dataclasses.field(default_factory=list)
    pieces: list[str] = dataclasses.field(default_factory=list)

    def find_all(self, tag: str) -> list["Element"]:
        return [child for child in self.children if child.tag == tag]


class Document(SourceFile):
    def __init__(self, text: str, path: str, root_tag: str) -> None:
        super().__init__(path)
        self._text = text.lstrip()
        self._blank_lines = len(LINE_BREAK.findall(text, 0, len(text) - len(self._text)))
        self._root_tag = root_tag
        self._open = [Element("", 1, {})]
        self._declared_attributes = itertools.count(1)
        self._parse()
        self.root = self._open[0].children[0]

    def only(self, parent: Element, tag: str, owner: str) -> Element:
        found = parent.find_all(tag.lower())
        if len(found) != 1:
            line = found[1].line if found else parent.line
            self.fail(f"{owner} needs one <{tag}>, but has {len(found)}.", line)
        return found[0]

    def text(self, element: Element) -> str:
        for child in element.children:
            self.fail(f"expected only text in <{element.tag}>, found <{child.tag}>.", child.line)
        text = "".join(element.pieces)
        return text if element.attributes.get("space") == "preserve" else text.strip()

    def numbers(self, element: Element, name: str) -> list[float]:
        return self.table_numbers(name, self.text(element).split(), element.line)

    def _parse(self) -> None:
        self._parser = parser = expat.ParserCreate()
        parser.buffer_text = parser.specified_attributes = True
        parser.StartElementHandler = self._start
        parser.EndElementHandler = lambda tag: self._open.pop()
        parser.CharacterDataHandler = lambda text: self._open[-1].pieces.append(text)
        parser.EntityDeclHandler = lambda name, *details: self._refuse_entity(name, self._line)
        parser.NotStandaloneHandler = self._refuse_outside_entities
        parser.AttlistDeclHandler = self._count_attribute
        try:
            parser.Parse(self._text, True)
        except expat.ExpatError as error:
            there = LINE_BREAK.split(self._text, error.lineno)[error.lineno - 1 :][:1] or [""]
            near = shown(there[0][max(error.offset - 20, 0) :])
            problem = f"it is not well-formed XML: {expat.ErrorString(error.code)}, near {near}."
            self.fail(problem, self._blank_lines + error.lineno)

    @property
    def _line(self) -> int:
        return self._blank_lines + self._parser.CurrentLineNumber

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        element = Element(_plain(tag), self._line, {_plain(key): value for key, value in attributes.items()})
        if len(self._open) == 1 and element.tag != self._root_tag.lower():
            self.fail(f"expected <{self._root_tag}>, found <{tag}>; is the extension right?", self._line)
        self._open[-1].children.append(element)
        self._open.append(element)

    def _refuse_outside_entities(self) -> int:
        """With a DTD in another file, expat would drop unknown entities without a word."""
        if used := _OWN_ENTITY.search(self._text):
            lines_before = len(LINE_BREAK.findall(self._text, 0, used.start()))
            self._refuse_entity(used[1], self._blank_lines + lines_before + 1)
        self._parser.NotStandaloneHandler = lambda: 1
        return 1

    def _refuse_entity(self, name: str, line: int) -> NoReturn:
        self.fail(f"jpgm does not expand XML entities such as {shown(name)}; write the text out.", line)

    def _count_attribute(self, *declaration: object) -> None:
        if next(self._declared_attributes) > _MOST_DECLARED_ATTRIBUTES:
            self.fail(f"its DTD declares more than {_MOST_DECLARED_ATTRIBUTES:,} attributes.", self._line)


def _plain(name: str) -> str:
    return name.rpartition(":")[2].lower()
