"""A nonlinear model as the kernels of a batch take it."""

from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np

from fastreg_kernels.batch.curve_lanes import LaneTape, fit_curve_lanes
from fastreg_kernels.batch.curves import Curves, Fitting, fit_curves
from fastreg_kernels.batch.job import NOTHING_MORE, Job, Points
from fastreg_kernels.batch.lanes import Plan
from fastreg_kernels.batch.robust_curve_lanes import fit_robust_curve_lanes
from fastreg_kernels.batch.robust_curves import take_first_round
from fastreg_kernels.engine.layout import LOW, RESPONSE, Layout
from fastreg_kernels.irls import response
from fastreg_kernels.irls.losses import robust_rule
from fastreg_kernels.irls.rules import WHITE_SCORE
from fastreg_kernels.jit.target import WIDTH
from fastreg_kernels.linear import rows as outputs
from fastreg_kernels.linear.factor import QR_PASS
from fastreg_kernels.nonlinear.loop import TRY
from fastreg_kernels.nonlinear.steps import row_step, squares_rule

from ...data.columns import Array, Columns
from ...inference.influence.definitions import ONE_STEP, ROBUST, generalised
from ...intake.curves.parameters import is_ready
from ...intake.curves.predictors import join_columns, like, vectors
from ...models.nonlinear.nls import nls
from ...models.nonlinear.nonlinear_fit import NonlinearFit
from ...rows.buffers import bundle
from ...rows.memory import MemoryRows
from ...rows.step import Step
from ...solvers.irls.solution import output
from ...solvers.lm import losses
from ...solvers.lm.curve import NUDGE, Curve, is_faithful
from ...solvers.lm.driver import Marquardt
from ...solvers.lm.ready import to_usual_forms
from ...solvers.lm.search import RETRIES
from ...solvers.lm.solve import CurveOptions
from ...solvers.lm.tape_rows import without_response
from ...support.frozen import quiet
from ...support.progress import Progress
from ...support.saved import require, saved
from ...tape.model import Model, Predictors, Trace, call_tape
from ...tape.program import Program
from ...tape.symbols import Untraceable
from ..influence import BatchModel
from ..lanes import ROOM, new_lanes, stride_for, to_points
from ..measures import Measures
from ..problems import Problems
from ..running import (
    Fitter,
    Outputs,
    OutputSpec,
    Tier,
    Worker,
    buffer_parts,
    calling,
    in_lanes,
    new_machine,
)
from ..starts import StartsAndBounds
from . import robust_curves

#: The steps that write each row's fitted value, its residual, and its row of J R⁻¹.
FITTED, RESIDUALS, WHITENED = (
    Step(row_step, 0, option=wanted, rule=squares_rule)
    for wanted in (outputs.FITTED, outputs.RESIDUALS, outputs.WHITENED | output(WHITE_SCORE))
)
#: The most steps with which a fitter only finds R at its starts, or only evaluates the model there.
FACTORISE, EVALUATE = 0, -1
_RETRIES = np.array(RETRIES)


def _curve_to_save(fitter: "CurveFitter") -> Curve:
    """Return the model and its tape, with no function if that serves for any x."""
    curve = Curve(fitter.model, fitter.x, None)  # type: ignore[arg-type]
    if not (fitter.trace and fitter.trace.general):
        return curve
    return curve._replace(model=fitter.model._replace(function=None, jac=None), trace=fitter.trace)


def _restore_curve(fitter: "CurveFitter", curve: Curve) -> None:
    fitter.model, fitter.x, fitter.trace = curve.model, curve.x, curve.trace
    require(fitter.names == curve.model.names, "the parameters")
    require(fitter.varying.keys() <= curve.model.fixed.keys(), "the fixed parameters")
    if curve.trace:
        require(len(fitter.varying) <= len(curve.trace.constants), "the fixed parameters")
        # The kernels may still hand a problem over.
        function = partial(_call_tape, curve.trace, curve.model, sorted(fitter.varying))
        fitter.model = curve.model._replace(function=function)


def _call_tape(trace: Trace, model: Model, varying: list[int], x: Any, *arguments: float) -> Any:
    """Call a tape whose first constants are the arguments at the places in `varying`."""
    constants = [*(arguments[j] for j in varying), *trace.constants[len(varying) :]]
    return call_tape(trace._replace(constants=constants), model, x, *arguments)


