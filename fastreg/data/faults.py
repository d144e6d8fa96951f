"""Finding the value that spoiled a pass. Kernels only show that there is one."""

from collections.abc import Callable, Iterable

import numpy as np

from ..support.errors import BadValueError
from .columns import Array, Columns

_CELLS = 1 << 18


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
