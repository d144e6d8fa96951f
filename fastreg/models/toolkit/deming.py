"""Deming regression: a straight line with errors in both variables."""

import math

from ...data.columns import Array
from ...inference.covariance.factored import Sandwich
from ...intake.keywords import takes_formula
from ...reports import summary as text
from ...solvers.refits import DEFICIENT, RefitError
from ...solvers.solution import least_squares
from ...solvers.toolkit.deming import best_line, jackknife_factor
from ...support.checks import to_number
from ...support.saved import saved
from ...support.types import ColumnLike, DataLike, DesignLike, Missing
from .. import refits
from ..fit import Fit, Pick
from ..warnings import warn_dropped
from .derived import to_line


@saved("deming", "variance_ratio sigma_x sigma_y")
class DemingFit(Fit):
    """The result of `deming`, whose `se` is the jackknife's.

    `fitted` is the line at the observed x, so `resid` is vertical.

    >>> import fastreg as fr
    >>> fit = fr.deming([1, 2, 3, 4, 5], [2, 1, 4, 3, 6])
    >>> fit.se.round(2), round(fit.sigma_x, 2)
    (array([2.07, 0.53]), 0.84)
    """

    #: The variance of the errors in y over that in x, as it was given.
    variance_ratio: float
    #: The estimated standard deviation of the errors in x, at a weight of 1.
    sigma_x: float
    #: The estimated standard deviation of the errors in y, at a weight of 1.
    sigma_y: float
    _ERRORS_FROM_R = True

    def _title(self) -> str:
        return "Deming regression"

    def _measures(self, pick: Pick) -> list[str]:
        x, y = text.number(self.sigma_x), text.number(self.sigma_y)
        return [
            f"Variance ratio (y to x): {text.number(self.variance_ratio)}",
            f"Error standard deviations: {x} in x and {y} in y, on {text.freedom(self.df_resid)}",
        ]


@takes_formula
def deming(
    x: DesignLike,
    y: DataLike,
    *,
    variance_ratio: float = 1.0,
    weights: ColumnLike | None = None,
    missing: Missing = None,
) -> DemingFit:
    """Minimise Σ wᵢ (yᵢ − a − b·xᵢ)² / (`variance_ratio` + b²).

    `variance_ratio` is the variance of the errors in y over that in x; at 1, this is orthogonal
    regression. x is one column, or a formula with one numeric term. The other arguments are those
    of `ols`. `plot_fit()` draws the line.

    >>> import fastreg as fr
    >>> fr.deming([1, 2, 3, 4], [2, 1, 4, 3]).coef.round(9) + 0
    array([0., 1.])
    """
    ratio = to_number("variance_ratio", variance_ratio, "positive and finite", lambda r: r > 0)
    rows, plain = to_line("deming", x, y, weights, missing)
    line = best_line(plain, ratio)
    if line is None:
        raise ValueError(
            "x and y are uncorrelated, and y varies at least as much as variance_ratio allows, so "
            "the best line is vertical or has no one direction"
        )
    warn_dropped(plain.dropped, rows.x.rows)
    weight = (n - 1) / n if (n := plain.n_obs) > 2 else math.nan
    return DemingFit(
        rows,
        line.solution,
        Sandwich([[(weight, jackknife_factor(rows, plain, line, ratio))]], "jackknife"),
        _refit=_refit,
        variance_ratio=ratio,
        sigma_x=float(line.parts.sigma_x),
        sigma_y=float(line.parts.sigma_y),
    )


def _refit(fit: DemingFit, counts: Array) -> Array:
    """Return the coefficients for a bootstrap resample."""
    plain = least_squares(refits.counted(fit, counts))
    if plain.rank < 2 or (line := best_line(plain, fit.variance_ratio)) is None:
        raise RefitError(DEFICIENT)
    return line.solution.coefficients()
