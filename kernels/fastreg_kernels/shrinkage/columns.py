"""Scaling and centring a *part*: a matrix of √w [1, X, y], or its factor, stored by columns."""

import math

from ..engine.layout import WEIGHT, Layout, Tile
from ..engine.readers import ADDRESS, BLOCK, COLUMN_STRIDE, COUNT, FIRST, READER, read_block
from ..engine.team import CHECKSUM
from ..engine.vectors import add_multiple, inner
from ..jit import Float, Floats, Ints, kernel, routine, traced
from ..jit.simd import F64, I64, Variables, at_least, fma, intrinsic, largest, loop, total, zeros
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
#: Floats that are read together, within the second-level cache.
_GROUP = 1 << 15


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
    for i in loop(count & -WIDTH, count, WIDTH):
        x.store(i, x.load(i, count=count - i) * factor, count - i)


@traced
def _scale_for(size: float, mask: int) -> Float:
    """Return a power of two that takes a size to about 1. A mask of −2 makes the power even."""
    exponent = intrinsic("smin", size.cast("bitcast", I64) >> 52, 2044) - 1022  # type: ignore[attr-defined]
    return (1023 - (exponent & mask) << 52).cast("bitcast", F64)


@traced
def _weigh(rows: int, x: Floats, scale: float, shift: float, roots: Floats) -> None:
    for i in loop(0, rows & -WIDTH, WIDTH):
        x.store(i, fma(x.load(i), scale, -shift) * roots.load(i))
    for i in loop(rows & -WIDTH, rows, WIDTH):
        value, root = (part.load(i, count=rows - i) for part in (x, roots))
        x.store(i, fma(value, scale, -shift) * root, rows - i)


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


@kernel
def read_part(
    layout: Layout, table: Ints, state: Floats, rows: int, part: Floats, piece: Ints
) -> bool:
    """Do as `make_part` for plain rows, which are read straight into the part as into a tile.

    `layout.stride` must be `rows`, at least WIDTH, and the part has two spare columns. `piece` has
    room for one block's descriptor. The checksum is left after the descriptors, as by `pass_once`.
    """
    finite, checksum = True, 0
    group = max(_GROUP // rows & -WIDTH, 32)
    whole, ones = rows & -WIDTH, part + (layout.p + layout.k + 1) * rows
    for i in range(rows):
        part[i] = ones[i] = 1.0
    body = Tile(part, 0, whole, whole, rows, part, piece, piece, -1)
    tail = Tile(part + whole, whole, rows - whole, WIDTH, rows, part, piece, piece, -1)
    for b in range(table[0]):
        block = table + (1 + BLOCK * b)
        for first in range(0, block[COUNT], group):
            for field in range(BLOCK):
                piece[field] = block[field]
            piece[ADDRESS] += first * block[COLUMN_STRIDE]
            piece[FIRST], piece[COUNT] = block[FIRST] + first, min(group, block[COUNT] - first)
            if whole < rows:  # First, since its padding spills into the next column.
                checksum += read_block(block[READER], layout, state, tail, piece, whole, 0)
            checksum += read_block(block[READER], layout, state, body, piece, 0, 0)
            for j in range(piece[FIRST], piece[FIRST] + piece[COUNT]):
                finite &= _prepare(layout, state, rows, j, part + j * rows, ones)
    table[1 + BLOCK * table[0] + CHECKSUM] = checksum
    return finite


@kernel
def add_slopes(rows: int, p: int, x: Floats, duals: Floats, slopes: Floats, rest: Floats) -> None:
    """Add Xᵀ duals to `slopes`, and take X times that from `rest`, with one reading of X."""
    for j in range(p):
        change = inner(rows, duals, x + j * rows)
        slopes[j] += change
        add_multiple(rows, rest, -change, x + j * rows)


@kernel
def standardise(
    layout: Layout, state: Floats, rows: int, part: Floats, scale: bool, found: Floats
) -> None:
    """Centre a part in place, and multiply its predictors by FACTORS: 0 for a constant one.

    They are then in their UNITS times one DIVISOR, which keeps their squares in range. `found`
    starts as zeros.
    """
    width, lists = layout.p + layout.k, found + HEADER
    means, norms, units = lists + MEANS * width, lists + NORMS * width, lists + UNITS * width
    factors, lengths = lists + FACTORS * width, lists + LENGTHS * width
    rounding = lists + ROUNDING * width
    mass = inner(rows, part, part) if layout.intercept else 0.0
    root, longest = math.sqrt(state[layout.scale + layout.columns + WEIGHT]), 0.0
    for j in range(layout.intercept, width):
        x = part + j * rows
        if layout.intercept:
            means[j] = inner(rows, part, x) / mass
            add_multiple(rows, x, -means[j], part)
        squares, mean = inner(rows, x, x), means[j] + state[layout.shift + j]
        norms[j] = math.sqrt(squares)
        if j < layout.p:
            rounding[j] = state[layout.tolerance + j] * math.sqrt(squares + mean * mean * mass)
            # The shifted values were rounded too, even where the column itself is all zeros.
            rounding[j] += TOLERANCE * abs(means[j]) * math.sqrt(mass)
            units[j] = 1.0 if scale else state[layout.scale + j] * root
            if norms[j] > 3 * rounding[j]:
                units[j] = norms[j] if scale else units[j]
                longest, factors[j] = max(longest, norms[j] / units[j]), 1.0
                if scale:  # while it is in cache
                    multiply(rows, x, 1 / units[j])
            else:
                found[CONSTANTS] += 1
    divisor = 1.0 if 1 / _USUAL < longest < _USUAL or not longest else longest
    found[MASS], found[DIVISOR] = mass, divisor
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
