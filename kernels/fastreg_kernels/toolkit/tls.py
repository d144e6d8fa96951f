"""Total least squares, before and after the singular value decomposition of the centred [X, y]."""

import math

from ..engine.layout import Layout
from ..engine.sweep import clear
from ..engine.triangular import solve_transposed
from ..jit import Floats, kernel
from ..linear.errors import unless_negligible


@kernel
def centred_factor(layout: Layout, state: Floats, df: int, out: Floats) -> None:
    """Write the triangular factor of the centred [X, y] by columns, in the caller's units."""
    p, first = layout.p, layout.intercept
    side = p + 1 - first
    rss = unless_negligible(layout, state, state[layout.rss]) if df else 0.0
    clear(out, side * side)
    for j in range(first, p + 1):
        for i in range(first, j + 1):
            entry = state[layout.factor + i * layout.columns + j] if i < p else math.sqrt(rss)
            out[(j - first) * side + i - first] = entry / state[layout.scale + j]


@kernel
def place_plane(
    layout: Layout,
    state: Floats,
    normal: Floats,
    least: float,
    t: float,
    spread: float,
    coef_dd: Floats,
    meat: Floats,
) -> None:
    """Write the scaled coefficients of the plane with this normal, and `spread` · [I, w / t]ᵀ.

    w is R⁻ᵀ times the `least` singular value and the normal. Both outputs start as zeros.
    """
    p, first, scales, r = layout.p, layout.intercept, state + layout.scale, state + layout.factor
    w, shift, height = meat + p * p, state[layout.shift + p], r[p]
    for j in range(first, p):
        coef_dd[2 * j] = slope = -normal[j - first] / normal[p - first] * (scales[p] / scales[j])
        shift, height = shift - state[layout.shift + j] * slope, height - r[j] * slope
        w[j] = least * normal[j - first] * scales[j]
    if first:
        coef_dd[0] = shift + height / r[0]
    solve_transposed(layout, state, w)
    for j in range(p):
        meat[j * (p + 1)], w[j] = spread, w[j] * (spread / t)
