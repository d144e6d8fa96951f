"""The factor of the scores' outer products, for a reweighted fit's sandwich covariance."""

from ..engine.layout import COUNTS, Layout, Tile
from ..engine.sweep import Pass
from ..jit import Floats, routine
from ..linear.scores import fold_scores, own_planes
from .steps import row_step


@routine
def score_step(layout: Layout, state: Floats, tile: Tile, factor: Floats, job: Pass) -> None:
    """Do as `linear.scores.score_step` does, with the scores that the fit's rule gives."""
    row_step(layout, state, own_planes(layout, tile), factor + (layout.counts + COUNTS), job)
    fold_scores(layout, state, tile, factor)
