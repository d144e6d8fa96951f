"""Generalised least squares."""

from ...data.columns import check_aligned, to_columns
from ...intake.arguments import to_rows
from ...intake.inputs import Inputs
from ...intake.keywords import takes_formula
from ...solvers.correlated import correlated_least_squares
from ...support.resources import check_bytes
from ...support.saved import saved
from ...support.types import ColumnLike, DataLike, DesignLike, Missing
from ..warnings import warn_of_omissions
from .linear_fit import GaussianFit


@saved("gls")
class CorrelatedFit(GaussianFit):
    """A linear fit whose errors have a known covariance, up to the factor `sigma`².

    `rss` and `r2` are those of the whitened rows, and `resid` is not whitened.

    >>> import fastreg as fr
    >>> fit = fr.gls([1, 2, 3], [1, 3, 4], [[2, 1, 0], [1, 2, 1], [0, 1, 2]])
    >>> round(fit.resid.item(1), 9), round(fit.rss, 9)
    (0.5, 0.25)
    """

    #: A new row's error may be correlated with those of the fit.
    _normal = False

    def _title(self) -> str:
        return "Generalised least squares"


@takes_formula
def gls(
    X: DesignLike,
    y: DataLike,
    error_cov: DataLike,
    *,
    intercept: bool = True,
    offset: ColumnLike | None = None,
    missing: Missing = None,
) -> CorrelatedFit:
    """Minimise rᵀ `error_cov`⁻¹ r, for the residuals r = y − offset − X·coef.

    Parameters
    ----------
    X, y, intercept, offset, missing
        As for `ols`, with one response and the data in memory.
    error_cov : shape (n, n)
        The errors' covariance, up to a factor that is estimated as `sigma`². A row that is dropped
        takes its row and column along. What is left must be symmetric and positive definite.

    >>> import fastreg as fr
    >>> fr.gls([1, 2, 3], [1, 3, 4], [[2, 1, 0], [1, 2, 1], [0, 1, 2]]).coef.round(9)
    array([-0.5,  1.5])
    """
    inputs = Inputs(X=X, y=y, intercept=intercept, offset=offset, missing=missing)
    rows, matrix = to_rows(inputs, in_memory="gls"), to_columns("error_cov", error_cov)
    n = rows.x.rows
    if matrix.flat or (matrix.rows, matrix.count) != (n, n):
        found = "is a vector; for unequal variances alone, give ols weights"
        found = found if matrix.flat else f"is {matrix.rows:,} × {matrix.count:,}"
        raise ValueError(f"error_cov must be {n:,} × {n:,}, as there are so many rows, but {found}")
    check_aligned(rows.x, [rows.y, matrix])
    check_bytes(16 * (n + rows.layout.p) ** 2, "error_cov")
    fit = CorrelatedFit(rows, correlated_least_squares(rows, matrix), None)
    warn_of_omissions(fit, rows)
    return fit
