"""Least squares by Householder QR, with iterative refinement where rounding calls for it.

The decisions are those of `fastreg_kernels.linear.solver`. This module makes the passes that it
asks for.
"""

from functools import lru_cache

import numpy as np

from fastreg_kernels.engine.layout import EQUILIBRATED, USED, WEIGHT, Layout
from fastreg_kernels.engine.pair import DESCRIPTORS
from fastreg_kernels.engine.sweep import Pass
from fastreg_kernels.linear import solver as machine
from fastreg_kernels.linear import steps
from fastreg_kernels.linear.factor import CENTRE_ROWS, DONE, EQUILIBRATE, GRADIENT, QR_PASS, begin
from fastreg_kernels.linear.meat import factor_once

from ..data.columns import Array, Columns, to_columns
from ..rows.base import Rows
from ..rows.descriptors import reader_of
from ..rows.factor import factor_of, find_peaks, qr_step
from ..rows.memory import MemoryRows
from ..rows.schedule import FEW_ROWS, WORTH_A_THREAD
from ..rows.step import Step
from ..support.errors import NoRowsError
from ..support.resources import check_bytes

#: Up to this many products, refinement costs less than the call around it, so it is always done.
FREE_REFINEMENT = 4096
#: Floats in a state that is worth comparing with the machine's memory.
_LARGE_STATE = 1 << 23
#: A fit holds R, and its inference R⁻¹, the covariance and a temporary.
_COPIES = 4
#: With four times `FEW_ROWS` and no more columns than this, a QR pass is one call on one thread.
_FEW_COLUMNS = 32
#: An option of `solve`, beside the machine's: stop once R is final.
FACTOR_ONLY = 8


@lru_cache(maxsize=256)
def linear_passes(layout: Layout) -> tuple[tuple[Step, int, int | None], ...]:
    """Return each stage's step, where in the state its total goes, and any limit on its rows."""
    p, k = layout.p, layout.k
    centre = Step(steps.centre_step, cost=0, size=layout.columns)
    gradient = Step(
        steps.gradient_step, (p + 1) * (k + 0.5), steps.merge_gradients, 2 * k * (p + 1)
    )
    return (
        (centre, layout.shift, CENTRE_ROWS),
        (qr_step(layout), layout.factor, None),
        (gradient, layout.gradient, None),
    )


@lru_cache(maxsize=256)
def _small_fits(layout: Layout) -> tuple[int, int, Step, Step, Step]:
    """Return the most rows to always refine and to fit in one call, and that call's steps."""
    centre, update, gradient = (step for step, _, _ in linear_passes(layout))
    free = FREE_REFINEMENT // (layout.p * layout.k) if layout.k else 0
    small = 0 if update.pipelined else int(2 * WORTH_A_THREAD / update.cost)
    return free, small, centre, update, gradient


def solve(rows: Rows, options: int) -> tuple[Array, bool]:
    """Fit least squares, and return the state and whether it has coefficients.

    It has none if the columns are dependent and the `options` do not allow aliasing.
    """
    layout = rows.layout
    if (size := layout.state_size) >= _LARGE_STATE:
        check_memory(rows, size)
    free, small, centre, update, gradient = _small_fits(layout)
    state, descriptors = np.empty(size), rows.block_descriptors()
    if rows.has_at_most(free):
        options |= machine.ALWAYS_REFINE
    if rows.has_at_most(small):
        work = np.empty(layout.work_size)
        stage = rows.drive(
            machine.run, descriptors, state, options, centre.job, update.job, gradient.job, work
        )
        if stage == DONE:  # No column was rescaled, so none can have overflowed.
            return state, True
    else:
        stage = begin(layout, descriptors, state, options & machine.ALIAS)
    while stage < DONE and not (stage == GRADIENT and options & FACTOR_ONLY):
        if stage != EQUILIBRATE:
            run_stage(rows, state, stage)
            options |= machine.ALWAYS_REFINE if rows.costs.gram_rounding else 0
        elif (scales := _equilibrate(rows, state)) is not None:
            stage = begin(layout, descriptors, state, options & machine.ALIAS)
            state[layout.scale : layout.scale + len(scales)], state[EQUILIBRATED] = scales, 1
            continue
        stage = machine.advance(layout, state, np.empty(layout.work_size), stage, options)
    if (
        state.item(EQUILIBRATED)
        and not np.isfinite(state[layout.length :][: layout.p + layout.k]).all()
    ):
        raise ValueError(
            "a row of zero weight holds values so much larger than the rest that they overflow"
        )
    return state, stage == DONE


