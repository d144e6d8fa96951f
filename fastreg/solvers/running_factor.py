"""The triangular factor of rows that are seen once, which can be merged with that of other rows.

Merging is the reduction step of TSQR (Demmel, Grigori, Hoemmen and Langou, 2012), after the two
factors have been brought to the same scales and centres.
"""

import numpy as np

from fastreg_kernels.engine import layout as parts
from fastreg_kernels.engine.layout import Layout, plan

from ..data.columns import Array, Columns
from ..rows.base import Rows
from ..rows.factor import qr_step
from ..rows.memory import MemoryRows
from ..rows.step import merged
from .constant import from_fit_of_ones
from .qr import factorise
from .solution import Solution
from .state import StateParts

_ONE = np.ones(1)


class RunningFactor:
    """[R, Qᵀy] of some rows, with the residuals' sums of squares. It is never changed.

    Without an intercept, X has a last column of ones, to show whether it holds the constant itself.
    """

    def __init__(self, layout: Layout, state: Array) -> None:
        self._layout, self._state = layout, state

    @classmethod
    def of(cls, rows: Rows) -> "RunningFactor":
        """Return the factor of rows in memory."""
        x, y, weights, offset = rows.parts
        if not rows.intercept:
            blocks = *x.blocks, (np.ndarray(x.rows, buffer=_ONE, strides=(0,)), 1)
            x = Columns.from_blocks(x.argument, x.rows, blocks, names=x.names, index=x.index)
            rows = MemoryRows(x, y, weights, offset, False, rows.drop)
        return cls(_layout_like(rows.layout, rows.layout.p, rows.layout.k), factorise(rows))

    @property
    def size(self) -> int:
        """The number of values that it holds."""
        return len(self._state)

    @property
    def n_obs(self) -> int:
        """The number of rows, without those that were dropped or had no weight."""
        return Solution(self._layout, self._state).n_obs

    @property
    def has_intercept(self) -> bool:
        """Whether the first column is an intercept."""
        return bool(self._layout.intercept)

    def times(self, share: float) -> "RunningFactor":
        """Return the factor with every weight multiplied by `share`."""
        own = _Side(self._layout, self._state.copy())
        own.r *= share**0.5
        own.tails *= share
        return RunningFactor(self._layout, own.state)

    def without(self, aliased: Array) -> "RunningFactor":
        """Return a factor in which these columns of X will be found aliased."""
        own = _Side(self._layout, self._state.copy())
        own.tolerances[: len(aliased)][aliased] = 2.0
        return RunningFactor(self._layout, own.state)

    def triangle(self, like: "RunningFactor") -> Array:
        """Return R of the design, in the scales and about the centres of another factor."""
        own, other = _Side(self._layout, self._state.copy()), _Side(like._layout, like._state)
        own.rescale(other.scales)
        own.move_centre(other.shifts)
        p = self._layout.p - (not self.has_intercept)
        return np.triu(own.r[:p, :p])

    def merge(self, other: "RunningFactor") -> "RunningFactor":
        """Return the factor of both sets of rows."""
        layout = self._layout
        sides = [_Side(layout, factor._state.copy()) for factor in (self, other)]
        first, second = sides
        if first.n_obs and second.n_obs:
            if np.count_nonzero(first.scales != second.scales):
                # A column of zeros can take any scale.
                used = (np.where(side.in_use(), side.scales, np.inf) for side in sides)
                scales = np.minimum(*used)
                for side in sides:
                    side.rescale(np.where(scales < np.inf, scales, 1.0))
            lighter, heavier = sorted(sides, key=lambda side: abs(side.r[0, 0]))
            lighter.move_centre(heavier.shifts)
        elif second.n_obs:
            first, second = second, first
        if first.n_obs:
            first.tolerances[:] = np.maximum(first.tolerances, second.tolerances)
        first.total[:] = merged(layout, qr_step(layout), first.total, second.total)
        if layout.intercept and first.r[0, 0]:
            means = first.r[0] / first.r[0, 0]
            means[0] = 0
            first.move_centre(first.shifts + means)
        return RunningFactor(layout, first.state)

    def solve(self) -> Solution:
        """Return the least-squares fit, which is not refined, since the rows are gone."""
        layout = self._layout
        if not layout.intercept:
            return self._regress(range(layout.p, layout.p + layout.k))
        own = StateParts(layout, self._state.copy())
        own.coef_dd[:] = own.inverse_pivots[:] = 0
        own.solve()
        return Solution(layout, own.state)

    def constant(self) -> Array | None:
        """Return the coefficients that make a constant of X, if any, in a fit with no intercept."""
        return from_fit_of_ones(self._regress(range(self._layout.p - 1, self._layout.p)))

    def _regress(self, responses: range) -> Solution:
        """Return the fit of some later columns to those before the column of ones."""
        whole, old = self._layout, StateParts(self._layout, self._state)
        p, k = whole.p - 1, len(responses)
        layout, later = _layout_like(whole, p, k), slice(responses.start, responses.stop)
        columns = np.array([*range(p), *responses])
        new = old.select(layout, columns)
        new.r[:p, : p + k] = old.r[:p].take(columns, axis=1)
        new.tails[p : p + k] = old.tails[later] + np.vecdot(below := old.r[p:, later].T, below)
        new.solve()
        return Solution(layout, new.state)


def _layout_like(other: Layout, p: int, k: int) -> Layout:
    """Return a layout that suits chunks of any length, with or without weights."""
    flags = bool(other.intercept), True, bool(other.offset), bool(other.drop)
    return plan(parts.MAX_HEIGHT, p, k, *flags, k, 0)


class _Side:
    """One side of a merge: a state whose scales and centres can be changed."""

    def __init__(self, layout: Layout, state: Array) -> None:
        own = StateParts(layout, state)
        self.state, self.total, self.r, self.tails = state, own.total, own.r, own.tails
        self.scales, self.shifts, self.tolerances = own.data_scales, own.shifts, own.tolerances
        self.counts = own.counts
        self.n_obs = self.counts.item(parts.USED)

    def in_use(self) -> Array:
        """Return whether each of `scales` has anything but zeros to scale."""
        return np.append(self.r.any(axis=0) | (self.shifts != 0) | (self.tails != 0), True)

    def rescale(self, scales: Array) -> None:
        """Change to other scales. They are powers of two, so nothing is rounded."""
        ratios = np.where(self.in_use(), scales / self.scales, 1.0)
        factors = ratios[:-1] * np.sqrt(ratios[-1])
        self.r *= factors
        self.tails *= factors * factors
        self.shifts *= ratios[:-1]
        log_ratio = np.log(scales[-1]) - np.log(self.scales[-1])
        self.counts[parts.LOG_WEIGHTS] += self.n_obs * log_ratio
        self.scales[:] = scales

    def move_centre(self, shifts: Array) -> None:
        """Change to other shifts, which adds multiples of the intercept's one entry in R."""
        self.r[0] -= (shifts - self.shifts) * self.r[0, 0]
        self.shifts[:] = shifts
