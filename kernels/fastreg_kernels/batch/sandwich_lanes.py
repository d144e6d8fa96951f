"""Robust covariances in lanes, as `fastreg.inference.covariance.sandwich` defines them.

A row's score is its pulls times its weighted residual, and a covariance is the Gram matrix of some
sums of scores. So each variance is a sum of squares, in which nothing cancels. A problem in which
some coefficient may rest on one row or one cluster is left to the single fit's function.
"""

import math
from typing import NamedTuple

from ..jit import Floats, Ints, routine, traced
from ..jit.simd import Variables, fma, loop, splat, sqrt, when, where, zeros
from ..jit.target import WIDTH
from ..linear.influence import CANCELLATION
from . import job as j
from . import lanes as v
from .job import Job
from .lane_results import find_pulls, find_roots, leverage, part_floats, u_floats, write_lanes
from .lanes import Lanes, column, controls, orthogonalise, part

CLASSIC, HC0, HC1, HC2, HC3, CLUSTER, HAC = range(7)
#: With less than this share of the classic variance, rounding would show in the result.
_LEAST_SHARE = 1e-8
#: What each lane's Gram matrix is multiplied by. The model has no more use for its own controls.
_FACTOR = v.CONTROL
#: The column that holds each row's leverage, and then each cluster's in its first row.
_LEVERAGE = v.EXTRA + 2


class Sandwich(NamedTuple):
    kind: int
    linear: bool  # Least squares alone corrects clusters for its degrees of freedom.
    #: The cluster of each of the caller's rows, or the lags for each number of rows in a fit.
    table: Ints
    slots: Ints  # the thread's own: −1 for each cluster


@routine
@traced
def _find_scores(lanes: Lanes, kind: int) -> None:
    p, rows, c = lanes.plan.p, lanes.notes[v.ROWS], controls(lanes)
    errors, good = column(lanes, p), Variables([c[v.GOOD] > 0.0])
    for i in loop(0, rows):
        v.extra(lanes, _LEVERAGE)[i] = own = leverage(lanes, i)
        slack = 1.0 - own
        good[0] &= slack > CANCELLATION
        with when(kind == HC2):
            errors[i] /= sqrt(slack)
        with when(kind == HC3):
            errors[i] /= slack
    c[v.GOOD] = v.flag(good[0])
    c[_FACTOR] = where(kind == HC1, c[j.USED] / (c[j.USED] - c[j.RANK]), 1.0)


@routine
@traced
def _apply_scores(lanes: Lanes, size: int) -> None:
    """Multiply the pulls by the residuals, and lengthen them with zeros to `size`."""
    p, lanes.notes[v.SIZE] = lanes.plan.p, size
    for k in loop(0, p):
        for i in loop(0, lanes.notes[v.ROWS]):
            column(lanes, k)[i] *= column(lanes, p)[i]
        v.clear_padding(lanes, column(lanes, k))


@routine
def _add_row(lanes: Lanes, to: int, at: int) -> None:
    """Move one lane's scores from one row, adding them to another's."""
    for k in range(lanes.plan.p if to != at else 0):
        x = lanes.data + k * lanes.plan.stride
        x[to], x[at] = x[to] + x[at], 0.0


@routine
def _is_used(lanes: Lanes, at: int) -> bool:
    return not lanes.notes[v.MASKED] or lanes.extras[v.PRIOR * lanes.plan.stride + at] > 0


