"""Orthogonal distance: moving each row's x to the nearest point of the curve.

In units of their standard deviations, let u be the shifts of x, e the residual of y, and g the
curve's slopes. A row's loss e² + u·u is minimised by Gauss–Newton steps, which have a closed form.
Their lengths come from the secant rule (Barzilai and Borwein, 1988), and are cut if the loss rises.

The row is then that of ordinary least squares at the fitted x, with the residual e + g·u and its
weight divided by 1 + g·g (Boggs, Byrd and Schnabel, 1987). Each pass starts from the observed x, so
the objective is a function of the parameters alone.
"""

import math
from typing import NamedTuple

from ..engine.layout import EXTRA, LOW, WEIGHT, Layout, Tile
from ..engine.sweep import Pass
from ..engine.tiles import column, extra
from ..engine.vectors import copy
from ..jit import Bool, Floats, kernel, routine, traced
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
from . import state as s
from . import steps

#: The workspace has a column of each of these for each predictor: ∂f/∂x, the observed x, its
#: standard deviation, the best u so far, and the full step from there.
SLOPE, OBSERVED, DEVIATION, SHIFT, STEP = range(5)
#: Then one of each of these: what puts y in standard units, the best loss, the step's predicted
#: gain, the share of it that is being tried, and whether that gain is far from zero.
GAIN, LOSS, DECREMENT, LENGTH, CORNER = range(5)
_KINDS = 5
#: A row has converged when a step would gain this share of its loss.
_TOLERANCE = 1e-16
_MOST_STEPS = 200
#: Rows that are stepped together. With one vector, each result would wait for the last.
_LANES = 2 * WIDTH


def columns(k: int) -> int:
    """Return the columns of workspace for k predictors."""
    return _KINDS * (k + 1)


class ShiftedRows(NamedTuple):
    """Some rows, as columns that are `stride` apart. `rows` is a multiple of 32."""

    k: int
    rows: int
    stride: int
    x: Floats  # where the curve is to be evaluated next
    y: Floats  # times `unit`
    unit: float
    values: Floats  # the curve at x
    work: Floats


def _each(points: ShiftedRows, kind: int, j: Operand) -> Floats:
    """Return predictor j's column of workspace of one kind, such as SLOPE."""
    return points.work + (kind * points.k + j) * points.stride


def _own(points: ShiftedRows, kind: int) -> Floats:
    """Return a column of workspace that the predictors share, such as LOSS."""
    return points.work + (_KINDS * points.k + kind) * points.stride


def _residual(points: ShiftedRows, i: Value) -> Value:
    """Return e, or 0 for a row that is not in the fit."""
    gain = _own(points, GAIN).load(i, _LANES)
    return where(
        gain > 0.0,
        gain * fma(points.values.load(i, _LANES), -points.unit, points.y.load(i, _LANES)),
        0.0,
    )


def _slope(points: ShiftedRows, j: Value, i: Value) -> Value:
    """Return one entry of g, which is 0 for an exact x even if ∂f/∂x is not finite."""
    factor = _each(points, DEVIATION, j).load(i, _LANES) * (
        _own(points, GAIN).load(i, _LANES) * points.unit
    )
    return where(factor > 0.0, factor * _each(points, SLOPE, j).load(i, _LANES), 0.0)


@kernel
@traced
def begin(points: ShiftedRows, weights: Floats, deviations: Floats, scale: float) -> None:
    """Start from x. The weights have been multiplied by `scale`, unlike x's `deviations`."""
    factor = 1.0 / (points.unit * sqrt(lift(scale)))
    for i in loop(0, points.rows, _LANES):
        gain = Variables([sqrt(weights.load(i, _LANES))])
        for j in loop(0, points.k):
            x = points.x.load(j * points.stride + i, _LANES)
            gain[0] = where(x == x, gain[0], 0.0)
            _each(points, OBSERVED, j).store(i, x)
            _each(points, DEVIATION, j).store(
                i, deviations.load(j * points.stride + i, _LANES) * factor
            )
            for kind in SHIFT, STEP:
                _each(points, kind, j).store(i, splat(0.0, _LANES))
        _own(points, GAIN).store(i, gain[0])
        for kind in LOSS, DECREMENT:
            _own(points, kind).store(i, splat(math.inf, _LANES))
        for kind in LENGTH, CORNER:
            _own(points, kind).store(i, splat(0.0, _LANES))


