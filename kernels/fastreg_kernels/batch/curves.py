"""Nonlinear fits, one problem after another. The buffer holds y, the tape's inputs, [weights]."""

import math
from typing import NamedTuple

from ..engine import layout as parts
from ..engine.sweep import Pass, clear
from ..engine.triangular import solve
from ..engine.vectors import copy
from ..irls import response
from ..irls import state as irls
from ..jit import Floats, Ints, indirect, kernel, routine
from ..linear.factor import DONE
from ..nonlinear import loop, review
from ..nonlinear import state as s
from ..nonlinear.review import EPS_SQUARED
from ..nonlinear.steps import run_scalars
from . import job as j
from .job import Job, Machine, Points, note, noted, run_pass
from .outputs import mean_square, record, rows_used, write_rows
from .reweighted import check_range
from .rows import load

#: A parameter outside 1 / _EXTREME to _EXTREME may need scaling.
_EXTREME = 2.0**60


class Curves(NamedTuple):
    """The starts, bounds and options of a batch of curves."""

    start: Points
    lower: Points
    upper: Points
    #: Further starts. A problem that has fewer than `n_others` has NaN for the rest.
    others: Points
    n_others: int
    #: The tape's first constants, if they differ between problems. There are `step` of them.
    constants: Points
    #: The three fields of each `Retry`, for a problem whose first try ends badly.
    retries: Floats
    n_retries: int
    #: The parameters that are fitted. If there are others after them, those stay at their starts,
    #: and `factors` gets a square for each problem: its [R, Qᵀr], and Σ w y² in the last corner.
    free: int
    factors: Floats
    tol: float
    covariance_tol: float
    max_steps: int  # or -1 just to evaluate the model and its Jacobian at `start`
    poisson: bool
    absolute: bool


class RobustLoss(NamedTuple):
    """What a robust loss needs: see `robust_curves`. Any other loss has addresses of 0."""

    minimise: int
    conclude: int
    #: The QR passes for Huber's objective, for the loss's own, and for its sums of ψ² and ψ′.
    huber: Pass
    objective: Pass
    moments: Pass
    residuals: Pass
    corners: Floats  # three tuning constants for Huber's loss, and three for this one
    first_stage: int  # 0 if Huber's loss leads to another, and else 1
    #: Each problem's scale from an earlier run, for one that takes no steps.
    scales: Points
    work: Floats


class Fitting(NamedTuple):
    """A thread's machine, its passes, and room for two more states of `size` floats."""

    machine: Machine
    qr_pass: Pass
    squares: Pass
    check_response: Pass
    blank: Floats
    best: Floats
    size: int
    robust: RobustLoss


@indirect
def _run_robust(address: int, job: Job, b: int, curves: Curves, fit: Fitting, rows: int) -> int:
    """Call `minimise_robust` or `conclude_robust`."""
    raise NotImplementedError


@routine
def begin_fit(b: int, curves: Curves, fit: Fitting) -> bool:
    """Reset the state to problem b's start and bounds, and return whether those are valid."""
    layout, state = fit.machine.layout, fit.machine.state
    copy(fit.size, state, fit.blank)
    lower, upper = state + s.vector_at(layout, s.LOWER), state + s.vector_at(layout, s.UPPER)
    copy(layout.p, state + layout.coef, curves.start.values + b * curves.start.step)
    copy(layout.p, lower, curves.lower.values + b * curves.lower.step)
    copy(layout.p, upper, curves.upper.values + b * curves.upper.step)
    own = curves.constants.step
    copy(own, state + s.constants_at(layout), curves.constants.values + b * own)
    valid = True
    for c in range(layout.p):
        value = state[layout.coef + c]
        valid &= (lower[c] <= value <= upper[c]) & (lower[c] < upper[c]) & (abs(value) < math.inf)
        if c >= curves.free:
            lower[c] = upper[c] = value
    return valid


