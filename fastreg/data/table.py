"""The caller's table, whose columns are taken in only when a formula names them."""

import difflib
from collections.abc import Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from ..support.frozen import once
from ..support.words import first_few
from .columns import Extent, as_table, check_aligned, distinct_names, series_as_frame
from .frames import (
    NATIVE_FLOATS,
    NATIVE_NUMBERS,
    class_name,
    column_numbers,
    column_type,
    is_structured,
    unlabelled,
)
from .units import repeat_quantity, units_of
from .variables import Variable


class Table:
    """A data frame, a structured array, or a mapping in which a single value serves every row.

    The named levels of a pandas index are columns too, though they are not among `keys`.
    """

    def __init__(self, argument: str, native: Any, wanted: Sequence[str] | None = None) -> None:
        """Take in a table. If the columns that are `wanted` are known, it may be a series."""
        if wanted is not None:
            native = from_series(argument, native, wanted)
        self.argument, self.native = argument, native
        self.index: Any = None
        self.library: str | None = None
        #: Whether any column that has been taken in is a pint array.
        self.has_units = False
        self._variables: dict[str, Variable] = {}
        #: What `own_column` has found.
        self._own: dict[str, Any] = {}
        # narwhals takes longer to wrap a table or a column than a small fit does to run.
        library, _ = known = class_name(native)
        if library == "pandas" and isinstance(native, pd.DataFrame):
            keys, self.index = np.asarray(native.columns).tolist(), native.index
            self.rows, self.library = len(self.index), library
        elif known in (("polars", "DataFrame"), ("pyarrow", "Table")):
            keys = native.columns if library == "polars" else native.schema.names
            self.rows, self.library = len(native), library
        elif isinstance(native, Mapping):
            keys = list(native)
            lengths = [len(column) for column in native.values() if not _is_single(column)]
            self.rows = lengths[0] if lengths else 1
        elif is_structured(native):
            keys, self.rows = list(native.dtype.names), native.size
        elif isinstance(frame := as_table(argument, native), nw.DataFrame):
            keys, self.rows = frame.columns, len(frame)
            self.index, self.library = nw.maybe_get_index(frame), frame.implementation.value
        else:
            raise TypeError(
                f"with a formula, {argument} must be a pandas, Polars or Arrow table, a structured "
                f"array or a dict of columns, not {type(native).__name__}"
            )
        self.keys: dict[str, Any] = dict(zip(distinct_names(argument, keys), keys, strict=True))

    def __contains__(self, name: str) -> bool:
        return name in self.keys or name in self._levels

    def variable(self, name: str, user: str) -> Variable:
        """Return a column by its name. `user` is the term or argument that wants it."""
        if name not in self._variables:
            place = f"column {name!r} of {self.argument}"
            if (own := self.own_column(name)) is not None:
                self._variables[name] = Variable(place, own)
            else:
                self.add(name, place, self.column(name, user))
        return self._variables[name]

    def own_column(self, name: str) -> Any:
        """Return a column that needs neither wrapping nor aligning, or None.

        It is any column of a pandas frame, or the array of a Polars or Arrow column of numbers.
        Whole numbers with a null would become floats, and so give a factor's levels other names.
        """
        library = self.library
        if name in self._own or name not in self.keys:
            return self._own.get(name)
        if library == "pandas":
            column = self.native[self.keys[name]]
            if isinstance(dtype := column.dtype, np.dtype):
                column = column.values
            elif _is_nullable(dtype) and not np.count_nonzero(column.array.isna()):
                column = column.array.to_numpy(dtype.numpy_dtype)
        elif library in ("polars", "pyarrow"):
            is_arrow = library == "pyarrow"
            column = self.native.column(name) if is_arrow else self.native.get_column(name)
            if (kind := column_type(column, library)) not in NATIVE_FLOATS and (
                kind not in NATIVE_NUMBERS
                or (column.null_count if is_arrow else column.null_count())
            ):
                return None
            column = column_numbers(column)
        else:
            return None
        self._own[name] = column
        return column

    def column(self, name: str, user: str) -> Any:
        """Return a column or a level of the index, as its own library holds it."""
        if name not in self:
            raise self.unknown(name, user)
        if name not in self.keys:
            return self._index.get_level_values(self._levels[name]).to_series(self._index, name)
        if self.library == "pandas":
            return self.native[self.keys[name]]
        if self.library:
            return self._frame.get_column(self.keys[name])
        column = self.native[self.keys[name]]
        if is_structured(self.native) and np.asarray(column).dtype.kind == "S":
            column = np.char.decode(column, errors="backslashreplace")
        return repeated(column, self.rows) if _is_single(column) else column

    def add(self, name: str, place: str, column: Any) -> None:
        """Take in a column, which may be one of the caller's own variables."""
        variable = Variable(place, column, name in self._categoricals)
        check_aligned(self, [Extent(place, len(variable.held), variable.index)])
        if self.index is None:
            self.index = variable.index
        self._variables[name] = variable
        self.has_units |= variable.units is not None

    def columns_read(self) -> dict[str, Any]:
        """Return the columns taken in so far, with any variables that served as columns."""
        return self._own | {name: variable.held for name, variable in self._variables.items()}

    def unknown(self, name: str, user: str) -> ValueError:
        """Return the error for a name that is not a column, with the nearest that is."""
        lowered = {key.lower(): key for key in self.keys}
        near = difflib.get_close_matches(name.lower(), lowered, 1, 0.5)
        advice = f"its columns are {first_few(list(self.keys), most=12)}"
        if near:
            best = lowered[near[0]]
            advice = f"did you mean {repr(best) if best.isidentifier() else f'`{best}`'}?"
        return ValueError(
            f"{user} needs {name!r}, which is not a column of {self.argument}; {advice}"
        )

    @property
    def _index(self) -> Any:
        """The frame's own index. `index` may instead come from a column that was added."""
        return self.native.index if self.library == "pandas" else None

    @once
    def _levels(self) -> dict[str, int]:
        """The positions of the index's levels, by name."""
        names = () if self._index is None else self._index.names
        return {str(name): i for i, name in enumerate(names) if name is not None}

    @once
    def _frame(self) -> Any:
        return as_table(self.argument, self.native)

    @once
    def _categoricals(self) -> set[str]:
        """The columns of an Arrow table that were pandas categoricals."""
        if self.library != "pyarrow":
            return set()
        notes = (self.native.schema.pandas_metadata or {}).get("columns", [])
        return {note["name"] for note in notes if note["pandas_type"] == "categorical"}


def from_series(argument: str, value: Any, wanted: Sequence[str]) -> Any:
    """Return a series as one row if its index has the wanted names, and else as its own column.

    Anything other than a series is returned as it is.
    """
    if type(value).__name__ != "Series":
        return value
    if isinstance(value, pd.Series):
        return series_as_frame(value, wanted)
    return as_table(argument, value).to_frame().to_native()


def repeated(value: Any, rows: int) -> Any:
    """Return a column that has a single value in every row."""
    if units_of(value):
        return repeat_quantity(value, rows)
    array = np.asarray(unlabelled(value))
    return np.full(rows, array) if array.dtype.kind in "Mm" else [array.item()] * rows


def _is_nullable(dtype: Any) -> bool:
    """Return whether a pandas dtype is one of NumPy's numbers with a mask of missing values."""
    return dtype.kind in "iuf" and hasattr(dtype, "numpy_dtype")


def _is_single(value: Any) -> bool:
    """Return whether a mapping's entry is one value, and not a column."""
    return (
        isinstance(value, str | bytes)
        or not hasattr(value, "__len__")
        or (getattr(value, "ndim", 1) == 0)
    )
