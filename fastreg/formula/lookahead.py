"""The test of whether a term's value at a row depends on later rows, as no window's may."""

from typing import Any

import numpy as np
import pandas as pd

from ..data.columns import Array
from .dependence import first_altered, notable_rows, same_values, sort_key, take
from .runs import TermRun
from .values import bare_values

#: How many of the places at which a column changes its value are tried.
_CHANGES = 3


def uses_later_rows(run: TermRun, result: Any) -> bool:
    """Return whether the first rows give other values when the table ends with them.

    `result` came from the `run` on all the rows. Each call is compared too, since a comparison such
    as `x > x.mean()` can hide a change.
    """
    assert run.order is not None
    summaries, rows = run.state.summaries, run.rows
    if not (run.results or run.state.extracts):
        return False
    whole = {number: bare_values(value) for number, value in (run.results | {0: result}).items()}
    whole = {number: values for number, values in whole.items() if values.shape[:1] == (rows,)}
    for count in _cuts(list(whole.values()), list(run.columns.values()), rows):
        first = np.arange(count)
        part = run.afresh(first, run.order.first(count))
        try:
            results = {0: part.evaluate()} | part.results
        except Exception:  # It needs more rows than these. The code is the caller's.
            return True
        for number in whole.keys() & results.keys():
            ours, theirs = bare_values(results[number]), take(whole[number], first)
            if not (same_values(theirs, ours) or (_all_missing(ours) and _all_missing(theirs))):
                return True
        for number in summaries.keys() & part.state.summaries.keys():
            value = part.state.summaries[number]
            is_length = type(value) is int and (value, summaries[number]) == (count, rows)
            if not (is_length or same_values(summaries[number], value)):  # np.arange(len(x))
                return True
    return False


def _cuts(results: list[Any], columns: list[Any], rows: int) -> list[int]:
    """Return a few lengths at which to end the table, where a look ahead is likeliest to show.

    They are its middle, both sides of the first changes in each input and result, and the rows
    that are extreme, missing or filled in. None comes before the results have their first values.
    """
    inputs = [sort_key(column) for column in columns]
    ends, start = notable_rows(inputs) | {rows // 2 - 1}, rows
    for key in (*inputs, *map(sort_key, results)):
        before, after = key[:-1], key[1:]
        changes = _first((before != after) & ((before == before) | (after == after)), _CHANGES)
        ends.update(changes, changes + 1)
    for values in results:
        known = ~_missing(values)
        start = min([start, *_first(known, 1)])
        ends.update(_first(known, 2))
        for column, key in zip(columns, inputs, strict=True):
            ends.update(_first(known & (key != key), 1), first_altered([column], values))
    return sorted(
        int(end) + 1 for end in ends if max(min(start, rows // 2 - 1), 0) <= end < rows - 1
    )


def _first(mask: Array, count: int) -> Array:
    return np.flatnonzero(mask)[:count]


def _missing(values: Any) -> Array:
    return np.asarray(np.asarray(pd.isna(values)).reshape(len(values), -1).any(axis=1))


def _all_missing(values: Any) -> bool:
    return bool(np.asarray(pd.isna(values)).all())
