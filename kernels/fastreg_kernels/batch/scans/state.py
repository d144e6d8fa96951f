"""The arguments of a scan's kernels, the state of each column, and its small linear algebra."""

import math
from typing import NamedTuple

from ...engine.vectors import add_multiple
from ...jit import (
    Count,
    Fields,
    Flag,
    Float,
    Floats,
    Ints,
    Real,
    Record,
    Strided,
    routine,
    traced,
)
from ...jit.simd import largest, total
from ...jit.target import WIDTH
from . import sums as s
from .columns import BLOCK, TILE, read_column

#: A Gram matrix starts as the identity, and is useless once a pivot has fallen this low.
_PIVOT = 1e-6


class ScanPlan(Record):
    """The sizes of a scan, and the routines for its dtype."""

    rows: int
    #: The number of columns of X, and the floats in a row of a Gram matrix.
    p: int
    pitch: int
    #: The floats in a tile, and in a column's state.
    tile: int
    stride: int
    linear: int
    #: Whether `tables` has gone over the columns.
    tabulated: int
    reader: int
    finder: int


class Constants(Fields):
    """What all columns share."""

    code: Real
    #: The rows in use, the sum of their working weights, and the length of the working residuals.
    used: Count
    mass: Real
    length: Real
    #: The relative errors in g and in X that could make g seem to depend on X.
    rounding: Real
    noise: Real


class Column(Fields):
    """A column's results and the progress of its search. Its vectors follow: see `room`."""

    status: Count
    slope: Real
    se: Real
    used: Count
    #: The number of rows in use where g is missing, and the rank of the design.
    dropped: Count
    rank: Count
    shift: Real
    #: The size of the last step.
    previous: Real
    #: Whether `_review` has read the column, and whether the tables gave its first sums.
    reviewed: Flag
    is_summed: Flag
    #: Whether any entry is missing, if only in a row that is not in use.
    has_gaps: Flag


#: The leading fields of a `Column` that are its results, and the floats before its vectors.
RESULTS, HEAD = 6, 16


class Scan(NamedTuple):
    """A thread's arguments."""

    plan: ScanPlan
    constants: Constants
    tiles: Floats
    #: The basis times the roots of the weights, by rows of `pitch`.
    weighted: Floats
    #: The states of a group of columns, up to a multiple of 3; three vectors of TILE, two of
    #: `pitch` and TILE zeros; and a list of rows.
    states: Floats
    work: Floats
    missing: Ints


def room(pitch: int) -> int:
    """Return the floats in a state: the fields, coef, a, the sums, and a Gram matrix's factor."""
    return HEAD + 2 * pitch + s.PRODUCTS + 2 * pitch * WIDTH + pitch * pitch


class State(NamedTuple):
    """The parts of a column's state."""

    column: Column
    coef: Floats
    projection: Floats
    sums: Floats
    factor: Floats


@traced
def fields_of(values: Floats) -> Column:
    return Column(values)


@traced
def lane_total(lanes: Floats) -> Float:
    return total(lanes.load(0))


@traced
def lane_greatest(lanes: Floats) -> Float:
    return largest(lanes.load(0))


@routine
def state_of(scan: Scan, slot: int) -> State:
    start, pitch = scan.states + slot * scan.plan.stride, scan.plan.pitch
    coef, sums = start + HEAD, start + (HEAD + 2 * pitch)
    return State(
        fields_of(start), coef, coef + pitch, sums, sums + (s.PRODUCTS + 2 * pitch * WIDTH)
    )


@routine
def read_tile(scan: Scan, G: Strided, j: int, top: int, shift: float, most: int) -> int:
    """Put up to `most` rows of a tile in `work`, with NaN for missing, and say how many."""
    plan, count = scan.plan, min(most, scan.plan.rows - top)
    address = G.address + j * G.column_stride + top * G.itemsize
    in_use = scan.tiles + (top // TILE * plan.tile + s.IN_USE + top % TILE)
    code, work = scan.constants.code, scan.work
    read_column(plan.reader, address, count, code, shift, math.nan, in_use, work, work + TILE)
    return (count + BLOCK - 1) & -BLOCK


@routine
def cholesky(u: Floats, size: int, pitch: int) -> float:
    """Factor a Gram matrix as UᵀU in place, and return its least pivot, or 0 if that is useless."""
    least = 1.0
    for k in range(size):
        row = u + k * pitch
        if not row[k] > _PIVOT:
            return 0.0
        least, inverse = min(least, row[k]), 1.0 / math.sqrt(row[k])
        for i in range(k, size):
            row[i] *= inverse
        for i in range(k + 1, size):
            start = i & -WIDTH  # Whole vectors are quicker, and nothing reads the lower triangle.
            add_multiple(pitch - start, u + (i * pitch + start), -row[i], row + start)
    return least


@routine
def whiten(plan: ScanPlan, state: State, lanes: Floats, size: int, x: Floats) -> None:
    """Set x to U⁻ᵀ times the sums that are in `lanes`."""
    for k in range(size):
        x[k] = lane_total(lanes + k * WIDTH)
    for k in range(size if state.column.dropped else 0):
        row = state.factor + k * plan.pitch
        x[k] /= row[k]
        for i in range(k + 1, size):
            x[i] -= row[i] * x[k]


@routine
def add_solution(plan: ScanPlan, state: State, x: Floats, to: Floats) -> None:
    """Replace the first p entries of x by U⁻¹x, and add them to a vector."""
    for k in range(plan.p - 1, -1, -1):
        if state.column.dropped:
            row = state.factor + k * plan.pitch
            for i in range(k + 1, plan.p):
                x[k] -= row[i] * x[i]
            x[k] /= row[k]
        to[k] += x[k]
