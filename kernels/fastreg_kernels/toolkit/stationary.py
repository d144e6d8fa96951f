"""The correlations of a Gaussian process between two sets of points, and their derivatives.

Points are stored as a row for each coordinate, and are already divided by the length scales. The
formulas are those of Rasmussen and Williams (2006), section 4.2.
"""

from ..jit import Float, Floats, kernel, traced
from ..jit.simd import Value, at_most, fma, loop, sqrt, total, where, zeros
from ..jit.target import WIDTH
from ..maths.elementary import exp

#: Twice the smoothness ν of each kernel, or 0 for the squared exponential.
SMOOTHNESS = {"rbf": 0, "matern32": 3, "matern52": 5}
#: Past this exponent a correlation is zero, as products of tiny ones would be subnormal and slow.
_FAR = 80.0
_LANES = 2 * WIDTH


def _correlation(smoothness: Float, square: Value) -> tuple[Value, Value]:
    """Return the correlation k at a squared distance, and −2 times its derivative in that."""
    is_rbf, is_rough = smoothness == 0.0, smoothness == 3.0
    s = at_most(where(is_rbf, 0.5 * square, sqrt(smoothness * square)), _FAR)
    decay = where(s >= _FAR, 0.0, exp(-s))
    value = where(is_rbf, 1.0, fma(s, where(is_rough, 1.0, fma(s, 1 / 3, 1.0)), 1.0))
    slope = where(is_rbf, 1.0, where(is_rough, 3.0, fma(s, 5 / 3, 5 / 3)))
    return value * decay, slope * decay


def _squared_distances(d: int, a: Floats, m: int, b: Floats, n: int, left: Value) -> Value:
    """Return those from the first point of a to the first few of b, of which `left` exist."""
    square = zeros(1, _LANES)
    for j in loop(0, d):
        gap = b.load(j * n, _LANES, left) - a[j * m]
        square[0] = fma(gap, gap, square[0])
    return square[0]


@kernel
@traced
def correlate(smoothness: float, d: int, m: int, a: Floats, n: int, b: Floats, out: Floats) -> None:
    """Write the m × n correlations of the points a with the points b."""
    for i in loop(0, m):
        for c in loop(0, n, _LANES):
            square = _squared_distances(d, a + i, m, b + c, n, n - c)
            out.store(i * n + c, _correlation(smoothness, square)[0], n - c)


@kernel
@traced
def add_derivatives(
    smoothness: float, d: int, m: int, a: Floats, n: int, b: Floats, weights: Floats, out: Floats
) -> None:
    """Add the derivative of Σ weights·correlations in each log length. The weights are used up."""
    for i in loop(0, m):
        row = weights + i * n
        for c in loop(0, n, _LANES):
            slope = _correlation(smoothness, _squared_distances(d, a + i, m, b + c, n, n - c))[1]
            row.store(c, row.load(c, _LANES, n - c) * slope, n - c)
        for j in loop(0, d):
            sums = zeros(1, _LANES)
            for c in loop(0, n, _LANES):
                gap = b.load(j * n + c, _LANES, n - c) - a[j * m + i]
                sums[0] = fma(gap * row.load(c, _LANES, n - c), gap, sums[0])
            out[j] += total(sums[0])
