"""Corrects what mkdocstrings infers from the source, which it reads without running it."""

import griffe


class Corrections(griffe.Extension):
    def on_class_members(self, *, cls: griffe.Class, **_: object) -> None:
        """Show a `@parameter` as the property that it is, and not as a method."""
        for name, member in list(cls.members.items()):
            if isinstance(member, griffe.Function) and any(
                decorator.callable_path == "jpgm.core.pytree.parameter" for decorator in member.decorators
            ):
                attribute = griffe.Attribute(name, lineno=member.lineno, docstring=member.docstring)
                attribute.labels.add("property")
                cls.set_member(name, attribute)

    def on_function(self, *, func: griffe.Function, **_: object) -> None:
        """Show the value of a default, and not the name of the internal constant that holds it."""
        for parameter in func.parameters:
            path = parameter.default.canonical_path if isinstance(parameter.default, griffe.ExprName) else ""
            if path.startswith("jpgm.") and path.rpartition(".")[2].isupper():
                parameter.default = func.modules_collection[path].value
