"""A nonlinear model as the kernels of a batch take it."""

import copy
from contextlib import suppress
from typing import Any

import numpy as np

from fastreg_kernels.batch.curve_lanes import Tape, fit_curve_lanes
from fastreg_kernels.batch.curves import Curves, Fitting, Points, fit_curves
from fastreg_kernels.batch.job import NOTHING_MORE, Job
from fastreg_kernels.batch.lanes import Plan
from fastreg_kernels.engine.layout import LOW, RESPONSE, Layout
from fastreg_kernels.irls import response
from fastreg_kernels.jit.target import WIDTH
from fastreg_kernels.linear.factor import QR_PASS
from fastreg_kernels.nonlinear.loop import TRY

from ..data.columns import Array, Columns
from ..intake.curves import parameters
from ..intake.curves.predictors import like, vectors
from ..models.nonlinear.nls import nls
from ..models.nonlinear.nonlinear_fit import NonlinearFit
from ..rows.step import Step
from ..solvers.lm import losses
from ..solvers.lm.curve import NEAR, OTHER_RADII, TOLERANCES, Curve, is_faithful
from ..solvers.lm.driver import CurveData, Marquardt, curve_steps
from ..support.frozen import quiet
from ..tape.model import Model, Predictors, Trace
from ..tape.symbols import Untraceable
from .lanes import ROOM, LaneWorker, bundle, new_lanes, stride_for
from .problems import Problems
from .running import Fitter, OutputSpec, Worker, buffer_parts, new_machine
from .starts import Box


