"""Compiled work on a solver's predictions, which needs no temporary arrays."""

from functools import lru_cache
from typing import Any

import numpy as np

from fastreg_kernels.engine import vectors
from fastreg_kernels.engine.layout import MAX_HEIGHT, UNREFINED, Layout, plan
from fastreg_kernels.engine.pair import DESCRIPTORS, MISSHAPEN, Reading, sweep_pair
from fastreg_kernels.engine.readers import READABLE
from fastreg_kernels.engine.sweep import Pass
from fastreg_kernels.linear.new_rows import fill_limits
from fastreg_kernels.linear.rows import FITTED, LEVERAGE, row_step

from ..data.columns import Array, Columns
from ..data.faults import raise_first_fault
from ..rows.descriptors import NO_ARRAY, reader_of, summing_plan
from ..rows.memory import MemoryRows
from ..rows.step import Step
from ..support.jobs import call_on_runs, map_items, thread_runs
from .predictor import LinearPredictor
from .qr import copy_of_factor
from .solution import Solution
from .streamed import prediction_step

#: With fewer values for each, threads take longer to wake than they save.
_SHARED = 1 << 18
#: So many values of a design take one thread less time than waking a second would.
_FEW_VALUES = 200_000
#: The same for the values times the columns, when each row is multiplied by R⁻¹.
_FEW_PRODUCTS = 500_000
#: Inverting a meat's factor may magnify rounding by about this much.
_MOST_CONDITION = 100.0


def streamed_predictions(
    solution: LinearPredictor, x: Array | Columns, link: str | None
) -> Array | None:
    """Return the linear predictors of new rows or, with a link, their means.

    It is None for several responses, an offset, rows of the wrong shape or of a rare dtype, or a
    linear predictor that is not finite.
    """
    own, state = solution.layout, solution.state
    if isinstance(x, np.ndarray):
        found = _plan_pass(own, x.dtype, link, state.item(own.moved) != UNREFINED)
        if not (found and 0 < x.ndim < 3):
            return None
        if 0 < x.size < _FEW_VALUES:  # Making `Rows` would take longer than the pass.
            (layout, reader, size, columns, job), out = found, np.empty(rows := len(x))
            pair = rows, (x, reader, own.intercept, columns), NO_ARRAY
            return None if sweep_pair(layout, pair, state, job, out, np.empty(size)) else out
        x = Columns("new", x)
    if own.k > 1 or own.offset or x.count != own.p - own.intercept:
        return None
    new = MemoryRows(x, None, None, None, bool(own.intercept), False, 1)
    return new.stream(prediction_step(own.p, link), state)


def fitted_and_leverages(solution: Solution, x: Array) -> Array | None:
    """Return a small array's linear predictors and leverages, over two spare rows for limits.

    It is None for a large array, or one that does not suit the fit. An infinite value raises.
    """
    own, state = solution.layout, solution.state
    if not (0 < x.ndim < 3 and 0 < x.size * own.p < _FEW_PRODUCTS):
        return None
    if not (found := _plan_pass(own, x.dtype, None, None)):
        return None
    (layout, reader, size, columns, job), out = found, np.empty((4, rows := len(x)))
    pair = rows, (x, reader, own.intercept, columns), NO_ARRAY
    if sweep_pair(layout, pair, state, job, out, np.empty(size)) == MISSHAPEN:
        return None
    if not vectors.all_finite(rows, out):
        raise_first_fault([Columns("new", x)], nan_allowed=True)
    return out


def limits_in_place(
    solution: Solution, out: Array, variance: float, multiple: float, sigma: float
) -> list[Array]:
    """Turn `fitted_and_leverages` into the linear predictors and their `errors_and_limits`."""
    own, mean, se = solution.layout, out[0], out[1]
    scale, rows = solution.state.item(own.scale + own.p), len(mean)
    fill_limits(multiple, variance, scale, sigma, mean, se, out[1:], 0, rows, 0, rows)
    return [mean, se, out[2], out[3]]


@lru_cache(maxsize=256)
def _plan_pass(
    own: Layout, dtype: np.dtype[Any], link: str | None, as_dd: bool | None
) -> tuple[Layout, Reading, int, int, Pass] | None:
    """Return the layout, reader, size of workspace, columns and job for new rows, if they serve.

    The job is the `prediction_step` or, if `as_dd` is None, gives fitted values and leverages.
    """
    if own.k > 1 or own.offset or dtype not in READABLE:
        return None
    layout = plan(MAX_HEIGHT, own.p, 1, bool(own.intercept), False, False, False, 0, 0)
    columns = own.p - own.intercept
    if as_dd is None:
        job = Step(row_step, 0.0, option=FITTED | LEVERAGE).job
        return layout, reader_of(dtype), DESCRIPTORS + layout.work_size, columns, job
    found = summing_plan(layout, dtype, as_dd)
    return found and (*found, columns, prediction_step(own.p, link).job)


def with_meat_in_factor(solution: Solution, factor: Array) -> Solution | None:
    """Return the same coefficients with an R for which (RᵀR)⁻¹ is the sandwich of the meat FᵀF.

    A leverage is then a robust variance. It is None unless both R and F are safe to invert.
    """
    layout, p = solution.layout, solution.layout.p
    if not 0 < solution.rank == p <= len(factor):
        return None
    upper = copy_of_factor(factor[:, ::-1])[::-1, ::-1].T  # The meat is this times its transpose.
    if not upper.diagonal().min() > 1e-100:
        return None
    inverse = np.linalg.inv(upper)
    if not np.vdot(upper, upper) * np.vdot(inverse, inverse) < (_MOST_CONDITION * p) ** 2:
        return None
    changed = Solution(layout, solution.state.copy())
    r = changed.factor[:, :p]
    r[:] = inverse @ np.triu(r)
    changed.inverse_pivots[:] = 1 / r.diagonal()
    return changed


def all_finite(values: Array) -> bool:
    """Return whether a float64 array has neither NaN nor an infinity."""
    flat = values.ravel("K")
    if len(flat) < 2 * _SHARED:
        return bool(vectors.all_finite(len(flat), flat))
    runs = [flat[run] for run in thread_runs(len(flat), _SHARED)]
    return all(map_items(lambda run: vectors.all_finite(len(run), run), runs))


def errors_and_limits(
    mean: Array, squares: Array, variances: Array, scales: Array, multiple: float, sigmas: Array
) -> list[Array]:
    """Return the `se`, `lower` and `upper` of `fill_limits`, with a row for each response.

    Each array but `mean` and `sigmas` has an entry for each response, or one for all.
    """
    out = np.empty((3, *mean.shape))  # It takes fewer page faults than three arrays would.
    count, rows = mean.shape
    for k in range(count):
        numbers = variances.item(k % len(variances)), scales.item(k % len(scales)), sigmas.item(k)
        arrays = mean, squares[k % len(squares)], out
        call_on_runs(rows, fill_limits, multiple, *numbers, *arrays, k * rows, count * rows)
    return [out[0], out[1], out[2]]
