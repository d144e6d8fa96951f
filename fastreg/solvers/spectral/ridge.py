"""Ridge regression (Hoerl and Kennard, 1970), with its penalty chosen by leave-one-out error.

With the singular values s of the centred design, a penalty α keeps the share s² / (s² + α) of each
principal component's effect. So one decomposition serves every penalty.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fastreg_kernels.shrinkage.steps import CANCELLED

from ...data.columns import Array
from ...rows.base import Rows
from ...support.frozen import quiet, read_only
from ..deletion import refit_without
from ..solution import least_squares
from .direct import Penalised, ridge_slopes
from .factors import factorise
from .passes import leave_one_out
from .path import PathFit, ShrinkagePath, ShrinkageSolution, choose
from .spectrum import Spectrum
from .standardised import FactoredMatrix, Standardised

#: The number of penalties that are tried by default.
_GRID = 50


class Ridge(NamedTuple):
    """A ridge fit, and the penalties that it was chosen from."""

    fit: PathFit
    alphas: Array
    #: The penalised normal equations, if the fit came from those and not from singular values.
    system: Penalised | None = None

    def trace(self) -> float:
        """Return the trace of the slopes' hat matrix."""
        if self.system:
            return self.system.trace()
        return float(self.fit.path.shares[self.fit.chosen].sum())


def fit_ridge(rows: Rows, alpha: float, uses: int = 1) -> Ridge:
    """Return the fit with one penalty. `uses` is passed to `factorise`."""
    factors, alphas = factorise(rows, uses=uses), np.array([alpha])
    data = Standardised(factors, factors.whole, scale=False)
    if found := ridge_slopes(data, alpha):
        slopes, residuals, system = found
        path = ShrinkagePath(data.scaling, FactoredMatrix(None, slopes), *_whole(data.layout.k))
        return Ridge(choose(data, path, None, residuals), alphas, system)
    return Ridge(choose(data, _path(Spectrum(data), alphas)[0]), alphas)


def tune_ridge(rows: Rows, alphas: Array | None) -> Ridge:
    """Return the fit with the least leave-one-out error, of these penalties or a default grid."""
    factors = factorise(rows)
    if factors.n_obs < 2:
        raise ValueError("choosing alpha by leaving a row out needs at least 2 rows")
    spectrum = Spectrum(Standardised(factors, factors.whole, scale=False))
    if alphas is None:
        alphas = _default_alphas(spectrum, factors.n_obs)
    path, lost = _path(spectrum, alphas)
    cv_rmse, doubtful = leave_one_out(rows, spectrum, lost.T)
    if doubtful and (extreme := _extreme_rows(rows)):
        cv_rmse = leave_one_out(rows.without_rows(extreme), spectrum, lost.T)[0]
        for row in extreme:
            errors = _error_by_refit(rows, row, alphas)
            cv_rmse = np.hypot(cv_rmse, errors / math.sqrt(factors.n_obs * rows.layout.k))
    if np.isnan(cv_rmse).all():
        raise ValueError(
            "no alpha has a leave-one-out error, because least squares fits some row exactly; "
            "include a larger alpha"
        )
    return Ridge(choose(spectrum.data, path, cv_rmse), alphas)


def _path(spectrum: Spectrum, alphas: Array) -> tuple[ShrinkagePath, Array]:
    """Return the fits for some penalties, and the share of each effect that each takes away."""
    with quiet():
        ratios = (np.sqrt(alphas)[:, None] / (spectrum.sizes * spectrum.data.divisor)) ** 2
        kept, lost = 1 / (1 + ratios), 1 / (1 + 1 / ratios)
    return ShrinkagePath(spectrum.data.scaling, *spectrum.principal(spectrum.rank)[:2], kept), lost


def _extreme_rows(rows: Rows) -> list[int]:
    """Return the rows whose leverage is nearly but not exactly 1, where the closed form cancels."""
    plain = least_squares(rows)
    near = np.flatnonzero(np.asarray(plain.leverage(rows)) > 1 - CANCELLED)
    found = refit_without(rows, plain, near.tolist()) if len(near) else ()
    return [row for row, deletion in found if deletion.is_defined]


def _error_by_refit(rows: Rows, row: int, alphas: Array) -> Array:
    """Return, for each penalty, the length of a row's weighted errors under the fit without it."""
    factors, own = factorise(rows.without_rows([row])), rows.row(row)
    path = _path(Spectrum(Standardised(factors, factors.whole, scale=False)), alphas)[0]
    assert own.y is not None
    x = np.concatenate([np.ones(int(own.intercept)), own.x.take(slice(None))[0]])
    y = own.y.take(slice(None))[0] - (own.offset.take(slice(None))[0] if own.offset else 0)
    fits = (ShrinkageSolution(factors, path.scaling, path.slopes(i)) for i in range(len(alphas)))
    errors = [math.hypot(*(y - fit.coefficients() @ x)) for fit in fits]
    return np.sqrt(own.row_weights()) * errors


@lru_cache(maxsize=8)
def _whole(k: int) -> tuple[Array, Array]:
    """Return the effects and shares that give each response one row of a path's weights."""
    return read_only(np.eye(k)), read_only(np.ones((1, k)))


def _default_alphas(spectrum: Spectrum, n_obs: int) -> Array:
    """Return penalties around the squared singular values, from lower if there is less noise."""
    if not spectrum.rank:
        return np.ones(1)
    with quiet():
        noise = np.fmin.reduce(
            spectrum.residual_squares() / spectrum.data.scaling.response_norms**2 / n_obs, initial=1
        )
    low, high = 2 * (np.log10(spectrum.sizes[[-1, 0]]) + np.log10(spectrum.data.divisor))
    low, high = low + np.log10(np.clip(noise / 10, 1e-12, 1e-3)), high + 3
    low, high = np.clip([low, high], -307, 307)
    return np.logspace(low, high, _GRID)
