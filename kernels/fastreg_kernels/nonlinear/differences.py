"""Choosing and checking the steps of a finite-difference Jacobian. Python calls the model.

`columns` holds f and then a column for each parameter, of `rows` floats each. `points` holds two
values for each parameter, at which the model is to be called: the second only if it is `_CENTRAL`.

A step balances rounding against curvature. Both are judged by how far the model moves, so neither
a parameter's units nor its distance from zero matters.
"""

import math
from collections.abc import Callable

from ..engine.layout import Layout
from ..engine.vectors import add_multiple
from ..irls import state as irls
from ..jit import Float, Floats, Ints, kernel, routine, traced
from ..jit.simd import Value, fma, loop, total, vector, where, zeros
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
#: Sums of squares are safe within this factor of 1. Other values are scaled by the next.
_SAFE, _RESCALE = 1e280, 2.0**600


def _sum_squares(rows: int, f: Floats, term: Callable[[Value, Value | None], Value]) -> Value:
    """Return the sum of `term(i, count)`² over the rows in the fit: those where f is finite."""
    sums, whole = zeros(2), rows & -2 * WIDTH
    for top in loop(0, whole, 2 * WIDTH):
        for a, i in enumerate((top, top + WIDTH)):
            value = where(abs(f.load(i)) < math.inf, term(i, None), 0.0)
            sums[a] = fma(value, value, sums[a])
    for i in loop(whole, rows, WIDTH):
        used = (abs(f.load(i, count=rows - i)) < math.inf) & (vector(range(WIDTH)) < rows - i)
        value = where(used, term(i, rows - i), 0.0)
        sums[0] = fma(value, value, sums[0])
    return total(sums[0] + sums[1])


@routine
@traced
def _squares(rows: int, x: Floats, origin: float, factor: float, f: Floats) -> Float:
    """Return the `_sum_squares` of (x − origin) · factor."""
    return _sum_squares(rows, f, lambda i, count: (x.load(i, count=count) - origin) * factor)


@routine
def _norm(rows: int, x: Floats, origin: float, f: Floats, squares: float) -> float:
    """Return the norm of x − origin from its `squares`, or else with scaling."""
    if 1 / _SAFE < squares < _SAFE:
        return math.sqrt(squares)
    factor = _RESCALE if squares < 1 else 1 / _RESCALE
    return math.sqrt(_squares(rows, x, origin, factor, f)) / factor


@traced
def _divide_difference(rows: int, x: Floats, f: Floats, share: float, step: float) -> Float:
    """Turn x into (x − f) / step or, if `share` is 0, into x / step. Return its `_sum_squares`."""

    def quotient(i: Value, count: Value | None) -> Value:
        base = where(share != 0.0, f.load(i, count=count), 0.0)
        x.store(i, slope := (x.load(i, count=count) - base) / step, count)
        return slope

    return _sum_squares(rows, f, quotient)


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
    at, step = state[layout.coef + j], own[_STEP]
    above = min(at + step, state[s.vector_at(layout, s.UPPER) + j])
    below = max(at - step, state[s.vector_at(layout, s.LOWER) + j])
    if (own[_WAY] == _CENTRAL) & ((above != at + step) | (below != at - step)):
        own[_WAY] = _ABOVE
    if above - at < 0.5 * (at - below):
        own[_WAY] = _BELOW
    points[2 * j] = below if own[_WAY] == _BELOW else above
    points[2 * j + 1] = below if own[_WAY] == _CENTRAL else at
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
    f, middle = columns, columns[rows // 2] if rows else 0.0
    notes[_SIZE] = _norm(rows, f, 0.0, f, _squares(rows, f, 0.0, 1.0, f))
    spread = _norm(rows, f, middle, f, _squares(rows, f, middle, 1.0, f))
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
    again = 0
    for i in range(count):
        j = max(todo[i], ~todo[i])
        own, x, at = notes + (HEAD + NOTES * j), columns + (j + 1) * rows, state[layout.coef + j]
        width, step = points[2 * j] - points[2 * j + 1], own[_STEP]
        squares = _divide_difference(rows, x, columns, todo[i] >= 0, width if width else 1.0)
        own[_SLOPE], own[_TRIES] = _norm(rows, x, 0.0, columns, squares), own[_TRIES] + 1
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


@kernel
def plan_probe(p: int, rows: int, columns: Floats, origin: Floats, point: Floats) -> float:
    """Set a point near `origin` that tests all of J. Return each move's rough effect, or else 0.

    Each parameter moves the model by a different multiple, so that errors cannot cancel.
    """
    length = 1e-7 * math.sqrt(_squares(rows, columns, 0.0, 1.0, columns))
    for j in range(p):
        slope = math.sqrt(_squares(rows, columns + (j + 1) * rows, 0.0, 1.0, columns))
        if not (0 < slope < math.inf and length < math.inf):
            return 0.0
        point[j] = origin[j] + length * (1 + j * 0.618 % 1) / slope
    return length


@kernel
def probe_error(
    p: int, rows: int, columns: Floats, origin: Floats, point: Floats, values: Floats
) -> float:
    """Take what f and J predict from the model's `values` at `point`, and return their norm."""
    add_multiple(rows, values, -1.0, columns)
    for j in range(p):
        add_multiple(rows, values, origin[j] - point[j], columns + (j + 1) * rows)
    return math.sqrt(_squares(rows, values, 0.0, 1.0, columns))
