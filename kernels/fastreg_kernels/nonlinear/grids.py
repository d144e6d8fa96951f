"""The points and the grid on which a ready curve's start is sought. See `guesses`.

Rows are sorted by u, which is x or its logarithm, and averaged in bins. The grid has a *level* for
each value of a rate or width, and within a level runs over a location or a second rate. Both are
spaced by the range and the gaps of u, so they follow any change of units.
"""

import math
from typing import NamedTuple

from ..engine.ordering import sort_floats
from ..jit import Count, Fields, Floats, Ints, Real, routine

#: The shapes φ(u). Those from LOGISTIC on have a location, and those from GAUSSIAN on are peaks.
EXPONENTIAL, POWER, TWO_RATES, SATURATION, LOGISTIC, HILL, GOMPERTZ, GAUSSIAN, LORENTZIAN = range(9)
#: What the second linear parameter multiplies: nothing, 1, 1 − φ, or φ at the second rate.
NOTHING, ONE, COMPLEMENT, SECOND_RATE = range(4)
#: The roles of a curve's parameters: the two linear ones, and the grid's two coordinates.
FIRST, SECOND, LEVEL, PLACE = range(4)
MOST_LEVELS, MOST_POINTS, MOST_BINS = 128, 6400, 520
#: The ratios between neighbouring rates, and between the widths of neighbouring levels.
_RATE_RATIO, _WIDTH_RATIO = 1.5, 1.8


class Sizes(Fields):
    """What is known of the last problem, whose grid serves the next if its x is the same."""

    rows: Count
    #: The rows that have a positive weight and a u.
    used: Count
    bins: Count
    levels: Count
    #: The grid's points whose tables are kept.
    tabulated: Count
    #: The least and the greatest finite u, and the greatest weight.
    low: Real
    high: Real
    weight: Real


class Search(NamedTuple):
    """A ready curve, and a thread's room for finding its starts."""

    shape: int
    second: int
    #: Whether to try both of two forms that are equal but for the bounds.
    both_forms: bool
    #: Whether the curve must be positive, as the mean of counts is.
    positive: bool
    #: Each role's place among the curve's p parameters, or p if it has none.
    places: Ints
    p: int
    sizes: Floats
    #: For each row that is used, in the order of u: its u, its number and its bin.
    keys: Floats
    order: Ints
    bin_of: Ints
    #: For each bin: the mean of u, and the square root of its weight.
    u: Floats
    roots: Floats
    #: The grid's coordinates, and where each level begins.
    level: Floats
    place: Floats
    firsts: Ints
    #: Room for `guesses`, which has `room` floats for tables of φ.
    work: Floats
    room: int


@routine
def is_one_sigmoid(search: Search) -> bool:
    """Return whether rates of one sign will do, since the two plateaus can change places."""
    return (search.second == COMPLEMENT) & (not search.both_forms)


@routine
def make_bins(search: Search, sizes: Sizes, rows: int, x: Floats, weights: Floats) -> None:
    """Sort the rows into bins, each of which has a small share of the rows and of the range."""
    keys, used, low, high, heaviest = search.keys, 0, math.inf, -math.inf, 0.0
    logarithmic = (search.shape == POWER) | (search.shape == HILL)
    for i in range(rows):
        u = math.log(x[i]) if logarithmic else x[i]
        if (weights[i] > 0) & (u < math.inf):
            keys[used], search.order[used], used = u, i, used + 1
            heaviest = max(heaviest, weights[i])
            if u > -math.inf:
                low, high = min(low, u), max(high, u)
    sort_floats(used, keys, search.order)
    wanted = 256 if search.shape >= GAUSSIAN else 96 if search.shape == TWO_RATES else 32
    wanted = 20 if search.second == COMPLEMENT else wanted
    bins, first = 0, 0
    for i in range(used):
        full = ((i - first) * wanted >= used) | ((keys[i] - keys[first]) * wanted > high - low)
        at_end = (keys[first] == low) | (keys[i] == high)
        if i == 0 or (keys[i] != keys[i - 1]) & (full | at_end):
            search.u[bins], search.roots[bins], bins, first = keys[i], 0.0, bins + 1, i
        weight = weights[search.order[i]] / heaviest
        search.bin_of[i], search.roots[bins - 1] = bins - 1, search.roots[bins - 1] + weight
        if keys[i] != search.u[bins - 1]:
            search.u[bins - 1] += (keys[i] - search.u[bins - 1]) * (weight / search.roots[bins - 1])
    for k in range(bins):
        search.roots[k] = math.sqrt(search.roots[k])
    if not low < high:  # Any range will do for a curve that is known at one x.
        low = high if used and high > -math.inf else 0.0
        high = low + (abs(low) or 1.0)
    sizes.rows, sizes.used, sizes.bins = rows, used, bins
    sizes.low, sizes.high, sizes.weight = low, high, heaviest


