"""Least squares for many responses, one in each lane, on a design that is factorised just once.

The design's Q is kept as scalars, which all lanes and threads read. It is orthogonal to rounding,
so one sweep over the responses gives Qᵀy for any number of columns. A second finds the residuals
if they are wanted, or if their sum of squares would otherwise lose digits.

A response with a missing value, or one that is in any doubt, stays PENDING.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ..engine.readers import ROW_KEY
from ..engine.vectors import add_multiple, copy, inner
from ..jit import Floats, Int, Ints, kernel, routine, traced
from ..jit.simd import (
    F64,
    I64,
    Operand,
    Value,
    Variables,
    any_of,
    dot,
    fma,
    intrinsic,
    lift,
    loop,
    prefetch,
    read,
    splat,
    sqrt,
    total,
    transpose,
    vector,
    when,
    where,
    zeros,
)
from ..jit.target import WIDTH
from ..linear import rows as outputs
from ..maths.elementary import log
from . import job as j
from . import lanes as v
from .job import Job
from .lane_results import find_roots, write_column, write_lanes
from .lanes import Lanes, Vectors, controls, part
from .linear_lanes import finish_linear
from .rows import (
    ADDRESS,
    PACKED,
    PICKER,
    PROBLEM_STRIDE,
    ROW_STRIDE,
    as_measure,
    digest,
    mix,
    pick,
    place_key,
)

#: Columns whose sums fit in sixteen registers, beside those of the checksum and the squares.
_BLOCK = 6
#: Rows that are read and projected together, which also keeps the sums short.
_TILE = 256
#: The residual sum of squares is found by subtraction if it is at least this share of y's.
_LEAST_RESIDUAL = 1 / 16
#: What `factorise_design` finds: the checksum of the columns that the job has besides y, the first
#: row that has weight, and the number that do.
CHECKSUM, ORIGIN, USED, FACTS = range(4)
#: Controls: whether a response is all missing, or all at its shift, as an image's background is.
_BLANK, FLAT = range(v.CONTROL, v.CONTROL + 2)


class Design(NamedTuple):
    """The design that all problems share. Its columns are `stride` apart, and end in zeros."""

    q: Floats  # [intercept] X, and then any weights, which become their roots
    facts: Ints
    weighted: bool
    block: int  # where y is in the job's blocks
    column: int  # and among its columns


@routine
@traced
def _checksum(x: Floats, rows: int, column: int) -> Int:
    """Return one column's part of a problem's checksum."""
    lanes, sums = vector(range(WIDTH)), Variables([splat(0)])
    for i in loop(0, rows, WIDTH):
        sums[0] += where(lanes < rows - i, digest(x.load(i), lanes + i, column), 0)
    return total(sums[0])


@traced
def _take_roots(lanes: Lanes, weights: Floats, rows: int) -> None:
    """Replace the weights by their square roots, and record the sum of their logarithms."""
    logs = zeros(1)
    for i in loop(0, rows, WIDTH):
        weight = weights.load(i)
        logs[0] += log(where(weight > 0.0, weight, 1.0))
        weights.store(i, sqrt(weight))
    controls(lanes)[j.CONSTANT] = total(logs[0])


@traced
def _centre(lanes: Lanes, design: Design, rows: int) -> None:
    """Weight the columns and, with an intercept, shift each by its value in the ORIGIN's row."""
    plan = lanes.plan
    roots = design.q + plan.p * plan.stride
    for k in loop(0, plan.p):
        x, shifted = design.q + k * plan.stride, (plan.intercept != 0) & (k > 0)
        part(lanes, v.SHIFT)[k] = shift = where(shifted, x[design.facts[ORIGIN]], 0.0)
        for i in loop(0, rows, WIDTH):
            value = Variables([x.load(i) - shift])
            with when(design.weighted):
                value[0] *= roots.load(i)
            x.store(i, value[0], rows - i)


