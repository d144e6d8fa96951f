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
from fastreg_kernels.linear.factor import GRADIENT, QR_PASS

from ...data.columns import Array
from ...inference.covariance import sandwich
from ...solvers.qr import FREE_REFINEMENT, factor_of, run_stage, triangular_factor
from ...solvers.solution import Solution, least_squares
from ...solvers.subsets import Triangle
from ...support.frozen import lazy, quiet
from .. import refits
from ..linear.linear_fit import LinearFit
from .narrowing import narrow
from .submodels import Score, Scores, Submodels, Terms

#: Relative to the response, a smaller residual than this is rounding in R.
_ROUNDING = 1e-14


class LinearSubmodels(Submodels):
    change, remainder = "sum_sq", "rss"

    def __init__(self, fit: LinearFit) -> None:
        super().__init__(fit)
        full = self._full = fit._solution
        layout = full.layout
        self._factor = np.where(full.kept[:, None], np.triu(full.factor), 0.0)
        self._rank, self._n = full.rank, full.n_obs
        self.deviance, self.dispersion = float(full.rss[0]), float(full.variance[0])
        self.unit = 1 / float(full.residual_scales[0])
        effects = self._factor[layout.intercept :, -1]
        self._noise = _ROUNDING**2 * float(np.sum(effects * effects))
        # The log-likelihood, were the scaled sum of squares 1.
        spread = math.log(math.tau / full.n_obs) - 2 * math.log(full.response_scales[0])
        self._base = (full.log_weights - full.n_obs * (spread + 1)) / 2

    def _columns(self, terms: Terms) -> list[int]:
        every = self.fit.terms
        slopes = [j for i in sorted(terms) for j in every[i].columns]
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
        stage = machine.advance(layout, state, work, QR_PASS, machine.ALIAS | options)
        return Solution(layout, state), stage

    def _project(self, columns: Sequence[int], triangle: Array) -> tuple[Solution, Score]:
        intercept = bool(self._full.layout.intercept)
        layout = plan(1, len(columns), 1, intercept, False, False, False, 1, 0)
        solution = self._solve(columns, triangle, layout, 0.0)[0]
        return solution, self._score(solution.rank, solution.state.item(layout.rss))

    def _score(self, rank: int, excess: float) -> Score:
        with quiet():
            return self._score_all(np.array([rank]), np.array([excess])).pick(0)

    def _score_all(self, ranks: Array, excesses: Array) -> Scores:
        excesses = excesses * ((excesses > self._noise) & (ranks < self._rank))
        rss = self.deviance + excesses
        loglik = self._base - self._n / 2 * np.log(rss)
        return Scores(ranks, excesses, rss, loglik, rss / (self._n - ranks))

    def _measure(self, terms: Terms) -> Score:
        if terms == self.everything:
            return self._score(self._rank, 0.0)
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

    @lazy
    def _spans(self) -> Array:
        """Each term's first column, and its number of them."""
        spans = [(term.columns.start, len(term.columns)) for term in self.fit.terms]
        return np.array(spans, int).reshape(-1, 2).T

    @lazy
    def _updated(self) -> Triangle:
        layout, state = self._full.layout, self._full.state
        rounding = state[layout.tolerance :][: layout.p] * state[layout.length :][: layout.p]
        triangle = Triangle(self._factor, rounding)
        triangle.arrange(range(layout.p))  # to learn whether it is clean
        return triangle

    def neighbours(self, terms: Terms, changes: Array, adds: Array) -> Scores:
        """One factor serves all the changes, unless a rank is in doubt."""
        (firsts, widths), inside = self._spans[:, changes], self._columns(terms)
        ranks, excesses = len(inside) + np.where(adds, widths, -widths), np.full(len(adds), np.nan)
        with quiet():
            if (triangle := self._updated).arrange(inside):
                excesses = triangle.after_dropping(firsts)
                if adds.any():
                    excesses[adds] = triangle.after_adding(firsts[adds])
                for at in (widths != 1).nonzero()[0].tolist():
                    columns = self.fit.terms[changes[at]].columns
                    excesses[at] = triangle.after_changing(columns, adds[at])
            for at in np.isnan(excesses).nonzero()[0].tolist():
                ranks[at], excesses[at] = self.score(terms ^ {changes.item(at)})[:2]
            return self._score_all(ranks, excesses)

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
