"""The row step that moves a generalised linear model's η, and finds what its next step needs.

The design has the columns of X, then η less any offset, and last the effects' part in a step. So
its linear predictor is the new η.
"""

from ..engine.gram import add_gram
from ..engine.layout import HIGH, PANEL, ROOT, WEIGHT, Layout, Tile
from ..engine.sweep import Pass
from ..engine.tiles import column, extra, scale_design
from ..irls.state import MOMENTS, SPIKE, SUMS, controls_of
from ..irls.steps import rule_step
from ..jit import Floats, routine, traced
from ..jit.simd import (
    F64,
    Variables,
    at_least,
    at_most,
    fma,
    largest,
    loop,
    read,
    sqrt,
    total,
    when,
    where,
    write,
    zeros,
)
from .tiles import add_by_levels

#: What stands in the state's lengths, as integers: the address of four planes with a float for each
#: row, the bytes in one, the address of a description of the effects' parts or 0, and whether the
#: working weights are secants.
PLANES, PLANE_SIZE, DESCRIPTION, SECANT = range(4)
#: The planes, each padded to a multiple of four rows. The step is the last change in η.
ETA, STEP, WORKING_WEIGHTS, WORKING_RESIDUALS = range(4)
#: A secant needs a step of this share of η, and is at least this share of Fisher's weight.
_LEAST_STEP, _LEAST_SHARE = 1e-11, 1e-4


@traced
def _write_planes(layout: Layout, state: Floats, tile: Tile, sums: Floats) -> None:
    """Write the planes. The tile's last two columns of the design become the residuals and 1."""
    plan, unit, p = state.as_ints() + layout.length, state[layout.scale + layout.p], layout.p
    floor, found = controls_of(layout, state).absolute_eta / unit + 1e-300, zeros(2, PANEL)
    steps, inverse = extra(layout, tile, HIGH), 1.0 / unit
    for j in loop(0, p):
        coef = where(j == p - 2, 0.0, state[layout.coef_dd + 2 * j] * inverse)
        for i in loop(0, tile.rows, PANEL):
            is_used = extra(layout, tile, WEIGHT).load(i, PANEL) > 0.0
            x = where(is_used, column(layout, tile, j).load(i, PANEL), 0.0)
            column(layout, tile, j).store(i, x)
            steps.store(i, fma(x, coef, where(j > 0, steps.load(i, PANEL), 0.0)))
    for i in loop(0, tile.filled, PANEL):
        at = [plan[PLANES] + 8 * (tile.first + i) + plane * plan[PLANE_SIZE] for plane in range(4)]
        step, root = steps.load(i, PANEL), extra(layout, tile, ROOT).load(i, PANEL)
        eta, chosen = column(layout, tile, p - 2).load(i, PANEL) + step, Variables([root * root])
        score = column(layout, tile, p).load(i, PANEL) * extra(layout, tile, WEIGHT).load(i, PANEL)
        earlier, share = read(at[WORKING_WEIGHTS], F64, PANEL), abs(step) / (abs(eta) + floor)
        with when(plan[SECANT] != 0):
            secant = (earlier * read(at[WORKING_RESIDUALS], F64, PANEL) - score * inverse) / step
            least = chosen[0] * at_most(at_least(share, _LEAST_SHARE), 1.0)
            is_known = (share > _LEAST_STEP) & (secant > 0.0) & (root > 0.0)
            chosen[0] = where(is_known, at_least(secant, least), chosen[0])
            extra(layout, tile, ROOT).store(i, sqrt(chosen[0]))
        weight = chosen[0]
        residual = where(weight > 0.0, score * inverse / weight, 0.0)
        found[0] = fma(earlier * (step * unit), step * unit, found[0])
        found[1] = at_least(found[1], share)
        for place, value in zip(at, (eta, step, weight, residual), strict=True):
            write(place, value)
        column(layout, tile, p - 2).store(i, residual)
        column(layout, tile, p - 1).store(i, where(weight > 0.0, 1.0, 0.0))
    sums[MOMENTS] += total(found[0])
    sums[SPIKE] = at_least(sums[SPIKE], largest(found[1]))


@traced
def _description(layout: Layout, state: Floats) -> int:
    return state.as_ints()[layout.length + DESCRIPTION]


@routine
def scoring_step(layout: Layout, state: Floats, tile: Tile, sums: Floats, job: Pass) -> None:
    """Add a tile to a rule's `Sums`, and overwrite its rows in the planes.

    The first moment gets the step's squared length under the old weights, which is Newton's
    decrement, and SPIKE its largest share of any η. With a description, the sums are followed by
    the weighted Gram matrix of X, the working residuals and 1, and by a table of their sums.
    """
    rule_step(layout, state, tile, sums, job)
    _write_planes(layout, state, tile, sums)
    if _description(layout, state):
        scale_design(layout, state, tile, layout.p)
        add_gram(layout, tile, sums + SUMS, layout.p)
        scale_design(layout, state, tile, layout.p)
        table = sums + (SUMS + layout.pivots * layout.columns)
        add_by_levels(layout, tile, _description(layout, state), layout.pivots, table)
