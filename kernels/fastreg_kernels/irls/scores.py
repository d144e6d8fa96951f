"""`linear.scores.score_step` for a reweighted fit."""

from ..engine.layout import COUNTS, Layout, Tile
from ..engine.sweep import Pass
from ..jit import Floats, routine
from ..linear.scores import fold_scores, own_planes
from .steps import row_step


@routine
def score_step(layout: Layout, state: Floats, tile: Tile, factor: Floats, job: Pass) -> None:
    row_step(layout, state, own_planes(layout, tile), factor + (layout.counts + COUNTS), job)
    fold_scores(layout, state, tile, factor)
