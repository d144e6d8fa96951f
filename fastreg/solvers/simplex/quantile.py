"""The exact minimum of Σ w ρ_q(residual), on any number of rows.

IRLS on a smoothed ρ gets close. Rows far from that plane are then taken to stay on their sides,
where their loss is linear, and the simplex method solves the small problem that is left (Portnoy
and Koenker, 1997). Its answer is exact if every row lies on the side that it was given. Rows that
do not are split off and it is solved again, so the cost depends on the start but the answer does
not.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from fastreg_kernels.quantile.rows import divide_rows

from ...data.columns import Array
from ...rows.base import Rows
from ...support.jobs import map_runs
from ..solution import Output, Solution
from .programme import Coordinates, RowGroups, solve_groups

_MAX_ROUNDS = 60
#: The simplex method is quickest by itself on up to this many entries, where a row's part in the
#: line searches counts as several more.
_FEW_ENTRIES, _SEARCH_ENTRIES = 90_000, 15
#: The band's width is read from a sample that has about this many rows inside it.
_SAMPLED_NEAR = 200
#: A ray is followed until it has moved the residuals by this many times their largest size.
_FAR_ALONG = 1e8


class Vertex(NamedTuple):
    """The optimum for one quantile."""

    coef_dd: Array
    residuals: Array
    steps: int
    #: Whether every row was seen to meet the conditions for an optimum.
    confirmed: bool


class NearRows:
    """The rows near the plane, in groups that the simplex method takes as one row each."""

    def __init__(self, most: int) -> None:
        """`most` is how many rows may be given groups of their own at a time."""
        self.rows = self.labels = np.empty(0, np.intp)
        self.count, self.most = 0, most

    def add(self, rows: Array, r: Array) -> None:
        """Take in further rows, given all rows' residuals."""
        places = np.arange(len(self.rows), len(self.rows) + len(rows))
        self.rows = np.append(self.rows, rows)
        self.labels = np.append(self.labels, np.zeros(len(rows), np.intp))
        self.split(places, r)

    def split(self, places: Array, r: Array) -> None:
        """Give the rows at these places new groups. If they are many, similar ones share one."""
        codes = np.arange(len(places))
        if len(places) > self.most:
            places = places[np.argsort(r[self.rows[places]])]
            # Tied rows have one residual, so they stay together and can all go on the plane.
            own = r[self.rows[places]]
            ranks = np.cumsum(np.diff(own, prepend=own[0]) > 0)
            keys = self.labels[places] * self.most + ranks * self.most // (ranks[-1] + 1)
            codes = np.unique(keys, return_inverse=True)[1]
        self.labels[places] = self.count + codes
        self.count += int(codes.max(initial=-1)) + 1

    def is_shared(self) -> Array:
        """Mark the rows that are not alone in their groups."""
        return np.bincount(self.labels)[self.labels] > 1


