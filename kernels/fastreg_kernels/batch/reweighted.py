"""The general loop for generalised linear models, which takes one problem at a time.

It follows the course that a single fit takes when all goes well. A problem that would need one
of its remedies is left HANDED_OVER.
"""

import math
from typing import NamedTuple

from ..engine import layout as parts
from ..engine.sweep import Pass, clear
from ..engine.vectors import copy
from ..irls import loop, response
from ..irls import state as s
from ..irls.links import PREDICTOR
from ..irls.theta import MAX_THETA, MOST_STEPS, ThetaSearch, advance_theta, begin_theta, has_settled
from ..jit import Floats, Ints, indirect, kernel, routine, traced
from ..linear.factor import CENTRE, CENTRE_ROWS, DONE, GRADIENT, QR_PASS, begin
from . import job as j
from .job import Job, Machine, Points, note, noted, run_pass
from .outputs import mean_square, record, write_rows
from .sandwiches import LoopSandwich, load_for, run_sandwich


class Reweighted(NamedTuple):
    """An IRLS solver with its passes, and the settings that each of its fits starts from."""

    machine: Machine
    qr: Pass
    gradient: Pass
    separation: Pass
    sizes: Pass
    controls: Floats  # the values of `irls.state.Controls`
    precise: int  # the most rows that are always taken in double-double
    tol: float
    max_steps: int


class Response(NamedTuple):
    """What a generalised linear model needs to know of its family and link."""

    check_response: Pass
    centre: Pass
    transform: int
    has_floor: bool  # a y of all zeros has no finite fit
    has_ceiling: bool  # nor has one of all ones
    separates: bool  # an edge is always at infinite coefficients
    known_dispersion: bool
    options: Points  # θ or Tweedie's power, and the ridge penalty
    theta_sums: Pass  # gives the derivatives in θ. It has no rule unless θ is to be estimated.


@indirect
def run_transform(transform: int, count: int, values: Floats, wanted: int) -> None:
    """Apply a link or its inverse, by a kernel from `irls.links.transform`."""


@traced
def _settings(fit: Reweighted) -> s.Controls:
    return s.Controls(fit.controls)


@routine
def reset(fit: Reweighted, rows: int) -> s.Controls:
    """Clear the solver's state for a new problem, and return its controls."""
    layout, state = fit.machine.layout, fit.machine.state
    controls = s.controls_of(layout, state)
    clear(controls.values, s.total_at(layout) - layout.state_size)
    copy(s.CONTROLS, controls.values, fit.controls)
    state[parts.EQUILIBRATED], controls.data_checked = 1, 1  # `load` has done both.
    controls.double_double = rows <= fit.precise
    return controls


@routine
def run_fit(job: Job, fit: Reweighted, rows: int, max_steps: int, tol: float) -> int:
    """Run IRLS for at most so many steps, and return the stage at which it stopped."""
    layout, descriptors, state, work = fit.machine
    stage = loop.launch(layout, state, QR_PASS, tol, max_steps, 1, fit.sizes.rule != 0)
    qr, gradient, separation, sizes = fit.qr, fit.gradient, fit.separation, fit.sizes
    stage = loop.run(
        layout, descriptors, state, rows, stage, qr, gradient, separation, sizes, job.scratch, work
    )
    s.controls_of(layout, state).guessed = 0
    return stage


@routine
def settle(job: Job, b: int, fit: Reweighted, rows: int, outcome: int) -> bool:
    """Return whether there is a fit to record. If steps ran out, factorise at the last point."""
    controls = s.controls_of(fit.machine.layout, fit.machine.state)
    note(job, b, j.STEPS, controls.steps)
    if (outcome != loop.EXHAUSTED) | (controls.start_weight != 0):
        return outcome == DONE
    controls.best_rank = 0
    return run_fit(job, fit, rows, 0, fit.tol) == loop.EXHAUSTED


@routine
def _begin(fit: Reweighted, rows: int, centre: Pass, small_mean: float) -> s.Controls:
    """Centre the columns of a new problem, reset the solver, and return its controls."""
    layout, descriptors, state, _ = fit.machine
    if (begin(layout, descriptors, state, True) == CENTRE) & (layout.p > 1):
        run_pass(fit.machine, centre, min(rows, CENTRE_ROWS), state + layout.shift)
    controls = reset(fit, rows)
    controls.small_mean = small_mean
    return controls


@routine
def _null_deviance(job: Job, null: Reweighted, family: Response, rows: int, mean: float) -> float:
    """Return the deviance of the intercept-only model, or NaN if its fit fails."""
    layout, state = null.machine.layout, null.machine.state
    controls = s.controls_of(layout, state)
    if layout.offset:
        controls.start_weight = 1
    else:
        state[layout.coef_dd] = mean
        run_transform(family.transform, 1, state + layout.coef_dd, PREDICTOR)
    if run_fit(job, null, rows, 100, null.tol) != DONE:
        return math.nan
    return controls.objective - (0 if layout.offset else controls.decrement)


@routine
def check_range(job: Job, b: int, sums: Floats, has_floor: bool, has_ceiling: bool) -> bool:
    """Return whether the sums of `irls.response` allow a fit. If not, set the STATUS."""
    if sums[response.BAD]:
        note(job, b, j.STATUS, j.OUT_OF_RANGE)
    elif not sums[response.USED]:
        note(job, b, j.STATUS, j.NO_ROWS)
    elif (has_floor & (sums[response.ABS_Y] == 0)) | (
        has_ceiling & (sums[response.ABS_COMPLEMENT] == 0)
    ):
        note(job, b, j.STATUS, j.SEPARATED)
    else:
        return True
    return False