@saved(
    "curves",
    "names shared options formula weights_column weight_units",
    parameters="all_names",
    columns="column_names",
    response="response_spec",
    fixed="varying",
    curve=_curve_to_save,
    omit="*",
    restore=_restore_curve,
)
class CurveFitter(Fitter):
    """The fitter of curves, whose problems have y, x, "captured" (a tape's inputs) and weights."""

    cost = 15.0
    members = ("rss", "sigma", "loglik", "deviance", "scale", "compiled")
    #: Any formula, the names of the predictors, and that of the weights in a formula's table.
    formula: str | None = None
    column_names: tuple[str, ...] | None = None
    weights_column: str | None = None
    #: The response's `Columns.spec`, which is a formula's left side.
    response_spec: Any = None
    #: The physical units of the weights, if they were a pint array.
    weight_units: str | None = None
    #: How many of the last parameters stay at their starts. If any do, the kernels write `factors`.
    n_held = 0
    factors = np.empty(0)

    def __init__(
        self,
        model: Model,
        all_names: tuple[str, ...],
        x: Predictors,
        *,
        shared: bool,
        box: StartsAndBounds,
        options: CurveOptions,
    ) -> None:
        """Take `x` as every problem's if it is `shared`, or else as the form of each one's."""
        self.model, self.names, self.all_names = model, model.names, all_names
        self.x, self.shared, self.box, self.options = x, shared, box, options
        self.max_steps = options.max_iter
        self.trace: Trace | None = None

    def select(self, places: Array) -> Self:
        other = super().select(places)
        if hasattr(self, "box"):  # A loaded batch has none.
            other.box = StartsAndBounds(*(own[places] if len(own) > 1 else own for own in self.box))
        return other

    def model_of(self, which: Any = slice(None)) -> Model:
        """Return the model with the fixed values of one problem, or with arrays of several's."""
        own = {j: values[which] for j, values in self.varying.items()}
        return self.model._replace(fixed={**self.model.fixed, **own}) if own else self.model

    def x_of(self, columns: Columns | None) -> Predictors:
        """Return one problem's x, given its columns."""
        return self.x if self.shared else like(self.x, columns)[0]

    def curve_of(self, problems: Problems, b: int) -> Curve:
        """Return problem b, without its bounds or a tape."""
        parts = problems.one(b)
        rows = join_columns(parts.get("x"), parts["y"], parts.get("weights"), True)
        return Curve(self.model_of(b), self.x_of(parts.get("x")), rows)

    def traced_on(self, problems: Problems) -> tuple[Predictors, int]:
        """Return the x and the number of rows of the largest problem."""
        parts = problems.one(int(problems.sizes.argmax()) if problems.groups else 0)
        return self.x_of(parts.get("x")), parts["y"].rows

    def read_model(self, problems: Problems) -> None:
        """Trace the model, and keep the tape if it serves every problem and is faithful."""
        x, rows = self.traced_on(problems)
        with quiet(), suppress(Untraceable):
            trace = self.model_of().trace(x, rows)
            if trace.general or (self.shared and np.isfinite(trace.captured).all()):
                columns = Columns.from_blocks("x", rows, [(column, 1) for column in x.columns])
                curve = Curve(self.model_of(0), x, without_response(columns), None, trace)
                self.trace = trace if _is_faithful_near(curve, self.box.valid_start()) else None
        self.compiled &= self.trace is not None

    def at(self, points: Array, max_steps: int) -> "CurveFitter":
        """Return the same model with these starts, and with FACTORISE or EVALUATE as its steps."""
        return self.but(
            box=StartsAndBounds.unbounded(np.ascontiguousarray(points)), max_steps=max_steps
        )

    def run(self, problems: Problems, progress: Progress) -> Outputs:
        outputs = super().run(problems, progress)
        if is_ready(self.model.function):
            to_usual_forms(self.model_of(), outputs.coef, outputs.se, *self.box[1:3])
        return outputs

    def single(self, problems: Problems, b: int) -> NonlinearFit:
        """Fit problem b by `nls`."""
        parts: dict[str, Any] = problems.one(b)
        start, lower, upper = self.box.of(b)
        values = dict(zip(self.all_names, self.model_of(b).arguments(start), strict=True))
        options: dict[str, Any] = self.options._asdict()
        tuning = self.options.tuning
        options["tuning"] = tuning[0] if len(tuning) == 1 else tuning or None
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
            starts=self.box.others_of(b) or None,
            **options,
        )

    def influence_model(self, measures: Measures) -> BatchModel:
        """Return how the deletion diagnostics are made."""
        objective, df = measures.objective, measures.n_obs - measures.rank
        if self.options.loss == "poisson":
            definitions = generalised(studentised=False)
            return BatchModel(definitions, measures.variance, losses.poisson_rule(), row_step)
        if self.options.is_robust:
            return BatchModel(ROBUST, objective**2, robust_rule(self.options.loss), row_step)
        return BatchModel(
            ONE_STEP, objective / np.where(df > 0, df, np.nan), squares_rule, row_step
        )

    def _tape_layout(self, problems: Problems) -> Layout:
        """Return the columns of the lanes' data: those of J, and then the problems' own."""
        return Layout(p=len(self.names), columns=len(self.names) + problems.columns)

    def lane_rows(self, problems: Problems, request: OutputSpec) -> int:
        assert self.trace
        if request.wanted != NOTHING_MORE:
            return 0
        return 2 * ROOM // (WIDTH * self.trace.program.scalar_column(self._tape_layout(problems)))

    def lane_worker(self, problems: Problems, rows: int, job: Job) -> Worker:
        """Return the kernel that fits a vector of problems at once, with the tape in its data."""
        assert self.trace
        p, program, layout = len(self.names), self.trace.program, self._tape_layout(problems)
        layout.stride = stride_for(rows)
        scalars, curves = program.scalar_column(layout) * layout.stride, self._curves()
        lanes = new_lanes(problems, Plan(p, p, layout.stride), scalars + program.scalars * WIDTH)
        steps = len(program.scalar_steps), len(program.row_steps)
        places = scalars, layout.columns + LOW, layout.columns + RESPONSE
        tape = bundle(
            LaneTape, _assemble(program, p, layout.columns, layout.stride), *steps, *places
        )
        known = np.repeat([*[1.0] * p, *self.trace.constants, *program.numbers], WIDTH)
        np.asarray(lanes.data)[scalars + p * WIDTH :][: len(known)] = known
        if self.options.is_robust:
            robust = robust_curves.for_lanes(self.options)
            return calling(fit_robust_curve_lanes, job, lanes, curves, tape, *robust)
        return calling(fit_curve_lanes, job, lanes, curves, tape)

    def worker(self, problems: Problems, job: Job) -> Worker:
        return calling(fit_curves, job, self._curves(), self._fitting(problems, job))

    def tiers(self, problems: Problems, request: OutputSpec) -> list[Tier]:
        first, *rest = super().tiers(problems, request)
        if not (self.options.is_robust and first.lane_rows):
            return [first, *rest]
        # A robust fit takes many steps, and after its first few the lanes can take the rest.
        points = np.empty((problems.count, len(self.names)))
        ahead = self.but(box=self.box._replace(start=points))

        def begin(job: Job) -> Worker:
            own = self._curves(), self._fitting(problems, job), points
            return calling(take_first_round, job, *own)

        lanes = in_lanes(problems, first.lane_rows, ahead.lane_worker, self.cost)
        return [first, Tier(begin, self.cost), *lanes, *rest]

    def _curves(self) -> Curves:
        """Return the starts, bounds and options as the kernels take them."""
        options, box = self.options, self.box
        tol = float(options.tolerances[0])
        own = [self.varying[j] for j in sorted(self.varying)]
        return bundle(
            Curves,
            *map(to_points, box),
            box.others.shape[1],
            bundle(Points, np.stack(own, axis=1, dtype=np.float64) if own else _RETRIES, len(own)),
            _RETRIES,
            len(RETRIES),
            len(self.names) - self.n_held,
            self.factors,
            tol,
            max(tol, losses.COVARIANCE_TOLERANCE),
            int(self.max_steps),
            options.loss == "poisson",
            options.absolute_sigma,
        )

    def _fitting(self, problems: Problems, job: Job) -> Fitting:
        """Return one thread's state and passes, for rows in the job's buffer."""
        assert self.trace
        parts, trace = buffer_parts(problems, job), self.trace
        x = parts.get("x") or Columns.from_blocks("x", parts["y"].rows)
        captured = vectors(parts["captured"]) if "captured" in parts else []
        rows = MemoryRows(x, parts["y"], parts.get("weights"))
        fit = Marquardt(rows, trace.program, len(self.names), trace.constants, captured)
        # Least squares takes any response, so its check is a stand-in that is never run.
        check_response = squares = fit.passes(None)[TRY]
        if self.options.loss == "poisson" and self.max_steps != EVALUATE:
            fit.rule, fit.rule_controls.sees_residual = losses.poisson_rule(), 0
            check_response = Step(response.response_step("poisson"), 0, size=response.SUMS)
        jobs = fit.passes(fit.rule)[QR_PASS].job, squares.job, check_response.job
        state = fit.state
        machine = new_machine(fit.rows, state.copy(), [])
        robust = robust_curves.NOT_ROBUST
        if self.options.is_robust and self.max_steps != EVALUATE:
            robust = robust_curves.for_loop(self.options, fit, self.known)
        return bundle(Fitting, machine, *jobs, state, state.copy(), len(state), robust)


@lru_cache(maxsize=128)
def _assemble(program: Program, p: int, columns: int, stride: int) -> Array:
    """Return a program's instructions for lanes, which every thread and every run would repeat."""
    return program.assemble(Layout(p=p, columns=columns, stride=stride))


def _is_faithful_near(curve: Curve, start: list[float]) -> bool:
    """Return whether the tape agrees with real calls at a start, and at a point beside it.

    The start may be at zero, where a term that the tape lacked would vanish.
    """
    fit = curve.new_fit()
    for point in start, [(1 + NUDGE) * value or NUDGE for value in start]:
        fit.point[:] = point
        fit.factorise()
        if not is_faithful(curve, fit):
            return False
    return True
