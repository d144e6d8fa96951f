"""Read from the source what Python does not keep: annotations as written, and `#:` comments."""

import ast
import functools
import inspect
import re
import sys
from collections.abc import Iterator
from typing import NamedTuple

from sphinx.pycode import ModuleAnalyzer


class Definition(NamedTuple):
    """A function, a class or an assignment, with its docstring or the comment above it."""

    node: ast.stmt
    text: str


@functools.cache
def definitions(module: str) -> dict[str, Definition]:
    """Return what a module defines, under names such as "ols" and "Prediction.lower"."""
    comments = ModuleAnalyzer.for_module(module).find_attr_docs()

    def within(body: list[ast.stmt], owner: str) -> Iterator[tuple[str, Definition]]:
        for node in body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                name, text = node.name, ast.get_docstring(node) or ""
            elif isinstance(node, ast.Assign | ast.AnnAssign):
                name = ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)
                text = "\n".join(comments.get((owner, name), []))
            else:
                continue
            yield f"{owner}.{name}".lstrip("."), Definition(node, text.strip())
            if isinstance(node, ast.ClassDef):
                yield from within(node.body, name)

    return dict(within(ast.parse(inspect.getsource(sys.modules[module])).body, ""))


def defining_module(name: str, user: str) -> str | None:
    """Return the module of fastreg that defines what `name` means in the module `user`, if any."""
    meaning = vars(sys.modules[user]).get(name)
    for path, module in sorted(sys.modules.items()):
        is_there = path.startswith("fastreg.") and vars(module).get(name, ...) is meaning
        if is_there and name in definitions(path):
            return path
    return None


def annotation(node: ast.AST | None) -> str:
    """Return the type of a parameter or a field, or of a function's result, or else ""."""
    written = getattr(node, "annotation", None) or getattr(node, "returns", None)
    if isinstance(written, ast.Constant):
        return str(written.value)
    return re.sub(r"^\w+\.(?=[A-Z])", "", ast.unparse(written)) if written else ""


def signature(function: object) -> str:
    """Return a signature whose types have their short names, and not all that those stand for."""
    source = inspect.unwrap(function.__init__ if inspect.isclass(function) else function)
    found = definitions(source.__module__).get(source.__qualname__)
    node = found.node if found else ast.Pass()
    types = {each.arg: annotation(each) for each in ast.walk(node) if isinstance(each, ast.arg)}
    parameters = [
        parameter.replace(annotation=_Bare(types.get(name, "")) or parameter.empty)
        for name, parameter in inspect.signature(function).parameters.items()
        if name != "self"
    ]
    result = "" if inspect.isclass(function) else annotation(node)
    return str(inspect.Signature(parameters)) + (f" -> {result}" if result else "")


class _Bare(str):
    """Text that a signature shows without quotes."""

    __repr__ = str.__str__
