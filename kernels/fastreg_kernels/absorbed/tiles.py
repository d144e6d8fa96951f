"""Summing a tile's columns by level, and subtracting their effects as a tile is read.

A *table* has a row for each column of the effects' design, which holds a float for each column of a
tile. So one vector operation serves four of those. Both routines find the parts through a
description: the integers below, and then those of each part.
"""

from collections.abc import Iterator

from ..engine.layout import HIGH, LOW, OFFSET, PANEL, WEIGHT, Layout, Tile
from ..engine.readers import ADDRESS, COUNT, FIRST
from ..engine.sweep import Pass
from ..engine.tiles import column, extra, fill
from ..jit import Floats, Int, Ints, routine, traced
from ..jit.simd import (
    F64,
    I32,
    I64,
    Operand,
    Value,
    any_of,
    fma,
    lift,
    loop,
    prefetch,
    read,
    total,
    transpose,
    when,
    where,
    write,
    zeros,
)
from ..sparse.entries import block_field, entry_code
from . import levels

#: The number of parts, the addresses of the table and of the columns' shifts, and the number of
#: columns that lose their effects.
PARTS, TABLE, SHIFTS, TAKEN = range(4)
HEADER = 4
#: Rows by which the fetching of a level's floats runs ahead.
_LEAD = 32


def _find_offsets(
    layout: Layout, tile: Tile, part: Operand, start: Operand, lanes: Operand
) -> Ints:
    """Return the bytes from a part's first floats in a table to each row's, or 0 past the last."""
    codes, size = block_field(part, levels.CODES) + 4 * start, 8 * lanes
    offsets, whole = extra(layout, tile, HIGH), tile.filled & -PANEL
    for i in loop(0, whole, PANEL):
        prefetch(codes + 4 * (i + tile.filled))
        found = read(codes + 4 * i, I32, PANEL).cast("zext", I64) * size
        offsets.store(i, found.cast("bitcast", F64))
    for i in loop(whole, tile.rows):
        offsets.as_ints()[i] = lift(0)
        with when(i < tile.filled):
            offsets.as_ints()[i] = entry_code(codes, i) * size
    return offsets.as_ints()


def _quartets(
    layout: Layout, tile: Tile, description: Operand, start: Operand, table: Operand, lanes: Operand
) -> Iterator[tuple[Value, Value, list[Value], Value | None]]:
    """Loop over the parts, over four columns at a time, and over four rows at a time.

    Yield the first row and column, the address of each row's floats in a table, and the rows'
    values unless they are all 1. Rows past the last have the code 0.
    """
    for f in loop(0, block_field(description, PARTS)):
        part = description + 8 * (HEADER + levels.PART * f)
        offsets, copied = _find_offsets(layout, tile, part, start, lanes), extra(layout, tile, LOW)
        origin = table + 8 * lanes * block_field(part, levels.FIRST)
        values = block_field(part, levels.VALUES)
        for i in loop(0, where(values != 0, tile.filled, 0), PANEL):
            copied.store(i, read(values + 8 * (start + i), F64, PANEL, tile.filled - i))
        for has_values in False, True:
            for j in loop(0, where((values != 0) == has_values, lanes, 0), PANEL):
                for i in loop(0, tile.filled, PANEL):
                    with when(i + _LEAD < tile.rows):
                        for a in range(PANEL):
                            prefetch(origin + 8 * j + offsets[i + _LEAD + a])
                    places = [origin + 8 * j + offsets[i + a] for a in range(PANEL)]
                    yield i, j, places, copied.load(i, PANEL) if has_values else None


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
    taken, table, factors = *(block_field(description, a) for a in (TAKEN, TABLE)), tile.notes
    for j in loop(0, taken):
        x = column(layout, tile, j)
        shift = read(block_field(description, SHIFTS) + 8 * j, F64) * state[layout.scale + j]
        for i in loop(0, tile.filled, PANEL):
            x.store(i, x.load(i, PANEL) - shift)
    for i, j, places, values in _quartets(layout, tile, description, start, table, layout.columns):
        with when(i == 0):  # A column that keeps its effects still takes a dropped row's NaN.
            for a in range(PANEL):
                factors[a] = where(j + a < taken, -state[layout.scale + j + a], 0.0)
        for a, effect in enumerate(transpose([read(at, F64, PANEL) for at in places])):
            x = column(layout, tile, j + a)
            effect = effect if values is None else effect * values
            x.store(i, fma(effect, factors[a], x.load(i, PANEL)))
    for i in loop(0, where(layout.weights != 0, tile.filled, 0), PANEL):
        with when(any_of(is_idle := weight.load(i, PANEL) == 0.0)):
            for j in loop(0, layout.filled):
                x = column(layout, tile, j)
                x.store(i, where(is_idle, 0.0, x.load(i, PANEL)))
    for i in loop(tile.filled, (tile.filled + PANEL - 1) & -PANEL):
        for j in loop(0, layout.filled):
            column(layout, tile, j)[i] = 0.0
    return lift(0)


@routine
def blank_columns(
    layout: Layout, _state: Floats, tile: Tile, block: Ints, _start: int, _shifted: int
) -> int:
    """Set a block's columns to zero if its ADDRESS is not, as a `read_block`."""
    for j in range(block[FIRST], block[FIRST] + (block[COUNT] if block[ADDRESS] else 0)):
        fill(column(layout, tile, j), tile, 0.0)
    return 0


@traced
def add_by_levels(layout: Layout, tile: Tile, description: int, lanes: int, table: Floats) -> None:
    """Add a tile's first columns, times each part's values, to a table of so many lanes."""
    for i, j, places, values in _quartets(
        layout, tile, description, tile.first, table.address, lanes
    ):
        columns = [column(layout, tile, j + a).load(i, PANEL) for a in range(PANEL)]
        columns = columns if values is None else [x * values for x in columns]
        for at, row in zip(places, transpose(columns), strict=True):
            write(at, read(at, F64, PANEL) + row)


@routine
@traced
def sum_step(layout: Layout, state: Floats, tile: Tile, sums: Floats, job: Pass) -> None:
    """Add a tile's weighted squares to the first row of a total, and its sums to a table after it.

    The responses are taken less the offset. `job.option` is the address of a description.
    """
    weight, offset = extra(layout, tile, WEIGHT), extra(layout, tile, OFFSET)
    for j in loop(layout.p, where(layout.offset != 0, layout.filled, 0)):
        y, scale = column(layout, tile, j), -state[layout.scale + j]
        for i in loop(0, tile.filled, PANEL):
            y.store(i, fma(offset.load(i, PANEL), scale, y.load(i, PANEL)))
    with when(layout.weights == 0):
        fill(weight, tile, 1.0)
    _find_offsets(layout, tile, job.option + 8 * HEADER, tile.first, layout.columns)
    for j in loop(0, layout.columns, PANEL):
        squares = zeros(PANEL, PANEL)
        for i in loop(0, tile.filled, PANEL):
            is_used = extra(layout, tile, HIGH).load(i, PANEL).cast("bitcast", I64) != 0
            weights = weight.load(i, PANEL)
            for a in range(PANEL):
                x = column(layout, tile, j + a).load(i, PANEL)
                squares[a] += where(is_used, x * weights * x, 0.0)
                column(layout, tile, j + a).store(i, x * weights)
        for a in range(PANEL):
            sums[j + a] += total(squares[a])
    add_by_levels(layout, tile, job.option, layout.columns, sums + layout.columns)
