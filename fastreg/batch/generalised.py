"""Many generalised linear models: the function `fr.batch.glm` and its result."""

from collections.abc import Callable, Hashable
from typing import Any, Unpack

import numpy as np

from ..data.columns import Array
from ..inference.covariance.registry import CovName, CovOptions, choose_covariance
from ..intake.inputs import Inputs
from ..intake.keywords import takes_formula
from ..models.generalised.glm import to_start
from ..solvers.irls.family import FamilyLink, to_family
from ..solvers.irls.likelihood import LikelihoodSums, remainder
from ..solvers.irls.search import FEW_STEPS
from ..support.checks import check_choice, check_limits, to_number
from ..support.frozen import lazy, quiet
from ..support.saved import saved
from ..support.types import ArrayLike, ColumnLike, DataLike, DesignLike, EachLike, KeysLike, Missing
from .arguments import is_each, to_numbers
from .fit import IterativeBatch, LikelihoodBatch
from .fitters.design import FITTED
from .fitters.generalised import RESIDUAL_KINDS, GeneralisedFitter
from .intake import Arrangement, to_problems
from .linear import CollinearityBatch

#: What `theta`, `power` and `l2` may be, and a value that stands for an array of any of them.
_RULES: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "theta": ("positive and finite", lambda x: x > 0),
    "power": ("0, or at least 1", lambda x: (x == 0) | (x >= 1)),
    "l2": ("zero or positive", lambda x: x >= 0),
}
_TYPICAL = 1.5


@saved("batch.glm", "deviance null_deviance dispersion theta")
class GeneralisedBatch(CollinearityBatch, IterativeBatch, LikelihoodBatch):
    """The result of `fr.batch.glm`, with the members of `GeneralisedFit` for each problem.

    >>> import fastreg as fr
    >>> fr.batch.glm([0, 0, 1, 1], [[2, 4, 5, 7], [1, 1, 2, 2]], "poisson").deviance.round(2)
    array([1.01, 0.  ])
    """

    _fitter: GeneralisedFitter
    _KEPT = ("loglik",)

    @property
    def _family(self) -> FamilyLink:
        return self._fitter.family

    @property
    def family(self) -> str:
        """The family's name, as it was given."""
        return self._family.name

    @property
    def link(self) -> str:
        """The link's name."""
        return self._family.link

    @property
    def _known_variance(self) -> bool:
        return self._family.known_dispersion

    @property
    def _nuisance(self) -> int:
        return self._family.estimates_theta or not self._known_variance

    @property
    def _noise(self) -> Array | None:
        normal = (self._family.kernel, self.link) == ("gaussian", "identity")
        return np.sqrt(self.dispersion) if normal else None

    @lazy
    def deviance(self) -> Array:
        """The deviance, without the penalty if there is one."""
        return self._member("deviance", self._measures.objective)

    @lazy
    def null_deviance(self) -> Array:
        """The deviance of the fit with the same offset, weights and θ, but no slopes."""
        return self._member("null_deviance", self._measures.baseline)

    @lazy
    def dispersion(self) -> Array:
        """The dispersion: 1 for binomial, Poisson and negative binomial fits, else Pearson's."""
        return self._member("dispersion", self._measures.variance)

    @lazy
    def theta(self) -> Array | None:
        """The negative binomial's shape, given or estimated. None for other families."""
        if self.family != "negative_binomial":
            return None
        theta = self._fitter.varying.get("theta", self._family.theta or self._measures.theta)
        return self._member("theta", np.full(self.ok.size, theta))

    def _row_fitter(self) -> GeneralisedFitter:
        known = np.ravel(self.theta) if self._family.estimates_theta else None  # type: ignore[arg-type]
        return self._fitter.but(cov="classic", known=known)

    @lazy
    def loglik(self) -> Array:
        """The log-likelihood, which is NaN for the quasi and Tweedie families, as in R."""
        own: Any = self._measures.loglik_constant, self._measures.objective, self._measures.n_obs
        sums = LikelihoodSums(*(values.reshape(self.shape) for values in own))
        if self._family.has_remainder and "weights" in self._rows().parts:
            sums = sums._replace(remainders=self._sum_remainders(sums.log_dispersion))
        return self._member("loglik", np.asarray(sums.log_likelihood(self._family)))

    def _sum_remainders(self, log_dispersions: Array) -> Array:
        """Return the likelihood's Σ remainder(wᵢ / φ) for each problem. It reads the weights."""
        self._check_rows()
        problems = self._rows()
        owners = np.arange(problems.count).repeat(problems.sizes)
        weights = problems.end_to_end("weights")
        roots = np.exp(-log_dispersions / 2).ravel()[owners]
        used = weights > 0
        if self._measures.n_dropped.any():
            used &= ~np.isnan(self._evaluate(FITTED)[0])
        with quiet():
            terms = np.where(used, remainder(self._family, weights * roots * roots), 0.0)
        return np.bincount(owners, terms, problems.count).reshape(self.shape)

    @lazy
    def fitted(self) -> Array:
        """The means, in the shape of y."""
        eta, alone = self._evaluate(FITTED)
        means = self._family.means(eta, self._fitted_coef)
        return self._where_estimable(self._with_singles(means, lambda fit: fit.fitted, alone))

    @lazy
    def resid(self) -> Array:
        """The response residuals, y − `fitted`."""
        self._check_rows()
        problems = self._rows()
        return problems.in_rows(problems.end_to_end("y")) - self.fitted

    def residuals(self, kind: str = "deviance") -> Array:
        """Return the "deviance", "pearson", "working" or "response" residuals, as R does.

        >>> import fastreg as fr
        >>> fr.batch.glm([0, 0, 1, 1], [[2, 6, 6, 12]], "poisson").residuals("pearson").round(6)
        array([[-1.,  1., -1.,  1.]])
        """
        check_choice("kind", kind, (*RESIDUAL_KINDS, "response"))
        if kind == "response":
            return self.resid
        return self._per_row(self._fitter.residual_step(kind), lambda fit: fit.residuals(kind))

    def _to_response(self, parts: list[Array]) -> list[Array]:
        return self._family.to_response(parts, self._fitted_coef)