@routine
def _run(job: Job, b: int, curves: Curves, fit: Fitting, rows: int) -> int:
    """Iterate from the point in the state, and return the outcome."""
    if fit.robust.minimise:
        return _run_robust(fit.robust.minimise, job, b, curves, fit, rows)
    layout, descriptors, state, work = fit.machine
    stage = loop.launch(layout, state, curves.tol, curves.covariance_tol, curves.max_steps)
    return loop.run(layout, descriptors, state, rows, stage, fit.qr_pass, work)


@routine
def _merit(fit: Fitting) -> float:
    """Return what compares two ends, lowest best: the objective, or a robust fit's scale."""
    layout, state = fit.machine.layout, fit.machine.state
    return irls.controls_of(layout, state).scale or s.controls_of(layout, state).objective


@routine
def _rank(curves: Curves, machine: Machine) -> int:
    """Return how many of the free parameters are identified."""
    rank = 0
    for c in range(curves.free):
        rank += machine.state[machine.layout.inverse + c] != 0
    return rank


@routine
def _search(job: Job, b: int, curves: Curves, fit: Fitting, rows: int) -> int:
    """Leave the state at the best end of any try, as a single fit does. Returns its outcome."""
    layout, state = fit.machine.layout, fit.machine.state
    p, controls = layout.p, s.controls_of(layout, state)
    start = curves.start.values + b * curves.start.step
    best, extreme = _run(job, b, curves, fit, rows), False
    for c in range(p):
        extreme |= (start[c] != 0) & (not 1 / _EXTREME < abs(start[c]) < _EXTREME)
    ended_well = (best == DONE) & (_rank(curves, fit.machine) == curves.free)
    if (best == loop.INVALID) | (extreme & (not ended_well) & (curves.max_steps > 0)):
        return loop.INVALID
    stopped, slow = controls.steps <= curves.max_steps, curves.max_steps > review.SLOW
    again = (not ended_well) & (stopped | slow)
    count, least = curves.n_others + curves.n_retries * again, _merit(fit)
    if not count:
        return best
    copy(fit.size, fit.best, state)
    lower, upper = state + s.vector_at(layout, s.LOWER), state + s.vector_at(layout, s.UPPER)
    for i in range(count):
        origin, shrink = curves.others.values + (b * curves.others.step + i * p), 1.0
        if i >= curves.n_others:
            origin, retry = start, curves.retries + 3 * (i - curves.n_others)
            shrink, controls.initial_radius = retry[0], retry[1]
            controls.relative_scaling = retry[2]
            if (best == DONE) if retry[2] else not stopped:
                continue
        elif math.isnan(origin[0]):
            continue
        for c in range(p):
            state[layout.coef + c] = min(max(shrink * origin[c], lower[c]), upper[c])
        outcome = _run(job, b, curves, fit, rows)
        margin = 1e-9 if (outcome == DONE) & (best != DONE) else -1e-9
        if (outcome != loop.INVALID) & (_merit(fit) < least * (1 + margin)):
            best, least = outcome, _merit(fit)
            copy(fit.size, fit.best, state)
    copy(fit.size, state, fit.best)
    return best


@routine
def _mark_unidentified(job: Job, b: int, machine: Machine, free: int) -> None:
    """Blank the standard errors of all parameters in a dependence. They keep their values."""
    layout, state, z = machine.layout, machine.state, job.scratch
    p, norms = layout.p, state + s.vector_at(layout, s.NORMS)
    limit = math.sqrt(s.controls_of(layout, state).rank_tolerance)
    copy(p, job.coef + b * p, state + layout.coef)
    for c in range(free):
        if state[layout.inverse + c]:
            continue
        clear(z, p)
        for i in range(c):
            z[i] = state[layout.factor + i * layout.columns + c]
        solve(layout, state, z)
        for i in range(c):
            if abs(z[i]) * norms[i] > limit * norms[c]:
                job.se[b * p + i] = math.nan


