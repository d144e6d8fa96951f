"""Instrumental variables, from one QR factor of [exogenous, instruments, endogenous, y].

The columns of that factor have the inner products of the data's, and so stand in for them. To
project on the instruments is to keep its first rows. Every estimator here is of the k-class
(Theil, 1961): it solves Xᵀ(I − κM)(y − X·coef) = 0, where M gives the first stages' residuals.
"""

from typing import NamedTuple

import numpy as np

from fastreg_kernels.engine.layout import STEPS, Layout
from fastreg_kernels.linear.factor import GRADIENT, move

from ..data.columns import Array
from ..rows.base import Rows
from .qr import run_stage
from .solution import Solution
from .subsets import ColumnSubsets

#: The response and the endogenous columns are dependent if their condition exceeds this.
_DEPENDENT = 1e13


class UnderidentifiedError(ValueError):
    """The instruments do not determine the coefficient of some endogenous column."""


class KClass(NamedTuple):
    """An estimate of the regressors' coefficients."""

    #: On the regressors alone. Its RᵀR is Xᵀ(I − κM)X, and its rss is that of the actual X.
    solution: Solution
    kappa: float
    #: The same coefficients among all the columns, with zeros for the excluded instruments.
    wide: Solution
    #: Qᵀ times the residuals, for the Q of all the columns.
    residuals: Array
    #: Takes the whitened scores of `wide` to those of the first stages' fitted values.
    scores: Array


class Stages(NamedTuple):
    """Least squares of y on all the columns, and where each kind of them begins."""

    wide: Solution
    first_excluded: int
    first_endogenous: int

    @property
    def regressors(self) -> list[int]:
        """The positions of the exogenous and the endogenous columns."""
        return [*range(self.first_excluded), *range(self.first_endogenous, self.wide.n_columns)]

    def ordinary(self, layout: Layout) -> Solution:
        """Return least squares on the regressors, for rows of that layout."""
        subsets = ColumnSubsets(self.wide)
        return subsets.from_factor(self.regressors, layout, self.wide.rss.item(0))[0]

    def estimate(self, rows: Rows, layout: Layout, liml: bool = False) -> KClass:
        """Return two-stage least squares, or limited-information maximum likelihood.

        `rows` have all the columns, and `layout` is that of rows with only the regressors.
        """
        wide, regressors, split = self.wide, self.regressors, self.first_endogenous
        subsets, kept = ColumnSubsets(wide), wide.kept.take(regressors)
        if wide.rank < wide.n_columns:
            # What is aliased stays so, though projection may shrink it more than its rounding.
            kept, subsets.full = self.ordinary(layout).kept, _with_residuals(wide, np.empty(0))
            subsets.full.tolerances[np.compress(~kept, regressors)] = 1
        whole = subsets.factor.take([*regressors, -1], 1)
        subsets.factor[split:] = 0
        solution = subsets.from_factor(regressors, layout, 0.0)[0]
        tolerances = wide.tolerances.take(regressors)
        self._check_identified(kept, solution, tolerances * wide.lengths.take(regressors))
        kappa = self._least_variance_ratio(solution.kept) if liml else 1.0
        if kappa > 1:
            subsets.factor = np.zeros((len(regressors), wide.n_columns + 1))
            subsets.factor[:, [*regressors, -1]] = _k_class(solution, whole[split:], kappa)
            solution = subsets.from_factor(regressors, layout, 0.0)[0]

        inverse, design = solution.inverse(shifted=True), whole[:, :-1]
        instruments, centred = design.dot(inverse), inverse.dot(solution.factor[:, -1])
        scores = instruments.copy()
        scores[split:] = 0
        residuals = whole[:, -1] - design.dot(centred)
        if wide.state[STEPS]:  # Where least squares needed refinement, this takes a step too.
            residuals = _exact_residuals(rows, self._widened(solution, residuals))
            step = residuals.dot(
                scores if kappa == 1 else kappa * scores + (1 - kappa) * instruments
            )
            residuals -= instruments.dot(step)
            move(layout, solution.state, 0, step)
        widened = self._widened(solution, residuals)
        solution.tolerances[:] = tolerances
        solution.state[layout.rss] = widened.state[wide.layout.rss]
        solution.state[layout.length + layout.p] = wide.response_lengths[0]
        return KClass(solution, kappa, widened, residuals, scores)

    def control_function(self, kept: Array) -> tuple[Solution, Array, float]:
        """Fit y to the `kept` regressors and the first stages' residuals (Wu, 1973).

        Return the fit among all the columns, orthonormal whitened columns that span what the
        residuals add, and the scaled residual sum of squares.
        """
        factor, split = ColumnSubsets(self.wide).factor, self.first_endogenous
        regressors, y = factor[:, self.regressors][:, kept], factor[:, -1]
        fitted = np.where(np.arange(len(y))[:, None] < split, regressors, 0.0)
        unexplained = np.eye(len(y))[:, split:][:, self.wide.kept[split:]]
        span = np.hstack([np.linalg.qr(fitted)[0], unexplained])
        added = span @ np.linalg.qr(span.T @ regressors, mode="complete")[0][:, kept.sum() :]
        residuals = y - span @ (y @ span)
        solution = _with_residuals(self.wide, residuals)
        move(solution.layout, solution.state, 0, -residuals)
        return solution, added, solution.state[solution.layout.rss]

    def surplus(self, estimate: KClass) -> Array:
        """Return orthonormal whitened columns for the instruments that the estimate left unused."""
        used = self.wide.kept & (np.arange(self.wide.n_columns) < self.first_endogenous)
        scores = estimate.scores[used][:, estimate.solution.kept]
        return (
            np.eye(len(used))[:, used] @ np.linalg.qr(scores, "complete")[0][:, scores.shape[1] :]
        )

    def _check_identified(self, kept: Array, projected: Solution, rounding: Array) -> None:
        """Raise unless every regressor that least squares has `kept` stays so when projected."""
        wide, first, split = self
        needed = np.count_nonzero(kept[first:])
        found = np.count_nonzero(wide.inverse_pivots[first:split])
        if found < needed:
            raise UnderidentifiedError(
                f"too few instruments: the formula has {needed} endogenous columns, but only "
                f"{found} excluded instruments that are not collinear with the exogenous columns"
            )
        pivots = np.abs(projected.factor.diagonal())
        if np.count_nonzero(kept & (pivots <= rounding)):
            raise UnderidentifiedError(
                "the instruments do not identify the model: what they predict of an endogenous "
                "column is collinear with the other regressors"
            )

    def _least_variance_ratio(self, kept: Array) -> float:
        """Return LIML's κ (Anderson and Rubin, 1949).

        It is 1 / (1 − ρ²), for the least canonical correlation ρ of y and the endogenous columns
        with the excluded instruments, given the exogenous columns.
        """
        wide, first, split = self.wide, self.first_excluded, self.first_endogenous
        columns = [*(split + np.flatnonzero(kept[first:])), -1]
        if np.count_nonzero(wide.kept[first:split]) < len(columns):
            return 1.0
        block = np.vstack([ColumnSubsets(wide).factor[first:, columns], np.zeros(len(columns))])
        block[-1, -1] = np.sqrt(wide.rss[0])
        axes, triangle = np.linalg.qr(block)
        if _DEPENDENT * abs(triangle[-1, -1]) <= wide.response_lengths[0]:
            return 1.0  # The fit is exact, and so the same for every κ.
        correlation = np.linalg.svd(axes[: split - first], compute_uv=False)[-1]
        return float(1 / (1 - correlation**2)) if correlation < 1 - 1 / _DEPENDENT else 1.0

    def _widened(self, solution: Solution, residuals: Array) -> Solution:
        """Return the coefficients of the regressors as a solution on all the columns."""
        widened = _with_residuals(self.wide, residuals)
        pairs, own = widened.coef_dd, solution.coef_dd
        first, split = 2 * self.first_excluded, 2 * self.first_endogenous
        pairs[:first], pairs[first:split], pairs[split:] = own[:first], 0, own[first:]
        return widened