@routine
def _cluster_of(job: Job, lanes: Lanes, at: int, sandwich: Sandwich) -> int:
    return sandwich.table[lanes.places[at] if job.shape.rows < 0 else at // WIDTH]


@routine
def _has_rank_without(job: Job, lanes: Lanes, first: int, sandwich: Sandwich) -> bool:
    """Return whether the design clearly keeps its rank without the cluster that starts at `first`.

    It factorises the Gram matrix of Q's other rows, in the place of U, which is no longer needed.
    """
    p, stride, lane = lanes.plan.p, lanes.plan.stride, first % WIDTH
    gram, squares = u_floats(lanes, 0), part_floats(lanes, v.SQUARE) + lane
    for a in range(p):
        for b in range(a + 1):
            gram[a * p + b] = squares[a * WIDTH] if a == b else 0.0
    own = _cluster_of(job, lanes, first, sandwich)
    for at in range(first, lanes.notes[v.LENGTHS + lane] * WIDTH, WIDTH):
        for a in range(p if _cluster_of(job, lanes, at, sandwich) == own else 0):
            for b in range(a + 1):
                gram[a * p + b] -= lanes.data[a * stride + at] * lanes.data[b * stride + at]
    for k in range(p):
        if not gram[k * p + k] > CANCELLATION * squares[k * WIDTH]:
            return False
        for a in range(k + 1, p):
            share = gram[a * p + k] / gram[k * p + k]
            for b in range(k + 1, a + 1):
                gram[a * p + b] -= share * gram[b * p + k]
    return True


@routine
def _is_replicated(job: Job, lanes: Lanes, lane: int, sandwich: Sandwich) -> bool:
    """Return whether no coefficient rests on one cluster, which takes leverages that sum to 1."""
    end, slots, replicated = lanes.notes[v.LENGTHS + lane] * WIDTH, sandwich.slots, True
    leverages = lanes.extras + _LEVERAGE * lanes.plan.stride
    for at in range(lane, end, WIDTH):
        code = _cluster_of(job, lanes, at, sandwich)
        if code >= 0 and slots[code] < 0:
            slots[code] = at
        elif code >= 0:
            leverages[slots[code]] += leverages[at]
    for at in range(lane, end, WIDTH):
        code = _cluster_of(job, lanes, at, sandwich)
        if code >= 0 and slots[code] == at:
            slots[code] = -1
            if replicated and leverages[at] > 1 - CANCELLATION:
                replicated = _has_rank_without(job, lanes, at, sandwich)
    return replicated


@routine
def _sum_clusters(job: Job, lanes: Lanes, lane: int, sandwich: Sandwich) -> float:
    """Gather each cluster in its first row. Returns the factor, or NaN to leave the problem."""
    rows, slots, count, labelled = lanes.notes[v.LENGTHS + lane], sandwich.slots, 0, True
    for clearing in range(2):
        for at in range(lane, rows * WIDTH, WIDTH):
            code = _cluster_of(job, lanes, at, sandwich)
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
    """Close up the gaps, and sum each run of lags + 1 rows. Returns as `_sum_clusters` does."""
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
    c, errors = controls(lanes), part(lanes, v.ERRORS)
    for k in loop(0, lanes.plan.p):
        x, sums = column(lanes, k).floats, zeros(v.UNROLL)
        for top in loop(0, lanes.notes[v.SIZE], v.UNROLL * WIDTH):
            for a in range(v.UNROLL):
                sums[a] = fma(x.load(top + a * WIDTH), x.load(top + a * WIDTH), sums[a])
        variance = c[_FACTOR] * ((sums[0] + sums[1]) + (sums[2] + sums[3]))
        good = variance > _LEAST_SHARE * errors[k] * errors[k]
        c[v.GOOD], errors[k] = where(good, c[v.GOOD], 0.0), sqrt(variance)


@routine
@traced
def _scale_roots(lanes: Lanes) -> None:
    """From the scores' own U and D. Like R⁻¹, these roots are for a VARIANCE of 1."""
    c = controls(lanes)
    for k in loop(0, lanes.plan.p):
        root = sqrt(part(lanes, v.SQUARE)[k] * c[_FACTOR] / c[j.VARIANCE])
        c[v.GOOD] = where(root < math.inf, c[v.GOOD], 0.0)
        for i in loop(0, lanes.plan.p):
            u = v.u_column(lanes, i)
            u[k] = where(k > i, 0.0, where(k == i, splat(1.0), u[k]) * root)


@routine
def _use_sandwich(job: Job, lanes: Lanes, sandwich: Sandwich) -> None:
    kind, rows = sandwich.kind, lanes.notes[v.ROWS]
    _find_scores(lanes, kind)
    for lane in range(lanes.notes[v.FILLED] if kind == CLUSTER else 0):
        if not _is_replicated(job, lanes, lane, sandwich):
            lanes.small[v.GOOD * WIDTH + lane] = 0.0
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
