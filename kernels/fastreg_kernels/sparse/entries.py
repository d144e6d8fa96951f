"""Reading sparse blocks, either into a tile's dense columns or as a list of each row's entries.

A block is described by the integers below. Row i has the entries from pointers[i] to
pointers[i + 1] or, if there are no pointers, just entry i. An entry has an int32 code, which is its
column, and a float64 value, which is 1 if there are no values. The caller vouches for all of them.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ..engine.layout import EXTRA, Layout, Tile
from ..engine.readers import ADDRESS, COUNT, FIRST
from ..engine.tiles import column, fill
from ..engine.vectors import as_ints
from ..jit import Float, Floats, Int, Ints, routine, target, traced
from ..jit.simd import (
    F64,
    I32,
    I64,
    Value,
    Variables,
    intrinsic,
    lift,
    loop,
    prefetch,
    read,
    vector,
    when,
    where,
)

CODES, VALUES, POINTERS, WIDTH = range(4)
FIELDS = 4
#: Codes for a row that has no entry, and for one that has a missing value.
NONE, MISSING = -1, -2
#: The places of this many blocks fit in registers.
_FEW_BLOCKS = 8
#: Their places are packed with this many bits each, and so with this many to an integer.
_BITS, _PACKED = 16, 4
#: The codes in a cache line.
_LINE = 16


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
    """The sparse entries of a tile, which `each_entry` and `row_entries` loop over.

    Blocks of codes have one for each row, and are stored as columns: row i of block b is at
    b·stride + i. Compressed rows have no `blocks`, and row i has those from starts[i] on.
    """

    starts: Ints
    places: Ints  # among all the sparse columns; one past the last stands for none
    values: Floats
    blocks: int
    stride: int
    #: Whether the blocks are few and have no values, so that `indicator_rows` serves.
    are_indicators: bool
    #: The places of such blocks, in two columns.
    packed: Ints
    #: The address of the blocks' descriptions, and the first row of the next tile.
    descriptions: int
    coming: int


def spare_columns(most: int) -> int:
    """Return the tile columns that hold the `Entries` of rows with at most this many."""
    return 3 + 2 * most


def row_entries(entries: Entries, i: Value) -> Iterator[Value]:
    """Loop, in traced code, over the entries of row i."""
    coded, starts = entries.blocks != 0, entries.starts
    end = where(coded, entries.blocks * entries.stride, starts[i + 1])
    return loop(where(coded, i, starts[i]), end, where(coded, entries.stride, 1))


def each_entry(tile: Tile, entries: Entries) -> Iterator[tuple[Value, Value]]:
    """Loop, in traced code, over each entry and its row. A block's make one long, quick loop."""
    for b in loop(0, entries.blocks):
        first = b * entries.stride
        for i in loop(0, tile.filled):
            yield first + i, i
    for i in loop(0, where(entries.blocks == 0, tile.filled, 0)):
        for e in loop(entries.starts[i], entries.starts[i + 1]):
            yield e, i


