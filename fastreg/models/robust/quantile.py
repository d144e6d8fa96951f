"""Quantile regression and least absolute deviations."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ...data.columns import Array
from ...inference.covariance.factored import Sandwich
from ...intake.arguments import to_rows
from ...intake.inputs import Inputs
from ...intake.keywords import takes_formula
from ...reports import summary as text
from ...rows.base import Rows
from ...solvers.irls.quantile import NormEstimate, minimise_check_loss, refit_quantile
from ...support.checks import to_number
from ...support.types import ColumnLike, DataLike, DesignLike, Missing
from .. import refits
from ..fit import IterativeFit, Pick
from ..warnings import warn_of_omissions, warn_unconverged


class NormFit(IterativeFit):
    """The minimiser of a sum over the residuals: a quantile, LAD or ℓp fit.

    >>> import fastreg as fr
    >>> fit = fr.lad([0, 1, 2, 3, 4], [1, 3, 9, 7, 9])
    >>> fit.objective, fit.resid.round(9) + 0
    (4.0, array([0., 0., 4., 0., 0.]))
    """

    _description: str
    #: The least value of that sum, with the weights in it.
    objective: float

    def _title(self) -> str:
        return self._description

    def _measures(self, pick: Pick) -> list[str]:
        lines = [f"Objective: {text.number(self.objective, 7)} on {text.freedom(self.df_resid)}"]
        if self.df_resid and np.isnan(self.se).all():
            lines.append("No standard errors: too few rows or too many ties to estimate a density")
        return lines if self.converged else [*lines, self._progress()]


@takes_formula
def quantile(
    X: DesignLike,
    y: DataLike,
    q: float = 0.5,
    *,
    intercept: bool = True,
    weights: ColumnLike | None = None,
    offset: ColumnLike | None = None,
    missing: Missing = None,
) -> NormFit:
    """Minimise Σ wᵢ ρ_q(rᵢ) exactly, where ρ_q(r) is q·r above zero and (q − 1)·r below.

    The other arguments are those of `ols`, with one response. If the minimiser is not unique, the
    result is one of its corners. Standard errors come from the density at each row, as in the
    method that R's quantreg calls "nid", with an allowance for the noise in those densities.

    >>> import fastreg as fr
    >>> fr.quantile([0, 1, 2, 3, 4], [1, 3, 9, 7, 9], q=0.25).coef.round(9)
    array([1., 2.])
    """
    q = to_number("q", q, "strictly between 0 and 1", lambda x: 0 < x < 1)
    inputs = Inputs(X=X, y=y, intercept=intercept, weights=weights, offset=offset, missing=missing)
    return fit_quantile(to_rows(inputs, in_memory="this model"), q, 1, f"Quantile {q:g} regression")


@takes_formula
def lad(
    X: DesignLike,
    y: DataLike,
    *,
    intercept: bool = True,
    weights: ColumnLike | None = None,
    offset: ColumnLike | None = None,
    missing: Missing = None,
) -> NormFit:
    """Minimise Σ wᵢ |rᵢ| exactly. This is `quantile` at the median, with twice its `objective`.

    >>> import fastreg as fr
    >>> fr.lad([0, 1, 2, 3, 4], [1, 3, 9, 7, 9]).objective
    4.0
    """
    inputs = Inputs(X=X, y=y, intercept=intercept, weights=weights, offset=offset, missing=missing)
    return fit_quantile(
        to_rows(inputs, in_memory="this model"), 0.5, 2, "Least absolute deviations"
    )


def fit_quantile(rows: Rows, q: float, multiple: int, description: str) -> NormFit:
    """Return the fit that minimises `multiple` times the check loss of the quantile q."""
    return norm_fit(rows, minimise_check_loss(rows, q, multiple), description, partial(_refit, q))


def _refit(q: float, fit: NormFit, counts: Array) -> Array:
    return refit_quantile(refits.counted(fit, counts), q, fit._solution)


def norm_fit(
    rows: Rows, estimate: NormEstimate, description: str, refit: Callable[[NormFit, Array], Array]
) -> NormFit:
    """Return a solver's estimate as a result, and warn of whatever it has left out or undone."""
    own = estimate.covariance
    fit = NormFit(
        rows,
        estimate.solution,
        own and Sandwich([[(own.weight, own.factor)]], own.description),
        objective=estimate.objective,
        converged=estimate.converged,
        n_iter=estimate.n_iter,
        _description=description,
        _refit=refit,
    )
    warn_of_omissions(fit, rows)
    if not fit.converged:
        warn_unconverged(fit.n_iter)
    return fit
