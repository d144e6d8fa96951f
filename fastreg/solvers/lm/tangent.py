"""A finished Levenberg–Marquardt state, read as a linear fit."""

import math
from functools import lru_cache

import numpy as np

from fastreg_kernels.irls import state as irls
from fastreg_kernels.irls.rules import WHITE_SCORE
from fastreg_kernels.irls.steps import OUTPUT
from fastreg_kernels.jit import Compiled
from fastreg_kernels.linear.rows import FITTED, LEVERAGE, RESIDUALS
from fastreg_kernels.nonlinear import state as s
from fastreg_kernels.nonlinear import steps
from fastreg_kernels.nonlinear.review import INERT

from ...data.columns import Array
from ...rows.base import Rows
from ...rows.step import Step
from ..irls.driver import ReweightedSolution, output, ruled_step

#: Over its column's length. It is well above the error of a Jacobian from differences.
_PIVOT = 1e-5


class Tangent(ReweightedSolution):
    """A nonlinear fit, as a linear one whose design is the Jacobian."""

    __slots__ = ()

    def coefficients(self, flat: bool = False) -> Array:
        coef = self.state[self.layout.coef : self.layout.exact].copy()
        return coef if flat else coef[None]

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
        """Whether each parameter has lost its effect here, so that J says nothing of its doubt."""
        return self.state[s.vector_at(self.layout, s.FAULTS) :][: self.layout.p] == INERT

    def estimable(self, twin: "Tangent", source: Rows) -> Array:
        """Return whether each row's gradient is in the span of the fit's, but for `inert` columns.

        `twin` is this fit in the layout of `source`. Given a tiny pivot, an aliased column adds
        nothing to the leverage of a row in that span, and a great deal to any other's.
        """
        r, ridged = self._whole_factor, Tangent(twin.layout, twin.state.copy(), 1.0)
        pivots = np.maximum(_PIVOT * np.linalg.norm(r, axis=0), 30 * np.abs(r.diagonal()))
        aliased = ~super().kept & ~self.inert
        ridged.state[twin.layout.inverse :][: len(r)][aliased] = 1 / pivots[aliased].clip(1e-150)
        plain, raised = (fit.rows(source, LEVERAGE).leverage for fit in (twin, ridged))
        return raised <= 2 * plain + _PIVOT**2

    @property
    def _whole_factor(self) -> Array:
        """R, with the aliased columns still in it."""
        layout, p = self.layout, self.layout.p
        at = s.total_at(layout) + irls.gradient_end(layout)
        return self.state[at : at + p * layout.columns].reshape(p, -1)[:, :p]

    def row_step(self, source: Rows, wanted: int, cost: float) -> Step:
        option = wanted if wanted >= OUTPUT else wanted | output(WHITE_SCORE)
        return row_step(self._rule and self._rule(), option, cost)


@lru_cache(maxsize=256)
def row_step(rule: Compiled | None, option: int, cost: float) -> Step:
    """For the outputs of `linear.rows`. With no `rule` it is least squares."""
    if (wanted := option % OUTPUT) in (FITTED, RESIDUALS):
        return Step(steps.value_step, cost + 1, option=wanted)
    return ruled_step(steps.row_step, rule or steps.squares_rule, option, cost)
