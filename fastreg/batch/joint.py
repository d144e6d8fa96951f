"""The result of `fr.batch.nls` with shared parameters."""

import math
from typing import Any

import numpy as np

from ..data.columns import Array
from ..inference.covariance.factored import FactoredCovariance
from ..inference.likelihood import gaussian_loglik
from ..reports.summary import Summary
from ..support.frozen import lazy, quiet
from ..support.saved import saved
from .curve_fits import NonlinearBatch
from .fitters.joint import JointFitter
from .influence import BatchInfluence
from .many import summarise


class _JointInfluence(BatchInfluence):
    """The measures of each curve's rows, as that curve gives them within the joint fit."""

    def _values(self, name: str) -> Array:
        fits: Any = self._fits
        fits._check_rows()
        shape = (fits._rows().total, len(fits.names))[: 1 + (name == "dfbetas")]
        chosen = np.flatnonzero(fits._measures.has_estimates)
        return fits._with_singles(
            np.full(shape, np.nan), lambda fit: getattr(fit.influence(), name), chosen
        )


@saved("batch.nls:shared", "bic", n_parameters="_parameters")
class JointBatch(NonlinearBatch):
    """One fit of many curves that share some parameters, each of which is a number in `params`.

    `cov` holds each curve's block of the joint covariance. `df_resid`, `sigma`, `loglik`, `aic` and
    `bic` are the joint fit's, repeated for each curve, while `rss` and `n_obs` are each curve's.

    >>> import fastreg as fr
    >>> y = [[1, 2, 4], [3, 6, 12]]
    >>> fits = fr.batch.nls(lambda x, a, k: a * k**x, [0, 1, 2], y, [1, 1.5], shared=["k"])
    >>> round(fits.params["k"], 6), fits.params["a"].round(6), fits.df_resid
    (2.0, array([1., 3.]), array([3, 3]))
    """

    _fitter: JointFitter
    _OF_THE_WHOLE = "df_resid", "sigma", "loglik", "bic", "_parameters", "_covariances"
    _WALD_ONLY = 'method must be "wald" for a joint fit, not {!r}'

    def _check_separate(self, user: str) -> None:
        raise TypeError(f"{user} needs fits that were made apart, but these share parameters")

    def _repeated(self, value: float, otherwise: float = math.nan) -> Array:
        """Return a measure of the whole fit once for each curve that is in it."""
        return self._shaped(np.where(self._measures.has_estimates, value, otherwise))

    def _total(self, values: Array) -> float:
        """Return the sum of a measure over the curves that are in the fit."""
        return float(values.ravel()[self._measures.has_estimates].sum())

    def _with_fixed(self, values: list[Any]) -> tuple[tuple[str, ...], list[Any]]:
        names, every = super()._with_fixed(values)
        for j in self._fitter.order[self._fitter.own :]:
            every[names.index(self.names[j])] = float(
                values[j].flat[self._measures.has_estimates.argmax()]
            )
        return names, every

    def summary(self) -> str:
        """Return the spread of each coefficient, and the shared ones with their standard errors."""
        fitted, shared = self._measures.has_estimates, self._fitter.order[self._fitter.own :]
        if not fitted.any():
            return super().summary()
        values = np.stack([self.coef, self.se], -1).reshape(len(fitted), -1, 2)[fitted.argmax()]
        rows = [(self.names[j], values[j]) for j in shared]
        table = summarise("Shared by all curves", ("Estimate", "Std. error"), rows)
        return Summary(f"{super().summary()}\n\n{table}")

    @lazy
    def df_resid(self) -> Array:
        """The residual degrees of freedom: all the rows less all the parameters."""
        return self._repeated(self._fitter.df_resid, 0)

    @lazy
    def sigma(self) -> Array:
        """The residual standard error of all the curves."""
        with quiet():
            return np.sqrt(self._total(self.rss) / self._df)

    @lazy
    def loglik(self) -> Array:
        """The joint log-likelihood: Gaussian, or Poisson's for that loss."""
        if self._known_variance:
            return self._repeated(self._total(self._own_loglik()))
        sums = self.rss, self.n_obs, self._measures.loglik_constant
        return self._repeated(gaussian_loglik(*map(np.float64, map(self._total, sums))))

    @lazy
    def _parameters(self) -> Array:
        return self._total(self.n_obs) - self.df_resid + self._nuisance

    @lazy
    def bic(self) -> Array:
        """Schwarz's (1978) criterion for the joint fit."""
        return -2 * self.loglik + math.log(self._total(self.n_obs) or 1) * self._parameters

    @lazy
    def _covariances(self) -> tuple[FactoredCovariance, dict[int, Array]]:
        p, roots = len(self.names), self._fitter.roots * math.sqrt(self._fitter.variance)
        kept = ~np.isnan(self.se)
        return FactoredCovariance(roots.reshape(*self.shape, p, p), kept, np.ones(p)), {}

    @lazy
    def _influence(self) -> BatchInfluence:
        return _JointInfluence(self)
