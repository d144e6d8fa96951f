"""The decisions of a least-squares fit, as a state machine that asks for one pass at a time.

    CENTRE → QR_PASS → (EQUILIBRATE) → (QR_PASS about a better centre) → (GRADIENT, repeated) → DONE

GRADIENT passes are iterative refinement by the corrected seminormal equations (Björck, 1987):
coef += (RᵀR)⁻¹ XᵀW r, with the gradient in double-double. Each gains about −log₁₀(κε) digits.
"""

import math

from ..engine.layout import CONDITION, STEPS, UNREFINED, Layout
from ..engine.rank import find_rank, sensitivities, spread
from ..engine.sweep import Pass, pass_once
from ..jit import Bool, Floats, Ints, kernel, routine, traced
from ..jit.simd import Variables, fma, intrinsic, loop, sqrt
from .factor import (
    CENTRE,
    CENTRE_ROWS,
    DONE,
    GRADIENT,
    NEGLIGIBLE,
    QR_PASS,
    begin,
    measure_columns,
    move,
    project,
)

#: Columns are dependent, and aliasing was not wanted. R is intact.
SINGULAR = DONE + 1

# Options. With FINAL, no model will put other coefficients into the state, so it may say UNREFINED.
ALIAS, ALWAYS_REFINE, FINAL = 1, 2, 4

EPSILON = 2.0**-53
#: Refine when a coefficient's estimated relative error is larger.
WANTED = 1e-12
#: A coefficient that explains a smaller share of the response is judged as if it explained this.
FLOOR = 1e-2
_MAX_STEPS = 10


@traced
def _is_doubtful(layout: Layout, state: Floats, z: Floats, response: int) -> Bool:
    """Return whether first-order estimates of the rounding in R call for iterative refinement."""
    pairs, norm = state + (layout.coef_dd + 2 * response * layout.p), state + layout.norm
    residual, y = sqrt(state[layout.rss + response]), norm[layout.p + response]
    squares = Variables([y * y])
    for j in loop(layout.intercept, layout.p):
        part = pairs[2 * j] * norm[j]
        squares[0] = fma(part, part, squares[0])
    terms = sqrt(squares[0])
    doubtful = Variables([residual < 1e-6 * terms])  # then sigma has under ten digits
    for j in loop(0, layout.p):
        error = EPSILON * fma(terms, spread(z, j, 0), residual * spread(z, j, 1))
        size = intrinsic("maxnum", abs(pairs[2 * j]), FLOOR * y / norm[j])
        doubtful[0] |= error > WANTED * size
    return doubtful[0]


@routine
def _after_qr(layout: Layout, state: Floats, work: Floats, options: int) -> int:
    """Find the rank and the coefficients from a new R, and return the next pass."""
    r, p = state + layout.factor, layout.p
    verdict = measure_columns(layout, state, p + layout.k)
    if verdict != DONE:
        return verdict
    z = work + p
    if not find_rank(layout, state, z, options & ALIAS):
        return SINGULAR
    always, refine = options & ALWAYS_REFINE, False
    settled = UNREFINED if options & FINAL else 0.0
    if not always:
        sensitivities(layout, state, z)
    for response in range(layout.k):
        _gather(work, r + (p + response), layout.columns, p)
        state[layout.coef_dd + 2 * response * p] = state[layout.shift + p + response]
        move(layout, state, response, work)
        doubtful = always != 0 or _is_doubtful(layout, state, z, response)
        state[layout.moved + response] = math.inf if doubtful else settled
        refine |= doubtful
    return GRADIENT if refine else DONE


@traced
def _gather(to: Floats, x: Floats, stride: int, count: int) -> None:
    """Copy strided values into a contiguous vector."""
    for i in loop(0, count):
        to[i] = x[i * stride]


@routine
def _after_gradient(layout: Layout, state: Floats, z: Floats) -> int:
    """Take one step of iterative refinement for each response, and return the next pass."""
    p, again = layout.p, False
    for response in range(layout.k):
        if state[layout.moved + response] <= 0:
            continue
        gradient = state + (layout.gradient + 2 * response * (p + 1))
        squares, gain = gradient[2 * p], project(layout, state, gradient, False, z)
        if gain < state[layout.moved + response]:  # Otherwise it has stalled.
            least = move(layout, state, response, z)
            zero = NEGLIGIBLE * state[layout.length + p + response]
            perfect = squares <= zero * zero
            state[layout.rss + response] = 0.0 if perfect | (gain > squares) else squares - gain
            # What is left is about κε times this step, and κ times that in the coefficients.
            left = 4 * state[CONDITION] * state[CONDITION] * math.sqrt(gain)
            done = (left <= least + zero / EPSILON) & (perfect | (gain <= 1e-2 * squares))
            state[layout.moved + response] = 0.0 if done else gain
            again |= not done
    state[STEPS] += 1
    return GRADIENT if again & (state[STEPS] < _MAX_STEPS) else DONE


@kernel
def advance(layout: Layout, state: Floats, work: Floats, finished: int, options: int) -> int:
    """Take in the pass that has `finished`, and return the next."""
    if finished == CENTRE:
        return QR_PASS
    if finished == GRADIENT:
        return _after_gradient(layout, state, work)
    return _after_qr(layout, state, work, options)


@kernel
def run(
    layout: Layout,
    descriptors: Ints,
    state: Floats,
    rows: int,
    options: int,
    centre: Pass,
    qr: Pass,
    gradient: Pass,
    work: Floats,
) -> int:
    """Drive a small fit on this thread until it needs Python. See `pass_once` for the checksum."""
    stage = begin(layout, descriptors, state, options & ALIAS)
    while stage <= GRADIENT:
        job, stop, total = qr, rows, layout.factor
        if stage == CENTRE:
            job, stop, total = centre, min(rows, CENTRE_ROWS), layout.shift
        elif stage == GRADIENT:
            job, total = gradient, layout.gradient
        pass_once(layout, descriptors, state, stop, job, state + total, work)
        stage = advance(layout, state, work, stage, options)
    return stage
