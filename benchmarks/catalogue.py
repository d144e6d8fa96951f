"""Every workload by name. Each topic's module defines its own, once for all the ways to time."""

import inspect
from dataclasses import replace
from functools import partial
from importlib import import_module

_MODULES = """
    workloads reweighted curves formulas batch repeated_fits chunks shrinkage toolkit
    variants odd_calls fallbacks
"""
TOPICS = {name: import_module(f"{__package__}.{name}").WORKLOADS for name in _MODULES.split()}
WORKLOADS = {work.name: work for topic in TOPICS.values() for work in topic}

#: For a smoke run, the most that each argument of a workload's `make` may be.
_TINY = {"n": 10_007, "rows": 10_007, "count": 23, "p": 200}


def tiny(work):
    """The same workload on little data. One whose sizes are not arguments of `make` keeps them."""
    make = work.make if isinstance(work.make, partial) else partial(work.make)
    sizes = inspect.signature(make.func).bind(*make.args, **make.keywords)
    sizes.apply_defaults()
    for name in sizes.arguments.keys() & _TINY.keys():
        sizes.arguments[name] = min(sizes.arguments[name], _TINY[name])
    return replace(work, make=partial(make.func, *sizes.args, **sizes.kwargs))
