"""Labels of any type, for clusters or classes, as whole-number codes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastreg_kernels.engine.grouping import code_pairs

from ..support.checks import check_length
from ..support.jobs import map_items, map_runs, thread_runs
from .codes import (
    find_labels,
    group_codes,
    hash_values,
    is_sorted,
    renumber,
    sort_by_code,
    value_range,
)
from .columns import Array, Columns, as_table
from .factors import by_offset
from .frames import is_structured, plain_numbers, row_labels, unlabelled
from .frequencies import FREQUENCIES, to_counts
from .keys import key_list, to_key
from .text import as_numbers

#: From so many rows on, it pays not to number groups in the order of their first rows.
_MANY_ROWS = 1 << 16
#: So many cells of crossed groupings cost less to keep, if empty, than the rows do to sort.
_FEW_CELLS = 1024
_ORDINALS = "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth"
#: The most vectors of labels in one role. So many clusterings make 1,023 sandwiches.
MOST_WAYS = 1 + len(_ORDINALS)


class Grouping(NamedTuple):
    """One way of grouping the rows. A missing label has the code -1, and some may have no rows."""

    argument: str
    rows: int
    index: Any
    codes: Array
    #: The caller's own vector, by which the groups of different chunks are matched.
    labels: Any = None


#: The columns of labels that rows carry, by the name of the argument that gave them.
Roles = Mapping[str, list[Grouping]]


def to_roles(arguments: Mapping[str, Any], data: Any = None) -> Roles:
    """Return `to_groupings` of each argument."""
    return {role: to_groupings(value, data, role) for role, value in arguments.items()}


def way_names(role: str) -> tuple[str, ...]:
    """Return what messages call each vector of a role."""
    return role, *(f"the {ordinal} of {role}" for ordinal in _ORDINALS)


def check_ways(role: str, count: int) -> None:
    """Raise unless a role may have so many vectors."""
    if not 1 <= count <= MOST_WAYS:
        raise ValueError(f"{role} must give from 1 to {MOST_WAYS} labels per row, not {count}")


def lists_ways(value: Any) -> bool:
    """Return whether a value is a short list, whose items are not the labels of one row each."""
    if not (isinstance(value, list | tuple) and 0 < len(value) <= MOST_WAYS):
        return False
    return len(value) <= 3 or type(value[0]) not in (list, tuple) or len(value[0]) > len(value)


def to_groupings(clusters: Any, data: Any = None, role: str = "clusters") -> list[Grouping]:
    """Return the groupings in a vector of labels, a list of such vectors, a matrix or a frame.

    With `data`, the table of a formula, a vector may be given by its name.
    """
    ways = to_ways(clusters if data is None else _look_up(clusters, data, role), role)
    if role == FREQUENCIES:  # Their codes are the counts themselves.
        if len(ways) > 1:
            raise ValueError(f"{role} must give one number per row, not {len(ways)}")
        counts, index = to_counts(ways[0])
        return [Grouping(role, len(counts), index, counts)]
    return [_grouping(way, role) for way in ways]


def to_ways(clusters: Any, role: str) -> list[Any]:
    """Return the vectors of labels in an argument."""
    check_length(role, clusters)
    if is_structured(clusters):
        clusters = [clusters[name] for name in clusters.dtype.names]
    elif type(clusters) is np.ndarray and clusters.ndim == 1:
        return [clusters]
    if isinstance(clusters, str):
        raise ValueError(f"{role} must hold the labels themselves, as in data[{clusters!r}]")
    if lists_ways(clusters) and is_vector(clusters[0]):
        return list(clusters)
    import narwhals as nw

    if isinstance(table := _as_table(role, clusters), nw.DataFrame):
        ways = [column.to_native() for column in table.iter_columns()]
    elif table is None:
        is_categorical = hasattr(getattr(clusters, "dtype", None), "categories")
        array = (
            _to_array(clusters) if row_labels(clusters) is None and not is_categorical else clusters
        )
        ways = list(array.T) if array.ndim == 2 and array.shape[1] <= MOST_WAYS else [array]
    else:
        ways = [clusters]
    check_ways(role, len(ways))
    return ways


def is_vector(value: Any) -> bool:
    """Return whether `value` has one axis. `np.ndim` would convert a series to find that out."""
    return len(value.shape if hasattr(value, "shape") else np.shape(value)) == 1


def _as_table(argument: str, labels: Any) -> Any:
    """Return `as_table` of the labels, which may also be an Arrow array that has no chunks."""
    if hasattr(labels, "__arrow_c_array__") and type(labels).__module__.startswith("pyarrow"):
        import pyarrow as pa

        labels = pa.chunked_array([labels]) if isinstance(labels, pa.Array) else labels
    return as_table(argument, labels)


def _to_array(labels: Any) -> Array:
    """Return lists as objects, or NumPy would turn NaN among strings into the label "nan"."""
    return np.asanyarray(unlabelled(labels), object if isinstance(labels, list | tuple) else None)


def _look_up(clusters: Any, data: Any, role: str) -> Any:
    """Return an argument with the table's columns in place of their names."""
    from .table import Table

    ways = [clusters] if isinstance(clusters, str) else clusters
    if not isinstance(ways, list | tuple) or len(ways) > MOST_WAYS:
        return clusters
    table = data if isinstance(data, Table) else Table("data", data)
    if len(ways) == table.rows and not all(isinstance(way, str) and way in table for way in ways):
        return clusters
    return [table.column(way, role) if isinstance(way, str) else way for way in ways]


