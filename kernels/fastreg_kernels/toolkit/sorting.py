"""Putting points in the order of x.

Sorting values is several times quicker than sorting indices. So each point's number replaces the
last bits of its x, and the few points that this leaves out of order are moved afterwards.
"""

from ..jit import Floats, Ints, kernel, traced
from ..jit.simd import F64, I64, loop, prefetch, vector
from ..jit.target import WIDTH

#: Points between a prefetch and its use.
_LEAD = 24


@kernel
@traced
def make_keys(rows: int, x: Floats, mask: int, keys: Floats) -> None:
    """Write sort keys, whose low bits under `mask` hold the points' numbers."""
    for i in loop(0, rows, WIDTH):
        bits = (x.load(i, count=rows - i) - x[0]).cast("bitcast", I64)
        keys.store(
            i, (bits ^ bits & mask | vector(range(WIDTH)) + i).cast("bitcast", F64), rows - i
        )


@traced
def _fetch(x: Floats, i: int) -> None:
    prefetch((x + i).address)


@kernel
def arrange(
    rows: int, keys: Ints, mask: int, x: Floats, y: Floats, w: Floats, weighted: bool, out: Floats
) -> bool:
    """Write x, y and w in the order of x, or return False if the `keys` are too far from that."""
    xs, ys, ws, moves = out, out + rows, out + 2 * rows, 0
    for i in range(rows):
        coming, own, at = keys[min(i + _LEAD, rows - 1)] & mask, keys[i] & mask, i
        _fetch(x, coming)
        _fetch(y, coming)
        while at and xs[at - 1] > x[own]:
            xs[at], ys[at], ws[at] = xs[at - 1], ys[at - 1], ws[at - 1]
            at, moves = at - 1, moves + 1
        if moves > 8 * rows:
            return False
        xs[at], ys[at], ws[at] = x[own], y[own], w[own] if weighted else 1.0
    return True
