"""The sums of an unweighted linear scan whose columns are bytes from 0 to 2, as genotypes are.

Four entries of a column can take only 81 patterns. So the sums of four rows of the basis are
tabulated for each pattern, and a column adds one line of the table for every four of its entries.
This is the "four Russians" method (Arlazarov, Dinic, Kronrod and Faradzev, 1970).

In place of the intercept, the tables hold g + SQUARE_UNIT·g², which gives both sums exactly.
"""

from functools import reduce

from llvmlite import ir

from ...jit import Floats, Int, Strided, kernel, routine, traced
from ...jit.simd import (
    I8,
    I64,
    Operand,
    Value,
    Variables,
    any_of,
    current,
    intrinsic,
    lift,
    loop,
    prefetch,
    read,
    splat,
    vector,
    where,
)

#: A pattern takes one row from each of the four runs of _RUN in a block of rows.
_RUN, _PATTERNS = 32, 81
LEAST_ROWS = _BLOCK = 4 * _RUN
SQUARE_UNIT, MOST_ROWS = 2.0**26, 1 << 24
#: The tables that are in the first-level cache together, and the floats in their lines.
_TABLES, _LINE = 8, 12
#: The blocks whose patterns are found together, and stay in the second-level cache.
_SPAN = 8
#: After a column's `pitch` sums: its shift, whether it has the code, and whether it has anything
#: else but 0, 1 and 2.
SHIFT, HAS_CODE, UNSUITED, NOTES = 0, 1, 2, 4


def table_room(columns: int) -> int:
    """Return the floats of workspace for so many columns: the tables, and then the patterns."""
    return _TABLES * _PATTERNS * _LINE + _SPAN * _RUN // 8 * (columns + 8)


def _bytes(value: Operand) -> Value:
    return lift(value).cast("trunc", I8)


@routine
@traced
def _find_patterns(
    G: Strided, j: int, first: int, stop: int, code: int, notes: Floats, patterns: Floats
) -> Int:
    """Write a column's patterns for a range of blocks, and return 1 if they can be used.

    A column that starts with mostly 2 is tabulated as 2 − g, lest its sums cancel.
    """
    top = G.address + j * G.column_stride
    twos = (read(top, I8, _RUN) == 2).code
    flip = intrinsic("ctpop", Value(current.builder.bitcast(twos, ir.IntType(_RUN)))) > _RUN // 2
    shift, zero = where(flip, 2, 0), splat(_bytes(0), _RUN)
    seen = Variables([zero, zero])  # any missing entry, and the greatest of the others
    for block in loop(first, stop):
        start = top + intrinsic("smin", block * _BLOCK, G.rows - _BLOCK)
        pattern = zero
        for run in reversed(range(0, _BLOCK, _RUN)):
            if run % 64 == 0:
                prefetch(start + (2 * G.column_stride + run))
            g = read(start + run, I8, _RUN)
            missing = g == _bytes(code)
            g = where(missing, _bytes(shift), g)
            seen[0], seen[1] = seen[0] | missing.cast("sext", I8), intrinsic("umax", seen[1], g)
            pattern = pattern * 3 + g
        pattern = intrinsic("umin", where(flip, _PATTERNS - 1 - pattern, pattern), _PATTERNS - 1)
        words = Value(current.builder.bitcast(pattern.code, ir.VectorType(I64, _RUN // 8)))
        for k in range(_RUN // 8):
            patterns.as_ints()[((block - first) * (_RUN // 8) + k) * (G.columns + 8) + j] = words[k]
    has_code = any_of(seen[0] != 0)
    unsuited = any_of(intrinsic("umin", seen[1], 3) == 3) | (has_code & (code > 255))
    notes[SHIFT] = where(flip, 2.0, 0.0)
    notes[HAS_CODE] = where(has_code, 1.0, notes[HAS_CODE])
    notes[UNSUITED] = where(unsuited, 1.0, notes[UNSUITED])
    return (notes[UNSUITED] == 0.0).cast("zext", I64)


@routine
@traced
def _add_lines(
    G: Strided,
    block: int,
    part: int,
    basis: Floats,
    pitch: int,
    tables: Floats,
    patterns: Floats,
    sums: Floats,
) -> None:
    """Make the tables for a part of a block, and add the lines that each column's patterns pick."""
    start, done = intrinsic("smin", block * _BLOCK, G.rows - _BLOCK), Variables([lift(0)])
    for size in range(_LINE, 0, -4):
        for left in loop(done[0], pitch - (size - 1), size):
            places, is_intercept = range(0, size, 4), vector(range(4)) + left == 0
            for t in loop(0, _TABLES):
                table = tables + t * (_PATTERNS * size)
                for a in places:
                    table.store(a, splat(0.0, 4))
                for digit in range(4):
                    row = start + part * _TABLES + t + digit * _RUN
                    # The last block overlaps the one before, whose rows must not count again.
                    is_new = row >= block * _BLOCK
                    once = [
                        where(is_new, basis.load(row * pitch + left + a, 4), 0.0) for a in places
                    ]
                    twice, used = [x + x for x in once], where(once[0] != 0.0, 1.0, 0.0)
                    once[0] = where(is_intercept, used * (1 + SQUARE_UNIT), once[0])
                    twice[0] = where(is_intercept, used * (2 + 4 * SQUARE_UNIT), twice[0])
                    for k in loop(0, (known := 3**digit * size), size):
                        for a, one, two in zip(places, once, twice, strict=True):
                            line = table.load(k + a, 4)
                            table.store(k + (known + a), line + one)
                            table.store(k + (2 * known + a), line + two)
            for j in loop(0, G.columns):
                picks = [
                    read(patterns.address + (j * 8 + t), I8).cast("zext", I64)
                    for t in range(_TABLES)
                ]
                lines = [tables + t * _PATTERNS * size + k * size for t, k in enumerate(picks)]
                own = sums + (j * (pitch + NOTES) + left)
                for a in places:
                    halves = (
                        reduce(Value.__add__, (x.load(a, 4) for x in lines[h::2])) for h in (0, 1)
                    )
                    own.store(a, own.load(a, 4) + (next(halves) + next(halves)))
            done[0] = left + size


@kernel
def tabulate(G: Strided, code: int, basis: Floats, pitch: int, work: Floats, sums: Floats) -> None:
    """Add up each column's `pitch` sums and its notes, which start at zero.

    `basis` is by rows, and `code` is the byte that marks a missing entry, or 511 if none does.
    """
    patterns, blocks = work + _TABLES * _PATTERNS * _LINE, (G.rows + _BLOCK - 1) // _BLOCK
    for first in range(0, blocks, _SPAN):
        stop, suited = min(first + _SPAN, blocks), 0
        for j in range(G.columns):
            notes = sums + (j * (pitch + NOTES) + pitch)
            suited += _find_patterns(G, j, first, stop, code, notes, patterns)
        if not suited:
            return
        for k in range((stop - first) * (_RUN // _TABLES)):
            block, part = divmod(k, _RUN // _TABLES)
            _add_lines(
                G, first + block, part, basis, pitch, work, patterns + k * (G.columns + 8), sums
            )
