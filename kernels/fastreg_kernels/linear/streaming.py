"""Fitted values and residuals of one response, summed as the rows are read.

A tile would cost more than the arithmetic here. The readers below stand in for X's usual ones and
leave their sums in the HIGH and LOW columns. The results have the same bits as `rows.row_step`'s.
"""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir

from ..engine.layout import HIGH, LOW, UNREFINED, Layout, Tile
from ..engine.readers import (
    ADDRESS,
    COLUMN_KEY,
    COLUMN_STRIDE,
    COUNT,
    FIRST,
    ROW_KEY,
    ROW_STRIDE,
    mix,
    place_key,
    widen,
)
from ..engine.sweep import Pass
from ..engine.team import CHECKSUM, fetch_add
from ..engine.tiles import column, extra
from ..jit import Compiled, Floats, Int, Ints, routine, traced
from ..jit.simd import (
    Value,
    Variables,
    any_of,
    at_least,
    at_most,
    fma,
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
from ..maths import exact
from .rows import FITTED, WEIGHTED_RESIDUALS, centres_of

#: Columns that are read side by side, if each is contiguous.
_STREAMS = 12
#: Bytes in a cache line, and bytes to prefetch ahead in an array of whole rows and in a column.
_LINE, _LEAD, _COLUMN_LEAD = 64, 8192, 512
#: Added to the step's option, it makes a pass's checksum count the tiles that gave NaN or infinity.
NEW_ROWS = 128

#: Adds one column's share, given its number in the block and its values in each vector of rows.
Add = Callable[[Value, Sequence[Value]], None]


def _two_columns(dtype: np.dtype[Any], corner: Value, down: Value) -> list[Value]:
    """Return two adjacent columns of WIDTH rows. Half rows load without crossing a register."""
    pairs = [read(corner + a * down, ir.IntType(8 * dtype.itemsize), 2) for a in range(WIDTH)]
    while len(pairs) > 2:  # The even rows go side by side, and so do the odd ones.
        lanes = range(2 * pairs[0].lanes)
        pairs = [shuffle(pairs[a], pairs[a + 2], lanes) for a in range(len(pairs)) if not a & 2]
    return transpose([widen(bits, dtype) for bits in pairs])


def _summing_reader(dtype: np.dtype[Any], as_dd: bool, is_hashed: bool) -> Compiled:
    """Return a `read_block` that adds its columns' share of X·coef, and stores no column.

    It sums −X·coef in double-double (`as_dd`), or else the shifted columns' share of X·coef in
    plain floats. New rows are read only once, and so need no hash. The sums of a few vectors of
    rows stay in registers while the columns go by in order.
    """
    size, item = dtype.itemsize, ir.IntType(8 * dtype.itemsize)
    run = WIDTH * (2 if as_dd else 4)  # rows, enough to hide the latency of the sums
    lines = range(-(-run * size // _LINE))

    def read_and_sum(
        layout: Layout, state: Floats, tile: Tile, block: Ints, start: int, _: int
    ) -> Int:
        down, across, count = block[ROW_STRIDE], block[COLUMN_STRIDE], block[COUNT]
        origin, first, whole = block[ADDRESS] + start * down, block[FIRST], tile.filled & -run
        scale, shift = (state + (part + first) for part in (layout.scale, layout.shift))
        coef, lanes, hashes = state + layout.coef_dd, vector(range(WIDTH)), Variables([splat(0)])
        keys = place_key(lanes + start, first)
        sums = [extra(layout, tile, half) for half in ((HIGH, LOW) if as_dd else (HIGH,))]
        for i in loop(0, where(first == layout.intercept, tile.rows, 0), WIDTH):
            for half, x in enumerate(sums):
                constant = where(layout.intercept != 0, -coef[half], 0.0) if as_dd else 0.0
                x.store(i, splat(constant))

        @contextmanager
        def summing(i: Value, rows: int, real: Value | None = None) -> Iterator[Add]:
            """Hold the sums of some rows from i on. Only the `real` lanes count in the hash."""
            places = range(0, rows, WIDTH)
            held = [Variables(x.load(i + at) for x in sums) for at in places]

            def add(j: Value, values: Sequence[Value]) -> None:
                factor = coef[2 * (first + j)], coef[2 * (first + j) + 1]
                key = keys + (i * ROW_KEY + j * COLUMN_KEY)
                for own, at, value in zip(held, places, values, strict=True):
                    if as_dd:
                        pair = own[0], own[1]
                        own[0], own[1] = exact.multiply_add(value * -scale[j], factor, pair)
                    else:
                        own[0] = fma(fma(value, scale[j], -shift[j]), factor[0], own[0])
                    hashed = mix(value, key + at * ROW_KEY)
                    hashes[0] += hashed if real is None else where(real, hashed, 0)

            yield add
            for own, at in zip(held, places, strict=True):
                for x, value in zip(sums, own, strict=True):
                    x.store(i + at, value)

        by_column, by_row = down == size, (down != size) & (across == size) & (count > 1)
        # Rows with no gaps are prefetched in the order of memory, as the CPU does not foresee them.
        dense, lead = down == size * count, at_least(run * down, _LEAD)
        for i in loop(0, where(by_row, whole, 0), run):
            top = origin + i * down
            for row in loop(2 * run, where(dense, 0, 3 * run)):
                prefetch(top + row * down)
            corners = Variables([top + at * down for at in range(0, run, WIDTH)] + [top + lead])

            def next_columns(width: int, corners: Variables = corners) -> list[list[Value]]:
                """Move on by one or two columns, and return the last two."""
                *starts, coming = corners
                for line in range(width * len(lines)):
                    prefetch(coming + line * _LINE)
                for a, at in enumerate(starts):
                    corners[a] = at + width * size
                corners[len(starts)] = coming + width * run * size
                return [_two_columns(dtype, at + (width - 2) * size, down) for at in starts]

            with summing(i, run) as add:
                for j in loop(0, count - 1, 2):
                    both = next_columns(2)
                    add(j, [pair[0] for pair in both])
                    add(j + 1, [pair[1] for pair in both])
                with when((count & 1) != 0):
                    add(count - 1, [pair[1] for pair in next_columns(1)])
        for left in loop(0, where(by_column, count, 0), _STREAMS):
            for i in loop(0, whole, run):
                with summing(i, run) as add:
                    for j in loop(left, at_most(left + _STREAMS, count)):
                        top = origin + j * across + i * size
                        for line in lines:
                            prefetch(top + _COLUMN_LEAD + line * _LINE)
                        bits = (read(top + at * size, item, WIDTH) for at in range(0, run, WIDTH))
                        add(j, [widen(each, dtype) for each in bits])
        for i in loop(where(by_column | by_row, whole, 0), tile.filled, WIDTH):
            tops = [origin + at_most(i + a, tile.filled - 1) * down for a in range(WIDTH)]
            with summing(i, WIDTH, lanes < tile.filled - i) as add:
                for j in loop(0, count):
                    add(j, [widen(join([read(top + j * across, item) for top in tops]), dtype)])
        return total(hashes[0]) if is_hashed else lift(0)

    read_and_sum.__qualname__ = f"sum_{dtype.name}{'_dd' * as_dd}{'_hashed' * is_hashed}"
    return routine(traced(read_and_sum))


#: By dtype, `as_dd` and `is_hashed`, for the dtypes that are worth kernels of their own.
READERS = {
    key: _summing_reader(*key)
    for key in product(map(np.dtype, ["f8", "f4", "i8"]), (False, True), (False, True))
}


@lru_cache(maxsize=256)
def unpadded(layout: Layout) -> Layout:
    """Return the layout for a streamed pass, which reads no padding and so need not fill it."""
    own = copy.copy(layout)
    own.filled = own.columns
    return own


def write_sums(
    layout: Layout,
    state: Floats,
    tile: Tile,
    out: Floats,
    job: Pass,
    finish: Callable[[Value], Value] = lambda value: value,
) -> None:
    """Emit a step that writes a function of the fitted values or the residuals."""
    fitted, y = (job.option & FITTED) != 0, column(layout, tile, layout.p)
    high, low = extra(layout, tile, HIGH), extra(layout, tile, LOW)
    scale = where((job.option & WEIGHTED_RESIDUALS) != 0, 1.0, state[layout.scale + layout.p])
    unit, spoiled = where(fitted, -1.0, 1.0) / scale, Variables([splat(0) != 0])

    def write(subtract: Callable[[Value, Value], Value]) -> None:
        for i in loop(0, tile.filled, WIDTH):
            value = subtract(where(fitted, 0.0, y.load(i)), i) * unit + 0.0
            out.store(tile.first + i, finish(value), tile.filled - i)
            prefetch(out.address + 8 * (tile.first + tile.rows + i))  # for the next tile
            spoiled[0] |= ~(abs(value) < math.inf)

    def in_double_double(response: Value, i: Value) -> Value:
        first, second = exact.add((high.load(i), low.load(i)), (response, splat(0.0)))
        return first + second

    with when(state[layout.moved] != UNREFINED):
        write(in_double_double)
    with when(state[layout.moved] == UNREFINED):
        (centre,) = centres_of(layout, state, [state + layout.coef_dd])
        write(lambda response, i: (response - centre[0]) - (high.load(i) + centre[1]))
    with when(any_of(spoiled[0]) & ((job.option & NEW_ROWS) != 0)):
        fetch_add(tile.team, CHECKSUM, 1)


@routine
@traced
def streamed_step(layout: Layout, state: Floats, tile: Tile, out: Floats, job: Pass) -> None:
    """Write the fitted values or the residuals of rows with no weights, offset or missing value."""
    write_sums(layout, state, tile, out, job)
