"""Frames, series and labelled arrays, read through their own libraries.

Narwhals takes any table, but spends 50 µs and more on each column: several small fits' worth.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

#: Up to this many values, it is quicker to risk a copy of a pandas frame than to take each column.
_FEW = 1 << 17
#: The dtypes of Polars and Arrow that NumPy has too, by the names that those libraries print.
NATIVE_FLOATS = frozenset({"Float32", "Float64", "float", "double"})
NATIVE_NUMBERS = NATIVE_FLOATS.union(
    f"{kind}{bits}" for kind in ("Int", "UInt", "int", "uint") for bits in (8, 16, 32, 64)
)


class Arrays(NamedTuple):
    """A table's arrays, each of one or more columns. A series has one label, and is `flat`."""

    arrays: list[Any]
    labels: Sequence[Any]
    library: str | None
    index: Any = None
    flat: bool = False


def _is_real(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf" and dtype.itemsize <= 8


def _pandas_frame(frame: Any) -> Arrays | None:
    """Return a pandas frame's numbers: one matrix if it is small, and else a vector a column."""
    dtypes = set(frame.dtypes.tolist())
    if not all(map(_is_real, dtypes)):
        return None
    labels, index = frame.columns.tolist(), frame.index
    if len(dtypes) == 1 < len(labels) and len(index) * len(labels) <= _FEW:
        return Arrays([frame.to_numpy()], labels, "pandas", index)
    return Arrays([column.values for _, column in frame.items()], labels, "pandas", index)


def _pandas_series(series: Any) -> Arrays | None:
    if not _is_real(series.dtype):
        return None
    return Arrays([series.values], [series.name], "pandas", series.index, True)


def _polars_frame(frame: Any) -> Arrays | None:
    if not NATIVE_NUMBERS.issuperset([type(dtype).__name__ for dtype in frame.dtypes]):
        return None
    return Arrays([column.to_numpy() for column in frame.get_columns()], frame.columns, "polars")


def _polars_series(series: Any) -> Arrays | None:
    if type(series.dtype).__name__ not in NATIVE_NUMBERS:
        return None
    return Arrays([series.to_numpy()], [series.name], "polars", None, True)


def _arrow_table(table: Any) -> Arrays | None:
    columns = table.columns
    if not NATIVE_NUMBERS.issuperset([str(column.type) for column in columns]):
        return None
    return Arrays([column.to_numpy() for column in columns], table.schema.names, "pyarrow")


def _arrow_column(column: Any) -> Arrays | None:
    if str(column.type) not in NATIVE_NUMBERS:
        return None
    return Arrays([column.to_numpy()], [None], "pyarrow", None, True)


_READERS = {
    ("pandas", "DataFrame"): _pandas_frame,
    ("pandas", "Series"): _pandas_series,
    ("polars", "DataFrame"): _polars_frame,
    ("polars", "Series"): _polars_series,
    ("pyarrow", "Table"): _arrow_table,
    ("pyarrow", "ChunkedArray"): _arrow_column,
}


@lru_cache(maxsize=256)
def _reader(kind: Any) -> Callable[[Any], Arrays | None] | None:
    return _READERS.get((kind.__module__.partition(".")[0], kind.__name__))


def plain_numbers(value: Any) -> Arrays | None:
    """Return the arrays of a table or a series, or None unless NumPy has all its dtypes."""
    kind: Any = type(value)
    read = _reader(kind)
    return read and read(value)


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
    return next((labels for _, labels in axis_labels(value)), None)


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
