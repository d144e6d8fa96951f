"""The argument `frequencies`: how many times each row is repeated."""

from typing import Any

import numpy as np

from ..support.errors import BadValueError
from .columns import Array, to_vector

#: The role under which rows carry their frequencies.
FREQUENCIES = "frequencies"
#: Above this, floats cannot hold every whole number.
_MOST = 2.0**53


def to_counts(given: Any) -> tuple[Array, Any]:
    """Return the frequencies as integers, with −1 for a missing one, and any pandas index."""
    column = to_vector(FREQUENCIES, given)
    values = column.array[:].ravel()
    if values.dtype.kind in "iu" and len(values) and 0 <= values.min() <= values.max() < _MOST:
        return values.astype(np.int64), column.index
    values = column.vector()
    is_missing = np.isnan(values)
    is_sound = is_missing | ((values >= 0) & (values < _MOST) & (values == np.floor(values)))
    if not is_sound.all():
        row = is_sound.argmin()
        raise BadValueError(
            f"frequencies must be whole numbers from 0 up, but has {values[row]} at row {row}; "
            "for precisions or shares, use weights"
        )
    values[is_missing] = -1
    return values.astype(np.int64), column.index
