"""The value of a term on a table: columns of numbers, or the labels of a factor."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..data.codes import Labels
from ..data.columns import Array
from ..data.faults import nan_rows, union
from ..data.variables import Variable
from ..support.errors import BadValueError
from .functions import Categorical


class Numbers(NamedTuple):
    """Columns of numbers by name, in which NaN is missing."""

    columns: dict[str, Array]
    #: Whether they sum to one, so that the first must go if the design has a constant already.
    spanning: bool = False
    #: Whether they are one column of Booleans, as 0 and 1.
    boolean: bool = False


class Categories(NamedTuple):
    """The labels of a factor, with what `C()` says of how to code them."""

    labels: Labels
    contrasts: Any = None
    #: The only levels allowed, in order, if the formula lists them.
    levels: Any = None
    #: Whether the term asked for a factor. If not, the text may be numbers that were misread.
    requested: bool = False


Value = Numbers | Categories


def from_variable(
    label: str, variable: Variable, labelled: bool | None, fields: Any = None
) -> Value:
    """Return a column as labels or numbers. If `labelled` is None, text gives labels.

    `fields` name the columns of a matrix.
    """
    if variable.kind == "text" if labelled is None else labelled:
        return Categories(variable.labels)
    values = variable.numbers
    if values.ndim == 1:
        return Numbers({label: values}, False, variable.kind == "boolean")
    if values.ndim > 2:
        raise ValueError(f"{variable.place} must be a vector or a matrix, not shape {values.shape}")
    names = (f"{label}[{name}]" for name in fields or range(values.shape[1]))
    return Numbers(dict(zip(names, values.T, strict=True)))


def from_result(label: str, result: Any, rows: int, labelled: bool | None) -> Value:
    """Return the value of a term from whatever its code gave."""
    if isinstance(result, Categorical):
        labels = _to_variable(label, result.values, rows).labels
        return Categories(labels, result.contrasts, result.levels, True)
    notes = getattr(result, "__formulaic_metadata__", None)
    result = result.__wrapped__ if notes else result
    if isinstance(result, dict | pd.DataFrame):
        named = ((f"{label}[{key}]", column) for key, column in result.items())
        columns = {name: _to_variable(name, column, rows).numbers for name, column in named}
        return Numbers(columns, bool(notes and notes.spans_intercept))
    if notes and notes.kind.value == "categorical":
        labelled = True
    variable = _to_variable(label, result, rows)
    return from_variable(label, variable, labelled, notes and notes.column_names)


def _to_variable(label: str, result: Any, rows: int) -> Variable:
    """Return a term's result as a column, or raise ValueError if it does not fit the rows."""
    place = f"the term {label!r}"
    if isinstance(result, Variable):  # C(g), where nothing was computed
        return result
    if isinstance(result, str) or np.shape(result)[:1] != (rows,):
        found = f"shape {np.shape(result)}" if np.ndim(result) else f"{result!r:.40}"
        raise ValueError(f"{place} must give a value for each of {rows} rows, not {found}")
    if isinstance(result, pd.Series) and not is_numbered(result.index):
        raise ValueError(f"{place} changes the order or the index of the rows")
    return Variable(place, result)


def is_numbered(index: pd.Index) -> bool:
    """Return whether an index counts from 0, as those of a term's inputs do."""
    if isinstance(index, pd.RangeIndex) and (index.start, index.step) == (0, 1):
        return True
    return bool(index.equals(pd.RangeIndex(len(index))))


def bare_values(result: Any) -> Any:
    """Return what a term's code or one of its calls gave as an array or a frame, to compare."""
    if isinstance(result, Categorical):
        result = result.values
    if isinstance(result, Variable):
        return np.empty(0)
    if isinstance(result, dict):
        return np.column_stack([np.asarray(column) for column in result.values()])
    result = getattr(result, "__wrapped__", result)
    return result if isinstance(result, pd.DataFrame) else np.asarray(result)


def with_whole_levels(labels: Labels) -> Labels:
    """Return levels that were computed from whole numbers as 1 and 2, and not as 1.0 and 2.0."""
    if all(isinstance(level, float) and level.is_integer() for level in labels.levels):
        return labels._replace(levels=[int(level) for level in labels.levels])
    return labels


def carry_missing(value: Value, source: Variable) -> Value:
    """Return a value that is missing wherever its input is, even if it is such as `x > 0`.

    Raise if an infinite input gave NaN, which would pass for a missing value.
    """
    if isinstance(value, Numbers) and source.kind == "number" and not source.is_finite:
        for name, column in value.columns.items():
            rows = np.flatnonzero(np.isnan(column))
            if len(found := np.argwhere(np.isinf(source.numbers[rows]))):
                place = f"row {rows[found[0, 0]]}"
                raise BadValueError(f"{source.place} has an infinite value at {place}, in {name!r}")
    return with_missing(value, source.missing)


def with_missing(value: Value, absent: Array | None) -> Value:
    """Return a value that is also missing at the rows of a mask, if there is one."""
    if absent is None:
        return value
    if isinstance(value, Categories):
        codes = np.where(absent, -1, value.labels.codes)
        return value._replace(labels=value.labels._replace(codes=codes))
    return value._replace(
        columns={k: np.where(absent, np.nan, v) for k, v in value.columns.items()}
    )


def missing_rows(value: Value) -> Array | None:
    """Return a mask of the rows that lack a value, or None if there are none."""
    if isinstance(value, Numbers):
        return union(map(nan_rows, value.columns.values()))
    return value.labels.missing()