def indicator_rows(tile: Tile, entries: Entries) -> Iterator[tuple[Value, list[Value]]]:
    """Loop, in traced code, over the rows of a tile that `are_indicators`, with their places.

    There is a loop for each number of blocks. With no values to load, it takes half the time.
    The next tile's codes are prefetched meanwhile, since they would stall a loop that only copies.
    """
    for count in range(1, _FEW_BLOCKS + 1):
        rows = where(entries.are_indicators & (entries.blocks == count), tile.filled, 0)
        for start in loop(0, rows, _LINE):
            for b in loop(0, count):
                codes = block_field(entries.descriptions + 8 * FIELDS * b, CODES)
                prefetch(codes + 4 * (entries.coming + start))
            for i in loop(start, intrinsic("smin", start + _LINE, rows)):
                words = [entries.packed[b // _PACKED * entries.stride + i] for b in range(count)]
                yield i, [w >> b % _PACKED * _BITS & 2**_BITS - 1 for b, w in enumerate(words)]


@traced
def _pack_codes(tile: Tile, to: Floats, description: int, base: int, none: int, bit: int) -> None:
    """Put the places of a block of indicators into a column's integers, from one bit up."""
    codes, lanes = block_field(description, CODES) + 4 * tile.first, target.WIDTH
    whole = tile.filled & -lanes
    for first, end, left in (0, whole, None), (whole, tile.filled, tile.filled - whole):
        for i in loop(first, end, lanes):
            code = read(codes + 4 * i, I32, lanes, left).cast("sext", I64)
            earlier = where(lift(bit) == 0, 0, to.load(i).cast("bitcast", I64))
            to.store(i, (earlier | where(code < 0, none, code + base) << bit).cast("bitcast", F64))


@traced
def _load_codes(
    tile: Tile, places: Floats, to: Floats, description: int, base: int, none: int
) -> None:
    """Copy the places and values of a block that has one entry for each row."""
    codes, values = block_field(description, CODES), block_field(description, VALUES)
    first, count, lanes = tile.first, tile.filled, target.WIDTH
    whole = where(values == 0, count & -lanes, 0)

    def put(i: Value, code: Value) -> Value:
        places.store(i, where(code < 0, none, code + base).cast("bitcast", F64))
        to.store(i, value := where(code < 0, where(code == MISSING, math.nan, 0.0), 1.0))
        prefetch(codes + 4 * (first + i + count))
        return value

    for i in loop(0, whole, lanes):  # These need no masks.
        put(i, read(codes + 4 * (first + i), I32, lanes).cast("sext", I64))
    for i in loop(whole, count, lanes):
        code = read(codes + 4 * (first + i), I32, lanes, count - i).cast("sext", I64)
        code = where(vector(range(lanes)) < count - i, code, NONE)
        value = put(i, code)
        with when(values != 0):
            given = read(values + 8 * (first + i), F64, lanes, count - i)
            to.store(i, where(code < 0, value, given))


@routine
def load_entries(
    layout: Layout, tile: Tile, descriptions: int, blocks: int, most: int, none: int, skip: int,
    is_listed: bool,
) -> Entries:  # fmt: skip
    """Copy a tile's sparse entries into its spare columns, and return them.

    The pass must start at row 0, and be over blocks of codes or over one block with pointers.
    Without `is_listed`, indicators are only packed. `skip` is that of the `Pass`.
    """
    spare, stride, base = column(layout, tile, layout.columns + EXTRA), layout.stride, 0
    packed, places, values = spare + stride, spare + 3 * stride, spare + (3 + most) * stride
    coded = 0 if block_field(descriptions, POINTERS) else blocks
    are_indicators = 0 < coded <= _FEW_BLOCKS and none < 1 << _BITS
    for b in range(coded):
        are_indicators &= block_field(descriptions + 8 * FIELDS * b, VALUES) == 0
    to = Entries(
        as_ints(spare), as_ints(places), values, coded, stride, are_indicators, as_ints(packed),
        descriptions, tile.first + tile.filled + skip,
    )  # fmt: skip
    if not coded:
        first = first_entry(descriptions, tile.first)
        codes, given = block_field(descriptions, CODES), block_field(descriptions, VALUES)
        for i in range(tile.filled + 1):
            to.starts[i] = first_entry(descriptions, tile.first + i) - first
        for entry in range(to.starts[tile.filled]):
            to.places[entry], values[entry] = (
                entry_code(codes, first + entry),
                entry_value(given, first + entry),
            )
    for b in range(coded):
        description = descriptions + 8 * FIELDS * b
        if is_listed or not are_indicators:
            _load_codes(tile, places + b * stride, values + b * stride, description, base, none)
        if are_indicators:
            words = packed + b // _PACKED * stride
            _pack_codes(tile, words, description, base, none, b % _PACKED * _BITS)
        base += block_field(description, WIDTH)
    return to