@routine
def _ladder(first: float, last: float, out: Floats) -> int:
    """Write a geometric series from `first` to `last`, and return its length."""
    decades = math.log(last / first)
    count = int(min(abs(decades) / math.log(_RATE_RATIO), 38.0)) + 2 if abs(decades) < 1e4 else 2
    for k in range(count):
        out[k] = first * math.exp(decades * k / (count - 1))
    return count


@routine
def _rate_levels(search: Search, sizes: Sizes, out: Floats) -> int:
    """Write the rates in order, from those that the first or last gap can just resolve."""
    u, last, span = search.u, int(sizes.bins) - 1, sizes.high - sizes.low
    zero = int(u[0] == -math.inf)
    if search.shape == SATURATION:
        largest = (u[last] if abs(u[last]) > abs(u[0]) else u[0]) or 1.0
        least = abs(largest)
        for k in range(last + 1):
            least = min(least, abs(u[k])) if u[k] else least
        return _ladder(math.copysign(least / 30, largest), 30 * largest, out)
    gaps = (u[zero + 1] - u[zero], u[last] - u[last - 1]) if last > zero else (span, span)
    count = _ladder(-min(3 / gaps[1], 100 / span), -0.05 / span, out)
    count += _ladder(0.05 / span, 3 / gaps[0], out + count)
    for k in range(count if search.shape == POWER else 0):
        out[k] = -out[k]
    return count


@routine
def _width_levels(search: Search, sizes: Sizes, out: Floats) -> int:
    """Write the widths of a peak or the rates of a sigmoid, down to what the gaps can resolve."""
    u, span, peak = search.u, sizes.high - sizes.low, search.shape >= GAUSSIAN
    gap, reach = span, min(3, int(sizes.bins) - 1)
    for k in range(int(sizes.bins) - reach if reach else 0):
        gap = min(gap, (u[k + reach] - u[k]) / reach)
    width, count = 0.7 * span, 0
    while (count < 14) & ((count < 3) | (width > (0.4 if peak else 0.25) * gap)):
        out[count], width, count = width if peak else 1 / width, width / _WIDTH_RATIO, count + 1
    if peak | is_one_sigmoid(search):
        return count
    for k in range(count):
        out[count + k] = -out[k]
    for k in range(count // 2):  # so that the steepest of each sign are at the ends
        out[k], out[count - 1 - k] = out[count - 1 - k], out[k]
    return 2 * count


@routine
def _locations(search: Search, sizes: Sizes, width: float, most: int, out: Floats) -> int:
    """Write locations about a width apart, or half a gap if that is more, and return how many."""
    u, last, peak = search.u, int(sizes.bins) - 1, search.shape >= GAUSSIAN
    margin, count, k = (1.0 if peak else 2.0) * width, 0, 0
    at, span = sizes.low - margin, sizes.high - sizes.low
    while (count < most) & (at <= sizes.high + 1.2 * margin):
        while k < last and u[k + 1] <= at:
            k += 1
        gap = u[k + 1] - u[k] if (k < last) & (at >= sizes.low) else 0.0
        out[count], count = at, count + 1
        step = max(min(0.7 * width, span / 8) if peak else width, 0.5 * gap)
        # A shape that is narrower than a gap is tried at the points and midway, but a peak that
        # would miss them all is not.
        at = min(at + step, u[k + 1]) if gap > 2 * width else at + step
        if peak & (gap > 4 * width):
            at = u[k + 1]
    return count


@routine
def make_grid(search: Search, sizes: Sizes, lower: Floats, upper: Floats) -> None:
    """Lay out the grid within the bounds, which are given by role."""
    levels, points, used = search.work, 0, 0
    located = search.shape >= LOGISTIC
    count = _width_levels(search, sizes, levels) if located else _rate_levels(search, sizes, levels)
    for k in range(count):
        level, places, new = (
            min(max(levels[k], lower[LEVEL]), upper[LEVEL]),
            search.place + points,
            1,
        )
        if used and level == search.level[points - 1]:
            continue
        places[0] = 0.0
        if located:
            width = abs(level if search.shape >= GAUSSIAN else 1 / level)
            width = min(width, sizes.high - sizes.low)
            new = max(_locations(search, sizes, width, MOST_POINTS - points, places), 1)
        elif search.shape == TWO_RATES:
            new = min(count, MOST_POINTS - points)
            for i in range(new):
                places[i] = levels[i]
        search.firsts[used], used = points, used + 1
        for i in range(new):
            search.level[points + i] = level
            places[i] = min(max(places[i], lower[PLACE]), upper[PLACE])
        points += new
        if points >= MOST_POINTS:
            break
    search.firsts[used], sizes.levels, sizes.tabulated = points, used, 0
