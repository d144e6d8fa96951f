"""Tests of whether a calculation's value at one row depends on other rows.

They know nothing of the function. Each runs it again on some of the rows, or in another order, and
compares the results. That can show a dependence, but cannot prove that there is none.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from ..data.columns import Array

#: Runs the calculation on the rows at these positions, and on no others.
Compute = Callable[[Array], Any]

#: The rows, evenly spread, that join the two extreme ones in a sample.
_SPREAD = 14


def take(values: Any, rows: Array) -> Any:
    """Return some rows of an array, a list or a pandas object, numbered from 0 again."""
    if isinstance(values, pd.Series):
        return pd.Series(values.array[rows], dtype=values.dtype, name=values.name, copy=False)
    if isinstance(values, pd.DataFrame):
        return values.take(rows).reset_index(drop=True)
    return [values[row] for row in rows] if isinstance(values, list) else values[rows]


def same_values(first: Any, second: Any) -> bool:
    """Return whether two results are equal up to rounding, with the same values missing."""
    a, b = np.asarray(first), np.asarray(second)
    if a.shape != b.shape:
        return False
    if a.dtype.kind == "f" and b.dtype.kind in "biuf":
        if (a == b).all():
            return True
        tolerance = float(np.finfo(a.dtype).eps) ** 0.6
        floor = 1e-3 * tolerance * np.abs(a[np.isfinite(a)]).max(initial=0)
        return np.allclose(a, b, tolerance, floor, equal_nan=True)
    known = ~np.asarray(pd.isna(a))
    return np.array_equal(known, ~np.asarray(pd.isna(b))) and bool(np.all(a[known] == b[known]))


def agrees(compute: Compute, whole: Any, rows: Array) -> bool:
    """Return whether some rows by themselves give what they gave in `whole`, and no error."""
    try:
        with np.errstate(all="ignore"):
            return same_values(take(whole, rows), compute(rows))
    except Exception:  # The function is the caller's, and can raise anything.
        return False


def treats_rows_alone(compute: Compute, whole: Any) -> bool:
    """Return whether each row's value in `whole` seems to depend on that row only.

    The samples are the rows with low results, those with high ones, and the highest by itself. So
    each lacks something that a mean, a rank or a list of levels needs. They run last row first,
    which upsets whatever depends on position.
    """
    if len(whole) < 2:
        return True
    heights = _heights(whole)
    spread = (i * (len(whole) - 1) // (_SPREAD - 1) for i in range(_SPREAD))
    rows = np.array(sorted({*spread, int(heights.argmin()), int(heights.argmax())}))
    rows = rows[np.argsort(heights[rows], kind="stable")]
    samples = rows[: len(rows) // 2], rows[len(rows) // 2 :], rows[-1:]
    return all(agrees(compute, whole, np.sort(sample)[::-1]) for sample in samples)


def depends_on_order(compute: Compute, whole: Any) -> bool:
    """Return whether a row's value in `whole` changes when every row is moved at random."""
    cycle = np.random.default_rng(0).permutation(len(whole))
    rows = np.empty_like(cycle)
    rows[cycle] = np.roll(cycle, 1)
    return not agrees(compute, whole, rows)


def _heights(values: Any) -> Array:
    """Return a number for each row, which differs between rows whose values do."""
    if not isinstance(values, pd.Series | pd.Categorical | pd.Index):
        values = np.asarray(values, object if isinstance(values, list) else None)
        values = values.reshape(len(values), -1)[:, -1]
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf":
        numbers = np.asarray(values)
        return np.nan_to_num(numbers) if np.isnan(numbers.max()) else numbers
    return np.asarray(pd.factorize(values)[0])
