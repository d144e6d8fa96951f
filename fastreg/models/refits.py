"""A fit's coefficients when each row is repeated some number of times.

A model joins `bootstrap` by giving its result a `_refit(fit, counts)`, which returns coefficients
in the order of `fit.coef`, with NaN for aliased columns, or raises `RefitError`. It gives no
warning and computes nothing else. `counts` has a whole float for every row of the data. It must be
picklable, and safe in threads.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from fastreg_kernels.irls.multinomial import multinomial_rule
from fastreg_kernels.linear.factor import DONE

from ..data.columns import Array
from ..rows.base import Rows
from ..solvers.irls.driver import IRLS, Outcome, ReweightedSolution
from ..solvers.irls.theta import MAX_THETA, estimate_theta
from ..solvers.lm.curve import Curve, Minimiser, _best
from ..solvers.solution import Solution, least_squares
from .fit import Fit

if TYPE_CHECKING:
    from .generalised.glm_fit import GeneralisedFit
    from .nonlinear.nonlinear_fit import NonlinearFit

DEFICIENT, SEPARATED, UNCONVERGED = "rank deficient", "separated", "not converged"


class RefitError(Exception):
    """The rows that were drawn have no estimate. The message is one of the reasons above."""


def counted(fit: Fit, counts: Array) -> Rows:
    """The fit's rows in place, for a model that minimises a weighted sum over them."""
    return with_counts(fit._rows(), counts)


def with_counts(source: Rows, counts: Array) -> Rows:
    return source.reweighted(counts * source.row_weights() if source.weights else counts)


def repeated(counts: Array) -> Array:
    """Each row's position, as many times as it was drawn."""
    return np.repeat(np.arange(len(counts)), counts.astype(np.intp))


def full_rank(fit: Fit, source: Rows) -> Solution:
    """Least squares on a resample, unless that has lost a column of the fit."""
    plain = least_squares(source)
    if plain.rank < fit.rank:
        raise RefitError(DEFICIENT)
    return plain


def converged(coef: Array, done: bool) -> Array:
    if not done:
        raise RefitError(UNCONVERGED)
    return coef


def identified(fit: Fit, coef: Array, design: Solution) -> Array:
    """Blank the coefficients whose meaning changed with the columns that a resample has lost.

    `design` is least squares on that resample.
    """
    if design.rank == np.count_nonzero(~fit._solution.aliased):
        return coef
    space = design.null_space(lost=~fit._solution.aliased)
    return coef if space is None else np.where(space.confounded, np.nan, coef)


def linear(fit: Fit, counts: Array) -> Array:
    """Refit by least squares. Its coefficients have already been through `identified`."""
    solution = least_squares(counted(fit, counts))
    return identified(fit, solution.coefficients(), solution)


def _resume(refit: IRLS, tol: float, max_iter: int) -> None:
    """Iterate from the whole fit's answer, which is valid for every row."""
    refit.controls.best_rank = refit.controls.first_objective = 0
    _check(refit, refit.run(tol, max_iter))


def _check(refit: IRLS, outcome: Outcome) -> None:
    if outcome.at_boundary:
        raise RefitError(SEPARATED if refit.controls.absolute_eta else UNCONVERGED)
    try:
        done = refit.settle(outcome).converged
    except ValueError:  # No point was valid.
        done = False
    if not done:
        raise RefitError(UNCONVERGED)


def _coefficients(fit: Fit, refit: IRLS) -> Array:
    """A column that has lost its rank still holds the whole fit's value, so it is blanked here."""
    estimate = ReweightedSolution(refit.layout, refit.state, np.nan)
    if refit.rank == fit.rank:
        return estimate.coefficients()
    design = least_squares(refit.source)
    if refit.rank < design.rank * refit.layout.k:  # The weights have lost it, and not the rows.
        raise RefitError(DEFICIENT)
    return np.where(design.kept, estimate.coefficients(), np.nan)


def generalised(
    sums: list[float] | None, tol: float, max_iter: int, fit: "GeneralisedFit", counts: Array
) -> Array:
    """With the response's `sums`, θ is estimated again."""
    refit = IRLS(counted(fit, counts), fit._family.rule(), fit._solution.state)
    if sums and fit.theta == MAX_THETA:  # The likelihood is flat there, so it is no start.
        refit.controls.shape = 1.0
    _resume(refit, tol, max_iter)
    if sums:
        _check(refit, estimate_theta(refit, fit.link, sums, tol, max_iter))
    return _coefficients(fit, refit)


def multinomial(tol: float, max_iter: int, fit: Fit, counts: Array) -> Array:
    refit = IRLS(counted(fit, counts), multinomial_rule, fit._solution.state, classes=True)
    _resume(refit, tol, max_iter)
    return _coefficients(fit, refit)


def nonlinear(
    minimise: Minimiser, tol: float, max_iter: int, fit: "NonlinearFit", counts: Array
) -> Array:
    fit._check_model()
    curve = fit._curve
    if fit._loss in (None, "poisson"):
        weights = counts if curve.rows.weights is None else counts * curve.rows.weights
        curve = curve._replace(rows=curve.rows._replace(weights=weights))
    else:  # A robust scale is a median, which weights do not repeat.
        curve = _on_rows(curve, repeated(counts))
    refit = curve.new_fit()
    outcome = _best(refit, [fit.coef.tolist()], minimise, tol, max_iter)
    if outcome == DONE and refit.rank < fit.rank:
        raise RefitError(DEFICIENT)
    return converged(refit.point.copy(), outcome == DONE)


def _on_rows(curve: Curve, picks: Array) -> Curve:
    """A model that is called in Python still gets all of x, which may be anything."""
    rows, trace, model, total = (
        curve.rows.subset(picks),
        curve.trace,
        curve.model,
        len(curve.rows.y),
    )
    if trace:
        captured = [array[picks] for array in trace.captured]
        return curve._replace(rows=rows, trace=trace._replace(captured=captured))

    def function(*arguments: Any) -> Array:
        return np.broadcast_to(np.ravel(model.function(*arguments)), total)[picks]

    return curve._replace(rows=rows, model=model._replace(function=function, jac=None))