@traced
def _note_column(lanes: Lanes, k: int, shares: Floats, square: float) -> None:
    """Copy column k of U and D to every lane."""
    norm = Variables([lift(square)])
    for i in loop(0, k):
        v.u_column(lanes, k)[i] = shares[i]
        norm[0] = fma(shares[i] * shares[i], part(lanes, v.SQUARE)[i][0], norm[0])
    part(lanes, v.SQUARE)[k], part(lanes, v.INVERSE)[k] = square, 1.0 / square
    part(lanes, v.NORM)[k] = norm[0]


@kernel
def factorise_design(lanes: Lanes, design: Design, rows: int, scratch: Floats) -> bool:
    """Factorise the design into every lane's U and D, and return whether it will serve.

    It is Gram–Schmidt with reorthogonalisation (Daniel, Gragg, Kaufman and Stewart 1976). `scratch`
    is 2p zeros.
    """
    p, stride, q, facts = lanes.plan.p, lanes.plan.stride, design.q, design.facts
    for c in range(design.column):
        facts[CHECKSUM] += _checksum(q + (lanes.plan.intercept + c) * stride, rows, c)
    facts[USED] = rows
    if design.weighted:
        weights = q + p * stride
        facts[CHECKSUM] += _checksum(weights, rows, design.column + 1)
        for i in range(rows - 1, -1, -1):
            if weights[i] > 0:
                facts[ORIGIN] = i
            else:
                facts[USED] -= 1
        _take_roots(lanes, weights, rows)
    _centre(lanes, design, rows)
    shares, squares = scratch, scratch + p
    for k in range(p):
        x = q + k * stride
        for again in range(2):
            for i in range(k):
                share = inner(rows, x, q + i * stride) / squares[i]
                add_multiple(rows, x, -share, q + i * stride)
                shares[i] = shares[i] * again + share
        squares[k] = inner(rows, x, x)
        if not 0 < squares[k] < math.inf:
            return False
        _note_column(lanes, k, shares, squares[k])
    v.invert(lanes)
    return facts[USED] > p


@routine
@traced
def _read_packed(lanes: Lanes, block: Ints, top: int, end: int) -> None:
    """Read rows of PACKED responses, by transposing WIDTH × WIDTH squares."""
    step, y = block[PROBLEM_STRIDE], Vectors(lanes.data)
    origins = [lanes.notes[v.PROBLEMS + lane] * step + block[ADDRESS] for lane in range(WIDTH)]
    for i in loop(top, end, WIDTH):
        for a, value in enumerate(
            transpose([read(at + 8 * i, F64, WIDTH, end - i) for at in origins])
        ):
            y[i + a] = value


@routine
def _read(lanes: Lanes, block: Ints, top: int, end: int) -> None:
    """Read the rows from `top` to `end` of each lane's response."""
    if block[PACKED]:
        _read_packed(lanes, block, top, end)
    else:
        down, problems = block[ROW_STRIDE], lanes.notes + v.PROBLEMS
        address, to = block[ADDRESS] + top * down, lanes.data + top * WIDTH
        pick(
            block[PICKER],
            address,
            problems,
            WIDTH,
            block[PROBLEM_STRIDE],
            end - top,
            down,
            to,
            WIDTH,
        )


@traced
def _begin(lanes: Lanes, design: Design) -> None:
    """Start on new responses, whose values in the ORIGIN's row must have been read."""
    p, first = lanes.plan.p, Vectors(lanes.data)[design.facts[ORIGIN]]
    part(lanes, v.SHIFT)[p] = where(lanes.plan.intercept != 0, first, 0.0)
    controls(lanes)[_BLANK] = v.flag(first != first)
    controls(lanes)[j.CHECKSUM] = splat(design.facts[CHECKSUM]).cast("bitcast", F64)
    part(lanes, v.NORM)[p] = 0.0
    for k in loop(0, p):
        v.u_column(lanes, p)[k] = 0.0


def _blocks(lanes: Lanes, design: Design) -> Iterator[tuple[Value, list[Floats]]]:
    """Yield each block's first column number and its columns. Each size has code of its own."""
    p, stride = lanes.plan.p, lanes.plan.stride
    for k in loop(0, p, _BLOCK):
        for size in range(1, _BLOCK + 1):
            with when(intrinsic("smin", p - k, _BLOCK) == size):
                yield k, [design.q + (k + a) * stride for a in range(size)]


