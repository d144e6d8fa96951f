"""Bringing a problem into each lane: reading its rows, finding NaN, centring and weighting."""

import math
from collections.abc import Iterator
from itertools import accumulate

from ..engine.readers import ROW_KEY, mix, place_key
from ..jit import Bool, Floats, Ints, routine, traced
from ..jit.simd import (
    F64,
    I64,
    Operand,
    Value,
    Variables,
    any_of,
    join,
    largest,
    lift,
    loop,
    prefetch,
    read,
    repeat,
    shuffle,
    splat,
    sqrt,
    transpose,
    where,
    zeros,
)
from ..jit.target import WIDTH
from . import job as j
from . import lanes as v
from .job import Job
from .lanes import UNROLL, Lanes, Vectors, column, controls, extra, part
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
    pick,
)


def _noted(lanes: Lanes, at: Value | int) -> Value:
    """Return the vector of integers that starts at this place in `notes`."""
    return join([lanes.notes[at + lane] for lane in range(WIDTH)])


@routine
def _assign(job: Job, lanes: Lanes, chosen: Ints, count: int) -> bool:
    """Give each lane a problem, and return whether they differ in their numbers of rows.

    Spare lanes repeat the last problem.
    """
    notes, most, least = lanes.notes, job.shape.rows, job.shape.rows
    notes[v.FILLED] = min(count, WIDTH)
    for lane in range(WIDTH):
        notes[v.PROBLEMS + lane], notes[v.LENGTHS + lane] = chosen[min(lane, count - 1)], most
    if most < 0:
        least = job.shape.total
        for lane in range(WIDTH):
            start = job.starts + notes[v.PROBLEMS + lane]
            rows = notes[v.LENGTHS + lane] = start[1] - start[0]
            most, least = max(most, rows), min(least, rows)
        for lane in range(WIDTH):
            order, last = job.order + job.starts[notes[v.PROBLEMS + lane]], notes[v.LENGTHS + lane]
            for i in range(most):
                lanes.places[i * WIDTH + lane] = order[min(i, last - 1)]
    notes[v.ROWS], notes[v.SIZE] = most, (most + UNROLL - 1 & -UNROLL) * WIDTH
    return least < most


@traced
def _scan(job: Job, lanes: Lanes, c: int) -> Bool:
    """Take a column's checksum, and return whether any of its values is not finite."""
    x, lengths = column(lanes, lanes.plan.first + c), _noted(lanes, v.LENGTHS)
    sums, faults = Variables([splat(0)]), Variables([splat(0)])
    key, shortest = Variables([splat(place_key(0, job.shape.first + c))]), -largest(-lengths)
    for is_ragged, rows in enumerate([(lift(0), shortest), (shortest, lanes.notes[v.ROWS])]):
        for i in loop(*rows):
            value = x[i]
            hashed = mix(value, key[0])
            sums[0] += where(lengths > i, hashed, 0) if is_ragged else hashed
            faults[0] |= (value - value).cast("bitcast", I64)
            key[0] += ROW_KEY
    for lane in range(WIDTH):
        lanes.notes[v.CHECKSUMS + c * WIDTH + lane] = sums[0][lane]
    return any_of(faults[0] != 0)


def _square(origins: list[Value], i: Value) -> Iterator[Value]:
    """Yield values i to i + WIDTH of each lane's run of float64, as a vector for each.

    Loading halves spares a step of the transposition.
    """
    half = WIDTH // 2
    for first in 0, half:
        own = [read(at + 8 * (i + first), F64, half) for at in origins]
        yield from transpose([shuffle(own[a], own[a + half], range(WIDTH)) for a in range(half)])


@traced
def _transpose(job: Job, lanes: Lanes, block: Ints, to: Floats) -> None:
    """Read a PACKED block into the lanes, by transposing WIDTH × WIDTH squares."""
    count, stride = block[COUNT], lanes.plan.stride
    size, problems = job.shape.rows * count, lanes.notes + v.PROBLEMS
    origins = [problems[lane] * block[PROBLEM_STRIDE] + block[ADDRESS] for lane in range(WIDTH)]
    coming = origins[0] + WIDTH * block[PROBLEM_STRIDE]

    def moved(at: Value, step: Operand) -> Value:
        """Return a place after a step, which past the last column leads to the next row."""
        return where(at + step < count * stride, at + step, at + step - (count * stride - WIDTH))

    *first, step = accumulate([stride] * WIDTH, moved, initial=lift(0))
    places = Variables(first)
    for i in loop(0, size & -WIDTH, WIDTH):
        for line in range(0, WIDTH * WIDTH, 8):  # The next problems, in the order of memory.
            prefetch(coming + 8 * (i * WIDTH + line))
        for a, value in enumerate(_square(origins, i)):
            to.store(places[a], value)
            places[a] = moved(places[a], step)
    for i in loop(size & -WIDTH, size):
        to.store(places[0], join([read(origin + 8 * i, F64) for origin in origins]))
        places[0] = moved(places[0], stride)


@routine
def _read_block(job: Job, lanes: Lanes, block: Ints, to: Floats) -> None:
    """Read the lanes' rows of one of the caller's arrays, as float64."""
    picker, address, count = block[PICKER], block[ADDRESS], block[COUNT]
    down, across, rows = block[ROW_STRIDE], block[COLUMN_STRIDE], lanes.notes[v.ROWS]
    if job.shape.rows < 0:
        pick(
            picker, address, lanes.places, rows * WIDTH, down, count, across, to, lanes.plan.stride
        )
    elif block[PACKED]:
        _transpose(job, lanes, block, to)
    else:
        problems, stride = lanes.notes + v.PROBLEMS, block[PROBLEM_STRIDE]
        for a in range(count):
            own = to + a * lanes.plan.stride
            pick(picker, address + a * across, problems, WIDTH, stride, rows, down, own, WIDTH)


