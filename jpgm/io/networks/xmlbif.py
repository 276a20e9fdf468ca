"""Reading and writing XMLBIF 0.3."""

import re
from collections.abc import Iterator
from xml.sax.saxutils import escape

from jpgm.core.errors import JpgmError
from jpgm.io.networks.decimals import decimal_rows
from jpgm.io.networks.declarations import Definition, Entry, Order, Variable, build_network, unsupported
from jpgm.io.networks.xml_tree import Document, Element
from jpgm.models.networks.bayes_net import BayesNet

_CHILDREN = {
    "bif": {"network"},
    "network": {"name", "variable", "definition"},
    "variable": {"name", "outcome"},
    "definition": {"for", "given", "table"},
}
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def read_xmlbif(text: str, path: str) -> BayesNet:
    document = Document(text, path, "BIF")
    # Earlier versions list a table in another order.
    if (version := document.root.attributes.get("version", "0.3")).strip() != "0.3":
        document.fail(f"it is XMLBIF {version}, and jpgm reads 0.3.", document.root.line)
    _check_children(document, document.root, "the file")
    network = document.only(document.root, "NETWORK", "the file")
    _check_children(document, network, "the network")
    variables = [_variable(document, element) for element in network.find_all("variable")]
    if not variables:
        document.fail("the network has no variables.", network.line)
    tables = [_table(document, element) for element in network.find_all("definition")]
    return build_network(document, variables, tables)


def xmlbif_lines(net: BayesNet) -> Iterator[str]:
    yield '<?xml version="1.0" encoding="UTF-8"?>\n<BIF VERSION="0.3">\n<NETWORK>\n<NAME>unknown</NAME>\n'
    for name, states in net.structure.variables.states.items():
        yield '<VARIABLE TYPE="nature">\n' + _name_line("NAME", name)
        yield from (_name_line("OUTCOME", state) for state in states)
        yield "</VARIABLE>\n"
    for name, rows in decimal_rows(net):
        yield "<DEFINITION>\n" + _name_line("FOR", name)
        yield from (_name_line("GIVEN", parent) for parent in net.parents[name])
        yield "  <TABLE>\n"
        yield from (f"    {' '.join(row)}\n" for row in rows)
        yield "  </TABLE>\n</DEFINITION>\n"
    yield "</NETWORK>\n</BIF>\n"


def _variable(document: Document, element: Element) -> Variable:
    name = document.text(document.only(element, "NAME", "a variable"))
    # "chance" and "discrete" are what programs that stray from the DTD call a nature node.
    if (kind := element.attributes.get("type", "nature")).lower() not in ("nature", "chance", "discrete"):
        document.fail(unsupported(name, kind), element.line)
    _check_children(document, element, name)
    return Variable(element.line, name, [document.text(state) for state in element.find_all("outcome")])


def _table(document: Document, element: Element) -> Definition:
    name = document.text(document.only(element, "FOR", "a definition"))
    _check_children(document, element, f"the definition of {name}")
    table = document.only(element, "TABLE", f"the definition of {name}")
    parents = [document.text(parent) for parent in element.find_all("given")]
    entry = Entry(table.line, Order.CHILD_FASTEST, document.numbers(table, name))
    return Definition(element.line, name, parents, [entry])


def _check_children(document: Document, element: Element, owner: str) -> None:
    for child in element.children:
        if child.tag != "property" and child.tag not in _CHILDREN[element.tag]:
            document.fail(f"{owner} has a <{child.tag.upper()}>, which is not XMLBIF 0.3.", child.line)


def _name_line(tag: str, name: str) -> str:
    if _NOT_IN_XML.search(name):
        raise JpgmError(f"XML cannot hold the name {name!r}, which has a control character.")
    space = "" if name == name.strip() else ' xml:space="preserve"'
    text = escape(name, {"\r": "&#13;", "\n": "&#10;"})
    return f"  <{tag}{space}>{text}</{tag}>\n"
