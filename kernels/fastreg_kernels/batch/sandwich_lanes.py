"""Robust covariances in lanes, as `fastreg.inference.covariance` defines them.

A row's score is its row of Q times its weighted residual. A covariance has a part for each way of
summing scores, which is the Gram matrix of the changes that those sums make to the coefficients.
So each part of a variance is a sum of squares, in which nothing cancels.

If a COV_FACTOR is wanted, no standard errors are found. Its MEAT is then an L such that L Lᵀ is the
whitened sums' Gram matrix or, for clusters in several ways, the signed total of those matrices.
"""

import math

from ..engine.sweep import clear
from ..jit import indirect, routine, traced
from ..jit.simd import (
    I64,
    Variables,
    any_of,
    at_least,
    fma,
    largest,
    loop,
    repeat,
    splat,
    sqrt,
    when,
    where,
    zeros,
)
from ..jit.target import WIDTH
from ..linear.influence import CANCELLATION
from . import job as j
from . import lanes as v
from .job import Job
from .lane_groups import CLUSTER, CR3, HAC, HC1, HC2, HC3, LaneSandwich, number_groups
from .lane_results import find_pulls, find_roots, leverage, part_floats, u_floats, write_lanes
from .lanes import Lanes, column, controls, orthogonalise, part
from .unreplicated_lanes import (
    HAS_DESIGN,
    HAS_LONE_ROW,
    LEVERAGE,
    MEAT,
    TRACE,
    UNREPLICATED,
    is_penalised,
    jackknife,
    mark_groups,
)

#: With less than this share of the classic variance, rounding would show in the result.
_LEAST_SHARE = 1e-8
#: What each lane's Gram matrix is multiplied by. The model has no more use for its own controls.
_FACTOR = v.CONTROL
#: The lags of each lane's series, in a control that no model keeps.
_LAGS = v.CONTROL + 19
#: Nor has it for these parts, which hold the variances and the sums of their parts' sizes.
_VARIANCES, _SIZES = v.SOLUTION, v.NORM


@routine
@traced
def _whiten(lanes: Lanes) -> None:
    """Scale the columns of Q and of U⁻¹ so that D is 1."""
    for k in loop(0, lanes.plan.p):
        root = sqrt(part(lanes, v.INVERSE)[k])
        for i in loop(0, lanes.notes[v.ROWS]):
            column(lanes, k)[i] *= root
        for c in loop(0, k + 1):
            v.inverse_row(lanes, c)[k] *= root
        part(lanes, v.SQUARE)[k] = part(lanes, v.INVERSE)[k] = 1.0


@routine
@traced
def _begin(lanes: Lanes, kind: int) -> None:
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
    c[HAS_LONE_ROW], c[TRACE], c[HAS_DESIGN] = v.flag(~none_lone[0]), trace[0], 0.0
    c[_FACTOR] = where(kind == HC1, c[j.USED] / (c[j.USED] - c[j.RANK]), 1.0)
    for k in loop(0, p):
        part(lanes, _VARIANCES)[k] = part(lanes, _SIZES)[k] = 0.0


@routine
def _mark(
    job: Job, lanes: Lanes, lane: int, sandwich: LaneSandwich, count: int, searched: int
) -> int:
    """Mark what rests on one group or, if `count` is 0, on one row. Give the lane up if in doubt.

    Return the lane whose search others may copy, or −1. `searched` is the last such.
    """
    good, errors = lanes.small + v.GOOD * WIDTH, part_floats(lanes, v.ERRORS)
    if searched >= 0:
        good[lane] = good[searched]
        for at in range(0, lanes.plan.p * WIDTH, WIDTH):
            if errors[at + searched] == UNREPLICATED:
                errors[at + lane] = UNREPLICATED
        return searched
    groups = count or number_groups(job, lanes, lane, sandwich, 0)
    if lanes.small[j.USED * WIDTH + lane] > lanes.small[j.RANK * WIDTH + lane]:
        good[lane] = mark_groups(job, lanes, lane, sandwich, groups, count == 0)
    is_shared = (lanes.plan.shared != 0) & (not lanes.notes[v.MASKED]) & sandwich.linear
    return lane if is_shared & (job.shape.wanted != j.COV_FACTOR) else -1


@routine
@traced
def _apply_scores(lanes: Lanes) -> None:
    """Multiply the rows of Q by the residuals, and clear any penalty's rows after them."""
    for k in loop(0, lanes.plan.p):
        for i in loop(0, lanes.notes[v.ROWS]):
            column(lanes, k)[i] *= column(lanes, lanes.plan.p)[i]
        v.clear_padding(lanes, column(lanes, k))


