"""The search for a curve's best parameters, by its tape or by calls, from one or more starts."""

import math
import operator
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, NoReturn

import numpy as np

from fastreg_kernels.linear.factor import DONE
from fastreg_kernels.linear.rows import FITTED
from fastreg_kernels.nonlinear.loop import EXHAUSTED, INVALID, STALLED, TRY
from fastreg_kernels.nonlinear.review import SLOW

from ...data.columns import Array
from ...support.errors import BadStartError
from ...support.frozen import quiet
from ...tape.convolutions import Convolution
from ...tape.symbols import Untraceable
from . import chunked
from .convolved import in_stages
from .curve import Curve, is_faithful
from .driver import Marquardt
from .losses import Minimiser, poisson_rule
from .tape_rows import response

Starts = Sequence[Sequence[float]]

#: The default `tol` with a tape, and with Python calls, where each further digit costs p + 1 calls.
TOLERANCES = (1e-18, 1e-13)
#: A sample of one row in this many gives the start, if there are enough rows, up to a size.
_SPACING, _LEAST_ROWS, _MOST_SAMPLED = 24, 40_000, 25_000
#: So many rows show roughly where a curve lies.
_FEW_SAMPLED = 2000
#: A sample is not trusted past this leverage, or this change in the log of a column of J's size.
_MOST_LEVERAGE, _MOST_GROWTH = 0.1, 0.3
_NO_DERIVATIVE = "has a derivative that is not finite at the start"


class Retry(NamedTuple):
    """A further try of a fit that has ended badly."""

    #: What multiplies the start.
    shrink: float
    #: The first trust radius.
    radius: float
    #: Whether the trust region limits relative changes. Such a try is a last resort.
    relative: bool


_PLAIN = Retry(1.0, 1.0, False)
#: Moré's scaling lets a parameter that has little effect run off to infinity, which a limit on
#: relative changes prevents. A start that is too large saturates a model, so smaller ones follow.
RETRIES = (
    Retry(1.0, 0.1, False),
    Retry(1.0, 10.0, False),
    Retry(1.0, 0.1, True),
    Retry(2.0**-4, 0.1, True),
    Retry(2.0**-8, 0.1, True),
)


class SearchEnd(NamedTuple):
    """The end of a search."""

    #: With its tape, if that was used.
    curve: Curve
    fit: Marquardt
    #: The kernels' code for why it stopped.
    outcome: int
    why_not_compiled: str | None


class _SampleFit(NamedTuple):
    """What carries over from a fit to a sample. See `Marquardt`."""

    settings: Array
    norms: Array
    rows: int


@quiet()  # Trial steps may leave the model's domain.
def search(
    curve: Curve, starts: Starts, minimise: Minimiser, tols: tuple[float, float], max_steps: int
) -> SearchEnd:
    """Fit by the model's tape if it has one that proves right, and otherwise by Python calls.

    `tols` has a tolerance for each way. Only rows in memory can be fitted by calls.
    """
    rows = curve.rows
    if rows.costs.fetch:
        return _search_chunks(curve, starts, minimise, tols[0], max_steps)
    if curve.x_errors:
        starts = _with_exact_x(curve, starts, minimise)
    stages: list[Convolution] = []
    try:
        traced = curve.traced(stages)
    except Untraceable as failure:
        reason = str(failure)
    else:
        fit = (in_stages(traced, stages) if stages else traced).new_fit()
        outcome = _solve(None if stages else traced, fit, starts, minimise, tols[0], max_steps)
        if outcome != INVALID and is_faithful(traced, fit):
            return SearchEnd(curve if stages else traced, fit, outcome, None)
        reason = _NO_DERIVATIVE if outcome == INVALID else "gives other values when it is traced"
    fit = curve.new_fit()
    outcome = _solve(curve if curve.x_errors else None, fit, starts, minimise, tols[1], max_steps)
    return SearchEnd(curve, fit, outcome, reason)


def _solve(
    by_row: Curve | None,
    fit: Marquardt,
    starts: Starts,
    minimise: Minimiser,
    tol: float,
    max_steps: int,
) -> int:
    """Do as `best_of` does, but from a sample if the curve goes `by_row` and has many of them."""
    if by_row and by_row.rows.x.rows >= _LEAST_ROWS:
        with suppress(*() if by_row.trace else [Exception]):  # It shows again on all the rows.
            if _from_own_sample(by_row, fit, starts, minimise, tol, max_steps) == DONE:
                return DONE
    return best_of(fit, starts, minimise, tol, max_steps)


