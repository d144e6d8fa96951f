"""A scan: the fit of y on shared covariates and one more column g, for each of many columns.

With the orthonormal basis of `scan_sums`, least squares needs only g's products with the basis and
with itself (Frisch and Waugh, 1933). The rows where g is missing are subtracted from the basis's
Gram matrix, which is otherwise the identity. For a GLM, that fit is the first Newton step.

Later steps never form the Hessian. They use its exact row for g, and the null fit's for the rest,
which g barely changes. The information on g's slope is the least value of Σ w (g − X·a)², so each
step improves a too, and any error that is left in a enters the standard error only as its square.
A least-squares fit whose sums have cancelled takes the same steps, as iterative refinement.

A column that is in any doubt is left HANDED_OVER to the single fit.
"""

import math
from typing import NamedTuple

from ..engine.vectors import add_multiple, inner
from ..jit import (
    Count,
    Fields,
    Flag,
    Float,
    Floats,
    Ints,
    Real,
    Record,
    Strided,
    kernel,
    routine,
    traced,
)
from ..jit.simd import largest, total
from ..jit.target import WIDTH
from . import scan_sums as s
from .job import ALIASED, HANDED_OVER, NO_ROWS, OK, PENDING, SEPARATED
from .scan_columns import BLOCK, TILE, find_missing, read_column
from .scan_tables import HAS_CODE, NOTES, SHIFT, SQUARE_UNIT, UNSUITED
from .scan_sums import downdate, newton_tile, project_three, widen_ranges

#: The share of a sum of squares that may be left after a subtraction: for the direct formulas to
#: be trusted, for a Gram matrix's pivot to be used, and for explicit residuals to be trusted.
_DIRECT, _PIVOT, _EXPLICIT = 1e-3, 1e-6, 1e-12
#: Limits on the root mean square change in η: in the last step, and as forecast for the next.
_LAST_STEP, _NEXT_STEP = 1e-6, 2e-9
#: Limits on the last step's largest change in η through g, and its relative change in information.
_LAST_MOVE, _LAST_GAIN = 1e-4, 1e-7
_MOST_PASSES = 50
#: The rows that `downdate` takes at once, so that they stay in the first-level cache.
_ROWS_AT_ONCE = 128


class Plan(Record):
    """The sizes of a scan, and the routines for its dtype."""

    rows: int
    #: The number of columns of X, and the floats in a row of a Gram matrix.
    p: int
    pitch: int
    #: The floats in a tile, and in a column's state.
    tile: int
    stride: int
    linear: int
    #: Whether `scan_tables` has gone over the columns.
    tabulated: int
    reader: int
    finder: int


class Constants(Fields):
    """What all columns share."""

    code: Real
    #: The rows in use, the sum of their working weights, and the length of the working residuals.
    used: Count
    mass: Real
    length: Real
    #: The relative errors in g and in X that could make g seem to depend on X.
    rounding: Real
    noise: Real


class Column(Fields):
    """A column's results and the progress of its search. Its vectors follow: see `room`."""

    status: Count
    slope: Real
    se: Real
    used: Count
    #: The number of rows in use where g is missing, and the rank of the design.
    dropped: Count
    rank: Count
    shift: Real
    #: The size of the last step.
    previous: Real
    #: Whether `_review` has read the column, and whether the tables gave its first sums.
    reviewed: Flag
    is_summed: Flag


#: The leading fields of a `Column` that are its results, and the floats before its vectors.
RESULTS, _HEAD = 6, 16


class Scan(NamedTuple):
    """A thread's arguments."""

    plan: Plan
    constants: Constants
    tiles: Floats
    #: The basis times the roots of the weights, by rows of `pitch`.
    weighted: Floats
    #: The states of a group of columns, up to a multiple of 3; three vectors of TILE, two of
    #: `pitch` and TILE zeros; and a list of rows.
    states: Floats
    work: Floats
    missing: Ints


def room(pitch: int) -> int:
    """Return the floats in a state: the fields, coef, a, the sums, and a Gram matrix's factor."""
    return _HEAD + 2 * pitch + s.PRODUCTS + 2 * pitch * WIDTH + pitch * pitch


class State(NamedTuple):
    """The parts of a column's state."""

    column: Column
    coef: Floats
    projection: Floats
    sums: Floats
    factor: Floats


@traced
def _fields(values: Floats) -> Column:
    return Column(values)


@traced
def _sum(lanes: Floats) -> Float:
    return total(lanes.load(0))


@traced
def _greatest(lanes: Floats) -> Float:
    return largest(lanes.load(0))


