"""The factor of the scores' outer products, for a reweighted fit's sandwich covariance."""

from ..engine.layout import COUNTS, Layout, Tile
from ..engine.sweep import Pass
from ..jit import Floats, routine
from ..linear.scores import own_planes, update_score_factor
from .steps import row_step


@routine
def score_step(layout: Layout, state: Floats, tile: Tile, factor: Floats, job: Pass) -> None:
    """Update the QR factor of the scores with those that the fit's rule gives a tile."""
    row_step(layout, state, own_planes(layout, tile), factor + (layout.counts + COUNTS), job)
    update_score_factor(layout, state, tile, factor)
