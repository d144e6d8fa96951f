"""A batch's outputs from the lanes' factors. Only the lanes that are marked GOOD write any."""

import math

from ..jit import Bool, Floats, routine, traced
from ..jit.simd import (
    Value,
    Variables,
    any_of,
    at_least,
    at_most,
    fma,
    join,
    loop,
    splat,
    sqrt,
    transpose,
    vector,
    when,
    where,
    zeros,
)
from ..jit.target import WIDTH
from ..linear import rows as outputs
from ..linear.solver import EPSILON, FLOOR, WANTED
from . import job as j
from . import lanes as v
from .job import Job
from .lanes import Lanes, column, controls, part


def is_sound(lanes: Lanes, tolerances: Floats, rss: Value, squares: Value) -> Value:
    """Return whether the design clearly has full rank, and COEF needs no refinement.

    The error is judged by the first-order perturbation bound for least squares (Wedin 1973).
    `squares` is the response's sum of squares, and `rss` what the fit leaves of it.
    """
    p, intercept = lanes.plan.p, lanes.plan.intercept
    norms, spreads, coef, shifts = (part(lanes, it) for it in (v.NORM, v.SPREAD, v.COEF, v.SHIFT))
    terms, condition, rounding = (Variables([x]) for x in (norms[p], splat(1.0), splat(0.0)))
    good = Variables([v.is_safe(rss) & (controls(lanes)[v.VALID] > 0.0)])
    for c in loop(intercept, p):
        terms[0] = fma(coef[c] * coef[c], norms[c], terms[0])
        condition[0] = fma(norms[c], spreads[c], condition[0])
        length = fma(shifts[c] * shifts[c], norms[0], norms[c])
        rounding[0] = fma(length * spreads[c], tolerances[c] * tolerances[c], rounding[0])
    good[0] &= (rounding[0] < 1e-3) & (rss > 1e-12 * terms[0])
    error = EPSILON**2 * fma(rss, condition[0], terms[0])
    for c in loop(0, p):
        size = at_least(coef[c] * coef[c] * norms[c], FLOOR**2 * squares)
        good[0] &= error * spreads[c] * norms[c] < WANTED**2 * size
        good[0] &= v.is_safe(part(lanes, v.SQUARE)[c])
    return good[0]


def find_errors(lanes: Lanes, variance: Value) -> None:
    """Record the variance, and fill ERRORS with the classic standard errors."""
    controls(lanes)[j.VARIANCE] = variance
    for c in loop(0, lanes.plan.p):
        part(lanes, v.ERRORS)[c] = sqrt(variance * part(lanes, v.SPREAD)[c])


def leverage(lanes: Lanes, i: Value) -> Value:
    """Return row i's leverage, qᵢ D⁻¹ qᵢᵀ."""
    total = zeros(1)
    for k in loop(0, lanes.plan.p):
        q = column(lanes, k)[i]
        total[0] = fma(q * part(lanes, v.INVERSE)[k], q, total[0])
    return total[0]


@routine
@traced
def find_pulls(lanes: Lanes) -> None:
    """Replace Q by √W X (XᵀWX)⁻¹: the change in each coefficient per unit of a residual."""
    for c in loop(0, lanes.plan.p):
        for top in loop(0, lanes.notes[v.ROWS], v.UNROLL):
            sums = zeros(v.UNROLL)
            for k in loop(c, lanes.plan.p):
                factor = v.inverse_row(lanes, c)[k] * part(lanes, v.INVERSE)[k]
                for a in range(v.UNROLL):
                    sums[a] = fma(column(lanes, k)[top + a], factor, sums[a])
            for a, value in enumerate(sums):
                column(lanes, c)[top + a] = value


@routine
@traced
def find_roots(lanes: Lanes) -> None:
    """Replace U by the rows of U⁻¹ D^−½, which is R⁻¹."""
    for k in loop(0, lanes.plan.p):
        root = sqrt(part(lanes, v.INVERSE)[k])
        for c in loop(0, lanes.plan.p):
            v.u_column(lanes, c)[k] = where(k < c, 0.0, v.inverse_row(lanes, c)[k] * root)


@traced
def part_floats(lanes: Lanes, which: int) -> Floats:
    """Return a `part` as plain floats, for code that is not traced."""
    return part(lanes, which).floats


@traced
def u_floats(lanes: Lanes, c: int) -> Floats:
    """Return a column of U as plain floats, for code that is not traced."""
    return v.u_column(lanes, c).floats


