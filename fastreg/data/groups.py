"""The `by` argument: rows in groups, by one key or several."""

from typing import Any, NamedTuple

import numpy as np

from ..support.checks import check_length
from .codes import find_labels, is_signed, sort_by_code, value_range
from .columns import Array, as_table
from .frames import is_structured, plain_numbers
from .labels import factorise, is_vector

#: A longer list of strings holds keys, and not the names of columns.
MOST_NAMES = 19
_BLOCK = 1 << 15


class Groups(NamedTuple):
    """The rows of each group. Group g has order[starts[g] : starts[g + 1]], in rising order.

    A row with no key is in no group.
    """

    #: Sorted. For several keys it is a structured array, with a field for each of `names`.
    keys: Array
    names: tuple[str, ...]
    order: Array
    starts: Array
    # For `check_aligned`.
    argument: str
    rows: int
    index: Any


class _Codes(NamedTuple):
    """Each row's key, which is labels[places[code − low]], or missing for a code under `low`."""

    codes: Array
    low: int
    places: Array
    #: Sorted. Some may be unused.
    labels: Array
    index: Any


def to_groups(by: Any, data: Any = None) -> Groups:
    """Return the groups of a vector, of several, or of named columns in a formula's `data`.

    The rows are put in order by a counting sort.
    """
    ways = _ways(by, data)
    found = [_encode(labels) for labels in ways.values()]
    whole, rows = found[0], len(found[0].codes)
    if any(len(way.codes) != rows for way in found):
        raise ValueError("the keys in by have different lengths")
    picks = [np.arange(len(whole.labels))]
    for way in found[1:]:
        whole = _pairs(whole, way)
        earlier, last = np.divmod(whole.labels, max(len(way.labels), 1))
        picks = [*(pick[earlier] for pick in picks), last]

    starts, order = sort_by_code(whole.codes, whole.low, whole.places, len(whole.labels))
    used = np.flatnonzero(np.diff(starts))
    columns = [way.labels[pick[used]] for way, pick in zip(found, picks, strict=True)]
    keys = columns[0]
    if len(ways) > 1:
        fields = dict(zip(ways, columns, strict=True))
        keys = np.empty(len(used), [(name, column.dtype) for name, column in fields.items()])
        for name, column in fields.items():
            keys[name] = column
    starts = np.append(starts[used], starts[-1])
    index = next((way.index for way in found if way.index is not None), None)
    return Groups(keys, tuple(ways), order, starts, "by", rows, index)


def _encode(labels: Any) -> _Codes:
    """Return codes for a vector of keys. Whole numbers in a short range are their own codes."""
    import narwhals as nw

    # Whole numbers, the commonest keys, are taken without the cost of narwhals.
    if (numbers := plain_numbers(labels)) and numbers.flat and numbers.arrays[0].dtype.kind in "iu":
        return _encode(numbers.arrays[0])._replace(index=numbers.index)
    plain = type(labels) is np.ndarray
    series = as_table("by", labels)
    values, index, text = labels if plain else None, None, plain and labels.dtype.kind in "USO"
    if isinstance(series, nw.Series) and len(series):
        index = nw.maybe_get_index(series)
        text = series.dtype in (nw.String, nw.Categorical, nw.Enum, nw.Int128, nw.UInt128)
        if series.dtype.is_integer() and not text:
            values = None if series.null_count() else series.to_numpy()
    if text and (found := find_labels(labels if series is None else series.to_native())):
        places, distinct, _ = factorise("by", np.fromiter(found.levels, object), "", True)
        return _Codes(found.codes, 0, places.astype(np.int64), distinct, index)
    if values is not None and values.dtype.kind in "iu" and values.ndim == 1 and len(values):
        low, high = value_range(values)
        if high - low < len(values) and high < 2**63 - 1:
            distinct = np.arange(low, high + 1).astype(values.dtype.newbyteorder("="))
            codes = values if is_signed(values) else values.astype(np.int64)
            return _Codes(codes, low, np.arange(len(distinct)), distinct, index)
    codes, distinct, index = factorise("by", labels, "one key", True)
    return _Codes(codes, 0, np.arange(len(distinct)), distinct, index)


def _pairs(first: _Codes, second: _Codes) -> _Codes:
    """Return codes for the pairs of two keys.

    A pair's label is the first key's place times the number of second keys, plus the second's
    place.
    """
    pairs = np.empty(len(first.codes), np.int64)
    for start in range(0, len(pairs), _BLOCK):
        rows = slice(start, start + _BLOCK)
        a, b = (_places_at(way, rows) for way in (first, second))
        pairs[rows] = np.where((a | b) < 0, -1, a * len(second.labels) + b)
    found = _encode(pairs)
    missing = int(np.any(found.labels[:1] < 0))
    places, labels = found.places[: len(found.places) - missing], found.labels[missing:]
    return found._replace(low=found.low + missing, places=places, labels=labels)


def _places_at(way: _Codes, rows: slice) -> Array:
    """Return the places of some rows' keys among the labels, with -1 for a missing key."""
    codes = way.codes[rows].astype(np.int64) - way.low
    found = way.places.take(codes, mode="clip") if len(way.places) else codes
    return np.where(codes < 0, -1, found)


def _ways(by: Any, data: Any) -> dict[str, Any]:
    """Return the vectors of keys in `by`, by name."""
    import narwhals as nw

    listed = isinstance(by, list | tuple) and len(by) > 0
    if data is not None and (
        isinstance(by, str)
        or (listed and len(by) <= MOST_NAMES and all(isinstance(name, str) for name in by))
    ):
        from .table import Table

        table = Table("data", data)
        if isinstance(by, str) or len(by) != table.rows or by[0] in table:
            return {
                name: table.column(name, "by") for name in ([by] if isinstance(by, str) else by)
            }
    if isinstance(by, str):
        raise ValueError(
            f"by can name a column only with a formula; pass the keys, as in data[{by!r}]"
        )
    check_length("by", by)
    if is_structured(by):
        return {name: by[name] for name in by.dtype.names}
    ways: list[Any]
    if listed and all(isinstance(key, tuple) and len(key) == len(by[0]) for key in by):
        ways = [list(way) for way in zip(*by, strict=True)]
    elif listed and is_vector(by[0]):
        ways = list(by)
    elif isinstance(frame := as_table("by", by), nw.DataFrame):
        ways = list(frame.iter_columns())
    else:
        ways = list(by.T) if getattr(by, "ndim", 1) == 2 else [by]
    if not ways:
        raise ValueError("by has no keys")
    names = [str(getattr(way, "name", None) or "") for way in ways]
    if "" in names or len(set(names)) < len(names):
        names = ["key"] if len(ways) == 1 else [f"key{i + 1}" for i in range(len(ways))]
    return dict(zip(names, ways, strict=True))
