"""The row step for results with one value per row.

Its output is a sequence of planes, each with a value for every row of the pass, in the order of
the flags below. With z = √w · x R⁻¹ as a row's whitened form, its leverage is z·z.
"""

from ..engine.layout import HIGH, HOLE, OFFSET, PANEL, ROOT, UNREFINED, Layout, Tile
from ..engine.readers import NARROW
from ..engine.sweep import Pass
from ..engine.tiles import column, extra, fill, screen, weigh
from ..engine.triangular import solve_rows
from ..jit import Floats, routine, traced
from ..jit.simd import Variables, fma, intrinsic, lift, loop, shuffle, transpose, when, where, zeros
from ..jit.target import COLUMNS, WIDTH
from ..maths import exact
from .steps import subtract_fit

# One plane for each response, and at most one of these three.
RESIDUALS = 1
FITTED = 2
#: √w times the residuals, in scaled units.
WEIGHTED_RESIDUALS = 4
#: √w.
SQRT_WEIGHTS = 8
LEVERAGE = 16
#: z, as p values for each row in turn. A dropped row gives zeros here, and NaN in the planes.
WHITENED = 32
#: In the same place, z R⁻ᵀ without the shift: how the row pulls each scaled coefficient.
DFBETA_ROWS = 64

PER_RESPONSE = RESIDUALS | FITTED | WEIGHTED_RESIDUALS
PER_COLUMN = WHITENED | DFBETA_ROWS
NEED_DESIGN = LEVERAGE | PER_COLUMN


@traced
def write_plane(
    layout: Layout, tile: Tile, x: Floats, unit: float, weighted: int, to: Floats
) -> None:
    """Write one value for each row, times `unit` or, if `weighted`, √w. A dropped row gets NaN."""
    hole, root = extra(layout, tile, HOLE), extra(layout, tile, ROOT)
    for i in loop(0, tile.filled, WIDTH):
        factor = where(weighted != 0, root.load(i), unit)
        # A row with no weight may hold junk whose residual overflows.
        value = where(factor == 0.0, 0.0, x.load(i) * factor)
        to.store(tile.first + i, value + hole.load(i), tile.filled - i)


@traced
def _sum_squares(layout: Layout, tile: Tile, to: Floats) -> None:
    """Write the sum of squares of each row of the design."""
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
    """Turn rows of changes in the shifted columns' coefficients into those of the given columns."""
    for j in loop(1, where(layout.intercept != 0, layout.p, 0)):
        x, shift = column(layout, tile, j), -state[layout.shift + j]
        for i in loop(0, tile.rows, WIDTH):
            tile.data.store(i, fma(x.load(i), shift, tile.data.load(i)))


@traced
def _write_rows(layout: Layout, tile: Tile, to: Floats) -> None:
    """Write the tile's design row by row."""
    p, done = layout.p, Variables([lift(0)])
    for few in NARROW:
        for i in loop(0, where(p == few, tile.filled & -WIDTH, 0), WIDTH):
            x = [column(layout, tile, min(a, few - 1)).load(i) for a in range(4)]
            halves = (shuffle(a, b, range(2 * WIDTH)) for a, b in (x[:2], x[2:]))
            order = [a * WIDTH + row for row in range(WIDTH) for a in range(few)]
            to.store((tile.first + i) * few, shuffle(next(halves), next(halves), order))
            done[0] = i + WIDTH
    for i in loop(done[0], tile.filled, WIDTH):
        for j in loop(0, p, WIDTH):
            sources = [column(layout, tile, intrinsic("smin", j + a, p - 1)) for a in range(WIDTH)]
            for a, row in enumerate(transpose([x.load(i) for x in sources])):
                with when(i + a < tile.filled):
                    to.store((tile.first + i + a) * p + j, row, p - j)


def centre_of(layout: Layout, state: Floats, coef: Floats) -> Variables:
    """Return the fitted value at the shifts, in double-double."""
    pair = Variables(where(layout.intercept != 0, coef[half], 0.0) for half in (0, 1))
    for j in loop(1, where(layout.intercept != 0, layout.p, 0)):
        factor = coef[2 * j], coef[2 * j + 1]
        pair[0], pair[1] = exact.multiply_add(state[layout.shift + j], factor, (pair[0], pair[1]))
    return pair


def _subtract_rounded(layout: Layout, state: Floats, tile: Tile, first: int, count: int) -> None:
    """Do `subtract_fit` in plain floats, for responses whose coefficients needed no refining.

    Those carry as much rounding as a plain sum over shifted columns adds, at a tenth of the cost.
    """
    p, lanes, offset = layout.p, range(0, COLUMNS * WIDTH, WIDTH), extra(layout, tile, OFFSET)
    coefs = [state + (layout.coef_dd + 2 * (first + a) * p) for a in range(count)]
    centres = [centre_of(layout, state, coef) for coef in coefs]
    for i in loop(0, tile.rows, COLUMNS * WIDTH):
        sums = [zeros(COLUMNS) for _ in coefs]
        for j in loop(layout.intercept, p):
            x = [column(layout, tile, j).load(i + at) - state[layout.shift + j] for at in lanes]
            for c, own in zip(coefs, sums, strict=True):
                for b in range(COLUMNS):
                    own[b] = fma(x[b], c[2 * j], own[b])
        for a, (own, centre) in enumerate(zip(sums, centres, strict=True)):
            y, scale = column(layout, tile, p + first + a), -state[layout.scale + p + first + a]
            for b, at in enumerate(lanes):
                high, low = exact.two_sum(y.load(i + at), offset.load(i + at) * scale)
                y.store(i + at, (high - centre[0]) - (own[b] + (centre[1] - low)))


@routine
@traced
def subtract_unrefined(layout: Layout, state: Floats, tile: Tile, first: int, end: int) -> None:
    """Subtract the fit from a run of unrefined responses, four at a time where possible."""
    panels = first + ((end - first) & -PANEL)
    for response in loop(first, panels, PANEL):
        _subtract_rounded(layout, state, tile, response, PANEL)
    for response in loop(panels, end):
        _subtract_rounded(layout, state, tile, response, 1)


@routine
def row_step(layout: Layout, state: Floats, tile: Tile, out: Floats, job: Pass) -> None:
    """Write the outputs that the flags in `job.option` ask for, for the rows of one tile."""
    screen(layout, tile)
    wanted = job.option
    responses, first = layout.k if wanted & PER_RESPONSE else 0, 0
    for response in range(responses):
        if wanted & FITTED:
            fill(column(layout, tile, layout.p + response), tile, 0.0)
        # A heavy row's residual may be far smaller than the rounding of its terms.
        if layout.weights or state[layout.moved + response] != UNREFINED:
            subtract_unrefined(layout, state, tile, first, response)
            subtract_fit(layout, state, tile, response)
            first = response + 1
    subtract_unrefined(layout, state, tile, first, responses)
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
    """Write what depends on the design alone: √w, the leverages and the whitened rows.

    The tile's design must be shifted and weighted.
    """
    if wanted & SQRT_WEIGHTS:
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
    if wanted & DFBETA_ROWS:
        solve_rows(layout, state, tile.data, layout.stride, tile.rows, True, tile.ahead)
        _unshift(layout, state, tile)
    if wanted & PER_COLUMN:
        _write_rows(layout, tile, out)
