"""Many generalised linear models."""

from typing import Any, Literal

import numpy as np

from fastreg_kernels.batch import job as j
from fastreg_kernels.batch.generalised_lanes import (
    CONVEX,
    Generalised,
    family_lanes,
    fit_generalised_lanes,
)
from fastreg_kernels.batch.job import Job
from fastreg_kernels.batch.lanes import UNROLL
from fastreg_kernels.batch.reweighted import Response, fit_generalised
from fastreg_kernels.irls import response, steps
from fastreg_kernels.irls import state as s
from fastreg_kernels.irls.families import FAMILIES, RESIDUALS
from fastreg_kernels.irls.links import LINKS, MEAN, transform
from fastreg_kernels.linear import rows as outputs

from ..checks import check_choice, check_limits, to_number
from ..data.columns import Array
from ..data.keywords import takes_formula
from ..engine.reweighting import Reweighting, output
from ..engine.search import FEW_STEPS
from ..engine.source import Step
from ..models.generalised.family import Family, log_likelihood, to_family
from ..models.generalised.glm import glm as single_glm
from ..models.generalised.glm import set_controls, to_start
from ..models.generalised.glm_fit import GeneralisedFit
from ..results.frozen import lazy
from .design import DesignBatch, DesignFitter, linear_machine, reweighted
from .fit import IterativeBatch, LikelihoodBatch
from .influence import Recipe
from .lanes import LaneWorker, bundle
from .problems import Problems, linear_problems
from .running import Request, Worker, digits


class _Generalised(DesignFitter):
    family: Family
    #: Each problem's estimate, once there is one.
    thetas: Array | None = None
    cost, lane_values = 8.0, 1 << 14

    @property
    def has_loop(self) -> bool:
        return super().has_loop and (self.thetas is not None or not _estimates_theta(self.family))

    def single(self, problems: Problems, b: int) -> GeneralisedFit:
        return single_glm(**self.arguments(problems, b))

    def lane_rows(self, problems: Problems, request: Request) -> int:
        suited = is_convex(self.family) and self.options["max_iter"] > FEW_STEPS
        return super().lane_rows(problems, request) * suited

    def lane_worker(self, problems: Problems, job: Job, rows: int) -> LaneWorker:
        family = self.family
        model = Generalised(
            family_lanes(family.kernel, family.link).address,
            family.theta or family.power or 1.0,
            _estimates_theta(family),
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
        null, main = (
            Reweighting(rows, family.rule()) for rows in (source.without_design(), source)
        )
        null.controls[s.FIRST], main.controls[s.PRECISE] = family.theta or family.power or 1.0, 0
        set_controls(family, [1.0] * response.SUMS, null, main, self.options["l2"])
        has_edge, binomial = bool(FAMILIES[family.kernel].edge), family.kernel == "binomial"
        finite_edges = family.link in ("identity", "sqrt") or (binomial and family.link == "log")
        shapes = np.array([null.controls[s.FIRST]]) if self.thetas is None else self.thetas
        rules = bundle(
            Response,
            Step(response.response_step(family.kernel), 0, size=response.SUMS).job,
            linear_machine(problems, source)[1].centre,
            transform(family.link).address,
            has_edge,
            binomial,
            family.allows_zero and not finite_edges,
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
    def _family(self) -> Family:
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
        return _estimates_theta(self._family) or not self._known_variance

    @property
    def _noise(self) -> Array | None:
        normal = (self._family.kernel, self.link) == ("gaussian", "identity")
        return np.sqrt(self.dispersion) if normal else None

    @lazy
    def deviance(self) -> Array:
        """Without the penalty, if there is one."""
        return self._member("deviance", self._plane(j.OBJECTIVE))

    @lazy
    def null_deviance(self) -> Array:
        """Of the fit with the same offset, weights and θ, but no slopes."""
        return self._member("null_deviance", self._plane(j.BASELINE))

    @lazy
    def dispersion(self) -> Array:
        """1 for the binomial, Poisson and negative binomial families, and else Pearson's."""
        return self._member("dispersion", self._plane(j.VARIANCE))

    @lazy
    def theta(self) -> Array | None:
        """The negative binomial's shape, given or estimated. None for other families."""
        if self.family != "negative_binomial":
            return None
        return self._member(
            "theta", np.full(self.shape, self._family.theta or self._plane(j.THETA))
        )

    def _row_fitter(self) -> _Generalised:
        fitter = self._fitter.classic()
        if _estimates_theta(self._family):
            fitter.thetas = np.ravel(self.theta)  # type: ignore[arg-type]
        return fitter

    @lazy
    def loglik(self) -> Array:
        """NaN for the quasi and Tweedie families, as in R."""
        sums: Any = dict.fromkeys(range(response.SUMS))
        planes = {response.CONSTANT: j.CONSTANT, response.MASS: j.MASS, response.USED: j.USED}
        if self._known_variance:
            sums |= {own: self._plane(plane) for own, plane in planes.items()}
            values = log_likelihood(self._family, sums, self._plane(j.OBJECTIVE), 0.0)  # type: ignore[arg-type]
            return self._member("loglik", values)  # type: ignore[arg-type]
        each = self._measures[[j.OBJECTIVE, *planes.values()]].T.tolist()
        found = [
            log_likelihood(self._family, sums | dict(zip(planes, rest, strict=True)), deviance, 0.0)
            if rest[1] > 0
            else np.nan
            for deviance, *rest in each
        ]
        return self._member("loglik", np.reshape(found, self.shape))

    @lazy
    def fitted(self) -> Array:
        """The means, in the shape of y."""
        eta, alone = self._row_planes(self._linear_step(outputs.FITTED))
        transform(self.link)(eta.size, eta, MEAN)
        return self._with_singles(eta[0, :, 0], lambda fit: fit.fitted, alone)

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

    def _recipe(self) -> Recipe:
        return Recipe(
            steps.row_step,
            self._family.rule(),
            RESIDUALS["deviance"],
            {"cooks_distance": RESIDUALS["pearson"]},
            self._measures[j.VARIANCE],
            blended=True,
            studentised=self.family not in ("binomial", "poisson"),
        )

    _to_response = GeneralisedFit._to_response


def is_convex(family: Family) -> bool:
    """Whether the deviance is convex in the coefficients, and so has one minimum."""
    return family.link in CONVEX[family.kernel] and (
        family.kernel != "tweedie" or family.allows_zero
    )


def _estimates_theta(family: Family) -> bool:
    return family.name == "negative_binomial" and family.theta is None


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
    problems, intercept = linear_problems(X, y, by, intercept, weights, offset, missing)
    options = {"family": family, "link": link, "theta": theta, "power": power, "l2": l2}
    fitter = _Generalised(problems, intercept, **options, max_iter=int(max_iter), tol=float(tol))
    fitter.family = model
    fitter.use_covariance(problems, cov, clusters, lags)
    if start is not None:
        fitter.options["start"] = to_start(start, len(fitter.names))
    fitter.compiled &= start is None or max_iter > FEW_STEPS
    return GeneralisedBatch(problems, fitter, missing, progress)
