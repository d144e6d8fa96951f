"""Copying rows of any dtype and stride into a tile.

Kernels find the caller's arrays through block descriptors: the number of blocks, then the fields
below for each. A block's dtype is hidden behind the address of a reader, so a pass compiles once
for all data.
"""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir

from ..jit import Compiled, Floats, Int, Ints, Strided, indirect, kernel, routine, traced
from ..jit.simd import (
    F64,
    I64,
    Operand,
    Value,
    Variables,
    at_least,
    at_most,
    fma,
    intrinsic,
    join,
    lift,
    loop,
    prefetch,
    read,
    shuffle,
    splat,
    total,
    transpose,
    vector,
    when,
    where,
)
from ..jit.target import WIDTH
from .layout import Layout, Tile
from .tiles import column

READER, ADDRESS, ROW_STRIDE, COLUMN_STRIDE, COUNT, FIRST, ITEMSIZE, DIGITS = range(8)
BLOCK = 8
#: Bytes to prefetch ahead in an array of whole rows.
_LEAD = 16384
#: Rows of so few values would fill too little of a transposed square, and have their own loops.
NARROW = range(2, WIDTH // 2 + 1)
ROW_KEY, COLUMN_KEY = 0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F

#: The dtypes that are read in place, in either byte order.
DTYPES = tuple(
    map(np.dtype, ["f8", "f4", "f2", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1", "?"])
)
READABLE = frozenset([*DTYPES, *(dtype.newbyteorder() for dtype in DTYPES)])


@kernel
def describe(
    descriptors: Ints, array: Strided, reader: int, digits: int, first: int, rows: int, columns: int
) -> bool:
    """Add an array that fills the tile columns from `first` on, if it has the expected shape."""
    block = descriptors + (1 + BLOCK * descriptors[0])
    descriptors[0] += 1
    block[READER], block[ADDRESS], block[ITEMSIZE] = reader, array.address, array.itemsize
    block[ROW_STRIDE], block[COLUMN_STRIDE] = array.row_stride, array.column_stride
    block[COUNT], block[FIRST], block[DIGITS] = columns, first, digits
    return (array.rows == rows) & (array.columns == columns)


@indirect
def read_block(
    reader: int, layout: Layout, state: Floats, tile: Tile, block: Ints, start: int, shifted: int
) -> int:
    """Fill a block's columns of a tile from row `start` on: widened, scaled and, if asked, shifted.

    Returns the sum of a hash of each value with its row and column (the NH hash of UMAC). Such
    sums add up to the same checksum for any order in memory and however a pass cuts the rows.
    """
    raise NotImplementedError


def _from_half(bits: Value) -> Value:
    """Convert float16 to float64 by integer operations, since LLVM's own may be missing."""
    wide = bits.cast("zext", I64)
    size = ((wide & 0x7FFF) << 42).cast("bitcast", F64) * 2.0**1008
    special = (wide & 0x3FF) << 42 | 0x7FF << 52
    magnitude = where((wide & 0x7C00) == 0x7C00, special, size.cast("bitcast", I64))
    return (magnitude | (wide & 0x8000) << 48).cast("bitcast", F64)


def widen(bits: Value, dtype: np.dtype[Any]) -> Value:
    """Convert the bits of values of any readable dtype to float64."""
    if not dtype.isnative:
        bits = intrinsic("bswap", bits)
    if dtype.kind == "b":
        return (bits != 0).cast("uitofp", F64)
    if dtype.kind != "f":
        return bits.cast("sitofp" if dtype.kind == "i" else "uitofp", F64)
    if dtype.itemsize == 2:
        return _from_half(bits)
    if dtype.itemsize == 4:
        return bits.cast("bitcast", ir.FloatType()).cast("fpext", F64)
    return bits.cast("bitcast", F64)


def _read_square(
    dtype: np.dtype[Any], corner: Value, down: Value, left: Value | None
) -> list[Value]:
    """Return the columns of WIDTH rows, of which WIDTH values are read, or only those `left`."""
    item, half = ir.IntType(8 * dtype.itemsize), WIDTH // 2
    starts = [corner + a * down for a in range(WIDTH)]
    if left is not None or half == 1:
        return transpose([widen(read(at, item, WIDTH, left), dtype) for at in starts])
    # Loading half rows spares the one step of a transposition that crosses a register's halves.
    columns = []
    for skipped in 0, half * dtype.itemsize:
        rows = [widen(read(at + skipped, item, half), dtype) for at in starts]
        columns += transpose([shuffle(rows[a], rows[a + half], range(WIDTH)) for a in range(half)])
    return columns


#: For a tile column, what to do with its values at a row: `put(row, values, real lanes or None)`.
Target = Callable[[Value], Callable[[Value, Value, Value | None], None]]


def place_key(row: Operand, column: Operand) -> Value:
    """Return the number that a value at this place is mixed with in a checksum."""
    return (lift(row) + 1) * ROW_KEY + (column + 1) * COLUMN_KEY


def mix(value: Value, key: Value) -> Value:
    """Return a hash of a value's bits and its place's key. A checksum is the sum of these."""
    mixed = value.cast("bitcast", I64) ^ key
    return (mixed & 0xFFFFFFFF) * (mixed >> 32)


def _traverse(dtype: np.dtype[Any], tile: Tile, block: Ints, start: int, target: Target) -> Value:
    """Hand a block's values to `target` in the order that suits its strides. Returns their hash.

    No byte outside the array is touched.
    """
    size, item = dtype.itemsize, ir.IntType(8 * dtype.itemsize)
    down, across, count = block[ROW_STRIDE], block[COLUMN_STRIDE], block[COUNT]
    origin, first, whole = block[ADDRESS] + start * down, block[FIRST], tile.filled & -WIDTH
    lanes, hashes = vector(range(WIDTH)), Variables([splat(0)])
    keys = place_key(lanes + start, first)

    def note(key: Value, value: Value, real: Value | None = None) -> None:
        product = mix(value, key)
        hashes[0] += product if real is None else where(real, product, 0)

    by_column, by_row = down == size, (down != size) & (across == size) & (count > 1)
    # The CPU does not foresee interleaved rows, nor the jump to the next column.
    dense = down == size * count
    # Rows are transposed in runs, a few columns at a time. Long ones may share a set of the cache.
    run_rows = where(count < 24, 64, where(count < 64, 32, 16))
    lead = where(dense, at_least(run_rows * down, _LEAD), 32 * down)
    pitch = where(dense, size * WIDTH, down)
    squares = by_row
    for few in NARROW if dtype == np.float64 else ():
        packed = by_row & dense & (count == few)
        squares &= ~packed
        for i in loop(0, where(packed, whole, 0), WIDTH):
            for a in range(few):
                prefetch(origin + i * down + (_LEAD + a * size * WIDTH))
            run = widen(read(origin + i * down, item, few * WIDTH), dtype)
            for a in range(few):
                value = shuffle(run, run, range(a, few * WIDTH, few))
                note(keys + i * ROW_KEY + a * COLUMN_KEY, value)
                target(first + a)(i, value, None)

    def strip(top: Value, j: Value, left: Value | None) -> None:
        """Transpose the squares of WIDTH columns, or of those `left`, in a run of rows."""
        end = intrinsic("smin", top + run_rows, whole)
        columns = (j + a for a in range(WIDTH))
        puts = [target(first + (c if left is None else at_most(c, count - 1))) for c in columns]
        key = Variables([keys + (top * ROW_KEY + j * COLUMN_KEY)])
        # Whole rows are prefetched in the order of memory, and not in that of the strips.
        coming = Variables([origin + top * down + lead + j * where(dense, size * run_rows, size)])
        for i in loop(top, end, WIDTH):
            corner = origin + i * down + j * size
            for a in range(WIDTH):
                prefetch(coming[0] + a * pitch)
            square = _read_square(dtype, corner, down, left)
            for a, value in enumerate(square):
                with nullcontext() if left is None else when(a < left):
                    note(key[0] + a * COLUMN_KEY, value)
                    puts[a](i, value, None)
            key[0] += WIDTH * ROW_KEY
            coming[0] += WIDTH * pitch

    # Squares that need no masks have their own loop only where that repays compiling it.
    unmasked = count & -WIDTH if dtype == np.float64 else 0
    for top in loop(0, where(squares, whole, 0), run_rows):
        for j in loop(0, unmasked, WIDTH) if dtype == np.float64 else ():
            strip(top, j, None)
        for j in loop(unmasked, count, WIDTH):
            strip(top, j, count - j)
    for j in loop(0, count):
        top, put = origin + j * across, target(first + j)
        wrapped = origin + intrinsic("smin", j + 2 - count, count - 1) * across + whole * size
        coming = where(j + 2 < count, top + 2 * across, wrapped)
        key = Variables([keys + j * COLUMN_KEY])
        for i in loop(0, where(by_column, whole, 0), WIDTH):
            prefetch(coming + i * size)
            value = widen(read(top + i * size, item, WIDTH), dtype)
            note(key[0], value)
            key[0] += WIDTH * ROW_KEY
            put(i, value, None)
        for i in loop(where(by_column | by_row, whole, 0), tile.rows, WIDTH):
            rows = (intrinsic("smin", i + a, tile.filled - 1) for a in range(WIDTH))
            value = widen(join([read(top + row * down, item) for row in rows]), dtype)
            real = lanes < tile.filled - i
            note(keys + (j * COLUMN_KEY + i * ROW_KEY), value, real)
            put(i, value, real)
    return total(hashes[0])


@cache
def reader(dtype: np.dtype[Any]) -> Compiled:
    """Return the `read_block` for a dtype."""

    def read_typed(
        layout: Layout, state: Floats, tile: Tile, block: Ints, start: int, shifted: int
    ) -> Int:
        def target(j: Value) -> Callable[..., None]:
            x, scale = column(layout, tile, j), state[layout.scale + j]
            shift = state[layout.shift + where(shifted != 0, j, layout.columns)]

            def put(i: Value, value: Value, real: Value | None) -> None:
                ready = fma(value, scale, -shift)
                x.store(i, ready if real is None else where(real, ready, 0.0))

            return put

        return _traverse(dtype, tile, block, start, target)

    read_typed.__qualname__ = f"read_{dtype.name}{'' if dtype.isnative else '_swapped'}"
    return routine(traced(read_typed))
