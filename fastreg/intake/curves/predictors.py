"""The `x` of a nonlinear model, which may be anything that the model understands."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...data.columns import (
    Array,
    Columns,
    check_aligned,
    real_array,
    series_as_frame,
    to_columns,
    to_vector,
)
from ...data.frames import is_row, is_structured, unlabelled
from ...data.new_tables import make_table
from ...data.units import in_units, units_of
from ...rows.base import Rows
from ...rows.memory import MemoryRows
from ...tape.model import Predictors, pack_one, pack_rows

_FLOAT = np.dtype(np.float64)


def vectors(columns: Columns) -> list[Array]:
    """Return a view of each column."""
    views: list[Array] = []
    for block, _ in columns.blocks:
        views.extend([block] if block.ndim == 1 else block.T)
    return views


def to_predictors(argument: str, x: Any, rows: int | None) -> tuple[Predictors, Columns | None]:
    """Return x for the model, and its columns if it has a number in each for every row.

    Arrays reach the model as float64, and anything else as it is. A matrix is taken as (k, n)
    if it can be, or if `rows` is unknown.
    """
    if type(x) is np.ndarray and x.ndim == 1 and x.dtype is _FLOAT:
        return Predictors([x], pack_one), Columns(argument, x)
    if is_structured(x):
        return _from_table(argument, np.atleast_1d(x))
    if type(x) is not np.ndarray:
        if getattr(x, "ndim", 1) not in (1, 2):
            x = unlabelled(x)
        if _is_vectors(x, rows):
            return _from_vectors(argument, x)
        if isinstance(x, int):
            real_array(argument, x)  # It may be too large for a float.
        if isinstance(x, Mapping) or not hasattr(x, "__len__"):
            return Predictors([], None, x), None
        if hasattr(x, "columns"):
            return _from_table(argument, x)
    if isinstance(x, np.ndarray) and x.ndim not in (1, 2):
        return Predictors([], None, np.asarray(x, np.float64)), None
    columns = to_columns(argument, x)
    if columns.sparse:
        raise TypeError(f"{argument} must be dense for a nonlinear model, not a sparse matrix")
    units = columns.units
    if columns.flat:
        return Predictors(vectors(columns), pack_one, None, None, units), columns
    matrix = columns.array
    if rows is None or columns.count == rows:
        return Predictors(list(matrix), pack_rows, units=units), Columns(argument, matrix.T)
    return Predictors(vectors(columns), None, np.asarray(matrix, np.float64), units=units), columns


def _is_vectors(x: Any, rows: int | None) -> bool:
    """Return whether x is a list or tuple with a vector for each predictor."""
    if not isinstance(x, (list, tuple)) or not x or np.ndim(x[0]) != 1:
        return False
    return rows is None or len(x[0]) == rows


def _from_vectors(argument: str, x: Any) -> tuple[Predictors, Columns | None]:
    """Return `to_predictors` of several vectors."""
    if any(np.ndim(part) != 1 for part in x):  # such as (times, dose), with one dose for all
        return Predictors([], None, x), None
    parts = [to_columns(f"{argument}[{j}]", part) for j, part in enumerate(x)]
    check_aligned(parts[0], parts[1:])
    blocks = (block for part in parts for block in part.blocks)
    index = next((part.index for part in parts if part.index is not None), None)
    columns = Columns.from_blocks(argument, parts[0].rows, blocks, index=index)
    units = tuple(part.units for part in parts)
    return Predictors(vectors(columns), pack_rows, units=units if any(units) else None), columns


def _from_table(argument: str, table: Any) -> tuple[Predictors, Columns | None]:
    """Return `to_predictors` of a table, some of whose columns may hold text or dates."""
    try:
        columns = to_columns(argument, table)
    except TypeError:
        return Predictors([], None, table), None
    return Predictors(vectors(columns), None, table), columns


def join_columns(x: Columns | None, y: Columns, weights: Any, drop: bool) -> Rows:
    """Return a curve's rows, once their lengths and labels have been found to agree."""
    y.flat, weights = True, None if weights is None else to_vector("weights", weights)
    check_aligned(y, (x, weights))
    return MemoryRows(x or Columns.from_blocks("x", y.rows), y, weights, drop=drop)


def series_as_table(old: Predictors, new: Any, names: Sequence[str] | None) -> Any:
    """Return a series as one row if it names the variables, or as a column if x was a table."""
    if names and (is_row(new, names) or ((old.reader or not old.pack) and _is_series(new))):
        return series_as_frame(new, names)
    return new


def _is_series(value: Any) -> bool:
    return hasattr(type(value), "to_frame")


def like(
    old: Predictors, new: Any, names: Sequence[str] | None = None
) -> tuple[Predictors, Columns | None]:
    """Return `to_predictors` of new values in the form that x had, or under its `names`."""
    if old.units:
        new = _in_units(new, old.units)
    if old.reader and not isinstance(new, Columns):
        new = old.reader(new)
    if isinstance(new, Columns):
        return Predictors(vectors(new), old.pack, None if old.pack else _as_given(new)), new
    if old.pack is None:
        by_row = old.columns and np.shape(new)[1:] == (len(old.columns),)
        if by_row and isinstance(new, (np.ndarray, list, tuple)):  # (n, k), even if it is square
            return like(old, to_columns("new", new))
        return to_predictors("new", new, None)
    if names and (hasattr(new, "columns") or is_structured(new)):
        return like(old, to_columns("new", new, names))
    single = np.isscalar(new) or getattr(new, "ndim", None) == 0
    x, known = to_predictors("new", np.atleast_1d(unlabelled(new)) if single else new, None)
    if len(x.columns) != len(old.columns) or x.pack is not old.pack:
        shape = "(n,)" if old.pack is pack_one else f"({len(old.columns)}, n)"
        raise ValueError(f"new must have shape {shape}, as x had")
    return x, known


def new_columns(old: Predictors, new: Any, names: Sequence[str] | None) -> Columns:
    """Return new values with a column for each predictor, as a tape needs them."""
    if old.pack is pack_one and type(new) is np.ndarray and new.ndim == 1:
        return Columns("new", new) if new.dtype is _FLOAT else to_columns("new", new)
    known = like(old, new, names)[1]
    if known is None or known.count != len(old.columns):
        raise ValueError("new must have a column for each predictor, as x had")
    return known


def _in_units(new: Any, units: Any) -> Any:
    """Return new values in the units that x had, which may differ from one vector to the next."""
    if isinstance(units, str):
        if not (_is_vectors(new, None) or (type(new) is list and new and units_of(new[0]))):
            return in_units("new", new, units)
        units = [units] * len(new)
    elif not (isinstance(new, list | tuple) or (units_of(new) and new.ndim)):
        return new
    if len(new) != len(units):  # The check of its shape comes next.
        return new
    return [in_units("new", part, unit) for part, unit in zip(new, units, strict=True)]


def _as_given(columns: Columns) -> Any:
    """Return columns as the table or the (n, k) array that the model took."""
    if columns.names is None:
        return columns.take(slice(None))
    return make_table(dict(zip(columns.names, vectors(columns), strict=True)), columns.library)
