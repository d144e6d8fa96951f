"""Profile-likelihood limits for a broken line (Hinkley, 1971).

The confidence region holds every line whose sum of squares is within an F test's allowance of the
least. Once the breaks are given the model is linear, so that slice of the region is an ellipsoid,
whose extent has a closed form. Only the breaks have to be searched.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastreg_kernels.linear.breaks import RUN, fit_lines

from ...data.columns import Array

#: Places spread over all of x, and places within a few standard errors of each estimate.
_SPREAD, _LOCAL = 48, np.linspace(-4, 4, 33)
#: Each round puts this many new places between a limit and the nearest that was rejected.
_ROUNDS, _STEPS = 4, np.linspace(0, 1, 12)[1:-1]
#: A line that rises by this many allowances once its neighbours have moved is given up.
_HOPELESS = 5
#: How near the outermost places are to the ends of x, as a share of the last gap.
_NEARLY = 1e-10
#: A limit that is this many times Wald's is one that grows without bound as a segment shrinks.
UNBOUNDED = 1e6


class RunSummary(NamedTuple):
    """A few hundred runs of points in the order of x, and the breaks of their best line.

    Points in one run stay on one side of any break. Runs are single values of x where that matters.
    """

    runs: Array  # a row for each `Run`
    breaks: Array

    @property
    def x(self) -> Array:
        """The mean of each run."""
        return self.runs[:, 1]

    def fit(self, breaks: Array) -> tuple[Array, Array]:
        """Return the sum of squares and the segments' runs for each row of rising breaks."""
        (lines, count), tree = breaks.shape, np.concatenate([self.runs, self.runs])
        rss, segments = np.empty(lines), np.empty((lines, count + 1, RUN))
        ends = self.x.searchsorted(breaks, "right").astype(np.int64)
        fit_lines(len(self.runs), tree, lines, count, breaks, ends, segments, rss)
        rss[np.isnan(rss) | (np.diff(breaks) <= 0).any(axis=1)] = np.inf
        return rss, segments


