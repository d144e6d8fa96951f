"""Robust covariances in lanes, as `fastreg.inference.covariance` defines them.

A row's score is √w·(XᵀWX)⁻¹x times its weighted residual, and a covariance is the Gram matrix of
some sums of scores. So each variance is a sum of squares, in which nothing cancels.

A coefficient that clearly rests on one cluster gets a standard error of NaN. A problem in which
one may rest on a single row, or in which that is in doubt, is left to the single fit's function.
"""

import math
from typing import NamedTuple

from ..jit import Floats, Ints, routine, traced
from ..jit.simd import Variables, fma, loop, splat, sqrt, when, where, zeros
from ..jit.target import WIDTH
from ..linear.influence import CANCELLATION
from ..linear.scores import eliminate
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
#: The sum of each lane's leverages, which is p unless there is a penalty.
_TRACE = v.CONTROL + 1
#: In place of a classic standard error, this marks a coefficient that rests on one cluster.
_UNREPLICATED = -1.0
#: Squared cosines under these stand for zero: in a row outside the cluster, and in a coefficient.
_OUTSIDE, _UNAFFECTED = 1e-20, 1e-12
#: The column that holds each row's leverage, and then each cluster's in its first row.
_LEVERAGE = v.EXTRA + 2


class Sandwich(NamedTuple):
    """The kind of covariance, and what the lanes need for it."""

    kind: int
    linear: bool  # Least squares alone corrects clusters for its degrees of freedom.
    #: The cluster of each of the caller's rows, or the lags for each number of rows in a fit.
    table: Ints
    slots: Ints  # the thread's own: −1 for each cluster


@routine
@traced
def _adjust_residuals(lanes: Lanes, kind: int) -> None:
    """Find the leverages, and divide the residuals by the power of 1 − leverage for this kind."""
    p, rows, c = lanes.plan.p, lanes.notes[v.ROWS], controls(lanes)
    errors, good = column(lanes, p), Variables([c[v.GOOD] > 0.0])
    trace = zeros(1)
    for i in loop(0, rows):
        v.extra(lanes, _LEVERAGE)[i] = own = leverage(lanes, i)
        trace[0] += own
        one_minus_leverage = 1.0 - own
        good[0] &= one_minus_leverage > CANCELLATION
        with when(kind == HC2):
            errors[i] /= sqrt(one_minus_leverage)
        with when(kind == HC3):
            errors[i] /= one_minus_leverage
    c[v.GOOD], c[_TRACE] = v.flag(good[0]), trace[0]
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


@routine
def _add_row(lanes: Lanes, to: int, at: int) -> None:
    """Move one lane's scores from one row, adding them to another's."""
    for k in range(lanes.plan.p if to != at else 0):
        x = lanes.data + k * lanes.plan.stride
        x[to], x[at] = x[to] + x[at], 0.0


@routine
def _is_used(lanes: Lanes, at: int) -> bool:
    """Return whether the row at this place in a column has a positive weight."""
    return not lanes.notes[v.MASKED] or lanes.extras[v.PRIOR * lanes.plan.stride + at] > 0


