"""Tests of whether a calculation's value at one row depends on other rows.

They know nothing of the function. Each runs it again on parts of the rows, or in another order, and
compares the results, in time that is linear in the rows. That can show a dependence, but cannot
prove that there is none.
"""

import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..data.columns import Array

#: Runs the calculation on the rows at these positions, and on no others.
Compute = Callable[[Array], Any]

#: The rows, evenly spread, that join the extreme ones in a `ProbeRows`.
_SPREAD = 14
#: The rows, evenly spread, that stand for a column in finding its middle or its checksum.
_PROBES = 256


def _unwrapped(values: Any) -> Any:
    """Return a series that NumPy holds as its array, which is far quicker to work with."""
    is_plain = isinstance(values, pd.Series) and isinstance(values.dtype, np.dtype)
    return values.values if is_plain else values


def take(values: Any, rows: Array) -> Any:
    """Return some rows of an array, a list or a pandas object, numbered from 0 again."""
    if isinstance(values, pd.Series):
        if isinstance(values.dtype, np.dtype):
            return pd.Series(values.values[rows], None, values.dtype, values.name, False)
        return pd.Series(values.array[rows], name=values.name, copy=False)
    if isinstance(values, pd.DataFrame):
        return values.take(rows).reset_index(drop=True)
    return [values[row] for row in rows] if isinstance(values, list) else values[rows]


def concatenate(parts: Sequence[Any]) -> Any:
    """Join runs of rows, which are all lists, all arrays or all pandas objects."""
    if isinstance(parts[0], list):
        return [value for part in parts for value in part]
    if isinstance(parts[0], pd.Series) and all(part.dtype == np.float64 for part in parts):
        joined = np.concatenate([part.values for part in parts])
        return pd.Series(joined, name=parts[0].name, copy=False)
    if isinstance(parts[0], pd.Series | pd.DataFrame):
        return pd.concat(parts, ignore_index=True)
    if isinstance(parts[0], pd.api.extensions.ExtensionArray):
        return concatenate([pd.Series(part) for part in parts]).array
    return parts[0].append(parts[1:]) if isinstance(parts[0], pd.Index) else np.concatenate(parts)


def same_values(first: Any, second: Any) -> bool:
    """Return whether two results are equal up to rounding, with the same values missing.

    If they are frames, the second may lack columns, as the dummies of fewer rows do.
    """
    if isinstance(first, pd.DataFrame) and isinstance(second, pd.DataFrame):
        if not second.columns.isin(first.columns).all():
            return False
        first = first if first.columns.equals(second.columns) else first[second.columns]
    a, b = np.asarray(_unwrapped(first)), np.asarray(_unwrapped(second))
    if a.shape != b.shape or not a.size:
        return a.shape == b.shape
    if a.dtype.kind == "f" and b.dtype.kind in "biuf":
        if (a == b).all():
            return True
        tolerance = float(np.finfo(a.dtype).eps) ** 0.6
        floor = 1e-3 * tolerance * np.abs(a[np.isfinite(a)]).max(initial=0)
        return np.allclose(a, b, tolerance, floor, equal_nan=True)
    known = ~np.asarray(pd.isna(a))
    return np.array_equal(known, ~np.asarray(pd.isna(b))) and bool(np.all(a[known] == b[known]))


def same_but_for_codes(first: Any, second: Any) -> bool:
    """Return whether two results are equal, or are different codes for the same groups."""
    if same_values(first, second):
        return True
    a, b = np.asarray(first), np.asarray(second)
    if a.dtype.kind not in "iu" or a.shape != b.shape or a.ndim != 1:
        return False
    codes, distinct = pd.factorize(a)
    return 2 * len(distinct) <= len(a) and np.array_equal(codes, pd.factorize(b)[0])


def agrees(
    compute: Compute, whole: Any, rows: Array, same: Callable[[Any, Any], bool] = same_values
) -> bool:
    """Return whether some rows by themselves give what they gave in `whole`, and no error."""
    try:
        with np.errstate(all="ignore"):
            return same(take(_unwrapped(whole), rows), compute(rows))
    except Exception:  # The function is the caller's, and can raise anything.
        return False


