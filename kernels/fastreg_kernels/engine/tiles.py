"""From raw columns to a tile that is ready to fold: checksum, scale, shift, holes and weights."""

import math

from ..jit import Floats, routine, traced
from ..jit.simd import (
    F64,
    I64,
    Operand,
    Variables,
    fma,
    intrinsic,
    lift,
    loop,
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

_ROW_KEY, _COLUMN_KEY = 0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F


@traced
def column(layout: Layout, tile: Tile, j: int) -> Floats:
    return tile.data + j * layout.stride


@traced
def extra(layout: Layout, tile: Tile, which: int) -> Floats:
    """One of the columns that follow the data, such as WEIGHT."""
    return column(layout, tile, layout.columns + which)


@traced
def fill(x: Floats, tile: Tile, value: float) -> None:
    """Set a column's real rows to `value` and its padding to zero."""
    for i in loop(0, tile.rows, WIDTH):
        x.store(i, where(vector(range(WIDTH)) < tile.filled - i, value, 0.0))


def _inputs(layout: Layout) -> Operand:
    """How many columns come from the caller's arrays, for `_input`."""
    return layout.filled - layout.intercept + layout.weights + layout.offset


def _input(layout: Layout, index: int) -> Operand:
    j = index + layout.intercept
    later = layout.columns + WEIGHT + (j - layout.filled) + (1 - layout.weights)
    return where(j < layout.filled, j, later)


@traced
def seal(layout: Layout, state: Floats, tile: Tile, start: int, shifted: int) -> int:
    """Scale the columns that were read, shift them if asked, and supply the others.

    Returns the sum, over the values as read, of a hash of each with its row and column (the NH
    hash of UMAC). Such sums add up to the same checksum however a pass cuts the rows.
    """
    lanes, whole = vector(range(WIDTH)), tile.filled & -WIDTH
    keys, hashes = (lanes + start + 1) * _ROW_KEY, Variables([splat(0)])
    for index in loop(0, _inputs(layout)):
        j = _input(layout, index)
        x, key = column(layout, tile, j), Variables([keys + (index + 1) * _COLUMN_KEY])
        scale = state[layout.scale + j]
        shift = where(shifted != 0, state[layout.shift + j], 0.0)
        for first, last, partial in ((0, whole, False), (whole, tile.rows, True)):
            for i in loop(first, last, WIDTH):
                value = x.load(i)
                mixed = value.cast("bitcast", I64) ^ key[0]
                hashed, ready = (mixed & 0xFFFFFFFF) * (mixed >> 32), fma(value, scale, -shift)
                if partial:
                    real = lanes < tile.filled - i
                    hashed, ready = where(real, hashed, 0), where(real, ready, 0.0)
                x.store(i, ready)
                hashes[0] += hashed
                key[0] += WIDTH * _ROW_KEY
    with when(layout.intercept != 0):
        fill(tile.data, tile, 1.0)
    for j in loop(layout.filled, layout.columns):
        for i in loop(0, tile.rows, WIDTH):
            column(layout, tile, j).store(i, splat(0.0))
    return total(hashes[0])


@traced
def _drop_rows(layout: Layout, tile: Tile) -> int:
    hole, weight = extra(layout, tile, HOLE), extra(layout, tile, WEIGHT)
    inputs, dropped = _inputs(layout), zeros(1)
    for i in loop(0, tile.rows, WIDTH):
        gaps, faults = Variables([splat(0) != 0]), Variables([weight.load(i) < 0.0])
        for index in loop(0, inputs):
            x = column(layout, tile, _input(layout, index)).load(i)
            gaps[0] |= x != x
            faults[0] |= intrinsic("fabs", x) == math.inf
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
def screen(layout: Layout, tile: Tile) -> int:
    """Supply weights and offsets where there are none, and drop rows with NaN if that is wanted.

    A dropped row is all zeros, with NaN in the HOLE column. Returns how many there are.
    """
    if not layout.weights:
        fill(extra(layout, tile, WEIGHT), tile, 1.0)
    if not layout.offset:
        fill(extra(layout, tile, OFFSET), tile, 0.0)
    fill(extra(layout, tile, HOLE), tile, 0.0)
    return _drop_rows(layout, tile) if layout.drop else 0


@traced
def _weigh(layout: Layout, state: Floats, tile: Tile, columns: int) -> None:
    weight, root, offset = (extra(layout, tile, which) for which in (WEIGHT, ROOT, OFFSET))
    with when(layout.weights != 0):
        for i in loop(0, tile.rows, WIDTH):
            root.store(i, sqrt(weight.load(i)))
    with when(layout.weights == 0):
        for i in loop(0, tile.rows, WIDTH):
            root.store(i, weight.load(i))
    for j in loop(0, columns):
        x, shift = column(layout, tile, j), state[layout.shift + j]
        for i in loop(0, where(j < layout.p, tile.rows, 0), WIDTH):
            x.store(i, (x.load(i) - shift) * root.load(i))
        scale = -state[layout.scale + j]
        for i in loop(0, where(j < layout.p, 0, tile.rows), WIDTH):
            x.store(i, (fma(offset.load(i), scale, x.load(i)) - shift) * root.load(i))


@routine
def weigh(layout: Layout, state: Floats, tile: Tile, columns: int) -> None:
    """Offset, shift and multiply the first columns of a screened tile by √weight.

    A negative weight or a value that is not finite leaves NaN, which R then shows.
    """
    _weigh(layout, state, tile, columns)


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
