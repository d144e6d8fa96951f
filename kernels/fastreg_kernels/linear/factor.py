"""What every model does with its state: set it up, read R, and move the coefficients.

R is the triangular factor of the columns after each has been scaled by a power of two and had its
*shift*, a value near its mean, subtracted. A *pair* is a double-double number, high part first.
"""

import math

from ..engine.layout import EQUILIBRATED, PANEL, RECENTRED, Layout
from ..engine.readers import BLOCK, COUNT, DIGITS, FIRST
from ..engine.sweep import clear
from ..engine.triangular import solve, solve_transposed
from ..jit import Float, Floats, Int, Ints, kernel, routine, traced
from ..jit.simd import F64, Variables, fma, intrinsic, lift, loop, sqrt, vector, when, where
from ..maths import exact

# What a fit needs next.
CENTRE, QR_PASS, GRADIENT = range(3)
#: R is not finite, or a column's squares may have left the range of float64. The driver finds
#: the bad value or sets the scales, and sets EQUILIBRATED.
EQUILIBRATE = 3
DONE = 4

#: Rows whose means are the first shift.
CENTRE_ROWS = 64
#: Columns whose norms lie between 1 / SAFE and SAFE need no scaling.
SAFE = 1e60
#: Columns of float64 that are dependent to within this are aliased.
TOLERANCE = 1e-13
#: Relative to the response, anything smaller is the rounding of an exact zero.
NEGLIGIBLE = 1e-25


@kernel
@traced
def begin(layout: Layout, descriptors: Ints, state: Floats, alias: bool) -> Int:
    """Set up the state, and return the first pass. With `alias`, each dtype has its tolerance."""
    clear(state, layout.factor)
    for j in loop(layout.scale, layout.shift):
        state[j] = 1.0
    for b in loop(0, descriptors[0]):
        block = descriptors + (1 + BLOCK * b)
        twice_epsilon = ((1024 - block[DIGITS]) << 52).cast("bitcast", F64)
        rounding = where(alias, intrinsic("maxnum", twice_epsilon, TOLERANCE), TOLERANCE)
        for j in loop(block[FIRST], block[FIRST] + block[COUNT]):
            state[layout.tolerance + j] = rounding
    return where(layout.intercept != 0, CENTRE, QR_PASS)


@routine
@traced
def measure_columns(layout: Layout, state: Floats, end: int) -> Int:
    """Take the first columns' norms from R, and return what the fit needs next.

    That is EQUILIBRATE if a norm is extreme, QR_PASS if the shifts were so far from the means that
    they have been moved, and otherwise DONE.
    """
    r = state + layout.factor
    norm, rss = state + layout.norm, state + (layout.rss - layout.p)
    for c in loop(0, end):
        norm[c] = r[layout.tails + c]
    # From the bottom up, so that a response's sum passes through its residual sum of squares.
    for back in loop(0, layout.pivots):
        i = layout.pivots - 1 - back
        with when(i == layout.p - 1):
            for c in loop(layout.p, end):
                rss[c] = norm[c]
        row = r + i * layout.columns
        for c in loop(where(i < layout.intercept, end, i & -PANEL), end, PANEL):
            at = vector(range(PANEL)) + c
            entries = where((at >= i) & (at < end), row.load(c, PANEL), 0.0)
            norm.store(c, fma(entries, entries, norm.load(c, PANEL)))
    verdict = Variables([lift(DONE)])
    for c in loop(0, end):
        away = where(layout.intercept != 0, abs(r[c]), 0.0)
        mean = where(layout.intercept != 0, fma(state[layout.shift + c], r[0], r[c]), 0.0)
        centred = sqrt(norm[c])
        length = sqrt(fma(mean, mean, norm[c]))
        norm[c], state[layout.length + c] = where(c < layout.intercept, away, centred), length
        is_off_centre = (c > 0) & (away > 32.0 * centred) & (state[RECENTRED] == 0.0)
        verdict[0] = where(is_off_centre & (verdict[0] == DONE), QR_PASS, verdict[0])
        safe = (length > 1 / SAFE) & (length < SAFE) | (state[EQUILIBRATED] != 0.0)
        verdict[0] = where(safe, verdict[0], EQUILIBRATE)
    with when(verdict[0] == QR_PASS):
        state[RECENTRED] = 1.0
        for c in loop(1, end):
            state[layout.shift + c] += r[c] / r[0]
    return verdict[0]


@routine
@traced
def project(layout: Layout, state: Floats, gradient: Floats, shifted: bool, z: Floats) -> Float:
    """Set z to R⁻ᵀ times the gradient, and return z·z.

    The gradient is in double-double, and may already be that of the `shifted` columns.
    """
    for j in loop(0, layout.p):
        pair = gradient[2 * j], gradient[2 * j + 1]
        shift = where(shifted, 0.0, -state[layout.shift + j])
        high, low = exact.multiply_add(shift, (gradient[0], gradient[1]), pair)
        z[j] = high + low
    solve_transposed(layout, state, z)
    squares = Variables([lift(0.0)])
    for j in loop(0, layout.p):
        squares[0] = fma(z[j], z[j], squares[0])
    return squares[0]


@kernel
@traced
def move(layout: Layout, state: Floats, response: int, z: Floats) -> Float:
    """Move a response's coefficients by R⁻¹z, which replaces z.

    Returns the least of |coefficient| times its column's norm, over the columns that are kept.
    """
    solve(layout, state, z)
    p, unit = layout.p, state[layout.scale + layout.p + response]
    pairs, coef = state + (layout.coef_dd + 2 * response * p), state + (layout.coef + response * p)
    zero, least = NEGLIGIBLE * state[layout.length + p + response], Variables([lift(math.inf)])
    for back in loop(0, p):
        j = p - 1 - back
        exact.accumulate(pairs + 2 * j, 1.0, z[j], 0.0)
        with when((j > 0) & (layout.intercept != 0)):
            exact.accumulate(pairs, -state[layout.shift + j], z[j], 0.0)
        value, kept = pairs[2 * j], state[layout.inverse + j] != 0.0
        size = abs(value)
        value = where(size * state[layout.length + j] <= zero, 0.0, value)
        coef[j] = where(kept, value * state[layout.scale + j] / unit, math.nan)
        share = size * state[layout.norm + j]
        least[0] = where(kept & (share < least[0]), share, least[0])
    return least[0]
