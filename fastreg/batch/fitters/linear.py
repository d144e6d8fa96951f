"""The fitter of least squares, which factorises a design just once if all problems share it."""

from functools import partial
from typing import Any, Self

import numpy as np

from fastreg_kernels.batch import job as j
from fastreg_kernels.batch.job import Job
from fastreg_kernels.batch.linear import fit_in_place, fit_linear
from fastreg_kernels.batch.linear_lanes import fit_linear_lanes
from fastreg_kernels.batch.rows import FIELDS
from fastreg_kernels.batch.shared_results import fit_shared_lanes
from fastreg_kernels.linear.rows import row_step

from ...data.columns import Array
from ...inference.influence.definitions import LEAST_SQUARES
from ...models.linear.linear_fit import LinearFit
from ...models.linear.ols import ols
from ...rows.memory import MemoryRows
from ...rows.schedule import SHARED_COST, repays_sharing
from ...rows.step import Step
from ...solvers.responses import SharedDesign
from ...support.saved import saved
from ..influence import BatchModel
from ..measures import Measures
from ..problems import Problems
from ..running import ESTIMATES, OutputSpec, Tier, Worker, calling
from .design import FITTED, RESIDUALS, SCORES, DesignFitter, linear_machine

#: Values in the responses of one single fit, and in a design that is copied.
_RESPONSES = 1 << 20
_SCORES = Step(row_step, 0, option=SCORES)


@saved("linear design")
class LinearFitter(DesignFitter):
    """The fitter behind `fr.batch.ols`."""

    function = staticmethod(ols)
    is_linear = True
    #: Whether all problems have one design and one set of weights.
    has_one_design = False
    #: Whether a stack's problems that are too long for the lanes may be fitted without a copy.
    reads_in_place = True

    @property
    def members(self) -> tuple[str, ...]:  # type: ignore[override]
        """The measures to keep. A sandwich's F statistic is dear, so it waits to be asked for."""
        return "rss", "sigma", "r2", "adj_r2", "loglik", *["f_statistic"] * (self.cov == "classic")

    def share_design(self, problems: Problems) -> None:
        """Plan for problems that differ in y alone, whose single fits can take many responses."""
        if not problems.differ_only_in("y"):
            return
        has_labels = problems.parts.keys().isdisjoint(self.roles)  # for every row
        self.has_one_design = self.compiled and problems.count > 1 and has_labels
        in_lanes = self.compiled and self.has_kernels
        in_lanes &= problems.rows <= self.lane_rows(problems, ESTIMATES)
        if (in_lanes and self.cov == "classic") or problems.differ_only_in():
            return
        self.together = max(_RESPONSES // problems.rows, 1)
        if in_lanes:
            return
        self.compiled, part = False, problems.parts["X"]
        if (x := part.blocks[0][0]).size <= _RESPONSES and np.isfinite(x).all():
            part.blocks, self.trusted = ((x.copy("F"), part.count),), "X"

    def evaluating(self, coef: Array) -> Self:
        # One product with Q serves every problem of a shared design.
        return self if self.has_one_design or self.trusted else super().evaluating(coef)

    def tiers(self, problems: Problems, request: OutputSpec) -> list[Tier]:
        tiers = super().tiers(problems, request)
        if self.cov != "classic":
            return tiers
        is_long = len(tiers) == 1 and self.compiled and not problems.groups
        if (
            is_long
            and self.reads_in_place
            and len(problems.parts) == 2
            and request.wanted != j.ROWS
        ):
            tiers.insert(0, Tier(partial(self._in_place, problems)))
        if not self.has_one_design:
            return tiers
        plain = request.step and request.step.option in (FITTED.option, RESIDUALS.option)
        if request.wanted == j.ROWS and (not plain or "weights" in problems.parts):
            return tiers
        if not (shared := self._factorise_once(problems)):
            return tiers

        def new_worker(job: Job) -> Worker:
            y = np.asarray(job.blocks)[0 if self.trusted else FIELDS :]
            return self.shared_worker(job, y, *shared.new_arguments())

        return [Tier(new_worker, SHARED_COST, problems.rows, writes_all=True), *tiers]

    def _factorise_once(self, problems: Problems) -> SharedDesign | None:
        """Factorise the design that all the problems have, unless the kernels cannot use it."""
        if not repays_sharing(problems.rows, len(self.names)):
            return None
        own = {name: part.blocks[0][0] for name, part in problems.parts.items()}
        p, y = len(self.names), problems.first_columns["y"]
        places = [-1] * y if self.trusted else [*range(p - y, p)]  # Jobs lack a trusted X.
        vectors = []
        for name in "weights", "offset":
            vectors.append(own[name][0, :, 0] if name in own else None)
            places.append(p - y + problems.first_columns[name] if name in own else -1)
        shared = SharedDesign(own["X"][0], own["y"], vectors[0], vectors[1], self.intercept)
        shared.number_columns(places, p, 0)
        return shared if shared.factorise(self.tolerances(problems)) else None

    def shared_worker(self, job: Job, *own: Any) -> Worker:
        """Return the kernel for a shared design, given y's block and a thread's own arguments."""
        return calling(fit_shared_lanes, job, *own)

    def single(self, problems: Problems, b: Any) -> LinearFit:
        """Fit problem b or, if b holds several that share a design, all their responses."""
        arguments = self.arguments(problems, np.ravel(b)[0])
        if np.ndim(b):
            picks = slice(b[0], b[-1] + 1) if b[-1] - b[0] < len(b) else b  # A run needs no copy.
            arguments["y"] = problems.parts["y"].blocks[0][0][picks, :, 0].T
        return ols(**arguments)

    def lane_worker(self, problems: Problems, rows: int, job: Job) -> Worker:
        lanes, tolerances = self.lanes(problems, rows)
        return calling(fit_linear_lanes, job, lanes, tolerances, self.sandwich(problems, lanes))

    def worker(self, problems: Problems, job: Job) -> Worker:
        machine, passes = linear_machine(problems, self.buffer_rows(problems, job))
        return calling(fit_linear, job, machine, passes, self.loop_sandwich(problems, _SCORES))

    def _in_place(self, problems: Problems, job: Job) -> Worker:
        """Return a general loop that reads the caller's arrays, for problems that are not huge."""
        if problems.rows > job.shape.capacity:
            return lambda _: None
        parts = problems.one(0)
        rows = MemoryRows(parts["X"], parts["y"], intercept=self.intercept)
        return calling(fit_in_place, job, *linear_machine(problems, rows))

    def influence_model(self, measures: Measures) -> BatchModel:
        """Return how the deletion diagnostics are made."""
        return BatchModel(LEAST_SQUARES, measures.variance)
