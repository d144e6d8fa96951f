"""Preparing a tile for a step: implied columns, dropped rows, shifts and weights."""

import math
from collections.abc import Callable

from ..jit import Floats, Int, Ints, routine, traced
from ..jit.simd import (
    F64,
    I64,
    Operand,
    Value,
    Variables,
    fma,
    intrinsic,
    lift,
    loop,
    prefetch,
    splat,
    sqrt,
    total,
    vector,
    when,
    where,
    zeros,
)
from ..jit.target import WIDTH
from .layout import (
    DROPPED,
    HOLE,
    LOG_WEIGHTS,
    OFFSET,
    ROOT,
    USED,
    WEIGHT,
    Layout,
    Tile,
)
from .team import await_turn, pass_on


@traced
def column(layout: Layout, tile: Tile, j: int) -> Floats:
    """Return column j of a tile."""
    return tile.data + j * layout.stride


@traced
def extra(layout: Layout, tile: Tile, which: int) -> Floats:
    """Return one of the columns that follow the data, such as WEIGHT."""
    return column(layout, tile, layout.columns + which)


def fetch_ahead(ahead: Ints, j: Operand, i: Operand) -> None:
    """Prefetch the next tile's counterpart of row i in column j. A loop over all gets all of it."""
    prefetch(ahead[intrinsic("smin", j + 2, ahead[1] >> 3)] + 8 * i)


def prefetcher(tile: Tile, pace: Operand) -> Callable[[Value], None]:
    """Return a function of the row, by which one loop over a tile prefetches a piece of the next.

    The piece has `pace` bytes for each row: 1, 2, 4 or 8. Each loop goes on from the one before.
    """
    at = tile.ahead[0]
    tile.ahead[0] = intrinsic("smin", at + pace, tile.ahead[1])
    piece = tile.ahead[at >> 3] + (at & 7) * tile.rows
    return lambda i: prefetch(piece + i * pace)


@traced
def fill(x: Floats, tile: Tile, value: float) -> None:
    """Set a column's real rows to `value` and its padding to zero."""
    for i in loop(0, tile.rows, WIDTH):
        x.store(i, where(vector(range(WIDTH)) < tile.filled - i, value, 0.0))


@traced
def complete(layout: Layout, tile: Tile) -> None:
    """Supply the columns that are not read: the intercept and the padding."""
    with when(layout.intercept != 0):
        fill(tile.data, tile, 1.0)
    for j in loop(layout.filled, layout.columns):
        for i in loop(0, tile.rows, WIDTH):
            column(layout, tile, j).store(i, splat(0.0))


@traced
def _drop_rows(layout: Layout, tile: Tile, first: int, end: int) -> Int:
    """Zero the rows that have a missing value, and return how many there are."""
    hole, weight = extra(layout, tile, HOLE), extra(layout, tile, WEIGHT)
    dropped = zeros(1)
    for i in loop(0, tile.rows, WIDTH):
        gaps, faults = Variables([splat(0) != 0]), Variables([weight.load(i) < 0.0])
        for j in loop(first, end + OFFSET + 1):  # ending with the weights and the offsets
            x = column(layout, tile, where(j < end, j, layout.columns + (j - end))).load(i)
            gaps[0] |= x != x
            faults[0] |= abs(x) == math.inf
        # A faulty row stays, and spoils R, so that it is reported.
        gone = where(faults[0], 0.0, where(gaps[0], 1.0, 0.0))
        with when(total(gone) > 0.0):
            for j in loop(0, layout.columns + OFFSET + 1):
                x = column(layout, tile, j)
                x.store(i, where(gone > 0.0, 0.0, x.load(i)))
            hole.store(i, where(gone > 0.0, math.nan, 0.0))
            dropped[0] += gone
    return total(dropped[0]).cast("fptosi", I64)


@routine
def screen_columns(layout: Layout, tile: Tile, first: int, end: int) -> int:
    """Supply weights and offsets where there are none, and drop rows with NaN if that is wanted.

    NaN is looked for in those two and in the given columns. A dropped row is all zeros, with NaN
    in the HOLE column. Returns how many there are.
    """
    if not layout.weights:
        fill(extra(layout, tile, WEIGHT), tile, 1.0)
    if not layout.offset:
        fill(extra(layout, tile, OFFSET), tile, 0.0)
    fill(extra(layout, tile, HOLE), tile, 0.0)
    return _drop_rows(layout, tile, first, end) if layout.drop else 0


@routine
def screen(layout: Layout, tile: Tile) -> int:
    """Do `screen_columns` for all the columns that were read."""
    return screen_columns(layout, tile, layout.intercept, layout.filled)


@traced
def scale_design(layout: Layout, state: Floats, tile: Tile, columns: int) -> None:
    """Shift the first design columns, and multiply them by the ROOT column."""
    root = extra(layout, tile, ROOT)
    for j in loop(0, columns):
        x, shift = column(layout, tile, j), state[layout.shift + j]
        for i in loop(0, tile.rows, WIDTH):
            x.store(i, (x.load(i) - shift) * root.load(i))


@routine
@traced
def weigh(layout: Layout, state: Floats, tile: Tile, columns: int) -> None:
    """Offset, shift and multiply the first columns of a screened tile by √weight.

    A negative weight or a value that is not finite leaves NaN, which R then shows.
    """
    weight, root, offset = (extra(layout, tile, which) for which in (WEIGHT, ROOT, OFFSET))
    with when(layout.weights != 0):
        for i in loop(0, tile.rows, WIDTH):
            root.store(i, sqrt(weight.load(i)))
    with when(layout.weights == 0):
        for i in loop(0, tile.rows, WIDTH):
            root.store(i, weight.load(i))
    scale_design(layout, state, tile, intrinsic("smin", columns, layout.p))
    for j in loop(layout.p, columns):
        x, shift, scale = column(layout, tile, j), state[layout.shift + j], -state[layout.scale + j]
        for i in loop(0, tile.rows, WIDTH):
            x.store(i, (fma(offset.load(i), scale, x.load(i)) - shift) * root.load(i))


@traced
def tally(layout: Layout, tile: Tile, dropped: int, counts: Floats) -> None:
    """Count the rows of a weighed tile, and add up the logarithms of their weights."""
    root, one = extra(layout, tile, ROOT), splat(1.0)
    used, exponents, product = zeros(1), Variables([splat(0)]), Variables([one])
    for i in loop(0, tile.rows, WIDTH):
        x = root.load(i)
        bits = where(x > 0.0, x, one).cast("bitcast", I64)
        used[0] += where(x > 0.0, one, 0.0)
        exponents[0] += (bits >> 52) - 1023
        # Mantissas lie in [1, 2), so a tile's product cannot overflow: one logarithm serves all.
        product[0] *= (bits & (1 << 52) - 1 | 1023 << 52).cast("bitcast", F64)
    mantissa = math.prod((product[0][lane] for lane in range(1, WIDTH)), start=product[0][0])
    logs = fma(total(exponents[0]).cast("sitofp", F64), math.log(2), intrinsic("log", mantissa))
    with when(await_turn(tile.team, 0, tile.turn)):
        counts[USED] += total(used[0])
        counts[DROPPED] += lift(dropped).cast("sitofp", F64)
        counts[LOG_WEIGHTS] += 2.0 * logs
        pass_on(tile.team, 0, tile.turn)
