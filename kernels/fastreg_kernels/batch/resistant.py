"""The general loop for M-estimates and MM-estimates, which takes one problem at a time.

It follows the course that a single fit takes when all goes well. A problem that would need one of
its remedies is left HANDED_OVER.
"""

import math
from typing import NamedTuple

from ..engine import layout as parts
from ..engine.sweep import Pass, clear
from ..engine.vectors import copy
from ..irls import loop
from ..irls import state as s
from ..irls.clean_rows import Dense
from ..irls.rules import LOST
from ..irls.scale import LEAST_SCALE, huber_variance, order_statistic
from ..jit import Floats, Ints, indirect, kernel, routine
from ..linear.factor import DONE, GRADIENT
from . import job as j
from .job import Job, Machine, Points, note, run_pass
from .lanes import Lanes
from .linear import LinearPasses, least_squares
from .outputs import record, rows_used, write_rows
from .reweighted import Reweighted, reset, run_fit, settle
from .rows import first_row, load


class FastS(NamedTuple):
    """The settings of the search, and a thread's memory for it."""

    fit: Reweighted  # under the bisquare loss, with its M-scale. It shares the M-step's state.
    rule: int  # the address of that loss's kernel from `loss_lanes`
    corners: Floats
    lanes: Lanes
    subsets: int
    improved: Ints  # how many of them are improved, for each number of rows
    finalists: int
    dense: Dense
    starts: Floats  # p + 1 for each subset, least squares, each set of clean rows, and one more
    scores: Floats  # twice as many as those
    chosen: Ints  # as many as those
    # The rows of [X, y], and the workspace, as `fit_subset` takes them.
    pointers: Ints
    codes: Ints
    values: Floats
    order: Ints


class Resistant(NamedTuple):
    """What an MM-estimate needs besides its S-estimate."""

    search: int  # the address of `s_estimate`, or 0 if the answers are `known`
    capacity: int  # the most rows that it takes
    #: Each problem's coefficients, and then its scale, from an earlier run.
    known: Points
    sizes: Pass  # writes the absolute residuals
    weights: Pass  # writes the robust weights


@indirect
def _run_search(search: int, job: Job, b: int, plain: Machine, rows: int, own: FastS) -> bool:
    """Call `s_estimate`."""
    raise NotImplementedError


@routine
def _typical_response(job: Job, fit: Reweighted, step: Pass, rows: int, used: int) -> float:
    """Return the median of √w·|y − offset| or, if that is 0, the least that is not."""
    layout, state, sizes = fit.machine.layout, fit.machine.state, job.scratch
    clear(state + layout.coef_dd, 2 * layout.p)
    loop.prepare(layout, state, GRADIENT)
    run_pass(fit.machine, step, rows, sizes)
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


@routine
def _begin(job: Job, plain: Machine, fit: Reweighted, sizes: Pass, rows: int) -> s.Controls:
    """Start the fit at least squares, and return its controls."""
    layout, state = plain.layout, fit.machine.state
    copy(layout.state_size, state, plain.state)
    controls, used = reset(fit, rows), int(rows_used(layout, state))
    controls.n_obs = used
    controls.least_scale = LEAST_SCALE * _typical_response(job, fit, sizes, rows, used)
    copy(2 * layout.p, state + layout.coef_dd, plain.state + layout.coef_dd)
    return controls


@routine
def _finish(job: Job, b: int, plain: Machine, fit: Reweighted, rows: int, weights: Pass) -> None:
    """Iterate and record the estimate. Given a step for `weights`, X has them in its covariance."""
    layout, state, design = plain.layout, fit.machine.state, plain.state
    controls = s.controls_of(layout, state)
    outcome = run_fit(job, fit, rows, fit.max_steps, fit.tol)
    if not settle(job, b, fit, rows, outcome) or _has_lost_a_column(plain, state):
        return
    scale = controls.scale if controls.scale > controls.least_scale else 0.0
    used, rank = int(controls.n_obs), int(plain.state[parts.RANK])
    variance = huber_variance(state + s.total_at(layout), used, rank, scale)
    if (weights.rule != 0) & (scale != 0):
        if state[parts.RANK] != rank:
            return
        run_pass(fit.machine, weights, rows, job.scratch)
        total, design = 0.0, state
        for i in range(rows):
            total += job.scratch[i]
        variance *= total / used
    record(job, b, layout, design, state + layout.coef_dd, 2, variance, outcome == DONE)
    note(job, b, j.USED, used)
    note(job, b, j.OBJECTIVE, scale)
    write_rows(job, b, fit.machine, rows)


@kernel
def fit_robust(
    job: Job, chosen: Ints, count: int, plain: Machine, passes: LinearPasses, fit: Reweighted
) -> None:
    """Find the M-estimate of each `chosen` problem. The machines have one layout."""
    for number in range(count):
        b = chosen[number]
        rows = load(job, b)
        if rows and least_squares(job, b, plain, passes, rows):
            _begin(job, plain, fit, fit.sizes, rows)
            _finish(job, b, plain, fit, rows, passes.centre)  # That pass has no rule.


@kernel
def fit_resistant(
    job: Job,
    chosen: Ints,
    count: int,
    plain: Machine,
    passes: LinearPasses,
    fit: Reweighted,
    own: Resistant,
    search: FastS,
) -> None:
    """Find the MM-estimate (Yohai, 1987) of each `chosen` problem."""
    layout, state = plain.layout, fit.machine.state
    for number in range(count):
        b = chosen[number]
        rows, is_small = load(job, b), first_row(job, b + 1) - first_row(job, b) <= own.capacity
        if not (rows and (is_small or not own.search)):
            continue
        if not least_squares(job, b, plain, passes, rows):
            continue
        controls = _begin(job, plain, fit, own.sizes, rows)
        controls.scale = controls.least_scale
        if not own.search:
            known = own.known.values + b * own.known.step
            for c in range(layout.p):
                state[layout.coef_dd + 2 * c], state[layout.coef_dd + 2 * c + 1] = known[c], 0.0
            controls.scale = max(known[layout.p], controls.least_scale)
        elif controls.n_obs > plain.state[parts.RANK]:
            if not _run_search(own.search, job, b, plain, rows, search):
                continue
            copy(3, controls.values, fit.controls)  # The M-step has its own tuning constants.
        _finish(job, b, plain, fit, rows, own.weights)
