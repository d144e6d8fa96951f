"""The correlations of a Gaussian process between two sets of points, and their derivatives.

Points are stored as a row for each coordinate, and are already divided by the length scales. The
formulas are those of Rasmussen and Williams (2006), section 4.2.
"""

from collections.abc import Iterator
from typing import Any

from ..engine.sweep import clear
from ..engine.vectors import add_multiple
from ..jit import Float, Floats, Ints, kernel, routine, traced
from ..jit.simd import Value, at_most, fma, intrinsic, loop, sqrt, total, when, where, zeros
from ..jit.target import WIDTH
from ..maths.elementary import exp
from ..shrinkage.products import ChosenVectors, cross

#: Twice the smoothness ν of each kernel, or 0 for the squared exponential.
SMOOTHNESS = {"rbf": 0, "matern32": 3, "matern52": 5}
#: Past this exponent a correlation is zero, as products of tiny ones would be subnormal and slow.
_FAR = 80.0
_LANES = 2 * WIDTH
#: Columns that are summed at a time, so that a band's own rows stay in cache.
_RUN = 512


def _correlation(smoothness: Float, square: Value) -> tuple[Value, Value]:
    """Return the correlation k at a squared distance, and −2 times its derivative in that."""
    is_rbf, is_rough = smoothness == 0.0, smoothness == 3.0
    s = at_most(where(is_rbf, 0.5 * square, sqrt(smoothness * square)), _FAR)
    decay = where(s >= _FAR, 0.0, exp(-s))
    value = where(is_rbf, 1.0, fma(s, where(is_rough, 1.0, fma(s, 1 / 3, 1.0)), 1.0))
    slope = where(is_rbf, 1.0, where(is_rough, 3.0, fma(s, 5 / 3, 5 / 3)))
    return value * decay, slope * decay


def _vectors(first: Value | int, end: Any) -> Iterator[tuple[Value, Value | None]]:
    """Yield the start of each vector and, for a short last one, its length. Masks are slow."""
    whole = end - ((end - first) & _LANES - 1)
    for c in loop(first, whole, _LANES):
        yield c, None
    with when(whole < end):
        yield whole, end - whole


def _squared_distances(d: int, a: Floats, m: int, b: Floats, n: int, left: Value | None) -> Value:
    """Return those from the first point of a to the first few of b, of which `left` exist."""
    square = zeros(1, _LANES)
    for j in loop(0, d):
        gap = b.load(j * n, _LANES, left) - a[j * m]
        square[0] = fma(gap, gap, square[0])
    return square[0]


@kernel
@traced
def correlate(
    smoothness: float, d: int, m: int, a: Floats, n: int, b: Floats, out: Floats, skipped: int
) -> None:
    """Write the m × n correlations of the points a with the points b.

    Row i leaves out the first `skipped` + i, if that is positive, so as to make only a triangle.
    """
    for i in loop(0, m):
        for c, left in _vectors(intrinsic("smax", skipped + i, 0), n):
            square = _squared_distances(d, a + i, m, b + c, n, left)
            out.store(i * n + c, _correlation(smoothness, square)[0], left)


@routine
@traced
def _add_row(
    smoothness: float,
    d: int,
    m: int,
    a: Floats,
    n: int,
    b: Floats,
    end: int,
    row: Floats,
    out: Floats,
) -> None:
    """Do `add_derivatives` for the first point of a, and the points of b up to an `end`."""
    for c, left in _vectors(0, end):
        slope = _correlation(smoothness, _squared_distances(d, a, m, b + c, n, left))[1]
        row.store(c, row.load(c, _LANES, left) * slope, left)
    for j in loop(0, d):
        sums = zeros(1, _LANES)
        for c, left in _vectors(0, end):
            gap = b.load(j * n + c, _LANES, left) - a[j * m]
            sums[0] = fma(gap * row.load(c, _LANES, left), gap, sums[0])
        out[j] += total(sums[0])


@kernel
def add_derivatives(
    smoothness: float, d: int, m: int, a: Floats, n: int, b: Floats, weights: Floats, out: Floats
) -> None:
    """Add the derivative of Σ weights·correlations in each log length. The weights are used up."""
    for i in range(m):
        _add_row(smoothness, d, m, a + i, n, b, n, weights + i * n, out)


@kernel
def add_band_derivatives(
    smoothness: float,
    d: int,
    n: int,
    points: Floats,
    inverse: Floats,
    w: Floats,
    first: int,
    last: int,
    height: int,
    counting: Ints,
    band: Floats,
    out: Floats,
) -> None:
    """Add some rows' shares of tr(C⁻¹ − w wᵀ) and, for each log length, of ½ tr((C⁻¹ − w wᵀ) ∂C).

    C⁻¹ is the upper triangle `inverse` times its transpose. Its lower triangle is made in a `band`
    of `height` rows at a time. `counting` has 0 to n − 1.
    """
    for top in range(first, last, height):
        end = min(top + height, last)
        clear(band, (end - top) * end)
        for at in range(top, n, _RUN):
            rows, own = ChosenVectors(inverse + at, n, counting, end), inverse + (top * n + at)
            cross(min(_RUN, n - at), rows, end - top, own, n, band, end)
        for i in range(top, end):
            row = band + (i - top) * end
            add_multiple(i + 1, row, -w[i], w)
            out[0] += row[i]
            _add_row(smoothness, d, n, points + i, n, points, i, row, out + 1)
