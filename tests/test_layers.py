"""Imports run one way, as docs/architecture.md lists the layers, and form no cycle."""

import ast
import inspect
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

import fastreg
import fastreg.sklearn
import fastreg_kernels

#: Each may import only those before it, and the kernels import nothing of `fastreg`.
LAYERS = {
    fastreg_kernels: "jit maths engine linear irls nonlinear quantile sparse absorbed "
    "shrinkage correlation toolkit batch windows resampling catalogue",
    fastreg: "support curves data formula tape rows intake solvers inference saving reports models "
    "dropin batch resampling sklearn nopython runtime",
}
ORDER = [f"{top.__name__}.{name}" for top, names in LAYERS.items() for name in names.split()]
#: These see rows and solvers only through their interfaces.
WITHOUT_KERNELS = "fastreg.inference", "fastreg.reports", "fastreg.models"


def layer(module):
    return ".".join(module.split(".")[:2])


@cache
def import_graph():
    """The modules that each imports, in functions and for annotations too."""
    paths = {}
    for top in LAYERS:
        root = Path(top.__file__).parent
        for path in root.rglob("*.py"):
            parts = path.relative_to(root.parent).with_suffix("").parts
            paths[".".join(parts).removesuffix(".__init__")] = path, ".".join(parts[:-1])
    graph = {module: set() for module in paths}
    for module, (path, package) in paths.items():
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), package)
                names = (f"{base}.{alias.name}" for alias in node.names)
                graph[module] |= {name if name in paths else base for name in names}
            elif isinstance(node, ast.Import):
                graph[module] |= {alias.name for alias in node.names}
    return {module: found & paths.keys() for module, found in graph.items()}


def kernel_users():
    own = {module: found for module, found in import_graph().items() if "_kernels" not in module}
    return [module for module in own if any("_kernels" in name for name in own[module])], len(own)


def public_parameters():
    """Each parameter of a public function, class or method, with its annotation."""
    for package in fastreg, fastreg.batch, fastreg.sklearn:
        for name in package.__all__:
            item = getattr(package, name)
            members = inspect.getmembers(item) if inspect.isclass(item) else [(name, item)]
            for own, member in members:
                if inspect.isfunction(member) and member.__module__.startswith("fastreg"):
                    for parameter in inspect.signature(member).parameters.values():
                        if not own.startswith("_") and parameter.name != "self":
                            yield f"{member.__qualname__}({parameter.name})", parameter.annotation


def test_no_layer_imports_a_later_one():
    upward = [
        (module, name)
        for module, found in import_graph().items()
        for name in found
        if layer(module) in ORDER and layer(name) in ORDER[ORDER.index(layer(module)) + 1 :]
    ]
    assert upward == []


def test_every_module_is_in_a_layer():
    outside = {layer(module) for module in import_graph()} - set(ORDER)
    assert outside == {"fastreg", "fastreg.__main__", "fastreg_kernels"}


def test_imports_form_no_cycle():
    graph = import_graph()
    edges = np.array([[other in graph[module] for other in graph] for module in graph])
    _, parts = connected_components(edges, connection="strong")
    cycles = {}
    for module, part in zip(graph, parts, strict=True):
        cycles.setdefault(part, []).append(module)
    assert [modules for modules in cycles.values() if len(modules) > 1] == []


@pytest.mark.parametrize("package", WITHOUT_KERNELS)
def test_the_upper_layers_import_no_kernels(package):
    assert [module for module in kernel_users()[0] if layer(module) == package] == []


def test_most_modules_import_no_kernels():
    users, modules = kernel_users()
    assert len(users) <= 0.36 * modules


def test_public_parameters_have_real_types():
    vague = {name for name, kind in public_parameters() if str(kind) in ("typing.Any", "Any")}
    assert len(vague) <= 10, sorted(vague)
