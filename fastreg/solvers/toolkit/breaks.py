"""The search for the breaks of a least-squares line (Hudson, 1966).

A *site* for a break is a value of x, or the gap between two neighbouring values. All choices of
sites are tried if that is cheap. Otherwise the best on a grid are improved two at a time.
"""

import math
from functools import lru_cache

import numpy as np

from fastreg_kernels.linear import breaks as kernels
from fastreg_kernels.toolkit.sorting import arrange, make_keys

from ...data.columns import Array
from .break_profile import RunSummary

#: Choices of sites that an exact search may try. Each takes some tens of nanoseconds.
_BUDGET = 30_000_000
#: Sites spread over all of x when a few breaks are moved, and exact neighbours of each of those.
_COARSE, _NEAR = 200, 12
_FIRST, _MAX_SWEEPS = 30, 100
#: The spacing of the sites in the second grid for one break.
_FINE = 32
#: A summary keeps up to this many values of x apart. Beyond that, half as many runs span x evenly.
_KEPT = 256
#: Runs lengthen by this factor away from a break, so they end at these ranks on its two sides.
_GROWTH = 1.15
_STEPS = np.array([(-step, step - 1) for step in (int(_GROWTH**i) for i in range(200))]).ravel()
#: They also end at these ranks from either end of x.
_ENDS = np.array([0, 1, 2, 4, 8, 16, -1, -2, -3, -5, -9, -17])
_NONE = np.empty(0)


@lru_cache(maxsize=64)
def _affordable(count: int, budget: int) -> int:
    """Return the most sites that give no more choices of `count` than the budget."""
    size = count
    while math.comb(size + 1, count) <= budget:
        size += 1
    return size


def _sorted(x: Array, y: Array, weights: Array | None) -> Array:
    """Return rows of x, y and the weights, in the order of x. Each must be contiguous float64."""
    rows, mask = len(x), (1 << len(x).bit_length()) - 1
    keys, points = np.empty(rows), np.empty((3, rows))
    make_keys(rows, x, mask, keys)
    keys.sort()
    parts = x, y, x if weights is None else weights, weights is not None, points
    if not arrange(rows, keys, mask, *parts):  # as with tight clusters that are far apart
        arrange(rows, np.argsort(x, kind="stable").astype(np.int64, copy=False), mask, *parts)
    return points