def _grouping(labels: Any, role: str) -> Grouping:
    """Return the grouping of one vector of labels."""
    native = labels.to_native() if hasattr(labels, "to_native") else labels
    if (codes := _quick_codes(native)) is not None or (codes := group_codes(native)) is not None:
        return Grouping(role, len(codes), row_labels(native), codes, labels)
    codes, _, index = factorise(role, labels, f"from 1 to {MOST_WAYS} labels", False)
    return Grouping(role, len(codes), index, codes, labels)


def _quick_codes(column: Any) -> Array | None:
    """Return codes in any order for many whole numbers in a short range, found on threads."""
    if len(getattr(column, "shape", ())) != 1 or len(column) < _MANY_ROWS:
        return None
    if type(column) is not np.ndarray and (numbers := plain_numbers(column)):
        column = numbers.arrays[0]
    key = by_offset(column)
    return key.codes if key and 4 * len(key.labels) <= len(column) else None


def take_rows(values: Any, rows: Array | slice) -> Any:
    """Return some rows of a vector or a frame, in its own library and with its pandas index."""
    if isinstance(rows, slice):
        return values if rows == slice(None) else values[rows]  # Narwhals 2.0 refuses [:].
    if isinstance(values, np.ndarray):
        return values[rows]
    if isinstance(values, list | tuple | range):
        return [values[row] for row in rows.tolist()]
    if hasattr(values, "iloc"):
        return values.iloc[rows]
    if hasattr(values, "to_native") or (wrapped := _as_table("data", values)) is None:
        return values[rows]
    return wrapped[rows].to_native()


def labels_at(way: Grouping, rows: Array) -> Array:
    """Return the labels of some rows that all have one, as plain values."""
    codes, distinct, _ = factorise(way.argument, take_rows(way.labels, rows), "labels", False)
    return distinct[codes]


def to_classes(argument: str, labels: Any, *, are_times: bool = False) -> tuple[Array, Columns]:
    """Return the labels that occur, and each row's place among them or NaN for a missing one.

    They are in a categorical's declared order, and otherwise sorted. Times that are numbers as text
    are sorted as numbers.
    """
    codes, classes, index = factorise(argument, labels, "one label", True)
    keys = as_numbers(classes) if are_times else classes
    if declared := declared_order(argument, labels):
        keys = np.array([declared[label] for label in key_list(classes)])
    if keys is not classes:
        order = np.argsort(keys)
        codes, classes = np.append(np.argsort(order), -1)[codes], classes[order]
    places = codes.astype(np.float32 if len(classes) < 1 << 24 else np.float64)
    places[codes < 0] = np.nan
    columns = Columns(argument, places)
    columns.index = index
    if (table := as_table(argument, labels)) is not None:
        name = table.columns[0] if hasattr(table, "columns") else table.name
        columns.names = None if name in (None, "") else (str(name),)
        columns.library = table.implementation.value
    if classes.dtype.kind == "f" and np.isinf(classes).any():
        row = np.isin(codes, np.flatnonzero(np.isinf(classes))).argmax()
        raise ValueError(f"{argument} has an infinite value at row {row}")
    return classes, columns