def factorise(rows: Rows) -> Array:
    """Return a state whose R has no column aliased, so that it can be merged.

    It may have no rows.
    """
    rows, layout = rows.expanded(), rows.layout
    blank = np.empty(layout.state_size)
    begin(layout, rows.block_descriptors(), blank, True)
    try:
        state = solve(rows, FACTOR_ONLY)[0]
    except NoRowsError:
        run_stage(rows, blank, QR_PASS)  # to count the dropped ones
        return blank
    state[layout.tolerance : layout.inverse] = blank[layout.tolerance : layout.inverse]
    return state


def run_stage(rows: Rows, state: Array, stage: int) -> None:
    """Make the pass of one stage, and leave its total in the state."""
    step, at, limit = linear_passes(rows.layout)[stage]
    rows.reduce(step, state, state[at : at + step.size], limit)


def triangular_factor(matrix: Array | Columns) -> Array:
    """Return R for a matrix whose squares cannot overflow. NaN passes through."""
    rows = MemoryRows(to_columns("matrix", matrix))
    layout = rows.layout
    state = np.empty(layout.state_size)
    begin(layout, rows.block_descriptors(), state, False)
    run_stage(rows, state, QR_PASS)
    return factor_of(layout, state)[:, : layout.p]


@lru_cache(maxsize=64)
def _small_factor(height: int, columns: int) -> tuple[Layout, Array, int, Pass, int]:
    """Return the layout, state, reader, job and size of workspace for `factor_once`."""
    blank = np.empty((height, columns))
    rows = MemoryRows(Columns("matrix", blank))
    layout, state = rows.layout, np.empty(rows.layout.state_size)
    begin(layout, rows.block_descriptors(), state, False)
    job, reader = qr_step(layout).job, reader_of(blank.dtype).address
    return layout, state, reader, job, DESCRIPTORS + job.size + layout.work_size


def copy_of_factor(matrix: Array) -> Array:
    """Return `triangular_factor` of a float64 matrix, in memory of its own.

    Setting up a small pass costs more than making it, so that is done once for each shape.
    """
    rows, columns = matrix.shape
    if rows >= 4 * FEW_ROWS or columns > _FEW_COLUMNS or matrix.dtype != np.float64:
        return triangular_factor(matrix).copy()
    layout, state, reader, job, size = _small_factor(min(rows, FEW_ROWS), columns)
    triangle = np.empty((columns, columns))
    factor_once(layout, state, matrix, reader, job, triangle, np.empty(size))
    return triangle


def check_memory(rows: Rows, floats: int) -> None:
    """Refuse a fit whose state would be too large."""
    if floats >= _LARGE_STATE:
        widest = rows.y if rows.y and rows.y.count > rows.x.count else rows.x
        check_columns(widest.argument, widest.count, floats)


def check_columns(argument: str, count: int, floats: int) -> None:
    """Refuse a state of so many `floats` if it is too large, and blame an argument's columns."""
    check_bytes(_COPIES * 8 * floats, f"{argument} has too many columns ({count:,}): the fit")


def _equilibrate(rows: Rows, state: Array) -> Array | None:
    """Return powers of two that bring each column near 1, or None if none are needed.

    A column of zeros needs none. It raises for data that no fit can use.
    """
    layout = rows.layout
    total = state[layout.factor :]
    finite = (
        np.isfinite(total[layout.tails :]).all()
        and np.isfinite(state[layout.length :][: layout.columns]).all()
    )
    if not finite:
        rows.raise_fault(nan_allowed=rows.drop)
    if not total[layout.counts + USED]:
        raise NoRowsError
    state[EQUILIBRATED] = 1
    peaks = find_peaks(rows, state)
    responses = peaks[layout.p : layout.p + layout.k]
    np.maximum(responses, peaks[-1], out=responses)
    exponents = np.frexp(peaks[: layout.columns + WEIGHT + 1])[1]
    if finite and np.abs(exponents).max() < 80:
        return None
    exponents[: layout.intercept] = 0
    exponents[-1] &= -2 if layout.weights else 0  # so that the weights' root scales exactly
    return np.ldexp(1.0, -np.clip(exponents, -1022, 1022))
