"""The examples in the docstrings of every module, and that no public name lacks one."""

import doctest
import importlib
import inspect
import pkgutil

import matplotlib.pyplot as plt
import pytest

import fastreg
import fastreg.nopython
import fastreg.sklearn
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
    plt.close("all")


def public_names():
    for module in (fastreg, fastreg.batch, fastreg.nopython, fastreg.sklearn):
        for name in module.__all__:
            if not inspect.ismodule(value := getattr(module, name)):
                yield f"{module.__name__}.{name}", value


def has_example(value):
    return bool(doctest.DocTestParser().get_examples(value.__doc__ or ""))


def test_every_public_function_and_class_has_an_example():
    assert [name for name, value in public_names() if not has_example(value)] == []


def undocumented_methods(cls):
    """An override may rely on the docstring of the method that it replaces."""
    for base in cls.__mro__:
        for name, method in vars(base).items():
            ours = inspect.isfunction(method) and method.__module__.startswith("fastreg.")
            versions = (vars(other)[name] for other in cls.__mro__ if name in vars(other))
            if ours and not name.startswith("_") and not any(one.__doc__ for one in versions):
                yield f"{base.__module__}.{base.__name__}.{name}"


def test_every_public_method_has_a_docstring():
    classes = (value for _, value in public_names() if inspect.isclass(value))
    assert sorted({name for cls in classes for name in undocumented_methods(cls)}) == []
