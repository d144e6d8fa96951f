"""Rows that each stand for several identical copies.

The rows' weights have the frequencies multiplied in, so every weighted sum is already that of the
copies. What is left is to count the copies, and to divide a row's outputs among them. The functions
here take rows in memory, or one chunk.
"""

from typing import Any

import numpy as np

from ..data.columns import Array
from ..data.frequencies import FREQUENCIES
from .base import Rows


def are_repeated(rows: Rows) -> bool:
    """Return whether rows of any kind have frequencies."""
    return FREQUENCIES in rows.roles


def copies(rows: Rows, some: Any = slice(None)) -> Any:
    """Return the frequencies of some rows, or 1 if they have none.

    A row of frequency 0 counts as one copy of zero weight.
    """
    return np.maximum(rows.roles[FREQUENCIES][0].codes[some], 1.0) if are_repeated(rows) else 1.0


def per_copy(values: Array, rows: Rows, power: float = 1, some: Any = slice(None)) -> Array:
    """Make values that go as a power of the weight into those of one copy, in place.

    The rows lie along their last axis.
    """
    if are_repeated(rows) and values.size:
        values /= copies(rows, some) ** power
    return values


def precisions(rows: Rows) -> Array:
    """Return the weight of one copy of each row, as the caller gave it."""
    return per_copy(rows.row_weights(), rows)


def count_present(rows: Rows, chosen: Array) -> int:
    """Return the number of rows in a mask, less those of frequency 0."""
    is_present = rows.roles[FREQUENCIES][0].codes != 0 if are_repeated(rows) else True
    return int(np.count_nonzero(chosen & is_present))


def count_rows(rows: Rows, chosen: Array) -> int:
    """Return the number of rows in a mask, with all their copies."""
    return int(copies(rows, chosen).sum() if are_repeated(rows) else np.count_nonzero(chosen))
