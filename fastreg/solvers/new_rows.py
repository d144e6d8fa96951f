"""Compiled work on a solver's predictions, which needs no temporary arrays."""

from functools import lru_cache, partial
from typing import Any

import numpy as np

from fastreg_kernels.engine import vectors
from fastreg_kernels.engine.layout import MAX_HEIGHT, UNREFINED, Layout, plan
from fastreg_kernels.engine.sweep import Pass
from fastreg_kernels.linear import streaming
from fastreg_kernels.linear.new_rows import DESCRIPTORS, fill_limits, predict_once
from fastreg_kernels.linear.rows import FITTED

from ..data.columns import Array
from ..rows.step import Step
from ..support.jobs import map_items, map_runs, thread_runs
from .predictor import LinearPredictor
from .qr import copy_of_factor
from .solution import Solution

#: With fewer values for each, threads take longer to wake than they save.
_SHARED = 1 << 18
#: So many values of a design take one thread less time than waking a second would.
_FEW_VALUES = 200_000
#: Inverting a meat's factor may magnify rounding by about this much.
_MOST_CONDITION = 100.0


def fitted_at_once(solution: LinearPredictor, x: Array) -> Array | None:
    """Return `fitted` for a small array of new rows, in a third of the time of a planned pass.

    It is None if the rows or the fit are in any way unusual, or a result is not finite.
    """
    own, state = solution.layout, solution.state
    if not (0 < x.size < _FEW_VALUES and 0 < x.ndim < 3 and own.k == 1) or own.offset:
        return None
    is_plain = state.item(own.moved) == UNREFINED
    if not (found := _one_call(own.p, own.intercept, x.dtype, is_plain)):
        return None
    (layout, reader, job, size), out = found, np.empty((1, len(x)))
    return out if predict_once(layout, state, x, reader, job, out, np.empty(size)) else None


@lru_cache(maxsize=256)
def _one_call(
    p: int, intercept: int, dtype: np.dtype[Any], is_plain: bool
) -> tuple[Layout, int, Pass, int] | None:
    """Return the layout, reader, job and size of workspace for `predict_once`, if it can serve."""
    reader = streaming.READERS.get((dtype, streaming.UNCHECKED if is_plain else streaming.PAIRS))
    if not reader:
        return None
    layout = streaming.unpadded(plan(MAX_HEIGHT, p, 1, bool(intercept), False, False, False, 0, 0))
    job = Step(streaming.streamed_step, 0.0, option=FITTED).job
    return layout, reader.address, job, DESCRIPTORS + layout.work_size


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

    Each array has an entry for each response, or one for all.
    """
    block = np.empty((3, *mean.shape))  # It takes fewer page faults than three arrays would.
    se, lower, upper = block[0], block[1], block[2]
    for k in range(len(mean)):
        numbers = [array.item(k % len(array)) for array in (variances, scales, sigmas)]
        rows = mean[k], squares[k % len(squares)], se[k], lower[k], upper[k]
        map_runs(mean.shape[1], partial(_fill_run, multiple, *numbers, *rows))
    return [se, lower, upper]


def _fill_run(*arguments: Any) -> None:
    run = arguments[-1]
    fill_limits(run.start, run.stop, *arguments[:-1])
