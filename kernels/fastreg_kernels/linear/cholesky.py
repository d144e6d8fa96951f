"""The Cholesky factor U of a Gram matrix, the digits that it keeps, and a triangle's inverse.

Matrices are stored by rows of `side` floats. Threads take blocks of rows from a team's counter, and
the arithmetic does not depend on which thread has which.
"""

import math
from itertools import product

from ..engine.rank import random_probes
from ..engine.sweep import clear
from ..engine.team import CANCELLED, NEXT, await_turn, fetch_add, pass_on, peek
from ..engine.vectors import add_multiple
from ..jit import Bool, Float, Floats, Ints, kernel, routine, traced
from ..jit.simd import (
    Value,
    Variables,
    fma,
    intrinsic,
    lift,
    loop,
    prefetch,
    shuffle,
    splat,
    sqrt,
    total,
    when,
    where,
    zeros,
)
from ..jit.target import COLUMNS, WIDTH

#: Rows in a block. One of a thousand columns takes half of a second-level cache of 512 kB.
BLOCK_ROWS = 32
#: The rows, and the vectors of each, whose sums fill 16 or 32 registers.
_ROWS, _VECTORS = 4, COLUMNS + 1
_PROBES = 8


@traced
def _has_any(a: Floats, height: int, down: int, depth: int, across: int) -> Bool:
    """Return whether a block holds anything but zeros. Those of a factor's levels often do not."""
    found = Variables([lift(0) != 0])
    for k in loop(0, depth):
        for r in loop(0, where(found[0], 0, height)):
            found[0] |= a[r * down + k * across] != 0.0
    return found[0]