def _step(points: ShiftedRows, i: Value, count: Value) -> Value:
    """Accept or reject the x of a few rows, choose the next, and return whether it differs."""
    gain, best, last, length = (_own(points, kind).load(i, _LANES) for kind in range(CORNER))
    e = _residual(points, i)
    sums = Variables([e * e, e, splat(1.0, _LANES), abs(points.y.load(i, _LANES))])
    for j in loop(0, points.k):
        u = fma(
            length, _each(points, STEP, j).load(i, _LANES), _each(points, SHIFT, j).load(i, _LANES)
        )
        g, x = _slope(points, j, i), points.x.load(j * points.stride + i, _LANES)
        sums[0], sums[1], sums[2] = fma(u, u, sums[0]), fma(g, u, sums[1]), fma(g, g, sums[2])
        sums[3] += where(
            g != 0.0, abs(_each(points, SLOPE, j).load(i, _LANES) * x) * points.unit, 0.0
        )
    loss, share, noise = sums[0], sums[1] / sums[2], 4e-16 * gain * sums[3]
    rise, noise = loss - best, noise * noise
    level = (length == 0.0) | (rise * rise <= best * fma(best, 1e-26, 16.0 * noise))
    finite = loss + sums[2] < math.inf
    accepted = finite & (level | (rise < 0.0))

    products = zeros(4, _LANES)
    for j in loop(0, points.k):
        shifts, moves = _each(points, SHIFT, j), _each(points, STEP, j)
        g, old = _slope(points, j, i), moves.load(i, _LANES)
        u = fma(length, old, shifts.load(i, _LANES))
        new = fma(g, share, -u)
        for a, pair in enumerate([(new, new), (g, new), (old, old), (old, old - new)]):
            products[a] = fma(*pair, products[a])
        shifts.store(i, where(accepted, u, shifts.load(i, _LANES)))
        moves.store(i, where(accepted, new, old))
    decrement = fma(products[1], products[1], products[0])
    secant = where(products[3] > 0.0, length * products[2] / products[3], 2.0 * length)
    secant = at_most(at_least(secant, 0.1 * length), 10.0 * at_least(length, 0.5))
    gains = (decrement > fma(loss, _TOLERANCE, noise)) & ((count == 0) | (length > 0.0))
    onward = where(gains & ~(level & (decrement >= last)), where(count == 0, 1.0, secant), 0.0)
    # A row that gives up goes back to its best point, and stays there.
    shorter = where(length * length * last > 16 * _TOLERANCE * best, 0.25 * length, 0.0)
    coming = where(count < _MOST_STEPS, where(accepted, onward, shorter), 0.0)
    _own(points, LOSS).store(i, where(accepted, loss, best))
    _own(points, DECREMENT).store(i, where(accepted, decrement, last))
    _own(points, LENGTH).store(i, coming)
    corner = where(decrement > fma(loss, 1e-8, 1e12 * noise), 1.0, 0.0)
    _own(points, CORNER).store(i, where(accepted, corner, _own(points, CORNER).load(i, _LANES)))
    for j in loop(0, points.k):
        u = fma(
            coming, _each(points, STEP, j).load(i, _LANES), _each(points, SHIFT, j).load(i, _LANES)
        )
        observed = _each(points, OBSERVED, j).load(i, _LANES)
        moved = fma(_each(points, DEVIATION, j).load(i, _LANES), u, observed)
        points.x.store(j * points.stride + i, where(u != 0.0, moved, observed))
    return (coming > 0.0) | (~accepted & (length > 0.0))


@kernel
@traced
def advance(points: ShiftedRows, count: int) -> Bool:
    """Take in the curve and its slopes at x, after `count` steps. Return whether x has moved on."""
    moving = Variables([splat(0, _LANES) != 0])
    for i in loop(0, points.rows, _LANES):
        with when((lift(count) == 0) | any_of(_own(points, LENGTH).load(i, _LANES) > 0.0)):
            moving[0] |= _step(points, i, lift(count))
    return any_of(moving[0])


