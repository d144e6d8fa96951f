"""Reading sparse blocks, either into a tile's dense columns or as a list of each row's entries.

A block is described by the integers below. Row i has the entries from pointers[i] to
pointers[i + 1] or, if there are no pointers, just entry i. An entry has an int32 code, which is its
column, and a float64 value, which is 1 if there are no values. The caller vouches for all of them.
"""

import math
from typing import NamedTuple

from ..engine.layout import EXTRA, Layout, Tile
from ..engine.readers import ADDRESS, COUNT, FIRST
from ..engine.tiles import column, fill
from ..engine.vectors import as_ints
from ..jit import Float, Floats, Int, Ints, routine, target, traced
from ..jit.simd import F64, I32, I64, Value, Variables, lift, loop, prefetch, read, when, where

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


class Entries(NamedTuple):
    """The sparse entries of a tile. Row i has those from starts[i] to starts[i + 1]."""

    starts: Ints
    places: Ints  # among all the sparse columns; one past the last stands for none
    values: Floats


def spare_columns(most: int) -> int:
    """Return the tile columns that hold the `Entries` of rows with at most this many."""
    return 1 + 2 * most


@traced
def _load_codes(
    tile: Tile, to: Entries, description: int, b: int, blocks: int, base: int, none: int
) -> None:
    """Copy the entries of block b, which has one for each row, among those of the other blocks."""
    codes, values = block_field(description, CODES), block_field(description, VALUES)
    first, count, lanes = tile.first, tile.filled, target.WIDTH
    for i in loop(0, count, lanes):  # The lanes past the last row spill into the padding's room.
        code = read(codes + 4 * (first + i), I32, lanes, count - i).cast("sext", I64)
        given = read(values + 8 * (first + i), F64, lanes, where(values != 0, count - i, 0))
        value = where(code < 0, 0.0, where(values != 0, given, 1.0))
        place, value = where(code < 0, none, code + base), where(code == MISSING, math.nan, value)
        for lane in range(lanes):
            at = (i + lane) * blocks + b
            to.places[at], to.values[at] = place[lane], value[lane]
        prefetch(codes + 4 * (first + i + count))


@routine
def load_entries(
    layout: Layout, tile: Tile, descriptions: int, blocks: int, most: int, none: int
) -> Entries:
    """Copy a tile's sparse entries into its spare columns, and return them.

    The pass must start at row 0, and be over blocks of codes or over one block with pointers.
    """
    spare = column(layout, tile, layout.columns + EXTRA)
    places, values = spare + layout.stride, spare + (1 + most) * layout.stride
    to, base = Entries(as_ints(spare), as_ints(places), values), 0
    if block_field(descriptions, POINTERS):
        first = first_entry(descriptions, tile.first)
        codes, given = block_field(descriptions, CODES), block_field(descriptions, VALUES)
        for i in range(tile.filled + 1):
            to.starts[i] = first_entry(descriptions, tile.first + i) - first
        for entry in range(to.starts[tile.filled]):
            to.places[entry], values[entry] = (
                entry_code(codes, first + entry),
                entry_value(given, first + entry),
            )
        return to
    for i in range(tile.filled + 1):
        to.starts[i] = i * blocks
    for b in range(blocks):
        description = descriptions + 8 * FIELDS * b
        _load_codes(tile, to, description, b, blocks, base, none)
        base += block_field(description, WIDTH)
    return to
