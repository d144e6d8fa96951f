"""The decisions of a least-squares fit, as a state machine that asks for one pass at a time.

    CENTRE → FOLD → (SURVEY) → (FOLD about a better centre) → (GRADIENT, repeated) → DONE

GRADIENT passes are iterative refinement by the corrected seminormal equations (Björck, 1987):
coef += (RᵀR)⁻¹ XᵀW r, with the gradient in double-double. Each gains about −log₁₀(κε) digits.
"""

import math

from ..engine import exact
from ..engine.layout import CONDITION, RECENTRED, STEPS, SURVEYED, Layout
from ..engine.rank import find_rank, sensitivities, spread
from ..engine.readers import BLOCK, COUNT, DIGITS, FIRST
from ..engine.sweep import Pass, clear, sweep
from ..engine.team import CHECKSUM, NEXT
from ..engine.triangular import solve, solve_transposed
from ..jit import Floats, Ints, kernel, routine, traced
from ..jit.simd import F64, Variables, fma, intrinsic, lift, loop, sqrt, when, where

CENTRE, FOLD, GRADIENT = range(3)
#: R is not finite, or a column's squares may have left the range of float64. The driver finds
#: the bad value or sets the scales, and sets SURVEYED.
SURVEY = 3
DONE = 4
#: Columns are dependent, and aliasing was not wanted. R is intact.
SINGULAR = 5

# Options.
ALIAS, ALWAYS_REFINE = 1, 2

#: Rows whose means are the first shift.
CENTRE_ROWS = 64
#: Columns whose norms lie between 1 / SAFE and SAFE need no scaling.
SAFE = 1e60
#: Columns of float64 that are dependent to within this are aliased.
TOLERANCE = 1e-13
#: Relative to the response, anything smaller is the rounding of an exact zero.
NEGLIGIBLE = 1e-25
_EPSILON = 2.0**-53
#: Refine when a coefficient's estimated relative error is larger.
_WANTED = 1e-12
#: A coefficient that explains a smaller share of the response is judged as if it explained this.
_FLOOR = 1e-2
_MAX_STEPS = 10


@traced
def _begin(layout: Layout, table: Ints, state: Floats, options: int) -> None:
    clear(state, layout.factor)
    for j in loop(layout.scale, layout.shift):
        state[j] = 1.0
    for b in loop(0, table[0]):
        block = table + (1 + BLOCK * b)
        twice_epsilon = ((1024 - block[DIGITS]) << 52).cast("bitcast", F64)
        rounding = where(
            (options & ALIAS) != 0, intrinsic("maxnum", twice_epsilon, TOLERANCE), TOLERANCE
        )
        for j in loop(block[FIRST], block[FIRST] + block[COUNT]):
            state[layout.tolerance + j] = rounding


@kernel
def begin(layout: Layout, table: Ints, state: Floats, options: int) -> int:
    """Set up the state, and return the first pass."""
    _begin(layout, table, state, options)
    return CENTRE if layout.intercept else FOLD


@traced
def _measure(layout: Layout, state: Floats) -> int:
    """Take each column's norms from R. Returns SURVEY, FOLD for a poor centre, or DONE."""
    r, end = state + layout.factor, layout.p + layout.k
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
        for c in loop(where(i < layout.intercept, end, i), end):
            norm[c] = fma(row[c], row[c], norm[c])
    verdict = Variables([lift(DONE)])
    for c in loop(0, end):
        away = where(layout.intercept != 0, intrinsic("fabs", r[c]), 0.0)
        mean = where(layout.intercept != 0, fma(state[layout.shift + c], r[0], r[c]), 0.0)
        spread_ = sqrt(norm[c])
        length = sqrt(fma(mean, mean, norm[c]))
        norm[c], state[layout.length + c] = where(c < layout.intercept, away, spread_), length
        poor = (c > 0) & (away > 32.0 * spread_) & (state[RECENTRED] == 0.0)
        verdict[0] = where(poor & (verdict[0] == DONE), FOLD, verdict[0])
        safe = (length > 1 / SAFE) & (length < SAFE) | (state[SURVEYED] != 0.0)
        verdict[0] = where(safe, verdict[0], SURVEY)
    return verdict[0]


@routine
@traced
def _move(layout: Layout, state: Floats, response: int, z: Floats) -> float:
    """Move a response's coefficients by R⁻¹z. Returns the least that any of them explains."""
    solve(layout, state, z)
    p, unit = layout.p, state[layout.scale + layout.p + response]
    pairs, coef = state + (layout.exact + 2 * response * p), state + (layout.coef + response * p)
    zero, least = NEGLIGIBLE * state[layout.length + p + response], Variables([lift(math.inf)])
    for back in loop(0, p):
        j = p - 1 - back
        exact.accumulate(pairs + 2 * j, 1.0, z[j], 0.0)
        with when((j > 0) & (layout.intercept != 0)):
            exact.accumulate(pairs, -state[layout.shift + j], z[j], 0.0)
        value, kept = pairs[2 * j], state[layout.inverse + j] != 0.0
        size = intrinsic("fabs", value)
        value = where(size * state[layout.length + j] <= zero, 0.0, value)
        coef[j] = where(kept, value * state[layout.scale + j] / unit, math.nan)
        share = size * state[layout.norm + j]
        least[0] = where(kept & (share < least[0]), share, least[0])
    return least[0]


