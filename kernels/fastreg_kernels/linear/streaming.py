"""Fitted values and residuals of one response, summed as the rows are read.

A tile would cost more than the arithmetic here. The readers below stand in for X's usual ones and
leave −X·coef in the HIGH and LOW columns, with the same bits as `steps.subtract_fit`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..engine import exact
from ..engine.layout import HIGH, LOW, Layout, Tile
from ..engine.readers import FIRST, traverse
from ..engine.sweep import Pass
from ..engine.tiles import column, extra
from ..jit import Compiled, Floats, Int, Ints, routine, traced
from ..jit.simd import Value, loop, splat, where, zeros
from ..jit.target import WIDTH
from .rows import FITTED


def _summing_reader(dtype: np.dtype[Any]) -> Compiled:
    def read_and_sum(
        layout: Layout, state: Floats, tile: Tile, block: Ints, start: int, _: int
    ) -> Int:
        coef, pair = state + layout.exact, zeros(2)
        sums = extra(layout, tile, HIGH), extra(layout, tile, LOW)
        for i in loop(0, where(block[FIRST] == layout.intercept, tile.rows, 0), WIDTH):
            for half, x in enumerate(sums):
                x.store(i, splat(where(layout.intercept != 0, -coef[half], 0.0)))

        @contextmanager
        def at_row(i: Value) -> Iterator[None]:
            pair[0], pair[1] = (x.load(i) for x in sums)
            yield
            for x, half in zip(sums, pair, strict=True):
                x.store(i, half)

        def target(j: Value) -> Callable[..., None]:
            scale, factor = -state[layout.scale + j], (coef[2 * j], coef[2 * j + 1])

            def put(_: Value, value: Value, real: Value | None) -> None:
                pair[0], pair[1] = exact.multiply_add(value * scale, factor, (pair[0], pair[1]))

            return put

        return traverse(dtype, tile, block, start, target, at_row)

    read_and_sum.__qualname__ = f"sum_{dtype.name}"
    return routine(traced(read_and_sum))


#: For the dtypes that are worth a kernel of their own.
READERS = {dtype: _summing_reader(dtype) for dtype in map(np.dtype, ["f8", "f4", "i8"])}


@routine
@traced
def streamed_step(layout: Layout, state: Floats, tile: Tile, out: Floats, job: Pass) -> None:
    """`rows.row_step` for FITTED or RESIDUALS alone, with no weights, offsets or dropped rows."""
    fitted, y = job.option == FITTED, column(layout, tile, layout.p)
    high, low = extra(layout, tile, HIGH), extra(layout, tile, LOW)
    unit = where(fitted, -1.0, 1.0) / state[layout.scale + layout.p]
    for i in loop(0, tile.filled, WIDTH):
        response = where(fitted, 0.0, y.load(i)), splat(0.0)
        first, second = exact.add((high.load(i), low.load(i)), response)
        out.store(tile.first + i, (first + second) * unit + 0.0, tile.filled - i)
