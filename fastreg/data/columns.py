"""Arguments as columns of real numbers, left where they lie whenever kernels can read them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastreg_kernels.engine.readers import READABLE

from ..support.checks import LONGEST, check_length
from .frames import Arrays, axis_labels, is_row, is_structured, plain_numbers, unlabelled
from .lazy import NeedsMemoryError, lazy_library
from .sparse import Sparse, from_scipy
from .units import units_of

Array = NDArray[Any]
#: An array of one or more columns, or a `Sparse`.
Block = Any

#: What pandas calls arrays of objects that are all real numbers or missing.
_NUMERIC = "floating", "integer", "mixed-integer-float", "decimal", "boolean"
_KINDS = {"c": "complex numbers", "M": "dates", "m": "durations", "V": "records"}
_NO_COLUMNS = np.empty((0, 0))


class Extent(NamedTuple):
    """The name, length and index of something that must line up with other arguments."""

    argument: str
    rows: int
    index: Any


class Columns:
    """One argument: its arrays, each of one or more columns, and what the caller calls them."""

    __slots__ = (
        *("argument", "blocks", "count", "flat", "index", "library", "names", "rows"),
        *("inputs", "sparse", "spec", "table", "units"),
    )

    def __init__(self, argument: str, array: Array) -> None:
        """Take one vector or matrix, whose dtype kernels can read."""
        shape = array.shape
        #: A `flat` argument was given as a vector.
        self.argument, self.rows, self.flat = argument, shape[0], len(shape) == 1
        self.count: int = 1 if self.flat else shape[1]
        if self.rows >= LONGEST or self.count >= LONGEST:
            check_length(argument, array)
        #: Each array with the number of columns that it had when it was taken in.
        self.blocks: tuple[tuple[Block, int], ...] = ((array, self.count),)
        #: Whether any block is a `Sparse`.
        self.sparse = False
        self.names: tuple[str, ...] | None = None
        #: The library that the argument came from, such as "polars", and its pandas index.
        self.library: str | None = None
        self.index: Any = None
        #: The physical units of a pint array.
        self.units: str | None = None
        #: For a formula's right side: the `ModelSpec` that made it, and the caller's own table.
        #: For a response, `spec` is the two labels of a binomial, or a curve formula's left side.
        self.spec: Any = None
        self.table: Any = None
        #: The columns that the formula read, uncopied, whether or not they came from that table.
        self.inputs: dict[str, Any] | None = None

    @classmethod
    def from_blocks(
        cls,
        argument: str,
        rows: int,
        blocks: Iterable[tuple[Block, int]] = (),
        *,
        names: tuple[str, ...] | None = None,
        flat: bool = False,
        library: str | None = None,
        index: Any = None,
        table: Any = None,
    ) -> "Columns":
        """Return columns that lie side by side in blocks, each given with its number of columns."""
        columns = cls(argument, _NO_COLUMNS)
        columns.rows, columns.blocks, columns.flat = rows, tuple(blocks), flat
        columns.names, columns.library, columns.index, columns.table = names, library, index, table
        for block, count in columns.blocks:
            columns.count += count
            columns.sparse |= type(block) is Sparse
        return columns

    @property
    def array(self) -> Block:
        """The values of an argument that is one block, uncopied and in the caller's dtype."""
        return self.blocks[0][0]

    def describe(self, row: int, column: int) -> str:
        """Return the words for a place in this argument, for a message."""
        if self.flat:
            return f"row {row}"
        return f"row {row}, column {repr(self.names[column]) if self.names else column}"

    def dense_part(self) -> "Columns":
        """Return the dense blocks, and for each sparse one a column that shows its missing rows."""
        blocks, names, first = [], list[Any](), 0
        for block, count in self.blocks:
            own = self.names[first : first + count] if self.names else range(first, first + count)
            if not isinstance(block, Sparse):
                blocks.append((block, count))
                names += own
            elif len(block.missing[0]):
                marks = np.zeros(self.rows, np.float16)
                marks[block.missing[0]] = np.nan
                blocks.append((marks, 1))
                names.append(own[block.missing[1][0]])
            first += count
        return Columns.from_blocks(self.argument, self.rows, blocks, names=tuple(names))

    def take(self, rows: Any) -> Array:
        """Return a copy of some rows, as a float64 matrix."""
        if not self.blocks:
            raise ValueError(f"{self.argument} is empty: it has no columns")
        parts = [block[rows] for block, _ in self.blocks]
        matrices = [part[:, None] if part.ndim == 1 else part for part in parts]
        return np.concatenate(matrices, axis=1, dtype=np.float64)

    def subset(self, rows: Any) -> "Columns":
        """Return a copy of some rows in float64, in which sparse blocks are still sparse."""
        if not self.blocks:  # as for a model that has only an intercept
            return Columns.from_blocks(self.argument, len(np.empty((self.rows, 0))[rows]))
        if not self.sparse:
            return Columns(self.argument, self.take(rows))
        blocks = [
            (block.subset(rows) if type(block) is Sparse else block[rows].astype(np.float64), count)
            for block, count in self.blocks
        ]
        size = next(block.rows for block, _ in blocks if type(block) is Sparse)
        return Columns.from_blocks(self.argument, size, blocks)

    def vector(self) -> Array:
        """Return a copy of an argument that has one column, as a float64 vector."""
        return self.array[:].astype(np.float64).ravel()


