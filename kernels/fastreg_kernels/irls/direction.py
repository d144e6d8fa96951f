"""The search direction, in the whitened coordinates where the last information is the identity.

Straight after a QR pass it is the step of Fisher scoring. Between such passes, limited-memory BFGS
(Nocedal, 1980) corrects R for what it missed: a sample of rows, older weights, or a link that is
not canonical.
"""

from ..engine.layout import Layout
from ..engine.sweep import clear
from ..engine.vectors import add_multiple, copy, inner
from ..jit import Floats, routine
from ..linear.factor import move, project
from .multinomial import solve_gram
from .state import (
    DIRECTION,
    MEMORY,
    NORMAL,
    PREVIOUS,
    SECANT_PAIRS,
    STEP,
    SUMS,
    WHITE,
    controls_of,
    spare_at,
    total_at,
    vector_at,
)


@routine
def whiten(layout: Layout, state: Floats, work: Floats) -> float:
    """Set WHITE to z = R⁻ᵀ times the last pass's gradient, and return Newton's decrement z·z.

    If a coefficient is fixed, as in a profile, z is projected so that the step does not move it.
    """
    controls, p, size = controls_of(layout, state), layout.p, layout.k * layout.p
    z, gradient = state + vector_at(layout, WHITE), state + (total_at(layout) + SUMS)
    for a in range(layout.k):
        project(layout, state, gradient + 2 * a * (p + 1), not controls.double_double, z + a * p)
    if controls.multinomial:
        solve_gram(size, state + spare_at(layout, True), z, True)
    if controls.fixed_coefficient:
        normal = state + vector_at(layout, NORMAL)
        clear(work, 2 * p)
        work[2 * int(controls.fixed_coefficient) - 2] = 1.0
        length = project(layout, state, work, False, normal)
        add_multiple(p, z, -inner(p, z, normal) / length, normal)
    return inner(size, z, z)


@routine
def add_secant_pair(layout: Layout, state: Floats) -> bool:
    """Keep the last step and its change of gradient, and say whether they were kept.

    They must meet the curvature condition, which keeps the BFGS matrix positive definite.
    """
    controls, size = controls_of(layout, state), layout.k * layout.p
    pairs = state + vector_at(layout, SECANT_PAIRS)
    if controls.n_secant_pairs == MEMORY:
        controls.n_secant_pairs -= 1
        copy(2 * size * (MEMORY - 1), pairs, pairs + 2 * size)
    step = pairs + 2 * size * int(controls.n_secant_pairs)
    change = step + size
    copy(size, step, state + vector_at(layout, DIRECTION))
    copy(size, change, state + vector_at(layout, PREVIOUS))
    add_multiple(size, change, -1.0, state + vector_at(layout, WHITE))
    curved = inner(size, step, change) > 1e-3 * inner(size, step, step)
    controls.n_secant_pairs += curved
    return curved


@routine
def take_step(layout: Layout, state: Floats, work: Floats) -> float:
    """Move the coefficients by the two-loop recursion of L-BFGS, and return the predicted gain."""
    controls, size = controls_of(layout, state), layout.k * layout.p
    z, direction = state + vector_at(layout, WHITE), state + vector_at(layout, DIRECTION)
    pairs, n_pairs = state + vector_at(layout, SECANT_PAIRS), int(controls.n_secant_pairs)
    copy(size, direction, z)
    for back in range(n_pairs):
        s = pairs + 2 * size * (n_pairs - 1 - back)
        work[back] = inner(size, s, direction) / inner(size, s, s + size)
        add_multiple(size, direction, -work[back], s + size)
    if n_pairs:
        s = pairs + 2 * size * (n_pairs - 1)
        factor = inner(size, s, s + size) / inner(size, s + size, s + size)
        add_multiple(size, direction, factor - 1, direction)
    for i in range(n_pairs):
        s = pairs + 2 * size * i
        beta = inner(size, s + size, direction) / inner(size, s, s + size)
        add_multiple(size, direction, work[n_pairs - 1 - i] - beta, s)

    step = state + vector_at(layout, STEP)
    copy(size, state + vector_at(layout, PREVIOUS), z)
    copy(size, step, direction)
    if controls.multinomial:
        solve_gram(size, state + spare_at(layout, True), step, False)
    for a in range(layout.k):
        move(layout, state, a, step + a * layout.p)
    return inner(size, z, direction)
