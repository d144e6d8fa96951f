"""Dense algebra on the Gram matrix of the sparse columns, whose rows have `side` floats.

Factors make that matrix diagonal in large parts, so zeros are skipped. If it is wholly diagonal,
`side` may be 0: its rows then share one run of floats, in which each has its own entry alone.
"""

import math
from collections.abc import Iterator

from ..engine.sweep import clear
from ..engine.vectors import add_multiple
from ..jit import Bool, Floats, Ints, kernel, routine, traced
from ..jit.simd import (
    Operand,
    Value,
    Variables,
    any_of,
    fma,
    intrinsic,
    lift,
    loop,
    when,
    where,
    zeros,
)
from ..jit.target import COLUMNS, WIDTH

#: Rows that `eliminate` finishes in one call.
PANEL = 64
_ROWS = 4
#: Entries that are tested for zero together.
_RUN = 16


@traced
def _is_needed(u: Floats, side: int, first: int, end: int, top: int, count: int) -> Bool:
    """Return whether the finished rows have anything but zeros above the four from `top`."""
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
    """Compute one panel of the Cholesky factor in the upper triangle, leaving junk below it.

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


def _nonzeros(row: Floats, first: Operand, end: Operand) -> Iterator[Value]:
    """Loop, in traced code, over the places in that part of a row that do not hold 0."""
    for start in loop(first, end, _RUN):
        with when(any_of(row.load(start, _RUN, end - start) != 0.0)):
            for c in loop(start, intrinsic("smin", start + _RUN, end)):
                with when(row[c] != 0.0):
                    yield c


@routine
@traced
def _substitute(row: Floats, j: int, end: int, pitch: int, table: Floats, transposed: bool) -> None:
    """Take row j of the table out of the later ones, or those out of it."""
    for i in _nonzeros(row, j + 1, end):
        to, other = (table + where(transposed, a, b) * pitch for a, b in ((i, j), (j, i)))
        for c in loop(0, pitch, WIDTH):
            left = pitch - c
            to.store(c, fma(other.load(c, count=left), -row[i], to.load(c, count=left)), left)


@kernel
def solve(count: int, side: int, u: Floats, pitch: int, table: Floats, transposed: bool) -> None:
    """Replace a table by U⁻¹ or U⁻ᵀ times it. The rows of zero pivots become zero."""
    for step in range(count):
        j = step if transposed else count - 1 - step
        row, own, end = u + j * side, table + j * pitch, count if side else j + 1
        if not transposed:
            _substitute(row, j, end, pitch, table, False)
        for c in range(pitch):
            own[c] = own[c] / row[j] if row[j] else 0.0
        if transposed:
            _substitute(row, j, end, pitch, table, True)


@routine
@traced
def _reflect(a: Floats, b: Floats, count: int, cos: float, sin: float) -> None:
    """Apply a Givens reflection to two rows. Unlike a rotation, it mostly keeps pivots positive."""
    for first, end, left in (0, count & -WIDTH, None), (count & -WIDTH, count, count & WIDTH - 1):
        for c in loop(first, end, WIDTH):
            x, y = a.load(c, count=left), b.load(c, count=left)
            a.store(c, fma(cos, x, y * sin), left)
            b.store(c, fma(sin, x, -y * cos), left)


@kernel
def raise_column(r: Floats, columns: int, j: int, bottom: int, full: int) -> None:
    """Bring column j's entries, from row `bottom` up, into row j. Earlier columns are finished.

    The columns from `full` to `bottom` have nothing below the diagonal.
    """
    for i in range(bottom, j, -1):
        upper, lower = r + (i - 1) * columns, r + i * columns
        length = math.hypot(upper[j], lower[j])
        if length:
            cos, sin = upper[j] / length, lower[j] / length
            _reflect(upper + j, lower + j, min(full, i - 1) - j, cos, sin)
            _reflect(upper + (i - 1), lower + (i - 1), columns - (i - 1), cos, sin)
        lower[j] = 0.0


@kernel
def make_positive(r: Floats, columns: int, rows: int) -> None:
    """Change the signs of rows, so that the diagonal is not negative."""
    for j in range(rows):
        row = r + (j * columns + j)
        if row[0] < 0:
            add_multiple(columns - j, row, -2.0, row)


@kernel
@traced
def place_rows(
    count: int, side: int, u: Floats, places: Ints, scales: Floats, r: Floats, columns: int,
    first: int, end: int, sums: Floats,
) -> None:  # fmt: skip
    """Make U's triangle the first rows of R, whose column places[c] gets c times its scale.

    `sums` gets the sum of U's columns from `first` to `end`.
    """
    for i in loop(0, count):
        row, to, summed = u + i * side, r + i * columns, Variables([lift(0.0)])
        clear(to, columns)
        for c in _nonzeros(row, i, where(side != 0, count, i + 1)):
            to[places[c]] = row[c] * scales[c]
            summed[0] += where((c >= first) & (c < end), row[c], 0.0)
        sums[i] = summed[0]