@routine
def _cluster_of(job: Job, lanes: Lanes, at: int, sandwich: Sandwich) -> int:
    """Return the code of the cluster of the row at this place in a column."""
    return sandwich.table[lanes.places[at] if job.shape.rows < 0 else at // WIDTH]


@routine
def _add_to_gram(lanes: Lanes, at: int, sign: float) -> None:
    """Add or remove one row of Q in a Gram matrix, whose lower triangle has taken U's place."""
    p, stride, gram = lanes.plan.p, lanes.plan.stride, u_floats(lanes, 0)
    for a in range(p):
        factor = sign * lanes.data[a * stride + at]
        for b in range(a + 1):
            gram[a * p + b] += factor * lanes.data[b * stride + at]


@routine
def _start_gram(lanes: Lanes, lane: int, share: float) -> None:
    """Set that Gram matrix to a share of QᵀQ, which is diagonal."""
    p, gram, squares = lanes.plan.p, u_floats(lanes, 0), part_floats(lanes, v.SQUARE) + lane
    for a in range(p):
        for b in range(a + 1):
            gram[a * p + b] = share * squares[a * WIDTH] if a == b else 0.0


@routine
def _eliminate(lanes: Lanes, lane: int, k: int) -> bool:
    """Take step k of the Gram matrix's LDLᵀ factorisation, unless its pivot may be zero."""
    p, gram = lanes.plan.p, u_floats(lanes, 0)
    if not gram[k * p + k] > CANCELLATION * part_floats(lanes, v.SQUARE)[k * WIDTH + lane]:
        gram[k * p + k] = 0.0
        return False
    eliminate(p, k, gram)
    return True


@routine
def _mark_null_vector(job: Job, lanes: Lanes, first: int, k: int, sandwich: Sandwich) -> bool:
    """Mark the coefficients in the null vector c that a zero pivot k gives, which are U⁻¹c.

    Return False if Q·c is not zero outside the cluster that starts at `first`. Each row is judged
    against its own leverage, so that the weights do not matter.
    """
    p, stride, lane, gram = lanes.plan.p, lanes.plan.stride, first % WIDTH, u_floats(lanes, 0)
    squares, inverses = part_floats(lanes, v.SQUARE) + lane, part_floats(lanes, v.INVERSE) + lane
    vector, length = gram + p * p, squares[k * WIDTH]
    vector[k] = 1.0
    for m in range(k - 1, -1, -1):
        total = 0.0
        for a in range(m + 1, k + 1):
            total -= gram[a * p + m] * vector[a]
        vector[m] = total / gram[m * p + m] if gram[m * p + m] else 0.0
        length += vector[m] * vector[m] * squares[m * WIDTH]
    own = _cluster_of(job, lanes, first, sandwich)
    for at in range(lane, lanes.notes[v.LENGTHS + lane] * WIDTH, WIDTH):
        product, size = 0.0, 0.0
        for a in range(k + 1 if _cluster_of(job, lanes, at, sandwich) != own else 0):
            q = lanes.data[a * stride + at]
            product, size = product + q * vector[a], size + q * q * inverses[a * WIDTH]
        if not product * product <= _OUTSIDE * size * length:
            return False
    for c in range(k + 1):
        entry, row = 0.0, _inverse_floats(lanes, c) + lane
        for a in range(c, k + 1):
            entry += row[a * WIDTH] * vector[a]
        if entry * entry > _UNAFFECTED * length * part_floats(lanes, v.SPREAD)[c * WIDTH + lane]:
            part_floats(lanes, v.ERRORS)[c * WIDTH + lane] = _UNREPLICATED
    return True


@traced
def _inverse_floats(lanes: Lanes, c: int) -> Floats:
    return v.inverse_row(lanes, c).floats


@routine
def _mark_cluster(job: Job, lanes: Lanes, first: int, sandwich: Sandwich) -> bool:
    """Mark what rests on the cluster that starts at `first`, and return False if that is in doubt.

    That is the null space of the Gram matrix of Q's other rows.
    """
    lane, own = first % WIDTH, _cluster_of(job, lanes, first, sandwich)
    _start_gram(lanes, lane, 1.0)
    for at in range(first, lanes.notes[v.LENGTHS + lane] * WIDTH, WIDTH):
        if _cluster_of(job, lanes, at, sandwich) == own:
            _add_to_gram(lanes, at, -1.0)
    for k in range(lanes.plan.p):
        if _eliminate(lanes, lane, k):
            continue
        # A factor of the covariance could not say which combinations have no variance.
        if job.shape.wanted == j.COV_FACTOR or not _mark_null_vector(
            job, lanes, first, k, sandwich
        ):
            return False
    return True


@routine
def _halves_have_rank(job: Job, lanes: Lanes, lane: int, sandwich: Sandwich) -> bool:
    """Return whether two halves of the clusters or rows each have full rank, with no penalty.

    Then nothing rests on one of them. A penalised fit's leverages could not show that.
    """
    for half in range(2):
        _start_gram(lanes, lane, 0.0)
        for at in range(lane, lanes.notes[v.LENGTHS + lane] * WIDTH, WIDTH):
            code = (at // WIDTH * 40503) >> 15  # Fibonacci hashing follows no pattern in the rows.
            if sandwich.kind == CLUSTER:
                code = _cluster_of(job, lanes, at, sandwich)
            if code & 1 == half:
                _add_to_gram(lanes, at, 1.0)
        for k in range(lanes.plan.p):
            if not _eliminate(lanes, lane, k):
                return False
    return True


@routine
def _mark_clusters(job: Job, lanes: Lanes, lane: int, sandwich: Sandwich) -> bool:
    """Mark what rests on any one cluster, and return False if that is in doubt.

    Only a cluster whose leverages sum to 1 or more can have a coefficient to itself.
    """
    end, slots, is_clear = lanes.notes[v.LENGTHS + lane] * WIDTH, sandwich.slots, True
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
            if is_clear and leverages[at] > 1 - CANCELLATION:
                is_clear = _mark_cluster(job, lanes, at, sandwich)
    return is_clear


@routine
def _mark_unreplicated(job: Job, lanes: Lanes, sandwich: Sandwich) -> None:
    """Mark each lane's unreplicated coefficients, or give it up. Lanes may share one search."""
    p, good, errors = lanes.plan.p, lanes.small + v.GOOD * WIDTH, part_floats(lanes, v.ERRORS)
    is_shared, searched = lanes.plan.shared != 0 and not lanes.notes[v.MASKED], -1
    for lane in range(lanes.notes[v.FILLED]):
        if not good[lane]:
            continue
        if searched >= 0:
            good[lane] = good[searched]
            for c in range(p):
                if errors[c * WIDTH + searched] == _UNREPLICATED:
                    errors[c * WIDTH + lane] = _UNREPLICATED
        elif lanes.small[_TRACE * WIDTH + lane] < p - CANCELLATION:
            good[lane] = 1.0 if _halves_have_rank(job, lanes, lane, sandwich) else 0.0
        elif sandwich.kind == CLUSTER:
            good[lane] = 1.0 if _mark_clusters(job, lanes, lane, sandwich) else 0.0
            searched = lane if is_shared else -1


@routine
def _sum_clusters(job: Job, lanes: Lanes, lane: int, sandwich: Sandwich) -> float:
    """Sum each cluster in its first row. Return the small-sample factor, or NaN to give up."""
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
        is_marked = errors[k] == _UNREPLICATED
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
    if kind == CLUSTER or not sandwich.linear:
        _mark_unreplicated(job, lanes, sandwich)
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
