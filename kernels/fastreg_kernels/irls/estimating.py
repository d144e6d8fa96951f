"""The sums by group behind generalised estimating equations (Liang and Zeger, 1986).

Group g has the rows order[starts[g] : starts[g + 1]], whose rising times lie at the same places in
`times`. A working correlation C has `parameters`: α if it is exchangeable, α to the power of each
lag if it is autoregressive, and else the matrix for all the `periods`.
"""

import math
from typing import NamedTuple

from ..engine.layout import PANEL
from ..engine.vectors import add_multiple
from ..jit import Floats, Ints, kernel, routine, traced
from ..jit.simd import fma, loop, vector, when, where, zeros

EXCHANGEABLE, AUTOREGRESSIVE, UNSTRUCTURED = range(3)
#: Rows wait in a buffer until there are this many, and their products are then added together.
BUFFERED_ROWS = 64
#: The derivative is singular if a pivot is under this share of another.
_SINGULAR = 1e-13


class _Rows(NamedTuple):
    """Some rows of `width` floats each, which is a multiple of `PANEL`."""

    values: Floats
    height: int
    width: int


@kernel
def add_pairs(
    structure: int,
    periods: int,
    first: int,
    end: int,
    starts: Ints,
    order: Ints,
    times: Ints,
    longest: int,
    values: Floats,
    sums: Floats,
) -> None:
    """Add the product of each pair of values within a group to the sum for its parameter.

    That is sums[0], the sum for its lag, or the one above the diagonal for its two times. Unless
    they are exchangeable, groups of more than the `longest` number of rows are skipped. The sum
    after those for the parameters gets the squares of all the values.
    """
    last = (
        1 if structure == EXCHANGEABLE else periods * (periods if structure == UNSTRUCTURED else 1)
    )
    for g in range(first, end):
        start, stop, squares = starts[g], starts[g + 1], 0.0
        for i in range(start, stop):
            squares += values[order[i]] * values[order[i]]
        sums[last] += squares
        if structure == EXCHANGEABLE:
            earlier = products = 0.0
            for i in range(start, stop):
                products += earlier * values[order[i]]
                earlier += values[order[i]]
            sums[0] += products
        elif stop - start <= longest:
            for i in range(start, stop):
                value = values[order[i]]
                at = -times[i] if structure == AUTOREGRESSIVE else times[i] * periods
                for j in range(i + 1, stop):
                    sums[at + times[j]] += value * values[order[j]]


@traced
def _gather(p: int, width: int, x: Floats, gain: float, residual: float, out: Floats) -> None:
    """Copy a row of p values times a gain, and put its residual and then zeros after them."""
    for j in loop(0, width, PANEL):
        is_residual = vector(range(PANEL)) == p - j
        out.store(j, where(is_residual, residual, x.load(j, PANEL, p - j) * gain))


@traced
def _combine(width: int, out: Floats, a: float, x: Floats, b: float, y: Floats) -> None:
    """Write a·x + b·y."""
    for j in loop(0, width, PANEL):
        out.store(j, fma(x.load(j, PANEL), a, y.load(j, PANEL) * b))


@traced
def _mix(z: _Rows, factors: Floats, stride: int, out: Floats) -> None:
    """Write the sum of some rows, each times a factor."""
    for j in loop(0, z.width, PANEL):
        found = zeros(1, PANEL)
        for i in loop(0, z.height):
            found[0] = fma(z.values.load(i * z.width + j, PANEL), factors[i * stride], found[0])
        out.store(j, found[0])


@routine
@traced
def _add_products(z: _Rows, v: Floats, sums: Floats) -> None:
    """Add ZᵀV, which is symmetric, to the blocks of a matrix from its diagonal up."""
    width = z.width

    def add_block(top: int, j: int, lanes: int) -> None:
        found = zeros(PANEL, lanes)
        for row in loop(0, z.height * width, width):
            own = v.load(row + j, lanes)
            for a in range(PANEL):
                found[a] = fma(own, z.values[row + top + a], found[a])
        for a in range(PANEL):
            at = (top + a) * width + j
            sums.store(at, sums.load(at, lanes) + found[a])

    for top in loop(0, width, PANEL):
        odd = (width - top) & PANEL
        with when(odd != 0):
            add_block(top, top, PANEL)
        for j in loop(top + odd, width, 2 * PANEL):  # Fewer sums would wait for one another.
            add_block(top, j, 2 * PANEL)


@routine
def _sweep(size: int, stride: int, k: int, matrix: Floats) -> None:
    """Exchange variable k for equation k, in place, as in Gauss and Jordan's inversion."""
    row, reciprocal = matrix + k * stride, 1.0 / matrix[k * stride + k]
    row[k] = 1.0
    for j in range(size):
        row[j] *= reciprocal
    for i in range(size):
        if i != k:
            factor = matrix[i * stride + k]
            add_multiple(size, matrix + i * stride, -factor, row)
            matrix[i * stride + k] = -factor * reciprocal


