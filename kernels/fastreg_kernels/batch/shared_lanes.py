"""Least squares for many responses, one in each lane, on a design that is factorised just once.

The design's Q is orthogonal to rounding, so one sweep over the responses gives Qᵀy for any number
of columns. A second finds the residuals if they are wanted, or if their sum of squares would
otherwise lose digits. These sweeps take vectors down the rows, as most responses lie in memory, so
the lanes' `data` has a column for each response. Only the sums are in lanes.

`shared_results` finishes these fits, as those of a batch or as the responses of one fit.
"""

import math
from typing import NamedTuple

from ..engine.readers import COLUMN_KEY, ROW_KEY, mix, place_key
from ..engine.vectors import add_multiple, inner
from ..jit import Floats, Int, Ints, Record, kernel, routine, traced
from ..jit.simd import (
    F64,
    I64,
    Value,
    Variables,
    any_of,
    at_most,
    fma,
    join,
    lift,
    loop,
    prefetch,
    read,
    shuffle,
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
from ..maths.elementary import log
from . import job as j
from . import lanes as v
from .lanes import Lanes, Vectors, controls, part
from .rows import ADDRESS, PACKED, PICKER, PROBLEM_STRIDE, ROW_STRIDE, pick

#: Columns of Q whose products with WIDTH responses fill the registers.
_BLOCK = 3
#: Rows that are read and projected together, which also keeps the sums short.
TILE = 256
#: The next responses are prefetched if they have at most this many rows.
_SHORT = 2048
#: The residual sum of squares is found by subtraction if it is at least this share of y's.
_LEAST_RESIDUAL = 1 / 16
#: Controls: the checksum's bits, and whether a response is all missing, or all at its shift, as an
#: image's background is.
HASH, BLANK, FLAT = range(v.CONTROL, v.CONTROL + 3)


class Facts(Record):
    """What all the responses have in common."""

    rows: int
    used: int  # the rows that have weight
    origin: int  # the first of those
    plain: int  # whether there are neither weights nor offsets
    is_float64: int  # whether that is the responses' dtype
    column: int  # the first response's, in checksums
    step: int  # from there to the next response's
    checksum: int  # of the other columns


class Design(NamedTuple):
    """The design that all responses share. Its columns are `stride` apart, and end in zeros."""

    facts: Facts
    q: Floats  # [intercept] X, which becomes Q; the weights, which become their roots; the offsets


@kernel
@traced
def hash_columns(x: Floats, stride: int, rows: int, places: Ints, count: int) -> Int:
    """Return the part of a checksum that some columns give. Those with a place of −1 give none."""
    lanes, sums = vector(range(WIDTH)), Variables([splat(0)])
    for c in loop(0, count):
        key = Variables([place_key(lanes, places[c])])
        for i in loop(0, where(places[c] < 0, 0, rows), WIDTH):
            sums[0] += where(lanes < rows - i, mix(x.load(c * stride + i), key[0]), 0)
            key[0] += WIDTH * ROW_KEY
    return total(sums[0])


@traced
def _centre(lanes: Lanes, design: Design) -> None:
    """Weight the columns and, with an intercept, shift each by its value in the `origin`'s row.

    The weights are replaced by their square roots, and the sum of their logarithms is recorded.
    """
    plan, facts, logs = lanes.plan, design.facts, zeros(1)
    roots = design.q + plan.p * plan.stride
    for i in loop(0, where(facts.plain != 0, 0, facts.rows), WIDTH):
        weight = roots.load(i)
        logs[0] += log(where(weight > 0.0, weight, 1.0))
        roots.store(i, sqrt(weight))
    for k in loop(0, plan.p):
        x, shifted = design.q + k * plan.stride, (plan.intercept != 0) & (k > 0)
        part(lanes, v.SHIFT)[k] = shift = where(shifted, x[facts.origin], 0.0)
        for i in loop(0, facts.rows, WIDTH):
            x.store(i, (x.load(i) - shift) * roots.load(i))
    c = controls(lanes)
    c[j.CONSTANT], c[v.VALID], c[j.STATUS] = total(logs[0]), 1.0, j.OK * 1.0
    c[j.USED], c[j.RANK] = v.as_float(facts.used), v.as_float(plan.p)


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
def factorise_design(lanes: Lanes, design: Design, scratch: Floats) -> bool:
    """Factorise the design into every lane's U and D, and return whether it will serve.

    It is Gram–Schmidt with reorthogonalisation (Daniel, Gragg, Kaufman and Stewart 1976). `scratch`
    is 2p zeros.
    """
    p, stride, q, rows = lanes.plan.p, lanes.plan.stride, design.q, design.facts.rows
    _centre(lanes, design)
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
    return design.facts.used > p


def _sums(vectors: list[Value]) -> Value:
    """Return the `totals` of WIDTH vectors, by shuffles that seldom cross a register's halves."""
    for step in (1 << bit for bit in range(WIDTH.bit_length() - 1)):
        low = [lane - step + WIDTH if lane & step else lane for lane in range(WIDTH)]
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [shuffle(*ab, low) + shuffle(*ab, (k + step for k in low)) for ab in pairs]
    return vectors[0]


def _responses(lanes: Lanes) -> list[Floats]:
    """Return each lane's column."""
    return [lanes.data + lane * lanes.plan.stride for lane in range(WIDTH)]


@routine
def pick_rows(lanes: Lanes, block: Ints, top: int, count: int) -> None:
    """Put at most a TILE of rows of the lanes' responses in `extras`, as a vector for each."""
    down, across, problems = block[ROW_STRIDE], block[PROBLEM_STRIDE], lanes.notes + v.PROBLEMS
    address = block[ADDRESS] + top * down
    pick(block[PICKER], address, problems, WIDTH, across, count, down, lanes.extras, WIDTH)


def _addresses(lanes: Lanes, block: Ints) -> list[Value]:
    """Return where each lane's response starts."""
    problems = lanes.notes + v.PROBLEMS
    return [problems[lane] * block[PROBLEM_STRIDE] + block[ADDRESS] for lane in range(WIDTH)]


@traced
def _begin(lanes: Lanes, design: Design, block: Ints) -> None:
    """Start on new responses. Unless they are PACKED, their `origin` must have been picked."""
    plan, facts, first = lanes.plan, design.facts, Variables([Vectors(lanes.extras)[0]])
    with when(block[PACKED] != 0):
        first[0] = join([read(at + 8 * facts.origin, F64) for at in _addresses(lanes, block)])
    shift = first[0] - design.q[(plan.p + 1) * plan.stride + facts.origin]
    is_shifted = (plan.intercept != 0) & (abs(shift) < math.inf)
    part(lanes, v.SHIFT)[plan.p] = where(is_shifted, shift, 0.0)
    controls(lanes)[HASH] = splat(facts.checksum).cast("bitcast", F64)
    part(lanes, v.NORM)[plan.p] = 0.0
    for k in loop(0, plan.p):
        v.u_column(lanes, plan.p)[k] = 0.0
    for y in _responses(lanes):
        y.store(plan.stride - 2 * WIDTH, splat(0.0))


@traced
def _take_rows(lanes: Lanes, design: Design, block: Ints, top: int, end: int, picked: bool) -> None:
    """Add some rows to the checksums, shift and weigh them, and add them to yᵀy."""
    p, stride, facts = lanes.plan.p, lanes.plan.stride, design.facts
    shift, roots = part(lanes, v.SHIFT).floats + p * WIDTH, design.q + p * stride
    shifts = [splat(shift[lane]) for lane in range(WIDTH)]
    addresses, step, rows = _addresses(lanes, block), block[PROBLEM_STRIDE], vector(range(WIDTH))
    # The responses of one fit have consecutive numbers, and those of a batch all have the same.
    key = Variables([place_key(rows + top, lanes.notes[v.PROBLEMS] * facts.step + facts.column)])
    hashes, squares = Variables([splat(0)] * WIDTH), zeros(WIDTH)

    down = where(picked, 8 * WIDTH, block[ROW_STRIDE])
    corner = where(picked, lanes.extras.address - top * down, addresses[0])
    pace = where((step == 8 * facts.rows) & (facts.rows <= _SHORT), 8 * WIDTH, 0)

    def along(i: Value, left: Value | None) -> list[Value]:
        for line in range(0, 8 * WIDTH * WIDTH, 64):  # The next ones, in the order of memory.
            prefetch(addresses[0] + WIDTH * step + i * pace + line)
        return [read(at + 8 * i, F64, WIDTH, left) for at in addresses]

    def across(i: Value, left: Value | None) -> list[Value]:
        places = [
            corner + (i + (a if left is None else at_most(left - 1, a))) * down
            for a in range(WIDTH)
        ]
        for at in places:
            prefetch(at + 128)
        return transpose([read(at, F64, WIDTH) for at in places])

    def take(i: Value, values: list[Value], is_plain: bool, left: Value | None) -> None:
        apart = 0 if is_plain and source is along else facts.step * COLUMN_KEY
        for lane, (given, y) in enumerate(zip(values, _responses(lanes), strict=True)):
            hashed = mix(given, key[0] + apart * lane)
            value = given - shifts[lane]
            if not is_plain:
                value = (given - roots.load(stride + i) - shifts[lane]) * roots.load(i)
            if left is not None:
                hashed, value = where(rows < left, hashed, 0), where(rows < left, value, 0.0)
            hashes[lane], squares[lane] = hashes[lane] + hashed, fma(value, value, squares[lane])
            y.store(i, value)
        key[0] += WIDTH * ROW_KEY

    whole, left = lift(end & -WIDTH), lift(end & WIDTH - 1)
    for source in along, across:
        with when((block[PACKED] != 0) == (source is along)):
            # One fit's responses each need a key of their own, which would slow a batch's.
            plain = (facts.plain != 0) & ((facts.step == 0) | (source is across))
            for is_plain in True, False:
                for i in loop(top, where(plain == is_plain, whole, top), WIDTH):
                    take(i, source(i, None), is_plain, None)
            with when(left != 0):
                take(whole, source(whole, left), False, left)
    part(lanes, v.NORM)[p] += _sums(list(squares))
    found = controls(lanes)[HASH].cast("bitcast", I64) + _sums(list(hashes))
    controls(lanes)[HASH] = found.cast("bitcast", F64)


@traced
def _project(lanes: Lanes, design: Design, top: int, end: int) -> None:
    """Add the rows that have been taken to Qᵀy. Each size of block has code of its own."""
    p, stride, done = lanes.plan.p, lanes.plan.stride, Variables([lift(0)])
    for size in range(_BLOCK, 0, -1):
        for k in loop(done[0], p - (size - 1), size):
            sums = [zeros(WIDTH) for _ in range(size)]
            for i in loop(top, end, WIDTH):
                columns = [design.q.load((k + a) * stride + i) for a in range(size)]
                for lane, y in enumerate(_responses(lanes)):
                    for own, q in zip(sums, columns, strict=True):
                        own[lane] = fma(y.load(i), q, own[lane])
            for a, own in enumerate(sums):
                v.u_column(lanes, p)[k + a] += _sums(list(own))
            done[0] = k + size


@traced
def _take_out(lanes: Lanes, design: Design, wanted: bool) -> None:
    """Complete y's column of U and D. If the residuals are `wanted`, leave them in y's place."""
    p, stride, rows, rss = lanes.plan.p, lanes.plan.stride, design.facts.rows, zeros(1)
    u, explained, whole = v.u_column(lanes, p), zeros(1), part(lanes, v.NORM)[p]
    for k in loop(0, p):
        product = u[k]
        u[k] = share = product * part(lanes, v.INVERSE)[k]
        explained[0] = fma(product, share, explained[0])
    cancels = whole - explained[0] < _LEAST_RESIDUAL * whole
    places = [(lane, y, row) for lane, y in enumerate(_responses(lanes)) for row in (0, WIDTH)]
    for top in loop(0, where(any_of(cancels) | wanted, rows, 0), TILE):
        squares = zeros(WIDTH)
        for i in loop(top, at_most(top + TILE, rows), 2 * WIDTH):
            left = Variables(y.load(i + row) for _, y, row in places)
            for k in loop(0, p):
                for at, (lane, _, row) in enumerate(places):
                    q = design.q.load(k * stride + i + row)
                    left[at] = fma(-q, u.floats[k * WIDTH + lane], left[at])
            for (lane, y, row), value in zip(places, left, strict=True):
                y.store(i + row, value)
                squares[lane] = fma(value, value, squares[lane])
        rss[0] += _sums(list(squares))
    part(lanes, v.SQUARE)[p] = where(cancels, rss[0], whole - explained[0])


@traced
def _find_background(lanes: Lanes, design: Design) -> None:
    """Mark the responses that are BLANK or FLAT."""
    c, rows, norms = controls(lanes), design.facts.rows, part(lanes, v.NORM)
    c[BLANK] = c[FLAT] = 0.0
    with when(any_of(~(norms[lanes.plan.p] > 0.0))):  # A square may only have underflowed.
        for lane in loop(0, WIDTH):
            y, seen = lanes.data + lane * lanes.plan.stride, Variables([splat(0) != 0] * 2)
            for i in loop(0, rows, WIDTH):
                value = y.load(i)
                seen[0] |= (value == value) & (vector(range(WIDTH)) < rows - i)
                seen[1] |= value != 0.0
            c.floats[BLANK * WIDTH + lane] = v.flag(~any_of(seen[0]))
            c.floats[FLAT * WIDTH + lane] = v.flag(~any_of(seen[1]) & (design.facts.plain != 0))


@traced
def _excuse_flat(lanes: Lanes) -> None:
    """Give constant responses a unit RSS, so that only the design is judged."""
    p, flat = lanes.plan.p, controls(lanes)[FLAT] > 0.0
    with when(any_of(flat)):
        for which in v.SQUARE, v.NORM:
            part(lanes, which)[p] = where(flat, 1.0, part(lanes, which)[p])


@routine
def take_responses(
    block: Ints, chosen: Ints, count: int, lanes: Lanes, design: Design, residuals: bool
) -> None:
    """Read the first WIDTH of the `chosen` responses, which rise, and complete their U and D."""
    rows, notes = design.facts.rows, lanes.notes
    notes[v.FILLED] = min(count, WIDTH)
    for lane in range(WIDTH):
        notes[v.PROBLEMS + lane] = chosen[min(lane, count - 1)]
    if not block[PACKED]:
        pick_rows(lanes, block, design.facts.origin, 1)
    _begin(lanes, design, block)
    is_run = notes[v.PROBLEMS + WIDTH - 1] - chosen[0] == WIDTH - 1 and count >= WIDTH
    are_adjacent = is_run and design.facts.is_float64 != 0 and block[PROBLEM_STRIDE] == 8
    picked = not (block[PACKED] != 0 or are_adjacent)
    for top in range(0, rows, TILE):
        end = min(top + TILE, rows)
        if picked:
            pick_rows(lanes, block, top, end - top)
        _take_rows(lanes, design, block, top, end, picked)
        _project(lanes, design, top, end)
    _find_background(lanes, design)
    _take_out(lanes, design, residuals)
    _excuse_flat(lanes)
