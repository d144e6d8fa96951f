"""Starts for the ready curves, each of which is c₁ φ₁(x) + c₂ φ₂(x) with two parameters in φ.

At each point of a grid of those parameters, c₁ and c₂ are solved for exactly, as in variable
projection (Golub and Pereyra, 1973). The best point of each level gives a profile of the sum of
squares, and the starts are its lowest local minima. Problems that follow one another with the same
x, weights and bounds share the tables of φ, so that each costs one product of a matrix and y.
"""

import math

from ..engine.sweep import clear
from ..jit import Floats, kernel, routine, traced
from ..jit.simd import (
    F64,
    I64,
    Value,
    Variables,
    at_least,
    at_most,
    fma,
    loop,
    splat,
    when,
    where,
    zeros,
)
from ..jit.target import WIDTH
from ..maths.elementary import ROUNDER, exp, polynomial
from . import grids as g
from .grids import FIRST, LEVEL, MOST_BINS, MOST_LEVELS, MOST_POINTS, PLACE, SECOND, Search, Sizes

#: The most starts of one problem.
STARTS = 3
#: A further start has at most this many times the sum of squares of the best, and this share of
#: y's besides, which it may owe to the grid's coarseness.
_RIVAL, _SLACK = 2.0, 0.02
#: The planes of `Search.work`, each with a value for every point of the grid: the sum of squares
#: and c₁ and c₂ there; φ₁ᵀφ₁, φ₁ᵀφ₂ and φ₂ᵀφ₂; and what each φ was multiplied by to stay in range.
_SQUARES, _C1, _C2, _G11, _G12, _G22, _UNIT1, _UNIT2, _END = range(
    0, 9 * (MOST_POINTS + 8), MOST_POINTS + 8
)
#: After them: each bin's weighted y; the profile, and the point of each of its values; the bounds
#: by role, as given and for y as it is scaled; and the tables.
_Y, _PROFILE = _END, _END + MOST_BINS
_BEST, _BOUNDS = _PROFILE + MOST_LEVELS, _PROFILE + 2 * MOST_LEVELS
_SCALED, TABLES = _BOUNDS + 8, _BOUNDS + 16


def _bins(sizes: Sizes) -> Value:
    """Return the number of bins, as an integer."""
    return sizes.bins.cast("fptosi", I64)


def _rough_exp(x: Value) -> Value:
    """Return eˣ to seven digits, in half the time of `exp`, but only as far as e^±300."""
    x = at_most(at_least(x, -300.0), 300.0)
    rounded = fma(x, 1 / math.log(2), ROUNDER + 1023)
    rest = fma(rounded - (ROUNDER + 1023), -math.log(2), x)
    power = (rounded.cast("bitcast", I64) << 52).cast("bitcast", F64)
    return polynomial(rest, [1 / math.factorial(i) for i in range(7)]) * power


@routine
@traced
def _tabulate(search: Search, sizes: Sizes, at: int, table: Floats) -> None:
    """Write √w φ₁ and √w φ₂ at each bin for a vector of the grid's points, and their products."""
    shape, second, work, count = search.shape, search.second, search.work + at, _bins(sizes)
    level, given = search.level.load(at), search.place.load(at)
    is_rate, is_peak, sums = shape <= g.TWO_RATES, shape >= g.GAUSSIAN, zeros(3)
    factor = where(is_peak, 1.0 / level, where(shape == g.POWER, level, -level))
    origin = where(is_rate, splat(sizes.low), given)
    units = Variables([splat(1.0)] * 2)
    with when(is_rate):  # An exponential is scaled to be 1 at the least u.
        units[0], units[1] = exp(-factor * origin), exp(given * origin)
    for k in loop(0, count):
        u, root = search.u[k], search.roots[k]
        z = (u - origin) * factor
        phi = Variables([z, splat(1.0)])
        with when((shape != g.SATURATION) & (shape != g.LORENTZIAN)):
            phi[0] = _rough_exp(where(is_peak, -0.5 * z * z, z))
        with when((shape == g.LOGISTIC) | (shape == g.HILL) | (shape == g.LORENTZIAN)):
            phi[0] = 1.0 / (1.0 + where(is_peak, z * z, phi[0]))
        with when(shape == g.SATURATION):
            phi[0] = u / (level + u)
        with when(shape == g.GOMPERTZ):
            phi[0] = _rough_exp(-phi[0])
        with when(second == g.SECOND_RATE):
            phi[1] = _rough_exp((origin - u) * given)
        other = where(second == g.COMPLEMENT, 1.0 - phi[0], where(second == g.NOTHING, 0.0, phi[1]))
        one, two = phi[0] * root, other * root
        table.store(2 * k * WIDTH, one)
        table.store((2 * k + 1) * WIDTH, two)
        for i, (a, b) in enumerate(((one, one), (one, two), (two, two))):
            sums[i] = fma(a, b, sums[i])
    for plane, value in zip((_G11, _G12, _G22, _UNIT1, _UNIT2), (*sums, *units), strict=True):
        work.store(plane, value)


