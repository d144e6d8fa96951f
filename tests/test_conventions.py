"""The source keeps to the conventions that docs/architecture.md states."""

import ast
import re
from collections import Counter
from functools import cache
from pathlib import Path

import pytest

import fastreg
import fastreg_kernels

#: A docstring that begins so only continues a sentence, which the name above it began.
CONTINUATION = re.compile(r"(And|As|But|Else|Likewise|Of|Or|See|So)\b")
#: The ways to ask where rows are kept, or how a solver's state is laid out.
BELOW_THE_SEAMS = re.compile(r"\b(solution|tangent|plain)\.state\b|isinstance\([\w.]+, \w*Rows\)")


@cache
def sources():
    """The text and the syntax tree of each module, by its path."""
    roots = (Path(package.__file__).parent for package in (fastreg, fastreg_kernels))
    texts = {path: path.read_text("utf-8") for root in roots for path in root.rglob("*.py")}
    return {path: (text, ast.parse(text)) for path, text in texts.items()}


def test_each_docstring_begins_with_a_sentence():
    faulty = []
    for path, (_, tree) in sources().items():
        for node in ast.walk(tree):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                first = (ast.get_docstring(node) or ".").split("\n\n")[0]
                if CONTINUATION.match(first) or not first.rstrip('"').endswith("."):
                    faulty.append((path.name, first))
    assert faulty == []


def test_each_module_is_short_and_says_what_it_is_for():
    assert [path for path, (_, tree) in sources().items() if not ast.get_docstring(tree)] == []
    assert [path for path, (text, _) in sources().items() if text.count("\n") > 400] == []


def test_the_upper_layers_look_below_neither_seam():
    found = [
        (path.name, match[0])
        for path, (text, _) in sources().items()
        if path.is_relative_to(root := Path(fastreg.__file__).parent)
        and path.relative_to(root).parts[0] in ("inference", "reports", "models")
        for match in BELOW_THE_SEAMS.finditer(text.replace("_solution", "solution"))
    ]
    assert found == []


def count_above_rows(pattern):
    """The lines that match a pattern in the layers that are given rows, but do not make them."""
    root = Path(fastreg.__file__).parent
    layers = "solvers", "inference", "saving", "reports", "models", "dropin", "batch", "resampling"
    return sum(
        bool(re.search(pattern, line))
        for path, (text, _) in sources().items()
        if any(path.is_relative_to(root / layer) for layer in layers)
        for line in text.splitlines()
    )


@pytest.mark.parametrize(
    ("pattern", "most"),
    [
        pytest.param(r"isinstance\([\w.]+, \w*Rows\)|type\(\w+\) is (not )?\w*Rows", 2, id="class"),
        pytest.param(r"has_at_most\(math\.inf\)|\.head is\b", 0, id="memory in disguise"),
        pytest.param(r"\bcosts\.fetch\b", 20, id="cost of fetching"),
        pytest.param(r"\b(if|not|and|or) \(?\w+\.absorbed\b(?![.\[])", 14, id="absorbed effects"),
    ],
)
def test_the_forks_on_the_kind_of_rows_do_not_grow(pattern, most):
    """A new fork belongs in a method of `Rows`. Lower a limit when a fork is removed."""
    assert count_above_rows(pattern) <= most


def test_no_two_shared_classes_have_one_name():
    names = Counter(
        node.name
        for _, tree in sources().values()
        for node in tree.body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    )
    assert [name for name, count in names.items() if count > 1] == []