class Region:
    """The lines that trace the confidence region, where rss is within `ratio` times its least.

    `se` has Wald's errors of the breaks, or NaN. They only say where to look closely.
    """

    def __init__(self, summary: RunSummary, se: Array, ratio: float) -> None:
        self.summary, best, x = summary, summary.breaks, summary.x
        least = summary.fit(best[None])[0].item()
        self.most, self._hopeless = least * ratio, least * (1 + _HOPELESS * (ratio - 1))
        self.ends = (
            max(x[0] + _NEARLY * (x[1] - x[0]), np.nextafter(x[0], x[1])),
            min(x[-1] - _NEARLY * (x[-1] - x[-2]), np.nextafter(x[-1], x[-2])),
        )
        spread = np.concatenate([self.ends, np.quantile(x[1:-1], np.linspace(0, 1, _SPREAD))])
        local = (best[:, None] + np.nan_to_num(se)[:, None] * _LOCAL).clip(*self.ends)
        self._places = [np.unique(np.append(spread, near)) for near in local]
        #: A row for each line that was accepted.
        self.breaks, self._tried = best[None], np.array(self.ends)

        everywhere = np.append(x[1:-1], (x[1:] + x[:-1]) / 2)[:: len(best) ** 2]
        for j in range(len(best)):
            self._trace(j, np.append(everywhere, self._places[j]))
        for turn in range(_ROUNDS):
            for j in range(len(best)):
                self._trace(j, self._finer(j, turn == _ROUNDS - 1))

    def _finer(self, j: int, inside_too: bool) -> Array:
        """Return places just outside break j's limits so far, and perhaps some between those."""
        low, high, tried = self.breaks[:, j].min(), self.breaks[:, j].max(), self._tried
        below = tried.max(where=tried < low, initial=self.ends[0])
        above = tried.min(where=tried > high, initial=self.ends[1])
        inside = np.linspace(low, high, 65 * inside_too)
        return np.concatenate(
            [low + (below - low) * _STEPS, high + (above - high) * _STEPS, inside]
        )

    def _trace(self, j: int, places: Array) -> None:
        """Hold break j at each place, move the others to their best, and keep the lines that pass.

        The others start from the nearest line that has passed, and move one at a time. Breaks may
        cross, so that a weak one can be found on the other side of a strong one.
        """
        count = self.breaks.shape[1]
        lines = self.breaks[np.abs(places[:, None] - self.breaks[:, j]).argmin(axis=1)]
        lines[:, j] = places
        others = [k for k in (j - 1, j + 1, j - 2, j + 2) if 0 <= k < count]
        for turn, k in enumerate(others + others[: 2 * (count > 2)]):
            trials = np.repeat(lines[:, None], len(self._places[k]) + 1, axis=1)
            trials[:, 1:, k] = self._places[k]
            rss = self.summary.fit(np.sort(trials).reshape(-1, count))[0].reshape(trials.shape[:2])
            lines = trials[np.arange(len(lines)), rss.argmin(axis=1)]
            if turn:
                lines = lines[rss.min(axis=1) <= self._hopeless]
        lines.sort()
        self.breaks = np.concatenate([self.breaks, lines[self.summary.fit(lines)[0] <= self.most]])
        self._tried = np.append(self._tried, places)

    def break_limits(self) -> Array:
        """Return a row for each break. A limit that reaches an end of x is infinite."""
        low, high = self.breaks.min(axis=0), self.breaks.max(axis=0)
        low[low <= self.ends[0]], high[high >= self.ends[1]] = -np.inf, np.inf
        return np.column_stack([low, high])

    def line_limits(self, zero: float) -> Array:
        """Return rows for the first segment's height at x = `zero`, its slope, and each change."""
        knots, heights, cov = self._ellipsoids
        lines, size = knots.shape
        unit = np.eye(size)
        slopes = (unit[1:] - unit[:-1]) / np.diff(knots)[:, :, None]
        first = unit[0] + (zero - knots[0, 0]) * slopes[:, :1]
        contrasts = np.concatenate([first, slopes[:, :1], np.diff(slopes, axis=1)], axis=1)
        centres = (contrasts @ heights[:, :, None])[..., 0]
        halves = np.sqrt(np.abs(np.sum(contrasts @ cov * contrasts, axis=2)))
        limits = np.column_stack([(centres - halves).min(axis=0), (centres + halves).max(axis=0)])
        far = np.abs(limits) > UNBOUNDED * (np.abs(centres[0]) + halves[0])[:, None]
        return np.where(far, [-np.inf, np.inf], limits)

    def band(self) -> tuple[Array, Array, Array]:
        """Return places in and far beyond x, and the limits' distances from the best line there.

        The places are close enough for those distances to be interpolated.
        """
        (knots, heights, cov), x = self._ellipsoids, self.summary.x
        beyond = (x[-1] - x[0]) * np.exp2(np.arange(-8, 50, 0.5))
        near = np.linspace(self.breaks.min(axis=0), self.breaks.max(axis=0), 65).ravel()
        parts = x[0] - beyond, x, np.linspace(x[0], x[-1], 129), near, knots[0], x[-1] + beyond
        places, lines = np.unique(np.concatenate(parts)), np.arange(len(knots))[:, None]
        a = (self.breaks[:, :, None] < places).sum(axis=1)  # the knot before each place
        b = a + 1
        share = (places - knots[lines, a]) / (knots[lines, b] - knots[lines, a])
        rest = 1 - share
        centres = rest * heights[lines, a] + share * heights[lines, b]
        squares = rest * (rest * cov[lines, a, a] + 2 * share * cov[lines, a, b])
        halves = np.sqrt(np.abs(squares + share * share * cov[lines, b, b]))
        gaps = centres - centres[0]
        return places, (halves - gaps).max(axis=0), (halves + gaps).max(axis=0)

    @cached_property
    def _ellipsoids(self) -> tuple[Array, Array, Array]:
        """Return each line's knots, its heights at them, and the matrix of its slice of the region.

        The knots are the breaks and the ends of x. In those heights the normal equations are
        tridiagonal and well conditioned, however near two knots are.
        """
        rss, segments = self.summary.fit(self.breaks)
        mass, x, y, spread, slope, _ = np.moveaxis(segments, -1, 0)
        knots = np.pad(self.breaks, [(0, 0), (1, 1)])
        knots[:, [0, -1]] = self.summary.x[[0, -1]]
        lengths, unit = np.diff(knots), np.eye(knots.shape[1])
        shares = np.where(mass > 0, (x - knots[:, :-1]) / lengths, 0.0)[..., None]
        # A run acts as two rows: one for its mean, and one for its slope.
        means = (1 - shares) * unit[:-1] + shares * unit[1:]
        design = np.concatenate([means, (unit[1:] - unit[:-1]) / lengths[..., None]], axis=1)
        weighted = np.swapaxes(design * np.hstack([mass, spread])[..., None], 1, 2)
        gram = weighted @ design
        # The ridge gives a knot with no point on either side a height that is all but free.
        inverse = np.linalg.inv(gram * (1 + 1e-15 * unit) + 1e-40 * mass[0].sum() * unit)
        heights = inverse @ (weighted @ np.hstack([y, slope])[..., None])
        return knots, heights[..., 0], inverse * np.fmax(self.most - rss, 0)[:, None, None]
