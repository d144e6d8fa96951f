"""Labels of any type, for clusters or classes, as whole-number codes."""

from typing import Any, NamedTuple

import numpy as np

from ..checks import check_length
from .codes import group_codes
from .columns import Array, Columns, as_table


class Grouping(NamedTuple):
    """One way of grouping the rows. A missing label has the code -1."""

    argument: str
    rows: int
    index: Any
    codes: Array


def to_groupings(clusters: Any, data: Any = None) -> list[Grouping]:
    """From a vector of labels, a list of such vectors, or a matrix or frame of them.

    With `data`, the table of a formula, a vector may be given by its name.
    """
    ways = to_ways(clusters if data is None else _look_up(clusters, data))
    return [_grouping(way) for way in ways]


def to_ways(clusters: Any) -> list[Any]:
    """One or two vectors of labels."""
    import narwhals as nw

    check_length("clusters", clusters)
    if type(clusters) is np.ndarray and clusters.ndim == 1:
        return [clusters]
    if isinstance(clusters, str):
        raise ValueError(f"clusters must hold the labels themselves, as in data[{clusters!r}]")
    if isinstance(clusters, list | tuple) and 0 < len(clusters) <= 3 and np.ndim(clusters[0]) == 1:
        ways = list(clusters)
    elif isinstance(table := as_table("clusters", clusters), nw.DataFrame):
        ways = [column.to_native() for column in table.iter_columns()]
    elif table is None:
        # As objects, or NumPy would turn NaN among strings into the label "nan".
        array = np.asanyarray(clusters, object if isinstance(clusters, list | tuple) else None)
        ways = list(array.T) if array.ndim == 2 and array.shape[1] <= 3 else [array]
    else:
        ways = [clusters]
    if not 1 <= len(ways) <= 2:
        raise ValueError(f"clusters must give one or two labels per row, not {len(ways)}")
    return ways


def _look_up(clusters: Any, data: Any) -> Any:
    from .table import Table

    ways = [clusters] if isinstance(clusters, str) else clusters
    if not isinstance(ways, list | tuple) or len(ways) > 3:
        return clusters
    table = Table("data", data)
    if len(ways) == table.rows and not all(isinstance(way, str) and way in table for way in ways):
        return clusters
    return [table.column(way, "clusters") if isinstance(way, str) else way for way in ways]


def _grouping(labels: Any) -> Grouping:
    native = labels.to_native() if hasattr(labels, "to_native") else labels
    if (codes := group_codes(native)) is not None:
        return Grouping("clusters", len(codes), getattr(native, "axes", [None])[0], codes)
    codes, _, index = factorise("clusters", labels, "one or two labels", False)
    return Grouping("clusters", len(codes), index, codes)


def to_classes(argument: str, labels: Any) -> tuple[Array, Columns]:
    """The sorted labels, and each row's place among them, which is NaN for a missing one."""
    codes, classes, index = factorise(argument, labels, "one label", True)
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


def factorise(argument: str, labels: Any, amount: str, sort: bool) -> tuple[Array, Array, Any]:
    """Codes, the distinct labels, and any pandas index."""
    import narwhals as nw
    import pandas as pd

    check_length(argument, labels)
    series, index = as_table(argument, labels), None
    absent: Array | None
    if isinstance(series, nw.DataFrame) and series.shape[1] == 1:
        series = series[:, 0]
    if isinstance(series, nw.Series):  # Nulls go first, or whole numbers would become floats.
        absent, index = series.is_null().to_numpy(), nw.maybe_get_index(series)
        values = series.drop_nulls().to_numpy()
    else:
        values = np.asarray(labels, object if isinstance(labels, list | tuple) else None)
        if values.shape[1:] not in ((), (1,)) or not values.ndim:
            raise ValueError(f"{argument} must give {amount} per row, but has shape {values.shape}")
        absent = np.ma.getmaskarray(labels).ravel() if np.ma.is_masked(labels) else None
        values = values.ravel() if absent is None else values.ravel()[~absent]
    if values.dtype.kind in "iuf":
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
    try:
        codes, found = pd.factorize(values, sort=sort)
    except TypeError as error:
        raise TypeError(f"{argument} must hold labels that can be compared: {error}") from None
    if sort and found.dtype == object and len({type(label) for label in found}) == 1:
        plain = np.array(found.tolist())
        found = plain if plain.ndim == 1 else found
    if absent is not None and absent.any():
        present, codes = codes, np.full(len(absent), -1)
        codes[~absent] = present
    return codes, found, index


def intersection(first: Array, second: Array) -> Array:
    """Codes for the pairs of codes that occur."""
    import pandas as pd

    pairs = first * (second.max() + 2) + second
    return pd.factorize(pairs)[0] if (codes := group_codes(pairs)) is None else codes
