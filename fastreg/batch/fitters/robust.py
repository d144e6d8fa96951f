"""The fitter of robust M-estimates."""

from typing import Any

import numpy as np

from fastreg_kernels.batch.job import Job
from fastreg_kernels.batch.reweighted import fit_robust
from fastreg_kernels.batch.robust_lanes import Robust, fit_robust_lanes, loss_lanes
from fastreg_kernels.irls import steps
from fastreg_kernels.irls.losses import ROBUST_WEIGHTS, robust_rule
from fastreg_kernels.linear import rows as outputs

from ...inference.influence.definitions import ROBUST
from ...models.robust.robust import robust, to_tuning
from ...rows.step import Step
from ...solvers.irls.robust import fit_for_batch
from ...solvers.irls.solution import output
from ...support.saved import saved
from ..influence import BatchModel
from ..lanes import LaneWorker, bundle
from ..measures import Measures
from ..problems import Problems
from ..running import OutputSpec, Worker, digits
from .design import DesignFitter, irls_machine, linear_machine

#: With more coefficients, the general loop gains by not renewing its factor at every step.
_WIDEST = 32


@saved("robust design", "options")
class RobustFitter(DesignFitter):
    """The fitter behind `fr.batch.robust`."""

    function = staticmethod(robust)
    members = ("scale",)
    cost, lane_values = 10.0, 1 << 14

    def __init__(self, problems: Problems, intercept: bool, **options: Any) -> None:
        super().__init__(problems, intercept, **options)
        self.compiled &= options["method"] == "m"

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
        rows, options = self.buffer_rows(problems, job), self.options
        fit = fit_for_batch(rows, options["loss"], self.corners)
        plain = linear_machine(problems, rows)
        machine = irls_machine(fit, digits(problems), options["tol"], options["max_iter"])
        return lambda first, stop: fit_robust(job, first, stop, *plain, machine)

    @property
    def corners(self) -> tuple[float, ...]:
        """The tuning constants of the loss."""
        return to_tuning(self.options["loss"], self.options["tuning"])

    def weight_step(self) -> Step:
        """Return the row step that gives the robust weights."""
        option = outputs.WEIGHTED_RESIDUALS | output(ROBUST_WEIGHTS)
        return Step(steps.row_step, 0, option=option, rule=robust_rule(self.options["loss"]))

    def influence_spec(self, measures: Measures) -> BatchModel:
        return BatchModel(ROBUST, measures.objective**2, robust_rule(self.options["loss"]))
