"""M-estimates (Huber 1964) in lanes, by iteratively reweighted least squares.

As in R's `rlm`, they start from least squares, and each step takes its scale from the median
absolute residual.
"""

import math
from functools import cache
from typing import NamedTuple

from ..irls.losses import LOSSES
from ..irls.scale import NORMAL_MAD
from ..irls.state import Controls
from ..jit import Bool, Compiled, Floats, Ints, indirect, kernel, routine, traced
from ..jit.simd import (
    Value,
    Variables,
    any_of,
    at_least,
    at_most,
    fma,
    lift,
    loop,
    repeat,
    splat,
    where,
    zeros,
)
from ..jit.target import WIDTH
from . import job as j
from . import lanes as v
from . import reweighted_lanes as r
from .job import Job
from .lane_results import find_errors, find_roots, is_sound, write_lanes
from .lane_rows import centre, read_lanes, response, weigh
from .lanes import Lanes, column, controls, extra, factorise, part
from .reweighted_lanes import find_step, point_of, predict, read_again, write_linear

#: Lanes wait for the slowest, so one that needs more steps or passes is left to the general loop.
_MOST_STEPS, _MOST_PASSES = 100, 60
#: So is one in which the weights leave a column less than this share of its sum of squares.
_LEAST_SUPPORT = 1e-8
#: Controls: the median absolute residual, and the sums of ψ′ and of its square.
MEDIAN, _SLOPES, _SQUARES, CONTROL = range(r.CONTROL, r.CONTROL + 4)
#: The INVERSE of the last weighted fit.
WEIGHTED = r.STEP


class Robust(NamedTuple):
    """The loss and the limits of iteration, as the lanes take them."""

    rule: int  # the address of a kernel from `loss_lanes`
    corners: Floats  # three tuning constants
    tol: float
    max_steps: int


@indirect
def run_rule(rule: int, lanes: Lanes, corners: Floats) -> None:
    """Fill WEIGHT from the residuals and their median, and take the sums. LOSS is that of ψ²."""


@cache
def loss_lanes(name: str) -> Compiled:
    """Return the kernel that `run_rule` calls for a loss."""
    loss = LOSSES[name]

    def rule(lanes: Lanes, corners: Floats) -> None:
        c, sums, errors = controls(lanes), zeros(3), column(lanes, lanes.plan.p)
        tuning = Controls([corners[i] for i in range(3)])
        factor = NORMAL_MAD / (c[MEDIAN] * corners[0])
        for i in loop(0, lanes.notes[v.ROWS]):
            u = abs(errors[i]) * factor
            weight, slope = (of(u, tuning) for of in (loss.weight, loss.slope))
            slope, psi = where(v.prior(lanes, i) > 0.0, slope, 0.0), weight * errors[i]
            extra(lanes, r.WEIGHT)[i] = weight
            sums[0], sums[1] = fma(psi, psi, sums[0]), sums[1] + slope
            sums[2] = fma(slope, slope, sums[2])
        c[r.LOSS], c[_SLOPES], c[_SQUARES] = sums

    rule.__qualname__ = name
    return routine(traced(rule))


@routine
@traced
def _begin(lanes: Lanes) -> None:
    """Make the first step that of least squares. y is not shifted, as any row may be an outlier."""
    c, y = controls(lanes), column(lanes, lanes.plan.p)
    for i in loop(0, lanes.notes[v.ROWS]):
        y[i] = where(v.prior(lanes, i) > 0.0, response(lanes, i), 0.0)
        extra(lanes, r.WEIGHT)[i] = 1.0
    c[r.ACTIVE], c[v.GOOD] = c[v.VALID], 0.0


@routine
def prepare(job: Job, lanes: Lanes, chosen: Ints, count: int) -> None:
    """Read the chosen problems, and make them plain ones with no offset or weights."""
    read_lanes(job, lanes, chosen, count, 0)
    centre(lanes, 0, lanes.plan.p)
    _begin(lanes)
    if lanes.notes[v.MASKED]:
        weigh(lanes, lanes.extras + v.PRIOR * lanes.plan.stride, 0, lanes.plan.p + 1)


