"""Kernels over per-row vectors, for sandwich covariances and DFBETAS.

A block holds `p` values for each of its rows in turn.
"""

from collections.abc import Iterator
from typing import Any

from ..engine.householder import qr_update
from ..engine.layout import COUNTS, DROPPED, ROOT, Layout, Tile
from ..engine.sweep import Pass
from ..engine.tiles import column, extra, fill
from ..jit import Floats, kernel, routine, traced
from ..jit.simd import loop, sqrt, total, where, zeros
from ..jit.target import WIDTH
from . import rows as outputs
from .influence import CANCELLATION


def along_row(p: Any) -> Iterator[tuple[Any, int]]:
    """Yield places in a row and numbers of lanes. A masked store would stall the next load."""
    for j in loop(0, p & -WIDTH, WIDTH):
        yield j, WIDTH
    for j in loop(p & -WIDTH, p):
        yield j, 1


@kernel
@traced
def scale_block(
    rows: int, p: int, x: Floats, by_row: Floats, by_column: Floats, to: Floats
) -> None:
    """Write x times a factor for each row and one for each column. `to` may be x."""
    for i in loop(0, rows):
        factor = by_row[i]
        for j, lanes in along_row(p):
            to.store(i * p + j, x.load(i * p + j, lanes) * factor * by_column.load(j, lanes))


@routine
def eliminate(p: int, k: int, gram: Floats) -> None:
    """Take step k of an LDLᵀ factorisation, in the lower triangle of a p × p matrix."""
    for a in range(k + 1, p):
        share = gram[a * p + k] / gram[k * p + k]
        for b in range(k + 1, a + 1):
            gram[a * p + b] -= share * gram[b * p + k]


@routine
def own_planes(layout: Layout, tile: Tile) -> Tile:
    """Return the tile, such that a row step writes its outputs from their start, a stride apart."""
    data, _, filled, rows, _, notes, ahead, team, turn = tile
    return Tile(data, 0, filled, rows, layout.stride, notes, ahead, team, turn)


@traced
def _to_scores(layout: Layout, state: Floats, tile: Tile, factor: Floats) -> None:
    """Multiply each whitened row by its residual over a power of 1 − leverage."""
    residuals, power, doubts = factor + (layout.counts + COUNTS), state[layout.gradient], zeros(1)
    for i in loop(0, tile.rows, WIDTH):
        used = extra(layout, tile, ROOT).load(i) > 0.0
        one_minus_h = 1.0 - residuals.load(layout.stride + i)
        divisor = where(power == 0.0, 1.0, where(power == 1.0, one_minus_h, sqrt(one_minus_h)))
        residuals.store(i, where(used, residuals.load(i) / divisor, 0.0))
        doubts[0] += where(used & (one_minus_h < CANCELLATION), power, 0.0)
    factor[layout.counts + DROPPED] += total(doubts[0])
    for j in loop(0, layout.p):
        x = column(layout, tile, j)
        for i in loop(0, tile.rows, WIDTH):
            x.store(i, x.load(i) * residuals.load(i))


@routine
def update_score_factor(layout: Layout, state: Floats, tile: Tile, factor: Floats) -> None:
    """Update the QR factor of the scores with a tile's.

    A row step must have whitened the tile, and put its residuals and leverages after `factor`.
    Residuals are divided by 1 − leverage to the power that stands in the state's gradient. Where
    that difference cancels, the count of dropped rows rises.
    """
    _to_scores(layout, state, tile, factor)
    fill(column(layout, tile, layout.p), tile, 0.0)
    qr_update(layout, tile, factor)


@routine
def score_step(layout: Layout, state: Floats, tile: Tile, factor: Floats, job: Pass) -> None:
    """Update the QR factor of the scores of a least-squares fit with one response."""
    planes = factor + (layout.counts + COUNTS)
    outputs.row_step(layout, state, own_planes(layout, tile), planes, job)
    update_score_factor(layout, state, tile, factor)
