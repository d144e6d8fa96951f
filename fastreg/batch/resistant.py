"""Many robust fits."""

from typing import Any, Literal

import numpy as np

from fastreg_kernels.batch.job import Job
from fastreg_kernels.batch.reweighted import fit_robust
from fastreg_kernels.batch.robust_lanes import Robust, fit_robust_lanes, loss_lanes
from fastreg_kernels.irls import steps
from fastreg_kernels.irls.losses import PLAIN_RESIDUALS, ROBUST_WEIGHTS, robust_rule
from fastreg_kernels.irls.rules import WHITE_SCORE
from fastreg_kernels.irls.scale import median_scale
from fastreg_kernels.linear import rows as outputs

from ..data.columns import Array
from ..intake.keywords import takes_formula
from ..models.robust.robust import RobustFit, to_loss, to_tuning
from ..models.robust.robust import robust as single_robust
from ..rows.step import Step
from ..solvers.irls.driver import IRLS, output
from ..solvers.irls.residual_fit import ROBUST_FAR
from ..support.checks import check_limits
from ..support.frozen import lazy
from .design import DesignBatch, DesignFitter, linear_machine, reweighted
from .fit import IterativeBatch
from .influence import InfluenceSpec
from .lanes import LaneWorker, bundle
from .problems import Problems, linear_problems
from .running import OutputSpec, Worker, digits

#: With more coefficients, the general loop gains by not renewing its factor at every step.
_WIDEST = 32


class _Robust(DesignFitter):
    cost, lane_values = 10.0, 1 << 14

    def single(self, problems: Problems, b: int) -> RobustFit:
        return single_robust(**self.arguments(problems, b))

    def lane_rows(self, problems: Problems, request: OutputSpec) -> int:
        suited = len(self.names) <= _WIDEST and not (request.step and request.step.rule)
        return super().lane_rows(problems, request) * suited

    def lane_worker(self, problems: Problems, job: Job, rows: int) -> LaneWorker:
        options, corners = self.options, np.resize(self.corners, 3)
        rule = loss_lanes(options["loss"]).address
        model = bundle(Robust, rule, corners, options["tol"], options["max_iter"])
        own = self.lanes(problems, rows)
        return lambda chosen: fit_robust_lanes(job, chosen, len(chosen), *own, model)

    def loop(self, problems: Problems, job: Job) -> Worker:
        source, options = self.source(problems, job), self.options
        fit, corners = IRLS(source, robust_rule(options["loss"])), self.corners
        c, fit.rescale = fit.controls, median_scale
        c.sees_residual, c.majorised, c.refactor_above = 1, 1, ROBUST_FAR
        c.set_tuning(corners)
        plain = linear_machine(problems, source)
        machine = reweighted(fit, digits(problems), options["tol"], options["max_iter"])
        return lambda first, stop: fit_robust(job, first, stop, *plain, machine)

    @property
    def corners(self) -> tuple[float, ...]:
        return to_tuning(self.options["loss"], self.options["tuning"])


class RobustBatch(DesignBatch, IterativeBatch):
    """The result of `fr.batch.robust`, with the members of `RobustFit` for each problem.

    >>> import fastreg as fr
    >>> fits = fr.batch.robust(range(7), [[0, 2, 4, 60, 8, 10, 12]], loss="bisquare")
    >>> fits.robust_weights.argmin(axis=1)
    array([3])
    """

    _MEMBERS = ("scale",)

    @lazy
    def scale(self) -> Array:
        """Of the residuals. It is 0 if more than half the rows lie exactly on the fit."""
        return self._member("scale", self._measures.objective.reshape(self.shape))

    @lazy
    def robust_weights(self) -> Array:
        """From 1 for an ordinary row down to 0 for a rejected one, in the shape of y."""
        option = outputs.WEIGHTED_RESIDUALS | output(ROBUST_WEIGHTS)
        step = Step(steps.row_step, 0, option=option, rule=self._recipe().rule)
        return self._per_row(step, lambda fit: fit.robust_weights)

    def _recipe(self) -> InfluenceSpec:
        rule, variance = robust_rule(self._fitter.options["loss"]), self._measures.objective**2
        return InfluenceSpec(
            steps.row_step, rule, WHITE_SCORE, {"std_resid": PLAIN_RESIDUALS}, variance
        )


@takes_formula
def robust(
    X: Any,
    y: Any,
    *,
    by: Any = None,
    loss: str | None = None,
    tuning: Any = None,
    method: Literal["m", "mm"] = "m",
    intercept: bool = True,
    weights: Any = None,
    offset: Any = None,
    max_iter: int = 500,
    tol: float = 1e-18,
    missing: Literal["raise", "drop"] | None = None,
    progress: bool | None = None,
) -> RobustBatch:
    """A robust fit for each problem of a stack, or for each group of rows.

    The data are given as to `fr.batch.ols`, and the model as to `fr.robust`. `method="mm"` takes
    a call of that function for each problem.

    >>> import fastreg as fr
    >>> y = [[0, 2, 4, 60, 8, 10, 12], [1, 2, 3, 4, 5, 6, -70]]
    >>> fr.batch.robust(range(7), y).coef.round(6) + 0
    array([[0., 2.],
           [1., 1.]])
    """
    loss = to_loss(method, loss)
    to_tuning(loss, tuning)
    check_limits(max_iter, tol)
    problems, intercept = linear_problems(X, y, by, intercept, weights, offset, missing)
    options = {"loss": loss, "tuning": tuning, "method": method}
    fitter = _Robust(problems, intercept, **options, max_iter=int(max_iter), tol=float(tol))
    fitter.compiled &= method == "m"
    return RobustBatch(problems, fitter, missing, progress)
