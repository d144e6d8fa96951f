"""The row steps of a reweighted fit. Each finds η in a tile, and most then apply the rule.

`rule_step` is one iteration's work on the data. It finds the means, deviance and working weights,
and sums what the weighted least-squares step needs while the tile is still in cache.
"""

import math
from functools import reduce

from ..engine.gram import add_gram as add_products
from ..engine.householder import merge_factors, qr_update
from ..engine.layout import HIGH, LOW, OFFSET, RESPONSE, ROW_BLOCK, WEIGHT, Layout, Tile
from ..engine.sweep import Pass, clear
from ..engine.team import await_turn, pass_on
from ..engine.tiles import column, extra, fill, prefetcher, scale_design, screen
from ..engine.vectors import add_multiple, copy
from ..jit import Float, Floats, routine, traced
from ..jit.simd import (
    Value,
    Variables,
    at_least,
    at_most,
    fma,
    largest,
    loop,
    sqrt,
    total,
    when,
    where,
    zeros,
)
from ..jit.target import WIDTH
from ..linear import rows as outputs
from ..linear.steps import add_exact_gradient, subtract_fit
from ..linear.steps import merge_gradients as merge_pairs
from .multinomial import add_gram
from .rules import SCORE, SCORE_ALONE, run_rule
from .state import (
    DROPPED,
    EDGE,
    PLAIN,
    SPIKE,
    STEP,
    SUMS,
    Controls,
    controls_of,
    gradient_end,
    vector_at,
)

# How much `rule_step` adds to its total.
JUST_SUMS, WITH_GRADIENT, WITH_CURVATURE, WITH_PRODUCTS = range(4)
#: In `row_step`'s option, the rule's output is chosen by the multiple of this.
OUTPUT = 256


@routine
@traced
def subtract_plain(layout: Layout, state: Floats, tile: Tile, coef: Floats, y: Floats) -> None:
    """Subtract X·coef from y in float64, for the shifted columns."""
    lanes = range(0, min(8 * WIDTH, ROW_BLOCK), WIDTH)
    for i in loop(0, tile.rows, lanes.stop):
        sums = Variables(y.load(i + lane) for lane in lanes)
        for j in loop(0, layout.p):
            x, shift, factor = column(layout, tile, j), state[layout.shift + j], -coef[j]
            for a, lane in enumerate(lanes):
                sums[a] = fma(x.load(i + lane) - shift, factor, sums[a])
        for a, lane in enumerate(lanes):
            y.store(i + lane, sums[a])


@routine
def _evaluate(layout: Layout, state: Floats, tile: Tile) -> int:
    """Put −η or y − η in a tile's responses, and return how many rows were dropped."""
    dropped, controls = screen(layout, tile), controls_of(layout, state)
    copy(tile.rows, extra(layout, tile, RESPONSE), column(layout, tile, layout.p))
    for a in range(layout.k):
        y = column(layout, tile, layout.p + a)
        if not controls.sees_residual:
            fill(y, tile, 0.0)
        if controls.double_double:
            subtract_fit(layout, state, tile, a)
            continue
        if layout.offset:
            add_multiple(tile.rows, y, -state[layout.scale + layout.p], extra(layout, tile, OFFSET))
        coef = state + (vector_at(layout, PLAIN) + a * layout.p)
        subtract_plain(layout, state, tile, coef, y)
    return dropped


@routine
@traced
def add_gradient(layout: Layout, state: Floats, tile: Tile, response: int, sums: Floats) -> None:
    """Add the shifted columns' products with the weighted scores, to the high halves of pairs."""
    scores, weighted = column(layout, tile, layout.p + response), extra(layout, tile, HIGH)
    for i in loop(0, tile.rows, WIDTH):
        weighted.store(i, scores.load(i) * extra(layout, tile, WEIGHT).load(i))
    for j in loop(0, layout.p):
        x, shift, parts = column(layout, tile, j), state[layout.shift + j], zeros(4)
        fetch = prefetcher(tile, 2)
        for i in loop(0, tile.rows, 4 * WIDTH):
            fetch(i)
            for a in range(4):
                at = i + a * WIDTH
                parts[a] = fma(x.load(at) - shift, weighted.load(at), parts[a])
        sums[2 * j] += total((parts[0] + parts[1]) + (parts[2] + parts[3]))


