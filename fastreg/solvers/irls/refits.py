"""Resuming a likelihood's search on a bootstrap resample, from the whole fit's answer."""

import numpy as np

from ...data.columns import Array
from ..bounded import least_squares_like
from ..refits import DEFICIENT, SEPARATED, UNCONVERGED, RefitError
from .driver import IRLS, Outcome
from .solution import ReweightedSolution


def resume(fit: IRLS, tol: float, max_iter: int) -> None:
    """Iterate from the whole fit's coefficients, which are valid for every row."""
    fit.controls.best_rank = fit.controls.first_objective = 0
    check_refit(fit, fit.run(tol, max_iter))


def check_refit(fit: IRLS, outcome: Outcome) -> None:
    """Finish a run, and raise `RefitError` unless it has reached an ordinary maximum."""
    if outcome.at_boundary:
        raise RefitError(SEPARATED if fit.controls.absolute_eta else UNCONVERGED)
    try:
        done = fit.finish(outcome).converged
    except ValueError:  # No point was valid.
        done = False
    if not done:
        raise RefitError(UNCONVERGED)


def refit_coefficients(fit: IRLS, whole_rank: int) -> Array:
    """Return the coefficients, with NaN for a column that the resample has lost.

    The state still holds the whole fit's value for such a column.
    """
    estimate = ReweightedSolution(fit.layout, fit.state, np.nan)
    if fit.rank == whole_rank:
        return estimate.coefficients()
    design = least_squares_like(fit.rows, estimate)
    if fit.rank < design.rank * fit.layout.k:  # The weights have lost it, and not the rows.
        raise RefitError(DEFICIENT)
    return np.where(design.kept | design.held, estimate.coefficients(), np.nan)
