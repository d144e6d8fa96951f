"""Turning a pass's total into the penalised objective, its gradient and the information's factor.

A pass over a sample is scaled up by its stride, so that it stands for all the rows.
"""

import math

from ..engine import layout as parts
from ..engine.householder import merge_factors
from ..engine.layout import COUNTS, RANK, RECENTRED, Layout
from ..engine.rank import find_rank
from ..engine.sweep import clear, spare_tile
from ..engine.vectors import add_multiple
from ..jit import Floats, Ints, routine
from ..linear.factor import DONE, measure_columns
from .multinomial import factor_gram
from .state import (
    DROPPED,
    LOSS,
    PEARSON,
    SUMS,
    USED,
    controls_of,
    gradient_end,
    spare_at,
    total_at,
)


@routine
def take_objective(layout: Layout, state: Floats) -> float:
    """Return the objective with any ridge penalty, and add that penalty to the gradient."""
    controls, total = controls_of(layout, state), state + total_at(layout)
    stride, penalty = controls.sample_stride, 0.0
    if stride != 1:
        add_multiple(PEARSON + 1, total, stride - 1, total)
        add_multiple(gradient_end(layout) - SUMS, total + SUMS, stride - 1, total + SUMS)
    for j in range(layout.intercept, layout.p if controls.ridge else 0):
        coef = state[layout.coef_dd + 2 * j] * state[layout.scale + j]
        penalty += controls.ridge * coef * coef
        total[SUMS + 2 * j] -= controls.ridge * coef * state[layout.scale + j]
    objective = total[LOSS] + penalty
    return 0.0 if objective < 0 else objective  # as rounding may make it for a perfect fit


@routine
def take_curvature(layout: Layout, state: Floats, work: Floats, team: Ints) -> int:
    """Make the total's R the fit's, and find its rank. Return what `measure_columns` does.

    A ridge penalty enters as further rows √λ I, which are merged into R. For a multinomial, the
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
