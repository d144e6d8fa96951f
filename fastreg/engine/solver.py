"""Driving the least-squares state machine over a source."""

from functools import lru_cache

import numpy as np

from fastreg_kernels.engine.householder import merge_factors
from fastreg_kernels.engine.layout import COUNTS, OFFSET, SURVEYED, USED, WEIGHT, Layout
from fastreg_kernels.engine.readers import BLOCK
from fastreg_kernels.engine.survey import merge_peaks, survey_step
from fastreg_kernels.engine.sweep import Pass
from fastreg_kernels.engine.team import CHECKSUM
from fastreg_kernels.linear import solver as machine
from fastreg_kernels.linear import steps

from ..data.columns import Array, Columns
from .source import WORTH_A_THREAD, Source, Step

#: Up to this many products, refinement costs less than the call around it, so it is always done.
_FREE_REFINEMENT = 4096
#: With more columns, threads share one R. Below, merging their own costs less than waiting.
_RELAY = 192
#: Floats in a state that is worth comparing with the machine's memory.
_LARGE_STATE = 1 << 23
#: A fit holds R, and its inference R⁻¹, the covariance and a temporary.
_COPIES = 4


def fold_step(layout: Layout) -> Step:
    relay = layout.pivots > _RELAY
    return Step(
        steps.plain_fold_step if layout.plain else steps.weighted_fold_step,
        cost=layout.columns * (0.5 + 0.02 * layout.pivots),
        merge=None if relay else merge_factors,
        size=layout.counts + COUNTS,
        shifted=bool(layout.plain),
        relay=relay,
    )


@lru_cache(maxsize=256)
def _passes(layout: Layout) -> tuple[tuple[Step, int, int | None], ...]:
    """For each stage: its step, where in the state its total goes, and a limit on its rows."""
    p, k = layout.p, layout.k
    centre = Step(steps.centre_step, cost=0, size=layout.columns)
    gradient = Step(
        steps.gradient_step, (p + 1) * (k + 0.5), steps.merge_gradients, 2 * k * (p + 1)
    )
    return (
        (centre, layout.shift, machine.CENTRE_ROWS),
        (fold_step(layout), layout.factor, None),
        (gradient, layout.gradient, None),
    )


@lru_cache(maxsize=256)
def _small_fits(layout: Layout) -> tuple[int, int, Pass, Pass, Pass]:
    """The most rows to always refine and to fit in one call, and the passes for that call."""
    centre, fold, gradient = (step for step, _, _ in _passes(layout))
    free = _FREE_REFINEMENT // (layout.p * layout.k) if layout.k else 0
    small = 0 if fold.relay else int(2 * WORTH_A_THREAD / fold.cost)
    return free, small, centre.job, fold.job, gradient.job


def solve(source: Source, options: int) -> tuple[Array, bool]:
    """The state of the finished fit, and whether it has coefficients (see `machine.SINGULAR`)."""
    layout, rows = source.layout, source.x.rows
    if layout.state_size > _LARGE_STATE:
        _check_memory(source)
    free, small, centre, fold, gradient = _small_fits(layout)
    if rows <= free:
        options |= machine.ALWAYS_REFINE
    state, work, table = np.empty(layout.state_size), np.empty(layout.work_size), source.table()
    if rows <= small:
        stage = machine.run(layout, table, state, rows, options, centre, fold, gradient, work)
        source.checksum = table.item(1 + BLOCK * table.item(0) + CHECKSUM) % 2**64
    else:
        stage = machine.begin(layout, table, state, options)
    while stage < machine.DONE:
        if stage != machine.SURVEY:
            step, at, limit = _passes(layout)[stage]
            source.fold(step, state, state[at : at + step.size], limit)
        elif (scales := _survey(source, state)) is not None:
            stage = machine.begin(layout, table, state, options)
            state[layout.scale : layout.scale + len(scales)], state[SURVEYED] = scales, 1
            continue
        stage = machine.advance(layout, state, work, stage, options)
    return state, stage == machine.DONE


def triangular_factor(matrix: Array) -> Array:
    """R for a matrix whose squares are known to be safe. NaN passes through."""
    source = Source(Columns("matrix", matrix))
    layout, step = source.layout, _passes(source.layout)[machine.FOLD][0]
    state = np.empty(layout.state_size)
    machine.begin(layout, source.table(), state, 0)
    source.fold(step, state, state[layout.factor :])
    return factor_of(layout, state)[:, : layout.p]


def factor_of(layout: Layout, state: Array) -> Array:
    """[R, Qᵀy] of the scaled and shifted columns, as a view."""
    rows = state[layout.factor : layout.factor + layout.p * layout.columns]
    return rows.reshape(layout.p, layout.columns)[:, : layout.p + layout.k]


def _check_memory(source: Source) -> None:
    import psutil

    needed, memory = _COPIES * 8 * source.layout.state_size, psutil.virtual_memory().total
    if needed > memory:
        widest = source.y if source.y and source.y.count > source.x.count else source.x
        raise ValueError(
            f"{widest.argument} has too many columns ({widest.count:,}): the fit needs "
            f"{needed / 2**30:,.1f} GiB of memory, and this machine has {memory / 2**30:,.1f} GiB"
        )


def _survey(source: Source, state: Array) -> Array | None:
    """Raise for unusable data. Return scales if they are needed: a column may be just zeros."""
    layout = source.layout
    total = state[layout.factor :]
    finite = (
        np.isfinite(total[layout.tails :]).all()
        and np.isfinite(state[layout.length :][: layout.columns]).all()
    )
    if not finite:
        source.raise_fault(nan_allowed=source.drop)
    if not total[layout.counts + USED]:
        raise ValueError("no rows are left to fit: each has a missing value or a weight of zero")
    state[SURVEYED] = 1
    size = layout.columns + OFFSET + 1
    peaks = np.empty(size)
    source.fold(Step(survey_step, 0.5 * size, merge_peaks, size), state, peaks)
    responses = peaks[layout.p : layout.p + layout.k]
    np.maximum(responses, peaks[-1], out=responses)
    exponents = np.frexp(peaks[: layout.columns + WEIGHT + 1])[1]
    if finite and np.abs(exponents).max() < 80:
        return None
    exponents[: layout.intercept] = 0
    exponents[-1] &= -2 if layout.weights else 0  # so that the weights' root scales exactly
    return np.ldexp(1.0, -np.clip(exponents, -1022, 1022))
