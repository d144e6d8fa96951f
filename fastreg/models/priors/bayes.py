"""Bayesian regression with independent normal priors."""

import math
from typing import TYPE_CHECKING, Any, Literal, NoReturn, get_args

import numpy as np

from ...data.columns import Array, Columns
from ...inference.covariance.factored import FactoredCovariance, Sandwich
from ...inference.prediction import Interval
from ...intake.arguments import to_rows
from ...intake.inputs import Inputs
from ...intake.keywords import takes_formula
from ...reports import summary as text
from ...rows.base import Rows
from ...solvers.irls.family import to_family
from ...solvers.priors.mixture import Mixture
from ...solvers.priors.posterior import Prior, gaussian_posterior, posterior_mode
from ...support.checks import check_choice, to_number
from ...support.frozen import lazy, quiet, read_only
from ...support.saved import saved
from ...support.types import ColumnLike, DataLike, DesignLike, Missing
from ..fit import Pick
from ..generalised.glm_fit import LinkedFit, ResidualKind
from ..per_coefficient import Coefficients, PerCoefficient, check_pair
from ..warnings import warn_of_omissions, warn_of_separation, warn_unconverged

saved("mixture of normals", "masses sigmas axes means variances is_heavy")(Mixture)


@saved("bayes", "sigma prior_mean prior_sd", mixture="_mixture")
class BayesFit(LinkedFit):
    """A posterior distribution. `coef`, `se` and `cov` are its moments, and it has no p-values.

    For the binomial and Poisson families, they are those of the normal approximation at the mode.

    >>> import fastreg as fr
    >>> fit = fr.bayes([1, 2, 3], [3, 5, 7], prior=(0, 1), sigma=1)
    >>> fit.coef.round(3), fit.se.round(3)
    (array([2.333, 1.333]), array([1.291, 0.577]))
    """

    #: The errors' standard deviation at a weight of 1: as given, or else √E(σ²). It is None unless
    #: the family is "gaussian".
    sigma: float | None
    #: The mean of each coefficient's prior.
    prior_mean: Array
    #: The standard deviation of each coefficient's prior. It is infinite for a flat one.
    prior_sd: Array
    #: The posterior, if σ was integrated out.
    _mixture: Mixture | None

    if not TYPE_CHECKING:  # Tables leave out the members that a fit lacks.
        statistic = p_values = property(
            lambda self: self._refuse_tests(AttributeError),
            doc="It raises AttributeError, since a posterior has no tests.",
        )

    def _refuse_tests(self, error: type[Exception]) -> NoReturn:
        raise error("a posterior has no tests or p-values; use conf_int, or derive for a contrast")

    def test(self, hypothesis: str) -> NoReturn:
        """Raise ValueError, since a posterior has no tests. `derive` estimates a contrast."""
        self._refuse_tests(ValueError)

    @property
    def _residual_unit(self) -> float:
        return math.sqrt(self._solution.variance[0])

    def residuals(self, kind: ResidualKind = "deviance") -> Array:
        """Return the residuals of a kind that `glm` has, at `coef`.

        >>> import fastreg as fr
        >>> fr.bayes([1, 2, 3], [3, 5, 7], prior=(0, 1), sigma=1).residuals().round(3) + 0
        array([-0.667,  0.   ,  0.667])
        """
        if not self._normal:
            return super().residuals(kind)
        check_choice("kind", kind, get_args(ResidualKind))  # Least squares has no working weights.
        is_weighted = kind in ("deviance", "pearson") and self._rows().weights
        return self.resid * np.sqrt(self._rows().row_weights()) if is_weighted else self.resid

    @property
    def _normal(self) -> bool:
        return self.family == "gaussian"

    @property
    def df_resid(self) -> int:
        """`n_obs` − `rank`, or 0 if the priors identify more coefficients than there are rows."""
        return max(self._solution.df_resid, 0)

    @property
    def _is_heavy(self) -> bool:
        """Whether the coefficients that have flat priors have infinite variances."""
        return self.sigma == math.inf and bool((self.prior_sd == math.inf).any())

    @lazy
    def se(self) -> Array:
        """The posterior standard deviations."""
        se = super().se
        return se + np.where(self.prior_sd == math.inf, math.inf, 0) if self._is_heavy else se

    @lazy
    def cov(self) -> Array:
        """The posterior covariance matrix."""
        cov, is_finite = self._cov_factors.matrix(), np.isfinite(self.se)
        cov[~is_finite] = cov[:, ~is_finite] = np.nan
        np.fill_diagonal(cov, np.where(is_finite, cov.diagonal(), self.se))
        return cov

    def conf_int(self, level: float = 0.95, method: Literal["wald"] = "wald") -> Array:
        """Return the limits of each coefficient's credible interval, which has equal tails.

        >>> import fastreg as fr
        >>> fr.bayes([1, 2, 3, 4], [3.1, 4.9, 7.2, 8.8], prior=(0, None)).conf_int()[1].round(2)
        array([1.55, 2.33])
        """
        normal = super().conf_int(level, method)
        if self._mixture is None:
            return normal
        factors: FactoredCovariance = self._cov_factors
        with quiet():
            limits = self._mixture.limits(factors.root, (1 - float(level)) / 2)
            return (self.coef + limits * (factors.column_scales / factors.response_scales)).T

    def _predict_at(
        self, rows: Rows, interval: Interval | None, level: float, precisions: Columns | None
    ) -> list[Array]:
        parts, solution = super()._predict_at(rows, interval, level, precisions), self._solution
        if not (interval and self._mixture):
            return parts
        mean, se, lower, upper = (part[0] for part in parts)
        tail = (1 - float(level)) / 2
        with quiet():
            weights = precisions.vector() if precisions else np.ones(len(mean))
            noise = (
                1 / (weights * solution.weight_scale) if interval == "prediction" else 0 * weights
            )
            for run, values in solution.per_row_blocks(rows, "whitened"):
                limits = self._mixture.limits(values.vectors, tail, noise[run])
                lower[run], upper[run] = mean[run] + limits / solution.response_scales[0]
        se += math.inf if self._is_heavy else 0
        return parts

    def _title(self) -> str:
        kinds = {"gaussian": "linear", "binomial": "logistic", "poisson": "Poisson"}
        return f"Bayesian {kinds[self.family]} regression"

    @property
    def _usual_errors(self) -> str:
        return "posterior, " + ("given sigma" if self._normal else "by the normal approximation")

    @property
    def _why_no_stars(self) -> str:
        return "A posterior has no p-values, so no stars"

    def _cells(self, pick: Pick) -> list[list[str]]:
        heads = "Mean" if self._normal else "Mode", "Std. dev.", "2.5%", "97.5%"
        members = self.coef, self.se, *self.conf_int().T
        columns = [[head, *text.aligned(own, 4)] for head, own in zip(heads, members, strict=True)]
        priors = [
            f"N({mean:.4g}, {sd:.4g}²)" if sd < math.inf else "flat"
            for mean, sd in zip(self.prior_mean, self.prior_sd, strict=True)
        ]
        labels = ["", *map(text.label, self.names)]
        return [[*row, ""] for row in zip(labels, *columns, ["Prior", *priors], strict=True)]

    def _notes(self) -> list[str]:
        return super()._notes()[1:]  # without the legend of stars

    def _measures(self, pick: Pick) -> list[str]:
        if self.sigma is None:
            return ["Normal approximation at the mode", self._progress()]
        origin = "posterior root mean square" if self._mixture else "given"
        return [f"Sigma: {text.number(self.sigma)} ({origin})"]


