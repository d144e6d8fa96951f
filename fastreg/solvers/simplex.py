"""The exact minimum of Σ w ρ_q(residual), on any number of rows.

IRLS on a smoothed ρ gets close. Rows far from that plane are then merged into one above and
one below, and the simplex method solves the small problem that is left (Portnoy and Koenker, 1997).
Its answer is exact if every row lies on the side that it was given. Rows that do not are split off
and it is solved again, so the cost depends on the start but the answer does not.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fastreg_kernels.engine.layout import ROW_BLOCK, round_up
from fastreg_kernels.irls.scale import order_statistic
from fastreg_kernels.linear.factor import move
from fastreg_kernels.linear.scores import add_by_group, scale_block
from fastreg_kernels.quantile import simplex

from ..data.columns import Array
from ..rows.base import Rows
from .solution import Solution

_MAX_ROUNDS = 60
#: A whitened design of up to this many values is kept, so that it need not be made for each round.
_KEPT_VALUES = 1 << 19


def band_rows(p: int) -> int:
    """Return how many of the rows nearest the plane are left unmerged."""
    return min(300 + 4 * p, 600 + 5 * p // 2)


class _Groups(NamedTuple):
    """Groups of rows, each of which the simplex method takes as one row."""

    #: (p, groups): the weighted means of their whitened rows.
    design: Array
    #: The length of each of its p rows, or infinity for one that is only rounding.
    lengths: Array
    #: Each group's total weight, and its reciprocal or 1.
    totals: Array
    shares: Array


def _to_groups(sums: Array, totals: Array) -> _Groups:
    shares = 1 / np.where(totals > 0, totals, 1)
    design = sums.T * shares
    lengths = np.sqrt(np.einsum("ij,ij->i", design, design))
    lengths[lengths <= 1e-12 * lengths.max()] = np.inf
    return _Groups(design, lengths, totals, shares)


class Vertices:
    """Solves one design for any quantile. Residuals here are scaled but not weighted."""

    def __init__(self, rows: Rows, plain: Solution, rounding: float) -> None:
        """`plain` is least squares, and `rounding` is the error in a typical weighted response."""
        self.rows, self.plain, self.p = rows, plain, plain.layout.p
        self.solution = Solution(plain.layout, plain.state.copy())
        self.coef_dd = self.solution.state[plain.layout.coef_dd : plain.layout.rss]
        #: Whether there are so many rows that the far ones are merged.
        self.merges = plain.n_obs > 300 + band_rows(self.p)
        if self.merges and rows.x.rows * self.p > _KEPT_VALUES:
            values, self._whitened = plain.per_row(rows, "sqrt_weights", "leverage"), None
        else:
            values = plain.per_row(rows, "sqrt_weights", "leverage", "whitened")
            self._whitened = values.vectors
        self.roots = np.fmax(values.sqrt_weights, 0, out=values.sqrt_weights)
        self.weights = self.roots * self.roots
        self.unused = np.flatnonzero(self.roots == 0)
        self.rounding = rounding / self.roots.sum() * plain.n_obs
        if not self.merges:
            self._unmerged = _to_groups(values.vectors * self.roots[:, None], self.weights)
        with np.errstate(all="ignore"):
            #: One over how far a row's residual moves when the plane does.
            self.stiffness = self.roots / np.sqrt(values.leverage)

    def whitened_blocks(self) -> Iterable[tuple[slice, Array]]:
        """Return runs of rows, each with its part of √w X R⁻¹. They must not be changed."""
        if self._whitened is not None:
            return [(slice(None), self._whitened)]
        blocks = self.plain.per_row_blocks(self.rows, "whitened")
        return ((run, values.vectors) for run, values in blocks)

    def residuals(self, coef_dd: Array) -> Array:
        """Move to these coefficients and return their residuals, with 0 for rows left out."""
        self.coef_dd[:] = coef_dd
        values = self.solution.residuals(self.rows)[0]
        values *= self.plain.response_scales[0]
        values[self.unused] = 0
        return values

    def solve(self, q: float, start: Array, buffer: Array) -> tuple[Array, int, bool]:
        """Move `coef_dd` from `start` to the optimum. `buffer` has `room` for the rows.

        Returns the residuals, the rounds taken and whether the optimum was confirmed.
        """
        r = self.residuals(start)
        labels, count = self._first_labels(r, buffer)
        for rounds in range(1, _MAX_ROUNDS + 1):
            sizes = np.bincount(labels, minlength=count)
            groups = self._merge(labels, sizes) if self.merges else self._unmerged
            signs, step, solved = self._solve_merged(q, r, labels, groups, rounds)
            move(self.plain.layout, self.solution.state, 0, step)
            r = self.residuals(self.coef_dd)
            own = np.abs(r[sizes[labels] == 1]) if self.merges else np.abs(r[self.roots > 0])
            allowance = self.rounding + 1e-10 * _median(own)
            wrong = np.where(signs == 0, 1.0, signs)[labels] * r < -allowance
            wrong |= (signs == 0)[labels] & (r > 4 * allowance)  # Light rows barely move a mean.
            if solved and not wrong.any():
                return r, rounds, True
            count = self._split(labels, count, np.flatnonzero(wrong & (sizes[labels] > 1)), r)
        return r, rounds, False

    def _first_labels(self, r: Array, buffer: Array) -> tuple[Array, int]:
        """Return each row's group, and their number.

        Group 0 is above the plane, group 1 is below it, and each near row is alone.
        """
        rows = len(r)
        if not self.merges:
            return np.arange(rows), rows
        with np.errstate(all="ignore"):
            distance = np.multiply(np.abs(r), self.stiffness, out=buffer[:rows])
        distance[np.isnan(distance)] = np.inf
        most = band_rows(self.p)
        near = np.flatnonzero(distance <= order_statistic(rows, buffer, most))
        labels = (r < 0).astype(np.int64)
        return labels, self._split(labels, 2, near, r)

    def _split(self, labels: Array, count: int, rows: Array, r: Array) -> int:
        """Give rows groups of their own, and return the new number of groups.

        If the rows are many, those with similar residuals share one.
        """
        most = 2 * band_rows(self.p)
        if len(rows) <= most:
            labels[rows] = np.arange(count, count + len(rows))
            return count + len(rows)
        rows = rows[np.argsort(r[rows])]
        # Tied rows have one residual, so they stay together and can all go on the plane.
        ranks = np.cumsum(np.diff(r[rows], prepend=r[rows[0]]) > 0)
        keys = labels[rows] * most + ranks * most // (ranks[-1] + 1)
        found, codes = np.unique(keys, return_inverse=True)
        labels[rows] = count + codes
        return count + len(found)

    def _merge(self, labels: Array, sizes: Array) -> _Groups:
        """Return the groups, of those sizes, that the labels make."""
        p, sums = self.p, np.zeros((len(sizes), self.p))
        for block, vectors in self.whitened_blocks():
            if self.rows.weights is not None:
                unweighted, vectors = vectors, np.empty(vectors.shape)
                scale_block(len(vectors), p, unweighted, self.roots[block], np.ones(p), vectors)
            add_by_group(len(vectors), p, vectors, labels[block], sums)
        if self.rows.weights is None and not len(self.unused):
            return _to_groups(sums, sizes.astype(np.float64))
        return _to_groups(sums, np.bincount(labels, self.weights, len(sizes)))

    def _solve_merged(
        self, q: float, r: Array, labels: Array, groups: _Groups, seed: int
    ) -> tuple[Array, Array, bool]:
        """Run the simplex method on the groups' weighted means.

        Return each group's side of the plane, the whitened step, and whether it is optimal.
        """
        design, lengths, totals, shares = groups
        p, count = design.shape
        rows = round_up(count, ROW_BLOCK)
        centres = np.bincount(labels, self.weights * r, count) * shares

        tableau = np.zeros((p + simplex.EXTRA, rows))
        extras = tableau[p:, :count]
        tableau[:p, :count] = design / lengths[:, None]
        # A slight perturbation breaks ties, on which the pivots could cycle (Charnes, 1952).
        noise = 1e-11 * max(_median(np.abs(centres[totals > 0])), 1e3 * self.rounding)
        extras[simplex.RESIDUALS] = centres + noise * np.sin(np.arange(count) ** 2 * (seed + 0.3))
        extras[simplex.WEIGHTS] = totals
        extras[simplex.SIGNS] = np.copysign(1, extras[simplex.RESIDUALS])
        basis, solved = np.full(p, simplex.FREE), False
        prices = np.empty(2 * p)
        at_once = 1 + 50_000_000 // tableau.size  # so that Ctrl-C is heard
        most = 1000 + 200 * p
        for _ in range(0, most, at_once):
            if solved := simplex.pivot(rows, p, tableau, basis, q, min(at_once, most), prices):
                break
        step, held = np.zeros(p), basis >= 0
        step[held] = np.linalg.solve(design[held][:, basis[held]].T, centres[basis[held]])
        return extras[simplex.SIGNS], step, solved


def _median(values: Array) -> float:
    """Return the upper median, or 0 if there are no values."""
    return float(np.partition(values, len(values) // 2)[len(values) // 2]) if len(values) else 0.0
