"""Finishing the responses of `shared_lanes`: as the problems of a batch, or in one fit's state.

Either way, a response with a missing value, or one that is in any doubt, is left to the caller.
"""

from ..engine.layout import UNREFINED, Layout
from ..engine.vectors import copy
from ..jit import Floats, Int, Ints, kernel, routine, traced
from ..jit.simd import (
    I64,
    Variables,
    any_of,
    fma,
    loop,
    splat,
    sqrt,
    total,
    vector,
    when,
    where,
    zeros,
)
from ..jit.target import WIDTH
from ..linear import rows as outputs
from ..maths import exact
from . import job as j
from . import lanes as v
from .job import Job
from .lane_results import find_roots, write_lanes
from .lanes import Lanes, controls, part
from .linear_lanes import finish_linear
from .prefetching import prefetch_outputs, prefetch_state
from .rows import as_measure
from .shared_lanes import BLANK, FLAT, HASH, TILE, Design, pick_rows, take_responses


@traced
def finish_background(job: Job, lanes: Lanes) -> None:
    """Record the checksums, and correct the results of responses that are constant or missing."""
    c, errors = controls(lanes), part(lanes, v.ERRORS)
    flat, blank = c[FLAT] > 0.0, (c[BLANK] > 0.0) & (job.shape.wanted == j.NOTHING_MORE)
    with when(any_of(flat)):
        for k in loop(0, lanes.plan.p):
            errors[k] = where(flat, 0.0 * errors[k], errors[k])
        for measure in j.OBJECTIVE, j.VARIANCE:
            c[measure] = where(flat, 0.0, c[measure])
    c[v.GOOD], c[j.STATUS] = where(blank, 1.0, c[v.GOOD]), where(blank, j.NO_ROWS * 1.0, j.OK * 1.0)
    c[j.DROPPED] = where(blank, v.as_float(job.shape.rows), 0.0)
    c[j.CHECKSUM] = as_measure(c[HASH].cast("bitcast", I64))


@routine
def _write_rows(job: Job, lanes: Lanes, block: Ints) -> None:
    """Write residuals or fitted values, for a design without weights.

    Those of a response that is in doubt are replaced by whatever fits it next.
    """
    rows, is_fitted = job.shape.rows, job.row_step.option == outputs.FITTED
    for top in range(0, rows, TILE):
        size = min(TILE, rows - top)
        if is_fitted:
            pick_rows(lanes, block, top, size)
        for lane in range(lanes.notes[v.FILLED]):
            errors = lanes.data + (lane * lanes.plan.stride + top)
            to = job.out + (lanes.notes[v.PROBLEMS + lane] * rows + top)
            for i in range(size if is_fitted else 0):
                to[i] = lanes.extras[i * WIDTH + lane] - errors[i]
            copy(0 if is_fitted else size, to, errors)


@kernel
def fit_shared_lanes(
    job: Job,
    chosen: Ints,
    count: int,
    block: Ints,
    lanes: Lanes,
    tolerances: Floats,
    design: Design,
) -> None:
    """Fit the `chosen` problems of a batch, whose responses are in this `block`."""
    by_row = job.shape.wanted == j.ROWS
    if job.shape.wanted == j.COV_FACTOR:
        find_roots(lanes)
    for at in range(0, count, WIDTH):
        prefetch_outputs(job, lanes.plan.p, chosen[at])
        take_responses(block, chosen + at, count - at, lanes, design, by_row)
        finish_linear(lanes, tolerances)
        finish_background(job, lanes)
        write_lanes(job, lanes)
        if by_row:
            _write_rows(job, lanes, block)


@traced
def _write_state(layout: Layout, state: Floats, kept: Ints, lanes: Lanes) -> Int:
    """Write consecutive responses' parts of a state, and return the sum of their checksums."""
    c, p, u = controls(lanes), lanes.plan.p, v.u_column(lanes, lanes.plan.p)
    first, filled, centred = lanes.notes[v.PROBLEMS], lanes.notes[v.FILLED], layout.intercept != 0
    shifts, coef, own = part(lanes, v.SHIFT), part(lanes, v.COEF), state + (layout.p + first)
    # The intercept is in double-double, so that residuals keep their digits far from the origin.
    intercept, shifted, low = Variables([shifts[p], splat(0.0)]), Variables([u[0]]), zeros(1)
    for k in loop(1, where(centred, p, 0)):
        shifted[0] = fma(-v.u_column(lanes, k)[0], coef[k], shifted[0])
        pair = exact.multiply_add(coef[k], (-shifts[k], splat(0.0)), (intercept[0], intercept[1]))
        intercept[0], intercept[1] = pair
    high, rest = exact.two_sum(*exact.add((intercept[0], intercept[1]), (shifted[0], splat(0.0))))
    coef[0], low[0] = where(centred, high, coef[0]), where(centred, rest, 0.0)
    for k in loop(0, p):
        effect = u[k] * sqrt(part(lanes, v.SQUARE)[k])
        own.store(layout.factor + kept[k] * layout.columns, effect, filled)
        for lane in reversed(range(WIDTH)):  # Spare lanes repeat the last response.
            at = lanes.notes[v.PROBLEMS + lane] * layout.p + kept[k]
            state[layout.coef + at] = state[layout.coef_dd + 2 * at] = coef[k][lane]
            state[layout.coef_dd + 2 * at + 1] = low[0][lane]
        low[0] = splat(0.0)
    rss, mean = where(c[FLAT] > 0.0, 0.0, c[j.OBJECTIVE]), where(centred, shifts[p] + u[0], 0.0)
    squares = rss + c[j.BASELINE]
    whole = fma(mean * mean, part(lanes, v.SQUARE)[0], squares)
    is_good = (c[v.GOOD] > 0.0) & (v.is_safe(whole) | (c[FLAT] > 0.0) & (mean == 0.0))
    own.store(layout.shift, shifts[p], filled)
    own.store(layout.norm, sqrt(squares), filled)
    own.store(layout.length, sqrt(whole), filled)
    own.store(layout.factor + layout.tails, rss, filled)
    state.store(layout.rss + first, rss, filled)
    state.store(layout.moved + first, where(is_good, UNREFINED, 1.0), filled)
    return total(where(vector(range(WIDTH)) < filled, c[HASH].cast("bitcast", I64), 0))


@kernel
def fit_responses(
    layout: Layout,
    state: Floats,
    kept: Ints,
    chosen: Ints,
    count: int,
    block: Ints,
    lanes: Lanes,
    tolerances: Floats,
    design: Design,
) -> int:
    """Fit a run of one fit's responses on its `kept` columns, and return their checksum.

    A response that is in doubt gets a positive correction in the state.
    """
    checksum = 0
    for at in range(0, count, WIDTH):
        prefetch_state(layout, state, chosen[at])
        take_responses(block, chosen + at, count - at, lanes, design, False)
        finish_linear(lanes, tolerances)
        checksum += _write_state(layout, state, kept, lanes)
    return checksum
