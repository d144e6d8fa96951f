"""Finding missing values, and the one that spoiled a pass. Kernels only show that there is one."""

from collections.abc import Callable, Iterable

import numpy as np

from fastreg_kernels.engine.vectors import all_finite

from ..support.errors import BadValueError
from ..support.jobs import LONG_RUN, map_runs
from .columns import Array, Columns

_CELLS = 1 << 18


def is_finite(values: Array) -> bool:
    """Return whether an array has no NaN and no infinity."""
    if values.dtype == np.float64 and values.size <= LONG_RUN and values.flags.c_contiguous:
        return bool(all_finite(values.size, values))
    if values.dtype.kind != "f" or values.size <= LONG_RUN:
        return values.dtype.kind != "f" or np.count_nonzero(np.isfinite(values)) == values.size
    return all(map_runs(len(values), lambda run: np.isfinite(values[run]).all(), LONG_RUN))


def nan_rows(values: Array) -> Array | None:
    """Return a mask of the rows that have a NaN, or None if none has."""
    if is_finite(values) or not (found := np.isnan(values)).any():
        return None
    return np.asarray(found if values.ndim == 1 else found.any(axis=1))


def union(masks: Iterable[Array | None]) -> Array | None:
    """Return the union of masks, of which None stands for an empty one."""
    total = None
    for mask in masks:
        if mask is not None:
            total = mask if total is None else total | mask
    return total


def incomplete_rows(arguments: Iterable[Columns | None]) -> Array | None:
    """Return a mask of the rows with NaN in any of some arguments, or None if there are none."""
    parts = (part.dense_part() if part.sparse else part for part in arguments if part)
    return union(nan_rows(block) for part in parts for block, _ in part.blocks)


def raise_first_fault(arguments: Iterable[Columns | None], nan_allowed: bool) -> None:
    """Raise for an infinity, a negative weight or a forbidden NaN, if there is one."""
    for columns in arguments:
        if columns is not None and columns.sparse:
            columns = columns.dense_part()
        if columns is None or not columns.count:
            continue
        step = _CELLS // columns.count + 1
        for start in range(0, columns.rows, step):
            values = columns.take(slice(start, start + step))
            bad = np.isinf(values) if nan_allowed else ~np.isfinite(values)
            if columns.argument == "weights":
                bad |= values < 0
            if bad.any():
                row, column = divmod(int(bad.argmax()), columns.count)
                raise BadValueError(_message(columns, start + row, column, values[row, column]))


def first_row(y: Columns, weights: Columns | None, test: Callable[[Array, Array], Array]) -> int:
    """Return the first row that passes a test of y's columns and the weight. There must be one."""
    step = _CELLS // y.count + 1
    for start in range(0, y.rows, step):
        rows = slice(start, start + step)
        found = test(y.take(rows), weights.take(rows)[:, 0] if weights else np.ones(1))
        if found.any():
            break
    return start + int(found.argmax())


def _message(columns: Columns, row: int, column: int, value: float) -> str:
    """Return the message for a value that is missing, infinite or negative."""
    place = columns.describe(row, column)
    if np.isnan(value):
        return missing_message(columns.argument, place)
    cause = "an infinite value" if np.isinf(value) else "a negative value"
    return f"{columns.argument} has {cause} ({value}) at {place}"


def missing_message(argument: str, place: str) -> str:
    """Return the message for a missing value in a fit that may not drop rows."""
    return (
        f"{argument} has a missing value (NaN) at {place}; "
        'pass missing="drop" to leave such rows out'
    )
