"""Stacked least squares in lanes. The columns are [intercept] X, y, [weights], [offset]."""

from ..jit import Floats, kernel, routine, traced
from ..jit.simd import Variables, at_least, fma, loop, splat, sqrt, when, where
from ..jit.target import WIDTH
from ..linear.solver import EPSILON, FLOOR, WANTED
from ..maths.elementary import log
from . import job as j
from . import lanes as v
from .job import Job
from .lanes import Lanes, Vectors, column, invert, orthogonalise, part, read_lanes

_SHIFT, _ERRORS, _COUNTS = range(v.OWN, v.OWN + 3)


@routine
@traced
def _prepare(job: Job, lanes: Lanes, fresh: bool) -> None:
    """Offset, shift by the first row and weigh y and, if it is `fresh`, the design."""
    plan, rows, weighted = lanes.plan, job.shape.rows, job.shape.weights >= 0
    y, roots = (Vectors(column(lanes, plan.p + a)) for a in (0, 1))
    counts = part(lanes, _COUNTS)
    counts[0], counts[1] = v.as_float(rows), 0.0
    for i in loop(0, where(weighted, rows, 0)):
        counts[0] -= where(roots[i] > 0.0, 0.0, 1.0)
        counts[1] += log(where(roots[i] > 0.0, roots[i], 1.0))
        roots[i] = sqrt(roots[i])
    for i in loop(0, where(plan.offset != 0, rows, 0)):
        y[i] -= Vectors(column(lanes, plan.offset))[i]
    for i in loop(0, where(fresh & (plan.intercept != 0), rows, 0)):
        Vectors(lanes.data)[i] = 1.0
    for c in loop(where(fresh, 0, plan.p), plan.p + 1):
        x = Vectors(column(lanes, c))
        part(lanes, _SHIFT)[c] = shift = where((plan.intercept != 0) & (c > 0), x[0], 0.0)
        for i in loop(0, rows):
            x[i] -= shift
        for i in loop(0, where(weighted, rows, 0)):
            x[i] *= roots[i]
        v.clear_padding(job, lanes, c)


@routine
@traced
def _unshift(lanes: Lanes) -> None:
    """Make the first row of U⁻¹ that of the intercept of the columns as given."""
    z = v.inverse_row(lanes, 0)
    for k in loop(0, lanes.plan.p):
        z[k] = where(k == 0, 1.0, -part(lanes, _SHIFT)[k])
    part(lanes, v.SPREAD)[0] = v.substitute(lanes, z, 0)


@routine
@traced
def _finish(job: Job, lanes: Lanes, b: int, tolerances: Floats) -> None:
    """Keep the lanes that are clearly of full rank, and that a single fit would not refine."""
    p, intercept = lanes.plan.p, lanes.plan.intercept
    norms, spreads, coef, shifts, se, counts = (
        part(lanes, which) for which in (v.NORM, v.SPREAD, v.SOLUTION, _SHIFT, _ERRORS, _COUNTS)
    )
    explained, rss = v.solve(lanes), part(lanes, v.SQUARE)[p]
    coef[0] += shifts[p]
    terms, condition, rounding = (Variables([x]) for x in (norms[p], splat(1.0), splat(0.0)))
    good = Variables([v.is_safe(rss) & (counts[0] > v.as_float(p))])
    for c in loop(intercept, p):
        terms[0] = fma(coef[c] * coef[c], norms[c], terms[0])
        condition[0] = fma(norms[c], spreads[c], condition[0])
        length = fma(shifts[c] * shifts[c], norms[0], norms[c])
        rounding[0] = fma(length * spreads[c], tolerances[c] * tolerances[c], rounding[0])
    good[0] &= (rounding[0] < 1e-3) & (rss > 1e-12 * terms[0])
    error = EPSILON**2 * fma(rss, condition[0], terms[0])
    variance = rss / (counts[0] - v.as_float(p))
    for c in loop(0, p):
        size = at_least(coef[c] * coef[c], FLOOR**2 * (explained + rss) / norms[c])
        good[0] &= (error * spreads[c] < WANTED**2 * size) & v.is_safe(part(lanes, v.SQUARE)[c])
        se[c] = sqrt(variance * spreads[c])
    v.write_lanes(job, lanes, b, good[0], coef, se)
    measures = {j.USED: counts[0], j.OBJECTIVE: rss, j.BASELINE: explained, j.VARIANCE: variance}
    v.note_lanes(job, b, good[0], measures)
    with when(job.shape.weights >= 0):
        v.note_lanes(job, b, good[0], {j.CONSTANT: counts[1]})


@kernel
def fit_linear_lanes(job: Job, first: int, stop: int, lanes: Lanes, tolerances: Floats) -> None:
    """`first` is a multiple of the vector's width. A shared design is factorised once a call."""
    plan = lanes.plan
    for b in range(first, stop, WIDTH):
        fresh = (b == first) | (plan.shared == 0)
        read_lanes(job, lanes, b, fresh, plan.p - plan.intercept)
        _prepare(job, lanes, fresh)
        if fresh:
            for k in range(plan.p):
                orthogonalise(lanes, k)
            invert(lanes)
            if plan.intercept:
                _unshift(lanes)
        orthogonalise(lanes, plan.p)
        _finish(job, lanes, b, tolerances)
