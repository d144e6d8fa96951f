"""A small QR factor in each lane, to which rows and other factors are added but never removed.

It holds the weighted means of the columns [X, y], and the triangular factor of what is left about
them as √D·U with U of unit diagonal. That is the form of Gentleman's rotations (1973), which need
no square root, and in which weights and decay touch D alone. A mean is a pair of floats, so each
factor is shifted by its own rows only and timestamps keep their digits.

Every entry is a vector:

    MASS USED PRESENT | each mean's two halves | each row of U, with its D on the diagonal
    ╰────────────────── head ────────────────╯

Its sampling `moments` may follow.

One row is a head with no triangle. Adding something of no weight changes nothing, to the bit.
"""

from ..jit import Floats, routine, traced
from ..jit.simd import Operand, Value, Variables, fma, loop, splat, when, where
from ..maths.exact import two_sum
from . import moments
from .moments import Incoming
from .shape import LANES, FactorShape

#: The sum of the weights, the rows with a positive one, and those with no missing value.
MASS, USED, PRESENT, MEANS = range(4)
#: Sums of squares below this have no safe inverse, and count as zero.
_TINY = 1e-290


def factor_entries(columns: int) -> int:
    """Return the number of vectors in a factor, without any moments."""
    return MEANS + 2 * columns + columns * (columns + 1) // 2


def mean(factor: Floats, j: Operand) -> tuple[Value, Value]:
    """Return column j's weighted mean, as the two halves of a double-double number."""
    pair = factor + (MEANS + 2 * j) * LANES
    return pair.load(0, LANES), pair.load(LANES, LANES)


def from_mean(head: Floats, factor: Floats, j: Operand) -> Value:
    """Return how far the mean of `head` lies from that of `factor`, in column j."""
    (high, low), (own_high, own_low) = mean(head, j), mean(factor, j)
    return (high - own_high) + (low - own_low)


def triangle_row(shape: FactorShape, factor: Floats, j: Value) -> Floats:
    """Return row j of the triangle, placed so that column k is at k·LANES."""
    return factor + (MEANS + (j + 2) * shape.columns - (j * (j + 1) >> 1)) * LANES


@traced
def empty(shape: FactorShape, factor: Floats) -> None:
    """Make a factor that of no rows."""
    for i in loop(0, shape.size, LANES):
        factor.store(i, splat(0.0, LANES))


@traced
def duplicate(shape: FactorShape, to: Floats, factor: Floats) -> None:
    """Copy a factor."""
    for i in loop(0, shape.size, LANES):
        to.store(i, factor.load(i, LANES))


def fade(shape: FactorShape, factor: Floats, share: Value) -> None:
    """Multiply the weights of all a factor's rows by `share`."""
    factor.store(MASS * LANES, factor.load(MASS * LANES, LANES) * share)
    for j in loop(0, shape.columns):
        row = triangle_row(shape, factor, j)
        row.store(j * LANES, row.load(j * LANES, LANES) * share)
    with when(shape.moments != 0):
        moments.fade(shape, factor, share)


def rotate_in(
    shape: FactorShape, factor: Floats, x: Floats, first: Operand, weight: Value, y: Incoming | None
) -> None:
    """Add a weighted row, by Gentleman's square-root-free Givens rotations.

    The row x is zero before column `first`, and is overwritten. If the factor has moments, `y` says
    which estimate the row's response is.
    """
    left = Variables([weight])
    for j in loop(first, shape.columns):
        row, w = triangle_row(shape, factor, j), left[0]
        old, lead = row.load(j * LANES, LANES), where(w > 0.0, x.load(j * LANES, LANES), 0.0)
        weighted = w * lead
        new = fma(weighted, lead, old)
        row.store(j * LANES, new)
        with when(j + 1 < shape.columns):
            idle, inverse = (new < _TINY) | (weighted == 0.0), 1.0 / new
            cos, sin = where(idle, 1.0, old * inverse), where(idle, 0.0, weighted * inverse)
            left[0] = w * cos
            for k in loop((j + 1) * LANES, shape.columns * LANES, LANES):
                u, value = row.load(k, LANES), x.load(k, LANES)
                x.store(k, fma(-lead, u, value))
                row.store(k, fma(sin, value, cos * u))
            if y:
                moments.mix(shape, y, j + 1, cos, sin, lead)
    if y:
        moments.add_residual(shape, y, left[0])


