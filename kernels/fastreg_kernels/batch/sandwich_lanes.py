"""Robust covariances in lanes, as `fastreg.inference.covariance` defines them.

A row's score is √w·(XᵀWX)⁻¹x times its weighted residual, and a covariance is the Gram matrix of
some sums of scores. So each variance is a sum of squares, in which nothing cancels.
"""

import math

from ..jit import Bool, Floats, routine, traced
from ..jit.simd import Variables, fma, loop, splat, sqrt, when, where, zeros
from ..jit.target import WIDTH
from ..linear.influence import CANCELLATION
from . import job as j
from . import lanes as v
from .job import Job
from .lane_results import find_pulls, find_roots, leverage, write_lanes
from .lanes import Lanes, column, controls, orthogonalise, part
from .unreplicated_lanes import (
    CLASSIC,
    CLUSTER,
    HAC,
    HAS_LONE_ROW,
    HC1,
    HC2,
    HC3,
    LEVERAGE,
    TRACE,
    UNREPLICATED,
    Sandwich,
    cluster_of,
    mark_unreplicated,
)

#: With less than this share of the classic variance, rounding would show in the result.
_LEAST_SHARE = 1e-8
#: What each lane's Gram matrix is multiplied by. The model has no more use for its own controls.
_FACTOR = v.CONTROL


@routine
@traced
def _adjust_residuals(lanes: Lanes, kind: int) -> None:
    """Find the leverages, and divide the residuals by the power of 1 − leverage for this kind."""
    p, rows, c = lanes.plan.p, lanes.notes[v.ROWS], controls(lanes)
    errors, trace, none_lone = column(lanes, p), zeros(1), Variables([splat(0) == 0])
    for i in loop(0, rows):
        v.extra(lanes, LEVERAGE)[i] = own = leverage(lanes, i)
        trace[0] += own
        is_usual = 1.0 - own > CANCELLATION
        none_lone[0] &= is_usual
        one_minus_leverage = where(is_usual, 1.0 - own, 1.0)  # A lone row's residual is zero.
        with when(kind == HC2):
            errors[i] /= sqrt(one_minus_leverage)
        with when(kind == HC3):
            errors[i] /= one_minus_leverage
    c[HAS_LONE_ROW], c[TRACE] = v.flag(~none_lone[0]), trace[0]
    c[_FACTOR] = where(kind == HC1, c[j.USED] / (c[j.USED] - c[j.RANK]), 1.0)


@routine
@traced
def _apply_scores(lanes: Lanes, size: int) -> None:
    """Multiply the rows of √W X (XᵀWX)⁻¹ by the residuals, and pad them with zeros to `size`."""
    p, lanes.notes[v.SIZE] = lanes.plan.p, size
    for k in loop(0, p):
        for i in loop(0, lanes.notes[v.ROWS]):
            column(lanes, k)[i] *= column(lanes, p)[i]
        v.clear_padding(lanes, column(lanes, k))


@traced
def _add_row(lanes: Lanes, to: int, at: int) -> None:
    """Move one lane's scores from one row, adding them to another's."""
    for k in loop(0, where(to != at, lanes.plan.p, 0)):
        x = lanes.data + k * lanes.plan.stride
        x[to], x[at] = x[to] + x[at], 0.0


@traced
def _is_used(lanes: Lanes, at: int) -> Bool:
    """Return whether the row at this place in a column has a positive weight."""
    return (lanes.notes[v.MASKED] == 0) | (lanes.extras[lanes.plan.stride * v.PRIOR + at] > 0.0)


@routine
def _sum_clusters(job: Job, lanes: Lanes, lane: int, sandwich: Sandwich) -> float:
    """Sum each cluster in its first row. Return the small-sample factor, or NaN to give up."""
    rows, slots, count, labelled = lanes.notes[v.LENGTHS + lane], sandwich.slots, 0, True
    for clearing in range(2):
        for at in range(lane, rows * WIDTH, WIDTH):
            code = cluster_of(job, lanes, at, sandwich)
            if code < 0:
                labelled = False
            elif clearing:
                slots[code] = -1
            elif _is_used(lanes, at):
                if slots[code] < 0:
                    slots[code], count = at, count + 1
                _add_row(lanes, slots[code], at)
    n, lanes.small[j.DF_TEST * WIDTH + lane] = lanes.small[j.USED * WIDTH + lane], count - 1
    small_sample = (n - 1) / (n - lanes.plan.p) if sandwich.linear else 1.0
    return small_sample * count / (count - 1) if labelled & (count > 1) else math.nan


