"""Bringing one problem's rows into a buffer, and checking them before any fit.

The caller's arrays are listed in `Job.blocks`, each by the fields below. Strides are in bytes, and
an array that all problems share has a PROBLEM_STRIDE of 0. In a PACKED one, each problem is a
run of float64, row after row.
"""

import math
from functools import cache, reduce
from operator import and_
from typing import Any

import numpy as np
from llvmlite import ir

from ..engine.readers import ROW_KEY, mix, place_key, widen
from ..engine.sweep import clear
from ..jit import Compiled, Floats, Int, Ints, Strided, indirect, kernel, routine, traced
from ..jit.simd import (
    F64,
    I64,
    Value,
    Variables,
    any_of,
    at_least,
    intrinsic,
    join,
    largest,
    lift,
    loop,
    prefetch,
    read,
    splat,
    total,
    transpose,
    vector,
    when,
    where,
    zeros,
)
from ..jit.target import WIDTH
from ..sparse import entries
from ..sparse.entries import block_field, entry_code, entry_value, first_entry
from . import job as j
from .job import Job, note

PICKER, ADDRESS, PROBLEM_STRIDE, ROW_STRIDE, COLUMN_STRIDE, COUNT, PACKED = range(7)
FIELDS = 7
#: A column whose largest value lies outside 1 / MODERATE to MODERATE may need scaling.
MODERATE = 1e24
#: Rows between one that is prefetched and one that is read. A group's may be far apart.
_AHEAD = 64
#: The bytes between rows that count as close.
_CLOSE = 48
#: Rows that are gathered from every column before the next, so that their places stay in cache.
_RUN = 1024
# What `_screen` finds.
_MISSING, _EXTREME, _NEGATIVE, _INFINITE = 1, 2, 4, 8


@indirect
def pick(
    picker: int,
    address: int,
    places: Ints,
    count: int,
    stride: int,
    repeats: int,
    step: int,
    to: Floats,
    gap: int,
) -> None:
    """Set to[r·gap + i] to the value at address + places[i]·stride + r·step, as a float64.

    Up to a vector's worth of floats after each `count` are overwritten.
    """


@cache
def picker(dtype: np.dtype[Any]) -> Compiled:
    """Return the `pick` for a dtype."""
    item = ir.IntType(8 * dtype.itemsize)

    def pick_typed(
        address: int,
        places: Ints,
        count: int,
        stride: int,
        repeats: int,
        step: int,
        to: Floats,
        gap: int,
    ) -> None:

        def origin(i: Value) -> Value:
            return places[intrinsic("smin", i, count - 1)] * stride + address

        # Where rows lie close together on average, their places need not be looked up ahead.
        span = origin(lift(count)) - origin(lift(0))
        packed = (step == dtype.itemsize) & (repeats > 2)
        far = ((span < 0) | (span > count * _CLOSE)) & (count > WIDTH)
        lines = where(far, where(packed, repeats * step, 1), 0)
        for i in loop(0, where(far, _AHEAD, 0)):
            prefetch(origin(i))
        for i in loop(0, count, WIDTH):
            origins = [origin(i + a) for a in range(WIDTH)]
            for at in loop(0, lines, 64):
                for a in range(WIDTH):
                    prefetch(origin(i + (a + _AHEAD)) + at)
            with when(~far & (count > WIDTH)):
                for own in origins:
                    prefetch(own + _AHEAD * _CLOSE)
            for r in loop(0, where(packed, repeats, 0), WIDTH):
                rows = [read(own + r * step, item, WIDTH, repeats - r) for own in origins]
                for a, bits in enumerate(transpose(rows)):
                    with when(r + a < repeats):
                        to.store((r + a) * gap + i, widen(bits, dtype))
            with when(~packed):
                evenly = (own == origins[0] + a * dtype.itemsize for a, own in enumerate(origins))
                adjacent = reduce(and_, evenly)
                for r in loop(0, where(adjacent, repeats, 0)):
                    prefetch(origins[0] + r * step + 128)
                    to.store(r * gap + i, widen(read(origins[0] + r * step, item, WIDTH), dtype))
                for r in loop(0, where(adjacent, 0, repeats)):
                    bits = join([read(own + r * step, item) for own in origins])
                    to.store(r * gap + i, widen(bits, dtype))

    pick_typed.__qualname__ = f"pick_{dtype.name}{'' if dtype.isnative else '_swapped'}"
    return routine(traced(pick_typed))


