"""Row steps that work in the basis of a fit's components.

They need no R, so their state ends at `layout.factor`. There follow the header below and the
*basis*: a matrix with a row for each design column, which takes a shifted row to its components.
Each matrix is stored as panels of PANEL columns, one after the other.
"""

from collections.abc import Iterator

from ..engine.layout import HIGH, HOLE, OFFSET, PANEL, ROW_BLOCK, WEIGHT, Layout, Tile
from ..engine.sweep import Pass
from ..engine.tiles import column, extra, fetch_ahead, screen, weigh
from ..engine.vectors import add_multiple
from ..jit import Floats, Ints, routine, traced
from ..jit.simd import (
    I64,
    Value,
    Variables,
    any_of,
    fma,
    lift,
    loop,
    splat,
    total,
    totals,
    when,
    where,
    zeros,
)
from ..jit.target import COLUMNS, WIDTH
from ..linear.rows import write_plane

# The header: the numbers of components and of penalties, and the least 1 − leverage that is not 0.
COMPONENTS, PENALTIES, SATURATED = range(3)
#: Below this, 1 − leverage has too few digits for a row's error.
CANCELLED = 1e-8
HEADER = 3

_LANES = range(0, COLUMNS * WIDTH, WIDTH)
_ROWS = COLUMNS * WIDTH


def scratch_size(columns: int, components: int, penalties: int) -> int:
    """Return the floats that `leave_one_out_step` needs after its sums, from padded counts."""
    return ROW_BLOCK * (2 * components + 2 + penalties + 1) + columns


def _panel_product(
    x: Floats, stride: Value | int, count: Value | int, panel: Floats, picks: Ints | None = None
) -> list[Variables]:
    """Return a few rows of x times a panel, from its first `count` columns or those in `picks`."""
    sums = [zeros(COLUMNS) for _ in range(PANEL)]
    for place in loop(0, count):
        j = place if picks is None else picks[place]
        values = [x.load(j * stride + lane) for lane in _LANES]
        for a, part in enumerate(sums):
            entry = panel[j * PANEL + a]
            for b, value in enumerate(values):
                part[b] = fma(value, entry, part[b])
    return sums


def _entries(sums: list[Variables]) -> Iterator[tuple[int, int, Value]]:
    """Yield each vector of a `_panel_product`, after its column and its first row."""
    for a, part in enumerate(sums):
        for lane, value in zip(_LANES, part, strict=True):
            yield a, lane, value


@traced
def _write_scores(layout: Layout, state: Floats, tile: Tile, out: Floats) -> None:
    header, hole = state + layout.factor, extra(layout, tile, HOLE)
    count = header[COMPONENTS].cast("fptosi", I64)
    for j in loop(0, layout.p):
        x, shift = column(layout, tile, j), state[layout.shift + j]
        for i in loop(0, tile.rows, WIDTH):
            x.store(i, x.load(i) - shift)
    for i in loop(0, tile.filled, _ROWS):
        for first in loop(0, count, PANEL):
            panel = header + (HEADER + first * layout.p)
            for a, lane, value in _entries(
                _panel_product(tile.data + i, layout.stride, layout.p, panel)
            ):
                at = (first + a) * tile.extent + tile.first + i + lane
                left = where(first + a < count, tile.filled - i - lane, 0)
                score = value + hole.load(i + lane)
                with when(left >= WIDTH):  # Masked stores are slow on AMD's AVX2.
                    out.store(at, score)
                with when((left > 0) & (left < WIDTH)):
                    out.store(at, score, left)


@routine
def scores_step(layout: Layout, state: Floats, tile: Tile, out: Floats, _: Pass) -> None:
    """Write a plane for each component."""
    screen(layout, tile)
    _write_scores(layout, state, tile, out)


@routine
def copy_step(layout: Layout, _state: Floats, tile: Tile, out: Floats, _: Pass) -> None:
    """Write a plane for each column of the design and of y − offset, and one for the weights.

    A dropped row is NaN in all of them.
    """
    screen(layout, tile)
    for j in range(layout.p + layout.k + 1):
        x = column(layout, tile, j if j < layout.p + layout.k else layout.columns + WEIGHT)
        if layout.p <= j < layout.p + layout.k:
            add_multiple(tile.rows, x, -1.0, extra(layout, tile, OFFSET))
        write_plane(layout, tile, x, 1.0, 0, out + j * tile.extent)