@traced
def add_sums(sums: Floats, other: Floats) -> None:
    """Add other `Sums` to these. The last two are maxima."""
    for i in loop(0, EDGE):
        sums[i] += other[i]
    for i in (EDGE, SPIKE):
        sums[i] = at_least(sums[i], other[i])


def _distance_to_boundary(controls: Controls, eta: Value) -> Value:
    """Return the distance from η to the nearer end of its range, for a link that has ends."""
    ceiling = where(controls.eta_ceiling > 0.0, controls.eta_ceiling, math.inf)
    return at_most(abs(eta), abs(ceiling - abs(eta)))


@routine
@traced
def _find_spike(layout: Layout, state: Floats, tile: Tile) -> Float:
    """Return the largest entry of the unit-norm columns, over its row's distance to the boundary.

    It bounds how far a step can change one row's weight. It is large for a column that few rows
    share, and Newton's decrement then says little of how their weights move.
    """
    controls, spike, nearness = controls_of(layout, state), zeros(1), extra(layout, tile, HIGH)
    for i in loop(0, tile.rows, WIDTH):
        used = where(extra(layout, tile, WEIGHT).load(i) > 0.0, 1.0, 0.0)
        nearness.store(i, used)
        with when(controls.absolute_eta == 0.0):
            eta = column(layout, tile, layout.p).load(i)
            nearness.store(i, used / _distance_to_boundary(controls, eta))
    for j in loop(0, layout.p):
        x, shift, peaks = column(layout, tile, j), state[layout.shift + j], zeros(4)
        for i in loop(0, tile.rows, 4 * WIDTH):
            for a in range(4):
                at = i + a * WIDTH
                peaks[a] = at_least(peaks[a], abs(x.load(at) - shift) * nearness.load(at))
        norm = state[layout.norm + j]
        spike[0] = at_least(spike[0], reduce(at_least, peaks) * where(norm > 0.0, 1.0 / norm, 0.0))
    return largest(spike[0])


@routine
def rule_step(layout: Layout, state: Floats, tile: Tile, total: Floats, job: Pass) -> None:
    """Add a tile to the sums and, as the option asks, to the gradient and the curvature.

    The curvature is R for the rows times the roots of their working weights or, for a multinomial,
    their Gram matrix. WITH_PRODUCTS gives that matrix in R's place, in half the time.
    """
    controls, sums = controls_of(layout, state), tile.notes
    clear(sums, SUMS)
    sums[DROPPED] = _evaluate(layout, state, tile)
    if (job.option >= WITH_CURVATURE) & (controls.check_weight_lag != 0) & (job.skip == 0):
        sums[SPIKE] = _find_spike(layout, state, tile)
    wanted = SCORE_ALONE if job.option == WITH_GRADIENT else SCORE
    run_rule(job.rule, layout, state, tile, sums, wanted)
    if not await_turn(tile.team, 0, tile.turn):
        return
    add_sums(total, sums)
    for a in range(layout.k if job.option else 0):
        gradient = total + (SUMS + 2 * a * (layout.p + 1))
        if controls.double_double:
            fill(extra(layout, tile, LOW), tile, 0.0)
            add_exact_gradient(layout, tile, a, gradient)
        else:
            add_gradient(layout, state, tile, a, gradient)
    pass_on(tile.team, 0, tile.turn)
    if job.option >= WITH_CURVATURE:
        scale_design(layout, state, tile, layout.p)
        curvature = total + gradient_end(layout)
        if controls.multinomial:
            add_gram(layout, state, tile, curvature)
        elif job.option == WITH_PRODUCTS:
            add_products(layout, tile, curvature, layout.p)
        else:
            fill(column(layout, tile, layout.p), tile, 0.0)
            qr_update(layout, tile, curvature)


@routine
def merge_sums(_layout: Layout, _: Tile, total: Floats, other: Floats) -> None:
    """Merge the totals of two passes that gave only sums."""
    add_sums(total, other)


@routine
def merge_gradients(layout: Layout, spare: Tile, total: Floats, other: Floats) -> None:
    """Merge the totals of two gradient passes."""
    add_sums(total, other)
    merge_pairs(layout, spare, total + SUMS, other + SUMS)


