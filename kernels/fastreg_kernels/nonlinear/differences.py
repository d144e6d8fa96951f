"""Choosing and checking the steps of a finite-difference Jacobian. Python calls the model.

`columns` holds f and then a column for each parameter, of `rows` floats each. `points` holds two
points for each parameter, at which the model is to be called: the second only if it is `CENTRAL`.

A step balances rounding against curvature. Both are judged by how far the model moves, so neither
a parameter's units nor its distance from zero matters.
"""

import math

from ..engine.layout import Layout
from ..engine.vectors import copy
from ..irls import state as irls
from ..jit import Float, Floats, Ints, kernel, routine, traced
from ..jit.simd import at_least, fma, largest, loop, sqrt, total, vector, where, zeros
from ..jit.target import WIDTH
from . import state as s
from .review import SLOW

# Notes: these five for the model, then the rest for each parameter. All start as zero but EPSILON,
# and STARTS_IN_VALLEY for a fit that goes on from another's minimum.
EPSILON, STARTS_IN_VALLEY, _SIZE, _SPREAD, _WIDEST = range(5)
HEAD = 5
_SLOPE, _STEP, _WAY, _TRIES = range(4)
NOTES = 4
_CENTRAL, _ABOVE, _BELOW = range(3)

#: A step that turns out this many times too long or short is taken again.
_WRONG = 300.0
#: Where a column keeps less than this of its length, a forward difference has too few digits.
_ILL_CONDITIONED = 1e-2


@routine
@traced
def _norm(rows: int, x: Floats, origin: float, known: Floats) -> Float:
    """Return the norm of x − origin, over the rows in the fit: those where `known` is finite."""
    peak, sums = zeros(1), zeros(1)
    for scaled in (False, True):
        factor = 1.0 / at_least(largest(peak[0]), 1e-300)
        for i in loop(0, rows, WIDTH):
            used = (abs(known.load(i, count=rows - i)) < math.inf) & (
                vector(range(WIDTH)) < rows - i
            )
            value = where(used, abs(x.load(i, count=rows - i) - origin), 0.0)
            if scaled:
                sums[0] = fma(value * factor, value * factor, sums[0])
            else:
                peak[0] = at_least(peak[0], value)
    return sqrt(total(sums[0])) / factor


@traced
def _divide_difference(rows: int, x: Floats, f: Floats, share: float, step: float) -> None:
    """Turn x into (x − f) / step or, if `share` is 0, into x / step."""
    for i in loop(0, rows, WIDTH):
        base = where(share != 0.0, f.load(i, count=rows - i), 0.0)
        x.store(i, (x.load(i, count=rows - i) - base) / step, rows - i)


@routine
def _best_step(notes: Floats, own: Floats, at: float) -> float:
    """Return the step that balances rounding and truncation (Gill, Murray and Wright, 1981)."""
    epsilon, power = notes[EPSILON], 1 / 3 if own[_WAY] == _CENTRAL else 1 / 2
    if not (0 < own[_SLOPE] < math.inf and notes[_SIZE] > 0):
        return epsilon**power * (abs(at) if at else 1.0)
    # Over `reach` the model changes shape, and over `noise` it moves by its own rounding.
    reach, noise = notes[_SPREAD] / own[_SLOPE], epsilon * notes[_SIZE] / own[_SLOPE]
    if abs(at) > 100 * noise / epsilon**power:
        reach = min(reach, abs(at))
    return max(reach * (noise / reach) ** power, 1e-15 * abs(at))


@routine
def _place(layout: Layout, state: Floats, own: Floats, points: Floats, j: int) -> int:
    """Set parameter j's points, inside its bounds. Returns j, or ~j if both are needed."""
    p, at, step = layout.p, state[layout.coef + j], own[_STEP]
    above = min(at + step, state[s.vector_at(layout, s.UPPER) + j])
    below = max(at - step, state[s.vector_at(layout, s.LOWER) + j])
    if (own[_WAY] == _CENTRAL) & ((above != at + step) | (below != at - step)):
        own[_WAY] = _ABOVE
    if above - at < 0.5 * (at - below):
        own[_WAY] = _BELOW
    first = points + 2 * j * p
    copy(p, first, state + layout.coef)
    copy(p, first + p, state + layout.coef)
    first[j] = below if own[_WAY] == _BELOW else above
    first[p + j] = below if own[_WAY] == _CENTRAL else at
    return ~j if own[_WAY] == _CENTRAL else j


