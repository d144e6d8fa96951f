"""The standard errors and limits of predictions."""

import math

from ..jit import Floats, kernel, traced
from ..jit.simd import fma, loop, splat, sqrt, where
from ..jit.target import WIDTH


@kernel
@traced
def fill_limits(
    count: int,
    multiple: float,
    variance: float,
    scale: float,
    sigma: float,
    mean: Floats,
    squares: Floats,
    se: Floats,
    lower: Floats,
    upper: Floats,
) -> None:
    """Write se = √(variance·squares) / scale, and mean ± multiple·√(se² + sigma²).

    All are NaN where the mean is. `se` may be `squares`.
    """
    for i in loop(0, count, WIDTH):
        centre, own = (x.load(i, count=count - i) for x in (mean, squares))
        error = where(centre == centre, sqrt(own * variance) / scale, math.nan)
        # The ratio keeps the squares from overflowing.
        larger, smaller = where(error > sigma, error, sigma), where(error > sigma, sigma, error)
        ratio = where(larger > 0.0, smaller / larger, smaller)
        half = larger * sqrt(fma(ratio, ratio, splat(1.0))) * multiple
        for out, value in (se, error), (lower, centre - half), (upper, centre + half):
            out.store(i, value, count - i)