def _k_class(two_stage: Solution, unexplained: Array, kappa: float) -> Array:
    """Return [R, Qᵀy] for κ, from that for κ = 1 and the first stages' residuals of [X, y]."""
    shares = unexplained[:, :-1] @ two_stage.inverse(shifted=True)
    try:
        lower = np.linalg.cholesky(np.eye(two_stage.n_columns) - (kappa - 1) * shares.T @ shares)
    except np.linalg.LinAlgError:
        raise UnderidentifiedError("the instruments are too weak for a finite LIML fit") from None
    factor = ColumnSubsets(two_stage).factor
    effects = np.linalg.solve(lower, factor[:, -1] - (kappa - 1) * unexplained[:, -1] @ shares)
    return np.column_stack([lower.T @ factor[:, :-1], effects])


def _with_residuals(wide: Solution, residuals: Array) -> Solution:
    """Return a copy of least squares, with the rss of a fit that leaves this much of Qᵀy."""
    other = Solution(wide.layout, wide.state.copy())
    other.n_absorbed = wide.n_absorbed
    other.state[wide.layout.rss] += residuals.dot(residuals)
    return other


def _exact_residuals(rows: Rows, solution: Solution) -> Array:
    """Return Qᵀ times a solution's residuals, from a pass in double-double."""
    layout, state = solution.layout, solution.state
    state[layout.moved] = np.inf
    run_stage(rows, state, GRADIENT)
    pairs = state[layout.gradient : layout.gradient + 2 * layout.p]
    gradient = pairs[::2] + pairs[1::2]
    return (gradient - solution.shifts * gradient[:1]).dot(solution.inverse(shifted=True))
