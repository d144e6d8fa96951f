"""Fitted values and residuals from coefficients that are known, with no fitting.

Those coefficients have been rounded, so where terms cancel the result would lose digits that the
solver's own state keeps. Such a problem is left PENDING, to be fitted again.
"""

import math
from collections.abc import Callable

from ..jit import Bool, Floats, Ints, kernel, routine, traced
from ..jit.simd import Operand, Value, Variables, loop, splat, total, vector, where, zeros
from ..jit.target import WIDTH
from ..linear import rows as outputs
from . import job as j
from . import lanes as v
from .job import Job, Points, note, noted
from .lane_results import write_column
from .lane_rows import read_lanes
from .lanes import Lanes, Plan, column, controls, extra, part
from .rows import first_row, gather, load

#: With less than this share of their terms' sizes, the values would keep under eleven digits.
_LEAST_SHARE = 3e-5
_ByColumn = Callable[[Operand], Value]


def _value(job: Job, plan: Plan, x: _ByColumn, coef: _ByColumn) -> tuple[Value, Value]:
    """Return what is wanted of a row, and the sum of its terms' sizes.

    `x` and `coef` give the vectors for a column's number, which counts any intercept.
    """
    start = where(plan.intercept != 0, coef(0), 0.0)
    offset = where(plan.offset != 0, x(where(plan.offset != 0, plan.offset, plan.p)), 0.0)
    sums = Variables([start + offset, abs(start) + abs(offset)])
    for k in loop(plan.intercept, plan.p):
        term = x(k) * coef(k)
        sums[0], sums[1] = sums[0] + term, sums[1] + abs(term)
    return where(job.row_step.option == outputs.FITTED, sums[0], x(plan.p) - sums[0]), sums[1]


def _keeps_digits(values: Value, sizes: Value) -> Value:
    """Return whether values have not cancelled. The NaN of a fit that failed have not."""
    return ~(values < _LEAST_SHARE * sizes) & ~(sizes == math.inf)


@routine
@traced
def _evaluate_lanes(job: Job, lanes: Lanes, coef: Points) -> None:
    """Fill the EXTRA column, and mark as GOOD the lanes in which it has kept its digits."""
    c, own, sums = controls(lanes), part(lanes, v.COEF), zeros(2)
    for k in loop(0, lanes.plan.p):
        own[k] = v.spread(lanes, coef, k)
    for i in loop(0, lanes.notes[v.ROWS]):
        values = _value(job, lanes.plan, lambda k: column(lanes, k)[i], own.__getitem__)  # noqa: B023
        extra(lanes, v.EXTRA)[i] = values[0]
        for a, value in enumerate(values):
            sums[a] = where(v.prior(lanes, i) > 0.0, sums[a] + abs(value), sums[a])
    c[v.GOOD] = where(_keeps_digits(*sums), c[v.VALID], 0.0)


@kernel
def evaluate_lanes(job: Job, chosen: Ints, count: int, lanes: Lanes, coef: Points) -> None:
    """Write the FITTED values or the RESIDUALS of the `chosen` problems, WIDTH at a time."""
    for at in range(0, count, WIDTH):
        read_lanes(job, lanes, chosen + at, count - at, 0)
        _evaluate_lanes(job, lanes, coef)
        write_column(job, lanes, lanes.extras + v.EXTRA * lanes.plan.stride, 0, 0)
        for lane in range(lanes.notes[v.FILLED]):
            b, own = lanes.notes[v.PROBLEMS + lane], lanes.small + lane
            if own[v.GOOD * WIDTH]:
                note(job, b, j.STATUS, j.OK)
                note(job, b, j.CHECKSUM, own[j.CHECKSUM * WIDTH])


@routine
@traced
def _evaluate_buffer(job: Job, plan: Plan, coef: Floats, rows: int, out: Floats) -> Bool:
    """Write the values of the buffer's rows, with NaN for any that is incomplete.

    Return whether they have kept their digits.
    """
    sums, weights = zeros(2), job.shape.weights
    for i in loop(0, rows, WIDTH):

        def x(k: Operand, i: Value = i) -> Value:
            return job.buffer.load((k - plan.intercept) * job.shape.stride + i)

        value, size = _value(job, plan, x, lambda k: splat(coef[k]))
        weight = where(weights >= 0, x(where(weights >= 0, weights + plan.intercept, plan.p)), 1.0)
        whole = Variables([value])
        for k in loop(plan.p, plan.intercept + job.shape.columns):
            whole[0] = where(x(k) == x(k), whole[0], math.nan)
        value = whole[0]
        out.store(i, value, rows - i)
        is_used = (vector(range(WIDTH)) < rows - i) & (value == value) & (weight > 0.0)
        for a, term in enumerate((value, size)):
            sums[a] = where(is_used, sums[a] + abs(term), sums[a])
    return _keeps_digits(total(sums[0]), total(sums[1]))


@kernel
def evaluate_each(job: Job, chosen: Ints, count: int, plan: Plan, coef: Points) -> None:
    """Write the FITTED values or the RESIDUALS of the `chosen` problems, of any size."""
    capacity = job.shape.capacity
    for number in range(count):
        b = chosen[number]
        start, loaded, is_accurate = first_row(job, b), load(job, b), True
        rows, own = first_row(job, b + 1) - start, coef.values + b * coef.step
        if noted(job, b, j.STATUS) != j.HANDED_OVER:
            continue
        for at in range(0, rows, capacity):
            size = min(capacity, rows - at)
            if loaded != rows:
                gather(job, b, at, size)
            is_accurate &= _evaluate_buffer(job, plan, own, size, job.out + (start + at))
        note(job, b, j.STATUS, j.OK if is_accurate else j.PENDING)
