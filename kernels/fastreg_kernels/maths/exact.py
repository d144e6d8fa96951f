"""Double-double arithmetic: a number as a pair of floats, good to about 31 digits.

The sums and dot products are those of Ogita, Rump and Oishi, "Accurate sum and dot product" (2005).
"""

from ..jit import Floats, traced
from ..jit.simd import F64, I64, Operand, Value, fma, intrinsic, lift, loop, shuffle
from ..jit.target import HAS_FMA

Pair = tuple[Value, Value]


def two_sum(a: Value, b: Value) -> Pair:
    """Return a + b and its rounding error (Knuth, 1969)."""
    rounded = a + b
    taken = rounded - a
    return rounded, (a - (rounded - taken)) + (b - taken)


def _split(x: Value) -> Pair:
    """Return halves whose products are exact. A mask cannot overflow, as Dekker's factor can."""
    high = (x.cast("bitcast", I64) & -(1 << 27)).cast("bitcast", F64)
    return high, x - high


def two_product(a: Value, b: Value) -> Pair:
    """Return a·b and its rounding error, by a fused multiply-add or as in Dekker (1971)."""
    rounded = a * b
    if HAS_FMA:
        return rounded, intrinsic("fma", a, b, -rounded)
    (a1, a2), (b1, b2) = _split(a), _split(b)
    return rounded, ((a1 * b1 - rounded) + a1 * b2 + a2 * b1) + a2 * b2


def multiply_add(x: Operand, factor: Pair, to: Pair) -> Pair:
    """Return to + x·factor. The low half may grow; `two_sum` of the halves restores the form."""
    product, lost = two_product(lift(x), factor[0])
    high, error = two_sum(to[0], product)
    return high, to[1] + (fma(x, factor[1], lost) + error)


def add(a: Pair, b: Pair) -> Pair:
    """Return the sum of two pairs."""
    high, error = two_sum(a[0], b[0])
    return high, a[1] + b[1] + error


def total(x: Pair) -> Pair:
    """Return the sum across the lanes."""
    while (half := x[0].lanes // 2) > 0:
        first, second = ([shuffle(v, v, range(at, at + half)) for v in x] for at in (0, half))
        x = add((first[0], first[1]), (second[0], second[1]))
    return x[0][0], x[1][0]


@traced
def accumulate(pair: Floats, x: float, high: float, low: float) -> None:
    """Add x·(high + low) to a pair in memory."""
    pair[0], pair[1] = two_sum(*multiply_add(x, (lift(high), lift(low)), (pair[0], pair[1])))


@traced
def add_pairs(total: Floats, other: Floats, start: int, stop: int) -> None:
    """Add the pairs of `other` that lie between those positions to the same pairs of `total`."""
    for i in loop(start, stop, 2):
        accumulate(total + i, 1.0, other[i], other[i + 1])
