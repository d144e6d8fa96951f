"""Nonlinear fits to chunks. The model is traced once, and its tape runs on each chunk."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from fastreg_kernels.engine.layout import MAX_HEIGHT, plan
from fastreg_kernels.jit.target import WIDTH
from fastreg_kernels.linear.factor import DONE
from fastreg_kernels.nonlinear.loop import INVALID

from ...data.columns import Array
from ...data.lazy import NeedsMemoryError
from ...intake.curves.other_rows import is_by_row
from ...intake.curves.predictors import vectors
from ...rows.base import Rows
from ...rows.chunked.rows import ChunkedRows
from ...tape.program import Program
from ...tape.symbols import Untraceable
from . import curve as curves
from .curve import Curve, Found, Minimiser
from .driver import CurveData, Marquardt, TapeRows

_OTHER_ROWS = "a model that depends on other rows, as through x.min() or len(x),"


class Totals(NamedTuple):
    """What a fit needs to know of all its rows."""

    used: int
    log_weights: float
    peaks: tuple[float, float]  # of y and the weights


class Whole(NamedTuple):
    """The data that a `CurveData` holds only the head of."""

    source: ChunkedRows
    totals: Totals

    def taped(self, program: Program, p: int) -> ChunkedRows:
        return self.source.viewed(partial(_taped, program, p, WIDTH))


def _rows_of(source: Rows) -> CurveData:
    assert source.y is not None
    weights = None if source.weights is None else vectors(source.weights)[0]
    return CurveData(vectors(source.y)[0], vectors(source.x), weights, source.drop)


def _taped(program: Program, p: int, width: int, source: Rows, _: int) -> Rows:
    """The state holds offsets into a tile, so every chunk must have tiles of one shape."""
    if width != WIDTH:
        raise ValueError(
            f"nls needs one vector width on all machines, but a worker has {64 * WIDTH} bits and "
            f"the client {64 * width}; give all the same NUMBA_CPU_NAME and NUMBA_CPU_FEATURES"
        )
    taped = TapeRows(_rows_of(source), program, p, ())
    own, read = taped.layout, taped.layout.filled - p
    taped.layout = plan(MAX_HEIGHT, p, 1, False, own.weights, False, own.drop, read, program.spare)
    taped.x, taped.y, taped.weights = source.x, source.y, source.weights
    return taped


def _totals(source: Rows) -> Totals:
    source.raise_fault(source.drop)
    rows = _rows_of(source)
    return Totals(int(np.count_nonzero(rows.used())), rows.log_weights(), rows.peaks())


def _add(a: Totals, b: Totals) -> Totals:
    y, weights = np.fmax(a.peaks, b.peaks).tolist()
    return Totals(a.used + b.used, a.log_weights + b.log_weights, (y, weights))


def to_rows(source: ChunkedRows) -> CurveData:
    """It takes a pass, which also checks the values and draws the sample."""
    source.draw_sample()
    return _rows_of(source.head)._replace(whole=Whole(source, source.map_reduce(_totals, _add)))


def _on_rows(curve: Curve, work: Callable[[Curve], Any], source: Rows) -> Any:
    rows = _rows_of(source)
    with np.errstate(all="ignore"):
        return work(curve._replace(x=curve.x._replace(columns=list(rows.predictors)), rows=rows))


def _sample_state(
    starts: Sequence[Sequence[float]], minimise: Minimiser, max_steps: int, curve: Curve
) -> tuple[Array, int] | None:
    small = curve.new_fit()
    trusted = curves.fit_sample(small, starts, minimise, max_steps)
    return (small.state, len(curve.rows.y)) if trusted else None


def _is_faithful(point: Array, controls: Array, curve: Curve) -> bool:
    fit = curve.new_fit()
    fit.point[:], fit.state[fit.layout.scale : fit.layout.shift] = point, controls
    return fit.run(1.0, 1.0, 0) == INVALID or curves.is_faithful(curve, fit)


def _check_start(start: Sequence[float], minimise: Minimiser, positive: bool, curve: Curve) -> bool:
    """By Python calls, which show where the model fails."""
    curve = curve._replace(trace=None)
    fit = curve.new_fit()
    fit.point[:] = start
    if minimise(fit, 1.0, 0) == INVALID:
        curves.raise_invalid_start(Found(curve, fit, INVALID, None), start, positive)
    return True


def _refuse(reason: str) -> NoReturn:
    raise NeedsMemoryError.of(f"a model that cannot be traced (it {reason})")


def trace(curve: Curve, start: Sequence[float]) -> Curve:
    """On the head, so that a model which will not do is refused before any pass."""
    try:
        with np.errstate(all="ignore"):
            found = curve.model.trace(curve.x, len(curve.rows.y))
    except Untraceable as failure:
        curve.model.call(curve.x.real(), np.ones(len(curve.model.names)), len(curve.rows.y))
        _refuse(str(failure))
    if found.captured:
        _refuse("uses x as a whole, and so depends on other rows, or uses an array of its own")
    point = np.where(np.equal(start, 0), 0.137, start)  # A zero could hide a term.
    if not (found.general or is_by_row(curve.model, curve.x.real(), len(curve.rows.y), point)):
        raise NeedsMemoryError.of(_OTHER_ROWS)
    return curve._replace(trace=found)


def search(
    curve: Curve,
    source: ChunkedRows,
    starts: Sequence[Sequence[float]],
    minimise: Minimiser,
    tol: float,
    max_steps: int,
    positive: bool,
) -> Found:
    """As `curves.curve.search`, with no Python calls to fall back on."""
    light = trace(curve._replace(rows=_rows_of(source.head)), starts[0])
    curve, outcome = light._replace(rows=to_rows(source)), INVALID
    assert curve.trace

    def task(work: Callable[[Curve], Any]) -> Callable[[Rows], Any]:
        return partial(_on_rows, light, work)

    with np.errstate(all="ignore"):
        fit = curve.new_fit()
        work = task(partial(_sample_state, starts, minimise, max_steps))
        if source.spacing > 1 and (found := source.scan.on_sample(source.task(work))):
            small = curve.new_fit()
            small.state[:] = found[0]
            outcome = curves.from_small(fit, small, found[1], minimise, tol, max_steps)
        if not (representative := outcome == DONE):
            outcome = curves._best(fit, starts, minimise, tol, max_steps)
    if outcome == INVALID:
        source.map_reduce(task(partial(_check_start, starts[0], minimise, positive)), operator.and_)
        _refuse("has a derivative that is not finite at the start")
    scales = fit.state[fit.layout.scale : fit.layout.shift]
    check = task(partial(_is_faithful, fit.point.copy(), scales.copy()))
    if curve.trace.general and representative:
        faithful = source.scan.on_sample(source.task(check))
    else:
        faithful = source.map_reduce(check, operator.and_)
    if not faithful:
        other = "" if curve.trace.general else ", or depends on other rows"
        _refuse(f"gives other values when it is traced{other}")
    source.release()
    return Found(curve, fit, outcome, None)


def _response(source: Rows) -> Array:
    return _rows_of(source).y


def sampled_response(source: ChunkedRows) -> Array:
    """Return y at rows from all through the data, since the first may be unlike the rest."""
    return source.scan.on_sample(source.task(_response))


def _sizes(step: Any, state: Array, source: Rows) -> Array:
    sizes = np.abs(source.map(step, state, 1))
    sizes[np.isnan(sizes) | ~_rows_of(source).used()] = math.inf
    return sizes


def median_size(fit: Marquardt, wanted: int) -> float:
    """Of one of a fit's `values`, over the rows in the fit."""
    assert isinstance(fit.source, ChunkedRows) and fit.rows.whole
    sizes = partial(_sizes, fit.value_step(wanted), fit.state.copy())
    return fit.source.select(sizes, max(fit.rows.whole.totals.used - 1, 0) / 2)
