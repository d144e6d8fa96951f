"""Minimise Σ wᵢ ρ_q(rᵢ − zᵢ·δ) − g·δ by the simplex method of Barrodale and Roberts (1973).

A vertex is a *basis*: p rows whose residuals are zero. Edge j is the direction in which δ can move
while all but basic row j stay so. A pivot follows the steepest edge through as many sign changes as
keep the objective falling, which is a weighted median.

This is the revised form, which keeps the p edges and no tableau. Most edges of a factor move one
level alone, so their zeros are skipped.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ..engine.layout import Layout
from ..engine.sweep import clear
from ..engine.vectors import add_multiple, as_ints, copy, inner
from ..jit import Float, Floats, Int, Ints, kernel, routine, traced
from ..jit.simd import (
    F64,
    I64,
    Value,
    Variables,
    any_of,
    at_least,
    fma,
    largest,
    lift,
    loop,
    repeat,
    splat,
    total,
    when,
    where,
    zeros,
)
from ..jit.target import WIDTH
from ..linear.factor import project

#: The columns of the table that follow the design. The caller gives the residuals at δ = 0 as
#: CENTRES. A sign is ±1, or 0 for a basic row. Signs are kept, since a residual may be zero.
CENTRES, WEIGHTS, SIGNS, _RESIDUALS, _RATES, _STEPS, _COSTS, _FOUND = range(8)
EXTRA = 8
#: The vectors of p floats that follow the edges. The caller gives g as LINEAR, and gets δ as STEP.
#: RAY is zero, or else a direction in which the objective never rises again.
LINEAR, STEP, RAY, _GRADIENT, _PRICES, _LENGTHS, _ENDLESS, _ROW, _PRODUCTS, _NONZERO = range(10)
VECTORS = 10
#: In `basis`, for a coefficient that no row holds yet.
FREE = -1
#: A sum that is less than this share of its terms is the rounding of zero.
_CANCELLED = 1e-13


class _Problem(NamedTuple):
    """The arguments of `pivot`."""

    rows: int
    dense: int
    p: int
    q: float
    table: Floats
    edges: Floats
    pointers: Ints
    places: Ints
    values: Floats


@traced
def _column(lp: _Problem, which: int) -> Floats:
    return lp.table + (lp.dense + which) * lp.rows


@traced
def _vector(lp: _Problem, which: int) -> Floats:
    return lp.edges + (lp.p + which) * lp.p


def _column_entries(lp: _Problem, j: Value) -> Iterator[Value]:
    """Loop, in traced code, over the entries of a sparse column."""
    return loop(lp.pointers[lp.rows + j], lp.pointers[lp.rows + j + 1])


@routine
@traced
def _times(lp: _Problem, x: Floats, to: Floats) -> None:
    """Set a column to the design times x."""
    for i in loop(0, lp.rows, WIDTH):
        to.store(i, splat(0.0))
    for j in loop(0, lp.dense):
        column, factor = lp.table + j * lp.rows, x[j]
        for i in loop(0, where(factor != 0.0, lp.rows, 0), 2 * WIDTH):
            to.store(i, fma(column.load(i, 2 * WIDTH), factor, to.load(i, 2 * WIDTH)))
    for j in loop(lp.dense, lp.p):
        with when(x[j] != 0.0):
            for e in _column_entries(lp, j):
                to[lp.places[e]] += x[j] * lp.values[e]


@routine
@traced
def _add_row(lp: _Problem, i: int, factor: float, to: Floats) -> None:
    """Add a multiple of one row of the design to a vector."""
    for j in loop(0, lp.dense):
        to[j] += factor * lp.table[j * lp.rows + i]
    with when(lp.p > lp.dense):
        for e in loop(lp.pointers[i], lp.pointers[i + 1]):
            to[lp.places[e]] += factor * lp.values[e]


@routine
def _along_edges(lp: _Problem, x: Floats, to: Floats) -> None:
    """Set a vector to the product of x with each edge."""
    nonzero, count = as_ints(_vector(lp, _NONZERO)), 0
    for j in range(lp.p):
        nonzero[count] = j
        count += x[j] != 0
    for k in range(lp.p):
        edge, value, size = lp.edges + k * lp.p, 0.0, 0.0
        if 4 * count > lp.p:
            value = inner(lp.p, x, edge)
        else:
            for e in range(count):
                term = x[nonzero[e]] * edge[nonzero[e]]
                value, size = value + term, size + abs(term)
        to[k] = value if abs(value) > _CANCELLED * size else 0.0


@traced
def _slope(lp: _Problem, sign: float) -> Float:
    """Return ρ_q′ on that side of zero, or 0 for a basic row."""
    return where(sign == 0.0, 0.0, where(sign > 0.0, lp.q, lp.q - 1.0))


@traced
def _add_sparse_gradient(lp: _Problem, slopes: Floats, gradient: Floats) -> None:
    """Set each row's w·ρ_q′, and add the sparse columns' products with those."""
    signs, weights = _column(lp, SIGNS), _column(lp, WEIGHTS)
    for i in loop(0, lp.rows, WIDTH):
        slopes.store(i, _slope(lp, signs.load(i)) * weights.load(i))
    for j in loop(lp.dense, lp.p):
        for e in _column_entries(lp, j):
            gradient[j] += slopes[lp.places[e]] * lp.values[e]


@routine
def _set_prices(lp: _Problem) -> None:
    """Find afresh the rate at which the objective falls along each edge, but for its basic row."""
    slopes, gradient = _column(lp, _RATES), _vector(lp, _GRADIENT)
    copy(lp.p, gradient, _vector(lp, LINEAR))
    _add_sparse_gradient(lp, slopes, gradient)
    for j in range(lp.dense):
        gradient[j] += inner(lp.rows, slopes, lp.table + j * lp.rows)
    _along_edges(lp, gradient, _vector(lp, _PRICES))
    clear(_vector(lp, _ENDLESS), lp.p)
    clear(_vector(lp, RAY), lp.p)


@routine
@traced
def _find_crossings(lp: _Problem, sense: float, least: float, reach: float) -> Int:
    """List the rows whose residuals change sign within `reach`, and return how many there are.

    Each has its step, and its cost: what it takes off the objective's rate of descent.
    """
    steps, costs, found = (_column(lp, which) for which in (_STEPS, _COSTS, _FOUND))
    count = Variables([lift(0)])
    for i in loop(0, lp.rows, WIDTH):
        rate, r = _column(lp, _RATES).load(i) * sense, _column(lp, _RESIDUALS).load(i)
        meets = (rate * _column(lp, SIGNS).load(i) > least) & (abs(r) <= reach * abs(rate))
        with when(any_of(meets)):
            step, cost = abs(at_least(r / rate, 0.0)), abs(rate) * _column(lp, WEIGHTS).load(i)
            kept = where(meets & (cost > 0.0), 1, 0)
            for lane in range(WIDTH):
                steps[count[0]], costs[count[0]] = step[lane], cost[lane]
                found.as_ints()[count[0]] = i + lane
                count[0] += kept[lane]
    return count[0]


@routine
@traced
def _weighted_median(count: int, steps: Floats, costs: Floats, fall: float) -> Float:
    """Return the least step by which the costs add up to `fall`, or else minus the greatest."""
    for i in loop(count, (count + WIDTH - 1) & -WIDTH):
        steps[i], costs[i] = steps[0], 0.0
    ends = Variables([splat(-math.inf), splat(0.0), splat(0.0)])
    for i in loop(0, count, WIDTH):
        ends[0], ends[1] = at_least(ends[0], -steps.load(i)), at_least(ends[1], steps.load(i))
        ends[2] += costs.load(i)
    # Bisect the floats themselves, and pull each bound in to a step that occurs.
    bounds, is_reached = Variables([-largest(ends[0]), largest(ends[1])]), total(ends[2]) >= fall
    for _ in repeat(lambda: is_reached & (bounds[0] < bounds[1])):
        low, high = (bound.cast("bitcast", I64) for bound in bounds)
        middle, spent = (low + (high - low >> 1)).cast("bitcast", F64), zeros(1)
        nearest = Variables([splat(0.0), splat(-math.inf)])
        for i in loop(0, count, WIDTH):
            step = steps.load(i)
            passed = step <= middle
            spent[0] += where(passed, costs.load(i), 0.0)
            nearest[0] = at_least(nearest[0], where(passed, step, 0.0))
            nearest[1] = at_least(nearest[1], where(passed, -math.inf, -step))
        enough = total(spent[0]) >= fall
        bounds[0] = where(enough, bounds[0], -largest(nearest[1]))
        bounds[1] = where(enough, largest(nearest[0]), bounds[1])
    return where(is_reached, bounds[0], -bounds[1])


@routine
def _set_sign(lp: _Problem, i: int, sign: float) -> None:
    """Put a row on another side, and add the change in the gradient to _ROW."""
    signs = _column(lp, SIGNS)
    change = (_slope(lp, sign) - _slope(lp, signs[i])) * _column(lp, WEIGHTS)[i]
    _add_row(lp, i, change, _vector(lp, _ROW))
    signs[i] = sign


@routine
def _follow_edge(lp: _Problem, j: int, sense: float, fall: float, usual: Floats) -> int:
    """Move along an edge until the objective stops falling, and return the row that is met there.

    That is −1 if no residual changes sign. `usual[0]` is the length of recent moves, which shows
    how far to look at first.
    """
    rates, steps, length = _column(lp, _RATES), _column(lp, _STEPS), _vector(lp, _LENGTHS)[j]
    count, step, reach = 0, -1.0, 3 * usual[0] / length
    for attempt in range(3):
        reach = reach if (attempt < 2) & (reach > 0) else math.inf
        count = _find_crossings(lp, sense, 1e-11 * length, reach)
        step = _weighted_median(count, steps, _column(lp, _COSTS), fall) if count else -1.0
        if (step > 0) | (reach == math.inf):
            break
        reach *= 8
    step, row, found = abs(step), -1, as_ints(_column(lp, _FOUND))
    for e in range(count):
        i = found[e]
        if steps[e] < step:
            _set_sign(lp, i, -_column(lp, SIGNS)[i])
        elif steps[e] == step and (row < 0 or abs(rates[i]) > abs(rates[row])):
            row = i
    if row >= 0:
        add_multiple(lp.rows, _column(lp, _RESIDUALS), -sense * step, rates)
        usual[0] = 0.7 * usual[0] + 0.3 * step * length if usual[0] else step * length
    return row


@routine
@traced
def _take_out(p: int, edge: Floats, factor: float, other: Floats) -> None:
    """Subtract a multiple of another edge from an edge, leaving zeros where they cancel."""
    for first, end, left in (0, p & -WIDTH, None), (p & -WIDTH, p, p & WIDTH - 1):
        for i in loop(first, end, WIDTH):
            old = edge.load(i, count=left)
            new = fma(other.load(i, count=left), -factor, old)
            edge.store(i, where(abs(new) > _CANCELLED * abs(old), new, 0.0), left)


@routine
def _exchange(lp: _Problem, j: int, row: int) -> None:
    """Make a row basic in place j, and update the edges and their prices."""
    p, x, products = lp.p, _vector(lp, _ROW), _vector(lp, _PRODUCTS)
    gradient, prices, own = _vector(lp, _GRADIENT), _vector(lp, _PRICES), lp.edges + j * lp.p
    _set_sign(lp, row, 0.0)
    _column(lp, _RESIDUALS)[row] = 0.0
    add_multiple(p, gradient, 1.0, x)
    if p > lp.dense:  # Otherwise every edge is about to be priced.
        _along_edges(lp, x, products)
        add_multiple(p, prices, 1.0, products)
    clear(x, p)
    _add_row(lp, row, 1.0, x)
    _along_edges(lp, x, products)
    factor = 1 / _column(lp, _RATES)[row]
    for i in range(p):
        own[i] *= factor
    for k in range(p):
        edge = lp.edges + k * p
        if (products[k] != 0) | (k == j) | (p == lp.dense):
            _take_out(p, edge, products[k] * (k != j), own)
            prices[k] = inner(p, gradient, edge)
            _vector(lp, _LENGTHS)[k] = math.sqrt(inner(p, edge, edge))


@routine
def _steepest_edge(lp: _Problem, basis: Ints, fall: Floats) -> int:
    """Return the edge to follow or −1, and put its first rate of descent in `fall`."""
    prices, lengths, endless = _vector(lp, _PRICES), _vector(lp, _LENGTHS), _vector(lp, _ENDLESS)
    chosen, best = -1, 0.0
    for back in range(lp.p):
        j = lp.p - 1 - back
        weight = 0.0 if basis[j] == FREE else _column(lp, WEIGHTS)[basis[j]]
        slope = 1 - lp.q if prices[j] > 0 else lp.q
        # At an extreme quantile, every gain is about as small as the slope.
        gain, least = abs(prices[j]) - weight * slope, weight * min(1e-10, 1e-6 * slope)
        # Free edges go first, whatever they gain, and the sparse ones among them before the rest.
        merit = gain / lengths[j] if gain > least else 0.0
        if basis[j] == FREE:
            merit = (merit + 1) * (1e100 if j < lp.dense else 1e200)
        if (merit > best) & (endless[j] == 0):
            chosen, best, fall[0] = j, merit, gain
    return chosen


@routine
def _find_vertex(lp: _Problem, basis: Ints) -> None:
    """Set STEP to where the basic rows' unperturbed residuals are zero, and refine it once."""
    step, fitted = _vector(lp, STEP), _column(lp, _RATES)
    clear(step, lp.p)
    for _ in range(2):
        _times(lp, step, fitted)
        for j in range(lp.p):
            if basis[j] != FREE:
                left = _column(lp, CENTRES)[basis[j]] - fitted[basis[j]]
                add_multiple(lp.p, step, left, lp.edges + j * lp.p)


