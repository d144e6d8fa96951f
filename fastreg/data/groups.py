"""The `by` argument: rows in groups, by one key or several."""

from typing import Any, NamedTuple

import numpy as np

from fastreg_kernels.engine.grouping import sort_by_code

from .columns import Array, as_table
from .labels import factorise


class Groups(NamedTuple):
    """Group g has the rows order[starts[g] : starts[g + 1]], rising. A row with no key has none."""

    #: Sorted. For several keys it is a structured array, with a field for each of `names`.
    keys: Array
    names: tuple[str, ...]
    order: Array
    starts: Array
    # For `check_aligned`.
    argument: str
    rows: int
    index: Any


def to_groups(by: Any, data: Any = None) -> Groups:
    """From a vector, a list or table of vectors, or names of columns in a formula's `data`."""
    ways = _ways(by, data)
    found = [factorise("by", labels, "one key", True) for labels in ways.values()]
    codes, keys, index = found[0]
    if any(len(other) != len(codes) for other, _, _ in found):
        raise ValueError("the keys in by have different lengths")
    if len(found) > 1:
        picks = [np.arange(len(keys))]
        for other, labels, _ in found[1:]:
            known = (codes >= 0) & (other >= 0)
            places, pairs, _ = factorise("by", (codes * len(labels) + other)[known], "", True)
            codes = np.full(len(known), -1)
            codes[known], (earlier, last) = places, np.divmod(pairs, max(len(labels), 1))
            picks = [*(pick[earlier] for pick in picks), last]
        keys = np.empty(
            len(picks[0]), [(name, way[1].dtype) for name, way in zip(ways, found, strict=True)]
        )
        for name, pick, (_, labels, _) in zip(ways, picks, found, strict=True):
            keys[name] = labels[pick]
    starts, order = np.zeros(len(keys) + 2, np.int64), np.empty(len(codes), np.int64)
    sort_by_code(len(codes), np.ascontiguousarray(codes, np.int64), len(keys), starts, order)
    return Groups(keys, tuple(ways), order[: starts[-2]], starts[:-1], "by", len(codes), index)


def _ways(by: Any, data: Any) -> dict[str, Any]:
    import narwhals as nw

    listed = isinstance(by, list | tuple) and len(by) > 0
    if data is not None and (
        isinstance(by, str)
        or (listed and len(by) < 20 and all(isinstance(name, str) for name in by))
    ):
        from ..formula.table import Table

        table = Table("data", data)
        if isinstance(by, str) or len(by) != table.rows or by[0] in table:
            return {
                name: table.column(name, "by") for name in ([by] if isinstance(by, str) else by)
            }
    if isinstance(by, str):
        raise ValueError(
            f"by can name a column only with a formula; pass the keys, as in data[{by!r}]"
        )
    if listed and np.ndim(by[0]) == 1 and not isinstance(by[0], tuple):
        ways = list(by)
    elif isinstance(frame := as_table("by", by), nw.DataFrame):
        ways = list(frame.iter_columns())
    else:
        ways = list(by.T) if isinstance(by, np.ndarray) and by.ndim == 2 else [by]
    if not ways:
        raise ValueError("by has no keys")
    names = [str(getattr(way, "name", None) or "") for way in ways]
    if "" in names or len(set(names)) < len(names):
        names = ["key"] if len(ways) == 1 else [f"key{i + 1}" for i in range(len(ways))]
    return dict(zip(names, ways, strict=True))
