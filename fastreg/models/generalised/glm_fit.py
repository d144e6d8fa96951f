"""The result of `glm`."""

import math

import numpy as np

from fastreg_kernels.irls.families import RESIDUALS
from fastreg_kernels.linear import rows as outputs

from ...data.columns import Array
from ...inference.by_chunk import by_chunk
from ...inference.covariance.factored import Covariance
from ...inference.influence.measures import Influence
from ...inference.influence.reweighted import GeneralisedInfluence
from ...reports import summary as text
from ...solvers.irls.driver import ReweightedSolution, output
from ...solvers.irls.family import FamilyLink
from ...solvers.irls.likelihood import LikelihoodSums
from ...solvers.irls.profile import profile_limits
from ...support.checks import check_choice
from ...support.frozen import lazy
from ..fit import IterativeFit, LikelihoodFit, Pick


class GeneralisedFit(IterativeFit, LikelihoodFit):
    """A generalised linear model. `loglik` is NaN for the quasi and Tweedie families, as in R.

    >>> import fastreg as fr
    >>> fit = fr.glm([0, 0, 1, 1], [2, 4, 5, 7], "poisson")
    >>> fit.link, round(fit.deviance, 3), fit.fitted.round(6)
    ('log', 1.014, array([3., 3., 6., 6.]))
    """

    _solution: ReweightedSolution
    _family: FamilyLink
    _root_unit: float  # what weighted residuals are multiplied by
    _settings: tuple[float, float, int]  # l2, tol and max_iter
    _free_theta: bool
    _likelihood_sums: LikelihoodSums
    #: Without the penalty, if there is one.
    deviance: float
    #: Of the fit with the same offset, weights and θ, but no slopes.
    null_deviance: float
    #: 1 for the binomial, Poisson and negative binomial families, and else Pearson's estimate.
    dispersion: float

    @property
    def family(self) -> str:
        """As it was given."""
        return self._family.name

    @property
    def link(self) -> str:
        """As it was given, or else the family's default."""
        return self._family.link

    @property
    def theta(self) -> float | None:
        """The negative binomial's shape, given or estimated. None for other families."""
        return self._family.theta

    @lazy
    def loglik(self) -> float:
        """The log-likelihood, with an estimated dispersion taken as `deviance` / `n_obs`."""
        return float(self._likelihood_sums.log_likelihood(self._family))

    @lazy
    def _normal(self) -> bool:
        family = self._family
        return (family.kernel, family.link, self._root_unit) == ("gaussian", "identity", 1)

    @lazy
    @by_chunk
    def fitted(self) -> Array:
        """The means. NaN at dropped rows."""
        return self._means()

    @lazy
    @by_chunk
    def resid(self) -> Array:
        """y − `fitted`."""
        source = self._rows()
        assert source.y is not None
        means = self._means()  # anew, since that pass also shows whether y has changed
        return np.subtract(source.y.blocks[0][0].reshape(-1), means, out=means)

    def _means(self) -> Array:
        eta = self._own_rows(outputs.FITTED)[0]
        return self._family.means(eta, self._solution.coefficients(True))

    @by_chunk
    def residuals(self, kind: str = "deviance") -> Array:
        """The "deviance", "pearson", "working" or "response" residuals, as R defines them.

        >>> import fastreg as fr
        >>> fr.glm([0, 0, 1, 1], [2, 6, 6, 12], "poisson").residuals("pearson").round(6)
        array([-1.,  1., -1.,  1.])
        """
        check_choice("kind", kind, (*RESIDUALS, "response"))
        if kind == "response":
            return self.resid
        wanted = outputs.WEIGHTED_RESIDUALS | output(RESIDUALS[kind])
        values = self._solution.rows(self._rows(), wanted).responses[0]
        values /= self._solution.response_scales[0] if kind == "working" else self._root_unit
        return values

    def influence(self) -> Influence:
        """One-step deletion diagnostics, from the last weighted fit.

        >>> import fastreg as fr
        >>> fr.glm([0, 0, 1, 1], [2, 6, 6, 12], "poisson").influence().leverage.round(6)
        array([0.5, 0.5, 0.5, 0.5])
        """
        return self._influence

    @lazy
    def _influence(self) -> Influence:
        studentise = self._family.is_studentised
        covariance = Covariance(self._solution.refolded(self._rows()), None)
        return GeneralisedInfluence.of(self._rows(), covariance, self._root_unit, studentise)

    def conf_int(self, level: float = 0.95, method: str = "wald") -> Array:
        """Lower and upper confidence limits, in a row for each coefficient.

        With `method="profile"` they are where the deviance, minimised over the other coefficients,
        has risen by the dispersion times a χ² quantile. That reads the rows, and ignores `cov=`.
        A limit that the deviance never reaches is infinite. One that lies where some mean has
        reached the end of its range, as it can under the identity link, may be NaN.

        >>> import fastreg as fr
        >>> fr.glm([0, 0, 1, 1], [2, 4, 5, 7], "poisson").conf_int(method="profile")[1].round(2)
        array([-0.25,  1.75])
        """
        check_choice("method", method, ("wald", "profile"))
        if method == "wald":
            return super().conf_int(level)
        rule = self._family.rule()
        limits = profile_limits(self._rows(), rule, self._solution, level, not self.converged)
        return np.where(np.isnan(self.coef)[:, None], np.nan, limits)

    def _to_response(self, parts: list[Array]) -> list[Array]:
        return self._family.to_response(parts, self._solution.coefficients(True))

    def _title(self) -> str:
        name = self.family.replace("_", " ").replace("gaussian", "Gaussian")
        return f"{name[0].upper()}{name[1:]} GLM with the {self.link.replace('_', ' ')} link"

    def _measures(self, pick: Pick) -> list[str]:
        number, known = text.number, self._family.known_dispersion
        null_df = self.n_obs - self._solution.layout.intercept
        shape = f"Dispersion: {number(self.dispersion)} ({'fixed' if known else 'Pearson'})"
        if self.theta:
            shape += f", theta: {number(self.theta)}"
        elif self.family == "tweedie":
            shape += f", power: {self._family.power:g}"
        return [
            shape,
            f"Null deviance: {number(self.null_deviance, 7)} on {text.freedom(null_df)}",
            f"Residual deviance: {number(self.deviance, 7)} on {text.freedom(self.df_resid)}",
            *([] if math.isnan(self.aic) else [f"AIC: {number(self.aic, 7)}"]),
            self._progress(),
        ]
