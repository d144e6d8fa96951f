"""One column of any library, as numbers or as labels."""

from typing import Any, Literal

import narwhals as nw
import numpy as np
import pandas as pd

from ..support.frozen import once
from .codes import Labels, find_labels, hash_values
from .columns import Array, as_table, real_array, series_numbers
from .factors import Key, by_hashing, by_offset
from .faults import is_finite, nan_rows
from .frames import row_labels, unlabelled
from .text import describe_text
from .times import TIME_OBJECTS, TO_NUMBERS, as_in_fit, is_time, to_times
from .units import in_units, units_of

Kind = Literal["number", "integer", "boolean", "text", "time"]

_OBJECTS: dict[str, Kind] = {
    "boolean": "boolean",
    "integer": "integer",
    **dict.fromkeys(["floating", "mixed-integer-float", "integer-na", "decimal"], "number"),
    "empty": "number",
    **dict.fromkeys(["string", "bytes", "mixed", "mixed-integer", "interval"], "text"),
    **dict.fromkeys(TIME_OBJECTS, "time"),
}
_ARRAYS: dict[str, Kind] = {"f": "number", "i": "integer", "u": "integer", "b": "boolean"}


class Variable:
    """One column, given as a series, an array or a list. `place` names it in messages."""

    #: If the column is a pint array, that array and its units.
    quantity: Any = None
    units: str | None = None

    def __init__(self, place: str, column: Any, declared: bool = False) -> None:
        """Take in a column. If `declared`, an Arrow dictionary is in a categorical's order."""
        self.place, self.declared = place, declared
        self.index: Any = None
        if type(column) is np.ndarray and column.dtype.kind in _ARRAYS:
            #: An array or a series, uncopied, from which the same variable can be made again.
            self.held: Any = column
            self.kind = _ARRAYS[column.dtype.kind]
            return
        if isinstance(column, pd.Series):
            self.index = column.index
        elif isinstance(column, pd.Index | pd.api.extensions.ExtensionArray):
            column = pd.Series(column, copy=False)
        if isinstance(column, pd.Series):
            if isinstance(column.dtype, pd.StringDtype | pd.CategoricalDtype):
                self.held, self.kind = column, "text"
                return
            if isinstance(column.dtype, pd.DatetimeTZDtype | pd.PeriodDtype):
                self.held, self.kind = column, "time"
                return
            column = _from_pandas(column)
        elif not isinstance(column, nw.Series):
            plain = isinstance(column, np.ndarray | list | tuple | range)
            series = None if plain else as_table(place, column)
            if isinstance(series, nw.Series):
                column = series
            else:
                if units := units_of(column):
                    self.quantity, self.units = column, units
                self.index, column = row_labels(column), _to_array(unlabelled(column))
        self.held = column
        self.kind = self._kind()

    @property
    def column(self) -> Any:
        """The values as a NumPy array or a narwhals series."""
        return _from_pandas(self.held) if isinstance(self.held, pd.Series) else self.held

    def in_units(self, units: str | None) -> "Variable":
        """Return the column in other units, if it is a pint array."""
        if units is None or self.units in (None, units):
            return self
        return Variable(self.place, in_units(self.place, self.quantity, units))

    def _kind(self) -> Kind:
        """Return what the column holds, or raise TypeError if no formula could use it."""
        dtype = self.held.dtype
        kind: Kind | None = None
        if not isinstance(self.held, np.ndarray):
            if dtype.is_numeric():
                kind = "integer" if dtype.is_integer() else "number"
            elif dtype in (nw.String, nw.Categorical, nw.Enum):
                kind = "text"
            elif dtype == nw.Boolean:
                kind = "boolean"
            elif dtype.is_temporal():
                kind = "time"
            elif dtype in (nw.Unknown, nw.Object, nw.Binary):
                self.held = _to_array(self.held.to_list())
                return self._kind()
        elif dtype.kind == "O":
            if self.held.ndim == 1 and any(type(item) is str for item in self.held[:8]):
                return "text"  # whatever the rest are
            kind = _OBJECTS.get(dtype := pd.api.types.infer_dtype(self.held.ravel()))
        elif is_time(self.held):
            kind = "time"
        else:
            kind = "text" if dtype.kind in "SUT" else _ARRAYS.get(dtype.kind)
        if kind is None:
            raise TypeError(
                f"{self.place} must hold real numbers, labels or dates, but its dtype is {dtype}"
            )
        return kind

    @once
    def numbers(self) -> Array:
        """The values as numbers, in the column's own memory if possible. NaN is missing."""
        if self.kind in ("text", "time"):
            if self.kind == "time" and self.times.notna().any():
                raise TypeError(f"{self.place} holds dates or durations; {TO_NUMBERS}")
            if (self.labels.codes >= 0).any():
                found = describe_text(self.labels.levels)
                raise TypeError(f"{self.place} must hold numbers, not {found}")
            return np.full(len(self.held), np.nan)
        if isinstance(self.held, np.ndarray):
            return real_array(self.place, self.held)
        return series_numbers(self.place, self.held)

    @once
    def times(self) -> pd.Series:
        """The values of a column of dates, durations or periods, as a pandas series."""
        return to_times(self.held)

    @once
    def labels(self) -> Labels:
        """The values as the levels of a factor, whatever their kind."""
        if self.kind == "time":
            return self._factorise(self.times)
        column = self.held
        native = column.to_native() if isinstance(column, nw.Series) else column
        if found := find_labels(native, self.declared):
            return found
        if isinstance(column, np.ndarray):
            if column.ndim != 1:
                raise ValueError(f"{self.place} must be one column, but has shape {column.shape}")
            if column.dtype.kind in "fiu":
                column = column.astype(column.dtype.newbyteorder("="), copy=False)
            return self._factorise(column)
        if isinstance(native, pd.Series):
            return self._factorise(native)
        if self.kind == "text" and (found := find_labels(_chunked(column.to_arrow()))):
            return found
        absent = column.is_null().to_numpy()  # Nulls go first, or integers would become floats.
        present = self._factorise(column.drop_nulls().to_numpy())
        codes = np.full(len(absent), -1, np.int32)
        codes[~absent] = present.codes
        return present._replace(codes=codes)

    def _factorise(self, values: Any) -> Labels:
        """Return the labels that pandas finds by hashing."""
        try:
            codes, levels = hash_values(values)
        except TypeError as error:
            raise TypeError(f"{self.place} must hold real numbers or labels: {error}") from None
        if levels.dtype.kind == "f" and np.isinf(np.asarray(levels)).any():
            row = np.isinf(self.numbers).argmax()
            raise ValueError(f"{self.place} has an infinite value at row {row}")
        return Labels(codes, levels.tolist(), False)

    def to_key(self) -> Key:
        """Return the values as a key with very many levels, whatever their kind."""
        return by_offset(self.held) or by_hashing(self.held) or Key.of(self.labels)

    @once
    def missing(self) -> Array | None:
        """A mask of the rows that have no value, or None if there are none."""
        if self.kind == "time":
            return absent if (absent := self.times.isna().to_numpy()).any() else None
        if self.kind == "text":
            return self.labels.missing()
        return None if self.is_finite else nan_rows(self.numbers)

    @once
    def is_finite(self) -> bool:
        """Whether the `numbers` are all finite."""
        return is_finite(self.numbers)

    @once
    def dtype(self) -> Any:
        """The dtype of `operand` for text or times, which new rows must follow, or None."""
        if self.kind != "text":
            return self.times.dtype if self.kind == "time" else None
        _, levels, declared = self.labels
        return pd.CategoricalDtype(levels, ordered=True) if declared else np.dtype(object)

    def unseen_levels(self, dtype: Any) -> list[Any]:
        """Return the values that are not among a categorical dtype's."""
        if not isinstance(dtype, pd.CategoricalDtype) or dtype is self.dtype:
            return []
        codes, levels, _ = self.labels
        strays = np.flatnonzero(dtype.categories.get_indexer(pd.Index(levels)) < 0)
        return [levels[i] for i in strays[np.isin(strays, codes)]] if len(strays) else []

    def operand(self, show_missing: bool, bare: bool = False, dtype: Any = None) -> Any:
        """Return what Python code in a formula sees: a pandas series, whatever the library.

        `dtype` is that of the same column in the fit. Levels that it lacks come after its own.
        Numbers are left `bare` for code that could not tell, since a series slows each operation.
        """
        dtype = self.dtype if dtype is None else dtype
        if isinstance(dtype, pd.CategoricalDtype):
            if unseen := self.unseen_levels(dtype):
                dtype = pd.CategoricalDtype([*dtype.categories, *unseen], ordered=True)
            places = np.append(dtype.categories.get_indexer(pd.Index(self.labels.levels)), -1)
            return pd.Series(pd.Categorical.from_codes(places[self.labels.codes], dtype=dtype))
        if self.kind == "time":
            return as_in_fit(self.times, dtype)
        if dtype is not None and (self.labels.codes < 0).all():  # Libraries then pick any dtype.
            return pd.Series(None, pd.RangeIndex(len(self.held)), dtype)
        if self.kind == "text":
            codes, levels, _ = self.labels
            return pd.Series(np.fromiter([*levels, np.nan], object).take(codes), dtype=object)
        if self.kind == "boolean" and not (show_missing and self.missing is not None):
            values = self.numbers == 1
        else:  # Read-only, so that no function can write to the caller's memory.
            values = self.numbers.astype(np.float64, copy=False).view()
            values.setflags(write=False)
        return pd.Series(values, copy=False) if values.ndim == 1 and not bare else values


def _from_pandas(native: Any) -> Any:
    """Return a pandas column's own array if NumPy holds it, and else a narwhals series."""
    if isinstance(native.dtype, np.dtype | pd.SparseDtype):
        return np.asarray(native.values)
    series = nw.from_native(native, series_only=True)
    if isinstance(native.dtype, pd.ArrowDtype) and series.dtype == nw.Categorical:
        return nw.from_native(_chunked(native.array.__arrow_array__()), series_only=True)
    return series


def _chunked(array: Any) -> Any:
    import pyarrow as pa

    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])


def _to_array(column: Any) -> Array:
    """Return a list or a masked array as an array, in which missing labels stay missing."""
    if np.ma.is_masked(column):
        objects = column.data.astype(object)
        objects[column.mask] = None
        return objects
    if isinstance(column, list | tuple) and not (column and np.ndim(column[0])):
        return np.fromiter(column, object, len(column))  # Or NaN among strings would be "nan".
    return np.asarray(column)
