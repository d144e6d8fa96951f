"""The QR update, which replaces R by the triangular factor of [R; tile] (Householder, 1958).

Reflector j has one entry in R, at α = R[j, j], and the tile's column v as the rest. With
ν = √(α² + v·v), it maps a later column (r, c), where s = v·c, to

    r′ = r + (s − δ r) / ν        δ = ν − α = v·v / (ν + α)
    c′ = c − v (r + r′) / (ν + α)

The sign is chosen to keep R's diagonal positive, so each tile adds a small term to R and costs one
rounding. Four reflectors are applied together, from their dot products with each other, much as in
the compact WY form (Schreiber and Van Loan, 1989).

The order is left-looking: a few columns stay in the first-level cache while the reflectors, which
are only read, stream past them. The arithmetic is the same for any order of blocks and threads.
"""

from functools import reduce
from operator import add

from ..jit import Floats, routine, traced
from ..jit.simd import (
    Value,
    at_least,
    at_most,
    dot,
    fma,
    lift,
    loop,
    prefetch,
    sqrt,
    totals,
    vector,
    when,
    where,
    zeros,
)
from ..jit.target import COLUMNS, WIDTH
from .layout import COUNTS, NOTE, PANEL, ROW_BLOCK, SPAN, Layout, Tile
from .team import await_turn, pass_on
from .tiles import column, prefetcher

#: Columns in a cache block. Two blocks of a full tile fit the second-level cache.
GROUP = 64
#: Below this, v·v is rounding left by a dependent column. Callers keep norms above 1e-60.
_TINY = 1e-200
# What `tile.notes` keeps of a reflector: dot products with the earlier ones in its panel, then:
_GAIN, _INVERSE, _GROWTH = PANEL, PANEL + 1, PANEL + 2


