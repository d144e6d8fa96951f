"""The S-estimate that a small problem's MM-estimate starts from, by fast-S.

As in `fastreg.solvers.irls.high_breakdown`, fits to the same random subsets and likely clean rows
get two reweighting steps, and the best few are taken to convergence. Here every lane holds the one
problem, and improves a start of its own.
"""

import math

from ..engine.layout import RANK
from ..engine.sweep import clear
from ..engine.vectors import copy
from ..irls import state as s
from ..irls.clean_rows import STARTS, choose_rejected, fit_chosen, fit_clean_rows, has_suspect_group
from ..irls.losses import LOSSES
from ..irls.scale import LEAST_SCALE, NORMAL_MAD, select
from ..irls.subsets import fit_subset
from ..jit import routine, traced
from ..jit.simd import Variables, any_of, at_least, at_most, fma, lift, loop, repeat, where, zeros
from ..jit.target import WIDTH
from ..linear.factor import DONE
from ..maths.elementary import exp
from . import lanes as v
from . import reweighted_lanes as r
from .job import Job, Machine
from .lane_results import part_floats, u_floats
from .lanes import Lanes, column, controls, part
from .resistant import FastS
from .reweighted import run_fit
from .reweighted_lanes import find_gram, point_of, predict, solve_gram
from .robust_lanes import MEDIAN, find_median, prepare, run_rule, subtract_fit

#: An MM-estimate rejects a row whose residual is so many times the scale.
_REJECTED = LOSSES["bisquare"].tuning[0]


@routine
def _draw(job: Job, plain: Machine, search: FastS, rows: int, n: int) -> int:
    """Fill the starts from random subsets, least squares and clean rows. Return their number."""
    dense, rank = search.dense, int(plain.state[RANK])
    layout, state, stride, used, end = plain.layout, plain.state, job.shape.stride, 0, 0
    p, first, offset = layout.p, layout.intercept, search.lanes.plan.offset
    for i in range(rows):
        weight = job.buffer[job.shape.weights * stride + i] if job.shape.weights >= 0 else 1.0
        if not weight:
            continue
        dense.priors[used] = weight
        for c in range(p + 1):
            value = job.buffer[(c - first) * stride + i] if c >= first else 1.0
            if (c == p) & (offset != 0):
                value -= job.buffer[(offset - first) * stride + i]
            value = dense.data[c * n + used] = value if c == p or state[layout.inverse + c] else 0.0
            if value:
                search.codes[end], search.values[end], end = c, value, end + 1
        search.order[used], search.pointers[used + 1], used = used, end, used + 1
    for seed in range(search.subsets):
        fit_subset(
            used,
            p,
            rank,
            search.pointers,
            search.codes,
            search.values,
            search.order,
            seed,
            job.scratch,
            search.starts + seed * (p + 1),
        )
    others = search.starts + search.subsets * (p + 1)
    for c in range(p):
        others[c] = state[layout.coef + c] if state[layout.inverse + c] else 0.0
    return search.subsets + 1 + fit_clean_rows(dense, n, others + (p + 1))


@routine
@traced
def _find_scale(lanes: Lanes, corner: float, target: float, least: float) -> None:
    """Make MEDIAN 0.6745 times the M-scale, to about four digits, as `bisquare_scale` does."""
    c, errors = controls(lanes), column(lanes, lanes.plan.p)
    scale, steps = Variables([at_least(c[MEDIAN] / NORMAL_MAD, least)]), Variables([lift(0)])
    seeking, limit, before = Variables([scale[0] > 0.0]), zeros(1), zeros(1)
    limit[0] += 1.0
    for _ in repeat(lambda: any_of(seeking[0]) & (steps[0] < 200)):
        sums, factor = zeros(2), 1.0 / (scale[0] * corner)
        for i in loop(0, lanes.notes[v.ROWS]):
            u = at_most(abs(errors[i]) * factor, 1.0)
            rest = fma(-u, u, 1.0)
            sums[0] += fma(-rest * rest, rest, 1.0)
            sums[1] = fma(rest * rest, u * u, sums[1])
        excess = sums[0] - target
        limit[0], before[0] = where(excess * before[0] < 0.0, 0.5 * limit[0], limit[0]), excess
        step = at_least(at_most(excess / fma(sums[1], 6.0, 1e-300), limit[0]), -limit[0])
        scale[0] = where(seeking[0], at_least(scale[0] * exp(step), least), scale[0])
        seeking[0], steps[0] = seeking[0] & (abs(step) > 1e-2) & (scale[0] > least), steps[0] + 1
    c[MEDIAN] = NORMAL_MAD * scale[0]


@routine
@traced
def _take_step(lanes: Lanes) -> None:
    """Move to the weighted fit, wherever the weights have left enough to find it."""
    point, regular = part(lanes, r.POINT), r.is_regular(lanes)
    for k in loop(0, lanes.plan.p):
        point[k] = where(regular, point[k] + part(lanes, v.SOLUTION)[k], point[k])
    r.unshift(lanes)


