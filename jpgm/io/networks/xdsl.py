"""Reading GeNIe's .xdsl files."""

import re

from jpgm.core.errors import suggestion
from jpgm.io.networks.declarations import Definition, Entry, Order, Variable, build_network, unsupported
from jpgm.io.networks.xml_tree import Document, Element
from jpgm.models.networks.bayes_net import BayesNet


def read_xdsl(text: str, path: str) -> BayesNet:
    document = Document(text, path, "smile")
    nodes = document.only(document.root, "nodes", "the file")
    if not nodes.children:
        document.fail("the network has no variables.", nodes.line)
    variables = [_variable(document, node) for node in nodes.children]
    for section in document.root.find_all("dynamic"):
        for node in section.children:
            document.fail(unsupported(node.attributes.get("id", "it"), "dynamic"), node.line)
    tables = [_table(document, *pair) for pair in zip(nodes.children, variables, strict=True)]
    return build_network(document, variables, tables)


def _order(document: Document, node: Element, name: str) -> Order:
    """The order of a table with several parents, which depends on the program that wrote the file."""
    editors = [editor for part in document.root.find_all("extensions") for editor in part.children]
    for app in (editor.attributes.get("app", "") for editor in editors):
        if re.match(r"aGrUM 3\.3\b", app):
            return Order.FIRST_PARENT_FASTEST
        if app.startswith("aGrUM"):
            known = "jpgm knows the order of their rows for GeNIe and aGrUM 3.3, which differ"
            problem = f"{name} has several parents, and {known}, but not for {app[:40]}"
            document.fail(f"{problem}; export the network as BIF.", node.line)
    return Order.CHILD_FASTEST


def _variable(document: Document, node: Element) -> Variable:
    name = node.attributes.get("id", "")
    if not name:
        document.fail(f"a <{node.tag}> has no id.", node.line)
    if node.tag not in ("cpt", "deterministic"):
        document.fail(unsupported(name, node.tag), node.line)
    if "dynamic" in node.attributes:
        document.fail(unsupported(name, f"dynamic {node.attributes['dynamic']}"), node.line)
    return Variable(node.line, name, [state.attributes.get("id", "") for state in node.find_all("state")])


def _table(document: Document, node: Element, variable: Variable) -> Definition:
    name = variable.name
    parents = document.text(document.only(node, "parents", name)).split() if node.find_all("parents") else []
    if node.tag == "deterministic":
        entry = _resulting_states(document, document.only(node, "resultingstates", name), variable)
    else:
        table = document.only(node, "probabilities", name)
        order = _order(document, node, name) if parents[1:] else Order.CHILD_FASTEST
        entry = Entry(table.line, order, document.numbers(table, name))
    return Definition(node.line, name, parents, [entry])


def _resulting_states(document: Document, element: Element, variable: Variable) -> Entry:
    ids = {state: index for index, state in enumerate(variable.states)}
    results = document.text(element).split()
    for state in results:
        if state not in ids:
            hint = suggestion(state, variable.states)
            document.fail(f"{variable.name} has no state {state!r}{hint}", element.line)
    return Entry(element.line, Order.STATE_OF_EACH_ROW, [ids[state] for state in results])
