"""The records of pandas's types, which levels, keys and a formula's constants may have."""

from typing import Any

import numpy as np
import pandas as pd

from ..support.saved import saved


def _values(column: Any) -> Any:
    """Return the values of a series or an index as an array, of objects if NumPy lacks its type."""
    return column.to_numpy(None if isinstance(column.dtype, np.dtype) else object)


def _by_name(zone: Any) -> Any:
    """Return a zone's name, if any, so that pandas uses its own kind: pytz's before pandas 3."""
    return getattr(zone, "key", zone)


def _timestamp(utc: np.datetime64, zone: Any) -> Any:
    if zone is None:
        return pd.Timestamp(utc)
    return pd.Timestamp(utc, tz="UTC").tz_convert(_by_name(zone))


def _zoned_times(unit: str, tz: Any) -> Any:
    return pd.DatetimeTZDtype(unit, _by_name(tz))


def _index(values: Any, dtype: Any, name: Any) -> Any:
    return pd.Index(values, dtype, name=name, tupleize_cols=False)


saved("timestamp", utc=pd.Timestamp.to_datetime64, zone="tz", build=_timestamp)(pd.Timestamp)
saved("timedelta", value=pd.Timedelta.to_timedelta64, build=pd.Timedelta)(pd.Timedelta)
saved("period", "ordinal", freq="freqstr", build=pd.Period)(pd.Period)
saved("interval", "left right closed", build=pd.Interval)(pd.Interval)
saved("missing value", build=lambda: pd.NA)(type(pd.NA))
saved("missing time", build=lambda: pd.NaT)(type(pd.NaT))
saved("categories", "categories ordered", build=pd.CategoricalDtype)(pd.CategoricalDtype)
saved("zoned times", "unit tz", build=_zoned_times)(pd.DatetimeTZDtype)
saved("column type", name=str, build=lambda name: pd.api.types.pandas_dtype(name))(
    pd.api.extensions.ExtensionDtype
)
saved("index", "dtype name", values=_values, build=_index)(pd.Index)
saved("range index", "start stop step name", build=pd.RangeIndex)(pd.RangeIndex)
saved(
    "multiple index",
    levels=lambda index: tuple(map(index.get_level_values, range(index.nlevels))),
    build=lambda levels: pd.MultiIndex.from_arrays(levels),
)(pd.MultiIndex)
saved("column", "dtype", data=_values, build=pd.array)(pd.api.extensions.ExtensionArray)
saved(
    "series",
    "index dtype name",
    values=_values,
    build=lambda values, **rest: pd.Series(np.asarray(values)[:], **rest),
)(pd.Series)
saved(
    "table",
    names="columns",
    columns=lambda table: tuple(column for _, column in table.items()),
    build=lambda names, columns: pd.concat(columns, axis=1).set_axis(names, axis=1),
)(pd.DataFrame)