@kernel
def solve_equations(
    p: int, width: int, kept: Floats, first: int, end: int, sums: Floats, step: Floats
) -> float:
    """Take some of the p sweeps that replace the derivative in `sums` by its inverse.

    `sums` are those of `add_equations`. The largest pivot goes first, among the columns where
    `kept` is not 0. The last sweep leaves Fisher's `step`, and returns the greater of its squared
    length and its product with the score. That is NaN if the derivative is singular.
    """
    pivots, size = step, p + 1
    if first == 0:
        for i in range(p):
            pivots[i] = math.inf if kept[i] else 0.0  # until it is used
            for j in range(i + 1, size):
                sums[j * width + i] = sums[i * width + j]
        sums[p * width + p] = 0.0
    for _ in range(first, end):
        best, largest = -1, -1.0
        for k in range(p):
            if pivots[k] == math.inf and abs(sums[k * width + k]) > largest:
                best, largest = k, abs(sums[k * width + k])
        if best >= 0:
            pivots[best] = largest
            _sweep(size, width, best, sums)
    if end < p:
        return 0.0
    least, most, squares = math.inf, 0.0, 0.0
    for k in range(p):
        if kept[k]:
            least, most = min(least, pivots[k]), max(most, pivots[k])
        step[k] = sums[k * width + p]
        squares += step[k] * step[k]
    return max(squares, abs(sums[p * width + p])) if least > _SINGULAR * most else math.nan


@routine
def _invert(size: int, times: Ints, periods: int, matrix: Floats, out: Floats) -> None:
    """Write the inverse of a matrix's rows and columns at some times, by Gauss and Jordan."""
    for i in range(size):
        for j in range(size):
            out[i * size + j] = matrix[times[i] * periods + times[j]]
    for k in range(size):
        _sweep(size, size, k, out)


@routine
def _divide_exchangeable(z: _Rows, alpha: float, one: Floats, v: Floats) -> None:
    """Write C⁻¹Z, where the inverse is the identity with a correction of rank one."""
    width, scale = z.width, 1.0 / (1.0 - alpha)
    share = -scale * alpha / (1.0 + (z.height - 1) * alpha)
    _mix(z, one, 0, v)
    for i in range(z.height - 1, -1, -1):  # The first row holds the sum until the last.
        _combine(width, v + i * width, scale, z.values + i * width, share, v)


@routine
def _divide_autoregressive(z: _Rows, powers: Floats, times: Ints, v: Floats) -> None:
    """Write C⁻¹Z, where the inverse is tridiagonal."""
    width = z.width
    _combine(width, v, 1.0, z.values, 0.0, z.values)
    for i in range(1, z.height):
        rho, now, before = powers[times[i] - times[i - 1]], i * width, (i - 1) * width
        scale = 1.0 / ((1.0 - rho) * (1.0 + rho))
        _combine(width, v + now, scale, z.values + now, -rho * scale, z.values + before)
        _combine(width, v + before, 1.0, v + before, -rho, v + now)


@kernel
def add_equations(
    structure: int,
    periods: int,
    first: int,
    end: int,
    starts: Ints,
    order: Ints,
    times: Ints,
    parameters: Floats,
    p: int,
    width: int,
    x: Floats,
    gains: Floats,
    residuals: Floats,
    rows: Floats,
    divided: Floats,
    inverse: Floats,
    sums: Floats,
    scores: Floats,
) -> None:
    """Add each group's ZᵀC⁻¹Z to `sums`, and write its ZᵀC⁻¹r in a row of `scores`.

    A row of Z is p values of x times its gain and then the residual r, padded to `width`. `rows`
    and `divided` have room for `BUFFERED_ROWS` and the largest group, and `inverse` for its
    unstructured C.
    """
    filled = inverted = inverted_size = 0
    for g in range(first, end):
        start, size = starts[g], starts[g + 1] - starts[g]
        z, v = _Rows(rows + filled * width, size, width), divided + filled * width
        for i in range(size):
            row = order[start + i]
            _gather(p, width, x + row * p, gains[row], residuals[row], z.values + i * width)
        if structure == EXCHANGEABLE:
            inverse[0] = 1.0
            _divide_exchangeable(z, parameters[0], inverse, v)
        elif structure == AUTOREGRESSIVE:
            _divide_autoregressive(z, parameters, times + start, v)
        else:
            is_known = size == inverted_size
            for i in range(size if is_known else 0):
                is_known &= times[start + i] == times[inverted + i]
            if not is_known:
                _invert(size, times + start, periods, parameters, inverse)
                inverted, inverted_size = start, size
            for i in range(size):
                _mix(z, inverse + i * size, 1, v + i * width)
        _mix(z, v + p, width, scores + g * width)
        filled += size
        if filled >= BUFFERED_ROWS or g == end - 1:
            _add_products(_Rows(rows, filled, width), divided, sums)
            filled = 0
