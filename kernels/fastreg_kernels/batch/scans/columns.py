"""Reading the columns of a scan, each of which is contiguous, in their own dtype.

An entry is missing if it is NaN or equals a `code`, which is NaN if there is none. No byte outside
the caller's array is touched.
"""

from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir

from ...engine.readers import widen
from ...jit import Bool, Compiled, Floats, Int, Ints, Strided, indirect, kernel, routine, traced
from ...jit.simd import (
    I64,
    Value,
    Variables,
    any_of,
    current,
    fma,
    intrinsic,
    lift,
    loop,
    prefetch,
    read,
    repeat,
    shuffle,
    splat,
    when,
    where,
    zeros,
)
from ...jit.target import WIDTH

#: The rows that a loop takes at once, and the rows that stay in the first-level cache.
BLOCK, TILE = 4 * WIDTH, 192
#: Bytes in a cache line, and in each row of a square that is transposed in registers.
LINE, SQUARE = 64, 16


@indirect
def read_column(
    reader: int,
    address: int,
    count: int,
    code: float,
    shift: float,
    blank: float,
    weights: Floats,
    out: Floats,
    squares: Floats,
) -> bool:
    """Write w·g, where g is each entry less `shift`, or `blank` if it is missing. Say if any is.

    Zeros fill `out` up to a multiple of BLOCK, and the lanes of `squares` gain Σ w·g² among them.
    """
    raise NotImplementedError


@indirect
def find_missing(finder: int, address: int, count: int, code: float, out: Ints) -> int:
    """List the rows of the missing entries, and return their number. `out` has two spare places."""
    raise NotImplementedError


def _is_missing(value: Value, code: float, dtype: np.dtype[Any]) -> Value:
    return (value == code) | (value != value) if dtype.kind == "f" else value == code


def _named(function: Any, dtype: np.dtype[Any]) -> Compiled:
    function.__qualname__ = (
        f"{function.__name__}_{dtype.name}{'' if dtype.isnative else '_swapped'}"
    )
    return routine(traced(function))


@cache
def column_reader(dtype: np.dtype[Any]) -> Compiled:
    """Return the `read_column` for a dtype."""
    size, item = dtype.itemsize, ir.IntType(8 * dtype.itemsize)

    def read_typed(
        address: int,
        count: int,
        code: float,
        shift: float,
        blank: float,
        weights: Floats,
        out: Floats,
        squares: Floats,
    ) -> Bool:
        def shifted(i: Value, lanes: int) -> Value:
            value = widen(read(address + i * size, item, lanes), dtype)
            missing = _is_missing(value, code, dtype)
            seen[0] |= missing.cast("sext", I64)
            return where(missing, blank, value - shift)

        sums, seen, whole = zeros(4), Variables([splat(0)]), count & -BLOCK
        for i in loop(0, whole, BLOCK):
            for line in range(0, BLOCK * size, LINE):
                prefetch(address + (i + TILE) * size + line)
            for a in range(4):
                g = shifted(i + a * WIDTH, WIDTH)
                out.store(i + a * WIDTH, weighted := g * weights.load(i + a * WIDTH))
                sums[a] = fma(weighted, g, sums[a])
        squares.store(0, squares.load(0) + ((sums[0] + sums[1]) + (sums[2] + sums[3])))
        with when(whole < count):
            for a in range(4):
                out.store(whole + a * WIDTH, zeros(1)[0])
            for i in loop(whole, count):
                g = shifted(i, 0)
                out[i] = g * weights[i]
                squares[0] = fma(out[i], g, squares[0])
        return any_of(seen[0] != 0)

    return _named(read_typed, dtype)


@cache
def missing_finder(dtype: np.dtype[Any]) -> Compiled:
    """Return the `find_missing` for a dtype."""
    size, item = dtype.itemsize, ir.IntType(8 * dtype.itemsize)
    lanes = min(2 * LINE // size, 64)

    def find_typed(address: int, count: int, code: float, out: Ints) -> Int:
        def test(i: Value, lanes: int) -> Value:
            bits = read(address + i * size, item, lanes)
            if size == 1 and dtype.kind != "b":  # Bytes are compared as they are, many at once.
                return bits == lift(code).cast("fptosi", I64).cast("trunc", item)
            return _is_missing(widen(bits, dtype), code, dtype)

        def take_lowest(i: Value) -> None:
            below = ~state[1] & (state[1] - 1)
            out[state[0]] = i + intrinsic("ctpop", below)
            state[0] += (state[1] != 0).cast("zext", I64)
            state[1] &= state[1] - 1

        state = Variables([lift(0), lift(0)])  # the number found, and a bit for each yet to list
        with when(lift(1) > 0 if dtype.kind == "f" else lift(code) == code):
            for i in loop(0, count & -lanes, lanes):
                marks = Value(current.builder.bitcast(test(i, lanes).code, ir.IntType(lanes)))
                state[1] = marks.cast("zext", I64)
                for _ in range(2 if size == 1 else 0):  # A branch would often be mispredicted.
                    take_lowest(i)
                for _ in repeat(lambda: state[1] != 0):
                    take_lowest(i)
            for i in loop(count & -lanes, count):
                out[state[0]] = i
                state[0] += test(i, 0).cast("zext", I64)
        return state[0]

    return _named(find_typed, dtype)


@cache
def transposer(size: int) -> Compiled:
    """Return the kernel that copies contiguous rows of `size`-byte entries to contiguous columns.

    Both sides of the matrix must have at least SQUARE / `size` entries.
    """
    side, band, item = SQUARE // size, max(LINE // size, 16), ir.IntType(8 * size)
    zipped = [k // 2 + k % 2 * side for k in range(2 * side)]

    def transpose(rows: Strided, columns: Strided) -> None:
        for top in loop(0, rows.rows, band):
            bottom = intrinsic("smin", top + band, rows.rows)
            for across in loop(0, rows.columns, side):
                j = intrinsic("smin", across, rows.columns - side)  # The last squares overlap.
                for down in loop(top, bottom, side):
                    i = intrinsic("smin", down, rows.rows - side)
                    corner = rows.address + i * rows.row_stride + j * size
                    # The CPU does not foresee the jump from row to row. The four squares that
                    # share lines each ask for a part of those in the next band.
                    for a in range(max(side // 4, 1)):
                        row = ((across * size >> 4 & 3) * side >> 2) + (a + band)
                        prefetch(corner + row * rows.row_stride + (LINE - 1))
                    square = [read(corner + a * rows.row_stride, item, side) for a in range(side)]
                    for _ in range(side.bit_length() - 1):
                        pairs = zip(square, square[side // 2 :], strict=False)
                        halves = zipped[:side], zipped[side:]
                        square = [shuffle(a, b, half) for a, b in pairs for half in halves]
                    for a, column in enumerate(square):
                        at = columns.address + (j + a) * columns.column_stride + i * size
                        pointer = current.builder.inttoptr(at.code, column.code.type.as_pointer())
                        current.builder.store(column.code, pointer, align=1)

    transpose.__qualname__ = f"transpose_{size}"
    return kernel(traced(transpose))
