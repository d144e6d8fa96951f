"""Dense algebra on the Gram matrix of the sparse columns, whose rows have `side` floats.

Factors make that matrix diagonal in large parts, so zeros are skipped. If it is wholly diagonal,
`side` may be 0: its rows then share one run of floats, in which each has its own entry alone.
"""

import math
from collections.abc import Iterator

from ..engine.sweep import clear
from ..engine.vectors import add_multiple
from ..jit import Floats, Ints, kernel, routine, traced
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
)
from ..jit.target import WIDTH

#: Entries that are tested for zero together.
_RUN = 16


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
    count: int,
    side: int,
    u: Floats,
    places: Ints,
    scales: Floats,
    r: Floats,
    columns: int,
    first: int,
    end: int,
    sums: Floats,
) -> None:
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
