"""The general loops for generalised linear and robust fits, which take one problem at a time.

These follow the course that a single fit takes when all goes well. A problem that would need one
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
from ..irls.rules import LOST
from ..irls.scale import huber_variance, order_statistic
from ..jit import Floats, indirect, kernel, routine, traced
from ..linear.factor import CENTRE, CENTRE_ROWS, DONE, GRADIENT, QR_PASS, begin
from . import job as j
from .job import Job, Machine, Points, note, run_pass
from .linear import LinearPasses, least_squares
from .outputs import mean_square, record, rows_used, write_rows
from .rows import load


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


@indirect
def run_transform(transform: int, count: int, values: Floats, wanted: int) -> None:
    """Apply a link or its inverse, by a kernel from `irls.links.transform`."""


@traced
def _settings(fit: Reweighted) -> s.Controls:
    return s.Controls(fit.controls)


@routine
def _reset(fit: Reweighted, rows: int) -> s.Controls:
    """Clear the solver's state for a new problem, and return its controls."""
    layout, state = fit.machine.layout, fit.machine.state
    controls = s.controls_of(layout, state)
    clear(controls.values, s.total_at(layout) - layout.state_size)
    copy(s.CONTROLS, controls.values, fit.controls)
    state[parts.EQUILIBRATED], controls.data_checked = 1, 1  # `load` has done both.
    controls.double_double = rows <= fit.precise
    return controls


@routine
def _run(job: Job, fit: Reweighted, rows: int, max_steps: int) -> int:
    """Run IRLS for at most so many steps, and return the stage at which it stopped."""
    layout, descriptors, state, work = fit.machine
    stage = loop.launch(layout, state, QR_PASS, fit.tol, max_steps, 1, fit.sizes.rule != 0)
    qr, gradient, separation, sizes = fit.qr, fit.gradient, fit.separation, fit.sizes
    stage = loop.run(
        layout, descriptors, state, rows, stage, qr, gradient, separation, sizes, job.scratch, work
    )
    s.controls_of(layout, state).guessed = 0
    return stage


@routine
def _settle(job: Job, b: int, fit: Reweighted, rows: int, outcome: int) -> bool:
    """Return whether there is a fit to record. If steps ran out, factorise at the last point."""
    controls = s.controls_of(fit.machine.layout, fit.machine.state)
    note(job, b, j.STEPS, controls.steps)
    if (outcome != loop.EXHAUSTED) | (controls.start_weight != 0):
        return outcome == DONE
    controls.best_rank = 0
    return _run(job, fit, rows, 0) == loop.EXHAUSTED


@routine
def _begin(fit: Reweighted, rows: int, centre: Pass, small_mean: float) -> s.Controls:
    """Centre the columns of a new problem, reset the solver, and return its controls."""
    layout, descriptors, state, _ = fit.machine
    if (begin(layout, descriptors, state, True) == CENTRE) & (layout.p > 1):
        run_pass(fit.machine, centre, min(rows, CENTRE_ROWS), state + layout.shift)
    controls = _reset(fit, rows)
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
    if _run(job, null, rows, 100) != DONE:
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
    outcome = _run(job, main, rows, main.max_steps)
    if (outcome == loop.AT_BOUNDARY) & family.separates & (controls.start_weight == 0):
        note(job, b, j.STATUS, j.SEPARATED)
    elif (outcome == DONE) | (controls.absolute_eta != 0) and _settle(job, b, main, rows, outcome):
        deviance = total[s.LOSS] - (controls.decrement if controls.qr_is_current else 0)
        note(job, b, j.OBJECTIVE, max(deviance, 0.0))
        note(job, b, j.BASELINE, baseline if baseline < math.inf else math.nan)
        variance = 1.0 if family.known_dispersion else mean_square(layout, state, total[s.PEARSON])
        record(job, b, layout, state, state + layout.coef_dd, 2, variance, outcome == DONE)
        write_rows(job, b, main.machine, rows)


@kernel
def fit_generalised(
    job: Job, first: int, stop: int, main: Reweighted, null: Reweighted, family: Response
) -> None:
    """Fit a generalised linear model to each PENDING problem in a range."""
    for b in range(first, stop):
        rows = load(job, b)
        if rows:
            own = family.options.values + b * family.options.step
            _settings(main).shape = _settings(null).shape = own[0]
            _settings(main).ridge = own[1]
            _fit_generalised(job, b, main, null, family, rows)


@routine
def _typical_response(job: Job, fit: Reweighted, rows: int, used: int) -> float:
    """Return the median of √w·|y − offset| or, if that is 0, the least that is not."""
    layout, state, sizes = fit.machine.layout, fit.machine.state, job.scratch
    clear(state + layout.coef_dd, 2 * layout.p)
    loop.prepare(layout, state, GRADIENT)
    run_pass(fit.machine, fit.sizes, rows, sizes)
    typical, least = order_statistic(rows, sizes, used // 2), math.inf
    if typical:
        return typical
    for i in range(rows):
        if sizes[i]:
            least = min(least, sizes[i])
    return least if least < math.inf else 1e-100


@routine
def _has_lost_a_column(plain: Machine, weighted: Floats) -> bool:
    """Return whether every row that could determine some coefficient is rejected."""
    lost = False
    for at in range(plain.layout.inverse, plain.layout.inverse + plain.layout.p):
        lost |= plain.state[at] != 0 and not 0 < abs(weighted[at]) * LOST < abs(plain.state[at])
    return lost


@kernel
def fit_robust(
    job: Job, first: int, stop: int, plain: Machine, passes: LinearPasses, fit: Reweighted
) -> None:
    """Find the M-estimate of each PENDING problem in a range. The machines have one layout."""
    layout, state = plain.layout, fit.machine.state
    for b in range(first, stop):
        rows = load(job, b)
        if not (rows and least_squares(job, b, plain, passes, rows)):
            continue
        copy(layout.state_size, state, plain.state)
        controls, used = _reset(fit, rows), int(rows_used(layout, state))
        controls.n_obs = used
        controls.least_scale = 4e-16 * _typical_response(job, fit, rows, used)
        copy(2 * layout.p, state + layout.coef_dd, plain.state + layout.coef_dd)
        outcome = _run(job, fit, rows, fit.max_steps)
        if not _settle(job, b, fit, rows, outcome) or _has_lost_a_column(plain, state):
            continue
        scale = controls.scale if controls.scale > controls.least_scale else 0.0
        rank = int(plain.state[parts.RANK])
        variance = huber_variance(state + s.total_at(layout), used, rank, scale)
        record(job, b, layout, plain.state, state + layout.coef_dd, 2, variance, outcome == DONE)
        note(job, b, j.OBJECTIVE, scale)
        write_rows(job, b, fit.machine, rows)