@traced
def _is_doubtful(layout: Layout, state: Floats, z: Floats, response: int) -> bool:
    """Whether first-order estimates of the fold's rounding call for refinement."""
    pairs, norm = state + (layout.exact + 2 * response * layout.p), state + layout.norm
    residual, y = sqrt(state[layout.rss + response]), norm[layout.p + response]
    squares = Variables([y * y])
    for j in loop(layout.intercept, layout.p):
        part = pairs[2 * j] * norm[j]
        squares[0] = fma(part, part, squares[0])
    terms = sqrt(squares[0])
    doubtful = Variables([residual < 1e-6 * terms])  # then sigma has under ten digits
    for j in loop(0, layout.p):
        error = _EPSILON * fma(terms, spread(z, j, 0), residual * spread(z, j, 1))
        size = intrinsic("maxnum", intrinsic("fabs", pairs[2 * j]), _FLOOR * y / norm[j])
        doubtful[0] |= error > _WANTED * size
    return doubtful[0]


@routine
def _after_fold(layout: Layout, state: Floats, work: Floats, options: int) -> int:
    verdict, r, p = _measure(layout, state), state + layout.factor, layout.p
    if verdict == FOLD:
        state[RECENTRED] = 1
        _recentre(layout, state)
    if verdict != DONE:
        return verdict
    z = work + p
    if not find_rank(layout, state, z, options & ALIAS):
        return SINGULAR
    refine = options & ALWAYS_REFINE
    if not refine:
        sensitivities(layout, state, z)
    for response in range(layout.k):
        _gather(work, r + (p + response), layout.columns, p)
        state[layout.exact + 2 * response * p] = state[layout.shift + p + response]
        state[layout.moved + response] = math.inf
        _move(layout, state, response, work)
        if not refine:
            refine = _is_doubtful(layout, state, z, response)
    return GRADIENT if refine else DONE


@traced
def _recentre(layout: Layout, state: Floats) -> None:
    for c in loop(1, layout.p + layout.k):
        state[layout.shift + c] += state[layout.factor + c] / state[layout.factor]


@traced
def _gather(to: Floats, x: Floats, stride: int, count: int) -> None:
    for i in loop(0, count):
        to[i] = x[i * stride]


@traced
def _project(layout: Layout, state: Floats, gradient: Floats, z: Floats) -> float:
    """Set z to R⁻ᵀ times the gradient of the shifted problem, and return z·z."""
    for j in loop(0, layout.p):
        pair = gradient[2 * j], gradient[2 * j + 1]
        high, low = exact.multiply_add(-state[layout.shift + j], (gradient[0], gradient[1]), pair)
        z[j] = high + low
    solve_transposed(layout, state, z)
    squares = Variables([lift(0.0)])
    for j in loop(0, layout.p):
        squares[0] = fma(z[j], z[j], squares[0])
    return squares[0]


@routine
def _after_gradient(layout: Layout, state: Floats, z: Floats) -> int:
    p, again = layout.p, False
    for response in range(layout.k):
        gradient = state + (layout.gradient + 2 * response * (p + 1))
        squares, gain = gradient[2 * p], _project(layout, state, gradient, z)
        if gain < state[layout.moved + response]:  # Otherwise it has stalled, or is finished.
            least = _move(layout, state, response, z)
            zero = NEGLIGIBLE * state[layout.length + p + response]
            perfect = squares <= zero * zero
            state[layout.rss + response] = 0.0 if perfect | (gain > squares) else squares - gain
            # What is left is about κε times this step, and κ times that in the coefficients.
            left = 4 * state[CONDITION] * state[CONDITION] * math.sqrt(gain)
            done = (left <= least + zero / _EPSILON) & (perfect | (gain <= 1e-2 * squares))
            state[layout.moved + response] = 0.0 if done else gain
            again |= not done
    state[STEPS] += 1
    return GRADIENT if again & (state[STEPS] < _MAX_STEPS) else DONE


@kernel
def advance(layout: Layout, state: Floats, work: Floats, finished: int, options: int) -> int:
    """Take in the pass that has `finished`, and return the next."""
    if finished == CENTRE:
        return FOLD
    if finished == GRADIENT:
        return _after_gradient(layout, state, work)
    return _after_fold(layout, state, work, options)


@kernel
def run(
    layout: Layout,
    table: Ints,
    state: Floats,
    rows: int,
    options: int,
    centre: Pass,
    fold: Pass,
    gradient: Pass,
    work: Floats,
) -> int:
    """Drive a small fit on this thread until it needs Python. The checksum is left in table[-1]."""
    stage, team = begin(layout, table, state, options), table + (1 + BLOCK * table[0])
    while stage <= GRADIENT:
        job, stop, total = fold, rows, layout.factor
        if stage == CENTRE:
            job, stop, total = centre, min(rows, CENTRE_ROWS), layout.shift
        elif stage == GRADIENT:
            job, total = gradient, layout.gradient
        team[NEXT] = team[CHECKSUM] = 0
        sweep(layout, table, state, job, 0, stop, stop, state + total, team, work)
        stage = advance(layout, state, work, stage, options)
    return stage