def declared_order(argument: str, labels: Any) -> dict[Any, int]:
    """Return the place of each level of a categorical, or nothing if it has no declared order."""
    import narwhals as nw

    if isinstance(column := _as_table(argument, labels), nw.DataFrame):
        column = column[:, 0]
    if isinstance(column, nw.Series) and column.dtype in (nw.Categorical, nw.Enum):
        found = find_labels(column.to_native())
        levels = found.levels if found and found.declared else []
    else:  # such as a bare pandas.Categorical
        levels = getattr(getattr(labels, "dtype", None), "categories", [])
    return {to_key(level): place for place, level in enumerate(levels)}


def factorise(argument: str, labels: Any, amount: str, sort: bool) -> tuple[Array, Array, Any]:
    """Return codes, the distinct labels, and any pandas index. A missing label has the code -1.

    Labels that are sorted keep any time zone, as pandas timestamps.
    """
    import narwhals as nw
    import pandas as pd

    check_length(argument, labels)
    series, zone = _as_table(argument, labels), None
    absent: Array | None
    if isinstance(series, nw.DataFrame) and series.shape[1] == 1:
        series = series[:, 0]
    if isinstance(series, nw.Series):  # Nulls go first, or whole numbers would become floats.
        absent, index = series.is_null().to_numpy(), nw.maybe_get_index(series)
        known, native = series.drop_nulls(), series.to_native()
        zone = getattr(getattr(native, "dtype", None), "tz", None)
        zone = zone or getattr(series.dtype, "time_zone", None)
        wide = series.dtype in (nw.Int128, nw.UInt128)
        values = np.fromiter(known.to_list(), object) if wide else known.to_numpy()
    else:
        values, index = np.asarray(_to_array(labels)), row_labels(labels)
        if values.shape[1:] not in ((), (1,)) or not values.ndim:
            raise ValueError(f"{argument} must give {amount} per row, but has shape {values.shape}")
        absent = np.ma.getmaskarray(labels).ravel() if np.ma.is_masked(labels) else None
        values = values.ravel() if absent is None else values.ravel()[~absent]
    if values.dtype.kind in "iuf":
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
    try:
        codes, found = hash_values(values, sort)
    except TypeError as error:
        raise TypeError(f"{argument} must hold labels that can be compared: {error}") from None
    if sort and found.dtype == object and len({type(label) for label in found}) == 1:
        plain = np.array(found.tolist())
        rounded = plain.dtype.kind == "f" and isinstance(found[0], int)
        found = plain if plain.ndim == 1 and not rounded else found
    elif sort and zone and found.dtype.kind == "M":  # They are in UTC.
        found = pd.DatetimeIndex(found, tz="UTC").tz_convert(zone).to_numpy(object)
    if absent is not None and absent.any():
        present, codes = codes, np.full(len(absent), -1)
        codes[~absent] = present
    return codes, found, index


def intersection(first: Array, second: Array) -> Array:
    """Return codes for the pairs of two groupings' codes. A missing code gives any.

    If some code exceeds both half the number of rows and `_FEW_CELLS`, then either the codes are
    sorted, or each is the number of its pair's first row.
    """
    rows, codes = len(first), np.empty(len(first), np.int64)
    groups, others = value_range(first)[1] + 1, value_range(second)[1] + 2

    def cross(run: slice) -> None:
        own = np.multiply(first[run], others, codes[run], dtype=np.int64)
        own += second[run]
        own += 1

    are_few = groups * others <= max(rows // 2, _FEW_CELLS)
    if are_few or (groups * others <= 2 * rows and is_sorted(first)):
        map_runs(rows, cross)
        if are_few or is_sorted(codes):
            return codes
    starts, order = sort_by_code(first, 0, groups)
    if len(order) < rows:
        codes[:] = -1

    def pair(run: slice) -> int:
        low, high = starts.searchsorted([run.start, run.stop]).tolist()
        seen = np.full(others, -1, np.int64)
        return int(code_pairs(high - low, starts[low:], order, second, seen, codes))

    pairs = sum(map_items(pair, thread_runs(len(order), others)))
    return codes if 2 * pairs > rows else renumber(codes, 0, rows, np.int64)[0]
