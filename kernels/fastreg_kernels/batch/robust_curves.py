"""M-estimates of curves in the general loop, which follow `fastreg.solvers.lm.losses.robust`."""

import math

from ..engine.layout import RANK
from ..engine.sweep import Pass
from ..engine.vectors import copy
from ..irls import state as irls
from ..irls.scale import LEAST_SCALE, huber_variance, median_scale
from ..jit import Floats, Ints, kernel, routine, traced
from ..linear.factor import DONE
from ..nonlinear import loop
from ..nonlinear import state as s
from ..nonlinear.scales import MOST_ROUNDS, NEARLY_EXACT, ScaleSearch, advance_scale, begin_scale
from ..nonlinear.steps import run_scalars
from . import job as j
from .curves import Curves, Fitting, begin_fit
from .job import Job, note, run_pass
from .outputs import write_rows
from .rows import load


@traced
def _scale_search(fit: Fitting) -> ScaleSearch:
    return ScaleSearch(fit.robust.work)


@routine
def _find_scale(job: Job, fit: Fitting, rows: int) -> float:
    """Set the rule's scale to median|r| / 0.6745, or to its least scale, and return it."""
    layout, state, sizes = fit.machine.layout, fit.machine.state, job.scratch
    rule, weights = irls.controls_of(layout, state), job.shape.weights * job.shape.stride
    run_scalars(layout, state)
    run_pass(fit.machine, fit.robust.residuals, rows, sizes)
    used = 0
    for i in range(rows):
        is_used = (weights < 0 or job.buffer[weights + i] > 0) and not math.isnan(sizes[i])
        sizes[i], used = abs(sizes[i]) if is_used else math.inf, used + is_used
    rule.n_obs = max(used, 1)
    median_scale(rule, rows, sizes)
    return rule.scale


@routine
def _least_scale(job: Job, rows: int) -> float:
    """Return the rounding in a weighted response of the mean size."""
    total, weights = 0.0, job.shape.weights * job.shape.stride
    for i in range(rows):
        total += abs(job.buffer[i]) * (math.sqrt(job.buffer[weights + i]) if weights >= 0 else 1.0)
    return LEAST_SCALE * total / rows or 1e-100


@routine
def _minimise(
    curves: Curves, fit: Fitting, rows: int, step: Pass, tol: float, max_steps: int
) -> int:
    """Minimise a pass's objective at the present scale, and return the outcome."""
    layout, descriptors, state, work = fit.machine
    stage = loop.launch(layout, state, tol, max(tol, curves.covariance_tol), max_steps)
    return loop.run(layout, descriptors, state, rows, stage, step, work)


@routine
def minimise_robust(job: Job, b: int, curves: Curves, fit: Fitting, rows: int) -> int:
    """Minimise at a fixed scale, take the scale anew, and repeat. Return the outcome."""
    layout, state = fit.machine.layout, fit.machine.state
    loss, search = fit.robust, _scale_search(fit)
    rule, controls = irls.controls_of(layout, state), s.controls_of(layout, state)
    rule.least_scale, steps, outcome = _least_scale(job, rows), 0.0, DONE
    if not curves.max_steps:
        copy(3, rule.values, loss.corners + 3)
        rule.scale = max(loss.scales.values[b * loss.scales.step], rule.least_scale)
        return _minimise(curves, fit, rows, loss.objective, 1.0, 0)
    for stage in range(loss.first_stage, 2):
        copy(3, rule.values, loss.corners + 3 * stage)
        begin_scale(search, _find_scale(job, fit, rows), curves.tol, stage == 1)
        step, is_settled = loss.objective if stage else loss.huber, False
        for _ in range(MOST_ROUNDS):
            outcome = _minimise(curves, fit, rows, step, search.tolerance, curves.max_steps)
            if outcome == loop.INVALID:
                return outcome
            steps += controls.steps
            is_settled = advance_scale(
                search, _find_scale(job, fit, rows), steps > curves.max_steps
            )
            rule.scale = search.scale
            if is_settled:
                break
        outcome = outcome if is_settled else loop.EXHAUSTED
    controls.steps = steps
    return loop.EXHAUSTED if (outcome == DONE) & (steps > curves.max_steps) else outcome


@kernel
def take_first_round(
    job: Job, chosen: Ints, count: int, curves: Curves, fit: Fitting, points: Floats
) -> None:
    """Write where the first minimisation ends, or NaN, for each `chosen` problem.

    That is the part of a fit which may need damped steps. The problems stay PENDING.
    """
    layout, state, loss = fit.machine.layout, fit.machine.state, fit.robust
    rule, search = irls.controls_of(layout, state), _scale_search(fit)
    for number in range(count):
        b = chosen[number]
        rows, outcome = load(job, b), loop.INVALID
        if not rows:
            continue
        note(job, b, j.STATUS, j.PENDING)
        one_start = not curves.n_others or math.isnan(curves.others.values[b * curves.others.step])
        if begin_fit(b, curves, fit) and one_start:
            rule.least_scale = _least_scale(job, rows)
            copy(3, rule.values, loss.corners + 3 * loss.first_stage)
            begin_scale(search, _find_scale(job, fit, rows), curves.tol, False)
            outcome = _minimise(curves, fit, rows, loss.huber, search.tolerance, curves.max_steps)
        for c in range(layout.p):
            points[b * layout.p + c] = state[layout.coef + c] if outcome == DONE else math.nan


@routine
def conclude_robust(job: Job, b: int, curves: Curves, fit: Fitting, rows: int) -> int:
    """Write any rows, note Huber's variance and the squares, and leave the R that has no weights.

    Return DONE, unless the fit is all but exact, and so needs the single fit's review.
    """
    layout, state, sums = fit.machine.layout, fit.machine.state, fit.robust.work
    rule, total = irls.controls_of(layout, state), state + s.total_at(layout)
    if not rule.scale >= NEARLY_EXACT * rule.least_scale:
        return loop.INVALID
    _minimise(curves, fit, rows, fit.robust.moments, 1.0, 0)
    copy(irls.SUMS, sums, total)
    write_rows(job, b, fit.machine, rows)
    if _minimise(curves, fit, rows, fit.qr_pass, 1.0, 0) == loop.INVALID:
        return loop.INVALID
    used, rank = int(total[irls.USED]), int(state[RANK])
    note(job, b, j.VARIANCE, huber_variance(sums, used, rank, rule.scale))
    note(job, b, j.BASELINE, total[irls.LOSS])
    return DONE