@routine
@traced
def _sum_runs(lanes: Lanes, sandwich: LaneSandwich, length: int) -> None:
    """Replace each lane's series of sums by the sum of each run of its _LAGS + 1 of them.

    Lanes with the same lags go together. No series is then longer than `length`.
    """
    left = Variables([controls(lanes)[_LAGS]])
    for _ in repeat(lambda: any_of(left[0] > 0.0)):
        most = largest(left[0])
        lags, is_due = most.cast("fptosi", I64), left[0] == most
        for k in loop(0, lanes.plan.p):
            x, total = v.Vectors(sandwich.sums + k * lanes.plan.stride), zeros(1)
            for back in loop(0, length):
                i = length - 1 - back
                run = total[0] + where(i >= lags, x[at_least(i - lags, 0)], 0.0)
                x[i], total[0] = where(is_due, run, x[i]), run - x[i]
        left[0] = where(is_due, 0.0, left[0])


@routine
def _sum_groups(job: Job, lanes: Lanes, lane: int, sandwich: LaneSandwich, count: int) -> float:
    """Fill one lane's sums of scores. Return the factor on their Gram matrix, or NaN to give up."""
    p, stride, kind = lanes.plan.p, lanes.plan.stride, sandwich.kind
    for i in range(lanes.notes[v.LENGTHS + lane]):
        if sandwich.groups[i] >= 0:
            row = lanes.data + (i * WIDTH + lane)
            to, error = sandwich.sums + (sandwich.groups[i] * WIDTH + lane), row[p * stride]
            for at in range(0, p * stride, stride):
                to[at] += row[at] * error
    n, rank = lanes.small[j.USED * WIDTH + lane], lanes.small[j.RANK * WIDTH + lane]
    factor = count / (count - 1) * ((n - 1) / max(n - rank, 1) if sandwich.linear else 1.0)
    if kind == CLUSTER:
        return factor
    if kind == CR3:
        return jackknife(job, lanes, lane, sandwich, count)
    if sandwich.lags[count] >= count:
        return math.nan
    lanes.small[_LAGS * WIDTH + lane] = sandwich.lags[count]
    return (1.0 if kind == HAC else factor) / (sandwich.lags[count] + 1)


@routine
def _sum_part(job: Job, lanes: Lanes, sandwich: LaneSandwich, ways: int) -> int:
    """Sum the scores in the cells of the ways whose bits are set. Return any lane's most sums."""
    small, rows, sign = lanes.small, lanes.notes[v.ROWS], -1.0
    is_lagged, count, most, searched = sandwich.kind >= HAC, 0, 0, -1
    for way in range(sandwich.ways):
        sign = -sign if ways >> way & 1 else sign
    rows += sandwich.lags[rows] if is_lagged else 0
    for k in range(lanes.plan.p):
        clear(sandwich.sums + k * lanes.plan.stride, (rows + v.UNROLL - 1 & -v.UNROLL) * WIDTH)
    clear(small + _LAGS * WIDTH, WIDTH)
    for lane in range(lanes.notes[v.FILLED]):
        if not small[v.GOOD * WIDTH + lane]:
            continue
        if (count == 0) | (job.shape.rows < 0) | (lanes.notes[v.MASKED] != 0):
            count = number_groups(job, lanes, lane, sandwich, ways)
        factor = _sum_groups(job, lanes, lane, sandwich, count) if count > 1 else math.nan
        if math.isnan(factor):
            small[v.GOOD * WIDTH + lane] = 0.0
            continue
        small[_FACTOR * WIDTH + lane] = factor * sign if ways else factor
        most = max(most, count + sandwich.lags[count] if is_lagged else count)
        if (ways != 0) & (ways & ways - 1 == 0):
            df = small + (j.DF_TEST * WIDTH + lane)
            df[0] = min(df[0] or math.inf, count - 1)
            if sandwich.kind != CR3:
                searched = _mark(job, lanes, lane, sandwich, count, searched)
    _sum_runs(lanes, sandwich, most)
    return most


@routine
@traced
def _add_variances(lanes: Lanes) -> None:
    """Add the squared lengths of the columns, which hold changes in the coefficients."""
    factor = controls(lanes)[_FACTOR]
    for k in loop(0, lanes.plan.p):
        x, sums = column(lanes, k).floats, zeros(v.UNROLL)
        for top in loop(0, lanes.notes[v.SIZE], v.UNROLL * WIDTH):
            for a in range(v.UNROLL):
                sums[a] = fma(x.load(top + a * WIDTH), x.load(top + a * WIDTH), sums[a])
        variance = factor * ((sums[0] + sums[1]) + (sums[2] + sums[3]))
        part(lanes, _VARIANCES)[k] += variance
        part(lanes, _SIZES)[k] += abs(variance)


