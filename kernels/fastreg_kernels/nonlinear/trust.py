"""One step inside a trust region and bounds (Moré, "The Levenberg–Marquardt algorithm", 1978).

The diagonal SCALING D (MINPACK's `diag`) holds the largest norm that each column of J has had. In
u = Dδ, the step solves

    [ R D⁻¹ ]       [ Qᵀr ]
    [ √λ I  ] u  ≈  [  0  ]

for the damping λ (Levenberg and Marquardt's parameter) that makes ‖u‖ about the trust radius Δ.
`solve_damped` does the work of MINPACK's `qrsolv`, and `_find_damping` that of `lmpar`. These few
rows are orthogonalised by modified Gram–Schmidt, which can pass over a column that is dependent or
PINNED. The pinned parameters are the active set of the bounds, and those that have no effect.
"""

import math

from ..engine.layout import Layout
from ..engine.sweep import clear
from ..engine.vectors import add_multiple, inner
from ..jit import Floats, routine
from . import state as s


@routine
def solve_damped(layout: Layout, state: Floats, damping: float) -> float:
    """Set CHANGE to the damped step u that is best after STEP, with zeros where PINNED.

    Returns its predicted reduction. The workspace's first entry is left as uᵀ(AᵀA + λI)⁻¹u for A =
    R D⁻¹, from which `_find_damping` takes the derivative of ‖u‖ in λ.
    """
    p, r, limit = layout.p, state + layout.factor, s.controls_of(layout, state).rank_tolerance
    scaling, norms = state + s.vector_at(layout, s.SCALING), state + s.vector_at(layout, s.NORMS)
    taken, pinned = state + s.vector_at(layout, s.STEP), state + s.vector_at(layout, s.PINNED)
    u, a, root = (
        state + s.vector_at(layout, s.CHANGE),
        state + s.matrix_at(layout),
        math.sqrt(damping),
    )
    rise = 2 if damping else 1  # The two blocks' rows alternate, so the columns stay stepped.
    height = rise * p
    t, target, gain = a + 2 * p * (p + 1), a + p * height, 0.0
    clear(a, height * (p + 1))
    for i in range(p):
        row, at = r + i * layout.columns, rise * i
        target[at] = row[p] - inner(p - i, row + i, taken + i)
        for j in range(i, p):
            a[j * height + at] = 0.0 if pinned[j] else row[j] / scaling[j]
        if damping:
            a[i * height + at + 1], target[at + 1] = root, -root * taken[i] * scaling[i]
    for j in range(p):
        q, row, length = a + j * height, t + j * (p + 1), rise * (j + 1)
        square = inner(length, q, q)
        least = limit * norms[j] / scaling[j]
        if (pinned[j] != 0) | (not square > least * least):
            clear(row + j, p + 1 - j)
            continue
        row[j] = 1 / square
        for later in range(j + 1, p + 1):
            row[later] = inner(length, q, a + later * height) * row[j]
            add_multiple(length, a + later * height, -row[later], q)
        gain += row[p] * row[p] * square
    for back in range(p):
        j = p - 1 - back
        row = t + j * (p + 1)
        u[j] = row[p] - inner(back, row + (j + 1), u + (j + 1))
    rate = 0.0
    clear(a, p)
    for j in range(p):
        row, solved = t + j * (p + 1), u[j] + a[j]
        rate += solved * solved * row[j]
        add_multiple(p - 1 - j, a + (j + 1), -solved, row + (j + 1))
    a[0] = rate
    return gain


@routine
def profile_direction(layout: Layout, state: Floats, j: int, length: float, least: float) -> bool:
    """Set STEP to the furthest move in parameter j that changes the model by `length`.

    That is along column j of (JᵀJ)⁻¹, from the factor that an undamped `solve_damped` has left.
    Returns False, with no use for STEP, if the parameter would move by less than `least`.
    """
    p, scaling = layout.p, state + s.vector_at(layout, s.SCALING)
    t, u = state + (s.matrix_at(layout) + 2 * p * (p + 1)), state + s.vector_at(layout, s.STEP)
    clear(u, p)
    u[j], variance = 1.0 if t[j * (p + 2)] else 0.0, 0.0
    for i in range(j, p):
        row, solved = t + i * (p + 1), u[i]
        variance += solved * solved * row[i]
        add_multiple(p - 1 - i, u + (i + 1), -solved, row + (i + 1))
        u[i] = solved * row[i]
    if not length * math.sqrt(variance) > least * scaling[j]:
        return False
    for back in range(p):
        i = p - 1 - back
        u[i] -= inner(back, t + (i * (p + 2) + 1), u + (i + 1))
    for i in range(p):
        u[i] = u[i] / math.sqrt(variance) * (length / scaling[i]) if u[i] else 0.0
    return True


