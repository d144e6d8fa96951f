"""Keeping the rows of Dask collections in step with the other arguments of a fit.

Arguments match by position, but a shuffle, which lies behind most merges, sorts and group-bys,
gives its rows in a new order each time it runs.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from dask.task_spec import Task as Node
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
    kinds = {kind.__name__ for kind in type(step).__mro__}
    return bool(kinds & _IN_ORDER and not kinds & _EXCEPTIONS) or step.ndim == 0


def share_reordering(collections: Iterable[Any]) -> bool:
    """Return whether two frames have in common a step that may reorder rows.

    Dask optimises each frame for its own columns, which would give each its own copy of that step.
    """
    uses: Counter[str] = Counter()
    for frame in collections:
        steps = frame.expr.walk() if hasattr(frame, "divisions") else ()
        uses.update({step._name for step in steps if not _keeps_order(step)})
    return any(count > 1 for count in uses.values())


def find_shuffles(graph: Iterable[Any]) -> set[Any]:
    """Return the keys of the tasks that give the shuffled partitions in a graph."""
    return {key for key in graph if key_split(key).startswith(_SHUFFLES)}


def _upside_down(partition: Any) -> Any:
    return partition.iloc[::-1]


def reversed_tasks(graph: dict[Any, Any], keys: Iterable[Any]) -> dict[Any, Any]:
    """Return stand-ins for those tasks, which give the same rows in the opposite order."""
    return {
        key: (_upside_down, task)
        if type(task := graph[key]) is tuple
        else Node(key, _upside_down, task)
        for key in keys
    }
