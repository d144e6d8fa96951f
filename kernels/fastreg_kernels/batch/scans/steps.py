"""A scan: the fit of y on shared covariates and one more column g, for each of many columns.

With the orthonormal basis of `sums`, least squares needs only g's products with the basis and
with itself (Frisch and Waugh, 1933). The rows where g is missing are subtracted from the basis's
Gram matrix, which is otherwise the identity. For a GLM, that fit is the first Newton step.

Later steps never form the Hessian. They use its exact row for g, and the null fit's for the rest,
which g barely changes. The information on g's slope is the least value of Σ w (g − X·a)², so each
step improves a too, and any error that is left in a enters the standard error only as its square.
A least-squares fit whose sums have cancelled takes the same steps, as iterative refinement.

A column that is in any doubt is left HANDED_OVER to the single fit.
"""

import math

from ...engine.sweep import clear
from ...engine.vectors import add_multiple, inner
from ...jit import Floats, Strided, kernel, routine
from ...jit.target import WIDTH
from ..job import ALIASED, HANDED_OVER, NO_ROWS, OK, PENDING, SEPARATED
from . import sums as s
from .columns import BLOCK, TILE, find_missing, read_column
from .state import (
    HEAD,
    Column,
    Scan,
    State,
    add_solution,
    cholesky,
    fields_of,
    lane_greatest,
    lane_total,
    read_tile,
    state_of,
    whiten,
)
from .sums import downdate, newton_tile, project_three, widen_ranges
from .tables import HAS_CODE, NOTES, SHIFT, SQUARE_UNIT, UNSUITED

#: The share of a sum of squares that may be left after a subtraction: for the direct formulas to
#: be trusted, and for explicit residuals to be trusted.
_DIRECT, _EXPLICIT = 1e-3, 1e-12
#: Limits on the root mean square change in η: in the last step, and as forecast for the next.
_LAST_STEP, _NEXT_STEP = 1e-6, 2e-9
#: Limits on the last step's largest change in η through g, and its relative change in information.
_LAST_MOVE, _LAST_GAIN = 1e-4, 1e-7
_MOST_PASSES = 50
#: Once a row's η has moved this far, its weight may be too small to show that it is separated.
_FURTHEST = 12.0
#: The rows that `downdate` takes at once, so that they stay in the first-level cache.
_ROWS_AT_ONCE = 128


@routine
def _begin(scan: Scan, G: Strided, j: int, state: State, tabulated: Floats) -> None:
    """Choose the column's shift, and take its sums from the tables if those have served."""
    plan, column, pitch = scan.plan, state.column, scan.plan.pitch
    clear(column.values, HEAD + 2 * pitch + s.PRODUCTS + pitch * WIDTH)
    if plan.tabulated and not tabulated[pitch + UNSUITED]:
        column.is_summed, column.shift, sums = True, tabulated[pitch + SHIFT], state.sums
        column.has_gaps = tabulated[pitch + HAS_CODE]
        sums[s.SQUARES], sign = math.floor(tabulated[0] / SQUARE_UNIT), 1.0 - column.shift
        tabulated[0] -= sums[s.SQUARES] * SQUARE_UNIT
        tabulated[0] /= math.sqrt(scan.constants.mass)
        for k in range(plan.p + 1):
            sums[s.PRODUCTS + k * WIDTH] = sign * tabulated[k]
        return
    for top in range(0, plan.rows, BLOCK):
        read_tile(scan, G, j, top, 0.0, BLOCK)
        for i in range(min(BLOCK, plan.rows - top)):
            if scan.weighted[(top + i) * pitch] != 0.0 and not math.isnan(scan.work[i]):
                column.shift = scan.work[i]
                return


@routine
def _project(scan: Scan, G: Strided, first: int, count: int) -> None:
    """Find the weighted products of a group of columns with the basis and with themselves."""
    plan, code, sums = scan.plan, scan.constants.code, state_of(scan, 0).sums
    zeros, stride = scan.work + (3 * TILE + 2 * plan.pitch), plan.stride
    for top in range(0, plan.rows, TILE):
        tile, rows = scan.tiles + top // TILE * plan.tile, min(TILE, plan.rows - top)
        for three in range(0, count, 3):
            start = G.address + (first + three) * G.column_stride + top * G.itemsize
            for a in range(min(3, count - three)):
                column = fields_of(scan.states + (three + a) * stride)
                # Zero weights leave a column's sums as they are.
                weights = zeros if column.is_summed else tile + s.WEIGHT
                out, squares = scan.work + a * TILE, sums + ((three + a) * stride + s.SQUARES)
                address, shift = start + a * G.column_stride, column.shift
                if read_column(plan.reader, address, rows, code, shift, 0.0, weights, out, squares):
                    column.has_gaps = True
            products, padded = sums + (three * stride + s.PRODUCTS), (rows + BLOCK - 1) & -BLOCK
            ahead = start + 2 * TILE * G.itemsize
            project_three(scan.work, padded, tile + s.BASIS, plan.p + 1, products, stride, G, ahead)


