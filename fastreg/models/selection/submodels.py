"""The models that some of a fit's terms make, all on the rows of that fit."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...data.columns import Array, Columns
from ...data.terms import Term
from ...inference.wald import f_tail
from ...support import alerts
from ...support.alerts import ConvergenceWarning, warn
from ...support.frozen import lazy
from ..generalised.glm import fit_family
from ..generalised.glm_fit import GeneralisedFit
from .narrowing import common_weights, narrow, with_design
from .wald import ChiSquared, without_columns

#: Positions in a fit's `terms`.
Terms = frozenset[int]
#: More than the error in a criterion, and than a tie.
_MARGIN = 1e-4


class ModelScore(NamedTuple):
    """The measures of how well one model fits."""

    rank: int
    #: Its deviance less the full fit's, and the deviance itself. See `Submodels.unit`.
    excess: float
    deviance: float
    loglik: float
    #: Pearson's, in the units of the deviance, or 1 if it is known.
    dispersion: float


class ModelScores(NamedTuple):
    """The members of `ModelScore` for several models."""

    rank: Array
    excess: Array
    deviance: Array
    loglik: Array
    dispersion: Array

    def pick(self, i: int) -> ModelScore:
        return ModelScore(int(self.rank.item(i)), *(member.item(i) for member in self[1:]))

    @classmethod
    def of(cls, scores: Sequence[ModelScore]) -> "ModelScores":
        rank, *others = np.array(scores, float).reshape(-1, len(ModelScore._fields)).T
        return cls(rank.astype(int), *others)


class Submodels:
    """The models that some of a fit's terms make, as `step`, `anova` and `drop1` need them."""

    #: What a table calls a change in the deviance, and what remains of it.
    change: str
    remainder: str
    #: The full fit's deviance, and the root of the factor that takes it to the caller's units.
    deviance: float
    unit: float = 1.0
    #: The full fit's, in the same units as `deviance`.
    dispersion: float

    def __init__(self, fit: Any) -> None:
        self.fit, self.everything = fit, frozenset(range(len(fit.terms)))
        self.known_dispersion: bool = fit._solution.known_variance
        #: Whether a test needs more than the scores of its two models.
        self.tests_by_refit = bool(fit._sandwich)
        self._scores: dict[Terms, ModelScore] = {}
        self._latest = self.everything, fit

    def score(self, terms: Terms) -> ModelScore:
        """Return the score of the model with these terms. It is computed once."""
        if terms not in self._scores:
            self._scores[terms] = self._measure(terms)
        return self._scores[terms]

    def neighbours(self, terms: Terms, changes: Array, adds: Array) -> ModelScores:
        """Return the scores when each of `changes` alone is dropped or, where `adds`, added."""
        return ModelScores.of([self.score(terms ^ {i}) for i in changes.tolist()])

    def added(self, terms: Terms, term: int) -> tuple[int, float]:
        """Return the rank that one more term adds to these, and the deviance that it removes."""
        smaller, larger = self.score(terms), self.score(terms | {term})
        return larger.rank - smaller.rank, smaller.excess - larger.excess

    def contenders(self, terms: Terms, changes: list[int], penalty: float) -> list[int]:
        """Return those of `changes` that may give the least criterion, if that is a gain."""
        return changes

    def refit(self, terms: Terms) -> Any:
        """Return a whole fit of these terms, with the options of the full one."""
        raise NotImplementedError

    def test_term(self, terms: Terms, term: int, df: int) -> ChiSquared:
        """Test one term of a model, to whose rank it adds `df`, as `drop1` would in that model.

        It is needed only if `tests_by_refit`.
        """
        if self._latest[0] != terms:  # Several terms of one model are usually tested in a row.
            with alerts.withheld():
                self._latest = terms, self.refit(terms)
        fit = self._latest[1]
        return without_columns(fit, fit.terms[sorted(terms).index(term)].columns, df)

    def _measure(self, terms: Terms) -> ModelScore:
        """Compute the score of the model with these terms."""
        raise NotImplementedError

    @lazy
    def weights(self) -> Columns | None:
        return common_weights(self.fit)

    def unscaled(self, deviance: Any) -> Any:
        """Return deviances in the caller's units."""
        return deviance * self.unit * self.unit

    def criterion(self, score: ModelScore | ModelScores, penalty: float) -> Any:
        """Return −2·loglik, plus `penalty` for each parameter."""
        return penalty * (score.rank + self.fit._parameters - self.fit.rank) - 2 * score.loglik


def significance(squares: Any, df: Any, df_resid: Any) -> tuple[Any, Any]:
    """Return the F statistic for a χ² statistic, or itself if `df_resid` is infinite, and its p.

    The caller silences floating-point warnings.
    """
    ratio = np.where(df > 0, np.divide(squares, df), np.nan)
    is_chi_squared = not isinstance(df_resid, np.ndarray) and df_resid == math.inf
    return ratio * df if is_chi_squared else ratio, f_tail(ratio, df, df_resid)


