"""Row steps that sum the products of shifted columns.

A total starts with the number of sums that follow it, for `merge_sums`.
"""

import math

from ..engine.gram import add_gram_in_turn
from ..engine.layout import HOLE, Layout, Tile
from ..engine.sweep import Pass
from ..engine.tiles import column, extra, prefetcher, screen, weigh
from ..jit import Floats, routine, traced
from ..jit.simd import fma, intrinsic, loop, totals, vector, when, where, zeros
from ..jit.target import COLUMNS, WIDTH

# What `pairs_step` sums for a pair of shifted columns x and y, over the rows that have both.
ROWS, X, Y, XX, YY, XY = range(6)
#: Floats for each pair.
MOMENTS = 8
#: Pairs that are summed at once. Each takes eight registers.
_PAIRS = COLUMNS // 2


@routine
def gram_step(layout: Layout, state: Floats, tile: Tile, total: Floats, job: Pass) -> None:
    """Add to the upper triangle of [X y]ᵀ[X y], whose rows have `layout.columns` floats.

    A pipeline's tiles take `job.option` copies of it in turn, which have `layout.filled` rows each.
    """
    if not job.shifted:
        screen(layout, tile)
        weigh(layout, state, tile, layout.filled)
    total[0] = job.size - 1
    add_gram_in_turn(layout, tile, total + 1, layout.filled, job.option)


@traced
def _mark_gaps(layout: Layout, tile: Tile) -> None:
    """Put NaN in the padding and in dropped rows."""
    hole = extra(layout, tile, HOLE)
    for i in loop(where(layout.drop != 0, 0, tile.filled & -WIDTH), tile.rows, WIDTH):
        gaps = where(vector(range(WIDTH)) < tile.filled - i, hole.load(i), math.nan)
        for j in loop(0, layout.filled):
            x = column(layout, tile, j)
            x.store(i, x.load(i) + gaps)


@traced
def _add_pairs(
    layout: Layout, tile: Tile, shifts: Floats, moments: Floats, j: int, first: int, left: int
) -> None:
    """Add the moments of column j with those from `first` on, of which there are `left`."""
    places = [intrinsic("smin", b, left - 1) for b in range(_PAIRS)]
    x, ys = column(layout, tile, j), [column(layout, tile, first + b) for b in places]
    origins = [(shifts[2 * b], shifts[2 * b + 1]) for b in places]
    sums, fetch = [zeros(MOMENTS) for _ in ys], prefetcher(tile, layout.pace)
    for i in loop(0, tile.rows, WIDTH):
        fetch(i)
        a = x.load(i)
        for y, (x_origin, y_origin), s in zip(ys, origins, sums, strict=True):
            b = y.load(i)
            both = (a == a) & (b == b)
            dx, dy = where(both, a - x_origin, 0.0), where(both, b - y_origin, 0.0)
            s[ROWS] = where(both, s[ROWS] + 1.0, s[ROWS])
            s[X], s[Y] = s[X] + dx, s[Y] + dy
            s[XX], s[YY], s[XY] = fma(dx, dx, s[XX]), fma(dy, dy, s[YY]), fma(dx, dy, s[XY])
    for b, s in enumerate(sums):
        with when(b < left):
            moments.store(b * MOMENTS, moments.load(b * MOMENTS, MOMENTS) + totals(list(s)))


@routine
def pairs_step(layout: Layout, state: Floats, tile: Tile, total: Floats, job: Pass) -> None:
    """Add the moments of each column of X with each response or, with none, with X from itself on.

    The state ends at `layout.factor`, where a shift for x and one for y follow for each pair.
    """
    screen(layout, tile)
    _mark_gaps(layout, tile)
    total[0], pair = job.size - 1, 0
    for j in range(layout.intercept, layout.p):
        for first in range(layout.p if layout.k else j, layout.filled, _PAIRS):
            left = min(_PAIRS, layout.filled - first)
            shifts, moments = state + (layout.factor + 2 * pair), total + (1 + MOMENTS * pair)
            _add_pairs(layout, tile, shifts, moments, j, first, left)
            pair += left