@takes_formula
def bayes(
    X: DesignLike,
    y: DataLike,
    family: Literal["gaussian", "binomial", "poisson"] = "gaussian",
    *,
    prior: tuple[PerCoefficient, PerCoefficient],
    sigma: float | None = None,
    intercept: bool = True,
    weights: ColumnLike | None = None,
    offset: ColumnLike | None = None,
    missing: Missing = None,
    progress: bool | None = None,
) -> BayesFit:
    """Return the posterior of a regression's coefficients under independent normal priors.

    Parameters
    ----------
    X, y, intercept, weights, offset, missing, progress
        As for `glm`. Gaussian rows have the variance σ² / weight.
    family : "gaussian", "binomial" or "poisson"
        The Gaussian posterior is exact. The others are approximated by a normal at their mode.
    prior : (mean, sd)
        In the coefficients' own units, and not scaled by σ. Each side is a dict by name, a list for
        the slopes or for all coefficients, or one number for every slope. The prior is flat where
        sd is infinite or not given, and so by default for the intercept.
    sigma : float
        The Gaussian σ. By default it has the prior 1 / σ, and is integrated out.

    >>> import fastreg as fr
    >>> fr.bayes([-2, -1, 1, 2], [0, 0, 1, 1], "binomial", prior=(0, 2.5)).coef.round(2) + 0
    array([0.  , 1.98])
    """
    check_choice("family", family, ("gaussian", "binomial", "poisson"))
    model, is_normal = to_family(family, None, None, None), family == "gaussian"
    if sigma is not None:
        sigma = to_number("sigma", sigma, "positive and finite", lambda x: x > 0)
        if not is_normal:
            raise ValueError(f'sigma applies only to family="gaussian", not to {family!r}')
    inputs = Inputs(
        X=X,
        y=y,
        intercept=intercept,
        weights=weights,
        offset=offset,
        missing=missing,
        progress=progress,
    )
    rows = to_rows(inputs, response="binomial" if family == "binomial" else "single")
    normals = _to_prior(prior, Coefficients.of(rows))
    found = (
        gaussian_posterior(rows, normals, sigma)
        if is_normal
        else posterior_mode(model, rows, normals)
    )
    mixture = found.mixture
    fit = BayesFit(
        rows,
        found.solution,
        mixture and Sandwich([[(1.0, mixture.factor())]], "posterior, with sigma integrated out"),
        sigma=found.sigma,
        prior_mean=read_only(normals.mean),
        prior_sd=read_only(normals.sd),
        converged=found.outcome.converged,
        n_iter=found.outcome.steps,
        _family=model,
        _mixture=mixture,
    )
    warn_of_omissions(fit, rows)
    if found.outcome.at_boundary:
        warn_of_separation(fit, "Give the coefficients that cause it a prior with a smaller sd")
    elif not fit.converged:
        warn_unconverged(fit.n_iter)
    return fit


def _to_prior(prior: Any, coefficients: Coefficients) -> Prior:
    """Check the argument `prior`."""
    check_pair("prior", prior, "mean, sd")
    mean = coefficients.read("the mean of prior", prior[0], 0.0)
    sd = coefficients.read("the sd of prior", prior[1], math.inf)
    coefficients.refuse(np.isinf(mean), "prior has an infinite mean")
    coefficients.refuse(sd <= 0, "prior needs a positive sd")
    return Prior(mean, sd)
