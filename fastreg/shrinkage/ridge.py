"""Ridge regression."""

from typing import Any, Literal

import numpy as np

from ..data.columns import Array, real_array
from ..models import refits
from ..models.arguments import to_number, to_source
from ..models.gaps import warn_dropped
from ..results import summary as text
from ..results.frozen import quiet
from .direct import ridge_slopes
from .factors import factorise
from .fit import Path, ShrinkageFit, check_rank, coefficients_of
from .passes import leave_one_out
from .spectrum import Spectrum
from .standardised import Standardised

_GRID = 50


class RidgeFit(ShrinkageFit):
    """A ridge regression. `cv_rmse` and `coef_path` follow `alphas`."""

    #: The penalty of this fit.
    alpha: float
    #: The penalties that it was chosen from.
    alphas: Array
    #: The trace of the hat matrix, with 1 for an intercept.
    effective_df: float

    def _title(self) -> str:
        return "Ridge regression"

    def _tuning(self) -> dict[str, Any]:
        return {"alpha": self.alpha, "effective_df": self.effective_df}

    def _note(self) -> str:
        note = f"Alpha: {text.number(self.alpha)}"
        if self.cv_rmse is not None:
            note += f", the best of {len(self.alphas):,} by leave-one-out error"
        return f"{note}; effective degrees of freedom: {text.number(self.effective_df)}"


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
    source = to_source(X, y, intercept, weights, offset, missing, progress=progress)
    factors = factorise(source)
    data = Standardised(factors, factors.whole, scale=False)
    if alphas is not None and not tuned:
        (path, trace), cv_rmse, chosen = _single(data, alphas[0]), None, 0
    else:
        if factors.n_obs < 2:
            raise ValueError("choosing alpha by leaving a row out needs at least 2 rows")
        spectrum = Spectrum(data)
        if alphas is None:
            alphas = _default_alphas(spectrum, factors.n_obs)
        path, lost = _path(spectrum, alphas)
        cv_rmse = leave_one_out(source, factors, spectrum, lost.T)
        if np.isnan(cv_rmse).all():
            raise ValueError(
                "no alpha has a leave-one-out error, because least squares fits some row exactly; "
                "include a larger alpha"
            )
        chosen = int(np.nanargmin(cv_rmse))
        trace = float(path.shares[chosen].sum())
    warn_dropped(factors.dropped, source.x.rows)
    return RidgeFit(
        source,
        factors,
        data,
        path,
        chosen,
        alpha=float(alphas[chosen]),
        alphas=alphas,
        cv_rmse=cv_rmse,
        effective_df=trace + source.intercept,
        _refit=_refit,
    )


def _path(spectrum: Spectrum, alphas: Array) -> tuple[Path, Array]:
    """With the share of each component's effect that each penalty takes away."""
    with quiet():
        ratios = (np.sqrt(alphas)[:, None] / spectrum.sizes) ** 2
        kept, lost = 1 / (1 + ratios), 1 / (1 + 1 / ratios)
    return Path(spectrum.data.baseline(), *spectrum.principal(spectrum.rank)[:2], kept), lost


def _single(data: Standardised, alpha: float) -> tuple[Path, float]:
    """A path of one fit, and the trace of its slopes' hat matrix."""
    if found := ridge_slopes(data, alpha):
        k = data.layout.k
        return Path(data.baseline(), found[0], np.eye(k), np.ones((1, k))), found[1]
    path = _path(Spectrum(data), np.array([alpha]))[0]
    return path, float(path.shares.sum())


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
    low = 2 * np.log10(spectrum.sizes[-1]) + np.log10(np.clip(noise / 10, 1e-12, 1e-3))
    high = 2 * np.log10(spectrum.sizes[0]) + 3
    low, high = np.clip([low, high], -307, 307)
    return np.logspace(low, high, _GRID)