@kernel
def plan(
    layout: Layout,
    state: Floats,
    rows: int,
    columns: Floats,
    notes: Floats,
    points: Floats,
    todo: Ints,
) -> None:
    """Set the points for every parameter, and list them all in `todo`.

    Differences are forward ones, unless J is ill-conditioned and the fit is ending or slow.
    """
    controls, r, ill_conditioned = s.controls_of(layout, state), state + layout.factor, False
    for j in range(layout.p):
        norm = state[s.vector_at(layout, s.NORMS) + j]
        ill_conditioned |= r[j * (layout.columns + 1)] < _ILL_CONDITIONED * norm
    ending = controls.expected_decrement <= controls.covariance_tolerance * controls.objective
    notes[_SIZE] = _norm(rows, columns, 0.0, columns)
    spread = _norm(rows, columns, columns[rows // 2], columns)
    in_valley = (notes[STARTS_IN_VALLEY] != 0) | (ill_conditioned & (controls.steps > SLOW // 2))
    is_residual = (controls.steps != 0) & (state[s.total_at(layout) + irls.SIZE] == 0)
    if in_valley | is_residual:  # The model's terms cancel, and it is they that are rounded.
        for j in range(layout.p):
            term = notes[HEAD + NOTES * j + _SLOPE] * abs(state[layout.coef + j])
            if term < math.inf:
                notes[_SIZE], spread = max(notes[_SIZE], term), max(spread, term * is_residual)
    notes[_WIDEST] = max(notes[_WIDEST], spread)
    if not spread > 1e-6 * notes[_SIZE]:  # It is on a high baseline, or else it has gone flat.
        visible = notes[_WIDEST] > 1e4 * notes[EPSILON] * notes[_SIZE]
        spread = min(notes[_WIDEST], notes[_SIZE]) if visible else notes[_SIZE]
    notes[_SPREAD] = spread
    for j in range(layout.p):
        own = notes + (HEAD + NOTES * j)
        own[_WAY], own[_TRIES] = _CENTRAL if in_valley | (ill_conditioned & ending) else _ABOVE, 0
        own[_STEP] = _best_step(notes, own, state[layout.coef + j])
        todo[j] = _place(layout, state, own, points, j)


@kernel
def finish(
    layout: Layout,
    state: Floats,
    rows: int,
    columns: Floats,
    notes: Floats,
    points: Floats,
    todo: Ints,
    count: int,
) -> int:
    """Turn the first `count` of `todo` into derivatives. Returns how many remain to do again.

    A column holds the model at the first point, less that at the second if there is one.
    """
    p, again = layout.p, 0
    for i in range(count):
        j = max(todo[i], ~todo[i])
        own, x, at = notes + (HEAD + NOTES * j), columns + (j + 1) * rows, state[layout.coef + j]
        width, step = points[2 * j * p + j] - points[(2 * j + 1) * p + j], own[_STEP]
        _divide_difference(rows, x, columns, todo[i] >= 0, width if width else 1.0)
        own[_SLOPE], own[_TRIES] = _norm(rows, x, 0.0, columns), own[_TRIES] + 1
        redo = True
        if own[_SLOPE] == 0:
            own[_STEP], redo = step * 1e4, (width != 0) & (step < (1e-3 * abs(at) if at else 1e4))
        elif own[_SLOPE] < math.inf:
            own[_STEP] = _best_step(notes, own, at)
            # If long and short steps each call for the other, the short one is the safer.
            short = (own[_STEP] >= step * _WRONG) & (own[_TRIES] < 5)
            redo = short | (not own[_STEP] > step / _WRONG)
        elif own[_WAY] < _BELOW:  # The step has left the model's domain.
            own[_WAY] += 1
        else:
            own[_STEP], own[_WAY] = step / 1e3, _ABOVE
        if redo & (own[_TRIES] < 8):
            todo[again] = _place(layout, state, own, points, j)
            again += 1
    return again
