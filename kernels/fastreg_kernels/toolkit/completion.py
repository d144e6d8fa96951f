"""A matrix that is held as a product of two thin factors, and is known at some entries."""

from ..jit import Floats, Ints, kernel, routine, traced
from ..jit.simd import fma, loop, total, zeros
from ..jit.target import WIDTH

#: The rows of a factor that `refit_rows` reads are padded with zeros to a multiple of this.
BLOCK = 4
#: This share is added to the diagonal, so that what a row's entries do not determine stays put.
_DAMPING = 1e-13


@kernel
@traced
def product_entries(
    count: int, rows: Ints, columns: Ints, width: int, left: Floats, right: Floats, out: Floats
) -> None:
    """Write the entries of left·rightᵀ at `count` places. Both have rows of `width` floats."""
    for e in loop(0, count):
        a, b, sums = left + rows[e] * width, right + columns[e] * width, zeros(1)
        for j in loop(0, width, WIDTH):
            sums[0] = fma(a.load(j, count=width - j), b.load(j, count=width - j), sums[0])
        out[e] = total(sums[0])


@routine
@traced
def _normal_equations(
    count: int, places: Ints, values: Floats, width: int, other: Floats, out: Floats
) -> None:
    """Write ZᵀZ from its diagonal blocks up, and then Zᵀ·values, for some rows Z of `other`."""
    for top in loop(0, width, BLOCK):
        for j in loop(top, width, BLOCK):
            sums = zeros(BLOCK + 1, BLOCK)
            for e in loop(0, count):
                row = other + places[e] * width
                part = row.load(j, BLOCK)
                for a in range(BLOCK):
                    sums[a] = fma(part, row[top + a], sums[a])
                sums[BLOCK] = fma(part, values[e], sums[BLOCK])
            for a in range(BLOCK):
                out.store((top + a) * width + j, sums[a])
            out.store(width * width + j, sums[BLOCK])


@kernel
def refit_rows(
    first: int,
    end: int,
    starts: Ints,
    places: Ints,
    values: Floats,
    rank: int,
    width: int,
    other: Floats,
    own: Floats,
    relaxation: float,
    gram: Floats,
) -> float:
    """Fit rows of one factor to their entries, and return the fall in the sum of squares.

    Row i has the entries from starts[i] to starts[i + 1], whose `places` are rows of the `other`
    factor. Each step is multiplied by the `relaxation`. `gram` has room for `width` + 1 rows.
    """
    fall, step = 0.0, gram + width * width
    for i in range(first, end):
        at, u = starts[i], own + i * width
        _normal_equations(starts[i + 1] - at, places + at, values + at, width, other, gram)
        for a in range(rank):
            for c in range(rank):
                step[a] -= gram[min(a, c) * width + max(a, c)] * u[c]
            gram[a * width + a] = gram[a * width + a] * (1 + _DAMPING) + 1e-300
        for a in range(rank):  # Gaussian elimination, which leaves the pivots' reciprocals
            row = gram + a * width
            row[a] = 1 / row[a] if row[a] > 0 else 0.0
            fall += step[a] * row[a] * step[a]
            for b in range(a + 1, rank):
                factor = row[b] * row[a]
                step[b] -= factor * step[a]
                for c in range(b, rank):
                    gram[b * width + c] -= factor * row[c]
        for a in range(rank - 1, -1, -1):
            for c in range(a + 1, rank):
                step[a] -= gram[a * width + c] * step[c]
            step[a] *= gram[a * width + a]
            u[a] += relaxation * step[a]
    return fall * relaxation * (2 - relaxation)
