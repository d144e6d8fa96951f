"""The examples in the docstrings of every module."""

import doctest
import importlib
import pkgutil

import pytest

import fastreg
import fastreg_kernels


def examples():
    for package in (fastreg, fastreg_kernels):
        found = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
        for name in (package.__name__, *(module.name for module in found)):
            if not name.endswith(".__main__"):
                tests = doctest.DocTestFinder().find(importlib.import_module(name))
                yield from (test for test in tests if test.examples)


EXAMPLES = list(examples())


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_example(example):
    assert not doctest.DocTestRunner(verbose=False).run(example).failed


def test_every_public_function_has_an_example():
    public = (getattr(fastreg, name) for name in fastreg.__all__)
    functions = {f"{f.__module__}.{f.__name__}" for f in public if hasattr(f, "__code__")}
    assert functions and functions <= {example.name for example in EXAMPLES}
