"""Imports run one way, as docs/architecture.md lists the layers."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

import fastreg
import fastreg_kernels

#: Each may import only those before it, and the kernels import nothing of `fastreg`.
LAYERS = {
    fastreg_kernels: "jit maths engine linear irls nonlinear quantile sparse shrinkage correlation "
    "toolkit batch windows resampling catalogue",
    fastreg: "alerts checks resources forking pool progress data tape engine formula chunks "
    "intake results curves dropin models shrinkage selection batch resampling sklearn nopython "
    "runtime",
}
ORDER = [f"{top.__name__}.{name}" for top, names in LAYERS.items() for name in names.split()]


def imports(node, package):
    """Those inside functions too, but not those that serve only annotations."""
    if isinstance(node, ast.ImportFrom):
        base = resolve_name("." * node.level + (node.module or ""), package)
        yield from (f"{base}.{alias.name}" for alias in node.names)
    elif isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports(child, package)


def layer(module):
    return ".".join(module.split(".")[:2])


@pytest.mark.parametrize("top", LAYERS, ids=lambda top: top.__name__)
def test_no_layer_imports_a_later_one(top):
    root, upward = Path(top.__file__).parent, []
    for path in set(root.rglob("*.py")) - set(root.glob("__*.py")):
        module = ".".join(path.relative_to(root.parent).with_suffix("").parts)
        later = ORDER[ORDER.index(layer(module)) + 1 :]
        found = imports(ast.parse(path.read_text("utf-8")), module.rpartition(".")[0])
        upward += [(module, name) for name in found if layer(name) in later]
    assert upward == []
