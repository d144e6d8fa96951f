"""Minimise Σ wᵢ ρ_q(rᵢ − zᵢ·δ) by the simplex method of Barrodale and Roberts (1973).

A vertex is a *basis*: p rows whose residuals are zero. Column j of the tableau says how every
residual falls when basic row j is let go. A pivot follows the steepest such edge through as many
sign changes as keep the objective falling, which is a weighted median.

The tableau is stored by columns of `rows` floats, a multiple of ROW_BLOCK, and is followed
by the columns below. Padding rows have no weight.
"""

import math

from ..jit import Float, Floats, Ints, kernel, routine, traced
from ..jit.simd import (
    F64,
    I64,
    Variables,
    at_least,
    fma,
    largest,
    loop,
    repeat,
    splat,
    sqrt,
    total,
    where,
    zeros,
)
from ..jit.target import WIDTH

#: A sign is ±1, or 0 for a basic row. Signs are kept, not derived, since a residual may be zero.
RESIDUALS, WEIGHTS, SIGNS, _PULLS, _TIMES, _COSTS = range(6)
EXTRA = 6
#: In `basis`: a coefficient that is still free, and one that these rows cannot determine.
FREE, UNUSED = -1, -2


@traced
def _set_pulls(rows: int, extras: Floats, q: float) -> None:
    for i in loop(0, rows, WIDTH):
        sign, weight = extras.load(SIGNS * rows + i), extras.load(WEIGHTS * rows + i)
        extras.store(
            _PULLS * rows + i, where(sign == 0.0, 0.0, where(sign > 0.0, q, q - 1.0)) * weight
        )


@routine
@traced
def _crossing(
    rows: int, edge: Floats, way: float, least: float, extras: Floats, fall: float
) -> Float:
    """How far to go: to the sign change where the objective's rate of `fall` is used up."""
    times, costs = extras + _TIMES * rows, extras + _COSTS * rows
    ends = Variables([splat(-math.inf), splat(0.0)])
    for i in loop(0, rows, WIDTH):
        rate, weight = edge.load(i) * way, extras.load(WEIGHTS * rows + i)
        meets = (rate * extras.load(SIGNS * rows + i) > least) & (weight > 0.0)
        time = abs(at_least(extras.load(RESIDUALS * rows + i) / rate, 0.0))
        times.store(i, where(meets, time, math.inf))
        costs.store(i, where(meets, abs(rate) * weight, 0.0))
        ends[0] = where(meets, at_least(ends[0], -time), ends[0])
        ends[1] = where(meets, at_least(ends[1], time), ends[1])
    # Bisect the floats themselves, and pull each bound in to a time that occurs.
    bounds = Variables([-largest(ends[0]), largest(ends[1])])
    for _ in repeat(lambda: bounds[0] < bounds[1]):
        low, high = (bound.cast("bitcast", I64) for bound in bounds)
        middle, spent = (low + (high - low >> 1)).cast("bitcast", F64), zeros(1)
        nearest = Variables([splat(0.0), splat(-math.inf)])
        for i in loop(0, rows, WIDTH):
            time = times.load(i)
            passed = time <= middle
            spent[0] += where(passed, costs.load(i), 0.0)
            nearest[0] = at_least(nearest[0], where(passed, time, 0.0))
            nearest[1] = at_least(nearest[1], where(passed, -math.inf, -time))
        enough = total(spent[0]) >= fall
        bounds[0] = where(enough, bounds[0], -largest(nearest[1]))
        bounds[1] = where(enough, largest(nearest[0]), bounds[1])
    return bounds[0]


@traced
def _travel(rows: int, edge: Floats, way: float, time: float, extras: Floats) -> None:
    for i in loop(0, rows, WIDTH):
        at, sign = RESIDUALS * rows + i, extras.load(SIGNS * rows + i)
        extras.store(at, fma(edge.load(i), -way * time, extras.load(at)))
        extras.store(SIGNS * rows + i, where(extras.load(_TIMES * rows + i) < time, -sign, sign))


