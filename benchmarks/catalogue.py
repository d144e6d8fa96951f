"""The catalogue holds every workload by name, with the tags by which each command selects them.

A workload is tagged `headline`, `survey` or both, with its topic, and with its size.
"""

import inspect
import math
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from importlib import import_module
from pkgutil import iter_modules

from . import topics
from .workload import Workload

#: Each module in `topics/` has a list of `WORKLOADS`.
TOPICS = tuple(module.name for module in iter_modules(topics.__path__))
#: Each tag for size, with the number of rows at which the next one begins.
SIZE_TAGS = {"small": 2_000, "medium": 100_000, "large": 10_000_000, "huge": math.inf}
TAGS = ("all", "headline", "survey", *SIZE_TAGS, *TOPICS)
#: For a smoke run, the most that each argument of a workload's `make` may be.
_TINY = {"n": 10_007, "rows": 10_007, "count": 23, "p": 200}


def _gather() -> dict[str, Workload]:
    """Return the workloads of all the topics, with their full names and tags."""
    found = {}
    for topic in TOPICS:
        for work in import_module(f"{__package__}.topics.{topic}").WORKLOADS:
            name = f"{topic}: {work.name}"
            if name in found:
                raise ValueError(f"two workloads are named {name!r}")
            size = next(tag for tag, limit in SIZE_TAGS.items() if work.rows < limit)
            found[name] = replace(work, name=name, tags=work.tags | {topic, size})
    return found


WORKLOADS = _gather()


def is_selected(name: str, tags: Iterable[str], words: Iterable[str], skip: Iterable[str]) -> bool:
    """Return whether every one of `words` fits a workload, and none of `skip` does.

    A word that is not a tag is a regular expression to find in the name.
    """

    def fits(word):
        return word in ("all", *tags) if word in TAGS else re.search(word, name)

    return all(map(fits, words)) and not any(map(fits, skip))


def select(words: Iterable[str], skip: Iterable[str] = ()) -> list[Workload]:
    """Return the workloads that every one of `words` fits, and none of `skip`."""
    return [work for work in WORKLOADS.values() if is_selected(work.name, work.tags, words, skip)]


def tiny(work: Workload) -> Workload:
    """Return the same workload on little data, for a run that shows only that it works."""
    make = work.make if isinstance(work.make, partial) else partial(work.make)
    sizes = inspect.signature(make.func).bind(*make.args, **make.keywords)
    sizes.apply_defaults()
    for name in sizes.arguments.keys() & _TINY.keys():
        sizes.arguments[name] = min(sizes.arguments[name], _TINY[name])
    return replace(work, make=partial(make.func, *sizes.args, **sizes.kwargs))