def _with_exact_x(curve: Curve, starts: Starts, minimise: Minimiser) -> Starts:
    """Return the starts, and then where the first leads if x is exact.

    From a poor start, errors in x can turn a line vertical, or put rows across a peak.
    """
    rows = curve.rows.x.rows
    with suppress(Untraceable):
        curve = curve._replace(trace=curve.model.trace(curve.x, rows))
    if rows >= _LEAST_ROWS:
        curve = curve.subset(np.arange(0, rows, rows // _FEW_SAMPLED | 1))
    fit = curve._replace(x_errors=()).new_fit()
    with suppress(*() if curve.trace else [Exception]):  # It shows again on all the rows.
        if _ended_well(fit, best_of(fit, starts[:1], minimise, 1e-4, SLOW)):
            return [*starts, fit.point.tolist()]
    return starts


def _search_chunks(
    curve: Curve, starts: Starts, minimise: Minimiser, tol: float, max_steps: int
) -> SearchEnd:
    """Fit by the tape, from the sample that the first pass draws, or raise."""
    model, rows = curve.model, curve.rows
    curve = curve._replace(x=chunked.as_model_takes(curve))
    try:
        trace = model.trace(curve.x, rows.head.x.rows)
    except Untraceable as failure:  # A real call shows any fault of the model's own.
        model.call(curve.x.real(), np.ones(len(model.names)), rows.head.x.rows)
        raise chunked.untraceable(str(failure)) from None
    curve = chunked.prepare(curve._replace(trace=trace), starts[0])
    fit, outcome = curve.new_fit(), INVALID
    work = curve.by_chunk(partial(_fit_sample, starts, minimise, max_steps))
    if rows.sample_spacing(_SPACING) > 1 and (sample := rows.on_sample(work)):
        outcome = _from_sample(fit, sample, minimise, tol, max_steps)
    if not (is_sample_enough := outcome == DONE):
        outcome = best_of(fit, starts, minimise, tol, max_steps)
    if outcome == INVALID:
        rows.map_reduce(curve.by_chunk(partial(_check_start, starts[0], minimise)), operator.and_)
        raise chunked.untraceable(_NO_DERIVATIVE)
    chunked.check_tape(curve, fit, is_sample_enough)
    rows.release()
    return SearchEnd(curve, fit, outcome, None)


def _from_own_sample(
    curve: Curve, fit: Marquardt, starts: Starts, minimise: Minimiser, tol: float, max_steps: int
) -> int:
    """Take most steps on a sample of rows in memory. Anything but DONE means that it failed."""
    rows = curve.rows.x.rows
    if rows < 100 * _SPACING * fit.layout.p:
        return INVALID
    spacing = max(_SPACING, rows // _MOST_SAMPLED)
    picks = np.arange(0, rows - spacing + 1, spacing)
    picks += np.random.default_rng(0).integers(spacing, size=len(picks))  # x may be a grid.
    if not (sample := _fit_sample(starts, minimise, max_steps, curve.subset(picks))):
        return INVALID
    # The start must be valid in the other rows too. With errors in x, that pass costs too much.
    if not curve.x_errors:
        fit.settings[:], fit.point[:] = sample.settings, starts[0]
        fit.refresh(TRY)
        if not fit.loss(None if fit.rule_controls.sees_residual else poisson_rule()) < math.inf:
            return INVALID
    return _from_sample(fit, sample, minimise, tol, max_steps)


def _fit_sample(
    starts: Starts, minimise: Minimiser, max_steps: int, sample: Curve
) -> _SampleFit | None:
    """Return the fit to a sample, or None unless its end will do as a start."""
    fit = sample.new_fit()
    if not all(_has_low_leverage(fit, start) for start in starts):
        return None
    if not _ended_well(fit, best_of(fit, starts, minimise, 1e-7, max_steps)):
        return None
    return _SampleFit(fit.settings, fit.norms, sample.rows.x.rows)


def _from_sample(
    fit: Marquardt, sample: _SampleFit, minimise: Minimiser, tol: float, max_steps: int
) -> int:
    """Go on from a sample's fit. The outcome is INVALID if the other rows disagree with it."""
    rows, p = fit.rows.x.rows, fit.layout.p
    fit.settings[:] = sample.settings
    outcome = minimise(fit, tol, max_steps)
    # A feature that the sample missed shows as a gain far beyond its noise, and one that it made
    # out of noise as a change in the Jacobian.
    objective, gain = fit.controls.objective, fit.controls.first_decrement
    expected = gain <= 30 * p * objective / sample.rows + 1e10 * fit.controls.noise
    growth = fit.norms / sample.norms * math.sqrt(sample.rows / rows)
    steady = (np.abs(np.log(growth)) < _MOST_GROWTH).all()
    return outcome if expected and steady and fit.rank == p else INVALID


def _has_low_leverage(fit: Marquardt, start: Sequence[float]) -> bool:
    """Return whether no parameter rests on a few rows at this start, as a narrow peak's would."""
    fit.point[:] = start
    if not fit.factorise():
        return False
    tangent = fit.tangent().shifted(1.0) if fit.program.shifting else fit.tangent()
    return not (tangent.leverage(fit.rows) > _MOST_LEVERAGE).any()


def best_of(fit: Marquardt, starts: Starts, minimise: Minimiser, tol: float, max_steps: int) -> int:
    """Leave `fit` at the best end of any start, and return its outcome.

    The first start must be valid. If it ends badly, it is tried again in the ways of `RETRIES`.
    """
    fit.point[:] = starts[0]
    outcome = minimise(fit, tol, max_steps)
    ended_well = _ended_well(fit, outcome)
    if not (ended_well and fit.is_in_range()) and _rescale(fit, starts[0]):
        fit.point[:] = starts[0]
        outcome = minimise(fit, tol, max_steps)
        ended_well = _ended_well(fit, outcome)
    if outcome == INVALID or (ended_well and len(starts) == 1):
        return outcome
    tries, controls = [(start, _PLAIN) for start in starts[1:]], fit.controls
    if not ended_well:  # A small `max_steps` is a wish to stop early.
        stopped, slow = controls.steps <= max_steps, max_steps > SLOW
        tries += [(starts[0], retry) for retry in RETRIES if stopped or (slow and retry.relative)]
    best_merit, best_outcome, best_state = fit.merit(), outcome, fit.state.copy()
    for start, (shrink, radius, relative) in tries:
        if relative and best_outcome == DONE:
            break
        fit.point[:] = start if shrink == 1 else np.clip(np.multiply(shrink, start), *fit.bounds)
        controls.initial_radius, controls.relative_scaling = radius, relative
        outcome = minimise(fit, tol, max_steps)
        if relative and outcome == EXHAUSTED:  # A last resort has few steps, whatever is allowed.
            outcome = STALLED
        margin = 1e-9 if outcome == DONE and best_outcome != DONE else -1e-9
        if outcome != INVALID and (merit := fit.merit()) < best_merit * (1 + margin):
            best_merit, best_outcome, best_state = merit, outcome, fit.state.copy()
    fit.state[:], controls.initial_radius, controls.relative_scaling = best_state, 1, 0
    return best_outcome


def _ended_well(fit: Marquardt, outcome: int) -> bool:
    return outcome == DONE and fit.rank == len(fit.point)


def _rescale(fit: Marquardt, start: Sequence[float]) -> bool:
    """Scale by powers of two if y, a weight or a parameter is extreme, and return whether so."""

    def exponent(peak: float) -> int:
        found = math.frexp(peak)[1]
        return found & -2 if abs(found) > 60 else 0

    y = weight = 0
    if fit.rule_controls.sees_residual:  # Counts have no units.
        peak, heaviest = fit.peaks()
        if not (peak or fit.totals or fit.is_in_range()):  # The model is its own residuals.
            end, fit.point[:] = fit.point.copy(), start
            # Large ones may just mean a poor start, beside which a poor end would pass for zero.
            peak, fit.point[:] = min(np.abs(fit.values(FITTED)).max(), 1.0), end
            fit.refresh(TRY)
        y, weight = exponent(peak), exponent(heaviest)
    own = [exponent(value) for value in start]
    if not (y or weight or any(own)):
        return False
    fit.scales[:] = np.ldexp(1.0, np.clip(np.array([*own, 0]) - y, -1022, 1022))
    fit.weight_scale = math.ldexp(1.0, min(-weight, 1022))
    return True


def _check_start(start: Sequence[float], minimise: Minimiser, curve: Curve) -> bool:
    """Raise if the model fails at the start on these rows. Python calls show where it does."""
    curve = curve._replace(trace=None)
    fit = curve.new_fit()
    fit.point[:] = start
    if minimise(fit, 1.0, 0) == INVALID:
        raise_invalid_start(curve, fit, start)
    return True


def raise_invalid_start(curve: Curve, fit: Marquardt, start: Sequence[float]) -> NoReturn:
    """Raise for a bad value in the data, or else say where a fit by calls failed at its start."""
    curve.rows.raise_fault(curve.rows.drop)
    values, names, used = fit.captured[0], curve.model.names, curve.rows.used()
    where = ", ".join(f"{name}={value:g}" for name, value in zip(names, start, strict=True))
    bad = ~np.isfinite(values) & used[:, None]
    if positive := not fit.rule_controls.sees_residual:  # The model is the mean of counts.
        counted = response(curve.rows) > 0
        bad[:, 0] |= ((values[:, 0] < 0) | ((values[:, 0] == 0) & counted)) & used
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
