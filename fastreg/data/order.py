"""Checks of time order, in a date index or in times as text, for methods that rely on it."""

import re
from typing import TYPE_CHECKING, Any

import numpy as np

from .columns import Array
from .text import as_numbers, as_texts

if TYPE_CHECKING:
    from .groups import Groups

#: What pandas calls arrays of objects that are all points or lengths of time.
_TIMES = "date", "datetime", "datetime64", "timedelta", "timedelta64", "period"

_WHOLE_NUMBER = re.compile(r"(?<![\d.])\d+")
_YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)")
_MONTH = re.compile(
    "(?i)(?<![a-z])(?:(jan)|(feb)|(mar)|(apr)|(may)|(jun)|(jul)|(aug)|(sep)|(oct)|(nov)|(dec))"
)


def check_order(
    index: Any, user: str, groups: "Groups | None" = None, *, either_way: bool = False
) -> Any:
    """Raise ValueError if `index`, a pandas index or None, has dates that fall within a group.

    Otherwise return those dates as an index, or None if there are none.

    `user` names what needs the order. Ties are allowed, and a row without a date may lie anywhere.
    Of a MultiIndex's levels of dates, it is enough that one rises.

    `either_way` is for a method that only needs neighbours in time to be adjacent, as Newey and
    West's (1987) does. It also allows a group to be wholly reversed, and a panel to hold one whole
    series after another.
    """
    if not (levels := date_levels(index)):
        return None
    dates = index.get_level_values(levels[0])
    if len(levels) == 1 and dates.dtype.kind in "Mm" and dates.is_monotonic_increasing:
        return dates
    rows = np.arange(len(index)) if groups is None else groups.order
    starts = np.zeros(1, np.int64) if groups is None else groups.starts[:-1]
    if either_way and groups is None and len(levels) < index.nlevels:
        starts = _panel_starts(index.droplevel(levels))

    falls = []
    for level in levels:
        dates, places, firsts = index.get_level_values(level), rows, starts
        if dates.hasnans:
            known = np.flatnonzero(dates.notna()[rows])
            places, firsts = rows[known], known.searchsorted(starts)
        ticks = _ticks(dates)[places]
        rises, drops = ticks[1:] > ticks[:-1], ticks[1:] < ticks[:-1]
        between = firsts[(firsts > 0) & (firsts < len(ticks))] - 1
        rises[between] = drops[between] = False
        wrong = np.flatnonzero(drops)
        if either_way and len(wrong):  # Only a series that also rises is out of order.
            rising = firsts.searchsorted(np.flatnonzero(rises), "right")
            wrong = wrong[np.isin(firsts.searchsorted(wrong, "right"), rising)]
        if len(wrong):
            falls.append((dates, *places[wrong[0] :][:2]))
        elif rises.any() or drops.any():
            return dates
    if falls:
        dates, before, row = falls[0]
        raise ValueError(
            f"{user} needs the rows in time order{' within each group' * (groups is not None)}, "
            f"but in the index row {row} ({dates[row]}) is earlier than row {before} "
            f"({dates[before]}); sort the rows by date first, as with sort_index()"
        )
    return dates


def check_spelling(times: Array, argument: str = "time") -> None:
    """Raise ValueError if distinct `times` follow the alphabet against what their text says.

    It is read as a number if it is one, and otherwise by its year, its month's name and its digits.
    """
    if (texts := as_texts(times)) != sorted(texts) or not texts:
        return
    parts: list[Any] = [as_numbers(times)]
    if parts[0] is times:
        years, months = ([one.search(text) for text in texts] for one in (_YEAR, _MONTH))
        parts = [
            [year[0] for year in years if year],
            [month.lastindex for month in months if month],
            [_WHOLE_NUMBER.sub(lambda number: number[0].zfill(20), text) for text in texts],
        ]
    keys = list(zip(*(part for part in parts if len(part) == len(texts)), strict=True))
    for k in range(1, len(texts)):
        if keys[k] < keys[k - 1]:
            raise ValueError(
                f"{argument} is text, by which {texts[k - 1]!r} comes before {texts[k]!r}; "
                "give numbers, dates, or a categorical whose levels are in time order"
            )


def to_ticks(dates: Any, rows: Array) -> Array:
    """Return a whole number for each date, which is the same for equal ones.

    A row without a date gets that of the row before it in `rows`.
    """
    ticks, known = _ticks(dates).copy(), dates.notna()[rows]
    ticks[rows] = ticks[rows[np.maximum.accumulate(np.arange(len(rows)) * known)]]
    return ticks


def date_ticks(index: Any, rows: Array) -> Array:
    """Return `to_ticks` of an index's first level of dates."""
    return to_ticks(index.get_level_values(date_levels(index)[0]), rows)


def date_levels(index: Any) -> list[int]:
    """Return the positions of the levels of an index, or None, that hold dates or durations."""
    if index is None:
        return []
    levels = index.levels if hasattr(type(index), "levels") else [index]
    return [i for i, level in enumerate(levels) if _holds_times(level)]


def _holds_times(values: Any) -> bool:
    if (kind := values.dtype.kind) != "O":
        return kind in "Mm"
    import pandas as pd

    return pd.api.types.infer_dtype(getattr(values, "categories", values)) in _TIMES


def _ticks(dates: Any) -> Array:
    """Return whole numbers that are in the order of the dates."""
    if hasattr(dates, "asi8"):
        return np.asarray(dates.asi8)
    return np.asarray(dates.astype(object).factorize(sort=True)[0])


def _panel_starts(units: Any) -> Array:
    """Return the rows at which units begin, or just 0 unless each unit's rows are adjacent."""
    codes, distinct = units.factorize(use_na_sentinel=False)
    starts = np.flatnonzero(np.diff(codes, prepend=-1))
    return starts if len(starts) == len(distinct) else starts[:1]
