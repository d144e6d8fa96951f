"""Triangular solves with R: for every row of a tile at once, and for a single vector.

`inverse` holds 1 / R[j, j], with 0 for aliased and padding columns, which then solve to 0.
"""

from ..jit import Floats, Ints, kernel, traced
from ..jit.simd import Value, Variables, dot, fma, intrinsic, loop, total, when, zeros
from ..jit.target import COLUMNS, WIDTH
from .layout import PANEL, Layout
from .tiles import fetch_ahead
from .vectors import add_multiple


@traced
def _substitute(
    x: Floats,
    stride: int,
    rows: int,
    r: Floats,
    down: int,
    across: int,
    inverse: Floats,
    step: int,
    size: int,
    ahead: Ints,
) -> None:
    """Replace X by X R⁻¹ by forward substitution, a panel of columns at a time."""
    lanes = range(0, COLUMNS * WIDTH, WIDTH)
    for i in loop(0, rows, COLUMNS * WIDTH):
        for first in loop(0, size, PANEL):
            block = [x + ((first + a) * stride + i) for a in range(PANEL)]
            sums = [Variables(part.load(lane) for lane in lanes) for part in block]
            entries = [r + (first + a) * across for a in range(PANEL)]
            for j in loop(0, first):
                solved = [x.load(j * stride + i + lane) for lane in lanes]
                for a in range(PANEL):
                    entry = -entries[a][j * down]
                    for b in range(COLUMNS):
                        sums[a][b] = fma(solved[b], entry, sums[a][b])
            for a in range(PANEL):
                above = [-entries[a][(first + earlier) * down] for earlier in range(a)]
                for b, lane in enumerate(lanes):
                    terms = zip((part[b] for part in sums), above, strict=False)
                    sums[a][b] = dot(terms, sums[a][b]) * inverse[(first + a) * step]
                    block[a].store(lane, sums[a][b])
                    fetch_ahead(ahead, first + a, i + lane)


@kernel
def solve_rows(
    layout: Layout, state: Floats, x: Floats, stride: int, rows: int, transposed: bool, ahead: Ints
) -> None:
    """Replace X, stored by columns with `rows` a multiple of 32, by X R⁻¹ or X R⁻ᵀ.

    `ahead` is a tile's list to prefetch, or two zeros.
    """
    r, inverse, size = state + layout.factor, state + layout.inverse, layout.pivots
    down, across, step = layout.columns, 1, 1
    if transposed:  # Read backwards, Rᵀ is upper triangular too.
        last = size - 1
        x, r, inverse = x + last * stride, r + last * (down + 1), inverse + last
        stride, down, across, step = -stride, -1, -down, -1
    _substitute(x, stride, rows, r, down, across, inverse, step, size, ahead)


@kernel
def unshift(layout: Layout, state: Floats, inverse: Floats) -> None:
    """Make R⁻¹, as p rows, that of the columns as given: only the intercept's row changes."""
    for i in range(1, layout.p * layout.intercept):
        add_multiple(layout.p, inverse, -state[layout.shift + i], inverse + i * layout.p)


def _whole_vectors(start: Value, stop: int) -> Value:
    """Return where to change from scalars to vectors.

    Values that have just been stored singly would stall a wide load.
    """
    return stop - (intrinsic("smax", -start + (stop - WIDTH), 0) & -WIDTH)


@traced
def solve_transposed(layout: Layout, state: Floats, x: Floats) -> None:
    """Replace x by R⁻ᵀx."""
    for j in loop(0, layout.p):
        row, solved = state + (layout.factor + j * layout.columns), x[j] * state[layout.inverse + j]
        x[j] = solved
        vectors = _whole_vectors(j + 1, layout.p)
        for i in loop(j + 1, vectors):
            x[i] = fma(-solved, row[i], x[i])
        for i in loop(vectors, layout.p, WIDTH):
            x.store(i, fma(-solved, row.load(i), x.load(i)))


@traced
def solve(layout: Layout, state: Floats, x: Floats) -> None:
    """Replace x by R⁻¹x."""
    for back in loop(0, layout.p):
        j = layout.p - 1 - back
        row, rest = state + (layout.factor + j * layout.columns), Variables([x[j]])
        vectors = _whole_vectors(j + 1, layout.p)
        with when(vectors < layout.p):
            sums = zeros(1)
            for i in loop(vectors, layout.p, WIDTH):
                sums[0] = fma(row.load(i), x.load(i), sums[0])
            rest[0] -= total(sums[0])
        for i in loop(j + 1, vectors):
            rest[0] = fma(-row[i], x[i], rest[0])
        x[j] = rest[0] * state[layout.inverse + j]
