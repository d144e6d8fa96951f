"""The row step for results with one value per row.

Its output is a sequence of planes, each with a value for every row of the pass, in the order of
the flags below. With z = √w · x R⁻¹ as a row's whitened form, its leverage is z·z.
"""

from ..engine.layout import HIGH, HOLE, ROOT, Layout, Tile
from ..engine.sweep import Pass
from ..engine.tiles import column, extra, fill, screen, weigh
from ..engine.triangular import solve_rows
from ..jit import Floats, routine, traced
from ..jit.simd import fma, intrinsic, loop, transpose, when, where, zeros
from ..jit.target import COLUMNS, WIDTH
from .steps import subtract_fit

# One plane for each response, and at most one of these three.
RESIDUALS = 1
FITTED = 2
#: √w times the residuals, in scaled units.
WEIGHTED_RESIDUALS = 4
#: √w.
ROOTS = 8
LEVERAGE = 16
#: z, as p values for each row in turn. A dropped row gives zeros here, and NaN in the planes.
WHITENED = 32
#: In the same place, z R⁻ᵀ without the shift: how the row pulls each scaled coefficient.
PULLS = 64

PER_RESPONSE = RESIDUALS | FITTED | WEIGHTED_RESIDUALS
PER_COLUMN = WHITENED | PULLS
NEED_DESIGN = LEVERAGE | PER_COLUMN


@traced
def write_plane(
    layout: Layout, tile: Tile, x: Floats, unit: float, weighted: int, to: Floats
) -> None:
    hole, root = extra(layout, tile, HOLE), extra(layout, tile, ROOT)
    for i in loop(0, tile.filled, WIDTH):
        factor = where(weighted != 0, root.load(i), unit)
        # A row with no weight may hold junk whose residual overflows.
        value = where(factor == 0.0, 0.0, x.load(i) * factor)
        to.store(tile.first + i, value + hole.load(i), tile.filled - i)


@traced
def _sum_squares(layout: Layout, tile: Tile, to: Floats) -> None:
    lanes = range(0, COLUMNS * WIDTH, WIDTH)
    for i in loop(0, tile.rows, COLUMNS * WIDTH):
        sums = zeros(COLUMNS)
        for j in loop(0, layout.p):
            for a, lane in enumerate(lanes):
                z = column(layout, tile, j).load(i + lane)
                sums[a] = fma(z, z, sums[a])
        for a, lane in enumerate(lanes):
            to.store(i + lane, sums[a])


@traced
def _unshift(layout: Layout, state: Floats, tile: Tile) -> None:
    for j in loop(1, where(layout.intercept != 0, layout.p, 0)):
        x, shift = column(layout, tile, j), -state[layout.shift + j]
        for i in loop(0, tile.rows, WIDTH):
            tile.data.store(i, fma(x.load(i), shift, tile.data.load(i)))


@traced
def _write_rows(layout: Layout, tile: Tile, to: Floats) -> None:
    p = layout.p
    for i in loop(0, tile.filled, WIDTH):
        for j in loop(0, p, WIDTH):
            sources = [column(layout, tile, intrinsic("smin", j + a, p - 1)) for a in range(WIDTH)]
            for a, row in enumerate(transpose([x.load(i) for x in sources])):
                with when(i + a < tile.filled):
                    to.store((tile.first + i + a) * p + j, row, p - j)


@routine
def row_step(layout: Layout, state: Floats, tile: Tile, out: Floats, job: Pass) -> None:
    screen(layout, tile)
    wanted = job.option
    responses = layout.k if wanted & PER_RESPONSE else 0
    for response in range(responses):
        if wanted & FITTED:
            fill(column(layout, tile, layout.p + response), tile, 0.0)
        subtract_fit(layout, state, tile, response)
    write_responses(layout, state, tile, out, wanted)
    write_geometry(layout, state, tile, out + responses * tile.extent, wanted)


@routine
def write_responses(layout: Layout, state: Floats, tile: Tile, out: Floats, wanted: int) -> None:
    """Weigh a tile whose responses have had the fit subtracted, and write their planes."""
    weigh(layout, state, tile, layout.p if wanted & NEED_DESIGN else 0)
    for j in range(layout.p, layout.p + (layout.k if wanted & PER_RESPONSE else 0)):
        unit = (-1 if wanted & FITTED else 1) / state[layout.scale + j]
        write_plane(layout, tile, column(layout, tile, j), unit, wanted & WEIGHTED_RESIDUALS, out)
        out = out + tile.extent


@routine
def write_geometry(layout: Layout, state: Floats, tile: Tile, out: Floats, wanted: int) -> None:
    """Write the outputs from ROOTS on, for a tile whose design is shifted and weighted."""
    if wanted & ROOTS:
        write_plane(layout, tile, extra(layout, tile, ROOT), 1.0, 0, out)
        out = out + tile.extent
    if wanted & NEED_DESIGN:
        for j in range(layout.p, layout.pivots):
            fill(column(layout, tile, j), tile, 0.0)
        solve_rows(layout, state, tile.data, layout.stride, tile.rows, False, tile.ahead)
    if wanted & LEVERAGE:
        squares = extra(layout, tile, HIGH)
        _sum_squares(layout, tile, squares)
        write_plane(layout, tile, squares, 1.0, 0, out)
        out = out + tile.extent
    if wanted & PULLS:
        solve_rows(layout, state, tile.data, layout.stride, tile.rows, True, tile.ahead)
        _unshift(layout, state, tile)
    if wanted & PER_COLUMN:
        _write_rows(layout, tile, out)
