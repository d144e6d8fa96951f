"""Least squares with bounds on the coefficients, one problem in each lane.

Each problem is first reduced to its triangular factor. Principal pivoting on the normal equations
(Murty, 1974), by Goodnight's (1979) sweep operator, then guesses which coefficients are on a bound.
The others are fitted from the factor, so that no digits are lost to the squares, and a lane counts
only if that fit meets the optimality conditions.
"""

import math
from typing import NamedTuple

from ..jit import Bool, Floats, Ints, kernel, routine, traced
from ..jit.simd import (
    Operand,
    Value,
    Variables,
    any_of,
    at_least,
    at_most,
    fma,
    lift,
    loop,
    splat,
    sqrt,
    when,
    where,
    zeros,
)
from ..jit.target import WIDTH
from . import job as j
from . import lanes as v
from . import shared_lanes as shared
from .job import Job
from .lane_results import find_roots, write_lanes
from .lane_rows import read_lanes
from .lanes import Lanes, Vectors, column, controls, orthogonalise, part
from .linear_lanes import finish_linear, reduce_rows
from .shared_results import finish_background

#: Parts of the reduced lanes: whether a coefficient is free; its value if it is held; its value if
#: it is free, and otherwise minus its gradient; and the pivot's row.
_FREE, _HELD_AT, _VALUE, _PIVOT_ROW = range(v.OWN, v.OWN + 4)
#: After so many rounds, a lane takes only its first pivot of each, which cannot cycle.
_QUICK_ROUNDS = 6
#: The relative rounding in a gradient.
_ROUNDING = 4e-15


class Bounded(NamedTuple):
    """The bounds that all problems share, and a thread's room to work in."""

    lower: Floats
    upper: Floats
    #: The problems on the p + 1 rows of their factors. `extras` has the swept matrices.
    reduced: Lanes


def _swept(reduced: Lanes, i: Operand) -> Vectors:
    """Return row i of the swept matrix."""
    return Vectors(reduced.extras + reduced.plan.p * i * WIDTH)


@routine
@traced
def _load_factor(lanes: Lanes, bounded: Bounded) -> None:
    """Make the reduced lanes' columns D^½ U, which are not shifted if the intercept has a bound."""
    reduced, p = bounded.reduced, lanes.plan.p
    is_open = (bounded.lower[0] == -math.inf) & (bounded.upper[0] == math.inf)
    roots = part(reduced, v.ERRORS)
    for k in loop(0, p + 1):
        roots[k] = root = sqrt(part(lanes, v.SQUARE)[k])
        x, shift = column(reduced, k), part(lanes, v.SHIFT)[k]
        for i in loop(0, k):
            x[i] = roots[i] * v.u_column(lanes, k)[i]
        x[k] = root
        for i in loop(k + 1, (k + v.UNROLL) & -v.UNROLL):
            x[i] = 0.0
        x[0] += where(is_open, 0.0, shift) * roots[0]
        part(reduced, v.SHIFT)[k] = where(is_open, shift, 0.0)


@routine
@traced
def _start(bounded: Bounded) -> None:
    """Form the normal equations, with every coefficient held as near to zero as it may be."""
    reduced, p = bounded.reduced, bounded.reduced.plan.p
    values = part(reduced, _VALUE)
    for a in loop(0, p):
        for b in loop(a, p + 1):
            product = zeros(1)
            for i in loop(0, a + 1):
                product[0] = fma(column(reduced, a)[i], column(reduced, b)[i], product[0])
            values[a] = product[0]  # The last is that with the response.
            with when(b < p):
                _swept(reduced, a)[b] = _swept(reduced, b)[a] = product[0]
    for a in loop(0, p):
        start = at_most(at_least(lift(0.0), bounded.lower[a]), bounded.upper[a])
        part(reduced, _FREE)[a], part(reduced, _HELD_AT)[a] = 0.0, start
        for b in loop(0, where(start != 0.0, p, 0)):
            values[b] -= _swept(reduced, a)[b] * start


