"""Fitted values and residuals of one response, summed as the rows are read.

A tile would cost more than the arithmetic here. The readers below stand in for X's usual ones and
leave their sums in the HIGH and LOW columns. The results have the same bits as `rows.row_step`'s.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np

from ..engine.layout import HIGH, LOW, UNREFINED, Layout, Tile
from ..engine.readers import FIRST, traverse
from ..engine.sweep import Pass
from ..engine.tiles import column, extra
from ..jit import Compiled, Floats, Int, Ints, routine, traced
from ..jit.simd import Value, fma, loop, splat, when, where, zeros
from ..jit.target import WIDTH
from ..maths import exact
from .rows import FITTED, centre_of

#: What a reader sums: −X·coef in pairs, or the shifted columns' share of X·coef in plain floats.
#: The last does so without the checksum, for new rows, which are read only once.
PAIRS, PLAIN, UNCHECKED = range(3)


def _summing_reader(dtype: np.dtype[Any], kind: int) -> Compiled:
    """Return a `read_block` that adds its columns' share of X·coef, and stores no column."""

    def read_and_sum(
        layout: Layout, state: Floats, tile: Tile, block: Ints, start: int, _: int
    ) -> Int:
        sums = [extra(layout, tile, half) for half in ((HIGH, LOW) if kind == PAIRS else (HIGH,))]
        coef, own = state + layout.coef_dd, zeros(len(sums))
        for i in loop(0, where(block[FIRST] == layout.intercept, tile.rows, 0), WIDTH):
            for half, x in enumerate(sums):
                first = where(layout.intercept != 0, -coef[half], 0.0) if kind == PAIRS else 0.0
                x.store(i, splat(first))

        @contextmanager
        def at_row(i: Value) -> Iterator[None]:
            for half, x in enumerate(sums):
                own[half] = x.load(i)
            yield
            for half, x in enumerate(sums):
                x.store(i, own[half])

        def target(j: Value) -> Callable[..., None]:
            scale, shift = state[layout.scale + j], state[layout.shift + j]
            factor = coef[2 * j], coef[2 * j + 1]

            def put(_: Value, value: Value, real: Value | None) -> None:
                if kind == PAIRS:
                    own[0], own[1] = exact.multiply_add(value * -scale, factor, (own[0], own[1]))
                else:
                    own[0] = fma(fma(value, scale, -shift), factor[0], own[0])

            return put

        return traverse(dtype, tile, block, start, target, at_row, kind != UNCHECKED)

    read_and_sum.__qualname__ = f"sum_{dtype.name}_{kind}"
    return routine(traced(read_and_sum))


#: For the dtypes that are worth kernels of their own.
READERS = {
    key: _summing_reader(*key)
    for key in product(map(np.dtype, ["f8", "f4", "i8"]), (PAIRS, PLAIN, UNCHECKED))
}


@lru_cache(maxsize=256)
def unpadded(layout: Layout) -> Layout:
    """Return the layout for a streamed pass, which reads no padding and so need not fill it."""
    own = copy.copy(layout)
    own.filled = own.columns
    return own


@routine
@traced
def streamed_step(layout: Layout, state: Floats, tile: Tile, out: Floats, job: Pass) -> None:
    """Write the fitted values or the residuals of rows with no weights, offset or missing value."""
    fitted, y = job.option == FITTED, column(layout, tile, layout.p)
    high, low = extra(layout, tile, HIGH), extra(layout, tile, LOW)
    unit = where(fitted, -1.0, 1.0) / state[layout.scale + layout.p]

    def write(subtract: Callable[[Value, Value], Value]) -> None:
        for i in loop(0, tile.filled, WIDTH):
            left = subtract(where(fitted, 0.0, y.load(i)), i)
            out.store(tile.first + i, left * unit + 0.0, tile.filled - i)

    def in_pairs(response: Value, i: Value) -> Value:
        first, second = exact.add((high.load(i), low.load(i)), (response, splat(0.0)))
        return first + second

    with when(state[layout.moved] != UNREFINED):
        write(in_pairs)
    with when(state[layout.moved] == UNREFINED):
        centre = centre_of(layout, state, state + layout.coef_dd)
        write(lambda response, i: (response - centre[0]) - (high.load(i) + centre[1]))
