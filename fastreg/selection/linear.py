"""Least squares on some of a fit's columns, from its R alone.

The columns of [R, Qᵀy] have the inner products of the data's, so they stand in for the rows. An
aliased column is there too, as the mixture of earlier columns that it equals, and the rank of each
subset is decided anew by the solver's own rule.
"""

import math
from collections.abc import Sequence

import numpy as np

from fastreg_kernels.engine.layout import COUNTS, EXTRA, RECENTRED, SURVEYED, Layout, plan
from fastreg_kernels.linear import solver as machine
from fastreg_kernels.linear.factor import FOLD, GRADIENT

from ..data.columns import Array
from ..engine.solution import Solution, least_squares
from ..engine.solver import FREE_REFINEMENT, factor_of, run_stage, triangular_factor
from ..models import refits
from ..models.linear_fit import LinearFit
from ..results import sandwich
from .narrowing import narrow
from .submodels import Score, Submodels, Terms

#: Relative to the response, a smaller residual than this is rounding in R.
_ROUNDING = 1e-14
#: A column that is independent by this many times its rounding needs no closer look.
_CLEAR = 30


class LinearSubmodels(Submodels):
    change, remainder = "sum_sq", "rss"

    def __init__(self, fit: LinearFit) -> None:
        super().__init__(fit)
        full = self._full = fit._solution
        layout, state = full.layout, full.state
        self._factor = np.where(full.kept[:, None], np.triu(full.factor), 0.0)
        self._rounding = state[layout.tolerance :][: layout.p] * state[layout.length :][: layout.p]
        self.deviance, self.dispersion = float(full.rss[0]), float(full.variance[0])
        self.unit = 1 / float(full.residual_scales[0])
        effects = self._factor[layout.intercept :, -1]
        self._noise = _ROUNDING**2 * float(np.sum(effects * effects))
        # The log-likelihood, were the scaled sum of squares 1.
        spread = math.log(math.tau / full.n_obs) - 2 * math.log(full.response_scales[0])
        self._base = (full.log_weights - full.n_obs * (spread + 1)) / 2

    def _columns(self, terms: Terms) -> list[int]:
        slopes = [j for i in sorted(terms) for j in self.fit.terms[i].columns]
        return [0] * self._full.layout.intercept + slopes

    def _triangle(self, columns: Sequence[int]) -> Array:
        """R for these columns and then the response."""
        return triangular_factor(self._factor[:, [*columns, -1]])

    def _solve(
        self, columns: Sequence[int], triangle: Array, layout: Layout, rss: float, options: int = 0
    ) -> tuple[Solution, int]:
        """Hand the solver the state that a fold would have left. Returns its next stage too.

        `triangle` starts with `columns` and ends with the response, whose `rss` it leaves out.
        """
        old, whole, p = self._full.layout, self._full.state, len(columns)
        state, places = np.zeros(layout.state_size), np.array([*columns, old.p])
        state[layout.scale : layout.shift] = 1
        state[SURVEYED], state[RECENTRED] = 1, 1
        for part in ("scale", "shift", "tolerance"):
            to, start = getattr(layout, part), getattr(old, part)
            state[to : to + p + 1] = whole[start + places]
            state[to + layout.columns :][:EXTRA] = whole[start + old.columns :][:EXTRA]
        state[-COUNTS:] = whole[old.factor + old.counts :][:COUNTS]
        factor = factor_of(layout, state)
        factor[:, :p], factor[:, p] = triangle[:p, :p], triangle[:p, -1]
        state[layout.factor + layout.tails + p] = rss + np.sum(triangle[p:, -1] ** 2)
        work = np.empty(layout.work_size)
        stage = machine.advance(layout, state, work, FOLD, machine.ALIAS | options)
        return Solution(layout, state), stage

    def _project(self, columns: Sequence[int], triangle: Array) -> tuple[Solution, Score]:
        intercept = bool(self._full.layout.intercept)
        layout = plan(1, len(columns), 1, intercept, False, False, False, 1, 0)
        solution = self._solve(columns, triangle, layout, 0.0)[0]
        return solution, self._score(solution.rank, solution.state.item(layout.rss))

    def _score(self, rank: int, excess: float) -> Score:
        excess = excess if excess > self._noise and rank < self._full.rank else 0.0
        rss = self.deviance + excess
        loglik = self._base - self._full.n_obs * math.log(rss) / 2 if rss else math.inf
        return Score(rank, excess, rss, loglik)

    def _measure(self, terms: Terms) -> Score:
        if not (columns := self._columns(terms)):
            return self._score(0, float(np.sum(self._factor[:, -1] ** 2)))
        return self._project(columns, self._triangle(columns))[1]

    def in_turn(self) -> tuple[Array, Array]:
        """The rank and the sum of squares that each term adds to those before it."""
        squares, kept = self._factor[:, -1] ** 2, self._full.kept
        spans = [slice(term.columns.start, term.columns.stop) for term in self.fit.terms]
        sums = np.array([squares[span].sum() for span in spans])
        return np.array([kept[span].sum() for span in spans], int), sums * (sums > self._noise)

    def reproduces(self, terms: Terms, other: Solution) -> bool:
        """Whether these terms give another fit's coefficients and sums of squares."""
        columns = self._columns(terms)
        if (len(columns), self._full.layout.intercept) != (other.layout.p, other.layout.intercept):
            return False
        own = self._project(columns, self._triangle(columns))[0]
        rss = self.deviance + own.state[own.layout.rss]
        pairs = (
            (own.coefficients(), other.coefficients()),
            (own.norms, other.norms),
            (np.append(rss, own.log_weights), np.append(other.rss, other.log_weights)),
        )
        return all(np.allclose(a, b, rtol=1e-10, atol=0) for a, b in pairs)

    def neighbours(self, terms: Terms, changes: Sequence[int]) -> list[Score]:
        """One factor serves all the terms of one column, unless a rank is in doubt."""
        spans = [self.fit.terms[i].columns for i in changes]
        inside = self._columns(terms)
        outside = [
            s[0] for i, s in zip(changes, spans, strict=True) if len(s) == 1 and i not in terms
        ]
        quick = self._single_changes(inside, outside) if inside else {}
        return [
            quick[span[0]] if len(span) == 1 and span[0] in quick else self.score(terms ^ {i})
            for i, span in zip(changes, spans, strict=True)
        ]

    def _single_changes(self, inside: list[int], outside: list[int]) -> dict[int, Score]:
        p, triangle = len(inside), self._triangle(inside + outside)
        solution, now = self._project(inside, triangle)
        if now.rank < p:
            return {}
        inverse = solution.inverse(shifted=True)
        # Dropping column j adds coef[j]² / (RᵀR)⁻¹[j, j].
        directions = inverse / np.abs(inverse).max(axis=1, keepdims=True)
        losses = np.einsum("ij,j", directions, triangle[:p, -1]) ** 2 / _squares(directions.T)
        found = {
            j: self._score(p - 1, now.excess + loss)
            for j, loss in zip(inside, losses.tolist(), strict=True)
        }
        # Adding one regresses what is left of the response on what is left of it.
        left, residual = triangle[p:, p:-1], triangle[p:, -1]
        slopes = np.einsum("ij,jk", inverse * self._rounding[inside, None], triangle[:p, p:-1])
        lengths, rounding = _squares(left), _squares(slopes) + self._rounding[outside] ** 2
        clear = np.flatnonzero(lengths > _CLEAR**2 * rounding)
        coef = np.einsum("ij,i", left[:, clear], residual) / lengths[clear]
        excesses = _squares(residual[:, None] - left[:, clear] * coef)
        for j, excess in zip(clear.tolist(), excesses.tolist(), strict=True):
            found[outside[j]] = self._score(p + 1, excess)
        return found

    def refit(self, terms: Terms) -> LinearFit:
        """The rows are read only where `ols` would refine its answer, or if R has been edited."""
        source, columns = narrow(self.fit, sorted(terms), self.weights), self._columns(terms)
        if self._full.kept.all() and not self.fit._rows().shortcut:
            layout = source.layout
            options = machine.ALWAYS_REFINE * (source.x.rows * layout.p <= FREE_REFINEMENT)
            triangle = self._triangle(columns)
            solution, stage = self._solve(columns, triangle, layout, self.deviance, options)
            state, work = solution.state, np.empty(layout.work_size)
            while stage == GRADIENT:
                run_stage(source, state, stage)
                stage = machine.advance(layout, state, work, stage, machine.ALIAS | options)
        else:
            solution = least_squares(source)
        # An autoregression is resampled in blocks, whatever covariance it was asked for.
        request = getattr(self.fit, "_cov_request", self.fit._request)
        return LinearFit(
            source,
            solution,
            request and sandwich.estimate(request, source, solution),
            _request=self.fit._request,
            _cov_request=request,
            _refit=refits.linear,
        )


def _squares(columns: Array) -> Array:
    return np.einsum("ij,ij->j", columns, columns)
