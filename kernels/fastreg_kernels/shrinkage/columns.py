"""Scaling and centring a *part*: a matrix of √w [1, X, y], or its factor, stored by columns."""

import math

from ..engine.layout import WEIGHT, Layout, Tile
from ..engine.readers import ADDRESS, BLOCK, COLUMN_STRIDE, COUNT, FIRST, READER, read_block
from ..engine.team import CHECKSUM, COUNTERS, NEXT, fetch_add
from ..engine.vectors import as_ints, inner
from ..jit import Float, Floats, Ints, kernel, routine, traced
from ..jit.simd import (
    F64,
    I64,
    Variables,
    at_least,
    fma,
    intrinsic,
    largest,
    lift,
    loop,
    total,
    zeros,
)
from ..jit.target import WIDTH
from ..linear.factor import TOLERANCE
from ..maths import exact

# What `standardise` finds: a header, and then these lists, each with a float for every column.
MASS, DIVISOR, CONSTANTS, SHORTEST, LONGEST, COARSEST, SQUARES = range(7)
HEADER = 7
MEANS, NORMS, UNITS, FACTORS, LENGTHS, ROUNDING = range(6)
LISTS = 6
#: Sizes between its inverse and this are left as they are, which saves a pass.
_USUAL = 2.0**40
#: The team's counter of the columns that are not finite, or of those that are finished.
TALLY = COUNTERS


@routine
@traced
def peak(count: int, x: Floats) -> Float:
    """Return the largest absolute value, or NaN if any value is not finite."""
    most, faults = zeros(1), zeros(1)
    for i in loop(0, count, WIDTH):
        value = x.load(i, count=count - i)
        most[0], faults[0] = at_least(most[0], abs(value)), faults[0] + value * 0.0
    return largest(most[0]) + total(faults[0])


@routine
@traced
def multiply(count: int, x: Floats, factor: float) -> None:
    """Multiply a vector by a number, in place."""
    for i in loop(0, count & -WIDTH, WIDTH):
        x.store(i, x.load(i) * factor)
    for i in loop(count & -WIDTH, count):
        x[i] *= factor


@traced
def _scale_for(size: float, mask: int) -> Float:
    """Return a power of two that takes a size to about 1. A mask of −2 makes the power even."""
    exponent = intrinsic("smin", size.cast("bitcast", I64) >> 52, 2044) - 1022  # type: ignore[attr-defined]
    return (1023 - (exponent & mask) << 52).cast("bitcast", F64)


@traced
def _weigh(rows: int, x: Floats, scale: float, shift: float, roots: Floats) -> None:
    for i in loop(0, rows & -WIDTH, WIDTH):
        x.store(i, fma(x.load(i), scale, -shift) * roots.load(i))
    for i in loop(rows & -WIDTH, rows):
        x[i] = fma(x[i], scale, -shift) * roots[i]


@routine
def _middle(a: float, b: float, c: float) -> float:
    return max(min(a, b), min(max(a, b), c))


