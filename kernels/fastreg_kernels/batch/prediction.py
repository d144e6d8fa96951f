"""Linear predictors for new rows. The buffer holds their columns and then any offset."""

import math
from typing import NamedTuple

from ..jit import Floats, Int, Ints, kernel, routine, traced
from ..jit.simd import (
    Value,
    Variables,
    any_of,
    at_least,
    at_most,
    fma,
    lift,
    loop,
    splat,
    sqrt,
    where,
    zeros,
)
from ..jit.target import WIDTH
from . import job as j
from .job import Job, note
from .rows import first_row, gather

#: The STATUS of rows with an infinite value in the design, and of those with one in the offset.
INFINITE_DESIGN, INFINITE_OFFSET = j.INFINITE, j.OUT_OF_RANGE


class Fits(NamedTuple):
    """The coefficients, covariance factors and null spaces of a batch's fits."""

    p: int
    intercept: int
    owners: Ints  # the fit for each problem of new rows, or −1
    coef: Floats  # 0 for an aliased column
    roots: Floats  # of the covariances; read only if a second plane is wanted
    #: For each problem of new rows, which null space applies, or −1 for none.
    spaces: Ints
    #: Of each null space, p rows of `mixtures` and of `probes` floats. See `fastreg`'s `NullSpace`.
    directions: Floats
    allowance: Floats
    mixtures: int
    probes: int
    rounding: Floats  # relative, in each column of the new rows


def _product(job: Job, fits: Fits, i: Value, coef: Floats, step: Value | int) -> Value:
    """Return x·b for a vector of rows from i on, where b is every `step`-th of `coef`."""
    total = Variables([splat(where(fits.intercept != 0, coef[0], 0.0))])
    for c in loop(fits.intercept, fits.p):
        x = job.buffer.load((c - fits.intercept) * job.shape.stride + i)
        total[0] = fma(x, coef[c * step], total[0])
    return total[0]


@routine
@traced
def _predict(job: Job, fits: Fits, owner: int, rows: int, out: Floats) -> None:
    """Write the buffer's linear predictors and, if a second plane is wanted, their errors."""
    p, shape, slopes = fits.p, job.shape, fits.p - fits.intercept
    for i in loop(0, rows, WIDTH):
        mean = Variables([_product(job, fits, i, fits.coef + owner * p, 1)])
        for c in loop(slopes, shape.columns):
            mean[0] += job.buffer.load(c * shape.stride + i)
        out.store(i, mean[0], rows - i)
    for i in loop(0, where(shape.planes > 1, rows, 0), WIDTH):
        peak, squares = zeros(1), zeros(1)  # in units of the peak, so that nothing overflows
        for k in loop(0, p):
            size = abs(_product(job, fits, i, fits.roots + (owner * p * p + k), p))
            larger = at_least(size, peak[0])
            ratio = where(larger == 0.0, 0.0, at_most(size, peak[0]) / larger)
            rising = fma(squares[0] * ratio, ratio, 1.0)
            squares[0] = where(size > peak[0], rising, fma(ratio, ratio, squares[0]))
            peak[0] = larger
        out.store(shape.total + i, peak[0] * sqrt(squares[0]), rows - i)


@routine
@traced
def _blank_inestimable(job: Job, fits: Fits, space: int, rows: int, out: Floats) -> None:
    """Make NaN of the predictions for rows that are not orthogonal to the null space."""
    directions = fits.directions + space * fits.p * fits.mixtures
    allowance = fits.allowance + space * fits.p * fits.probes
    for i in loop(0, rows, WIDTH):
        squares, mean = zeros(1), Variables([out.load(i, count=rows - i)])
        for k in loop(0, fits.probes):
            part = _product(job, fits, i, allowance + k, fits.probes)
            squares[0] = fma(part, part, squares[0])
        for k in loop(0, fits.mixtures):
            gap = Variables([abs(_product(job, fits, i, directions + k, fits.mixtures))])
            for c in loop(0, fits.p - fits.intercept):
                x = job.buffer.load(c * job.shape.stride + i) * fits.rounding[c]
                gap[0] -= abs(x * directions[(c + fits.intercept) * fits.mixtures + k])
            mean[0] = where(gap[0] <= sqrt(squares[0]), mean[0], math.nan)
        out.store(i, mean[0], rows - i)


@traced
def _find_infinities(job: Job, fits: Fits, rows: int) -> Int:
    """Return the STATUS of the rows in the buffer, which is OK unless one is infinite."""
    status = Variables([lift(j.OK)])
    for c in loop(0, job.shape.columns):
        found = Variables([splat(0) != 0])
        for i in loop(0, rows, WIDTH):
            found[0] |= abs(job.buffer.load(c * job.shape.stride + i)) == math.inf
        fault = where(c < fits.p - fits.intercept, INFINITE_DESIGN, INFINITE_OFFSET)
        status[0] = where(any_of(found[0]), fault, status[0])
    return status[0]


@kernel
def predict_rows(job: Job, chosen: Ints, count: int, fits: Fits) -> None:
    """Write a plane of ROWS with the predictors, and perhaps one with their standard errors."""
    shape = job.shape
    for number in range(count):
        b = chosen[number]
        start, status = first_row(job, b), j.OK
        rows = first_row(job, b + 1) - start
        for at in range(0, rows, shape.capacity):
            size = min(shape.capacity, rows - at)
            gather(job, b, at, size)
            status = max(status, _find_infinities(job, fits, size))
            _predict(job, fits, max(fits.owners[b], 0), size, job.out + (start + at))
            if fits.spaces[b] >= 0:
                _blank_inestimable(job, fits, fits.spaces[b], size, job.out + (start + at))
        note(job, b, j.STATUS, status)
