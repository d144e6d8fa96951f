"""Predictions for a few new rows in one call, and the errors and limits of any predictions."""

import math

from ..engine.layout import Layout
from ..engine.readers import BLOCK, describe
from ..engine.sweep import Pass, clear, pass_once
from ..engine.vectors import all_finite, as_ints
from ..jit import Floats, Strided, kernel, traced
from ..jit.simd import Variables, fma, loop, splat, sqrt, when, where
from ..jit.target import WIDTH

#: Room for one block's descriptor and the counters of a pass.
DESCRIPTORS = 3 * BLOCK


@kernel
def predict_once(
    layout: Layout, state: Floats, x: Strided, reader: int, job: Pass, out: Floats, work: Floats
) -> bool:
    """Sweep one array of new rows, and return whether it fits the design and all came out finite.

    `work` has `DESCRIPTORS` floats before the usual workspace.
    """
    clear(work, DESCRIPTORS)
    descriptors, first = as_ints(work), layout.intercept
    if not describe(descriptors, x, reader, 0, first, x.rows, layout.p - first):
        return False
    pass_once(layout, descriptors, state, x.rows, job, out, work + DESCRIPTORS)
    return all_finite(x.rows, out)


@kernel
@traced
def fill_limits(
    start: int,
    stop: int,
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

    All are NaN where the mean is.
    """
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