def _add_head(
    shape: FactorShape, factor: Floats, head: Floats, share: Floats, x: Floats, y: Incoming | None
) -> None:
    """Pool two sets of means, and add their difference as a row (Chan, Golub and LeVeque 1979)."""
    own = factor.load(MASS * LANES, LANES)
    other = head.load(MASS * LANES, LANES) * share.load(0, LANES)
    mass = own + other
    factor.store(MASS * LANES, mass)
    for count in (USED * LANES, PRESENT * LANES):
        factor.store(count, factor.load(count, LANES) + head.load(count, LANES))
    inverse = where(mass < _TINY, 0.0, 1.0 / mass)
    # Moving from the heavier side keeps a light outlier's rounding out of the mean.
    heavier = other > own
    step = where(heavier, -own, other) * inverse
    for j in loop(0, shape.columns):
        gap = where(other > 0.0, from_mean(head, factor, j), 0.0)
        x.store(j * LANES, gap)
        with when(shape.intercept != 0):
            pairs = zip(mean(head, j), mean(factor, j), strict=True)
            high, low = (where(heavier, *pair) for pair in pairs)
            for half, part in enumerate(two_sum(high, fma(gap, step, low))):
                factor.store((MEANS + 2 * j + half) * LANES, part)
    if y:
        with when(shape.intercept != 0):
            moments.mix(shape, y, 0, where(other > 0.0, own * inverse, 1.0), other * inverse, 1.0)
    rotate_in(shape, factor, x, 0, where(shape.intercept != 0, own * (other * inverse), other), y)


def _add_triangle(
    shape: FactorShape, factor: Floats, other: Floats, share: Floats, x: Floats, y: Incoming | None
) -> None:
    """Add each row of another factor's triangle, with its D as the weight."""
    for j in loop(0, shape.columns):
        row = triangle_row(shape, other, j)
        x.store(j * LANES, splat(1.0, LANES))
        for k in loop(j + 1, shape.columns):
            x.store(k * LANES, row.load(k * LANES, LANES))
        weight = row.load(j * LANES, LANES) * share.load(0, LANES)
        rotate_in(shape, factor, x, j, weight, y and y._replace(number=y.number + 1 + j))


# Each comes with and without moments, since a test for them inside the loops cost a twentieth.


@routine
@traced
def add_head(shape: FactorShape, factor: Floats, head: Floats, share: Floats, x: Floats) -> None:
    """Add a row, or another factor's total weight at its mean, with the weight times `share`.

    `x` is workspace with a vector for each column.
    """
    _add_head(shape, factor, head, share, x, None)


@routine
@traced
def add_triangle(
    shape: FactorShape, factor: Floats, other: Floats, share: Floats, x: Floats
) -> None:
    """Add the rest of another factor, after `add_head`."""
    _add_triangle(shape, factor, other, share, x, None)


@routine
@traced
def add_row_with_moments(
    shape: FactorShape, factor: Floats, row: Floats, share: Floats, x: Floats, joint: Floats
) -> None:
    """Add a row whose weight before `share` is a precision. `joint` is more workspace."""
    precision = row.load(MASS * LANES, LANES)
    moments.load(shape, joint, factor)
    y = moments.append_row(shape, joint, where(precision > 0.0, 1.0 / precision, 0.0))
    _add_head(shape, factor, row, share, x, y)
    moments.store(shape, joint, factor)


@routine
@traced
def merge_with_moments(
    shape: FactorShape, factor: Floats, other: Floats, share: Floats, x: Floats, joint: Floats
) -> None:
    """Add all of another factor, with its moments."""
    moments.load(shape, joint, factor)
    y = moments.append_factor(shape, joint, other, share.load(0, LANES))
    _add_head(shape, factor, other, share, x, y)
    _add_triangle(shape, factor, other, share, x, y)
    moments.store(shape, joint, factor)
