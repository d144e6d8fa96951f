"""Regression on principal components, and by partial least squares."""

from typing import Any

import numpy as np

from ...data.columns import Array, check_aligned, to_columns
from ...data.units import in_units
from ...intake.arguments import to_rows
from ...intake.inputs import Inputs
from ...intake.keywords import takes_formula
from ...reports import summary as text
from ...reports.reporting import Pick
from ...rows.base import Rows
from ...solvers.spectral.components import (
    ComponentRegression,
    Method,
    fit_components,
    refit_components,
)
from ...solvers.spectral.passes import find_scores
from ...support.alerts import RankWarning, warn
from ...support.checks import to_at_least, to_flag
from ...support.frozen import lazy, quiet
from ...support.saved import require, saved
from ...support.types import ColumnLike, DataLike, DesignLike, Missing
from .. import refits
from ..warnings import warn_dropped
from .fit import ShrinkageFit, resampled_coefficients

_TITLES = {"pcr": "Principal component regression", "pls": "Partial least squares"}


@saved(
    "pcr",
    "n_components components loadings explained_variance explained_variance_ratio",
    method="_method",
    scale="_scale",
    folds="_folds",
    basis="_basis",
    omit="_regression",
    restore=lambda fit: require(
        len(fit._basis) == len(fit.names) == fit._solution.n_columns, "the components"
    ),
)
class ComponentFit(ShrinkageFit):
    """A regression on components. Entry a of `cv_rmse` and `coef_path` is for a + 1 of them.

    The predictors are *standardised*: centred if there is an intercept and, with `scale`, divided
    by their standard deviations.

    >>> import fastreg as fr
    >>> fit = fr.pcr([[1, 10], [2, 20], [3, 30]], [3, 5, 7], n_components=1)
    >>> fit.loadings.round(3)
    array([[0.707],
           [0.707]])
    """

    _PER_ROW = (*ShrinkageFit._PER_ROW, "scores")
    #: The number of components, given or chosen.
    n_components: int
    _regression: ComponentRegression
    _scale: bool
    _folds: int

    @lazy
    def _method(self) -> Method:
        return self._regression.method

    @lazy
    def components(self) -> Array:
        """The weights, (n_components, predictors), that take standardised rows to their scores."""
        return self._regression.weights()

    @lazy
    def _basis(self) -> Array:
        return self._regression.basis(self.components)

    @lazy
    def loadings(self) -> Array:
        """The slopes, (predictors, n_components), of the standardised predictors on the scores."""
        return self._regression.loadings()

    @lazy
    def scores(self) -> Array:
        """The scores, (rows, n_components), of the fit's own rows. NaN at dropped rows."""
        return find_scores(self._rows(), self._solution, self._basis)

    @lazy
    def explained_variance_ratio(self) -> Array:
        """The share of the standardised predictors' variance that each component accounts for."""
        return self._regression.variance_shares()

    @lazy
    def explained_variance(self) -> Array:
        """The variance that each component accounts for, on `n_obs` − 1 degrees of freedom."""
        with quiet():
            return self.explained_variance_ratio * self._regression.total_variance()

    def transform(self, new: DataLike) -> Array:
        """Return the scores of new rows, which are given as for `predict`.

        >>> import fastreg as fr
        >>> fit = fr.pcr([[1, 10], [2, 20], [3, 30]], [3, 5, 7], n_components=1)
        >>> fit.transform([[4, 40]]).round(3)
        array([[2.828]])
        """
        rows = self._rows_to_score(new)
        check_aligned(rows.x, [rows.offset])
        scores = find_scores(rows, self._solution, self._basis)
        if not np.isfinite(scores).all():
            rows.raise_fault(nan_allowed=True)
        return scores

    def _rows_to_score(self, new: DataLike) -> Rows:
        """Return new rows as `predict` takes them, but without needing the fit's offset."""
        if self._spec or not self._solution.layout.offset:
            return self._new_rows(new)
        x = to_columns("new", in_units("new", new, self._units.x), self._columns)
        return self._new_rows(x, np.broadcast_to(0.0, x.rows))

    def _title(self) -> str:
        return _TITLES[self._method]

    def _tuning(self) -> dict[str, Any]:
        share = self.explained_variance_ratio.sum()
        return {"n_components": self.n_components, "explained_variance_ratio": share}

    def _notes(self) -> list[str]:
        note = f"Components: {self.n_components}"
        if self.cv_rmse is not None:
            note += f", the best of {len(self.cv_rmse):,} by {self._folds:,}-fold cross-validation"
        return [note]

    def _measures(self, pick: Pick) -> list[str]:
        share = f"Variance of the predictors explained: {self.explained_variance_ratio.sum():.1%}"
        return [share, *super()._measures(pick)]