@routine
def _write_meat(job: Job, lanes: Lanes, sums: Lanes, parts: int, first: bool) -> None:
    """Factorise the sums, and write that factor or, as one of several parts, add its square."""
    p, squares = lanes.plan.p, part_floats(sums, v.SQUARE)
    for k in range(p):
        orthogonalise(sums, k, k + 1)
        for lane in range(WIDTH):
            u_floats(sums, k)[k * WIDTH + lane] = 1.0
            if not squares[k * WIDTH + lane] > 1e-290:
                part_floats(sums, v.INVERSE)[k * WIDTH + lane] = 0.0
    for lane in range(lanes.notes[v.FILLED]):
        out = job.out + (MEAT * job.shape.count + lanes.notes[v.PROBLEMS + lane]) * p * p
        factor = lanes.small[_FACTOR * WIDTH + lane] * (lanes.small[j.VARIANCE * WIDTH + lane] != 0)
        clear(out, p * p * first)
        for k in range(p):
            square = squares[k * WIDTH + lane] * factor
            root = math.sqrt(abs(square))
            for a in range(k, p):
                entry = u_floats(sums, a)[k * WIDTH + lane]
                if parts == 1:
                    out[a * p + k] = entry * root
                for b in range(k, p if parts > 1 else 0):
                    out[a * p + b] += square * entry * u_floats(sums, b)[k * WIDTH + lane]


@routine
@traced
def _find_errors(lanes: Lanes) -> None:
    """Replace the classic standard errors, unless they are 0 or NaN.

    A negative variance, which clusters in several ways can give, counts as a loss of rank.
    """
    c, errors = controls(lanes), part(lanes, v.ERRORS)
    for k in loop(0, lanes.plan.p):
        variance, is_usual = part(lanes, _VARIANCES)[k], (errors[k] > 0.0)
        is_clear = part(lanes, _SIZES)[k] > _LEAST_SHARE * errors[k] * errors[k]
        c[v.GOOD] = where(is_usual & ~is_clear, 0.0, c[v.GOOD])
        c[j.STATUS] = where(is_usual & (variance < 0.0), j.ALIASED * 1.0, c[j.STATUS])
        errors[k] = where(is_usual, sqrt(variance), where(errors[k] == 0.0, splat(0.0), math.nan))


@routine
def use_sandwich(job: Job, lanes: Lanes, sandwich: LaneSandwich) -> None:
    """Replace the classic errors by the sandwich's, or write its MEAT and what is RESTING."""
    kind, spare, is_factor = sandwich.kind, sandwich.spare, job.shape.wanted == j.COV_FACTOR
    if is_factor:
        _whiten(lanes)
    _begin(lanes, kind)
    searched, parts = -1, max((1 << sandwich.ways) - 1, 1)
    for lane in range(lanes.notes[v.FILLED]):
        has_lone_row = lanes.small[HAS_LONE_ROW * WIDTH + lane] != 0
        if lanes.small[v.GOOD * WIDTH + lane] and (
            has_lone_row or (not sandwich.ways and is_penalised(lanes, lane))
        ):
            searched = _mark(job, lanes, lane, sandwich, 0, searched)
    data, small = sandwich.sums if kind >= CLUSTER else lanes.data, lanes.small
    sums = Lanes(
        lanes.plan,
        data,
        spare.extras,
        spare.small if is_factor else small,
        spare.notes,
        spare.places,
    )
    for number in range(parts):
        rows = lanes.notes[v.ROWS]
        if kind >= CLUSTER:
            rows = _sum_part(job, lanes, sandwich, number + (sandwich.ways > 0))
        else:
            _apply_scores(lanes)
        size = (rows + v.UNROLL - 1 & -v.UNROLL) * WIDTH
        sums.notes[v.ROWS], sums.notes[v.SIZE] = rows, size
        if is_factor:
            _write_meat(job, lanes, sums, parts, number == 0)
        else:
            find_pulls(sums)
            _add_variances(sums)
    if not is_factor:
        _find_errors(lanes)


@indirect
def _run_sandwich(address: int, job: Job, lanes: Lanes, sandwich: LaneSandwich) -> None:
    """Call `use_sandwich`."""


@routine
def conclude(job: Job, lanes: Lanes, sandwich: LaneSandwich) -> None:
    """Write a fit whose columns are Q and the weighted residuals. A sandwich uses those up."""
    if sandwich.address:
        _run_sandwich(sandwich.address, job, lanes, sandwich)
    if job.shape.wanted == j.COV_FACTOR:
        find_roots(lanes)
    write_lanes(job, lanes)
