"""The keys of groups, as values to look up and as columns of a table."""

import datetime
from typing import Any

import numpy as np

from .columns import Array


def to_key(key: Any) -> Any:
    """Return a key in the one form that equal keys share, whatever their type and unit of time."""
    import pandas as pd

    if isinstance(key, np.void):
        key = tuple(key[name] for name in key.dtype.names or ())
    if isinstance(key, tuple):
        return tuple(map(to_key, key))
    if isinstance(key, np.datetime64 | datetime.date):
        return pd.Timestamp(key)
    return pd.Timedelta(key) if isinstance(key, np.timedelta64 | datetime.timedelta) else key


def key_list(keys: Array) -> list[Any]:
    """Return `to_key` of each of a vector's keys."""
    if keys.dtype.names:
        return list(zip(*(key_list(keys[name]) for name in keys.dtype.names), strict=True))
    return list(map(to_key, keys)) if keys.dtype.kind in "MmO" else list(keys.tolist())


def key_column(keys: Array, rows: Array, library: str | None) -> Any:
    """Return `keys[rows]` in a form that keeps its values and time zone in a library's table."""
    import pandas as pd

    if keys.dtype != object:
        return keys[rows]
    if pd.api.types.infer_dtype(keys) == "integer":  # of more than 64 bits
        return _wide_integers(keys, rows, library)
    if not all(isinstance(key, pd.Timestamp) and key.tz == keys[0].tz for key in keys):
        return keys[rows].tolist()
    dates = pd.DatetimeIndex(keys)[rows]
    if library != "polars" or dates.tz is None:
        return dates
    import polars as pl  # It would need pyarrow to take them from pandas.

    instants = pl.Series(dates.tz_convert(None).to_numpy()).dt.replace_time_zone("UTC")
    zone = pl.Series([keys[0].to_pydatetime(warn=False)]).dtype.time_zone  # as Polars names it
    return instants.dt.convert_time_zone(zone)


def _wide_integers(keys: Array, rows: Array, library: str | None) -> Any:
    """Return keys of more than 64 bits as a Polars series, or for other libraries as a list."""
    if library != "polars":
        return keys[rows].tolist()
    import polars as pl

    return pl.Series(keys.tolist(), dtype=pl.Int128 if max(keys) < 2**127 else pl.UInt128)[rows]