class Breaks:
    """Sorted points, and the best breaks that have been found for them.

    Site 2i is the i-th distinct x, and site 2i + 1 is the gap after it.
    """

    def __init__(self, x: Array, y: Array, weights: Array | None) -> None:
        x, y, weights = _sorted(x, y, weights)
        # The subtraction is exact, so that a break at a value of x comes back as that value.
        nearer = min(x.item(0), x.item(-1), key=abs)
        self.origin = nearer if x.item(-1) - x.item(0) <= abs(nearer) else 0.0
        if self.origin:
            x -= self.origin
        self.level = y.item(0)
        y -= self.level
        self.points = len(x), x, y, weights, np.empty((len(x) // kernels.PIECE, kernels.RUN))
        kernels.make_pieces(*self.points)
        rises = x[1:] > x[:-1]
        self.values = x if np.count_nonzero(rises) == len(rises) else x[np.append(True, rises)]
        self.rss, self.best = math.inf, np.empty(0)

    def find(self, count: int) -> tuple[Array, bool]:
        """Return the breaks, and whether they are known to be the best.

        x must have at least 2·count + 2 distinct values.
        """
        inner = len(self.values) - 2
        exact = count == 1 or math.comb(2 * inner - 1, count) <= _BUDGET
        if count > 1 and inner > 2 * count + _FIRST:  # A fair start rules out most choices.
            self._try(self._grid(min(count + _FIRST, _affordable(count, _BUDGET // 1000))), count)
        if count == 1 and inner > 4 * _COARSE:
            self._try(self._promising(), 1)
        elif exact:
            self._try(np.arange(2, 2 * inner + 1), count)
        else:
            self._try(self._grid(_affordable(count, _BUDGET // 10)), count)
        if self.rss == math.inf:
            raise ValueError("x or weights span too many orders of magnitude to place the breaks")
        if not exact:
            self._polish(count)
        return self.best + self.origin, exact

    def summarise(self) -> RunSummary:
        """Return the points as runs, which are shortest near the best breaks and the ends of x."""
        values, cuts = self.values, self.values[:-1]
        if len(values) > _KEPT:
            steps = _STEPS[: 2 * math.ceil(math.log(len(values), _GROWTH))]
            is_cut = np.zeros(len(cuts), bool)
            is_cut.put(values.searchsorted(self.best)[:, None] + steps, True, mode="clip")
            is_cut[self._grid(_KEPT // 2) // 2] = is_cut[_ENDS] = True
            cuts = cuts.compress(is_cut)
        runs = np.empty((len(cuts) + 1, kernels.RUN))
        kernels.gather(*self.points, len(cuts), cuts, runs)
        return RunSummary(runs, self.best)

    def _grid(self, size: int) -> Array:
        """Return the sites of some values of x at evenly spaced ranks."""
        last = len(self.values) - 1
        size = min(size, last - 1)
        return 2 * (np.arange(last, last * (size + 1), last) // (size + 1))

    def _promising(self) -> Array:
        """Return the sites for one break, less the stretches that cannot beat two grids' best."""
        x, last = self.points[1], 2 * len(self.values) - 4
        step = kernels.PIECE * (1 + math.isqrt(len(x)) // (4 * kernels.PIECE))
        inner = 2 * self.values.searchsorted(x[step - 1 : -2 : step])
        sites = np.concatenate([[2], inner, [last]])
        if self.values is not x:
            sites = np.unique(sites.clip(2, last))
        for widest, step in (last, _FINE), (_FINE, 1):
            found, finer = self._try(sites, 1), np.empty(last, np.int64)
            size = kernels.subdivide(len(sites), sites, *found, self.rss, widest, step, finer)
            sites = finer[:size]
        return sites

    def _polish(self, count: int) -> None:
        """Move each two neighbouring breaks to their best sites anywhere, until none gains."""
        # Sites thin out geometrically from a break, so that each sweep gains more digits.
        far = 2 * np.geomspace(_NEAR // 2, len(self.values) + _NEAR, 40).astype(np.int64)
        offsets = np.concatenate([np.arange(-_NEAR, _NEAR + 1), far, -far])
        spaced = np.searchsorted(
            self.values, np.linspace(self.values[0], self.values[-1], _COARSE // 2)
        )
        coarse = np.append(self._grid(_COARSE // 2), 2 * spaced)
        for _ in range(_MAX_SWEEPS):
            before = self.rss
            for j in range(count - 1):
                near = 2 * np.searchsorted(self.values, self.best[j : j + 2, None]) + offsets
                self._try(np.sort(np.append(coarse, near)), 2, np.delete(self.best, [j, j + 1]))
            # Pairs alone would only creep towards the best places within these gaps.
            self._try(2 * np.searchsorted(self.values, self.best) - 1, count)
            if self.rss >= before * (1 - 1e-11):
                break

    def _try(self, sites: Array, free: int, held: Array = _NONE) -> tuple[Array, Array, Array]:
        """Keep the best `free` of the sorted `sites` with the breaks in `held`, if they gain.

        Return the sites' left ends, the runs between them, and the runs from each to the end.
        """
        room, count = len(sites) + len(held) + 1, free + len(held)
        left, right, fixed = np.empty(room), np.empty(room), np.zeros(room, np.int64)
        given = len(sites), sites, len(self.values), self.values, len(held), held
        size = kernels.lay_out(*given, left, right, fixed)
        runs, work = np.empty(kernels.RUN * room), np.empty(kernels.RUN * (room + 2 * count + 1))
        kernels.gather(*self.points, size, left, runs)
        # Beyond the first, the floors cost as much as a search for two breaks with none held.
        levels = count if free > 2 or len(held) else 1
        floors = np.empty(levels * size)
        kernels.find_floors(size, runs, levels, self.rss, floors)
        chosen, found = np.empty(count + 1, np.int64), np.empty(count)
        problem = size, left, right, fixed, runs, count, free, levels, floors
        if (rss := kernels.search(*problem, self.rss, chosen, work, found)) < self.rss:
            self.rss, self.best = rss, found
        return left, runs, work