def _next_rows(lanes: Lanes, block: Ints, end: Operand, rows: Operand) -> tuple[Value, ...]:
    """Return where to prefetch, with the steps between lanes and between rows.

    Short problems are fetched in the order of memory. If rows lie apart, `pick` does the fetching.
    """
    step, down = (where(block[ROW_STRIDE] > 8, 0, block[it]) for it in (PROBLEM_STRIDE, ROW_STRIDE))
    coming = lanes.notes[v.PROBLEMS] * step + where(lift(end) < rows, end * down, WIDTH * step)
    in_order = (lift(rows) <= _TILE) & (step == rows * down)
    return coming + block[ADDRESS], *(where(in_order, WIDTH * down, it) for it in (step, down))


@traced
def _project(lanes: Lanes, design: Design, block: Ints, top: int, end: int, rows: int) -> None:
    """Add some rows to the checksum, shift and weigh them, and add them to Qᵀy and to yᵀy."""
    p, y, c = lanes.plan.p, Vectors(lanes.data), controls(lanes)
    shift, roots = part(lanes, v.SHIFT)[p], design.q + p * lanes.plan.stride
    for i in loop(top, where(any_of(c[_BLANK] > 0.0), end, 0)):
        c[_BLANK] = where(y[i] != y[i], c[_BLANK], 0.0)
    coming, across, down = _next_rows(lanes, block, end, rows)
    # Rows are taken in pairs. One that only completes a pair becomes zero, and is not hashed.
    y[end], spare = shift, mix(shift, splat(place_key(end, design.column)))
    hashes = Variables([c[j.CHECKSUM].cast("bitcast", I64) - where(end & 1 != 0, spare, 0)])
    key, squares = Variables([splat(place_key(top, design.column))]), zeros(1)
    for k, columns in _blocks(lanes, design):
        sums = zeros(len(columns))
        for i in loop(top, end, 2):
            line = coming + (i & WIDTH - 1) * across + (i - top & -WIDTH) * down
            prefetch(line)
            prefetch(line + across)
            pair = Variables([y[i], y[i + 1]])
            with when(k == 0):
                for row in range(2):
                    hashes[0], key[0] = hashes[0] + mix(pair[row], key[0]), key[0] + ROW_KEY
                    pair[row] -= shift
                with when(design.weighted):
                    pair[0], pair[1] = pair[0] * roots[i], pair[1] * roots[i + 1]
                y[i], y[i + 1] = pair
                squares[0] += fma(pair[0], pair[0], pair[1] * pair[1])
            for a, q in enumerate(columns):
                sums[a] += fma(pair[0], q[i], pair[1] * q[i + 1])
        for a, value in enumerate(sums):
            v.u_column(lanes, p)[k + a] += value
    part(lanes, v.NORM)[p] += squares[0]
    c[j.CHECKSUM] = hashes[0].cast("bitcast", F64)


@traced
def _take_out(lanes: Lanes, design: Design, rows: int, wanted: bool) -> None:
    """Complete y's column of U and D. If the residuals are `wanted`, leave them in y's place."""
    p, y, c, rss = lanes.plan.p, Vectors(lanes.data), controls(lanes), zeros(1)
    u, explained, whole = v.u_column(lanes, p), zeros(1), part(lanes, v.NORM)[p]
    for k in loop(0, p):
        product = u[k]
        u[k] = product * part(lanes, v.INVERSE)[k]
        explained[0] = fma(product, u[k], explained[0])
    cancels = whole - explained[0] < _LEAST_RESIDUAL * whole
    for top in loop(0, where(any_of(cancels) | wanted, rows, 0), _TILE):
        squares = zeros(2)
        for k, columns in _blocks(lanes, design):
            shares = [-u[k + a] for a in range(len(columns))]
            squares[0] = squares[1] = splat(0.0)
            for i in loop(top, intrinsic("smin", top + _TILE, rows), 2):
                for row in range(2):
                    pairs = zip(shares, (q[i + row] for q in columns), strict=True)
                    y[i + row] = left = dot(pairs, y[i + row])
                    squares[row] = fma(left, left, squares[row])
        rss[0] += squares[0] + squares[1]
    part(lanes, v.SQUARE)[p] = where(cancels, rss[0], whole - explained[0])
    c[j.CHECKSUM] = as_measure(c[j.CHECKSUM].cast("bitcast", I64))
    c[j.USED], c[j.RANK], c[v.VALID] = v.as_float(design.facts[USED]), v.as_float(p), 1.0


