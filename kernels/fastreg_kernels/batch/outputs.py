"""A batch's outputs, from the state that a general loop's solver has finished in."""

import math

from ..engine import layout as parts
from ..engine.layout import ROW_BLOCK, Layout
from ..engine.sweep import clear
from ..engine.triangular import solve_rows
from ..jit import Floats, Ints, indirect, kernel, routine, traced
from ..jit.simd import fma, loop, sqrt, zeros
from ..jit.target import WIDTH
from . import job as j
from .job import Job, Machine, note, run_pass
from .rows import first_row


@routine
def rows_used(layout: Layout, state: Floats) -> float:
    """Return the number of rows that have a positive weight."""
    return state[layout.factor + layout.counts + parts.USED]


@routine
def mean_square(layout: Layout, state: Floats, squares: float) -> float:
    """Return `squares` over the residual degrees of freedom, or NaN if there are none."""
    df = rows_used(layout, state) - state[parts.RANK]
    return squares / df if df > 0 else math.nan


def record_room(p: int) -> int:
    """Return the floats of the job's scratch that `record` takes."""
    return (p + ROW_BLOCK) ** 2


@traced
def _find_errors(p: int, roots: Floats, stride: int, sigma: float, se: Floats) -> None:
    """Fill `se` with `sigma` times the lengths of the rows of R⁻¹."""
    for c in loop(0, p, WIDTH):
        squares = zeros(1)
        for k in loop(0, p):
            squares[0] = fma(roots.load(k * stride + c), roots.load(k * stride + c), squares[0])
        se.store(c, sqrt(squares[0]) * sigma, p - c)


@routine
def invert_factor(job: Job, layout: Layout, state: Floats) -> int:
    """Put R⁻¹ in the job's scratch, by columns, and return the floats between those."""
    p, z = layout.p, job.scratch
    stride = (p + ROW_BLOCK - 1) & -ROW_BLOCK
    clear(z, stride * layout.pivots)
    for c in range(p):  # The rows of the identity, for the columns before their shift.
        z[c * stride] = -state[layout.shift + c] if layout.intercept else 0.0
        z[c * stride + c] = 1.0
    solve_rows(layout, state, z, stride, stride, False, job.kept + job.shape.stride)
    return stride


@routine
def record(
    job: Job,
    b: int,
    layout: Layout,
    state: Floats,
    coef: Floats,
    step: int,
    variance: float,
    converged: bool,
) -> None:
    """Write problem b's status, coefficients and standard errors, and any covariance factor.

    The coefficients are every `step`-th of `coef`. The state's R must be that of unscaled columns.
    """
    p, z, sigma, rank = layout.p, job.scratch, math.sqrt(variance), state[parts.RANK]
    note(job, b, j.STATUS, (j.OK if rank == p else j.ALIASED) if converged else j.UNCONVERGED)
    note(job, b, j.USED, rows_used(layout, state))
    note(job, b, j.RANK, rank)
    note(job, b, j.VARIANCE, variance)
    stride = invert_factor(job, layout, state)
    _find_errors(p, z, stride, sigma, job.se + b * p)
    for c in range(p):
        job.coef[b * p + c] = coef[c * step]
        if not state[layout.inverse + c]:
            job.coef[b * p + c] = job.se[b * p + c] = math.nan
        for k in range(p if job.shape.wanted == j.COV_FACTOR else 0):
            job.out[(b * p + c) * p + k] = z[k * stride + c]


@routine
def write_rows(job: Job, b: int, machine: Machine, rows: int) -> None:
    """Run the job's row step, if it has one. Rows that were dropped are left as they are."""
    shape = job.shape
    if shape.wanted != j.ROWS:
        return
    run_pass(machine, job.row_step, rows, job.scratch)
    width = shape.width
    for plane in range(shape.planes):
        to = job.out + (plane * shape.total + first_row(job, b)) * width
        values = job.scratch + plane * rows * width
        for i in range(rows):
            for c in range(width):
                to[job.kept[i] * width + c] = values[i * width + c]


@indirect
def run_measure(
    measure: int,
    rows: int,
    leverage: Floats,
    residuals: Floats,
    refitted: Floats,
    given: bool,
    rss: float,
    df: float,
    rank: float,
    out: Floats,
) -> float:
    """Call a kernel from `linear.influence.measure`."""
    raise NotImplementedError


@kernel
def measure_each(
    measure: int,
    count: int,
    starts: Ints,
    leverage: Floats,
    residuals: Floats,
    rss: Floats,
    df: Floats,
    rank: Floats,
    out: Floats,
    doubts: Floats,
) -> None:
    """Find a deletion measure for each problem's rows.

    `doubts` counts the rows of each at which cancellation has spoilt it.
    """
    for b in range(count):
        at, rows = starts[b], starts[b + 1] - starts[b]
        h, e = leverage + at, residuals + at
        doubts[b] = run_measure(measure, rows, h, e, e, False, rss[b], df[b], rank[b], out + at)