class CurveFitter(Fitter):
    """Its problems have the parts y, x, "captured" (a tape's other inputs) and weights."""

    cost = 15.0
    #: The names of the predictors, and that of the weights in a formula's table.
    column_names: tuple[str, ...] | None = None
    weights_column: str | None = None

    def __init__(
        self, model: Model, names: tuple[str, ...], x: Predictors, shared: bool, box: Box,
        **options: Any,
    ) -> None:  # fmt: skip
        """`x` is every problem's if it is `shared`, and otherwise shows the form of each one's.

        `options` are passed to `nls`.
        """
        self.model, self.names, self.all_names = model, model.names, names
        self.x, self.shared, self.box, self.options = x, shared, box, options
        self.max_steps: int = options["max_iter"]
        self.trace: Trace | None = None
        self.others: list[list[float]] = []
        self.compiled = options["loss"] in (None, "poisson")
        if options["starts"] is not None and box.is_shared:
            start, lower, upper = box.of(0)
            self.others = parameters.more_starts(
                options["starts"], start, (lower, upper), self.names
            )
        elif options["starts"] is not None:
            self.compiled = False

    def x_of(self, columns: Columns | None) -> Predictors:
        return self.x if self.shared else like(self.x, columns)[0]

    def read_model(self, problems: Problems) -> None:
        """Trace it, and keep the tape if that serves every problem and agrees with real calls."""
        b = int(np.diff(problems.starts).argmax()) if problems.groups else 0
        parts = problems.one(b)
        x, rows = self.x_of(parts.get("x")), parts["y"].rows
        starts = self.box.start[np.isfinite(self.box.start).all(axis=1).argmax()]
        with quiet(), suppress(Untraceable):
            trace = self.model.trace(x, rows)
            serves = trace.general or (self.shared and np.isfinite(trace.captured).all())
            curve = Curve(
                self.model, x, CurveData(np.zeros(rows), x.columns, None, True), None, trace
            )
            # A start may be at zero, where a term that the tape lacked would vanish.
            points = starts, np.where(starts == 0, 0.137, 1.137 * starts)
            if serves and all(_agrees(curve, point) for point in points):
                self.trace = trace
        self.compiled &= self.trace is not None

    def at(self, points: Array, max_steps: int) -> "CurveFitter":
        """The same model with no steps to take from these points."""
        other = copy.copy(self)
        other.box, other.others = Box.unbounded(np.ascontiguousarray(points)), []
        other.max_steps = max_steps
        return other

    def single(self, problems: Problems, b: int) -> NonlinearFit:
        parts, (start, lower, upper) = problems.one(b), self.box.of(b)
        values = dict(zip(self.all_names, self.model.arguments(start), strict=True))
        return nls(
            self.model.function,
            self.x_of(parts.get("x")).real(),
            parts["y"],
            values,
            weights=parts.get("weights"),
            bounds=None if np.isinf([lower, upper]).all() else (lower, upper),
            fixed={name: value for name, value in values.items() if name not in self.names},
            jac=self.model.jac,
            missing="drop",
            **self.options,
        )

    def _tape_layout(self, problems: Problems) -> Layout:
        return Layout(p=len(self.names), columns=len(self.names) + problems.columns)

    def lane_rows(self, problems: Problems, request: OutputSpec) -> int:
        assert self.trace
        if self.others or request.wanted != NOTHING_MORE:
            return 0
        return 2 * ROOM // (WIDTH * self.trace.program.scalar_column(self._tape_layout(problems)))

    def lane_worker(self, problems: Problems, job: Job, rows: int) -> LaneWorker:
        assert self.trace
        p, program, layout = len(self.names), self.trace.program, self._tape_layout(problems)
        layout.stride = stride_for(rows)
        scalars, curves = program.scalar_column(layout) * layout.stride, self._curves()
        lanes = new_lanes(problems, Plan(p, p, layout.stride), scalars + program.scalars * WIDTH)
        steps = len(program.scalar_steps), len(program.row_steps)
        places = scalars, layout.columns + LOW, layout.columns + RESPONSE
        tape = bundle(Tape, program.assemble(layout), *steps, *places)
        known = np.repeat([*[1.0] * p, *self.trace.constants, *program.numbers], WIDTH)
        np.asarray(lanes.data)[scalars + p * WIDTH :][: len(known)] = known
        return lambda chosen: fit_curve_lanes(job, chosen, len(chosen), lanes, curves, tape)

    def worker(self, problems: Problems, job: Job) -> Worker:
        curves, fitting = self._curves(), self._fitting(problems, job)
        return lambda first, stop: fit_curves(job, first, stop, curves, fitting)

    def _curves(self) -> Curves:
        p, options = len(self.names), self.options
        tol = float(options["tol"] or TOLERANCES[0])
        tries = [[*start, 1.0] for start in self.others]
        tries += [[0.0] * p + [radius] for radius in OTHER_RADII]
        return bundle(
            Curves,
            *(bundle(Points, values, p * (len(values) > 1)) for values in self.box),
            np.array(tries),
            len(self.others),
            len(OTHER_RADII),
            tol,
            max(tol, NEAR),
            int(self.max_steps),
            options["loss"] == "poisson",
            bool(options["absolute_sigma"]),
        )

    def _fitting(self, problems: Problems, job: Job) -> Fitting:
        assert self.trace
        parts = {name: vectors(part) for name, part in buffer_parts(problems, job).items()}
        rows = CurveData(parts["y"][0], parts.get("x", []), parts.get("weights", [None])[0], False)
        program, constants = self.trace.program, self.trace.constants
        fit = Marquardt(rows, program, len(self.names), constants, parts.get("captured", []))
        squares = curve_steps(fit.layout, len(program.row_steps), None)[TRY]
        survey = squares
        if self.options["loss"] == "poisson" and self.max_steps >= 0:
            fit.rule, fit.rule_controls.sees_residual = losses.poisson_rule(), 0
            survey = Step(response.response_step("poisson"), 0, size=response.SUMS)
        fold, state = curve_steps(fit.layout, len(program.row_steps), fit.rule)[QR_PASS], fit.state
        machine = new_machine(fit.source, state.copy(), [])
        return bundle(
            Fitting, machine, fold.job, squares.job, survey.job, state, state.copy(), len(state)
        )


def _agrees(curve: Curve, point: Array) -> bool:
    fit = curve.new_fit()
    fit.point[:] = point
    fit.run(1.0, 1.0, 0)
    return is_faithful(curve, fit)
