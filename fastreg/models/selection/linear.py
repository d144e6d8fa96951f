"""The least-squares models that some of a fit's terms make."""

import numpy as np

from ...data.columns import Array
from ...inference.covariance.factored import factored_covariance
from ...inference.likelihood import gaussian_loglik
from ...solvers.solution import Solution, least_squares
from ...solvers.subsets import ColumnSubsets, UpdatableFactor
from ...support.frozen import lazy, quiet
from ..absorbed import linear_fit
from ..linear.linear_fit import LinearFit
from .narrowing import narrow, with_design
from .submodels import ModelScore, ModelScores, Submodels, Terms

#: Relative to the response, a smaller residual than this is rounding in R.
_ROUNDING = 1e-14


class LinearSubmodels(Submodels):
    """Submodels that come from the fit's R, so that their cost does not depend on the rows."""

    change, remainder = "sum_sq", "rss"

    def __init__(self, fit: LinearFit) -> None:
        super().__init__(fit)
        full = self._full = fit._solution
        self._subsets = ColumnSubsets(full)
        self._effects = self._subsets.factor[:, -1]
        self._rank, self._n = full.rank, full.n_obs
        self.deviance, self.dispersion = float(full.rss[0]), float(full.variance[0])
        self.unit = 1 / float(full.residual_scales[0])
        effects = self._effects[full.has_intercept :]
        self._noise = _ROUNDING**2 * float(effects.dot(effects))
        # The log-likelihood, were the scaled sum of squares 1.
        self._base = gaussian_loglik(1.0, self._n, full.log_weights, full.response_scales[0])

    def _columns(self, terms: Terms) -> list[int]:
        """Return the positions of the intercept and of these terms' columns."""
        every = self.fit.terms
        slopes = [j for i in sorted(terms) for j in every[i].columns]
        return [0] * self._full.has_intercept + slopes

    def _score(self, rank: int, excess: float) -> ModelScore:
        with quiet():
            return self._score_all(np.array([rank]), np.array([excess])).pick(0)

    def _score_all(self, ranks: Array, excesses: Array) -> ModelScores:
        """Return the scores of models with these ranks of X, and excesses over the full rss."""
        excesses = excesses * ((excesses > self._noise) & (ranks < self._rank))
        ranks = ranks + self._full.n_absorbed
        rss = self.deviance + excesses
        loglik = self._base - self._n / 2 * np.log(rss)
        return ModelScores(ranks, excesses, rss, loglik, rss / (self._n - ranks))

    def _measure(self, terms: Terms) -> ModelScore:
        if terms == self.everything:
            return self._score(self._rank, 0.0)
        if not (columns := self._columns(terms)):
            return self._score(0, float(np.sum(self._effects**2)))
        solution, excess = self._subsets.fit(columns)
        return self._score(solution.rank, excess)

    def in_turn(self) -> tuple[Array, Array]:
        """Return the rank and the sum of squares that each term adds to those before it."""
        squares, kept = self._effects**2, self._full.kept
        spans = [slice(term.columns.start, term.columns.stop) for term in self.fit.terms]
        sums = np.array([squares[span].sum() for span in spans])
        return np.array([kept[span].sum() for span in spans], int), sums * (sums > self._noise)

    def added(self, terms: Terms, term: int) -> tuple[int, float]:
        """Sum the term's own squared effects, as a difference of two models would lose digits."""
        before = self._columns(terms)
        solution = self._subsets.fit([*before, *self.fit.terms[term].columns])[0]
        kept = solution.kept[len(before) :]
        squares = float(np.sum(solution.factor[len(before) :, -1][kept] ** 2))
        return int(kept.sum()), squares * (squares > self._noise)

    def constrained(self, hypothesis: Array) -> float:
        """Return the rise in the scaled rss under the estimable equations `hypothesis`·coef = 0."""
        unit = factored_covariance(self._full, flat=self.fit._flat)._replace(variance=1.0)
        squares = float(self.fit._estimates._replace(covariance=unit).wald(hypothesis)[0].item())
        return squares * (squares > self._noise)

    def reproduces(self, terms: Terms, other: Solution) -> bool:
        """Return whether these terms give another fit's coefficients and sums of squares."""
        return self._subsets.reproduces(self._columns(terms), other)

    @lazy
    def _spans(self) -> Array:
        """Each term's first column, and its number of them."""
        spans = [(term.columns.start, len(term.columns)) for term in self.fit.terms]
        return np.array(spans, int).reshape(-1, 2).T

    @lazy
    def _updated(self) -> UpdatableFactor:
        return self._subsets.updatable()

    def neighbours(self, terms: Terms, changes: Array, adds: Array) -> ModelScores:
        """Score all the changes from one updated factor, unless a rank is in doubt."""
        (firsts, widths), inside = self._spans.take(changes, 1), self._columns(terms)
        ranks = len(inside) + np.where(adds, widths, -widths)
        with quiet():
            if (triangle := self._updated).arrange(inside):
                excesses = triangle.after_dropping(firsts)
                if np.count_nonzero(adds):
                    excesses[adds] = triangle.after_adding(firsts[adds])
                for at in (widths != 1).nonzero()[0].tolist():
                    columns = self.fit.terms[changes[at]].columns
                    excesses[at] = triangle.after_changing(columns, adds[at])
            else:
                excesses = np.full(len(adds), np.nan)
            for at in np.isnan(excesses).nonzero()[0].tolist():
                score = self.score(terms ^ {changes.item(at)})
                ranks[at], excesses[at] = score.rank - self._full.n_absorbed, score.excess
            return self._score_all(ranks, excesses)

    def refit(self, terms: Terms) -> LinearFit:
        """Return the fit of these terms. It takes no QR pass unless the full R is unusable."""
        x, columns = narrow(self.fit, sorted(terms)), self._columns(terms)
        rows = with_design(self.fit, x, self.weights, is_checked=False)
        if columns and self._full.kept.all() and not self.fit._rows().costs.gram_rounding:
            solution = self._subsets.solve(columns, rows)
        else:
            solution = least_squares(rows)
        return linear_fit(rows, solution, self.fit._estimator)._replace(_draws=self.fit._draws)