@routine
def pick_sparse(
    description: int,
    places: Ints,
    count: int,
    _stride: int,
    columns: int,
    _step: int,
    to: Floats,
    gap: int,
) -> None:
    """Expand some rows of a sparse block, as `pick` does for a dense one."""
    for column in range(columns):
        clear(to + column * gap, (count + WIDTH - 1) & -WIDTH)
    codes = block_field(description, entries.CODES)
    values = block_field(description, entries.VALUES)
    for i in range(count):
        row = places[i]
        for entry in range(first_entry(description, row), first_entry(description, row + 1)):
            code = entry_code(codes, entry)
            if code >= 0:
                to[code * gap + i] = entry_value(values, entry)
            elif code == entries.MISSING:
                to[i] = math.nan


@kernel
def address_of(array: Strided) -> int:
    """Return where an array starts, in a fraction of the time that its `ctypes.data` takes."""
    return array.address


def as_measure(checksum: Value) -> Value:
    """Return a checksum as a float, by reducing it to 52 bits."""
    return ((checksum ^ checksum >> 32) & (1 << 52) - 1).cast("sitofp", F64)


@traced
def note_checksum(job: Job, b: int, checksum: int) -> None:
    """Record problem b's checksum."""
    job.measures[job.shape.count * j.CHECKSUM + b] = as_measure(lift(checksum))


@routine
@traced
def _screen(job: Job, first: int, rows: int) -> Int:
    """Return flags for the buffer's missing, extreme or infinite values, and negative weights.

    It holds a problem's rows from `first` on, which are added to the checksum. Its last vector must
    be padded with copies of a row, as `pick` leaves it.
    """
    shape, found, checksum = job.shape, Variables([lift(0)]), Variables([splat(0)])
    lanes, last = vector(range(WIDTH)), (rows - 1) & -WIDTH
    weights = job.buffer + where(shape.weights >= 0, shape.weights, 0) * shape.stride
    for c in loop(0, shape.columns):
        number = shape.first + c
        x, key = job.buffer + c * shape.stride, Variables([place_key(lanes + first, number)])
        peaks, gaps = zeros(2), Variables([splat(0)])
        for i in loop(0, rows, WIDTH):
            value = x.load(i)
            checksum[0], key[0] = checksum[0] + mix(value, key[0]), key[0] + WIDTH * ROW_KEY
            peaks[0] = at_least(peaks[0], abs(value))
            gaps[0] |= (value != value).cast("sext", I64)
        ending = mix(x.load(last), place_key(lanes + (first + last), number))
        checksum[0] -= where(lanes < rows - last, 0, ending)  # The padding does not count.
        peaks[1] = where(shape.weights >= 0, 0.0, peaks[0])
        for i in loop(0, where(shape.weights >= 0, rows, 0), WIDTH):
            peaks[1] = at_least(peaks[1], where(weights.load(i) > 0.0, abs(x.load(i)), 0.0))
        peak, used = largest(peaks[0]), largest(peaks[1])
        extreme = (peak > MODERATE) | (used > 0.0) & (used < 1 / MODERATE)
        found[0] |= where(any_of(gaps[0] != 0), _MISSING, 0)
        found[0] |= where(extreme, _EXTREME, 0) | where(peak == math.inf, _INFINITE, 0)
    for i in loop(0, where(shape.weights >= 0, rows, 0), WIDTH):
        found[0] |= where(any_of(weights.load(i) < 0.0), _NEGATIVE, 0)
    job.kept[shape.stride + 2] += total(checksum[0])
    return found[0]