class Vertices:
    """Solves one design for any quantile. Residuals here are scaled but not weighted."""

    def __init__(self, rows: Rows, plain: Solution, rounding: float) -> None:
        """`plain` is least squares, and `rounding` is the error in a typical weighted response."""
        self.rows, self.plain, self.coordinates = rows, plain, Coordinates(rows, plain)
        n, p, entries = plain.n_obs, plain.layout.p, self.coordinates.entries
        #: How many of the rows nearest the plane go to the simplex method. Those within two of the
        #: plane's standard errors are wanted, unless pivots would then cost more than passes.
        self.band_rows = min(300 + 4 * p, 600 + 5 * p // 2)
        self.band_rows += int(min(1.5 * math.sqrt(n * p), 2 * n / entries))
        #: Whether there are so many rows that the others are set aside.
        self.has_far_rows = n > max(
            300 + self.band_rows, _FEW_ENTRIES / (entries + _SEARCH_ENTRIES)
        )
        at_once = not self.has_far_rows and not self.coordinates.is_sparse
        more: tuple[Output, ...] = ("whitened",) if at_once else ()
        values = plain.per_row(rows, "sqrt_weights", "leverage", *more)
        self.roots, self.weights = values.sqrt_weights, np.empty(rows.x.rows)
        #: How far a row's residual moves when the plane does, or NaN if the row is left out.
        self.reach = values.leverage
        roots, weights, leverages = zip(*map_runs(rows.x.rows, self._describe), strict=True)
        #: The means are over the rows in the fit.
        self.mean_root, self.mean_weight = math.fsum(roots) / n, math.fsum(weights) / n
        self.greatest_leverage: float = max(leverages)
        self.rounding = rounding / self.mean_root
        self.unused = np.flatnonzero(self.roots == 0 if n < rows.x.rows else ())
        #: Every row as a group of its own, if they are few and dense.
        self.all_rows = None
        if at_once:
            self.all_rows = RowGroups.of_whitened(values.vectors, self.roots, plain.kept)

    def _describe(self, run: slice) -> tuple[float, float, float]:
        """Finish some rows' arrays. Return the sums of roots and weights, and the most leverage."""
        roots = np.fmax(self.roots[run], 0, out=self.roots[run])
        weights, reach = np.multiply(roots, roots, out=self.weights[run]), self.reach[run]
        leverage = np.fmax.reduce(reach, initial=0)
        with np.errstate(all="ignore"):
            np.divide(np.sqrt(reach, out=reach), roots, out=reach)
        reach[roots == 0] = np.nan
        return roots.sum(), weights.sum(), leverage

    def residuals(self, solution: Solution) -> Array:
        """Return a solution's residuals, with 0 for rows left out."""
        values, scale = solution.residuals(self.rows)[0], self.plain.response_scales[0]
        if scale != 1:
            values *= scale
        values[self.unused] = 0
        return values

    def solve(self, q: float, coef_dd: Array, r: Array | None = None) -> Vertex:
        """Return the optimum, from a start whose residuals `r` may be known."""
        r = self.residuals(self.plain.at(coef_dd)) if r is None else r
        band, slopes = self._first_band(q, r)
        for rounds in range(1, _MAX_ROUNDS + 1):
            groups = self.all_rows or self.coordinates.groups(
                band.rows, self.weights[band.rows], band.labels, band.count
            )
            linear = 0.0 if slopes is None else self.coordinates.sum_rows(slopes)
            centres = groups.means(r[band.rows], band.labels)
            noise = 1e-11 * max(_median(np.abs(centres[groups.totals > 0])), 1e3 * self.rounding)
            signs, step, ray, solved = solve_groups(groups, centres, linear, q, noise, rounds)
            if slopes is not None and ray.any() and self._widen(band, slopes, coef_dd, r, ray):
                continue
            solution = self.plain.at(coef_dd, self.coordinates.whitened(step))
            coef_dd = solution.coef_dd
            r = self.residuals(solution)
            own, sides, shared = r[band.rows], signs[band.labels], band.is_shared()
            alone = ~shared & (self.roots[band.rows] > 0)
            allowance = self.rounding + 1e-10 * _median(np.abs(own[alone]))
            wrong = np.where(sides == 0, 1.0, sides) * own < -allowance
            wrong |= (sides == 0) & (own > 4 * allowance)  # Light rows barely move a mean.
            crossed = _crossed(slopes, r, allowance * min(q, 1 - q))
            if solved and not wrong.any() and not len(crossed):
                return Vertex(coef_dd, r, rounds, True)
            if slopes is not None:
                band.split(np.flatnonzero(wrong & shared), r)
                band.add(crossed, r)
                slopes[crossed] = 0
        return Vertex(coef_dd, r, rounds, False)

    def _first_band(self, q: float, r: Array) -> tuple[NearRows, Array | None]:
        """Return the near rows, and ρ_q′ for each far row or 0 for the others, if any are far."""
        band, n = NearRows(2 * self.band_rows), len(r)
        if not self.has_far_rows:
            band.rows = band.labels = np.arange(n)
            band.count = n
            return band, None
        sampled = slice(None, None, 1 + self.band_rows // _SAMPLED_NEAR)
        with np.errstate(all="ignore"):
            distances = np.abs(r[sampled]) / self.reach[sampled]
        place = min(self.band_rows // sampled.step, len(distances) - 1)
        limit, slopes = np.partition(distances, place)[place], np.empty(n)
        limit = limit if limit < math.inf else 0.0  # The sample has few rows that can move.

        def divide(run: slice) -> Array:
            near = np.empty(count := run.stop - run.start, np.int64)
            found = divide_rows(count, r[run], self.reach[run], limit, q, slopes[run], near)
            return run.start + near[:found]

        band.add(np.concatenate(map_runs(n, divide)), r)
        return band, slopes

    def _widen(self, band: NearRows, slopes: Array, coef_dd: Array, r: Array, ray: Array) -> bool:
        """Take in the far rows that a ray meets first, and say whether it meets any.

        The near rows alone do not bound the objective along it, as when a small group has none.
        """
        step = self.coordinates.whitened(ray)
        step *= _FAR_ALONG * (np.abs(r).max() + self.rounding) / np.linalg.norm(step)
        beyond = self.residuals(
            self.plain.at(coef_dd, step * self.mean_root / math.sqrt(self.greatest_leverage))
        )
        met = _crossed(slopes, beyond, self.rounding)
        if not len(met):
            return False
        if len(met) > (most := max(len(band.rows), self.band_rows)):
            met = met[np.argpartition(r[met] / (r[met] - beyond[met]), most)[:most]]
        band.split(np.flatnonzero(band.is_shared()), beyond)
        band.add(met, r)
        slopes[met] = 0
        return True


def _crossed(slopes: Array | None, r: Array, allowance: float) -> Array:
    """Return the far rows whose residuals are not on the side that their slopes belong to."""
    if slopes is None:
        return np.empty(0, np.intp)
    return np.concatenate(map_runs(len(r), partial(_crossed_in, slopes, r, allowance)))


def _crossed_in(slopes: Array, r: Array, allowance: float, run: slice) -> Array:
    return run.start + np.flatnonzero(slopes[run] * r[run] < -allowance)


def _median(values: Array) -> float:
    """Return the upper median, or 0 if there are no values."""
    return float(np.partition(values, len(values) // 2)[len(values) // 2]) if len(values) else 0.0
