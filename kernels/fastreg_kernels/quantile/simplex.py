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
RESIDUALS, WEIGHTS, SIGNS, _SUBGRADIENTS, _STEPS, _COSTS = range(6)
EXTRA = 6
#: In `basis`: a coefficient that is still free, and one that these rows cannot determine.
FREE, UNUSED = -1, -2


@traced
def _set_subgradients(rows: int, extras: Floats, q: float) -> None:
    """Set each row's w·ρ_q′(residual), which is 0 for a basic row."""
    for i in loop(0, rows, WIDTH):
        sign, weight = extras.load(SIGNS * rows + i), extras.load(WEIGHTS * rows + i)
        extras.store(
            _SUBGRADIENTS * rows + i,
            where(sign == 0.0, 0.0, where(sign > 0.0, q, q - 1.0)) * weight,
        )


@routine
@traced
def _line_search(
    rows: int, edge: Floats, sense: float, least: float, extras: Floats, fall: float
) -> Float:
    """Return how far to go along an edge: to the sign change where the objective stops falling.

    `fall` is its first rate of descent, and each residual that changes sign takes a part of that.
    """
    steps, costs = extras + _STEPS * rows, extras + _COSTS * rows
    ends = Variables([splat(-math.inf), splat(0.0)])
    for i in loop(0, rows, WIDTH):
        rate, weight = edge.load(i) * sense, extras.load(WEIGHTS * rows + i)
        meets = (rate * extras.load(SIGNS * rows + i) > least) & (weight > 0.0)
        step = abs(at_least(extras.load(RESIDUALS * rows + i) / rate, 0.0))
        steps.store(i, where(meets, step, math.inf))
        costs.store(i, where(meets, abs(rate) * weight, 0.0))
        ends[0] = where(meets, at_least(ends[0], -step), ends[0])
        ends[1] = where(meets, at_least(ends[1], step), ends[1])
    # Bisect the floats themselves, and reduced_cost each bound in to a step length that occurs.
    bounds = Variables([-largest(ends[0]), largest(ends[1])])
    for _ in repeat(lambda: bounds[0] < bounds[1]):
        low, high = (bound.cast("bitcast", I64) for bound in bounds)
        middle, spent = (low + (high - low >> 1)).cast("bitcast", F64), zeros(1)
        nearest = Variables([splat(0.0), splat(-math.inf)])
        for i in loop(0, rows, WIDTH):
            step = steps.load(i)
            passed = step <= middle
            spent[0] += where(passed, costs.load(i), 0.0)
            nearest[0] = at_least(nearest[0], where(passed, step, 0.0))
            nearest[1] = at_least(nearest[1], where(passed, -math.inf, -step))
        enough = total(spent[0]) >= fall
        bounds[0] = where(enough, bounds[0], -largest(nearest[1]))
        bounds[1] = where(enough, largest(nearest[0]), bounds[1])
    return bounds[0]


@traced
def _move(rows: int, edge: Floats, sense: float, step: float, extras: Floats) -> None:
    """Move the residuals along an edge, and flip the signs of those that pass zero."""
    for i in loop(0, rows, WIDTH):
        at, sign = RESIDUALS * rows + i, extras.load(SIGNS * rows + i)
        extras.store(at, fma(edge.load(i), -sense * step, extras.load(at)))
        extras.store(SIGNS * rows + i, where(extras.load(_STEPS * rows + i) < step, -sign, sign))


@routine
@traced
def _update(
    rows: int, entries: Floats, factor: float, edge: Floats, subgradients: Floats, to: Floats
) -> None:
    """Add a multiple of `edge` to a column, and put its reduced cost and its length in `to`."""
    sums = zeros(8)
    for i in loop(0, rows, 4 * WIDTH):
        for a in range(4):
            at = i + a * WIDTH
            x = fma(edge.load(at), factor, entries.load(at))
            entries.store(at, x)
            sums[a], sums[4 + a] = fma(x, subgradients.load(at), sums[a]), fma(x, x, sums[4 + a])
    reduced_cost, squares = (
        total((sums[a] + sums[a + 1]) + (sums[a + 2] + sums[a + 3])) for a in (0, 4)
    )
    to[0], to[1] = reduced_cost, sqrt(squares)


@routine
def _exchange(
    rows: int, p: int, tableau: Floats, j: int, row: int, q: float, prices: Floats
) -> None:
    """Make `row` basic in column j, unless it is −1, and price every column in the same pass."""
    edge, extras = tableau + j * rows, tableau + p * rows
    _set_subgradients(rows, extras, q)
    if row >= 0:
        _divide(rows, edge, edge[row])
        edge[row] = 1.0
    for other in range(p):
        entries = tableau + other * rows
        factor = -entries[row] if (other != j) & (row >= 0) else 0.0
        _update(rows, entries, factor, edge, extras + _SUBGRADIENTS * rows, prices + 2 * other)


@traced
def _divide(rows: int, x: Floats, divisor: float) -> None:
    inverse = splat(1.0) / divisor
    for i in loop(0, rows, WIDTH):
        x.store(i, x.load(i) * inverse)


@kernel
def pivot(
    rows: int, p: int, tableau: Floats, basis: Ints, q: float, most: int, prices: Floats
) -> bool:
    """Make up to `most` pivots by the steepest-edge rule, and say whether the optimum is reached.

    At first `basis` is all FREE, and the tableau is a design whose columns have unit length.
    `prices` is room for 2p floats.
    """
    extras = tableau + p * rows
    weights, signs, steps = extras + WEIGHTS * rows, extras + SIGNS * rows, extras + _STEPS * rows
    _exchange(rows, p, tableau, 0, -1, q, prices)
    for _ in range(most):
        j, sense, fall, length, best = -1, 0.0, 0.0, 0.0, 0.0
        for candidate in range(p):
            basic, reduced_cost, size = (
                basis[candidate],
                prices[2 * candidate],
                prices[2 * candidate + 1],
            )
            if (basic == FREE) & (size < 1e-10):
                basis[candidate] = basic = UNUSED
            weight = weights[basic] if basic >= 0 else 0.0
            gain = abs(reduced_cost) - weight * (1 - q if reduced_cost > 0 else q)
            # Free columns go first, whatever they gain.
            merit = (gain / size + 1) * 1e100 if basic == FREE else gain / size
            if (basic != UNUSED) & (merit > best) & ((basic == FREE) | (gain > 1e-10 * weight)):
                j, sense, fall, length, best = (
                    candidate,
                    1.0 if reduced_cost > 0 else -1.0,
                    gain,
                    size,
                    merit,
                )
        if j < 0:
            return True
        edge = tableau + j * rows
        step = _line_search(rows, edge, sense, 1e-11 * length, extras, fall * (1 - 1e-12))
        if (step == math.inf) & (basis[j] == FREE):
            sense = -sense
            step = _line_search(rows, edge, sense, 1e-11 * length, extras, 0.0)
        if step == math.inf:  # Only rounding can make an edge seem to fall for ever.
            return True
        row, widest = 0, 0.0
        for i in range(rows):
            if steps[i] == step and abs(edge[i]) > widest:
                row, widest = i, abs(edge[i])
        _move(rows, edge, sense, step, extras)
        if basis[j] >= 0:
            signs[basis[j]] = -sense
        basis[j], signs[row], extras[RESIDUALS * rows + row] = row, 0.0, 0.0
        _exchange(rows, p, tableau, j, row, q, prices)
    return False