@routine
def _try_starts(
    plain: Machine, search: FastS, count: int, steps: int, target: float, least: float
) -> None:
    """Score the `chosen` starts by their median residuals or, after some steps, by their scales."""
    lanes, p = search.lanes, search.lanes.plan.p
    point, coef, shifts = point_of(lanes), part_floats(lanes, v.COEF), part_floats(lanes, v.SHIFT)
    medians = lanes.small + MEDIAN * WIDTH
    for at in range(0, count, WIDTH):
        for lane in range(WIDTH):
            start = search.chosen[min(at + lane, count - 1)]
            # The least scale is the rounding of a typical response, which serves as a guess.
            medians[lane] = search.scores[start] or least / LEAST_SCALE
            lanes.small[r.ACTIVE * WIDTH + lane] = 1.0
            for k in range(p):
                point[k * WIDTH + lane] = search.starts[start * (p + 1) + k]
                point[lane] += shifts[k * WIDTH] * search.starts[start * (p + 1) + k]
        for step in range(steps + 1):
            predict(lanes, point, p)
            subtract_fit(lanes)
            if not steps:
                find_median(lanes)
                break
            _find_scale(lanes, search.corners[0], target, least)
            if step < steps:
                run_rule(search.rule, lanes, search.corners)
                find_gram(lanes)
                for k in range(p):  # An aliased column, which is zero here, needs a pivot.
                    for lane in range(0 if plain.state[plain.layout.inverse + k] else WIDTH):
                        u_floats(lanes, k)[k * WIDTH + lane] = 1.0
                solve_gram(lanes)
                _take_step(lanes)
        for lane in range(min(WIDTH, count - at)):
            start = search.chosen[at + lane]
            search.scores[start] = medians[lane] if medians[lane] >= 0 else math.inf
            for k in range(p if steps else 0):
                search.starts[start * (p + 1) + k] = coef[k * WIDTH + lane]


@routine
def _keep_best(search: FastS, count: int, most: int) -> int:
    """Leave as `chosen` only so many, with the lowest scores. Return how many they are."""
    if most >= count:
        return count
    scores, kept = search.scores + (search.subsets + 1 + STARTS), 0
    for i in range(count):
        scores[i] = search.scores[search.chosen[i]]
    limit, ties = select(scores, count, most - 1), most
    for i in range(most):
        ties -= scores[i] < limit
    for i in range(count):
        score = search.scores[search.chosen[i]]
        if (score < limit) | ((score == limit) & (ties > 0)):
            search.chosen[kept], kept, ties = search.chosen[i], kept + 1, ties - (score == limit)
    return kept


@routine
def _fill_lanes(job: Job, b: int, plain: Machine, search: FastS) -> None:
    """Put problem b in every lane, with zeros for any aliased column."""
    lanes, stride = search.lanes, search.lanes.plan.stride
    search.chosen[0] = b
    prepare(job, lanes, search.chosen, 1)
    size = lanes.notes[v.SIZE]
    copy(size, lanes.extras + r.Y * stride, lanes.data + lanes.plan.p * stride)
    for c in range(lanes.plan.p):
        clear(lanes.data + c * stride, 0 if plain.state[plain.layout.inverse + c] else size)


@routine
def _descend(job: Job, search: FastS, rows: int, start: int, tol: float) -> bool:
    """Move a start to a minimum of the scale, which is its score. Return whether that converged."""
    layout, state = search.fit.machine.layout, search.fit.machine.state
    own, coef = s.controls_of(layout, state), search.starts + start * (layout.p + 1)
    for c in range(layout.p):
        state[layout.coef_dd + 2 * c], state[layout.coef_dd + 2 * c + 1] = coef[c], 0.0
    own.scale = search.scores[start] / NORMAL_MAD
    outcome = run_fit(job, search.fit, rows, search.fit.max_steps, tol)
    for c in range(layout.p):
        coef[c] = state[layout.coef_dd + 2 * c]
    search.scores[start] = NORMAL_MAD * own.scale if own.scale > 0 else math.inf
    return outcome == DONE


@routine
def s_estimate(job: Job, b: int, plain: Machine, rows: int, search: FastS) -> bool:
    """Move the fit to the S-estimate, and leave it that scale.

    Return False if that has not converged, or if a group of rows needs the single fit's search.
    """
    own, p = s.controls_of(plain.layout, search.fit.machine.state), plain.layout.p
    own.tuning, own.target_loss = search.corners[0], (own.n_obs - plain.state[RANK]) / 2
    n, starts, scores = int(own.n_obs), search.starts, search.scores
    drawn = _draw(job, plain, search, rows, n)
    _fill_lanes(job, b, plain, search)
    for start in range(drawn):
        search.chosen[start], scores[start] = start, 0.0
    _try_starts(plain, search, drawn, 0, own.target_loss, own.least_scale)
    count = _keep_best(search, search.subsets, search.improved[n])
    for start in range(search.subsets, drawn):
        search.chosen[count], count = start, count + 1
    _try_starts(plain, search, count, 2, own.target_loss, own.least_scale)
    best, least, other = -1, math.inf, search.subsets + 1 + STARTS
    chosen, count = search.chosen, _keep_best(search, count, search.finalists)
    for i in range(count):
        for later in range(i + 1, count):  # The best goes first, as in the single fit.
            if scores[chosen[later]] < scores[chosen[i]]:
                chosen[i], chosen[later] = chosen[later], chosen[i]
        start = chosen[i]
        _descend(job, search, rows, start, 1e-7)
        # A fit that a cluster of outliers has captured rejects only good rows, so fit those.
        is_new = not abs(scores[start] - least) < 1e-6 * least < math.inf
        if is_new:
            choose_rejected(search.dense, n, starts + start * (p + 1), own.tuning * own.scale)
            fit_chosen(search.dense, n, starts + other * (p + 1))
            scores[other] = 0.0
            _descend(job, search, rows, other, 1e-7)
            if scores[other] < scores[start]:
                scores[start] = scores[other]
                copy(p, starts + start * (p + 1), starts + other * (p + 1))
        if best < 0 or scores[start] < least:
            best, least = start, scores[start]
    converged, limit = _descend(job, search, rows, best, 1e-14), _REJECTED * own.scale
    return converged and not has_suspect_group(search.dense, n, starts + best * (p + 1), limit)
