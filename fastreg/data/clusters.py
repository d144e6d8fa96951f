"""Cluster labels of any type, as whole-number codes."""

from typing import Any, NamedTuple

import numpy as np

from .columns import Array, as_table


class Grouping(NamedTuple):
    """One way of grouping the rows. A missing label has the code -1."""

    argument: str
    rows: int
    index: Any
    codes: Array


def to_groupings(clusters: Any) -> list[Grouping]:
    """From a vector of labels, a list of such vectors, or a matrix or frame of them."""
    import narwhals as nw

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
    return [_grouping(way) for way in ways]


def _grouping(labels: Any) -> Grouping:
    import narwhals as nw
    import pandas as pd

    series = as_table("clusters", labels)
    if series is None:
        values = np.asarray(labels, object if isinstance(labels, list | tuple) else None)
    else:
        values = series.to_numpy()
    if values.ndim != 1:
        raise ValueError(
            f"clusters must give one or two labels per row, but has shape {values.shape}"
        )
    try:
        codes = pd.factorize(
            values.astype(values.dtype.newbyteorder("="), copy=False)
            if values.dtype.kind in "iuf"
            else values
        )[0]
    except TypeError as error:
        raise TypeError(f"clusters must hold labels that can be compared: {error}") from None
    if np.ma.is_masked(labels):
        codes[labels.mask] = -1
    index = None if series is None else nw.maybe_get_index(series)
    return Grouping("clusters", len(codes), index, codes)


def intersection(first: Array, second: Array) -> Array:
    """Codes for the pairs of codes that occur."""
    import pandas as pd

    return pd.factorize(first * (second.max() + 2) + second)[0]
