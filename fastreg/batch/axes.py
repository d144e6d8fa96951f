"""The labels on the axes of a stack's arguments, which must agree since they match by position."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..data.columns import Extent, check_aligned
from ..data.frames import axis_labels


class Axis(NamedTuple):
    """One axis of an argument, with its dimension's name and its pandas index if it has them."""

    argument: str
    name: Any
    labels: Any


#: By role: "n" for the rows, "p" for the columns, and "0", "1", ... for the batch's from the last.
Axes = dict[str, Axis]
#: Arguments of these types have no labels or units to check.
PLAIN = frozenset({np.ndarray, type(None)})
_ROLES = {"n": "rows", "p": "columns"}


def check_labels(arguments: dict[str, tuple[Any, str]], known: Axes | None = None) -> Axes:
    """Raise ValueError if labelled arguments disagree on an axis, and return those of each role.

    Each argument comes with the roles of its last axes, as in "n", "np", "pn" or "p". Earlier axes
    are the batch's. Labels that are `known` already, such as a fit's, are compared too.
    """
    found = dict(known or {})
    if PLAIN.issuperset([type(value) for value, _ in arguments.values()]):
        return found
    for argument, (value, roles) in arguments.items():
        axes = axis_labels(value)
        places = [*reversed(roles), *map(str, range(len(axes)))]
        for role, (name, labels) in zip(places, reversed(axes), strict=False):
            _add(found, role, Axis(argument, name, labels))
    _check_lists(arguments, found)
    return found


def check_rows(argument: str, rows: int, others: Sequence[Any], axes: Axes) -> None:
    """Raise ValueError unless vectors, as `check_aligned` takes them, have a stack's rows."""
    check_aligned(Extent(argument, rows, None), others)
    for other in others:
        _add(dict(axes), "n", Axis(other.argument, None, other.index))


def row_index(axes: Axes) -> Any:
    """Return the labels of the rows, or None if they have none but their positions."""
    labels = axes["n"].labels if "n" in axes else None
    return None if labels is None or _is_default(labels) else labels


def _add(found: Axes, role: str, axis: Axis) -> None:
    """Record an axis in its role, and raise if it contradicts those that have been found."""
    for other_role, other in found.items():
        if axis.name is not None and other.name == axis.name and other_role != role:
            raise ValueError(
                f"the dimension {axis.name!r} has different places in {other.argument} and "
                f"{axis.argument}. A stack matches by position: transpose one of them"
            )
    first = found.setdefault(role, axis)
    if first is axis:
        return
    if _differ(first.labels, axis.labels):
        raise ValueError(
            f"the labels of the {_ROLES.get(role, 'problems')} in {first.argument} and "
            f"{axis.argument} differ. A stack matches by position: align the two, or pass plain "
            "arrays"
        )
    if axis.labels is not None and (first.labels is None or _is_default(first.labels)):
        first = first._replace(argument=axis.argument, labels=axis.labels)
    found[role] = first._replace(name=axis.name if first.name is None else first.name)


def _check_lists(arguments: dict[str, tuple[Any, str]], shared: Axes) -> None:
    """Check lists that hold a series or a frame for each problem, which has its own rows."""
    lists = {
        argument: (value, roles)
        for argument, (value, roles) in arguments.items()
        if isinstance(value, list | tuple)
        and len(value)
        and len(axis_labels(value[0])) == len(roles)
    }
    for i in range(min((len(value) for value, _ in lists.values()), default=0)):
        own = {f"{argument}[{i}]": (value[i], roles) for argument, (value, roles) in lists.items()}
        columns = check_labels(own, shared).get("p")
        # Problems may each have their own variables, but not the same ones in another order.
        if i == 0:
            first = columns
        elif first and columns and _is_shuffled(first.labels, columns.labels):
            _add({"p": first}, "p", columns)


def _is_default(labels: Any) -> bool:
    """Return whether labels only count from 0, as pandas' and Polars's own do."""
    if labels.dtype.kind in "iu":
        return np.array_equal(labels, np.arange(len(labels)))
    return all(isinstance(label, str) and label == f"column_{i}" for i, label in enumerate(labels))


def _is_shuffled(first: Any, second: Any) -> bool:
    """Return whether two sets of labels are the same, but in another order."""
    if first is None or second is None or first.equals(second):
        return False
    first, second = (list(map(str, labels)) for labels in (first, second))
    return first != second and sorted(first) == sorted(second)


def _differ(first: Any, second: Any) -> bool:
    """Return whether labels contradict each other. Lengths that differ are for the caller to judge.

    They are compared as text too, since the header of a file turns numbers and dates into that.
    """
    if first is None or second is None or len(first) != len(second) or first.equals(second):
        return False
    if _is_default(first) or _is_default(second):
        return first.dtype.kind == second.dtype.kind and _is_shuffled(first, second)
    return not first.to_flat_index().astype(str).equals(second.to_flat_index().astype(str))
