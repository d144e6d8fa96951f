"""Ridge regression."""

from typing import Any

import numpy as np

from ...data.columns import Array, real_array
from ...intake.arguments import to_rows
from ...intake.inputs import Inputs
from ...intake.keywords import takes_formula
from ...reports import summary as text
from ...rows.base import Rows
from ...solvers.null_space import NullSpace
from ...solvers.solution import least_squares
from ...solvers.spectral.path import PathFit
from ...solvers.spectral.ridge import Ridge, fit_ridge, tune_ridge
from ...support.checks import to_number
from ...support.frozen import lazy, read_only
from ...support.saved import saved
from ...support.types import ArrayLike, ColumnLike, DataLike, DesignLike, Missing
from .. import refits
from ..warnings import warn_dropped
from .fit import ShrinkageFit, resampled_coefficients


@saved("ridge", "alpha alphas effective_df", omit="_ridge")
class RidgeFit(ShrinkageFit):
    """A ridge regression. `cv_rmse` and `coef_path` follow `alphas`.

    >>> import fastreg as fr
    >>> fit = fr.ridge([1, 2, 3, 4], [3, 7, 6, 9], alpha=[0.01, 1, 100])
    >>> fit.alpha, fit.cv_rmse.round(2)
    (0.01, array([1.85, 2.11, 2.86]))
    """

    #: The penalty of this fit.
    alpha: float
    #: The penalties that it was chosen from.
    alphas: Array
    _ridge: Ridge

    @lazy
    def effective_df(self) -> float:
        """The trace of the hat matrix, with 1 for an intercept.

        >>> import fastreg as fr
        >>> round(fr.ridge([1, 2, 3], [3, 5, 7], alpha=2).effective_df, 9)
        1.5
        """
        return self._ridge.trace() + self._solution.has_intercept

    def _title(self) -> str:
        return "Ridge regression"

    def _tuning(self) -> dict[str, Any]:
        return {"alpha": self.alpha, "effective_df": self.effective_df}

    def _notes(self) -> list[str]:
        note = f"Alpha: {text.number(self.alpha)}"
        if self.cv_rmse is not None:
            note += f", the best of {len(self.alphas):,} by leave-one-out error"
        return [f"{note}; effective degrees of freedom: {text.number(self.effective_df)}"]


@takes_formula
def ridge(
    X: DesignLike,
    y: DataLike,
    alpha: float | ArrayLike | None = None,
    *,
    intercept: bool = True,
    weights: ColumnLike | None = None,
    offset: ColumnLike | None = None,
    missing: Missing = None,
    progress: bool | None = None,
) -> RidgeFit:
    """Minimise Σ wᵢ (yᵢ − offsetᵢ − xᵢ·coef)² + alpha·‖slopes‖².

    Parameters
    ----------
    X, y, intercept, weights, offset, missing, progress
        As for `ols`. X may have more columns than rows. Its columns are not standardised.
    alpha : a number, a list of numbers, or None
        From a list, the one with the least leave-one-out error is chosen, for all responses
        together. None stands for 50 values, from almost no shrinkage to almost no slopes.
        With 0 and collinear columns, the slopes are the shortest that fit. If there are more rows
        than columns, a new row that is not estimable then predicts NaN, as for `ols`.

    >>> import fastreg as fr
    >>> fr.ridge([1, 2, 3], [3, 5, 7], alpha=2).coef
    array([3., 1.])
    >>> fr.ridge([1, 2, 3, 4], [3, 7, 6, 9], alpha=[0.01, 1, 100]).alpha
    0.01
    """
    alphas, tuned = to_alphas(alpha)
    inputs = Inputs(
        X=X,
        y=y,
        intercept=intercept,
        weights=weights,
        offset=offset,
        missing=missing,
        progress=progress,
    )
    rows = to_rows(inputs, response="several")
    found = tune_ridge(rows, alphas) if alphas is None or tuned else fit_ridge(rows, alphas.item())
    fit, chosen_alpha = found.fit, found.alphas.item(found.fit.chosen)
    warn_dropped(fit.solution.dropped, rows.x.rows)
    return RidgeFit(
        rows,
        fit.solution,
        alpha=chosen_alpha,
        alphas=read_only(found.alphas),
        _fit=fit,
        _ridge=found,
        _null_space=None if chosen_alpha else _unpenalised_null_space(rows, fit),
        _refit=_refit,
    )


def _unpenalised_null_space(rows: Rows, fit: PathFit) -> NullSpace | None:
    """Return the null space of a design that has more rows than columns, or None.

    With fewer rows no new row would be estimable, and the shortest slopes are what was asked for.
    """
    solution = fit.solution
    rank = len(fit.path.effects) + solution.has_intercept
    return least_squares(rows).null_space() if rank < solution.n_columns < solution.n_obs else None


def _refit(fit: RidgeFit, counts: Array) -> Array:
    """Return a resample's coefficients at the fit's alpha, as repeated rows mislead tuning."""
    refit = fit_ridge(refits.counted(fit, counts), fit.alpha, uses=0).fit
    return resampled_coefficients(refit, 0 if fit.alpha else len(fit._path.effects))


def to_alphas(alpha: Any) -> tuple[Array | None, bool]:
    """Return the penalties if they are given, and whether to choose among them."""
    if alpha is None:
        return None, True
    if type(alpha) in (int, float) and 0 <= alpha < 1e308:
        return np.array([alpha], np.float64), False
    alphas = real_array("alpha", alpha)
    if alphas.ndim > 1 or not alphas.size:
        raise ValueError(f"alpha must be a number or a list of them, but has shape {alphas.shape}")
    for value in alphas.ravel().tolist():
        to_number("alpha", value, "finite and not negative", lambda x: x >= 0)
    return alphas.astype(np.float64).ravel(), bool(alphas.ndim)
