"""The standard errors and limits of predictions."""

import math

from ..jit import Floats, kernel, traced
from ..jit.simd import Variables, fma, loop, splat, sqrt, when, where
from ..jit.target import WIDTH


@kernel
@traced
def fill_limits(
    multiple: float,
    variance: float,
    scale: float,
    sigma: float,
    mean: Floats,
    squares: Floats,
    out: Floats,
    first: int,
    size: int,
    start: int,
    stop: int,
) -> None:
    """Write se = √(variance·squares) / scale, and mean ± multiple·√(se² + sigma²).

    `out` holds the errors, the lower limits and the upper ones, each of that `size`. All are NaN
    where the mean is. In these and in `mean`, the response begins at `first`.
    """
    mean, (se, lower, upper) = mean + first, (out + (first + j * size) for j in range(3))
    unit = 1.0 / scale  # which is a power of two
    for i in loop(start, stop, WIDTH):
        centre, own = (x.load(i, count=stop - i) for x in (mean, squares))
        error = where(centre == centre, sqrt(own * variance) * unit, math.nan)
        spread = Variables([error])
        with when(
            (sigma != 0.0) | (sigma != sigma)
        ):  # The ratio keeps the squares from overflowing.
            larger, smaller = where(error > sigma, error, sigma), where(error > sigma, sigma, error)
            ratio = smaller / larger
            spread[0] = larger * sqrt(fma(ratio, ratio, splat(1.0)))
        half = spread[0] * multiple
        for out, value in (se, error), (lower, centre - half), (upper, centre + half):
            out.store(i, value, stop - i)