@takes_formula
def pcr(
    X: DesignLike,
    y: DataLike,
    n_components: int | None = None,
    *,
    scale: bool = True,
    folds: int = 10,
    intercept: bool = True,
    weights: ColumnLike | None = None,
    offset: ColumnLike | None = None,
    missing: Missing = None,
    progress: bool | None = None,
) -> ComponentFit:
    """Regress y on the first principal components of X. `coef` is in the original units.

    Parameters
    ----------
    X, y, intercept, weights, offset, missing, progress
        As for `ols`. X may have more columns than rows.
    n_components : int
        At most the rank of the centred X. By default, the one with the least `cv_rmse`.
    scale : bool
        Whether to divide each column of X by its standard deviation. A constant column gets a
        slope of 0, and under scaling a `RankWarning`.
    folds : int
        For the cross-validation, from 2 to the number of rows. Each training set is centred and
        scaled on its own. The folds are the same in every call.

    >>> import fastreg as fr
    >>> fit = fr.pcr([[1, 10], [2, 20], [3, 30]], [3, 5, 7], n_components=1)
    >>> fit.coef.round(9), fit.explained_variance_ratio.round(9)
    (array([1. , 1. , 0.1]), array([1.]))
    """
    inputs = Inputs(
        X=X,
        y=y,
        intercept=intercept,
        weights=weights,
        offset=offset,
        missing=missing,
        progress=progress,
    )
    return _fit(inputs, "pcr", n_components, scale, folds)


@takes_formula
def pls(
    X: DesignLike,
    y: DataLike,
    n_components: int | None = None,
    *,
    scale: bool = True,
    folds: int = 10,
    intercept: bool = True,
    weights: ColumnLike | None = None,
    offset: ColumnLike | None = None,
    missing: Missing = None,
    progress: bool | None = None,
) -> ComponentFit:
    """Regress y on the components of X that have the most covariance with it, as NIPALS does.

    The arguments are those of `pcr`. Several responses share their components, and are not scaled.

    >>> import fastreg as fr
    >>> X = [[1, 2], [2, 1], [3, 5], [4, 3], [5, 4], [6, 7]]
    >>> fit = fr.pls(X, [3.1, 2.9, 8.2, 6.9, 9.0, 13.1], folds=3)
    >>> fit.cv_rmse.shape, fit.scores.shape[0]
    ((2,), 6)
    """
    inputs = Inputs(
        X=X,
        y=y,
        intercept=intercept,
        weights=weights,
        offset=offset,
        missing=missing,
        progress=progress,
    )
    return _fit(inputs, "pls", n_components, scale, folds)


def _fit(inputs: Inputs, method: Method, n_components: Any, scale: Any, folds: Any) -> ComponentFit:
    """Check the arguments that `pcr` and `pls` share, and fit either."""
    rows = to_rows(inputs, response="several")
    scale = to_flag("scale", scale)
    folds = to_at_least("folds", folds, 2)
    count = None if n_components is None else to_at_least("n_components", n_components, 1)
    found = fit_components(rows, method, count, scale, folds)
    fit = ComponentFit(
        rows,
        found.fit.solution,
        n_components=found.n_components,
        _fit=found.fit,
        _regression=found,
        _scale=scale,
        _folds=folds,
        _refit=_refit,
    )
    warn_dropped(found.fit.solution.dropped, rows.x.rows)
    if scale and (varies := found.fit.path.scaling.varies) is not None:
        names = text.name_list(fit.names[rows.intercept :], ~varies)
        warn(f"a constant column cannot be scaled, and gets a slope of 0: {names}", RankWarning)
    return fit


def _refit(fit: ComponentFit, counts: Array) -> Array:
    """Return a resample's coefficients on the fit's number of components, which are found anew."""
    rows, count = refits.counted(fit, counts), fit.n_components
    refit = refit_components(rows, fit._method, count, fit._scale)
    return resampled_coefficients(refit, count)
