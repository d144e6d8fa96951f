"""Frames, series and labelled arrays, read through their own libraries.

Narwhals takes any table, but spends 50 µs and more on each column: several small fits' worth.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..support.jobs import map_items

#: Up to this many values, it is quicker to risk a copy of a pandas frame than to take each column.
_FEW = 1 << 17
#: From this many values, threads share the copying of columns that have nulls or chunks.
_MANY = 1 << 19
#: The dtypes of Polars and Arrow that NumPy has too, by Polars' names and Arrow's type ids.
NATIVE_FLOATS = frozenset({"Float32", "Float64", 11, 12})
NATIVE_NUMBERS = NATIVE_FLOATS.union(
    [f"{kind}{bits}" for kind in ("Int", "UInt") for bits in (8, 16, 32, 64)], range(2, 10)
)


class Arrays(NamedTuple):
    """A table's arrays, each of one or more columns. A series has one label, and is `flat`."""

    arrays: list[Any]
    labels: Sequence[Any]
    library: str | None
    index: Any = None
    flat: bool = False


def class_name(value: Any) -> tuple[str, str]:
    """Return the library and the name of a value's class, which identify it without an import."""
    return library_of(value), type(value).__name__


def library_of(value: Any) -> str:
    """Return the name of the package that a value's class comes from."""
    return type(value).__module__.partition(".")[0]


def _is_real(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf" and dtype.itemsize <= 8


def column_type(column: Any, library: str) -> str | int:
    """Return the name of a Polars column's dtype, or the id of an Arrow column's type."""
    return type(column.dtype).__name__ if library == "polars" else column.type.id


def column_numbers(column: Any) -> Any:
    """Return a Polars or Arrow column of numbers as an array, with NaN for nulls."""
    is_long = len(column) > _FEW // 8 and library_of(column) == "polars"
    if is_long and column.null_count() and column.dtype.is_float():
        # `to_numpy` is slow to fill them in, and `fill_null` would hang in a forked process.
        column = column.zip_with(column.is_not_null(), type(column)([np.nan], dtype=column.dtype))
    return column.to_numpy()


def _needs_copy(column: Any, library: str) -> bool:
    if library == "polars":
        return bool(column.null_count() or column.n_chunks() > 1)
    return bool(column.null_count or column.num_chunks > 1)


def _pandas_frame(frame: Any) -> Arrays | None:
    """Return a pandas frame's numbers: one matrix if it is small, and else a vector a column."""
    dtypes = set(frame.dtypes.tolist())
    if not all(map(_is_real, dtypes)):
        return None
    labels, index = frame.columns.tolist(), frame.index
    if len(dtypes) == 1 < len(labels) and len(index) * len(labels) <= _FEW:
        return Arrays([frame.to_numpy()], labels, "pandas", index)
    return Arrays([column.values for _, column in frame.items()], labels, "pandas", index)


def plain_numbers(value: Any) -> Arrays | None:
    """Return the arrays of a table or a series, or None unless NumPy has all its dtypes."""
    library, kind = class_name(value)
    kinds: set[str | int]
    match library, kind:
        case "pandas", "DataFrame":
            return _pandas_frame(value)
        case "pandas", "Series" if _is_real(value.dtype):
            return Arrays([value.values], [value.name], library, value.index, True)
        case "polars", "DataFrame":
            kinds = {type(dtype).__name__ for dtype in value.dtypes}
            if kinds == {"Float64"} and value.height * value.width <= _FEW // 32:
                return Arrays([value.to_numpy()], value.columns, library)
            columns, labels = value.get_columns(), value.columns
        case "pyarrow", "Table":
            columns, labels = value.columns, value.schema.names
            kinds = {column.type.id for column in columns}
        case ("polars", "Series") | ("pyarrow", "ChunkedArray"):
            columns, labels = [value], [getattr(value, "name", None)]
            kinds = {column_type(value, library)}
        case _:
            return None
    if not kinds <= NATIVE_NUMBERS:
        return None
    is_flat = kind in ("Series", "ChunkedArray")
    if len(value) * len(columns) >= _MANY and sum(_needs_copy(c, library) for c in columns) > 1:
        arrays = map_items(column_numbers, columns)
    else:
        arrays = list(map(column_numbers, columns))
    return Arrays(arrays, labels, library, None, is_flat)


def axis_labels(value: Any) -> list[tuple[Any, Any]]:
    """Return the dimension's name and the pandas index of each axis, or None for what it lacks.

    The list is empty unless `value` is a table, a pandas series or an array like xarray's.
    """
    if isinstance(value, np.ndarray | list | tuple | None):
        return []
    if hasattr(type(value), "axes"):
        return [(None, labels) for labels in value.axes]
    if hasattr(type(value), "columns"):
        import pandas as pd

        return [(None, None), (None, pd.Index(getattr(value, "column_names", value.columns)))]
    indexes = getattr(value, "indexes", {})
    return [(name, indexes.get(name)) for name in getattr(value, "dims", ())]


def row_labels(value: Any) -> Any:
    """Return the pandas index of the first axis of a series or an array like xarray's, or None."""
    return axes[0][1] if (axes := axis_labels(value)) else None


def unlabelled(value: Any) -> Any:
    """Return the numbers in an array like xarray's or pint's, and any other value as it is."""
    if hasattr(type(value), "dims") and hasattr(type(value), "data"):
        value = value.data
    return value.magnitude if hasattr(type(value), "magnitude") else value


def is_structured(value: Any) -> bool:
    """Return whether `value` is a NumPy vector with named fields, or one of its records."""
    return isinstance(value, np.ndarray | np.void) and bool(value.dtype.names) and value.ndim < 2


def is_row(value: Any, names: Sequence[str]) -> bool:
    """Return whether `value` is a pandas series whose index holds all these names of variables."""
    if not (names and hasattr(type(value), "iloc") and value.ndim == 1):
        return False
    if len(names) > 1:
        return set(names) <= set(map(str, value.index))
    # The index of a single column may well hold its name, if that is a number.
    return bool(value.index.dtype.kind == "O" and names[0] in value.index)
