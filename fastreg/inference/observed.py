"""The data behind a fit, as the caller knows them. Reports see the rows only through here."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..data.columns import Array, Columns, as_table
from ..data.frames import is_structured, unlabelled
from ..rows.base import DataChangedError, Rows
from .estimates import coefficient_names

_COMPARED_ROWS = 1 << 17


def whole_table(rows: Rows) -> Any:
    """Return the caller's table as a narwhals frame, or None for a fit without a formula."""
    if rows.x.table is None:
        return None
    return to_frame("data", formula_table(rows.x).native, rows.x.rows)


def formula_table(x: Columns) -> Any:
    """Return the `Table` that a formula read, or raise if its rows or columns have changed."""
    from ..data.table import Table

    table = Table("data", x.table)
    if table.rows != x.rows or (x.library == "pandas" and not x.index.equals(table.index)):
        raise DataChangedError
    for name, column in (x.inputs or {}).items():
        if name not in table.keys:
            table.add(name, f"the variable {name!r}", column)
        elif not _is_same(column, table.variable(name, "the formula").held):
            raise DataChangedError
    return table


def _is_same(old: Any, new: Any) -> bool:
    """Return whether two arrays or series are equal. NaN equals NaN."""
    import pandas as pd

    if type(old) is not type(new):
        return False
    if len(old) > _COMPARED_ROWS and len(old) == len(new):  # Comparing takes temporary arrays.
        runs = [slice(at, at + _COMPARED_ROWS) for at in range(0, len(old), _COMPARED_ROWS)]
        old, new = (getattr(column, "iloc", column) for column in (old, new))
        return all(_is_same(old[run], new[run]) for run in runs)
    if isinstance(old, pd.Series):
        return bool(old.equals(new))
    if not isinstance(old, np.ndarray):
        if old.implementation.is_pyarrow() and old.dtype.is_float():  # where NaN is unequal
            return _is_same(old.to_numpy(), new.to_numpy())
        return bool(old.to_native().equals(new.to_native()))
    if old.dtype == object:
        return pd.Series(old.ravel(), dtype=object).equals(pd.Series(new.ravel(), dtype=object))
    return np.array_equal(old, new, equal_nan={old.dtype.kind, new.dtype.kind} <= set("fMm"))


def to_frame(argument: str, value: Any, rows: int) -> Any:
    """Return `as_table` of a value, but a dict or a structured array as a pandas frame."""
    import pandas as pd

    from ..data.table import repeated

    if is_structured(value):
        value = {name: value[name] for name in value.dtype.names}
    if not isinstance(value, Mapping):
        return as_table(argument, value)
    columns, index = {}, None
    for name, column in value.items():
        has_rows = hasattr(column, "__len__") and not isinstance(column, str | bytes)
        dimensions = getattr(column, "ndim", int(has_rows))
        if dimensions == 0:
            columns[name] = repeated(column, rows)
        elif dimensions == 1 and len(column) == rows and not isinstance(column, Mapping):
            if isinstance(column, pd.Series):
                index, column = column.index, column.array
            elif as_table(argument, column) is not None:
                column = column.to_numpy()
            columns[name] = unlabelled(column)
    frame = pd.DataFrame(columns, pd.RangeIndex(rows))
    return as_table(argument, frame if index is None else frame.set_axis(index))


def new_table(fit: Any, new: Any) -> Any:
    """Return new rows as `predict` reads them: after a formula, a series becomes a frame."""
    if not fit._spec:
        return new
    from ..data.table import from_series

    return from_series("new", new, fit._spec.variables)


def library_of(rows: Rows) -> str:
    """Return the data-frame library that the rows came from, which is pandas by default."""
    return rows.x.library or (rows.y and rows.y.library) or "pandas"


def named_columns(columns: Columns, names: tuple[str, ...] | None = None) -> dict[str, Array]:
    """Return a view of each column, called x1, x2, ... by default. A sparse matrix has none."""
    if columns.sparse:
        return {}
    views = [view for block, _ in columns.blocks for view in np.atleast_2d(block[:].T)]
    names = coefficient_names(names or columns.names, len(views), False)
    return dict(zip(names, views, strict=True))


def responses_of(rows: Rows) -> Array:
    """Return a column for each response. For a multinomial, it holds the class's position."""
    assert rows.y is not None
    return rows.y.take(slice(None))


def response_columns(spec: Any) -> list[str]:
    """Return the names of the columns that a formula's left side reads."""
    return [name for part in spec.parsed.responses for name in part.names if is_column(spec, name)]


def is_column(spec: Any, name: str) -> bool:
    """Return whether a name in a formula has a value for each row."""
    return any(spec.state.origins.get((name, role)) == "rows" for role in ("value", "labels"))
