"""Least squares on subsets of a fit's columns, from its R alone.

The columns of [R, Qᵀy] have the inner products of the data's, so they stand in for the rows. An
aliased column is there too, as the mixture of earlier columns that it equals, and the rank of each
subset is decided anew by the solver's own rule.
"""

from collections.abc import Sequence

import numpy as np

from fastreg_kernels.engine.layout import Layout, plan
from fastreg_kernels.linear import solver as machine
from fastreg_kernels.linear.factor import GRADIENT
from fastreg_kernels.toolkit.subsets import add_column, drop_column, measure

from ..data.columns import Array
from ..rows.base import Rows
from ..rows.factor import column_squares
from .qr import FREE_REFINEMENT, copy_of_factor, run_stage
from .solution import Solution
from .state import StateParts

#: A column that is independent by this many times its rounding needs no closer look.
_CLEAR = 30
#: Updates leave errors of ε times the largest that the inverse has been. Past this fall in its
#: squares, it is made afresh.
_FALL = 1e-6


class ColumnSubsets:
    """The least-squares fits on subsets of a fit's columns, which are given in rising order."""

    def __init__(self, full: Solution) -> None:
        self.full = full
        #: [R, Qᵀy], with zeros in the rows of aliased columns.
        self.factor = full.factor.copy()
        if full.rank < full.n_columns:
            self.factor[~full.kept] = 0

    def fit(self, columns: Sequence[int]) -> tuple[Solution, float]:
        """Return the fit on these columns, and its scaled rss less that of the whole fit."""
        layout = plan(1, len(columns), 1, self.full.has_intercept, False, False, False, 1, 0)
        solution = self.from_factor(columns, layout, 0.0)[0]
        return solution, solution.state.item(layout.rss)

    def reproduces(self, columns: Sequence[int], other: Solution) -> bool:
        """Return whether these columns give another fit's coefficients and sums of squares."""
        if (len(columns), self.full.has_intercept) != (other.n_columns, other.has_intercept):
            return False
        own, excess = self.fit(columns)
        rss = self.full.rss[0] + excess
        pairs = (
            (own.coefficients(), other.coefficients()),
            (own.norms, other.norms),
            (np.append(rss, own.log_weights), np.append(other.rss, other.log_weights)),
        )
        return all(np.allclose(a, b, rtol=1e-10, atol=0) for a, b in pairs)

    def solve(self, columns: Sequence[int], rows: Rows) -> Solution:
        """Return `least_squares` on rows that have only these columns, given their whole fit.

        The rows are read only to refine the answer as `least_squares` would. The whole fit must
        have no aliased column, and its R must not have come from a Gram matrix.
        """
        layout = rows.layout
        options = machine.ALWAYS_REFINE * (rows.x.rows * layout.p <= FREE_REFINEMENT)
        solution, stage = self.from_factor(columns, layout, self.full.rss.item(0), options)
        state, work = solution.state, np.empty(layout.work_size)
        while stage == GRADIENT:
            run_stage(rows, state, stage)
            stage = machine.advance(layout, state, work, stage, machine.ALIAS | options)
        return solution

    def updatable(self) -> "UpdatableFactor":
        """Return a copy of R to which columns can be added and from which they can be dropped."""
        factor = UpdatableFactor(self.factor, self.full.tolerances * self.full.lengths)
        factor.arrange(range(self.full.n_columns))  # to learn whether it is clean
        return factor

    def from_factor(
        self, columns: Sequence[int], layout: Layout, rss: float, options: int = 0
    ) -> tuple[Solution, int]:
        """Hand the solver the state that a QR pass would have left, and return its next stage too.

        `rss` is the part of the response's sum of squares that `factor` leaves out.
        """
        full, p = self.full, len(columns)
        places = np.array([*columns, full.n_columns])
        own = StateParts(full.layout, full.state).select(layout, places)
        triangle = copy_of_factor(self.factor.take(places, 1))
        own.r[:p, : p + 1] = triangle[:p]
        own.tails[p] = rss + triangle.item(p, p) ** 2
        stage, solution = own.solve(options), Solution(layout, own.state)
        solution.n_absorbed = self.full.n_absorbed
        return solution, stage


class UpdatableFactor:
    """R for a changing set of columns, updated by Givens rotations (Miller, 2002).

    See `fastreg_kernels.toolkit.subsets`. The caller silences floating-point warnings.
    """

    def __init__(self, factor: Array, rounding: Array) -> None:
        """Start with no columns. `rounding` is the length of the rounding in each column of R."""
        self.p = p = len(factor)
        self.factor, self.inverse, self.rounding = factor.copy(), np.empty((p, p)), rounding**2
        self.order: list[int] = []
        #: Whether no subset of the columns can be short of rank.
        self.is_clean = False
        self._peak, self._rises = 0.0, np.empty(2 * p)

    def arrange(self, columns: Sequence[int]) -> bool:
        """Make these columns the model, and return whether they are clearly independent."""
        order, parts = self.order, (self.p, self.factor, self.inverse)
        for column in sorted(set(order).difference(columns)):
            place = order.index(column)
            drop_column(*parts, len(order), np.array(order, np.int64), place)
            del order[place]
        for column in sorted(set(columns).difference(order)):
            add_column(*parts, len(order), column)
            order.append(column)
        uncertainty: float = measure(*parts, len(order), self.rounding, self._rises)
        if self._peak and not uncertainty >= _FALL * self._peak:
            for count, column in enumerate(order):
                add_column(*parts, count, column)
            uncertainty, self._peak = measure(*parts, len(order), self.rounding, self._rises), 0.0
        self._peak = max(uncertainty, self._peak) if uncertainty < np.inf else np.inf
        self.is_clean |= len(order) == self.p and uncertainty < _CLEAR**-2
        return uncertainty < _CLEAR**-2

    def excess(self) -> float:
        """Return the model's residual sum of squares, less that with all the columns."""
        left = self.factor[len(self.order) :, -1]
        return float(left.dot(left))

    def after_dropping(self, columns: Array) -> Array:
        """Return the `excess` without each of these columns."""
        return self.excess() + self._rises[columns]

    def after_adding(self, columns: Array) -> Array:
        """Return the `excess` with each of these columns, or NaN where one may be aliased."""
        count = len(self.order)
        left, residual = self.factor[count:, columns], self.factor[count:, -1]
        lengths = column_squares(left)
        found = column_squares(
            residual[:, None] - left * (np.einsum("i,ij", residual, left) / lengths)
        )
        return (
            found if self.is_clean else np.where(self._are_clear(columns, lengths), found, np.nan)
        )

    def after_changing(self, columns: range, adds: bool) -> float:
        """Return the `excess` after several columns are added or dropped together, or NaN."""
        count, span = len(self.order), slice(columns.start, columns.stop)
        if not adds:
            q = np.linalg.qr(self.inverse[:count, span])[0]
            return self.excess() + float(np.sum((self.factor[:count, -1] @ q) ** 2))
        if not self.is_clean:
            return np.nan
        q, residual = np.linalg.qr(self.factor[count:, span])[0], self.factor[count:, -1]
        return float(np.sum((residual - q @ (residual @ q)) ** 2))

    def _are_clear(self, columns: Array, lengths: Array) -> Array:
        """Mark the columns whose parts outside the model are clearly more than rounding."""
        count = len(self.order)
        slopes = self.inverse[:count].T @ self.factor[:count, columns]
        return lengths > _CLEAR**2 * (self.rounding @ slopes**2 + self.rounding[columns])