@traced
def _add_deleted_errors(layout: Layout, state: Floats, tile: Tile, sums: Floats) -> None:
    """Add a tile's squared errors, by the formula in `leave_one_out_step`."""
    header = state + layout.factor
    count, penalties = (header[at].cast("fptosi", I64) for at in (COMPONENTS, PENALTIES))
    basis = header + HEADER
    shrinkage = basis + layout.p * count
    block = (count + 1) * penalties
    u = sums + (penalties + 1)
    u += (-u.address & 63) >> 3
    squares = u + (count + 1) * _ROWS
    gains = squares + (count + 1) * _ROWS
    picks, saturated = (gains + penalties * _ROWS).as_ints(), extra(layout, tile, HIGH)

    def find_components(i: Value) -> None:
        picked = Variables([lift(0)])
        for j in loop(0, layout.p):  # In so few rows, most indicators of a factor are all zero.
            picks[picked[0]] = j
            is_used = column(layout, tile, j).load(i, _ROWS) != 0.0
            picked[0] += where(any_of(is_used), 1, 0)
        one_minus_leverage = Variables([splat(1.0)] * COLUMNS)
        for first in loop(0, count, PANEL):
            panel = basis + first * layout.p
            for a, lane, value in _entries(
                _panel_product(tile.data + i, layout.stride, picked[0], panel, picks)
            ):
                u.store((first + a) * _ROWS + lane, value)
                squares.store((first + a) * _ROWS + lane, value * value)
                one_minus_leverage[lane // WIDTH] -= value * value
                fetch_ahead(tile.ahead, first + a, i + lane)
        for lane, value in zip(_LANES, one_minus_leverage, strict=True):
            lost = value < header[SATURATED]
            sums[penalties] += total(where(value < CANCELLED, 1.0, 0.0))
            saturated.store(lane, where(lost, 1.0, 0.0))
            squares.store(count * _ROWS + lane, where(lost, 0.0, value))

    def find_gains(i: Value) -> None:
        weight = extra(layout, tile, WEIGHT)
        for first in loop(0, penalties, PANEL):
            panel = shrinkage + first * (count + 1)
            for a, lane, one_minus_leverage in _entries(
                _panel_product(squares, _ROWS, count + 1, panel)
            ):
                gain = where(weight.load(i + lane) > 0.0, 1.0 / one_minus_leverage, 0.0)
                gains.store((first + a) * _ROWS + lane, gain)

    def add_errors(i: Value, response: Value) -> None:
        unit = shrinkage + (block + response * (1 + count + block))
        effects, y = unit + 1, column(layout, tile, layout.p + response)
        rest = Variables(y.load(i + lane) * unit[0] for lane in _LANES)
        for j in loop(0, count):
            for b, lane in enumerate(_LANES):
                rest[b] = fma(u.load(j * _ROWS + lane), -effects[j], rest[b])
        for lane, value in zip(_LANES, rest, strict=True):
            u.store(count * _ROWS + lane, where(saturated.load(lane) > 0.0, 0.0, value))
        for first in loop(0, penalties, PANEL):
            panel, parts = effects + (count + first * (count + 1)), [splat(0.0)] * PANEL
            for a, lane, residual in _entries(_panel_product(u, _ROWS, count + 1, panel)):
                error = residual * gains.load((first + a) * _ROWS + lane)
                parts[a] = fma(error, error, parts[a])
            sums.store(first, sums.load(first, PANEL) + totals(parts))

    for i in loop(0, tile.filled, _ROWS):
        find_components(i)
        find_gains(i)
        for response in loop(0, layout.k):
            add_errors(i, response)


@routine
def leave_one_out_step(layout: Layout, state: Floats, tile: Tile, total: Floats, _: Pass) -> None:
    """Add the weighted squares of ridge's leave-one-out errors, for every penalty.

    With u as a row's components, c as the effects, and g = α / (s² + α) as the share of each
    that a penalty takes away, the error is

        (y − Σ u c  +  Σ u g c) / (1 − Σ u²  +  Σ u² g)

    The first term of each side is that of least squares, and both are 0 for a row that it fits
    exactly. Keeping them apart leaves a small penalty its digits.

    After the basis, the state has g with a last row of ones, and then for each response a
    multiplier for y, c, and g c with a last row of ones. The total has the number of sums, a
    sum for each penalty, the count of rows whose 1 − leverage has CANCELLED, and scratch.
    """
    screen(layout, tile)
    weigh(layout, state, tile, layout.p + layout.k)
    total[0] = state[layout.factor + PENALTIES] + 1
    _add_deleted_errors(layout, state, tile, total + 1)
