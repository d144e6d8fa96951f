"""Fitted values and residuals of models with a design, from the coefficients that a batch keeps."""

from functools import cache, partial
from typing import Self

import numpy as np

from fastreg_kernels.batch.evaluation import evaluate_each, evaluate_lanes
from fastreg_kernels.batch.job import Job

from ...data.columns import Array
from ..lanes import LaneWorker, pending, to_points
from ..problems import Problems
from ..running import Fitter, OutputSpec, Worker
from .design import DesignFitter


class Evaluator(Fitter):
    """A stand-in for a fitter, which that one relieves only where a problem's terms cancel."""

    def __init__(self, fitter: DesignFitter, coef: Array) -> None:
        """`coef` has a row for each problem, with 0 for an aliased column."""
        self.fitter, self.coef = fitter, coef
        self.names, self.group_values = fitter.names, fitter.group_values

    def select(self, places: Array) -> Self:
        return type(self)(self.fitter.select(places), self.coef[places])

    def lane_rows(self, problems: Problems, request: OutputSpec) -> int:
        return DesignFitter.lane_rows(self.fitter, problems, request)

    def lane_worker(self, problems: Problems, job: Job, rows: int) -> LaneWorker:
        fitter = self.fitter
        own = fitter.lanes(problems, rows)[0], to_points(self.coef)
        has_lanes = fitter.compiled and fitter.lane_rows(problems, OutputSpec()) >= rows
        refit = cache(partial(fitter.lane_worker, problems, job, rows))

        def work(chosen: Array) -> None:
            evaluate_lanes(job, chosen, len(chosen), *own)
            if has_lanes and len(left := pending(job, chosen)):
                refit()(left)

        return work

    def worker(self, problems: Problems, job: Job) -> Worker:
        own = self.fitter.plan(problems, 0), to_points(self.coef)
        refit = cache(partial(self.fitter.worker, problems, job))

        def work(first: int, stop: int) -> None:
            evaluate_each(job, first, stop, *own)
            if len(pending(job, np.arange(first, stop))):
                refit()(first, stop)

        return work
