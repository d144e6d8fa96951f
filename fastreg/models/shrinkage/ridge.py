"""Ridge regression."""

import math
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from fastreg_kernels.linear.rows import LEVERAGE
from fastreg_kernels.shrinkage.steps import CANCELLED

from ...data.columns import Array, real_array
from ...inference.influence.deletion import refit_without
from ...intake.arguments import to_rows
from ...intake.inputs import Inputs
from ...intake.keywords import takes_formula
from ...reports import summary as text
from ...rows.base import Rows
from ...solvers.solution import least_squares
from ...solvers.spectral.direct import Penalised, ridge_slopes
from ...solvers.spectral.factors import factorise
from ...solvers.spectral.passes import leave_one_out
from ...solvers.spectral.spectrum import Spectrum
from ...solvers.spectral.standardised import Product, Standardised
from ...support.checks import to_number
from ...support.frozen import lazy, quiet, read_only
from .. import refits
from ..gaps import warn_dropped
from .fit import Path, ShrinkageFit, Shrunk, check_rank, coefficients_of

_GRID = 50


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
    _system: Penalised | None  # if the fit came from one

    @lazy
    def effective_df(self) -> float:
        """The trace of the hat matrix, with 1 for an intercept.

        >>> import fastreg as fr
        >>> round(fr.ridge([1, 2, 3], [3, 5, 7], alpha=2).effective_df, 9)
        1.5
        """
        trace = self._system.trace() if self._system else self._path.shares[self._chosen].sum()
        return float(trace) + self._solution.layout.intercept

    def _title(self) -> str:
        return "Ridge regression"

    def _tuning(self) -> dict[str, Any]:
        return {"alpha": self.alpha, "effective_df": self.effective_df}

    def _note(self) -> str:
        note = f"Alpha: {text.number(self.alpha)}"
        if self.cv_rmse is not None:
            note += f", the best of {len(self.alphas):,} by leave-one-out error"
        return f"{note}; effective degrees of freedom: {text.number(self.effective_df)}"