@routine
def _typical(rows: int, x: Floats) -> float:
    """Return Tukey's (1978) ninther, a centre that one extreme row cannot pull away."""
    return _middle(
        _middle(x[0], x[rows * 3 // 9], x[rows * 6 // 9]),
        _middle(x[rows // 9], x[rows * 4 // 9], x[rows * 7 // 9]),
        _middle(x[rows * 2 // 9], x[rows * 5 // 9], x[rows * 8 // 9]),
    )


@routine
def _prepare(layout: Layout, state: Floats, rows: int, j: int, x: Floats, roots: Floats) -> bool:
    """Scale, shift and weigh column j, and return whether it is finite."""
    size = peak(rows, x)
    scale = _scale_for(size, -1) if size > _USUAL or 0 < size < 1 / _USUAL else 1.0
    shift = _typical(rows, x) * scale if layout.intercept and j else 0.0
    state[layout.scale + j], state[layout.shift + j] = scale, shift
    _weigh(rows, x, scale, shift, roots)
    return size == size


@kernel
def make_part(layout: Layout, state: Floats, rows: int, planes: Floats) -> bool:
    """Turn the planes of `copy_step` into a part, and return whether all values are finite."""
    width = layout.p + layout.k
    roots = planes + width * rows
    size = peak(rows, roots)
    scale, finite = _scale_for(size, -2) if layout.weights else 1.0, size == size
    state[layout.scale + layout.columns + WEIGHT] = scale
    for i in range(rows):
        roots[i] = math.sqrt(roots[i] * scale)
    for j in range(width):
        finite &= _prepare(layout, state, rows, j, planes + j * rows, roots)
    return finite


@routine
def _read_piece(layout: Layout, state: Floats, rows: int, part: Floats, piece: Ints) -> int:
    """Read one descriptor's columns into the part as into a tile, and return their checksum."""
    whole, checksum = rows & -WIDTH, 0
    if whole < rows:  # The last rows arrive early, lest their padding spill into the next column.
        tail = Tile(part + (rows - WIDTH), whole, rows - whole, WIDTH, rows, part, piece, piece, -1)
        checksum = read_block(piece[READER], layout, state, tail, piece, whole, 0)
        for j in range(piece[FIRST], piece[FIRST] + piece[COUNT]):
            for i in range(rows - whole - 1, -1, -1):
                part[j * rows + whole + i] = part[(j + 1) * rows - WIDTH + i]
    body = Tile(part, 0, whole, whole, rows, part, piece, piece, -1)
    return checksum + read_block(piece[READER], layout, state, body, piece, 0, 0)


@kernel
def read_part(
    layout: Layout,
    descriptors: Ints,
    state: Floats,
    rows: int,
    part: Floats,
    group: int,
    team: Ints,
    work: Floats,
) -> None:
    """Do as `make_part` for plain rows, and leave their checksum and the TALLY with the team.

    Each task is a `group` of columns. `layout.stride` must be `rows`, at least WIDTH. The part has
    ones in its first column and in a spare last one. `work` has room for a block's descriptor.
    """
    piece, ones = as_ints(work), part + (layout.p + layout.k) * rows
    task, own = 0, fetch_add(team, NEXT, 1)
    for b in range(descriptors[0]):
        block = descriptors + (1 + BLOCK * b)
        for first in range(0, block[COUNT], group):
            if task == own:
                for field in range(BLOCK):
                    piece[field] = block[field]
                piece[ADDRESS] += first * block[COLUMN_STRIDE]
                piece[FIRST], piece[COUNT] = block[FIRST] + first, min(group, block[COUNT] - first)
                fetch_add(team, CHECKSUM, _read_piece(layout, state, rows, part, piece))
                for j in range(piece[FIRST], piece[FIRST] + piece[COUNT]):
                    if not _prepare(layout, state, rows, j, part + j * rows, ones):
                        fetch_add(team, TALLY, 1)
                own = fetch_add(team, NEXT, 1)
            task += 1


@kernel
def add_slopes(
    rows: int,
    p: int,
    x: Floats,
    duals: Floats,
    slopes: Floats,
    gains: Floats,
    group: int,
    team: Ints,
) -> None:
    """Add Xᵀ duals to `slopes`, and X times that to `gains`, with one reading of X.

    Each `group` of columns has its own row of `gains`.
    """
    task = fetch_add(team, NEXT, 1)
    while task * group < p:
        for j in range(task * group, min(task * group + group, p)):
            change = inner(rows, duals, x + j * rows)
            slopes[j] += change
            _add_and_square(rows, gains + task * rows, change, x + j * rows)
        task = fetch_add(team, NEXT, 1)


@routine
@traced
def _add_and_square(count: int, to: Floats, factor: float, x: Floats) -> Float:
    """Add a multiple of x to a vector, and return the vector's squared length."""
    sums, rest, lanes = zeros(1, 4 * WIDTH), Variables([lift(0.0)]), 4 * WIDTH
    for i in loop(0, count & -lanes, lanes):
        to.store(i, value := fma(x.load(i, lanes), factor, to.load(i, lanes)))
        sums[0] = fma(value, value, sums[0])
    last = zeros(1)
    for i in loop(count & -lanes, count & -WIDTH, WIDTH):
        to.store(i, value := fma(x.load(i), factor, to.load(i)))
        last[0] = fma(value, value, last[0])
    for i in loop(count & -WIDTH, count):
        to[i] = value = fma(x[i], factor, to[i])
        rest[0] = fma(value, value, rest[0])
    return total(sums[0]) + total(last[0]) + rest[0]


@kernel
def standardise(
    layout: Layout,
    state: Floats,
    rows: int,
    part: Floats,
    scale: bool,
    found: Floats,
    group: int,
    team: Ints,
) -> None:
    """Centre a part in place, and multiply its predictors by FACTORS: 0 for a constant one.

    They are then in their UNITS times one DIVISOR, which keeps their squares in range. `found`
    starts as zeros. Each task is a `group` of columns, and whoever ends the last sums them up.
    """
    width, lists = layout.p + layout.k, found + HEADER
    means, norms, units = lists + MEANS * width, lists + NORMS * width, lists + UNITS * width
    factors, rounding = lists + FACTORS * width, lists + ROUNDING * width
    mass = inner(rows, part, part) if layout.intercept else 0.0
    root = math.sqrt(state[layout.scale + layout.columns + WEIGHT])
    first = fetch_add(team, NEXT, group)
    while first < width:
        end = min(first + group, width)
        # Separate loops let the CPU overlap the work on short columns.
        for j in range(max(first, 1), end if layout.intercept else 0):
            means[j] = inner(rows, part, part + j * rows) / mass
        for j in range(max(first, layout.intercept), end):
            x = part + j * rows
            squares = (
                _add_and_square(rows, x, -means[j], part) if layout.intercept else inner(rows, x, x)
            )
            norms[j], mean = math.sqrt(squares), means[j] + state[layout.shift + j]
            if j < layout.p:
                rounding[j] = state[layout.tolerance + j] * math.sqrt(squares + mean * mean * mass)
                # The shifted values were rounded too, even where the column itself is all zeros.
                rounding[j] += TOLERANCE * abs(means[j]) * math.sqrt(mass)
                units[j] = 1.0 if scale else state[layout.scale + j] * root
                if norms[j] > 3 * rounding[j]:
                    units[j], factors[j] = norms[j] if scale else units[j], 1.0
        for j in range(first, end if scale else 0):
            if factors[j]:
                multiply(rows, part + j * rows, 1 / units[j])
        if fetch_add(team, TALLY, end - first) + end - first == width:
            found[MASS] = mass
            _divide(layout, rows, part, scale, found)
        first = fetch_add(team, NEXT, group)


@routine
def _divide(layout: Layout, rows: int, part: Floats, scale: bool, found: Floats) -> None:
    """End `standardise`: choose the DIVISOR, and fill the rest of the header."""
    width, lists = layout.p + layout.k, found + HEADER
    norms, units, factors = lists + NORMS * width, lists + UNITS * width, lists + FACTORS * width
    lengths, rounding, longest = lists + LENGTHS * width, lists + ROUNDING * width, 0.0
    for j in range(layout.intercept, layout.p):
        if factors[j]:
            longest = max(longest, norms[j] / units[j])
    divisor = 1.0 if 1 / _USUAL < longest < _USUAL or not longest else longest
    found[DIVISOR] = divisor
    found[SHORTEST] = found[LONGEST] = longest / divisor
    for j in range(layout.intercept, layout.p):
        if factors[j]:
            factors[j] = 1 / units[j] / divisor
            if factors[j] != 1 and not scale:
                multiply(rows, part + j * rows, factors[j])
            lengths[j], rounding[j] = norms[j] * factors[j], rounding[j] * factors[j]
            found[SHORTEST] = min(found[SHORTEST], lengths[j])
            found[COARSEST] = max(found[COARSEST], rounding[j])
            found[SQUARES] += lengths[j] * lengths[j]
        else:
            lengths[j] = -1.0
            found[CONSTANTS] += 1


@kernel
@traced
def set_coefficients(layout: Layout, state: Floats, found: Floats, slopes: Floats) -> None:
    """Store the coefficients for k rows of slopes on the standardised predictors.

    The intercept is summed in double-double arithmetic.
    """
    width, first = layout.p + layout.k, layout.intercept
    means, factors = (found + (HEADER + which * width) for which in (MEANS, FACTORS))
    for response in loop(0, layout.k):
        given, y = slopes + response * (layout.p - first), layout.p + response
        pairs, height = state + (layout.coef_dd + 2 * response * layout.p), Variables([means[y]])
        pairs[0], pairs[1] = state[layout.shift + y], 0.0
        for j in loop(first, layout.p):
            slope = given[j - first] * factors[j]
            pairs[2 * j], pairs[2 * j + 1] = slope, 0.0
            exact.accumulate(pairs, -state[layout.shift + j], slope, 0.0)
            height[0] = fma(-means[j], slope, height[0])
        exact.accumulate(pairs, 1.0, height[0], 0.0)
        for j in loop(0, layout.p):
            value = pairs[2 * j] * state[layout.scale + j] / state[layout.scale + y]
            state[layout.coef + response * layout.p + j] = value
