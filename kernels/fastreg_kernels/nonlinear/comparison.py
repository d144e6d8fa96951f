"""The check that a tape gives the same values as the Python function that it was traced from."""

import math

from ..jit import Bool, Floats, kernel, traced
from ..jit.simd import Variables, at_least, largest, loop, splat, sqrt, vector, where
from ..jit.target import WIDTH

#: Floats in which `compare` keeps the extremes so far. They start as −∞.
EXTREMES = 5


@kernel
@traced
def compare(
    count: int,
    real: Floats,
    traced: Floats,
    weights: Floats,
    weighted: bool,
    allowance: float,
    extremes: Floats,
) -> Bool:
    """Return whether these rows, with any earlier ones, agree to within rounding and `allowance`.

    Only rows where the tape has a value count. Neither a large baseline nor large values in rows
    of little weight can hide a difference.
    """
    peaks = Variables([splat(extremes[j]) for j in range(EXTREMES)])
    for i in loop(0, count, WIDTH):
        left = count - i
        value = traced.load(i, count=left)
        gap = abs(real.load(i, count=left) - value) - allowance
        gap = where(gap < math.inf, gap, math.inf)
        root = sqrt(weights.load(where(weighted, i, 0), count=where(weighted, left, 0)))
        known = (abs(value) < math.inf) & (vector(range(WIDTH)) < left)
        for j, x in enumerate((gap, value, -value, gap * root, abs(value) * root)):
            peaks[j] = where(known & (x > peaks[j]), x, peaks[j])
    gap, high, low, weighted_gap, weighted_size = found = [largest(peak) for peak in peaks]
    for j, peak in enumerate(found):
        extremes[j] = peak
    limit = 1e-9 * high + 1e-9 * low + 1e-13 * at_least(high, low)
    return (gap <= limit) & (weighted_gap <= 1e-9 * weighted_size)