@routine
@traced
def _drop_missing(job: Job, rows: int) -> Int:
    """Close up the rows that have no NaN, and return how many they are."""
    shape, left = job.shape, Variables([lift(0)])
    for i in loop(0, rows, WIDTH):
        whole = Variables([vector(range(WIDTH)) < rows - i])
        for c in loop(0, shape.columns):
            value = job.buffer.load(c * shape.stride + i)
            whole[0] &= value == value
        steps = where(whole[0], 1, 0)
        for lane in range(WIDTH):
            job.kept[left[0]] = i + lane
            left[0] += steps[lane]
    for c in loop(0, shape.columns):
        x = job.buffer + c * shape.stride
        for i in loop(0, left[0]):
            x[i] = x[job.kept[i]]
        with when(left[0] > 0):
            x.store(left[0], splat(x[0]))
    return left[0]


@routine
def first_row(job: Job, b: int) -> int:
    """Return where problem b starts, if the problems' rows are laid end to end."""
    return job.starts[b] if job.shape.rows < 0 else b * job.shape.rows


@routine
def gather(job: Job, b: int, first: int, rows: int) -> None:
    """Put some of a problem's rows in the buffer, as they are."""
    shape = job.shape
    for i in range(rows):
        job.kept[i] = first + i
    places = job.order + (job.starts[b] + first) if shape.rows < 0 else job.kept
    for top in range(0, rows, _RUN):
        to, size = job.buffer + top, min(_RUN, rows - top)
        for at in range(0, shape.blocks * FIELDS, FIELDS):
            block = job.blocks + at
            address = block[ADDRESS] + b * block[PROBLEM_STRIDE]
            down, count, across = block[ROW_STRIDE], block[COUNT], block[COLUMN_STRIDE]
            pick(block[PICKER], address, places + top, size, down, count, across, to, shape.stride)
            to = to + count * shape.stride


@routine
def _blank(job: Job, b: int, rows: int) -> None:
    """Make NaN of whatever is wanted for a problem besides its estimates."""
    shape, size = job.shape, job.shape.width
    for i in range(size * size if shape.wanted == j.COV_FACTOR else 0):
        job.out[b * size * size + i] = math.nan
    for plane in range(shape.planes if shape.wanted == j.ROWS else 0):
        to = job.out + (plane * shape.total + first_row(job, b)) * size
        for i in range(rows * size):
            to[i] = math.nan


@routine
def load(job: Job, b: int) -> int:
    """Put a problem's complete rows in the buffer, and return how many they are.

    If there is nothing to fit here, return 0 with the STATUS set. Otherwise it is HANDED_OVER
    until the fit says more.
    """
    shape, found = job.shape, 0
    job.kept[shape.stride + 2] = 0
    rows = left = first_row(job, b + 1) - first_row(job, b)
    _blank(job, b, rows)
    for first in range(0, rows, shape.capacity):
        size = min(shape.capacity, rows - first)
        gather(job, b, first, size)
        found |= _screen(job, first, size)
        if found & _MISSING:
            left -= size - _drop_missing(job, size)
    note_checksum(job, b, job.kept[shape.stride + 2])
    note(job, b, j.DROPPED, rows - left)
    status = j.HANDED_OVER
    if found & _INFINITE:
        status = j.INFINITE
    elif found & _NEGATIVE:
        status = j.NEGATIVE_WEIGHT
    elif not left:
        status = j.NO_ROWS
    note(job, b, j.STATUS, status)
    if (status != j.HANDED_OVER) | (rows > shape.capacity):
        return 0
    if found & _MISSING:
        found = _screen(job, 0, left)
    return 0 if found & _EXTREME else left


@kernel
def hand_over(job: Job, chosen: Ints, count: int) -> None:
    """Check the rows of the `chosen` problems, and leave the sound ones to single fits."""
    for number in range(count):
        load(job, chosen[number])
