"""Box–Cox transforms at several powers in one QR pass, and their sum of squares in between.

(e^(λL) − 1) / λ is an entire function of λ, so over a window with |Δλ·L| ≤ 2 its values at
Chebyshev's nodes give it to the last digit. Residuals are linear in it, and follow suit.
"""

import math

from ..engine.householder import qr_update
from ..engine.layout import WEIGHT, Layout, Tile
from ..engine.sweep import Pass
from ..engine.tiles import column, extra, screen_columns, weigh
from ..engine.vectors import inner
from ..jit import Floats, kernel, routine, traced
from ..jit.simd import loop, splat, when, where
from ..jit.target import WIDTH
from ..maths.elementary import expm1

NODES, REACH = 18, 2.0
#: In [−1, 1]. They are even in number, so that none is 0.
PLACES = tuple(math.cos(math.pi * (j + 0.5) / NODES) for j in range(NODES))
_WEIGHTS = tuple((-1) ** j * math.sqrt(1 - place * place) for j, place in enumerate(PLACES))


@traced
def _transform(layout: Layout, state: Floats, tile: Tile) -> None:
    """Fill a tile's last NODES columns with the transforms, and clear its aliased columns."""
    first, weight = layout.p - NODES, extra(layout, tile, WEIGHT)
    for j in loop(0, first):
        with when(state[layout.inverse + j] == 0.0):
            for i in loop(0, tile.rows, WIDTH):
                column(layout, tile, j).store(i, splat(0.0))
    for back in loop(0, NODES):  # The first holds the logarithms until it is reached.
        j = NODES - 1 - back
        lam, gain = state[layout.factor + j], state[layout.factor + NODES + j]
        for i in loop(0, tile.rows, WIDTH):
            logs = where(weight.load(i) > 0.0, column(layout, tile, first).load(i), 0.0)
            column(layout, tile, first + j).store(i, expm1(logs * lam) * gain)


@routine
def powers_step(layout: Layout, state: Floats, tile: Tile, total: Floats, _: Pass) -> None:
    """Update R for a design whose last NODES columns are made from the logarithms in the first.

    After `layout.factor` come each one's λ, and then its multiplier. An earlier column whose
    `inverse` is 0 is aliased, and must have no shift.
    """
    screen_columns(layout, tile, layout.intercept, layout.p - NODES + 1)
    _transform(layout, state, tile)
    weigh(layout, state, tile, layout.p)
    qr_update(layout, tile, total)


@kernel
def squares_at(place: float, triangle: Floats, shares: Floats) -> float:
    """Return the residual sum of squares at a place in [−1, 1], from the nodes' corner of R.

    It uses the barycentric formula for interpolation (Berrut and Trefethen, 2004).
    """
    whole, squares = 0.0, 0.0
    for j in range(NODES):
        shares[j] = _WEIGHTS[j] / (place - PLACES[j] if place != PLACES[j] else 1e-30)
        whole += shares[j]
    for i in range(NODES):
        squares += inner(NODES - i, triangle + i * (NODES + 1), shares + i) ** 2
    return squares / (whole * whole)
