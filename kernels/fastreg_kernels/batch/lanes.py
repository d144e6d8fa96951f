"""Least squares with one problem in each lane of a vector.

Nothing is summed across lanes, so no problem can affect another. A column holds a vector for each
row, and a row that a lane lacks is all zeros, which changes no sum. Modified Gram–Schmidt, which
is Householder's method on the matrix under a block of zeros (Björck and Paige, 1992), gives
[X, y] = Q U with a unit diagonal in U and QᵀQ = D.

Lanes decide nothing about rank and do no iterative refinement. One that is in any doubt leaves its
problem PENDING, for the general loop.
"""

from typing import NamedTuple

from ..jit import Floats, Ints, Record, routine, traced
from ..jit.simd import (
    F64,
    Operand,
    Value,
    Variables,
    fma,
    intrinsic,
    join,
    lift,
    loop,
    prefetch,
    splat,
    when,
    where,
    zeros,
)
from ..jit.target import WIDTH
from .job import MEASURES, Points

#: Columns are padded to a multiple of this many rows, which are summed apart.
UNROLL = 4
#: The `part`s, which have a vector for each column: D, 1 / D, the squared norm, the diagonal of
#: (XᵀX)⁻¹, the least-squares solution, the value that the column was shifted by, the coefficients,
#: their standard errors, and the model's own. After them come U, by columns, and U⁻¹, by rows.
SQUARE, INVERSE, NORM, SPREAD, SOLUTION, SHIFT, COEF, ERRORS, OWN = range(9)
_VECTORS = OWN + 4
#: The `controls`, which are single vectors: the job's measures, whether a lane's rows are fit to
#: use, whether its results are to be written, and the model's own.
VALID, GOOD, CONTROL = range(MEASURES, MEASURES + 3)
_CONTROLS = CONTROL + 20
#: The `extra` columns: the prior weight or 0 for an absent row, the square root of the weight
#: that was applied, and the model's own.
PRIOR, ROOT, EXTRA = range(3)
EXTRAS = EXTRA + 3
#: `Lanes.notes`: the longest problem's rows, the floats in a padded column, whether any row is
#: weighted or absent, the lanes in use, and the next and last address to prefetch. Then come
#: vectors of each lane's problem and its rows, and one of checksums for each column that is read.
ROWS, SIZE, MASKED, FILLED, AHEAD, LAST = range(6)
PROBLEMS, LENGTHS, CHECKSUMS = range(8, 8 + 3 * WIDTH, WIDTH)


class Plan(Record):
    """The layout of the columns in the lanes."""

    p: int  # coefficients
    first: int  # the column that the first block fills
    stride: int  # floats between columns
    intercept: int
    offset: int  # the column of offsets, or 0
    shared: int  # whether all problems have one design and one set of weights


class Lanes(NamedTuple):
    """A thread's memory for fitting WIDTH problems at once."""

    plan: Plan
    data: Floats  # the columns: see `column`
    extras: Floats  # see `extra`
    small: Floats  # the `controls`, the `part`s, U and U⁻¹
    notes: Ints
    places: Ints  # for groups, a vector of the caller's rows for each row


def small_size(p: int) -> int:
    """Return the floats in `Lanes.small`, for p coefficients."""
    return (_CONTROLS + (_VECTORS + 2 * (p + 1)) * (p + 1)) * WIDTH


class Vectors:
    """Traced access to a run of vectors."""

    def __init__(self, floats: Floats) -> None:
        self.floats = floats

    def __getitem__(self, i: Operand) -> Value:
        return self.floats.load(i * WIDTH)

    def __setitem__(self, i: Operand, value: Operand) -> None:
        self.floats.store(i * WIDTH, splat(value))


def controls(lanes: Lanes) -> Vectors:
    """Return the values of which each problem has just one, such as its status."""
    return Vectors(lanes.small)


def part(lanes: Lanes, which: Operand) -> Vectors:
    """Return one of the arrays that have an entry for each column, such as COEF."""
    return Vectors(lanes.small + ((lanes.plan.p + 1) * which + _CONTROLS) * WIDTH)


def u_column(lanes: Lanes, k: Operand) -> Vectors:
    """Return column k of the unit triangle U."""
    return part(lanes, k + _VECTORS)


def inverse_row(lanes: Lanes, i: Operand) -> Vectors:
    """Return row i of U⁻¹."""
    return part(lanes, lanes.plan.p + 1 + _VECTORS + i)


def column(lanes: Lanes, k: Operand) -> Vectors:
    """Return column k of the data, which Gram–Schmidt turns into that of Q."""
    return Vectors(lanes.data + lanes.plan.stride * k)


def extra(lanes: Lanes, which: Operand) -> Vectors:
    """Return one of the working columns, such as PRIOR."""
    return Vectors(lanes.extras + lanes.plan.stride * which)


