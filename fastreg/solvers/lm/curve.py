"""A model with its rows, and the check of its tape against real calls."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastreg_kernels.linear.rows import FITTED
from fastreg_kernels.nonlinear.loop import TRY

from ...data.columns import Array, Columns
from ...intake.curves.predictors import like, vectors
from ...rows.base import Rows
from ...support.frozen import quiet
from ...tape.convolutions import Convolution
from ...tape.model import Model, Predictors, Trace, agree_in_blocks, rows_to_check
from ...tape.program import compile_tape, given_columns
from .calls import PythonCalls
from .driver import Marquardt
from .shifted_calls import ShiftedCalls
from .tape_rows import Totals, take_rows, weights_of, without_response

T = TypeVar("T")

#: Columns from differences that are dependent to within this have no separate estimates.
DEPENDENT_DIFFERENCES = 3e-7
#: From here on, no array with a value for each row is made if that can be helped.
MANY_ROWS = 1 << 19
#: An arbitrary value for a parameter that should be neither zero nor round.
NUDGE = 0.137
_ALL = slice(None)
_NO_ROWS = without_response(Columns.from_blocks("x", 0))


class Curve(NamedTuple):
    """A nonlinear problem. If its rows come in chunks, `x` holds only their head."""

    model: Model
    x: Predictors
    rows: Rows
    bounds: tuple[Sequence[float], Sequence[float]] | None = None
    #: None if the model is called in Python.
    trace: Trace | None = None
    #: None unless a pass has found them in advance.
    totals: Totals | None = None
    #: The standard deviations of each predictor's errors, at a weight of 1, unless x is exact.
    x_errors: Sequence[Array] = ()

    def new_fit(self) -> Marquardt:
        """Return a fit that runs the tape if there is one, and otherwise calls the model."""
        p, rows, trace = len(self.model.names), self.rows, self.trace
        if trace:
            program, inputs = trace.program, trace.captured
            if errors := self.x_errors:
                program = compile_tape(*program.source, len(trace.constants), len(errors))
                inputs = [*inputs, *errors]
            fit = Marquardt(rows, program, p, trace.constants, inputs, self.totals)
        else:
            calls, inputs = self._calls()
            program = given_columns(p, rows.x.count, bool(self.x_errors))
            fit = Marquardt(rows, program, p, (), [calls.columns.T, *inputs])
            fit.supply, fit.controls.lazy_jacobian = calls, 1
            if self.model.jac is None:
                fit.controls.rank_tolerance = DEPENDENT_DIFFERENCES
        if self.bounds:
            lower, upper = fit.bounds
            (lower[:], upper[:]), fit.bounded = self.bounds, True
        return fit

    def _calls(self) -> tuple[PythonCalls, list[Array]]:
        """Return what calls the model, with the further inputs that errors in x need."""
        if not self.x_errors:
            return PythonCalls(self.model, self.x.real(), self.rows.x.rows), []
        calls = ShiftedCalls(self.model, self.x, self.rows, self.x_errors)
        return calls, [*(part.T for part in calls.tangent), *self.x_errors]

    def traced(self, stages: list[Convolution]) -> "Curve":
        """Return the curve with its tape, or raise. `stages` is as for `Model.trace`."""
        trace = self.model.trace(self.x, self.rows.x.rows, stages, bool(self.x_errors))
        return Curve(self.model, self.x, self.rows, self.bounds, trace, None, self.x_errors)

    def subset(self, picks: Array) -> "Curve":
        """Return the curve at some rows.

        A model that Python calls still gets all of x, unless x has errors. Then it must treat each
        row alone in any case.
        """
        rows, trace, model, x = take_rows(self.rows, picks), self.trace, self.model, self.x
        if trace:
            trace = trace._replace(captured=[array[picks] for array in trace.captured])
        elif self.x_errors:
            rows.x.names, rows.x.library = self.rows.x.names, self.rows.x.library
            x = like(x._replace(units=None), rows.x)[0]
        if trace or self.x_errors:
            errors = [array[picks] for array in self.x_errors]
            return self._replace(x=x, rows=rows, trace=trace, x_errors=errors)

        def function(*arguments: Any) -> Array:
            return np.broadcast_to(np.ravel(model.function(*arguments)), self.rows.x.rows)[picks]

        return self._replace(rows=rows, model=model._replace(function=function, jac=None))

    def by_chunk(self, work: Callable[["Curve"], T]) -> Callable[[Rows], T]:
        """Return a picklable function that gives `work` this curve on one chunk."""
        return partial(_on_chunk, self._without_rows(self.model), work)

    def for_new_rows(self, point: Array) -> "Curve":
        """Return enough of a fitted curve to evaluate it, and no other curve, at new rows."""
        model, trace = self.model, self.trace
        if not (trace and trace.general):
            from ...intake.curves.other_rows import for_new_rows, is_by_row  # It needs pandas.

            given = model, self.x.real(), self.rows.x.rows, point
            if is_by_row(*given):
                return self._replace(trace=None)._without_rows(model)
            if not (trace and trace.reads_only_x):
                return self._replace(trace=None)._without_rows(for_new_rows(*given))
        return self._without_rows(model._replace(function=None, jac=None))

    def _without_rows(self, model: Model) -> "Curve":
        return Curve(model, self.x.without_rows(), _NO_ROWS, self.bounds, self.trace)


def _on_chunk(curve: Curve, work: Callable[[Curve], T], chunk: Rows) -> T:
    with quiet():
        return work(curve._replace(x=curve.x._replace(columns=vectors(chunk.x)), rows=chunk))


def is_faithful(curve: Curve, fit: Marquardt) -> bool:
    """Return whether the tape agrees with a real call at the fit's point, for rows in memory.

    A term that the tape lacks could vanish there, if its parameter has stayed at zero or on a
    bound. So such parameters are moved for a second comparison.
    """
    if not _agrees(curve, fit):
        return False
    inside = not curve.bounds or all(map(_is_between, fit.point.tolist(), *curve.bounds))
    if inside and fit.rank == len(fit.point):
        return True
    point, (lower, upper) = fit.point.copy(), fit.bounds
    idle = (fit.norms == 0) | (point == lower) | (point == upper)
    if not idle.any():
        return True
    step = np.minimum(np.where(point == 0, 1.0, np.abs(point)), upper - lower) * NUDGE
    fit.point[idle] = np.where(point + step <= upper, point + step, point - step)[idle]
    fit.point[:] = np.clip(fit.point, lower, upper)
    faithful = _agrees(curve, fit)
    fit.point[:] = point
    fit.refresh(TRY)
    return faithful


def _is_between(value: float, lower: float, upper: float) -> bool:
    return lower < value < upper


def _agrees(curve: Curve, fit: Marquardt) -> bool:
    """Return whether the tape gives the model's values, on a sample of rows if that will do."""
    assert curve.trace
    count, weights = curve.rows.x.rows, weights_of(curve.rows)
    traced: list[tuple[slice, Array]] = []
    rows = rows_to_check(curve.trace, count)
    if rows and not fit.is_represented(rows.step):  # They miss a rare level or a narrow peak.
        rows = None
    if rows:
        traced = [(_ALL, fit.spaced_values(FITTED, rows.step))]
        count, weights = len(traced[0][1]), None if weights is None else weights[rows]
    elif count < MANY_ROWS:
        traced = [(_ALL, fit.values(FITTED))]
    try:
        real = curve.model.call(curve.x.real(rows), fit.point, count)
    except Exception:  # A fault of the model's own shows again when it is fitted by calls.
        return False
    if agree_in_blocks(real, traced or fit.value_blocks(FITTED), weights, 0.0):
        return True
    return agree_in_blocks(real, traced or fit.value_blocks(FITTED), weights, _rounding(fit))


def _rounding(fit: Marquardt) -> float:
    """Return a generous bound on a fitted value's rounding, which is large if terms cancel."""
    if not fit.rule_controls.sees_residual:
        return 0.0
    share = fit.controls.rounding_floor / (fit.n_used * fit.peaks().weight * fit.weight_scale)
    return 100 * np.sqrt(share) / fit.scales[-1] if share < np.inf else 0.0
