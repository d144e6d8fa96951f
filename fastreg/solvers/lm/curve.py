"""A model with its data, and the search for its best parameters."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastreg_kernels.irls import state as irls
from fastreg_kernels.linear import rows as outputs
from fastreg_kernels.linear.factor import DONE
from fastreg_kernels.nonlinear.loop import INVALID, TRY

from ...data.columns import Array
from ...support.errors import BadStartError
from ...tape.model import Model, Predictors, Trace, agree_in_blocks, rows_to_check
from ...tape.program import given_columns
from ...tape.symbols import Untraceable
from .calls import Calls
from .driver import CurveData, Marquardt

#: By default, with a tape and with Python calls, where each further digit costs p + 1 of them.
TOLERANCES = (1e-18, 1e-13)
#: For few rows, the share of the objective left to gain at which R gives the covariance.
NEAR = 1e-16
#: A sample of one row in this many gives the start, if there are enough rows, up to a size.
_SPACING, _LEAST_ROWS, _MOST_SAMPLED = 24, 40_000, 50_000
#: It is not trusted past this leverage, or this change in the log of a Jacobian column's size.
_MOST_LEVERAGE, _MOST_GROWTH = 0.1, 0.3
#: Columns from differences that are dependent to within this have no separate estimates.
_DEPENDENT = 3e-7
#: First trust radii for further tries, when a fit ends badly.
OTHER_RADII = (0.1, 10.0)
#: From here on, no array with a value for each row is made if that can be helped.
MANY_ROWS = 1 << 19
_NO_ROWS, _ALL = np.empty(0), slice(None)

#: Iterates from `fit.point` with a tolerance and a most steps, and returns why it stopped.
Minimiser = Callable[[Marquardt, float, int], int]


class Curve(NamedTuple):
    model: Model
    x: Predictors
    rows: CurveData
    bounds: tuple[Sequence[float], Sequence[float]] | None
    trace: Trace | None = None

    def new_fit(self) -> Marquardt:
        """With the tape if there is one, and else with Python calls."""
        p, trace = len(self.model.names), self.trace
        if trace:
            fit = Marquardt(self.rows, trace.program, p, trace.constants, trace.captured)
        else:
            calls = Calls(self.model, self.x.real(), len(self.rows.y))
            program = given_columns(p, len(self.rows.predictors))
            fit = Marquardt(self.rows, program, p, (), [calls.columns.T])
            fit.supply, fit.controls.lazy_jacobian = calls, 1
            if self.model.jac is None:
                fit.controls.rank_tolerance = _DEPENDENT
        if self.bounds:
            lower, upper = fit.bounds
            (lower[:], upper[:]), fit.bounded = self.bounds, True
        return fit

    def without_rows(self) -> "Curve":
        """Return the curve with no data, and with no function if it has a tape."""
        model = self.model._replace(function=None, jac=None) if self.trace else self.model
        x = Predictors([_NO_ROWS] * len(self.x.columns), self.x.pack, None, self.x.reader)
        return Curve(model, x, CurveData(_NO_ROWS, (), None, False), self.bounds, self.trace)

    def for_new_rows(self, point: Array) -> "Curve":
        """Return enough of a fitted curve to evaluate it, and no other curve, at new rows."""
        if self.trace and self.trace.general:
            return self.without_rows()
        from ...intake.curves.other_rows import for_new_rows, is_by_row  # It imports pandas.

        given = self.model, self.x.real(), len(self.rows.y), point
        if is_by_row(*given):
            return self._replace(trace=None).without_rows()
        if self.trace and self.trace.reads_only_x:
            return self.without_rows()
        return self._replace(model=for_new_rows(*given), trace=None).without_rows()


class Found(NamedTuple):
    curve: Curve
    fit: Marquardt
    outcome: int
    why_not_compiled: str | None


def least_squares(fit: Marquardt, tol: float, max_steps: int) -> int:
    """A `Minimiser`. Passes over many rows or through Python are dear, so R may lag further."""
    near = 1e-8 if fit.supply else 1e-11 if fit.source.x.rows > 1000 else NEAR
    return fit.run(tol, max(tol, near), max_steps)


def search(
    curve: Curve,
    starts: Sequence[Sequence[float]],
    minimise: Minimiser,
    tols: tuple[float, float],
    max_steps: int,
) -> Found:
    """By the tape if the model has one and it proves right, and else by Python calls.

    `tols` has a tolerance for each way.
    """
    with np.errstate(all="ignore"):  # Trial steps may leave the model's domain.
        try:
            traced = Curve(*curve[:4], curve.model.trace(curve.x, len(curve.rows.y)))
        except Untraceable as failure:
            reason = str(failure)
        else:
            fit = traced.new_fit()
            outcome = _from_sample(fit, starts, minimise, tols[0], max_steps)
            if outcome != DONE:
                outcome = _best(fit, starts, minimise, tols[0], max_steps)
            if outcome == INVALID:
                reason = "has a derivative that is not finite at the start"
            elif is_faithful(traced, fit):
                return Found(traced, fit, outcome, None)
            else:
                reason = "gives other values when it is traced"
        fit = curve.new_fit()
        return Found(curve, fit, _best(fit, starts, minimise, tols[1], max_steps), reason)


def is_faithful(curve: Curve, fit: Marquardt) -> bool:
    """Compare the tape with a real call at the answer.

    A term that the tape lacks could vanish there, if its parameter has stayed at zero or on a
    bound. So such parameters are moved for a second comparison.
    """
    if not _agrees(curve, fit):
        return False
    if not fit.bounded and fit.rank == len(fit.point):
        return True
    point, (lower, upper) = fit.point.copy(), fit.bounds
    idle = (fit.norms == 0) | (point == lower) | (point == upper)
    if not idle.any():
        return True
    step = np.minimum(np.where(point == 0, 1.0, np.abs(point)), upper - lower) * 0.137
    fit.point[idle] = np.where(point + step <= upper, point + step, point - step)[idle]
    fit.point[:] = np.clip(fit.point, lower, upper)
    faithful = _agrees(curve, fit)
    fit.point[:] = point
    fit.refresh(TRY)
    return faithful


def _agrees(curve: Curve, fit: Marquardt) -> bool:
    assert curve.trace
    count, weights = len(curve.rows.y), curve.rows.weights
    traced: list[tuple[slice, Array]] = []
    rows = rows_to_check(curve.trace, count)
    if rows and not fit.is_represented(rows.step):  # They miss a rare level or a narrow peak.
        rows = None
    if rows:
        traced = [(_ALL, fit.spaced_values(outputs.FITTED, rows.step))]
        count, weights = len(traced[0][1]), None if weights is None else weights[rows]
    elif count < MANY_ROWS:
        traced = [(_ALL, fit.values(outputs.FITTED))]
    try:
        real = curve.model.call(curve.x.real(rows), fit.point, count)
    except Exception:  # A fault of the model's own shows again when it is fitted by calls.
        return False
    if agree_in_blocks(real, traced or fit.value_blocks(outputs.FITTED), weights, 0.0):
        return True
    slack = _rounding(fit)
    return agree_in_blocks(real, traced or fit.value_blocks(outputs.FITTED), weights, slack)


def _rounding(fit: Marquardt) -> float:
    """A generous limit for that in a fitted value. It is large if the model's terms cancel."""
    if not fit.rule_controls.sees_residual:
        return 0.0
    weight = fit.rows.peaks()[1]
    share = fit.controls.rounding_floor / (fit.total[irls.USED] * weight * fit.weight_scale)
    return 100 * np.sqrt(share) / fit.scales[-1] if share < np.inf else 0.0