#: Common types, of which narwhals would take long to say that they are not tables.
_NEVER_TABLES = {np.ndarray, list, tuple, range, dict, int, float, str, Columns}
_NEVER_TABLES |= {FunctionType, ModuleType}


def to_columns(argument: str, value: Any, select: Sequence[str] | None = None) -> Columns:
    """Take in an argument. If its columns have names, `select` picks from them.

    A pandas series whose index holds all those names is then one row.
    """
    if type(value) is np.ndarray and value.dtype in READABLE and 0 < value.ndim < 3:
        return Columns(argument, value)
    if isinstance(value, Columns):
        return value
    if type(value) in (list, tuple, range):
        return Columns(argument, _vector_or_matrix(argument, value))
    if select is not None and is_row(value, select):
        value = series_as_frame(value, select)
    if (numbers := plain_numbers(value)) and (
        select is None or list(map(str, numbers.labels)) == list(select)
    ):
        return _from_numbers(argument, len(value), numbers)
    if type(value).__module__.startswith("scipy.sparse"):
        if argument not in ("X", "new"):
            return to_columns(argument, value.toarray())
        block = from_scipy(argument, value)
        return Columns.from_blocks(argument, block.rows, [(block, block.width)])
    if isinstance(value, str):
        raise TypeError(
            f"{argument} must hold real numbers, not the string {value!r:.40}: "
            + (
                "a formula comes first, and then its table"
                if "~" in value
                else "a column can be named only when the model is given a formula and a table"
            )
        )
    is_sequence = isinstance(value, np.ndarray | list | tuple | range)
    if not is_sequence and (table := as_table(argument, value)) is not None:
        return _from_table(argument, table, select)
    if is_structured(value):
        return _from_records(argument, np.atleast_1d(value), select)
    array = _vector_or_matrix(argument, value)
    if axes := axis_labels(value):
        columns = _from_labelled(argument, array, [labels for _, labels in axes], select)
    else:
        columns = Columns(argument, array)
    columns.units = units_of(value)
    return columns


def _vector_or_matrix(argument: str, value: Any) -> Array:
    array = real_array(argument, value)
    if not 0 < array.ndim < 3:
        raise ValueError(f"{argument} must have one or two dimensions, but has shape {array.shape}")
    return array


def series_as_frame(series: Any, names: Sequence[str]) -> Any:
    """Return a pandas series as one row if its index holds the `names`, and else as one column."""
    return series.to_frame().T.infer_objects() if is_row(series, names) else series.to_frame()


def to_vector(argument: str, value: Any) -> Columns:
    """Take in an argument that must have one value for each row."""
    columns = to_columns(argument, value)
    if columns.count != 1:
        raise ValueError(f"{argument} must have one value per row, but has {columns.count} columns")
    return columns


