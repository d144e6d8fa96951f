"""The row step that moves a generalised linear model's η, and writes what Fisher scoring needs."""

from ..engine.layout import PANEL, ROOT, WEIGHT, Layout, Tile
from ..engine.sweep import Pass
from ..engine.tiles import column, extra
from ..irls.state import MOMENTS, SPIKE, controls_of
from ..irls.steps import rule_step
from ..jit import Floats, routine, traced
from ..jit.simd import F64, at_least, fma, largest, loop, read, total, where, zeros
from .levels import write


@traced
def _write_planes(layout: Layout, state: Floats, tile: Tile, sums: Floats) -> None:
    planes, size = state.as_ints()[layout.rss], state.as_ints()[layout.moved]
    unit = state[layout.scale + layout.p]
    length, found = state[layout.coef_dd + 2] / unit, zeros(2, PANEL)
    floor = controls_of(layout, state).absolute_eta / unit
    for i in loop(0, tile.filled, PANEL):
        at, prior = planes + 8 * (tile.first + i), extra(layout, tile, WEIGHT).load(i, PANEL)
        before, step, score = (column(layout, tile, j).load(i, PANEL) for j in range(3))
        root, eta = extra(layout, tile, ROOT).load(i, PANEL), fma(step, length, before)
        weight, change = root * root, step * unit
        found[0] = fma(read(at + size, F64, PANEL) * change, change, found[0])
        found[1] = at_least(found[1], abs(step) / (abs(eta) + floor + 1e-300))
        write(at, eta)
        write(at + size, weight)
        write(at + 2 * size, where(weight > 0.0, score * prior / (weight * unit), 0.0))
    sums[MOMENTS] += total(found[0])
    sums[SPIKE] = at_least(sums[SPIKE], largest(found[1]))


@routine
def scoring_step(layout: Layout, state: Floats, tile: Tile, sums: Floats, job: Pass) -> None:
    """Add a tile to a rule's `Sums`, where the design is η, less any offset, and a step in it.

    It overwrites three planes, each padded to a multiple of four rows: η, the working weights and
    the working residuals. Their address stands in the state's `rss`, and the bytes in one in its
    `moved`. The first moment gets the step's squared length under the old weights, which is
    Newton's decrement, and SPIKE its largest share of any η.
    """
    rule_step(layout, state, tile, sums, job)
    _write_planes(layout, state, tile, sums)
