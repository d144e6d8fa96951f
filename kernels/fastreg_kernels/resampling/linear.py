"""Least squares for a resample in each lane, on rows that the whole fit has whitened.

With Z = √W X R⁻¹, the whole fit's weighted residuals e and a resample's counts C, the coefficients
move by R⁻¹ (ZᵀC Z)⁻¹ ZᵀC e. The design's condition is all in R: ZᵀC Z is near the identity, so the
normal equations lose nothing. A resample for which it is not is reported, and is fitted by QR.
"""

from ..engine.layout import PANEL
from ..engine.sweep import clear
from ..jit import Floats, kernel, traced
from ..jit.simd import (
    Value,
    Variables,
    at_most,
    fma,
    loop,
    splat,
    transpose,
    zeros,
)
from ..jit.target import COLUMNS, WIDTH

#: Rows whose counts and values stay in the first-level cache together.
_TILE = 128


def work_size(width: int) -> int:
    """Return the floats that `solve_resamples` needs for its work."""
    return (_TILE + width * width) * WIDTH


@traced
def _to_lanes(rows: int, filled: int, counts: Floats, tile: Floats) -> None:
    """Transpose some rows' counts, so that each row has a vector with a lane for each resample."""
    for i in loop(0, filled, WIDTH):
        square = [counts.load(lane * rows + i, count=filled - i) for lane in range(WIDTH)]
        for a, row in enumerate(transpose(square)):
            tile.store((i + a) * WIDTH, row)


@traced
def _add_products(filled: int, p: int, width: int, z: Floats, tile: Floats, gram: Floats) -> None:
    """Add to the first p rows of [Z, e]ᵀ C [Z, e], from the diagonal on."""

    def add_block(top: Value, left: Value, pairs: list[tuple[int, int]]) -> None:
        sums = zeros(len(pairs))
        for i in loop(0, filled):
            row, count = z + i * width, tile.load(i * WIDTH)
            scaled = [count * row[top + a] for a in range(COLUMNS)]
            for at, (a, b) in enumerate(pairs):
                sums[at] = fma(scaled[a], row[left + b], sums[at])
        for at, (a, b) in enumerate(pairs):
            place = ((top + a) * width + left + b) * WIDTH
            gram.store(place, gram.load(place) + sums[at])

    whole = [(a, b) for a in range(COLUMNS) for b in range(PANEL)]
    for top in loop(0, p, COLUMNS):
        diagonal = top & -PANEL
        add_block(top, diagonal, [(a, b) for a, b in whole if b >= a])
        for left in loop(diagonal + PANEL, width, PANEL):
            add_block(top, left, whole)


@traced
def _eliminate(p: int, k: int, width: int, gram: Floats, out: Floats) -> None:
    """Solve each lane's normal equations by Gaussian elimination, and note its least pivot."""

    def entry(i: Value, j: Value) -> Value:
        return gram.load((i * width + j) * WIDTH)

    least = Variables([splat(1.0)])
    for j in loop(0, p):
        least[0] = at_most(least[0], entry(j, j))
        for i in loop(j + 1, p):
            multiple = -entry(j, i) / entry(j, j)
            for c in loop(i, p + k):
                gram.store((i * width + c) * WIDTH, fma(multiple, entry(j, c), entry(i, c)))
    out.store(k * p * WIDTH, least[0])
    for response in loop(0, k):
        moves = out + response * p * WIDTH
        for back in loop(0, p):
            j = p - 1 - back
            rest = Variables([entry(j, p + response)])
            for i in loop(j + 1, p):
                rest[0] = fma(-entry(j, i), moves.load(i * WIDTH), rest[0])
            moves.store(j * WIDTH, rest[0] / entry(j, j))


@kernel
def solve_resamples(
    rows: int, p: int, k: int, width: int, z: Floats, counts: Floats, work: Floats, out: Floats
) -> None:
    """Write the changes in the coefficients for WIDTH resamples, whose `counts` are in rows.

    `z` is [Z, e] by rows, padded to a `width` that PANEL divides.

    `out` gets a vector for each of the k × p moves before R⁻¹, and then one for the least pivot.
    """
    gram = work + _TILE * WIDTH
    clear(gram, width * width * WIDTH)
    for first in range(0, rows, _TILE):
        filled = min(_TILE, rows - first)
        _to_lanes(rows, filled, counts + first, work)
        _add_products(filled, p, width, z + first * width, work, gram)
    _eliminate(p, k, width, gram, out)