@routine
def column_square(layout: Layout, r: Floats, j: int) -> float:
    """Return the squared norm of column j of J, from its triangular factor."""
    square = 0.0
    for i in range(j + 1):
        square += r[i * layout.columns + j] * r[i * layout.columns + j]
    return square


@routine
def descent_slope(layout: Layout, state: Floats, j: int) -> float:
    """Return entry j of Jᵀr: half the rate at which that parameter lowers the objective."""
    r, slope = state + layout.factor, 0.0
    for i in range(j + 1):
        slope += r[i * layout.columns + j] * r[i * layout.columns + layout.p]
    return slope


@routine
def pin(layout: Layout, state: Floats) -> None:
    """Clear STEP, and pin each parameter that is idle, presses on a bound or is not probed."""
    p, probe = layout.p, s.controls_of(layout, state).probed_parameter
    point = state + s.vector_at(layout, s.POINT)
    for j in range(p):
        bound = point[(s.UPPER if descent_slope(layout, state, j) > 0 else s.LOWER) * p + j]
        idle = (point[s.NORMS * p + j] == 0) | ((probe != 0) & (probe != j + 1))
        point[s.PINNED * p + j], point[s.STEP * p + j] = idle | (point[j] == bound), 0.0


@routine
def decrement(layout: Layout, state: Floats) -> float:
    """Return the reduction that a Gauss–Newton step in the free parameters predicts."""
    pin(layout, state)
    return solve_damped(layout, state, 0.0)


@routine
def _find_damping(layout: Layout, state: Floats, radius: float) -> float:
    """Return the λ at which ‖u‖ is within a tenth of the radius, or 0 if the full step fits.

    CHANGE must hold the undamped step, and gets the damped one. The method is Newton's on 1 / ‖u‖,
    which is nearly linear in λ (Hebden, 1973), within Moré's (1978) bracket.
    """
    u, damping = state + s.vector_at(layout, s.CHANGE), 0.0
    low, high = 0.0, math.inf
    for _ in range(30):
        square = inner(layout.p, u, u)
        excess = math.sqrt(square) / radius - 1
        if (excess <= 0.1) & ((excess >= -0.1) | (damping == 0)):
            break
        if excess < 0:
            high = damping
        else:
            low = damping
        damping += excess * square / state[s.matrix_at(layout)]
        if not low < damping < high:
            damping = (
                max(1e-3 * high, math.sqrt(low * high)) if high < math.inf else 1e3 * low + 1e-30
            )
        solve_damped(layout, state, damping)
    return damping


@routine
def propose(layout: Layout, state: Floats, solved: bool) -> None:
    """Set the point to try, with its `predicted_gain`, `step_length` and `damping`.

    A parameter that meets its bound is pinned there, and the others are solved for again. If
    `solved`, `decrement` has just been called.
    """
    p, controls, r = layout.p, s.controls_of(layout, state), state + layout.factor
    point, trial = state + s.vector_at(layout, s.POINT), state + layout.coef
    scaling, step, u = point + s.SCALING * p, point + s.STEP * p, point + s.CHANGE * p
    scales, pinned = state + layout.scale, point + s.PINNED * p
    if not solved:
        decrement(layout, state)
    radius = math.inf if controls.probed_parameter else controls.radius
    damping = _find_damping(layout, state, radius)
    for j in range(p):
        trial[j] = point[j]
    for _ in range(p):
        share, first, stop = 1.0, -1, 0.0
        for j in range(p):
            u[j] = 0.0 if pinned[j] else u[j] / scaling[j] * (scales[j] / scales[p])
            bound = point[(s.UPPER if u[j] > 0 else s.LOWER) * p + j]
            if abs(bound - trial[j]) < share * abs(u[j]):
                share, first, stop = abs((bound - trial[j]) / u[j]), j, bound
        for j in range(p):
            value = stop if j == first else trial[j] + share * u[j]
            trial[j] = min(max(value, point[s.LOWER * p + j]), point[s.UPPER * p + j])
            step[j] = (trial[j] - point[j]) * (scales[p] / scales[j])
        if first < 0:
            break
        pinned[first] = 1
        solve_damped(layout, state, damping)
    gain, square = 0.0, 0.0
    for i in range(p):
        row = r + i * layout.columns
        moved = inner(p - i, row + i, step + i)
        gain += moved * (2 * row[p] - moved)
        square += (step[i] * scaling[i]) * (step[i] * scaling[i])
    controls.predicted_gain, controls.step_length, controls.damping = (
        gain,
        math.sqrt(square),
        damping,
    )