@routine
def _write_factor(b: int, curves: Curves, machine: Machine) -> None:
    """Write problem b's square of `factors`, with zeros for free columns that are aliased."""
    layout, state, width = machine.layout, machine.state, machine.layout.p + 1
    r = state + (s.total_at(layout) + irls.gradient_end(layout))
    out = curves.factors + b * width * width
    clear(out, width * width)
    for c in range(width):
        is_kept = c >= curves.free or state[layout.inverse + c] != 0
        for i in range(min(c + 1, layout.p) if is_kept else 0):
            out[i * width + c] = r[i * layout.columns + c]
    out[width * width - 1] = s.controls_of(layout, state).noise / EPS_SQUARED


@routine
def _log_weights(job: Job, rows: int) -> float:
    """Return Σ log w over the rows of positive weight."""
    logs, weights = 0.0, job.buffer + job.shape.weights * job.shape.stride
    for i in range(rows if job.shape.weights >= 0 else 0):
        logs += math.log(weights[i]) if weights[i] else 0.0
    return logs


@routine
def _fit(job: Job, b: int, curves: Curves, fit: Fitting, rows: int) -> None:
    """Fit problem b, and write its results or its status."""
    layout, state, sums = fit.machine.layout, fit.machine.state, job.scratch
    controls = s.controls_of(layout, state)
    if curves.poisson:
        run_pass(fit.machine, fit.check_response, rows, sums)
        if not check_range(job, b, sums, True, False):
            return
    note(
        job, b, j.CONSTANT, sums[response.SATURATED] if curves.poisson else _log_weights(job, rows)
    )
    outcome = _search(job, b, curves, fit, rows)
    if outcome == loop.INVALID:  # If only a derivative is at fault, differences may yet serve.
        if (controls.steps == 0) & (not state[s.total_at(layout) + irls.LOSS] < math.inf):
            note(job, b, j.STATUS, j.BAD_START)
        return
    if not rows_used(layout, state):
        note(job, b, j.STATUS, j.NO_ROWS)
        return
    objective, steps = max(controls.objective, 0.0), max(controls.steps - 1, 1)
    variance = 1.0 if curves.poisson | curves.absolute else mean_square(layout, state, objective)
    if fit.robust.conclude:
        if _run_robust(fit.robust.conclude, job, b, curves, fit, rows) != DONE:
            return
        objective, variance = _merit(fit), noted(job, b, j.VARIANCE)
    record(job, b, layout, state, state + layout.coef, 1, variance, outcome == DONE)
    if state[parts.RANK] < layout.p:
        _mark_unidentified(job, b, fit.machine, curves.free)
    if curves.free < layout.p:
        _write_factor(b, curves, fit.machine)
    note(job, b, j.OBJECTIVE, objective)
    note(job, b, j.STEPS, steps)
    if not fit.robust.conclude:
        write_rows(job, b, fit.machine, rows)
    if curves.poisson:
        irls.controls_of(layout, state).sees_residual = 1
        run_pass(fit.machine, fit.squares, rows, sums)
        note(job, b, j.BASELINE, sums[irls.LOSS])


@routine
def _evaluate(job: Job, b: int, machine: Machine, rows: int) -> None:
    """Write the model's values or J. With the identity for R, a whitened row is a row of J."""
    layout, state = machine.layout, machine.state
    for c in range(layout.p):
        state[layout.inverse + c] = 1.0
    run_scalars(layout, state)
    write_rows(job, b, machine, rows)
    note(job, b, j.STATUS, j.OK)


@kernel
def fit_curves(job: Job, chosen: Ints, count: int, curves: Curves, fit: Fitting) -> None:
    """Fit or evaluate each `chosen` problem."""
    for number in range(count):
        b = chosen[number]
        rows = load(job, b)
        if not rows:
            continue
        if not begin_fit(b, curves, fit):
            note(job, b, j.STATUS, j.BAD_START)
        elif curves.max_steps < 0:
            _evaluate(job, b, fit.machine, rows)
        else:
            _fit(job, b, curves, fit, rows)