def _pivot(reduced: Lanes, k: Value, chosen: Value, target: Value) -> None:
    """Free coefficient k in the chosen lanes or, where it is free, hold it at the target."""
    p, values, row = reduced.plan.p, part(reduced, _VALUE), part(reduced, _PIVOT_ROW)
    was_free, held_at = part(reduced, _FREE)[k] > 0.0, part(reduced, _HELD_AT)[k]
    own, value = _swept(reduced, k), values[k]
    diagonal = own[k]
    inverse = where(chosen, 1.0 / diagonal, 0.0)
    change = (value - where(was_free, target, 0.0)) * inverse
    for b in loop(0, p):
        row[b] = own[b]
    factor = where(chosen, where(was_free, -inverse, inverse), 1.0)
    for a in loop(0, p):
        values[a] = fma(-row[a], change, values[a])
        multiple, other = -row[a] * inverse, _swept(reduced, a)
        for b in loop(0, p):
            other[b] = fma(multiple, row[b], other[b])
    for a in loop(0, p):
        own[a] = _swept(reduced, a)[k] = row[a] * factor
    own[k] = where(chosen, -inverse, diagonal)
    values[k] = where(chosen, where(was_free, -change, held_at + change), value)
    part(reduced, _HELD_AT)[k] = where(chosen, where(was_free, target, 0.0), held_at)
    part(reduced, _FREE)[k] = v.flag(was_free ^ chosen)


@routine
@traced
def _pivot_round(bounded: Bounded, is_careful: bool) -> Bool:
    """Pivot on each coefficient that breaks the optimality conditions. Return whether any did."""
    reduced, moved = bounded.reduced, Variables([splat(0.0) > 0.0])
    for k in loop(0, reduced.plan.p):
        lower, upper = bounded.lower[k], bounded.upper[k]
        value, held_at = part(reduced, _VALUE)[k], part(reduced, _HELD_AT)[k]
        may_rise, may_fall = held_at < upper, held_at > lower
        is_pulled = (may_rise & (value > 0.0)) | (may_fall & (value < 0.0))
        is_free, is_outside = part(reduced, _FREE)[k] > 0.0, (value < lower) | (value > upper)
        chosen = (is_free & is_outside) | (~is_free & (is_pulled | (may_rise & may_fall)))
        chosen &= ~(moved[0] & is_careful)
        with when(any_of(chosen)):
            _pivot(reduced, k, chosen, at_most(at_least(value, lower), upper))
            moved[0] |= chosen
    return any_of(moved[0])


@routine
@traced
def _take_held(reduced: Lanes) -> None:
    """Subtract the held terms from the response."""
    p, y = reduced.plan.p, column(reduced, reduced.plan.p)
    for k in loop(0, p):
        held_at = part(reduced, _HELD_AT)[k]
        part(reduced, v.SHIFT)[p] -= part(reduced, v.SHIFT)[k] * held_at
        for i in loop(0, k + 1):
            y[i] -= column(reduced, k)[i] * held_at


@traced
def _skip_if_held(reduced: Lanes, k: int) -> None:
    """Keep later columns from being projected on column k, in the lanes where it is held."""
    inverses = part(reduced, v.INVERSE)
    inverses[k] = where(part(reduced, _FREE)[k] > 0.0, inverses[k], 0.0)


@routine
@traced
def _count_free(lanes: Lanes, reduced: Lanes) -> None:
    """Copy the lanes' controls, with the number of free coefficients as the rank."""
    c = controls(reduced)
    for which in loop(0, shared.FLAT + 1):
        c[which] = controls(lanes)[which]
    c[j.RANK] = 0.0
    for k in loop(0, reduced.plan.p):
        c[j.RANK] += part(reduced, _FREE)[k]


