"""The test of whether a term's value at a row depends on later rows, as no window's may."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from ..data.columns import Array
from ..data.variables import Variable
from .calls import Calls
from .dependence import same_values
from .functions import Categorical


def as_array(result: Any) -> Array:
    """Return the values in what a term's code or one of its calls gave."""
    if isinstance(result, Categorical):
        result = result.values
    if isinstance(result, Variable):  # C(g), where nothing was computed
        return np.empty(0)
    if isinstance(result, dict):
        return np.column_stack([np.asarray(column) for column in result.values()])
    return np.asarray(getattr(result, "__wrapped__", result))


def uses_later_rows(
    on_first: Callable[[int], tuple[Any, Calls]], result: Any, calls: Calls, columns: Iterable[Any]
) -> bool:
    """Return whether the first rows give other values when the table ends with them.

    `on_first` runs the term afresh on that many rows, and `result` and `calls` came from all of
    them. Each call is compared too, since a comparison such as `x > x.mean()` can hide a change.
    """
    summaries, rows = calls.learnt.summaries, calls.rows
    if not (calls.results or summaries):
        return False
    whole = {number: as_array(value) for number, value in (calls.results | {0: result}).items()}
    whole = {number: values for number, values in whole.items() if values.shape[:1] == (rows,)}
    for count in _lengths_to_try(whole.values(), list(columns), rows):
        try:
            found, part = on_first(count)
        except Exception:  # It needs more rows than these. The code is the caller's.
            return True
        results = part.results | {0: found}
        for number in whole.keys() & results.keys():
            ours, theirs = as_array(results[number]), whole[number][:count]
            if not (same_values(theirs, ours) or (pd.isna(ours).all() and pd.isna(theirs).all())):
                return True
        for number in summaries.keys() & part.learnt.summaries.keys():
            value = part.learnt.summaries[number]
            is_length = type(value) is int and (value, summaries[number]) == (count, rows)
            if not (is_length or same_values(summaries[number], value)):  # np.arange(len(x))
                return True
    return False


def _lengths_to_try(results: Iterable[Array], columns: list[Any], rows: int) -> list[int]:
    """Return half the table, and the tables that end at a result's first value or filled gap."""
    gaps = [_absent(column) for column in columns]
    lengths = {rows // 2}
    for values in results:
        known = ~_absent(values)
        lengths.update(np.flatnonzero(known)[:2] + 1)
        for gap in gaps:
            lengths.update(np.flatnonzero(known & gap)[:1] + 1)
    return sorted(int(length) for length in lengths if 0 < length < rows)


def _absent(values: Any) -> Array:
    return np.asarray(np.asarray(pd.isna(values)).reshape(len(values), -1).any(axis=1))
