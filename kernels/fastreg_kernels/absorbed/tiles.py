"""Summing a tile's columns by level, and subtracting their effects as a tile is read.

A *table* has a row for each column of the effects' design, which holds a float for each column of a
tile. So one vector operation serves four of those. Both routines find the parts through a
description: the integers below, and then those of each part.
"""

from collections.abc import Iterator

from ..engine.layout import OFFSET, PANEL, WEIGHT, Layout, Tile
from ..engine.readers import ADDRESS, COUNT, FIRST
from ..engine.sweep import Pass
from ..engine.tiles import column, extra, fill
from ..jit import Floats, Int, Ints, routine, traced
from ..jit.simd import (
    F64,
    I32,
    Value,
    fma,
    intrinsic,
    lift,
    loop,
    prefetch,
    read,
    total,
    transpose,
    vector,
    when,
    where,
    zeros,
)
from ..sparse.entries import block_field, entry_code
from . import levels

#: The number of parts, the addresses of the table and of the columns' shifts, and the number of
#: columns that lose their effects.
PARTS, TABLE, SHIFTS, TAKEN = range(4)
HEADER = 4
#: Rows by which the fetching of a level's floats runs ahead.
_LEAD = 24


def _quartets(
    layout: Layout, tile: Tile, description: Value, start: Value, table: Value
) -> Iterator[tuple[Value, list[Value], Value]]:
    """Loop over the parts and over four rows at a time.

    Yield the first row's place in the tile, the address of each row's floats in a table, and the
    rows' values. Rows past the last have a value of 0.
    """
    size = 8 * layout.columns
    for f in loop(0, block_field(description, PARTS)):
        part = description + 8 * (HEADER + levels.PART * f)
        codes, values = (block_field(part, which) for which in (levels.CODES, levels.VALUES))
        origin, last = table + size * block_field(part, levels.FIRST), start + tile.filled - 1
        for i in loop(0, tile.filled, PANEL):
            left, at = tile.filled - i, start + i
            for a in range(PANEL):
                prefetch(origin + size * entry_code(codes, intrinsic("smin", at + _LEAD + a, last)))
            own = (entry_code(codes, intrinsic("smin", at + a, last)) for a in range(PANEL))
            given = read(values + 8 * at, F64, PANEL, where(values != 0, left, 0))
            ones = where(vector(range(PANEL)) < left, 1.0, 0.0)
            yield i, [origin + size * code for code in own], where(values != 0, given, ones)


@routine
@traced
def subtract_effects(
    layout: Layout, state: Floats, tile: Tile, block: Ints, start: int, _shifted: int
) -> Int:
    """Subtract the shifts and the effects from the columns that have been read, as a `read_block`.

    Its ADDRESS is that of a description. The table is NaN for the code 0, which drops those rows,
    unless they have a weight of zero: such rows become zeros.
    """
    description, weight = block[ADDRESS], extra(layout, tile, WEIGHT)
    taken = block_field(description, TAKEN)
    for j in loop(0, taken):
        x, scale = column(layout, tile, j), state[layout.scale + j]
        shift = read(block_field(description, SHIFTS) + 8 * j, F64) * scale
        for i in loop(0, tile.filled, PANEL):
            is_real = vector(range(PANEL)) < tile.filled - i
            x.store(i, where(is_real, x.load(i, PANEL) - shift, 0.0))
    table = block_field(description, TABLE)
    for i, places, values in _quartets(layout, tile, description, lift(start), table):
        is_real = vector(range(PANEL)) < tile.filled - i
        is_real &= where(layout.weights != 0, weight.load(i, PANEL), 1.0) != 0.0
        for j in loop(0, layout.columns, PANEL):
            # The others are multiplied by 0, and so still take the NaN of a dropped row.
            scales = where(
                vector(range(PANEL)) < taken - j, state.load(layout.scale + j, PANEL), 0.0
            )
            effects = transpose([read(at + 8 * j, F64, PANEL) * scales for at in places])
            for a, effect in enumerate(effects):
                x = column(layout, tile, j + a)
                x.store(i, where(is_real, fma(effect, -values, x.load(i, PANEL)), 0.0))
    return lift(0)


@routine
def blank_columns(
    layout: Layout, _state: Floats, tile: Tile, block: Ints, _start: int, _shifted: int
) -> int:
    """Set a block's columns to zero if its ADDRESS is not, as a `read_block`."""
    for j in range(block[FIRST], block[FIRST] + (block[COUNT] if block[ADDRESS] else 0)):
        fill(column(layout, tile, j), tile, 0.0)
    return 0


@routine
@traced
def sum_step(layout: Layout, state: Floats, tile: Tile, sums: Floats, job: Pass) -> None:
    """Add a tile's weighted squares to the first row of a total, and its sums to a table after it.

    The responses are taken less the offset. `job.option` is the address of a description.
    """
    weight, offset = extra(layout, tile, WEIGHT), extra(layout, tile, OFFSET)
    codes = block_field(job.option, HEADER + levels.CODES) + 4 * tile.first
    for j in loop(layout.p, where(layout.offset != 0, layout.filled, 0)):
        y, scale = column(layout, tile, j), -state[layout.scale + j]
        for i in loop(0, tile.filled, PANEL):
            y.store(i, fma(offset.load(i, PANEL), scale, y.load(i, PANEL)))
    with when(layout.weights == 0):
        fill(weight, tile, 1.0)
    for j in loop(0, layout.columns, PANEL):
        squares = zeros(PANEL, PANEL)
        for i in loop(0, tile.filled, PANEL):
            is_used = read(codes + 4 * i, I32, PANEL, tile.filled - i) != 0
            for a in range(PANEL):
                x = column(layout, tile, j + a)
                weighted = x.load(i, PANEL) * weight.load(i, PANEL)
                squares[a] += where(is_used, weighted * x.load(i, PANEL), 0.0)
                x.store(i, weighted)
        for a in range(PANEL):
            sums[j + a] += total(squares[a])
    table = (sums + layout.columns).address
    for i, places, values in _quartets(layout, tile, job.option, tile.first, table):
        for j in loop(0, layout.columns, PANEL):
            columns = [column(layout, tile, j + a).load(i, PANEL) * values for a in range(PANEL)]
            for at, row in zip(places, transpose(columns), strict=True):
                levels.write(at + 8 * j, read(at + 8 * j, F64, PANEL) + row)