@routine
def _sum_runs(lanes: Lanes, lane: int, sandwich: Sandwich) -> float:
    """Close up the gaps, and sum each run of lags + 1 rows. Return as `_sum_clusters` does."""
    n = 0
    for at in range(lane, lanes.notes[v.LENGTHS + lane] * WIDTH, WIDTH):
        if _is_used(lanes, at):
            _add_row(lanes, n * WIDTH + lane, at)
            n += 1
    lags = sandwich.table[n]
    if lags >= n:
        return math.nan
    for k in range(lanes.plan.p):
        x, total = lanes.data + (k * lanes.plan.stride + lane), 0.0
        for i in range(n + lags - 1, -1, -1):
            total += x[(i - lags) * WIDTH] if i >= lags else 0.0
            x[i * WIDTH], total = total, total - x[i * WIDTH]
    return 1 / (lags + 1)


@routine
@traced
def _find_errors(lanes: Lanes) -> None:
    """Replace the classic standard errors by the lengths of the columns of summed scores."""
    c, errors = controls(lanes), part(lanes, v.ERRORS)
    for k in loop(0, lanes.plan.p):
        x, sums = column(lanes, k).floats, zeros(v.UNROLL)
        for top in loop(0, lanes.notes[v.SIZE], v.UNROLL * WIDTH):
            for a in range(v.UNROLL):
                sums[a] = fma(x.load(top + a * WIDTH), x.load(top + a * WIDTH), sums[a])
        variance = c[_FACTOR] * ((sums[0] + sums[1]) + (sums[2] + sums[3]))
        is_marked = errors[k] == UNREPLICATED
        good = is_marked | (variance > _LEAST_SHARE * errors[k] * errors[k])
        c[v.GOOD] = where(good, c[v.GOOD], 0.0)
        errors[k] = where(is_marked, math.nan, sqrt(variance))


@routine
@traced
def _scale_roots(lanes: Lanes) -> None:
    """Make a covariance factor of the scores' U and D. Like R⁻¹, it is for a VARIANCE of 1."""
    c = controls(lanes)
    for k in loop(0, lanes.plan.p):
        root = sqrt(part(lanes, v.SQUARE)[k] * c[_FACTOR] / c[j.VARIANCE])
        c[v.GOOD] = where(root < math.inf, c[v.GOOD], 0.0)
        for i in loop(0, lanes.plan.p):
            u = v.u_column(lanes, i)
            u[k] = where(k > i, 0.0, where(k == i, splat(1.0), u[k]) * root)


@routine
def _use_sandwich(job: Job, lanes: Lanes, sandwich: Sandwich) -> None:
    """Replace the classic errors, and any covariance factor that is wanted, by the sandwich's."""
    kind, rows = sandwich.kind, lanes.notes[v.ROWS]
    _adjust_residuals(lanes, kind)
    mark_unreplicated(job, lanes, sandwich)
    find_pulls(lanes)
    rows += min(sandwich.table[rows], rows) if kind == HAC else 0
    _apply_scores(lanes, (rows + v.UNROLL - 1 & -v.UNROLL) * WIDTH)
    factors: Floats = lanes.small + _FACTOR * WIDTH
    for lane in range(lanes.notes[v.FILLED]):
        if kind == CLUSTER:
            factors[lane] = _sum_clusters(job, lanes, lane, sandwich)
        elif kind == HAC:
            factors[lane] = _sum_runs(lanes, lane, sandwich)
    _find_errors(lanes)
    if job.shape.wanted == j.COV_FACTOR:
        for k in range(lanes.plan.p):
            orthogonalise(lanes, k)
        _scale_roots(lanes)


@routine
def conclude(job: Job, lanes: Lanes, sandwich: Sandwich) -> None:
    """Write a fit whose columns are Q and the weighted residuals. A sandwich uses those up."""
    if sandwich.kind != CLASSIC:
        _use_sandwich(job, lanes, sandwich)
    elif job.shape.wanted == j.COV_FACTOR:
        find_roots(lanes)
    write_lanes(job, lanes)
