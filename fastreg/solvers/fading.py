"""The running factor of rows whose weights halve with age.

Let F hold the fading and W the precisions times F. A faded row is no noisier than a new one, so the
covariance is σ² A⁻¹ B A⁻¹, with A = XᵀWX and B = XᵀWFX. The residual sum of squares is a quadratic
form eᵀMe in the standardised errors, and with C = XᵀWF²X,

    tr M = tr F − tr A⁻¹B        tr M² = tr F² − 2 tr A⁻¹C + tr (A⁻¹B)²

The first makes σ² unbiased, and (tr M)² / tr M² is its degrees of freedom (Satterthwaite, 1946).
"""

import math
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..data.columns import Array, Columns
from ..rows.base import Rows
from ..rows.memory import MemoryRows
from ..support.saved import saved
from .running_factor import RunningFactor
from .solution import Solution

#: No row fades further at once, so that the cube of its fading is still a number.
_FLOOR = 1e-93
#: A chunk's latest rows are factorised apart, in runs of this many half-lives. Otherwise rows that
#: have faded would still set the columns' centres, whose rounding would hide that they have.
_PIECE = 32
#: A column is aliased if the rows that set it apart have faded to the first of a pair, and its
#: pivot is under the second as a share of its squares. Rounding would then decide its coefficient.
_TOO_FADED = (1e-18, np.inf), (1e-9, 1e-11), (np.inf, 1e-20)
#: A smaller share of tr F than this is only what rounding leaves of tr M.
_CANCELLED = 1e-9


@saved("faded least squares", df_resid="_df_resid", df_test="_df_test")
class FadedSolution(Solution):
    """A fit to faded rows, with its effective degrees of freedom. It has no likelihood."""

    __slots__ = ("_df_resid", "_df_test")
    _df_resid: float
    _df_test: float
    log_weights = np.nan

    @property
    def df_resid(self) -> float:  # type: ignore[override]
        """The expected residual sum of squares for σ = 1."""
        return self._df_resid

    @property
    def df_test(self) -> float:
        """Satterthwaite's degrees of freedom for the residual sum of squares."""
        return self._df_test


class Faded(NamedTuple):
    """What `FadingFactor.solve` finds."""

    solution: FadedSolution
    #: Its Gram matrix is the covariance of R·coef for σ = 1.
    meat: Array
    #: The expected total sum of squares, likewise.
    df_total: float


class FadingFactor(NamedTuple):
    """The factors of A, B and C, with the weights as they were at the last row that has one."""

    half_life: float
    factors: tuple[RunningFactor, ...]
    #: tr F and tr F².
    traces: Array
    #: All the rows, and those after the last that has a weight and no missing value.
    rows: int
    idle: int

    @classmethod
    def of(cls, rows: Rows, half_life: float) -> "FadingFactor":
        """Return the factor of rows in memory, of which the last is the latest."""
        rows.raise_fault(nan_allowed=rows.drop)
        count, span = rows.x.rows, math.ceil(min(_PIECE * half_life, rows.x.rows))
        cuts = sorted({0, *(max(count - spans * span, 0) for spans in (0, 1, 2, 4))})
        pieces = [_piece(rows, *ends) for ends in pairwise(cuts)] if span < count else [rows]
        return reduce(cls.merge, (cls._of_piece(piece, half_life) for piece in pieces))

    @classmethod
    def _of_piece(cls, rows: Rows, half_life: float) -> "FadingFactor":
        weights, count = rows.row_weights(), rows.x.rows
        used = np.flatnonzero(rows.used())
        last = int(used[-1]) if len(used) else -1
        fading = _fading(np.maximum(last - np.arange(count), 0), half_life)
        factors = tuple(RunningFactor.of(rows.reweighted(weights * fading**n)) for n in (1, 2, 3))
        traces = np.array([(own := fading[used]).sum(), own @ own])
        return cls(half_life, factors, traces, count, count - 1 - last)

    @property
    def size(self) -> int:
        """The number of values in one of its factors."""
        return self.factors[0].size

    @property
    def n_obs(self) -> int:
        """The number of rows, without those that were dropped or had no weight."""
        return self.factors[0].n_obs

    def merge(self, later: "FadingFactor") -> "FadingFactor":
        """Return the factor of these rows followed by later ones."""
        is_idle = later.idle == later.rows
        earlier = self if is_idle else self._aged(self.idle + later.rows - later.idle)
        return self._replace(
            factors=tuple(map(RunningFactor.merge, earlier.factors, later.factors)),
            traces=earlier.traces + later.traces,
            rows=self.rows + later.rows,
            idle=later.idle + self.idle * is_idle,
        )

    def constant(self) -> Array | None:
        """Return the coefficients that make a constant of X, if any, in a fit with no intercept."""
        return self.factors[0].constant()

    def solve(self) -> Faded:
        """Return the fit as it is at the last row."""
        own, now = self.factors[0], self._aged(self.idle)
        aliased = _rest_on_faded_rows(
            own.triangle(own), self.factors[1].triangle(own), own.has_intercept
        )
        second, third = (factor.triangle(own) for factor in now.factors[1:])
        plain = now.factors[0].without(aliased).solve()
        inverse = plain.inverse(shifted=True)
        meat, cubed = second @ inverse, third @ inverse
        gram, (total, squares) = meat.T @ meat, now.traces.tolist()
        trace = total - float(gram.trace())
        of_square = squares - 2 * float(np.vdot(cubed, cubed)) + float(np.vdot(gram, gram))
        solution = FadedSolution(plain.layout, plain.state)
        solution._df_resid = solution._df_test = 0.0
        if plain.df_resid and trace > _CANCELLED * total:
            is_clear = of_square > _CANCELLED * squares
            solution._df_resid = trace
            solution._df_test = max(trace**2 / of_square, 1.0) if is_clear else 1.0
        return Faded(solution, meat, total - (gram.item(0) if plain.has_intercept else 0.0))

    def _aged(self, rows: int) -> "FadingFactor":
        """Return this with its weights as they are so many rows later."""
        share = float(_fading(rows, self.half_life))
        factors = tuple(factor.times(share**n) for n, factor in enumerate(self.factors, 1))
        return self._replace(factors=factors, traces=self.traces * [share, share**2])


def _piece(rows: Rows, first: int, end: int) -> Rows:
    """Return a run of rows. Dense columns keep their dtypes, which decide their rounding."""

    def cut(part: Columns) -> Columns:
        if part.sparse:
            return part.subset(np.arange(first, end))
        blocks = [(block[first:end], count) for block, count in part.blocks]
        return Columns.from_blocks(part.argument, end - first, blocks)

    x, *others = rows.parts
    y, weights, offset = (part and cut(part) for part in others)
    return MemoryRows(cut(x), y, weights, offset, rows.intercept, rows.drop)


def _fading(ages: Array | int, half_life: float) -> Array:
    return np.maximum(np.exp2(-np.minimum(ages, 400 * half_life) / half_life), _FLOOR)


def _rest_on_faded_rows(first: Array, second: Array, intercept: bool) -> Array:
    """Return which columns only faded rows tell from earlier ones, from the factors of A and B."""
    pivots, faded = first.diagonal() ** 2, second.diagonal() ** 2
    squares = np.square(first[intercept:]).sum(axis=0)
    with np.errstate(invalid="ignore", over="ignore"):
        tests = [(faded < a * pivots) & (pivots < b * squares) for a, b in _TOO_FADED]
    return np.logical_or.reduce(tests)