@kernel
@traced
def mend_corners(points: ShiftedRows) -> None:
    """Give rows that have stopped at a corner, or at the edge of the model's domain, g = u / e.

    That is the slope at which they would be stationary, so their loss and gradient come out right.
    """
    for i in loop(0, points.rows, _LANES):
        with when(any_of(stuck := _own(points, CORNER).load(i, _LANES) != 0.0)):
            e = _residual(points, i) * _own(points, GAIN).load(i, _LANES) * points.unit
            for j in loop(0, points.k):
                slopes, factor = (
                    _each(points, SLOPE, j),
                    e * _each(points, DEVIATION, j).load(i, _LANES),
                )
                slope = _each(points, SHIFT, j).load(i, _LANES) / factor
                slopes.store(i, where(stuck & (factor != 0.0), slope, slopes.load(i, _LANES)))


@routine
@traced
def _linearise(points: ShiftedRows, weights: Floats) -> None:
    """Rewrite y and the weights. Leave y's residuals in LOSS, and those of x in STEP.

    Rows with missing or bad values stay as they are, for the step that follows to find.
    """
    for i in loop(0, points.rows, _LANES):
        gain, e, y = (
            _own(points, GAIN).load(i, _LANES),
            _residual(points, i),
            points.y.load(i, _LANES),
        )
        sums = Variables([splat(0.0, _LANES), splat(1.0, _LANES)])
        for j in loop(0, points.k):
            g = _slope(points, j, i)
            sums[0], sums[1] = (
                fma(g, _each(points, SHIFT, j).load(i, _LANES), sums[0]),
                fma(g, g, sums[1]),
            )
        used, steep = (gain > 0.0) & (abs(e) < math.inf), ~(sums[1] < math.inf)
        shrink, inverse = 1.0 / sums[1], 1.0 / gain
        share = where(used, (e + sums[0]) * shrink, 0.0)
        points.y.store(i, where(used, where(steep, math.inf, fma(sums[0], inverse, y)), y))
        weights.store(i, weights.load(i, _LANES) * where(used & ~steep, shrink, 1.0))
        plain = fma(points.values.load(i, _LANES), -points.unit, y)
        _own(points, LOSS).store(i, where(used, share * inverse, plain) * (1.0 / points.unit))
        for j in loop(0, points.k):
            shift = _each(points, DEVIATION, j).load(i, _LANES) * _slope(points, j, i) * share
            _each(points, STEP, j).store(i, 0.0 - shift)


@routine
def _project(layout: Layout, state: Floats, tile: Tile) -> None:
    """Move a tile's rows to the curve. Its last inputs are the standard deviations of x."""
    k, p = int(s.controls_of(layout, state).n_predictors), layout.p
    points = ShiftedRows(
        k,
        tile.rows,
        layout.stride,
        column(layout, tile, p + 1),
        column(layout, tile, p),
        state[layout.scale + p],
        extra(layout, tile, LOW),
        extra(layout, tile, EXTRA),
    )
    weights, deviations = extra(layout, tile, WEIGHT), column(layout, tile, layout.filled - k)
    begin(points, weights, deviations, state[layout.scale + layout.columns + WEIGHT])
    count = 0
    steps.run_tape(layout, state, tile, False)
    while advance(points, count):
        steps.run_tape(layout, state, tile, False)
        count += 1
    mend_corners(points)
    _linearise(points, weights)


@routine
def fit_step(layout: Layout, state: Floats, tile: Tile, total: Floats, job: Pass) -> None:
    """Move a tile's rows to the curve, and add them to the objective and to R."""
    _project(layout, state, tile)
    steps.fit_step(layout, state, tile, total, job)


@routine
def row_step(layout: Layout, state: Floats, tile: Tile, out: Floats, job: Pass) -> None:
    """Move a tile's rows to the curve, and write their outputs as `steps.row_step` does."""
    _project(layout, state, tile)
    steps.row_step(layout, state, tile, out, job)


@routine
def residual_step(layout: Layout, state: Floats, tile: Tile, out: Floats, job: Pass) -> None:
    """Write the residuals of each predictor, and then those of y."""
    _project(layout, state, tile)
    k = int(s.controls_of(layout, state).n_predictors)
    for j in range(k + 1):
        place = EXTRA + (STEP * k + j if j < k else _KINDS * k + LOSS)
        copy(tile.filled, out + (j * tile.extent + tile.first), extra(layout, tile, place))
