"""The products of a tile's columns with each other, as BLAS's syrk makes them.

A *panel* of four columns stays in the first-level cache while a *band* of earlier columns streams
past it from the second, a few at a time. Each product has a vector register to itself, so that an
addition rounds only the sum of one lane of one tile (Goto and van de Geijn, 2008).
"""

from functools import partial

from ..jit import Floats, routine, traced
from ..jit.simd import (
    Operand,
    Value,
    Variables,
    fma,
    lift,
    loop,
    prefetch,
    repeat,
    shuffle,
    splat,
    totals,
    when,
    zeros,
)
from ..jit.target import COLUMNS, WIDTH
from .layout import PANEL, Layout, Tile
from .team import await_turn, pass_on
from .tiles import column, prefetcher

#: Columns that meet a panel at once. With it they fill 16 or 32 vector registers.
_FEW = 3 * COLUMNS // 2
#: Columns in a band. A full tile's take under half of a second-level cache of 512 kB.
_BAND = 72
#: Rows that are read at a time. A tile takes few enough turns for the CPU to foresee the last.
GRAM_ROWS = max(2 * WIDTH, 8)
#: The most copies of the matrix in a pipeline.
MOST_COPIES = 8


def _count_strips(layout: Layout) -> int:
    """Return a bound on the pairs of a band and a panel."""
    return (2 + layout.columns // _BAND) * (1 + layout.columns // PANEL)


_strips = routine(_count_strips)


def gram_gates(layout: Layout) -> int:
    """Return the counters that a pipeline needs: one for each strip of each copy, and one more."""
    return 1 + MOST_COPIES * _count_strips(layout)


def _totals(sums: list[Value]) -> Value:
    """Do `totals` for four vectors. AVX2 adds neighbouring lanes slowly, so it does that once."""
    if WIDTH != PANEL:
        return totals(sums)
    pairs = sums[::2], sums[1::2]
    a, b = (shuffle(x, y, [0, 1, 6, 7]) + shuffle(x, y, [2, 3, 4, 5]) for x, y in pairs)
    return shuffle(a, b, [0, 4, 2, 6]) + shuffle(a, b, [1, 5, 3, 7])


def _add_block(
    layout: Layout,
    tile: Tile,
    gram: Floats,
    pace: int,
    top: Operand,
    height: int,
    left: int | None,
) -> None:
    """Add the products of `height` columns with a panel or, if there is none, with each other."""
    xs = [column(layout, tile, top + a) for a in range(height)]
    ys = xs if left is None else [column(layout, tile, left + b) for b in range(PANEL)]
    pairs = [(a, b) for b in range(len(ys)) for a in range(b + 1 if left is None else height)]
    rows = [
        gram + ((top + a) * layout.columns + (top if left is None else left)) for a in range(height)
    ]
    for row in rows:
        prefetch(row.address + 8 * (PANEL - 1))
    sums, fetch = zeros(len(pairs)), prefetcher(tile, pace)
    for start in loop(0, tile.rows, GRAM_ROWS):
        for offset in range(0, GRAM_ROWS, WIDTH):
            i = start + offset
            if offset % 8 == 0:  # once for each cache line at the greatest pace
                fetch(i)
            first = [x.load(i) for x in xs]
            second = first if left is None else [y.load(i) for y in ys]
            for at, (a, b) in enumerate(pairs):
                sums[at] = fma(first[a], second[b], sums[at])
    found = dict(zip(pairs, sums, strict=True))
    for a, row in enumerate(rows):
        products = _totals([found.get((a, b), splat(0.0)) for b in range(PANEL)])
        if len(ys) == PANEL:
            row.store(0, row.load(0, PANEL) + products)
        else:  # The next entries may be another thread's just now.
            for b in range(a, len(ys)):
                row[b] += products[b]


@traced
def _add_strip(
    layout: Layout, tile: Tile, gram: Floats, pace: int, top: int, end: int, left: int
) -> None:
    """Add the products of the columns from `top` to `end` with the panel at `left`."""
    at = Variables([lift(top)])

    def fits(height: int) -> Value:
        # One column alone would leave the adders waiting, so 4 is done as 2 + 2 and not 3 + 1.
        return (end - at[0] >= height) & ((end - at[0] != 4) | (height != 3))

    for height in sorted({_FEW, _FEW * 2 // 3, 2, 1}, reverse=True):
        for _ in repeat(partial(fits, height)):
            _add_block(layout, tile, gram, pace, at[0], height, left)
            at[0] += height


@traced
def _add_corner(layout: Layout, tile: Tile, gram: Floats, pace: int, top: int, size: int) -> None:
    """Add the products of up to four columns with each other."""
    for height in range(1, PANEL + 1):
        with when(size == height):
            _add_block(layout, tile, gram, pace, top, height, None)


@routine
def add_gram(layout: Layout, tile: Tile, gram: Floats, count: int) -> None:
    """Add the products of a tile's first `count` columns to the upper triangle of a matrix.

    The matrix has `count` rows of `layout.columns` floats. In a pipeline it uses the gates from 1.
    """
    add_gram_in_turn(layout, tile, gram, count, 1)


@routine
def add_gram_in_turn(layout: Layout, tile: Tile, gram: Floats, count: int, copies: int) -> None:
    """Do `add_gram` to one of several copies of the matrix, which a pipeline's tiles take in turn.

    A thread then waits only for a tile that was started long before its own.
    """
    own, turn, pace = max(tile.turn, 0) % copies, tile.turn // copies, 1
    gram, gate = gram + own * count * layout.columns, 1 + own * _strips(layout)
    while pace < 8 and pace * count < 8 * 2 * PANEL * _FEW:  # to spread the next tile over this one
        pace *= 2
    # Panels are counted back from the last column, so the first may start before column 0.
    for top in range(-(-count % PANEL), count, _BAND):
        for left in range(top, count, PANEL):
            if not await_turn(tile.team, gate, turn):
                return
            _add_strip(layout, tile, gram, pace, max(top, 0), min(top + _BAND, left), left)
            if left < top + _BAND:
                _add_corner(layout, tile, gram, pace, max(left, 0), PANEL + min(left, 0))
            pass_on(tile.team, gate, turn)
            gate += 1