@routine
@traced
def _take_start(lanes: Lanes) -> None:
    """Move to the least-squares solution. The mean of |y| is the first guess at the median."""
    c, p, sizes = controls(lanes), lanes.plan.p, zeros(1)
    for i in loop(0, lanes.notes[v.ROWS]):
        extra(lanes, r.Y)[i] = column(lanes, p)[i]
        sizes[0] += abs(column(lanes, p)[i])
    for k in loop(0, p):
        part(lanes, r.POINT)[k] = part(lanes, v.SOLUTION)[k]
    c[r.ACTIVE], c[MEDIAN] = where(r.is_regular(lanes), c[r.ACTIVE], 0.0), sizes[0] / c[j.USED]


def _split(lanes: Lanes, cut: Value) -> tuple[Value, Value, Value]:
    """Return how many values in ETA are at most `cut`, the largest of those, and the next."""
    counts, below, above = zeros(2), zeros(2), Variables([splat(math.inf)] * 2)
    for top in loop(0, lanes.notes[v.ROWS], 2):
        for a in range(2):
            size = extra(lanes, r.ETA)[top + a]
            counts[a] += v.flag(size <= cut)
            below[a] = where((size <= cut) & (size > below[a]), size, below[a])
            above[a] = where((size > cut) & (size < above[a]), size, above[a])
    return counts[0] + counts[1], at_least(below[0], below[1]), at_most(above[0], above[1])


@routine
@traced
def subtract_fit(lanes: Lanes) -> None:
    """Put the residuals, Y − ETA, in the response's column."""
    for i in loop(0, lanes.notes[v.ROWS]):
        column(lanes, lanes.plan.p)[i] = extra(lanes, r.Y)[i] - extra(lanes, r.ETA)[i]


@routine
@traced
def find_median(lanes: Lanes) -> None:
    """Fill ETA with the absolute residuals, and find their exact median without sorting.

    The lower middle value lies from `low` to `high`, which are values too. Each pass counts those
    up to a cut, which is interpolated by rank. The first cut is the last median, so after a few
    steps one pass is enough.
    """
    c, rows, sizes = controls(lanes), lanes.notes[v.ROWS], extra(lanes, r.ETA)
    for i in loop(0, rows):
        sizes[i] = where(v.prior(lanes, i) > 0.0, abs(column(lanes, lanes.plan.p)[i]), math.inf)
    sizes[rows] = math.inf
    half, median = 0.5 * c[j.USED], Variables([c[MEDIAN]])
    cut, low, under, high, upto = (
        Variables([splat(x)]) for x in (c[MEDIAN], 0.0, 0.0, math.inf, 0.0)
    )
    seeking, passes = Variables([c[r.ACTIVE] > 0.0]), Variables([lift(0)])
    for _ in repeat(lambda: any_of(seeking[0]) & (passes[0] < _MOST_PASSES)):
        count, below, above = _split(lanes, cut[0])
        excess = count - half
        found = (abs(excess) < 1.0) | (excess > 0.0) & (below == low[0])
        middle = where(excess > 0.0, below, where(excess < 0.0, above, 0.5 * (below + above)))
        median[0], seeking[0] = where(seeking[0], middle, median[0]), seeking[0] & ~found
        low[0], under[0] = where(excess < 0.0, above, low[0]), where(excess < 0.0, count, under[0])
        high[0], upto[0] = where(excess > 0.0, below, high[0]), where(excess > 0.0, count, upto[0])
        between = fma(high[0] - low[0], (half - under[0]) / (upto[0] - under[0]), low[0])
        between = where(between < high[0], between, low[0])
        cut[0] = where(high[0] < math.inf, between, low[0] * half / (under[0] + 0.5))
        cut[0], passes[0] = at_least(cut[0], low[0]), passes[0] + 1
    c[MEDIAN], c[r.ACTIVE] = median[0], where(seeking[0], 0.0, c[r.ACTIVE])


