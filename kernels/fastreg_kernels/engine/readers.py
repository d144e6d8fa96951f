"""Copying rows of any dtype and stride into a tile.

Kernels find the caller's arrays through a table: the number of blocks, then the fields below for
each. Its dtype is hidden behind the address of a reader, so a pass compiles once for all data.
"""

from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir

from ..jit import Compiled, Floats, Ints, Strided, indirect, kernel, routine, traced
from ..jit.simd import F64, I64, Value, intrinsic, loop, read, transpose, when, where
from ..jit.target import WIDTH

READER, ADDRESS, ROW_STRIDE, COLUMN_STRIDE, COUNT, FIRST, ITEMSIZE, DIGITS = range(8)
BLOCK = 8

#: The dtypes that are read in place, in either byte order.
DTYPES = tuple(map(np.dtype, "f8 f4 f2 i8 i4 i2 i1 u8 u4 u2 u1 ?".split()))


@kernel
def describe(
    table: Ints, array: Strided, reader: int, digits: int, first: int, rows: int, columns: int
) -> bool:
    """Add an array that fills the tile columns from `first` on, if it has the expected shape."""
    block = table + (1 + BLOCK * table[0])
    table[0] += 1
    block[READER], block[ADDRESS], block[ITEMSIZE] = reader, array.address, array.itemsize
    block[ROW_STRIDE], block[COLUMN_STRIDE] = array.row_stride, array.column_stride
    block[COUNT], block[FIRST], block[DIGITS] = columns, first, digits
    return (array.rows == rows) & (array.columns == columns)


@indirect
def read_block(reader: int, block: Ints, start: int, rows: int, to: Floats, stride: int) -> None:
    """Widen `rows` rows of a block, from row `start` on, into columns `stride` apart."""


def _from_half(bits: Value) -> Value:
    """By integer operations, since LLVM would call a library function that may be missing."""
    wide = bits.cast("zext", I64)
    size = ((wide & 0x7FFF) << 42).cast("bitcast", F64) * 2.0**1008
    special = (wide & 0x3FF) << 42 | 0x7FF << 52
    magnitude = where((wide & 0x7C00) == 0x7C00, special, size.cast("bitcast", I64))
    return (magnitude | (wide & 0x8000) << 48).cast("bitcast", F64)


def _widen(bits: Value, dtype: np.dtype[Any]) -> Value:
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


@cache
def reader(dtype: np.dtype[Any]) -> Compiled:
    """The `read_block` for a dtype. It touches no byte outside the array."""
    size, item = dtype.itemsize, ir.IntType(8 * dtype.itemsize)

    @traced
    def copy(block: Ints, start: int, rows: int, to: Floats, stride: int) -> None:
        down, across, count = block[ROW_STRIDE], block[COLUMN_STRIDE], block[COUNT]
        origin, whole = block[ADDRESS] + start * down, rows & -WIDTH
        by_column, by_row = down == size, (down != size) & (across == size) & (count > 1)
        with when(by_row):
            for i in loop(0, whole, WIDTH):
                for j in loop(0, count, WIDTH):
                    corner, left = origin + i * down + j * size, count - j
                    square = [read(corner + a * down, item, WIDTH, left) for a in range(WIDTH)]
                    for a, column in enumerate(transpose([_widen(x, dtype) for x in square])):
                        with when(a < left):
                            to.store((j + a) * stride + i, column)
        for j in loop(0, count):
            top, target = origin + j * across, to + j * stride
            for i in loop(0, where(by_column, whole, 0), WIDTH):
                target.store(i, _widen(read(top + i * size, item, WIDTH), dtype))
            for i in loop(where(by_column | by_row, whole, 0), rows):
                target[i] = _widen(read(top + i * down, item), dtype)

    def read_typed(block: Ints, start: int, rows: int, to: Floats, stride: int) -> None:
        copy(block, start, rows, to, stride)

    read_typed.__qualname__ = f"read_{dtype.name}{'' if dtype.isnative else '_swapped'}"
    return routine(read_typed)
