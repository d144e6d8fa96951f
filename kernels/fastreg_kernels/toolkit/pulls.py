"""The row step of the geometric median: the sums of Weiszfeld's (1937) iteration at one place."""

from ..engine.layout import HIGH, WEIGHT, Layout, Tile
from ..engine.sweep import Pass
from ..engine.tiles import column, extra, fetch_ahead, screen
from ..jit import Floats, routine, traced
from ..jit.simd import fma, loop, sqrt, total, where, zeros
from ..jit.target import COLUMNS, WIDTH

# A total has the number of sums, and then these: Σ w, Σ w / distance, Σ w·distance (which is not
# finite if any value or weight is unusable), the weight of the points that are too close to
# measure, the dropped rows, and the pull Σ w·offset / distance.
MASS, STIFFNESS, COST, HELD, DROPPED, PULL = range(1, 7)
#: A smaller square may have lost digits to underflow.
_LEAST_SQUARE = 1e-280


@traced
def _add_pulls(layout: Layout, state: Floats, tile: Tile, out: Floats) -> None:
    weight, strengths = extra(layout, tile, WEIGHT), extra(layout, tile, HIGH)
    lanes, sums = range(0, COLUMNS * WIDTH, WIDTH), zeros(4)
    for i in loop(0, tile.rows, COLUMNS * WIDTH):
        squares = zeros(COLUMNS)
        for j in loop(0, layout.p):
            x, origin, place = (
                column(layout, tile, j),
                state[layout.shift + j],
                state + layout.factor,
            )
            for a, lane in enumerate(lanes):
                offset = x.load(i + lane) - origin - place[j]
                x.store(i + lane, offset)
                squares[a] = fma(offset, offset, squares[a])
                fetch_ahead(tile.ahead, j, i + lane)
        for lane, square in zip(lanes, squares, strict=True):
            w, distance, here = weight.load(i + lane), sqrt(square), square < _LEAST_SQUARE
            strength = where(here, 0.0, w / distance)
            strengths.store(i + lane, strength)
            cost = where(w < 0.0, float("nan"), w * distance)
            for a, value in enumerate([w, strength, cost, where(here, w, 0.0)]):
                sums[a] += value
    for at, value in zip((MASS, STIFFNESS, COST, HELD), sums, strict=True):
        out[at] += total(value)
    for j in loop(0, layout.p):
        x, pull = column(layout, tile, j), zeros(COLUMNS)
        for i in loop(0, tile.rows, COLUMNS * WIDTH):
            for a, lane in enumerate(lanes):
                pull[a] = fma(x.load(i + lane), strengths.load(i + lane), pull[a])
        out[PULL + j] += total(sum(list(pull)[1:], pull[0]))


@routine
def pull_step(layout: Layout, state: Floats, tile: Tile, out: Floats, job: Pass) -> None:
    """Add a tile's sums for a place, which follows `layout.factor` and is less the shifts."""
    out[0] = job.size - 1
    out[DROPPED] += screen(layout, tile)
    _add_pulls(layout, state, tile, out)