@routine
@traced
def _update(
    rows: int, entries: Floats, factor: float, edge: Floats, pulls: Floats, to: Floats
) -> None:
    """Add a multiple of `edge` to a column. `to` gets its total pull and its length."""
    sums = zeros(8)
    for i in loop(0, rows, 4 * WIDTH):
        for a in range(4):
            at = i + a * WIDTH
            x = fma(edge.load(at), factor, entries.load(at))
            entries.store(at, x)
            sums[a], sums[4 + a] = fma(x, pulls.load(at), sums[a]), fma(x, x, sums[4 + a])
    pull, squares = (total((sums[a] + sums[a + 1]) + (sums[a + 2] + sums[a + 3])) for a in (0, 4))
    to[0], to[1] = pull, sqrt(squares)


@routine
def _exchange(
    rows: int, p: int, tableau: Floats, j: int, row: int, q: float, prices: Floats
) -> None:
    """Make `row` basic in column j, unless it is −1, and price every column in the same pass."""
    edge, extras = tableau + j * rows, tableau + p * rows
    _set_pulls(rows, extras, q)
    if row >= 0:
        _divide(rows, edge, edge[row])
        edge[row] = 1.0
    for other in range(p):
        entries = tableau + other * rows
        factor = -entries[row] if (other != j) & (row >= 0) else 0.0
        _update(rows, entries, factor, edge, extras + _PULLS * rows, prices + 2 * other)


@traced
def _divide(rows: int, x: Floats, divisor: float) -> None:
    inverse = splat(1.0) / divisor
    for i in loop(0, rows, WIDTH):
        x.store(i, x.load(i) * inverse)


@kernel
def pivot(
    rows: int, p: int, tableau: Floats, basis: Ints, q: float, most: int, prices: Floats
) -> bool:
    """Make up to `most` pivots, and say whether the optimum is reached.

    At first `basis` is all FREE, and the tableau is a design whose columns have unit length.
    `prices` is room for 2p floats.
    """
    extras = tableau + p * rows
    weights, signs, times = extras + WEIGHTS * rows, extras + SIGNS * rows, extras + _TIMES * rows
    _exchange(rows, p, tableau, 0, -1, q, prices)
    for _ in range(most):
        j, way, fall, length, best = -1, 0.0, 0.0, 0.0, 0.0
        for candidate in range(p):
            held, pull, size = basis[candidate], prices[2 * candidate], prices[2 * candidate + 1]
            if (held == FREE) & (size < 1e-10):
                basis[candidate] = held = UNUSED
            weight = weights[held] if held >= 0 else 0.0
            gain = abs(pull) - weight * (1 - q if pull > 0 else q)
            # Free columns go first, whatever they gain.
            merit = (gain / size + 1) * 1e100 if held == FREE else gain / size
            if (held != UNUSED) & (merit > best) & ((held == FREE) | (gain > 1e-10 * weight)):
                j, way, fall, length, best = candidate, 1.0 if pull > 0 else -1.0, gain, size, merit
        if j < 0:
            return True
        edge = tableau + j * rows
        time = _crossing(rows, edge, way, 1e-11 * length, extras, fall * (1 - 1e-12))
        if (time == math.inf) & (basis[j] == FREE):
            way = -way
            time = _crossing(rows, edge, way, 1e-11 * length, extras, 0.0)
        if time == math.inf:  # Only rounding can make an edge seem to fall for ever.
            return True
        row, widest = 0, 0.0
        for i in range(rows):
            if times[i] == time and abs(edge[i]) > widest:
                row, widest = i, abs(edge[i])
        _travel(rows, edge, way, time, extras)
        if basis[j] >= 0:
            signs[basis[j]] = -way
        basis[j], signs[row], extras[RESIDUALS * rows + row] = row, 0.0, 0.0
        _exchange(rows, p, tableau, j, row, q, prices)
    return False
