"""Many robust fits: the function `fr.batch.robust` and its result."""

from collections.abc import Hashable, Sequence
from typing import Literal

import numpy as np

from ..data.columns import Array
from ..intake.inputs import Inputs
from ..intake.keywords import takes_formula
from ..models.robust.robust import to_loss, to_tuning
from ..support.checks import check_limits
from ..support.frozen import lazy
from ..support.saved import saved
from ..support.types import ColumnLike, DataLike, DesignLike, EachLike, KeysLike, Missing
from .design import DesignBatch
from .fit import IterativeBatch
from .fitters.robust import RobustFitter
from .intake import Arrangement, to_problems


@saved("batch.robust", "scale")
class RobustBatch(DesignBatch, IterativeBatch):
    """The result of `fr.batch.robust`, with the members of `RobustFit` for each problem.

    >>> import fastreg as fr
    >>> fits = fr.batch.robust(range(7), [[0, 2, 4, 60, 8, 10, 12]], loss="bisquare")
    >>> fits.robust_weights.argmin(axis=1)
    array([3])
    """

    _fitter: RobustFitter

    @lazy
    def scale(self) -> Array:
        """The residuals' scale. It is 0 if more than half the rows lie exactly on the fit."""
        return self._member("scale", self._measures.objective)

    def _replayer(self) -> RobustFitter:
        if self._fitter.options["method"] == "m":
            return self._fitter
        coef = self._predicting_coef().reshape(-1, len(self.names))  # It spares the search.
        known = np.column_stack([coef, self.scale.ravel()])
        return self._fitter.but(cost=RobustFitter.cost, known=known)

    @lazy
    def robust_weights(self) -> Array:
        """Each row's weight, from 1 if it is ordinary to 0 if rejected, in the shape of y."""
        return self._per_row(self._fitter.weight_step(), lambda fit: fit.robust_weights)


@takes_formula
def robust(
    X: DesignLike,
    y: DataLike,
    *,
    by: KeysLike | None = None,
    responses: DataLike | None = None,
    dim: Hashable = None,
    mask: EachLike | None = None,
    loss: str | None = None,
    tuning: float | Sequence[float] | None = None,
    method: Literal["m", "mm"] = "m",
    intercept: bool = True,
    weights: ColumnLike | None = None,
    offset: ColumnLike | None = None,
    max_iter: int = 500,
    tol: float = 1e-18,
    missing: Missing = None,
    progress: bool | None = None,
) -> RobustBatch:
    """Fit a robust regression to each problem of a stack, or to each group of rows.

    The data are given as to `fr.batch.ols`, and the model as to `fr.robust`.

    >>> import fastreg as fr
    >>> y = [[0, 2, 4, 60, 8, 10, 12], [1, 2, 3, 4, 5, 6, -70]]
    >>> fr.batch.robust(range(7), y).coef.round(6) + 0
    array([[0., 2.],
           [1., 1.]])
    """
    loss = to_loss(method, loss)
    to_tuning(loss, tuning)
    check_limits(max_iter, tol)
    inputs = Inputs(X=X, y=y, intercept=intercept, weights=weights, offset=offset, missing=missing)
    problems, intercept = to_problems(inputs, Arrangement(by, dim, mask, responses))
    options = {"loss": loss, "tuning": tuning, "method": method}
    fitter = RobustFitter(problems, intercept, **options, max_iter=int(max_iter), tol=float(tol))
    return RobustBatch(problems, fitter, missing, progress)