@routine
@traced
def _check_optimal(bounded: Bounded) -> None:
    """Put the held values into COEF, and leave only optimal lanes GOOD."""
    reduced, p = bounded.reduced, bounded.reduced.plan.p
    good = Variables([controls(reduced)[v.GOOD] > 0.0])
    for k in loop(0, p):
        is_free, held_at = part(reduced, _FREE)[k] > 0.0, part(reduced, _HELD_AT)[k]
        coef, pull = where(is_free, part(reduced, v.COEF)[k], held_at), zeros(1)
        for i in loop(0, k + 1):
            pull[0] = fma(column(reduced, k)[i], column(reduced, p)[i], pull[0])
        rounding = _ROUNDING**2 * part(reduced, v.SQUARE)[k] * part(reduced, v.NORM)[p]
        may_rise, may_fall = coef < bounded.upper[k], coef > bounded.lower[k]
        is_pulled = (may_rise & (pull[0] > 0.0)) | (may_fall & (pull[0] < 0.0))
        is_settled = ~(is_pulled & (pull[0] * pull[0] > rounding))
        good[0] &= ~(is_free ^ (may_rise & may_fall)) & (is_free | is_settled)
        part(reduced, v.COEF)[k] = coef
        part(reduced, v.ERRORS)[k] = where(is_free, part(reduced, v.ERRORS)[k], math.nan)
    controls(reduced)[v.GOOD] = v.flag(good[0])


@routine
@traced
def _doubt_flat(reduced: Lanes) -> None:
    """Keep a constant response as an exact fit only if the bounds have let it be one."""
    c = controls(reduced)
    for k in loop(0, reduced.plan.p):
        is_moved = (part(reduced, _HELD_AT)[k] != 0.0) & (c[shared.FLAT] > 0.0)
        is_moved |= (c[shared.FLAT] > 0.0) & (column(reduced, reduced.plan.p)[k] != 0.0)
        c[v.GOOD] = where(is_moved, 0.0, c[v.GOOD])


@routine
def _fit_within(lanes: Lanes, bounded: Bounded, tolerances: Floats) -> None:
    """Fit the reduced lanes, from lanes whose U and D are complete."""
    reduced = bounded.reduced
    _load_factor(lanes, bounded)
    _start(bounded)
    for done in range(_QUICK_ROUNDS + 10 * lanes.plan.p):
        if not _pivot_round(bounded, done >= _QUICK_ROUNDS):
            break
    _take_held(reduced)
    for k in range(lanes.plan.p + 1):
        reduced.notes[v.SIZE] = ((k + v.UNROLL) & -v.UNROLL) * WIDTH  # The rest is zero.
        orthogonalise(reduced, k, k + 1)
        _skip_if_held(reduced, k)
    _count_free(lanes, reduced)
    v.invert(reduced)
    finish_linear(reduced, tolerances)
    _check_optimal(bounded)


@routine
def _write(job: Job, lanes: Lanes, reduced: Lanes) -> None:
    """Write the reduced lanes' results as those of the lanes' problems."""
    reduced.notes[v.FILLED] = lanes.notes[v.FILLED]
    for lane in range(WIDTH):
        reduced.notes[v.PROBLEMS + lane] = lanes.notes[v.PROBLEMS + lane]
    if job.shape.wanted == j.COV_FACTOR:
        find_roots(reduced)
    write_lanes(job, reduced)


@kernel
def fit_bounded_lanes(
    job: Job, chosen: Ints, count: int, lanes: Lanes, tolerances: Floats, bounded: Bounded
) -> None:
    """Fit the `chosen` problems, WIDTH at a time, each with its own design."""
    for at in range(0, count, WIDTH):
        read_lanes(job, lanes, chosen + at, count - at, 0)
        reduce_rows(job, lanes, 0)
        _fit_within(lanes, bounded, tolerances)
        _write(job, lanes, bounded.reduced)


@kernel
def fit_bounded_shared(
    job: Job,
    chosen: Ints,
    count: int,
    block: Ints,
    lanes: Lanes,
    tolerances: Floats,
    design: shared.Design,
    bounded: Bounded,
) -> None:
    """Do the same for responses on one design, as `fit_shared_lanes` takes them."""
    for at in range(0, count, WIDTH):
        shared.take_responses(block, chosen + at, count - at, lanes, design, False)
        _fit_within(lanes, bounded, tolerances)
        _doubt_flat(bounded.reduced)
        finish_background(job, bounded.reduced)
        _write(job, lanes, bounded.reduced)