def prior(lanes: Lanes, i: Operand) -> Value:
    """Return row i's prior weight. The PRIOR column is filled only if the lanes are MASKED."""
    masked = lanes.notes[MASKED]
    return where(masked != 0, extra(lanes, PRIOR)[i * masked], 1.0)


def spread(lanes: Lanes, points: Points, c: Operand) -> Value:
    """Return value c of each lane's problem."""
    problems = lanes.notes + PROBLEMS
    return join([points.values[problems[lane] * points.step + c] for lane in range(WIDTH)])


def flag(condition: Value) -> Value:
    """Return a condition as 1.0 or 0.0."""
    return where(condition, 1.0, 0.0)


def as_float(count: Operand) -> Value:
    return lift(count).cast("sitofp", F64)


def is_safe(square: Value) -> Value:
    """Return whether a sum of squares is far from both ends of the range of float64."""
    return (square > 1e-100) & (square < 1e100)


def clear_padding(lanes: Lanes, x: Vectors) -> None:
    """Zero a column's padding, where an earlier problem may have left values or NaN."""
    for at in loop(lanes.notes[ROWS] * WIDTH, lanes.notes[SIZE], WIDTH):
        x.floats.store(at, splat(0.0))


@traced
def _orthogonalise(lanes: Lanes, k: int) -> None:
    """Take the earlier columns out of column k, by modified Gram–Schmidt.

    Each sweep over the rows subtracts one projection and sums the inner product for the next.
    """
    x, u, size = column(lanes, k).floats, u_column(lanes, k), lanes.notes[SIZE]
    multiple, norm, coming = zeros(1), zeros(1), Variables([lanes.notes[AHEAD]])
    end = lanes.notes[LAST]
    for i in loop(0, k + 1):
        last, q, sums = column(lanes, i - 1).floats, column(lanes, i).floats, zeros(UNROLL)
        for is_first in True, False:  # The first has nothing to subtract, and stores are dear.
            for top in loop(0, where((i == 0) == is_first, size, 0), UNROLL * WIDTH):
                prefetch(coming[0])
                coming[0] = intrinsic("smin", coming[0] + 8 * WIDTH, end)
                for a in range(UNROLL):
                    value = x.load(at := top + a * WIDTH)
                    if not is_first:
                        x.store(at, value := fma(last.load(at), multiple[0], value))
                    sums[a] = fma(value, q.load(at), sums[a])
        product = (sums[0] + sums[1]) + (sums[2] + sums[3])
        with when(i == k):
            part(lanes, SQUARE)[k], part(lanes, INVERSE)[k] = product, 1.0 / product
        u[i] = share = product * part(lanes, INVERSE)[i]
        multiple[0], norm[0] = -share, fma(share, product, norm[0])
    part(lanes, NORM)[k], lanes.notes[AHEAD] = norm[0], coming[0]


@routine
def orthogonalise(lanes: Lanes, first: int, stop: int) -> None:
    """Orthogonalise a range of columns in turn."""
    for k in range(first, stop):
        _orthogonalise(lanes, k)


def _substitute(lanes: Lanes, z: Vectors, first: Operand) -> Value:
    """Replace the row z, which is zero before `first`, by z U⁻¹. Return z D⁻¹ zᵀ."""
    length = zeros(1)
    for k in loop(first, lanes.plan.p):
        u, value = u_column(lanes, k), Variables([z[k]])
        for i in loop(first, k):
            value[0] = fma(-z[i], u[i], value[0])
        z[k] = value[0]
        length[0] = fma(value[0] * value[0], part(lanes, INVERSE)[k], length[0])
    return length[0]


@routine
@traced
def invert(lanes: Lanes) -> None:
    """Fill U⁻¹ and SPREAD. An intercept's row is that of the columns before their SHIFT."""
    for i in loop(0, lanes.plan.p):
        z, shifted = inverse_row(lanes, i), i < lanes.plan.intercept
        for k in loop(i, lanes.plan.p):
            z[k] = where(k == i, 1.0, where(shifted, -part(lanes, SHIFT)[k], 0.0))
        part(lanes, SPREAD)[i] = _substitute(lanes, z, i)


@routine
def factorise(lanes: Lanes) -> None:
    """Factorise the design, without the response, and invert its U."""
    orthogonalise(lanes, 0, lanes.plan.p)
    invert(lanes)


def solve(lanes: Lanes) -> Value:
    """Fill SOLUTION, and return the sum of squares that the columns after any intercept explain."""
    p, explained = lanes.plan.p, zeros(1)
    u = u_column(lanes, p)
    for i in loop(0, p):
        z, value = inverse_row(lanes, i), zeros(1)
        for k in loop(i, p):
            value[0] = fma(z[k], u[k], value[0])
        part(lanes, SOLUTION)[i] = value[0]
        gain = u[i] * u[i] * part(lanes, SQUARE)[i]
        explained[0] += where(i < lanes.plan.intercept, 0.0, gain)
    return explained[0]
