"""The row step for results with one value per row.

Its output is a sequence of planes, each with a value for every row of the pass, in the order of
the flags below. With z = √w · x R⁻¹ as a row's whitened form, its leverage is z·z.
"""

from collections.abc import Sequence
from itertools import product

from ..engine.layout import HIGH, HOLE, OFFSET, PANEL, ROOT, UNREFINED, Layout, Tile
from ..engine.readers import NARROW
from ..engine.sweep import Pass
from ..engine.tiles import column, extra, fill, screen, weigh
from ..engine.triangular import solve_rows
from ..jit import Floats, routine, traced
from ..jit.simd import (
    Operand,
    Variables,
    at_most,
    fma,
    intrinsic,
    lift,
    loop,
    prefetch,
    shuffle,
    transpose,
    when,
    where,
    zeros,
)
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
#: Rows to prefetch ahead in a plane that is being written.
_LEAD = 64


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


def centres_of(layout: Layout, state: Floats, coefs: Sequence[Floats]) -> list[Variables]:
    """Return some responses' fitted values at the shifts, in double-double."""
    pairs = [
        Variables(where(layout.intercept != 0, c[half], 0.0) for half in (0, 1)) for c in coefs
    ]
    for j in loop(1, where(layout.intercept != 0, layout.p, 0)):
        for coef, pair in zip(coefs, pairs, strict=True):
            factor, shift = (coef[2 * j], coef[2 * j + 1]), state[layout.shift + j]
            pair[0], pair[1] = exact.multiply_add(shift, factor, (pair[0], pair[1]))
    return pairs


def _subtract_rounded(
    layout: Layout,
    state: Floats,
    tile: Tile,
    responses: Sequence[Operand],
    out: Floats | None = None,
) -> None:
    """Do `subtract_fit` in plain floats, for responses whose coefficients needed no refining.

    Those carry as much rounding as a plain sum over shifted columns adds, at a tenth of the cost.
    With `out`, the tile stays as it is and the planes of fitted values are written.
    """
    p, lanes = layout.p, range(0, COLUMNS * WIDTH, WIDTH)
    offset, hole = extra(layout, tile, OFFSET), extra(layout, tile, HOLE)
    coefs = [state + (layout.coef_dd + 2 * response * p) for response in responses]
    scales = [-state[layout.scale + p + response] for response in responses]
    centres, units = centres_of(layout, state, coefs), [1.0 / scale for scale in scales]
    for i in loop(0, tile.rows, COLUMNS * WIDTH):
        sums = [zeros(COLUMNS) for _ in coefs]
        for j in loop(layout.intercept, p):
            x = [column(layout, tile, j).load(i + at) - state[layout.shift + j] for at in lanes]
            for c, own in zip(coefs, sums, strict=True):
                for b in range(COLUMNS):
                    own[b] = fma(x[b], c[2 * j], own[b])
        for (a, response), (b, at) in product(enumerate(responses), enumerate(lanes)):
            y, centre, row = column(layout, tile, p + response), centres[a], i + at
            moved = offset.load(row) * scales[a]
            high, low = exact.two_sum(y.load(row), moved) if out is None else (moved, 0.0)
            value = (high - centre[0]) - (sums[a][b] + (centre[1] - low))
            if out is None:
                y.store(row, value)
            else:
                place = response * tile.extent + tile.first + row
                out.store(place, fma(value, units[a], hole.load(row)), tile.filled - row)
                prefetch(out.address + 8 * (place + _LEAD))


@routine
@traced
def subtract_unrefined(layout: Layout, state: Floats, tile: Tile, first: int, end: int) -> None:
    """Subtract the fit from a run of unrefined responses, four at a time where possible."""
    panels = first + ((end - first) & -PANEL)
    for response in loop(first, panels, PANEL):
        _subtract_rounded(layout, state, tile, [response + a for a in range(PANEL)])
    for response in loop(panels, end):
        _subtract_rounded(layout, state, tile, [response])


@routine
@traced
def _write_unrefined(layout: Layout, state: Floats, tile: Tile, out: Floats) -> None:
    """Write the fitted values of unrefined responses, four at a time. The last may be repeated."""
    for first in loop(0, layout.k, PANEL):
        panel = [at_most(first + a, layout.k - 1) for a in range(PANEL)]
        _subtract_rounded(layout, state, tile, panel, out)


@routine
def row_step(layout: Layout, state: Floats, tile: Tile, out: Floats, job: Pass) -> None:
    """Write the outputs that the flags in `job.option` ask for, for the rows of one tile."""
    screen(layout, tile)
    wanted = job.option
    responses, first = layout.k if wanted & PER_RESPONSE else 0, 0
    is_direct = (wanted == FITTED) & (responses > 1) & (layout.weights == 0)
    for response in range(responses):
        is_direct &= state[layout.moved + response] == UNREFINED
    if is_direct:
        _write_unrefined(layout, state, tile, out)
        return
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
