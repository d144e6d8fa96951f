"""Many generalised linear models."""

from typing import Any, Literal, Self

import numpy as np

from fastreg_kernels.batch.generalised_lanes import (
    Generalised,
    family_lanes,
    fit_generalised_lanes,
    lane_links,
)
from fastreg_kernels.batch.job import Job
from fastreg_kernels.batch.lanes import UNROLL
from fastreg_kernels.batch.reweighted import Response, fit_generalised
from fastreg_kernels.irls import response, steps
from fastreg_kernels.irls.families import RESIDUALS
from fastreg_kernels.irls.links import LINKS, transform
from fastreg_kernels.linear import rows as outputs

from ..data.columns import Array
from ..intake.keywords import takes_formula
from ..models.generalised.glm import glm as single_glm
from ..models.generalised.glm import set_controls, to_start
from ..models.generalised.glm_fit import GeneralisedFit
from ..rows.step import Step
from ..solvers.irls.driver import IRLS, output
from ..solvers.irls.family import FamilyLink, to_family
from ..solvers.irls.likelihood import LikelihoodSums, remainder
from ..solvers.irls.search import FEW_STEPS
from ..support.checks import check_choice, check_limits, to_number
from ..support.frozen import lazy, quiet
from .design import DesignBatch, DesignFitter, linear_machine, reweighted
from .fit import IterativeBatch, LikelihoodBatch
from .influence import InfluenceSpec
from .lanes import LaneWorker, bundle
from .problems import Problems, linear_problems
from .running import OutputSpec, Worker, digits


class _Generalised(DesignFitter):
    family: FamilyLink
    #: Each problem's estimate, once there is one.
    thetas: Array | None = None
    cost, lane_values = 8.0, 1 << 14

    @property
    def has_loop(self) -> bool:
        return super().has_loop and (self.thetas is not None or not self.family.estimates_theta)

    def single(self, problems: Problems, b: int) -> GeneralisedFit:
        return single_glm(**self.arguments(problems, b))

    def lane_rows(self, problems: Problems, request: OutputSpec) -> int:
        suited = is_convex(self.family) and self.options["max_iter"] > FEW_STEPS
        return super().lane_rows(problems, request) * suited

    def lane_worker(self, problems: Problems, job: Job, rows: int) -> LaneWorker:
        family = self.family
        model = Generalised(
            family_lanes(family.kernel, family.link).address,
            family.shape,
            family.estimates_theta,
            self.options["l2"],
            family.known_dispersion,
            LINKS[family.link].is_power,
            self.options["tol"],
            self.options["max_iter"],
        )
        own = (
            *self.lanes(problems, rows, len(self.names) + UNROLL),
            model,
            self.sandwich(rows, linear=False),
        )
        return lambda chosen: fit_generalised_lanes(job, chosen, len(chosen), *own)

    def loop(self, problems: Problems, job: Job) -> Worker:
        family, source, tol = self.family, self.source(problems, job), self.options["tol"]
        null, main = (IRLS(rows, family.rule()) for rows in (source.without_design(), source))
        null.controls.shape, main.controls.double_double = family.shape, 0
        set_controls(family, [1.0] * response.SUMS, null, main, self.options["l2"])
        shapes = np.array([null.controls.shape]) if self.thetas is None else self.thetas
        rules = bundle(
            Response,
            Step(response.response_step(family.kernel), 0, size=response.SUMS).job,
            linear_machine(problems, source)[1].centre,
            transform(family.link).address,
            bool(family.response.edge),
            family.is_proportion,
            family.can_separate,
            family.known_dispersion,
            shapes,
            int(self.thetas is not None),
        )
        fits = (
            reweighted(main, digits(problems), tol, self.options["max_iter"]),
            reweighted(null, [], tol, 0),
        )
        return lambda first, stop: fit_generalised(job, first, stop, *fits, rules)


