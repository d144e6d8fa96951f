"""R⁻¹ and the standard errors of a narrow fit, each in a single call."""

import math

from ..engine.layout import RANK, USED, Layout
from ..engine.sweep import clear
from ..engine.triangular import unshift
from ..engine.vectors import inner
from ..jit import Floats, kernel, routine
from .cholesky import BLOCK_ROWS, invert_rows
from .factor import NEGLIGIBLE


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
    layout: Layout,
    state: Floats,
    weight: float,
    rows: int,
    factor: Floats,
    out: Floats,
    work: Floats,
) -> None:
    """Add weight·FᵀF to one response's meat, and write the standard errors in the caller's units.

    With no `rows`, F is the identity. The errors of aliased columns are NaN. `work` has the p
    scaled variances so far, and then room for R⁻¹.
    """
    p = layout.p
    variances, inverse = work, work + p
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


@routine
def unless_negligible(layout: Layout, state: Floats, squares: float) -> float:
    """Return a part of the first response's sum of squares, or 0 if it is mere rounding."""
    zero = NEGLIGIBLE * state[layout.length + layout.p]
    return 0.0 if squares <= zero * zero else squares


@kernel
def classic_errors(layout: Layout, state: Floats, absorbed: int, out: Floats, work: Floats) -> None:
    """Do `add_to_errors` for σ² times the identity, after so many `absorbed` effects."""
    df = state[layout.factor + layout.counts + USED] - state[RANK] - absorbed
    variance = unless_negligible(layout, state, state[layout.rss]) / df if df else math.nan
    clear(work, layout.p)
    add_to_errors(layout, state, variance, 0, work, out, work)