@routine
@traced
def _solve(search: Search, sizes: Sizes, at: int, table: Floats, total: float) -> None:
    """Find the best c₁ and c₂ within their bounds, and what they leave of the `total` squares.

    With two unknowns it is enough to clip c₁, solve for c₂ and clip it, and do the same for c₁.
    """
    work, bounds, products = search.work + at, search.work + _SCALED, zeros(2)
    for k in loop(0, _bins(sizes)):
        for a in range(2):
            products[a] = fma(table.load((2 * k + a) * WIDTH), search.work[_Y + k], products[a])
    g11, g12, g22, *units = (work.load(plane) for plane in (_G11, _G12, _G22, _UNIT1, _UNIT2))
    (b1, b2), determinant = products, g11 * g22 - g12 * g12

    def clip(value: Value, usable: Value, role: int) -> Value:
        low, high = bounds[role] / units[role], bounds[4 + role] / units[role]
        return at_most(at_least(where(usable, value, 0.0), low), high)

    c1 = clip((g22 * b1 - g12 * b2) / determinant, determinant > 1e-11 * g11 * g22, FIRST)
    c2 = clip((b2 - g12 * c1) / g22, g22 > 1e-200, SECOND)
    c1 = clip((b1 - g12 * c2) / g11, g11 > 1e-200, FIRST)
    squares = total + c1 * (c1 * g11 + 2.0 * (c2 * g12 - b1)) + c2 * (c2 * g22 - 2.0 * b2)
    # A bound can force two huge terms to cancel, and their rounding must not pass for a good fit.
    squares = abs(squares) + 1e-14 * (c1 * c1 * g11 + c2 * c2 * g22)
    # The other form of a curve could evade the bounds, so it counts for half of what it explains.
    swapped = (c1 < c2) & (search.second == g.COMPLEMENT) & search.both_forms
    swapped |= (search.level.load(at) < search.place.load(at)) & (search.second == g.SECOND_RATE)
    squares = where(swapped, at_least(squares, 0.5 * (squares + total)), squares)
    in_range = (units[0] + 1.0 / units[0]) + (units[1] + 1.0 / units[1]) < 1e250
    work.store(_SQUARES, where(in_range & (squares < math.inf), squares, math.inf))
    work.store(_C1, c1)
    work.store(_C2, c2)


@routine
def _profile(search: Search, sizes: Sizes, total: float) -> int:
    """Note the best point of each level that is worth trying, and return how many they are."""
    work, levels, size = search.work, int(sizes.levels), 2 * int(sizes.bins)
    kept = (search.firsts[levels] + WIDTH) * size <= search.room
    peak, solved, lowest = search.shape >= g.GAUSSIAN, 0, math.inf
    for level in range(levels):
        while solved < search.firsts[level + 1]:
            table = work + (TABLES + solved * size * kept)
            if solved >= sizes.tabulated:
                _tabulate(search, sizes, solved, table)
                sizes.tabulated = (solved + WIDTH) * kept
            _solve(search, sizes, solved, table, total)
            solved += WIDTH
        # A broad dip is much like a peak beside it, so dips have their own profile, after a gap.
        for dips in range(1 + peak):
            best, least = 0, math.inf
            for at in range(search.firsts[level], search.firsts[level + 1]):
                lower = (work[at] < least) & ((not peak) | ((work[_C1 + at] < 0) == dips))
                best, least = at if lower else best, work[at] if lower else least
            place = level + dips * (levels + 1)
            work[_PROFILE + place], work[_BEST + place] = least, best
        # Once a sigmoid is clearly too steep, so are the rest, which have most of the points.
        lowest = min(lowest, work[_PROFILE + level])
        if g.is_one_sigmoid(search) & (level > 1) & (work[_PROFILE + level] > _RIVAL * lowest):
            return level + 1
    work[_PROFILE + levels] = math.inf
    return 2 * levels + 1 if peak else levels


