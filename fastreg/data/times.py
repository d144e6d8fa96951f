"""Dates, durations and periods of any library, as pandas holds them."""

import datetime
from contextlib import suppress
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

TO_NUMBERS = "make them numbers, as in I((day - day.min()).dt.days), or levels, as in C(day)"
#: What pandas calls arrays of such objects.
TIME_OBJECTS = "date", "datetime", "datetime64", "period", "time", "timedelta", "timedelta64"


def is_time(values: Any) -> bool:
    """Return whether a NumPy array or a pandas series holds dates, durations or periods."""
    dtype = getattr(values, "dtype", None)
    return getattr(dtype, "kind", "") in ("M", "m") or isinstance(dtype, pd.PeriodDtype)


def to_times(column: Any) -> pd.Series:
    """Return an array or a series as a pandas series, numbered from 0, in its own time zone."""
    if isinstance(column, pd.Series):
        return column.reset_index(drop=True)
    if isinstance(column, nw.Series):
        if column.implementation.is_pandas_like():
            return to_times(nw.from_arrow(column.to_frame(), backend="pyarrow")[:, 0])
        if zone := getattr(column.dtype, "time_zone", None):
            utc = column.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
            return to_times(utc).dt.tz_localize("UTC").dt.tz_convert(zone)
        column = column.to_numpy()
    if column.dtype == object and pd.api.types.infer_dtype(column) == "date":
        return pd.Series(pd.to_datetime(column))
    return pd.Series(column, copy=True).infer_objects()


def as_in_fit(times: pd.Series, dtype: Any) -> pd.Series:
    """Return new rows' times in the fit's time zone, and in its unit if that loses nothing."""
    if times.dtype == dtype or times.dtype.kind != dtype.kind or dtype.kind not in "Mm":
        return times
    if zone := getattr(dtype, "tz", None):
        times = times.dt.tz_convert(zone) if times.dt.tz else times.dt.tz_localize(zone)
    converted = times.dt.as_unit(getattr(dtype, "unit", None) or np.datetime_data(dtype)[0])
    return converted if ((converted == times) | times.isna()).all() else times


def as_timestamp(value: Any) -> Any:
    """Return a `datetime.date`, or a series of them, as midnights, which pandas can compare."""
    if isinstance(value, pd.Series) and value.dtype == object:
        return pd.to_datetime(value) if pd.api.types.infer_dtype(value) == "date" else value
    return pd.Timestamp(value) if type(value) is datetime.date else value


def like(example: Any, value: Any) -> Any:
    """Return a value such as "2024-03-01" as the same kind of time as `example`, if both allow."""
    with suppress(ValueError):
        if isinstance(example, pd.Timestamp) and isinstance(
            value, str | datetime.date | np.datetime64
        ):
            time = pd.Timestamp(value)
            return time if time.tz else time.tz_localize(example.tz)
        if isinstance(example, pd.Period) and isinstance(value, str):
            return pd.Period(value, example.freq)
    return value
