"""Keeping the rows of Dask collections in step with the other arguments of a fit.

Arguments match by position, but a shuffle, which lies behind most merges, sorts and group-bys,
gives its rows in a new order each time it runs.
"""

from collections import Counter
from collections.abc import Iterable
from functools import cache
from typing import Any

from dask._task_spec import convert_legacy_graph
from dask.task_spec import Task as Node
from dask.task_spec import TaskRef
from dask.utils import key_split

#: How the names begin of the tasks that end a shuffle.
_SHUFFLES = (
    "broadcastjoin",
    "diskshuffle",
    "hashjoinp2p",
    "p2pshuffle",
    "simpleshuffle",
    "taskshuffle",
)
#: Kinds of expression that keep their rows in order, and the exceptions among them.
_IN_ORDER = {"Blockwise", "Concat", "IO", "Partitions", "Repartition"}
_EXCEPTIONS = {"MapPartitions", "Sample"}


def _keeps_order(step: Any) -> bool:
    """Return whether a step of a Dask expression is sure to leave its rows in order."""
    kinds = {kind.__name__ for kind in type(step).__mro__}
    return bool(kinds & _IN_ORDER and not kinds & _EXCEPTIONS) or step.ndim == 0


def share_reordering(collections: Iterable[Any]) -> bool:
    """Return whether two frames have in common a step that may reorder rows.

    Dask optimises each frame for its own columns, which would give each its own copy of that step.
    """
    uses: Counter[str] = Counter()
    for frame in collections:
        steps = frame.expr.walk() if hasattr(type(frame), "divisions") else ()
        uses.update({step._name for step in steps if not _keeps_order(step)})
    return any(count > 1 for count in uses.values())


def find_shuffles(graph: Iterable[Any]) -> set[Any]:
    """Return the keys of the tasks that give the shuffled partitions in a graph."""
    return {key for key in graph if key_split(key).startswith(_SHUFFLES)}


def _upside_down(partition: Any) -> Any:
    return partition.iloc[::-1]


def with_shuffles_reversed(
    graph: dict[Any, Any], outputs: list[Any], shuffles: set[Any], name: str
) -> tuple[dict[Any, Any], list[Any]]:
    """Copy the tasks between the last of those shuffles and the outputs, with the rows reversed.

    Return the new tasks and the keys of their outputs. A cluster would take a task under an old
    key for the old task, so the copies are keyed by `name`.
    """
    tasks, copies = convert_legacy_graph(graph), dict[Any, Any]()

    @cache
    def copy(key: Any) -> Any:
        inputs = () if key in shuffles or key not in tasks else tasks[key].dependencies
        changed = {old: new for old in inputs if (new := copy(old)) != old}
        own = name, len(copies)
        if key in shuffles:
            copies[own] = Node(own, _upside_down, TaskRef(key))
        elif changed:
            copies[own] = tasks[key].substitute(changed, key=own)
        return own if own in copies else key

    return copies, [copy(key) for key in outputs]
