"""The fitter of generalised linear models."""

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

from ...data.columns import Array
from ...inference.influence.definitions import generalised
from ...models.generalised.glm import glm
from ...rows.step import Step
from ...solvers.irls.family import FamilyLink
from ...solvers.irls.glm import fits_for_batch
from ...solvers.irls.search import FEW_STEPS
from ...solvers.irls.solution import output
from ...support.saved import saved
from ..influence import BatchModel
from ..lanes import LaneWorker, bundle
from ..measures import Measures
from ..problems import Problems
from ..running import OutputSpec, Worker, digits
from .design import DesignFitter, irls_machine, linear_machine

RESIDUAL_KINDS = tuple(RESIDUALS)


@saved("generalised design", "family")
class GeneralisedFitter(DesignFitter):
    """The fitter behind `fr.batch.glm`."""

    function = staticmethod(glm)
    members = ("deviance", "null_deviance", "dispersion", "loglik", "theta")
    family: FamilyLink
    #: Each problem's estimate of the negative binomial's θ, once there is one.
    thetas: Array | None = None
    cost, lane_values = 8.0, 1 << 14

    @property
    def has_loop(self) -> bool:
        return super().has_loop and (self.thetas is not None or not self.family.estimates_theta)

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
        family, rows, tol = self.family, self.buffer_rows(problems, job), self.options["tol"]
        null, main = fits_for_batch(family, rows, self.options["l2"])
        shapes = np.array([null.controls.shape]) if self.thetas is None else self.thetas
        rules = bundle(
            Response,
            Step(response.response_step(family.kernel), 0, size=response.SUMS).job,
            linear_machine(problems, rows)[1].centre,
            transform(family.link).address,
            bool(family.response.edge),
            family.is_proportion,
            family.can_separate,
            family.known_dispersion,
            shapes,
            int(self.thetas is not None),
        )
        fits = (
            irls_machine(main, digits(problems), tol, self.options["max_iter"]),
            irls_machine(null, [], tol, 0),
        )
        return lambda first, stop: fit_generalised(job, first, stop, *fits, rules)

    def residual_step(self, kind: str) -> Step:
        """Return the row step that gives one of `RESIDUAL_KINDS`."""
        option = outputs.WEIGHTED_RESIDUALS | output(RESIDUALS[kind])
        return Step(steps.row_step, 0, option=option, rule=self.family.rule())

    def influence_spec(self, measures: Measures) -> BatchModel:
        definitions = generalised(self.family.is_studentised)
        return BatchModel(definitions, measures.variance, self.family.rule())


def is_convex(family: FamilyLink) -> bool:
    """Return whether the deviance has one minimum, which any start leads to.

    It must be convex, which Tweedie's is only while its power allows a y of zero.
    """
    return family.link in lane_links(family.kernel) and family.response is family.family.response