@routine
def _drop_missing(scan: Scan, G: Strided, j: int, state: State) -> None:
    """Count the column's rows, and take any that it lacks out of its Gram matrix."""
    plan, column, pitch = scan.plan, state.column, scan.plan.pitch
    address, count, dropped = G.address + j * G.column_stride, 0, 0
    if column.has_gaps:
        count = find_missing(plan.finder, address, plan.rows, scan.constants.code, scan.missing)
    for i in range(count):
        dropped += scan.weighted[scan.missing[i] * pitch] != 0.0
    column.dropped, column.used, column.rank = dropped, scan.constants.used - dropped, plan.p + 1
    if column.used == 0:
        column.status = NO_ROWS
    elif dropped:
        clear(state.factor, pitch * pitch)
        for k in range(pitch):
            state.factor[k * pitch + k] = 1.0
        for i in range(0, count, _ROWS_AT_ONCE):
            rows = min(_ROWS_AT_ONCE, count - i)
            downdate(state.factor, pitch, scan.weighted, scan.missing + i, rows)


@routine
def _review(scan: Scan, G: Strided, j: int, column: Column) -> None:
    """Settle a column that is constant, or has a value that separates successes from failures."""
    ends = scan.work + 2 * TILE
    for k in range(4):
        ends[k] = -math.inf
    for top in range(0, scan.plan.rows, TILE):
        tile = scan.tiles + top // TILE * scan.plan.tile
        widen_ranges(scan.work, read_tile(scan, G, j, top, 0.0, TILE), tile, ends)
    column.reviewed = True
    if max(ends[0], ends[2]) == -max(ends[1], ends[3]):
        column.status = ALIASED
    elif ends[0] <= -ends[3] or ends[2] <= -ends[1]:
        column.status = SEPARATED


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
    squares, z = lane_total(state.sums + s.SQUARES), scan.work + 3 * TILE
    column.status = HANDED_OVER
    if squares == 0.0:
        _review(scan, G, j, column)
    pivot = cholesky(state.factor, p + 1, plan.pitch) if column.dropped else 1.0
    if not (1e-200 < squares < 1e200 and pivot > 0.0 and column.used > p + 1):
        return
    whiten(plan, state, state.sums + s.PRODUCTS, p + 1, z)
    information = squares - inner(p, z, z)
    add_solution(plan, state, z, state.projection)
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
    add_solution(plan, state, z, state.coef)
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
    reach = 0.0 if plan.linear else lane_greatest(sums + s.REACH)
    gradient, cross = scan.work + 3 * TILE, scan.work + (3 * TILE + plan.pitch)
    whiten(plan, state, sums + s.PRODUCTS, p, gradient)
    whiten(plan, state, sums + (s.PRODUCTS + p * WIDTH), p, cross)
    gain = inner(p, cross, cross)
    information = lane_total(sums + s.SQUARES) - gain
    step = (lane_total(sums + s.SCORE) - inner(p, cross, gradient)) / information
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
    add_solution(plan, state, cross, state.projection)
    add_solution(plan, state, gradient, state.coef)
    add_multiple(p, state.coef, -step, state.projection)
    size = math.sqrt(decrement / min(scan.constants.mass, column.used))
    previous, column.previous, rss = column.previous, size, lane_total(sums + s.SECOND)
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
            information += step * lane_total(sums + s.THIRD) + level * lane_total(sums + s.SECOND)
            _conclude(scan, column, information, 0.0)
            if lane_greatest(sums + s.FURTHEST) > _FURTHEST:
                column.status = HANDED_OVER


@routine
def _pass(scan: Scan, G: Strided, first: int, count: int, step: int) -> None:
    """Find the sums for a Newton step of each pending column of a group."""
    plan = scan.plan
    for top in range(0, plan.rows, TILE):
        tile = scan.tiles + top // TILE * plan.tile
        for slot in range(count):
            if fields_of(scan.states + slot * plan.stride).status == PENDING:
                column, coef, projection, sums, _ = state_of(scan, slot)
                if top == 0:
                    clear(sums, s.PRODUCTS + 2 * plan.p * WIDTH)
                rows = read_tile(scan, G, first + slot, top, column.shift, TILE)
                newton_tile(
                    step, scan.work, rows, tile, plan.p, column.slope, coef, projection, sums
                )


@kernel
def begin_columns(scan: Scan, G: Strided, first: int, count: int, tabulated: Floats) -> int:
    """Take the first step for a group of columns, and return how many need more."""
    pending, summed = 0, 0
    for slot in range(count):
        state = state_of(scan, slot)
        _begin(scan, G, first + slot, state, tabulated + (first + slot) * (scan.plan.pitch + NOTES))
        summed += state.column.is_summed != 0
    if summed != count:
        _project(scan, G, first, count)
    for slot in range(count):
        state = state_of(scan, slot)
        _drop_missing(scan, G, first + slot, state)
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
            state = state_of(scan, slot)
            if state.column.status == PENDING:
                _newton(scan, G, first + slot, state, passes)
            pending += state.column.status == PENDING
        if not pending:
            return
