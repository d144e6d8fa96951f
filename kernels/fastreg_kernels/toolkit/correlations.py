"""Checking a covariance matrix while it is turned into correlations."""

import math

from ..engine.sweep import clear
from ..jit import Floats, Ints, kernel

#: Smaller correlations are taken as zero, since their products would be slow subnormal numbers.
_TINY = 1e-100
#: Columns that are taken together, so that the rows which mirror them stay in cache.
_SPAN = 16


@kernel
def fill_band(
    count: int,
    used: Ints,
    units: Floats,
    matrix: Floats,
    down: int,
    across: int,
    tolerance: float,
    out: Floats,
    pitch: int,
    first: int,
    end: int,
) -> int:
    """Write some rows of the upper triangle for the `used` rows and columns, times their `units`.

    Return i·`count` + j for the first entry that is not finite or not symmetric, or else `count`².
    The matrix has the strides `down` and `across`, and `out` has rows of `pitch` floats.
    """
    fault = count * count
    for i in range(first, end):
        clear(out + (i * pitch + first), i - first)
    for left in range(first, count, _SPAN):
        for i in range(first, end):
            row, column, unit = matrix + used[i] * down, matrix + used[i] * across, units[i]
            for j in range(max(left, i), min(left + _SPAN, count)):
                own, mirror = row[used[j] * across], column[used[j] * down]
                found = own * units[j] * unit
                out[i * pitch + j] = 0.0 if abs(found) < _TINY else found
                if (own != mirror) | (not abs(found) < math.inf):
                    is_sound = abs(mirror * units[j] * unit - found) <= tolerance
                    fault = fault if is_sound else min(fault, i * count + j)
    return fault
