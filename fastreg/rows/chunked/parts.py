"""Cutting and joining runs of rows, whichever library holds them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ...data.frames import library_of
from ...support.checks import check_length


def length(part: Any) -> int:
    """Return the number of rows in an array, a frame or a sequence."""
    return int(part.shape[0] if hasattr(part, "shape") else len(part))


def cut(part: Any, start: int, stop: int) -> Any:
    """Return a run of rows, as a view where the library has views."""
    if (start, stop) == (0, length(part)):
        return part
    return part.iloc[start:stop] if hasattr(part, "iloc") else part[start:stop]


def join(parts: Sequence[Any]) -> Any:
    """Return runs of rows end to end, in their own library."""
    parts = [part for part in parts if length(part)] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    match library_of(parts[0]):
        case "pandas":
            import pandas as pd

            if not hasattr(parts[0], "iloc"):  # An index, or an array such as a Categorical.
                return pd.Index(parts[0]).append([pd.Index(part) for part in parts[1:]])
            return pd.concat(parts)
        case "polars":
            import polars as pl

            return pl.concat(parts)
        case "pyarrow":
            import pyarrow as pa

            return (
                pa.concat_tables(parts) if hasattr(parts[0], "schema") else pa.chunked_array(parts)
            )
        case "scipy":
            from scipy.sparse import vstack

            return vstack(parts, "csr")
    return (np.ma if any(map(np.ma.isMA, parts)) else np).concatenate(parts)


def index_among(parts: Iterable[Any]) -> Any:
    """Return the index of the first part that comes from pandas, or None."""
    return next((part.index for part in parts if hasattr(part, "iloc")), None)


def without_index(part: Any) -> Any:
    """Drop a pandas index, since rows match by position and partitions often start at 0."""
    return part.reset_index(drop=True) if hasattr(part, "iloc") else part


def sliceable(argument: str, value: Any) -> Any:
    """Return an argument that is in memory in a form that can be cut beside chunked ones."""
    if library_of(value) == "scipy":
        return value.tocsr() if value.ndim == 2 else value.toarray()
    check_length(argument, value)
    if not hasattr(value, "shape") and library_of(value) != "pyarrow":
        try:
            listed = np.asarray(value)
        except ValueError as error:
            raise ValueError(f"{argument} is not a rectangular array: {error}") from None
        # NumPy would turn NaN among strings into "nan".
        value = listed if listed.dtype.kind in "biuf" else np.asarray(value, object)
    if not getattr(value, "ndim", 1):
        raise TypeError(f"{argument} must have a value for each row, not be {value!r:.40}")
    return value