@routine
def _state(scan: Scan, slot: int) -> State:
    start, pitch = scan.states + slot * scan.plan.stride, scan.plan.pitch
    coef, sums = start + _HEAD, start + (_HEAD + 2 * pitch)
    return State(_fields(start), coef, coef + pitch, sums, sums + (s.PRODUCTS + 2 * pitch * WIDTH))


@routine
def _clear(x: Floats, count: int) -> None:
    for i in range(count):
        x[i] = 0.0


@routine
def _read(scan: Scan, G: Strided, j: int, top: int, shift: float, most: int) -> int:
    """Put up to `most` rows of a tile in `work`, with NaN for missing, and say how many."""
    plan, count = scan.plan, min(most, scan.plan.rows - top)
    address = G.address + j * G.column_stride + top * G.itemsize
    in_use = scan.tiles + (top // TILE * plan.tile + s.IN_USE + top % TILE)
    code, work = scan.constants.code, scan.work
    read_column(plan.reader, address, count, code, shift, math.nan, in_use, work, work + TILE)
    return (count + BLOCK - 1) & -BLOCK


@routine
def _begin(scan: Scan, G: Strided, j: int, state: State, tabulated: Floats) -> None:
    """Take the column's missing rows out of its Gram matrix, and choose its shift."""
    plan, column, pitch = scan.plan, state.column, scan.plan.pitch
    _clear(column.values, _HEAD + 2 * pitch + s.PRODUCTS + pitch * WIDTH)
    address = G.address + j * G.column_stride
    is_summed, count, dropped = plan.tabulated and not tabulated[pitch + UNSUITED], 0, 0
    if not is_summed or tabulated[pitch + HAS_CODE]:
        count = find_missing(plan.finder, address, plan.rows, scan.constants.code, scan.missing)
    for i in range(count):
        dropped += scan.weighted[scan.missing[i] * pitch] != 0.0
    column.dropped, column.used, column.rank = dropped, scan.constants.used - dropped, plan.p + 1
    if column.used == 0:
        column.status = NO_ROWS
        return
    if dropped:
        _clear(state.factor, pitch * pitch)
        for k in range(pitch):
            state.factor[k * pitch + k] = 1.0
        for i in range(0, count, _ROWS_AT_ONCE):
            downdate(
                state.factor, pitch, scan.weighted, scan.missing + i, min(_ROWS_AT_ONCE, count - i)
            )
    if is_summed:
        column.is_summed, column.shift, sums = True, tabulated[pitch + SHIFT], state.sums
        sums[s.SQUARES], sign = math.floor(tabulated[0] / SQUARE_UNIT), 1.0 - column.shift
        tabulated[0] -= sums[s.SQUARES] * SQUARE_UNIT
        tabulated[0] /= math.sqrt(scan.constants.mass)
        for k in range(plan.p + 1):
            sums[s.PRODUCTS + k * WIDTH] = sign * tabulated[k]
        return
    for top in range(0, plan.rows, BLOCK):
        for i in range(_read(scan, G, j, top, 0.0, BLOCK)):
            if scan.weighted[(top + i) * pitch] != 0.0 and not math.isnan(scan.work[i]):
                column.shift = scan.work[i]
                return


@routine
def _project(scan: Scan, G: Strided, first: int, count: int) -> None:
    """Find the weighted products of a group of columns with the basis and with themselves."""
    plan, code, sums = scan.plan, scan.constants.code, _state(scan, 0).sums
    zeros = scan.work + (3 * TILE + 2 * plan.pitch)
    for top in range(0, plan.rows, TILE):
        tile, rows = scan.tiles + top // TILE * plan.tile, min(TILE, plan.rows - top)
        for three in range(0, count, 3):
            for slot in range(three, min(three + 3, count)):
                address = G.address + (first + slot) * G.column_stride + top * G.itemsize
                column = _fields(scan.states + slot * plan.stride)
                out, squares = (
                    scan.work + (slot - three) * TILE,
                    sums + (slot * plan.stride + s.SQUARES),
                )
                # Zero weights leave a column's sums as they are.
                weights = zeros if column.is_summed else tile + s.WEIGHT
                read_column(
                    plan.reader, address, rows, code, column.shift, 0.0, weights, out, squares
                )
            products, padded = (
                sums + (three * plan.stride + s.PRODUCTS),
                (rows + BLOCK - 1) & -BLOCK,
            )
            project_three(scan.work, padded, tile + s.BASIS, plan.p + 1, products, plan.stride)


@routine
def _review(scan: Scan, G: Strided, j: int, column: Column) -> None:
    """Settle a column that is constant, or has a value that separates successes from failures."""
    ends = scan.work + 2 * TILE
    for k in range(4):
        ends[k] = -math.inf
    for top in range(0, scan.plan.rows, TILE):
        tile = scan.tiles + top // TILE * scan.plan.tile
        widen_ranges(scan.work, _read(scan, G, j, top, 0.0, TILE), tile, ends)
    column.reviewed = True
    if max(ends[0], ends[2]) == -max(ends[1], ends[3]):
        column.status = ALIASED
    elif ends[0] <= -ends[3] or ends[2] <= -ends[1]:
        column.status = SEPARATED


@routine
def _cholesky(u: Floats, size: int, pitch: int) -> float:
    """Factor a Gram matrix as UᵀU in place, and return its least pivot, or 0 if that is useless."""
    least = 1.0
    for k in range(size):
        row = u + k * pitch
        if not row[k] > _PIVOT:
            return 0.0
        least, inverse = min(least, row[k]), 1.0 / math.sqrt(row[k])
        for i in range(k, size):
            row[i] *= inverse
        for i in range(k + 1, size):
            start = i & -WIDTH  # Whole vectors are quicker, and nothing reads the lower triangle.
            add_multiple(pitch - start, u + (i * pitch + start), -row[i], row + start)
    return least


@routine
def _whiten(plan: Plan, state: State, lanes: Floats, size: int, x: Floats) -> None:
    """Set x to U⁻ᵀ times the sums that are in `lanes`."""
    for k in range(size):
        x[k] = _sum(lanes + k * WIDTH)
    for k in range(size if state.column.dropped else 0):
        row = state.factor + k * plan.pitch
        x[k] /= row[k]
        for i in range(k + 1, size):
            x[i] -= row[i] * x[k]


@routine
def _add_solution(plan: Plan, state: State, x: Floats, to: Floats) -> None:
    """Replace the first p entries of x by U⁻¹x, and add them to a vector."""
    for k in range(plan.p - 1, -1, -1):
        if state.column.dropped:
            row = state.factor + k * plan.pitch
            for i in range(k + 1, plan.p):
                x[k] -= row[i] * x[i]
            x[k] /= row[k]
        to[k] += x[k]


@routine
def _conclude(scan: Scan, column: Column, information: float, rss: float) -> None:
    """Record a fit. Least squares has worked in units of the null residuals' length."""
    column.status, column.se = OK, 1.0 / math.sqrt(information)
    if scan.plan.linear:
        column.slope *= scan.constants.length
        column.se *= math.sqrt(rss / (column.used - column.rank)) * abs(scan.constants.length)


@routine
def _first_step(scan: Scan, G: Strided, j: int, state: State) -> None:
    """Regress the null fit's working residuals on X and the column."""
    plan, constants, column, p = scan.plan, scan.constants, state.column, scan.plan.p
    squares, z = _sum(state.sums + s.SQUARES), scan.work + 3 * TILE
    column.status = HANDED_OVER
    if squares == 0.0:
        _review(scan, G, j, column)
    pivot = _cholesky(state.factor, p + 1, plan.pitch) if column.dropped else 1.0
    if not (1e-200 < squares < 1e200 and pivot > 0.0 and column.used > p + 1):
        return
    _whiten(plan, state, state.sums + s.PRODUCTS, p + 1, z)
    information = squares - inner(p, z, z)
    _add_solution(plan, state, z, state.projection)
    a, raw = state.projection + 1, squares + column.shift**2 * constants.mass
    doubt = constants.rounding**2 * raw + constants.noise**2 * inner(p - 1, a, a)
    if not information > doubt + _EXPLICIT * squares / pivot:
        return
    length = state.factor[p * plan.pitch + p] if column.dropped else 1.0
    column.slope, unexplained = z[p] * length / information, 1.0 - z[p] ** 2 / information
    if plan.linear and information * pivot * unexplained > _DIRECT * squares:
        _conclude(scan, column, information, unexplained * length**2)
        return
    units = 1.0 if plan.linear else constants.length
    for k in range(p):
        z[k] = state.factor[k * plan.pitch + p] * units if column.dropped else 0.0
    column.status, column.slope = PENDING, column.slope * units
    gain = column.slope**2 * information + inner(p, z, z)
    column.previous = math.sqrt(gain / min(constants.mass, column.used))
    _add_solution(plan, state, z, state.coef)
    add_multiple(p, state.coef, -column.slope, state.projection)


@routine
def _shorten(move: float) -> float:
    """Return the share of a Newton step that is sure to help, if it moves some η by so much.

    The weights change by at most the exponential of the move (Sun and Tran-Dinh, 2019).
    """
    return math.log1p(move) / move if move > 1.0 else 1.0


@routine
def _newton(scan: Scan, G: Strided, j: int, state: State, passes: int) -> None:
    """Take a step from the sums of a pass, and settle the column if that is the last."""
    plan, column, sums, p = scan.plan, state.column, state.sums, scan.plan.p
    reach = 0.0 if plan.linear else _greatest(sums + s.REACH)
    gradient, cross = scan.work + 3 * TILE, scan.work + (3 * TILE + plan.pitch)
    _whiten(plan, state, sums + s.PRODUCTS, p, gradient)
    _whiten(plan, state, sums + (s.PRODUCTS + p * WIDTH), p, cross)
    gain = inner(p, cross, cross)
    information = _sum(sums + s.SQUARES) - gain
    step = (_sum(sums + s.SCORE) - inner(p, cross, gradient)) / information
    decrement, move = step**2 * information + inner(p, gradient, gradient), abs(step) * reach
    if not (move < 0.1 or column.reviewed or plan.linear):
        _review(scan, G, j, column)
        if column.status != PENDING:
            return
    if passes == 1 and abs(column.slope) * reach > 3.0:  # The first step may have gone far past.
        excess = _shorten(abs(column.slope) * reach) - 1.0
        column.slope += excess * column.slope
        add_multiple(p, state.coef, excess, state.coef)
        return
    if not (information > 0.0 and decrement < math.inf) or passes == _MOST_PASSES:
        column.status = HANDED_OVER
        return
    step *= _shorten(move)
    column.slope += step
    _add_solution(plan, state, cross, state.projection)
    _add_solution(plan, state, gradient, state.coef)
    add_multiple(p, state.coef, -step, state.projection)
    size = math.sqrt(decrement / min(scan.constants.mass, column.used))
    previous, column.previous, rss = column.previous, size, _sum(sums + s.SECOND)
    if plan.linear and not rss > _EXPLICIT:
        column.status = HANDED_OVER
    elif gain < _LAST_GAIN * information:
        if plan.linear and decrement < _LAST_GAIN * rss:
            _conclude(scan, column, information, rss - decrement)
        elif (
            not plan.linear
            and size < _LAST_STEP
            and move < _LAST_MOVE
            and size**2 <= _NEXT_STEP * max(previous, size)
        ):
            # To first order, the step changes the weights through r and through the intercept.
            level = gradient[0] / math.sqrt(scan.constants.mass)
            information += step * _sum(sums + s.THIRD) + level * _sum(sums + s.SECOND)
            _conclude(scan, column, information, 0.0)


@routine
def _pass(scan: Scan, G: Strided, first: int, count: int, step: int) -> None:
    """Find the sums for a Newton step of each pending column of a group."""
    plan = scan.plan
    for top in range(0, plan.rows, TILE):
        tile = scan.tiles + top // TILE * plan.tile
        for slot in range(count):
            if _fields(scan.states + slot * plan.stride).status == PENDING:
                column, coef, projection, sums, _ = _state(scan, slot)
                if top == 0:
                    _clear(sums, s.PRODUCTS + 2 * plan.p * WIDTH)
                rows = _read(scan, G, first + slot, top, column.shift, TILE)
                newton_tile(
                    step, scan.work, rows, tile, plan.p, column.slope, coef, projection, sums
                )


@kernel
def begin_columns(scan: Scan, G: Strided, first: int, count: int, tabulated: Floats) -> int:
    """Take the first step for a group of columns, and return how many need more."""
    pending, summed = 0, 0
    for slot in range(count):
        state = _state(scan, slot)
        _begin(scan, G, first + slot, state, tabulated + (first + slot) * (scan.plan.pitch + NOTES))
        summed += state.column.is_summed != 0 or state.column.status != PENDING
    if summed != count:
        _project(scan, G, first, count)
    for slot in range(count):
        state = _state(scan, slot)
        if state.column.status == PENDING:
            _first_step(scan, G, first + slot, state)
        pending += state.column.status == PENDING
    return pending


@kernel
def improve_columns(scan: Scan, G: Strided, first: int, count: int, step: int) -> None:
    """Take Newton steps until no column of a group is pending. `step` is a `newton_tile`."""
    for passes in range(1, _MOST_PASSES + 1):
        _pass(scan, G, first, count, step)
        pending = 0
        for slot in range(count):
            state = _state(scan, slot)
            if state.column.status == PENDING:
                _newton(scan, G, first + slot, state, passes)
            pending += state.column.status == PENDING
        if not pending:
            return
