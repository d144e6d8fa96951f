"""The rows of whatever a model takes as x: an array, a table, or a container of those."""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import narwhals as nw
import numpy as np

from ...data.columns import Array, as_table


class RowAxes:
    """The axes that hold the rows in a fit's x, and so in any other x of that form.

    A part has rows if its last axis, or else its first, is as long as y. Other parts, such as one
    dose for all rows, are passed on as they are.
    """

    def __init__(self, x: Any, rows: int) -> None:
        self._axes = _find_axes(x, rows)

    def vectors(self, x: Any) -> list[Array]:
        """Return every vector in x that has a value for each row."""
        found: list[Array] = []

        def collect(axis: int, part: Any) -> Any:
            if not isinstance(part, np.ndarray):
                columns = part.iter_columns() if isinstance(part, nw.DataFrame) else [part]
                found.extend(column.to_numpy() for column in columns)
            elif part.dtype.names:
                found.extend(part[name] for name in part.dtype.names)
            else:
                found.extend(np.moveaxis(part, axis, -1).reshape(-1, part.shape[axis]))
            return part

        _map_parts(collect, self._axes, x)
        return found

    def take(self, x: Any, picks: Array) -> Any:
        """Return x with only the rows at these positions."""

        def take(axis: int, part: Any) -> Any:
            return part.take(picks, axis) if isinstance(part, np.ndarray) else part[picks]

        return _map_parts(take, self._axes, x)

    def join(self, x: Any, new: Any) -> tuple[Any, int]:
        """Return the rows of x followed by those of `new`, and how many there are in all."""
        lengths = []

        def join(axis: int, first: Any, second: Any) -> Any:
            if isinstance(first, np.ndarray):
                joined: Any = np.concatenate([first, second], axis)
            elif isinstance(first, nw.Series):
                frames = (part.alias("x").to_frame() for part in (first, second))
                joined = nw.concat(frames)["x"].alias(first.name)
            else:
                names = [name for name in first.columns if name in second.columns]
                joined = nw.concat([first[names], second[names]])
            lengths.append(joined.shape[axis])
            return joined

        return _map_parts(join, self._axes, x, new), lengths[0]


def _is_record(x: Any) -> bool:
    """Return whether x keeps its parts as attributes."""
    return isinstance(x, SimpleNamespace) or (
        dataclasses.is_dataclass(x) and hasattr(x, "__dict__")
    )


def _find_axes(x: Any, rows: int) -> Any:
    """Return the axis of the rows or None or, for a container, a dict or list of those."""
    if isinstance(x, Mapping) or _is_record(x):
        parts = x if isinstance(x, Mapping) else vars(x)
        return {key: _find_axes(part, rows) for key, part in parts.items()}
    if isinstance(x, tuple | list) and not all(map(np.isscalar, x)):
        return [_find_axes(part, rows) for part in x]
    if isinstance(x, np.ndarray | tuple | list):
        shape = np.shape(x)
        return -1 if shape[-1:] == (rows,) else 0 if shape[:1] == (rows,) else None
    return 0 if as_table("x", x) is not None and len(x) == rows else None


def _map_parts(function: Callable[..., Any], axes: Any, *xs: Any) -> Any:
    """Apply `function(axis, *parts)` to the parts with rows. Others come from the last of `xs`.

    Tables and series are passed as narwhals objects.
    """
    last = xs[-1]
    if axes is None:
        return last
    if _is_record(last):
        record = copy.copy(last)
        vars(record).update(_map_parts(function, axes, *map(vars, xs)))
        return record
    if isinstance(axes, dict):
        keys = [key for key in axes if key in last]
        return {key: _map_parts(function, axes[key], *(x[key] for x in xs)) for key in keys}
    if isinstance(axes, list):
        parts = (_map_parts(function, *each) for each in zip(axes, *xs, strict=True))
        return getattr(type(xs[0]), "_make", type(xs[0]))(parts)
    if isinstance(xs[0], np.ndarray | tuple | list):
        return function(axes, *(np.atleast_1d(x) for x in xs))
    return function(0, *(as_table("new", x) for x in xs)).to_native()