def treats_rows_alone(compute: Compute, whole: Any, inputs: Sequence[Any] = ()) -> bool:
    """Return whether each row's value in `whole` seems to depend on that row only."""
    if len(whole) < 2:
        return True
    singles, halves = _trials(whole, inputs, 0)
    parts = *(np.array([row]) for row in singles), *halves
    return all(_holds_on(compute, whole, inputs, rows) for rows in parts)


def _trials(whole: Any, inputs: Sequence[Any], shared: int) -> tuple[set[int], list[Array]]:
    """Return the single rows and the halves on which a dependence is likeliest to show.

    The halves are of low and of high values, so that each lacks something that a mean, a rank or a
    list of levels needs. They run last row first, which upsets whatever depends on position. The
    first `shared` rows are in both.
    """
    keys = [sort_key(values) for values in (*inputs, whole)]
    low, common = _lower_half(keys[0][shared:]), np.ones(shared, bool)
    halves = [np.concatenate([common, own]).nonzero()[0][::-1] for own in (low, ~low) if own.any()]
    return notable_rows(keys) | first_altered(inputs, whole), halves


def _holds_on(compute: Compute, whole: Any, inputs: Sequence[Any], rows: Array) -> bool:
    """Return whether some rows pass `agrees`, or cannot be tried by themselves."""
    # pandas cannot tell that a column is text if all of it is missing.
    texts = (np.asarray(values) for values in inputs if getattr(values, "dtype", None) == "O")
    return agrees(compute, whole, rows) or any(pd.isna(text[rows]).all() for text in texts)


def depends_on_order(compute: Compute, whole: Any, inputs: Sequence[Any]) -> bool:
    """Return whether a row's value in `whole` changes when the rows are reversed or shuffled.

    The shuffle begins with a row that was filled in, if there is one, so that none precedes it.
    """
    if not agrees(compute, whole, np.arange(len(whole))[::-1], same_but_for_codes):
        return True
    rows = np.random.default_rng(0).permutation(len(whole))
    for row in first_altered(inputs, whole):
        rows = np.roll(rows, -int((rows == row).argmax()))
    return not agrees(compute, whole, rows, same_but_for_codes)


def sort_key(values: Any) -> Array:
    """Return a number for each row, which differs between rows whose values do."""
    if not isinstance(values := _unwrapped(values), pd.Series | pd.Categorical | pd.Index):
        values = np.asarray(values, object if isinstance(values, list) else None)
        values = values.reshape(len(values), -1)[:, -1] if values.size else np.zeros(len(values))
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf":
        return np.asarray(values)
    try:
        codes = np.asarray(pd.factorize(values, sort=values.dtype.kind in "Mm")[0])
    except TypeError:  # Lists, as from str.split, cannot be hashed.
        return np.zeros(len(values))
    return np.where(codes < 0, np.nan, codes) if codes.min() < 0 else codes


def notable_rows(keys: Iterable[Array]) -> set[int]:
    """Return the rows that hold each column's least value, its greatest and its first gap."""
    rows = set()
    for column in keys:
        least = int(column.argmin())  # or the first NaN
        if column[least] != column[least]:
            rows.add(least)
            column = np.where(np.isnan(column), np.fmax.reduce(column), column)
            least = int(column.argmin())
        rows |= {least, int(column.argmax())}
    return rows


def first_altered(inputs: Sequence[Any], result: Any) -> set[int]:
    """Return the first row, if any, at which a result has a value that its first input had not."""
    if not inputs or isinstance(result, list):
        return set()
    before, after = np.asarray(_unwrapped(inputs[0])), np.asarray(_unwrapped(result))
    kinds = {before.dtype.kind, after.dtype.kind}
    if before.ndim != 1 or after.ndim != 1 or kinds not in ({"f"}, {"O"}):
        return set()
    altered = pd.notna(after)
    try:
        np.not_equal(before, after, out=altered, where=altered)
    except (TypeError, ValueError):  # The objects may be anything.
        return set()
    return {int(altered.argmax())} if altered.any() else set()


