"""The result of `glm`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, Self, get_args

import numpy as np

from ...data.columns import Array
from ...inference.estimability import own_rows
from ...inference.influence.definitions import generalised
from ...inference.influence.measures import Influence
from ...inference.wald import t_quantile
from ...reports import summary as text
from ...rows.base import Rows
from ...rows.repeated import per_copy
from ...solvers.irls.family import FamilyLink
from ...solvers.irls.glm import GlmOptions, at_final_weights, maximise_likelihood, refit_glm
from ...solvers.irls.likelihood import LikelihoodSums
from ...solvers.irls.profile import profile_limits
from ...solvers.irls.solution import ReweightedSolution
from ...solvers.null_space import NullSpace
from ...solvers.predictor import LinearPredictor
from ...solvers.streamed import streamed_means
from ...support.checks import check_choice
from ...support.frozen import lazy
from ...support.saved import saved
from .. import refits
from ..collinearity import Collinearity
from ..fit import IterativeFit, LikelihoodFit, Pick

ResidualKind = Literal["deviance", "pearson", "working", "response"]
_RESIDUAL_KINDS = get_args(ResidualKind)


class LinkedFit(IterativeFit):
    """A fit whose mean is a function of a linear predictor, and whose variance is a family's."""

    _has_margins = True
    _ERRORS_FROM_R = True
    _solution: ReweightedSolution
    _family: FamilyLink
    #: The factor that the solution's units put on weighted residuals.
    _residual_unit: Any
    #: What a title calls the model.
    _KIND = "GLM"

    @property
    def family(self) -> str:
        """The family's name, as it was given."""
        return self._family.name

    @property
    def link(self) -> str:
        """The link's name, as it was given or else the family's default."""
        return self._family.link

    @property
    def theta(self) -> float | None:
        """The negative binomial's shape, given or estimated. None for other families."""
        return self._family.theta

    @property
    def power(self) -> float | None:
        """Tweedie's power, given or estimated. None for other families."""
        return self._family.power if self.family == "tweedie" else None

    @lazy
    def fitted(self) -> Array:
        """The fitted means. They are NaN at dropped rows."""
        found = streamed_means(self._solution, self._rows(), self._family, False)
        return self._by_chunk(fitted_means) if found is None else found

    @lazy
    def resid(self) -> Array:
        """The response residuals, y − `fitted`."""
        found = streamed_means(self._solution, self._rows(), self._family, True)
        return self._by_chunk(response_residuals) if found is None else found

    def _by_chunk(self, function: Callable[..., Array]) -> Array:
        rows = self._rows()
        space = self._null_space if rows.weights else None
        return rows.gather(partial(function, self._family, self._solution, space))

    def residuals(self, kind: ResidualKind = "deviance") -> Array:
        """Return the "deviance", "pearson", "working" or "response" residuals, as R defines them.

        >>> import fastreg as fr
        >>> fr.glm([0, 0, 1, 1], [2, 6, 6, 12], "poisson").residuals("pearson").round(6)
        array([-1.,  1., -1.,  1.])
        """
        check_choice("kind", kind, _RESIDUAL_KINDS)
        if kind == "response":
            return self.resid
        unit = self._solution.response_scales[0] if kind == "working" else self._residual_unit
        return self._rows().gather(partial(_rule_residuals, self._solution, kind, unit))

    def _to_response(self, parts: list[Array]) -> list[Array]:
        coef = None if self._family.is_inside(parts[0]) else self._solution.coefficients(True)
        return self._family.to_response(parts, coef)

    def _title(self) -> str:
        name = self.family.replace("_", " ").replace("gaussian", "Gaussian")
        return (
            f"{name[0].upper()}{name[1:]} {self._KIND} with the {self.link.replace('_', ' ')} link"
        )


saved("glm options", "l2 tol max_iter")(GlmOptions)


