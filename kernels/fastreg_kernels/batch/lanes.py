"""Least squares with one problem in each lane of a vector, for stacks.

Nothing is summed across lanes, so no problem can affect another. A column holds a vector for each
row. Modified Gram–Schmidt, which is Householder's method on the matrix under a block of zeros
(Björck and Paige, 1992), gives [X, y] = Q U with a unit diagonal in U and QᵀQ = D.

Lanes decide nothing about rank and never refine. One that is in any doubt leaves its problem
PENDING, for the general loop.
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
    read,
    splat,
    transpose,
    vector,
    when,
    where,
    zeros,
)
from ..jit.target import WIDTH
from . import job as j
from .job import Job
from .rows import (
    ADDRESS,
    COLUMN_STRIDE,
    COUNT,
    FIELDS,
    PACKED,
    PICKER,
    PROBLEM_STRIDE,
    ROW_STRIDE,
    as_measure,
    digest,
    pick,
)

#: Columns are padded to a multiple of this many rows, which are summed apart.
UNROLL = 4
#: Vectors with an entry for each column: D, 1 / D, the squared norm, the diagonal of (XᵀX)⁻¹, the
#: solution, then the caller's own, of which the last may run on for ten vectors. After them come
#: U, by columns, and U⁻¹, by rows.
SQUARE, INVERSE, NORM, SPREAD, SOLUTION, OWN = range(6)
VECTORS = OWN + 10


class Plan(Record):
    p: int
    first: int  # the column that the first block fills
    size: int  # floats in a column, with its padding
    stride: int
    intercept: int
    offset: int  # the column of offsets, or 0
    shared: int  # whether all problems have one design and one set of weights


class Lanes(NamedTuple):
    plan: Plan
    data: Floats
    small: Floats
    checksums: Ints  # a vector for each column that is read
    ahead: Ints  # the next and the last address to prefetch


def small_size(p: int) -> int:
    return (VECTORS + 2 * (p + 1)) * (p + 1) * WIDTH


class Vectors:
    """Traced access to a run of vectors."""

    def __init__(self, floats: Floats) -> None:
        self.floats = floats

    def __getitem__(self, i: Operand) -> Value:
        return self.floats.load(i * WIDTH)

    def __setitem__(self, i: Operand, value: Operand) -> None:
        self.floats.store(i * WIDTH, splat(value))


def part(lanes: Lanes, which: Operand) -> Vectors:
    return Vectors(lanes.small + (lanes.plan.p + 1) * WIDTH * which)


def u_column(lanes: Lanes, k: Operand) -> Vectors:
    return part(lanes, k + VECTORS)


def inverse_row(lanes: Lanes, i: Operand) -> Vectors:
    return part(lanes, lanes.plan.p + 1 + VECTORS + i)


def column(lanes: Lanes, k: Operand) -> Floats:
    return lanes.data + lanes.plan.stride * k


@traced
def _take_checksum(lanes: Lanes, c: int, rows: int) -> None:
    x, sums = Vectors(column(lanes, lanes.plan.first + c)), Variables([splat(0)])
    for i in loop(0, rows):
        sums[0] += digest(x[i], i, c)
    for lane in range(WIDTH):
        lanes.checksums[c * WIDTH + lane] = sums[0][lane]


@traced
def _transpose(job: Job, lanes: Lanes, block: Ints, to: Floats) -> None:
    """Read a PACKED block, a square at a time."""
    count, stride, at = block[COUNT], lanes.plan.stride, Variables([lift(0), lift(0)])
    size = job.shape.rows * count
    origins = [job.kept[lane] * block[PROBLEM_STRIDE] + block[ADDRESS] for lane in range(WIDTH)]
    coming = origins[0] + WIDTH * block[PROBLEM_STRIDE]
    for i in loop(0, size, WIDTH):
        for line in range(0, WIDTH * WIDTH, 8):  # The next problems, in the order of memory.
            prefetch(coming + 8 * (i * WIDTH + line))
        square = [read(origin + 8 * i, F64, WIDTH, size - i) for origin in origins]
        for a, value in enumerate(transpose(square)):
            with when(i + a < size):
                to.store(at[0] * stride + at[1], value)
            wraps = at[0] + 1 == count
            at[0], at[1] = where(wraps, 0, at[0] + 1), where(wraps, at[1] + WIDTH, at[1])


@routine
def read_lanes(job: Job, lanes: Lanes, b: int, fresh: bool, start: int) -> None:
    """Read the problems from b on. The last of the batch fills any spare lanes.

    Unless `fresh`, the columns before `start`, which begins a block, are passed over.
    """
    shape, rows, c = job.shape, job.shape.rows, 0
    for lane in range(WIDTH):
        job.kept[lane] = min(b + lane, shape.count - 1)
    widest = 0
    for at in range(0, shape.blocks * FIELDS, FIELDS):
        block = job.blocks + at
        stride, down = block[PROBLEM_STRIDE], block[ROW_STRIDE]
        if stride > widest:  # Its next problems are fetched while these are solved.
            widest, coming = stride, block[ADDRESS] + (b + WIDTH) * stride
            lanes.ahead[0], lanes.ahead[1] = coming, coming + WIDTH * stride
        for a in range(block[COUNT]):
            if fresh | (c >= start):
                address = block[ADDRESS] + a * block[COLUMN_STRIDE]
                to = lanes.data + (lanes.plan.first + c) * lanes.plan.stride
                if not block[PACKED]:
                    pick(block[PICKER], address, job.kept, WIDTH, stride, rows, down, to, WIDTH)
                elif a == 0:
                    _transpose(job, lanes, block, to)
                _take_checksum(lanes, c, rows)
            c += 1


@routine
@traced
def orthogonalise(lanes: Lanes, k: int) -> None:
    """Take the earlier columns out of column k. Each sweep removes one and measures the next."""
    x, u, size = column(lanes, k), u_column(lanes, k), lanes.plan.size
    multiple, norm, coming = zeros(1), zeros(1), Variables([lanes.ahead[0]])
    end = lanes.ahead[1]
    for i in loop(0, k + 1):
        last, q = column(lanes, where(i > 0, i - 1, k)), column(lanes, i)
        sums = zeros(UNROLL)
        for top in loop(0, size, UNROLL * WIDTH):
            prefetch(coming[0])
            coming[0] = intrinsic("smin", coming[0] + 8 * WIDTH, end)
            for a in range(UNROLL):
                at = top + a * WIDTH
                value = fma(last.load(at), multiple[0], x.load(at))
                x.store(at, value)
                sums[a] = fma(value, q.load(at), sums[a])
        product = (sums[0] + sums[1]) + (sums[2] + sums[3])
        with when(i == k):
            part(lanes, SQUARE)[k], part(lanes, INVERSE)[k] = product, 1.0 / product
        u[i] = share = product * part(lanes, INVERSE)[i]
        multiple[0], norm[0] = -share, fma(share, product, norm[0])
    part(lanes, NORM)[k], lanes.ahead[0] = norm[0], coming[0]


def substitute(lanes: Lanes, z: Vectors, first: Operand) -> Value:
    """Replace the row z, which is zero before `first`, by z U⁻¹. Returns z D⁻¹ zᵀ."""
    spread = zeros(1)
    for k in loop(first, lanes.plan.p):
        u, value = u_column(lanes, k), Variables([z[k]])
        for i in loop(first, k):
            value[0] = fma(-z[i], u[i], value[0])
        z[k] = value[0]
        spread[0] = fma(value[0] * value[0], part(lanes, INVERSE)[k], spread[0])
    return spread[0]


@routine
@traced
def invert(lanes: Lanes) -> None:
    """Fill U⁻¹ and SPREAD."""
    for i in loop(0, lanes.plan.p):
        z = inverse_row(lanes, i)
        for k in loop(i, lanes.plan.p):
            z[k] = where(k == i, 1.0, 0.0)
        part(lanes, SPREAD)[i] = substitute(lanes, z, i)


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


def clear_padding(job: Job, lanes: Lanes, k: Operand) -> None:
    """NaN from a lane's last problem may have spread there."""
    for at in loop(job.shape.rows * WIDTH, lanes.plan.size, WIDTH):
        column(lanes, k).store(at, splat(0.0))


