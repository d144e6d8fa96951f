"""Least squares in lanes. The columns are [intercept] X, y, [weights], [offset]."""

from ..jit import Floats, Ints, kernel, routine, traced
from ..jit.simd import loop, where, zeros
from ..jit.target import WIDTH
from ..linear import rows as outputs
from ..maths.elementary import log
from . import job as j
from . import lanes as v
from .job import Job
from .lane_groups import CLASSIC, LaneSandwich
from .lane_results import find_errors, is_sound, write_column, write_geometry
from .lane_rows import centre, read_lanes, response, weigh
from .lanes import Lanes, column, controls, extra, invert, orthogonalise, part
from .prefetching import prefetch_outputs
from .sandwich_lanes import conclude

_Y = v.EXTRA


@traced
def _take_response(job: Job, lanes: Lanes) -> None:
    """Subtract any offset from y, and sum the log weights for the likelihood."""
    rows, y, logs = lanes.notes[v.ROWS], column(lanes, lanes.plan.p), zeros(1)
    for i in loop(0, where(job.row_step.option == outputs.FITTED, rows, 0)):
        extra(lanes, _Y)[i] = y[i]
    for i in loop(0, where(lanes.plan.offset != 0, rows, 0)):
        y[i] = response(lanes, i)
    for i in loop(0, where(job.shape.weights >= 0, rows, 0)):
        weight = extra(lanes, v.PRIOR)[i]
        logs[0] += log(where(weight > 0.0, weight, 1.0))
    controls(lanes)[j.CONSTANT] = logs[0]


@routine
def reduce_rows(job: Job, lanes: Lanes, first: int) -> None:
    """Centre, weight and orthogonalise the columns that have been read, from `first` up to y."""
    stop = lanes.plan.p + 1
    _take_response(job, lanes)
    centre(lanes, first, stop)
    if lanes.notes[v.MASKED]:
        weigh(lanes, lanes.extras + v.PRIOR * lanes.plan.stride, first, stop)
    orthogonalise(lanes, first, stop)


@routine
@traced
def finish_linear(lanes: Lanes, tolerances: Floats) -> None:
    """Solve for COEF, find the standard errors, and mark the accurate lanes as GOOD."""
    p, c, coef = lanes.plan.p, controls(lanes), part(lanes, v.COEF)
    rss = part(lanes, v.SQUARE)[p]
    find_errors(lanes, rss / (c[j.USED] - c[j.RANK]))  # Its slow square roots overlap the rest.
    explained = v.solve(lanes)
    for k in loop(0, p):
        coef[k] = part(lanes, v.SOLUTION)[k]
    coef[0] += part(lanes, v.SHIFT)[p]
    c[j.OBJECTIVE], c[j.BASELINE] = rss, explained
    c[v.GOOD] = v.flag(is_sound(lanes, tolerances, rss, explained + rss))


@traced
def _fill_response(lanes: Lanes, wanted: int) -> None:
    """Fill the _Y column with the fitted values or with a kind of residual."""
    rows, out, errors = lanes.notes[v.ROWS], extra(lanes, _Y), column(lanes, lanes.plan.p)
    plain = (lanes.notes[v.MASKED] != 0) & (wanted != outputs.WEIGHTED_RESIDUALS)
    for i in loop(0, where(plain, rows, 0)):
        errors[i] /= extra(lanes, v.ROOT)[i]
    for i in loop(0, rows):
        out[i] = where(wanted == outputs.FITTED, out[i] - errors[i], errors[i])


@routine
def _write_rows(job: Job, lanes: Lanes) -> None:
    """Write the per-row outputs that `linear.rows.row_step` would."""
    wanted = job.row_step.option & outputs.PER_RESPONSE
    if wanted:
        _fill_response(lanes, wanted)
        write_column(job, lanes, lanes.extras + _Y * lanes.plan.stride, 0, 0)
    write_geometry(job, lanes, int(wanted != 0), lanes.notes[v.MASKED] != 0)


@kernel
def fit_linear_lanes(
    job: Job, chosen: Ints, count: int, lanes: Lanes, tolerances: Floats, sandwich: LaneSandwich
) -> None:
    """Fit least squares to the `chosen` problems, WIDTH at a time.

    A shared design is factorised again only after missing values, or outputs that have overwritten
    it.
    """
    plan, p, kept = lanes.plan, lanes.plan.p, False
    lasts = plan.shared != 0 and sandwich.kind == CLASSIC and job.shape.wanted != j.COV_FACTOR
    lasts &= not job.row_step.option & outputs.DFBETA_ROWS
    for at in range(0, count, WIDTH):
        prefetch_outputs(job, p, chosen[at])
        gaps = read_lanes(job, lanes, chosen + at, count - at, p - plan.intercept if kept else 0)
        if gaps & kept:
            read_lanes(job, lanes, chosen + at, count - at, 0)
        first = p if kept & (not gaps) else 0
        reduce_rows(job, lanes, first)
        if not first:
            invert(lanes)
        finish_linear(lanes, tolerances)
        conclude(job, lanes, sandwich)
        if job.shape.wanted == j.ROWS:
            _write_rows(job, lanes)
        kept = lasts and not gaps
