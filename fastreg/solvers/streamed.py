"""Predictions, means and robust weights, each made in the pass that sums X·coef."""

from functools import lru_cache
from typing import TYPE_CHECKING

from fastreg_kernels.irls import outputs
from fastreg_kernels.irls.links import transform
from fastreg_kernels.linear.rows import FITTED, WEIGHTED_RESIDUALS
from fastreg_kernels.linear.streaming import NEW_ROWS, streamed_step

from ..data.columns import Array
from ..rows.base import Rows
from ..rows.step import Step
from .predictor import LinearPredictor

if TYPE_CHECKING:
    from .irls.family import FamilyLink

#: Rough nanoseconds for each column of a row, and for a link or a loss.
_PER_COLUMN, _PER_ROW = 0.7, 3.0


@lru_cache(maxsize=256)
def prediction_step(p: int, link: str | None) -> Step:
    """Return the step for the linear predictors of new rows or, with a link, for their means."""
    if link is None:
        return Step(streamed_step, _PER_COLUMN * (p + 1), option=FITTED | NEW_ROWS)
    cost = _PER_COLUMN * p + _PER_ROW
    return Step(outputs.mean_step, cost, option=FITTED | NEW_ROWS, rule=transform(link))


def streamed_means(
    solution: LinearPredictor, rows: Rows, family: "FamilyLink", from_response: bool
) -> Array | None:
    """Return the means of a fit's own rows or y less those. See `Rows.stream` for None."""
    if family.is_bounded:
        return None
    return rows.stream(_mean_step(solution.layout.p, family.link, from_response), solution.state)


def streamed_weights(solution: LinearPredictor, rows: Rows, loss: str) -> Array | None:
    """Return the weights of a robust fit's own rows. See `Rows.stream` for None."""
    return rows.stream(_weight_step(solution.layout.p, loss), solution.state)


@lru_cache(maxsize=256)
def _mean_step(p: int, link: str, from_response: bool) -> Step:
    run = outputs.residual_step if from_response else outputs.mean_step
    return Step(run, _PER_COLUMN * p + _PER_ROW, option=FITTED, rule=transform(link))


@lru_cache(maxsize=256)
def _weight_step(p: int, loss: str) -> Step:
    return Step(outputs.weight_step(loss), _PER_COLUMN * p + _PER_ROW, option=WEIGHTED_RESIDUALS)