def as_float(count: Operand) -> Value:
    return lift(count).cast("sitofp", F64)


def is_safe(square: Value) -> Value:
    """Whether a sum of squares is far from both ends of the range of float64."""
    return (square > 1e-100) & (square < 1e100)


def note_lanes(job: Job, b: Operand, chosen: Value, measures: dict[int, Value]) -> None:
    """Set these measures of the chosen lanes' problems."""
    left = job.shape.count - b
    for which, value in measures.items():
        plane = job.measures + (job.shape.count * which + b)
        plane.store(0, where(chosen, splat(value), plane.load(0, count=left)), left)


def write_lanes(
    job: Job, lanes: Lanes, b: Operand, chosen: Value, coef: Vectors, se: Vectors
) -> None:
    """Write out the chosen lanes' estimates, and mark their problems as OK."""
    p, sums = lanes.plan.p, Variables([splat(0)])
    for c in loop(0, job.shape.columns):
        sums[0] += join([lanes.checksums[c * WIDTH + lane] for lane in range(WIDTH)])
    known = {j.STATUS: lift(float(j.OK)), j.CHECKSUM: as_measure(sums[0]), j.RANK: as_float(p)}
    note_lanes(job, b, chosen, known)
    real = chosen & (vector(range(WIDTH)) < job.shape.count - b)
    for lane in range(WIDTH):
        with when(real[lane]):
            for c in loop(0, p):
                job.coef[(b + lane) * p + c] = coef.floats[c * WIDTH + lane]
                job.se[(b + lane) * p + c] = se.floats[c * WIDTH + lane]