def _from_sample(
    fit: Marquardt,
    starts: Sequence[Sequence[float]],
    minimise: Minimiser,
    tol: float,
    max_steps: int,
) -> int:
    """Do most of the steps on a sample. Anything but DONE means that it could not be trusted."""
    rows, p = len(fit.rows.y), fit.layout.p
    if rows < _LEAST_ROWS or rows < 100 * _SPACING * p:
        return INVALID
    spacing = max(_SPACING, rows // _MOST_SAMPLED)
    picks = np.arange(0, rows - spacing + 1, spacing)
    picks += np.random.default_rng(0).integers(spacing, size=len(picks))  # x may be a grid
    small = fit.on_rows(fit.rows.subset(picks), [array[picks] for array in fit.more])
    if not fit_sample(small, starts, minimise, max_steps):
        return INVALID
    fit.take_settings(small)
    fit.point[:] = starts[0]
    fit.refresh(TRY)
    if not fit.loss(fit.rule) < math.inf:  # The start must be valid in the other rows too.
        return INVALID
    return from_small(fit, small, len(picks), minimise, tol, max_steps)


def fit_sample(
    small: Marquardt, starts: Sequence[Sequence[float]], minimise: Minimiser, max_steps: int
) -> bool:
    """Says whether its end will do as a start."""
    if not all(_is_broad(small, start) for start in starts):
        return False
    return _ended_well(small, _best(small, starts, minimise, 1e-7, max_steps))


def from_small(
    fit: Marquardt, small: Marquardt, sampled: int, minimise: Minimiser, tol: float, max_steps: int
) -> int:
    """Go on from the fit to a sample of that many rows."""
    rows, p = fit.source.x.rows, fit.layout.p
    fit.take_settings(small)
    outcome = minimise(fit, tol, max_steps)
    # A feature that the sample missed shows as a gain far beyond its noise, and one that it made
    # out of noise as a change in the Jacobian.
    objective, gain = fit.controls.objective, fit.controls.first_decrement
    expected = gain <= 30 * p * objective / sampled + 1e10 * fit.controls.noise
    growth = fit.norms / small.norms * math.sqrt(sampled / rows)
    steady = (np.abs(np.log(growth)) < _MOST_GROWTH).all()
    return outcome if expected and steady and fit.rank == p else INVALID


def _is_broad(fit: Marquardt, start: Sequence[float]) -> bool:
    """Whether no parameter rests on a few rows at this start, as those of a narrow peak would."""
    fit.point[:] = start
    if fit.run(1.0, 1.0, 0) == INVALID:
        return False
    leverage = fit.tangent(1.0, None, True).rows(fit.source, outputs.LEVERAGE).leverage
    return not (leverage > _MOST_LEVERAGE).any()


def _best(
    fit: Marquardt,
    starts: Sequence[Sequence[float]],
    minimise: Minimiser,
    tol: float,
    max_steps: int,
) -> int:
    """Leave `fit` at the best end of any start. The first start must be valid."""
    fit.point[:] = starts[0]
    outcome = minimise(fit, tol, max_steps)
    ended_well = _ended_well(fit, outcome)
    in_range = 1e-80 < fit.total[irls.SIZE] < 1e80 and min(fit.norms.tolist()) > 1e-120
    if not (ended_well and in_range) and _rescale(fit, starts[0]):
        fit.point[:] = starts[0]
        outcome = minimise(fit, tol, max_steps)
        ended_well = _ended_well(fit, outcome)
    if outcome == INVALID or (ended_well and len(starts) == 1):
        return outcome
    tries = [(start, 1.0) for start in starts[1:]]
    if not ended_well and fit.controls.steps <= max_steps:
        tries += [(starts[0], radius) for radius in OTHER_RADII]
    best = fit.merit(), outcome, fit.state.copy()
    for start, radius in tries:
        fit.point[:], fit.controls.initial_radius = start, radius
        outcome = minimise(fit, tol, max_steps)
        margin = 1e-9 if outcome == DONE and best[1] != DONE else -1e-9
        if outcome != INVALID and fit.merit() < best[0] * (1 + margin):
            best = fit.merit(), outcome, fit.state.copy()
    fit.state[:], fit.controls.initial_radius = best[2], 1
    return best[1]


def _ended_well(fit: Marquardt, outcome: int) -> bool:
    return outcome == DONE and fit.rank == fit.layout.p


def _rescale(fit: Marquardt, start: Sequence[float]) -> bool:
    """Scale by powers of two if squares cannot hold y, the weights or a parameter."""

    def exponent(peak: float) -> int:
        found = math.frexp(peak)[1]
        return found & -2 if abs(found) > 60 else 0

    y = weight = 0
    if fit.rule_controls.sees_residual:  # Counts have no units.
        y, weight = map(exponent, fit.rows.peaks())
    own = [exponent(value) for value in start]
    if not (y or weight or any(own)):
        return False
    fit.scales[:] = np.ldexp(1.0, np.clip(np.array([*own, 0]) - y, -1022, 1022))
    fit.weight_scale = math.ldexp(1.0, min(-weight, 1022))
    return True


def raise_invalid_start(found: Found, start: Sequence[float], positive: bool) -> None:
    """Say where the model fails. The data themselves must have been checked."""
    values, rows, names = found.fit.more[0], found.curve.rows, found.curve.model.names
    used = np.ones(len(values), bool) if rows.weights is None else rows.weights > 0
    for data in (rows.y, *rows.predictors):
        used &= ~np.isnan(data)
    where = ", ".join(f"{name}={value:g}" for name, value in zip(names, start, strict=True))
    bad = ~np.isfinite(values) & used[:, None]
    if positive:
        bad[:, 0] |= ((values[:, 0] < 0) | ((values[:, 0] == 0) & (rows.y > 0))) & used
    if not bad.any():
        raise BadStartError(f"the squared residuals overflow at start ({where})")
    column, row = divmod(int(bad.T.argmax()), len(values))
    if column:
        fault = f"no finite derivative in {names[column - 1]!r}"
        raise BadStartError(f"model has {fault} at start ({where}), in row {row}")
    need = "positive" if positive and np.isfinite(values[row, 0]) else "finite"
    raise BadStartError(
        f"model must be {need} at start ({where}), but is {values[row, 0]} in row {row}"
    )
