"""Total least squares: a plane with equal errors in X and in y."""

import math

import numpy as np

from ...data.columns import Array
from ...inference.covariance.factored import Sandwich
from ...intake.arguments import to_rows
from ...intake.inputs import Inputs
from ...intake.keywords import takes_formula
from ...reports import summary as text
from ...solvers.refits import DEFICIENT, RefitError
from ...solvers.solution import least_squares
from ...solvers.toolkit.tls import nearest_plane
from ...support.frozen import lazy
from ...support.saved import saved
from ...support.types import ColumnLike, DataLike, DesignLike, Missing
from .. import refits
from ..errors_in_x import ErrorsInXFit
from ..fit import Fit, Pick
from ..warnings import warn_dropped


@saved("tls", "rss sigma")
class TotalFit(ErrorsInXFit):
    """The result of `tls`. `fitted` and `resid` are at the fitted X, which is X − `x_resid`.

    >>> import fastreg as fr
    >>> fit = fr.tls([1, 2, 3, 4], [2, 1, 4, 3])
    >>> fit.resid.round(9), fit.x_resid.round(9)
    (array([ 0.5, -0.5,  0.5, -0.5]), array([-0.5,  0.5, -0.5,  0.5]))
    """

    #: The weighted sum of the squared distances from the plane.
    rss: float
    #: The standard deviation of the errors, in each column of X and in y: √(`rss` / `df_resid`).
    sigma: float
    _PER_ROW = (*Fit._PER_ROW, "x_resid")

    def _across(self) -> tuple[Array, Array]:
        """Return each row's signed distance from the plane, and the plane's unit normal."""
        normal = np.append(-self.coef[self._solution.has_intercept :], 1.0)
        normal /= math.hypot(*normal)
        return self._own_rows("residuals")[0] * normal[-1], normal

    @lazy
    def resid(self) -> Array:
        """The residuals of y, unweighted."""
        distances, normal = self._across()
        return self._like_y(distances[None] * normal[-1])

    @lazy
    def x_resid(self) -> Array:
        """The observed X less the fitted X, in the shape of X."""
        distances, normal = self._across()
        return distances * normal[0] if self._rows().x.flat else np.outer(distances, normal[:-1])

    _ERRORS_FROM_R = True

    def _title(self) -> str:
        return "Total least squares"

    def _measures(self, pick: Pick) -> list[str]:
        spread = text.number(self.sigma)
        return [f"Error standard deviation: {spread} on {text.freedom(self.df_resid)}"]


@takes_formula
def tls(
    X: DesignLike,
    y: DataLike,
    *,
    intercept: bool = True,
    weights: ColumnLike | None = None,
    missing: Missing = None,
) -> TotalFit:
    """Minimise the sum of the squared distances from the rows (x, y) to the plane y = a + x·b.

    It is `odr` of the linear model with unit weights, in closed form, and has the same `se`. Every
    column of X, but not the intercept, is taken to have errors as large as y's, so the answer
    depends on their units. `weights` multiply the squared distances. The other arguments are those
    of `ols`, with one response.

    >>> import fastreg as fr
    >>> fr.tls([1, 2, 3, 4], [3, 2, 5, 4]).coef.round(9)
    array([1., 1.])
    """
    inputs = Inputs(X=X, y=y, intercept=intercept, weights=weights, missing=missing)
    rows = to_rows(inputs, in_memory="tls")
    if rows.x.sparse or not rows.x.count or rows.absorbed:
        raise ValueError("X must be columns of numbers for tls, not a factor, sparse or empty")
    if rows.offset or rows.layout.k != 1:
        raise ValueError("y must be one column for tls, with no offset")
    plain = least_squares(rows)
    if plain.rank < plain.n_columns or (plane := nearest_plane(plain)) is None:
        raise ValueError(
            "the best plane is vertical or has no one direction: the columns of X are dependent, "
            "or vary least in a direction that is uncorrelated with y"
        )
    warn_dropped(plain.dropped, rows.x.rows)
    return TotalFit(
        rows,
        plane.solution,
        Sandwich([[(1.0, plane.meat)]], "linearised at the fitted X"),
        _refit=_refit,
        rss=plane.distance * plane.distance,
        sigma=plane.distance / math.sqrt(plain.df_resid or math.nan),
    )


def _refit(fit: TotalFit, counts: Array) -> Array:
    """Return the coefficients for a bootstrap resample."""
    plain = least_squares(refits.counted(fit, counts))
    if plain.rank < plain.n_columns or (plane := nearest_plane(plain)) is None:
        raise RefitError(DEFICIENT)
    return plane.solution.coefficients()