@takes_formula
def ridge(
    X: Any,
    y: Any,
    alpha: Any = None,
    *,
    intercept: bool = True,
    weights: Any = None,
    offset: Any = None,
    missing: Literal["raise", "drop"] | None = None,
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
        With 0 and collinear columns, the slopes are the shortest that fit.

    >>> import fastreg as fr
    >>> fr.ridge([1, 2, 3], [3, 5, 7], alpha=2).coef
    array([3., 1.])
    >>> fr.ridge([1, 2, 3, 4], [3, 7, 6, 9], alpha=[0.01, 1, 100]).alpha
    0.01
    """
    alphas, tuned = _to_alphas(alpha)
    inputs = Inputs(
        X=X,
        y=y,
        intercept=intercept,
        weights=weights,
        offset=offset,
        missing=missing,
        progress=progress,
    )
    source = to_rows(inputs, response="several")
    factors = factorise(source, uses=int(not tuned))
    data = Standardised(factors, factors.whole, scale=False)
    if alphas is not None and not tuned:
        (path, residuals, system), cv_rmse, chosen = _single(data, alphas.item()), None, 0
    else:
        if factors.n_obs < 2:
            raise ValueError("choosing alpha by leaving a row out needs at least 2 rows")
        spectrum = Spectrum(data)
        if alphas is None:
            alphas = _default_alphas(spectrum, factors.n_obs)
        path, lost = _path(spectrum, alphas)
        cv_rmse, doubtful = leave_one_out(source, spectrum, lost.T)
        if doubtful and (rows := _wild_rows(source)):
            cv_rmse = leave_one_out(source.without_rows(rows), spectrum, lost.T)[0]
            for row in rows:
                errors = _error_by_refit(source, row, alphas)
                cv_rmse = np.hypot(cv_rmse, errors / math.sqrt(factors.n_obs * source.layout.k))
        if np.isnan(cv_rmse).all():
            raise ValueError(
                "no alpha has a leave-one-out error, because least squares fits some row exactly; "
                "include a larger alpha"
            )
        chosen, residuals, system = int(np.nanargmin(cv_rmse)), None, None
    warn_dropped(factors.dropped, source.x.rows)
    return RidgeFit(
        source,
        data,
        path,
        chosen,
        residuals,
        alpha=alphas.item(chosen),
        alphas=read_only(alphas),
        cv_rmse=read_only(cv_rmse),
        _system=system,
        _refit=_refit,
    )


def _path(spectrum: Spectrum, alphas: Array) -> tuple[Path, Array]:
    """With the share of each component's effect that each penalty takes away."""
    with quiet():
        ratios = (np.sqrt(alphas)[:, None] / (spectrum.sizes * spectrum.data.divisor)) ** 2
        kept, lost = 1 / (1 + ratios), 1 / (1 + 1 / ratios)
    return Path(spectrum.data.scaling, *spectrum.principal(spectrum.rank)[:2], kept), lost


def _wild_rows(source: Rows) -> list[int]:
    """Those whose leverage is nearly 1, but not exactly. The closed form cancels for them."""
    plain = least_squares(source)
    near = np.flatnonzero(np.asarray(plain.rows(source, LEVERAGE).leverage) > 1 - CANCELLED)
    found = refit_without(source, plain, near.tolist()) if len(near) else ()
    return [row for row, deletion in found if deletion.slack > 0]


def _error_by_refit(source: Rows, row: int, alphas: Array) -> Array:
    """For each penalty, the length of a row's weighted errors under the fit without it."""
    factors, own = factorise(source.without_rows([row])), source.row(row)
    path = _path(Spectrum(Standardised(factors, factors.whole, scale=False)), alphas)[0]
    assert own.y is not None
    x = np.concatenate([np.ones(int(own.intercept)), own.x.take(slice(None))[0]])
    y = own.y.take(slice(None))[0] - (own.offset.take(slice(None))[0] if own.offset else 0)
    fits = (Shrunk(factors, path.scaling, path.slopes(i)) for i in range(len(alphas)))
    errors = [math.hypot(*(y - fit.coefficients() @ x)) for fit in fits]
    return np.sqrt(own.row_weights()) * errors


def _single(data: Standardised, alpha: float) -> tuple[Path, Array | None, Penalised | None]:
    """A path of one fit and, if it is found directly, its residuals and its system."""
    if found := ridge_slopes(data, alpha):
        return Path(data.scaling, Product(None, found[0]), *_whole(data.layout.k)), *found[1:]
    return _path(Spectrum(data), np.array([alpha]))[0], None, None


@lru_cache(maxsize=8)
def _whole(k: int) -> tuple[Array, Array]:
    """The effects and shares that give each response one row of weights."""
    return read_only(np.eye(k)), read_only(np.ones((1, k)))


def _refit(fit: RidgeFit, counts: Array) -> Array:
    """At the fit's alpha: cross-validation would be misled by rows that are drawn twice."""
    factors = factorise(refits.counted(fit, counts))
    path = _single(Standardised(factors, factors.whole, scale=False), fit.alpha)[0]
    if not fit.alpha:
        check_rank(factors, len(path.effects), len(fit._path.effects))
    return coefficients_of(factors, path)


def _to_alphas(alpha: Any) -> tuple[Array | None, bool]:
    """The penalties if they are given, and whether to choose among them."""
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


def _default_alphas(spectrum: Spectrum, rows: int) -> Array:
    """Around the squared singular values. The less noise there is, the lower they start."""
    if not spectrum.rank:
        return np.ones(1)
    with quiet():
        noise = np.fmin.reduce(
            spectrum.residual_squares() / spectrum.data.y_norms**2 / rows, initial=1
        )
    low, high = 2 * (np.log10(spectrum.sizes[[-1, 0]]) + np.log10(spectrum.data.divisor))
    low, high = low + np.log10(np.clip(noise / 10, 1e-12, 1e-3)), high + 3
    low, high = np.clip([low, high], -307, 307)
    return np.logspace(low, high, _GRID)