@kernel
@traced
def start(
    rows: int, dense: int, p: int, table: Floats, edges: Floats, noise: float, seed: int
) -> None:
    """Prepare for `pivot`, from zeros but for the design, CENTRES, WEIGHTS and LINEAR.

    A perturbation of the size `noise` breaks ties, on which the pivots could cycle (Charnes, 1952).
    """
    extras = table + dense * rows
    for j in loop(0, p):
        edges[j * p + j] = edges[(p + _LENGTHS) * p + j] = 1.0
    bits = Variables([lift(seed)])
    for i in loop(0, rows):
        bits[0] = bits[0] * 6364136223846793005 + 1442695040888963407
        r = fma(bits[0].cast("sitofp", F64) * 2.0**-63, noise, extras[CENTRES * rows + i])
        extras[_RESIDUALS * rows + i], extras[SIGNS * rows + i] = r, where(r < 0.0, -1.0, 1.0)


@kernel
def pivot(
    rows: int,
    dense: int,
    p: int,
    q: float,
    table: Floats,
    edges: Floats,
    pointers: Ints,
    places: Ints,
    values: Floats,
    basis: Ints,
    most: int,
) -> bool:
    """Make up to `most` pivots, and say whether no edge that has an end still leads down.

    The design's p columns have about unit length. The first are the `dense` columns of `table`,
    whose `rows` are a multiple of ROW_BLOCK. The others are compressed twice: `pointers` has the
    start of each row's entries, and then that of each of the p columns'. `edges` has p + VECTORS
    rows of p floats, and two more floats. At first, `basis` is all FREE.
    """
    lp = _Problem(rows, dense, p, q, table, edges, pointers, places, values)
    fall, lengths, pivots, solved = _vector(lp, VECTORS), _vector(lp, _LENGTHS), 0, False
    _set_prices(lp)
    while most > 0 and not solved:
        j = _steepest_edge(lp, basis, fall)
        if (j < 0) | (pivots > 30 + p):  # Only prices without the updates' rounding are final.
            solved, pivots = pivots == 0, 0
            if not solved:
                _set_prices(lp)
            continue
        edge, sense = edges + j * p, 1.0 if _vector(lp, _PRICES)[j] > 0 else -1.0
        _times(lp, edge, _column(lp, _RATES))
        clear(_vector(lp, _ROW), p)
        row = _follow_edge(lp, j, sense, fall[0] * (1 - 1e-12), fall + 1)
        if (row < 0) & (basis[j] == FREE):
            row = _follow_edge(lp, j, -sense, 0.0, fall + 1)
        if row < 0:
            _vector(lp, _ENDLESS)[j] = 1.0
            add_multiple(p, _vector(lp, RAY), sense / lengths[j], edge)
            continue
        if basis[j] != FREE:
            _set_sign(lp, basis[j], -sense)
        _exchange(lp, j, row)
        basis[j], pivots, most = row, pivots + 1, most - 1
    _find_vertex(lp, basis)
    return solved


@kernel
def whiten_gradient(layout: Layout, state: Floats, z: Floats) -> None:
    """Set z to R⁻ᵀ times the gradient that a least-squares pass has left in the state."""
    project(layout, state, state + layout.gradient, False, z)
