"""Dense algebra on the Gram matrix of the sparse columns, whose rows have `side` floats.

Factors make that matrix diagonal in large parts, so zeros are skipped.
"""

import math

from ..engine.vectors import add_multiple
from ..jit import Bool, Floats, Ints, kernel, routine, traced
from ..jit.simd import Variables, fma, lift, loop, where, zeros
from ..jit.target import COLUMNS, WIDTH

#: Rows that `eliminate` finishes in one call.
PANEL = 64
_ROWS = 4


@traced
def _is_needed(u: Floats, side: int, first: int, end: int, top: int, count: int) -> Bool:
    found = Variables([lift(0) != 0])
    for k in loop(first, end):
        for r in loop(top, where(top + _ROWS < count, top + _ROWS, count)):
            found[0] |= u[k * side + r] != 0.0
    return found[0]


@routine
@traced
def _update(u: Floats, side: int, first: int, end: int, top: int, count: int) -> None:
    """Take the finished rows from `first` to `end` out of the four from `top`."""
    lanes = range(0, COLUMNS * WIDTH, WIDTH)
    for c in loop(top, count - COLUMNS * WIDTH + 1, COLUMNS * WIDTH):
        sums = zeros(_ROWS * COLUMNS)
        for k in loop(first, end):
            row = u + k * side
            values = [row.load(c + lane) for lane in lanes]
            for r in range(_ROWS):
                for a, value in enumerate(values):
                    sums[r * COLUMNS + a] = fma(value, row[top + r], sums[r * COLUMNS + a])
        for r in range(_ROWS):
            for a, lane in enumerate(lanes):
                at = (top + r) * side + c + lane
                u.store(at, u.load(at) - sums[r * COLUMNS + a])


@kernel
def eliminate(count: int, side: int, u: Floats, least: Floats, first: int) -> None:
    """One panel of Cholesky's factor, in the upper triangle. What lies below is left as junk.

    A row whose pivot is not over its entry in `least` becomes zero.
    """
    end = min(first + PANEL, count)
    for j in range(first, end):
        row = u + j * side
        for k in range(first, j):
            if u[k * side + j]:
                add_multiple(count - j, row + j, -u[k * side + j], u + (k * side + j))
        factor = 1 / math.sqrt(row[j]) if row[j] > least[j] else 0.0
        for c in range(j, count):
            row[c] *= factor
    for top in range(end, count, _ROWS):
        if _is_needed(u, side, first, end, top, count):
            _update(u, side, first, end, top, count)
            left = count - (count - top) % (COLUMNS * WIDTH)
            for r in range(top, min(top + _ROWS, count)):
                for k in range(first, end):
                    add_multiple(
                        count - left, u + (r * side + left), -u[k * side + r], u + (k * side + left)
                    )


@kernel
def solve(count: int, side: int, u: Floats, pitch: int, table: Floats, transposed: bool) -> None:
    """Replace a table by U⁻¹ or U⁻ᵀ times it. The rows of zero pivots become zero."""
    for step in range(count):
        j = step if transposed else count - 1 - step
        row, own = u + j * side, table + j * pitch
        for i in range(j + 1, 0 if transposed else count):
            if row[i]:
                add_multiple(pitch, own, -row[i], table + i * pitch)
        for c in range(pitch):
            own[c] = own[c] / row[j] if row[j] else 0.0
        for i in range(j + 1, count if transposed else 0):
            if row[i]:
                add_multiple(pitch, table + i * pitch, -row[i], own)


@traced
def _rotate(a: Floats, b: Floats, count: int, cos: float, sin: float) -> None:
    for c in loop(0, count, WIDTH):
        x, y = a.load(c, count=count - c), b.load(c, count=count - c)
        a.store(c, fma(cos, x, y * sin), count - c)
        b.store(c, fma(cos, y, -x * sin), count - c)


@kernel
def raise_column(r: Floats, columns: int, j: int, bottom: int) -> None:
    """Rotate column j's entries, from row `bottom` up, into row j. Earlier columns are finished."""
    for i in range(bottom, j, -1):
        upper, lower = r + ((i - 1) * columns + j), r + (i * columns + j)
        length = math.hypot(upper[0], lower[0])
        if length:
            _rotate(upper, lower, columns - j, upper[0] / length, lower[0] / length)
        lower[0] = 0.0


@kernel
def make_positive(r: Floats, columns: int, rows: int) -> None:
    """Change the signs of rows, so that the diagonal is not negative."""
    for j in range(rows):
        row = r + (j * columns + j)
        if row[0] < 0:
            add_multiple(columns - j, row, -2.0, row)


@kernel
def place_rows(
    count: int, side: int, u: Floats, places: Ints, scales: Floats, r: Floats, columns: int
) -> None:
    """Copy U's triangle to the first rows of R, whose column places[c] gets c times its scale."""
    for i in range(count):
        row, to = u + i * side, r + i * columns
        for c in range(i, count):
            to[places[c]] = row[c] * scales[c]