@routine
def merge_qr_passes(layout: Layout, spare: Tile, total: Floats, other: Floats) -> None:
    """Merge the totals of two QR passes."""
    merge_gradients(layout, spare, total, other)
    merge_factors(layout, spare, total + gradient_end(layout), other + gradient_end(layout))


@routine
def merge_grams(layout: Layout, spare: Tile, total: Floats, other: Floats) -> None:
    """Merge the totals of two passes that gave a multinomial's Gram matrix."""
    merge_gradients(layout, spare, total, other)
    at, side = gradient_end(layout), layout.k * layout.pivots
    add_multiple(side * side, total + at, 1.0, other + at)


@routine
def merge_products(layout: Layout, spare: Tile, total: Floats, other: Floats) -> None:
    """Merge the totals of two passes WITH_PRODUCTS."""
    merge_gradients(layout, spare, total, other)
    add_multiple(layout.tails, total + gradient_end(layout), 1.0, other + gradient_end(layout))


@traced
def _note_change(layout: Layout, state: Floats, tile: Tile, eta: Floats, most: Floats) -> None:
    """Raise `most` to the largest relative change of one predictor in the tile."""
    change, peak, controls = extra(layout, tile, HIGH), zeros(1), controls_of(layout, state)
    for i in loop(0, tile.rows, WIDTH):
        share = abs(change.load(i)) / (
            _distance_to_boundary(controls, eta.load(i)) + controls.absolute_eta
        )
        used = extra(layout, tile, WEIGHT).load(i) > 0.0
        peak[0] = where(used & (share > peak[0]), share, peak[0])
    most[0] = at_least(most[0], largest(peak[0]))


@routine
def separation_step(layout: Layout, state: Floats, tile: Tile, most: Floats, _: Pass) -> None:
    """Find the largest change that the last step made to any η, relative to its size.

    Under a link whose range has ends, that size is η's distance to the nearer one.
    """
    _evaluate(layout, state, tile)
    change = extra(layout, tile, HIGH)
    for a in range(layout.k):
        fill(change, tile, 0.0)
        step = state + (vector_at(layout, STEP) + a * layout.p)
        subtract_plain(layout, state, tile, step, change)
        _note_change(layout, state, tile, column(layout, tile, layout.p + a), most)


@routine
def merge_changes(_layout: Layout, _: Tile, most: Floats, other: Floats) -> None:
    """Keep the larger of two passes' changes in η."""
    most[0] = max(most[0], other[0])


@traced
def write_abs_residuals(layout: Layout, tile: Tile, out: Floats) -> None:
    """Write the output of `abs_residual_step`, for a tile whose response holds y − η."""
    for i in loop(0, tile.filled, WIDTH):
        prior = extra(layout, tile, WEIGHT).load(i)
        size = abs(column(layout, tile, layout.p).load(i)) * sqrt(prior)
        out.store(tile.first + i, where(prior > 0.0, size, math.inf), tile.filled - i)


@routine
def abs_residual_step(layout: Layout, state: Floats, tile: Tile, out: Floats, _: Pass) -> None:
    """Write the absolute residual √w·|y − η|, or infinity for a row that is not in the fit."""
    _evaluate(layout, state, tile)
    write_abs_residuals(layout, tile, out)


@routine
def row_step(layout: Layout, state: Floats, tile: Tile, out: Floats, job: Pass) -> None:
    """Write the outputs of `linear.rows.row_step`, under the rule's working weights.

    The rule's chosen output takes the place of the weighted residuals.
    """
    wanted = job.option % OUTPUT
    _evaluate(layout, state, tile)
    run_rule(job.rule, layout, state, tile, tile.notes, job.option // OUTPUT)
    for a in range(layout.k if wanted & outputs.PER_RESPONSE else 0):
        outputs.write_plane(layout, tile, column(layout, tile, layout.p + a), 1.0, 0, out)
        out = out + tile.extent
    if wanted & outputs.NEED_DESIGN:
        scale_design(layout, state, tile, layout.p)
    outputs.write_geometry(layout, state, tile, out, wanted)
