"""The `by` argument: rows in groups, by one key or several."""

from typing import Any, NamedTuple

import numpy as np

from ..support.checks import check_length
from .codes import find_labels, look_up, sort_by_code
from .columns import Array, as_table
from .factors import Key, by_offset, combine
from .frames import is_structured, plain_numbers
from .keys import key_list
from .labels import declared_order, factorise, is_vector

#: A longer list of strings holds keys, and not the names of columns.
MOST_NAMES = 19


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
    #: Each group's place in the order of a categorical's levels. None if no key declares an order.
    ranks: Array | None = None


def to_groups(by: Any, data: Any = None) -> Groups:
    """Return the groups of a vector, of several, or of named columns in a formula's `data`.

    The rows are put in order by a counting sort. Groups that have been found are returned as such.
    """
    if isinstance(by, Groups):
        return by
    ways = _ways(by, data)
    found, indexes, declared = zip(*map(_sorted_key, ways.values()), strict=True)
    if len({len(key.codes) for key in found}) > 1:
        raise ValueError("the keys in by have different lengths")
    codes, (labels, _, cells) = combine(found)
    starts, order = sort_by_code(codes, 1, cells.shape[1] - 1)
    used = np.flatnonzero(starts[1:] > starts[:-1])
    cells, ranks = cells[:, used + 1] - 1, None
    columns = [own[places] for own, places in zip(labels, cells, strict=True)]
    if any(own is not None for own in declared):
        pairs = zip(declared[::-1], cells[::-1], strict=True)
        ranks = np.lexsort([at if own is None else own[at] for own, at in pairs]).argsort()
    keys = columns[0]
    if len(ways) > 1:
        fields = dict(zip(ways, columns, strict=True))
        keys = np.empty(len(used), [(name, column.dtype) for name, column in fields.items()])
        for name, column in fields.items():
            keys[name] = column
    starts = np.append(starts[used], starts[-1])
    index = next((own for own in indexes if own is not None), None)
    return Groups(keys, tuple(ways), order, starts, "by", len(codes), index, ranks)


def _sorted_key(labels: Any) -> tuple[Key, Any, Array | None]:
    """Return the key of a vector, with its labels in a sorted array, and any pandas index.

    The third result is each label's place among a categorical's levels, or None for other vectors.
    """
    import narwhals as nw

    # Whole numbers, the commonest keys, are taken without the cost of narwhals.
    numbers = plain_numbers(nw.to_native(labels, pass_through=True))
    values, index = (
        (numbers.arrays[0], numbers.index) if numbers and numbers.flat else (labels, None)
    )
    if key := by_offset(values):
        key = key._replace(labels=np.asarray(key.labels, values.dtype.newbyteorder("=")))
        return key, index, None
    is_text = type(labels) is np.ndarray and labels.dtype.kind in "US"
    if isinstance(series := as_table("by", labels), nw.Series) and len(series):
        is_text = series.dtype in (nw.String, nw.Categorical, nw.Enum, nw.Int128, nw.UInt128)
        index = nw.maybe_get_index(series)
        if series.dtype.is_integer() and not (is_text or series.null_count()):
            return _sorted_key(series.to_numpy())[0], index, None
    if is_text and (found := find_labels(labels if series is None else series.to_native())):
        if set(map(type, levels := found.levels)) == {str}:  # Python sorts these the quickest.
            order = sorted(range(len(levels)), key=levels.__getitem__)
            places, distinct = np.argsort(order), np.array(levels)[order]
        else:
            places, distinct, _ = factorise("by", np.fromiter(levels, object), "", True)
        look_up(np.append(places + 1, 0), found.codes, codes := np.empty(len(labels), np.int32))
        return Key(codes, distinct, True), index, np.argsort(places) if found.declared else None
    codes, distinct, index = factorise("by", labels, "one key", True)
    declared = declared_order("by", labels)
    ranks = np.array([declared[label] for label in key_list(distinct)]) if declared else None
    return Key(np.add(codes, 1, dtype=np.int32), distinct, True), index, ranks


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