def _lower_half(key: Array) -> Array:
    """Return a mask of about half the rows: the low ones or, if all are alike, the first."""
    probes = np.sort(key[:: 1 + len(key) // _PROBES])
    middle = probes[(np.count_nonzero(probes == probes) - 1) // 2]
    for low in key <= middle, key < middle:
        if low.any() and not low.all():
            return np.asarray(low)
    return np.arange(len(key)) < len(key) // 2


@dataclass
class ProbeRows:
    """A call's inputs and its result at a few of the fit's rows, to try new rows beside."""

    inputs: list[Any]
    result: Any
    #: The rows that have given their own values alone, and so need not be tried again.
    passed: set[int] = field(default_factory=set)

    @classmethod
    def of(cls, inputs: Sequence[Any], result: Any) -> "ProbeRows":
        """Return the sample of rows that are evenly spread or notable."""
        spread = (i * (len(result) - 1) // (_SPREAD - 1) for i in range(_SPREAD))
        rows = np.array(sorted({*spread, *notable_rows(map(sort_key, (*inputs, result)))}))
        return cls([take(values, rows) for values in inputs], take(result, rows))

    def holds_for(self, function: Callable[[list[Any]], Any]) -> bool:
        """Return whether a function of the inputs gives the result, treating each row alone."""
        return treats_rows_alone(partial(self._compute, function), self.result, self.inputs)

    def _compute(self, function: Callable[[list[Any]], Any], rows: Array) -> Any:
        return function([take(values, rows) for values in self.inputs])

    def holds_beside(self, new: "ProbeRows", function: Callable[[list[Any]], Any]) -> bool:
        """Return whether these rows and new ones keep their values when they are mixed."""
        if len(new.inputs) != len(self.inputs) or _labels(new.result) != _labels(self.result):
            return False
        pairs = [_alike(*pair) for pair in zip(self.inputs, new.inputs, strict=True)]
        if None in pairs:  # Libraries may give two tables dtypes that do not mix.
            return self.holds_for(function) and new.holds_for(function)
        results = [_unwrapped(self.result), _unwrapped(new.result)]
        if _alike(*results) is None:
            results = [np.asarray(result, object) for result in results]
        both = ProbeRows([concatenate(pair) for pair in pairs if pair], concatenate(results))
        compute, count = partial(both._compute, function), len(self.result)
        singles, halves = _trials(both.result, both.inputs, count)
        parts = *(np.array([row]) for row in singles - self.passed), *halves
        if holds := all(_holds_on(compute, both.result, both.inputs, rows) for rows in parts):
            self.passed.update(row for row in singles if row < count)
        return holds


def _labels(result: Any) -> tuple[Any, ...]:
    """Return the names of a frame's columns, or the shape of an array's rows."""
    if isinstance(result, pd.DataFrame):
        return tuple(result.columns)
    return tuple(getattr(result, "shape", ())[1:])


def _alike(old: Any, new: Any) -> list[Any] | None:
    """Return two runs of a column in forms that can be joined without changing type, or None."""
    if type(old) is not type(new):
        return None
    if not hasattr(old, "dtype"):
        return [old, new]
    if isinstance(new.dtype, pd.CategoricalDtype) and old.dtype != new.dtype:
        has_all = hasattr(old.dtype, "categories") and set(old.dtype.categories) <= set(
            new.dtype.categories
        )
        return [old.astype(new.dtype), new] if has_all else None
    if isinstance(old, np.ndarray):
        return [old, new] if old.dtype.kind == new.dtype.kind else None
    return [old, new] if old.dtype == new.dtype else None


def checksum(column: Any) -> tuple[int, int]:
    """Return numbers by which a term's input can be recognised again, in any process."""
    values = column.array if isinstance(column, pd.Series) else column
    values = np.asarray(getattr(values, "asi8", getattr(values, "codes", values)))
    probes = values[:: 1 + len(values) // _PROBES]
    if values.dtype == object:
        return zlib.crc32(repr(probes.tolist()).encode()), 0
    return zlib.crc32(probes.tobytes()), int(values.view(f"u{values.itemsize}").sum())