class GeneralisedSubmodels(Submodels):
    """The submodels of a generalised linear model, each of which is fitted to the rows."""

    change, remainder = "deviance", "resid_deviance"

    def __init__(self, fit: GeneralisedFit, free_theta: bool) -> None:
        """Take a fit. Without `free_theta`, every model has its estimate of θ or the power."""
        super().__init__(fit)
        self.deviance, self.dispersion = fit.deviance, fit.dispersion
        self._scores[self.everything] = self._score_of(fit)
        self._family = fit._family
        #: Each model's family, with its own estimate of θ or the power.
        self._families = {self.everything: fit._family}
        if free_theta and fit._given_family != fit._family:
            self._family, self.tests_by_refit = fit._given_family, True
        self._warned = False
        fit._unchanged_rows()

    def contenders(self, terms: Terms, changes: list[int], penalty: float) -> list[int]:
        """Rule out most changes with no fit, as no model is likelier than one containing it."""
        fit = self.fit
        if not (terms and fit.converged and fit._solution.kept.all()):
            return changes
        now = self.score(terms)
        larger = [(own, s.loglik) for own, s in self._scores.items() if len(own) >= len(terms)]
        larger = [(own, loglik) for own, loglik in larger if len(terms - own) < 2]
        bounds = {}
        for i in changes:
            after, width = terms ^ {i}, len(fit.terms[i].columns)
            most = min(loglik for own, loglik in larger if after <= own)
            rank = now.rank + (width if i in after else -width)
            bounds[i] = self.criterion(now._replace(rank=rank, loglik=most), penalty)
        least, found = self.criterion(now, penalty), []
        for i in sorted(changes, key=bounds.__getitem__):
            if self._warned or not bounds[i] > least + _MARGIN + 1e-12 * abs(least):
                least = min(least, self.criterion(self.score(terms ^ {i}), penalty))
                found.append(i)
        return changes if self._warned else sorted(found)

    def test_term(self, terms: Terms, term: int, df: int) -> ChiSquared:
        """With the classic covariance, take the rise in deviance at the larger model's θ."""
        if self.fit._sandwich:
            return super().test_term(terms, term, df)
        larger, family, rest = self.score(terms), self._families[terms], terms - {term}
        if rest or self.fit._solution.has_constant:
            deviance = self._fit(rest, family).deviance
        else:
            deviance = self._fit(terms, family).null_deviance
        return ChiSquared(deviance - larger.deviance, df)

    def refit(self, terms: Terms) -> GeneralisedFit:
        fit = self._fit(terms, self._family, self.fit._estimator)
        if not fit.converged:
            warn(
                "the chosen fit did not reach a finite maximum of its likelihood",
                ConvergenceWarning,
            )
        return fit

    def recoded(self, x: Columns, terms: tuple[Term, ...]) -> "GeneralisedSubmodels":
        """Return the submodels of the same fit, when other columns stand for its terms."""
        rows = with_design(self.fit, x, self.weights, is_checked=True)
        l2, tol, max_iter = self.fit._settings
        fit = fit_family(self._family, rows, None, l2, tol, max_iter, silent=True)
        return GeneralisedSubmodels(fit._replace(terms=terms), free_theta=False)

    def _fit(self, terms: Terms, family: Any, estimator: Any = None) -> GeneralisedFit:
        x = narrow(self.fit, sorted(terms))
        rows = with_design(self.fit, x, self.weights, is_checked=True)
        l2, tol, max_iter = self.fit._settings
        return fit_family(family, rows, estimator, l2, tol, max_iter, silent=True)

    def _measure(self, terms: Terms) -> ModelScore:
        """Fit the model with these terms, and warn once if any such fit does not converge."""
        full = self.fit
        if not (terms or full._solution.has_constant):
            deviance = full.null_deviance
            return ModelScore(0, deviance - self.deviance, deviance, math.nan, math.nan)
        fit = self._fit(terms, self._family)
        self._families[terms] = fit._family
        if not (fit.converged or self._warned):
            self._warned = True
            warn(
                "a model with fewer terms did not reach a finite maximum of its likelihood, so "
                "comparisons with it are approximate",
                ConvergenceWarning,
            )
        return self._score_of(fit)

    def _score_of(self, fit: GeneralisedFit) -> ModelScore:
        """Return the score of a fitted submodel."""
        excess = fit.deviance - self.deviance
        if fit._family != self.fit._family:  # Deviances at different θ cannot be compared.
            excess = 2 * (self.fit.loglik - fit.loglik)
        return ModelScore(fit.rank, excess, fit.deviance, fit.loglik, fit.dispersion)
