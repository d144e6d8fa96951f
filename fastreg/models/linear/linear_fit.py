"""The result of `ols`."""

import math
from typing import Any

import numpy as np

from ...data.columns import Array
from ...inference.covariance.factored import basis_of
from ...inference.influence.measures import Influence
from ...inference.likelihood import gaussian_loglik
from ...inference.wald import WaldTest, f_tail
from ...reports import summary as text
from ...support.frozen import lazy, quiet
from ...support.saved import saved
from ...support.types import Measure
from .. import refits
from ..collinearity import Collinearity
from ..fit import Fit, LikelihoodFit, Pick


@saved(None, "rss sigma r2 adj_r2 f_statistic")
class SquaresFit(Fit):
    """A linear fit whose measures come from sums of squares."""

    _has_margins = True
    _normal = True
    _ERRORS_FROM_R = True

    @lazy
    def rss(self) -> Measure:
        """The weighted sum of squared residuals."""
        return self._each(self._solution.unscaled_rss())

    @lazy
    def sigma(self) -> Measure:
        """The residual standard error: √(`rss` / `df_resid`)."""
        return self._each(np.sqrt(self._solution.variance) / self._solution.residual_scales)

    @lazy
    def _df_model(self) -> int:
        solution = self._solution
        return self.rank - (solution.has_intercept and solution.inverse_pivots.item(0) != 0)

    @property
    def _explained(self) -> Array:
        """The scaled total sum of squares, less that of the residuals."""
        return self._solution.explained

    @lazy
    @quiet()
    def r2(self) -> Measure:
        """The share of y − offset's variation that is explained. With no intercept, about zero."""
        explained = self._explained
        return self._each(explained / (explained + self._solution.rss))

    @lazy
    @quiet()
    def adj_r2(self) -> Measure:
        """R² adjusted for the number of coefficients."""
        solution = self._solution
        total = (self._explained + solution.rss) / (self._df_model + self.df_resid)
        return self._each(1 - solution.variance / total)

    @lazy
    @quiet()
    def f_statistic(self) -> Measure:
        """The F statistic for the hypothesis that all slopes are zero.

        Unless `cov` is classic it is Wald's, which is NaN if the slopes' covariance is singular.
        It then leaves out what rests on one cluster or row, and has fewer degrees of freedom.
        """
        if self._sandwich:
            return self._slopes_test.statistic
        solution = self._solution
        return self._each(solution.explained / (self._df_model or math.nan) / solution.variance)

    @lazy
    def _slopes_test(self) -> WaldTest:
        effects = basis_of(self._solution, self._sandwich).effects(self._flat)
        covariance = self._cov_factors
        first = int(self._solution.has_intercept)
        slopes = covariance.kept[first:].nonzero()[0] + first
        squares, df = covariance.wald_of_effects(effects, slopes)
        return self._estimates.to_test(squares, df, np.eye(len(self.names))[slopes])

    @property
    def _df_wald(self) -> int:
        """The degrees of freedom of the numerator of `f_statistic`."""
        is_reduced = self._sandwich and self._sandwich.unreplicated
        return self._slopes_test.df if is_reduced else self._df_model

    @property
    def _df_denominator(self) -> Any:
        return self._slopes_test.df_resid if self._sandwich else self.df_test

    @lazy
    def f_p_value(self) -> Measure:
        """The p-value of `f_statistic`."""
        tail = f_tail(self.f_statistic, self._df_wald, self._df_denominator)
        return float(tail) if self._flat else tail

    def _measures(self, pick: Pick) -> list[str]:
        number, freedom = text.number, text.freedom(round(self.df_resid, 1))
        return [
            f"Residual standard error: {number(pick(self.sigma))} on {freedom}",
            f"R-squared: {text.share(pick(self.r2))}, adjusted: {text.share(pick(self.adj_r2))}"
            + ("" if self._solution.has_intercept else " (about zero, with no intercept)"),
            f"{'Wald ' if self._sandwich else ''}F statistic: {number(pick(self.f_statistic))} "
            f"on {self._df_wald} and {text.freedom(round(self._df_denominator, 1))}, "
            f"p-value: {text.p_value(pick(self.f_p_value))}",
        ]


class GaussianFit(SquaresFit, LikelihoodFit):
    """A linear fit that is the maximum of a normal likelihood."""

    @lazy
    def loglik(self) -> Measure:
        """The Gaussian log-likelihood."""
        solution = self._solution
        rss, scales = self._each(solution.rss), self._each(solution.response_scales)
        loglik = gaussian_loglik(rss, self.n_obs, solution.log_weights, scales)
        return float(loglik) if self._flat else loglik

    @lazy
    def at_bound(self) -> Array:
        """Whether each coefficient equals one of its `bounds`, and so has no standard error."""
        return np.resize(self._solution.held, self.coef.shape)

    @lazy
    def _parameters(self) -> int:
        return self.rank + self._solution.n_held + 1


@saved("ols")
class LinearFit(GaussianFit, Collinearity):
    """A least-squares fit. It is immutable, and its members are computed when first asked for.

    `fitted`, `resid`, `press` and `influence()` read the caller's arrays again, and raise
    ValueError if those have changed. With several responses, `fitted`, `resid` and predictions have
    a column for each, and other members that depend on the response have a leading axis.

    >>> import fastreg as fr
    >>> fit = fr.ols([1, 2, 3, 4], [3.1, 4.9, 7.2, 8.8])
    >>> fit.se.round(3), round(fit.r2, 3), fit.resid.round(2)
    (array([0.248, 0.091]), 0.996, array([ 0.01, -0.13,  0.23, -0.11]))
    """

    _refit = staticmethod(refits.linear)

    @lazy
    def press(self) -> Measure:
        """The weighted sum of squared leave-one-out prediction errors."""
        return self._each(self._influence._press())

    def influence(self) -> Influence:
        """Return leverage, Cook's distance and the other deletion diagnostics."""
        return self._influence

    @lazy
    def _influence(self) -> Influence:
        return Influence(self._rows(), self._solution, flat=self._flat)

    def _title(self) -> str:
        return "Least squares"
