"""Reading sparse blocks, either entry by entry or into a tile's dense columns.

A block is described by the integers below. Row i has the entries from pointers[i] to
pointers[i + 1] or, if there are no pointers, just entry i. An entry has an int32 code, which is its
column, and a float64 value, which is 1 if there are no values. The caller vouches for all of them.
"""

import math

from ..engine.layout import Layout, Tile
from ..engine.readers import ADDRESS, COUNT, FIRST
from ..engine.tiles import column, fill
from ..jit import Float, Floats, Int, Ints, routine, traced
from ..jit.simd import (
    F64,
    I32,
    I64,
    Value,
    Variables,
    lift,
    loop,
    read,
    when,
    where,
)

CODES, VALUES, POINTERS, WIDTH = range(4)
FIELDS = 4
#: Codes for a row that has no entry, and for one that has a missing value.
NONE, MISSING = -1, -2


@traced
def block_field(description: int, which: int) -> Int:
    """Return one of the integers that describe a block."""
    return read(lift(description) + 8 * which, I64)


@traced
def first_entry(description: int, row: int) -> Int:
    """Return the place of a row's first entry."""
    pointers, entry = block_field(description, POINTERS), Variables([lift(row)])
    with when(pointers != 0):
        entry[0] = read(pointers + 8 * row, I64)
    return entry[0]


@traced
def entry_code(codes: int, entry: int) -> Int:
    """Return an entry's column."""
    return read(lift(codes) + 4 * entry, I32).cast("sext", I64)


@traced
def entry_value(values: int, entry: int) -> Float:
    """Return an entry's value, which is 1 if the block stores none."""
    value = Variables([lift(1.0)])
    with when(lift(values) != 0):
        value[0] = read(lift(values) + 8 * entry, F64)
    return value[0]


def look_up(description: Value, row: Value, j: Value) -> Value:
    """Return the value at a row and column, in traced code."""
    codes, values = block_field(description, CODES), block_field(description, VALUES)
    found = Variables([lift(0.0)])
    for entry in loop(first_entry(description, row), first_entry(description, row + 1)):
        code = entry_code(codes, entry)
        found[0] = where(code == j, entry_value(values, entry), found[0])
        found[0] = where(code == MISSING, math.nan, found[0])
    return found[0]


@routine
def expand(layout: Layout, state: Floats, tile: Tile, block: Ints, start: int, shifted: int) -> int:
    """Read a sparse block into a tile's dense columns, as a `read_block` does.

    Its ADDRESS is that of a description. Sparse blocks are copies, and so need no checksum.
    """
    description, first = block[ADDRESS], block[FIRST]
    for j in range(first, first + block[COUNT]):
        fill(column(layout, tile, j), tile, -state[layout.shift + j] if shifted else 0.0)
    codes, values = block_field(description, CODES), block_field(description, VALUES)
    for i in range(tile.filled):
        for entry in range(
            first_entry(description, start + i), first_entry(description, start + i + 1)
        ):
            code = entry_code(codes, entry)
            if code >= 0:
                x = column(layout, tile, first + code)
                x[i] += entry_value(values, entry) * state[layout.scale + first + code]
            elif code == MISSING:
                column(layout, tile, first)[i] = math.nan
    return 0
