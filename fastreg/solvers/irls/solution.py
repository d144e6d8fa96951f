"""The solution of any model but least squares: coefficients, an R and a variance to go with it."""

import copy
import math
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from fastreg_kernels.engine.layout import Layout, plan
from fastreg_kernels.irls import steps
from fastreg_kernels.irls.families import RESIDUALS
from fastreg_kernels.irls.losses import PLAIN_RESIDUALS, ROBUST_WEIGHTS
from fastreg_kernels.irls.rules import WHITE_SCORE
from fastreg_kernels.irls.state import controls_in
from fastreg_kernels.jit import Compiled
from fastreg_kernels.linear import rows as outputs

from ...data.columns import Array
from ...rows.base import Rows
from ...rows.memory import MemoryRows
from ...rows.step import RowValues, Step
from ..solution import Solution
from ..state import StateParts

#: What rules can write for each row. A family's has three kinds of residual. A robust loss's has
#: the weights ψ(u) / u, and the residuals that are "unweighted" by those.
RULE_OUTPUTS = {**RESIDUALS, "robust_weights": ROBUST_WEIGHTS, "unweighted": PLAIN_RESIDUALS}


class ReweightedSolution(Solution):
    """Coefficients from any model, with an R and the variance that makes it their covariance.

    With a `rule`, rows that have a response take its working weights. Their weighted residuals are
    then their scores over the roots of those weights.
    """

    __slots__ = ("_variance", "known_variance", "rule")

    def __init__(
        self,
        layout: Layout,
        state: Array,
        variance: float,
        rule: Callable[[], Compiled] | None = None,
        known_variance: bool = False,
    ) -> None:
        """`rule` returns the compiled routine, which cannot itself be pickled."""
        super().__init__(layout, state)
        self._variance, self.rule, self.known_variance = variance, rule, known_variance

    @property
    def variance(self) -> Array:
        """The factor on (RᵀR)⁻¹ in the covariance, in scaled units."""
        return np.array([self._variance])

    @property
    def first_variance(self) -> float:
        """The same as a number."""
        return self._variance

    @property
    def rss(self) -> Array:
        """The residual sum of squares that would give this variance."""
        return np.array([self._variance * self.df_resid])

    @property
    def ridge_penalty(self) -> float:
        """The multiple of the slopes' squared length that is part of R, which is usually 0."""
        return float(controls_in(self.layout, self.state).ridge)

    @property
    def df_test(self) -> float:
        """The degrees of freedom of tests, which are infinite if the variance is known."""
        return math.inf if self.known_variance else self.df_resid

    def coefficients(self, flat: bool = False) -> Array:
        """Return the coefficients in the caller's units, as (k, p) or `flat`.

        A column that lost its rank only as its rows lost their weight keeps its value.
        """
        layout, values = self.layout, self.coef_dd[::2]
        if layout.k == 1:  # The quicker way matters to small fits.
            coef = values * self.column_scales
            if (unit := self.response_scales.item()) != 1:
                coef /= unit
        else:
            coef = values * (self.column_scales / self.response_scales[:, None]).ravel()
        if self.rank < coef.size:
            coef[(values == 0) & ~np.tile(self.kept | self.held, layout.k)] = np.nan
        return coef if flat else coef.reshape(layout.k, layout.p)

    def refined(self) -> "ReweightedSolution":
        """Return a copy that sums X·coef in double-double, however well conditioned X is."""
        other = copy.copy(self)
        other.state = self.state.copy()
        StateParts(other.layout, other.state).corrections.fill(0.0)
        return other

    def rule_output(self, rows: Rows, name: str) -> Array:
        """Return one of `RULE_OUTPUTS` for each row, in scaled units and with the shape (k, n)."""
        return self.per_row(rows, "weighted_residuals", kind=RULE_OUTPUTS[name]).responses

    def row_step(self, rows: Rows, wanted: int, cost: float) -> Step:
        """Return the step that writes the wanted outputs, through the rule if they need weights."""
        if not self.rule or rows.y is None or wanted & (outputs.FITTED | outputs.RESIDUALS):
            return super().row_step(rows, wanted, cost)
        option = wanted if wanted >= steps.OUTPUT else wanted | output(WHITE_SCORE)
        return ruled_step(steps.row_step, self.rule(), option, cost)


class StackedSolution(ReweightedSolution):
    """Several fits to one response and design, which are read as the fits to several responses."""

    __slots__ = ("_joined", "parts")

    def __init__(self, parts: Sequence[ReweightedSolution]) -> None:
        """Take solutions that share their R."""
        super().__init__(parts[0].layout, parts[0].state, math.nan)
        self.parts, own = parts, self.layout
        k, intercept, offset = len(parts), bool(own.intercept), bool(own.offset)
        layout = plan(1, own.p, k, intercept, False, offset, False, k, 0)
        #: The coefficients as those of several responses, with no R. It serves new rows.
        self._joined = ReweightedSolution(layout, np.zeros(layout.factor), math.nan)
        joined = StateParts(layout, self._joined.state)
        each = [StateParts(part.layout, part.state) for part in parts]
        joined.scales[:] = 1
        joined.scales[: own.p + k] = np.append(self.column_scales, [self.response_scales] * k)
        joined.shifts[: own.p] = self.shifts
        joined.coef_dd[:] = [part.coef_dd[0] for part in each]
        joined.corrections[:] = [part.corrections[0] for part in each]

    def refined(self) -> "StackedSolution":
        """Return a copy in which every fit is `refined`."""
        return StackedSolution([part.refined() for part in self.parts])

    def coefficients(self, flat: bool = False) -> Array:
        """Return a row of coefficients for each fit or, if `flat`, those rows end to end."""
        return np.concatenate([part.coefficients(flat) for part in self.parts])

    def rows(self, rows: Rows, wanted: int, out: Array | None = None) -> RowValues:
        """Return the outputs for each row, with fitted values or residuals from every fit."""
        if wanted == outputs.FITTED and rows.y is None:  # New rows come a chunk at a time.
            new = MemoryRows(*rows.parts, rows.intercept, k=len(self.parts))
            return self._joined.rows(new, wanted)
        values = super().rows(rows, wanted, out)
        if not wanted & outputs.PER_RESPONSE:
            return values
        others = [part.rows(rows, wanted).responses for part in self.parts[1:]]
        return values._replace(responses=np.concatenate([values.responses, *others]))


def on_design(plain: Solution, coef_dd: Array, variance: float = math.nan) -> ReweightedSolution:
    """Return a solution with other coefficients, in double-double, and least squares' R."""
    solution = ReweightedSolution(plain.layout, plain.state.copy(), variance)
    solution.coef_dd[:] = coef_dd
    return solution


@lru_cache(maxsize=256)
def ruled_step(run: Compiled, rule: Compiled, option: int, cost: float) -> Step:
    """Return a row step whose outputs come from a rule."""
    return Step(run, cost + 10, option=option, rule=rule)


def output(kind: int) -> int:
    """Return the flag that makes a rule write that output in place of the weighted residuals."""
    return kind * steps.OUTPUT