def gates(layout: Layout) -> int:
    """Return the counters that a pipeline needs: one for each block of R, and one more."""
    return 1 + -(-layout.pivots // GROUP) * -(-layout.columns // GROUP)


def _reflect(r: Value, s: Value, gain: Value, inverse: Value, growth: Value) -> tuple[Value, Value]:
    """Return r′, and the multiple of v to add to c."""
    return fma(fma(-growth, r, s), inverse, r), fma(gain, s, -inverse * r)


@traced
def _factor_panel(layout: Layout, tile: Tile, r: Floats, first: int) -> None:
    """Make four reflectors. Each sweep applies one and takes the dot products of the next."""
    x = [column(layout, tile, first + a) for a in range(PANEL)]
    lanes, real = vector(range(PANEL)), layout.p + layout.k - first

    def reflector(j: int, update: list[Value]) -> None:
        sums, fetch = [zeros(PANEL) for _ in range(COLUMNS // 2)], prefetcher(tile, layout.pace)
        for top in loop(0, tile.rows, len(sums) * WIDTH):
            for part, partial in enumerate(sums):
                i = top + part * WIDTH
                fetch(i)
                c = [x[a].load(i) for a in range(PANEL)]
                for a, multiple in enumerate(update, j):
                    c[a] = fma(c[j - 1], multiple, c[a])
                    x[a].store(i, c[a])
                for a in range(PANEL):
                    partial[a] = fma(c[j], c[a], partial[a])
        s = totals([reduce(add, (part[a] for part in sums)) for a in range(PANEL)])
        row, note = r + (first + j) * layout.columns + first, tile.notes + (first + j) * NOTE
        old = row.load(0, PANEL)
        alpha, idle = old[j], s[j] < _TINY
        norm = sqrt(fma(alpha, alpha, s[j]))
        inverse, share = where(idle, 0.0, 1.0 / norm), where(idle, 0.0, 1.0 / (norm + alpha))
        gain, growth = -inverse * share, s[j] * share
        new, multiples = _reflect(old, s, gain, inverse, growth)
        row.store(0, where(lanes > j, new, where(lanes == j, alpha + growth, 0.0)))
        note.store(0, s)
        note[_GAIN], note[_INVERSE], note[_GROWTH] = gain, inverse, growth
        if j + 1 < PANEL:
            with when(j + 1 < real):  # Padding needs no reflector.
                reflector(j + 1, [multiples[a] for a in range(j + 1, PANEL)])

    reflector(0, [])


def _find_multiples(
    layout: Layout, tile: Tile, r: Floats, first: int, left: int, width: int, out: Floats
) -> None:
    """Update R's part of some columns, and note what multiple of each v their tile parts need."""
    v = [column(layout, tile, first + a) for a in range(PANEL)]
    c = [column(layout, tile, left + b) for b in range(width)]
    rows = [r + (first + a) * layout.columns + left for a in range(PANEL)]
    for row in rows:
        prefetch(row.address)
    sums, fetch = zeros(PANEL * width), prefetcher(tile, layout.pace)
    for i in loop(0, tile.rows, WIDTH):
        fetch(i)
        vs = [x.load(i) for x in v]
        for b in range(width):
            value = c[b].load(i)
            for a in range(PANEL):
                sums[a * width + b] = fma(vs[a], value, sums[a * width + b])

    multiples: list[Value] = []
    for a, row in enumerate(rows):
        note = tile.notes + (first + a) * NOTE
        s = totals([sums[a * width + b] for b in range(width)])
        s = dot(((note[earlier], m) for earlier, m in enumerate(multiples)), s)
        old = row.load(0, width)
        new, multiple = _reflect(old, s, note[_GAIN], note[_INVERSE], note[_GROWTH])
        row.store(0, new)
        out.store(a * SPAN, multiple)
        multiples.append(multiple)


def _add_multiples(
    layout: Layout, tile: Tile, first: int, left: int, width: int, multiples: Floats
) -> None:
    """Apply a panel's reflectors to the tile's part of some columns, given their multiples."""
    v = [column(layout, tile, first + a) for a in range(PANEL)]
    c = [column(layout, tile, left + b) for b in range(width)]
    weights = [[multiples[a * SPAN + b] for a in range(PANEL)] for b in range(width)]
    fetch = prefetcher(tile, layout.pace)
    for i in loop(0, tile.rows, WIDTH):
        fetch(i)
        vs = [x.load(i) for x in v]
        for b in range(width):
            c[b].store(i, dot(zip(vs, weights[b], strict=True), c[b].load(i)))


@traced
def _apply_panel(layout: Layout, tile: Tile, r: Floats, first: int, target: int, span: int) -> None:
    """Apply the four reflectors from `first` to the real ones of `span` columns from `target`.

    All dot products come first, so that the CPU can finish one group's while it starts the next.
    """
    real = at_most(at_least(lift(layout.p + layout.k - target), 0), span)
    wide = (real + 1) & -PANEL if COLUMNS == PANEL else 0
    groups = [(0, wide, PANEL)] * (COLUMNS == PANEL) + [(wide, real, 2)]
    multiples = tile.notes + layout.pivots * NOTE
    for start, stop, width in groups:
        for at in loop(start, stop, width):
            _find_multiples(layout, tile, r, first, target + at, width, multiples + at)
    for start, stop, width in groups:
        for at in loop(start, stop, width):
            _add_multiples(layout, tile, first, target + at, width, multiples + at)


@traced
def _add_squares(layout: Layout, tile: Tile, tails: Floats, first: int) -> None:
    """Add the sums of squares of four responses past the last panel, which need no reflectors."""
    sums = zeros(PANEL)
    for i in loop(0, tile.rows, WIDTH):
        for a in range(PANEL):
            x = column(layout, tile, first + a).load(i)
            sums[a] = fma(x, x, sums[a])
    tails.store(first, tails.load(first, PANEL) + totals(list(sums)))


@routine
def qr_update(layout: Layout, tile: Tile, total: Floats) -> None:
    """Update the factor in `total` with the rows of a tile, which are overwritten."""
    pivots, gate = layout.pivots, 1
    for left in range(0, layout.columns, GROUP):
        right = min(left + GROUP, layout.columns)
        for top in range(0, min(right, pivots), GROUP):
            if not await_turn(tile.team, gate, tile.turn):
                return
            bottom = min(top + GROUP, pivots)
            for target in range(left, right, PANEL):
                # A span takes the reflectors before it together, and then its own in turn.
                start = target & -SPAN
                span = SPAN if start == target else PANEL
                since = top if start == target else max(top, start)
                for first in range(since, min(bottom, target), PANEL):
                    _apply_panel(layout, tile, total, first, target, span)
                if target < bottom:
                    _factor_panel(layout, tile, total, target)
                elif bottom == pivots:
                    _add_squares(layout, tile, total + layout.tails, target)
            pass_on(tile.team, gate, tile.turn)
            gate += 1


@traced
def _load_rows(layout: Layout, tile: Tile, r: Floats) -> None:
    """Copy rows of another factor into a tile."""
    for j in loop(0, layout.columns):
        x = column(layout, tile, j)
        for i in loop(0, tile.filled):
            x[i] = r[i * layout.columns + j]
        for i in loop(tile.filled, tile.rows):
            x[i] = 0.0


@routine
def merge_factors(layout: Layout, spare: Tile, total: Floats, other: Floats) -> None:
    """Make `total` the factor of both sets of rows, by updating it with the other's R."""
    for first in range(0, layout.pivots, layout.height):
        filled = min(layout.height, layout.pivots - first)
        rows = (filled + ROW_BLOCK - 1) & -ROW_BLOCK
        tile = Tile(spare.data, 0, filled, rows, 0, spare.notes, spare.ahead, spare.team, -1)
        _load_rows(layout, tile, other + first * layout.columns)
        qr_update(layout, tile, total)
    for i in range(layout.tails, layout.counts + COUNTS):
        total[i] += other[i]