@traced
def _find_flat(lanes: Lanes, design: Design, rows: int) -> None:
    """Mark constant responses, and give them a unit RSS so that only the design is judged."""
    p, c = lanes.plan.p, controls(lanes)
    flat = Variables([(part(lanes, v.NORM)[p] == 0.0) & ~lift(design.weighted)])
    with when(any_of(flat[0])):  # Its squares may only have underflowed.
        for values, count in (Vectors(lanes.data), rows), (v.u_column(lanes, p), p):
            for i in loop(0, count):
                flat[0] &= values[i] == 0.0
        for which in v.SQUARE, v.NORM:
            part(lanes, which)[p] = where(flat[0], 1.0, part(lanes, which)[p])
    c[FLAT] = v.flag(flat[0])


@traced
def finish_background(job: Job, lanes: Lanes) -> None:
    """Correct the results of responses that are constant, or are all missing."""
    c, errors = controls(lanes), part(lanes, v.ERRORS)
    flat, blank = c[FLAT] > 0.0, (c[_BLANK] > 0.0) & (job.shape.wanted == j.NOTHING_MORE)
    for k in loop(0, lanes.plan.p):
        errors[k] = where(flat, 0.0 * errors[k], errors[k])
    for measure in j.OBJECTIVE, j.VARIANCE:
        c[measure] = where(flat, 0.0, c[measure])
    c[v.GOOD], c[j.STATUS] = where(blank, 1.0, c[v.GOOD]), where(blank, j.NO_ROWS * 1.0, j.OK * 1.0)
    c[j.DROPPED] = where(blank, v.as_float(job.shape.rows), 0.0)


@routine
def _write_rows(job: Job, lanes: Lanes, block: Ints) -> None:
    """Write residuals or fitted values, for a design without weights."""
    rows, errors = job.shape.rows, lanes.data
    if job.row_step.option == outputs.FITTED:
        copy(rows * WIDTH, lanes.extras, errors)
        _read(lanes, block, 0, rows)
        add_multiple(rows * WIDTH, lanes.data, -1.0, lanes.extras)
    write_column(job, lanes, lanes.data, 0, 0)


@routine
def take_responses(job: Job, chosen: Ints, count: int, lanes: Lanes, design: Design) -> None:
    """Read the first WIDTH of the `chosen` responses, and complete their columns of U and D."""
    rows, block, notes = job.shape.rows, job.blocks + design.block, lanes.notes
    origin = design.facts[ORIGIN]
    notes[v.FILLED] = min(count, WIDTH)
    for lane in range(WIDTH):
        notes[v.PROBLEMS + lane] = chosen[min(lane, count - 1)]
        notes[v.LENGTHS + lane] = rows
    if origin >= _TILE:
        _read(lanes, block, origin, origin + 1)
    for top in range(0, rows, _TILE):
        end = min(top + _TILE, rows)
        _read(lanes, block, top, end)
        if not top:
            _begin(lanes, design)
        _project(lanes, design, block, top, end, rows)
    _take_out(lanes, design, rows, job.shape.wanted == j.ROWS)
    _find_flat(lanes, design, rows)


@kernel
def fit_shared_lanes(
    job: Job, chosen: Ints, count: int, lanes: Lanes, tolerances: Floats, design: Design
) -> None:
    """Fit the responses of the `chosen` problems, WIDTH at a time.

    The lanes' `small` is a copy of what `factorise_design` left, and their `data` has just y.
    """
    find_roots(lanes)
    for at in range(0, count, WIDTH):
        take_responses(job, chosen + at, count - at, lanes, design)
        finish_linear(lanes, tolerances)
        finish_background(job, lanes)
        write_lanes(job, lanes)
        if job.shape.wanted == j.ROWS:
            _write_rows(job, lanes, job.blocks + design.block)
