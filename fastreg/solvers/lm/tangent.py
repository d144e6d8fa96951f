"""A finished Levenberg–Marquardt state, read as the linear model in its Jacobian."""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np

from fastreg_kernels.irls import state as irls
from fastreg_kernels.irls.losses import ROBUST_WEIGHTS
from fastreg_kernels.irls.rules import WHITE_SCORE
from fastreg_kernels.irls.steps import OUTPUT
from fastreg_kernels.jit import Compiled
from fastreg_kernels.linear.rows import FITTED, RESIDUALS
from fastreg_kernels.nonlinear import shifts, steps
from fastreg_kernels.nonlinear import state as s
from fastreg_kernels.nonlinear.review import INERT

from ...data.columns import Array
from ...rows.base import Rows
from ...rows.schedule import FEW_ROWS
from ...rows.step import Step
from ..irls.solution import ReweightedSolution, output, ruled_step

#: The pivot that an aliased column is given in `estimable`, over its column's length. It is well
#: above the error of a Jacobian from differences.
_PIVOT = 1e-5
#: Rough nanoseconds that it takes to move a row to the curve.
_SHIFT_COST = 30
_RESIDUALS = Step(steps.value_step, 1.0, option=RESIDUALS)


class Tangent(ReweightedSolution):
    """The tangent-plane approximation to a curve (Bates and Watts, 1988): a linear fit to J."""

    __slots__ = ()

    def coefficients(self, flat: bool = False) -> Array:
        """Return the parameters, which keep their values even if they are not identified."""
        coef = self.state[self.layout.coef : self.layout.coef_dd].copy()
        return coef if flat else coef[None]

    @property
    def objective(self) -> float:
        """The minimum of the objective, in scaled units."""
        return float(s.controls_in(self.layout, self.state).objective)

    @property
    def size(self) -> float:
        """The sum of the squares that the objective's rounding is relative to, in scaled units."""
        return self.state.item(s.total_at(self.layout) + irls.SIZE)

    def with_variance(self, variance: float) -> "Tangent":
        """Return the same least-squares fit with an estimated variance."""
        return Tangent(self.layout, self.state, variance)

    def shifted(self, variance: float) -> "ShiftedTangent":
        """Return the same fit with errors in x, whose rows count at their nearest points."""
        return ShiftedTangent(self.layout, self.state, variance)

    def robust_weights(self, rows: Rows) -> Array:
        """Return ψ(u) / u for each row, if this is the tangent with a robust loss's weights."""
        return self.per_row(rows, "weighted_residuals", kind=ROBUST_WEIGHTS).responses[0]

    @property
    def kept(self) -> Array:
        """Whether each parameter is identified. All that share a dependence are not."""
        layout, p = self.layout, self.layout.p
        if self.rank == p:
            return np.ones(p, bool)
        r = self._whole_factor
        norms = np.linalg.norm(r, axis=0)
        null = np.linalg.svd(r / np.where(norms > 0, norms, 1))[2][self.rank :]
        limit = math.sqrt(s.controls_in(layout, self.state).rank_tolerance)
        return super().kept & (np.linalg.norm(null, axis=0) < limit)

    @property
    def inert(self) -> Array:
        """Whether each parameter has lost its effect here, so that J gives it no error."""
        return self.state[s.vector_at(self.layout, s.FAULTS) :][: self.layout.p] == INERT

    def estimable(self, twin: "Tangent", rows: Rows) -> Array:
        """Return whether each row's gradient is in the span of the fit's, but for `inert` columns.

        `twin` is this fit in the layout of `rows`. Given a tiny pivot, an aliased column adds
        nothing to the leverage of a row in that span, and a great deal to any other's.
        """
        r, regularised = self._whole_factor, Tangent(twin.layout, twin.state.copy(), 1.0)
        pivots = np.maximum(_PIVOT * np.linalg.norm(r, axis=0), 30 * np.abs(r.diagonal()))
        aliased = ~super().kept & ~self.inert
        regularised.state[twin.layout.inverse :][: len(r)][aliased] = 1 / pivots[aliased].clip(
            1e-150
        )
        plain, raised = (fit.leverage(rows) for fit in (twin, regularised))
        return raised <= 2 * plain + _PIVOT**2

    @property
    def _whole_factor(self) -> Array:
        return self.last_factor[:, :-1]

    @property
    def last_factor(self) -> Array:
        """A view of [R, Qᵀr], with the aliased columns still in it."""
        layout, p = self.layout, self.layout.p
        at = s.total_at(layout) + irls.gradient_end(layout)
        return self.state[at : at + p * layout.columns].reshape(p, -1)[:, : p + 1]

    def few_residuals(self, rows: Rows) -> Array | None:
        """Return `residuals` as a vector, without a plan, or None unless the rows are few."""
        return rows.map(_RESIDUALS, self.state, 1) if rows.has_at_most(FEW_ROWS) else None

    def row_step(self, rows: Rows, wanted: int, cost: float) -> Step:
        """Return the step for per-row outputs, in which the design is the Jacobian."""
        option = wanted if wanted >= OUTPUT else wanted | output(WHITE_SCORE)
        return row_step(self.rule and self.rule(), option, cost)


class ShiftedTangent(Tangent):
    """The tangent of a fit with errors in x, whose rows count at their nearest points."""

    __slots__ = ()

    def row_step(self, rows: Rows, wanted: int, cost: float) -> Step:
        """Return the step for per-row outputs, whose design is the Jacobian at the fitted x."""
        step = super().row_step(rows, wanted, cost + _SHIFT_COST)
        return replace(step, run=shifts.row_step, rule=steps.squares_rule)

    def all_residuals(self, rows: Rows) -> Array:
        """Return the residuals of each predictor and then those of y, of shape (k + 1, n)."""
        step, count = Step(shifts.residual_step, _SHIFT_COST), rows.x.count + 1
        return rows.map(step, self.state, count).reshape(count, -1)


@lru_cache(maxsize=256)
def row_step(rule: Compiled | None, option: int, cost: float) -> Step:
    """Return the step for outputs of `linear.rows`. With no `rule`, it is for least squares."""
    if (wanted := option % OUTPUT) in (FITTED, RESIDUALS):
        return Step(steps.value_step, cost + 1, option=wanted)
    return ruled_step(steps.row_step, rule or steps.squares_rule, option, cost)
