"""The rank and the condition of R in O(p²), by small-sample estimation (Kenney and Laub, 1994).

Column j depends on the earlier ones if changing each column by its own rounding error could make
it do so: that is, if column j of D R⁻¹ is longer than 1, where D holds those errors. Solving
Rᵀz = D g for eight fixed pseudo-random vectors g gives that length as the root mean square of
z[j], without the O(p³) of inverting R. Eight more, with the column norms for D, give the condition.
"""

import math

from ..jit import Float, Floats, routine, traced
from ..jit.simd import F64, Value, Variables, fma, loop, splat, sqrt, total, vector, when, where
from ..jit.target import WIDTH
from .layout import CONDITION, PANEL, RANK, USED, Layout

_PROBES = 8
#: Floats of workspace for each column.
LANES = 2 * _PROBES


def random_probes(j: int) -> Value:
    """Return fixed pseudo-random numbers for column j: uniform, with mean 0 and variance 1."""
    bits = (vector(range(1, LANES + 1)) + j * LANES) * 0x9E3779B97F4A7C15
    bits = (bits ^ bits >> 29) * 0xBF58476D1CE4E5B9
    one_to_two = ((bits ^ bits >> 32) >> 12 | 1023 << 52).cast("bitcast", F64)
    return (one_to_two - 1.5) * math.sqrt(12)


@traced
def spread(z: Floats, j: int, half: int) -> Float:
    """Return the root mean square of the first or second eight probes of column j."""
    x = z.load(j * LANES + half * _PROBES, _PROBES)
    return sqrt(total(x * x) / _PROBES)


@traced
def _pivot(z: Floats, j: int, rounding: float, norm: float, inverse: float) -> None:
    """Solve for entry j of each probe, whose right-hand side is random times the column's size."""
    sizes = where(vector(range(LANES)) < _PROBES, rounding, norm)
    z.store(j * LANES, fma(random_probes(j), sizes, z.load(j * LANES, LANES)) * inverse)


@traced
def _eliminate(z: Floats, j: int, row: Floats, end: int) -> None:
    """Take the solved entry j of each probe out of the later entries, up to `end`."""
    solved = -z.load(j * LANES, LANES)
    for i in loop(j + 1, end):
        z.store(i * LANES, fma(solved, row[i], z.load(i * LANES, LANES)))


@traced
def _eliminate_panel(layout: Layout, z: Floats, first: int, r: Floats) -> None:
    """Do the same for a panel of entries, beyond it. The later ones are then read only once."""
    rows = [r + (first + a) * layout.columns for a in range(PANEL)]
    for lane in loop(0, LANES, 2 * WIDTH):
        solved = [-z.load((first + a) * LANES + lane, 2 * WIDTH) for a in range(PANEL)]
        for i in loop(first + PANEL, layout.p):
            rest = z.load(i * LANES + lane, 2 * WIDTH)
            for entry, row in zip(solved, rows, strict=True):
                rest = fma(entry, row[i], rest)
            z.store(i * LANES + lane, rest)


@traced
def _clear(z: Floats, start: int, stop: int) -> None:
    for j in loop(start, stop):
        z.store(j * LANES, splat(0.0, LANES))


@traced
def _remove(layout: Layout, state: Floats, j: int) -> None:
    """Make R that of the design without column j, by Givens rotations of row j into those below."""
    r, end = state + layout.factor, layout.p + layout.k
    spare = r + j * layout.columns
    spare[j] = 0.0
    for i in loop(j + 1, layout.p):
        row = r + i * layout.columns
        length = sqrt(fma(row[i], row[i], spare[i] * spare[i]))
        with when((length > 1e-100) & (spare[i] != 0.0)):
            cos, sin = row[i] / length, spare[i] / length
            for c in loop(i, end, WIDTH):
                a, b = row.load(c), spare.load(c)
                row.store(c, fma(cos, a, sin * b), end - c)
                spare.store(c, fma(cos, b, -sin * a), end - c)
        spare[i] = 0.0
    for c in loop(layout.p, end):
        state[layout.rss + c - layout.p] += spare[c] * spare[c]
        spare[c] = 0.0


@routine
def find_rank(layout: Layout, state: Floats, z: Floats, alias: bool) -> bool:
    """Fill `inverse`, RANK and CONDITION, and take dependent columns out of R.

    Without `alias`, leave R alone and return False at the first dependent column.
    """
    used = state[layout.factor + layout.counts + USED]
    rank, condition = 0.0, 1.0
    _clear(z, 0, layout.p)
    for j in range(layout.p):
        row = state + (layout.factor + j * layout.columns)
        inverse, rounding = 1 / row[j], state[layout.tolerance + j] * state[layout.length + j]
        _pivot(z, j, rounding, state[layout.norm + j], inverse)
        if (spread(z, j, 0) < 1) & (rank < used):
            state[layout.inverse + j] = inverse
            rank += 1
            condition = max(condition, spread(z, j, 1))
            _eliminate(z, j, row, min((j & -PANEL) + PANEL, layout.p))
        elif alias:
            _clear(z, j, j + 1)
            if rank < used:
                _remove(layout, state, j)
        else:
            return False
        if (j + 1) % PANEL == 0:
            _eliminate_panel(layout, z, j + 1 - PANEL, state + layout.factor)
    state[RANK], state[CONDITION] = rank, condition
    return True


@traced
def sensitivities(layout: Layout, state: Floats, z: Floats) -> None:
    """Turn the probes that `find_rank` left into those of the unshifted coefficients.

    Then `spread` gives how far coefficient j moves for a unit change of the response (first half)
    and, per unit of residual, for a relative change of each column (second half).
    """
    first = vector(range(LANES)) < _PROBES
    intercept = Variables([splat(0.0, LANES)])
    for back in loop(0, layout.p):
        j = layout.p - 1 - back
        row = state + (layout.factor + j * layout.columns)
        rest = Variables([where(first, random_probes(j), z.load(j * LANES, LANES))])
        for i in loop(j + 1, layout.p):
            rest[0] = fma(-row[i], z.load(i * LANES, LANES), rest[0])
        solved = rest[0] * state[layout.inverse + j]
        z.store(j * LANES, solved)
        intercept[0] = fma(solved, state[layout.shift + j], intercept[0])
    z.store(0, z.load(0, LANES) - intercept[0])