def _family_of_powers(model: FamilyLink, powers: Array) -> FamilyLink:
    """Return the Tweedie family that stands for all these powers in predictions."""
    if not powers.any():
        return to_family(model.name, model.link, None, 0.0)
    if model.is_bounded and not powers.all():
        raise ValueError(
            f"power cannot be 0 for only some problems under the {model.link} link, since their "
            "means alone may be negative; fit those apart"
        )
    return model


@takes_formula
def glm(
    X: DesignLike,
    y: DataLike,
    family: str,
    *,
    by: KeysLike | None = None,
    responses: DataLike | None = None,
    dim: Hashable = None,
    mask: EachLike | None = None,
    link: str | None = None,
    intercept: bool = True,
    weights: ColumnLike | None = None,
    offset: ColumnLike | None = None,
    theta: EachLike | float | None = None,
    power: EachLike | float | None = None,
    l2: EachLike | float = 0.0,
    start: ArrayLike | None = None,
    cov: CovName = "classic",
    max_iter: int = 100,
    tol: float = 1e-16,
    missing: Missing = None,
    progress: bool | None = None,
    **cov_options: Unpack[CovOptions],
) -> GeneralisedBatch:
    """Fit a generalised linear model to each problem of a stack, or to each group of rows.

    The data are given as to `fr.batch.ols`, and the model as to `fr.glm`. A separated problem
    fails alone, with NaN for its coefficients. No `start` is needed; one that is given is shared.
    `theta`, `power` and `l2` may have the batch's shape, or be a series indexed by key.

    >>> import fastreg as fr
    >>> fr.batch.glm([0, 0, 1, 1], [[2, 4, 5, 7], [1, 3, 2, 2]], "poisson").predict([0, 1])
    array([[3., 6.],
           [2., 2.]])
    """
    given = {"theta": theta, "power": power, "l2": l2}
    each = {name: value for name, value in given.items() if is_each(value)}
    shared: dict[str, Any] = given | dict.fromkeys(each, _TYPICAL)
    model = to_family(family, link, shared["theta"], shared["power"])
    if model.estimates_power:
        raise ValueError('power must be given for a batch of family="tweedie"; fr.glm estimates it')
    shared["l2"] = to_number("l2", shared["l2"], *_RULES["l2"])
    check_limits(max_iter, tol)
    covariance = choose_covariance("glm", cov, cov_options)
    inputs = Inputs(X=X, y=y, intercept=intercept, weights=weights, offset=offset, missing=missing)
    problems, intercept = to_problems(
        inputs, Arrangement(by, dim, mask, responses), binomial=model.is_proportion
    )
    options = {"family": family, "link": link, **shared}
    fitter = GeneralisedFitter(
        problems, intercept, **options, max_iter=int(max_iter), tol=float(tol)
    )
    fitter.family = model
    if each:
        fitter.varying = {
            k: to_numbers(k, value, problems, *_RULES[k]) for k, value in each.items()
        }
        if "power" in each:
            fitter.family = _family_of_powers(model, fitter.varying["power"])
    problems = fitter.use_covariance(problems, *covariance)
    if start is not None:
        fitter.options["start"] = to_start(start, len(fitter.names))
    fitter.compiled &= start is None or max_iter > FEW_STEPS
    return GeneralisedBatch(problems, fitter, missing, progress)
