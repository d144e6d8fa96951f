"""The least-squares broken line, by trying every choice of sites for its breaks.

A site is a stretch of x, from `left` to `right`, with no point strictly inside. If it has no
length, the lines on its two sides are made to meet there. Otherwise they are fitted freely, and
the choice counts only if they happen to cross within it. The best line is one of these
(Hudson, 1966).

All that the points before a meeting say of later ones is a value there and its precision, which is
one more weighted point. So the search only ever merges the moments of runs of points, and its sums
of squares are sums of positive terms.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from ..jit import Floats, Ints, kernel, routine, traced
from ..jit.simd import Value, fma, loop, splat, total, where, zeros
from ..jit.target import WIDTH

#: Floats in a stored `Run`.
RUN = 6
#: The points are summarised once in pieces of this many, which later runs take whole.
PIECE = 128


class Run(NamedTuple):
    """Some weighted points, and their least-squares line."""

    mass: float
    x: float  # the means
    y: float
    spread: float  # Σ w (x − mean)²
    slope: float
    rss: float


@routine
def _load(runs: Floats, i: int) -> Run:
    at = runs + RUN * i
    return Run(at[0], at[1], at[2], at[3], at[4], at[5])


@routine
def _store(runs: Floats, i: int, run: Run) -> None:
    for j in range(RUN):
        runs[RUN * i + j] = run[j]


@routine
def _merge(a: Run, b: Run) -> Run:
    """Return the run for the points of two runs together."""
    if a.mass == 0 or b.mass == 0:
        full = b if a.mass == 0 else a
        return Run(full.mass, full.x, full.y, full.spread, full.slope, a.rss + b.rss)
    mass, dx, dy = a.mass + b.mass, b.x - a.x, b.y - a.y
    share = b.mass / mass
    between = a.mass * share
    spread = a.spread + b.spread + between * dx * dx
    products = a.spread * a.slope + b.spread * b.slope + between * dx * dy
    slope = products / spread if spread > 0 else 0.0
    turns = a.spread * (a.slope - slope) ** 2 + b.spread * (b.slope - slope) ** 2
    rss = a.rss + b.rss + turns + between * (dy - slope * dx) ** 2
    return Run(mass, a.x + share * dx, a.y + share * dy, spread, slope, rss)


@routine
def _carry(run: Run, left: float, right: float) -> Run:
    """Return the run that the segment after a site starts with."""
    if left < right:
        return Run(0.0, 0.0, 0.0, 0.0, 0.0, run.rss)
    reach = left - run.x
    precision = 1 / (1 / run.mass + reach * reach / run.spread)
    return Run(precision, left, run.y + run.slope * reach, 0.0, 0.0, run.rss)


@traced
def _summarise(count: int, x: Floats, y: Floats, w: Floats, run: Floats) -> None:
    """Write the run for some points, in three passes so that nothing cancels."""

    def sums(terms: Callable[[Value, Value], tuple[Value, ...]], size: int) -> list[Value]:
        found = zeros(size)
        for i in loop(0, count, WIDTH):
            weight, *point = (part.load(i, count=count - i) for part in (w, x, y))
            dx, dy = (
                where(weight > 0.0, a - b[0], 0.0) for a, b in zip(point, (x, y), strict=True)
            )
            for a, term in enumerate(terms(dx, dy)):
                found[a] = fma(weight, term, found[a])
        return [total(value) for value in found]

    mass, *moments = sums(lambda dx, dy: (splat(1.0), dx, dy), 3)
    a, b = (moment / mass for moment in moments)
    spread, products = sums(lambda dx, dy: ((dx - a) * (dx - a), (dx - a) * (dy - b)), 2)
    slope = where(spread > 0.0, products / spread, 0.0)

    def square(dx: Value, dy: Value) -> tuple[Value]:
        residual = fma(a - dx, slope, dy - b)
        return (residual * residual,)

    for j, value in enumerate([mass, x[0] + a, y[0] + b, spread, slope, *sums(square, 1)]):
        run[j] = value


@kernel
def lay_out(
    count: int,
    sites: Ints,
    distinct: int,
    values: Floats,
    holds: int,
    breaks: Floats,
    left: Floats,
    right: Floats,
    held: Ints,
) -> int:
    """Write the ends of some sorted sites, with the `breaks` held among them, and count them all.

    Site 2i is the i-th of the `distinct` values, and 2i + 1 is the gap after it. A site is left out
    if it is repeated, holds a break, or leaves no slope on one side. `held` must start as zeros.
    """
    size, j, previous = 0, 0, 1
    for i in range(count + 1):
        low = high = math.inf
        if i < count:
            if not previous < sites[i] <= 2 * distinct - 4:
                continue
            previous = sites[i]
            low, high = values[previous >> 1], values[(previous + 1) >> 1]
        while j < holds and breaks[j] < low:
            left[size], right[size], held[size] = breaks[j], breaks[j], 1
            size, j = size + 1, j + 1
        if i < count and (j == holds or breaks[j] > high):
            left[size], right[size] = low, high
            size += 1
    held[size] = 1
    return size


@kernel
def make_pieces(rows: int, x: Floats, y: Floats, w: Floats, pieces: Floats) -> None:
    """Write the run for each whole `PIECE` of points."""
    for i in range(0, rows - PIECE + 1, PIECE):
        _summarise(PIECE, x + i, y + i, w + i, pieces + RUN * (i // PIECE))


@kernel
def gather(
    rows: int,
    x: Floats,
    y: Floats,
    w: Floats,
    pieces: Floats,
    sites: int,
    left: Floats,
    runs: Floats,
) -> None:
    """Write the run of points before each site, and that after the last. x must be sorted."""
    i = 0
    for site in range(sites + 1):
        run, limit = Run(0.0, 0.0, 0.0, 0.0, 0.0, 0.0), left[site] if site < sites else math.inf
        while i < rows and x[i] <= limit:
            count = min(PIECE - i % PIECE, rows - i)
            if x[i + count - 1] > limit:
                count = 1
                while x[i + count] <= limit:
                    count += 1
            if count == PIECE:
                run = _merge(run, _load(pieces, i // PIECE))
            elif count > 1:
                _summarise(count, x + i, y + i, w + i, runs + RUN * site)
                run = _merge(run, _load(runs, site))
            else:
                run = _merge(run, Run(w[i], x[i], y[i], 0.0, 0.0, 0.0))
            i += count
        _store(runs, site, run)


@kernel
def find_floors(sites: int, runs: Floats, levels: int, least: float, floors: Floats) -> None:
    """Write lower bounds on the sum of squares, from segments that need not meet.

    Row r of `floors` is for the points after each site, with up to r more breaks at sites.
    A bound that is over `least` may be too high.
    """
    after = Run(0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    for site in range(sites):
        after = _merge(_load(runs, sites - site), after)
        floors[sites - 1 - site] = after.rss
    for site in range(sites - 1 if levels > 1 else -1, -1, -1):
        run = Run(0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
        for level in range(1, levels):
            floors[level * sites + site] = floors[site]
        for end in range(site + 1, sites):
            run = _merge(run, _load(runs, end))
            if run.rss >= min(floors[sites + site], least):
                break
            for level in range(1, levels):
                at = level * sites + site
                floors[at] = min(floors[at], run.rss + floors[(level - 1) * sites + end])


@routine
def _may_gain(before: Run, after: Run, low: float, high: float, least: float) -> bool:
    """Return whether two runs could fit as well as `least`, with one break in the gap between them.

    Unless their own lines cross there, the best place is at an end of it.
    """
    turn = before.slope - after.slope
    gap = before.y + before.slope * (low - before.x) - after.y - after.slope * (low - after.x)
    if (gap > 0) != (gap + turn * (high - low) > 0):
        return not before.rss + after.rss > least
    first, last = _merge(_carry(before, low, low), after), _merge(_carry(before, high, high), after)
    return not (first.rss > least and last.rss > least)


@kernel
def subdivide(
    count: int,
    sites: Ints,
    places: Floats,
    runs: Floats,
    tails: Floats,
    least: float,
    widest: int,
    step: int,
    out: Ints,
) -> int:
    """Write a finer grid on the stretches between sites where one break may do as well as `least`.

    Return its size. The sites are values of x, at `places`, and `search` has left their `tails`.
    Stretches over `widest` are already ruled out. Each is judged without its own points.
    """
    size, before = 0, Run(0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    for i in range(1, count):
        low, high, before = sites[i - 1], sites[i], _merge(before, _load(runs, i - 1))
        after = _load(tails, i + 1)
        if high - low <= widest and _may_gain(before, after, places[i - 1], places[i], least):
            size -= size > 0 and out[size - 1] == low
            for site in range(low, high + step, step):
                out[size] = min(site, high)
                size += 1
    return size


@routine
def _locate(
    count: int, chosen: Ints, segments: Floats, left: Floats, right: Floats, breaks: Floats
) -> bool:
    """Place each break, from the last one back, and return whether all lie within their sites."""
    last = _load(segments, count)
    x, y, slope = last.x, last.y, last.slope
    for j in range(count - 1, -1, -1):
        run, low, high = _load(segments, j), left[chosen[j]], right[chosen[j]]
        value, reach = y + slope * (low - x), low - run.x
        if low < high:
            breaks[j] = low + (run.y + run.slope * reach - value) / (slope - run.slope)
            if not low <= breaks[j] <= high:
                return False
            x, y, slope = run.x, run.y, run.slope
        else:
            pull = run.spread * run.slope + run.mass * reach * (value - run.y)
            x, y, slope = low, value, pull / (run.spread + run.mass * reach * reach)
            breaks[j] = low
    return True


@kernel
def search(
    sites: int,
    left: Floats,
    right: Floats,
    held: Ints,
    runs: Floats,
    count: int,
    free: int,
    levels: int,
    floors: Floats,
    least: float,
    chosen: Ints,
    work: Floats,
    best: Floats,
) -> float:
    """Search by branch and bound for the best `count` breaks, which go in `best`.

    They are at every `held` site and at `free` others.

    Return their sum of squares, or `least` if none is less. `floors` and its `levels` are those of
    `find_floors`. `held` and `chosen` have one more entry than there are sites and breaks, and the
    last of `held` is set. `work` has room for sites + 2·count + 2 runs.
    """
    tails, segments, breaks = work, work + RUN * (sites + 1), work + RUN * (sites + count + 2)
    for site in range(sites, -1, -1):  # Each tail reaches to the next held site.
        run = _load(runs, site)
        _store(tails, site, run if held[site] else _merge(run, _load(tails, site + 1)))
    j, chosen[0] = 0, -1
    _store(segments, 0, Run(0.0, 0.0, 0.0, 0.0, 0.0, 0.0))
    while j >= 0:
        site, first = chosen[j], chosen[j - 1] if j else -1
        # Segment j stops at a held site, and must leave sites for the later breaks.
        if (site > first and held[site]) or sites - site <= count - j:
            j -= 1
            free += j >= 0 and not held[chosen[j]]
            continue
        site += 1
        run = _merge(_load(segments, j), _load(runs if free else tails, site))
        if not free:
            site = sites if j == count else site
            while not held[site]:
                site += 1
        chosen[j] = site
        _store(segments, j, run)
        if not run.rss < least:  # A longer segment would do no better.
            chosen[j] = sites
            continue
        later = count - j - 1
        floor = floors[later * sites + site] if site < sites and later < levels else 0.0
        if not (run.spread > 0 and run.rss + floor < least):
            continue
        if site < sites:
            free -= not held[site]
            j += 1
            chosen[j] = site
            _store(segments, j, _carry(run, left[site], right[site]))
        elif j == count and _locate(count, chosen, segments, left, right, breaks):
            least = run.rss
            for i in range(count):
                best[i] = breaks[i]
    return least


@routine
def _merge_range(size: int, tree: Floats, first: int, end: int) -> Run:
    """Merge the runs from `first` up to `end`, of the `size` that are a segment tree's leaves."""
    run, low, high = Run(0.0, 0.0, 0.0, 0.0, 0.0, 0.0), first + size, end + size
    while low < high:
        if low & 1:
            run = _merge(run, _load(tree, low))
        if high & 1:
            run = _merge(run, _load(tree, high - 1))
        low, high = (low + 1) >> 1, high >> 1
    return run


@kernel
def fit_lines(
    size: int,
    tree: Floats,
    lines: int,
    count: int,
    breaks: Floats,
    ends: Ints,
    segments: Floats,
    rss: Floats,
) -> None:
    """Find the sum of squares of each of `lines` broken lines, whose `count` breaks are given.

    The second half of `tree` holds `size` runs in the order of x, and the first is for work. `ends`
    has the number of runs before each break. `segments` gets each line's count + 1 merged runs.
    """
    for node in range(size - 1, 0, -1):
        _store(tree, node, _merge(_load(tree, 2 * node), _load(tree, 2 * node + 1)))
    for line in range(lines):
        run, first = Run(0.0, 0.0, 0.0, 0.0, 0.0, 0.0), 0
        for j in range(count + 1):
            at = line * count + j
            end = ends[at] if j < count else size
            segment = _merge_range(size, tree, first, end)
            _store(segments, at + line, segment)
            run, first = _merge(run, segment), end
            if j < count:
                run = _carry(run, breaks[at], breaks[at])
        rss[line] = run.rss