@routine
@traced
def _mask(job: Job, lanes: Lanes, start: int) -> None:
    """Reset the controls and, if the lanes are MASKED, fill PRIOR. See `read_lanes` for `start`."""
    c, first, weights = controls(lanes), lanes.plan.first, job.shape.weights
    lengths, masked = _noted(lanes, v.LENGTHS), lanes.notes[v.MASKED] != 0
    faults, counts, checksum = Variables([splat(0) != 0]), zeros(2), Variables([splat(0)])
    for i in loop(0, where(masked, lanes.notes[v.ROWS], 0)):
        absent = Variables([lengths <= i])
        for k in loop(first + start, first + job.shape.columns):
            value = column(lanes, k)[i]
            absent[0] |= value != value
            faults[0] |= abs(value) == math.inf
        weight = where(weights >= 0, column(lanes, where(weights >= 0, first + weights, 0))[i], 1.0)
        faults[0] |= weight < 0.0
        extra(lanes, v.PRIOR)[i] = where(~absent[0], weight, 0.0)
        counts[0] += v.flag(~absent[0])
        counts[1] += v.flag(~absent[0] & (weight > 0.0))
    for k in loop(0, job.shape.columns):
        checksum[0] += _noted(lanes, v.CHECKSUMS + k * WIDTH)
    rows = v.as_float(lengths)
    present, used = (where(masked, count, rows) for count in counts)
    # A row with no weight still has results of its own, which its zeros would not give.
    faults[0] |= (used < present) & (job.shape.wanted == j.ROWS)
    valid = ~faults[0] & (used > v.as_float(lanes.plan.p))
    for measure in range(j.MEASURES):
        c[measure] = 0.0
    c[j.STATUS] = j.OK * 1.0
    c[j.CHECKSUM] = as_measure(checksum[0])
    c[j.RANK] = v.as_float(lanes.plan.p)
    c[j.USED], c[j.DROPPED], c[v.VALID] = used, rows - present, v.flag(valid)


@routine
def read_lanes(job: Job, lanes: Lanes, chosen: Ints, count: int, start: int) -> bool:
    """Read up to WIDTH of `count` chosen problems. Return whether any value is not finite.

    Columns before `start`, which begins a block, are passed over.
    """
    ragged, notes = _assign(job, lanes, chosen, count), lanes.notes
    c, widest, gaps = 0, 0, False
    for at in range(0, job.shape.blocks * FIELDS, FIELDS):
        block = job.blocks + at
        if block[PROBLEM_STRIDE] > widest:  # Its next problems are fetched while these are solved.
            widest = block[PROBLEM_STRIDE]
            notes[v.AHEAD] = block[ADDRESS] + (chosen[0] + WIDTH) * widest
            notes[v.LAST] = notes[v.AHEAD] + WIDTH * widest
        if c >= start:
            _read_block(job, lanes, block, lanes.data + (lanes.plan.first + c) * lanes.plan.stride)
            for a in range(block[COUNT]):
                gaps |= _scan(job, lanes, c + a)
        c += block[COUNT]
    notes[v.MASKED] = gaps | ragged | (job.shape.weights >= 0)
    _mask(job, lanes, start)
    return gaps


@routine
@traced
def centre(lanes: Lanes, first: int, stop: int) -> None:
    """Clear these columns' unused rows and, with an intercept, shift by the first used one."""
    rows, masked, priors = lanes.notes[v.ROWS], lanes.notes[v.MASKED] != 0, extra(lanes, v.PRIOR)
    for c in loop(first, stop):
        x, ones = column(lanes, c), c < lanes.plan.intercept
        for i in loop(0, where(ones, rows, 0)):
            x[i] = 1.0
        found = Variables([x[0]])
        seen = Variables([v.prior(lanes, 0) > 0.0])
        at = Variables([lift(1)])
        for _ in repeat(lambda: any_of(~seen[0]) & (at[0] < rows)):  # noqa: B023
            found[0] = where(seen[0], found[0], x[at[0]])
            seen[0], at[0] = seen[0] | (priors[at[0]] > 0.0), at[0] + 1
        part(lanes, v.SHIFT)[c] = shift = where((lanes.plan.intercept != 0) & ~ones, found[0], 0.0)
        for i in loop(0, where(masked | ones | (lanes.plan.intercept == 0), 0, rows)):
            x[i] -= shift
        for i in loop(0, where(masked, rows, 0)):
            x[i] = where(priors[i] > 0.0, x[i] - shift, 0.0)
        v.clear_padding(lanes, x)


@routine
@traced
def weigh(lanes: Lanes, weights: Floats, first: int, stop: int) -> None:
    """Fill ROOT from a column of weights, and multiply these columns by it."""
    rows, roots = lanes.notes[v.ROWS], extra(lanes, v.ROOT)
    for i in loop(0, rows):
        roots[i] = sqrt(Vectors(weights)[i])
    for c in loop(first, stop):
        for i in loop(0, rows):
            column(lanes, c)[i] *= roots[i]


def response(lanes: Lanes, i: Value) -> Value:
    """Return y − offset at row i, before y's column is overwritten."""
    offset = lanes.plan.offset
    return column(lanes, lanes.plan.p)[i] - where(offset != 0, column(lanes, offset)[i], 0.0)
