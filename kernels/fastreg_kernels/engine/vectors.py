"""Operations on short vectors of any length."""

import math

from ..jit import Bool, Float, Floats, Ints, kernel, routine, traced
from ..jit.simd import Variables, any_of, fma, loop, splat, total, zeros
from ..jit.target import WIDTH


@routine
@traced
def add_multiple(count: int, to: Floats, factor: float, x: Floats) -> None:
    """Add a multiple of x to a vector, as BLAS's axpy does."""
    for i in loop(0, count & -WIDTH, WIDTH):
        to.store(i, fma(x.load(i), factor, to.load(i)))
    for i in loop(count & -WIDTH, count, WIDTH):
        left = count - i
        to.store(i, fma(x.load(i, count=left), factor, to.load(i, count=left)), left)


@routine
@traced
def inner(count: int, x: Floats, y: Floats) -> Float:
    """Return the inner product of two vectors."""
    sums, whole = zeros(4), count & -4 * WIDTH
    for i in loop(0, whole, 4 * WIDTH):
        for a in range(4):
            sums[a] = fma(x.load(i + a * WIDTH), y.load(i + a * WIDTH), sums[a])
    for i in loop(whole, count, WIDTH):
        sums[0] = fma(x.load(i, count=count - i), y.load(i, count=count - i), sums[0])
    return total((sums[0] + sums[1]) + (sums[2] + sums[3]))


@routine
@traced
def copy(count: int, to: Floats, x: Floats) -> None:
    """Copy x to a vector."""
    for i in loop(0, count & -WIDTH, WIDTH):
        to.store(i, x.load(i))
    for i in loop(count & -WIDTH, count, WIDTH):
        to.store(i, x.load(i, count=count - i), count - i)


@kernel
@traced
def all_finite(count: int, x: Floats) -> Bool:
    """Return whether no value is infinite or NaN."""
    spoiled = Variables([splat(0) != 0])
    for i in loop(0, count & -WIDTH, WIDTH):
        spoiled[0] |= ~(abs(x.load(i)) < math.inf)
    for i in loop(count & -WIDTH, count, WIDTH):
        spoiled[0] |= ~(abs(x.load(i, count=count - i)) < math.inf)
    return ~any_of(spoiled[0])


@traced
def as_ints(x: Floats) -> Ints:
    """Return the same memory as integers."""
    return x.as_ints()