@routine
def _average(
    search: Search, sizes: Sizes, y: Floats, weights: Floats, unit: float, mean: float
) -> float:
    """Write each bin's weighted mean of (y − `mean`) / `unit`, and return their sum of squares."""
    ys, total, scale = search.work + _Y, 0.0, 1 / sizes.weight
    clear(ys, int(sizes.bins))
    for i in range(int(sizes.used)):
        row = search.order[i]
        ys[search.bin_of[i]] += (weights[row] * scale) * ((y[row] - mean) / unit)
    for k in range(int(sizes.bins)):
        ys[k] /= search.roots[k]
        total += ys[k] * ys[k]
    return total


@routine
def _make_positive(search: Search, sizes: Sizes, at: int, mean: float) -> None:
    """Draw the curve at a point towards y's scaled mean, or drop a negative term, if it must."""
    work, table, lowest = search.work, search.work + (TABLES + search.room), 0.0
    _tabulate(search, sizes, at & -WIDTH, table)
    for k in range(int(sizes.bins)):
        phi = table + (2 * k * WIDTH + at % WIDTH)
        lowest = min(
            lowest, (work[_C1 + at] * phi[0] + work[_C2 + at] * phi[WIDTH]) / search.roots[k]
        )
    for plane in range(_C1 + at, _G11, _C2 - _C1):
        if mean:
            work[plane] *= 0.95 * mean / max(-lowest, 0.95 * mean)
        elif lowest < 0:
            work[plane] = max(work[plane], -0.01 * work[plane])


@routine
def _next_start(search: Search, levels: int, limit: float) -> int:
    """Return the level of the profile's lowest local minimum that is left, or −1."""
    profile, last, found = search.work + _PROFILE, levels - 1, -1
    for k in range(last + 1):
        lowest = (profile[k] <= profile[max(k - 1, 0)]) & (profile[k] <= profile[min(k + 1, last)])
        if lowest & (profile[k] < limit) & (search.work[_BEST + k] >= 0):
            found, limit = k, profile[k]
    return found


@routine
def _write_start(search: Search, values: Floats, bounds: Floats, point: Floats) -> None:
    """Put the value of each role in its parameter's place, and within its bounds."""
    for role in range(4):
        place = search.places[role]
        if place < search.p:
            point[place] = min(max(values[role], bounds[place]), bounds[search.p + place])


@kernel
def guess(
    search: Search,
    sizes: Sizes,
    rows: int,
    x: Floats,
    y: Floats,
    weights: Floats,
    bounds: Floats,
    same: bool,
    out: Floats,
) -> None:
    """Write STARTS points of p parameters, best first, and leave `out` alone where there are none.

    `bounds` has p lower and then p upper ones. `same` says that x and the weights are the last's.
    """
    work, p, known = search.work, search.p, same
    for i in range(8):
        place = search.places[i % 4]
        bound = bounds[place + p * (i // 4)] if place < p else 0.0
        if (i % 4 == PLACE) & (search.shape == g.HILL):
            bound = math.log(max(bound, 0.0))
        known &= (i % 4 < LEVEL) | (bound == work[_BOUNDS + i])
        work[_BOUNDS + i] = bound
    if not same:
        g.make_bins(search, sizes, rows, x, weights)
    if not sizes.used:
        return
    if not known:
        g.make_grid(search, sizes, work + _BOUNDS, work + (_BOUNDS + 4))
    # If the curve can be constant, y's mean is taken out, lest a high baseline swamp the rest.
    mean, unit, share = 0.0, 0.0, 1 / sizes.used
    for i in range(int(sizes.used)):
        mean, unit = mean + share * y[search.order[i]], max(unit, abs(y[search.order[i]]))
    unit = unit or 1.0
    mean *= (search.second == g.ONE) | (search.second == g.COMPLEMENT)
    first_shift = mean * (search.second == g.COMPLEMENT)
    for i in range(8):
        work[_SCALED + i] = (work[_BOUNDS + i] - (mean if i % 4 == SECOND else first_shift)) / unit
    total = _average(search, sizes, y, weights, unit, mean)
    levels, limit = _profile(search, sizes, total), math.inf
    for rank in range(STARTS):
        level = _next_start(search, levels, limit)
        if level < 0:
            return
        at, work[_BEST + level] = int(work[_BEST + level]), -1.0
        limit = min(limit, _RIVAL * work[_PROFILE + level] + _SLACK * total)
        if search.positive:
            _make_positive(search, sizes, at, mean / unit)
        values = work + _SCALED  # Those bounds have served their turn.
        values[FIRST] = work[_C1 + at] * work[_UNIT1 + at] * unit + first_shift
        values[SECOND] = work[_C2 + at] * work[_UNIT2 + at] * unit + mean
        values[LEVEL] = search.level[at]
        values[PLACE] = math.exp(search.place[at]) if search.shape == g.HILL else search.place[at]
        _write_start(search, values, bounds, out + rank * p)
