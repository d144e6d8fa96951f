"""Keeping the rows of Polars queries in step with the other arguments of a fit.

Arguments match by position, but a join or a group-by gives its rows in a new order each time it
runs. Arguments that are cut from such a query must therefore be read from one run of it.
"""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from ...data.lazy import lazy_library
from .batches import batches
from .reader import Parts, RowOrderError

#: In the text of a plan, the steps that do not promise an order. A join never says if it does.
_JOIN = re.compile(r"(?!ASOF|END)\w+ ?JOIN\b")
_UNORDERED = re.compile(rf"{_JOIN.pattern}|\w+\[maintain_order: false|UNPIVOT")
#: Expressions and Python functions whose rows may or may not be the same each time.
_DOUBTFUL = re.compile(r"\.(shuffle|sample|unique|value_counts|mode|python_udf)\w*\(|OPAQUE_PYTHON")
#: The first rows that two runs of a doubtful query must share.
_COMPARED = 1024


class _Step(NamedTuple):
    """One line of a query's plan."""

    line: int
    text: str


def _unordered_steps(plan: str) -> list[set[_Step]]:
    """Find the steps that leave the order of the rows open, for each input of a plan's root.

    The plan is a tree, drawn by indentation. A sort hides the steps beneath it, and a cache stands
    for the same steps wherever it appears.
    """
    cached: dict[str, set[_Step]] = {}
    path: list[tuple[int, str, set[_Step]]] = []
    inputs = []
    for number, line in enumerate([*filter(str.strip, plan.splitlines()), ""]):
        step = line.lstrip()
        indent = len(line) - len(step)
        while path and path[-1][0] >= indent:
            _, ended, found = path.pop()
            if ended.startswith("CACHE"):
                found = cached.setdefault(ended, found)
            if path and not ended.startswith("SORT BY"):
                path[-1][2].update(found)
            if len(path) == 1:
                inputs.append(found)
        path.append((indent, step, {_Step(number, step)} if _UNORDERED.match(step) else set()))
    return inputs


def _joins_keep_order(query: Any) -> bool:
    """Return whether every join has `maintain_order`, which only Polars's plan visitor shows."""
    visitor = query._ldf.visit()
    waiting = [visitor.get_node()]
    while waiting:
        visitor.set_node(waiting.pop())
        waiting += visitor.get_inputs()
        with suppress(NotImplementedError):  # It cannot show every kind of step.
            node = visitor.view_current_node()
            if type(node).__name__ == "Join" and "none" in node.options:
                return False
    return True


def _check_repeatable(argument: str, query: Any) -> None:
    """Raise unless two runs of a query begin with the same rows."""
    first, second = (next(batches(query, None, _COMPARED), None) for _ in range(2))
    if first is not None and (second is None or not first.equals(second)):
        raise RowOrderError.of(argument)


def may_vary(value: Any) -> bool:
    """Return whether an argument is a query whose plan lets its rows differ from run to run."""
    if lazy_library(value) != "polars":
        return False
    plan = value.explain(optimized=False)
    return bool(_DOUBTFUL.search(plan)) or _is_unordered(plan)


def _is_unordered(plan: str) -> bool:
    return any(_UNORDERED.match(line.lstrip()) for line in plan.splitlines())


def _side_by_side(queries: list[Any]) -> Any:
    """Return one query with the columns of all, padded with nulls to the longest."""
    import polars as pl

    renamed = [int(part) for part in re.findall(r"\d+", pl.__version__)] >= [1, 42, 1]
    return pl.concat(queries, how="horizontal_extend" if renamed else "horizontal")


def joint_query(arguments: Parts, columns: list[Any] | None) -> Any:
    """Return one query with a struct column for each LazyFrame, or None if each can run alone.

    Raise if even that would leave rows out of step. `columns` are those of the first argument.
    """
    queries = {name: value for name, value in arguments.items() if lazy_library(value) == "polars"}
    if not queries or len(arguments) == 1:
        return None
    import polars as pl

    if columns and (lead := next(iter(arguments))) in queries:
        queries[lead] = queries[lead].select(columns)
    plans = {name: query.explain(optimized=False) for name, query in queries.items()}
    for name, plan in plans.items():
        if _DOUBTFUL.search(plan):
            _check_repeatable(name, queries[name])
    if not any(map(_is_unordered, plans.values())):
        return None
    # Side by side, Polars runs the steps that they share only once. The constant, which depends on
    # no step, stands for the arguments that are not queries.
    packed = [query.select(pl.struct(pl.all()).alias(name)) for name, query in queries.items()]
    others = [pl.LazyFrame({"": [0]})] if len(queries) < len(arguments) else []
    steps = _unordered_steps(_side_by_side(packed + others).explain(engine="streaming"))
    for name, own in zip(queries, steps, strict=False):
        apart = own - set.intersection(*steps)
        only_joins = all(_JOIN.match(step.text) for step in apart)
        if apart and not (only_joins and _joins_keep_order(queries[name])):
            raise RowOrderError.of(name)
    return _side_by_side(packed)


def joint_batches(query: Any, rows: int) -> dict[str, Iterator[Any]]:
    """Return a reader of each argument in a `joint_query`, all fed by one run of it."""
    source = batches(query, None, rows)
    waiting = {name: deque[Any]() for name in query.collect_schema().names()}

    def read(name: str) -> Iterator[Any]:
        while True:
            if not waiting[name]:
                if (batch := next(source, None)) is None:
                    return
                for column in batch:  # A shorter query is padded with nulls.
                    waiting[column.name].append(column.drop_nulls().struct.unnest())
            yield waiting[name].popleft()

    return {name: read(name) for name in waiting}