@traced
def _write_run(job: Job, lanes: Lanes) -> Bool:
    """Write the measures and estimates as vectors, if all lanes are GOOD and consecutive.

    Return whether they are. The estimates need WIDTH coefficients, and their last square overlaps.
    """
    c, first, count, p = controls(lanes), lanes.notes[v.PROBLEMS], job.shape.count, lanes.plan.p
    problems = join([lanes.notes[v.PROBLEMS + lane] for lane in range(WIDTH)])
    whole = ~any_of((c[v.GOOD] == 0.0) | (problems != vector(range(WIDTH)) + first))
    with when(whole):
        for measure in range(j.MEASURES):
            with when(any_of(c[measure] != 0.0) | (job.shape.zeroed == 0)):
                job.measures.store(measure * count + first, c[measure] + 0.0)  # No −0, as below.
        for at in loop(0, where(p >= WIDTH, p, 0), WIDTH):
            k = at_most(at, p - WIDTH)
            for out, which in (job.coef, v.COEF), (job.se, v.ERRORS):
                for lane, row in enumerate(
                    transpose([part(lanes, which)[k + a] for a in range(WIDTH)])
                ):
                    out.store((first + lane) * p + k, row)
    return whole


@routine
def write_lanes(job: Job, lanes: Lanes) -> None:
    """Write the measures, COEF and ERRORS, and any covariance factors that replaced U."""
    p, small, count = lanes.plan.p, lanes.small, job.shape.count
    coef, errors = part_floats(lanes, v.COEF), part_floats(lanes, v.ERRORS)
    is_run = _write_run(job, lanes)
    measures, estimates = 0 if is_run else j.MEASURES, 0 if is_run and p >= WIDTH else p
    if not (estimates or job.shape.wanted == j.COV_FACTOR):
        return
    for lane in range(lanes.notes[v.FILLED]):
        b = lanes.notes[v.PROBLEMS + lane]
        for measure in range(0 if job.shape.zeroed else measures):
            job.measures[measure * count + b] = 0.0
        if not small[v.GOOD * WIDTH + lane]:
            continue
        for measure in range(measures):
            if small[measure * WIDTH + lane]:  # A plane that stays zero takes no memory.
                job.measures[measure * count + b] = small[measure * WIDTH + lane]
        for c in range(estimates):
            job.coef[b * p + c] = coef[c * WIDTH + lane]
            job.se[b * p + c] = errors[c * WIDTH + lane]
        for c in range(p if job.shape.wanted == j.COV_FACTOR else 0):
            to, row = job.out + (b * p + c) * p, u_floats(lanes, c) + lane
            for k in range(p):
                to[k] = row[k * WIDTH]


@traced
def _leave_gaps(lanes: Lanes, x: Floats) -> None:
    """Make a column NaN at the rows that are not in the fit."""
    for i in loop(0, lanes.notes[v.ROWS] * lanes.notes[v.MASKED]):
        v.Vectors(x)[i] = where(v.extra(lanes, v.PRIOR)[i] > 0.0, v.Vectors(x)[i], math.nan)


@routine
def write_column(job: Job, lanes: Lanes, x: Floats, plane: int, place: int) -> None:
    """Write the column x, which is overwritten, to one `place` in a plane of ROWS."""
    shape, width = job.shape, job.shape.width
    _leave_gaps(lanes, x)
    for lane in range(lanes.notes[v.FILLED]):
        if lanes.small[v.GOOD * WIDTH + lane]:
            b = lanes.notes[v.PROBLEMS + lane]
            first = job.starts[b] if shape.rows < 0 else b * shape.rows
            to = job.out + ((plane * shape.total + first) * width + place)
            for i in range(lanes.notes[v.LENGTHS + lane]):
                to[i * width] = x[i * WIDTH + lane]


@traced
def _fill_geometry(lanes: Lanes, out: Floats, wanted: int, weighted: bool) -> None:
    """Fill a column with the square roots of the weights, or with the leverages."""
    rows, roots = lanes.notes[v.ROWS], v.extra(lanes, v.ROOT)
    for i in loop(0, where(wanted == outputs.SQRT_WEIGHTS, rows, 0)):
        v.Vectors(out)[i] = where(weighted, roots[i], 1.0)
    for i in loop(0, where(wanted == outputs.LEVERAGE, rows, 0)):
        v.Vectors(out)[i] = leverage(lanes, i)


@routine
def write_geometry(job: Job, lanes: Lanes, plane: int, weighted: bool) -> None:
    """Write the per-row outputs that depend on X and the weights alone, from this plane on.

    They are those of `linear.rows.write_geometry`. The EXTRA column is overwritten.
    """
    wanted, stride = job.row_step.option, lanes.plan.stride
    for kind in (outputs.SQRT_WEIGHTS, outputs.LEVERAGE):
        if wanted & kind:
            _fill_geometry(lanes, lanes.extras + v.EXTRA * stride, kind, weighted)
            write_column(job, lanes, lanes.extras + v.EXTRA * stride, plane, 0)
            plane += 1
    if wanted & outputs.DFBETA_ROWS:
        find_pulls(lanes)
        for k in range(lanes.plan.p):
            write_column(job, lanes, lanes.data + k * stride, plane, k)