@routine
@traced
def _advance(lanes: Lanes, tol: float) -> Bool:
    """Step unless converged, and return whether any lane has. `_finish` takes the last step."""
    c, point = controls(lanes), part(lanes, r.POINT)
    alive = (c[r.ACTIVE] > 0.0) & r.is_regular(lanes) & v.is_safe(c[r.LOSS])
    alive &= c[r.LOSS] > 1e-8 * r.eta_size(lanes)
    done = alive & (c[r.DECREMENT] <= tol * c[r.LOSS])
    for k in loop(0, lanes.plan.p):
        point[k] = where(alive & ~done, point[k] + part(lanes, v.SOLUTION)[k], point[k])
        part(lanes, WEIGHTED)[k] = part(lanes, v.INVERSE)[k]
    c[j.STEPS] += v.flag(alive)
    c[v.GOOD], c[r.ACTIVE] = where(done, 1.0, c[v.GOOD]), v.flag(alive & ~done)
    return any_of(alive & ~done)


def find_huber_errors(lanes: Lanes) -> None:
    """Find Huber's (1981) standard errors, as `huber_variance` does, and the scale.

    A lane stays GOOD only if it has them, and no column is determined by rejected rows alone.
    """
    c = controls(lanes)
    n, rank = c[j.USED], c[j.RANK]
    slope, squares = c[_SLOPES] / n, c[_SQUARES] / n
    factor = (1.0 + rank * (squares - slope * slope) / ((n - 1.0) * slope * slope)) / slope
    find_errors(lanes, c[r.LOSS] / (n - rank) * factor * factor)
    for k in loop(0, lanes.plan.p):
        supported = part(lanes, WEIGHTED)[k] * part(lanes, v.SQUARE)[k] < 1 / _LEAST_SUPPORT
        c[v.GOOD] = where(supported, c[v.GOOD], 0.0)
    c[v.GOOD], c[j.OBJECTIVE] = where(slope > 0.0, c[v.GOOD], 0.0), c[MEDIAN] / NORMAL_MAD


@routine
@traced
def _finish(lanes: Lanes, tolerances: Floats) -> None:
    """Take the last step, and find the standard errors."""
    c = controls(lanes)
    find_huber_errors(lanes)
    for k in loop(0, lanes.plan.p):
        part(lanes, r.POINT)[k] += part(lanes, v.SOLUTION)[k]
    r.unshift(lanes)
    part(lanes, v.NORM)[lanes.plan.p] = c[r.LOSS]
    sound = is_sound(lanes, tolerances, c[r.LOSS], c[r.LOSS] + r.eta_size(lanes))
    c[v.GOOD] = where(sound, c[v.GOOD], 0.0)


@kernel
def fit_robust_lanes(
    job: Job, chosen: Ints, count: int, lanes: Lanes, tolerances: Floats, model: Robust
) -> None:
    """Find the M-estimates of the `chosen` problems, WIDTH at a time."""
    p = lanes.plan.p
    for at in range(0, count, WIDTH):
        prepare(job, lanes, chosen + at, count - at)
        find_step(lanes, False)
        _take_start(lanes)
        for _ in range(min(model.max_steps, _MOST_STEPS)):
            predict(lanes, point_of(lanes), p)
            subtract_fit(lanes)
            find_median(lanes)
            run_rule(model.rule, lanes, model.corners)
            find_step(lanes, False)
            if not _advance(lanes, model.tol):
                break
        factorise(lanes)
        _finish(lanes, tolerances)
        if job.shape.wanted == j.COV_FACTOR:
            find_roots(lanes)
        write_lanes(job, lanes)
        if job.shape.wanted == j.ROWS:
            read_again(job, lanes, chosen + at, count - at)
            write_linear(job, lanes)