@routine
@traced
def _subtract_product(
    to: Floats,
    pitch: int,
    height: int,
    width: int,
    a: Floats,
    down: int,
    across: int,
    depth: int,
    b: Floats,
    side: int,
) -> None:
    """Subtract A B from a block of rows. A[r, k] is a[r·down + k·across], for k under `depth`."""

    def subtract(c: Value, vectors: int, count: Value | None = None) -> None:
        lanes = range(0, vectors * WIDTH, WIDTH)
        for top in loop(0, height, _ROWS):
            factors = [a + intrinsic("smin", top + r, height - 1) * down for r in range(_ROWS)]
            for r, at in product(range(_ROWS), lanes[:: 8 // WIDTH]):
                prefetch(to.address + 8 * ((top + r) * pitch + c + at + 7))
            sums = [zeros(vectors) for _ in factors]
            for k in loop(0, depth):
                prefetch(b.address + 8 * (k * side + c + lanes.stop + (top & 12) * 2))
                values = [b.load(k * side + c + lane, count=count) for lane in lanes]
                for factor, row in zip(factors, sums, strict=True):
                    entry = factor[k * across]
                    for at, value in enumerate(values):
                        row[at] = fma(value, entry, row[at])
            for r, row in enumerate(sums):
                with when(top + r < height):
                    out = to + ((top + r) * pitch + c)
                    for lane, value in zip(lanes, row, strict=True):
                        out.store(lane, out.load(lane, count=count) - value, count)

    done = Variables([lift(0)])
    with when(_has_any(a, height, down, depth, across)):
        for vectors in _VECTORS, 1:
            for c in loop(done[0], width - (vectors * WIDTH - 1), vectors * WIDTH):
                subtract(c, vectors)
                done[0] = c + vectors * WIDTH
        with when(done[0] < width):
            subtract(done[0], 1, width - done[0])


@routine
def _eliminate_rows(
    count: int, side: int, u: Floats, top: int, height: int, first: int, end: int
) -> None:
    """Take the finished rows from `first` to `end` out of some rows from `top`."""
    above = u + (first * side + top)
    _subtract_product(
        u + top * (side + 1), side, height, count - top, above, 1, side, end - first, above, side
    )


@kernel
def eliminate(count: int, side: int, u: Floats, least: Floats, team: Ints) -> None:
    """Overwrite a Gram matrix's upper triangle with U, and leave junk below it.

    A row whose pivot is not over its entry in `least` becomes zero. The team needs a counter for
    each block, which the blocks below wait for.
    """
    while True:
        start = BLOCK_ROWS * fetch_add(team, NEXT, 1)
        if start >= count:
            return
        end = min(start + BLOCK_ROWS, count)
        for first in range(0, start, BLOCK_ROWS):
            if not await_turn(team, first // BLOCK_ROWS, 1):
                return
            _eliminate_rows(count, side, u, start, end - start, first, first + BLOCK_ROWS)
        for top in range(start, end, _ROWS):
            _eliminate_rows(count, side, u, top, min(_ROWS, end - top), start, top)
            for j in range(top, min(top + _ROWS, end)):
                row = u + j * side
                for k in range(top, j):
                    if u[k * side + j]:
                        add_multiple(count - j, row + j, -u[k * side + j], u + (k * side + j))
                pivot = math.sqrt(row[j]) if row[j] > least[j] else 0.0
                for c in range(j + 1, count):
                    row[c] = row[c] / pivot if pivot else 0.0
                row[j] = pivot
        pass_on(team, start // BLOCK_ROWS, 0)


@kernel
@traced
def greatest_loss(count: int, side: int, u: Floats, squares: Floats, z: Floats) -> Float:
    """Estimate by how much U⁻¹ magnifies errors in a Gram matrix whose diagonal is `squares`.

    That is ‖D U⁻¹‖₂², where D has the columns' lengths. Two steps of the power method find it from
    `engine.rank`'s probes, for which `z` has room. Columns without a pivot are left out.
    """
    norms = zeros(2, _PROBES)

    def divided(j: Value, x: Value) -> Value:
        pivot = u[j * (side + 1)]
        return x * where(pivot > 0.0, 1.0 / pivot, 0.0)

    for j in loop(0, count):
        probes = random_probes(j)
        z.store(j * _PROBES, shuffle(probes, probes, range(_PROBES)) * sqrt(squares[j]))
    for _ in loop(0, 2):
        norms[0] = norms[1] = splat(0.0, _PROBES)
        for j in loop(0, count):
            z.store(j * _PROBES, solved := divided(j, z.load(j * _PROBES, _PROBES)))
            norms[0] = fma(solved, solved, norms[0])
            for i in loop(j + 1, count):
                z.store(i * _PROBES, fma(-solved, u[j * side + i], z.load(i * _PROBES, _PROBES)))
        for back in loop(0, count):
            j = count - 1 - back
            rest = Variables([z.load(j * _PROBES, _PROBES)])
            for i in loop(j + 1, count):
                rest[0] = fma(z.load(i * _PROBES, _PROBES), -u[j * side + i], rest[0])
            z.store(j * _PROBES, divided(j, rest[0]))
        for j in loop(0, count):
            solved = z.load(j * _PROBES, _PROBES)
            norms[1] = fma(solved * squares[j], solved, norms[1])
            z.store(j * _PROBES, solved * squares[j])
    return where(total(norms[0]) == 0.0, 0.0, total(norms[1]) / total(norms[0]))


@routine
def invert_rows(count: int, side: int, u: Floats, inverse: Floats, start: int, out: Floats) -> None:
    """Write the block of `invert` that begins at row `start`."""
    height, x = min(BLOCK_ROWS, count - start), out + start * count
    clear(x, height * count)
    for r in range(height):
        x[r * count + start + r] = 1.0
    for first in range(start, count, BLOCK_ROWS):
        end = min(first + BLOCK_ROWS, count)
        for left in range(first, end, _ROWS):
            right, rows = min(left + _ROWS, end), min(height, left + _ROWS - start)
            for j in range(left, right):
                for r in range(rows):
                    rest = x[r * count + j]
                    for i in range(left, j):
                        rest -= x[r * count + i] * u[i * side + j]
                    x[r * count + j] = rest * inverse[j]
            _substitute(count, side, u, x, rows, left, right, end)
        _substitute(count, side, u, x, height, first, end, count)


@kernel
def invert(count: int, side: int, u: Floats, inverse: Floats, out: Floats, team: Ints) -> None:
    """Write U⁻¹ as rows of `count` floats. `inverse` has 1 / U[j, j], or 0 to leave j out."""
    while not peek(team, CANCELLED):
        start = BLOCK_ROWS * fetch_add(team, NEXT, 1)
        if start >= count:
            return
        invert_rows(count, side, u, inverse, start, out)


@routine
def _substitute(
    count: int, side: int, u: Floats, x: Floats, height: int, first: int, end: int, stop: int
) -> None:
    """Take the solved columns from `first` to `end` of X U = I out of those up to `stop`."""
    known = u + (first * side + end)
    _subtract_product(
        x + end, count, height, stop - end, x + first, count, 1, end - first, known, side
    )
