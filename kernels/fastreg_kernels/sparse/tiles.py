"""A tile's sparse entries: copying them from their blocks, and their share of a pass's sums."""

import math
from collections.abc import Iterator
from functools import reduce
from itertools import combinations
from operator import add
from typing import NamedTuple

from ..engine.layout import EXTRA, HIGH, HOLE, LOW, ROOT, Layout, Tile
from ..engine.tiles import column, extra
from ..engine.vectors import as_ints
from ..jit import Floats, Ints, routine, traced
from ..jit.simd import (
    F64,
    I32,
    I64,
    Value,
    Variables,
    fma,
    intrinsic,
    join,
    lift,
    loop,
    prefetch,
    read,
    vector,
    when,
    where,
)
from ..jit.target import WIDTH
from ..maths import exact
from .entries import (
    CODES,
    FIELDS,
    MISSING,
    NONE,
    POINTERS,
    VALUES,
    block_field,
    entry_code,
    entry_value,
    first_entry,
)
from .entries import WIDTH as COLUMNS

#: Entries for `each_entry` and `row_entries`, and for `indicator_rows`.
LISTED, PACKED = 1, 2
#: The places of this many blocks fit in registers.
_FEW_BLOCKS = 8
#: Their places are packed with this many bits each, and so with this many to an integer.
_BITS, _IN_WORD = 16, 4
#: The codes in a cache line.
_LINE = 16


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
                words = [entries.packed[b // _IN_WORD * entries.stride + i] for b in range(count)]
                yield i, [w >> b % _IN_WORD * _BITS & 2**_BITS - 1 for b, w in enumerate(words)]


@traced
def _pack_codes(tile: Tile, to: Floats, description: int, base: int, none: int, bit: int) -> None:
    """Put the places of a block of indicators into a column's integers, from one bit up."""
    codes, lanes = block_field(description, CODES) + 4 * tile.first, WIDTH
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
    first, count, lanes = tile.first, tile.filled, WIDTH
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
    forms: int,
) -> Entries:  # fmt: skip
    """Copy a tile's sparse entries into its spare columns, and return them.

    The pass must start at row 0, and be over blocks of codes or over one block with pointers.
    Indicators come in the `forms` that are asked for. `skip` is that of the `Pass`.
    """
    spare, stride, base = column(layout, tile, layout.columns + EXTRA), layout.stride, 0
    packed, places, values = spare + stride, spare + 3 * stride, spare + (3 + most) * stride
    coded = 0 if block_field(descriptions, POINTERS) else blocks
    are_indicators = 0 < coded <= _FEW_BLOCKS and none < 1 << _BITS and forms & PACKED != 0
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
        if forms & LISTED or not are_indicators:
            _load_codes(tile, places + b * stride, values + b * stride, description, base, none)
        if are_indicators:
            words = packed + b // _IN_WORD * stride
            _pack_codes(tile, words, description, base, none, b % _IN_WORD * _BITS)
        base += block_field(description, COLUMNS)
    return to


@traced
def mark_missing(tile: Tile, entries: Entries, x: Floats) -> None:
    """Move each missing value from its entry to its row of a dense column."""
    for e, i in each_entry(tile, entries):
        with when(entries.values[e] != entries.values[e]):
            x[i], entries.values[e] = entries.values[e], 0.0


def _add_product(value: Value, factor: exact.Pair, to: exact.Pair, in_pairs: bool) -> exact.Pair:
    """Return to + value·factor, in double-double or else in the high half alone."""
    if in_pairs:
        return exact.multiply_add(value, factor, to)
    return fma(value, factor[0], to[0]), to[1]


@routine
@traced
def subtract_sparse(
    layout: Layout, tile: Tile, entries: Entries, coef: Floats, y: Floats, precise: bool
) -> None:
    """Subtract the sparse columns' fit, after `subtract_fit`. A dropped row stays as it is."""
    low, holes = extra(layout, tile, LOW), extra(layout, tile, HOLE)
    with when(~lift(precise)):
        for i, places in indicator_rows(tile, entries):
            fit = reduce(add, [coef[2 * place] for place in places])
            y[i] -= where(holes[i] == 0.0, fit, 0.0)
    for in_pairs in (True, False):
        is_wanted = precise if in_pairs else ~(lift(precise) | entries.are_indicators)
        rows = where(is_wanted, tile.filled, 0)
        for i in loop(0, where(entries.blocks != 0, rows, 0), WIDTH):
            pair = Variables([y.load(i), low.load(i)])
            for e in row_entries(entries, i):
                own = [coef + 2 * entries.places[e + lane] for lane in range(WIDTH)]
                factor = join([at[0] for at in own]), join([at[1] for at in own])
                value = -entries.values.load(e)
                pair[0], pair[1] = _add_product(value, factor, (pair[0], pair[1]), in_pairs)
            for to, value in zip((y, low), exact.two_sum(*pair) if in_pairs else pair, strict=True):
                to.store(i, where(holes.load(i) == 0.0, value, to.load(i)))
        for i in loop(0, where(entries.blocks == 0, rows, 0)):
            pair = Variables([y[i], low[i]])
            for e in loop(entries.starts[i], where(holes[i] == 0.0, entries.starts[i + 1], 0)):
                at, value = coef + 2 * entries.places[e], -entries.values[e]
                pair[0], pair[1] = _add_product(value, (at[0], at[1]), (pair[0], pair[1]), in_pairs)
            y[i], low[i] = exact.two_sum(*pair) if in_pairs else pair


@routine
@traced
def scatter_gradient(
    layout: Layout, tile: Tile, entries: Entries, sums: Floats, precise: bool
) -> None:
    """Add the sparse columns' gradient, from the weighted scores in HIGH and LOW."""
    high, low = extra(layout, tile, HIGH), extra(layout, tile, LOW)
    with when(~lift(precise)):
        for i, places in indicator_rows(tile, entries):
            plain = high[i]
            for place in places:
                sums[2 * place] += plain
    for in_pairs in (True, False):
        with when(precise if in_pairs else ~(lift(precise) | entries.are_indicators)):
            for e, i in each_entry(tile, entries):
                at, score = sums + 2 * entries.places[e], (high[i], low[i])
                pair = _add_product(entries.values[e], score, (at[0], at[1]), in_pairs)
                for half in range(1 + in_pairs):
                    at[half] = pair[half]


@routine
@traced
def add_gram(
    layout: Layout, tile: Tile, entries: Entries, side: int, gram: Floats, with_squares: bool
) -> None:
    """Add a tile to the upper triangle of SᵀWS. A row's places rise, but for those of no entry."""
    roots, places, values = extra(layout, tile, ROOT), entries.places, entries.values
    for i, own in indicator_rows(tile, entries):
        weight = roots[i] * roots[i]
        for first, second in combinations(own, 2):
            gram[first * side + second] += weight
    for b in loop(0, where(entries.are_indicators & with_squares, entries.blocks, 0)):
        for i in loop(0, tile.filled):
            gram[places[b * entries.stride + i] * (side + 1)] += roots[i] * roots[i]
    end = where(entries.are_indicators, 0, entries.blocks * entries.stride)
    for block in loop(0, end, entries.stride):
        for other in loop(block, end, entries.stride):
            for i in loop(0, tile.filled):
                at, factor = (
                    places[block + i] * side + places[other + i],
                    roots[i] * values[block + i],
                )
                gram[at] = fma(factor, roots[i] * values[other + i], gram[at])
    for i in loop(0, where(entries.blocks == 0, tile.filled, 0)):
        weight, last = roots[i] * roots[i], entries.starts[i + 1]
        for e in loop(entries.starts[i], last):
            row, factor = gram + places[e] * side, weight * values[e]
            for other in loop(e, last):
                row[places[other]] = fma(factor, values[other], row[places[other]])
