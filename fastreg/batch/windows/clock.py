"""The `on` argument of a rolling fit, and lengths of time along it."""

import re
from datetime import timedelta
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...data.columns import Array, as_table, real_array
from ...data.frames import row_labels, unlabelled
from ...support.checks import check_length

#: Nanoseconds in each of NumPy's units that has a fixed length.
_TICKS: dict[str, Fraction | int] = {
    **{
        unit: Fraction(1000) ** i for i, unit in enumerate(("as", "fs", "ps", "ns", "us", "ms"), -3)
    },
    **{unit: 10**9 * n for unit, n in (("s", 1), ("m", 60), ("h", 3600), ("D", 86400))},
    "W": 10**9 * 86400 * 7,
}
_SPELLINGS = {"min": "m", "d": "D", "w": "W"}
_PART = r"(\d+(?:\.\d+)?)\s*([A-Za-z]+)\s*"
_TOO_LONG = "on covers more than 2**63 of its units; use coarser ones"
#: A length of time, and the same for `isinstance`.
Duration: TypeAlias = str | timedelta | np.timedelta64
DURATIONS = (str, timedelta, np.timedelta64)


class Clock(NamedTuple):
    """The time of each row, as a number."""

    times: Array  # contiguous, of int64 or float64
    tick: Fraction | None  # nanoseconds in one unit, or None if the times are plain numbers
    # For `check_aligned`.
    argument: str
    rows: int
    index: Any


def to_clock(on: Any, data: Any) -> Clock:
    """Take in dates, durations or numbers, or the name of such a column of a formula's `data`."""
    import narwhals as nw

    if isinstance(on, str):
        if data is None:
            raise ValueError(
                f"on can name a column only with a formula; pass the times, as in data[{on!r}]"
            )
        from ...data.table import Table

        on = Table("data", data).column(on, "on")
    if np.ma.is_masked(on):
        raise ValueError(f"on has a missing value at row {np.ma.getmaskarray(on).argmax()}")
    series = None if isinstance(on, np.ndarray | list | tuple | range) else as_table("on", on)
    index = row_labels(on)
    if isinstance(series, nw.Series):
        wide = series.dtype in (nw.Int128, nw.UInt128)
        on, index = _from_zero(series) if wide else series.to_numpy(), nw.maybe_get_index(series)
    values = _to_numpy(unlabelled(on))
    if values.ndim != 1:
        raise ValueError(f"on must have one value per row, but has shape {values.shape}")
    times, tick = _to_times(values)
    return Clock(times, tick, "on", len(times), index)


def _from_zero(series: Any) -> Array:
    """Return 128-bit integers, which NumPy lacks, as distances from the least."""
    import narwhals as nw

    if series.null_count() < len(series) and series.max() - series.min() >= 2**63 - 1:
        raise ValueError(_TOO_LONG)
    return np.asarray((series - series.sort(nulls_last=True)[:1]).cast(nw.Int64).to_numpy())


def _to_numpy(on: Any) -> Array:
    """Return the times as an array. Dates with a time zone become UTC, and periods their start."""
    import pandas as pd

    if isinstance(on, pd.DatetimeIndex):
        return (on if on.tz is None else on.tz_convert(None)).to_numpy()
    check_length("on", on)
    try:
        values = np.asarray(on)
    except ValueError as error:
        raise ValueError(f"on is not a rectangular array: {error}") from None
    if values.dtype == object and values.ndim == 1:
        kind = pd.api.types.infer_dtype(values)
        if kind.startswith("date"):
            return _to_numpy(pd.to_datetime(values, utc=True))
        if kind == "period":
            return pd.PeriodIndex(values).to_timestamp().to_numpy()
        if kind.startswith("timedelta"):
            return pd.to_timedelta(values).to_numpy()
    return values


def _to_times(values: Array) -> tuple[Array, Fraction | None]:
    """Return the `times` and the `tick` of a `Clock`, and raise if a time is missing."""
    tick = None
    if values.dtype.kind in "Mm":
        if np.datetime_data(values.dtype)[0] not in _TICKS:  # months or years
            values = values.astype(f"{values.dtype.kind}8[D]")
        unit, count = np.datetime_data(values.dtype)
        tick, unusable = Fraction(_TICKS[unit] * count), np.isnat(values)
        values = values.astype(values.dtype.newbyteorder("="), copy=False).view(np.int64)
    else:
        if values.dtype.kind in "SUT":
            raise TypeError("on must hold dates, durations or numbers, not text; parse it first")
        values = real_array("on", values)
        unusable = ~np.isfinite(values)
    if unusable.any():
        raise ValueError(f"on has a missing or infinite value at row {unusable.argmax()}")
    if values.dtype.kind == "f":
        return np.ascontiguousarray(values, np.float64), tick
    if len(values) and int(values.max()) - int(values.min()) >= 2**63 - 1:
        raise ValueError(_TOO_LONG)
    return np.ascontiguousarray(values, np.int64), tick


def to_length(argument: str, value: Any, clock: Clock | None) -> Fraction:
    """Return a `Duration` in the units of the clock."""
    length, plain = _measure(argument, value)
    if clock is None:
        raise ValueError(f"{argument}={value!r} is a length of time, so it needs on=")
    if plain and clock.tick:
        raise ValueError(f'on holds dates, so {argument} needs a unit as in "30d", not {value!r}')
    if not (plain or clock.tick):
        raise ValueError(
            f'on holds plain numbers, so give {argument} in their units as in "30i", not {value!r}'
        )
    if not 1e-300 < length < 1e300:
        raise ValueError(f"{argument} must be positive and finite, but is {value!r}")
    return length / (clock.tick or 1)


def _measure(argument: str, value: Any) -> tuple[Fraction, bool]:
    """Return a length, and whether it is in the units of plain numbers and not nanoseconds."""
    parts: list[tuple[Any, str]] = []
    if isinstance(value, timedelta):  # pandas' own has nanoseconds
        value = getattr(value, "asm8", None) or np.timedelta64(value)
    if isinstance(value, np.timedelta64):
        unit, count = np.datetime_data(value.dtype)
        parts = [(int(value.astype(np.int64)) * count, unit)]
    elif re.fullmatch(f"(?:{_PART})+", value):
        parts = [(count, _SPELLINGS.get(unit, unit)) for count, unit in re.findall(_PART, value)]
    if len(parts) == 1 and parts[0][1] == "i":
        return Fraction(parts[0][0]), True
    if not parts or any(unit not in _TICKS for _, unit in parts):
        raise ValueError(
            f'{argument} must be a number of rows or a fixed length of time such as "30d" or '
            f'"1h30m" (units: ns, us, ms, s, m, h, d, w, or i for plain numbers), not {value!r}'
        )
    return sum((Fraction(count) * _TICKS[unit] for count, unit in parts), Fraction()), False
