"""The fitter of generalised linear models."""

from collections.abc import Callable

import numpy as np

from fastreg_kernels.batch.generalised_lanes import (
    Generalised,
    family_lanes,
    fit_generalised_lanes,
    lane_links,
)
from fastreg_kernels.batch.job import Job, Points
from fastreg_kernels.batch.lanes import UNROLL
from fastreg_kernels.batch.reweighted import Response, fit_generalised
from fastreg_kernels.engine.sweep import Pass
from fastreg_kernels.irls import response, steps
from fastreg_kernels.irls.families import RESIDUALS
from fastreg_kernels.irls.family_rules import theta_rule
from fastreg_kernels.irls.links import LINKS, transform
from fastreg_kernels.irls.rules import WHITE_SCORE
from fastreg_kernels.linear import rows as outputs

from ...data.columns import Array
from ...inference.influence.definitions import generalised
from ...models.generalised.glm import glm
from ...rows.buffers import bundle
from ...rows.step import Step
from ...solvers.irls.family import FamilyLink, to_family
from ...solvers.irls.glm import fits_for_batch
from ...solvers.irls.passes import SUMS_PASS, reweighted_steps
from ...solvers.irls.search import FEW_STEPS
from ...solvers.irls.solution import output
from ...support.saved import saved
from ..influence import BatchModel
from ..lanes import to_points
from ..measures import Measures
from ..problems import Problems
from ..running import HAND_OVER, OutputSpec, Worker, calling, digits
from .design import SCORES, DesignFitter, irls_machine, linear_machine

RESIDUAL_KINDS = tuple(RESIDUALS)


@saved("generalised design", "family")
class GeneralisedFitter(DesignFitter):
    """The fitter behind `fr.batch.glm`."""

    function = staticmethod(glm)
    members = ("deviance", "null_deviance", "dispersion", "loglik", "theta")
    family: FamilyLink
    cost, lane_values = 8.0, 1 << 14

    def _by_kind(self, new_worker: Callable[[FamilyLink, bool], Worker]) -> Worker:
        """Return a worker that has one for each family, with and without a penalty.

        Problems of one kind differ only in numbers, so one call of a kernel can fit them all.
        Tweedie's powers of 0, 1 and 2 are families of their own, and y's range changes at 2.
        """
        if self.varying.keys() <= {"theta"}:
            return new_worker(self.family, self.options["l2"] > 0)
        power, l2 = (self.varying.get(name, 0.0) for name in ("power", "l2"))
        codes = 2 * sum(np.sign(power - limit) for limit in (1, 2)) + (l2 > 0)
        _, firsts, kinds = np.unique(codes, return_index=True, return_inverse=True)
        name, link = self.family.name, self.family.link
        workers = [
            new_worker(to_family(name, link, own["theta"], own["power"]), own["l2"] > 0)
            for own in map(self.options_of, firsts.tolist())
        ]

        def work(chosen: Array) -> None:
            for kind, worker in enumerate(workers):
                worker(chosen[kinds[chosen] == kind])

        return work

    def _numbers(self) -> Points:
        """Return each problem's θ or power, and its penalty."""
        varying, l2 = self.varying, self.options["l2"]
        if not varying and self.known is None:
            return to_points(np.array([[self.family.shape, l2]]))
        given = varying.get("theta", varying.get("power", self.family.shape))
        columns = given if self.known is None else self.known, varying.get("l2", l2)
        return to_points(np.stack(np.broadcast_arrays(*columns), axis=1))

    def lane_rows(self, problems: Problems, request: OutputSpec) -> int:
        suited = is_convex(self.family) or "power" in self.varying
        suited &= self.options["max_iter"] > FEW_STEPS
        return super().lane_rows(problems, request) * suited

    def lane_worker(self, problems: Problems, rows: int, job: Job) -> Worker:
        lanes, numbers = self.lanes(problems, rows, len(self.names) + UNROLL), self._numbers()
        sandwich = self.sandwich(problems, lanes[0])

        def of_kind(family: FamilyLink, penalised: bool) -> Worker:
            if not is_convex(family):
                return lambda chosen: None
            model = bundle(
                Generalised,
                family_lanes(family.kernel, family.link).address,
                numbers,
                family.estimates_theta,
                penalised,
                family.known_dispersion,
                LINKS[family.link].is_power,
                self.options["tol"],
                self.options["max_iter"],
            )
            return calling(fit_generalised_lanes, job, *lanes, model, sandwich)

        return self._by_kind(of_kind)

    def worker(self, problems: Problems, job: Job) -> Worker:
        return self._by_kind(lambda *kind: self._loop_of_kind(problems, job, *kind))

    def _loop_of_kind(
        self, problems: Problems, job: Job, family: FamilyLink, penalised: bool
    ) -> Worker:
        if job.row_step.rule and family.kernel != self.family.kernel:
            return HAND_OVER.new_worker(job)  # The row step has another family's rule.
        rows, tol = self.buffer_rows(problems, job), self.options["tol"]
        null, main = fits_for_batch(family, rows, float(penalised))
        theta_sums = Pass()
        if family.estimates_theta and self.known is None:
            passes = reweighted_steps(main.layout, theta_rule(family.link), None, False, 1)
            theta_sums = passes[SUMS_PASS].job
        scores = Step(steps.row_step, 0, option=SCORES | output(WHITE_SCORE), rule=family.rule())
        sandwich = self.loop_sandwich(problems, scores)
        rules = bundle(
            Response,
            Step(response.response_step(family.kernel), 0, size=response.SUMS).job,
            linear_machine(problems, rows)[1].centre,
            transform(family.link).address,
            bool(family.response.edge),
            family.is_proportion,
            family.can_separate,
            family.known_dispersion,
            self._numbers(),
            theta_sums,
        )
        fit = irls_machine(main, digits(problems), tol, self.options["max_iter"])
        return calling(fit_generalised, job, fit, irls_machine(null, [], tol, 0), rules, sandwich)

    def residual_step(self, kind: str) -> Step:
        """Return the row step that gives one of `RESIDUAL_KINDS`."""
        option = outputs.WEIGHTED_RESIDUALS | output(RESIDUALS[kind])
        return Step(steps.row_step, 0, option=option, rule=self.family.rule())

    def influence_model(self, measures: Measures) -> BatchModel:
        """Return how the deletion diagnostics are made."""
        definitions = generalised(self.family.is_studentised)
        return BatchModel(definitions, measures.variance, self.family.rule())


def is_convex(family: FamilyLink) -> bool:
    """Return whether the deviance has one minimum, which any start leads to.

    It must be convex, which Tweedie's is only while its power allows a y of zero.
    """
    return family.link in lane_links(family.kernel) and family.response is family.family.response