class GeneralisedBatch(DesignBatch, IterativeBatch, LikelihoodBatch):
    """The result of `fr.batch.glm`, with the members of `GeneralisedFit` for each problem.

    >>> import fastreg as fr
    >>> fr.batch.glm([0, 0, 1, 1], [[2, 4, 5, 7], [1, 1, 2, 2]], "poisson").deviance.round(2)
    array([1.01, 0.  ])
    """

    _fitter: _Generalised
    _MEMBERS = ("deviance", "null_deviance", "dispersion", "loglik", "theta")

    @property
    def _family(self) -> FamilyLink:
        return self._fitter.family

    @property
    def family(self) -> str:
        """Its name, as it was given."""
        return self._family.name

    @property
    def link(self) -> str:
        """Its name."""
        return self._family.link

    @property
    def _known_variance(self) -> bool:  # type: ignore[override]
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
        """Without the penalty, if there is one."""
        return self._member("deviance", self._measures.objective.reshape(self.shape))

    @lazy
    def null_deviance(self) -> Array:
        """Of the fit with the same offset, weights and θ, but no slopes."""
        return self._member("null_deviance", self._measures.baseline.reshape(self.shape))

    @lazy
    def dispersion(self) -> Array:
        """1 for the binomial, Poisson and negative binomial families, and else Pearson's."""
        return self._member("dispersion", self._measures.variance.reshape(self.shape))

    @lazy
    def theta(self) -> Array | None:
        """The negative binomial's shape, given or estimated. None for other families."""
        if self.family != "negative_binomial":
            return None
        return self._member(
            "theta",
            np.full(self.shape, self._family.theta or self._measures.theta.reshape(self.shape)),
        )

    def _row_fitter(self) -> _Generalised:
        fitter = self._fitter.classic()
        if self._family.estimates_theta:
            fitter.thetas = np.ravel(self.theta)  # type: ignore[arg-type]
        return fitter

    @lazy
    def loglik(self) -> Array:
        """The log-likelihood, which is NaN for the quasi and Tweedie families, as in R."""
        sums = LikelihoodSums(
            self._measures.loglik_constant.reshape(self.shape),
            self._measures.objective.reshape(self.shape),
            self._measures.n_obs.reshape(self.shape),
        )
        if self._family.has_remainder and "weights" in self._rows().parts:
            sums = sums._replace(remainders=self._sum_remainders(sums.log_dispersion))
        return self._member("loglik", np.asarray(sums.log_likelihood(self._family)))

    def _sum_remainders(self, log_dispersions: Array) -> Array:
        """Return the likelihood's Σ remainder(wᵢ / φ) for each problem. It reads the weights."""
        self._check_rows()
        problems = self._rows()
        owners = np.arange(problems.count).repeat(np.diff(problems.starts))
        weights, roots = (
            problems.end_to_end("weights"),
            np.exp(-log_dispersions / 2).ravel()[owners],
        )
        used = weights > 0
        if self._measures.n_dropped.reshape(self.shape).any():
            used &= ~np.isnan(self._row_planes(self._linear_step(outputs.FITTED))[0].ravel())
        with quiet():
            terms = np.where(used, remainder(self._family, weights * roots * roots), 0.0)
        return np.bincount(owners, terms, problems.count).reshape(self.shape)

    def compact(self) -> Self:
        """Return these fits without their rows. They keep their covariances and likelihoods.

        >>> import fastreg as fr
        >>> fr.batch.glm([0, 0, 1, 1], [[2, 4, 5, 7]], "poisson").compact().predict([1])
        array([[6.]])
        """
        self.loglik  # noqa: B018
        return super().compact()

    @lazy
    def fitted(self) -> Array:
        """The means, in the shape of y."""
        eta, alone = self._row_planes(self._linear_step(outputs.FITTED))
        means = self._family.means(eta[0, :, 0], self._fitted_coef)
        return self._where_estimable(self._with_singles(means, lambda fit: fit.fitted, alone))

    @lazy
    def resid(self) -> Array:
        """y − `fitted`."""
        self._check_rows()
        problems = self._rows()
        return problems.in_rows(problems.end_to_end("y")) - self.fitted

    def residuals(self, kind: str = "deviance") -> Array:
        """The "deviance", "pearson", "working" or "response" residuals, as R defines them.

        >>> import fastreg as fr
        >>> fr.batch.glm([0, 0, 1, 1], [[2, 6, 6, 12]], "poisson").residuals("pearson").round(6)
        array([[-1.,  1., -1.,  1.]])
        """
        check_choice("kind", kind, (*RESIDUALS, "response"))
        if kind == "response":
            return self.resid
        option = outputs.WEIGHTED_RESIDUALS | output(RESIDUALS[kind])
        step = Step(steps.row_step, 0, option=option, rule=self._family.rule())
        return self._per_row(step, lambda fit: fit.residuals(kind))

    def _recipe(self) -> InfluenceSpec:
        return InfluenceSpec(
            steps.row_step,
            self._family.rule(),
            RESIDUALS["deviance"],
            {"cooks_distance": RESIDUALS["pearson"]},
            self._measures.variance,
            blended=True,
            studentised=self._family.is_studentised,
        )

    def _to_response(self, parts: list[Array]) -> list[Array]:
        return self._family.to_response(parts, self._fitted_coef)


def is_convex(family: FamilyLink) -> bool:
    """Say whether the deviance has one minimum, which any start leads to.

    It must be convex, which Tweedie's is only while its power allows a y of zero.
    """
    return family.link in lane_links(family.kernel) and family.response is family.family.response


@takes_formula
def glm(
    X: Any,
    y: Any,
    family: str,
    *,
    by: Any = None,
    link: str | None = None,
    intercept: bool = True,
    weights: Any = None,
    offset: Any = None,
    theta: float | None = None,
    power: float | None = None,
    l2: float = 0.0,
    start: Any = None,
    cov: str = "classic",
    clusters: Any = None,
    lags: int | None = None,
    max_iter: int = 100,
    tol: float = 1e-16,
    missing: Literal["raise", "drop"] | None = None,
    progress: bool | None = None,
) -> GeneralisedBatch:
    """A generalised linear model for each problem of a stack, or for each group of rows.

    The data are given as to `fr.batch.ols`, and the model as to `fr.glm`. A separated problem
    fails alone, with NaN for its coefficients. No `start` is needed; one that is given is shared.

    >>> import fastreg as fr
    >>> fr.batch.glm([0, 0, 1, 1], [[2, 4, 5, 7], [1, 3, 2, 2]], "poisson").predict([0, 1])
    array([[3., 6.],
           [2., 2.]])
    """
    model = to_family(family, link, theta, power)
    l2 = to_number("l2", l2, "zero or positive", lambda x: x >= 0)
    check_limits(max_iter, tol)
    arguments = X, y, by, intercept, weights, offset, missing
    problems, intercept = linear_problems(*arguments, binomial=model.is_proportion)
    options = {"family": family, "link": link, "theta": theta, "power": power, "l2": l2}
    fitter = _Generalised(problems, intercept, **options, max_iter=int(max_iter), tol=float(tol))
    fitter.family = model
    fitter.use_covariance(problems, cov, clusters, lags)
    if start is not None:
        fitter.options["start"] = to_start(start, len(fitter.names))
    fitter.compiled &= start is None or max_iter > FEW_STEPS
    return GeneralisedBatch(problems, fitter, missing, progress)
