"""The rows of whatever a model takes as x: an array, a table, or a dict or tuple that holds some.

A part has rows if one of its ends, the last by preference, is as long as y. Other parts, such as
one dose for all rows, are passed on as they are.
"""

from collections.abc import Callable, Mapping
from typing import Any

import narwhals as nw
import numpy as np

from ..data.columns import Array, as_table


def _map_parts(function: Callable[..., Any], rows: int, x: Any, *others: Any) -> Any:
    """Apply `function(axis, part, *other_parts)` to each part of x that has this many rows.

    Tables and series come as narwhals objects. Parts with no rows are taken from the last argument.
    """
    if isinstance(x, Mapping):
        last = (x, *others)[-1]
        shared = [key for key in x if key in last]
        return {k: _map_parts(function, rows, x[k], *(o[k] for o in others)) for k in shared}
    if isinstance(x, tuple | list) and not (len(x) == rows and all(map(np.isscalar, x))):
        parts = (_map_parts(function, rows, *each) for each in zip(x, *others, strict=True))
        return getattr(type(x), "_make", type(x))(parts)
    if isinstance(x, np.ndarray | tuple | list):
        if rows in (shape := np.shape(x))[:1] + shape[-1:]:
            return function(-(shape[-1] == rows), *map(np.asanyarray, (x, *others)))
    elif isinstance(table := as_table("x", x), nw.DataFrame | nw.Series) and len(table) == rows:
        return function(0, table, *(as_table("new", other) for other in others)).to_native()
    return (x, *others)[-1]


def row_vectors(x: Any, rows: int) -> list[Array]:
    """Return every vector in x that has a value for each row."""
    found: list[Array] = []

    def collect(axis: int, part: Any) -> Any:
        if not isinstance(part, np.ndarray):
            columns = part.iter_columns() if isinstance(part, nw.DataFrame) else [part]
            found.extend(column.to_numpy() for column in columns)
        elif part.dtype.names:
            found.extend(part[name] for name in part.dtype.names)
        else:
            found.extend(np.moveaxis(part, axis, -1).reshape(-1, rows))
        return part

    _map_parts(collect, rows, x)
    return found


def take_rows(x: Any, rows: int, picks: Array) -> Any:
    """Return x, which has that many rows, with only those at the positions `picks`."""

    def take(axis: int, part: Any) -> Any:
        return part.take(picks, axis) if isinstance(part, np.ndarray) else part[picks]

    return _map_parts(take, rows, x)


def join_rows(x: Any, rows: int, new: Any) -> tuple[Any, int]:
    """Return the rows of x followed by those of `new`, and how many there are in all."""
    lengths = []

    def join(axis: int, first: Any, second: Any) -> Any:
        if isinstance(first, np.ndarray):
            joined = np.concatenate([first, np.atleast_1d(second)], axis)
        elif isinstance(first, nw.Series):
            frames = (part.alias("x").to_frame() for part in (first, second))
            joined = nw.concat(frames)["x"].alias(first.name)
        else:
            names = [name for name in first.columns if name in second.columns]
            joined = nw.concat([first[names], second[names]])
        lengths.append(joined.shape[axis])
        return joined

    return _map_parts(join, rows, x, new), lengths[0]