def check_aligned(first: Any, others: Iterable[Any]) -> None:
    """Raise ValueError unless arguments have the same length, and any pandas indexes are equal.

    Each is None or has the members of an `Extent`.
    """
    indexed = first
    for other in others:
        if other is None:
            continue
        if other.rows != first.rows:
            raise ValueError(
                f"{other.argument} has {other.rows} rows, but {first.argument} has {first.rows}"
            )
        if other.index is not None:
            if indexed.index is None:
                indexed = other
            elif not indexed.index.equals(other.index):
                raise ValueError(
                    f"the indexes of {indexed.argument} and {other.argument} differ. Rows match by "
                    "position: align the two, or pass plain arrays"
                )


def as_table(argument: str, value: Any) -> Any:
    """Return the narwhals frame or series for `value`, or None if it is neither."""
    if type(value) in _NEVER_TABLES:
        return None
    import narwhals as nw

    if isinstance(value, nw.Series):
        return value
    if lazy_library(value):
        raise NeedsMemoryError.of(f"{argument} is lazy, but this call")
    if type(value).__name__ == "RecordBatch" and hasattr(value, "__arrow_c_stream__"):
        value = nw.from_arrow(value, backend="pyarrow")
    try:
        table = nw.from_native(value, allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise ValueError(f"{argument} has columns with the same name. {error}") from None
    if isinstance(table, nw.LazyFrame):
        raise TypeError(f"{argument} is a lazy frame; collect it first")
    return table if isinstance(table, nw.DataFrame | nw.Series) else None


def distinct_names(argument: str, labels: Iterable[Any]) -> tuple[str, ...]:
    """Return the labels of columns as text, or raise ValueError if two are the same."""
    names = tuple(map(str, labels))
    if len(set(names)) < len(names):
        twice = next(name for name, count in Counter(names).items() if count > 1)
        raise ValueError(f"{argument} has columns with the same name, {twice!r}")
    return names


def _from_numbers(argument: str, rows: int, numbers: Arrays) -> Columns:
    """Take in the arrays of a table or a series."""
    arrays, labels, library, index, flat = numbers
    columns = Columns(argument, _NO_COLUMNS)
    columns.blocks = tuple([(part, 1 if part.ndim == 1 else part.shape[1]) for part in arrays])
    columns.rows, columns.count, columns.flat = rows, len(labels), flat
    columns.library, columns.index = library, index
    if not (flat and labels[0] in (None, "")):
        columns.names = distinct_names(argument, labels)
    return columns


def _places(argument: str, labels: Iterable[Any], select: Sequence[str]) -> list[int]:
    """Return where each selected name is among the labels of an argument's columns."""
    places = {name: j for j, name in enumerate(distinct_names(argument, labels))}
    if absent := [name for name in select if name not in places]:
        raise ValueError(f"{argument} lacks the columns {absent}")
    return [places[name] for name in select]


def _from_records(argument: str, records: Array, select: Sequence[str] | None) -> Columns:
    """Take a structured array's fields as columns."""
    fields = records.dtype.names or ()
    names = fields if select is None else [fields[j] for j in _places(argument, fields, select)]
    arrays = [real_array(f"column {name!r} of {argument}", records[name]) for name in names]
    if any(array.ndim != 1 for array in arrays):
        raise ValueError(f"{argument} must have one number in each field, not {records.dtype}")
    return _from_numbers(argument, len(records), Arrays(arrays, names, None))


def _from_labelled(
    argument: str, array: Array, axes: list[Any], select: Sequence[str] | None
) -> Columns:
    """Take an array like xarray's, whose coordinates are its index and its columns' names."""
    if array.ndim == 1 or axes[1] is None:
        columns = Columns(argument, array)
        columns.index = axes[0]
        return columns
    parts = [array] if select is None else [array[:, j] for j in _places(argument, axes[1], select)]
    labels = axes[1] if select is None else select
    return _from_numbers(argument, len(array), Arrays(parts, labels, None, axes[0]))


def _from_table(argument: str, table: Any, select: Sequence[str] | None) -> Columns:
    """Take in a narwhals frame or series."""
    import narwhals as nw

    flat = isinstance(table, nw.Series)
    series = [table] if flat else list(table.iter_columns())
    # Not the series' own names, in which pandas leaves NumPy's numbers, which print differently.
    labels = [table.name] if flat else table.columns
    if select is not None and not (flat and (table.name in (None, "") or len(select) > 1)):
        labels, series = list(select), [series[j] for j in _places(argument, labels, select)]
    places = [argument] if flat else [f"column {str(name)!r} of {argument}" for name in labels]
    try:
        arrays = [series_numbers(*pair) for pair in zip(places, series, strict=True)]
    except TypeError as error:
        raise TypeError(f"{error}" + "; for factors, use a formula" * (argument == "X")) from None
    numbers = Arrays(arrays, labels, table.implementation.value, nw.maybe_get_index(table), flat)
    return _from_numbers(argument, len(table), numbers)


def series_numbers(place: str, series: Any) -> Array:
    """Return a narwhals series as an array that kernels can read, with NaN for nulls."""
    import narwhals as nw

    dtype = series.dtype
    if dtype in (nw.Categorical, nw.Enum) or dtype.is_temporal() or dtype.is_nested():
        raise TypeError(f"{place} must hold real numbers, but its dtype is {dtype}")
    wide = dtype in (nw.Int128, nw.UInt128)
    array = (series.cast(nw.Float64) if wide else series).to_numpy()
    if array.dtype == object and (dtype.is_numeric() or dtype == nw.Boolean):
        array = series.cast(nw.Float64).to_numpy()
    return real_array(place, array)


def real_array(place: str, value: Any) -> Array:
    """Return an array that kernels can read, with NaN for masked entries and None."""
    if type(value) is np.ndarray and value.dtype in READABLE and value.size < LONGEST:
        return value
    check_length(place, value := unlabelled(value))
    try:
        if isinstance(value, list | tuple) and value and isinstance(value[0], np.ma.MaskedArray):
            value = np.ma.array(value)
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{place} is not a rectangular array: {error}") from None
    if array.dtype == object:
        array = _from_objects(place, array)
    elif array.dtype.kind not in "biuf":
        found = _KINDS.get(array.dtype.kind, "strings")
        raise TypeError(f"{place} must hold real numbers, not {found} (dtype {array.dtype})")
    elif array.dtype not in READABLE:
        array = array.astype(np.float64)
    if hasattr(value, "mask") and np.ma.is_masked(value):
        array = array.astype(array.dtype if array.dtype.kind == "f" else np.float64)
        array[value.mask] = np.nan
    return array


def _from_objects(place: str, array: Array) -> Array:
    """Return an array of objects as floats, or raise TypeError at the first that is no number."""
    import pandas as pd

    numbers, missing = np.full(array.shape, np.nan), pd.isna(array)
    if array.ndim and pd.api.types.infer_dtype(array.ravel()) in _NUMERIC:
        with suppress(OverflowError):  # The loop below says where.
            numbers[~missing] = array[~missing]
            return numbers
    for at, item in np.ndenumerate(array):
        if array.ndim and missing[at]:
            continue
        try:
            if isinstance(item, str | bytes | np.complexfloating):
                raise TypeError
            numbers[at] = float(item)
        except (TypeError, ValueError, OverflowError):
            where = "".join(
                f"{word} {i}" for word, i in zip((" at row", ", column"), at, strict=False)
            )
            found = f"{type(item).__name__} {item!r:.40}"
            raise TypeError(f"{place} must hold real numbers, but has the {found}{where}") from None
    return numbers


def to_finite(argument: str, value: Any) -> Array:
    """Return numbers of any shape as float64, or raise ValueError if any is not finite."""
    values = real_array(argument, value).astype(np.float64)
    if not np.isfinite(values).all():
        raise ValueError(f"{argument} must be finite, but has {values[~np.isfinite(values)][0]}")
    return values
