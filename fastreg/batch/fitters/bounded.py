"""The fitter of least squares with bounds on the coefficients."""

from typing import Any, Self

import numpy as np

from fastreg_kernels.batch import job as j
from fastreg_kernels.batch.bounded_lanes import Bounded, fit_bounded_lanes, fit_bounded_shared
from fastreg_kernels.batch.job import Job
from fastreg_kernels.batch.lanes import CHECKSUMS, Lanes, Plan, small_size
from fastreg_kernels.jit.target import WIDTH

from ...data.columns import Array
from ...models.per_coefficient import Bounds, Coefficients
from ...rows.buffers import aligned, bundle
from ...support.saved import saved
from ..lanes import ROOM, stride_for
from ..problems import Problems
from ..running import HAND_OVER, OutputSpec, Worker, calling
from .linear import LinearFitter


@saved("bounded linear design")
class BoundedFitter(LinearFitter):
    """The fitter behind `fr.batch.ols` with `bounds`.

    The lanes give estimates and the classic covariance, and single fits give anything else.
    """

    reads_in_place = False

    def __init__(self, problems: Problems, intercept: bool, bounds: Bounds) -> None:
        super().__init__(problems, intercept)
        self.options["bounds"] = Coefficients(self.names, intercept, self.terms).read_bounds(bounds)

    def share_design(self, problems: Problems) -> None:
        self.has_one_design = problems.differ_only_in("y") and self.compiled and problems.count > 1

    def evaluating(self, coef: Array) -> Self:
        return self.but(coef=coef, has_one_design=False)

    def lane_rows(self, problems: Problems, request: OutputSpec) -> int:
        is_served = self.cov == "classic" and request.wanted != j.ROWS
        return ROOM // WIDTH // (problems.columns + 1) * is_served

    def lane_worker(self, problems: Problems, rows: int, job: Job) -> Worker:
        return calling(fit_bounded_lanes, job, *self.lanes(problems, rows), self._new_bounded())

    def shared_worker(self, job: Job, *own: Any) -> Worker:
        return calling(fit_bounded_shared, job, *own, self._new_bounded())

    def worker(self, problems: Problems, job: Job) -> Worker:
        return HAND_OVER.new_worker(job)

    def _new_bounded(self) -> Bounded:
        """Return the bounds, with a thread's room for problems that are reduced to p + 1 rows."""
        p, first = len(self.names), int(self.intercept)
        plan, notes = Plan(p, first, stride_for(p + 1), first), np.zeros(CHECKSUMS, np.int64)
        memory = map(aligned, ((p + 1) * plan.stride, p * p * WIDTH, small_size(p)))
        return bundle(Bounded, *self.options["bounds"], bundle(Lanes, plan, *memory, notes, notes))
