"""Turning a pass's total into the penalised objective, its gradient and the information's factor.

A pass over a sample is scaled up by its stride, so that it stands for all the rows.
"""

import math

from ..engine import layout as parts
from ..engine.householder import merge_factors
from ..engine.layout import COUNTS, RANK, RECENTRED, Layout
from ..engine.rank import find_rank
from ..engine.sweep import clear, spare_tile
from ..engine.vectors import add_multiple, copy
from ..jit import Floats, Ints, routine
from ..linear.factor import DONE, measure_columns
from .multinomial import factor_gram
from .state import (
    DROPPED,
    LOSS,
    PEARSON,
    PRIOR_MEAN,
    PRIOR_ROOT,
    SUMS,
    USED,
    controls_of,
    gradient_end,
    spare_at,
    total_at,
    vector_at,
)


@routine
def _prior_row(
    layout: Layout, state: Floats, j: int, shifted: bool, by: float, to: Floats, stride: int
) -> None:
    """Add a multiple of the row that carries coefficient j's prior, in scaled units."""
    scales = state + layout.scale
    root = by * (state[vector_at(layout, PRIOR_ROOT) + j] * scales[j] / scales[layout.p])
    to[j * stride] += root
    for c in range(1, layout.p if shifted and j < layout.intercept and root else 0):
        to[c * stride] -= root * state[layout.shift + c]


@routine
def take_objective(layout: Layout, state: Floats) -> float:
    """Return the objective with any ridge or prior, and add that penalty to the gradient."""
    controls, total = controls_of(layout, state), state + total_at(layout)
    stride, penalty = controls.sample_stride, 0.0
    if stride != 1:
        add_multiple(PEARSON + 1, total, stride - 1, total)
        add_multiple(gradient_end(layout) - SUMS, total + SUMS, stride - 1, total + SUMS)
    for j in range(layout.intercept, layout.p if controls.ridge else 0):
        coef = state[layout.coef_dd + 2 * j] * state[layout.scale + j]
        penalty += controls.ridge * coef * coef
        total[SUMS + 2 * j] -= controls.ridge * coef * state[layout.scale + j]
    for j in range(layout.p if controls.has_prior else 0):
        mean, root = (
            state[vector_at(layout, PRIOR_MEAN) + j],
            state[vector_at(layout, PRIOR_ROOT) + j],
        )
        unit = state[layout.scale + j] / state[layout.scale + layout.p]
        coef_dd = state + (layout.coef_dd + 2 * j)  # A prior may be tighter than one rounding.
        gap = root * (mean - coef_dd[0] * unit - coef_dd[1] * unit)
        penalty += gap * gap
        # In double-double, the gradient is that of the columns without their shifts.
        _prior_row(layout, state, j, controls.double_double == 0, gap, total + SUMS, 2)
    objective = total[LOSS] + penalty
    return 0.0 if objective < 0 else objective  # as rounding may make it for a perfect fit


@routine
def take_curvature(layout: Layout, state: Floats, work: Floats, team: Ints) -> int:
    """Make the total's R the fit's, and find its rank. Return what `measure_columns` does.

    A ridge or a prior enters as further rows, which are merged into R. For a multinomial, the
    Gram matrix is factored by Cholesky's method instead.
    """
    controls, total = controls_of(layout, state), state + total_at(layout)
    curvature, r = total + gradient_end(layout), state + layout.factor
    counts, stride = r + layout.counts, controls.sample_stride
    counts[parts.USED], counts[parts.DROPPED] = total[USED], total[DROPPED]
    if controls.multinomial:
        side = layout.k * layout.pivots
        add_multiple(side * side, curvature, stride - 1, curvature)
        state[RANK] = factor_gram(layout, state, curvature, state + spare_at(layout, True))
        return DONE
    clear(r, layout.counts)
    add_multiple(layout.tails, r, math.sqrt(stride), curvature)
    if controls.ridge:
        penalty = state + spare_at(layout, False)
        clear(penalty, layout.counts + COUNTS)
        for j in range(layout.intercept, layout.p):
            penalty[j * (layout.columns + 1)] = math.sqrt(controls.ridge) * state[layout.scale + j]
        penalty[layout.counts + parts.USED] = layout.p
        merge_factors(layout, spare_tile(layout, work, team), r, penalty)
    if controls.has_prior:  # Its rows go on top, since they may be far the heavier.
        prior = state + spare_at(layout, False)
        clear(prior, layout.counts + COUNTS)
        for j in range(layout.p):
            _prior_row(layout, state, j, True, 1.0, prior + j * layout.columns, 1)
        merge_factors(layout, spare_tile(layout, work, team), prior, r)
        copy(layout.counts, r, prior)
        counts[parts.USED] += layout.p
    verdict = measure_columns(layout, state, layout.p)
    if verdict == DONE:
        # The weights may yet move away from this centre. With the intercept held, there is none.
        state[RECENTRED] = state[layout.tolerance] > 1
        for j in range(layout.p):
            state[layout.inverse + j] = 0.0
            # If a column's own rows have lost their weight, what is left is its shift's rounding.
            shift = abs(state[layout.shift + j] * r[0]) / 64
            state[layout.length + j] = max(state[layout.length + j], shift)
        find_rank(layout, state, work, True)
    counts[parts.USED] = total[USED]
    return verdict
