"""The three types of test for each term of one fit (Speed, Hocking and Hackney, 1978)."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ...data.columns import Array
from ...inference.estimates import are_estimable
from ...support.alerts import RankWarning, warn
from ...support.words import name_list
from . import wald
from .linear import LinearSubmodels
from .scope import margins
from .submodels import GeneralisedSubmodels, Submodels
from .sum_contrasts import INTERCEPT, SumContrasts
from .wald import ChiSquared


class TermTests(NamedTuple):
    """For each term, a comparison of two models that differ by it."""

    names: list[str]
    #: The rank that the term adds, and the deviance that it removes. See `Submodels.unit`.
    df: Array
    changes: Array
    #: What the larger of the two models leaves.
    df_resid: Array
    deviances: Array
    #: Gives Wald's χ² for each term, if the fit has a sandwich.
    robust: Callable[[], list[ChiSquared]]


def in_turn(models: Submodels) -> TermTests:
    """Return the tests of type 1: each term after those before it."""
    fit = models.fit
    names = [term.name for term in fit.terms]
    if isinstance(models, LinearSubmodels):
        df, changes = models.in_turn()
    else:
        scores = [models.score(frozenset(range(i))) for i in range(len(names) + 1)]
        df = np.diff([score.rank for score in scores])
        changes = -np.diff([score.excess for score in scores])
    left = fit.df_resid + _later(df), models.deviance + _later(changes)
    return TermTests(names, df, changes, *left, partial(wald.in_turn, fit))


def after_margins(models: Submodels) -> TermTests:
    """Return the tests of type 2: each term after all those that do not contain it."""
    fit, containing = models.fit, [list[int]() for _ in models.everything]
    for i, contained in enumerate(margins(fit)):
        for j in contained:
            containing[j].append(i)
    df, changes = _dropped(models, [i for i, others in enumerate(containing) if not others])
    df_others, excess = np.zeros_like(df), np.zeros_like(changes)
    for i, others in enumerate(containing):
        if others:
            larger = models.everything.difference(others)
            df[i], changes[i] = models.added(larger - {i}, i)
            score = models.score(larger)
            df_others[i], excess[i] = fit.rank - score.rank, score.excess

    def robust(i: int) -> ChiSquared:
        others = [j for other in containing[i] for j in fit.terms[other].columns]
        return wald.before_others(fit, fit.terms[i].columns, df.item(i), others, df_others.item(i))

    names = [term.name for term in fit.terms]
    left = fit.df_resid + df_others, models.deviance + excess
    return TermTests(names, df, changes, *left, lambda: list(map(robust, range(len(df)))))


def after_all(models: Submodels) -> TermTests:
    """Return the tests of type 3: each term after all the others, in sum contrasts (Yates, 1934).

    A term that no coding can affect is simply dropped. Any other is tested only if the whole of its
    hypothesis is estimable, since a part of that would depend on the order of the levels.
    """
    fit, coding = models.fit, SumContrasts(models.fit)
    terms, names = sorted(models.everything), [term.name for term in fit.terms]
    df, changes = _dropped(models, sorted(models.everything - coding.affected))
    hypotheses = {i: coding.hypothesis(i) for i in sorted(coding.affected)}
    if isinstance(models, LinearSubmodels) and fit._solution.has_intercept:
        hypotheses[INTERCEPT] = coding.hypothesis(INTERCEPT)
        terms, names = [INTERCEPT, *terms], [fit.names[0], *names]
        df, changes = np.append(df, 0), np.append(changes, 0)  # so that INTERCEPT indexes it
    estimates, estimable = fit._estimates, list[int]()
    for i, rows in hypotheses.items():
        df[i], changes[i] = len(rows), math.nan
        if estimates.null_space is None or are_estimable(rows, estimates.null_space).all():
            estimable.append(i)
    if isinstance(models, LinearSubmodels):
        changes[estimable] = [models.constrained(hypotheses[i]) for i in estimable]
    elif estimable:
        assert isinstance(models, GeneralisedSubmodels)
        changes[estimable] = _dropped(models.recoded(*coding.design()), estimable)[1][estimable]
    if len(estimable) < len(hypotheses):
        lost = name_list(names, np.isin(terms, list(hypotheses.keys() - estimable)))
        warn(
            f"type=3 has no test of {lost}: an empty cell or an aliased column leaves the "
            "hypothesis inestimable. Use type=2, or merge levels",
            RankWarning,
        )

    def robust(i: int) -> ChiSquared:
        if i not in hypotheses:
            return wald.without_columns(fit, fit.terms[i].columns, df.item(i))
        found = wald.of_equations(fit, hypotheses[i])
        return found if i in estimable else ChiSquared(math.nan, found.df)

    left = np.full(len(terms), fit.df_resid), np.full(len(terms), models.deviance)
    return TermTests(names, df[terms], changes[terms], *left, lambda: list(map(robust, terms)))


def _dropped(models: Submodels, chosen: list[int]) -> tuple[Array, Array]:
    """Return the rank and the deviance that each chosen term alone explains, and 0 for others."""
    everything = models.everything
    df, changes = np.zeros(len(everything), int), np.zeros(len(everything))
    scores = models.neighbours(everything, np.array(chosen, int), np.zeros(len(chosen), bool))
    df[chosen], changes[chosen] = models.fit.rank - scores.rank, scores.excess
    return df, changes


def _later(values: Array) -> Array:
    """Return, for each value, the sum of those after it."""
    sums = np.zeros_like(values)
    sums[:-1] = np.cumsum(values[:0:-1])[::-1]
    return sums