@saved(
    "glm",
    "deviance null_deviance dispersion",
    estimated_theta="_free_theta",
    estimated_power="_free_power",
    has_normal_errors="_normal",
    options="_settings",
    omit="_likelihood_sums _mean_response",
)
class GeneralisedFit(Collinearity, LinkedFit, LikelihoodFit):
    """A generalised linear model. `loglik` is NaN for a quasi family or a given Tweedie power.

    >>> import fastreg as fr
    >>> fit = fr.glm([0, 0, 1, 1], [2, 4, 5, 7], "poisson")
    >>> fit.link, round(fit.deviance, 3), fit.fitted.round(6)
    ('log', 1.014, array([3., 3., 6., 6.]))
    """

    _maximise = staticmethod(maximise_likelihood)
    #: Whether θ was estimated. `_family` has its value in either case.
    _free_theta: bool
    #: Whether Tweedie's power was estimated. `loglik` then comes with the fit.
    _free_power: bool = False
    _likelihood_sums: LikelihoodSums
    _mean_response: float
    _settings: GlmOptions
    #: The residual deviance, without any penalty.
    deviance: float
    #: The deviance of the fit with the same offset, weights and θ, but no slopes.
    null_deviance: float
    #: 1 for the binomial, Poisson and negative binomial families, and else Pearson's estimate.
    dispersion: float

    @property
    def _given_family(self) -> FamilyLink:
        """The family as the caller gave it, without any θ or power that was estimated."""
        if self._free_power:
            return self._family._replace(power=None)
        return self._family._replace(theta=None) if self._free_theta else self._family

    @lazy
    def loglik(self) -> float:
        """The log-likelihood, with an estimated dispersion taken as `deviance` / `n_obs`.

        Where Tweedie's power was estimated, it is the maximum over the dispersion too.
        """
        return float(self._likelihood_sums.log_likelihood(self._family))

    @lazy
    def at_bound(self) -> Array:
        """Whether each coefficient equals one of its `bounds`, and so has no standard error."""
        return self._solution.held

    @property
    def _parameters(self) -> int:
        shapes = (self._free_theta or not self._family.known_dispersion) + self._free_power
        return self.rank + self._solution.n_held + shapes

    @property
    def _residual_unit(self) -> float:
        return math.exp(self._likelihood_sums.log_unit / 2)

    @lazy
    def _normal(self) -> bool:
        """Whether this is least squares, and so has prediction intervals."""
        return self._family.is_linear

    def influence(self) -> Influence:
        """Return one-step deletion diagnostics, from the last weighted fit.

        >>> import fastreg as fr
        >>> fr.glm([0, 0, 1, 1], [2, 6, 6, 12], "poisson").influence().leverage.round(6)
        array([0.5, 0.5, 0.5, 0.5])
        """
        return self._influence

    @lazy
    def _influence(self) -> Influence:
        rows, definitions = self._rows(), generalised(self._family.is_studentised)
        solution = at_final_weights(self._solution, rows)
        return Influence(rows, solution, definitions, unit=self._residual_unit)

    def conf_int(self, level: float = 0.95, method: Literal["wald", "profile"] = "wald") -> Array:
        """Return lower and upper confidence limits, in a row for each coefficient.

        With `method="profile"` they are where the deviance, minimised over the other coefficients,
        has risen by the dispersion times a χ² quantile. That reads the rows, and ignores `cov=`.
        A limit that the deviance never reaches is infinite. One that lies where some mean has
        reached the end of its range, as it can under the identity link, may be NaN.

        >>> import fastreg as fr
        >>> fr.glm([0, 0, 1, 1], [2, 4, 5, 7], "poisson").conf_int(method="profile")[1].round(2)
        array([-0.25,  1.75])
        """
        check_choice("method", method, ("wald", "profile"))
        if method == "wald" or self.deviance == self.dispersion == 0:  # An exact fit has no width.
            return super().conf_int(level)
        if self._bounds:
            raise ValueError('method="profile" is not available with bounds; use fr.bootstrap')
        rise = t_quantile(level, math.inf)
        limits = profile_limits(self._rows(), self._solution, rise, not self.converged)
        return np.where(np.isnan(self.coef)[:, None], np.nan, limits)

    @staticmethod
    def _refit(fit: "GeneralisedFit", counts: Array) -> Array:
        # Tweedie's power is held, since to its likelihood a weight is no count of rows.
        family = fit._given_family if fit._free_theta else fit._family
        rows = refits.counted(fit, counts)
        return refit_glm(
            rows, family, fit._solution, fit._settings, fit._mean_response, fit._bounds
        )

    def _without_rows(self) -> Self:
        small = super()._without_rows()
        if self._kept_rows is None or (sums := self._likelihood_sums).weights is None:
            return small
        return small._replace(loglik=self.loglik, _likelihood_sums=sums._replace(weights=None))

    @property
    def _why_no_stars(self) -> str | None:
        l2 = self._settings.l2
        return f"Penalised with l2 = {l2:g}, which biases tests, so no stars" if l2 else None

    def _measures(self, pick: Pick) -> list[str]:
        number, known = text.number, self._family.known_dispersion
        null_df = self._df_null or 0
        shape = f"Dispersion: {number(self.dispersion)} ({'fixed' if known else 'Pearson'})"
        if self.theta:
            shape += f", theta: {number(self.theta)}"
        elif self.family == "tweedie":
            shape += f", power: {self.power:g}" + " (estimated)" * self._free_power
        return [
            shape,
            f"Null deviance: {number(self.null_deviance, 7)} on {text.freedom(null_df)}",
            f"Residual deviance: {number(self.deviance, 7)} on {text.freedom(self.df_resid)}",
            *([] if math.isnan(self.aic) else [f"AIC: {number(float(self.aic), 7)}"]),
            self._progress(),
        ]


def fitted_means(
    family: FamilyLink, solution: LinearPredictor, space: NullSpace | None, chunk: Rows
) -> Array:
    """Return one chunk's fitted means. `space` shows which rows of zero weight are estimable."""
    eta = solution.fitted(chunk) if space is None else own_rows(solution.fitted, space, chunk).T
    return family.means(eta[0], None if family.is_inside(eta) else solution.coefficients(True))


def response_residuals(
    family: FamilyLink, solution: LinearPredictor, space: NullSpace | None, chunk: Rows
) -> Array:
    """Return one chunk's y less its means, whose pass also shows whether y has changed."""
    assert chunk.y is not None
    means = fitted_means(family, solution, space, chunk)
    return np.subtract(chunk.y.blocks[0][0].reshape(-1), means, out=means)


def _rule_residuals(solution: ReweightedSolution, kind: str, unit: float, chunk: Rows) -> Array:
    """Return one chunk's residuals of a kind that the family defines, over their scaled unit."""
    values = solution.rule_output(chunk, kind)[0]
    values /= unit
    return values if kind == "working" else per_copy(values, chunk, 0.5)
