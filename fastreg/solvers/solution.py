"""A finished least-squares state, read by name."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Literal, TypeAlias

import numpy as np

from fastreg_kernels.engine import layout as parts
from fastreg_kernels.irls.steps import OUTPUT
from fastreg_kernels.linear import rows as outputs
from fastreg_kernels.linear.errors import add_to_errors, classic_errors, invert_narrow
from fastreg_kernels.linear.factor import NEGLIGIBLE, move
from fastreg_kernels.linear.solver import ALIAS, FINAL

from ..data.columns import Array
from ..rows.base import Rows
from ..rows.factor import factor_of, invert_factor
from ..rows.repeated import are_repeated
from ..rows.step import RowValues
from .absorbed import solve_absorbed
from .null_space import NullSpace, from_states
from .predictor import LinearPredictor
from .qr import solve
from .repeated import count_missing, sum_counts

#: The outputs that a solution has for each row. At most one of the first three can be asked for.
#:
#: - "weighted_residuals" are √w times the residuals, in scaled units;
#: - "whitened" rows are z = √w·x R⁻¹, so that a row's leverage is z·z;
#: - "dfbeta_rows" are z R⁻ᵀ, which take the place of z in `RowValues.vectors`.
Output: TypeAlias = Literal[
    "fitted",
    "residuals",
    "weighted_residuals",
    "sqrt_weights",
    "leverage",
    "whitened",
    "dfbeta_rows",
]

#: Σ weight·FᵀF over its (weight, F): the covariance of R·coef, in scaled units. A negative weight
#: marks a part that multi-way clustering subtracts (Cameron, Gelbach and Miller, 2011).
Meat: TypeAlias = Sequence[tuple[float, Array]]

#: Up to this many columns, one kernel call finds R⁻¹ sooner than threads would. Up to the second
#: number, it also multiplies a meat by R⁻¹ sooner than BLAS does.
FEW_COLUMNS, FEW_WITH_MEAT = 128, 48
#: A column is held out of R by multiplying its tolerance by this, which makes it seem dependent.
HELD = 2.0**100


class Solution(LinearPredictor):
    """The triangular factor R and the coefficients of a finished fit.

    Statistics are formed in the state's scaled units, and unscaled last.
    """

    __slots__ = ()
    known_variance = False

    def _count(self, which: int) -> float:
        return self.state.item(self.layout.factor + self.layout.counts + which)

    @property
    def rank(self) -> int:
        """The number of coefficients that could be estimated."""
        return int(self.state.item(parts.RANK))

    @property
    def n_obs(self) -> int:
        """The number of rows that have a positive weight and no missing value."""
        return int(self._count(parts.USED))

    @property
    def df_resid(self) -> int:
        """The residual degrees of freedom."""
        item, layout = self.state.item, self.layout
        used = item(layout.factor + layout.counts + parts.USED)
        return int(used - item(parts.RANK)) - self.n_absorbed

    @property
    def df_test(self) -> float:
        """The degrees of freedom of the t and F distributions behind inference."""
        return self.df_resid

    @property
    def dropped(self) -> int:
        """The number of rows that were left out for a missing value."""
        return int(self._count(parts.DROPPED))

    @property
    def log_weights(self) -> float:
        """The sum of the logarithms of the scaled weights, over the rows in the fit."""
        return self._count(parts.LOG_WEIGHTS)

    @property
    def condition(self) -> float:
        """An estimate of the condition number of the centred columns of unit length."""
        return self.state.item(parts.CONDITION)

    @property
    def equilibrated(self) -> bool:
        """Whether the columns were examined for scaling. If not, every scale is 1."""
        return self.state.item(parts.EQUILIBRATED) != 0

    @property
    def ridge_penalty(self) -> float:
        """The multiple of the slopes' squared length that is part of R."""
        return 0.0

    @property
    def kept(self) -> Array:
        """Whether each design column has a pivot in R."""
        return self.inverse_pivots.astype(bool)

    @property
    def held(self) -> Array:
        """Whether each coefficient is held on a bound. Its column then has no pivot."""
        return self.tolerances > HELD**0.5

    @property
    def n_held(self) -> int:
        """The number of coefficients that are `held`."""
        return 0 if self.rank == self.layout.p else int(np.count_nonzero(self.held))

    @property
    def aliased(self) -> Array:
        """Whether each design column has no coefficient, as it depends on earlier ones."""
        dropped = self.inverse_pivots == 0
        if np.count_nonzero(dropped):
            dropped &= np.isnan(self.coefficients()).reshape(-1, self.layout.p).any(axis=0)
        return dropped

    def null_space(self, lost: Array | bool = False) -> NullSpace | None:
        """Find the design's null space, or None if no column is aliased. `lost` is passed on."""
        if self.rank == self.layout.p * self.layout.k:
            return None
        if not np.count_nonzero(aliased := self.aliased):
            return None
        return from_states(self.layout, self.state[None], lost, aliased[None]).of_design(0)

    @property
    def factor(self) -> Array:
        """The matrix [R, Qᵀy] of the scaled and shifted columns."""
        return factor_of(self.layout, self.state)

    @property
    def norms(self) -> Array:
        """The length of each scaled design column, about its mean if there is an intercept."""
        return self._part(self.layout.norm, self.layout.p)

    @property
    def lengths(self) -> Array:
        """The length of each scaled and weighted design column, about zero."""
        return self._part(self.layout.length, self.layout.p)

    @property
    def response_lengths(self) -> Array:
        """The length of each scaled and weighted response, about zero."""
        return self._part(self.layout.length + self.layout.p, self.layout.k)

    @property
    def tolerances(self) -> Array:
        """The relative rounding in each design column, which depends on its dtype."""
        return self._part(self.layout.tolerance, self.layout.p)

    @property
    def inverse_pivots(self) -> Array:
        """The reciprocal of R's diagonal, with 0 for an aliased column."""
        return self._part(self.layout.inverse, self.layout.p)

    def as_least_squares(self) -> "Solution":
        """Return the same R and coefficients, with outputs that use the rows' own weights."""
        return Solution(self.layout, self.state)

    def at(self, coef_dd: Array, step: Array | None = None) -> "Solution":
        """Return the same R with other coefficients, after any step in their effects R·coef."""
        other = Solution(self.layout, self.state.copy())
        other.coef_dd[:] = coef_dd
        if step is not None:
            move(self.layout, other.state, 0, step)
        return other

    def uncount_dropped(self, count: int) -> None:
        """Take rows off the count of dropped ones, if they were left out for another reason."""
        self.state[self.layout.factor + self.layout.counts + parts.DROPPED] -= count

    def count_copies(self, rows: Rows, n_obs: float | None = None) -> None:
        """Make the counts those of repeated rows. Given `n_obs`, the weights do not matter."""
        self.recount(*(sum_counts(rows, self) if n_obs is None else (n_obs, 0.0)))
        if self.dropped and not rows.absorbed:  # Those with effects were counted beforehand.
            self.uncount_dropped(self.dropped - count_missing(rows, self))

    def recount(self, n_obs: float, log_weights: float = 0.0) -> None:
        """Replace `n_obs` and `log_weights`, which a pass finds as if no row were repeated."""
        counts = self.state[self.layout.factor + self.layout.counts :]
        counts[parts.USED], counts[parts.LOG_WEIGHTS] = n_obs, log_weights

    @property
    def constant(self) -> Array:
        """Whether each design column varies by no more than its rounding."""
        return self.norms <= 3 * (self.tolerances * self.lengths)

    @property
    def rss(self) -> Array:
        """The scaled residual sum of squares of each response."""
        layout = self.layout
        if layout.k == 1:
            return np.array([self._first_squares() if self.df_resid else 0.0])
        rss = self._part(layout.rss, layout.k)
        return self._unless_negligible(rss) if self.df_resid else np.zeros_like(rss)

    def _first_squares(self, squares: float | None = None) -> float:
        """Return `_unless_negligible` for the first response, by default of its `rss`.

        It needs no arrays, which matters to small fits.
        """
        layout, item = self.layout, self.state.item
        zero = NEGLIGIBLE * item(layout.length + layout.p)
        squares = item(layout.rss) if squares is None else squares
        return 0.0 if squares <= zero * zero else squares

    @property
    def has_exact_fit(self) -> bool:
        """Whether any response has an `rss` of 0, so that its residuals are only rounding."""
        return not (self.first_variance > 0 if self.layout.k == 1 else self.rss.all())

    def errors(self, meat: Meat | None) -> Array:
        """Return one response's standard errors under a meat, or else the classic ones.

        It is for a design with `FEW_COLUMNS`, or `FEW_WITH_MEAT`.
        """
        layout, state = self.layout, self.state
        p = layout.p
        if meat is None and type(self) is Solution:  # Others have a variance of their own.
            out = np.empty(p)
            classic_errors(layout, state, self.n_absorbed, out, np.empty(p * (p + 1)))
            return out
        out, work = np.zeros(p), np.zeros(p * (p + 1))
        if meat is None:
            add_to_errors(layout, state, self.first_variance, 0, work, out, work)
        for weight, factor in meat or ():
            if factor.size:
                add_to_errors(layout, state, weight, factor.size // p, factor.ravel(), out, work)
        return out

    @property
    def explained(self) -> Array:
        """The scaled sum of squares that the columns after the intercept account for."""
        layout = self.layout
        effects = self.factor[layout.intercept :, layout.p :]
        if layout.k == 1:
            return np.array([self._first_squares(float(np.vdot(effects, effects)))])
        return self._unless_negligible(np.einsum("ij,ij->j", effects, effects))

    @property
    def variance(self) -> Array:
        """The scaled residual variance of each response."""
        if self.layout.k == 1:
            return np.array([self.first_variance])
        return self.rss / (self.df_resid or np.nan)

    @property
    def first_variance(self) -> float:
        """The first response's `variance`."""
        df = self.df_resid
        return self._first_squares() / df if df else math.nan

    def effects(self, flat: bool) -> Array:
        """Return R·coef in scaled units, as (k, p) or `flat`. The intercept's has no meaning."""
        layout = self.layout
        coef = self.state[layout.coef_dd : layout.rss : 2]
        coef = coef if flat else coef.reshape(layout.k, layout.p)
        return (coef * self.kept) @ self.factor[:, : layout.p].T

    def unscaled_factor(self) -> Array:
        """Return [R, Qᵀy] in the caller's units, perhaps as a view.

        The fit must have no intercept and no weights.
        """
        if not self.equilibrated:
            return self.factor
        return self.factor / self._part(self.layout.scale, self.layout.p + self.layout.k)

    def design_factor(self) -> Array:
        """Return R for the design's columns as the caller gave them, up to the weights' scale."""
        layout = self.layout
        factor = np.triu(self.factor[:, : layout.p])
        if layout.intercept:
            factor[0, 1:] += factor[0, 0] * self.shifts[1:]
        return factor / self.column_scales

    def unscaled_rss(self) -> Array:
        """Return the residual sum of squares of each response, in the caller's units."""
        if not self.equilibrated:
            return self._part(self.layout.rss, self.layout.k).copy()
        with np.errstate(over="ignore"):
            return self.rss / self.residual_scales / self.residual_scales

    def _unless_negligible(self, squares: Array) -> Array:
        """Return sums of squares, with 0 for those that are only the rounding of 0."""
        zero = NEGLIGIBLE * self.response_lengths
        return np.where(squares <= zero * zero, 0.0, squares)

    def inverse(self, shifted: bool = False) -> Array:
        """Return T, with T Tᵀ = (XᵀWX)⁻¹ for the scaled columns. Aliased rows are zero."""
        layout = self.layout
        if (p := layout.p) > FEW_COLUMNS:
            return invert_factor(layout, self.state, shifted)
        inverse = np.empty((p, p))
        invert_narrow(layout, self.state, shifted, inverse)
        return inverse

    def root(self) -> Array:
        """Return `inverse`, perhaps without its columns of zeros."""
        return self.inverse()

    def per_row(
        self, rows: Rows, *names: Output, kind: int = 0, out: Array | None = None
    ) -> RowValues:
        """Return some outputs for each row, from one pass. A row that was dropped has NaN.

        For a reweighted fit, `kind` chooses what its objective writes as "weighted_residuals".
        """
        return self.rows(rows, _flags(names, kind), out)

    def per_row_blocks(
        self, rows: Rows, *names: Output, kind: int = 0
    ) -> Iterator[tuple[slice, RowValues]]:
        """Yield `per_row` a run of rows at a time. The next run overwrites the last."""
        return self.row_blocks(rows, _flags(names, kind))

    def leverage(self, rows: Rows) -> Array:
        """Return the diagonal of the hat matrix."""
        return self.rows(rows, outputs.LEVERAGE).leverage

    def sqrt_weights(self, rows: Rows) -> Array:
        """Return the square root of each row's scaled weight, or working weight."""
        return self.rows(rows, outputs.SQRT_WEIGHTS).sqrt_weights

    def row_blocks(self, rows: Rows, wanted: int) -> Iterator[tuple[slice, RowValues]]:
        """Yield `per_row_blocks`, given the kernels' flags for the outputs."""
        step, widths = self._plan_rows(rows, wanted)
        return rows.row_value_blocks(step, self.state, widths)


@lru_cache(maxsize=256)
def _flags(names: tuple[Output, ...], kind: int) -> int:
    """Return the kernels' flags for the outputs that have these names."""
    flags: list[int] = [getattr(outputs, name.upper()) for name in names]
    return sum(set(flags)) + kind * OUTPUT


def least_squares(rows: Rows, final: bool = False) -> Solution:
    """Return the least-squares solution, with dependent columns aliased.

    It is `final` if it will not be the start of another model.
    """
    options, absorbed = ALIAS | FINAL if final else ALIAS, rows.absorbed
    state = solve_absorbed(rows, options) if absorbed else solve(rows, options)[0]
    solution = Solution(rows.layout, state)
    if rows.roles and are_repeated(rows):
        solution.count_copies(rows)
    if absorbed:
        solution.n_absorbed = min(rows.n_absorbed, solution.df_resid)
    return solution