@routine
def _fit_generalised(
    job: Job, b: int, main: Reweighted, null: Reweighted, family: Response, rows: int
) -> None:
    """Fit the null model and then the full one to the rows in the buffer."""
    layout, state, sums = main.machine.layout, main.machine.state, job.scratch
    total, base = state + s.total_at(layout), state + s.vector_at(layout, s.BASE)
    _begin(null, rows, family.centre, 0.0)
    run_pass(null.machine, family.check_response, rows, sums)
    if not check_range(job, b, sums, family.has_floor, family.has_ceiling):
        return
    mass, size = sums[response.WEIGHTS], sums[response.ABS_Y]
    note(job, b, j.MASS, mass)
    note(job, b, j.CONSTANT, sums[response.SATURATED])
    controls = _begin(main, rows, family.centre, 0.1 * (size / mass if size else 1.0))
    if layout.intercept:
        s.controls_of(null.machine.layout, null.machine.state).small_mean = controls.small_mean
        baseline = _null_deviance(job, null, family, rows, sums[response.Y] / mass)
        copy(2, base, null.machine.state + null.machine.layout.coef_dd)
    else:
        run_pass(main.machine, main.gradient, rows, total)
        baseline = total[s.LOSS]
    if math.isnan(baseline):
        return
    if (controls.exact_hessian != 0) & (controls.double_double != 0):
        controls.refactor_above = 0
    controls.start_weight, controls.objective = 1, baseline
    controls.guessed = baseline < math.inf
    outcome = run_fit(job, main, rows, main.max_steps, main.tol)
    if (outcome == loop.AT_BOUNDARY) & family.separates & (controls.start_weight == 0):
        note(job, b, j.STATUS, j.SEPARATED)
    elif (outcome == DONE) | (controls.absolute_eta != 0) and settle(job, b, main, rows, outcome):
        deviance = total[s.LOSS] - (controls.decrement if controls.qr_is_current else 0)
        note(job, b, j.OBJECTIVE, max(deviance, 0.0))
        note(job, b, j.BASELINE, baseline if baseline < math.inf else math.nan)
        variance = 1.0 if family.known_dispersion else mean_square(layout, state, total[s.PEARSON])
        record(job, b, layout, state, state + layout.coef_dd, 2, variance, outcome == DONE)
        write_rows(job, b, main.machine, rows)


@traced
def _theta_search(job: Job) -> ThetaSearch:
    return ThetaSearch(job.scratch + s.SUMS)


@routine
def _estimate_theta(job: Job, fit: Reweighted, family: Response, rows: int) -> float:
    """Return θ from a converged fit, as `fastreg`'s `estimate_theta` does, or NaN on failure."""
    layout, state, sums = fit.machine.layout, fit.machine.state, job.scratch
    controls, search = s.controls_of(layout, state), _theta_search(job)
    for _ in range(fit.max_steps):
        before = controls.shape
        begin_theta(search, before)
        for _ in range(MOST_STEPS):
            loop.prepare(layout, state, GRADIENT)
            run_pass(fit.machine, family.theta_sums, rows, sums)
            mean = 10 * controls.small_mean
            is_last = advance_theta(search, sums[s.MOMENTS], sums[s.MOMENTS + 1], mean)
            controls.shape = search.theta
            if is_last:
                break
        if has_settled(search, fit.tol):
            return before
        if run_fit(job, fit, rows, fit.max_steps, fit.tol) != DONE:
            break
    return math.nan


@routine
def _fit_with_theta(
    job: Job, b: int, main: Reweighted, null: Reweighted, family: Response, rows: int
) -> None:
    """Estimate θ from a recorded fit, and record the fit that has it. Poisson's is UNCONVERGED."""
    note(job, b, j.STATUS, j.HANDED_OVER)
    theta = _estimate_theta(job, main, family, rows)
    if theta > 0:
        _settings(main).shape = _settings(null).shape = theta
        _fit_generalised(job, b, main, null, family, rows)
    if theta == MAX_THETA:
        note(job, b, j.STATUS, max(noted(job, b, j.STATUS), j.UNCONVERGED))


@kernel
def fit_generalised(
    job: Job,
    chosen: Ints,
    count: int,
    main: Reweighted,
    null: Reweighted,
    family: Response,
    sandwich: LoopSandwich,
) -> None:
    """Fit a generalised linear model to each `chosen` problem."""
    layout, state = main.machine.layout, main.machine.state
    for number in range(count):
        b = chosen[number]
        rows = load_for(job, b, sandwich)
        if not rows:
            continue
        own = family.options.values + b * family.options.step
        _settings(main).shape = _settings(null).shape = own[0]
        _settings(main).ridge = own[1]
        _fit_generalised(job, b, main, null, family, rows)
        if family.theta_sums.rule:
            if noted(job, b, j.STATUS) < j.UNCONVERGED:
                _fit_with_theta(job, b, main, null, family, rows)
            note(job, b, j.THETA, _settings(main).shape)
        if sandwich.address and noted(job, b, j.STATUS) <= j.UNCONVERGED:
            # The fit's own weights lag by a step, which would show in one minus a leverage.
            rank, s.controls_of(layout, state).best_rank = state[parts.RANK], 0
            outcome = run_fit(job, main, rows, 0, main.tol)
            if outcome == loop.EXHAUSTED and state[parts.RANK] == rank:
                run_sandwich(sandwich.address, job, b, main.machine, rows, sandwich)
            else:
                note(job, b, j.STATUS, j.HANDED_OVER)
