"""R⁻¹ and the standard errors of a narrow fit, each in a single call."""

import math

from ..engine.layout import Layout
from ..engine.triangular import unshift
from ..engine.vectors import inner
from ..jit import Floats, kernel
from .cholesky import BLOCK_ROWS, invert_rows


@kernel
def invert_narrow(layout: Layout, state: Floats, shifted: bool, inverse: Floats) -> None:
    """Write R⁻¹ for the scaled columns, which may be `shifted` too. Aliased rows are zero."""
    r, pivots = state + layout.factor, state + layout.inverse
    for start in range(0, layout.p, BLOCK_ROWS):
        invert_rows(layout.p, layout.columns, r, pivots, start, inverse)
    if not shifted:
        unshift(layout, state, inverse)


@kernel
def add_to_errors(
    layout: Layout, state: Floats, weight: float, rows: int, factor: Floats, out: Floats
) -> None:
    """Add weight·FᵀF to one response's meat, and write the standard errors in the caller's units.

    With no `rows`, F is the identity. `out` starts as zeros. It holds the p errors, which are NaN
    for aliased columns, then the scaled variances so far, and then room for R⁻¹.
    """
    p = layout.p
    variances, inverse = out + p, out + 2 * p
    invert_narrow(layout, state, False, inverse)
    for j in range(p):
        own = inverse + j * p
        squares = 0.0 if rows else inner(p, own, own)
        for i in range(rows):
            product = inner(p, factor + i * p, own)
            squares += product * product
        variances[j] += weight * squares
        unit = state[layout.scale + j] / state[layout.scale + p]
        out[j] = math.sqrt(variances[j]) * unit if state[layout.inverse + j] else math.nan
