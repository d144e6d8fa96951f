"""The fitter of M-estimates and MM-estimates."""

from typing import Any

import numpy as np

from fastreg_kernels.batch.high_breakdown import s_estimate
from fastreg_kernels.batch.job import Job
from fastreg_kernels.batch.resistant import FastS, Resistant, fit_resistant, fit_robust
from fastreg_kernels.batch.reweighted import Reweighted
from fastreg_kernels.batch.robust_lanes import Robust, fit_robust_lanes, loss_lanes
from fastreg_kernels.irls import steps
from fastreg_kernels.irls.clean_rows import STARTS, Dense
from fastreg_kernels.irls.losses import ROBUST_WEIGHTS, robust_rule
from fastreg_kernels.irls.scale import room
from fastreg_kernels.linear import rows as outputs

from ...inference.influence.definitions import ROBUST
from ...models.robust.robust import robust, to_tuning
from ...rows.buffers import bundle
from ...rows.step import Step
from ...solvers.irls.high_breakdown import (
    CORNER,
    FINALISTS,
    MOST_DRAWN,
    SAMPLE_ROWS,
    aim,
    count_improved,
)
from ...solvers.irls.robust import fit_for_batch
from ...solvers.irls.solution import output
from ...support.saved import saved
from ..influence import BatchModel
from ..lanes import to_points
from ..measures import Measures
from ..problems import Problems
from ..running import OutputSpec, Worker, calling, digits
from .design import DesignFitter, irls_machine, linear_machine

#: With more coefficients, the general loop gains by not renewing its factor at every step.
_WIDEST = 32
#: With more coefficients, the search's own work dwarfs that of calling it from Python.
_WIDEST_SEARCH = 16


@saved("robust design", "options")
class RobustFitter(DesignFitter):
    """The fitter behind `fr.batch.robust`."""

    function = staticmethod(robust)
    members = ("scale",)
    cost, lane_values = 10.0, 1 << 14

    def __init__(self, problems: Problems, intercept: bool, **options: Any) -> None:
        super().__init__(problems, intercept, **options)
        if options["method"] == "mm":
            self.cost, self.compiled = 3000.0, len(self.names) <= _WIDEST_SEARCH

    def lane_rows(self, problems: Problems, request: OutputSpec) -> int:
        suited = len(self.names) <= _WIDEST and not (request.step and request.step.rule)
        return super().lane_rows(problems, request) * (suited and self.options["method"] == "m")

    def lane_worker(self, problems: Problems, rows: int, job: Job) -> Worker:
        options, corners = self.options, np.resize(self.corners, 3)
        rule = loss_lanes(options["loss"]).address
        model = bundle(Robust, rule, corners, options["tol"], options["max_iter"])
        return calling(fit_robust_lanes, job, *self.lanes(problems, rows), model)

    def worker(self, problems: Problems, job: Job) -> Worker:
        rows, options = self.buffer_rows(problems, job), self.options
        fit = fit_for_batch(rows, options["loss"], self.corners)
        plain = linear_machine(problems, rows)
        settings = digits(problems), options["tol"], options["max_iter"]
        machine = irls_machine(fit, *settings)
        if options["method"] == "m":
            return calling(fit_robust, job, *plain, machine)
        sizes, fit.rescale = machine.sizes, None
        last_step, most_rows = irls_machine(fit, *settings), min(problems.most_rows, SAMPLE_ROWS)
        aim(fit, 0.0)
        search = self._search(problems, irls_machine(fit, *settings), most_rows)
        address = s_estimate.address if self.known is None else 0
        known = to_points(np.zeros((1, 1)) if self.known is None else self.known)
        own = Resistant(address, most_rows, known, sizes, self.weight_step().job)
        return calling(fit_resistant, job, *plain, last_step, own, search)

    def _search(self, problems: Problems, fit: Reweighted, rows: int) -> FastS:
        """Return a thread's means of finding S-estimates from up to so many rows."""
        p, count = len(self.names), MOST_DRAWN + STARTS + 2
        improved = np.array([count_improved(MOST_DRAWN, n * p * p or 1) for n in range(rows + 1)])
        loss = loss_lanes("bisquare").address, np.full(3, CORNER)
        starts = np.empty(count * (p + 1)), np.empty(2 * count), np.empty(count, np.int64)
        entries = np.zeros(rows + 1, np.int64), np.empty(rows * (p + 1), np.int64)
        subsets = *entries, np.empty(rows * (p + 1)), np.empty(rows + p, np.int64)
        lanes, counts = self.lanes(problems, rows)[0], (MOST_DRAWN, improved, FINALISTS)
        sizes = [rows * width for width in (p + 1, 1, p + 1, p + 3, 1)]
        dense = bundle(Dense, p, *map(np.empty, [*sizes, room(rows), (p + 2) ** 2]))
        return bundle(FastS, fit, *loss, lanes, *counts, dense, *starts, *subsets)

    @property
    def corners(self) -> tuple[float, ...]:
        """The tuning constants of the loss."""
        return to_tuning(self.options["loss"], self.options["tuning"])

    def weight_step(self) -> Step:
        """Return the row step that gives the robust weights."""
        option = outputs.WEIGHTED_RESIDUALS | output(ROBUST_WEIGHTS)
        return Step(steps.row_step, 0, option=option, rule=robust_rule(self.options["loss"]))

    def influence_model(self, measures: Measures) -> BatchModel:
        """Return how the deletion diagnostics are made."""
        return BatchModel(ROBUST, measures.objective**2, robust_rule(self.options["loss"]))
